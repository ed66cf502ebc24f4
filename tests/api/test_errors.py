"""Each refusal has its code, the user's line and a hint. See test_hints.py for the other codes."""

import contextlib
import random

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import refusal

X = np.arange(1.0, 13.0)


def test_the_text_gives_the_code_the_operands_the_line_and_the_way_out():
    def product(a, b):
        return a @ b  # here

    error = refusal("RANK_MISMATCH", product, np.ones((2, 2), np.float32), np.float32(1))
    assert isinstance(error, ValueError) and error.code is gf.ErrorCode.RANK_MISMATCH
    assert "matmul<float32>: left operand is a tensor of rank 2, right operand is a scalar" in str(error)
    assert "return a @ b" in str(error) and error.hint in str(error)


def test_shape_mismatch():
    assert "(12,)" in str(refusal("SHAPE_MISMATCH", lambda x: x + x[1:], X))
    refusal("SHAPE_MISMATCH", lambda x: x.reshape(5, -1), X)


def test_not_scalar():
    def vector(x):
        return x * 2  # here

    refusal("NOT_SCALAR", vector, X, transform=gf.Grad)
    refusal("NOT_SCALAR", vector, X, transform=lambda f: gf.Grad(gf.Vmap(f)))
    refusal("NOT_SCALAR", lambda x: 1, 1.0, transform=gf.Grad)
    refusal("NOT_SCALAR", vector, 1.0, transform=lambda f: gf.Grad(f, aux=True))


@pytest.mark.parametrize(
    "index", [lambda: gf.Grad[2], lambda: gf.Grad[-1], lambda: gf.GradAll[0], lambda: gf.GradAll[3]]
)
def test_a_bad_argument_index_is_refused_before_any_call(index):
    with pytest.raises(gf.TransformError) as caught:
        index()(lambda x, y: x * y)
    assert (caught.value.code, caught.value.location.file) == ("BAD_ARGUMENT_INDEX", __file__)


def test_mixed_parameter_types():
    for other in (X, np.float32(1)):
        error = refusal("MIXED_PARAMETER_TYPES", lambda a, b: np.sum(a * b), 1.0, other, transform=gf.GradAll)
        assert "Grad[0, 1]" in error.hint


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "make",
    [
        pytest.param(
            lambda: np.clongdouble(1j),
            marks=pytest.mark.skipif(np.longdouble().itemsize == 8, reason="long double is double"),
        ),
        lambda: X.astype("f2"),
        lambda: X.astype(object),
        lambda: np.ma.array(X),
        lambda: np.matrix(X),
    ],
)
def test_unsupported_types(make):
    refusal("UNSUPPORTED_TYPE", lambda x: x * 2, make())
    captured = make()
    refusal("UNSUPPORTED_TYPE", lambda x: x * captured, X)


def test_dynamic_shape():
    refusal("DYNAMIC_SHAPE", lambda x: np.outer(x, x).sum(np.argmax(x) % 2), X)
    refusal("DYNAMIC_SHAPE", lambda x: gf.Vmap(lambda row: row[row > 0])(np.outer(x, x)), X)


def recursion_on_data(x):
    return x if x[0] < 1 else recursion_on_data(x / 2)  # here


def test_control_flow():
    refusal("CONTROL_FLOW", recursion_on_data, X)


def test_a_swallowed_refusal_still_fails():
    def swallows(x):
        with contextlib.suppress(Exception):
            np.i0(x)  # here
        return x

    refusal("UNSUPPORTED_OP", swallows, X)


def test_side_effects():
    def replaces(params):
        params["w"] = params["w"] * 2  # here

    def writes(a, b):
        a += b

    def writes_captured(x):
        y = x * 1
        return gf.Grad(lambda v: writes(y, v) or v)(1.0)

    refusal("SIDE_EFFECT", replaces, {"w": X}, transform=gf.Grad)
    refusal("SIDE_EFFECT", writes, X[1:], X[:-1])
    refusal("SIDE_EFFECT", writes, X, X.copy(), transform=lambda f: gf.Vmap(f, in_axes=(None, 0)))
    refusal("SIDE_EFFECT", writes_captured, X)
    assert "gf.random" in refusal("SIDE_EFFECT", lambda x: x * random.random(), X).hint


def test_escaped_value():
    def leaks(x):
        kept = []
        gf.Grad(lambda v: kept.append(v * 2) or v)(x[0])
        return kept[0] + 1  # here

    refusal("ESCAPED_VALUE", leaks, X)


def test_limit_exceeded():
    def unrolled(x):
        names = {}
        for i in range(10**7):  # here
            names[i] = x
        return x

    cycle = []
    cycle.append(cycle)
    refusal("LIMIT_EXCEEDED", unrolled, X)
    refusal("LIMIT_EXCEEDED", len, cycle)

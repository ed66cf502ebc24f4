"""Each refusal has its code, the user's line and a hint."""

import contextlib
import ctypes
import random

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import Interpreted, refusal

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


def test_not_specializable():
    refusal("NOT_SPECIALIZABLE", 3.0, transform=gf.Grad)
    refusal("NOT_SPECIALIZABLE", ctypes.CFUNCTYPE(ctypes.c_double)(float), transform=gf.Jit)
    refusal("NOT_SPECIALIZABLE", lambda x: (np.sin if x[0] > 0 else np.cos)(x), X)
    refusal("NOT_SPECIALIZABLE", lambda x: [np.sin, np.cos][np.argmax(x[:2])](x), X)


def test_unsupported_functions_and_keywords_are_named():
    assert "fft" in str(refusal("UNSUPPORTED_OP", lambda x: np.fft.fft(x), X))
    assert "`nonsense`" in str(refusal("UNSUPPORTED_OP", lambda x: x.sum(nonsense=1), X))


def test_not_differentiable():
    assert "pass 3.0, not 3" in refusal("NOT_DIFFERENTIABLE", lambda x: x * 2.0, 3, transform=gf.Grad).hint
    twice = refusal(
        "NOT_DIFFERENTIABLE", lambda x: gf.relu(x) * x, 3.0, transform=lambda f: gf.Grad(gf.Grad(f))
    )
    assert "np.maximum(x, 0)" in twice.hint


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


def test_batch_mismatch():
    refusal("BATCH_MISMATCH", np.add, X, X[1:], transform=gf.Vmap)
    refusal("BATCH_MISMATCH", np.add, X, 1.0, transform=gf.Vmap)
    refusal("BATCH_MISMATCH", np.add, X, X, transform=lambda f: gf.Vmap(f, in_axes=(0,)))
    assert "np.stack" in refusal("BATCH_MISMATCH", np.sum, [X, X], transform=gf.Vmap).hint


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: 1j,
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
    refusal("DYNAMIC_SHAPE", lambda x: np.zeros(np.argmax(x)), X)
    refusal("DYNAMIC_SHAPE", lambda x: x[: np.argmax(x)], X)
    refusal("DYNAMIC_SHAPE", lambda x: 2 * x[: np.argmax(x)], X)
    refusal("DYNAMIC_SHAPE", lambda x, i: x[i : i + 3], X, 10)


def shapes_differ(x):
    y = x
    if x[0] > 0:
        y = x[1:]
    return y.sum()  # here


def assigned_on_one_path(x):
    if x[0] > 0:
        y = x
    return y  # here


def returns_on_one_path(x):
    if x[0] > 0:
        return x  # here


def grows_in_a_while(x):
    while x.sum() < 1000:
        x = np.concatenate([x, x])  # here
    return x


def list_of_unknown_length(x):
    kept = [v for v in x if v > 3]
    return kept[1:]  # here


def handler_for_a_traced_error(x):
    try:
        return x[np.argmax(x) + int(x[0])]
    except IndexError:  # here
        return 0.0


def handler_for_a_python_float_error(x):
    try:
        return 1 / float(x[0])
    except ZeroDivisionError:  # here
        return 0.0


def suppressed_traced_error(x):
    with contextlib.suppress(AssertionError):  # here
        assert x[0] > 0
    return x


def write_to_a_possible_alias(x):
    a, b = x * 1, x * 2
    chosen = a if x[0] > 0 else b
    chosen[0] = 5
    return a + 1  # here


def change_to_a_possible_alias(x):
    a, b = [x[0]], [x[1]]
    chosen = a if x[0] > 0 else b  # here
    chosen[0] = 5
    return a


def iterator_under_a_branch(x):
    items = iter([1.0, 2.0])
    if x[0] > 0:  # here
        next(items)
    return next(items)


def new_key_under_a_branch(x):
    table = {}
    if x[0] > 0:  # here
        table["a"] = 1
    return len(table)


def recursion_on_data(x):
    return x if x[0] < 1 else recursion_on_data(x / 2)  # here


@pytest.mark.parametrize(
    "function",
    [
        *(shapes_differ, assigned_on_one_path, returns_on_one_path, grows_in_a_while, list_of_unknown_length),
        handler_for_a_python_float_error,
        *(handler_for_a_traced_error, suppressed_traced_error, write_to_a_possible_alias),
        *(change_to_a_possible_alias, iterator_under_a_branch, new_key_under_a_branch, recursion_on_data),
    ],
)
def test_control_flow(function):
    refusal("CONTROL_FLOW", function, X)


def test_a_swallowed_refusal_still_fails():
    def swallows(x):
        with contextlib.suppress(Exception):
            np.fft.fft(x)  # here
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

    refusal("SIDE_EFFECT", replaces, {"w": X})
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


def test_pmap_is_reserved():
    assert "Jit(Vmap(f))" in refusal("PMAP_UNIMPLEMENTED", np.sin, transform=gf.Pmap).hint


@pytest.mark.parametrize("transform", [Interpreted, gf.Jit])
def test_python_ints_raise_rather_than_wrap(transform):
    for function, error in [
        (lambda n: n * n, OverflowError),
        (lambda n: n + n + n, OverflowError),
        (lambda n: -n - n - n, OverflowError),
        (lambda n: n**3, OverflowError),
        (lambda n: n << 2, OverflowError),
        (lambda n: 1 // (n - 2**62), ZeroDivisionError),
        (lambda n: np.int8(1) + n, OverflowError),
    ]:
        transformed = transform(function)
        with pytest.raises(error):
            transformed(2**62)
        assert transformed(3) == function(3)
    with pytest.raises(OverflowError):
        transform(abs)(2**63)

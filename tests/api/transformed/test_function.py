"""What every transformed function does: how it shows itself, and what goes in and comes out."""

import enum
import functools
import inspect
import numbers

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import Interpreted, assert_agrees, assert_same, engines

X = np.array([1.0, 2.0, 3.0])


def cubic(x, y=2.0, *, scale=1.0):
    """A cubic."""
    return scale * x**3 * y


def test_the_name_the_doc_and_the_signature_are_kept():
    for function in (gf.Jit(gf.Grad[1](cubic)), gf.Vmap(cubic), gf.NoGrad(cubic)):
        assert (function.__name__, function.__doc__) == ("cubic", "A cubic.")
        assert inspect.signature(function) == inspect.signature(cubic)


@engines
def test_callables_of_every_kind(run):
    class Scaled:
        def __call__(self, x):
            return 3 * x

        def method(self, x, y):
            return x * y

        slope = run(gf.Grad[1](method))
        mapped = run(gf.Vmap(method, in_axes=(0, None)))

    assert run(gf.Grad(Scaled()))(1.0).grads == 3.0
    assert run(gf.Grad[1](Scaled().method))(2.0, 5.0).grads == Scaled().slope(2.0, 5.0).grads == 2.0
    assert run(gf.Grad(functools.partial(cubic, 2.0)))(1.0).grads == 8.0
    assert run(gf.Grad(np.sin))(0.0).grads == 1.0
    assert_same(Scaled().mapped(X, 2.0), 2 * X)


@engines
def test_writes_reach_the_caller_through_every_transform(run):
    def shrink(x, params):
        params["w"] -= x
        return np.sum(x * x)

    for transform in (gf.Grad, gf.Vmap, gf.NoGrad):
        params = {"w": np.ones((3, 1))}
        run(transform(shrink))(X[:, None], params)
        assert_same(params["w"], 1 - X[:, None])


def test_results_are_fresh():
    for function in (Interpreted(lambda x: (x, x)), gf.Jit(lambda x: (x, x))):
        first, second = function(X)
        assert not any(np.shares_memory(*pair) for pair in [(first, second), (first, X), (second, X)])


@pytest.mark.parametrize(
    "x", [2.0, 2, True, np.float32(2), np.int8(2), np.array(2.0), X, X.astype(">f4")], ids=repr
)
def test_types_are_those_of_the_plain_function(x):
    def questions(x):
        kinds = (float, int, bool, np.ndarray, np.generic, numbers.Real)
        return [isinstance(x, kind) for kind in kinds], np.isscalar(x), np.iterable(x), type(x) is float

    def arithmetic(x):
        return x + 1, x * 0.5, x / 2, x**2, x // 1, x > 1, x * np.float32(2), np.sqrt(x * 1.0), abs(x)

    assert_agrees(questions, (x,))
    assert [type(y) for y in gf.Jit(arithmetic)(x)] == [type(y) for y in arithmetic(x)]
    assert_same(gf.Jit(arithmetic)(x), arithmetic(x))


@engines
def test_static_values_select_a_specialisation(run):
    Mode = enum.Enum("Mode", "UP DOWN")
    function = run(gf.NoGrad(lambda x, mode, f: f(x) if mode in ("up", Mode.UP) else -x))
    function.ir(1.0, "up", abs)
    assert function.cache_info() == (0, 0, 1)
    modes = ["up", "".join("up"), None, Mode.UP, Mode.DOWN, Mode.UP]
    assert [function(float(k), mode, abs) for k, mode in enumerate(modes)] == [0, 1, -2, 3, -4, 5]
    assert function.cache_info() == (2, 4, 4)


def test_a_write_through_a_reshape_of_unknown_layout_is_refused():
    def first_to_zero(x):
        x.reshape(-1)[0] = 0

    def of_a_transposed_result(x):
        y = x.T * 2
        y.reshape(-1)[0] = 0
        return y

    assert_agrees(first_to_zero, (np.ones((2, 3)),))
    for function, x in [
        (first_to_zero, np.ones((2, 3), order="F")),
        (of_a_transposed_result, np.ones((2, 3))),
    ]:
        with pytest.raises(gf.TransformError):
            gf.Jit(function)(x)


def product(x, y):
    return x * y


@pytest.mark.parametrize(
    "spelling",
    [
        "Jit(Vmap(Grad(product), in_axes=(None, 0)))",
        "Grad[0, 1](product, aux=True)",
        "GradAll[2](product)",
        "Vmap(Jacobian[1](product), out_axes=1)",
    ],
)
def test_a_repr_is_how_the_function_was_made(spelling):
    assert repr(eval(spelling, {**vars(gf), "product": product})) == spelling

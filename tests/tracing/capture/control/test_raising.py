"""An error is raised on the path that raises it, and a handler that could miss one is refused."""

import contextlib
import math
import traceback

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import Interpreted, agrees, is_refused, tracing_engines

PAIR = np.array([1.0, 2.0])


@pytest.mark.parametrize("transform", [Interpreted, gf.Jit])
def test_the_users_errors_are_raised_on_their_path_with_their_values(transform):
    class Negative(Exception):
        def __init__(self, value):
            super().__init__(f"got {value:.1f}")
            self.value = value

    def checked(x):
        assert x != 1, "not one"
        if x < 0:
            raise Negative(x)
        return 1 // 0 if x > 9 else x

    function = transform(checked)
    with pytest.raises(Negative, match=r"got -2\.5") as caught:
        function(-2.5)
    assert caught.value.value == -2.5
    assert "raise Negative(x)" in caught.value.__notes__[0]
    with pytest.raises(AssertionError, match="not one"):
        function(1.0)
    with pytest.raises(ZeroDivisionError):
        function(10.0)
    assert function(2.0) == 2.0 and function.cache_info().misses == 1


def test_tracebacks_show_the_users_lines():
    def broken(x):
        for v in x:
            return v.no_such_attribute

    def broken_on_a_path(x):
        return x.no_such_attribute if x[0] > 0 else 1.0

    assert gf.Jit(broken_on_a_path)(-np.ones(20)) == 1.0
    with pytest.raises(AttributeError) as caught:
        gf.Jit(broken_on_a_path)(np.ones(20))
    assert "return x.no_such_attribute if" in caught.value.__notes__[0]
    with pytest.raises(AttributeError) as caught:
        gf.Jit(broken)(np.ones(20))
    ours = [frame for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__]
    assert (ours[-1].name, ours[-1].line) == ("broken", "return v.no_such_attribute")


def assign_to_broadcast(x):
    np.broadcast_to(x, (2, 2))[0] = 1


def assign_broadcast_to_itself(x):
    rows = np.broadcast_to(x, (2, 2))
    rows[1] = rows[0]


def assign_to_scalar(x):
    x[0][...] = 1


MISUSES = [
    (assign_to_broadcast, ValueError),
    (assign_broadcast_to_itself, ValueError),
    (assign_to_scalar, TypeError),
    (lambda x: np.add.at(np.broadcast_to(x, (2, 2)), 0, x), ValueError),
    (lambda x: np.multiply(x[0], 2, out=x[0]), TypeError),
    (lambda x: np.copyto(x[0], 1), TypeError),
    (lambda x: np.copyto(x.astype(int), x), TypeError),
    (lambda x: x & x, TypeError),
    (lambda x: x.sum(3), np.exceptions.AxisError),
]


@tracing_engines
@pytest.mark.parametrize(("misuse", "error"), MISUSES)
def test_numpys_error_is_raised_only_on_its_path(run, misuse, error):
    def branch(x):
        if x[0] < 0:
            misuse(x)
        return x * 2

    def loop(x):
        while x[0] < 0:
            misuse(x)
            x = x + 1
        return x * 2

    for function in (branch, loop, run(branch), run(loop)):
        assert function(PAIR).tolist() == [2, 4]
        with pytest.raises(error) as caught:
            function(-PAIR)
        assert str(caught.value) and not isinstance(caught.value, gf.TransformError)


@agrees
def test_broad_handler_around_numpy(x):
    try:
        return np.log(abs(x[0])) / x[1] + float(x[2]) / 2
    except Exception:
        return 0.0


@is_refused
def test_broad_handler_for_math(x):
    try:
        return math.log(x[0])
    except Exception:  # here
        return 0.0


@is_refused
def test_broad_handler_for_a_division(x):
    try:
        return 1 / float(x[0])
    except Exception:  # here
        return 0.0


@is_refused
def test_handler_for_acos(x):
    try:
        return math.acos(x[0] * 3)
    except ValueError:
        return 2.0


@is_refused
def test_handler_for_errstate(x):
    try:
        with np.errstate(all="raise"):
            return np.sqrt(x).sum()
    except FloatingPointError:
        return 2.0


@is_refused
def test_handler_for_a_traced_error(x):
    try:
        return x[np.argmax(x) + int(x[0])]
    except IndexError:  # here
        return 0.0


@is_refused
def test_handler_for_a_python_float_error(x):
    try:
        return 1 / float(x[0])
    except ZeroDivisionError:  # here
        return 0.0


@is_refused
def test_suppressed_traced_error(x):
    with contextlib.suppress(AssertionError):  # here
        assert x[0] > 0
    return x


def test_an_error_that_a_handler_raises_keeps_its_condition_in_a_loop_that_may_break():
    def f(x):
        for i, v in enumerate(x):
            try:
                if i == 8:
                    return x.missing
            except AttributeError as error:
                raise KeyError(i) from error
            if v < 0:
                break
        return x[0]

    compiled = gf.Jit(f)
    assert compiled(4.5 - np.arange(9)) == 4.5
    with pytest.raises(KeyError):
        compiled(np.ones(9))

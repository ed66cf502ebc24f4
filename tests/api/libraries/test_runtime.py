"""Functions that are compiled for a library's routine to call."""

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.libraries.runtime import compiled


def twice(f, x):
    native, captures = compiled(f, x)

    def run(x, *captures):
        bound = native.bind(*captures)
        first = bound(x)
        return first + bound(first) + native(x, *captures)

    return gf.Custom(run, result_like=lambda x, *_: x)(x, *captures)


def writing(x, a):
    x = x.copy()
    x[0] = a[0]
    return x


@pytest.mark.parametrize("transform", [gf.NoGrad, gf.Jit])
@pytest.mark.parametrize("x", [np.array([1.0, 2.0]), np.array([1j, 2.0]), np.float32([1, 2])])
@pytest.mark.parametrize("f", [lambda x, a: x * a[0] + np.sum(a), lambda x, a: 2 * x, writing])
def test_a_compiled_function_reads_its_captures(transform, x, f):
    a = x[::-1] * 3
    first = f(x.copy(), a)
    found = transform(lambda x, a: twice(lambda y: f(y, a), x))(x, a)
    np.testing.assert_array_equal(found, 2 * first + f(first.copy(), a))


def test_a_capture_may_have_a_length_that_depends_on_values():
    def f(x, a):
        kept = a[a > 0]
        return twice(lambda y: y * np.cumsum(kept)[-1], x)

    assert gf.Jit(f)(1.0, np.array([1.0, -5.0, 2.0])) == 15.0


def test_an_error_of_the_function_reaches_the_caller():
    def positive(y):
        if y < 0:
            raise KeyError("negative")
        return y

    with pytest.raises(KeyError, match="negative"):
        gf.Jit(lambda x: twice(positive, x))(-1.0)


def test_a_function_that_changes_its_closure_is_refused():
    def f(x):
        seen = []
        return twice(lambda y: seen.append(1) or y, x)

    with pytest.raises(gf.TransformError, match="SIDE_EFFECT"):
        gf.Jit(f)(1.0)

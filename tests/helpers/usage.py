"""What the tests of the public functions share: both engines, and catching a refusal."""

import sys

import pytest

import gradfuse as gf

engines = pytest.mark.parametrize("run", [lambda f: f, gf.Jit], ids=["interpreted", "native"])


def refused(function, *args):
    """The error that the call raises, which must not point into gradfuse or a library."""
    with pytest.raises(gf.TransformError) as caught:
        function(*args)
    assert caught.value.location.file in (sys._getframe(1).f_code.co_filename, __file__)
    return caught.value


def taped(f, x):
    """The value and the gradient, by a Tape."""
    tape = gf.Tape()
    variable = tape.var(x)
    y = f(variable)
    tape.backward(y)
    return y.value, tape.grad(variable)

"""Holding a transformed function to the plain one, on both engines, or catching its refusal."""

import copy
import inspect
import sys
from pathlib import Path

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.base.detours import Detour, detours
from gradfuse.ir.interpreter import interpret
from gradfuse.transformed import Transformed as Interpreted
from gradfuse.transformed import debugger

# A transformed function is interpreted as it stands, and a plain one has to be traced first.
engines = pytest.mark.parametrize("run", [lambda f: f, gf.Jit], ids=["interpreted", "native"])
tracing_engines = pytest.mark.parametrize("run", [gf.NoGrad, gf.Jit], ids=["interpreted", "native"])

# Their signs differ, so they take different paths, and a loop over one is long enough to be kept.
VECTORS = [(x,) for x in np.random.default_rng(0).normal(size=(5, 12))]


def interpreted(compiled, *args):
    """Runs the program that a Jit has traced on the interpreter, which spares a second trace."""
    token = debugger.set(interpret)
    detours.append(Detour.DEBUGGING)
    try:
        return compiled(*args)
    finally:
        detours.remove(Detour.DEBUGGING)
        debugger.reset(token)


def assert_same(actual, expected):
    ours, theirs = gf.tree.leaves(actual), gf.tree.leaves(expected)
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(
            a, b, rtol=1e-6 if np.asarray(b).dtype == np.float32 else 1e-11, strict=True
        )


def assert_agrees(function, *calls, traces=1):
    """The same results and writes for each tuple of arguments, interpreted and native."""
    for transformed in (Interpreted(function), gf.Jit(function)):
        for args in calls:
            ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
            assert_same((transformed(*ours), ours), (function(*theirs), theirs))
        assert transformed.cache_info().misses == traces


def program_size(function, *args):
    return len(Interpreted(function).ir(*args).splitlines())


def taped(f, x):
    """The value and the gradient, by a Tape."""
    tape = gf.Tape()
    variable = tape.var(x)
    y = f(variable)
    tape.backward(y)
    return y.value, tape.grad(variable)


def _caught(function, *args):
    with pytest.raises(gf.TransformError) as caught:
        function(*args)
    return caught.value


def refused(function, *args):
    """The error that the call raises, which must not point into gradfuse or a library."""
    error = _caught(function, *args)
    assert error.location.file in (sys._getframe(1).f_code.co_filename, __file__), error
    return error


def refusal(code, function, *args, transform=Interpreted):
    """The error, which must have this code and point at the line that ends in `# here`, if there is one."""
    error = _caught(lambda: transform(function)(*args))
    assert error.code == code, error
    assert error.hint and Path(__file__).parents[1] in Path(error.location.file).parents, error
    if inspect.isfunction(function) and "# here" in inspect.getsource(function):
        assert error.location.excerpt().endswith("# here"), error
    return error


def agrees(program):
    """Makes a test of a function of one vector: a single trace gives the plain answer for all of VECTORS."""
    return lambda: assert_agrees(program, *VECTORS)


def is_refused(program):
    """Makes a test of a function of one vector: it is refused for its control flow."""

    def test():
        refusal("CONTROL_FLOW", program, *VECTORS[0])

    return test

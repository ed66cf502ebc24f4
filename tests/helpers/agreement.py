"""Holding a transformed function to the plain one."""

import copy
import inspect
from pathlib import Path

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.transformed import Transformed as Interpreted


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


def refusal(code, function, *args, transform=Interpreted):
    """The error, which must have this code and point at the line that ends in `# here`, if there is one."""
    with pytest.raises(gf.TransformError) as caught:
        transform(function)(*args)
    error = caught.value
    assert error.code == code, error
    assert error.hint and Path(__file__).parents[1] in Path(error.location.file).parents, error
    if inspect.isfunction(function) and "# here" in inspect.getsource(function):
        assert error.location.excerpt().endswith("# here"), error
    return error

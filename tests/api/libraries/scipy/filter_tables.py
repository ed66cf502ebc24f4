"""What the tables of splines and filters share."""

import warnings

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.calculus import assert_same


def drawn(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def table(rows):
    return pytest.mark.parametrize("row", rows.values(), ids=rows)


def check_interpreted(f, *args, rtol=1e-9, atol=1e-11):
    """For sweeps over keywords, which would take long to compile."""
    with warnings.catch_warnings(action="ignore"):
        assert_same(gf.NoGrad(f)(*args), f(*args), rtol, atol)


def check_error(f, *args):
    """Native code raises an error of the kind that SciPy does."""
    with pytest.raises(Exception) as plain:
        f(*args)
    with pytest.raises(plain.type) as ours:
        gf.Jit(f)(*args)
    assert not isinstance(ours.value, gf.TransformError)


def check_refusal(f, x, name):
    with pytest.raises(gf.TransformError, match=name):
        gf.Jit(f)(x)

"""debug_nans."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradfuse as gf
from tests.helpers.agreement import taped

X = np.random.default_rng(0).normal(size=(3, 4))


@pytest.mark.filterwarnings("ignore:invalid value")
def test_debug_nans_sees_a_nan_that_only_steers():
    def steered(x):
        root = np.sqrt(x)
        return 1.0 if root > 1 else 2.0

    with gf.debug_nans():
        assert gf.Jit(lambda x: np.where(np.isfinite(np.log(x)), 1.0, 2.0))(-1.0) == 2.0
        with pytest.raises(FloatingPointError, match="`sqrt` made a NaN in the value"):
            gf.Jit(steered)(-1.0)
        with pytest.raises(FloatingPointError, match="`log` made a NaN in the value"):
            gf.Jit(lambda x: np.log(x).astype(int))(X)


def fragile(x):
    guarded = np.where(x > 5, np.log(x - 5), 0.0)
    root = np.sqrt(x)
    return np.sum(root * root + guarded)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("f", [gf.Grad(fragile), gf.Jit(gf.Grad(fragile)), lambda x: taped(fragile, x)])
def test_debug_nans_names_the_line_and_the_pass(f):
    f(np.array([1.0, 2.0]))
    with gf.debug_nans():
        assert_allclose(f(np.array([1.0, 2.0]))[1], 1)
        assert np.isnan(f(np.array([1.0, np.nan]))[0])
        for entry, part in (-1.0, "value"), (0.0, "gradient"):
            with pytest.raises(FloatingPointError, match=f"NaN in the {part}") as caught:
                f(np.array([1.0, entry]))
            assert caught.value.location == (__file__, inspect.getsourcelines(fragile)[1] + 2)
    assert np.isnan(f(np.array([1.0, -1.0]))[0])

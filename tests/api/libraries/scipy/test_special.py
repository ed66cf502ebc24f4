"""`scipy.special` against itself, with its edges and its slopes."""

import numpy as np
import pytest
from scipy import special

import gradfuse as gf
from gradfuse.libraries.scipy.special.formulas import FORMULAS as SCIPY
from tests.helpers.agreement import tracing_engines


@pytest.mark.parametrize("name", SCIPY)
def test_scipy_ufuncs(name):
    ufunc, x = getattr(special, name), np.array([0.0, 0.01, 0.3, 0.5, 0.5001, 0.8, 1.0, 2.5, -4.5, np.nan])
    cases = [[x.astype(dtype)] + [np.array(1.25, dtype)] * (ufunc.nin - 1) for dtype in ("f4", "f8")]
    cases += [[np.arange(1, 4)] * ufunc.nin, [0.3] * ufunc.nin]
    for actual, operands in zip(gf.Jit(lambda cases: [ufunc(*xs) for xs in cases])(cases), cases):
        tolerance = 100 * np.finfo(actual.dtype).eps
        np.testing.assert_allclose(
            actual, ufunc(*operands), tolerance, tolerance * (name == "betaln"), strict=True
        )


@tracing_engines
@pytest.mark.parametrize("name", ["entr", "erfcinv", "rel_entr", "huber"])
def test_composed_special_functions_at_their_edges(run, name):
    f = getattr(special, name)
    points = np.array([-np.inf, -1, 0, 1e-300, 0.3, 0.3 + 1e-12, 1, 2, 1e300, np.inf, np.nan])
    args = np.meshgrid(*[points] * f.nin)
    np.testing.assert_allclose(run(lambda *xs: f(*xs))(*args), f(*args), rtol=1e-13)


@tracing_engines
@pytest.mark.parametrize("f", [special.softmax, special.log_softmax])
@pytest.mark.parametrize("lead", [25.0, 36.0, 50.0])
def test_the_slope_of_a_certain_class_does_not_cancel(run, f, lead):
    grads = run(gf.Grad(lambda x: f(x)[0]))(np.array([lead, 0.0])).grads
    np.testing.assert_allclose(grads, np.exp(-lead) * np.array([1, -1]), rtol=1e-9)


@tracing_engines
def test_infinities_take_the_gradient_of_logsumexp(run):
    slope = run(gf.Grad(lambda x: special.logsumexp(x)))
    assert slope(np.array([np.inf, 0.0])).grads.tolist() == [1, 0]
    assert slope(np.array([-np.inf, -np.inf])).grads.tolist() == [0.5, 0.5]

"""The distributions of one variable, against SciPy's values and differences of them."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import gradfuse as gf
from gradfuse.libraries.scipy.stats.families import FAMILIES
from gradfuse.libraries.scipy.stats.univariate import Frozen  # noqa: F401 (it has the families stated)
from tests.helpers.calculus import assert_same, check, check_values

# The first shapes have four moments. The others have heavy tails, a pole, or a limit at which formulas change.
SHAPES = {
    **dict.fromkeys("norm logistic cauchy hypsecant laplace gumbel_r gumbel_l moyal expon".split(), ((),)),
    **dict.fromkeys("maxwell rayleigh halfnorm halfcauchy halflogistic levy wald uniform".split(), ((),)),
    "arcsine": [()],
    "t": [(6.5,), (0.7,), (1.5,), (3.5,), (1e7,), (np.inf,)],
    "johnsonsu": [(0.6, 2.2), (-1.0, 0.9)],
    "laplace_asymmetric": [(1.7,), (0.3,)],
    "gennorm": [(1.6,), (0.6,), (2.0,)],
    "genextreme": [(-0.15,), (0.0,), (0.3,), (1.0,), (-0.6,)],
    "genlogistic": [(1.8,), (0.4,)],
    "loggamma": [(1.8,), (0.4,)],
    "skewnorm": [(1.4,), (0.0,), (-20.0,)],
    "exponnorm": [(1.4,), (0.2,), (30.0,)],
    "norminvgauss": [(1.4, 0.5)],
    "vonmises": [(1.6,), (80.0,)],
    "vonmises_line": [(1.6,)],
    "gamma": [(2.6,), (0.5,), (1.0,), (900.0,)],
    "erlang": [(3.0,)],
    "chi2": [(4.6,), (1.0,), (2.0,)],
    "chi": [(2.6,), (0.5,), (1.0,)],
    "nakagami": [(1.6,), (0.3,), (0.5,)],
    "invgamma": [(6.5,), (0.6,), (2.5,)],
    "gengamma": [(2.2, 1.4), (9.0, -1.5), (0.5, 2.0)],
    "weibull_min": [(1.8,), (0.6,), (1.0,)],
    "weibull_max": [(1.8,), (0.6,), (1.0,)],
    "invweibull": [(6.5,), (1.3,)],
    "exponweib": [(1.7, 1.4), (0.6, 2.5)],
    "gompertz": [(0.7,), (4.0,)],
    "pareto": [(6.5,), (0.7,), (2.5,)],
    "lomax": [(6.5,), (0.7,), (2.5,)],
    "genpareto": [(0.12,), (0.0,), (-0.5,), (-1.0,), (0.7,)],
    "burr12": [(3.2, 2.4), (1.0, 1.5)],
    "fisk": [(6.5,), (1.0,), (2.5,)],
    "betaprime": [(2.4, 6.5), (0.6, 1.5)],
    "f": [(5.5, 13.0), (2.0, 3.0), (1.0, 7.0)],
    "foldnorm": [(1.3,), (0.0,)],
    "lognorm": [(0.6,), (1.5,)],
    "fatiguelife": [(0.6,), (2.0,)],
    "invgauss": [(0.7,), (0.02,)],
    "rice": [(1.3,), (0.0,)],
    "ncx2": [(3.5, 1.6), (3.0, 0.0), (400.0, 0.01)],
    "beta": [(2.3, 3.4), (0.5, 0.7), (1.0, 1.0)],
    "powerlaw": [(1.7,), (0.5,), (1.0,)],
    "triang": [(0.35,), (0.0,), (1.0,)],
    "loguniform": [(0.5, 6.0)],
    "reciprocal": [(0.5, 6.0)],
    "johnsonsb": [(0.6, 1.3)],
    "truncexpon": [(2.5,), (0.2,)],
    "truncnorm": [(-0.8, 1.9), (0.0, np.inf), (-np.inf, np.inf), (5.0, 7.0), (-np.inf, -3.0)],
    "binom": [(9, 0.35), (4, 0.0), (4, 1.0), (2000, 0.3)],
    "bernoulli": [(0.35,), (0.0,), (1.0,)],
    "nbinom": [(3.4, 0.45), (0.4, 0.2)],
    "geom": [(0.35,), (0.9,)],
    "betabinom": [(9, 2.3, 1.4), (30, 0.4, 0.6)],
    "hypergeom": [(20, 7, 12), (12, 9, 8)],
    "poisson": [(3.4,), (0.0,), (250.0,)],
    "skellam": [(3.4, 1.6), (400.0, 0.5)],
    "randint": [(-2, 7)],
    "planck": [(0.6,)],
    "boltzmann": [(0.4, 9)],
    "dlaplace": [(0.7,)],
    "logser": [(0.6,)],
    "zipf": [(7.5,), (2.5,)],
}
Q = np.array([0.07, 0.41, 0.88])


def is_discrete(dist):
    return isinstance(dist, stats.rv_discrete)


def test_every_family_is_tested_and_listed():
    page = (Path(__file__).parents[4] / "docs/reference/scipy/stats.md").read_text()
    assert set(SHAPES) == set(FAMILIES)
    assert [name for name in FAMILIES if f"`{name}`" not in page] == []


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.filterwarnings("ignore")
def test_values_inside_on_and_outside_the_support(name):
    dist = getattr(stats, name)
    rows = np.array([*SHAPES[name], [np.nan] * dist.numargs, [-1.5] * dist.numargs], float)
    shapes = [*rows.T[:, :, None]]
    place = {"loc": np.array(2.0)} if is_discrete(dist) else {"loc": np.array(0.0), "scale": np.array(2.0)}
    if name in ("genextreme", "genpareto", "skewnorm"):
        shapes[0][-1] = np.inf
    inner, q = np.atleast_2d(dist.ppf(Q, *shapes, **place)), np.array([-0.1, 0, *Q, 0.5, 1, 1.1, np.nan])
    low, high = (np.broadcast_to(end, inner[:, :1].shape) for end in dist.support(*shapes, **place))
    ends = np.hstack([low - 1, low, high, high + 1])
    x = np.hstack([inner, np.where(np.isinf(ends), inner[:, :1], ends), np.nan * low])
    wide = np.hstack([x, np.full((len(x), 2), [-np.inf, np.inf])])

    def everything(x, wide, q, shapes, place):
        frozen = dist(*shapes, **place)
        if is_discrete(dist):
            found = {"pmf": frozen.pmf(x), "logpmf": frozen.logpmf(x), "between": frozen.pmf(x + 0.5)}
        else:
            found = {"pdf": frozen.pdf(x), "logpdf": frozen.logpdf(x)}
        found |= {"cdf": frozen.cdf(wide), "sf": frozen.sf(wide), "ppf": frozen.ppf(q), "isf": frozen.isf(q)}
        return found | {"logcdf": frozen.logcdf(x), "logsf": frozen.logsf(x)}

    expected = everything(x, wide, q, shapes, place)
    for method, actual in gf.NoGrad(everything)(x, wide, q, shapes, place).items():
        assert_allclose(actual, expected[method], 1e-8, 1e-11, err_msg=method, strict=True)


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.filterwarnings("ignore")
def test_moments_and_entropy(name):
    dist = getattr(stats, name)

    def summary(shapes, loc):
        frozen = dist(*shapes, loc) if is_discrete(dist) else dist(*shapes, loc, loc / 2)
        return *frozen.stats("mvsk"), frozen.moment(3), frozen.entropy()

    traced = gf.NoGrad(summary)
    for shapes in SHAPES[name]:
        args = [np.array(x, float) for x in shapes], 3.0
        assert_allclose(traced(*args), summary(*args), 2e-6, 1e-7, err_msg=str(shapes))

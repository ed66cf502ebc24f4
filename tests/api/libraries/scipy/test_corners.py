"""Inputs on which a formula that is right in general departs from SciPy, or from calculus."""

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.calculus import check_values

pytest.importorskip("scipy")

from scipy import interpolate, linalg, signal, spatial, stats
from scipy.spatial import distance

RNG = np.random.default_rng(0)
X, MATRIX, BYTES = RNG.normal(size=12), RNG.normal(size=(5, 6)), RNG.integers(0, 255, 12).astype(np.uint8)
POINTS = RNG.normal(size=(5, 2))
TREE, STEPS = spatial.KDTree(POINTS), np.repeat(np.arange(20.0), 2)[::-1]


def with_new_location(loc):
    frozen = stats.norm(loc=loc)
    frozen.kwds["loc"] = 2 * loc
    return frozen.pdf(0.3)


def with_changed_table(values):
    table = interpolate.RegularGridInterpolator((np.arange(5.0), -np.arange(6.0)), values.copy())
    table.values[1, :3] = 7.0
    return table([1.5, -3.5])


def with_changed_table_on_a_traced_grid(values):
    table = interpolate.RegularGridInterpolator((np.sort(values[:, 0]), -np.sort(values[0])), values)
    return table.values + 0


def with_new_bandwidth(x):
    density = stats.gaussian_kde(x)
    density.covariance_factor = lambda: 0.25
    density.set_bandwidth()
    return density(x)


def with_later_writes(x):
    grid, variances, scale = np.arange(12.0), x[:2] ** 2, np.diag(x[:2] ** 2)
    normal, wishart = stats.multivariate_normal([0, 0], variances), stats.wishart(6, scale)
    line = interpolate.InterpolatedUnivariateSpline(np.arange(12.0), x, k=1)
    table = interpolate.RegularGridInterpolator((grid,), x)
    for array in (x, grid, variances, scale):
        array *= 2
    return normal.cov, wishart.logpdf(np.eye(2)), line(1.5), table([4.5])


def with_new_samples(y):
    table = interpolate.interp1d(np.arange(12.0), y, "nearest")
    table.y = 2 * y
    return table(0.3)


VALUES = {
    "ttest_1samp of bytes": (lambda a: tuple(stats.ttest_1samp(a, 100)), BYTES),
    "ttest_rel of bytes": (lambda a: tuple(stats.ttest_rel(a, a[::-1])), BYTES),
    "ttest_ind of unequal ranks": (lambda a: tuple(stats.ttest_ind(a, 2 * a[0])), MATRIX),
    "ncx2 at 0": (lambda nc: [f(0.0, [1, 2, 3], nc) for f in (stats.ncx2.pdf, stats.ncx2.logpdf)], 0.5),
    "ncx2 scaled": (lambda scale: stats.ncx2.pdf(1.0, 3, 0.5, scale=scale), 2.0),
    "changed kwds": (with_new_location, 1.0),
    "changed bandwidth": (with_new_bandwidth, X),
    "later writes": (with_later_writes, X),
    "repeated knots": (lambda y: interpolate.interp1d(STEPS, y)(np.arange(19) + 0.5), RNG.normal(size=40)),
    "changed table": (with_changed_table, MATRIX),
    "traced grid": (with_changed_table_on_a_traced_grid, MATRIX),
    "missing neighbours": (lambda x: TREE.query(x, 7), POINTS),
}


@pytest.mark.parametrize("name", VALUES)
def test_values(name):
    check_values(*VALUES[name])


def test_the_spectrum_of_small_integers_is_in_single_precision():
    check_values(lambda x: signal.welch(x, nperseg=4), BYTES.astype(np.int16), rtol=1e-5)


CURVED = {
    "pearsonr": (lambda x: stats.pearsonr(x, np.arange(4.0)).statistic, 2 * np.arange(4.0)),
    "circvar": (stats.circvar, np.zeros(2)),
    "sem": (lambda x: stats.sem(x) ** 2, np.zeros(2)),
    "query": (lambda x: np.sum(TREE.query(x[None])[0] ** 2), POINTS[0]),
    "query of one": (lambda x: TREE.query(x)[0] ** 2, POINTS[0]),
    "jensenshannon": (lambda x: np.sum(distance.cdist(x[None], np.ones((1, 2)), "js") ** 2), np.ones(2)),
}


@pytest.mark.parametrize("name", CURVED)
def test_curvature_at_a_perfect_match(name):
    f, x = CURVED[name]
    step = 1e-3 * np.eye(len(x))[0]
    assert gf.Hessian(f)(x)[0, 0] == pytest.approx((f(x + step) - 2 * f(x) + f(x - step)) / 1e-6, rel=1e-4)


def test_a_squared_norm_is_curved_at_0_in_single_precision_too():
    np.testing.assert_allclose(
        gf.Hessian(lambda x: linalg.norm(x) ** 2)(np.zeros(2, np.float32)), 2 * np.eye(2)
    )


def test_a_missing_neighbour_adds_nothing_to_the_gradient():
    def near(x):
        return np.sum(np.minimum(TREE.query(x, 7)[0], 100.0))

    expected = gf.Grad(lambda x: np.sum(TREE.query(x, 5)[0]))(POINTS + 0.1).grads
    np.testing.assert_allclose(gf.Grad(near)(POINTS + 0.1).grads, expected)


REFUSED = {
    "complex numbers": (lambda x: stats.norm.pdf(1j * x), X),
    "complex points": (lambda x: distance.cdist(1j * x, x), MATRIX),
    "small integers": (gf.Vmap(lambda x: distance.cosine(x, x[::-1])), BYTES[None]),
    "a new `y`": (with_new_samples, X),
    "no derivative in `c`": (gf.Grad(lambda c: stats.genhalflogistic.support(c)[1]), 0.5),
}


@pytest.mark.parametrize("text", REFUSED)
def test_refusals(text):
    f, x = REFUSED[text]
    with pytest.raises(gf.TransformError, match=text):
        gf.Jit(f)(x)


def test_a_mixed_sylvester_equation_is_solved():
    a, b = MATRIX[:4, :4], 1j * MATRIX[:4, 2:] + 1
    x = gf.Jit(linalg.solve_sylvester)(a, b, a)
    np.testing.assert_allclose(x, linalg.solve_sylvester(a + 0j, b, a + 0j))

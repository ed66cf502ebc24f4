"""Summaries of samples, correlations and tests."""

import numpy as np
import pytest
import scipy
from scipy import stats

import gradfuse as gf
from tests.helpers.calculus import assert_same, check, check_values

pytestmark = pytest.mark.filterwarnings("ignore")

RNG = np.random.default_rng(4)
X, Y = RNG.uniform(0.5, 3, (2, 7, 3))
IS_RECENT = np.lib.NumpyVersion(scipy.__version__) >= "1.17.0"  # more functions take `nan_policy`
GAPS = np.where(np.isin(np.arange(21).reshape(7, 3), [3, 7, 13]), np.nan, X)


def reductions(x, **how):
    simple = stats.gmean, stats.hmean, stats.skew, stats.kurtosis, stats.sem, stats.variation, stats.entropy
    circular = stats.circmean, stats.circvar, stats.circstd
    return (
        *[f(x, **how) for f in (*simple, *circular, stats.iqr)],
        stats.pmean(x, 2.5, **how),
        stats.moment(x, 3, **how),
        *stats.ttest_1samp(x, 1.0, **how),
    )


def recent_reductions(x, **how):
    return (
        stats.gstd(x, **how),
        stats.trim_mean(x, 0.2, **how),
        stats.median_abs_deviation(x, **how),
        stats.boxcox_llf(0.4, x, **how),
        stats.yeojohnson_llf(0.4, x - 1, **how),
        *stats.linregress(x, np.sin(x), **how),
        *stats.chisquare(x, **how),
    )


def regression(x, y):
    line = stats.linregress(x, y, alternative="less")
    return *line, line.intercept_stderr


def t_tests(x, y):
    welch = stats.ttest_ind(x, y[:5], equal_var=False)
    return *stats.ttest_ind(x, y), *welch, welch.df, *stats.ttest_rel(x, y, alternative="greater")


def power_transforms(x, p):
    return (
        stats.boxcox(x, p),
        stats.yeojohnson(x - 1.5, p),
        stats.boxcox_llf(p, x),
        stats.yeojohnson_llf(p, x - 1),
    )


ROWS = {
    "reductions": (reductions, X),
    "keywords": (
        lambda x, y: (
            stats.gmean(x, 1, weights=y),
            stats.hmean(x, None, weights=y),
            stats.skew(x, bias=False),
            stats.kurtosis(x, fisher=False, bias=False),
            stats.moment(x, [0, 1, 2, 4]),
            stats.moment(x, 1, center=0.5),
            stats.variation(x, ddof=1),
            stats.entropy(x, y, 2, axis=1),
            stats.circmean(x, 3, 0.5),
            stats.gstd(x),
        ),
        X,
        Y,
    ),
    "scores": (lambda x, y: (stats.zscore(x, 1, 1), stats.zmap(y[:2], x), stats.gzscore(x, axis=None)), X, Y),
    "describe": (lambda x: stats.describe(x)[1:], X),
    "robust": (
        lambda x: (
            stats.iqr(x, 0, (80, 10), "normal"),
            stats.trim_mean(x, 0.2),
            stats.median_abs_deviation(x, scale="normal"),
            stats.median_abs_deviation(x, 1, np.mean),
        ),
        X,
    ),
    "distances": (
        lambda x, y: (
            stats.wasserstein_distance(x[:, 0], y[:5, 0]),
            stats.wasserstein_distance(x[:, 0], y[:, 0], x[:, 1], y[:, 1]),
            stats.energy_distance(x[:, 0], y[:, 0], x[:, 1]),
        ),
        X,
        Y,
    ),
    "correlation": (lambda x, y: (*stats.pearsonr(x, y), stats.pearsonr(x[0], y[0]).correlation), X, Y),
    "regression": (regression, X[:, 0], Y[:, 0]),
    "t tests": (t_tests, X, Y),
    "chi-square": (lambda x, y: (*stats.chisquare(x), *stats.chisquare(x, y * x.sum(0) / y.sum(0), 1)), X, Y),
    "power transforms": (power_transforms, X[:, 0], 0.7),
    "fit": (lambda x: (*stats.norm.fit(x), stats.norm.fit(x, floc=1.0)[1]), X[:, 0]),
}


@pytest.mark.parametrize("name", ROWS)
def test_values_and_derivatives(name):
    check(*ROWS[name], order=2 if name in ("scores", "describe", "correlation") else 1)


@pytest.mark.parametrize("power", [0.0, 2.0])
def test_power_transforms_have_slopes_where_their_formulas_change(power):
    check(power_transforms, X[:, 0], power, order=1, step=1e-3)


@pytest.mark.parametrize(
    ("x", "how"),
    [
        (X, {"axis": None}),
        (X, {"axis": (0, 1), "keepdims": True}),
        (X.astype(np.float32), {"axis": -1}),
        (np.arange(1, 22).reshape(7, 3) ** 2, {}),
        (GAPS, {"axis": 0}),
        (GAPS, {"axis": 0, "nan_policy": "omit", "keepdims": True}),
    ],
)
def test_axes_dtypes_and_missing_values(x, how):
    if x.dtype == np.float32 and not IS_RECENT:
        pytest.skip("SciPy gives some of these in float64")
    tolerance = 1e-3 if x.dtype == np.float32 else 1e-9
    assert_same(gf.NoGrad(lambda x: reductions(x, **how))(x), reductions(x, **how), tolerance, tolerance)
    if IS_RECENT and x.dtype != np.float32 and how.get("axis") == 0:
        assert_same(gf.NoGrad(lambda x: recent_reductions(x, **how))(x), recent_reductions(x, **how))


def test_omitted_entries_have_no_slope_and_spoil_none():
    def loss(x):
        return stats.skew(x, nan_policy="omit") + np.nansum(stats.zscore(x, nan_policy="omit") ** 3)

    x = GAPS[:, 1]
    expected = np.zeros(7)
    expected[~np.isnan(x)] = gf.Grad(loss)(x[~np.isnan(x)]).grads
    assert_same(gf.Jit(gf.Grad(loss))(x).grads, expected)
    with pytest.raises(ValueError, match="NaN"):
        gf.Jit(lambda x: stats.sem(x, nan_policy="raise"))(x)


def test_constant_samples():
    check_values(lambda x: (stats.zscore(x), stats.skew(x), *stats.pearsonr(x, X[:, 0])), np.full(7, 2.0))


def test_ranks():
    def ranks(x, y):
        methods = [stats.rankdata(x, method, axis=0) for method in ("min", "max", "dense", "ordinal")]
        return (
            stats.rankdata(x),
            *methods,
            *stats.spearmanr(x[:, 0], y[:, 0]),
            stats.spearmanr(x, y).statistic,
        )

    check_values(ranks, np.round(X), Y)
    check_values(lambda x: [stats.rankdata(x, axis=0, nan_policy=p) for p in ("omit", "propagate")], GAPS)
    check_values(lambda x: stats.spearmanr(x[:, 0], x[:, 1], nan_policy="omit").statistic * 1.0, GAPS)


def test_a_sample_whose_length_is_known_at_run_time():
    check(lambda x: (stats.skew(x[x > 1]), stats.trim_mean(x[x > 1], 0.1), stats.sem(x[x > 1])), X, order=1)


def test_pairs_whose_number_is_known_at_run_time():
    def f(x, y):
        x, y = x[x > 1], y[x > 1]
        ranked = stats.spearmanr(x, y).statistic, stats.wasserstein_distance(x, y), stats.iqr(x)
        return *stats.pearsonr(x, y), stats.linregress(x, y).slope, stats.gaussian_kde(x)(y), *ranked

    assert_same(gf.NoGrad(f)(X, Y), f(X, Y))


def test_a_result_can_be_returned():
    assert_same(gf.Jit(stats.pearsonr)(X, Y).statistic, stats.pearsonr(X, Y).statistic)
    assert_same(
        gf.Jit(stats.linregress)(X[0], Y[0]).intercept_stderr, stats.linregress(X[0], Y[0]).intercept_stderr
    )


@pytest.mark.parametrize(
    ("f", "word"),
    [
        (lambda x: stats.boxcox(x), "lmbda"),
        (lambda x: stats.ttest_ind(x, x, trim=0.1), "trim"),
        (lambda x: stats.pearsonr(x, x).confidence_interval(), "confidence_interval"),
        (lambda x: stats.describe(x, nan_policy="omit"), "omit"),
    ],
)
def test_refusals_name_what_is_missing(f, word):
    with pytest.raises(gf.TransformError, match=word):
        gf.Jit(f)(X[:, 0])

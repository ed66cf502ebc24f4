"""Correlations, regression and the classical tests. A p-value that is not used is not computed."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from ....stopping import stop_gradient
from ....tracing.core.ports import ports
from ....tracing.core.registry import unsupported
from ..stencils import rounded_into
from .formulas import real
from .order import rankdata
from .samples import Sample, floating, omits


class Significance(NamedTuple):
    """SciPy's own results convert their fields, so these stand in for them."""

    statistic: Any
    pvalue: Any


class Correlation(Significance):
    @property
    def correlation(self) -> Any:
        return self.statistic

    def confidence_interval(self, *args: Any, **kwargs: Any) -> Any:
        raise unsupported("the `confidence_interval` of a correlation of traced values")


class TTest(Significance):
    df: Any

    def confidence_interval(self, *args: Any, **kwargs: Any) -> Any:
        raise unsupported(
            "the `confidence_interval` of a t-test of traced values", "use scipy.stats.t.interval"
        )


class _Line(NamedTuple):
    slope: Any
    intercept: Any
    rvalue: Any
    pvalue: Any
    stderr: Any


class Regression(_Line):
    intercept_stderr: Any


def _t_pvalue(t: Any, df: Any, alternative: str) -> Any:
    if alternative not in ("two-sided", "less", "greater"):
        raise ValueError("alternative must be 'two-sided', 'less' or 'greater'")
    if alternative == "two-sided":
        return 2 * special.stdtr(df, -abs(t))
    return special.stdtr(df, t if alternative == "less" else -t)


def _correlation_pvalue(r: Any, n: Any, alternative: str) -> Any:
    r = np.clip(r, -1, 1)  # at the ends it is flat, where t has no slope
    return _t_pvalue(r * np.sqrt((n - 2) / ((1 - r) * (1 + r))), n - 2, alternative)


def _correlation(sample: Any, x: Any, y: Any) -> Any:
    units = []
    for values in (x, y):
        deviation = values - sample.mean(values)
        deviation = deviation / stop_gradient(sample.max(abs(deviation)))  # or the squares could overflow
        is_constant = sample.min(values) == sample.max(values)
        units.append(deviation / np.where(is_constant, np.nan, np.sqrt(sample.sum(deviation**2))))
    return rounded_into(sample.sum(units[0] * units[1]), -1, 1)


def _paired(x: Any, y: Any, axis: Any, nan_policy: str = "propagate", keepdims: Any = False) -> Any:
    """The lengths along the axis must agree, although a length of 1 would broadcast."""
    x, y = (np.ravel(x), np.ravel(y)) if axis is None else (np.asarray(x), np.asarray(y))
    sample = Sample([x, y], axis, nan_policy, keepdims)
    for k in sample.axes:
        first, second = [np.array(a, ndmin=sample.values[0].ndim).shape[k] for a in (x, y)]
        if first != second:
            raise ValueError("the two samples must have the same length")
    return sample


@ports(stats.pearsonr)
def _pearsonr(x: Any, y: Any, *, alternative: str = "two-sided", axis: Any = 0) -> Any:
    sample = _paired(x, y, axis)
    if sample.count < 2:
        raise ValueError("a correlation needs at least 2 observations")
    r = sample.result(_correlation(sample, *sample.values))
    if sample.count == 2:
        return Correlation(np.round(r), abs(np.round(r)))
    return Correlation(r, _correlation_pvalue(r, sample.n, alternative))


@ports(stats.spearmanr)
def _spearmanr(
    a: Any, b: Any = None, axis: Any = 0, nan_policy: str = "propagate", alternative: str = "two-sided"
) -> Any:
    given = [np.ravel(x) if axis is None else np.asarray(x) for x in (a, b) if x is not None]
    if axis not in (None, 0, 1) or max([x.ndim for x in given]) > 2:
        raise ValueError("spearmanr takes vectors and matrices, and the axis 0, 1 or None")
    variables = np.vstack([x if axis else x.T for x in given])
    if len(variables) < 2:
        raise ValueError("spearmanr needs at least 2 variables")
    if omits(nan_policy, variables):
        if len(variables) > 2:
            raise unsupported("scipy.stats.spearmanr of more than 2 variables with `nan_policy='omit'`")
        variables = np.where(np.any(np.isnan(variables), 0), np.nan, variables)
    ranks = rankdata(variables, axis=1, nan_policy=nan_policy)
    if len(variables) > 2:
        r, n = np.corrcoef(ranks), ranks.shape[1]
    else:
        sample = Sample([ranks[0], ranks[1]], 0, nan_policy)
        r, n = sample.result(_correlation(sample, *sample.values)), sample.result(sample.n)
    return Correlation(r, _correlation_pvalue(r, n, alternative))


@ports(stats.linregress)
def _linregress(
    x: Any,
    y: Any,
    alternative: str = "two-sided",
    *,
    axis: Any = 0,
    nan_policy: str = "propagate",
    keepdims: Any = False,
) -> Any:
    sample = _paired(real(x), real(y), axis, nan_policy, keepdims)
    (x, y), n = sample.values, sample.n
    if np.any((sample.min(x) == sample.max(x)) & (n > 1)):
        raise ValueError("no line can be fitted if all x are the same")
    slope = sample.mean((x - sample.mean(x)) * (y - sample.mean(y))) / sample.var(x)
    r, intercept = _correlation(sample, x, y), sample.mean(y) - slope * sample.mean(x)
    pvalue = np.where(n == 2, slope == 0, _correlation_pvalue(r, n, alternative))
    stderr = np.where(
        n == 2, 0, np.sqrt((1 - np.clip(r, -1, 1) ** 2) * sample.var(y) / sample.var(x) / (n - 2))
    )
    result = Regression(*map(sample.result, (slope, intercept, r, pvalue, stderr)))
    result.intercept_stderr = sample.result(stderr * np.sqrt(sample.mean(x * x)))
    return result


def _t_test(t: Any, df: Any, alternative: str) -> Any:
    result = TTest(t, _t_pvalue(t, np.asarray(df).astype(t.dtype), alternative))
    result.df = np.broadcast_to(df, np.shape(t)).copy()[()]
    return result


def _mean_and_variance(a: Any, axis: Any, nan_policy: str, keepdims: Any) -> Any:
    sample = Sample([a], axis, nan_policy, keepdims)
    (x,) = sample.values
    return [sample.result(part) for part in (sample.mean(x), sample.var(x, 1), sample.n)]


@ports(stats.ttest_1samp)
def _ttest_1samp(
    a: Any,
    popmean: Any,
    axis: Any = 0,
    nan_policy: str = "propagate",
    alternative: str = "two-sided",
    *,
    keepdims: Any = False,
) -> Any:
    mean, variance, n = _mean_and_variance(np.subtract(floating(a)[0], popmean), axis, nan_policy, keepdims)
    return _t_test(mean / np.sqrt(variance / n), n.astype(np.int64) - 1, alternative)


@ports(stats.ttest_rel)
def _ttest_rel(
    a: Any,
    b: Any,
    axis: Any = 0,
    nan_policy: str = "propagate",
    alternative: str = "two-sided",
    *,
    keepdims: Any = False,
) -> Any:
    _paired(a, b, axis)  # for its errors
    gaps = np.ravel(a) - np.ravel(b) if axis is None else np.subtract(a, b)  # integers wrap, as in SciPy
    return _ttest_1samp(gaps, 0.0, axis, nan_policy, alternative, keepdims=keepdims)


@ports(stats.ttest_ind)
def _ttest_ind(
    a: Any,
    b: Any,
    *,
    axis: Any = 0,
    equal_var: Any = True,
    nan_policy: str = "propagate",
    alternative: str = "two-sided",
    keepdims: Any = False,
) -> Any:
    samples = [np.array(x, ndmin=max(np.ndim(a), np.ndim(b))) for x in floating(a, b)]
    (m1, v1, n1), (m2, v2, n2) = [_mean_and_variance(x, axis, nan_policy, keepdims) for x in samples]
    if equal_var:
        df, squares = n1 + n2 - 2, np.where(n1 > 1, (n1 - 1) * v1, 0) + np.where(n2 > 1, (n2 - 1) * v2, 0)
        variance = squares / df * (1 / n1 + 1 / n2)
    else:
        variance = v1 / n1 + v2 / n2
        df = variance**2 / ((v1 / n1) ** 2 / (n1 - 1) + (v2 / n2) ** 2 / (n2 - 1))
        df = np.where(variance == 0, 1, df)
    return _t_test((m1 - m2) / np.sqrt(variance), df, alternative)


@ports(stats.chisquare)
def _chisquare(
    f_obs: Any,
    f_exp: Any = None,
    ddof: Any = 0,
    axis: Any = 0,
    *,
    sum_check: Any = True,
    nan_policy: str = "propagate",
    keepdims: Any = False,
) -> Any:
    sample = Sample([f_obs] if f_exp is None else [f_obs, f_exp], axis, nan_policy, keepdims)
    observed, expected = (
        sample.values[0],
        sample.mean(sample.values[0]) if f_exp is None else sample.values[1],
    )
    if f_exp is not None and sum_check:
        totals, tolerance = (sample.sum(observed), sample.sum(expected)), np.finfo(observed.dtype).eps ** 0.5
        if np.any(abs(totals[0] - totals[1]) > tolerance * np.minimum(*totals)):
            raise ValueError("the observed and the expected frequencies must have the same sum")
    statistic = sample.result(sample.sum((observed - expected) ** 2 / expected))
    df = sample.result(sample.n) - 1 - ddof
    return Significance(statistic, special.gammaincc(np.where(df > 0, df / 2, np.nan), statistic / 2))

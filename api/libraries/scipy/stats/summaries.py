"""Means, moments, scores and entropy of a sample."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from ....stopping import stop_gradient
from ....tracing.core.operands import static
from ....tracing.core.ports import ports
from ....tracing.core.registry import unsupported
from ....tracing.libraries import versions
from ....tracing.libraries.common import primitive
from ..stencils import rounded_into
from .formulas import expm1_over
from .samples import Sample, floating


class Description(NamedTuple):
    nobs: Any
    minmax: Any
    mean: Any
    variance: Any
    skewness: Any
    kurtosis: Any


def _weighted_mean(
    of: Any, back: Any, a: Any, axis: Any, dtype: Any, weights: Any, nan_policy: str, keepdims: Any
) -> Any:
    """`back` of the mean of `of(a)`."""
    arrays = [np.asarray(x, dtype) for x in (a, weights) if x is not None]
    sample = Sample(arrays, axis, nan_policy, keepdims)
    x, *w = sample.values
    return sample.result(back(sample.sum(of(x) * w[0]) / sample.sum(w[0]) if w else sample.mean(of(x))))


@ports(stats.gmean)
def _gmean(
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    weights: Any = None,
    *,
    nan_policy: str = "propagate",
    keepdims: Any = False,
) -> Any:
    a = np.asarray(a, dtype)
    if a.dtype in (np.int16, np.uint16) and not versions.gmean_widens_short_integers():
        a = a.astype(np.float32)  # as `np.log` takes them. It takes bytes as float16, which we do not
    weights = None if weights is None else np.asarray(weights, dtype)
    return _weighted_mean(np.log, np.exp, a, axis, None, weights, nan_policy, keepdims)


@ports(stats.hmean)
def _hmean(
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    weights: Any = None,
    nan_policy: str = "propagate",
    keepdims: Any = False,
) -> Any:
    return _pmean(a, -1, axis=axis, dtype=dtype, weights=weights, nan_policy=nan_policy, keepdims=keepdims)


@ports(stats.pmean)
def _pmean(
    a: Any,
    p: Any,
    *,
    axis: Any = 0,
    dtype: Any = None,
    weights: Any = None,
    nan_policy: str = "propagate",
    keepdims: Any = False,
) -> Any:
    p, rest = static(p, "the exponent of pmean"), (a, axis, dtype, weights, nan_policy, keepdims)
    if math.isinf(p):
        raise NotImplementedError("the exponent of pmean must be finite")
    if p == 0:
        return _gmean(a, axis, dtype, weights, nan_policy=nan_policy, keepdims=keepdims)
    return _weighted_mean(lambda x: np.where(x < 0, np.nan, x) ** float(p), lambda y: y ** (1 / p), *rest)


@ports(stats.moment)
def _moment(
    a: Any,
    order: Any = 1,
    axis: Any = 0,
    nan_policy: str = "propagate",
    *,
    center: Any = None,
    keepdims: Any = False,
    moment: Any = None,
) -> Any:
    """`moment` is the older name of `order`."""
    sample, results = Sample([a], axis, nan_policy, keepdims), []
    (x,), orders = sample.values, np.asarray(static(order if moment is None else moment, "the order"))
    if orders.size == 0 or np.any(orders != np.round(orders)):
        raise ValueError("the orders must be whole numbers, and at least one")
    for n in orders.ravel().tolist():
        result = sample.mean((x - (sample.mean(x) if center is None else center)) ** int(n))
        is_known = n == 0 or (n == 1 and center is None)
        results.append(
            sample.result(
                np.where(np.isnan(sample.mean(x)), np.nan, np.zeros_like(result) + (n == 0))
                if is_known
                else result
            )
        )
    return np.stack(results) if orders.ndim else results[0]


@ports(stats.skew)
def _skew(
    a: Any, axis: Any = 0, bias: Any = True, nan_policy: str = "propagate", *, keepdims: Any = False
) -> Any:
    sample = Sample([a], axis, nan_policy, keepdims)
    (x,), n = sample.values, sample.n
    result = sample.moment(x, 3) / sample.var(x) ** 1.5
    if not bias:
        result = result * np.where(n > 2, np.sqrt(n * (n - 1)) / np.maximum(n - 2, 1), 1)
    return sample.result(np.where(sample.is_constant(x), np.nan, result))


@ports(stats.kurtosis)
def _kurtosis(
    a: Any,
    axis: Any = 0,
    fisher: Any = True,
    bias: Any = True,
    nan_policy: str = "propagate",
    *,
    keepdims: Any = False,
) -> Any:
    sample = Sample([a], axis, nan_policy, keepdims)
    (x,), n = sample.values, sample.n
    excess = sample.moment(x, 4) / sample.var(x) ** 2 - 3
    if not bias:
        excess = np.where(n > 3, ((n + 1) * excess + 6) * (n - 1) / np.maximum((n - 2) * (n - 3), 1), excess)
    return sample.result(np.where(sample.is_constant(x), np.nan, excess if fisher else excess + 3))


@ports(stats.describe)
def _describe(a: Any, axis: Any = 0, ddof: Any = 1, bias: Any = True, nan_policy: str = "propagate") -> Any:
    sample = Sample([a], axis, nan_policy)
    if nan_policy == "omit":
        raise unsupported("scipy.stats.describe with `nan_policy='omit'`, which gives masked arrays,")
    (x,), ends = sample.values, (np.min(a, axis), np.max(a, axis))
    mean, variance = sample.result(sample.mean(x)), sample.result(sample.var(x, ddof))
    shape = _skew(a, axis, bias), _kurtosis(a, axis, bias=bias)
    return Description(np.int64(sample.count), ends, mean, variance, *shape)


@ports(stats.sem)
def _sem(
    a: Any, axis: Any = 0, ddof: Any = 1, nan_policy: str = "propagate", *, keepdims: Any = False
) -> Any:
    sample = Sample([a], axis, nan_policy, keepdims)
    variance = sample.var(sample.values[0], ddof) / sample.n
    return primitive("root", sample.result(np.where(sample.n > 1, variance, np.nan)))


@ports(stats.variation)
def _variation(
    a: Any, axis: Any = 0, nan_policy: str = "propagate", ddof: Any = 0, *, keepdims: Any = False
) -> Any:
    sample = Sample([a], axis, nan_policy, keepdims)
    ratio = sample.std(sample.values[0], ddof) / sample.mean(sample.values[0])
    return sample.result(np.where(sample.n < ddof, np.nan, ratio))


@ports(stats.gstd)
def _gstd(
    a: Any, axis: Any = 0, ddof: Any = 1, *, keepdims: Any = False, nan_policy: str = "propagate"
) -> Any:
    sample = Sample([np.log(*floating(a))], axis, nan_policy, keepdims)
    return sample.result(np.exp(sample.std(sample.values[0], ddof)))


@ports(stats.zmap)
def _zmap(scores: Any, compare: Any, axis: Any = 0, ddof: Any = 0, nan_policy: str = "propagate") -> Any:
    if scores is compare:
        return _zscore(scores, axis, ddof, nan_policy)
    scores, compare = floating(scores, compare)
    sample = Sample([compare], axis, nan_policy)
    return (scores - sample.mean(sample.values[0])) / sample.std(sample.values[0], ddof)


@ports(stats.zscore)
def _zscore(a: Any, axis: Any = 0, ddof: Any = 0, nan_policy: str = "propagate") -> Any:
    sample = Sample([a], axis, nan_policy)
    (x,) = sample.values
    spread = np.where(sample.is_constant(x), np.nan, sample.std(x, ddof))
    return sample.filled((x - sample.mean(x)) / spread, np.nan)


@ports(stats.gzscore)
def _gzscore(a: Any, *, axis: Any = 0, ddof: Any = 0, nan_policy: str = "propagate") -> Any:
    return _zscore(np.log(*floating(a)), axis, ddof, nan_policy)


@ports(stats.entropy)
def _entropy(
    pk: Any,
    qk: Any = None,
    base: Any = None,
    axis: Any = 0,
    *,
    nan_policy: str = "propagate",
    keepdims: Any = False,
) -> Any:
    if base is not None and base <= 0:
        raise ValueError("the base must be positive")
    sample = Sample([pk] if qk is None else [pk, qk], axis, nan_policy, keepdims)
    shares = [x / sample.sum(x) for x in sample.values]
    total = sample.sum(special.entr(*shares) if qk is None else special.rel_entr(*shares))
    return sample.result(total if base is None else total / math.log(base))


# Angles


def _resultant(samples: Any, period: Any, axis: Any, nan_policy: str, keepdims: Any) -> Any:
    """The direction and the length of the mean of the unit vectors."""
    sample = Sample([samples], axis, nan_policy, keepdims)
    angles = sample.values[0] * (2 * np.pi / period)
    sine, cosine = sample.result(sample.mean(np.sin(angles))), sample.result(sample.mean(np.cos(angles)))
    return np.arctan2(sine, cosine), rounded_into(np.hypot(sine, cosine), 0, 1)


@ports(stats.circmean)
def _circmean(
    samples: Any,
    high: Any = math.tau,
    low: Any = 0,
    axis: Any = None,
    nan_policy: str = "propagate",
    *,
    keepdims: Any = False,
) -> Any:
    direction, _ = _resultant(samples, high - low, axis, nan_policy, keepdims)
    return (direction * ((high - low) / math.tau) - low) % (high - low) + low


@ports(stats.circvar)
def _circvar(
    samples: Any,
    high: Any = math.tau,
    low: Any = 0,
    axis: Any = None,
    nan_policy: str = "propagate",
    *,
    keepdims: Any = False,
) -> Any:
    return 1 - _resultant(samples, high - low, axis, nan_policy, keepdims)[1]


@ports(stats.circstd)
def _circstd(
    samples: Any,
    high: Any = math.tau,
    low: Any = 0,
    axis: Any = None,
    nan_policy: str = "propagate",
    *,
    normalize: Any = False,
    keepdims: Any = False,
) -> Any:
    spread = np.sqrt(0 - 2 * np.log(_resultant(samples, high - low, axis, nan_policy, keepdims)[1]))
    return spread if normalize else spread * ((high - low) / math.tau)


# Power transforms


def _given(name: Any, lmbda: Any) -> Any:
    if lmbda is None:
        hint = f"pass lmbda, or find it by minimising -scipy.stats.{name}_llf with scipy.optimize"
        raise unsupported(f"scipy.stats.{name} without `lmbda`", hint)
    return lmbda


@ports(stats.boxcox)
def _boxcox(x: Any, lmbda: Any = None) -> Any:
    return special.boxcox(np.asarray(x), _given("boxcox", lmbda))


@ports(stats.yeojohnson)
def _yeojohnson(x: Any, lmbda: Any = None) -> Any:
    (x,), lmbda = floating(x), _given("yeojohnson", lmbda)
    sign = np.where(x < 0, -1, 1).astype(x.dtype)
    return sign * expm1_over(1 + sign * (lmbda - 1), np.log1p(sign * x))


@ports(stats.boxcox_llf)
def _boxcox_llf(
    lmb: Any, data: Any, *, axis: Any = 0, keepdims: Any = False, nan_policy: str = "propagate"
) -> Any:
    sample = Sample([data], axis, nan_policy, keepdims)
    logs = np.log(sample.values[0])
    top = stop_gradient(np.where(lmb > 0, sample.max(logs), sample.min(logs)))  # so that no power overflows
    log_variance = np.log(sample.var(expm1_over(lmb, logs - top))) + 2 * lmb * top
    return sample.result((lmb - 1) * sample.sum(logs) - sample.n / 2 * log_variance)


@ports(stats.yeojohnson_llf)
def _yeojohnson_llf(
    lmb: Any, data: Any, *, axis: Any = 0, nan_policy: str = "propagate", keepdims: Any = False
) -> Any:
    sample = Sample([data], axis, nan_policy, keepdims)
    (x,) = sample.values
    log_slopes = np.where(x < 0, -np.log1p(-np.minimum(x, 0)), np.log1p(np.where(x < 0, 0, x)))
    log_variance = np.log(sample.var(_yeojohnson(x, lmb)))
    return sample.result((lmb - 1) * sample.sum(log_slopes) - sample.n / 2 * log_variance)

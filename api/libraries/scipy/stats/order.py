"""Statistics that sort their sample: ranks, robust summaries, and distances between samples."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from scipy import special, stats

from ....tracing.core.operands import axes_of
from ....tracing.core.ports import ports
from ....tracing.core.registry import unsupported
from ....tracing.libraries import versions
from .formulas import real
from .samples import floating, omits

_NORMAL_QUARTILE = float(special.ndtri(0.75))


def _unit(scale: Any, normal: Any) -> Any:
    if not isinstance(scale, str):
        return scale
    if scale.lower() != "normal":
        raise ValueError(f"{scale!r} is not a scale: it can be a number or 'normal'")
    return normal


@ports(stats.iqr)
def _iqr(
    x: Any,
    axis: Any = None,
    rng: Any = (25, 75),
    scale: Any = 1.0,
    nan_policy: str = "propagate",
    interpolation: str = "linear",
    keepdims: Any = False,
) -> Any:
    (x,), (first, second) = floating(x), rng
    percentile: Any = np.nanpercentile if omits(nan_policy, x) else np.percentile
    low, high = percentile(
        x, [min(first, second), max(first, second)], axis, method=interpolation, keepdims=keepdims
    )
    return (high - low).astype(x.dtype) / _unit(scale, 2 * _NORMAL_QUARTILE)


@ports(stats.median_abs_deviation)
def _median_abs_deviation(
    x: Any,
    axis: Any = 0,
    center: Any = None,
    scale: Any = 1.0,
    nan_policy: str = "propagate",
    *,
    keepdims: Any = False,
) -> Any:
    (x,) = floating(x)
    median = np.nanmedian if omits(nan_policy, x) else np.median
    if center is None or center is np.median:
        middle = median(x, axis, keepdims=True)
    elif nan_policy == "omit":
        raise unsupported("scipy.stats.median_abs_deviation with both `center` and `nan_policy='omit'`")
    else:
        middle = center(x.ravel(), axis=0) if axis is None else np.expand_dims(center(x, axis=axis), axis)
    return median(abs(x - middle), axis, keepdims=keepdims) / _unit(scale, _NORMAL_QUARTILE)


with warnings.catch_warnings(action="ignore"):
    _TRIMS_NAN = bool(
        np.isfinite(stats.trim_mean([0, 1, np.nan], 0.4))
    )  # as the largest value, in old releases


@ports(stats.trim_mean)
def _trim_mean(
    a: Any, proportiontocut: Any, axis: Any = 0, *, nan_policy: str = "propagate", keepdims: Any = False
) -> Any:
    (a,) = floating(a)
    x = np.sort(a.ravel() if axis is None else np.moveaxis(a, axis, -1))
    n = np.sum(~np.isnan(x), -1, keepdims=True) if omits(nan_policy, x) else np.int64(x.shape[-1])
    cut, places = np.trunc(proportiontocut * n), np.arange(x.shape[-1])
    if np.any(2 * cut > n):
        raise ValueError("the proportion to cut is more than a half")
    is_kept = (places >= cut) & (places < n - cut)
    if nan_policy != "omit" and not _TRIMS_NAN:
        is_kept = is_kept | np.isnan(x)
    result = np.sum(np.where(is_kept, x, 0), -1) / np.sum(is_kept, -1).astype(x.dtype)
    return np.expand_dims(result, axes_of(axis, a.ndim)) if keepdims else result


@ports(stats.rankdata)
def rankdata(a: Any, method: Any = "average", *, axis: Any = None, nan_policy: str = "propagate") -> Any:
    """A dtype cannot depend on values, so a NaN raises where it would turn integer ranks into floats."""
    if method not in ("average", "min", "max", "dense", "ordinal"):
        raise ValueError(f"{method!r} is not a method of ranking")
    x = np.ravel(a) if axis is None else np.swapaxes(a, axis, -1)
    order, places = np.argsort(x), np.broadcast_to(np.arange(1, x.shape[-1] + 1), x.shape)
    ordered, edge = np.take_along_axis(x, order, -1), np.ones_like(x[..., :1], bool)
    differs = ordered[..., 1:] != ordered[..., :-1]
    starts, ends = np.concatenate([edge, differs], -1), np.concatenate([differs, edge], -1)
    least = np.maximum.accumulate(np.where(starts, places, 0), -1)
    most = np.minimum.accumulate(np.where(ends, places, x.shape[-1])[..., ::-1], -1)[..., ::-1]
    by_method = {"min": least, "max": most, "dense": np.cumsum(starts, -1), "ordinal": places}
    dtype = np.float64 if method == "average" else np.int64
    ranks = np.zeros(x.shape, np.result_type(x, 1.0) if versions.ranks_are_floats() else dtype)
    np.put_along_axis(ranks, order, (least + most) / 2 if method == "average" else by_method[method], -1)
    is_lost = np.isnan(x) if omits(nan_policy, x) else np.any(np.isnan(x), -1, keepdims=True)
    if ranks.dtype.kind == "f":
        ranks = np.where(is_lost, np.nan, ranks)
    elif np.any(is_lost):
        raise ValueError("integer ranks cannot be NaN: use method='average', or leave the NaN out")
    return ranks if axis is None else np.swapaxes(ranks, axis, -1)


def _masses(values: Any, weights: Any) -> Any:
    if np.ndim(values) != 1 or len(values) == 0:
        raise ValueError("a distribution must be a vector of values, and not an empty one")
    if weights is None:
        return np.full(len(values), 1 / len(values))
    weights = real(weights)
    if len(weights) != len(values):
        raise ValueError("there must be one weight for each value")
    if np.any(weights < 0) or not 0 < np.sum(weights) < np.inf:
        raise ValueError("the weights must not be negative, and their sum must be positive and finite")
    return weights / np.sum(weights)


def _cdf_gaps(u_values: Any, v_values: Any, u_weights: Any, v_weights: Any) -> Any:
    """The difference of the two distribution functions between neighbouring values, and those widths."""
    values = np.concatenate([real(u_values), real(v_values)])
    order, u, v = np.argsort(values), _masses(u_values, u_weights), _masses(v_values, v_weights)
    padded = np.concatenate([u, np.zeros_like(v)]), np.concatenate([np.zeros_like(u), v])
    below_u, below_v = [np.cumsum(masses[order]) for masses in padded]
    return (below_u / below_u[-1] - below_v / below_v[-1])[:-1], np.diff(values[order])


@ports(stats.wasserstein_distance)
def _wasserstein_distance(u_values: Any, v_values: Any, u_weights: Any = None, v_weights: Any = None) -> Any:
    gaps, widths = _cdf_gaps(u_values, v_values, u_weights, v_weights)
    return abs(gaps) @ widths


@ports(stats.energy_distance)
def _energy_distance(u_values: Any, v_values: Any, u_weights: Any = None, v_weights: Any = None) -> Any:
    gaps, widths = _cdf_gaps(u_values, v_values, u_weights, v_weights)
    return np.sqrt(2 * gaps**2 @ widths)

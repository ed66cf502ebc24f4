"""Medians and quantiles, read from a sorted copy."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....base.types import FLOAT32, INT64
from ...core.dispatch import deliver
from ...core.operands import as_array, axes_of, ensure, extents_of, shape_of, static, value_of
from ...core.traced import is_python_number, wrap
from .. import versions
from ..common import cast, in_rows, inexact, only, primitive, variant
from .creation import zeros


def _quantile_where(
    a: Any,
    where: Any,
    q: Any,
    axis: Any = None,
    overwrite_input: Any = False,
    method: str = "linear",
    keepdims: Any = False,
    is_median: bool = False,
) -> Any:
    """The quantiles of the entries where `where` holds. Leaving `a` alone satisfies `overwrite_input`."""
    only("quantile", "method", method, "linear", "lower", "higher", "nearest", "midpoint")
    a, is_weak, q = as_array(a), is_python_number(q), as_array(q)
    ensure((q >= 0) & (q <= 1), ValueError, "Quantiles must be in the range [0, 1]")
    if method == "linear" and q.dtype.kind in "iu":  # 0 or 1, for which NumPy keeps the dtype
        method = "lower"
    axes, picks_one = axes_of(axis, a.ndim), method in ("lower", "higher", "nearest")
    if a.dtype.kind == "c" and not is_median:
        raise TypeError("a must be an array of real numbers")
    if a.dtype.kind == "b" and not (picks_one or is_median):
        raise TypeError("a quantile cannot interpolate between booleans: cast them to float")
    dtype = a.dtype if picks_one else inexact(a) if is_weak else np.result_type(inexact(a), q.dtype)
    rows = wrap(in_rows(a.read(), axes))
    count, has_nan = rows.length(), np.any(a != a, axes, where=where)
    if not count:
        rows, count, has_nan = zeros((1, *rows.shape[1:]), a.dtype), 1, True
    elif where is not True:
        counted = wrap(in_rows(value_of(np.broadcast_to(as_array(where), a.shape)), axes))
        last = np.nan if a.dtype.kind in "fc" else True if a.dtype.kind == "b" else np.iinfo(a.dtype).max
        rows, count = np.where(counted, rows, last), np.sum(counted, 0)
        has_nan = has_nan | (count == 0)
    ordered = np.sort(rows, 0)

    def entry(rank: Any) -> Any:
        rank = np.minimum(cast(rank, INT64), rows.length() - 1)  # a float32 rank may round up past the end
        ranks = np.broadcast_to(as_array(rank), (q.size, *rows.shape[1:]))
        return cast(np.take_along_axis(ordered, ranks, 0), dtype)

    is_rounded = is_weak and a.dtype == FLOAT32 and not is_median and versions.ranks_quantiles_in_float32()
    rank = cast(q, FLOAT32 if is_rounded else inexact(q)).reshape((q.size,) + (1,) * (rows.ndim - 1))
    rank = rank * cast(np.maximum(count - 1, 0), rank.dtype)
    if picks_one:
        result = entry({"lower": np.floor, "higher": np.ceil, "nearest": np.rint}[method](rank))
    elif is_median:
        low, high = entry(np.floor(rank)), entry(np.ceil(rank))
        result = np.where(np.floor(rank) == rank, low, (low + high) / 2)
    else:
        below = np.floor(rank)
        low, high = entry(below), entry(np.minimum(below + 1, np.maximum(count - 1, 0)))
        part = cast(rank - below if method == "linear" else np.where(rank == below, 0, 0.5), dtype)
        gap = high - low  # exactly on a rank, the neighbour is discarded
        gap = np.where(part == 0, primitive("stop_gradient", gap), gap)
        result = np.where(part < 0.5, low + gap * part, high - gap * (1 - part))
    if dtype.kind in "fc":
        result = np.where(has_nan, np.nan, result)
    kept = [1 if k in axes else n for k, n in enumerate(a.shape)] if static(keepdims, "keepdims") else None
    return cast(result.reshape((*q.shape, *(rows.shape[1:] if kept is None else kept))), dtype)


def _share(q: Any, whole: int) -> Any:
    """Quantiles as fractions. A Python number stays weak."""
    return q if whole == 1 else (q if is_python_number(q) else as_array(q)) / whole


def _counted(a: Any, skip_nans: bool) -> Any:
    return as_array(a) == as_array(a) if skip_nans else True


@variant(np.median, skip_nans=False)
@variant(np.nanmedian, skip_nans=True)
def _median(
    skip_nans: bool,
    a: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: Any = False,
    keepdims: Any = False,
) -> Any:
    return deliver(
        _quantile_where(a, _counted(a, skip_nans), 0.5, axis, keepdims=keepdims, is_median=True), out
    )


@variant(np.quantile, whole=1, skip_nans=False)
@variant(np.nanquantile, whole=1, skip_nans=True)
@variant(np.percentile, whole=100, skip_nans=False)
@variant(np.nanpercentile, whole=100, skip_nans=True)
def _quantile(
    whole: int,
    skip_nans: bool,
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: Any = False,
    method: str = "linear",
    keepdims: Any = False,
) -> Any:
    shape = shape_of(a)
    if skip_nans and 0 in extents_of(a):
        return np.nanmean(as_array(a), axis, out=out, keepdims=keepdims)
    if not skip_nans and any(shape[k] == 0 for k in axes_of(axis, len(shape))):
        raise IndexError("an empty axis has no quantile")
    counted = _counted(a, skip_nans)
    return deliver(_quantile_where(a, counted, _share(q, whole), axis, False, method, keepdims), out)

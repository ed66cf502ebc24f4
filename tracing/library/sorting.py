"""Sorting, order statistics, and searching in sorted tables."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...ir.forms import Kind
from ...ir.program import Const, Value
from ...ir.sorting import ArgSort
from ...ir.types import FLOAT64, INDEX, INT64, Type
from ..dispatch import deliver
from ..operands import as_array, axes_of, axis_of, dtype_of, shape_of, static, value_of
from ..registry import implements
from ..trace import current
from ..traced import is_python_number, wrap
from .checks import bounded, only, require
from .reductions import cast, inexact

_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")  # a stable sort satisfies them all


def _along(a: Any, axis: Any) -> tuple[Any, int]:
    a = np.ravel(as_array(a)) if axis is None else as_array(a)
    return a, axis_of(0 if axis is None else axis, a.ndim)


@implements(np.argsort, np.ndarray.argsort)
def _argsort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    only("argsort", "kind", kind, *_KINDS)
    only("argsort", "order", order, None)
    a, axis = _along(np.atleast_1d(as_array(a)), axis)
    positions = wrap(current().one(ArgSort(), value_of(np.moveaxis(a, axis, -1))))
    return bounded(np.moveaxis(positions, -1, axis), a.shape[axis])


@implements(np.sort)
def _sort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    a, axis = _along(a, axis)
    return np.take_along_axis(a, _argsort(a, axis, kind, order), axis)


@implements(np.ndarray.sort)
def _sort_in_place(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> None:
    a[...] = _sort(a, axis_of(axis, a.ndim), kind, order)


@implements(np.argpartition, np.ndarray.argpartition)
def _argpartition(a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None) -> Any:
    """A sorted array is partitioned at every position."""
    only("partition", "kind", kind, "introselect")
    a, axis = _along(a, axis)
    kth, extent = as_array(kth), a.shape[axis]
    if kth.dtype.kind not in "iu":
        raise TypeError("Partition index must be integer")
    if a.size:
        require((-extent <= kth) & (kth < extent), ValueError, f"kth(={{}}) out of bounds ({extent})", kth)
    return _argsort(a, axis, None, order)


@implements(np.partition)
def _partition(a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None) -> Any:
    a, axis = _along(a, axis)
    return np.take_along_axis(a, _argpartition(a, kth, axis, kind, order), axis)


@implements(np.ndarray.partition)
def _partition_in_place(
    a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> None:
    a[...] = _partition(a, kth, axis_of(axis, a.ndim), kind, order)


@implements(np.lexsort)
def _lexsort(keys: Any, axis: Any = -1) -> Any:
    first, *others = map(as_array, keys)
    order = _argsort(first, axis)
    for key in others:
        order = np.take_along_axis(order, _argsort(np.take_along_axis(key, order, axis), axis), axis)
    return order


def _rows(a: Any, axes: tuple[int, ...]) -> Any:
    """Some axes merged into one, which comes first."""
    rest = [n for k, n in enumerate(a.shape) if k not in axes]
    moved = value_of(np.moveaxis(a, axes, range(len(axes))))
    return wrap(current().reshape(moved, (math.prod(a.shape[k] for k in axes), *rest)))


def quantile_where(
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
    require((q >= 0) & (q <= 1), ValueError, "Quantiles must be in the range [0, 1]")
    axes = axes_of(axis, a.ndim)
    picks_one = method in ("lower", "higher", "nearest")
    dtype = a.dtype if picks_one else inexact(a) if is_weak else np.result_type(inexact(a), q.dtype)
    rows = _rows(a, axes)
    count, has_nan = len(rows), np.any(a != a, axes, where=where)
    if not count:
        rows, count, has_nan = as_array(np.zeros((1, *rows.shape[1:]), a.dtype)), 1, True
    elif where is not True:
        counted = _rows(np.broadcast_to(as_array(where), a.shape), axes)
        last = np.nan if a.dtype.kind == "f" else True if a.dtype.kind == "b" else np.iinfo(a.dtype).max
        rows, count = np.where(counted, rows, last), np.sum(counted, 0)
        has_nan = has_nan | (count == 0)
    ordered = _sort(rows, 0)

    def entry(rank: Any) -> Any:
        ranks = np.broadcast_to(as_array(cast(rank, INT64)), (q.size, *rows.shape[1:]))
        return cast(np.take_along_axis(ordered, ranks, 0), dtype)

    rank = cast(q, inexact(q)).reshape((q.size,) + (1,) * (rows.ndim - 1))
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
        gap = np.where(part == 0, wrap(current().apply("stop_gradient", value_of(gap))), gap)
        result = np.where(part < 0.5, low + gap * part, high - gap * (1 - part))
    if dtype.kind == "f":
        result = np.where(has_nan, np.nan, result)
    kept = [1 if k in axes else n for k, n in enumerate(a.shape)] if static(keepdims, "keepdims") else None
    return cast(result.reshape((*q.shape, *(rows.shape[1:] if kept is None else kept))), dtype)


def share(q: Any, whole: int) -> Any:
    """Quantiles as fractions. A Python number stays weak."""
    return (q if is_python_number(q) else as_array(q)) / whole


def _counted(a: Any, skip_nans: bool) -> Any:
    return as_array(a) == as_array(a) if skip_nans else True


def _median(callee: Any, skip_nans: bool) -> None:
    @implements(callee)
    def median(
        a: Any, axis: Any = None, out: Any = None, overwrite_input: Any = False, keepdims: Any = False
    ) -> Any:
        return deliver(
            quantile_where(a, _counted(a, skip_nans), 0.5, axis, keepdims=keepdims, is_median=True), out
        )


def _quantile(callee: Any, whole: int, skip_nans: bool) -> None:
    @implements(callee)
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: Any = False,
        method: str = "linear",
        keepdims: Any = False,
    ) -> Any:
        shape = shape_of(a)
        if as_array(a).dtype.kind == "b" and method in ("linear", "midpoint"):
            raise TypeError("a quantile cannot interpolate between booleans: cast them to float")
        if skip_nans and 0 in shape:
            return np.nanmean(as_array(a), axis, out=out, keepdims=keepdims)
        if any(shape[k] == 0 for k in axes_of(axis, len(shape))):
            raise IndexError("an empty axis has no quantile")
        counted = _counted(a, skip_nans)
        return deliver(quantile_where(a, counted, share(q, whole), axis, False, method, keepdims), out)


_median(np.median, skip_nans=False)
_median(np.nanmedian, skip_nans=True)
_quantile(np.quantile, 1, skip_nans=False)
_quantile(np.nanquantile, 1, skip_nans=True)
_quantile(np.percentile, 100, skip_nans=False)
_quantile(np.nanpercentile, 100, skip_nans=True)


def _precedes(a: Any, b: Any) -> Any:
    """The order of a sort, in which NaNs come last."""
    return (a < b) | ((b != b) & (a == a)) if a.dtype.kind == "f" else a < b


@implements(np.searchsorted, np.ndarray.searchsorted)
def _searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    """A bisection of all the values at once, which settles one bit of their positions per trip."""
    if side not in ("left", "right"):
        raise ValueError(f"search side must be 'left' or 'right' (got {side!r})")
    if len(shape_of(a)) != 1:
        raise ValueError("searchsorted needs a table of one axis")
    dtype = np.result_type(dtype_of(a), dtype_of(v))
    table, v = cast(a if sorter is None else as_array(a)[sorter], dtype), as_array(cast(v, dtype))
    trace, size = current(), len(table)

    def narrow(trip: Value, found: Value) -> list[Value]:
        stride = trace.apply("right_shift", Const(INDEX, 1 << size.bit_length() - 1), trip)
        probe = wrap(found, Kind.ARRAY) + wrap(stride)
        entry = table[bounded(np.minimum(probe, size) - 1, size)]
        passed = _precedes(entry, v) if side == "left" else ~_precedes(v, entry)
        return [value_of(np.where(passed & (probe <= size), probe, wrap(found)))]

    start = Const(Type(INT64, v.shape), 0)
    return bounded(wrap(trace.loop(size.bit_length(), [start], narrow)[1] if size else start), size + 1)


@implements(np.digitize)
def _digitize(x: Any, bins: Any, right: Any = False) -> Any:
    bins, side = as_array(bins), "left" if static(right, "right") else "right"
    rising, falling = np.all(bins[:-1] <= bins[1:]), np.all(bins[:-1] >= bins[1:])
    require(rising | falling, ValueError, "bins must be monotonically increasing or decreasing")
    found = _searchsorted(np.where(rising, bins, bins[::-1]), x, side)
    return cast(np.where(rising, found, len(bins) - found), INT64)


@implements(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    """At a knot the slope is that of the segment to its right."""
    x, xp, fp = (as_array(cast(part, FLOAT64)) for part in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape:
        raise ValueError("xp and fp must be vectors of one length")
    if not xp.size:  # an error, except that NumPy 2.5 lets it pass for an empty x
        return as_array(np.interp(np.zeros(x.shape), [], []))
    if period is not None:
        require(period != 0, ValueError, "period must be a non-zero value")
        x, xp, left, right = x % abs(period), xp % abs(period), None, None
        order = _argsort(xp)
        xp, fp = xp[order], fp[order]
        xp = np.concatenate([xp[-1:] - abs(period), xp, xp[:1] + abs(period)])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    inside = fp[0]
    if len(xp) > 1:
        segment = bounded(_searchsorted(xp[1:-1], x, "right"), len(xp) - 1)
        x0, x1, f0, f1 = (ends[segment] for ends in (xp[:-1], xp[1:], fp[:-1], fp[1:]))
        slope = (f1 - f0) / (x1 - x0)
        inside = slope * (x - x0) + f0
        # Next to an infinite value that is NaN, although the knot or the other end gives an answer.
        rescued = np.where((x == x0) | ((f0 == f1) & (x == x)), f0, slope * (x - x1) + f1)
        inside = np.where(x == xp[-1], fp[-1], np.where(inside == inside, inside, rescued))
    beyond = np.where(x > xp[-1], fp[-1] if right is None else right, inside)
    return cast(np.where(x < xp[0], fp[0] if left is None else left, beyond), FLOAT64)


@implements(np.isin)
def _isin(
    element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False, *, kind: Any = None
) -> Any:
    """`assume_unique` and `kind` only choose between ways to the same result."""
    element, table = as_array(element), _sort(test_elements, None)
    if table.size:
        found = np.take(table, _searchsorted(table, element), mode="clip") == element
    else:
        found = np.zeros(element.shape, bool)
    return as_array(found != bool(static(invert, "invert")))

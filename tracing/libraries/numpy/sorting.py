"""Sorting, and searching in sorted tables."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....base.forms import Kind
from ....base.types import FLOAT64, INT64, Type
from ....ir.program import Const, Value
from ....ir.sorting import ArgSort
from ...core.operands import as_array, axis_of, dtype_of, ensure, shape_of, static, value_of
from ...core.registry import implements
from ...core.sizes import bounds
from ...core.trace import current
from ...core.traced import wrap
from ..common import bounded, cast, flat_or_along, only
from .complex import from_parts, is_complex
from .creation import copied

_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")  # a stable sort satisfies them all


@implements(np.argsort, np.ndarray.argsort)
def _argsort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    only("argsort", "kind", kind, *_KINDS)
    only("argsort", "order", order, None)
    a, axis = flat_or_along(np.atleast_1d(as_array(a)), axis)
    if is_complex(a):
        return _lexsort(_complex_keys(a), axis)
    positions = wrap(current().one(ArgSort(), value_of(np.moveaxis(a, axis, -1))))
    return bounded(np.moveaxis(positions, -1, axis), a.shape[axis])


@implements(np.sort)
def _sort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    a, axis = flat_or_along(a, axis)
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
    a, axis = flat_or_along(a, axis)
    kth, extent = as_array(kth), a.shape[axis]
    if kth.dtype.kind not in "iu":
        raise TypeError("Partition index must be integer")
    is_inside = ((-extent <= kth) & (kth < extent)) | (a.size == 0)
    ensure(is_inside, ValueError, "kth(={}) out of bounds ({})", kth, extent)
    return _argsort(a, axis, None, order)


@implements(np.partition)
def _partition(a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None) -> Any:
    a, axis = flat_or_along(a, axis)
    return np.take_along_axis(a, _argpartition(a, kth, axis, kind, order), axis)


@implements(np.ndarray.partition)
def _partition_in_place(
    a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> None:
    a[...] = _partition(a, kth, axis_of(axis, a.ndim), kind, order)


@implements(np.lexsort)
def _lexsort(keys: Any, axis: Any = -1) -> Any:
    first, *others = map(as_array, keys)
    if any(key.shape != first.shape for key in others):
        raise ValueError("all keys need to be the same shape")
    order = _argsort(first, axis)
    for key in others:
        order = np.take_along_axis(order, _argsort(np.take_along_axis(key, order, axis), axis), axis)
    return order


def _complex_keys(a: Any) -> list[Any]:
    """The last decides first: numbers with a NaN go to the end, by which parts are one."""
    return [a.imag, a.real, 2 * np.isnan(a.real) + np.isnan(a.imag)]


def _precedes(a: Any, b: Any) -> Any:
    """The order of a sort, in which NaNs come last."""
    if a.dtype.kind != "c":
        return (a < b) | ((b != b) & (a == a)) if a.dtype.kind == "f" else a < b
    earlier = False
    for x, y in zip(_complex_keys(a), _complex_keys(b)):
        earlier = _precedes(x, y) | (earlier & ~_precedes(y, x))
    return earlier


@implements(np.searchsorted, np.ndarray.searchsorted)
def _searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    """A bisection of all the values at once, which settles one bit of their positions per trip."""
    if side not in ("left", "right"):
        raise ValueError(f"search side must be 'left' or 'right' (got {side!r})")
    if len(shape_of(a)) != 1:
        raise ValueError("searchsorted needs a table of one axis")
    dtype = np.result_type(dtype_of(a), dtype_of(v))
    table, v = cast(a if sorter is None else as_array(a)[sorter], dtype), as_array(cast(v, dtype))
    trace, size = current(), as_array(table).length()
    bits = size.bit_length() if type(size) is int else cast(np.floor(np.log2(size + 0.5)), INT64) + 1
    highest = value_of(np.left_shift(1, np.maximum(bits - 1, 0)), INT64)

    def narrow(trip: Value, found: Value) -> list[Value]:
        stride = trace.apply("right_shift", highest, trip)
        probe = wrap(found, Kind.ARRAY) + wrap(stride)
        entry = table[bounded(np.minimum(probe, size) - 1, size)]
        passed = _precedes(entry, v) if side == "left" else ~_precedes(v, entry)
        return [value_of(np.where(passed & (probe <= size), probe, wrap(found)))]

    start = Const(Type(INT64, v.extents), 0)
    return bounded(
        wrap(trace.loop(value_of(bits), [start], narrow)[1] if bounds(size)[1] else start), size + 1
    )


@implements(np.digitize)
def _digitize(x: Any, bins: Any, right: Any = False) -> Any:
    if is_complex(x, bins):
        raise TypeError("x may not be complex")
    bins, side = as_array(bins), "left" if static(right, "right") else "right"
    rising, falling = np.all(bins[:-1] <= bins[1:]), np.all(bins[:-1] >= bins[1:])
    ensure(rising | falling, ValueError, "bins must be monotonically increasing or decreasing")
    found = _searchsorted(np.where(rising, bins, bins[::-1]), x, side)
    return cast(np.where(rising, found, bins.length() - found), INT64)


@implements(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    """At a knot the slope is that of the segment to its right."""
    if is_complex(fp):
        sides = (
            [y if y is None else part(y) for y in (as_array(fp), left, right)] for part in (np.real, np.imag)
        )
        return from_parts(*(_interp(x, xp, ys, a, b, period) for ys, a, b in sides))
    x, xp, fp = (as_array(cast(part, FLOAT64)) for part in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape:
        raise ValueError("xp and fp must be vectors of one length")
    if not xp.size:  # an error, except that NumPy 2.5 lets it pass for an empty x
        np.interp([0.0] * bool(x.size), [], [])
        return copied(x)
    if period is not None:
        ensure(period != 0, ValueError, "period must be a non-zero value")
        x, xp, left, right = x % abs(period), xp % abs(period), None, None
        order = _argsort(xp)
        xp, fp = xp[order], fp[order]
        xp = np.concatenate([xp[-1:] - abs(period), xp, xp[:1] + abs(period)])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    inside = fp[0]
    if xp.size > 1:
        segment = bounded(_searchsorted(xp[1:-1], x, "right"), xp.size - 1)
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
        found = np.zeros_like(element, bool)
    return as_array(found != bool(static(invert, "invert")))

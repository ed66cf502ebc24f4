"""`np.pad`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...core.operands import as_array, dtype_of, shape_of
from ...core.registry import implements, unsupported
from ...core.sizes import Size, extent, integer, larger
from ...core.traced import size_of
from ..common import cast, only
from .creation import arange, copied

_STATISTICS = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}
_COPYING = ("edge", "reflect", "symmetric", "wrap")


@implements(np.pad)
def _pad(
    array: Any,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = None,
    reflect_type: Any = None,
) -> Any:
    only("numpy.pad", "mode", mode, "constant", "empty", *_COPYING, *_STATISTICS)
    only("numpy.pad", "reflect_type", reflect_type, None, "even", "odd")
    if isinstance(pad_width, dict):
        raise unsupported("numpy.pad with a dict as `pad_width`", "give a pair of widths for every axis")
    if (constant_values is not None and mode != "constant") or (reflect_type and mode not in _COPYING[1:3]):
        raise ValueError(f"unsupported keyword arguments for mode '{mode}'")
    array = as_array(array)
    widths = _widths(pad_width, array.ndim)
    fills = copied(0 if constant_values is None else constant_values, array.dtype)
    if mode in ("constant", "empty") and not fills.ndim:
        shape = [before + n + after for (before, after), n in zip(widths, array.shape)]
        inside = tuple(slice(before, before + n) for (before, _), n in zip(widths, array.shape))
        padded = as_array(np.full_like(array, fills, shape=shape, order="C"))
        padded[inside] = array
        return padded
    for axis, (before, after) in enumerate(widths):
        if not before + after:
            continue
        if mode != "constant" and not array.shape[axis]:
            raise ValueError(f"can't extend empty axis {axis} using modes other than 'constant' or 'empty'")
        if reflect_type == "odd" and array.shape[axis] > 1:
            array = _oddly_reflected(array, axis, before, after, int(mode == "reflect"))
        else:
            head, tail = _ends(array, axis, before, after, mode, fills)
            array = np.concatenate([head, array, tail], axis)
    return copied(array)


def _widths(pad_width: Any, rank: int) -> Any:
    """A pair of Python ints for each axis."""
    if dtype_of(pad_width).kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    widths = [pad_width]
    for _ in shape_of(pad_width):
        widths = [part for parts in widths for part in parts]
    places = np.broadcast_to(np.arange(len(widths)).reshape(shape_of(pad_width)), (rank, 2))
    return [[size_of(extent(integer(widths[k]))) for k in pair] for pair in places]


def _source(places: Any, size: Size, mode: str) -> Any:
    """The entries that are copied to places outside the array."""
    if mode in ("edge", "wrap"):
        return np.clip(places, 0, size - 1) if mode == "edge" else places % size
    repeats = int(mode == "symmetric")  # whether the entry at the end is there twice
    period = larger(2 * (size - 1 + repeats), 1)
    return np.minimum(places % period, period - repeats - places % period)


def _ends(array: Any, axis: int, before: Size, after: Size, mode: Any, fills: Any) -> list[Any]:
    """What goes before the array along an axis, and what after it."""
    size = array.shape[axis]
    if mode in _COPYING:
        places = arange(before) - before, arange(after) + size
        return [np.take(array, _source(part, size, mode), axis) for part in places]
    if mode == "constant":
        levels = list(np.broadcast_to(fills, (array.ndim, 2))[axis])
    else:
        level = _STATISTICS[mode](array, axis, keepdims=True)  # type: ignore[operator]
        is_rounded = array.dtype.kind in "iu" and level.dtype.kind == "f"
        levels = [cast(np.rint(level) if is_rounded else level, array.dtype)] * 2
    shapes = [(*array.shape[:axis], n, *array.shape[axis + 1 :]) for n in (before, after)]
    return [np.broadcast_to(level, shape) for level, shape in zip(levels, shapes)]


def _oddly_reflected(array: Any, axis: int, before: int, after: int, skipped: int) -> Any:
    """Mirror through the end points, whole periods at a time. `skipped` is 1 if they are not repeated."""
    lines, period = np.moveaxis(array, axis, 0), array.shape[axis] - skipped
    while before or after:
        reach = (len(lines) - skipped) // period * period
        left, right = min(before, reach), min(after, reach)
        head = 2 * lines[:1] - lines[skipped : skipped + left][::-1]
        tail = 2 * lines[-1:] - lines[::-1][skipped : skipped + right]
        lines = np.concatenate([head, lines, tail], dtype=array.dtype, casting="unsafe")
        before, after = before - left, after - right
    return copied(np.moveaxis(lines, 0, axis), None, "C")

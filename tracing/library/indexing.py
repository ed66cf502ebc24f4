"""Indexing, to read and to write."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from ...ir.errors import ErrorCode, TransformError
from ...ir.program import Const, Value
from ...ir.types import INT64, Shape
from ...ir.window import Coordinate, Window, along
from ..known import distance
from ..operands import as_array, checked_index, dtype_of, shape_of, static, stretched, value_of, view
from ..registry import implements, unsupported
from ..storage import View
from ..trace import Raises, current
from ..traced import Traced, TracedArray, cannot_write, wrap


def is_basic(part: Any) -> bool:
    if part is None or part is ... or type(part) in (slice, int):
        return True
    return not shape_of(part) and dtype_of(part).kind != "b"


def basic_view(shape: Shape, key: tuple[Any, ...]) -> View:
    """The window that integers, slices, None and an ellipsis select."""
    used = sum(part is not None and part is not ... for part in key)
    ellipses = [k for k, part in enumerate(key) if part is ...]
    if used > len(shape):
        raise IndexError(
            f"too many indices for array: array is {len(shape)}-dimensional, but {used} were indexed"
        )
    if len(ellipses) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    gap = ellipses[0] if ellipses else len(key)
    extents: list[int] = []
    coordinates: list[Coordinate] = []
    indices: list[Value] = []
    for part in (*key[:gap], *[slice(None)] * (len(shape) - used), *key[gap + 1 :]):
        axis = len(coordinates)
        if part is None:
            extents.append(1)
            continue
        if type(part) is slice:
            start, step, length = _sliced(part, shape[axis])
            coordinate = along(len(extents), 0, step)
            extents.append(length)
        else:
            in_range = type(part) is int and -shape[axis] <= part < shape[axis]
            start = part % shape[axis] if in_range else checked_index(part, shape[axis], axis)
            coordinate = Coordinate()
        if isinstance(start, int | Const):
            coordinates.append(
                coordinate._replace(start=start if isinstance(start, int) else int(start.data))
            )
        else:
            coordinates.append(coordinate._replace(indexed=True))
            indices.append(start)
    return View(Window.of(extents, coordinates), tuple(indices))


def _sliced(part: slice, extent: int) -> tuple[Value | int, int, int]:
    """The first position, the step and the length. `x[i:i + k]` has a fixed length although `i` is traced."""
    step = 1 if part.step is None else operator.index(static(part.step, "the step of a slice"))
    if isinstance(part.start, Traced) and isinstance(part.stop, Traced) and step:
        start, stop = (_position(end) for end in (part.start, part.stop))
        span = distance(start, stop)
        if (
            span is not None
            and 0 < span * np.sign(step) <= extent
            and _stays_inside(start, stop, span, extent)
        ):
            return _checked_start(start, span, extent), step, len(range(0, span, step))
    first, last, step = slice(*static((part.start, part.stop), "the length of a slice"), step).indices(extent)
    length = len(range(first, last, step))
    return (first if length else 0), step, length


def _position(end: Traced) -> Value:
    if end.dtype.kind == "f" or end.shape:
        raise TypeError("slice indices must be integers or None or have an __index__ method")
    return value_of(end, INT64)


def _limits(span: int, extent: int) -> tuple[int, int]:
    """The non-negative starts for which a slice has its full length."""
    return (0, extent - span) if span > 0 else (-span, extent - 1)


def _stays_inside(start: Value, stop: Value, span: int, extent: int) -> bool:
    """False if a fixed-count loop moves the slice over an end: its length changes, so the loop is unrolled."""
    (low, high), (first, last) = current().bounds_of(start), _limits(span, extent)
    return high - low > 2**62 or first <= low <= high <= last


def _checked_start(start: Value, span: int, extent: int) -> Value:
    trace = current()
    (low, high), (first, last) = trace.bounds_of(start), _limits(span, extent)
    if first <= low and high <= last:
        return start
    negative = trace.apply("less", start, min(0, -span))  # both ends count from the back
    start = trace.select(negative, trace.apply("add", start, extent), start)
    outside = trace.apply("bitwise_or", trace.apply("less", start, first), trace.apply("less", last, start))
    hint = "keep a slice with traced ends inside the array, for instance by padding the array"
    error = partial(TransformError, ErrorCode.DYNAMIC_SHAPE, at=trace.at, hint=hint)
    message = f"a slice of {abs(span)} entries from {{}} is cut short by an axis of size {extent}"
    return trace.check(outside, Raises(error, message), start)[0]


def _selected(a: Any, key: Any) -> tuple[TracedArray, bool]:
    """The view, and whether NumPy would give a scalar."""
    key = key if isinstance(key, tuple) else (key,)
    if not all(map(is_basic, key)):
        raise unsupported("indexing with arrays")
    array = as_array(a)
    window, indices = basic_view(array.shape, key)
    return view(array, window, *indices), not window.shape and not any(part is ... for part in key)


@implements(operator.getitem)
def _getitem(a: Any, key: Any) -> Any:
    selected, is_scalar = _selected(a, key)
    return wrap(selected.read()) if is_scalar else selected


@implements(operator.setitem)
def _setitem(a: Any, key: Any, value: Any) -> None:
    if not isinstance(a, TracedArray):
        if isinstance(a, Traced):
            raise TypeError(f"'{a.__class__.__name__}' object does not support item assignment")
        raise cannot_write(a)
    target, _ = _selected(a, key)
    if isinstance(value, TracedArray) and value.cell is target.cell and value.path == target.path:
        return  # the second half of `a[key] += x`
    target.write(stretched("assign", value_of(value, a.dtype), target.shape))

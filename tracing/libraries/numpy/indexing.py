"""Indexing, to read and to write."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ....base.forms import Kind
from ....base.types import BOOL, INT64, Shape, broadcast_shapes
from ....ir.program import Const, Value
from ....ir.window import Coordinate, Window, along
from ...core.known import bounds_here, distance
from ...core.operands import (
    as_array,
    checked_index,
    dtype_of,
    fitting,
    shape_of,
    static,
    stretched,
    value_of,
    view,
)
from ...core.registry import implements
from ...core.storage import View
from ...core.trace import Raises, current
from ...core.traced import Traced, TracedArray, cannot_write, wrap
from ..common import dynamic_shape, static_int
from .selection import Selection, assign, needs_length, select


def is_basic(part: Any) -> bool:
    if part is None or part is ... or type(part) in (slice, int):
        return True
    return not isinstance(part, Selection) and not shape_of(part) and dtype_of(part).kind != "b"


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
        start = int(start.data) if isinstance(start, Const) else start
        if isinstance(start, int):
            coordinates.append(coordinate._replace(start=start))
        else:
            coordinates.append(coordinate._replace(indexed=True))
            indices.append(start)
    return View(Window.of(extents, coordinates), tuple(indices))


def _sliced(part: slice, extent: int) -> tuple[Value | int, int, int]:
    """The first position, the step and the length. `x[i:i + k]` has a fixed length although `i` is traced."""
    step = 1 if part.step is None else static_int(part.step, "the step of a slice")
    if isinstance(part.start, Traced) and isinstance(part.stop, Traced) and step:
        start, stop = (_position(end) for end in (part.start, part.stop))
        span = distance(start, stop)
        if span is not None and 0 < span * np.sign(step) <= extent and _stays_inside(start, span, extent):
            return _checked_start(start, span, extent), step, len(range(0, span, step))
    first, last = static((part.start, part.stop), "the length of a slice")
    first, last, step = slice(first, last, step).indices(extent)
    length = len(range(first, last, step))
    return (first if length else 0), step, length


def _position(end: Traced) -> Value:
    if end.dtype.kind == "f" or end.shape:
        raise TypeError("slice indices must be integers or None or have an __index__ method")
    return value_of(end, INT64)


def _limits(span: int, extent: int) -> tuple[int, int]:
    """The non-negative starts for which a slice has its full length."""
    return (0, extent - span) if span > 0 else (-span, extent - 1)


def _stays_inside(start: Value, span: int, extent: int) -> bool:
    """False if a fixed-count loop moves the slice over an end: its length changes, so it is unrolled."""
    (low, high), (first, last) = bounds_here(start), _limits(span, extent)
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
    message = f"a slice of {abs(span)} entries from {{}} is cut short by an axis of size {extent}"
    return trace.check(outside, Raises(dynamic_shape(hint), message), start)[0]


def parts_of(key: Any) -> tuple[Any, ...]:
    """A key as a tuple in which every index array is a traced array or a Selection."""

    def converted(part: Any) -> Any:
        if isinstance(part, Selection) or is_basic(part):
            return part
        is_listed = isinstance(part, list | tuple | range) or (dtype_of(part) == BOOL and np.ndim(part) == 1)
        is_empty = is_listed and 0 in shape_of(part)
        return as_array(np.zeros(shape_of(part), INT64) if is_empty else part)

    return tuple(map(converted, key if isinstance(key, tuple) else (key,)))


def _is_mask(part: Any) -> bool:
    return isinstance(part, TracedArray) and part.dtype == BOOL


def _width(part: Any) -> int:
    """How many axes of the array a part of a key takes."""
    return part.ndim if _is_mask(part) else int(part is not None and part is not ...)


def is_dynamic(part: Any) -> bool:
    return isinstance(part, Selection) or (_is_mask(part) and not part.is_constant)


def _opened(shape: Shape, key: tuple[Any, ...]) -> tuple[View, dict[int, Any], int]:
    """The basic view that leaves whole the axes which arrays index, and each array by its first axis there.

    Last comes the place of the arrays' own axes in the result: in front, unless they stand together.
    """
    basic: list[Any] = []
    arrays: dict[int, Any] = {}
    axis, advanced, first = 0, [], None
    for position, part in enumerate(key):
        if part is None or part is ... or type(part) is slice:
            basic.append(part)
            axis += len(shape) - sum(map(_width, key)) if part is ... else 1
            continue
        advanced.append(position)
        first = axis if first is None else first
        if is_basic(part):
            basic.append(part)
            continue
        basic += [slice(None)] * _width(part) or [None]
        arrays[axis] = part if _width(part) else part[None]
        axis += _width(arrays[axis])
    opened = basic_view(shape, tuple(basic))
    for start, mask in arrays.items():
        if _is_mask(mask) and mask.shape != opened.shape[start : start + mask.ndim]:
            extents = opened.shape[start : start + mask.ndim]
            raise IndexError(f"boolean index did not match indexed array: shapes {mask.shape} and {extents}")
    together = advanced[-1] - advanced[0] == len(advanced) - 1
    return opened, arrays, first if together and first else 0


def _progression(index: Value, first_axis: int) -> Coordinate | None:
    """Evenly spaced constant positions, such as an `arange`, are steps rather than an index array."""
    if not isinstance(index, Const):
        return None
    if index.is_uniform:
        return Coordinate(int(index.data))
    line, shape = index.data.ravel(), index.type.shape
    if line.size not in shape or np.any(np.diff(line) != line[1] - line[0]):
        return None
    return along(first_axis + shape.index(line.size), line[0], line[1] - line[0])


def located(shape: Shape, key: tuple[Any, ...]) -> tuple[Window, tuple[Value, ...]]:
    """Where a key without a traced mask points. The indices are scalars, or arrays of the window's shape."""
    if all(map(is_basic, key)):
        return basic_view(shape, key)
    trace, (opened, arrays, place) = current(), _opened(shape, key)
    positions: dict[int, Any] = {}
    for axis, part in arrays.items():
        positions.update(enumerate(np.nonzero(part.constant()) if _is_mask(part) else [part], axis))
    try:
        common = broadcast_shapes(*(index.shape for index in positions.values()))
    except ValueError:
        shapes = " ".join(str(index.shape) for index in positions.values())
        raise IndexError(f"shape mismatch: indexing arrays of shapes {shapes} do not broadcast") from None
    rest = [axis for axis in range(len(opened.shape)) if axis not in positions]
    extents = [opened.shape[axis] for axis in rest]
    result = (*extents[:place], *common, *extents[place:])
    coordinates = {axis: along(k if k < place else k + len(common)) for k, axis in enumerate(rest)}
    gathered: dict[int, Value] = {}
    for axis, part in positions.items():
        index = checked_index(part, opened.shape[axis], axis) if all(common) else value_of(part, INT64)
        start = place + len(common) - part.ndim
        coordinates[axis] = _progression(index, start) or Coordinate(indexed=True)
        if coordinates[axis].indexed:
            gathered[axis] = trace.broadcast(index, result, range(start, start + part.ndim))
    # An axis that an array indexes is a whole axis of the array, so no coordinate has two operands.
    window = opened.window.then(Window.of(result, [coordinates[axis] for axis in sorted(coordinates)]))
    scalars, merged, indices = iter(opened.indices), [], []
    for outer, coordinate in zip(opened.window.coordinates, window.coordinates):
        operands = (
            [next(scalars)] if outer.indexed else [gathered[k] for k, _ in outer.steps if k in gathered]
        )
        merged.append(coordinate._replace(indexed=bool(operands)))
        indices += operands
    return Window(window.shape, tuple(merged)), tuple(indices)


def _masked(array: TracedArray, key: tuple[Any, ...]) -> tuple[TracedArray, list[Any], int]:
    """For a traced mask or selected positions: a view with their axes first, them, and their place."""
    opened, arrays, place = _opened(array.shape, key)
    parts = list(arrays.values())
    if not (len(parts) == 1 or all(isinstance(part, Selection) for part in parts)):
        raise needs_length("indexing with a traced mask beside another index array")
    axes = [axis for start, part in arrays.items() for axis in range(start, start + _width(part))]
    whole: Any = array.through(opened)
    return np.moveaxis(whole, axes, range(len(axes))), parts, place


@implements(operator.getitem)
def getitem(a: Any, key: Any) -> Any:
    array, key = as_array(a), parts_of(key)
    if any(map(is_dynamic, key)):
        return select(*_masked(array, key))
    window, indices = located(array.shape, key)
    if all(map(is_basic, key)):
        selected = view(array, window, *indices)
        if not window.shape and not any(part is ... for part in key):
            return wrap(selected.read())
        # To NumPy a 0-d array is an index array, which copies.
        return wrap(selected.read(), Kind.ARRAY) if any(isinstance(x, np.ndarray) for x in key) else selected
    result = wrap(current().read(array.read(), window, *indices))
    result.cell.inherit(not is_basic(key[0]) and array.is_c_ordered)  # NumPy lays index axes outermost
    return result


@implements(type(np.s_).__getitem__)
def _key_itself(maker: Any, key: Any) -> Any:
    """`np.s_[...]` and `np.index_exp[...]`."""
    return (key,) if maker.maketuple and not isinstance(key, tuple) else key


def writable(a: Any) -> TracedArray:
    if isinstance(a, TracedArray):
        return a
    if isinstance(a, Traced):
        a.refuse_if_joined("a scalar")
        raise TypeError(f"'{a.__class__.__name__}' object does not support item assignment")
    raise cannot_write(a)


@implements(operator.setitem)
def setitem(a: Any, key: Any, value: Any) -> None:
    array, key = writable(a), parts_of(key)
    fitting(value, array.dtype, casts_scalars=not all(map(is_basic, key)))
    if any(map(is_dynamic, key)):
        return assign(*_masked(array, key), value)
    if not all(map(is_basic, key)):
        return scatter(array, key, value)
    target = array.through(basic_view(array.shape, key))
    is_itself = isinstance(value, TracedArray) and value.cell is target.cell and value.path == target.path
    if is_itself and not target.read_only:
        return None  # the second half of `a[key] += x`
    return target.write(stretched("assign", value_of(value, a.dtype), target.shape))


def scatter(a: Any, key: Any, value: Any, combine: str | None = None) -> None:
    """`a[key] = value`, or with a combiner `ufunc.at(a, key, value)`. The key holds no traced mask."""
    array, key = writable(a), parts_of(key)
    window, indices = located(array.shape, key)
    update = stretched("assign", value_of(value, array.dtype), window.shape)
    array.write(current().write(array.read(), window, update, *indices, combine=combine))

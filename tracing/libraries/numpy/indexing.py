"""Indexing, to read and to write."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ....base.forms import Kind
from ....base.types import BOOL, INT64, Extent, Shape, is_static
from ....ir.ops import Iota
from ....ir.program import Const, Value
from ....ir.window import Coordinate, Window, along
from ...core.known import token
from ...core.operands import (
    as_array,
    checked_index,
    dtype_of,
    extents_of,
    fits,
    fitting,
    stretched,
    value_of,
    view,
)
from ...core.registry import implements
from ...core.sizes import at, common_shape, extent, integer, require_equal, sliced, spread
from ...core.storage import View
from ...core.trace import Raises, current, here
from ...core.traced import Traced, TracedArray, cannot_write, is_python_number, size_of, wrap
from ..common import bounded, static_int
from .complex import storable
from .masks import nonzero
from .unselected import selecting, unselected


def is_basic(part: Any) -> bool:
    if part is None or part is ... or type(part) in (slice, int):
        return True
    return not extents_of(part) and dtype_of(part).kind != "b"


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
    extents: list[Extent] = []
    coordinates: list[Coordinate] = []
    indices: list[Value] = []
    for part in (*key[:gap], *[slice(None)] * (len(shape) - used), *key[gap + 1 :]):
        axis = len(coordinates)
        if part is None:
            extents.append(1)
            continue
        size = size_of(shape[axis])
        if type(part) is slice:
            start, step, length = sliced(part, size)
            coordinate, offsets = at(start, len(extents), static_int(step, "the step of a slice"))
            extents.append(extent(length))
        elif type(part) is int and type(size) is int and -size <= part < size:
            coordinate, offsets = Coordinate(part % size), ()
        else:
            coordinate, offsets = at(wrap(checked_index(part, size, axis)), 0, 0)
        coordinates.append(coordinate)
        indices += offsets
    return View(Window.of(extents, coordinates), tuple(indices))


def _with_positions(array: TracedArray, key: tuple[Any, ...]) -> tuple[TracedArray, tuple[Any, ...]]:
    """A window has no traced step. So such a slice becomes an index array into a view by the rest."""
    steps = [k for k, part in enumerate(key) if type(part) is slice and isinstance(part.step, Traced)]
    if len(steps) != 1 or not all(map(is_basic, key)) or type(integer(key[steps[0]].step)) is int:
        return array, key
    before, part, after = key[: steps[0]], key[steps[0]], key[steps[0] + 1 :]
    whole = array.through(basic_view(array.extents, (*before, slice(None), *after)))
    earlier, later = (sum(x is None or type(x) is slice for x in side) for side in (before, after))
    axis = whole.ndim - 1 - later if any(x is ... for x in before) else earlier
    start, step, length = sliced(part, whole.shape[axis])
    positions = wrap(current().one(Iota(extent(length)))) * step + start
    return whole, (*[slice(None)] * axis, bounded(positions, whole.shape[axis]))


def parts_of(key: Any) -> tuple[Any, ...]:
    """A key as a tuple in which every index array is a traced array."""

    def converted(part: Any) -> Any:
        if is_basic(part):
            return part
        is_listed = isinstance(part, list | tuple | range) or (dtype_of(part) == BOOL and np.ndim(part) == 1)
        is_empty = is_listed and 0 in extents_of(part)
        return as_array(np.zeros(extents_of(part), INT64) if is_empty else part)

    return tuple(map(converted, key if isinstance(key, tuple) else (key,)))


def _is_mask(part: Any) -> bool:
    return isinstance(part, TracedArray) and part.dtype == BOOL


def _width(part: Any) -> int:
    """How many axes of the array a part of a key takes."""
    return part.ndim if _is_mask(part) else int(part is not None and part is not ...)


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
        extents, message = (
            opened.shape[start : start + mask.ndim],
            "boolean index did not match indexed array",
        )
        if _is_mask(mask) and not fits(mask.extents, extents):
            raise IndexError(f"{message}: shapes {mask.extents} and {extents}")
        for pair in zip(mask.extents, extents) if _is_mask(mask) else ():
            require_equal(*pair, Raises(IndexError, f"{message}: lengths {{}} and {{}}"))
    together = advanced[-1] - advanced[0] == len(advanced) - 1
    return opened, arrays, first if together and first else 0


def _progression(index: Value, first_axis: int) -> Coordinate | None:
    """Evenly spaced constant positions, such as an `arange`, are steps rather than an index array."""
    if not isinstance(index, Const) or not index.type.is_static:
        return None
    if index.is_uniform:
        return Coordinate(int(index.data))
    line, shape = index.data.ravel(), index.type.shape
    if line.size not in shape or np.any(np.diff(line) != line[1] - line[0]):
        return None
    return along(first_axis + shape.index(line.size), line[0], line[1] - line[0])


def _whole_range(part: TracedArray, size: Extent, first_axis: int) -> Coordinate | None:
    """Likewise `arange(n)` along an axis of that very length, as in `x[np.arange(len(x)), labels]`."""
    stmt = current().definitions.get(part.cell.value)
    if not (stmt and stmt.op == Iota(size)) or [n for n in part.extents if n != 1] != [size]:
        return None
    axis = part.extents.index(size)
    is_plain = all(step == View(Window.of(part.extents, [along(axis)])) for step in part.path)
    return along(first_axis + axis) if is_plain else None


def located(shape: Shape, key: tuple[Any, ...]) -> tuple[Window, tuple[Value, ...]]:
    """Where a key points. The indices are scalars, or arrays of the window's shape."""
    if all(map(is_basic, key)):
        return basic_view(shape, key)
    trace, (opened, arrays, place) = current(), _opened(shape, key)
    positions: dict[int, Any] = {}
    for axis, part in arrays.items():
        positions.update(enumerate(nonzero(part) if _is_mask(part) else [part], axis))
    try:
        common = common_shape(*(index.extents for index in positions.values()))
    except ValueError:
        shapes = " ".join(str(index.extents) for index in positions.values())
        raise IndexError(f"shape mismatch: indexing arrays of shapes {shapes} do not broadcast") from None
    rest = [axis for axis in range(len(opened.shape)) if axis not in positions]
    extents = [opened.shape[axis] for axis in rest]
    result = (*extents[:place], *common, *extents[place:])
    coordinates = {axis: along(k if k < place else k + len(common)) for k, axis in enumerate(rest)}
    gathered: dict[int, Value] = {}
    for axis, part in positions.items():
        start, size = place + len(common) - part.ndim, opened.shape[axis]
        own = tuple(n if n == 1 else m for n, m in zip(part.extents, common[len(common) - part.ndim :]))
        if own == part.extents and not is_static([size]) and (steps := _whole_range(part, size, start)):
            coordinates[axis] = steps
            continue
        is_trusted = arrays.get(axis) is not part or not all(common)  # those of a mask are in range
        index = value_of(part, INT64) if is_trusted else checked_index(part, size_of(size), axis)
        index = spread(index, own)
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


@implements(operator.getitem)
def getitem(a: Any, key: Any) -> Any:
    if is_python_number(a):
        raise TypeError(f"'{a.__class__.__name__}' object is not subscriptable")
    given = parts_of(key)
    array, key = _with_positions(as_array(a), given)
    window, indices = located(array.extents, key)
    if all(map(is_basic, key)):
        selected = view(array, window, *indices)
        if not window.shape and not any(part is ... for part in key):
            return wrap(selected.read())
        # To NumPy a 0-d array is an index array, which copies.
        return wrap(selected.read(), Kind.ARRAY) if any(isinstance(x, np.ndarray) for x in key) else selected
    result = wrap(current().read(array.read(), window, *indices))
    result.cell.inherit(not is_basic(key[0]) and array.is_c_ordered)  # NumPy lays index axes outermost
    if key is not given:  # NumPy gives a view
        result.cell.entangle([array.cell, *array.cell.twins], here())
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
    value = storable(value, array.dtype)
    fitting(value, array.dtype, casts_scalars=not all(map(is_basic, key)))
    array, key = _with_positions(array, key)
    if not all(map(is_basic, key)):
        return None if _blended(array, key, value) else scatter(array, key, value)
    target = array.through(basic_view(array.extents, key))
    is_itself = isinstance(value, TracedArray) and value.cell is target.cell and value.path == target.path
    if is_itself and not target.read_only:
        return None  # the second half of `a[key] += x`
    return target.write(stretched("assign", value_of(value, a.dtype), target.extents))


def _blended(array: TracedArray, key: tuple[Any, ...], value: Any) -> bool:
    """`a[mask] = value` as an `np.where`, if all get the same value, or one that was selected likewise."""
    mask, *others = (part for part in key if not is_basic(part))
    if others or not _is_mask(mask) or mask.is_constant:
        return False
    trace, (opened, arrays, _) = current(), _opened(array.extents, key)
    ((axis, mask),), whole = arrays.items(), array.through(opened)
    update: Value | None = None
    if len(extents_of(value)) <= whole.ndim - axis - mask.ndim:
        update = stretched("assign", value_of(value, array.dtype), whole.extents)
    elif isinstance(value, Traced) and whole.extents == mask.extents:
        selected = selecting(entries := value_of(value, array.dtype))
        update = (
            unselected(entries, selected) if selected and token(selected.mask) == token(mask.read()) else None
        )
    if update is None:
        return False
    chosen = trace.broadcast(mask.read(), whole.extents, range(axis, axis + mask.ndim))
    whole.write(trace.select(chosen, update, whole.read()))
    return True


def scatter(a: Any, key: Any, value: Any, combine: str | None = None) -> None:
    """`a[key] = value`, or with a combiner `ufunc.at(a, key, value)`."""
    array, key = writable(a), parts_of(key)
    window, indices = located(array.extents, key)
    update = stretched("assign", value_of(value, array.dtype), window.shape)
    array.write(current().write(array.read(), window, update, *indices, combine=combine))

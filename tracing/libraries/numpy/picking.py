"""Functions that read or write chosen entries."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from ....base.errors import ErrorCode
from ....base.types import BOOL, INT64, Shape
from ...core.dispatch import deliver, dispatch
from ...core.operands import (
    as_array,
    axis_of,
    checked_index,
    dtype_of,
    ensure,
    extents_of,
    promoted,
    shape_of,
    value_of,
)
from ...core.registry import implements, unsupported
from ...core.sizes import Size, bounds, sizes_in, smaller
from ...core.trace import current, refusal
from ...core.traced import StandIn, is_python_number, substitute, wrap
from ..common import bounded, cast, flat_or_along, only, require_cast
from .creation import arange, copied
from .indexing import getitem, setitem, writable
from .masks import nonzero, unravelled


def _positions(indices: Any, extent: Size, mode: str, axis: int = 0) -> Any:
    """Indices brought into `range(extent)` as a mode says."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    if dtype_of(indices).kind == "f" and 0 not in extents_of(indices):
        raise TypeError(f"Cannot cast array data from {dtype_of(indices)!r} to dtype('int64') for indices")
    indices = indices if dtype_of(indices).kind in "iu" else cast(indices, INT64)
    if mode == "raise" or not bounds(extent)[1]:
        return bounded(wrap(checked_index(indices, extent, axis)), extent)
    indices = cast(indices, INT64)
    if bounds(extent)[0] < 1:
        ensure(np.broadcast_to(extent > 0, shape_of(indices)), IndexError, "cannot take from an empty axis")
    return bounded(
        indices % extent if mode == "wrap" else np.minimum(np.maximum(indices, 0), extent - 1), extent
    )


@implements(np.take, np.ndarray.take)
def _take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    a = np.atleast_1d(as_array(a))
    if axis is None:
        key = unravelled(_positions(indices, a.size, mode), a.shape)
    else:
        axis = axis_of(axis, a.ndim)
        key = (*[slice(None)] * axis, _positions(indices, a.shape[axis], mode, axis))
    return deliver(wrap(value_of(getitem(a, key))), out)


@implements(np.put)
def _put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    target: Any = np.atleast_1d(writable(a))
    positions, values = np.ravel(as_array(_positions(ind, target.size, mode))), copied(v, a.dtype)
    if values.size:
        setitem(target, unravelled(positions, target.shape), np.resize(values, positions.shape))


@implements(np.ndarray.put)
def _put_method(a: Any, indices: Any, values: Any, mode: str = "raise") -> None:
    _put(a, indices, values, mode)


def _lines(shape: Shape) -> list[Any]:
    """An index array for each axis, which runs along it."""
    lines = [np.arange(n) if type(n) is int else arange(n) for n in shape]
    return [line[(*[None] * k, ..., *[None] * (len(shape) - 1 - k))] for k, line in enumerate(lines)]


def _key_along(shape: Shape, indices: Any, axis: Any) -> tuple[Any, ...]:
    if dtype_of(indices).kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if len(shape_of(indices)) != len(shape):
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    axis = axis_of(axis, len(shape))
    return tuple(indices if k == axis else line for k, line in enumerate(_lines(shape)))


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr, axis = (np.ravel(as_array(arr)), 0) if axis is None else (arr, axis)
    return getitem(arr, _key_along(shape_of(arr), indices, axis))


@implements(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        _put(arr, _key_along((arr.size,), indices, 0)[0], np.broadcast_to(as_array(values), indices.shape))
    else:
        setitem(arr, _key_along(shape_of(arr), indices, axis), values)


@implements(np.ndarray.flat)
class Flat(StandIn):
    """`a.flat`. Anything but indexing and iteration sees a flattened copy."""

    __slots__ = ("base",)

    def __init__(self, a: Any) -> None:
        self.base = as_array(a)

    @property
    def dtype(self) -> Any:
        return self.base.dtype

    def intercept(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        args, kwargs = substitute((args, kwargs), lambda x: x.base.flatten() if isinstance(x, Flat) else x)
        return dispatch(callee, args, kwargs)

    def _indices(self, key: Any) -> Any:
        is_listed = type(key) is not slice and key is not ... and dtype_of(key) != BOOL
        return key if is_listed else arange(self.base.size)[key]

    def __getitem__(self, key: Any) -> Any:
        return _take(self.base, self._indices(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        dispatch(np.put, (self.base, self._indices(key), value), {})

    @property
    def kind(self) -> None:
        """Asked of whatever is returned, or passed to a transformed function."""
        raise refusal(ErrorCode.UNSUPPORTED_OP, "`.flat` cannot be passed on", "use .ravel()", current().at)

    @property
    def index(self) -> NoReturn:
        raise unsupported("the position of `.flat`", "index it, or loop over it")

    coords = index

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))


@implements(np.ndarray.fill)
def _fill(a: Any, value: Any) -> None:
    if shape_of(value):
        raise ValueError("setting an array element with a sequence.")
    setitem(a, ..., value)


@implements(np.copyto)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    given = promoted(dst, src) if is_python_number(src) else dtype_of(src)
    require_cast(given, writable(dst).dtype, casting)
    setitem(dst, ..., src if where is True else np.where(as_array(where), copied(src, dst.dtype), dst))


def _mask_for(a: Any, mask: Any) -> Any:
    if math.prod(shape_of(mask)) != writable(a).size:
        raise ValueError("mask and data must be the same size")
    return copied(mask, BOOL).reshape(a.shape)


def _entries_for(a: Any, values: Any) -> Any:
    """An array must cast safely. Scalars and lists need not."""
    if isinstance(values, np.ndarray):
        require_cast(values.dtype, a.dtype, "safe")
    return copied(values, a.dtype)


@implements(np.putmask)
def _putmask(a: Any, /, mask: Any, values: Any) -> None:
    mask, values = _mask_for(a, mask), _entries_for(a, values)
    if values.size:
        _copyto(a, values if values.extents in ((), a.extents) else np.resize(values, a.shape), where=mask)


@implements(np.place)
def _place(arr: Any, mask: Any, vals: Any) -> None:
    mask, values = _mask_for(arr, mask), _entries_for(arr, vals)
    if values.size:
        _copyto(arr, _take(values, np.cumsum(mask) - 1, mode="wrap").reshape(arr.shape), where=mask)
    else:
        ensure(~mask, ValueError, "Cannot insert from an empty array!")


@implements(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any, wrap: Any = False) -> None:
    only("numpy.fill_diagonal", "wrap", wrap, False)
    if writable(a).ndim < 2 or (a.ndim > 2 and any(n != a.shape[0] for n in a.shape)):
        raise ValueError("the array must be a matrix, or have three or more axes of equal length")
    (line,), values = _lines((smaller(*a.shape[:2]),)), copied(val, a.dtype)
    if values.size:
        setitem(a, (line,) * a.ndim, np.resize(values, line.shape) if values.ndim else values)


@implements(np.compress)
def _compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    (a, axis), mask = flat_or_along(a, axis), copied(condition, BOOL)
    if mask.ndim != 1:
        raise ValueError("condition must be a 1-d array")
    extent, before = smaller(mask.length(), a.shape[axis]), [slice(None)] * axis
    ensure(~mask[extent:], IndexError, f"the condition selects beyond axis {axis}")
    return deliver(getitem(getitem(a, (*before, slice(extent))), (*before, mask[:extent])), out)


@implements(np.ndarray.compress)
def _compress_method(a: Any, condition: Any, axis: Any = None, out: Any = None) -> Any:
    return _compress(condition, a, axis, out)


@implements(np.extract)
def _extract(condition: Any, arr: Any) -> Any:
    return _compress(np.ravel(as_array(condition)), arr)


@implements(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("there must be as many cases as conditions, and at least one")
    if any(dtype_of(condition) != BOOL for condition in condlist):
        raise TypeError("invalid entry in condlist: should be boolean ndarray")
    dtype = promoted(*choicelist, default)
    result = copied(default, dtype)
    for condition, choice in reversed(list(zip(condlist, choicelist))):
        result = np.where(condition, copied(choice, dtype), result)
    return result


@implements(np.choose, np.ndarray.choose)
def _choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    a, count = as_array(a), len(choices) if isinstance(choices, list | tuple) else shape_of(choices)[0]
    if mode == "raise":
        ensure((a >= 0) & (a < count), ValueError, "invalid entry in choice array")
    if isinstance(choices, list | tuple):
        dtype = promoted(*choices)
        choices = np.stack(np.broadcast_arrays(*(copied(choice, dtype) for choice in choices)))
    index = _positions(a, count, "clip" if mode == "raise" else mode)
    lines = _lines(shape_of(choices)[1:])
    return deliver(getitem(choices, (index, *lines)), out)


@implements(np.unravel_index)
def _unravel_index(indices: Any, shape: Any, order: str = "C") -> Any:
    only("numpy.unravel_index", "order", order, "C")
    indices, shape = as_array(indices), sizes_in(shape)
    if indices.dtype.kind == "f":
        raise TypeError("only int indices permitted")
    indices, size = cast(indices, INT64), math.prod(shape)
    message = "index {} is out of bounds for array with size {}"
    indices, _ = ensure((indices >= 0) & (indices < size), ValueError, message, indices, size)
    return unravelled(indices, shape)


@implements(np.ravel_multi_index)
def _ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise", order: str = "C") -> Any:
    only("numpy.ravel_multi_index", "order", order, "C")
    only("numpy.ravel_multi_index", "mode", mode, "raise", "wrap", "clip")
    flat = 0
    for index, extent in zip(map(as_array, multi_index), sizes_in(dims), strict=True):
        if mode == "raise":
            ensure((index >= 0) & (index < extent), ValueError, "invalid entry in coordinates array")
        flat = flat * extent + _positions(index, extent, "clip" if mode == "raise" else mode)
    return flat


@implements(np.ix_)
def _ix(*args: Any) -> tuple[Any, ...]:
    lines = [nonzero(x)[0] if dtype_of(x) == BOOL and np.ndim(x) == 1 else as_array(x) for x in args]
    if any(line.ndim != 1 for line in lines):
        raise ValueError("Cross index must be 1 dimensional")
    return np.meshgrid(*lines, indexing="ij", sparse=True, copy=False)  # type: ignore[return-value,unused-ignore]

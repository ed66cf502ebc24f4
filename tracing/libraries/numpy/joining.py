"""Joining, splitting and repeating."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from ....base.errors import ErrorCode
from ....base.forms import Kind
from ....base.types import BOOL, INT64
from ...capture.control.loops import for_loop
from ...capture.python.folds import collect
from ...core.dispatch import deliver
from ...core.operands import (
    as_array,
    axis_of,
    dtype_of,
    ensure,
    extents_of,
    fits,
    mismatch,
    promoted,
    reshaped,
    shape_of,
    static,
    static_shape,
    value_of,
)
from ...core.registry import implements, unsupported
from ...core.sizes import Size, concatenated, extent, extents, integer, larger, matched, require, sizes_in
from ...core.trace import current
from ...core.traced import MAX_ENTRIES, Traced, TracedArray, size_of, stand_ins, wrap
from ..common import bounded, cast, cut, flat_or_along, require_cast, variant
from .creation import arange, copied, zeros

_FEW_PARTS = 8  # more, at traced places, are cut in a loop


def _has_rows(x: Any) -> bool:
    """Whether it is one traced array whose rows are to be joined."""
    if isinstance(x, TracedArray):
        require(x.length() > 0, ValueError, "need at least one array to join")
    return isinstance(x, TracedArray)


def _pieces(arrays: Any) -> list[Any]:
    if not isinstance(arrays, list | tuple | np.ndarray):
        raise TypeError('arrays to join must be passed as a "sequence" type such as list or tuple.')
    if not len(arrays):
        raise ValueError("need at least one array to join")
    return [as_array(x) for x in arrays]


@implements(np.concatenate)
def _concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    if _has_rows(arrays) and arrays.ndim > 1:
        # The rows of one array: a reshape, however many there are.
        k = 0 if axis is None else axis_of(axis, arrays.ndim - 1)
        count, *shape = arrays.shape
        shape[k] *= count
        arrays = [np.moveaxis(as_array(arrays), 0, k).reshape(shape)]
    pieces: list[Any] = [np.ravel(x) if axis is None else x for x in _pieces(arrays)]
    if not pieces[0].ndim:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis, shape = axis_of(0 if axis is None else axis, pieces[0].ndim), pieces[0].extents
    if out is not None:
        if dtype is not None:
            raise TypeError("concatenate() only takes `out` or `dtype` as an argument, but both were given")
        dtype = out.dtype
    dtype = np.result_type(*{x.dtype for x in pieces}) if dtype is None else np.dtype(dtype)
    for x in pieces:
        if x.ndim != len(shape) or not fits(x.extents, (*shape[:axis], x.extents[axis], *shape[axis + 1 :])):
            code = ErrorCode.SHAPE_MISMATCH if x.ndim == len(shape) else ErrorCode.RANK_MISMATCH
            hint = f"the arrays must agree along every axis but axis {axis}"
            raise mismatch(code, "concatenate", [pieces[0].ir_type, x.ir_type], hint)
        require_cast(x.dtype, dtype, casting)
    return deliver(wrap(concatenated([value_of(x, dtype) for x in pieces], axis)), out)


@implements(np.stack)
def _stack(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    if _has_rows(arrays):
        return _concatenate([np.moveaxis(as_array(arrays), 0, axis)], 0, out, dtype=dtype, casting=casting)
    pieces = _pieces(arrays)
    for x in pieces:
        if not fits(x.extents, pieces[0].extents):
            types = [pieces[0].ir_type, x.ir_type]
            raise mismatch(ErrorCode.SHAPE_MISMATCH, "stack", types, "all arrays must have the same shape")
    axis = axis_of(axis, pieces[0].ndim + 1)
    layers = [reshaped(x, (*x.extents[:axis], 1, *x.extents[axis:])) for x in pieces]
    return _concatenate(layers, axis, out, dtype=dtype, casting=casting)


@variant(np.vstack, raised=np.atleast_2d, axis=0)
@variant(np.hstack, raised=np.atleast_1d, axis=1)
@variant(np.dstack, raised=np.atleast_3d, axis=2)
@variant(np.column_stack, raised=lambda x: x if x.ndim > 1 else reshaped(x, (x.size, 1)), axis=1)
def _stack_along(
    raised: Callable[[Any], Any], axis: int, tup: Any, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    if _has_rows(tup):  # raise all its rows at once
        pieces = reshaped(tup, (tup.length(), *raised(as_array(tup[0])).shape))
    else:
        pieces = [raised(x) for x in _pieces(tup)]  # type: ignore[assignment]
    return _concatenate(pieces, min(axis, pieces[0].ndim - 1), dtype=dtype, casting=casting)


@implements(np.block)
def _block(arrays: Any) -> Any:
    def depth(x: Any) -> int:
        if isinstance(x, tuple):
            raise TypeError("only lists can be used to arrange blocks, not tuples")
        depths = {depth(item) for item in x} if isinstance(x, list) else {-1}
        if len(depths) != 1:
            raise ValueError("the lists of np.block must be nested equally deep, and not be empty")
        return depths.pop() + 1

    def rank(x: Any) -> int:
        return max(map(rank, x)) if isinstance(x, list) else len(shape_of(x))

    def joined(x: Any, levels: int) -> Any:
        if levels:
            return _concatenate([joined(item, levels - 1) for item in x], -levels)
        return copied(reshaped(x, (1,) * (full_rank - rank(x)) + shape_of(x)))

    full_rank = max(depth(arrays), rank(arrays))
    return joined(arrays, depth(arrays))


@implements(type(np.r_).__getitem__)
def _joined(joiner: Any, key: Any) -> Any:
    """`np.r_[...]` and `np.c_[...]`."""
    if joiner is not np.r_ and joiner is not np.c_:
        raise unsupported("an AxisConcatenator other than np.r_ and np.c_", "use np.concatenate")
    items = key if isinstance(key, tuple) else (key,)
    if any(isinstance(item, str) for item in items):
        raise unsupported("a string directive of np.r_ or np.c_", "use np.concatenate")
    pieces = [np.r_[_known_positions(x, "a range")] if type(x) is slice else x for x in items]
    dtype = promoted(*pieces)
    arrays = [np.atleast_1d(wrap(value_of(piece, dtype), Kind.ARRAY)) for piece in pieces]
    if joiner is np.r_:
        return np.concatenate(arrays)
    return np.concatenate([x[:, None] if x.ndim == 1 else x for x in arrays], axis=-1)


@implements(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return _concatenate([arr, values], axis)


@implements(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    arr, axis = flat_or_along(arr, axis)
    size, values = arr.shape[axis], copied(values, arr.dtype)
    places = as_array(arange(size)[obj] if type(obj) is slice else obj)
    count = places.size
    if places.ir_type.is_static and count == 1:  # one place takes any number of layers
        values = reshaped(values, (1,) * (arr.ndim - values.ndim) + values.shape)
        values = values if places.ndim else np.moveaxis(values, 0, axis)
        count = values.shape[axis]
    layers = np.broadcast_to(values, (*arr.shape[:axis], count, *arr.shape[axis + 1 :]))
    both = _concatenate([arr, layers], axis)
    if _is_plain(obj, size, count):
        old, new = np.split(np.arange(size + count), [size])
        return _in_runs(both, np.insert(old, _known_positions(obj, "a position"), new), axis)
    if places.dtype.kind not in "iu" or places.ndim > 1:
        raise unsupported("numpy.insert at traced positions that are not a vector of integers")
    (places,) = ensure((places >= -size) & (places <= size), IndexError, "index {} is out of bounds", places)
    places = np.broadcast_to(np.where(places < 0, places + size, places), (count,))
    # Each new layer sorts just before the old one whose place it takes.
    return np.take(both, np.argsort(np.concatenate([2 * arange(size) + 1, 2 * cast(places, INT64)])), axis)


def _is_plain(obj: Any, *sizes: Size) -> bool:
    """Whether tracing knows these positions and sizes."""
    known = [x if x.ndim or x.dtype.kind != "i" else integer(x) for x in stand_ins(obj, [])]
    return all(not isinstance(x, Traced) or x.is_constant for x in (*known, *sizes))


@implements(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    arr, axis = flat_or_along(arr, axis)
    size = arr.shape[axis]
    if isinstance(obj, Traced) and not obj.shape and obj.dtype.kind in "iu":
        kept = arange(larger(size - 1, 0))
        return np.take(arr, bounded(kept + (kept >= arange(size)[obj]), size), axis)
    if _is_plain(obj, size):
        return _in_runs(arr, np.delete(np.arange(size), _known_positions(obj, "a position")), axis)
    is_kept = ~zeros((size,), bool)
    if type(obj) is not slice and dtype_of(obj) == BOOL:
        is_kept = ~wrap(matched("delete", value_of(obj), is_kept.extents))
    else:
        is_kept[list(obj) if isinstance(obj, tuple) else obj] = False
    return arr[(*[slice(None)] * axis, is_kept)].copy()


def _known_positions(obj: Any, what: str) -> Any:
    return slice(*static((obj.start, obj.stop, obj.step), what)) if type(obj) is slice else static(obj, what)


def _in_runs(a: Any, positions: Any, axis: int) -> Any:
    """`np.take` at constant positions: as slices if they form only a few runs."""
    breaks = np.flatnonzero(np.diff(positions) != 1) + 1
    if len(breaks) > 3 or not len(positions):
        return np.take(a, positions, axis)
    runs = np.split(positions, breaks)
    return _concatenate([cut(a, axis, int(run[0]), int(run[-1]) + 1) for run in runs], axis)


@implements(np.array_split)
def _array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Any]:
    ary, cuts = as_array(ary), indices_or_sections
    axis = axis_of(axis, ary.ndim)
    if not extents_of(cuts):
        count = _sections(cuts)
        each, extra = divmod(ary.shape[axis], count)
        numbers = np.arange(1, count) if type(count) is int else arange(count)[1:]
        cuts = numbers * each + np.minimum(numbers, extra)
    count = cuts.length() if isinstance(cuts, TracedArray) and not cuts.is_constant else 0
    if type(count) is int and count <= _FEW_PARTS:
        return [cut(ary, axis, start, stop) for start, stop in pairwise([0, *map(integer, cuts), None])]
    ends = np.concatenate([[0], cast(cuts, INT64), [MAX_ENTRIES]])
    return collect(
        lambda emit: for_loop(arange(count + 1), lambda k: emit(cut(ary, axis, ends[k], ends[k + 1])), None)
    )


def _sections(count: Any) -> Size:
    count = integer(count) if dtype_of(count).kind != "f" else int(count)
    require(count > 0, ValueError, "number sections must be larger than 0.")
    return larger(count, 1)


@implements(np.split)
def _split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Any]:
    shape, cuts = shape_of(ary), indices_or_sections
    if not extents_of(cuts):
        is_even = shape[axis_of(axis, len(shape))] % _sections(cuts) == 0
        require(is_even, ValueError, "array split does not result in an equal division")
    return _array_split(ary, cuts, axis)


@variant(np.vsplit, name="vsplit", least_rank=2, axis=0)
@variant(np.hsplit, name="hsplit", least_rank=1, axis=1)
@variant(np.dsplit, name="dsplit", least_rank=3, axis=2)
def _split_along(name: str, least_rank: int, axis: int, ary: Any, indices_or_sections: Any) -> list[Any]:
    rank = len(shape_of(ary))
    if rank < least_rank:
        raise ValueError(f"{name} only works on arrays of {least_rank} or more dimensions")
    return _split(ary, indices_or_sections, min(axis, rank - 1))


@implements("numpy.unstack")  # by name, since NumPy 2.0 lacks it
def _unstack(x: Any, /, *, axis: Any = 0) -> tuple[Any, ...]:
    return tuple(np.moveaxis(as_array(x), axis, 0))


@implements(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = as_array(a)
    if axis is None:
        return copied(_roll(np.ravel(a), shift, 0).reshape(a.shape))
    shifts, axes = list(shift) if shape_of(shift) else [shift], static_shape(axis)
    (count,) = np.broadcast_shapes(len(shifts), len(axes))
    for k in range(count):
        by, axis = shifts[k % len(shifts)], axis_of(axes[k % len(axes)], a.ndim)
        size = larger(a.shape[axis], 1)
        if isinstance(by, Traced) or isinstance(size, Traced):
            sources = arange(a.shape[axis]) - cast(by, INT64) % size
            a = np.take(a, bounded(np.where(sources < 0, sources + size, sources), size), axis)
        else:
            seam = -int(by) % size
            a = _concatenate([cut(a, axis, seam), cut(a, axis, 0, seam)], axis)
    return copied(a)


@implements(np.repeat, np.ndarray.repeat)
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = flat_or_along(np.atleast_1d(as_array(a)), axis)
    repeats, size = as_array(repeats), a.shape[axis]
    if repeats.extents not in ((), (1,)):
        is_known = _is_plain(repeats, size)
        return np.take(
            a, np.repeat(np.arange(size), repeats.constant()) if is_known else _repeated(repeats, size), axis
        )
    times = integer(cast(repeats.reshape(()), INT64))
    before, after = a.shape[: axis + 1], a.shape[axis + 1 :]
    spread = np.broadcast_to(np.expand_dims(a, axis + 1), (*before, times, *after))
    return wrap(current().reshape(value_of(spread), extents((*before[:-1], size * times, *after))))


def _repeated(counts: Any, size: Size) -> Any:
    """`np.repeat(np.arange(size), counts)`: the number of runs that have ended by each position."""
    require_cast(counts.dtype, INT64, "safe")
    counts = np.broadcast_to(cast(counts, INT64), (size,))
    ensure(counts >= 0, ValueError, "repeats may not contain negative values.")
    total = np.sum(counts, dtype=float)  # in which it cannot wrap around
    total = size_of(extent(integer(cast(np.clip(total, 0, 2.0**62), INT64))))
    ended = zeros((total + 1,), INT64)
    np.add.at(ended, np.cumsum(counts), 1)
    return bounded(np.cumsum(ended[:total]), size)


@implements(np.tile)
def _tile(A: Any, reps: Any) -> Any:
    trace, shape, reps = current(), shape_of(A), sizes_in(reps)
    rank = max(len(shape), len(reps))
    pairs = list(zip((1,) * (rank - len(reps)) + reps, (1,) * (rank - len(shape)) + shape))
    inner_axes = range(2 * (rank - len(shape)) + 1, 2 * rank, 2)
    spread = trace.broadcast(value_of(A), extents([n for pair in pairs for n in pair]), inner_axes)
    return wrap(trace.reshape(spread, extents([*map(math.prod, pairs)])), Kind.ARRAY)


@implements(np.resize)
def _resize(a: Any, new_shape: Any) -> Any:
    flat, result = np.ravel(as_array(a)), zeros(sizes_in(new_shape), as_array(a).dtype)
    if not flat.size:
        return result
    return copied(_tile(flat, -(-result.size // flat.size))[: result.size].reshape(result.shape))

"""`reduce`, `accumulate`, `outer` and `at`.

An associative ufunc becomes a Reduce, a Scan or a combining Write. Any other runs in a loop.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....base.types import BOOL, INT64, DType, Type
from ....ir.ops import COMBINERS, Scan, identity
from ....ir.program import Const, Value
from ....ir.terms import Term
from ....ir.window import Coordinate, Window
from ...core.dispatch import deliver
from ...core.operands import (
    as_array,
    axes_of,
    dtype_of,
    extents_of,
    reshaped,
    shape_of,
    static,
    stretched,
    value_of,
)
from ...core.registry import implementation_of, implements, name_of, unsupported
from ...core.sizes import require
from ...core.trace import current
from ...core.traced import size_of, wrap
from ...core.trees import supported
from ..common import NOT_GIVEN, in_rows, with_keepdims
from .indexing import located, parts_of, writable
from .ufuncs import Ufunc, mask_of


def _implementation(ufunc: np.ufunc, method: str) -> Ufunc:
    found = implementation_of(ufunc)
    if not isinstance(found, Ufunc):
        raise unsupported(f"{name_of(ufunc)}.{method}")
    return found


def _combiner(ufunc: Ufunc, dtype: DType) -> str | None:
    name = ufunc.name.replace("logical", "bitwise")
    if dtype == BOOL:
        name = {"add": "bitwise_or", "multiply": "bitwise_and"}.get(name, name)
    return name if name in COMBINERS else None


def _combined(ufunc: Ufunc, total: Value, entry: Value) -> Value:
    """One step of a fold, which keeps the total's dtype."""
    trace, dtype = current(), total.type.dtype
    dtypes = ufunc.dtypes([np.zeros((), x.type.dtype) for x in (total, entry)], [None], casting="unsafe")
    (result,) = ufunc.apply([Term(trace, trace.cast(x, own)) for x, own in zip((total, entry), dtypes)])
    return trace.cast(result.value, dtype)


def _rehearse(method: Any, array: Any, dtype: Any, out: Any, **keywords: Any) -> DType:
    """Call the real method on a tiny array, to raise NumPy's errors and to learn the result's dtype."""
    own = dtype_of(array) if out is None else np.result_type(dtype_of(array), dtype_of(out))
    with np.errstate(all="ignore"):
        result = method(np.ones([int(n != 0) for n in extents_of(array)], own), dtype=dtype, **keywords)
    return supported(np.asarray(result).dtype)


def _stored(result: Value, out: Any) -> Any:
    """Unlike a call, these methods cast to `out` freely, and never broadcast to it."""
    if out is None:
        return wrap(result)
    return deliver(wrap(current().cast(result, writable(out).dtype)), out)


@implements(np.ufunc.reduce)
def _reduce(
    original: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NOT_GIVEN,
    where: Any = True,
) -> Any:
    trace, ufunc, shape = current(), _implementation(original, "reduce"), extents_of(array)
    axis, out = static(axis, "the axis"), out[0] if isinstance(out, tuple) else out
    given = {} if initial is NOT_GIVEN else {"initial": None if initial is None else 1}
    dtype = _rehearse(original.reduce, array, dtype, out, axis=axis, where=where is True, **given)
    axes = sorted(axes_of(axis, len(shape))) if shape else []
    mask = None if where is True else stretched("reduce", mask_of(where), shape)
    x, combine = value_of(array, dtype), _combiner(ufunc, dtype)
    rest = tuple(n for k, n in enumerate(shape) if k not in axes)
    start = (
        None if initial is NOT_GIVEN or initial is None else trace.broadcast(value_of(initial, dtype), rest)
    )
    if start is None and (original.identity is None or initial is None):
        message = f"zero-size array to reduction operation {ufunc.name} which has no identity"
        require(math.prod(size_of(shape[k]) for k in axes) > 0, ValueError, message)
    if combine:
        result = trace.reduce(combine, trace.select(mask, x, identity(combine, dtype)) if mask else x, axes)
        result = trace.apply(combine, start, result) if start else result
    else:
        if initial is NOT_GIVEN and original.identity is not None:
            start = Const(Type(dtype, rest), original.identity)
        result = _folded(ufunc, start, in_rows(x, axes), mask and in_rows(mask, axes))
    return _stored(with_keepdims(result, shape, axes, keepdims), out)


def _folded(ufunc: Ufunc, start: Value | None, rows: Value, mask: Value | None) -> Value:
    trace, row, skipped = current(), Window.row(rows.type.shape), int(start is None)

    def step(i: Value, total: Value) -> list[Value]:
        i = trace.apply("add", i, skipped)
        combined = _combined(ufunc, total, trace.read(rows, row, i))
        return [trace.select(trace.read(mask, row, i), combined, total) if mask else combined]

    start = start or trace.read(rows, row, Const.of(0))
    count = trace.shortened(rows.type.shape[0]) if skipped else rows.type.shape[0]
    return trace.loop(count, [start], step)[1] if count else start


@implements(np.ufunc.accumulate)
def _accumulate(original: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    trace, ufunc = current(), _implementation(original, "accumulate")
    axis, out = static(axis, "the axis"), out[0] if isinstance(out, tuple) else out
    x = value_of(array, _rehearse(original.accumulate, array, dtype, out, axis=axis))
    (axis,) = axes_of(axis, x.type.rank)
    if combine := _combiner(ufunc, x.type.dtype):
        return _stored(trace.one(Scan(combine, axis), x), out)
    if not wrap(x).size:
        return _stored(x, out)
    rows = in_rows(x, [axis])
    row = Window.row(rows.type.shape)

    def step(i: Value, total: Value, totals: Value) -> list[Value]:
        i = trace.apply("add", i, 1)
        total = _combined(ufunc, total, trace.read(rows, row, i))
        return [total, trace.write(totals, row, total, i)]

    totals = trace.loop(
        trace.shortened(rows.type.shape[0]), [trace.read(rows, row, Const.of(0)), rows], step
    )[2]
    return _stored(trace.transpose(totals, [*range(1, axis + 1), 0, *range(axis + 1, x.type.rank)]), out)


@implements(np.ufunc.outer)
def _outer(
    original: np.ufunc,
    a: Any,
    b: Any,
    /,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    if original.nin != 2:
        raise ValueError("outer product only supported for binary functions")
    columns = reshaped(a, shape_of(a) + (1,) * len(shape_of(b)))
    return _implementation(original, "outer")(
        columns, as_array(b), out=out, where=where, dtype=dtype, casting=casting
    )


@implements(np.ufunc.at)
def _at(original: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    trace, ufunc = current(), _implementation(original, "at")
    if (b is None) != (original.nin == 1) or original.nout != 1:
        raise ValueError(
            f"{original.__name__}.at takes an array, indices and {original.nin - 1} more operands"
        )
    a, key, others = writable(a), parts_of(indices), [] if b is None else [as_array(b)]
    dtypes = ufunc.dtypes([a, *others], [None], casting="unsafe")
    window, offsets = located(a.extents, key)
    updates = [stretched("at", value_of(x, own), window.shape) for x, own in zip(others, dtypes[1:])]
    combine = "add" if ufunc.name == "subtract" else _combiner(ufunc, a.dtype)
    if not combine or dtypes[0] != a.dtype or ("logical" in ufunc.name and a.dtype != BOOL):
        a.write(_entry_by_entry(ufunc, dtypes[0], a.read(), window, offsets, updates))
        return
    update = trace.apply("negative", *updates) if ufunc.name == "subtract" else updates[0]
    a.write(trace.write(a.read(), window, update, *offsets, combine=combine))


def _positions(window: Window, offsets: Sequence[Value]) -> list[Value]:
    """Along each axis of the array, the position of every entry that a window shows."""
    trace, rest, positions = current(), iter(offsets), []
    for coordinate in window.coordinates:
        position = Term(trace, Const(Type(INT64, window.shape), coordinate.start))
        for axis, step in coordinate.steps:
            position += step * Term(trace, trace.iota(window.shape, axis))
        if coordinate.indexed:
            position += Term(trace, trace.broadcast(next(rest), window.shape))
        positions.append(position.value)
    return positions


def _entry_by_entry(
    ufunc: Ufunc, dtype: DType, array: Value, window: Window, offsets: Sequence[Value], updates: list[Value]
) -> Value:
    trace, size, rank = current(), current().size_of(window.shape), array.type.rank
    entry = Window((), (Coordinate(indexed=True),) * rank)
    lists = [trace.reshape(x, (size,)) for x in _positions(window, offsets) + updates]

    def step(i: Value, whole: Value) -> list[Value]:
        items = [trace.read(x, Window.row((size,)), i) for x in lists]
        old = trace.cast(trace.read(whole, entry, *items[:rank]), dtype)
        (new,) = ufunc.apply([Term(trace, x) for x in (old, *items[rank:])])
        return [trace.write(whole, entry, trace.cast(new.value, array.type.dtype), *items[:rank])]

    return trace.loop(size, [array], step)[1] if size else array

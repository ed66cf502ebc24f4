"""Spells packs, and scans and writes that do not add in simpler ops, which both modes then differentiate."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ...base.types import INT64, Length, Type
from ...ir.builder import Builder
from ...ir.dataflow import Node
from ...ir.ops import Scan, Write
from ...ir.packing import Pack, as_writes
from ...ir.program import Block, Const, Stmt, Value
from ...ir.renaming import Renaming, value_of_extent
from ...ir.terms import Term, call, where
from ...ir.window import Coordinate, Window
from ..distribution import with_nests_batched
from ..inlining import replaced
from ..views import is_distinct
from .activity import active_values, require_smooth_draws
from .constancy import Guards, guarded, reconsidered


def prepared(
    function: Block, wrt: Sequence[int], outputs: Sequence[int], linear: bool = False
) -> tuple[Block, set[Node], Guards]:
    """An equal function in which every active Scan and combining Write adds, its active values and guards.

    The factors of a `linear` function are slopes, not data, so it gets no guards.
    """
    require_smooth_draws(function, wrt, outputs)
    function = with_nests_batched(reconsidered(function, wrt))
    active = active_values(function, wrt, outputs)
    if any(_needs_expanding(stmt, active) for stmt in function.walk()):
        function = replaced(function, partial(_expanded, active))
        active = active_values(function, wrt, outputs)
    function, guards = (function, {}) if linear else guarded(function, active)
    return function, active_values(function, wrt, outputs) if guards else active, guards


def _needs_expanding(stmt: Stmt, active: set[Node]) -> bool:
    combines = isinstance(stmt.op, Scan | Write) and stmt.op.combine not in (None, "add")
    return (combines or isinstance(stmt.op, Pack)) and stmt in active


def _expanded(active: set[Node], b: Builder, stmt: Stmt, names: Renaming) -> list[Value] | None:
    if not _needs_expanding(stmt, active):
        return None
    ways: dict[type, Callable[..., Value]] = {Scan: _recurrence, Write: _combined_write, Pack: as_writes}
    return [ways[type(stmt.op)](b, names.op(stmt), *names.all(stmt.operands))]


def _recurrence(b: Builder, op: Scan, x: Value) -> Value:
    """A loop has no division to fail at the zeros of a running product."""
    shape, axis = x.type.shape, op.axis

    first, following = (Window.row(shape, axis, at) for at in (Coordinate(), Coordinate(1, indexed=True)))

    def step(i: Value, out: Value, running: Value, ties: Value) -> list[Value]:
        old, new, count = Term(b, running), Term(b, b.read(x, following, i)), Term(b, ties)
        result = call(op.combine, old, new)
        if op.combine != "multiply":  # a running mean of the entries that tie, so that they share equally
            tied = old.equals(new) & (abs(old) < np.inf)
            count = where(tied, count + 1, where(result.equals(old), count, 1))
            result = where(tied, old - (old - new) / count, result)
        return [b.write(out, following, result.value, i), result.value, count.value]

    def run() -> Sequence[Value]:
        start = b.read(x, first)
        out = b.write(Const(x.type, 0), first, start)
        return b.loop(b.shortened(shape[axis]), [out, start, Const(start.type, 1)], step)[1:2]

    if type(shape[axis]) is not Length:
        return run()[0]
    return b.branch(b.apply("less", 0, value_of_extent(shape[axis])), run, lambda: [x])[0]


def _combined_write(b: Builder, op: Write, base: Value, update: Value, *indices: Value) -> Value:
    window, combine = op.window, op.combine
    assert combine is not None
    if is_distinct(window, indices):
        return b.write(base, window, b.apply(combine, b.read(base, window, *indices), update), *indices)
    if combine == "multiply":
        return _one_at_a_time(b, op, base, update, indices)
    # The result, less a zero that has the slope of the mean of the entries that tie for it.
    old, new = Term(b, base), Term(b, update)
    fixed = (call("stop_gradient", x).value for x in (old, new))
    best = Term(b, b.write(next(fixed), window, next(fixed), *indices, combine=combine))
    tied = old.equals(best), new.equals(Term(b, b.read(best.value, window, *indices)))

    def total(olds: Term, news: Term) -> Term:
        return Term(b, b.write(olds.value, window, news.value, *indices, combine="add"))

    zeros = [
        where(hit & (abs(x) < np.inf), call("stop_gradient", x) - x, 0) for hit, x in zip(tied, (old, new))
    ]
    return (best - total(*zeros) / call("maximum", total(*(hit.cast(old.dtype) for hit in tied)), 1)).value


def _one_at_a_time(b: Builder, op: Write, base: Value, update: Value, indices: Sequence[Value]) -> Value:
    shape, offsets = op.window.shape, iter(indices)
    size, positions = b.size_of(shape), []
    for coordinate in op.window.coordinates:
        position = Term(b, Const(Type(INT64, shape), coordinate.start))
        for axis, step in coordinate.steps:
            position += step * Term(b, b.iota(shape, axis))
        if coordinate.indexed:
            position += Term(b, b.broadcast(next(offsets), shape))
        positions.append(b.reshape(position.value, (size,)))
    entry, updates = Window((), (Coordinate(indexed=True),) * len(positions)), b.reshape(update, (size,))

    def trip(k: Value, out: Value) -> list[Value]:
        factor, *at = (b.read(x, Window.row((size,)), k) for x in (updates, *positions))
        return [b.write(out, entry, b.apply("multiply", b.read(out, entry, *at), factor), *at)]

    return b.loop(size, [base], trip)[1]

"""Spells scans and writes that do not add in simpler ops, which both modes then differentiate."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...base.types import INT64, Type
from ...ir.builder import Builder, Renaming
from ...ir.dataflow import Node
from ...ir.ops import If, Loop, Scan, Write
from ...ir.program import Block, Const, Stmt, Value
from ...ir.terms import Term, call, where
from ...ir.window import Coordinate, Window, along
from ..views import is_distinct
from .activity import active_values
from .constancy import Guards, guarded, reconsidered


def prepared(
    function: Block, wrt: Sequence[int], outputs: Sequence[int], linear: bool = False
) -> tuple[Block, set[Node], Guards]:
    """An equal function in which every active Scan and combining Write adds, its active values and guards.

    The factors of a `linear` function are slopes, not data, so it gets no guards.
    """
    function = reconsidered(function, wrt)
    active = active_values(function, wrt, outputs)
    if any(_needs_expanding(stmt, active) for stmt in function.walk()):
        function = _rebuilt(Builder(), function, active, {})
        active = active_values(function, wrt, outputs)
    function, guards = (function, {}) if linear else guarded(function, active)
    return function, active_values(function, wrt, outputs) if guards else active, guards


def _needs_expanding(stmt: Stmt, active: set[Node]) -> bool:
    return isinstance(stmt.op, Scan | Write) and stmt.op.combine not in (None, "add") and stmt in active


def _rebuilt(b: Builder, block: Block, active: set[Node], names: Renaming) -> Block:
    with b.nested() as stmts:
        for stmt in block.stmts:
            operands = [names.get(x, x) for x in stmt.operands]
            regions = stmt.regions
            if isinstance(stmt.op, If | Loop):
                regions = tuple(_rebuilt(b, region, active, names) for region in regions)
            b.at, b.derived = stmt.at, stmt.derived
            if not _needs_expanding(stmt, active):
                names.update(zip(stmt.results, b.emit(stmt.op, *operands, regions=regions)))
            elif isinstance(stmt.op, Scan):
                names[stmt.results[0]] = _recurrence(b, stmt.op, *operands)
            elif isinstance(stmt.op, Write):
                names[stmt.results[0]] = _combined_write(b, stmt.op, *operands)
    return Block(block.params, tuple(stmts), tuple(names.get(x, x) for x in block.results))


def _recurrence(b: Builder, op: Scan, x: Value) -> Value:
    """A loop has no division to fail at the zeros of a running product."""
    shape, axis = x.type.shape, op.axis

    def layer(at: Coordinate) -> Window:
        steps = [at if k == axis else along(k - (k > axis)) for k in range(len(shape))]
        return Window.of(shape[:axis] + shape[axis + 1 :], steps)

    def step(i: Value, out: Value, running: Value, ties: Value) -> list[Value]:
        following = layer(Coordinate(1, indexed=True))
        old, new, count = Term(b, running), Term(b, b.read(x, following, i)), Term(b, ties)
        result = call(op.combine, old, new)
        if op.combine != "multiply":  # a running mean of the entries that tie, so that they share equally
            tied = old.equals(new) & (abs(old) < np.inf)
            count = where(tied, count + 1, where(result.equals(old), count, 1))
            result = where(tied, old - (old - new) / count, result)
        return [b.write(out, following, result.value, i), result.value, count.value]

    first = b.read(x, layer(Coordinate()))
    out = b.write(Const(x.type, 0), layer(Coordinate()), first)
    return b.loop(shape[axis] - 1, [out, first, Const(first.type, 1)], step)[1]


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
    size, positions = math.prod(shape), []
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

"""Computes with the pieces of a concatenation where they lie, so that a shift costs no copy.

    y = f(np.roll(x, 1), z)        becomes        y[:1] = f(x[-1:], z[:1])
                                                  y[1:] = f(x[:-1], z[1:])

Only vectors are cut. A grid's rows are copied while they are in the cache, and it would have many pieces.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from ..ir.builder import Builder
from ..ir.dataflow import Graph, Node, upstream
from ..ir.elementwise import Cast, Elementwise, Select
from ..ir.ops import Write
from ..ir.program import Block, Const, Stmt, Value
from ..ir.renaming import Renaming
from ..ir.window import Window, block, corner_of
from .inlining import replaced
from .simplify.dead_code import drop_dead_code
from .views import are_scalars

_SHORTEST = 1024  # entries; the ends take longer to compile than shorter vectors could repay
_MOST_PIECES = 3
_MOST_STATEMENTS = 100  # each is compiled once for each piece


class _Plan(NamedTuple):
    spans: list[range]
    is_kept: bool  # its result is needed whole, so the pieces are put together


def in_pieces(function: Block) -> Block:
    plans = _plans(function)
    if not plans:
        return function
    pieces: dict[Value, dict[range, Value]] = {}
    cuts = {x: plan.spans for stmt, plan in plans.items() if _is_entrywise(stmt) for x in stmt.operands}
    cuts.update((stmt.results[0], plan.spans) for stmt, plan in plans.items())

    def replacement(b: Builder, stmt: Stmt, names: Renaming) -> list[Value] | None:
        def piece(x: Value, span: range) -> Value:
            return pieces[x][span] if x in pieces else b.read(names[x], _window(span))

        op, operands = stmt.op, stmt.operands
        if stmt not in plans:
            if not (isinstance(op, Write) and _takes_whole(stmt) and operands[1] in cuts):
                return None
            base, _, *indices = names.all(operands)
            return [_written(b, base, op, {at: piece(operands[1], at) for at in cuts[operands[1]]}, indices)]
        (y,), (spans, is_kept) = stmt.results, plans[stmt]
        parts = {}
        for span in spans:
            if not isinstance(op, Write):
                parts[span] = b.one(op, *(piece(x, span) for x in operands))
            elif span.start not in (written := _span(stmt)):
                parts[span] = piece(operands[0], span)
            else:
                new = b.read(names[operands[1]], block((len(span),), [span.start - written.start]))
                parts[span] = b.apply(op.combine, piece(operands[0], span), new) if op.combine else new
        if not is_kept:
            pieces[y] = parts
        return [_written(b, Const(y.type, 0), Write(Window.whole(y.type.shape)), parts, ())]

    return drop_dead_code(replaced(function, replacement))


def _window(span: range) -> Window:
    return block((len(span),), [span.start])


def _written(
    b: Builder, base: Value, op: Write, parts: dict[range, Value], indices: Sequence[Value]
) -> Value:
    for span, part in parts.items():
        base = b.write(base, op.window.then(_window(span)), part, *indices, combine=op.combine)
    return base


def _is_long(stmt: Stmt) -> bool:
    shape = stmt.results[0].type.shape
    return len(shape) == 1 and stmt.is_static and shape[0] >= _SHORTEST


def _is_entrywise(stmt: Stmt) -> bool:
    return isinstance(stmt.op, Elementwise | Select | Cast) and _is_long(stmt)


def _span(stmt: Stmt) -> range:
    """The entries of a long vector that a statement writes, if they are adjacent."""
    corner = isinstance(stmt.op, Write) and _is_long(stmt) and corner_of(stmt.op.window)
    return range(corner[0], corner[0] + stmt.operands[1].type.size) if corner else range(0)


def _takes_whole(stmt: Stmt) -> bool:
    """Whether it is a write, as to a tape, that can take its update piece by piece."""
    is_write = isinstance(stmt.op, Write) and stmt.is_static and are_scalars(stmt.operands[2:])
    return is_write and stmt.operands[0] is not stmt.operands[1] and stmt.op.window.is_injective  # type: ignore[attr-defined]


def _plans(body: Block) -> dict[Stmt, _Plan]:
    plans: dict[Stmt, _Plan] = {}
    for region in (region for stmt in body.stmts for region in stmt.regions):
        plans.update(_plans(region))
    copies = [
        stmt for stmt in body.stmts if (span := _span(stmt)) and 2 * len(span) > stmt.results[0].type.size
    ]
    if not copies:
        return plans
    cut, whole = list[Stmt](), set[Value](body.results)
    computed = {stmt.results[0] for stmt in body.stmts if _is_entrywise(stmt)}
    for stmt in reversed(body.stmts):  # a write to an array that has to exist anyway is best done in place
        if _is_entrywise(stmt):
            cut.append(stmt)
        elif _span(stmt) and (stmt.results[0] not in whole or stmt.operands[0] in computed):
            cut.append(stmt)
            whole.add(stmt.operands[1])
        else:
            whole.update(x for x in stmt.reads if not (_takes_whole(stmt) and x is stmt.operands[1]))
    links, seen = _links(cut), set()
    for copy in copies:
        if copy in links and copy not in seen:
            group = [stmt for stmt in upstream(links, [copy]) if isinstance(stmt, Stmt)]
            seen.update(group)
            ends = {end for span in map(_span, group) for end in (span.start, span.stop)}
            spans = [range(*pair) for pair in pairwise(sorted(ends | {0, copy.results[0].type.size}))]
            if (
                1 < len(spans) <= _MOST_PIECES
                and len(group) <= _MOST_STATEMENTS
                and any(map(_is_entrywise, group))
            ):
                plans.update((stmt, _Plan(spans, stmt.results[0] in whole)) for stmt in group)
    return plans


def _links(stmts: Sequence[Stmt]) -> Graph:
    """Between the statements that hand each other entries at the same positions, both ways."""
    sources: dict[Value, Stmt] = {stmt.results[0]: stmt for stmt in stmts}
    links: defaultdict[Node, list[Stmt]] = defaultdict(list)
    for stmt in stmts:
        for x in stmt.operands[: 1 if isinstance(stmt.op, Write) else None]:
            if x in sources:
                links[stmt].append(sources[x])
                links[sources[x]].append(stmt)
    return {**links}

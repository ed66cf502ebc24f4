"""Turns the adjoint of a stencil, which adds one array at several shifts, back into a stencil.

    x[:-2] += g; x[1:-1] += 2 * g; x[2:] += g        becomes        p = g with two zeros on each side
                                                                    x += p[2:] + 2 * p[1:-1] + p[:-2]

That is one pass in place of three, and it fuses with whatever reads x.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ..base.types import Shape, Type
from ..ir.builder import Builder
from ..ir.elementwise import Elementwise
from ..ir.ops import Write
from ..ir.program import Block, Const, Stmt, Value, number_in
from ..ir.renaming import Renaming
from ..ir.window import block, border_of, corner_of
from .inlining import replaced
from .simplify.dead_code import drop_dead_code

_SMALLEST = 1024  # entries; the border takes longer to compile than smaller arrays could repay
_MOST_PADDING = 1.5  # times the entries


class _Term(NamedTuple):
    """`factor * root`, added from `corner` on."""

    root: Value
    factor: float
    corner: tuple[int, ...]


def with_stencils(function: Block) -> Block:
    groups = _groups(function)
    if not groups:
        return function

    def replacement(b: Builder, stmt: Stmt, names: Renaming) -> list[Value] | None:
        if stmt not in groups:
            return None
        base = names[stmt.operands[0]]
        return [_added(b, base, groups[stmt], names) if groups[stmt] else base]

    return drop_dead_code(replaced(function, replacement))


def _groups(body: Block) -> dict[Stmt, list[_Term]]:
    """The terms with one root in a chain of writes, under the first of their writes. The others get none."""
    found: dict[Stmt, list[_Term]] = {}
    for region in (region for stmt in body.stmts for region in stmt.regions):
        found.update(_groups(region))
    corners = {stmt: corner for stmt in body.stmts if (corner := _corner(stmt))}
    if len(corners) < 2:
        return found
    sources: dict[Value, Stmt] = {y: stmt for stmt in body.stmts for y in stmt.results}
    uses = Counter([*body.results, *(x for stmt in body.stmts for x in stmt.reads)])
    chains: dict[Value, Stmt] = {}  # the write that each value's chain began with
    members: defaultdict[tuple[Stmt, Value], dict[Stmt, _Term]] = defaultdict(dict)
    for stmt, corner in corners.items():
        base, update = stmt.operands
        chain = chains[stmt.results[0]] = chains.get(base, stmt) if uses[base] == 1 else stmt
        root, factor = _scaled(update, sources)
        members[chain, root][stmt] = _Term(root, factor, corner)
    for terms in members.values():
        first, padded = next(iter(terms)), _padded_shape(next(iter(terms)), list(terms.values()))
        is_fresh = number_in(first.operands[0]) == 0  # otherwise adding to it is a pass too
        if len(terms) >= 3 - is_fresh and math.prod(padded) <= _MOST_PADDING * first.operands[1].type.size:
            found.update({stmt: list(terms.values()) if stmt is first else [] for stmt in terms})
    return found


def _corner(stmt: Stmt) -> tuple[int, ...] | None:
    """Where a derived statement adds a large block."""
    if not (isinstance(stmt.op, Write) and stmt.derived and stmt.is_static and len(stmt.operands) == 2):
        return None
    (base, update), window = stmt.operands, stmt.op.window
    adds = stmt.op.combine == "add" or (not stmt.op.combine and number_in(base) == 0)
    is_large = update.type.size >= _SMALLEST and update.type.is_float and not base.type.is_growing
    return corner_of(window) if adds and is_large else None


def _scaled(x: Value, sources: dict[Value, Stmt]) -> tuple[Value, float]:
    """A finite factor leaves the zeros of the border zero."""
    stmt = sources.get(x)
    if stmt and stmt.derived and stmt.op == Elementwise("negative"):
        return stmt.operands[0], -1.0
    factor = (
        number_in(stmt.operands[1]) if stmt and stmt.derived and stmt.op == Elementwise("multiply") else None
    )
    return (stmt.operands[0], factor) if stmt and factor and math.isfinite(factor) else (x, 1.0)


def _padded_shape(write: Stmt, terms: Sequence[_Term]) -> Shape:
    return _widened(write.results[0].type.shape, terms)


def _widened(shape: Shape, terms: Sequence[_Term]) -> Shape:
    return tuple(n + max(starts) - min(starts) for n, *starts in zip(shape, *(x.corner for x in terms)))


def _added(b: Builder, base: Value, terms: Sequence[_Term], names: Renaming) -> Value:
    root, (dtype, shape) = names[terms[0].root], base.type
    margin = [max(starts) for starts in zip(*(term.corner for term in terms))]
    whole = _widened(shape, terms)
    padded = b.write(Const(Type(dtype, whole), 0), block(root.type.shape, margin), root)
    for side in border_of(root.type.shape, margin, whole):  # so that nothing clears the inside
        padded = b.write(padded, side, Const(Type(dtype, side.shape), 0))
    total = None if number_in(base) == 0 else base
    for _, factor, corner in terms:
        part = b.read(padded, block(shape, [m - start for m, start in zip(margin, corner)]))
        part = part if factor == 1 else b.apply("multiply", part, factor)
        total = b.apply("add", total, part) if total else part
    assert total is not None
    return total

"""Moves a gather of a few rows up through the work that made them, so that the others are never computed.

    tanh(mesh @ w)[picks]        becomes        tanh(mesh[picks] @ w)

Before differentiation, this keeps the adjoints as small as well.
"""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...base.types import Shape, Type
from ...ir.builder import Builder
from ...ir.elementwise import Cast, Elementwise, Select
from ...ir.ops import Contract, Read, Reduce
from ...ir.program import Block, Const, Stmt, Value
from ...ir.renaming import Renaming
from ...ir.window import Coordinate, Window, along
from ..inlining import replaced
from ..views import other_axes

_FEWEST_DROPPED = 64  # rows
_DROPPED_PER_KEPT = 1


class _Gather(NamedTuple):
    axis: int  # of the base
    moving: list[int]  # the axes of the window along which the index varies
    stmts: dict[Stmt, int]  # those that nothing else needs, last first, each with that axis of its result


def narrowed(function: Block) -> Block:
    """The very same block if there is nothing to gain. It leaves dead code behind."""
    gathers = _gathers(function, {})
    if not gathers:
        return function

    def replacement(b: Builder, stmt: Stmt, names: Renaming) -> list[Value] | None:
        return [_narrow(b, stmt, gathers[stmt], names)] if stmt in gathers else None

    return replaced(function, replacement)


def _gathers(block: Block, views: dict[Value, Stmt]) -> dict[Stmt, _Gather]:
    found, places, uses = {}, dict[Value, int](), None
    for place, stmt in enumerate(block.stmts):
        for region in stmt.regions:
            found.update(_gathers(region, views))
        if len(stmt.results) != 1 or stmt.regions:
            continue
        places[stmt.results[0]] = place
        if not isinstance(stmt.op, Read):
            continue
        views[stmt.results[0]] = stmt
        if len(stmt.operands) == 2 and stmt.operands[0] in places and stmt.is_static:
            window, (base, index) = stmt.op.window, stmt.operands
            axis = next(k for k, c in enumerate(window.coordinates) if c.indexed)
            moving = _moving_axes(index, views)
            kept, is_plain = (
                _count(window.shape, moving),
                window.coordinates[axis] == Coordinate(indexed=True),
            )
            if (
                is_plain
                and base.type.shape[axis] - kept >= max(_DROPPED_PER_KEPT * kept, _FEWEST_DROPPED)
                and kept
            ):
                uses = uses or Counter([*block.results, *(x for s in block.stmts for x in s.reads)])
                if stmts := _feeding(block, places, uses, base, axis):
                    found[stmt] = _Gather(axis, moving, stmts)
    return found


def _count(shape: Shape, axes: Sequence[int]) -> int:
    return int(math.prod(shape[axis] for axis in axes))


def _moving_axes(index: Value, views: dict[Value, Stmt]) -> list[int]:
    axes = range(index.type.rank)
    if isinstance(index, Const):
        return [k for k in axes if np.diff(index.array, axis=k).any()]
    view = views.get(index)
    is_view = view and len(view.operands) == 1
    return other_axes(len(axes), view.op.window.still_axes if is_view else ())  # type: ignore[union-attr]


def _feeding(
    block: Block, places: dict[Value, int], uses: Counter[Value], base: Value, axis: int
) -> dict[Stmt, int]:
    wanted: dict[Value, list[int]] = {base: [axis]}  # by each of the statements found so far
    found, pending = {}, [-places[base]]
    while pending:
        stmt = block.stmts[-heapq.heappop(pending)]
        axes = wanted[stmt.results[0]]
        is_ours = len(axes) == uses[stmt.results[0]] and len(set(axes)) == 1
        if is_ours and (sources := _operand_axes(stmt, axes[0])) is not None:
            found[stmt] = axes[0]
            for x, k in set(zip(stmt.operands, sources)):
                if x in places:
                    if x not in wanted:
                        heapq.heappush(pending, -places[x])
                    wanted.setdefault(x, []).append(-1 if k is None else k)
    return found if any(not isinstance(stmt.op, Read) for stmt in found) else {}


def _operand_axes(stmt: Stmt, axis: int) -> Sequence[int | None] | None:
    """The axis of each operand that runs along this one of the result. None if its rows are not apart."""
    if axis < 0 or not stmt.is_static or stmt.has_effect:
        return None
    match stmt.op:
        case Elementwise() | Select() | Cast():
            return [axis] * len(stmt.operands)
        case Reduce(_, axes):
            return [other_axes(stmt.operands[0].type.rank, axes)[axis]]
        case Contract(left, right, out):
            return [labels.index(out[axis]) if out[axis] in labels else None for labels in (left, right)]
        case Read(window) if len(stmt.operands) == 1 and not stmt.operands[0].type.is_growing:
            followers = [k for k, c in enumerate(window.coordinates) if axis in dict(c.steps)]
            if [window.coordinates[k] for k in followers] in ([], [along(axis)]):
                return followers or [None]
    return None


def _narrow(b: Builder, gather: Stmt, plan: _Gather, names: Renaming) -> Value:
    assert isinstance(gather.op, Read)
    window, (base, index) = gather.op.window, gather.operands
    shape = tuple(window.shape[k] for k in plan.moving)
    corners = [
        along(plan.moving.index(k)) if k in plan.moving else Coordinate() for k in range(index.type.rank)
    ]
    count, narrow = math.prod(shape), dict[Value, Value]()
    rows = b.reshape(b.read(names[index], Window.of(shape, corners)), (count,))

    def fewer(whole: Shape, axis: int) -> Shape:
        return (*whole[:axis], count, *whole[axis + 1 :])

    def picked(x: Value, axis: int | None) -> Value:
        if axis is None or x in narrow:
            return narrow.get(x) or names[x]
        type = Type(x.type.dtype, fewer(x.type.shape, axis))
        steps = [Coordinate(indexed=True) if k == axis else along(k) for k in range(type.rank)]
        return b.read(names[x], Window.of(type.shape, steps), b.broadcast(rows, type.shape, [axis]))

    for stmt, axis in reversed(plan.stmts.items()):
        b.at, b.derived, op = stmt.at, stmt.derived, stmt.op
        operands = map(picked, stmt.operands, _operand_axes(stmt, axis) or ())
        if isinstance(op, Read):
            op = Read(Window.of(fewer(op.window.shape, axis), op.window.coordinates))
        narrow[stmt.results[0]] = b.one(op, *operands)
    b.at, b.derived = gather.at, gather.derived
    place = Coordinate(
        0, tuple((k, _count(window.shape, plan.moving[n + 1 :])) for n, k in enumerate(plan.moving))
    )
    coordinates = [place if k == plan.axis else c for k, c in enumerate(window.coordinates)]
    return b.read(narrow[base], Window.of(window.shape, coordinates))

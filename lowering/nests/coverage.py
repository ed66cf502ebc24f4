"""Finds arrays that are overwritten whole before anything reads them, so that they need no first value.

These are the pieces of a concatenation, and the rows that a loop fills one per trip.
"""

from __future__ import annotations

import math
from collections import defaultdict

from ...base.types import Length
from ...ir.dataflow import carries_of
from ...ir.ops import Loop, Write
from ...ir.program import Block, Stmt, Value, Var, number_in
from ...ir.window import Window

_MOST_PIECES = 64  # each piece is compared with all before it


def fully_written(block: Block) -> defaultdict[Stmt, set[int]]:
    """For each statement, the positions of such arrays among its operands."""
    found: defaultdict[Stmt, set[int]] = defaultdict(set)
    users = _users(block)
    for stmt in block.stmts:
        if isinstance(stmt.op, Write) and number_in(stmt.operands[0]) is not None and _tiles(stmt, users):
            found[stmt].add(0)
        elif isinstance(stmt.op, Loop) and not stmt.op.stoppable:
            (body,) = stmt.regions
            inner = _users(body)
            for position, carry in enumerate(carries_of(stmt), 1):
                write = _next_write(carry.param, inner)
                if (
                    write
                    and _fills_slices(write, stmt.operands[0])
                    and (write.operands[2], write.results[0], inner[carry.end])
                    == (body.params[0], carry.end, [None])
                ):
                    found[stmt].add(position)
    return found


def _fills_slices(write: Stmt, count: Value) -> bool:
    """Whether this is `x[..., i, ...] = update` along an axis of extent `count`."""
    shape, extent = write.results[0].type.shape, Length(count) if isinstance(count, Var) else number_in(count)
    return any(n == extent and write.op == Write(Window.row(shape, axis)) for axis, n in enumerate(shape))


def _users(block: Block) -> defaultdict[Value, list[Stmt | None]]:
    users: defaultdict[Value, list[Stmt | None]] = defaultdict(list)
    for stmt in block.stmts:
        for var in stmt.reads:
            users[var].append(stmt)
    for result in block.results:
        users[result].append(None)
    return users


def _next_write(array: Value, users: defaultdict[Value, list[Stmt | None]]) -> Stmt | None:
    """The Write into an array, if nothing else uses it."""
    user = users[array][0] if len(users[array]) == 1 else None
    return user if user and isinstance(user.op, Write) and array not in user.operands[1:] else None


def _tiles(first: Stmt, users: defaultdict[Value, list[Stmt | None]]) -> bool:
    """Whether a chain of writes covers the array with disjoint boxes."""
    boxes: list[list[range]] = []
    stmt: Stmt | None = first
    while stmt and isinstance(stmt.op, Write) and stmt.is_static and len(boxes) < _MOST_PIECES:
        window = stmt.op.window
        if stmt.op.combine or any(
            c.indexed or [step for _, step in c.steps] not in ([], [1]) for c in window.coordinates
        ):
            return False
        box = [
            range(c.start, c.start + (window.shape[c.steps[0][0]] if c.steps else 1))
            for c in window.coordinates
        ]
        overlaps = any(
            all(a.start < b.stop and b.start < a.stop for a, b in zip(box, other)) for other in boxes
        )
        if overlaps or not window.is_injective or math.prod(map(len, box)) != math.prod(window.shape):
            return False
        boxes.append(box)
        if sum(math.prod(map(len, box)) for box in boxes) == first.results[0].type.size:
            return True
        stmt = _next_write(stmt.results[0], users)
    return False

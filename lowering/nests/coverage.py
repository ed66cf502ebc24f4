"""Finds arrays that are overwritten whole before anything reads them, so that they need no first value.

These are the pieces of a concatenation, and the rows or entries that loops fill one per trip.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from functools import cache

from ...base.types import Extent, Length
from ...ir.dataflow import carries_of
from ...ir.ops import Loop, Write
from ...ir.program import Block, Stmt, Value, Var, number_in
from ...ir.window import Coordinate, Window, along

_MOST_PIECES = 64  # each piece is compared with all before it


def fully_written(block: Block) -> defaultdict[Stmt, set[int]]:
    """For each statement, the positions of such arrays among its operands."""
    found: defaultdict[Stmt, set[int]] = defaultdict(set)
    users = _users(block)
    for stmt in block.stmts:
        if isinstance(stmt.op, Write) and number_in(stmt.operands[0]) is not None and _tiles(stmt, users):
            found[stmt].add(0)
        elif stmt.regions and stmt.op == Loop():
            found[stmt] = _filled(stmt, {})
    return found


def _filled(loop: Stmt, outer: dict[Value, Extent]) -> set[int]:
    """The carries that get one slice in each trip of a nest. `outer` has the counts of the loops so far."""
    (body,), count, found = loop.regions, loop.operands[0], set()
    counts = outer | {body.params[0]: Length(count) if isinstance(count, Var) else number_in(count)}
    users, inside = _users(body), cache(lambda inner: _filled(inner, counts))
    for position, carry in enumerate(carries_of(loop), 1):
        user = users[carry.param][0] if len(users[carry.param]) == 1 else None
        if not (user and carry.end in user.results and users[carry.end] == [None]):
            continue
        k = user.results.index(carry.end)
        if user.regions:
            uses = [*user.operands, *user.regions[0].captures].count(carry.param)
            fills = user.op == Loop() and uses == 1 and user.operands[k] is carry.param and k in inside(user)
        else:
            fills = _next_write(carry.param, users) is user and _fills_slices(user, counts)
        found.update([position] * fills)
    return found


def _fills_slices(write: Stmt, counts: dict[Value, Extent]) -> bool:
    """Whether this is `x[i, ..., j] = update`, with each counter along an axis as long as its count."""
    assert isinstance(write.op, Write)
    shape, coordinates, indices = write.results[0].type.shape, write.op.window.coordinates, write.operands[2:]
    picked = [n for n, c in zip(shape, coordinates) if c.indexed]
    rest, axes = [n for n, c in zip(shape, coordinates) if not c.indexed], itertools.count()
    window = Window.of(
        rest, [Coordinate(indexed=True) if c.indexed else along(next(axes)) for c in coordinates]
    )
    return len(indices) == len(counts) and dict(zip(indices, picked)) == counts and write.op == Write(window)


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

"""Lowers If and Loop. An array that a region updates keeps its buffer, so no trip or branch copies it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

from ..ir.ops import ENDLESS, If, Loop, Write
from ..ir.program import Block, Stmt, Value, Var, number_in
from ..ir.types import INDEX
from .fusion import fuse
from .loops import MAY_FAIL, Axis, Body, Branch, Buffer, For, Index, Load, Position
from .storage import Lazy, Nest, Storage

# (block, its arguments, the captured variables that nothing reads afterwards) -> its results
LowerBlock: TypeAlias = Callable[[Block, Sequence[Lazy], Collection[Var]], list[Lazy]]


def branch(storage: Storage, stmt: Stmt, leaving: list[Var], lower: LowerBlock) -> list[Lazy]:
    condition = storage.computed(stmt.operands[0]).entry(())
    for var in stmt.reads:
        storage.computed(var)
    reused = {x for region in stmt.regions for x in _overwritten(region)}
    owned = [
        storage.take(var, leaving) for var in leaving if var in reused and storage.can_take(var, leaving)
    ]
    spare = [var for var in leaving if not storage[var].reads.isdisjoint(owned)]
    arms = [_apart(storage, region, (), spare, lower) for region in stmt.regions]
    for var in spare:
        storage.drop(var)
    buffers: list[Buffer] = []
    for var, *ends in zip(stmt.results, *(results for _, results in arms)):
        in_place = (end.buffer for end in ends if end.buffer in owned and end.buffer not in buffers)
        buffers.append(next(in_place, None) or Buffer(*var.type))
    bodies = tuple(_finish(storage, nests, buffers, results) for nests, results in arms)
    storage.add((), Branch(inputs=(condition,), bodies=bodies, at=stmt.at))
    return [Lazy.of(buffer) for buffer in buffers]


def loop(
    storage: Storage, stmt: Stmt, leaving: list[Var], lower: LowerBlock, unread: Collection[int]
) -> list[Lazy]:
    """`unread` has the positions of the operands whose first values do not matter."""
    (body,), count, stoppable = stmt.regions, number_in(stmt.operands[0]), stmt.op == Loop(stoppable=True)
    counted = count is not None and not stoppable
    bound = () if counted else (Load(storage.copy(storage[stmt.operands[0]]), ()),)
    for var in body.captures:
        storage.computed(var)
    carries = []
    for position, value in enumerate(stmt.operands[1:], 1):
        needed = (*body.captures, *stmt.operands[position + 1 :])
        done = [var for var in leaving if var is value and var not in needed]
        carries.append(storage.take(value, done, blank=position in unread))
        for var in done:
            storage.drop(var)
    axis = Axis(max(count, 0) if counted else ENDLESS)
    nests, results = _apart(storage, body, [_trip(axis, 0), *map(Lazy.of, carries)], (), lower)
    if counted:
        storage.add((), For(axis=axis, bodies=(_finish(storage, nests, carries, results),), at=stmt.at))
        return [Lazy.filled(INDEX, axis.extent), *map(Lazy.of, carries)]
    tally = storage.copy(Lazy.filled(INDEX, 0))
    inner = _finish(storage, nests, [*carries, tally], [*results, _trip(axis, 1)])
    inputs = bound + ((Load(carries[0], ()),) if stoppable else ())
    storage.add(
        (), For(axis=axis, inputs=inputs, outputs=MAY_FAIL, combine="fail", bodies=(inner,), at=stmt.at)
    )
    return [Lazy.of(buffer) for buffer in (tally, *carries)]


def _trip(axis: Axis, offset: int) -> Lazy:
    return Lazy(INDEX, lambda at: Position(Index(Index.of(axis).terms, offset)))


def _apart(
    storage: Storage, block: Block, arguments: Sequence[Lazy], spare: Sequence[Var], lower: LowerBlock
) -> tuple[list[Nest], list[Lazy]]:
    """A region's nests and results. The live values are left as they were."""
    before = {var: storage[var] for var in spare}
    outer = storage.nests, storage.kept, storage.at
    storage.nests, storage.kept = [], storage.live.keys() - spare
    lowered = storage.nests, lower(block, arguments, spare)
    storage.nests, storage.kept, storage.at = outer
    for var, lazy in before.items():
        storage.bind(var, lazy)
    return lowered


def _finish(storage: Storage, nests: list[Nest], buffers: Sequence[Buffer], results: Sequence[Lazy]) -> Body:
    """A region's loops, ending with its results in `buffers`."""
    outer, storage.nests = storage.nests, nests
    storage.assign(buffers, results)
    storage.nests = outer
    return fuse(nests)


def _overwritten(block: Block) -> set[Value]:
    """The values whose buffers a region would like to take over."""
    found = set(block.results)
    for stmt in block.stmts:
        if isinstance(stmt.op, Write | Loop):
            found.update(stmt.operands[:1] if isinstance(stmt.op, Write) else stmt.operands[1:])
        elif isinstance(stmt.op, If):
            found.update(*map(_overwritten, stmt.regions))
    return found

"""Lowers If and Loop. An array that a region updates keeps its buffer, so no trip or branch copies it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TypeAlias

from ...base.types import INDEX, INT64, Length
from ...ir.elementwise import Elementwise
from ...ir.ops import ENDLESS, CoreOp, If, Loop, Rerun, Write
from ...ir.program import Blank, Block, Stmt, Value, Var, number_in
from ..abi import as_callback
from ..dependence import sharing
from ..entries import Apply, Axis, Buffer, Index, Literal, Load, Position, loads_in, typical, whole
from ..loops import MAY_FAIL, READ, Body, Branch, ExternalCall, For, Rewrite, Step, Store, store
from .fusion import FEW_STREAMS, STAYS_CACHED, fuse
from .storage import Lazy, Nest, Storage

# (block, its arguments, the captured variables that nothing reads afterwards) -> its results
LowerBlock: TypeAlias = Callable[[Block, Sequence[Lazy], Collection[Var]], list[Lazy]]

_SMALLEST_BATCH = 64
_FEW_ENTRIES = 8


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
        buffers.append(next(in_place, None) or Buffer(*storage.type(var)))
    bodies = tuple(_finish(storage, nests, buffers, results) for nests, results in arms)
    storage.add((), Branch(inputs=(condition,), bodies=bodies, at=stmt.at))
    return [Lazy.of(buffer) for buffer in buffers]


def rerun(storage: Storage, stmt: Stmt, op: Rerun, leaving: list[Var]) -> list[Lazy]:
    """A callback that overwrites the attempt, which is otherwise left where it is."""
    failed, attempt, arguments = (
        stmt.operands[0],
        stmt.operands[1 : 1 + op.count],
        stmt.operands[1 + op.count :],
    )
    condition, inputs = storage.computed(failed).entry(()), [storage.stored(x) for x in arguments]
    outputs: list[Buffer] = []
    for x in attempt:
        is_free = storage[x].buffer not in inputs + outputs
        outputs.append(storage.take(x, leaving if is_free else ()))
    call = callback(storage, as_callback(stmt), inputs, outputs, rare=True)
    storage.add((), Branch(inputs=(condition,), bodies=((call,), ()), at=stmt.at))
    return [Lazy.of(buffer) for buffer in outputs]


def callback(
    storage: Storage, stmt: Stmt, inputs: list[Buffer], outputs: list[Buffer], rare: bool = False
) -> Step:
    for buffer in inputs + outputs:
        buffer.pinned |= buffer.slot is None
    given = (*map(whole, inputs), *(storage.counts[length].of for length in stmt.lengths))
    return ExternalCall(
        inputs=given, outputs=(*map(whole, outputs), *MAY_FAIL), callee=stmt, rare=rare, at=stmt.at
    )


def loop(
    storage: Storage, stmt: Stmt, leaving: list[Var], lower: LowerBlock, unread: Collection[int]
) -> list[Lazy]:
    """`unread` has the positions of the operands whose first values do not matter."""
    (body,), count, stoppable = stmt.regions, stmt.operands[0], stmt.op == Loop(stoppable=True)
    if isinstance(count, Var) or stoppable:
        axis = Axis(Length(storage.count(storage[count], count, stoppable), ENDLESS))
    else:
        axis = Axis(max(number_in(count), 0))
    whole_arrays = {x for inner in body.stmts if isinstance(inner.op, CoreOp) for x in inner.operands}
    for var in body.captures:
        (storage.stored if var in whole_arrays and var not in storage.kept else storage.computed)(var)
    carries = []
    for position, value in enumerate(stmt.operands[1:], 1):
        needed = (*body.captures, *stmt.operands[position + 1 :])
        done = [var for var in leaving if var is value and var not in needed]
        carries.append(storage.take(value, done, blank=position in unread or isinstance(value, Blank)))
        for var in done:
            storage.drop(var)
    outer = storage.in_loop, storage.carries
    storage.in_loop, storage.carries = True, storage.carries.union(carries)
    nests, results = _apart(storage, body, [_trip(axis, 0), *map(Lazy.of, carries)], (), lower)
    storage.in_loop, storage.carries = outer
    if not stoppable:
        inner = _finish(storage, nests, carries, results)
        steps = For(axis=axis, inputs=axis.counts, bodies=(inner,), at=stmt.at)
        if not _add_row_by_row(storage, steps, carries):
            storage.add((), steps)
        return [_trips_made(axis), *(_final(storage, buffer) for buffer in carries)]
    tally = storage.copy(Lazy.filled(INDEX, 0))
    inner = _finish(storage, nests, [*carries, tally], [*results, _trip(axis, 1)])
    inputs = (*axis.counts, Load(carries[0], ()))
    storage.add(
        (), For(axis=axis, inputs=inputs, outputs=MAY_FAIL, combine="fail", bodies=(inner,), at=stmt.at)
    )
    return [_final(storage, buffer) for buffer in (tally, *carries)]


def _final(storage: Storage, carry: Buffer) -> Lazy:
    """A small carry comes out as a view, so that whoever needs an address copies it.

    As a result or a callback's operand it would otherwise go through memory on every trip. An inner loop's
    stays the buffer that it is, which may be a total of the outer loop.
    """
    fits_registers = carry.is_static and carry.size <= _FEW_ENTRIES and not storage.in_loop
    return replace(Lazy.of(carry), buffer=None) if fits_registers else Lazy.of(carry)


def _add_row_by_row(storage: Storage, steps: For, carries: Sequence[Buffer]) -> bool:
    """If every step treats the rows of a batch apart, each row can take all its steps while it is in cache.

    The batch then is the outer loop, and may fuse with its neighbours, the backward loop among them.
    Each row repeats the scalar work, such as counting time, on copies of its own.
    """
    rest = [step for step in steps.body if not (isinstance(step, Store) and not step.outputs[0].at)]
    batch = _long_loop_first(rest[0]) if len(rest) == 1 else None
    if not batch or _follows_memory(steps, batch, carries):
        return False
    steps = replace(steps, bodies=(tuple(batch if step is rest[0] else step for step in steps.body),))
    row = (Index.of(batch.axis),)
    scalars = [step.outputs[0].buffer for step in steps.body if step is not batch]
    lengths = [*loads_in(batch.inputs), *(n for place, _ in batch.accesses for n in place.buffer.lengths)]
    needs_a_row = batch.inputs and any(buffer in carries for buffer in scalars)
    if needs_a_row or not set(scalars).isdisjoint([*batch.written, *(n.buffer for n in lengths)]):
        return False
    copies = {buffer: Load(Buffer(buffer.dtype, (batch.axis.length,)), row) for buffer in scalars}
    body = [inner for step in steps.body for inner in (batch.body if step is batch else [step])]
    places = {buffer: lambda at, copy=copy: copy for buffer, copy in copies.items()}
    one_row = Rewrite(places=places).step(replace(steps, bodies=(tuple(body),)))
    if not all(
        use.mode == READ or use.slabs
        for use in sharing(one_row.accesses, batch.axis, lambda _: None).values()
    ):
        return False
    carried = [(Load(buffer, ()), copy) for buffer, copy in copies.items() if buffer in carries]
    storage.add([batch.axis], *(store(copy, scalar, at=steps.at) for scalar, copy in carried), one_row)
    for scalar, copy in carried:
        storage.add((), store(scalar, Load(copy.buffer, (Index(),)), at=steps.at))
    return True


def _follows_memory(steps: For, batch: For, carries: Sequence[Buffer]) -> bool:
    """Each step has rows of its own in large arrays, so that no state could stay in the cache."""
    accesses = [x for x in steps.accesses if x.place.buffer in carries]
    places = [place for place, _ in accesses if place.buffer.nbytes > STAYS_CACHED]
    return (
        bool(places)
        and steps.axis.typical > FEW_STREAMS
        and all(abs(x.flat.step(steps.axis)) > abs(x.flat.step(batch.axis)) for x in places)
        and all(use.slabs for use in sharing(accesses, steps.axis, lambda _: None).values())
    )


def _long_loop_first(nest: Step) -> For | None:
    """The nest with a long loop outermost. It may have been inside short ones, as of a Jacobian's rows."""
    if not isinstance(nest, For) or nest.is_stoppable:
        return None
    if typical(nest.axis.length) >= _SMALLEST_BATCH:
        return nest
    inner = _long_loop_first(nest.body[0]) if len(nest.body) == 1 and not nest.inputs else None
    return (
        replace(inner, bodies=((replace(nest, bodies=inner.bodies),),))
        if inner and not inner.inputs
        else None
    )


def _trips_made(axis: Axis) -> Lazy:
    if not axis.counts:
        return Lazy.filled(INDEX, axis.extent)
    made = Apply(Elementwise("maximum"), INT64, (*axis.counts, Literal(INT64, 0)))
    return Lazy(INDEX, lambda at: made, cost=1)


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

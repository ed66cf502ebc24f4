"""From SSA to loops: each statement becomes a lazy value or a nest, and each block's nests are fused."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from ...base.errors import InvalidIR
from ...base.once import cached_property
from ...base.types import FLOAT32, FLOAT64, INT64, Array, Length, Type
from ...ir.elementwise import Cast, Elementwise, Select
from ...ir.foreign import Foreign
from ...ir.ops import (
    Callback,
    Check,
    Contract,
    CoreOp,
    If,
    Iota,
    Loop,
    Read,
    Reduce,
    Rerun,
    Reshape,
    Scan,
    Write,
    identity,
    is_accumulation,
)
from ...ir.packing import Pack
from ...ir.program import Block, Op, Stmt, Value, Var, lengths_of, number_in
from ...ir.window import Window, border_of, corner_of
from ..abi import with_lengths
from ..entries import (
    Apply,
    Buffer,
    Coordinates,
    Count,
    Expr,
    Index,
    Literal,
    Load,
    Position,
    axes_for,
    coordinates,
    count_of,
    typical_size,
    whole,
)
from ..loops import MAY_FAIL, Body, ExternalCall, Fail, Reserve, may_fail, store
from ..routine import Routine, end_to_end
from .bands import banded
from .coverage import fully_written
from .fusion import fuse
from .products import contract
from .regions import branch, callback, loop, rerun
from .reshapes import reshape
from .storage import TYPICAL, Lazy, Storage, clashes

_DEEPEST = 24  # bounds the recursion of everything that walks an expression
_WORTH_RECOMPUTING = 4  # the cost per entry below which a large shared value is not stored
_FITS_CACHE = 16384  # bytes
_LARGE = 1024  # entries
_MOST_OF_IT = 0.8
_LONG_SUM = 1024  # float32 sums of more terms are kept in float64, which beats pairwise summation


Chooser: TypeAlias = Callable[[CoreOp, Sequence[Type]], Routine | None]


def to_loops(
    function: Block, routine_for: Chooser, in_place: Mapping[int, int] | None = None
) -> tuple[Body, tuple[Array, ...]]:
    """The fused loops of a function, and the constant arrays that they read. For `in_place`, see abi.py."""
    function, in_place = with_lengths(function), in_place or {}
    storage = Storage(function)
    given = {x: Lazy.of(Buffer(*x.type, slot=k, read_only=True)) for k, x in enumerate(function.params)}
    storage.counts.update((n, Count(given[n].entry(()), TYPICAL)) for n in lengths_of(function.params))
    params = [
        lazy if x.type.is_static else Lazy.of(Buffer(*storage.type(x), slot=k, read_only=True))
        for k, (x, lazy) in enumerate(given.items())
    ]
    targets = [buffer for k in in_place.values() if (buffer := params[k].buffer)]
    for buffer in targets:
        buffer.read_only, buffer.is_argument = False, True
    results = _BlockLowerer(storage, routine_for, function).lower(params, ())
    for k, result in enumerate(results):
        if k in in_place:
            continue
        if result.buffer and result.buffer.slot is None:
            result.buffer.slot = len(params) + k
        else:
            storage.copy(result, Buffer(*result.type, slot=len(params) + k))
    storage.assign(targets, [results[k] for k in in_place])
    nests = storage.nests
    risky = [k + 1 for k, nest in enumerate(nests) if in_place and any(map(may_fail, nest.steps))]
    safe = max(risky, default=0)  # no loop may hold both a check and a write to an argument
    return banded(fuse(nests[:safe]) + fuse(nests[safe:])), storage.constant_data


class _BlockLowerer:
    def __init__(self, storage: Storage, routine_for: Chooser, block: Block) -> None:
        self.storage, self.routine_for, self.block = storage, routine_for, block
        self.uses: Counter[Value] = Counter(block.results)
        for stmt in block.stmts:
            self.uses.update([*stmt.operands, *(var for region in stmt.regions for var in region.captures)])
        self.unread = fully_written(block)

    def lower(self, arguments: Sequence[Lazy], spare: Collection[Var]) -> list[Lazy]:
        """The block's results. `spare` lists the captured variables that nothing reads afterwards."""
        storage, block = self.storage, self.block
        for param, argument in zip(block.params, arguments):
            self.define(param, argument)
        for var in spare:
            if not self.uses[var]:
                storage.drop(var)
        for stmt, last_uses in zip(block.stmts, block.last_uses):
            storage.at = stmt.at
            leaving = [var for var in last_uses if var not in storage.kept]
            results = self.statement(stmt, leaving)
            for var in leaving:
                storage.drop(var)
            for var, result in zip(stmt.results, results, strict=True):
                self.define(var, result)
        results = [storage[result] for result in block.results]
        for value in block.results:
            if isinstance(value, Var) and value not in storage.kept:
                storage.drop(value)
        return results

    def define(self, var: Var, lazy: Lazy) -> None:
        """Keep a value lazy if it has one reader, or if computing it again beats storing it."""
        if var in self.storage.lengths and var not in self.storage.counts:
            lazy = Lazy.of(self.storage.copy(lazy)) if lazy.cost else lazy
            self.storage.counts[var] = self.storage.count(lazy, var)
        elif not self.uses[var]:
            return
        nbytes = typical_size(lazy.type.shape) * var.type.dtype.itemsize
        recompute = (
            lazy.cost <= _WORTH_RECOMPUTING
            and nbytes > _FITS_CACHE
            and sum(buffer.nbytes for buffer in lazy.reads if buffer.slot is None) < nbytes
            and var not in self.block.results
        )
        if lazy.depth > _DEEPEST or (lazy.cost and self.uses[var] > 1 and not recompute):
            lazy = Lazy.of(self.storage.copy(lazy))
        self.storage.bind(var, lazy)

    def statement(self, stmt: Stmt, leaving: list[Var]) -> Sequence[Lazy]:
        op, operands = stmt.op if stmt.is_static else stmt.op.resized(self.storage.shape), stmt.operands
        match op:
            case Foreign() if not op.addresses():
                return self.called_back(stmt, op)
            case Elementwise(name) if (total := self.running_total(stmt, leaving)) is not None:
                buffer, axes = (
                    self.storage.take(operands[total], leaving),
                    axes_for(self.storage.type(operands[0]).shape),
                )
                self.storage.put(
                    axes, Load(buffer, coordinates(axes)), self.storage[operands[1 - total]], name
                )
                return [Lazy.of(buffer)]
            case Elementwise() | Select() | Cast():
                return [_elementwise(op, stmt, [self.storage[x] for x in operands])]
            case Iota():
                return [Lazy(Type(INT64, (op.size,)), lambda at: Position(at[0]))]
            case Read():
                return [self.read(op.window, *operands)]
            case Write():
                return [self.write(op, stmt, leaving)]
            case Reshape():
                return [reshape(self.storage, self.storage[operands[0]], op.shape)]
            case Reduce():
                return [self.reduce(op, self.storage[operands[0]], self.storage.type(stmt.results[0]))]
            case Scan():
                return [self.scan(op, self.storage.computed(operands[0]))]
            case Contract():
                return [Lazy.of(contract(self.storage, op, *operands))]
            case Check():
                return self.check(stmt)
            case CoreOp():
                return self.routine(op, stmt)
            case Pack():
                return self.pack(stmt)
            case Callback():
                return self.callback(stmt)
            case Rerun():
                return rerun(self.storage, stmt, op, leaving)
            case If():
                return branch(self.storage, stmt, leaving, self.region)
            case Loop():
                return loop(self.storage, stmt, leaving, self.region, self.unread[stmt])
        raise InvalidIR(f"no lowering for {op}")

    def running_total(self, stmt: Stmt, leaving: list[Var]) -> int | None:
        """The operand that is a loop's carry, if trips only add to it. They may then run in any order."""
        for k, x in enumerate(stmt.operands if self.storage.carries and is_accumulation(stmt) else ()):
            buffer, is_alone = self.storage[x].buffer, self.uses[x] == 1
            if buffer in self.storage.carries and is_alone and self.storage.can_take(x, leaving):
                return k if self.storage.readers[buffer].keys() == {x} else None
        return None

    def placing(self, window: Window, indices: Sequence[Lazy]) -> Callable[[Coordinates], Coordinates]:
        """From a position in a window to coordinates in its base."""

        def place(at: Coordinates) -> Coordinates:
            offsets = (Index.of(index.entry(at[: index.type.rank])) for index in indices)
            return tuple(
                Index.sum(
                    [(at[k], step) for k, step in c.steps] + ([(next(offsets), 1)] if c.indexed else []),
                    c.start,
                )
                for c in window.coordinates
            )

        return place

    def reserve(self, buffer: Buffer, window: Window, indices: Sequence[Lazy]) -> None:
        """Make the rows of a growing buffer exist that a window shows."""
        rows = window.coordinates[0]
        parts = [(Index.of(indices[0].entry(())), 1)] if rows.indexed else []
        for axis, step in rows.steps:
            parts += [(Index.of(count_of(window.shape[axis])), step), (Index((), -1), step)] * (step > 0)
        last = Position(Index.sum(parts, rows.start))
        self.storage.add((), Reserve(inputs=(last,), outputs=(whole(buffer),), at=self.storage.at))

    def read(self, window: Window, source: Value, *offsets: Value) -> Lazy:
        storage, type = self.storage, Type(source.type.dtype, window.shape)
        repeats = typical_size(type.shape) > typical_size(storage[source].type.shape)
        base = storage.computed(source) if repeats else storage[source]
        indices = [storage[x] if x.type.rank else storage.computed(x) for x in offsets]
        if base.buffer and base.buffer.is_growing:
            self.reserve(base.buffer, window, indices)
        place = self.placing(window, indices)
        gathers = [index for index in indices if index.type.rank]
        return Lazy(
            type,
            lambda at: base.entry(place(at)),
            base.reads.union(*(index.reads for index in indices)),
            base.cost + sum(index.cost + _WORTH_RECOMPUTING for index in gathers),
            1 + max(part.depth for part in (base, *indices)),
        )

    def write(self, op: Write, stmt: Stmt, leaving: list[Var]) -> Lazy:
        storage, (_, update, *offsets) = self.storage, stmt.operands
        if fresh := self.written_apart(op, stmt):
            return fresh
        buffer = storage.take(stmt.operands[0], leaving, blank=0 in self.unread[stmt])
        indices = [storage[x] if x.type.rank else storage.computed(x) for x in offsets]
        indices = [Lazy.of(storage.copy(index)) if buffer in index.reads else index for index in indices]
        if buffer.is_growing:
            self.reserve(buffer, op.window, indices)
        axes = axes_for(op.window.shape)
        place = Load(buffer, self.placing(op.window, indices)(coordinates(axes)))
        storage.put(axes, place, storage[update], op.combine)
        if isinstance(update, Var) and update not in leaving and self.can_stay_there(op, stmt):
            at = self.placing(op.window, ())
            storage.bind(update, Lazy(update.type, lambda x: Load(buffer, at(x)), frozenset([buffer])))
        return Lazy.of(buffer)

    def written_apart(self, op: Write, stmt: Stmt) -> Lazy | None:
        """An update of most of an array from its own shifted entries makes a new one, with the old border.

        In place it would need a temporary and a copy back. See also `schedule.turns`.
        """
        storage, (base, update, *_), window = self.storage, stmt.operands, op.window
        old = storage[base].buffer if _is_large_block(op, stmt) else None
        if not old or old.read_only or old.is_argument or old not in storage[update].reads:
            return None
        axes = axes_for(window.shape)
        place, entry = (
            Load(old, self.placing(window, ())(coordinates(axes))),
            storage[update].entry(coordinates(axes)),
        )
        if update.type.size < _MOST_OF_IT * old.size or not clashes(axes, place, entry):
            return None
        new = Buffer(old.dtype, old.shape)
        value = (
            Apply(Elementwise(op.combine), old.dtype, (place, entry), stmt.derived, stmt.at)
            if op.combine
            else entry
        )
        storage.add(axes, store(Load(new, place.at), value, at=stmt.at))
        for side in border_of(window.shape, corner_of(window) or (), old.shape):
            axes = axes_for(side.shape)
            at = self.placing(side, ())(coordinates(axes))
            storage.add(axes, store(Load(new, at), Load(old, at), at=stmt.at))
        return Lazy.of(new)

    def can_stay_there(self, op: Write, stmt: Stmt) -> bool:
        """Whether an update's later readers can find it where it is written, before that is overwritten."""
        (result,), update = stmt.results, stmt.operands[1]
        if (
            op.combine
            or not _is_large_block(op, stmt)
            or update in self.storage.kept
            or update in self.block.results
        ):
            return False
        later = self.block.stmts[self.positions[stmt] + 1 :][:_DEEPEST]
        readers = [k for k, s in enumerate(later) if update in s.reads]
        is_simple = all(isinstance(later[k].op, Elementwise | Select | Cast | Read) for k in readers)
        is_done = bool(readers) and update in self.block.last_uses[self.positions[later[readers[-1]]]]
        return (
            is_simple
            and is_done
            and not any(s.regions or (isinstance(s.op, Write) and s.operands[0] is result) for s in later)
        )

    @cached_property
    def positions(self) -> dict[Stmt, int]:
        return {stmt: k for k, stmt in enumerate(self.block.stmts)}

    def reduce(self, op: Reduce, x: Lazy, type: Type) -> Lazy:
        widen = op.combine == "add" and type.dtype == FLOAT32 and x.type.size > _LONG_SUM * type.size
        dtype, axes = FLOAT64 if widen else type.dtype, axes_for(x.type.shape)
        total = self.storage.copy(Lazy.filled(Type(dtype, type.shape), identity(op.combine, dtype)))
        place = Load(total, coordinates(axis for k, axis in enumerate(axes) if k not in op.axes))
        self.storage.put(axes, place, _cast(x, Type(dtype, x.type.shape)), op.combine)
        return _cast(Lazy.of(total), type)

    def scan(self, op: Scan, x: Lazy) -> Lazy:
        axes, (dtype, shape) = axes_for(x.type.shape), x.type
        start = -0.0 if op.combine == "add" and x.type.is_float else identity(op.combine, dtype)
        others = [axis for k, axis in enumerate(axes) if k != op.axis]
        running = self.storage.copy(Lazy.filled(Type(dtype, tuple(axis.length for axis in others)), start))
        total, out, at = Load(running, coordinates(others)), Buffer(dtype, shape), coordinates(axes)
        advanced = Apply(Elementwise(op.combine), dtype, (total, x.entry(at)))
        where = self.storage.at
        self.storage.add(axes, store(total, advanced, at=where), store(Load(out, at), total, at=where))
        return Lazy.of(out)

    def check(self, stmt: Stmt) -> list[Lazy]:
        """Details are stored only after the test, so nothing can use one that fails it."""
        axes = axes_for(self.storage.type(stmt.operands[0]).shape)
        at = coordinates(axes)
        entries = tuple(self.storage[operand].entry(at) for operand in stmt.operands)
        passed = [Buffer(*self.storage.type(result)) for result in stmt.results]
        copies = [
            store(Load(b, at), e, at=stmt.at)
            for b, e, var in zip(passed, entries[1:], stmt.results)
            if self.uses[var] or var in self.storage.lengths
        ]
        self.storage.add(
            axes, Fail(inputs=entries, outputs=MAY_FAIL, combine="fail", check=stmt, at=stmt.at), *copies
        )
        return [Lazy.of(buffer) for buffer in passed]

    def routine(self, op: CoreOp, stmt: Stmt) -> list[Lazy]:
        storage = self.storage
        stack, cores = op.split([storage.type(x) for x in stmt.operands])
        if not (routine := self.routine_for(op, cores)):
            return self.called_back(stmt, op)
        operands, axes = [storage.stored(operand) for operand in stmt.operands], axes_for(stack)
        results = [Buffer(*storage.type(result)) for result in stmt.results]
        rooms = [Buffer(INT64, stack + routine.room)] if routine.room else []

        def blocks(buffers: list[Buffer]) -> tuple[Load, ...]:
            for buffer in buffers:
                buffer.pinned = True
            return tuple(Load(b, coordinates(axes + axes_for(b.shape[len(axes) :]))) for b in buffers)

        inputs = blocks(operands) + tuple(count_of(n) for x in cores for n in x.shape if type(n) is Length)
        storage.add(
            axes, ExternalCall(inputs=inputs, outputs=blocks(results + rooms), callee=routine, at=stmt.at)
        )
        return [Lazy.of(buffer) for buffer in results]

    def pack(self, stmt: Stmt) -> list[Lazy]:
        parts = [self.storage.stored(x) for x in stmt.operands if x.type.size]
        result = Buffer(*stmt.results[0].type)
        for buffer in (*parts, result):
            buffer.pinned = True
        routine = end_to_end([part.nbytes for part in parts])
        call = ExternalCall(
            inputs=tuple(map(whole, parts)), outputs=(whole(result),), callee=routine, at=stmt.at
        )
        self.storage.add((), call)
        return [Lazy.of(result)]

    def called_back(self, stmt: Stmt, op: Op) -> list[Lazy]:
        """An op that has no native code here is evaluated by Python."""
        types = tuple(y.type for y in stmt.results)
        return self.callback(replace(stmt, op=Callback(op.evaluate, types, str(op))))

    def callback(self, stmt: Stmt) -> list[Lazy]:
        storage = self.storage
        results = [Buffer(*storage.type(result)) for result in stmt.results]
        storage.add((), callback(storage, stmt, [storage.stored(x) for x in stmt.operands], results))
        return [Lazy.of(buffer) for buffer in results]

    def region(self, block: Block, arguments: Sequence[Lazy], spare: Collection[Var]) -> list[Lazy]:
        return _BlockLowerer(self.storage, self.routine_for, block).lower(arguments, spare)


def _is_large_block(op: Write, stmt: Stmt) -> bool:
    is_large = stmt.is_static and stmt.operands[1].type.size >= _LARGE and not stmt.results[0].type.is_growing
    return is_large and corner_of(op.window) is not None


def _elementwise(op: Elementwise | Select | Cast, stmt: Stmt, operands: Sequence[Lazy]) -> Lazy:
    type = Type(stmt.results[0].type.dtype, operands[0].type.shape)
    name = op.name if isinstance(op, Elementwise) else ""
    if name == "stop_gradient":
        return operands[0]
    reads = frozenset[Buffer]().union(*(x.reads for x in operands))
    cost = (op.primitive.cost if isinstance(op, Elementwise) else 1) + sum(x.cost for x in operands)
    depth = 1 + max(x.depth for x in operands)
    if type.dtype == INT64 and cost == 1 and (weights := _linear(name, stmt.operands)):
        # Arithmetic on loop positions stays an index, so that the dependence tests can see through it.
        terms = [(x, weight) for x, weight in zip(operands, weights) if weight]
        entries = [x.entry((Index(),) * type.rank) for x, _ in terms]
        are_plain = all(
            isinstance(x, Position | Literal) or (isinstance(x, Load) and not x.at) for x in entries
        )
        if are_plain and (not reads or any(isinstance(x, Position) for x in entries)):
            return Lazy(
                type,
                lambda at: Position(Index.sum((Index.of(x.entry(at)), w) for x, w in terms)),
                reads,
                0,
                depth,
            )

    def entry(at: Coordinates) -> Expr:
        return Apply(op, type.dtype, tuple(x.entry(at) for x in operands), stmt.derived, stmt.at)

    return Lazy(type, entry, reads, cost, depth)


def _linear(name: str, operands: Sequence[Value]) -> Sequence[int]:
    """The weights, if the op is a weighted sum of its operands."""
    if name == "multiply":
        left, right = map(number_in, operands)
        return (0, left) if left else (right, 0) if right else ()
    return {"add": (1, 1), "subtract": (1, -1), "negative": (-1,)}.get(name, ())


def _cast(x: Lazy, type: Type) -> Lazy:
    if x.type == type:
        return x
    return Lazy(
        type, lambda at: Apply(Cast(type.dtype), type.dtype, (x.entry(at),)), x.reads, x.cost + 1, x.depth + 1
    )

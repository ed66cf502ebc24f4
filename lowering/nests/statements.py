"""From SSA to loops: each statement becomes a lazy value or a nest, and each block's nests are fused."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import pairwise
from typing import TypeAlias

from ...base.errors import InvalidIR
from ...base.types import FLOAT32, FLOAT64, INT64, Array, Shape, Type
from ...ir.elementwise import PRIMITIVES, Cast, Elementwise, Select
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
)
from ...ir.program import Block, Stmt, Value, Var, number_in
from ...ir.window import Window
from ..loops import (
    MAY_FAIL,
    Apply,
    Body,
    Buffer,
    Coordinates,
    Expr,
    ExternalCall,
    Fail,
    Index,
    Literal,
    Load,
    Position,
    Reserve,
    axes_for,
    coordinates,
    store,
    whole,
)
from ..routine import Routine
from .coverage import fully_written
from .fusion import fuse
from .products import contract
from .regions import branch, loop, rerun
from .storage import Lazy, Storage

_DEEPEST = 24  # bounds the recursion of everything that walks an expression
_WORTH_RECOMPUTING = 4  # the cost per entry below which a large shared value is not stored
_FITS_CACHE = 16384  # bytes
_LONG_SUM = 1024  # float32 sums of more terms are kept in float64, which beats pairwise summation


Chooser: TypeAlias = Callable[[CoreOp, Sequence[Type]], Routine]


def to_loops(function: Block, routine_for: Chooser) -> tuple[Body, tuple[Array, ...]]:
    """The fused loops of a function, and the constant arrays that they read."""
    storage = Storage(len(function.params) + len(function.results))
    params = [Lazy.of(Buffer(*type, slot=k, read_only=True)) for k, type in enumerate(function.param_types)]
    for slot, result in enumerate(
        _BlockLowerer(storage, routine_for, function).lower(params, ()), len(params)
    ):
        if result.buffer and result.buffer.slot is None:
            result.buffer.slot = slot
        else:
            storage.copy(result, Buffer(*result.type, slot=slot))
    return fuse(storage.nests), storage.constant_data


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
        if not self.uses[var]:
            return
        nbytes = var.type.size * var.type.dtype.itemsize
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
        op, operands = stmt.op, stmt.operands
        match op:
            case Elementwise() | Select() | Cast():
                return [_elementwise(op, stmt, [self.storage[x] for x in operands])]
            case Iota():
                return [Lazy(stmt.results[0].type, lambda at: Position(at[0]))]
            case Read():
                return [self.read(op.window, *operands)]
            case Write():
                return [self.write(op, stmt, leaving)]
            case Reshape():
                return [self.reshape(self.storage[operands[0]], op.shape)]
            case Reduce():
                return [self.reduce(op, self.storage[operands[0]], stmt.results[0].type)]
            case Scan():
                return [self.scan(op, self.storage.computed(operands[0]))]
            case Contract():
                return [Lazy.of(contract(self.storage, op, *operands))]
            case Check():
                return self.check(stmt)
            case CoreOp() | Callback():
                return self.call(stmt)
            case Rerun():
                return rerun(self.storage, stmt, op, leaving)
            case If():
                return branch(self.storage, stmt, leaving, self.region)
            case Loop():
                return loop(self.storage, stmt, leaving, self.region, self.unread[stmt])
        raise InvalidIR(f"no lowering for {op}")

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

    def reserve(self, buffer: Buffer, row: Lazy) -> None:
        self.storage.add((), Reserve(inputs=(row.entry(()),), outputs=(whole(buffer),), at=self.storage.at))

    def read(self, window: Window, source: Value, *offsets: Value) -> Lazy:
        storage, type = self.storage, Type(source.type.dtype, window.shape)
        base = storage.computed(source) if type.size > source.type.size else storage[source]
        indices = [storage[x] if x.type.rank else storage.computed(x) for x in offsets]
        if base.buffer and base.buffer.is_growing:
            self.reserve(base.buffer, indices[0])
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
        buffer = storage.take(stmt.operands[0], leaving, blank=0 in self.unread[stmt])
        indices = [storage[x] if x.type.rank else storage.computed(x) for x in offsets]
        indices = [Lazy.of(storage.copy(index)) if buffer in index.reads else index for index in indices]
        if buffer.is_growing:
            self.reserve(buffer, indices[0])
        axes = axes_for(op.window.shape)
        place = Load(buffer, self.placing(op.window, indices)(coordinates(axes)))
        storage.put(axes, place, storage[update], op.combine)
        return Lazy.of(buffer)

    def reshape(self, x: Lazy, shape: Shape) -> Lazy:
        """Splitting axes is a view. Merging them is a store through the view that splits them again."""
        type = Type(x.type.dtype, shape)
        if type.size == 0:
            return Lazy.filled(type, 0)
        coarse, old_groups, new_groups = _common_factors(x.type.shape, shape)
        if any(len(group) > 1 for group in old_groups):
            merged, axes = Buffer(type.dtype, coarse), axes_for(x.type.shape)
            self.storage.put(axes, Load(merged, _flatten(coordinates(axes), x.type.shape, old_groups)), x)
            x, old_groups = Lazy.of(merged), [[k] for k in range(len(coarse))]
        if x.buffer and x.type == type:
            return x

        def entry(at: Coordinates) -> Expr:
            places = {group[0]: index for group, index in zip(old_groups, _flatten(at, shape, new_groups))}
            return x.entry(tuple(places.get(axis, Index()) for axis in range(x.type.rank)))

        return Lazy(type, entry, x.reads, x.cost, x.depth + 1)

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
        running = self.storage.copy(Lazy.filled(Type(dtype, tuple(axis.extent for axis in others)), start))
        total, out, at = Load(running, coordinates(others)), Buffer(dtype, shape), coordinates(axes)
        advanced = Apply(Elementwise(op.combine), dtype, (total, x.entry(at)))
        where = self.storage.at
        self.storage.add(axes, store(total, advanced, at=where), store(Load(out, at), total, at=where))
        return Lazy.of(out)

    def check(self, stmt: Stmt) -> list[Lazy]:
        """Details are stored only after the test, so nothing can use one that fails it."""
        axes = axes_for(stmt.operands[0].type.shape)
        at = coordinates(axes)
        entries = tuple(self.storage[operand].entry(at) for operand in stmt.operands)
        passed = [Buffer(*result.type) for result in stmt.results]
        copies = [
            store(Load(b, at), e, at=stmt.at)
            for b, e, var in zip(passed, entries[1:], stmt.results)
            if self.uses[var]
        ]
        self.storage.add(
            axes, Fail(inputs=entries, outputs=MAY_FAIL, combine="fail", check=stmt, at=stmt.at), *copies
        )
        return [Lazy.of(buffer) for buffer in passed]

    def call(self, stmt: Stmt) -> list[Lazy]:
        operands = [self.storage.stored(operand) for operand in stmt.operands]
        results = [Buffer(*result.type) for result in stmt.results]
        stack, cores = (
            stmt.op.split([x.type for x in stmt.operands]) if isinstance(stmt.op, CoreOp) else ((), [])
        )
        axes = axes_for(stack)

        def blocks(buffers: list[Buffer]) -> tuple[Load, ...]:
            for buffer in buffers:
                buffer.pinned = True
            return tuple(Load(b, coordinates(axes + axes_for(b.shape[len(axes) :]))) for b in buffers)

        callee = self.routine_for(stmt.op, cores) if isinstance(stmt.op, CoreOp) else stmt
        outputs = blocks(results) + (MAY_FAIL if callee is stmt else ())
        self.storage.add(
            axes, ExternalCall(inputs=blocks(operands), outputs=outputs, callee=callee, at=stmt.at)
        )
        return [Lazy.of(buffer) for buffer in results]

    def region(self, block: Block, arguments: Sequence[Lazy], spare: Collection[Var]) -> list[Lazy]:
        return _BlockLowerer(self.storage, self.routine_for, block).lower(arguments, spare)


def _elementwise(op: Elementwise | Select | Cast, stmt: Stmt, operands: Sequence[Lazy]) -> Lazy:
    type, name = stmt.results[0].type, op.name if isinstance(op, Elementwise) else ""
    if name == "stop_gradient":
        return operands[0]
    reads = frozenset[Buffer]().union(*(x.reads for x in operands))
    cost = (PRIMITIVES[name].cost if name else 1) + sum(x.cost for x in operands)
    depth = 1 + max(x.depth for x in operands)
    if type.dtype == INT64 and cost == 1 and not reads and (weights := _linear(name, stmt.operands)):
        # Arithmetic on loop positions stays an index, so that the dependence tests can see through it.
        terms = [(x, weight) for x, weight in zip(operands, weights) if weight]
        if all(isinstance(x.entry((Index(),) * type.rank), Position | Literal) for x, _ in terms):
            return Lazy(
                type,
                lambda at: Position(Index.sum((Index.of(x.entry(at)), w) for x, w in terms)),
                depth=depth,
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


def _common_factors(old: Shape, new: Shape) -> tuple[Shape, list[list[int]], list[list[int]]]:
    """The finest shape that both refine, and the axes of each that make up its every extent."""

    def ends(shape: Shape) -> list[int]:
        return [math.prod(shape[: axis + 1]) for axis in range(len(shape))]

    cuts = [1, *sorted(set(ends(old)) & set(ends(new)) - {1})]
    spans = list(pairwise(cuts))

    def groups(shape: Shape) -> list[list[int]]:
        return [
            [k for k, end in enumerate(ends(shape)) if low < end <= high and shape[k] > 1]
            for low, high in spans
        ]

    return tuple(high // low for low, high in spans), groups(old), groups(new)


def _flatten(at: Coordinates, shape: Shape, groups: list[list[int]]) -> Coordinates:
    return tuple(
        Index.sum((at[axis], math.prod(shape[k] for k in group if k > axis)) for axis in group)
        for group in groups
    )

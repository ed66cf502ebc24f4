"""Batching: a function over one example becomes a function over a leading axis of examples.

Values that are the same for every example stay as they are. Most statements just gain an axis. Where the
examples go separate ways (their own trip counts or lengths, costly branches, tapes, callbacks), the stretch
from the first such statement to the last runs once per example, in a loop that reads and writes row i.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..base.errors import ErrorCode, TransformError
from ..base.types import Extent, Type, most
from ..ir.builder import Builder
from ..ir.calls import ByOrder, Call, Custom
from ..ir.dataflow import Node, carries_of, downstream, graph_of
from ..ir.effects import effects_in, not_once
from ..ir.elementwise import Cast, Elementwise, Select
from ..ir.linalg import Solve, TriangularSolve
from ..ir.ops import Callback, Check, Contract, CoreOp, If, Loop, Print, Read, Reduce, Reshape, Scan, Write
from ..ir.packing import Pack, as_writes
from ..ir.program import Block, Const, Stmt, Value, Var, lengths_of
from ..ir.renaming import Renaming
from ..ir.window import Window
from .contractions import with_shared_factors

_SMALL_ARRAY = 64  # a branch that writes into a larger array would copy it if both sides ran


def batch(function: Block, mapped: Sequence[bool], size: Extent, prints: bool = False) -> Block:
    """The function with a leading axis of `size` on the mapped parameters and on every result.

    With `prints`, each example prints even what all of them share.
    """
    roots: list[Node] = [param for param, flag in zip(function.params, mapped) if flag]
    varying, span = _varying(function, [*roots, *filter(_prints, function.stmts if prints else ())])
    if most(size) > 1 and (ready := with_shared_factors(function, varying)) is not function:
        return batch(ready, mapped, size, prints)
    if not varying.isdisjoint(lengths_of(function.results)):
        message = "the length of a result may differ from example to example"
        hint = "pad the results to one length, or reduce them inside the function"
        raise TransformError(ErrorCode.DYNAMIC_SHAPE, message, function.at, hint)
    batcher = _Batcher(varying, size)

    def body(*params: Value) -> list[Value]:
        batcher.names.update(zip(function.params, params))
        batcher.run(function.stmts[: span.start])
        batcher.one_by_one(function.stmts[span], function.stmts[span.stop :], function.results)
        batcher.run(function.stmts[span.stop :])
        return [batcher.stacked(result) for result in function.results]

    return batcher.block([batcher.type_of(param) for param in function.params], body)


def runs_in_step(function: Block, mapped: Sequence[Value], widest: int) -> bool:
    """Whether all examples would share every loop and check, with no value of more entries than `widest`."""
    varying, span = _varying(function, mapped)
    own = [stmt for stmt in function.walk() if _varies(stmt, varying)]
    is_small = all(y.type.is_static and y.type.size <= widest for s in own for y in s.results if y in varying)
    acts = any(isinstance(stmt.op, Callback) for stmt in function.walk())
    return is_small and not (acts or span.stop or any(s.op.has_effect or isinstance(s.op, Call) for s in own))


def _varying(function: Block, roots: Sequence[Node]) -> tuple[set[Node], slice]:
    """The values and statements that differ between examples, and the statements to run one by one."""
    graph = graph_of(function.walk())
    varying = downstream(graph, roots)
    while True:
        hard = [k for k, stmt in enumerate(function.stmts) if _is_hard(stmt, varying)]
        span = slice(hard[0], hard[-1] + 1) if hard else slice(0, 0)
        stacked = {y for stmt in function.stmts[span] if _varies(stmt, varying) for y in stmt.results}
        changing = (
            stmt for stmt in function.stmts[span] if _varies(stmt, varying) and type(stmt.op) is not Read
        )
        stacked |= {x for stmt in changing for x in stmt.operands if x.type.is_growing and type(x) is Var}
        if stacked <= varying:
            return varying, span
        varying = downstream(graph, varying | stacked)


def _prints(stmt: Stmt) -> bool:
    return stmt.has_effect and any(isinstance(s.op, Print) for s in Block((), (stmt,), ()).walk())


def _varies(stmt: Stmt, varying: set[Node]) -> bool:
    """Each example makes its own copy of a growing array that it changes, as those have no sum."""
    if stmt in varying and _prints(stmt):
        return True
    return not varying.isdisjoint(stmt.reads) or any(y in varying for y in stmt.results if y.type.is_growing)


def _is_hard(stmt: Stmt, varying: set[Node]) -> bool:
    if not _varies(stmt, varying):
        return False
    if any(x.type.is_growing and x in varying for x in (*stmt.reads, *stmt.results)):
        return True
    if not varying.isdisjoint(stmt.lengths):
        return True
    if stmt in varying and (isinstance(stmt.op, Loop | Callback) or _prints(stmt)):
        return True
    if isinstance(stmt.op, If) and stmt in varying:
        return not all(_may_run_anyway(inner) for region in stmt.regions for inner in region.walk())
    if isinstance(stmt.op, Read) and stmt.operands[0].type.is_growing:
        return True
    return isinstance(stmt.op, If | Loop) and any(_is_hard(s, varying) for r in stmt.regions for s in r.stmts)


def _may_run_anyway(stmt: Stmt) -> bool:
    """Whether it is safe and cheap to run a statement for examples that do not take its branch."""
    op = stmt.op
    if (
        op.has_effect
        or isinstance(op, CoreOp)
        or not stmt.is_static
        or (stmt.regions and not isinstance(op, If))
    ):
        return False
    if isinstance(op, Read | Write) and op.window.index_count:
        return False
    return not isinstance(op, Write | Contract) or all(x.type.size <= _SMALL_ARRAY for x in stmt.operands)


def _batched_call(op: Call, stmt: Stmt, mapped: list[bool], size: Extent) -> Call:
    if isinstance(op, ByOrder):
        return ByOrder(lambda order: batch(op.body_for(order), mapped, size), op.order)
    if not isinstance(op, Custom):
        return op
    results, at = [True] * len(stmt.results), stmt.at

    def pushforward(wanted: tuple[bool, ...]) -> Block:
        return batch(op.pushforward(wanted), mapped + results + mapped, size)

    def pullback(wanted: tuple[bool, ...]) -> Block:
        rule, b = batch(op.pullback(wanted), mapped + results + results, size), Builder(at, derived=True)

        def summed(*params: Value) -> list[Value]:  # an operand that all examples share collects from each
            pairs = zip(b.inline(rule, params), mapped)
            return [
                x if own else b.reduce("add" if x.type.is_float else "maximum", x, [0]) for x, own in pairs
            ]

        return b.block(rule.param_types, summed)

    return Custom(pushforward, pullback)


class _Batcher(Builder):
    def __init__(self, varying: set[Node], size: Extent) -> None:
        super().__init__()
        self.varying, self.size = varying, size
        self.names = Renaming()

    def widened(self, type: Type) -> Type:
        return Type(type.dtype, (self.size, *self.names.shape(type.shape)))

    def type_of(self, value: Value) -> Type:
        return self.widened(value.type) if value in self.varying else self.names.type(value.type)

    def renamed(self, value: Value) -> Value:
        return self.names[value]

    def stacked(self, value: Value) -> Value:
        """The value with a batch axis, whether it varies or not."""
        new = self.renamed(value)
        return new if value in self.varying else self.broadcast(new, (self.size, *new.type.shape))

    def like(self, values: Sequence[Value], targets: Sequence[Value]) -> list[Value]:
        return [self.stacked(x) if y in self.varying else self.renamed(x) for x, y in zip(values, targets)]

    def run(self, stmts: Sequence[Stmt]) -> None:
        for stmt in stmts:
            if _varies(stmt, self.varying):
                self.at, self.derived = stmt.at, stmt.derived
                self.names.update(zip(stmt.results, self.batched(stmt)))
            else:
                self.copy(stmt, self.names)

    def batched(self, stmt: Stmt) -> Sequence[Value]:
        op, operands = self.names.op(stmt), stmt.operands
        match op:
            case Solve() | TriangularSolve() if operands[0] not in self.varying:
                return self.solved_together(op, self.renamed(operands[0]), self.stacked(operands[1]))
            case Elementwise() | Select() | Cast() | Check() | CoreOp():
                return self.emit(op, *map(self.stacked, operands))
            case Reshape(shape):
                return [self.reshape(self.stacked(operands[0]), (self.size, *shape))]
            case Pack():
                writes = self.block([x.type for x in operands], lambda *xs: [as_writes(self, op, *xs)])
                mapped = [x in self.varying for x in operands]
                return self.inline(batch(writes, mapped, self.size), self.names.all(operands))
            case Reduce(combine, axes):
                return self.emit(Reduce(combine, tuple(axis + 1 for axis in axes)), self.stacked(operands[0]))
            case Scan(combine, axis):
                return self.emit(Scan(combine, axis + 1), self.stacked(operands[0]))
            case Contract(left, right, out):
                label = max((*left, *right), default=-1) + 1
                first, second = ((label,) * (x in self.varying) for x in operands)
                return self.emit(
                    Contract(first + left, second + right, (label, *out)), *map(self.renamed, operands)
                )
            case Read(window):
                wide = window.stacked((self.size,), shared=operands[0] not in self.varying)
                return self.emit(Read(wide), self.renamed(operands[0]), *self.indices(operands[1:], wide))
            case Write(window, combine):
                wide = window.stacked((self.size,))
                return self.emit(
                    Write(wide, combine), *map(self.stacked, operands[:2]), *self.indices(operands[2:], wide)
                )
            case If() if stmt in self.varying:
                return self.both_sides(stmt)
            case If():
                return self.with_regions(stmt, operands, stmt.results)
            case Call():
                mapped = [x in self.varying for x in operands]
                wide_op = _batched_call(op, stmt, mapped, self.size)
                body = stmt.regions[0] if stmt.is_static else self.copied(stmt.regions[0], self.names)
                body = batch(body, mapped, self.size)
                return self.emit(wide_op, *map(self.renamed, operands), regions=[body])
            case Loop():
                return self.with_regions(stmt, stmt.regions[0].params, [c.result for c in carries_of(stmt)])
        raise TransformError(
            ErrorCode.NO_BATCH_RULE, f"{op} cannot be batched", stmt.at, "call it in a loop over the examples"
        )

    def solved_together(self, op: CoreOp, a: Value, b: Value) -> list[Value]:
        """One factorisation serves every example, with their right sides as further columns."""
        last = b.type.rank - 1
        sides = self.transpose(b, [*range(1, last), 0, last])
        *rows, size, width = sides.type.shape
        x, *flags = self.emit(op, a, self.reshape(sides, (*rows, self.size_of((size, width)))))
        x = self.transpose(self.reshape(x, sides.type.shape), [last - 1, *range(last - 1), last])
        return [x, *(self.broadcast(flag, (size, *flag.type.shape)) for flag in flags)]

    def indices(self, indices: Sequence[Value], window: Window) -> list[Value]:
        def widened(index: Value) -> Value:
            if index.type.shape:
                return self.stacked(index)
            new = self.renamed(index)
            return self.broadcast(new, window.shape, [0]) if index in self.varying else new

        return list(map(widened, indices))

    def with_regions(self, stmt: Stmt, takes: Sequence[Value], gives: Sequence[Value]) -> Sequence[Value]:
        """Control flow that all examples follow together."""

        def region(block: Block) -> Block:
            params = tuple(Var(self.type_of(param)) for param in block.params)
            self.names.update(zip(block.params, params))
            with self.nested() as stmts:
                self.run(block.stmts)
                self.at, self.derived = stmt.at, stmt.derived
                results = self.like(block.results, gives)
            return Block(params, tuple(stmts), tuple(results))

        operands = self.like(stmt.operands, takes)
        return self.emit(stmt.op, *operands, regions=list(map(region, stmt.regions)))

    def both_sides(self, stmt: Stmt) -> list[Value]:
        then, otherwise = stmt.regions
        self.run(then.stmts + otherwise.stmts)
        self.at, self.derived = stmt.at, stmt.derived
        condition = self.renamed(stmt.operands[0])
        return [
            self.select(
                self.broadcast(condition, self.widened(a.type).shape, [0]), self.stacked(a), self.stacked(b)
            )
            for a, b in zip(then.results, otherwise.results)
        ]

    def one_by_one(self, span: Sequence[Stmt], later: Sequence[Stmt], results: Sequence[Value]) -> None:
        if not span:
            return
        self.run([stmt for stmt in span if not _varies(stmt, self.varying)])
        stmts = tuple(stmt for stmt in span if _varies(stmt, self.varying))
        used = set(Block((), tuple(later), tuple(results)).captures)
        example = Block((), stmts, tuple(y for stmt in stmts for y in stmt.results if y in used))

        for stmt in stmts:
            for effect in effects_in(Block((), (stmt,), ())):
                if not (isinstance(effect.op, Print) and (stmt in self.varying or effect in self.varying)):
                    raise not_once(effect, "where the rows of a Jacobian take turns")

        def trip(i: Value, *stacks: Value) -> list[Value]:
            names = Renaming({var: self.renamed(var) for var in example.captures})
            rows = {
                x: self.read(y, Window.row(y.type.shape), i) for x, y in names.items() if x in self.varying
            }
            values = self.inline(example, (), Renaming(names | rows))
            return [self.write(out, Window.row(out.type.shape), y, i) for out, y in zip(stacks, values)]

        self.at, self.derived = stmts[0].at, False
        _, *stacks = self.loop(self.size, [Const(self.widened(y.type), 0) for y in example.results], trip)
        self.names.update(zip(example.results, stacks))

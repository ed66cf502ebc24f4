"""Rewrites a function in real arithmetic. See Note [Pairs]."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...base.types import BOOL, Array, Shape, Type, as_complex, as_pairs, real_dtype
from ..builder import Builder
from ..elementwise import Cast, Elementwise, Select
from ..linalg import MatrixOp, OnPairs, TriangularSolve
from ..ops import Callback, Check, Contract, Reduce, Scan, identity
from ..program import Block, Const, Op, Stmt, Value, Var
from ..renaming import Renaming
from ..terms import Term
from ..window import Coordinate, Window, along
from .formulas import FORMULAS, Z, chosen
from .ops import FromPairs, FromParts, Pairs, Part


def split(function: Block, params: Sequence[Var] | None = None) -> Block:
    """The function with pairs for its complex parameters, which may be given, and for its results."""
    if not function.has_complex:
        return function
    b = _Splitter(function.at)
    params = params or [Var(x.type.paired) if x.type.is_complex else x for x in function.params]
    for old, new in zip(function.params, params, strict=True):
        b.define(old, b.from_pairs(new) if old.type.is_complex else new)
    b.run(function.stmts)
    results = tuple(map(b.whole, function.results))
    return Block(tuple(params), tuple(b.stmts), results)


class _Splitter(Builder):
    def __init__(self, at: Any) -> None:
        super().__init__(at)
        self.names = Renaming()
        self.parts: dict[Value, Z] = {}
        self.pairs: dict[Z, Value] = {}  # where the parts were read from, so that they need no putting back

    def define(self, old: Value, new: Z | Term | Value) -> None:
        if isinstance(new, Z):
            self.parts[old] = new
        else:
            self.names[old] = new.value if isinstance(new, Term) else new

    def z(self, re: Value, im: Value) -> Z:
        return Z(Term(self, re), Term(self, im))

    def of(self, x: Value) -> Z:
        if isinstance(x, Const) and x not in self.parts:
            type = Type(real_dtype(x.type.dtype), self.names.shape(x.type.shape))
            parts = self.z(Const(type, x.data.real), Const(type, x.data.imag))
            if not type.is_static:  # its lengths may have other names in another place
                return parts
            self.parts[x] = parts
        return self.parts[x]

    def flat(self, values: Iterable[Value]) -> list[Value]:
        """Two values for each complex one."""
        groups = (
            [part.value for part in self.of(x)] if x.type.is_complex else [self.names[x]] for x in values
        )
        return [value for group in groups for value in group]

    def define_flat(self, old: Iterable[Value], new: Iterable[Value]) -> None:
        rest = iter(new)
        for x in old:
            self.define(x, self.z(next(rest), next(rest)) if x.type.is_complex else next(rest))

    def from_pairs(self, pairs: Value) -> Z:
        z = self.z(*(self.read(pairs, _side(pairs.type, k)) for k in (0, 1)))
        self.pairs[z] = pairs
        return z

    def whole(self, x: Value) -> Value:
        """One value: pairs, if it is complex."""
        return self.to_pairs(self.of(x)) if x.type.is_complex else self.names[x]

    def to_pairs(self, z: Z) -> Value:
        if z in self.pairs:
            return self.pairs[z]
        pairs: Value = Const(Type(z.re.dtype, (*z.re.value.type.shape, 2)), 0)
        for k, part in enumerate(z):
            pairs = self.write(pairs, _side(pairs.type, k), part.value)
        return pairs

    def run(self, stmts: Iterable[Stmt]) -> None:
        for stmt in stmts:
            self.at, self.derived = stmt.at, stmt.derived
            if not stmt.has_complex:
                self.copy(stmt, self.names)
            elif stmt.regions:
                regions = list(map(self.region, stmt.regions))
                self.at, self.derived = stmt.at, stmt.derived
                self.define_flat(stmt.results, self.emit(stmt.op, *self.flat(stmt.operands), regions=regions))
            else:
                for old, new in zip(stmt.results, self.split(self.names.op(stmt), stmt), strict=True):
                    self.define(old, new)

    def region(self, block: Block) -> Block:
        def body(*params: Value) -> list[Value]:
            self.define_flat(block.params, params)
            self.run(block.stmts)
            return self.flat(block.results)

        types = [
            Type(real_dtype(x.dtype), x.shape) for x in block.param_types for _ in range(1 + x.is_complex)
        ]
        return self.block(list(map(self.names.type, types)), body)

    def split(self, op: Op, stmt: Stmt) -> Sequence[Z | Term | Value]:
        operands, x = stmt.operands, (*stmt.operands, *stmt.results)[0]
        match op:
            case Part():
                return [self.of(x)[op.imaginary]]
            case FromParts():
                return [self.z(*self.flat(operands))]
            case Pairs():
                return [self.whole(x)]
            case FromPairs():
                return [self.from_pairs(self.names[x])]
            case Elementwise():
                return [FORMULAS[op.name](*map(self.of, operands))]
            case Select():
                return [chosen(Term(self, self.names[x]), *map(self.of, operands[1:]))]
            case Cast():
                return [self.converted(x, op.dtype)]
            case Contract():
                return [self.contracted(op, *map(self.of, operands))]
            case Reduce() | Scan() if op.combine != "add":
                return [self.folded(op, self.of(x))]
            case Check():
                flags = tuple(detail.type.is_complex for detail in operands[1:])
                self.define_flat(
                    stmt.results, self.emit(Check(_Recombined(op.error, flags)), *self.flat(operands))
                )
                return [self.parts.get(y) or self.names[y] for y in stmt.results]
            case TriangularSolve():
                return [self.triangular(op, *map(self.of, operands))]
            case MatrixOp():
                return self.on_pairs(OnPairs(op, tuple(y.type.is_complex for y in operands)), stmt)
            case Callback():
                function = _Unpaired(op.function, tuple(y.type.is_complex for y in operands))
                return self.on_pairs(
                    replace(op, function=function, results=tuple(y.paired for y in op.results)), stmt
                )
        # The rest move or add entries, so they treat the two parts alike.
        sides = (
            [self.of(y)[k].value if y.type.is_complex else self.names[y] for y in operands] for k in (0, 1)
        )
        return [self.z(*(self.one(op, *side) for side in sides))]

    def on_pairs(self, op: Op, stmt: Stmt) -> list[Z | Value]:
        results = self.emit(op, *map(self.whole, stmt.operands))
        return [
            self.from_pairs(new) if old.type.is_complex else new for old, new in zip(stmt.results, results)
        ]

    def converted(self, x: Value, dtype: Any) -> Z | Term:
        if not x.type.is_complex:
            re = Term(self, self.names[x]).cast(real_dtype(dtype))
            return Z(re, re.full(0))
        z = self.of(x)
        if dtype == BOOL:
            return z.re.differs(0) | z.im.differs(0)
        return z.map(lambda part: part.cast(real_dtype(dtype))) if dtype.kind == "c" else z.re.cast(dtype)

    def contracted(self, op: Contract, a: Z, b: Z) -> Z:
        """A real factor needs only two products."""

        def product(x: Term, y: Term) -> Term:
            return Term(self, self.one(op, x.value, y.value))

        if a.im.number == 0:
            return b.map(lambda y: product(a.re, y))
        if b.im.number == 0:
            return a.map(lambda x: product(x, b.re))
        return Z(product(a.re, b.re) - product(a.im, b.im), product(a.re, b.im) + product(a.im, b.re))

    def folded(self, op: Reduce | Scan, z: Z) -> Z:
        """By a loop, since the parts of a product or of an extreme depend on one another."""
        dtype, shape = z.re.value.type
        axes = op.axes if isinstance(op, Reduce) else (op.axis,)
        order = [*axes, *(k for k in range(len(shape)) if k not in axes)]
        lined = (self.size_of(tuple(shape[k] for k in axes)), *(shape[k] for k in order[len(axes) :]))
        rows, row = [self.reshape(self.transpose(x.value, order), lined) for x in z], Window.row(lined)
        unit = identity(op.combine, np.result_type(dtype, 1j))
        starts = [Const(Type(dtype, lined[1:]), part) for part in (unit.real, unit.imag)]

        def trip(k: Value, re: Value, im: Value, *runs: Value) -> list[Value]:
            total = FORMULAS[op.combine](self.z(re, im), self.z(*(self.read(x, row, k) for x in rows)))
            parts = [part.value for part in total]
            return parts + [self.write(run, row, part, k) for run, part in zip(runs, parts)]

        if isinstance(op, Reduce):
            return self.z(*self.loop(lined[0], starts, trip)[1:])
        runs = self.loop(lined[0], starts + [Const(Type(dtype, lined), 0)] * 2, trip)[3:]
        return self.z(*(self.transpose(run, [order.index(k) for k in range(len(shape))]) for run in runs))

    def triangular(self, op: TriangularSolve, a: Z, b: Z) -> Z:
        """With a diagonal of ones, the real system of the interleaved parts is triangular too."""
        *stack, n, _ = shape = a.re.value.type.shape
        row, column = (Term(self, self.iota(shape, len(shape) + axis)) for axis in (-2, -1))
        beside = chosen(column < row if op.lower else row < column, a, a.full(0))

        def read(z: Z, core: Shape, *coordinates: Coordinate) -> Z:
            window = Window(core, coordinates).stacked(tuple(stack))
            return z.map(lambda part: Term(self, self.read(part.value, window)))

        if not op.unit:
            diagonal = read(a, (n,), along(0), along(0))
            scales = FORMULAS["divide"](diagonal.full(1), diagonal)
            by_row = (read(scales, z.re.value.type.shape[-2:], along(0)) for z in (beside, b))
            beside, b = map(FORMULAS["multiply"], (beside, b), by_row)
        twice, swap = self.size_of((n, 2)), [*range(len(stack) + 1), len(stack) + 2, len(stack) + 1]

        def in_rows(z: Z) -> Value:
            width = z.re.value.type.shape[-1]
            return self.reshape(self.transpose(self.to_pairs(z), swap), (*stack, twice, width))

        halves = Z(beside.re, -beside.im), Z(beside.im, beside.re)
        real = in_rows(self.z(*(self.reshape(self.to_pairs(z), (*stack, n, twice)) for z in halves)))
        x = self.one(TriangularSolve(op.lower, unit=True), real, in_rows(b))
        return self.from_pairs(self.transpose(self.reshape(x, (*stack, n, 2, x.type.shape[-1])), swap))


def _side(pairs: Type, k: int) -> Window:
    return Window.row(pairs.shape, pairs.rank - 1, Coordinate(k))


@dataclass(frozen=True)
class _Recombined:
    """The error of a check, some of whose details come in two parts."""

    error: Callable[..., BaseException]
    flags: tuple[bool, ...]

    def __call__(self, *parts: Any) -> BaseException:
        rest = iter(parts)
        return self.error(
            *(as_complex(np.array([next(rest), next(rest)]))[()] if x else next(rest) for x in self.flags)
        )


@dataclass(frozen=True)
class _Unpaired:
    """A function of complex arrays, as one of pairs."""

    function: Callable[..., Sequence[Array]]
    flags: tuple[bool, ...]

    def __call__(self, *arrays: Array) -> list[Array]:
        results = self.function(*(as_complex(x) if flag else x for x, flag in zip(arrays, self.flags)))
        return list(map(as_pairs, results))

"""Finds the entries of products and quotients that undifferentiated zeros and infinities make constant.

Note [Constant entries]
At t = 0, `sqrt(d * t * k)` is 0 for every d and k, though the chain rule gives inf * 0. So a value may get a
mask of its *fixed* entries, those that do not move with the differentiated inputs: here `d * t` is fixed as
t is a fixed zero, and then so is its product with k. Each such product gets a *guard*, a hedged mask of the
entries that are not fixed, and both modes discard the others. A product that is NaN is never fixed.

An enclosing transform may differentiate t after all, and the slope of `d * t` in d then has a slope in t,
which a guard would hide. So an operand is fixed only as `undifferentiated(t)`, and that transform makes
this false.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import compress
from typing import TypeAlias

import numpy as np

from ...base.types import BOOL, Type
from ...ir.builder import Builder
from ...ir.calls import ByOrder, Checkpoint
from ...ir.dataflow import Node, carries_of
from ...ir.elementwise import Cast, Elementwise, Select
from ...ir.ops import Contract, If, Loop, Read, Reduce, Reshape, Scan, Write
from ...ir.program import Block, Const, Stmt, Value, Var
from ...ir.renaming import Renaming
from ...ir.terms import Term
from ..contractions import Labelled, collapsed, is_finite, spread
from ..inlining import replaced
from ..simplify import simplify
from .activity import varied_values
from .rules.partials import Piecewise, partials_of

Guards: TypeAlias = dict[Value, Value]  # from a mask to the value that it guards, which is made before it
_Mask: TypeAlias = Value | None  # None is false everywhere

_UNDIFFERENTIATED = Elementwise("undifferentiated")


def reconsidered(function: Block, wrt: Sequence[int]) -> Block:
    """The function without what took these parameters to be fixed: guards, and bodies for a lower order."""
    stale = set(_stale(function, wrt))

    def renewed(b: Builder, stmt: Stmt, names: Renaming) -> Sequence[Value] | None:
        if stmt not in stale:
            return None
        if not isinstance(op := stmt.op, ByOrder):
            return names.all([Const(stmt.results[0].type, False)])
        operands, body = names.all(stmt.operands), op.body_for(op.order + 1)
        body = b.block([x.type for x in operands], lambda *params: b.inline(body, params))
        return b.emit(replace(op, order=op.order + 1), *operands, regions=[body])

    return simplify(replaced(function, renewed)) if stale else function


def _stale(function: Block, wrt: Sequence[int]) -> Iterator[Stmt]:
    if any(map(_is_provisional, function.walk())):
        varied = varied_values(function, wrt)
        for stmt in function.walk():
            if _is_provisional(stmt) and stmt.operands[0] in varied:
                yield stmt
            elif isinstance(stmt.op, Checkpoint) and stmt in varied:
                inner = _stale(stmt.regions[0], [k for k, x in enumerate(stmt.operands) if x in varied])
                yield from (x for x in inner if x.op == _UNDIFFERENTIATED)  # its own pass raises its orders


def _is_provisional(stmt: Stmt) -> bool:
    return stmt.op == _UNDIFFERENTIATED or isinstance(stmt.op, ByOrder)


def guarded(function: Block, active: set[Node]) -> tuple[Block, Guards]:
    """An equal function that also computes its guards; the very same block if it needs none."""
    if not any(_is_product(stmt) and stmt.results[0] in active for stmt in function.walk()):
        return function, {}
    finder = _Guarder(active)
    rebuilt = finder.block(function.param_types, lambda *params: finder.inline(function, params))
    return (rebuilt, finder.guards) if finder.guards else (function, {})


def _is_product(stmt: Stmt) -> bool:
    """Derived products need no guard: they have the one of the product that they were derived from."""
    is_entrywise = isinstance(stmt.op, Elementwise) and stmt.op.name in ("multiply", "divide")
    is_power = stmt.op == Elementwise("power") and not isinstance(stmt.operands[1], Const)
    is_product = is_entrywise or is_power or isinstance(stmt.op, Contract)
    return is_product and not stmt.derived and stmt.operands[0] is not stmt.operands[1]


class _Guarder(Builder):
    """Copies a function. Its tables are by the original's values, and hold the copy's."""

    def __init__(self, active: set[Node]) -> None:
        super().__init__()
        self.active = active
        self.masks: dict[Value, _Mask] = {}
        self.guards: Guards = {}
        self.carrying: set[Value] = set()  # the carries that were seen to become fixed
        self.names = Renaming()

    def new(self, x: Value) -> Value:
        return self.names[x]

    def may_be_fixed(self, x: Value) -> bool:
        return x not in self.active or self.masks.get(x) is not None

    def fixed(self, x: Value) -> Value:
        if x in self.active or isinstance(x, Const):
            return self.masks.get(x) or Const(Type(BOOL, self.new(x).type.shape), x not in self.active)
        return self.one(_UNDIFFERENTIATED, self.new(x))

    def fixed_at(self, x: Value, size: float) -> _Mask:
        """Where x is fixed and has this absolute value."""
        if not self.may_be_fixed(x) or (isinstance(x, Const) and not (np.abs(x.data) == size).any()):
            return None
        entries = Term(self, self.new(x))
        return self.apply(
            "bitwise_and", self.fixed(x), (abs(entries) if size else entries).equals(size).value
        )

    def either(self, masks: Sequence[_Mask]) -> _Mask:
        given = [mask for mask in masks if mask]
        return reduce(lambda a, b: self.apply("bitwise_or", a, b), given) if given else None

    def unless_nan(self, mask: _Mask, y: Value) -> _Mask:
        return mask and self.apply("bitwise_and", mask, self.apply("equal", y, y))

    def guard(self, value: Value, fixed: Value) -> None:
        self.guards[self.apply("hedge", self.apply("invert", fixed))] = value

    def copy(self, stmt: Stmt, names: Renaming) -> tuple[Value, ...]:
        self.names, op = names, stmt.op
        if self.active.isdisjoint(stmt.results) or (stmt.regions and not isinstance(op, If | Loop)):
            return super().copy(stmt, names)
        self.at, self.derived = stmt.at, True
        if isinstance(op, If):
            self.copy_branch(stmt)
        elif isinstance(op, Loop):
            self.copy_loop(stmt, op)
        elif isinstance(op, Contract) and _is_product(stmt):
            self.copy_contract(stmt, op)
        else:
            super().copy(stmt, names)
            self.derived = True
            if not stmt.results[0].type.is_growing:
                self.masks[stmt.results[0]] = self.mask_for(stmt)
        return tuple(map(self.new, stmt.results))

    def mask_for(self, stmt: Stmt) -> _Mask:
        op, operands, x = self.names.op(stmt), stmt.operands, stmt.operands[0]
        match op:
            case Elementwise():
                return self.entrywise_mask(stmt, op)
            case Select() if any(map(self.may_be_fixed, operands[1:])):
                return self.select(self.new(x), *map(self.fixed, operands[1:]))
            case Write(window, combine) if any(map(self.may_be_fixed, operands[:2])):
                write = Write(window, combine and "bitwise_and")
                return self.one(write, *map(self.fixed, operands[:2]), *map(self.new, operands[2:]))
            case Read() | Reshape() if self.may_be_fixed(x):
                return self.one(op, self.fixed(x), *map(self.new, operands[1:]))
            case Reduce(_, axes) if self.may_be_fixed(x):
                return self.reduce("bitwise_and", self.fixed(x), axes)
            case Scan(_, axis) if self.may_be_fixed(x):
                return self.one(Scan("bitwise_and", axis), self.fixed(x))
            case Cast():
                return self.masks.get(x)
        return None

    def entrywise_mask(self, stmt: Stmt, op: Elementwise) -> _Mask:
        name, operands, y = op.name, stmt.operands, self.new(stmt.results[0])
        partials, still, absorbed = partials_of(op), None, None
        if any(isinstance(partial, Piecewise) for partial in partials) or all(
            map(self.may_be_fixed, operands)
        ):
            still = self.all_fixed(stmt, op)
        sizes = (0, np.inf) if _is_product(stmt) else (np.inf,) * (name in ("add", "subtract"))
        if not stmt.derived:
            facing = [x for x, other in zip(operands, operands[::-1]) if other in self.active]
            if name == "power":  # only the base absorbs, and not where the exponent is 0
                facing = list(operands[:1]) * (operands[1] in self.active)
            absorbed = self.unless_nan(self.either([self.fixed_at(x, s) for x in facing for s in sizes]), y)
            if absorbed and name == "power":
                absorbed = self.apply("bitwise_and", absorbed, self.apply("not_equal", y, 1))
        if absorbed and _is_product(stmt):
            self.guard(y, absorbed)
        return self.either([still, absorbed])

    def all_fixed(self, stmt: Stmt, op: Elementwise) -> _Mask:
        """Where each operand is fixed or discarded."""
        if op.name != "relu" and not any(map(self.may_be_fixed, stmt.operands)):
            return None
        primals = [Term(self, self.new(x)) for x in (*stmt.results, *stmt.operands)]
        masks = [
            Term(self, self.fixed(x)) | ~partial.kept(*primals)
            if isinstance(partial, Piecewise)
            else Term(self, self.fixed(x))
            for x, partial in zip(stmt.operands, partials_of(op))
        ]
        return reduce(Term.__and__, masks).value

    def copy_contract(self, stmt: Stmt, op: Contract) -> None:
        """A row of fixed zeros, or one with a fixed infinity, makes a fixed row of the result.

        A column of fixed zeros discards the row of the other operand that it meets.
        """
        operands, groups, shape = (
            list(map(self.new, stmt.operands)),
            (op.left, op.right),
            self.names.shape(stmt.results[0].type.shape),
        )
        rows: list[_Mask] = []
        for k, x in enumerate(stmt.operands):
            own, others = groups[k], groups[1 - k]
            if stmt.operands[1 - k] not in self.active:
                continue
            zeros = self.fixed_at(x, 0)
            for mask, combine in (zeros, "bitwise_and"), (self.fixed_at(x, np.inf), "bitwise_or"):
                rows.append(mask and spread(self, collapsed(self, combine, mask, own, op.out), op.out, shape))
            if zeros:
                idle = collapsed(self, "bitwise_and", zeros, own, others)
                operands[1 - k] = self.with_idle_rows(operands[1 - k], others, idle)
        self.derived = False
        y = self.names[stmt.results[0]] = self.one(op, *operands)
        self.derived = True
        self.masks[stmt.results[0]] = fixed = self.unless_nan(self.either(rows), y)
        if fixed:
            self.guard(y, fixed)

    def with_idle_rows(self, x: Value, labels: Sequence[int], idle: Labelled) -> Value:
        """Another name for x, with a guard that discards those of the rows that are finite."""
        alias = self.one(Reshape(x.type.shape), x)
        finite = collapsed(self, "bitwise_and", is_finite(self, x), labels, idle.labels)
        both = self.apply("bitwise_and", idle.mask, spread(self, finite, idle.labels, idle.mask.type.shape))
        kept = Labelled(self.apply("hedge", self.apply("invert", both)), idle.labels)
        self.guards[spread(self, kept, labels, x.type.shape)] = alias
        return alias

    def with_masks(self, values: Sequence[Value], masked: Sequence[bool]) -> list[Value]:
        self.derived = True
        return [*map(self.new, values), *map(self.fixed, compress(values, masked))]

    def adopt(self, values: Sequence[Value], masked: Sequence[bool], copies: Sequence[Value]) -> None:
        self.names.update(zip(values, copies))
        self.masks.update(zip(compress(values, masked), copies[len(values) :]))

    def has_mask(self, target: Value, source: Value) -> bool:
        return target in self.active and not target.type.is_growing and self.may_be_fixed(source)

    def copy_branch(self, stmt: Stmt) -> None:
        arms = []
        for region in stmt.regions:
            with self.nested() as stmts:
                self.inline(region, (), self.names)
            arms.append(stmts)
        sources = zip(*(region.results for region in stmt.regions))
        masked = [any(self.has_mask(y, x) for x in pair) for y, pair in zip(stmt.results, sources)]
        regions = []
        for stmts, region in zip(arms, stmt.regions):
            with self.nested(stmts):
                results = self.with_masks(region.results, masked)
            regions.append(Block((), tuple(stmts), tuple(results)))
        self.derived = stmt.derived
        self.adopt(stmt.results, masked, self.emit(stmt.op, self.new(stmt.operands[0]), regions=regions))

    def copy_loop(self, stmt: Stmt, op: Loop) -> None:
        (body,), known = stmt.regions, len(self.guards)
        masked = [
            x in self.carrying or self.has_mask(x, start) for x, start in zip(body.params, stmt.operands)
        ]
        operands = self.with_masks(stmt.operands, masked)

        def trip(*params: Var) -> list[Value]:
            self.adopt(body.params, masked, params)
            self.inline(body, params[: len(body.params)], self.names)
            return self.with_masks(body.results, masked[1:])

        region = self.block([x.type for x in operands], trip)
        if any(self.has_mask(c.param, c.end) and not m for c, m in zip(carries_of(stmt), masked[1:])):
            self.carrying.update(x for x in body.params if x in self.active and not x.type.is_growing)
            self.guards = dict(list(self.guards.items())[:known])
            return self.copy_loop(stmt, op)
        self.derived = stmt.derived
        self.adopt(stmt.results, masked, self.emit(op, *operands, regions=[region]))

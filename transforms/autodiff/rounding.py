"""Estimates a function's rounding error, by a *rough* run beside the exact one.

Each op of the rough run leaves its result at least as far from the exact one as it could round. So errors
are amplified as real ones are, but neither cancel nor add up over a long loop. Conditions, indices and trip
counts are the exact run's, so both take one path.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from ...ir.builder import Builder
from ...ir.calls import Checkpoint
from ...ir.dataflow import Node
from ...ir.elementwise import Elementwise, Select
from ...ir.ops import Check, Contract, If, Loop, Read, Reduce, Reshape, Scan, Write
from ...ir.program import Block, Stmt, Value
from ...ir.renaming import Renaming
from ...ir.terms import Term, call, where
from ..inlining import inline_calls
from .activity import active_values

_UNITS = 1.5  # in the last place


def with_rough_results(function: Block, wrt: Sequence[int]) -> Block:
    """(*params) -> (*results, *rough results). Only what these parameters go into is roughened."""
    function = inline_calls(function, lambda stmt: isinstance(stmt.op, Checkpoint))
    b = _Roughener(active_values(function, wrt, range(len(function.results))))

    def body(*params: Value) -> list[Value]:
        b.adopt(function.params, (), params)
        return b.run(function, function.results)

    return b.block(function.param_types, body)


class _Roughener(Builder):
    def __init__(self, active: set[Node]) -> None:
        super().__init__()
        self.active = active
        self.exact = Renaming()
        self.rough = Renaming()

    def both(self, values: Sequence[Value], doubled: Sequence[Value]) -> list[Value]:
        """The exact copies of some values, and then the rough copies of others."""
        exact = self.exact
        return [*(exact[x] for x in values), *(self.rough.get(x, exact[x]) for x in doubled)]

    def adopt(self, values: Sequence[Value], doubled: Sequence[Value], copies: Sequence[Value]) -> None:
        self.exact.update(zip(values, copies))
        self.rough.update(zip(doubled, copies[len(values) :]))

    def run(self, block: Block, doubled: Sequence[Value]) -> list[Value]:
        for stmt in block.stmts:
            self.at = stmt.at
            if self.active.isdisjoint(stmt.results):
                self.copy(stmt, self.exact)
            elif isinstance(stmt.op, If):
                self.run_branch(stmt)
            elif isinstance(stmt.op, Loop):
                self.run_loop(stmt)
            else:
                rough = self.copy(stmt, Renaming(zip(stmt.reads, self.both((), stmt.reads))))
                for y, *pair in zip(stmt.results, self.copy(stmt, self.exact), rough):
                    if y in self.active:
                        self.rough[y] = self.rounded(stmt, *(Term(self, x) for x in pair)).value
        return self.both(block.results, doubled)

    def run_branch(self, stmt: Stmt) -> None:
        places = [k for k, y in enumerate(stmt.results) if y in self.active]
        then, otherwise = (partial(self.run, arm, [arm.results[k] for k in places]) for arm in stmt.regions)
        copies = self.branch(self.both(stmt.operands, ())[0], then, otherwise)
        self.adopt(stmt.results, [stmt.results[k] for k in places], copies)

    def run_loop(self, stmt: Stmt) -> None:
        (body,) = stmt.regions
        places = [k for k, x in enumerate(body.params) if x in self.active]
        operands = self.both(stmt.operands, [stmt.operands[k] for k in places])

        def trip(*params: Value) -> list[Value]:
            self.adopt(body.params, [body.params[k] for k in places], params)
            return self.run(body, [body.results[k - 1] for k in places])

        copies = self.emit(stmt.op, *operands, regions=[self.block([x.type for x in operands], trip)])
        self.adopt(stmt.results, [stmt.results[k] for k in places], copies)

    def rounded(self, stmt: Stmt, exact: Term, rough: Term) -> Term:
        """A sum rounds in the last place of its terms, and anything else in that of its result."""
        op = Elementwise("add") if stmt.op == Elementwise("subtract") else stmt.op
        match op:
            case Read() | Write() | Reshape() | Select() | Check():
                return rough
            case Elementwise("add") | Reduce("add") | Scan("add") | Contract():
                terms = (self.apply("absolute", x) for x in self.both(stmt.operands, ()))
                size = Term(self, self.one(op, *terms))
            case _:
                size = abs(exact)
        least, error = size * (_UNITS * float(np.finfo(exact.dtype).eps)), rough - exact
        is_enough = (least < abs(error)) & (abs(error) < math.inf)
        return where(is_enough, rough, exact + call("copysign", least, error))

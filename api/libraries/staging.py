"""The user's function inside a solver that is written in plain Python, and what else such a solver needs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..base.errors import ErrorCode, TransformError
from ..base.once import cached_property
from ..ir.elementwise import Cast, Elementwise, Select
from ..ir.ops import Read, Reduce
from ..ir.program import Block, Stmt, Var
from ..ir.sorting import ArgSort
from ..tracing.core.operands import as_array, ensure, value_of
from ..tracing.core.sizes import expect, may_expect
from ..tracing.core.trace import current, here
from ..tracing.core.traced import wrap
from ..tracing.core.trees import leaf_forms
from ..tracing.functions import Arguments, TracedCall
from ..tracing.libraries.common import primitive
from ..transforms.simplify import simplify
from .probes import Jets, Probes, held
from .runtime import Compiled, Subroutine, traced_once

_FEW = 32
_SWITCHES = "less less_equal sign step copysign floor ceil rint trunc remainder fmod floor_divide arctan2"
_KINKS = "absolute maximum minimum relu"


class Staged:
    """A function of numbers and arrays that gives one array. It is traced once, and each call is a copy."""

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        call = _from_sources(traced_once(function, *examples))
        self._code = Compiled(simplify(call.block), Arguments.of(examples, {}).leaf_forms, call.result)
        self.captures = tuple(map(wrap, call.captures))
        self.shape = leaf_forms(call.result)[0].type.shape
        stmts = self._code.block.walk()
        sizes = {stmt.results[0] for stmt in stmts if _is_one_of(stmt, "absolute root")}
        has_sign = any(_is_one_of(stmt, "divide") and not sizes.isdisjoint(stmt.operands) for stmt in stmts)
        self.may_jump = has_sign or any(map(_switches, stmts))
        self.may_bend = self.may_jump or any(_is_one_of(stmt, _KINKS) for stmt in stmts)

    def at(self, *args: Any) -> Any:
        current().at = here()
        return Subroutine(self._code, self.captures)(*args)

    def value(self, *args: Any) -> Any:
        """`at` with no slopes, and so without what a solver inside it does for them."""
        current().at = here()
        return held(Subroutine(self._final, tuple(map(held, self.captures)))(*map(held, args)))

    def probes(self) -> Probes:
        """See Note [Probes]."""
        return Probes.of(self._jets, self.captures)

    @cached_property
    def _final(self) -> Compiled:
        return Compiled(simplify(self._code.block, final=True), self._code.arguments, self._code.result)

    @cached_property
    def _jets(self) -> Jets:
        return Jets(self._code)


def _from_sources(call: TracedCall) -> TracedCall:
    """The call with the formulas of the numbers that it captures, so that a probe moves them together.

    A limit of `sqrt(e)` must move with `e`, or it would cross the singularity of `1 / sqrt(e - x * x)`.
    """
    stmts: dict[Stmt, None] = {}

    def include(var: Var, depth: int) -> None:
        stmt = current().definitions.get(var)
        if stmt and stmt not in stmts and depth and isinstance(stmt.op, Elementwise | Select | Cast | Read):
            is_small = all(x.type.size <= _FEW for x in stmt.operands) and not var.type.shape
            if is_small and stmt.is_static and not stmt.has_complex:
                for read in stmt.reads:
                    include(read, depth - 1)
                stmts[stmt] = None

    for var in call.captures:
        include(var, _FEW)
    own = call.block.params[: len(call.varied)]
    closed = Block(own, (*stmts, *call.block.stmts), call.block.results).closed()
    return replace(call, block=closed, captures=closed.params[len(own) :])


def _switches(stmt: Stmt) -> bool:
    if not stmt.operands or not stmt.operands[0].type.is_float:
        return False
    if isinstance(stmt.op, Cast):
        return stmt.op.dtype.kind in "iu"
    is_choice = _is_one_of(stmt, "equal") and all(type(x) is Var for x in stmt.operands)  # as in `argmax`
    return is_choice or isinstance(stmt.op, ArgSort) or _is_one_of(stmt, _SWITCHES)


def _is_one_of(stmt: Stmt, names: str) -> bool:
    op = stmt.op
    name = op.name if isinstance(op, Elementwise) else op.combine if isinstance(op, Reduce) else None
    return name in names.split() and stmt.operands[0].type.is_float


def with_slopes_of(smooth: Any, value: Any) -> Any:
    return primitive("surrogate", *np.broadcast_arrays(as_array(value), as_array(smooth)))


def usually(count: Any, expected: Any) -> Any:
    """`count`, as `expected` for as long as that holds. See Note [Expected lengths]."""
    current().at = here()
    if not may_expect():
        return count
    expect(value_of(count != expected))
    return expected


def require_smooth(holds: Any, message: str, hint: str) -> None:
    """NOT_DIFFERENTIABLE, at run time."""
    current().at = at = here()
    ensure(holds, partial(_not_differentiable, at, hint), message)


def _not_differentiable(at: Any, hint: str, message: str) -> TransformError:
    return TransformError(ErrorCode.NOT_DIFFERENTIABLE, message, at, hint)

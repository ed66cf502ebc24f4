"""The user's function inside a solver that is written in plain Python, and what else such a solver needs.

Note [Probes]
A solver picks its steps for the values. They may be far too long for the slopes: at rest, y' = -k y allows
any step, though its slope in y0 decays. So slopes come from a second run, whose error control also watches
a *probe*: the change of the solution when all that is differentiated moves in one arbitrary direction.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..base.errors import ErrorCode, TransformError
from ..base.once import cached_property
from ..base.types import Type
from ..ir.elementwise import Cast, Elementwise, Select
from ..ir.ops import Read, Reduce
from ..ir.program import Block, Stmt, Value, Var
from ..ir.sorting import ArgSort
from ..tracing.core.operands import as_array, ensure, pairs_of, value_of
from ..tracing.core.sizes import expect, may_expect
from ..tracing.core.trace import current, here
from ..tracing.core.traced import Traced, wrap
from ..tracing.core.trees import leaf_forms
from ..tracing.functions import TracedCall
from ..tracing.libraries.common import cast, primitive
from ..tracing.trials import attempt
from ..transforms.autodiff.forward import push_forward
from ..transforms.simplify import simplify
from .runtime import traced_once

_FEW = 32
_SWITCHES = "less less_equal sign step copysign floor ceil rint trunc remainder fmod floor_divide arctan2"
_KINKS = "absolute maximum minimum relu"


class Staged:
    """A function of numbers and arrays that gives one array. It is traced once, and each call is a copy."""

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        call = _from_sources(traced_once(function, *examples))
        self._call, self._block = call, simplify(call.block)
        self.captures = tuple(map(wrap, call.captures))
        self.shape = leaf_forms(call.result)[0].type.shape
        stmts = list(self._block.walk())
        sizes = {stmt.results[0] for stmt in stmts if _is_one_of(stmt, "absolute root")}
        has_sign = any(_is_one_of(stmt, "divide") and not sizes.isdisjoint(stmt.operands) for stmt in stmts)
        self.may_jump = has_sign or any(map(_switches, stmts))
        self.may_bend = self.may_jump or any(_is_one_of(stmt, _KINKS) for stmt in stmts)

    def at(self, *args: Any) -> Any:
        return self._inlined(self._block, args, self._call.captures)

    def value(self, *args: Any) -> Any:
        """`at` with no slopes, and so without what a solver inside it does for them."""
        return self._held(self._final, args, self.captures)

    def moved(self, by: Any, *args: Any) -> Any:
        """`value`, with the captured values moved so far in the probe's direction."""
        return self._held(self._final, args, self._nudged(by))

    def _nudged(self, by: Any) -> list[Any]:
        values = [x + by * nudge(x, k) if x.dtype.kind == "f" else x for k, x in enumerate(self.captures)]
        return [cast(y, x.dtype) for x, y in zip(self.captures, values)]

    def probe(self, tangent: Any, *args: Any, by: Any = None) -> Any:
        """The slope in the probe's direction, where the last argument has this tangent. See Note [Probes]."""
        block, moving = self._linear
        tangents = [cast(nudge(self.captures[k], k), self.captures[k].dtype) for k in moving]
        captures = self.captures if by is None else self._nudged(by)
        return self._held(block, args, [*captures, tangent, *tangents])

    def _held(self, block: Block, args: Sequence[Any], rest: Sequence[Any]) -> Any:
        return held(self._inlined(block, [*map(held, args)], [pairs_of(held(x)) for x in rest]))

    @cached_property
    def _final(self) -> Block:
        return simplify(self._block, final=True)

    def _inlined(self, block: Block, args: Sequence[Any], rest: Sequence[Value]) -> Any:
        current().at = here()
        return self._call.finish(current().inline(block, [*map(pairs_of, args), *rest]))

    @cached_property
    def _linear(self) -> tuple[Block, list[int]]:
        """What has no derivative is left out, as it will be refused if it is ever differentiated."""
        last = len(self._call.varied) - 1

        def along(captured: list[int]) -> Block | None:
            with attempt():
                both = push_forward(self._block, [last, *(last + 1 + k for k in captured)], [0])
                return simplify(replace(both, results=both.results[1:]), final=True)
            return None

        moving = [k for k, x in enumerate(self.captures) if x.dtype.kind == "f"]
        block = along(moving) or along(moving := [k for k in moving if along([k])])
        types: list[Type] = [*self._block.param_types, self._block.param_types[last]]
        return block or current().block(types, lambda *xs: self._zeros()), moving

    def _zeros(self) -> list[Value]:
        return [value_of(np.zeros(x.shape, x.dtype)) for x in self._block.result_types]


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


def held(x: Any) -> Any:
    """`stop_gradient` of one number or array. What follows from it is never worked out while tracing."""
    if not isinstance(x, Traced) or x.dtype.kind not in "fc" or x.is_constant:
        return x
    return _at_run_time(primitive("stop_gradient", x))


def _at_run_time(x: Traced) -> Any:
    """Or a count of steps would specialise the trace on the floats that it follows from."""
    current().hopeless.add(x.read())
    return x


def with_slopes_of(smooth: Any, value: Any) -> Any:
    return primitive("surrogate", *np.broadcast_arrays(as_array(value), as_array(smooth)))


def is_differentiated(*values: Any) -> Any:
    """A flag that becomes a constant once all transforms are done, so that a branch on it costs nothing."""
    flag: Any = False
    for x in values:
        if isinstance(x, Traced) and x.dtype.kind in "fc" and not x.is_constant:
            flag = flag | ~_at_run_time(primitive("undifferentiated", np.sum(np.real(x) + np.imag(x))))
    return flag


def nudge(x: Any, number: int = -1) -> Any:
    """The probe's direction for one input: of about its size, and zero unless it is differentiated."""
    size = held(abs(as_array(x)))
    count = np.arange(size.size).reshape(size.shape)
    weights = 1 + 0.5 * np.cos(count * count + math.e * number)
    return np.where(is_differentiated(x) & (size < np.inf), weights * np.where(size > 0, size, 1), 0)[()]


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

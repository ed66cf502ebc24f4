"""Tangents and adjoints, and the steps on them that forward and reverse mode share.

Note [Discarded entries]
The slope of `where(x > 0, sqrt(x), 0)` at -1 is zero, though the chain rule gives 0 * NaN. So a flow may
have a mask, and stands for exactly zero where the mask is false, whatever its value holds there. A run of
elementwise ops just hands the mask on; one select cleans the value when it is summed with something else.
Masks end at matrix products, loop carries and custom rules. One that nothing needs is dead code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..ir.builder import Builder
from ..ir.elementwise import Elementwise
from ..ir.errors import ErrorCode, TransformError
from ..ir.ops import If, Reduce, Scan
from ..ir.program import Block, Const, Stmt, Value, number_in
from ..ir.terms import Term, where
from ..ir.types import BOOL, Shape, Type
from ..ir.window import Window, along
from .partials import PARTIALS, Piecewise, Refusal
from .views import other_axes


class Flow(NamedTuple):
    """A tangent or an adjoint. Where one is optional, None stands for zero."""

    value: Value
    mask: Value | None = None  # None keeps every entry
    clean: bool = True  # the value is zero wherever the mask is false


class Arm(NamedTuple):
    """One side of a branch under construction."""

    stmts: list[Stmt]
    values: Sequence[Value]
    flows: Sequence[Flow | None]


def mask_of(flow: Flow | None, shape: Shape) -> Value:
    return flow.mask if flow and flow.mask else Const(Type(BOOL, shape), flow is not None)


def has_slope(op: Elementwise, k: int) -> bool:
    return PARTIALS[op.name][k] is not None


class FlowBuilder(Builder):
    def seed(self, value: Value, sparse: bool) -> Flow:
        return Flow(value, self.apply("not_equal", value, 0) if sparse else None)

    def cleaned(self, flow: Flow) -> Flow:
        if flow.clean or flow.mask is None:
            return flow
        return Flow(self.select(flow.mask, flow.value, 0), flow.mask)

    def dense(self, flow: Flow | None, type: Type) -> Value:
        return self.cleaned(flow).value if flow else Const(type, 0)

    def restricted(self, flow: Flow, kept: Value) -> Flow:
        return Flow(flow.value, self.apply("bitwise_and", flow.mask, kept) if flow.mask else kept, False)

    def summed(self, a: Flow | None, b: Flow) -> Flow:
        if a is None:
            return b
        if a.mask is b.mask:
            return Flow(self.apply("add", a.value, b.value), a.mask, a.clean and b.clean)
        mask = self.apply("bitwise_or", a.mask, b.mask) if a.mask and b.mask else None
        return Flow(self.apply("add", self.cleaned(a).value, self.cleaned(b).value), mask)

    def scaled(self, flow: Flow, name: str, by: Value) -> Flow:
        return Flow(self.apply(name, flow.value, by), flow.mask, flow.mask is None)

    def moved(self, flow: Flow, move: Callable[[Value], Value]) -> Flow:
        return Flow(move(flow.value), flow.mask and move(flow.mask), flow.clean)

    def totalled(self, flow: Flow, total: Callable[[str, Value], Value]) -> Flow:
        """Add entries up with `total(combiner, x)`. A sum is kept if any of its terms is."""
        return Flow(total("add", self.cleaned(flow).value), flow.mask and total("bitwise_or", flow.mask))

    def through(self, op: Elementwise, k: int, flow: Flow, result: Value, operands: Sequence[Value]) -> Flow:
        """The flow times the partial derivative for operand k."""
        partial = PARTIALS[op.name][k]
        assert partial is not None
        if isinstance(partial, Refusal):
            raise TransformError(ErrorCode.NOT_DIFFERENTIABLE, partial.reason, self.at, partial.hint)
        d, *primals = (Term(self, x) for x in (flow.value, result, *operands))
        if isinstance(partial, Piecewise):
            kept = partial.kept(*primals).value
            return self.restricted(flow._replace(value=partial.formula(d, *primals).value), kept)
        stays_clean = flow.mask is None or (flow.clean and _keeps_zeros(op.name, k, operands))
        return Flow(partial(d, *primals).value, flow.mask, stays_clean)

    def unreduced(self, x: Value, shape: Shape, axes: Sequence[int]) -> Value:
        return self.broadcast(x, shape, other_axes(len(shape), axes))

    def extremes(self, op: Reduce, x: Value, y: Value) -> tuple[Value, Value]:
        """Which entries made a maximum or minimum, and how many share each; NaN where the result is."""
        entries, best = Term(self, x), Term(self, self.unreduced(y, x.type.shape, op.axes))
        kept = ~(entries < best if op.combine == "maximum" else best < entries)
        count, result = Term(self, self.reduce("add", kept.cast(x.type.dtype).value, op.axes)), Term(self, y)
        return kept.value, where(result.equals(result), count, result).value

    def cofactors(self, x: Value, axes: Sequence[int]) -> Value:
        """For each entry, the product of the others along the axes. It never divides, so zeros are fine."""
        shape, done = x.type.shape, list[int]()
        product: Value = Const(x.type, 1)
        for axis in reversed(axes):
            after = self.flipped(self._product_before(self.flipped(x, axis), axis), axis)
            others = self.apply("multiply", self._product_before(x, axis), after)
            product = self.apply("multiply", product, self.unreduced(others, shape, done))
            x = self.reduce("multiply", x, [axis])
            done.append(axis)
        return product

    def _product_before(self, x: Value, axis: int) -> Value:
        shape = [n - (k == axis) for k, n in enumerate(x.type.shape)]
        head, tail = (
            Window.of(shape, [along(k, by * (k == axis)) for k in range(len(shape))]) for by in (0, 1)
        )
        return self.write(Const(x.type, 1), tail, self.one(Scan("multiply", axis), self.read(x, head)))

    def flipped(self, x: Value, axis: int) -> Value:
        shape = x.type.shape
        steps = [along(k, n - 1, -1) if k == axis else along(k) for k, n in enumerate(shape)]
        return self.read(x, Window.of(shape, steps))

    def joined(self, condition: Value, arms: Sequence[Arm]) -> tuple[Sequence[Value], list[Flow | None]]:
        """Emit a branch that yields values and flows. A flow missing on one side is discarded there."""
        columns = [list(column) for column in zip(*(arm.values for arm in arms))]
        count, places = len(columns), list[tuple[int, bool] | None]()
        for pair in zip(*(arm.flows for arm in arms)):
            type = next((flow.value.type for flow in pair if flow), None)
            if type is None:
                places.append(None)
                continue
            masked = not type.is_growing and any(flow is None or flow.mask for flow in pair)
            places.append((len(columns), masked))
            columns.append([])
            for arm, flow in zip(arms, pair):
                with self.nested(arm.stmts):
                    columns[-1].append(self.dense(flow, type))
            columns += [[mask_of(flow, type.shape) for flow in pair]] * masked
        regions = [Block((), tuple(arm.stmts), tuple(c[k] for c in columns)) for k, arm in enumerate(arms)]
        results = self.emit(If(), condition, regions=regions)
        flows = [Flow(results[p[0]], results[p[0] + 1] if p[1] else None) if p else None for p in places]
        return results[:count], flows


def _keeps_zeros(name: str, k: int, operands: Sequence[Value]) -> bool:
    """Whether the partial is a finite constant."""
    if name in ("multiply", "divide"):
        factor = number_in(operands[1 - k]) if k == 0 or name == "multiply" else None
        return bool(factor and np.isfinite(factor))
    return name in ("add", "subtract", "negative")

"""Tangents and adjoints, and the steps on them that forward and reverse mode share.

Note [Discarded entries]
The slope of `where(x > 0, sqrt(x), 0)` at -1 is zero, though the chain rule gives 0 * NaN. So a flow may
have a mask, and stands for exactly zero where the mask is false, whatever its value holds there. A run of
elementwise ops just hands the mask on; one select cleans the value when it is summed with something else.
Masks end at factorisations and custom rules, and one that nothing needs is dead code. Those that cross a
matrix product or pass from trip to trip are hedged, so they cost nothing until a NaN shows: Note [Hedges].
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple, TypeAlias

import numpy as np

from ...base.errors import NOWHERE, ErrorCode, Location, TransformError
from ...base.types import BOOL, Shape, Type
from ...ir.builder import Builder
from ...ir.elementwise import Elementwise
from ...ir.ops import Contract, If, Reduce, Scan
from ...ir.program import Block, Const, Stmt, Value, number_in
from ...ir.terms import Term, where
from ...ir.window import Window, along
from ..contractions import Labelled, collapsed, product, sides, spread
from ..views import other_axes
from .rules.partials import Piecewise, Refusal, partials_of


class Flow(NamedTuple):
    """A tangent or an adjoint. Where one is optional, None stands for zero."""

    value: Value
    mask: Value | None = None  # None keeps every entry
    clean: bool = True  # the value is zero wherever the mask is false


Flows: TypeAlias = Sequence[Flow | None]
Trip: TypeAlias = Callable[[Sequence[Value], Sequence[Flow]], tuple[Sequence[Value], Flows]]


class Arm(NamedTuple):
    """One side of a branch under construction."""

    stmts: list[Stmt]
    values: Sequence[Value]
    flows: Sequence[Flow | None]


def mask_of(flow: Flow | None, shape: Shape) -> Value:
    return flow.mask if flow and flow.mask else Const(Type(BOOL, shape), flow is not None)


def has_slope(op: Elementwise, k: int) -> bool:
    return partials_of(op)[k] is not None


class FlowBuilder(Builder):
    def __init__(self, at: Location = NOWHERE) -> None:
        super().__init__(at, derived=True)
        self.in_loop = False
        self.discarding: set[Stmt] = set()  # the loops that were seen to mask a flow that came in whole

    def hedged(self, mask: Value) -> Value:
        """A growing mask is hedged row by row, as it is read."""
        return mask if number_in(mask) or mask.type.is_growing else self.apply("hedge", mask)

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

    def guarded(self, flow: Flow, kept: Value) -> Flow:
        """As `restricted`, for a hedged mask. A clean flow stays so, and then needs no select without it."""
        return Flow(self.select(kept, flow.value, 0), self.restricted(flow, kept).mask, flow.clean)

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
        value, mask = move(flow.value), flow.mask and move(flow.mask)
        return Flow(value, self.hedged(mask) if mask and flow.value.type.is_growing else mask, flow.clean)

    def totalled(self, flow: Flow, total: Callable[[str, Value], Value]) -> Flow:
        """Add entries up with `total(combiner, x)`. A sum is kept if any of its terms is."""
        return Flow(total("add", self.cleaned(flow).value), flow.mask and total("bitwise_or", flow.mask))

    def through(self, op: Elementwise, k: int, flow: Flow, result: Value, operands: Sequence[Value]) -> Flow:
        """The flow times the partial derivative for operand k."""
        partial = partials_of(op)[k]
        assert partial is not None
        if isinstance(partial, Refusal):
            raise TransformError(ErrorCode.NOT_DIFFERENTIABLE, partial.reason, self.at, partial.hint)
        d, *primals = (Term(self, x) for x in (flow.value, result, *operands))
        if isinstance(partial, Piecewise):
            kept = partial.kept(*primals).value
            return self.restricted(flow._replace(value=partial.formula(d, *primals).value), kept)
        stays_clean = flow.mask is None or (flow.clean and _keeps_zeros(op.name, k, operands))
        return Flow(partial(d, *primals).value, flow.mask, stays_clean)

    def contracted(self, op: Contract, k: int, flow: Flow, factor: Value) -> Flow:
        """The contraction of a factor with the flow as operand k.

        Rows of the factor that meet only discarded entries are left out, and a sum is kept if any term is.
        """
        own, others = sides(op, k)

        def kept(mask: Value, labels: Sequence[int], shape: Shape) -> Value:
            rows = collapsed(self, "bitwise_or", mask, own, labels)
            return spread(self, Labelled(self.hedged(rows.mask), rows.labels), labels, shape)

        is_tame = isinstance(factor, Const) and bool(np.isfinite(factor.data).all())
        if flow.mask and not is_tame and not set(own) <= set(op.out):
            factor = self.select(kept(flow.mask, others, factor.type.shape), factor, 0)
        y = product(self, op, k, self.cleaned(flow).value, factor)
        return Flow(y, flow.mask and kept(flow.mask, op.out, y.type.shape), is_tame or not flow.mask)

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
        shape = [self.shortened(n) if k == axis else n for k, n in enumerate(x.type.shape)]
        head, tail = (
            Window.of(shape, [along(k, by * (k == axis)) for k in range(len(shape))]) for by in (0, 1)
        )
        return self.write(Const(x.type, 1), tail, self.one(Scan("multiply", axis), self.read(x, head)))

    def joined(self, condition: Value, arms: Sequence[Arm]) -> tuple[Sequence[Value], list[Flow | None]]:
        """Emit a branch that yields values and flows. A flow missing on one side is discarded there."""
        columns = [list(column) for column in zip(*(arm.values for arm in arms))]
        count, places = len(columns), list[tuple[int, bool] | None]()
        for pair in zip(*(arm.flows for arm in arms)):
            type = next((flow.value.type for flow in pair if flow), None)
            if type is None:
                places.append(None)
                continue
            masked = any(flow is None or flow.mask for flow in pair)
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

    def repeated(
        self,
        original: Stmt,
        operands: Sequence[Value],
        flows: Flows,
        types: Sequence[Type],
        trip: Trip,
        stoppable: bool = False,
    ) -> tuple[Stmt, list[Flow]]:
        """Emit a loop with these operands that also carries flows, and their masks if they need any."""
        masked = [not flow or flow.mask is not None or original in self.discarding for flow in flows]
        count, ends = len(operands), list[Flow | None]()

        def packed(state: Flows) -> list[Value]:
            pairs = list(zip(state, types))
            values = [self.dense(flow, type) for flow, type in pairs]
            return values + [mask_of(flow, type.shape) for flow, type in compress(pairs, masked)]

        def unpacked(parts: Sequence[Value]) -> list[Flow]:
            masks = iter(parts[len(types) :])
            return [
                Flow(value, self.hedged(next(masks)) if flag else None) for value, flag in zip(parts, masked)
            ]

        def body(*params: Value) -> list[Value]:
            results, after = trip(params[:count], unpacked(params[count:]))
            self.at, self.derived = original.at, True
            ends.extend(after)
            return [*results, *packed(after)]

        outer, self.in_loop = self.in_loop, True
        with self.nested() as stmts:
            results = self.loop(operands[0], [*operands[1:], *packed(flows)], body, stoppable)
        self.in_loop = outer
        whole = [end is not None and end.mask is None for end in ends]
        if not all(flag or is_whole for flag, is_whole in zip(masked, whole)):
            self.discarding.add(original)
            return self.repeated(original, operands, flows, types, trip, stoppable)
        self.stmts += stmts
        runs = not stoppable and (number_in(operands[0]) or 0) > 0
        finals = zip(unpacked(results[count:]), whole)
        return stmts[-1], [Flow(flow.value) if runs and is_whole else flow for flow, is_whole in finals]


def _keeps_zeros(name: str, k: int, operands: Sequence[Value]) -> bool:
    """Whether the partial is a finite constant."""
    if name in ("multiply", "divide"):
        factor = number_in(operands[1 - k]) if k == 0 or name == "multiply" else None
        return bool(factor and np.isfinite(factor))
    return name in ("add", "subtract", "negative")

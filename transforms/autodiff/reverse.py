"""Reverse mode: a function, followed by the statements that pull adjoints back through it.

An adjoint is zero until something adds to it. Indexed reads add in place through their own window, and
accumulators pass linearly through branches and loops, so an element update costs O(1) backwards too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress

from ...base.errors import Location
from ...base.types import BOOL, FLOAT32, INDEX, INT64, Type
from ...ir.builder import Builder
from ...ir.calls import Checkpoint
from ...ir.dataflow import Node, carries_of
from ...ir.effects import repeatable
from ...ir.elementwise import Cast, Elementwise, Select
from ...ir.ops import Check, Contract, If, Loop, Read, Reduce, Reshape, Scan, Write
from ...ir.program import Block, Const, Stmt, Value, Var
from ...ir.renaming import Renaming
from ...ir.window import Window
from ..matrices import mirrored_axis
from ..simplify import simplify
from ..views import are_disjoint, inverse, is_distinct, repeated_axes, without
from .checkpointing import Budget, checkpointed, strip_sizes
from .constancy import Guards
from .differentials import Arm, Flow, FlowBuilder, Flows, has_slope, mask_of
from .expansion import prepared
from .joining import Joiner
from .rules import rule_for
from .rules.rule import Seeds

_LOOK_BACK = 8  # writes


def pull_back(
    function: Block,
    wrt: Sequence[int],
    outputs: Sequence[int],
    sparse: bool = False,
    linear: bool = False,
    budget: Budget | None = None,
) -> Block:
    """(*params, an adjoint per index in `outputs`) -> (*results, a gradient per index in `wrt`).

    With `sparse`, the zeros of those adjoints count as discarded. A `linear` function is a derivative that
    is being transposed. Simplify the function first: what the forward pass saves is decided here.
    """
    forward, active, guards = prepared(function, wrt, outputs, linear)
    sweep = _BackwardSweep(active, guards, forward.at)

    def backward(*seeds: Value) -> list[Value]:
        for k, seed in zip(outputs, seeds):
            seed = sweep.read(seed, Window.whole(forward.results[k].type.shape))
            sweep.add(forward.results[k], sweep.seed(seed, sparse))
        sweep.run(forward)
        return [sweep.dense(sweep.flows.get(forward.params[k]), forward.params[k].type) for k in wrt]

    # A parameter cannot name a length that the function computes. The caller sees to it that they are equal.
    given = Renaming({length: Var(INDEX) for length in forward.found_lengths})
    undoing = sweep.block([given.type(forward.results[k].type) for k in outputs], backward)
    joiner = Joiner(forward, undoing, sweep.mirrors)
    if budget:
        sizes, joiner.limits = strip_sizes(joiner.weights(), budget)
        if sizes:
            return pull_back(checkpointed(forward, sizes), wrt, outputs, sparse, linear, budget)
    return joiner.joined()


def transposed(
    b: Builder, linear: Callable[[Seeds], Seeds], like: Sequence[Value], wanted: Sequence[bool], seeds: Seeds
) -> Seeds:
    """Apply the transpose of a linear map from values typed `like` these, of which some are wanted."""

    def spread(values: Sequence[Value]) -> Seeds:
        rest = iter(values)
        return [next(rest) if flag else None for flag in wanted]

    def body(*inputs: Value) -> list[Value]:
        return [image or Const(seed.type, 0) for image, seed in zip(linear(spread(inputs)), seeds) if seed]

    types, given = [x.type for x in compress(like, wanted)], [seed for seed in seeds if seed]
    both = pull_back(b.block(types, body), range(len(types)), range(len(given)), linear=True)
    return spread(b.inline(both, [*(Const(type, 0) for type in types), *given])[len(given) :])


class _BackwardSweep(FlowBuilder):
    """Emits the backward pass. It names forward values whether in scope or not: see Note [Tapes]."""

    def __init__(self, active: set[Node], guards: Guards, at: Location) -> None:
        super().__init__(at)
        self.active, self.guards = active, guards
        self.flows: dict[Value, Flow] = {}
        self.mirrors: dict[Block, Block] = {}
        self.writes: dict[Value, Stmt] = {}

    def add(self, value: Value, flow: Flow | None) -> None:
        if flow and value in self.active:
            self.flows[value] = self.summed(self.flows.get(value), flow)

    def run(self, block: Block) -> None:
        outer = self.at
        self.writes.update((stmt.results[0], stmt) for stmt in block.stmts if isinstance(stmt.op, Write))
        for stmt in reversed(block.stmts):
            self.at = stmt.at
            for kept in stmt.results:
                if (x := self.guards.get(kept)) in self.flows:
                    self.flows[x] = self.guarded(self.flows[x], kept)
            flows = [self.flows.pop(result, None) for result in stmt.results]
            if any(flows):
                self.pull(stmt, flows)
        self.at = outer

    def pull(self, stmt: Stmt, flows: Flows) -> None:
        op, operands, flow = stmt.op, stmt.operands, flows[0]
        x = operands[0]
        match op:
            case Elementwise() if flow:
                self.pull_elementwise(op, flow, stmt.results[0], operands)
            case Select() if flow:
                self.add(operands[1], self.restricted(flow, x))
                self.add(operands[2], self.restricted(flow, self.apply("invert", x)))
            case Cast() if flow:
                self.add(x, flow._replace(value=self.cast(flow.value, x.type.dtype)))
            case Reshape() if flow:
                self.add(x, self.moved(flow, lambda value: self.reshape(value, x.type.shape)))
            case Read(window) if flow:
                self.pull_read(window, flow, *operands)
            case Write() if flow:
                self.pull_write(op, flow, *operands)
            case Reduce() if flow:
                self.pull_reduce(op, flow, x, stmt.results[0])
            case Scan("add", axis) if flow:
                backwards = self.moved(flow, lambda value: self.flipped(value, axis))
                totals = self.totalled(backwards, lambda combine, value: self.one(Scan(combine, axis), value))
                self.add(x, self.moved(totals, lambda value: self.flipped(value, axis)))
            case Contract(left, right, out) if (
                flow and not flow.mask and mirrored_axis(op, *operands) is not None
            ):
                both = self.summed(flow, self.moved(flow, lambda value: self.transpose(value, [1, 0])))
                self.add(x, self.contracted(Contract(out, right, left), 0, both, x))
            case Contract(left, right, out) if flow:
                if x in self.active:
                    self.add(x, self.contracted(Contract(out, right, left), 0, flow, operands[1]))
                if operands[1] in self.active:
                    self.add(operands[1], self.contracted(Contract(left, out, right), 1, flow, x))
            case Check():
                for detail, flow in zip(operands[1:], flows):
                    self.add(detail, flow)
            case If():
                self.pull_branch(stmt, flows)
            case Loop():
                self.pull_loop(stmt, flows)
            case Checkpoint():
                self.pull_checkpoint(stmt, flows)
            case _:
                self.pull_by_rule(stmt, flows)

    def pull_elementwise(self, op: Elementwise, flow: Flow, y: Value, operands: Sequence[Value]) -> None:
        parts: dict[Value, Flow] = {}  # the two halves of a square meet first, and so become one product
        for k, x in enumerate(operands):
            if x in self.active and has_slope(op, k):
                parts[x] = self.summed(parts.get(x), self.through(op, k, flow, y, operands))
        for x, part in parts.items():
            self.add(x, part)

    def pull_read(self, window: Window, flow: Flow, base: Value, *indices: Value) -> None:
        if axes := repeated_axes(window, indices):
            flow = self.totalled(flow, lambda combine, value: self.reduce(combine, value, axes))
            window = without(window, axes)
        if back := inverse(window, base.type.shape):
            self.add(base, self.moved(flow, lambda value: self.read(value, back)))
            return
        before = self.flows.get(base)
        total = self.write(
            self.dense(before, base.type), window, self.cleaned(flow).value, *indices, combine="add"
        )
        mask = None
        if before is None or before.mask:
            old, new = mask_of(before, base.type.shape), mask_of(flow, window.shape)
            mask = self.write(old, window, new, *indices, combine="bitwise_or" if flow.mask else None)
        self.flows[base] = Flow(total, mask)

    def pull_write(self, op: Write, flow: Flow, base: Value, update: Value, *indices: Value) -> None:
        window, flow = op.window, self.cleaned(flow)
        if update in self.active:
            part = self.moved(flow, lambda value: self.read(value, window, *indices))
            if not op.combine and not is_distinct(window, indices):
                scratch, last = self.last_writes(flow.value, window, indices)
                flow, part = flow._replace(value=scratch), self.restricted(part, last)
            self.add(update, part)
        if not op.combine and base in self.active and not self.is_unwritten(base, window):
            gone: Value = Const(Type(BOOL, window.shape), False)
            gone = self.hedged(gone) if self.in_loop else gone
            mask = self.write(mask_of(flow, base.type.shape), window, gone, *indices)
            flow = Flow(self.write(flow.value, window, Const(update.type, 0), *indices), mask)
        self.add(base, flow)

    def is_unwritten(self, base: Value, window: Window) -> bool:
        """Whether nothing active is in the window yet, as in a concatenation, so no adjoint is read there."""
        for _ in range(_LOOK_BACK):
            stmt = self.writes.get(base)
            if not (stmt and isinstance(stmt.op, Write) and are_disjoint(stmt.op.window, window)):
                break
            base = stmt.operands[0]
        return base not in self.active

    def last_writes(self, adjoint: Value, window: Window, indices: Sequence[Value]) -> tuple[Value, Value]:
        """Which positions are not written over. The adjoint's window, soon cleared, serves as scratch."""
        turns = self.reshape(self.iota((self.size_of(window.shape),), 0), window.shape)
        borrows = adjoint.type.dtype != FLOAT32 or turns.type.size <= 2**24
        scratch = adjoint if borrows else Const(Type(INT64, adjoint.type.shape), 0)
        turns = self.cast(turns, scratch.type.dtype)
        scratch = self.write(scratch, window, turns, *indices)
        last = self.apply("equal", self.read(scratch, window, *indices), turns)
        return scratch if borrows else adjoint, last

    def pull_reduce(self, op: Reduce, flow: Flow, x: Value, y: Value) -> None:
        def spread(part: Flow) -> Flow:
            return self.moved(part, lambda value: self.unreduced(value, x.type.shape, op.axes))

        if op.combine == "add":
            self.add(x, spread(flow))
        elif op.combine == "multiply":
            self.add(x, self.scaled(spread(flow), "multiply", self.cofactors(x, op.axes)))
        else:
            kept, ties = self.extremes(op, x, y)
            self.add(x, self.restricted(spread(self.scaled(flow, "divide", ties)), kept))

    def pull_branch(self, stmt: Stmt, flows: Flows) -> None:
        captured: list[Value] = [var for var in stmt.reads if var in self.active]
        before = {var: self.flows.pop(var) for var in captured if var in self.flows}
        arms = []
        for region in stmt.regions:
            self.flows.update(before)
            with self.nested() as stmts:
                for result, flow in zip(region.results, flows):
                    self.add(result, flow)
                self.run(region)
            arms.append(Arm(stmts, (), [self.flows.pop(var, None) for var in captured]))
        _, after = self.joined(stmt.operands[0], arms)
        self.mirrors.update(zip(self.stmts[-1].regions, stmt.regions))
        self.flows.update((var, flow) for var, flow in zip(captured, after) if flow)

    def pull_loop(self, stmt: Stmt, flows: Flows) -> None:
        assert isinstance(stmt.op, Loop)
        (body,), count = stmt.regions, stmt.results[0] if stmt.op.stoppable else stmt.operands[0]
        carries, given = carries_of(stmt), dict(zip(stmt.results, flows))
        carried = {carry.param: given[carry.result] for carry in carries if carry.param in self.active}
        captured = {x: self.flows.pop(x, None) for x in body.captures if x in self.active}
        before = carried | captured

        def unpack(parts: Sequence[Flow], targets: Sequence[Value]) -> None:
            state = dict(zip(before, parts))
            self.flows.update((x, state[x]) for x in captured)
            for carry, target in zip(carries, targets):
                self.add(target, state.get(carry.param))

        def trip(_: Sequence[Value], parts: Sequence[Flow]) -> tuple[Sequence[Value], Flows]:
            unpack(parts, body.results)
            self.run(body)
            return (), [self.flows.pop(x, None) for x in before]

        loop, finals = self.repeated(stmt, [count], list(before.values()), [x.type for x in before], trip)
        self.mirrors[loop.regions[0]] = body
        unpack(finals, [carry.start for carry in carries])

    def pull_checkpoint(self, stmt: Stmt, flows: Flows) -> None:
        """Emit another checkpoint that runs both passes over the body. Masks pass through it."""
        wrt = [k for k, operand in enumerate(stmt.operands) if operand in self.active]
        body = repeatable(stmt.regions[0], "inside a Checkpoint")
        body, active, guards = prepared(body, wrt, [k for k, flow in enumerate(flows) if flow])
        inner = _BackwardSweep(active, guards, stmt.at)
        for result, flow in zip(body.results, flows):
            inner.add(result, flow)
        inner.run(body)
        found = [
            (x, inner.flows[param]) for x, param in zip(stmt.operands, body.params) if param in inner.flows
        ]
        parts = tuple(part for _, flow in found for part in (flow.value, flow.mask) if part)
        both = Joiner(body, Block((), tuple(inner.stmts), parts), inner.mirrors).joined()
        again = Block(both.params, both.stmts, both.results[len(body.results) :]).closed()
        captures = again.params[len(both.params) :]
        results = iter(self.emit(Checkpoint(), *stmt.operands, *captures, regions=[simplify(again)]))
        for operand, flow in found:
            self.add(operand, Flow(next(results), flow.mask and next(results), flow.clean))

    def pull_by_rule(self, stmt: Stmt, flows: Flows) -> None:
        op, operands, results = stmt.op, stmt.operands, stmt.results
        push, pull = rule_for(stmt)
        seeds = [flow and self.cleaned(flow).value for flow in flows]
        wanted = [operand in self.active for operand in operands]
        if pull:
            gradients = pull(self, op, operands, results, seeds, wanted)
        else:
            assert push is not None
            given = [seed is not None for seed in seeds]

            def kept_tangents(d: Seeds) -> Seeds:
                """Selecting them hands each adjoint's mask on to the rule's own last steps."""
                pairs = zip(push(self, op, operands, results, d, given), flows)
                return [self.select(f.mask, t, 0) if t and f and f.mask else t for t, f in pairs]

            gradients = transposed(self, kept_tangents, operands, wanted, seeds)
        for operand, gradient in zip(operands, gradients):
            self.add(operand, Flow(gradient) if gradient else None)

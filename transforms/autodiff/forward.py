"""Forward mode: each statement, followed by the statements that push tangents through it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import compress

from ...base.types import Type
from ...ir.calls import Checkpoint
from ...ir.dataflow import Node
from ...ir.elementwise import Cast, Elementwise, Select
from ...ir.ops import Check, Contract, If, Loop, Read, Reduce, Reshape, Scan, Write
from ...ir.program import Block, Stmt, Value
from ...ir.renaming import Renaming
from ..inlining import inline_calls
from .constancy import Guards
from .differentials import Arm, Flow, FlowBuilder, Flows, has_slope, mask_of
from .expansion import prepared
from .reverse import transposed
from .rules import rule_for


def push_forward(
    function: Block, wrt: Sequence[int], outputs: Sequence[int], sparse: bool | range = False
) -> Block:
    """(*params, a tangent per index in `wrt`) -> (*results, a tangent per index in `outputs`).

    With `sparse`, the zeros of the given tangents count as discarded. A range says for which parameters.
    """
    function = inline_calls(function, lambda stmt: isinstance(stmt.op, Checkpoint))
    function, active, guards = prepared(function, wrt, outputs)
    sweep, arity = _ForwardSweep(active, guards), len(function.params)
    if function.stmts:
        sweep.at = function.stmts[0].at

    def both(*params: Value) -> list[Value]:
        for k, tangent in zip(wrt, params[arity:]):
            if function.params[k] in active:
                sweep.flows[function.params[k]] = sweep.seed(
                    tangent, k in sparse if isinstance(sparse, range) else sparse
                )
        results, flows = sweep.run(function, params[:arity])
        return results + [sweep.dense(flows[k], results[k].type) for k in outputs]

    return sweep.block([*function.param_types, *(function.params[k].type for k in wrt)], both)


class _ForwardSweep(FlowBuilder):
    def __init__(self, active: set[Node], guards: Guards) -> None:
        super().__init__()
        self.active, self.guards = active, guards
        self.names = Renaming()
        self.flows: dict[Value, Flow] = {}  # by the original's variables

    def run(self, block: Block, arguments: Sequence[Value]) -> tuple[list[Value], Flows]:
        self.names.update(zip(block.params, arguments))
        for stmt in block.stmts:
            wanted = [result in self.active for result in stmt.results]
            if not any(wanted) or not any(var in self.flows for var in stmt.reads):
                for kept, copy in zip(stmt.results, self.copy(stmt, self.names)):
                    if (x := self.guards.get(kept)) in self.flows:
                        self.flows[x] = self.guarded(self.flows[x], copy)
                continue
            self.at = stmt.at
            flows = self.push(stmt, [self.names[x] for x in stmt.operands], wanted)
            self.flows.update(
                {y: flow for y, flow, keep in zip(stmt.results, flows, wanted) if flow and keep}
            )
        self.derived = True
        return [self.names[x] for x in block.results], [self.flows.get(x) for x in block.results]

    def push(self, stmt: Stmt, operands: list[Value], wanted: Sequence[bool]) -> Flows:
        op, flows = self.names.op(stmt), [self.flows.get(x) for x in stmt.operands]
        self.derived = True
        if isinstance(op, If):
            return self.push_branch(stmt, operands[0], wanted)
        if isinstance(op, Loop):
            return self.push_loop(stmt, op, operands, flows)
        results = self.copy(stmt, self.names)
        self.derived, y, flow = True, results[0], flows[0]
        match op:
            case Elementwise():
                parts = [
                    self.through(op, k, d, y, operands) for k, d in enumerate(flows) if d and has_slope(op, k)
                ]
                return [reduce(self.summed, parts) if parts else None]
            case Select():
                return [self.push_select(operands[0], flows[1], flows[2], y.type)]
            case Cast(dtype) if flow:
                return [flow._replace(value=self.cast(flow.value, dtype))]
            case Reshape() | Read() if flow:
                return [self.moved(flow, lambda value: self.one(op, value, *operands[1:]))]
            case Write():
                return [self.push_write(op, flow, flows[1], *operands)]
            case Reduce() if flow:
                return [self.push_reduce(op, flow, operands[0], y)]
            case Scan("add", axis) if flow:
                return [self.totalled(flow, lambda combine, value: self.one(Scan(combine, axis), value))]
            case Contract():
                parts = [self.contracted(op, k, d, operands[1 - k]) for k, d in enumerate(flows) if d]
                return [reduce(self.summed, parts)]
            case Check():
                return flows[1:]
        return self.push_by_rule(stmt, operands, results, flows, wanted)

    def push_select(self, condition: Value, a: Flow | None, b: Flow | None, type: Type) -> Flow | None:
        if a and b:
            masks = (mask_of(flow, type.shape) for flow in (a, b))
            mask = self.select(condition, *masks) if a.mask or b.mask else None
            return Flow(self.select(condition, a.value, b.value), mask, a.clean and b.clean)
        if a:
            return self.restricted(a, condition)
        return b and self.restricted(b, self.apply("invert", condition))

    def push_write(
        self, op: Write, old: Flow | None, new: Flow | None, base: Value, update: Value, *indices: Value
    ) -> Flow | None:
        if op.combine and new is None:
            return old
        value = self.one(op, self.dense(old, base.type), self.dense(new, update.type), *indices)
        if old and not old.mask and (op.combine or (new and not new.mask)):
            return Flow(value)
        kept = mask_of(new, update.type.shape)
        masks = mask_of(old, base.type.shape), self.hedged(kept) if old and self.in_loop else kept
        return Flow(value, self.one(Write(op.window, op.combine and "bitwise_or"), *masks, *indices))

    def push_reduce(self, op: Reduce, flow: Flow, x: Value, y: Value) -> Flow:
        def total(part: Flow) -> Flow:
            return self.totalled(part, lambda combine, value: self.reduce(combine, value, op.axes))

        if op.combine == "add":
            return total(flow)
        if op.combine == "multiply":
            return total(self.scaled(flow, "multiply", self.cofactors(x, op.axes)))
        kept, ties = self.extremes(op, x, y)
        return self.scaled(total(self.restricted(flow, kept)), "divide", ties)

    def push_branch(self, stmt: Stmt, condition: Value, wanted: Sequence[bool]) -> Flows:
        arms = []
        for region in stmt.regions:
            with self.nested() as stmts:
                results, flows = self.run(region, ())
            arms.append(Arm(stmts, results, [flow if keep else None for flow, keep in zip(flows, wanted)]))
        self.at = stmt.at
        values, joined = self.joined(condition, arms)
        self.names.update(zip(stmt.results, values))
        return joined

    def push_loop(self, stmt: Stmt, op: Loop, operands: list[Value], flows: Flows) -> Flows:
        (body,) = stmt.regions
        moving = [param in self.active for param in body.params]
        captured: dict[Value, Flow] = {var: self.flows[var] for var in body.captures if var in self.flows}
        self.flows.update({var: self.cleaned(flow) for var, flow in captured.items()})

        def trip(params: Sequence[Value], carried: Sequence[Flow]) -> tuple[Sequence[Value], Flows]:
            self.flows.update(zip(compress(body.params, moving), carried))
            results, tangents = self.run(body, params)
            return results, list(compress(tangents, moving[1:]))

        starts, types = list(compress(flows, moving)), [x.type for x in compress(operands, moving)]
        loop, finals = self.repeated(stmt, operands, starts, types, trip, op.stoppable)
        self.flows.update(captured)  # the cleaned ones may go out of scope first
        self.names.update(zip(stmt.results, loop.results))
        tangents = iter(finals)
        return [next(tangents) if moves else None for moves in moving]

    def push_by_rule(
        self,
        stmt: Stmt,
        operands: list[Value],
        results: Sequence[Value],
        flows: Flows,
        wanted: Sequence[bool],
    ) -> Flows:
        op, (push, pull) = stmt.op, rule_for(stmt)
        seeds = [flow and self.cleaned(flow).value for flow in flows]
        if push:
            tangents = push(self, op, operands, results, seeds, wanted)
        else:
            assert pull is not None
            given = [seed is not None for seed in seeds]
            tangents = transposed(
                self, lambda d: pull(self, op, operands, results, d, given), results, wanted, seeds
            )
        return [Flow(tangent) if tangent else None for tangent in tangents]

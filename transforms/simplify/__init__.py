"""Simplification: the same values, errors and derivatives from less work.

One sweep rebuilds the function, and rewrites each statement as it is emitted, when its operands are
already simple. Dead code goes afterwards. `stop_gradient`, `relu` and `step` stay, as the result may yet
be differentiated.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

import numpy as np

from ...base.types import BOOL, FLAG, INDEX, Type
from ...ir.builder import Builder
from ...ir.calls import ByOrder, Custom
from ...ir.dataflow import carries_of
from ...ir.elementwise import Cast, Elementwise, Select
from ...ir.ops import Check, Contract, If, Loop, Read, Reduce, Reshape, Scan, Write
from ...ir.program import Block, Const, Op, Stmt, Value, Var, number_in
from ...ir.renaming import Renaming
from ..inlining import inline_calls
from . import algebra, movement
from .appending import repacked
from .dead_code import drop_dead_code
from .hedging import with_reruns
from .narrowing import narrowed
from .overruns import first_overrun, up_to_overrun
from .rewriter import SMALL, Rewriter
from .rolling import rolled
from .sinking import sink_writes

_MOST_SWEEPS = 4
_COMMUTATIVE = frozenset(
    ["add", "multiply", "equal", "not_equal", "bitwise_and", "bitwise_or", "bitwise_xor"]
)


def finalise(function: Block) -> Block:
    """Simplify for the last time: without custom rules, checkpoints, hedges and `stop_gradient`."""
    function = rolled(inline_calls(function, lambda stmt: isinstance(stmt.op, Custom | ByOrder)))
    return sink_writes(_finished(with_reruns(function, _finished)))


def _finished(function: Block) -> Block:
    """Checkpoints open last, or their recomputation would be merged with the first run."""
    function = simplify(function, final=True)
    opened = inline_calls(function, lambda stmt: True)
    return function if opened is function else drop_dead_code(opened)


def simplify(function: Block, final: bool = False) -> Block:
    for _ in range(_MOST_SWEEPS):
        simplifier = _Simplifier(final)
        with np.errstate(all="ignore"):
            function = drop_dead_code(simplifier.region(function))
        whole, function = function, narrowed(function)
        if not simplifier.may_gain and function is whole:
            return function
    return drop_dead_code(function)


class _Simplifier(Rewriter):
    def __init__(self, final: bool) -> None:
        super().__init__()
        self.final = final
        self.names = Renaming()
        self.known: dict[Value, Value] = {}  # the conditions of the branches that we are in
        self.may_gain = False  # from another sweep: something was learnt of a loop only once it was rebuilt

    def renamed(self, value: Value) -> Value:
        value = self.names[value]
        return self.interned(self.known.get(value, value))

    def region(self, block: Block) -> Block:
        params = tuple(Var(self.names.type(type)) for type in block.param_types)
        with self.scope(params) as stmts:
            results = self.run(block, params)
        return Block(params, tuple(stmts), results)

    def run(self, block: Block, arguments: Sequence[Value]) -> tuple[Value, ...]:
        self.names.update(zip(block.params, arguments))
        outer = self.at, self.derived
        for stmt in block.stmts:
            operands = tuple(map(self.renamed, stmt.operands))
            self.at, self.derived = stmt.at, stmt.derived
            if isinstance(stmt.op, If):
                results = self.rebuild_branch(operands[0], *stmt.regions)
            elif isinstance(stmt.op, Loop):
                results = self.rebuild_loop(stmt, *operands)
            elif isinstance(stmt.op, ByOrder) and self.final:
                results = self.run(stmt.regions[0], operands)
            elif stmt.regions:  # closed, and kept apart from what surrounds them
                (body,) = stmt.regions
                body = body if stmt.is_static else Builder().copied(body, self.names)
                results = self.place(stmt.op, operands, [simplify(body, self.final)])
            else:
                results = self.emit(self.names.op(stmt), *operands)
            self.names.update(zip(stmt.results, results))
        self.at, self.derived = outer
        return tuple(map(self.renamed, block.results))

    def emit(self, op: Op, *operands: Value, regions: Sequence[Block] = ()) -> tuple[Value, ...]:
        operands = tuple(map(self.interned, operands))
        if isinstance(op, Check) and number_in(operands[0]) is False:
            return operands[1:]
        if isinstance(op, Elementwise) and op.name in _COMMUTATIVE:
            operands = operands[::-1] if isinstance(operands[0], Const) else operands
            if swapped := self.existing(op, *operands[::-1]):
                return tuple(map(self.ranges.simpler, swapped.results))
        if simpler := self.folded(op, operands) or self.rewritten(op, operands):
            return (simpler,)
        stmt = None if op.has_effect and not isinstance(op, Check) else self.existing(op, *operands)
        return tuple(map(self.ranges.simpler, stmt.results if stmt else self.place(op, operands)))

    def folded(self, op: Op, operands: Sequence[Value]) -> Const | None:
        if isinstance(op, Read) and 0 in op.window.shape:
            return Const(Type(operands[0].type.dtype, op.window.shape), 0)
        if Var in map(type, operands) or not op.folds:
            return None
        constants = [operand for operand in operands if isinstance(operand, Const)]
        entrywise = isinstance(op, Elementwise | Select | Cast)
        if not (entrywise or isinstance(op, Read | Write | Reduce | Scan | Contract)):
            return None
        (result,) = op.infer([operand.type for operand in operands], ())
        if entrywise and all(constant.is_uniform for constant in constants):
            arrays = [constant.data for constant in constants]
        elif (
            not all(type.is_static for type in (result, *(x.type for x in operands)))
            or not 0 < result.size <= SMALL
            or not self.stays_inside(op, operands)
        ):
            return None
        elif isinstance(op, Read) and result.size > operands[0].type.size and not op.window.index_count:
            return None  # a broadcast is cheaper than its entries
        elif not isinstance(op, Read) and any(constant.type.size > SMALL for constant in constants):
            return None
        else:
            arrays = [constant.array for constant in constants]
        try:
            return Const(result, op.evaluate(*arrays)[0])
        except ValueError:  # a negative power of an integer, behind a check that fails first
            return None

    def rewritten(self, op: Op, operands: Sequence[Value]) -> Value | None:
        match op:
            case Elementwise(name):
                if self.final and name in ("stop_gradient", "surrogate", "hedge"):
                    return operands[0]
                if self.final and name == "undifferentiated":
                    return Const(Type(BOOL, operands[0].type.shape), True)
                simpler = algebra.simpler_primitive(self, name, *operands)
            case Select():
                simpler = algebra.simpler_select(self, *operands)
            case Cast(dtype):
                simpler = operands[0] if operands[0].type.dtype == dtype else None
            case Read():
                return movement.simpler_read(self, op, *operands)
            case Write():
                grown = repacked(self, op, *operands) if operands[0].type.is_growing else None
                return grown or movement.simpler_write(self, op, *operands)
            case Reshape():
                return movement.simpler_reshape(self, op, *operands)
            case Reduce():
                return movement.simpler_reduce(self, op, *operands)
            case Contract():
                return movement.simpler_contract(self, op, *operands)
            case _:
                return None
        if simpler or Var not in map(type, operands):
            return simpler
        return movement.before_broadcast(self, op, operands)

    def rebuild_branch(self, condition: Value, then: Block, otherwise: Block) -> tuple[Value, ...]:
        if inverted := self.made_by("invert", condition):
            condition, then, otherwise = self.known.get(inverted[0], inverted[0]), otherwise, then
        if isinstance(condition, Const):
            return self.run(then if number_in(condition) else otherwise, ())
        regions = []
        for holds, region in (True, then), (False, otherwise):
            self.known[condition] = Const(FLAG, holds)
            regions.append(self.region(region))
        del self.known[condition]
        pairs = list(zip(regions[0].results, regions[1].results))
        chosen = [self.chosen(condition, a, b) for a, b in pairs]
        self.overwrite([x for pair, value in zip(pairs, chosen) if value is None for x in pair])
        results = self.place(If(), (condition,), regions)
        return tuple(value or result for value, result in zip(chosen, results))

    def chosen(self, condition: Value, a: Value, b: Value) -> Value | None:
        """A branch's result without the branch, if both candidates exist outside it and choosing is free."""
        if not (self.is_visible(a) and self.is_visible(b)):
            return None
        if a is b:
            return a
        if not a.type.shape or (number_in(a) is not None and number_in(b) is not None):
            return self.select(self.broadcast(condition, a.type.shape), a, b)
        return None

    def rebuild_loop(self, stmt: Stmt, count: Value, *starts: Value) -> tuple[Value, ...]:
        assert isinstance(stmt.op, Loop)
        (body,), stoppable, most = stmt.regions, stmt.op.stoppable, self.ranges.interval(count)[1]
        if most <= 0 or (stoppable and number_in(starts[0]) is False):
            return Const(INDEX, 0), *starts
        varies = [
            carry.end is not carry.param and self.renamed(carry.end) is not start
            for carry, start in zip(carries_of(stmt), starts)
        ]
        if stoppable:
            stoppable = varies[0] = varies[0] or not isinstance(starts[0], Const)
        carried = list(compress(starts, varies))
        index, params = Var(INDEX), [Var(start.type) for start in carried]
        self.overwrite(carried)
        self.ranges.enter_loop(index, self.unclamped(count))
        with self.scope([index, *params], is_loop=True) as stmts:
            results = list(compress(self.run(body, [index, *_merged(varies, params, starts)]), varies))
        settled = [
            result is param or result is start for result, param, start in zip(results, params, carried)
        ]
        self.may_gain |= any(settled)
        rebuilt = Block((index, *params), tuple(stmts), tuple(results))
        if not stoppable and (overrun := first_overrun(self, rebuilt)):
            self.may_gain = True
            trips, *finals = up_to_overrun(self, overrun, count, carried, rebuilt)
        else:
            trips, *finals = self.place(Loop(stoppable), (count, *carried), [rebuilt])
        self.ranges.intervals[trips] = 0, most
        finals = [start if same else final for same, start, final in zip(settled, carried, finals)]
        return trips if stoppable else self.apply("maximum", count, 0), *_merged(varies, finals, starts)

    def unclamped(self, count: Value) -> Value:
        """While a loop runs, its count `max(n, 0)` is n."""
        pair = self.made_by("maximum", count)
        return pair[0] if pair and number_in(pair[1]) == 0 else count


def _merged(varies: Sequence[bool], varying: Sequence[Value], starts: Sequence[Value]) -> list[Value]:
    rest = iter(varying)
    return [next(rest) if changes else start for changes, start in zip(varies, starts)]

"""Finding, while tracing, the value of something that a shape or a Python container depends on."""

from __future__ import annotations

from collections import Counter
from typing import TypeAlias

from ..ir.elementwise import Elementwise
from ..ir.errors import Location
from ..ir.interpreter import interpret
from ..ir.ops import Loop
from ..ir.program import Block, Stmt, Value, Var, number_in
from ..ir.types import Array
from .trace import current

_Polynomial: TypeAlias = "Counter[tuple[Value, ...]]"  # the coefficient of each product of variables


def evaluate(value: Value, floats: bool) -> Array | None:
    """Compute a value that follows from constants and Python number arguments, and pin those arguments.

    Only with `floats` may float arguments be pinned: they seldom repeat, so each call would trace again.
    """
    trace = current()
    stmts: dict[Stmt, None] = {}
    inputs: dict[Var, None] = {}
    counting: set[Location] = set()  # loops that carry an integer, which unrolling may make a constant
    pending: list[tuple[Value, bool]] = [(value, False)]
    while pending:
        var, ready = pending.pop()
        stmt = trace.definitions.get(var)
        if stmt is None:
            inputs.update({var: None} if isinstance(var, Var) else {})
        elif ready:
            stmts[stmt] = None
        elif stmt not in stmts:
            if isinstance(stmt.op, Loop) and stmt.at in trace.rolled and not var.type.is_float:
                counting.add(stmt.at)
            pending += [(var, True), *((read, False) for read in stmt.reads)]
    if not all(var in trace.numbers and (floats or not var.type.is_float) for var in inputs):
        trace.retry_without(*counting)
        return None
    trace.pinned.update(inputs)
    return interpret(Block(tuple(inputs), tuple(stmts), (value,)), [trace.numbers[var] for var in inputs])[0]


def distance(start: Value, stop: Value, specialise: bool = True) -> int | None:
    """`stop - start` if it can be known although neither can, as for `i` and `i + k`."""
    difference = _expanded(stop, 8)
    difference.subtract(_expanded(start, 8))
    total = 0
    for factors, term in difference.items():
        for factor in factors if term else ():
            known = evaluate(factor, floats=True) if specialise else None
            if known is None:
                return None
            term *= int(known)
        total += term
    return total


def _expanded(value: Value, depth: int) -> _Polynomial:
    if number_in(value) is not None:
        return Counter({(): number_in(value)})
    stmt = current().definitions.get(value)
    name = stmt.op.name if stmt and isinstance(stmt.op, Elementwise) else None
    if stmt is None or not depth or name not in ("add", "subtract", "multiply"):
        return Counter({(value,): 1})
    left, right = (_expanded(operand, depth - 1) for operand in stmt.operands)
    if name != "multiply":
        (left.update if name == "add" else left.subtract)(right)
        return left
    product: _Polynomial = Counter()
    for ours, a in left.items():
        for theirs, b in right.items():
            product[tuple(sorted(ours + theirs, key=id))] += a * b
    return product

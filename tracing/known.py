"""Finding, while tracing, the value of something that a shape or a Python container depends on."""

from __future__ import annotations

from collections import Counter
from typing import TypeAlias

from ..ir.elementwise import Elementwise
from ..ir.errors import Location
from ..ir.interpreter import interpret
from ..ir.ops import Callback, Loop
from ..ir.program import Block, Const, Stmt, Value, Var, number_in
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


def same(a: Value, b: Value) -> bool:
    """Whether two values are computed alike, as the masks of `x[x > 0] * y[x > 0]` are."""
    definitions, pending, seen = current().definitions, [(a, b)], set()
    while pending:
        a, b = pair = pending.pop()
        if a is b or pair in seen:
            continue
        seen.add(pair)
        if isinstance(a, Const) and isinstance(b, Const):
            if a.type != b.type or a.data.tobytes() != b.data.tobytes():
                return False
            continue
        ours, theirs = definitions.get(a), definitions.get(b)
        if not ours or not theirs or ours.op != theirs.op or ours.regions or type(ours.op) is Callback:
            return False
        if ours.results.index(a) != theirs.results.index(b):
            return False
        pending += zip(ours.operands, theirs.operands)
    return True


def distance(start: Value, stop: Value, specialise: bool = True) -> int | None:
    """`stop - start` if it can be known although neither can, as for `i` and `i + k`."""
    met: list[Value] = []
    difference = _expanded(stop, 8, met)
    difference.subtract(_expanded(start, 8, met))
    total = 0
    for factors, term in difference.items():
        for factor in factors if term else ():
            known = evaluate(factor, floats=True) if specialise else None
            if known is None:
                return None
            term *= int(known)
        total += term
    return total


def _expanded(value: Value, depth: int, met: list[Value]) -> _Polynomial:
    """`met` collects the variables, so that `at[i]` is one variable however often it is read."""
    if number_in(value) is not None:
        return Counter({(): number_in(value)})
    stmt = current().definitions.get(value)
    name = stmt.op.name if stmt and isinstance(stmt.op, Elementwise) else None
    if stmt is None or not depth or name not in ("add", "subtract", "multiply"):
        met.append(value)
        return Counter({(next(other for other in met if same(other, value)),): 1})
    left, right = (_expanded(operand, depth - 1, met) for operand in stmt.operands)
    if name != "multiply":
        (left.update if name == "add" else left.subtract)(right)
        return left
    product: _Polynomial = Counter()
    for ours, a in left.items():
        for theirs, b in right.items():
            product[tuple(sorted(ours + theirs, key=id))] += a * b
    return product

"""Finding, while tracing, the value of something that a shape or a Python container depends on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import TypeAlias

from ...base.errors import Location
from ...base.types import INDEX, Array
from ...ir.dataflow import Graph, upstream
from ...ir.elementwise import Elementwise
from ...ir.interpreter import interpret
from ...ir.ops import Callback, Check, Loop
from ...ir.program import Block, Const, Stmt, Value, Var, number_in
from .trace import current

_MOST_COUNTED = 1 << 20
_SumOfProducts: TypeAlias = "Counter[tuple[Value, ...]]"  # the coefficient of each product of variables


def evaluate(value: Value, floats: bool, unroll: bool = True) -> Array | None:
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
        trace.retry_without(*counting if unroll else ())
        return None
    trace.pinned.update(inputs)
    return interpret(Block(tuple(inputs), tuple(stmts), (value,)), [trace.numbers[var] for var in inputs])[0]


def _sliced(
    count: Value,
    carries: Sequence[Value],
    body: Block,
    roots: Sequence[Value],
    stoppable: bool,
    check: Stmt | None = None,
) -> tuple[Value, ...]:
    """The loop with only a check, and the carries and whole statements that the roots need."""
    index, *params = body.params
    graph: Graph = {y: stmt.reads for stmt in body.stmts for y in stmt.results}
    needed = upstream(graph | {param: [end] for param, end in zip(params, body.results)}, roots)
    stmts = tuple(stmt for stmt in body.stmts if stmt is check or not needed.isdisjoint(stmt.results))
    kept = [param in needed for param in params]
    part = Block((index, *compress(params, kept)), stmts, tuple(compress(body.results, kept)))
    with current().nested():
        limit = current().apply("minimum", count, _MOST_COUNTED)
        return current().emit(Loop(stoppable), limit, *compress(carries, kept), regions=[part])


def count_trips(count: Value, carries: Sequence[Value], body: Block, floats: bool) -> int:
    """The trips of a stoppable loop whose flag follows from what tracing can know; else 0."""
    known = evaluate(_sliced(count, carries, body, body.params[1:2], True)[0], floats, unroll=False)
    return 0 if known is None or known == _MOST_COUNTED else int(known)


def last_carry(count: Const, carries: Sequence[Value], body: Block, stoppable: bool) -> Array | None:
    """What a loop leaves in the carry that comes last, if that follows from what tracing can know."""
    needed = [body.params[-1], *body.params[1 : 1 + stoppable]]
    return evaluate(_sliced(count, carries, body, needed, stoppable)[-1], floats=False, unroll=False)


def _overflow_checks(stmts: Sequence[Stmt]) -> list[Stmt]:
    return [s for s in stmts if isinstance(s.op, Check) and getattr(s.op.error, "cls", None) is OverflowError]


def may_overflow(stmts: Sequence[Stmt]) -> bool:
    """Whether Python ints grow faster here than a counter does."""
    growing = [Elementwise(name) for name in ("multiply", "power", "left_shift")]
    may_grow = (s.op in growing and s.results[0].type == INDEX for s in stmts)
    return bool(_overflow_checks(stmts)) and any(may_grow)


def will_overflow(count: Value, carries: Sequence[Value], body: Block) -> bool:
    """Whether a loop takes constants past 64 bits, as a running factorial does. Unrolled, it would not."""
    trace = current()
    numbers, trace.numbers = trace.numbers, {}  # this is no reason to specialise
    try:
        for check in _overflow_checks(body.stmts):
            evaluate(_sliced(count, carries, body, check.reads, False, check)[0], floats=False, unroll=False)
    except OverflowError:
        return True
    finally:
        trace.numbers = numbers
    return False


def bounds_here(value: Value) -> tuple[int, int]:
    """Bounds that also use the conditions of the open branches. They hold only on this path."""
    trace = current()
    low, high = trace.bounds_of(value)
    for condition, holds in trace.conditions:
        stmt = trace.definitions.get(condition)
        orders = Elementwise("less"), Elementwise("less_equal")
        if stmt and stmt.op in orders and stmt.operands[0].type == INDEX:
            (a, b), gap = stmt.operands[:: 1 if holds else -1], (stmt.op == Elementwise("less")) == holds
            if (offset := distance(a, value, specialise=False)) is not None:  # here a + gap <= b
                high = min(high, trace.bounds_of(b)[1] - gap + offset)
            if (offset := distance(b, value, specialise=False)) is not None:
                low = max(low, trace.bounds_of(a)[0] + gap + offset)
    return low, high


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


def _expanded(value: Value, depth: int, met: list[Value]) -> _SumOfProducts:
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
    product: _SumOfProducts = Counter()
    for ours, a in left.items():
        for theirs, b in right.items():
            product[tuple(sorted(ours + theirs, key=id))] += a * b
    return product

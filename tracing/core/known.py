"""Finding, while tracing, the value of something that a shape or a Python container depends on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import compress
from typing import TypeAlias, TypeVar

from ...base.errors import ErrorCode, Location
from ...base.types import INDEX, Array
from ...ir.dataflow import Graph, downstream, graph_of, upstream
from ...ir.effects import effects_in
from ...ir.elementwise import Elementwise
from ...ir.interpreter import interpret
from ...ir.ops import Callback, Check, Loop
from ...ir.program import Block, Const, Stmt, Value, Var, lengths_of, number_in
from .trace import current, here, refusal

_MOST_COUNTED = 1 << 20
_SMALL = 1 << 14  # the most entries of a constant that is compared by its contents
SumOfProducts: TypeAlias = "Counter[tuple[int, ...]]"  # the coefficient of each product of tokens
T = TypeVar("T")


def evaluate(value: Value, floats: bool, unroll: bool = True) -> Array | None:
    """Compute a value that follows from constants and Python number arguments, and pin those arguments.

    Only with `floats` may float arguments be pinned: they seldom repeat, so each call would trace again.
    With `unroll`, the trace starts over if a decision might make the value known.
    """
    found = _evaluate(value, floats, unroll)
    if found is None:
        current().wish(value, is_direct=unroll)
    return found


def _evaluate(value: Value, floats: bool, unroll: bool) -> Array | None:
    trace = current()
    stmts: dict[Stmt, None] = {}
    inputs: dict[Var, None] = {}
    counting: set[Location] = set()  # loops that carry an integer, which unrolling may make a constant
    remedies = []
    pending: list[tuple[Value, bool]] = [(var, False) for var in (value, *lengths_of([value]))]
    while pending:
        var, ready = pending.pop()
        stmt = trace.definitions.get(var)
        is_data = var in trace.unknowable or (not stmt and type(var) is Var and var not in trace.numbers)
        acts = stmt and not ready and stmt not in stmts and effects_in(Block((), (stmt,), ()))
        if var in trace.hopeless or ((is_data or acts) and not unroll):
            trace.unknowable.add(value)
            return None
        remedies += [trace.remedies[var]] if var in trace.remedies else []
        if acts and stmt and isinstance(stmt.op, Loop) and stmt.at in trace.rolled:
            counting.add(stmt.at)
        if stmt is None or acts:
            inputs.update({var: None} if isinstance(var, Var) else {})
        elif ready:
            stmts[stmt] = None
        elif stmt not in stmts:
            if isinstance(stmt.op, Loop) and stmt.at in trace.rolled and not var.type.is_inexact:
                counting.add(stmt.at)
            pending += [(var, True), *((read, False) for read in stmt.reads)]
    has_floats = any(var.type.is_inexact and var not in trace.needed for var in inputs)
    if not all(var in trace.numbers for var in inputs) or (has_floats and not floats):
        trace.retry_with(*remedies if unroll else ())
        trace.retry_without(*counting if unroll else ())
        return None
    trace.pinned |= {var: here() for var in inputs if var not in trace.pinned}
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


def last_carry(count: Value, carries: Sequence[Value], body: Block, stoppable: bool) -> Array | None:
    """What a loop leaves in the carry that comes last, if that follows from what tracing can know."""
    needed = [body.params[-1], *body.params[1 : 1 + stoppable]]
    trips, *_, last = _sliced(count, carries, body, needed, stoppable)
    made = evaluate(trips, floats=True, unroll=False)
    return None if made is None or made == _MOST_COUNTED else evaluate(last, floats=True, unroll=False)


def _overflow_checks(stmts: Sequence[Stmt]) -> list[Stmt]:
    return [s for s in stmts if isinstance(s.op, Check) and getattr(s.op.error, "cls", None) is OverflowError]


def may_overflow(stmts: Sequence[Stmt]) -> bool:
    """Whether Python ints grow faster here than a counter does."""
    growing = [Elementwise(name) for name in ("multiply", "power", "left_shift")]
    may_grow = (s.op in growing and s.results[0].type == INDEX for s in stmts)
    return bool(_overflow_checks(stmts)) and any(may_grow)


def require_small_sizes(function: Block) -> None:
    """With static shapes, ints that follow from sizes alone would be Python's own, and not overflow."""
    data = downstream(graph_of(function.walk()), function.params)
    stmts = [stmt for stmt in function.walk() if data.isdisjoint(stmt.operands)]
    if may_overflow(stmts):
        message = "an int that is computed from a size may not fit in 64 bits"
        raise refusal(ErrorCode.DYNAMIC_SHAPE, message, "use a float", _overflow_checks(stmts)[0].at)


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


def token(value: Value) -> int:
    """A number that values share if they are computed alike, as the masks of `x[x > 0] * y[x > 0]` are."""
    trace, pending = current(), [value]
    tokens = trace.tokens
    while pending:
        x = _unchecked(pending[-1])
        spelling: Hashable = None
        stmt = trace.definitions.get(x)
        if x in tokens:
            tokens[pending.pop()] = tokens[x]
            continue
        if isinstance(x, Const):
            spelling = (x.type, x.data.tobytes()) if x.data.size <= _SMALL else None
        elif stmt and not stmt.regions and not isinstance(stmt.op, Callback):
            if waiting := [operand for operand in stmt.operands if operand not in tokens]:
                pending += waiting
                continue
            spelling = stmt.op, stmt.results.index(x), *(tokens[operand] for operand in stmt.operands)
        tokens[x] = tokens.setdefault(spelling or x, len(tokens))
    return tokens[value]


def _unchecked(value: Value) -> Value:
    while (stmt := current().definitions.get(value)) and type(stmt.op) is Check:
        value = stmt.operands[1 + stmt.results.index(value)]
    return value


def once(key: Hashable, make: Callable[[], T]) -> T:
    """What `make` gave for this key, for as long as that can be used. So equal lengths get one name."""
    trace = current()
    if key in trace.made:
        result, scope, count, last = trace.made[key]
        if scope.open and scope.stmts[count - 1 : count] == last:  # a failed attempt takes statements back
            return result  # type: ignore[no-any-return]
    made = make()
    if trace.stmts is trace.scope.stmts:
        trace.made[key] = made, trace.scope, len(trace.stmts), trace.stmts[-1:]
    return made


def distance(start: Value, stop: Value, specialise: bool = True) -> int | None:
    """`stop - start` if it can be known although neither can, as for `i` and `i + k`."""
    met: dict[int, Value] = {}
    difference = expanded(stop, met)
    difference.subtract(expanded(start, met))
    total = 0
    for factors, term in difference.items():
        for factor in factors if term else ():
            known = evaluate(met[factor], floats=True, unroll=False) if specialise else None
            if known is None:
                return None
            term *= int(known)
        total += term
    return total


def expanded(value: Value, met: dict[int, Value], depth: int = 8) -> SumOfProducts:
    """An integer as a polynomial, apart from wrapping. `met` collects a variable for each token."""
    if number_in(value) is not None:
        return Counter({(): number_in(value)})
    stmt = current().definitions.get(_unchecked(value))
    name = stmt.op.name if stmt and isinstance(stmt.op, Elementwise) else None
    if stmt is None or not depth or name not in ("add", "subtract", "multiply"):
        met.setdefault(token(value), value)
        return Counter({(token(value),): 1})
    left, right = (expanded(operand, met, depth - 1) for operand in stmt.operands)
    if name != "multiply":
        (left.update if name == "add" else left.subtract)(right)
        return left
    product: SumOfProducts = Counter()
    for ours, a in left.items():
        for theirs, b in right.items():
            product[tuple(sorted(ours + theirs))] += a * b
    return product

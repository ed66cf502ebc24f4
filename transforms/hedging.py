"""Takes the masks that are seldom needed out of a function, and reruns it with them where they were.

Note [Hedges]
Masks through matrix products, loop carries and products with data would slow every network and simulation,
and they matter only where a zero meets a NaN or an infinity. So the sweeps pass them through `hedge`, which
promises that with the mask taken as true, each value is the same or else is not finite. Then

    g = f(x)      becomes      g = f(x) with every hedge true, so that its masks fold away
                               if g is not finite: g = f(x) as it was

The second version is simplified and compiled only once it is needed. Arithmetic hands a NaN on, but a
comparison would hide it and a callback must not run twice, so the test comes before any such statement. A
loop or branch that holds one keeps its masks.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from ..ir.builder import Builder, Renaming
from ..ir.elementwise import Elementwise
from ..ir.interpreter import interpret
from ..ir.linalg import Solve, TriangularSolve
from ..ir.ops import Callback, CoreOp, Loop, Rerun
from ..ir.program import Block, Const, Stmt, Value
from ..ir.types import FLAG
from .dead_code import drop_dead_code
from .graph import Graph, Node
from .inlining import substituted

HEDGE = Elementwise("hedge")


def unhedged(function: Block) -> Block:
    """The function with every hedge true. Results that are not finite may be wrong."""
    hedges = {stmt: Const(stmt.results[0].type, True) for stmt in function.walk() if stmt.op == HEDGE}
    return drop_dead_code(substituted(function, hedges)) if hedges else function


def with_reruns(function: Block, finish: Callable[[Block], Block]) -> Block:
    """An equal function that first tries without its hedged masks. `finish` readies a rerun."""
    if not any(stmt.op == HEDGE for stmt in function.walk()):
        return function
    function, b = drop_dead_code(function), Builder()
    last_reads: dict[Value, int] = {x: k for k, stmt in enumerate(function.stmts) for x in stmt.reads}
    last_reads.update(dict.fromkeys(function.results, len(function.stmts)))

    def body(*params: Value) -> list[Value]:
        names: Renaming = dict(zip(function.params, params))
        for span, doubtful in _stretches(function.stmts):
            stmts = function.stmts[span]
            results = tuple(y for stmt in stmts for y in stmt.results if last_reads.get(y, 0) >= span.stop)
            part = Block(Block((), stmts, results).captures, stmts, results)
            tested = [k for k, y in enumerate(results) if y in doubtful]
            names.update(zip(results, _attempt(b, part, [names[x] for x in part.params], tested, finish)))
        return [names.get(x, x) for x in function.results]

    return b.block(function.param_types, body)


def _attempt(
    b: Builder,
    part: Block,
    operands: Sequence[Value],
    tested: Sequence[int],
    finish: Callable[[Block], Block],
) -> list[Value]:
    """Emit a stretch whose `tested` results depend on hedges."""
    again = Block(part.params, part.stmts, tuple(part.results[k] for k in tested))
    fits = not any(type.is_growing for type in again.param_types + again.result_types)
    if not (tested and fits and all(type.is_float for type in again.result_types)):
        return b.inline(part, operands)
    results = b.inline(unhedged(part), operands)
    b.at, b.derived = part.stmts[-1].at, True
    finite: Value = Const(FLAG, True)
    for k in tested:  # a sum is the cheapest test, and one that overflows only costs a rerun
        total = b.reduce("add", results[k], range(results[k].type.rank))
        finite = b.apply("bitwise_and", finite, b.apply("less", b.apply("absolute", total), float("inf")))
    made = cache(lambda: finish(again))
    rerun = Rerun(lambda *arrays: interpret(made(), arrays), again.result_types, made)
    settled = b.branch(finite, lambda: [results[k] for k in tested], lambda: b.emit(rerun, *operands))
    for k, value in zip(tested, settled):
        results[k] = value
    return results


def _stretches(stmts: Sequence[Stmt]) -> Iterator[tuple[slice, set[Node]]]:
    """Runs of statements that can be repeated, each with its values that depend on its hedges."""
    start, doubtful = 0, set[Node]()
    for k, stmt in enumerate(stmts):
        found = _doubts(stmt, [x for x in stmt.reads if x in doubtful])
        if found is None:
            yield slice(start, k), doubtful
            start, doubtful, found = k, set(), _doubts(stmt, [])
        if found is None:
            yield slice(k, k + 1), set()
            start = k + 1
        doubtful |= found or set()
    yield slice(start, len(stmts)), doubtful


def _doubts(stmt: Stmt, reads: Sequence[Value]) -> set[Node] | None:
    """What depends on these reads or on a hedge inside. None if the statement cannot run on such a guess."""
    graph, inside = Graph(), list(Block((), (stmt,), ()).walk())
    for inner in inside:
        for source, target in _links(inner):
            graph.link(source, target)
    found = graph.reachable([*reads, *(inner.results[0] for inner in inside if inner.op == HEDGE)])
    return None if any(_needs_certainty(inner, found) for inner in inside) else found


def _links(stmt: Stmt) -> Iterator[tuple[Value, Value]]:
    if not stmt.regions:
        yield from ((x, y) for x in stmt.operands for y in stmt.results)
    for region in stmt.regions:
        yield from zip(stmt.operands, region.params)
        if isinstance(stmt.op, Loop):
            yield from (*zip(region.results, region.params[1:]), *zip(region.params, stmt.results))
        else:
            yield from zip(region.results, stmt.results)


def _needs_certainty(stmt: Stmt, doubtful: set[Node]) -> bool:
    """Whether the statement has an effect, or may turn a NaN among those values into something else."""
    op, unsure = stmt.op, [x for x in stmt.operands if x in doubtful and x.type.is_float]
    if isinstance(op, Callback):
        return True
    if not unsure or stmt.regions:
        return False
    match op:
        case Elementwise("equal" | "undifferentiated") if stmt.derived:  # the rules hand the NaN on as well
            return False
        case Elementwise("step" | "copysign"):
            return True
        case Solve() | TriangularSolve():
            return stmt.operands[0] in unsure
    return op.has_effect or isinstance(op, CoreOp) or not stmt.results[0].type.is_float

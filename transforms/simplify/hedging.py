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

An infinity is lost more easily than a NaN: to `tanh`, to `minimum`, as a divisor. So the first run turns it
into a NaN before any such op, which takes two subtractions and no loop or mask.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial, reduce

from ...base.types import BOOL, FLOAT64
from ...ir.builder import Builder
from ...ir.calls import Call
from ...ir.dataflow import Graph, Node, dependencies, downstream, graph_of
from ...ir.elementwise import Elementwise, Select
from ...ir.foreign import Foreign
from ...ir.interpreter import interpret
from ...ir.linalg import Solve, TriangularSolve
from ...ir.ops import Callback, CoreOp, If, Loop, Read, Reduce, Rerun, Reshape, Scan, Write
from ...ir.program import Block, Const, Stmt, Value, number_in
from ...ir.renaming import Renaming
from .dead_code import drop_dead_code

_ARITHMETIC = frozenset(["add", "subtract", "multiply", "divide", "negative", "sqrt"])
_FAR_LARGER = 16
_KEEP_INFINITY = _ARITHMETIC | {"log", "log1p", "sin", "cos", "stop_gradient", "surrogate"}


def unhedged(function: Block) -> Block:
    """The function with every hedge true. Results that are not finite may be wrong."""
    stmts = (
        replace(s, operands=(Const(s.results[0].type, True),)) if is_hedge(s) else s.map_regions(unhedged)
        for s in function.stmts
    )
    return replace(function, stmts=tuple(stmts))


def is_hedge(stmt: Stmt) -> bool:
    return isinstance(stmt.op, Elementwise) and stmt.op.name == "hedge"


def hedged_masks(function: Block) -> set[Value]:
    """Masks that are true throughout if the hedges are, and so may be hedged again."""
    found: set[Value] = set()

    def holds(x: Value) -> bool:
        return x in found or number_in(x) is True

    def visit(block: Block) -> None:
        for stmt in block.stmts:
            for region in stmt.regions:
                visit(region)
            masks = [x for x in stmt.operands[isinstance(stmt.op, Select) :] if x.type.dtype == BOOL]
            match stmt.op:
                case If():
                    arms = zip(stmt.results, *(region.results for region in stmt.regions))
                    found.update(y for y, a, b in arms if holds(a) and holds(b))
                case Elementwise("hedge"):
                    found.update(stmt.results)
                case Elementwise("bitwise_or") if any(map(holds, masks)):
                    found.update(stmt.results)
                case Write(_, "bitwise_or") if holds(stmt.operands[0]):
                    found.update(stmt.results)
                case Elementwise("bitwise_and") | Select() | Read() | Reshape() | Write(_, None):
                    found.update(stmt.results if masks and all(map(holds, masks)) else ())
                case Reduce("bitwise_or") | Scan("bitwise_or") if masks and masks[0].type.size:
                    found.update(stmt.results if holds(masks[0]) else ())

    visit(function)
    return found


def with_reruns(function: Block, finish: Callable[[Block], Block]) -> Block:
    """An equal function that first tries without its hedged masks. `finish` readies a rerun."""
    if not any(map(is_hedge, function.walk())):
        return function
    function, b = drop_dead_code(function), Builder()
    parts, live = list[tuple[Block, set[Node]]](), {*function.results, *function.found_lengths}
    for stmts, doubtful in reversed(list(_stretches(function.stmts, set(function.params)))):
        made = [y for stmt in stmts for y in stmt.results]
        part = Block((), tuple(stmts), tuple(y for y in made if y in live and y in doubtful))
        parts.append((part, doubtful))
        live.difference_update(made)
        live.update(part.captures)
    names = Renaming()
    for part, doubtful in reversed(parts):
        can_test = all(y.type.is_float for y in part.results)
        can_pass = not any(x.type.is_growing for x in (*part.captures, *part.results))
        tried = unhedged(_wary(part, doubtful)) if part.results and can_test and can_pass else part
        if b.stmts:
            b.inline(tried, (), names)
        else:  # which spares the usual case a copy
            b.stmts += tried.stmts
        if tried is not part:
            names.update(zip(part.results, _rerun(b, part, doubtful, names, finish)))
    return drop_dead_code(Block(function.params, tuple(b.stmts), tuple(names.all(function.results))))


def _wary(block: Block, doubtful: set[Node]) -> Block:
    """The block with a NaN for each infinity among those values that an op could make finite."""
    b = Builder()
    for stmt in block.stmts:
        b.at, operands = stmt.at, list(stmt.operands)
        for k, x in enumerate(operands):
            if x in doubtful and x.type.is_float and _may_lose_infinity(stmt, k):
                operands[k] = b.apply("subtract", x, b.apply("subtract", x, x))
        wary = stmt if operands == list(stmt.operands) else replace(stmt, operands=tuple(operands))
        b.stmts.append(wary.map_regions(lambda r: _wary(r, doubtful)))
    return replace(block, stmts=tuple(b.stmts))


def _may_lose_infinity(stmt: Stmt, k: int) -> bool:
    """In operand k. For ops that may lose a NaN as well, see `_needs_certainty`."""
    match stmt.op:
        case Elementwise("divide"):
            return k == 1
        case Elementwise(name):
            return name not in _KEEP_INFINITY and stmt.results[0].type.is_float
        case Reduce("maximum" | "minimum") | Scan("maximum" | "minimum"):
            return True
    return False


def _rerun(
    b: Builder, part: Block, doubtful: set[Node], names: Renaming, finish: Callable[[Block], Block]
) -> Sequence[Value]:
    """The results of a stretch that has been tried. Sums are the cheapest test; an overflow does no harm."""
    b.at, b.derived = part.stmts[-1].at, True
    witnesses = (names[y] for y in _sources(part, doubtful, _witnesses(part)))
    totals = (b.cast(b.reduce("add", y, range(y.type.rank)), FLOAT64) for y in witnesses)
    total = reduce(partial(b.apply, "add"), totals)
    failed = b.apply("not_equal", b.apply("subtract", total, total), 0)
    closed = part.closed()
    body = cache(lambda: finish(closed))
    op = Rerun(len(part.results), body, lambda *arrays: interpret(body(), arrays))
    return b.emit(op, failed, *names.all(part.results + closed.params))


def _witnesses(part: Block) -> list[Value]:
    """The results that need testing: not those that hand their NaNs on, as momentum does to weights."""
    results, inherited = set(part.results), set[Value]()
    for stmt in reversed(part.stmts):
        is_arithmetic = isinstance(stmt.op, Elementwise) and stmt.op.name in _ARITHMETIC
        if is_arithmetic and (stmt.results[0] in results or stmt.results[0] in inherited):
            inherited.update(stmt.operands)
    return [y for y in part.results if y not in inherited]


def _sources(part: Block, doubtful: set[Node], witnesses: list[Value]) -> list[Value]:
    """Where several come from one result of a loop, as its layers' gradients do, that is tested for them."""
    source: dict[Value, Value | None] = {}
    for stmt in part.stmts:
        found = {source.get(x) for x in stmt.operands if x in doubtful}
        if isinstance(stmt.op, Loop):
            source.update(zip(stmt.results, stmt.results))
        elif len(found) == 1 and isinstance(stmt.op, Elementwise | Read | Reshape) and not is_hedge(stmt):
            source[stmt.results[0]] = found.pop()
    served = defaultdict[Value, list[Value]](list)
    for y in witnesses:
        served[source.get(y) or y].append(y)

    def stands_for(x: Value, ys: list[Value]) -> bool:
        is_plain = x.type.is_float and x.type.is_static and not x.type.is_growing
        return len(ys) > 1 and is_plain and x.type.size <= sum(y.type.size for y in ys)

    return [y for x, ys in served.items() for y in ([x] if stands_for(x, ys) else ys)]


def _stretches(stmts: Sequence[Stmt], params: set[Value]) -> Iterator[tuple[list[Stmt], set[Node]]]:
    """Runs of statements that can be repeated, each with its values that depend on its hedges.

    A run computes its masks anew. If an earlier run had to hand them on, they could not fold away.
    """
    order = {stmt: k for k, stmt in enumerate(stmts)}
    masks: dict[Value, Stmt] = {}
    run: dict[Stmt, None] = {}
    doubtful = set[Node]()

    def with_masks(stmt: Stmt) -> list[Stmt]:
        found, pending = {stmt}, [stmt]
        while pending:
            sources = {masks[x] for x in pending.pop().reads if x in masks and masks[x] not in run}
            pending += sources - found
            found |= sources
        return sorted(found, key=order.__getitem__)

    def extend(stmt: Stmt) -> bool:
        for new in with_masks(stmt):
            if (found := _doubts(new, doubtful)) is None:
                return False
            if found and _is_mask(new, doubtful):
                masks[new.results[0]] = new
            run[new] = None
            doubtful.update(found)
        return True

    for stmt in stmts:
        if _is_small_update(stmt, params) or not extend(stmt):
            yield list(run), doubtful
            run, doubtful = {}, set()
            if not extend(stmt):
                run, doubtful = {}, set()
                yield with_masks(stmt), set()
    yield list(run), doubtful


def _is_small_update(stmt: Stmt, params: set[Value]) -> bool:
    """Then it is cheaper to test what is written than the argument that it is written to."""
    if not (isinstance(stmt.op, Write) and stmt.operands[0] in params):
        return False
    return stmt.operands[0].type.size > _FAR_LARGER * max(stmt.operands[1].type.size, _FAR_LARGER)


def _is_mask(stmt: Stmt, doubtful: set[Node]) -> bool:
    """Or data under a mask."""
    if isinstance(stmt.op, Select) and doubtful.isdisjoint(stmt.operands[1:]):
        return True
    return not (stmt.regions or stmt.op.has_effect) and stmt.results[0].type.dtype == BOOL


def _doubts(stmt: Stmt, doubtful: set[Node]) -> Iterable[Node] | None:
    """What a statement makes from these values or from a hedge. None if it cannot run on such a guess."""
    if not stmt.regions:
        inherits = is_hedge(stmt) or not doubtful.isdisjoint(stmt.operands)
        return None if _needs_certainty(stmt, doubtful) else stmt.results * inherits
    inside = list(Block((), (stmt,), ()).walk())
    hedges = [inner.results[0] for inner in inside if is_hedge(inner)]
    found = downstream(graph_of(inside, _handed_on), [*doubtful.intersection(stmt.reads), *hedges])
    return None if any(_needs_certainty(inner, found) for inner in inside) else found


def _handed_on(stmt: Stmt) -> Graph:
    """A NaN travels with values, so into calls as well, and not by way of a condition."""
    if isinstance(stmt.op, Call):
        (body,) = stmt.regions
        return {y: [x] for y, x in zip(body.params + stmt.results, stmt.operands + body.results)}
    return dependencies(stmt) | ({stmt: ()} if stmt.regions else {})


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
        case Elementwise("step" | "copysign") | Foreign() | Write(_, "maximum" | "minimum"):
            return True
        case Solve() | TriangularSolve():
            return stmt.operands[0] in unsure
    return op.has_effect or isinstance(op, CoreOp) or not stmt.results[0].type.is_float

"""Loop distribution: the work that no trip hands to the next gets a loop of its own.

    for i in range(n):                          for i in range(n):        # vectors and threads
        total += log(x[i])        becomes           terms[i] = log(x[i])
                                                for i in range(n):        # in order, so it rounds as written
                                                    total += terms[i]

The values that cross are stored a strip at a time, so that they stay in the cache. A recurrence whose results
feed costly work is cut off first in the same way. Effects all stay in one loop, and so in their order.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from ..base.once import cached_property
from ..base.types import INDEX, Extent, Type
from ..ir.builder import Builder
from ..ir.dataflow import Carry, Graph, carries_of, downstream, upstream
from ..ir.effects import is_harmless
from ..ir.ops import Loop, Read, Write, is_accumulation
from ..ir.program import Block, Const, Stmt, Value, number_in
from ..ir.renaming import Renaming
from ..ir.window import Window
from .batching import batch, runs_in_step
from .inlining import replaced
from .simplify import simplify
from .strips import even_size, in_strips
from .work import guessed, work

_FEWEST_TRIPS = 32
_LEAST_WORK = 16  # of a trip, beyond storing what crosses
_WAIT = 8  # the work that fits between two steps, of which one needs the other
_WORTH_COMPILING = 4000  # the work of all trips
_CROSSING = 4  # the work of storing and loading an entry
_WIDEST = 256  # entries that cross in one trip
_STRIP = 1 << 17  # and in one strip
_BATCH = 384  # trips that run as one, so that their arrays stay in the first cache
_UNCACHED = 1 << 15  # entries of a carry


class _Cut(NamedTuple):
    """A loop's body in two parts, each with its own carries."""

    first: list[Stmt]
    second: list[Stmt]  # views and indices may be in both
    first_carries: list[Carry]
    second_carries: list[Carry]
    crossing: list[Value]

    @property
    def width(self) -> int:
        return sum(x.type.size for x in self.crossing)


def distributed(function: Block) -> Block:
    for choose in (_Body.after_recurrence, _Body.before_recurrence):
        function = _with_cuts(function, choose, _as_loop, _STRIP)
    return function


def with_nests_batched(function: Block) -> Block:
    """Independent trips around loops with run-time counts, as one trip on arrays.

    Where those counts are the same for all trips, the inner loops and their tapes then serve all at once.
    """
    batched = _with_cuts(function, _Body.around_shared_counts, _as_arrays, _BATCH)
    return function if batched is function else simplify(batched)


def _readers(block: Block) -> defaultdict[Value, list[Stmt]]:
    readers: defaultdict[Value, list[Stmt]] = defaultdict(list)
    for stmt in block.stmts:
        for x in stmt.reads:
            readers[x].append(stmt)
    return readers


def _only_collects(carry: Carry, body: Block, readers: defaultdict[Value, list[Stmt]]) -> bool:
    """Whether trips only write into the carry, or add to it in an order that does not matter."""
    x: Value = carry.param
    while x is not carry.end and len(readers[x]) == 1 and x not in body.results:
        (stmt,) = readers[x]
        if stmt.operands.count(x) != 1:
            return False
        if is_accumulation(stmt) or (isinstance(stmt.op, Write) and stmt.operands[0] is x):
            x = stmt.results[0]
        elif stmt.op == Loop() and x in stmt.operands[1:] and x not in stmt.regions[0].captures:
            inner = next(inner for inner in carries_of(stmt) if inner.start is x)
            if not _only_collects(inner, stmt.regions[0], _readers(stmt.regions[0])):
                return False
            x = inner.result
        else:
            return False
    return x is carry.end and not readers[x] and body.results.count(x) == 1 and not x.type.is_growing


def _may_be_long(stmt: Stmt) -> bool:
    loops = (s for s in Block((), (stmt,), ()).walk() if isinstance(s.op, Loop))
    return any(loop.op != Loop() or number_in(loop.operands[0]) is None for loop in loops)


def _is_free(stmt: Stmt) -> bool:
    """Cheaper to repeat than to store."""
    if isinstance(stmt.op, Read):
        return not stmt.operands[0].type.is_growing
    return is_harmless(stmt) and stmt.results[0].type == INDEX and work(stmt) <= 1


class _Body:
    """Finds where to cut a loop. Each public method gives one kind of cut, if it pays."""

    def __init__(self, loop: Stmt) -> None:
        (self.body,), self.carries, self.trips = loop.regions, carries_of(loop), guessed(loop.operands[0])
        self.is_counted = number_in(loop.operands[0]) is not None

    @cached_property
    def sources(self) -> dict[Value, Stmt]:
        return {y: stmt for stmt in self.body.stmts for y in stmt.results}

    @cached_property
    def serial(self) -> list[Carry]:
        readers = _readers(self.body)
        return [carry for carry in self.carries if not _only_collects(carry, self.body, readers)]

    @cached_property
    def light(self) -> set[Stmt]:
        """Scalar arithmetic on what a trip reads, with nothing costly and no carry before it."""
        found, heavy = set[Stmt](), {carry.param for carry in self.carries}
        for stmt in self.body.stmts:
            if heavy.isdisjoint(stmt.reads) and (_is_free(stmt) or (is_harmless(stmt) and work(stmt) <= 1)):
                found.add(stmt)
            else:
                heavy.update(stmt.results)
        return found

    @cached_property
    def latency(self) -> float:
        """Of the longest chain of cheap steps from a carry to its next value. Work can hide behind it."""
        chains: dict[Value, int] = {carry.param: 0 for carry in self.serial}
        for stmt in self.body.stmts:
            if before := [chains[x] for x in stmt.reads if x in chains]:
                chains.update(dict.fromkeys(stmt.results, max(before) + (work(stmt) <= 1)))
        return _WAIT * max((chains.get(carry.end, 0) for carry in self.recurrent), default=0)

    @property
    def recurrent(self) -> list[Carry]:
        """The serial carries that are read more than once, and so are no mere totals."""
        readers = _readers(self.body)
        return [carry for carry in self.serial if len(readers[carry.param]) + len(readers[carry.end]) > 1]

    @property
    def waits(self) -> bool:
        """An array that trips write into may be theirs row by row, which the lowering finds out."""
        ends = ((carry.end, self.sources.get(carry.end)) for carry in self.serial)
        return any(not x.type.shape or not s or not (isinstance(s.op, Write) or s.regions) for x, s in ends)

    def before_recurrence(self) -> _Cut | None:
        if not self.waits:
            return None
        if (cut := self.with_late(self.serial)) and self.pays(cut.first, cut):
            return cut
        if all(carry.param.type.size < _UNCACHED for carry in self.serial):
            return None
        # With the small arrays out of the way, each row of a large carry can take all its trips at once.
        cut = self.with_late(self.serial, lambda stmt: any(y.type.size > _WIDEST for y in stmt.results))
        return cut if cut and any(x.type.shape for x in cut.crossing) and self.trips > 2 else None

    def after_recurrence(self) -> _Cut | None:
        costly = {stmt for stmt in self.body.stmts if work(stmt) >= _LEAST_WORK}
        if not (costly and self.waits):
            return None
        fed = upstream(self.graph, costly)
        early = [carry.param for carry in self.serial if carry.param in fed]
        needed = upstream(self.graph, [*early, *(stmt for stmt in self.body.stmts if stmt.has_effect)])
        first = {stmt for stmt in self.body.stmts if stmt in needed}
        if not early or costly <= first:
            return None
        cut = self.parted(first, [carry for carry in self.carries if carry.param in needed])
        return cut if cut and self.pays([stmt for stmt in costly if stmt not in first], cut) else None

    def around_shared_counts(self) -> _Cut | None:
        loops = (stmt for stmt in self.body.walk() if isinstance(stmt.op, Loop))
        if self.trips < _FEWEST_TRIPS or all(number_in(loop.operands[0]) is not None for loop in loops):
            return None
        serial = set(self.serial)
        cut = self.with_late([c for c in self.carries if c in serial or not self.is_one_write(c)])
        if not cut or not any(stmt.regions for stmt in cut.first):
            return None
        trip = _trip(self.body, cut)
        return cut if runs_in_step(trip, trip.params[:1], _WIDEST) else None

    def is_one_write(self, carry: Carry) -> bool:
        stmt = self.sources.get(carry.end)
        is_write = stmt and isinstance(stmt.op, Write) and stmt.operands[0] is carry.param
        return bool(is_write and stmt and stmt.is_static and not stmt.op.combine)  # type: ignore[attr-defined]

    def pays(self, parallel: Sequence[Stmt], cut: _Cut) -> bool:
        gain = sum(work(s) for s in parallel if s.is_static and not _is_free(s)) - _CROSSING * cut.width
        is_long = self.trips >= _FEWEST_TRIPS and (
            gain * self.trips >= _WORTH_COMPILING or not self.is_counted
        )
        return is_long and gain >= _LEAST_WORK and gain >= self.latency

    @cached_property
    def graph(self) -> Graph:
        """What each statement and value is computed from, in this trip or an earlier one."""
        graph: Graph = {stmt: stmt.reads for stmt in self.body.stmts}
        graph.update((y, [stmt]) for y, stmt in self.sources.items())
        graph.update((carry.param, [carry.end]) for carry in self.carries)
        return graph

    def with_late(
        self, carries: list[Carry], is_late: Callable[[Stmt], bool] = lambda _: False
    ) -> _Cut | None:
        """The cut that leaves these carries, and all that depends on them, to the second loop."""
        effects, stmts = [stmt for stmt in self.body.stmts if stmt.has_effect], self.body.stmts
        late = downstream(self.graph, [*(carry.param for carry in carries), *filter(is_late, stmts)])
        if not late.isdisjoint(effects):  # so the first loop may run trips that a check would have prevented
            guarded = (stmt for stmt in stmts[stmts.index(effects[0]) :] if not is_harmless(stmt))
            late = downstream(self.graph, [*late, *guarded, *filter(_may_be_long, stmts)])
        first = {stmt for stmt in stmts if stmt not in late}
        return self.parted(first, [carry for carry in self.carries if carry.param not in late])

    def parted(self, first: set[Stmt], first_carries: list[Carry]) -> _Cut | None:
        second = {stmt for stmt in self.body.stmts if stmt not in first}
        taken = set(first_carries)
        second_carries = [carry for carry in self.carries if carry not in taken]
        theirs: set[Value] = {*(y for stmt in first for y in stmt.results), *(c.param for c in first_carries)}
        pending = [*(x for stmt in self.body.stmts if stmt in second for x in stmt.reads)]
        pending += (carry.end for carry in second_carries)  # type: ignore[misc]
        crossing: dict[Value, None] = {}
        while pending:
            x, source = pending[-1], self.sources.get(pending.pop())
            if x not in theirs or source in second:
                continue
            is_free = source and (_is_free(source) or source in self.light)
            if source and is_free and all(y.type.size <= x.type.size for y in source.reads if y in theirs):
                second.add(source)
                pending += source.reads
            else:
                crossing[x] = None
        ones, others = ([stmt for stmt in self.body.stmts if stmt in part] for part in (first, second))
        cut = _Cut(ones, others, first_carries, second_carries, list(crossing))
        fits = all(x.type.is_static and not x.type.is_growing for x in crossing) and cut.width <= _WIDEST
        return cut if fits else None


def _with_cuts(
    function: Block,
    choose: Callable[[_Body], _Cut | None],
    first: Callable[..., Sequence[Value]],
    longest: int,
) -> Block:
    loops = (stmt for stmt in function.walk() if stmt.op == Loop())
    cuts = {loop: cut for loop in loops if (cut := choose(_Body(loop)))}
    if not cuts:
        return function

    def replacement(b: Builder, loop: Stmt, names: Renaming) -> Sequence[Value] | None:
        if loop not in cuts:
            return None
        operands, size = names.all(loop.operands), max(min(_STRIP // max(cuts[loop].width, 1), longest), 1)
        size = even_size(operands[0], size)
        is_one_strip = number_in(operands[0]) is not None and guessed(operands[0]) <= size
        strip = partial(_both, b, loop, cuts[loop], names, first, size)
        if is_one_strip:
            return strip(Const(INDEX, 0), operands[0], operands[1:])
        return in_strips(b, Loop(), operands, size, strip)

    return replaced(function, replacement)


def _both(
    b: Builder,
    loop: Stmt,
    cut: _Cut,
    names: Renaming,
    first: Callable[..., Sequence[Value]],
    size: int,
    start: Value,
    count: Value,
    starts: Sequence[Value],
) -> list[Value]:
    """The two loops for one strip."""
    carries, (body,) = carries_of(loop), loop.regions
    state = dict(zip(carries, starts))
    rows = guessed(count) if isinstance(count, Const) else b.length(count, size)
    early = first(b, body, cut, names, start, rows, [state[carry] for carry in cut.first_carries])
    state.update(zip(cut.first_carries, early))
    second = Block(
        (body.params[0], *cut.crossing, *(carry.param for carry in cut.second_carries)),  # type: ignore[arg-type]
        tuple(cut.second),
        tuple(carry.end for carry in cut.second_carries),
    )

    def trip(i: Value, *params: Value) -> list[Value]:
        crossed = [b.read(x, Window.row(x.type.shape), i) for x in early[len(cut.first_carries) :]]
        return b.inline(second, [_shifted(b, i, start), *crossed, *params], names)

    b.at, b.derived = loop.at, loop.derived
    made, *late = b.loop(count, [state[carry] for carry in cut.second_carries], trip)
    state.update(zip(cut.second_carries, late))
    return [made, *state.values()]


def _shifted(b: Builder, i: Value, start: Value) -> Value:
    return i if number_in(start) == 0 else b.apply("add", i, b.broadcast(start, i.type.shape))


def _as_loop(
    b: Builder, body: Block, cut: _Cut, names: Renaming, start: Value, rows: Extent, starts: Sequence[Value]
) -> Sequence[Value]:
    """The first loop's final carries, and then a row of each crossing value for each trip."""
    params, ends = [c.param for c in cut.first_carries], [c.end for c in cut.first_carries]
    first = Block((body.params[0], *params), tuple(cut.first), (*ends, *cut.crossing))
    stores = [Const(Type(x.type.dtype, (rows, *x.type.shape)), 0) for x in cut.crossing]

    def trip(i: Value, *state: Value) -> list[Value]:
        values = b.inline(first, [_shifted(b, i, start), *state[: len(params)]], names)
        pairs = zip(state[len(params) :], values[len(params) :])
        return values[: len(params)] + [b.write(x, Window.row(x.type.shape), y, i) for x, y in pairs]

    return b.loop(rows, [*starts, *stores], trip)[1:]


def _trip(body: Block, cut: _Cut) -> Block:
    """From the counter and the captures to the crossing values, and what each carry's one write takes."""
    ends = [carry.end for carry in cut.first_carries]
    writes = {stmt.results[0]: stmt for stmt in cut.first if stmt.results and stmt.results[0] in ends}
    stmts = tuple(stmt for stmt in cut.first if stmt not in writes.values())
    written = (x for end in ends for x in writes[end].operands[1:])  # type: ignore[index]
    return Block(body.params[:1], stmts, (*cut.crossing, *written)).closed()


def _as_arrays(
    b: Builder, body: Block, cut: _Cut, names: Renaming, start: Value, rows: Extent, starts: Sequence[Value]
) -> Sequence[Value]:
    trip, counters = _trip(body, cut), _shifted(b, b.iota((rows,), 0), start)
    captures = trip.params[1:]
    every = batch(trip, [True] + [False] * len(captures), rows)
    stacks = iter(b.inline(every, [counters, *names.all(captures)], Renaming(names)))
    crossed, finals = [next(stacks) for _ in cut.crossing], []
    for carry, base in zip(cut.first_carries, starts):
        write = next(stmt for stmt in cut.first if carry.end in stmt.results)
        assert isinstance(write.op, Write)
        window, update = write.op.window.stacked((rows,), shared=True), next(stacks)
        indices = [next(stacks) for _ in write.operands[2:]]
        spread = (b.broadcast(x, window.shape, range(x.type.rank)) for x in indices)
        finals.append(b.write(base, window, update, *spread))
    return [*finals, *crossed]

"""Where to cut the body of a loop in two, if that is safe and pays. See distribution.py."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..base.once import cached_property
from ..base.types import INDEX
from ..ir.dataflow import Carry, Graph, carries_of, downstream, readers_in, upstream
from ..ir.effects import is_harmless
from ..ir.ops import Loop, Read, Write, is_accumulation
from ..ir.program import Block, Stmt, Value, number_in
from .batching import runs_in_step
from .work import guessed, work

_FEWEST_TRIPS = 32
_LEAST_WORK = 16  # of a trip, beyond storing what crosses
_WAIT = 8  # the work that fits between two steps, of which one needs the other
_WORTH_COMPILING = 4000  # the work of all trips
_CROSSING = 4  # the work of storing and loading an entry
_WIDEST = 256  # entries that cross in one trip
_UNCACHED = 1 << 15  # entries of a carry


class Cut(NamedTuple):
    """A loop's body in two parts, each with its own carries."""

    first: list[Stmt]
    second: list[Stmt]  # views and indices may be in both
    first_carries: list[Carry]
    second_carries: list[Carry]
    crossing: list[Value]

    @property
    def width(self) -> int:
        return sum(x.type.size for x in self.crossing)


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
            if not _only_collects(inner, stmt.regions[0], readers_in(stmt.regions[0])):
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


class Cutter:
    """Finds where to cut a loop. Each public method gives one kind of cut, if it pays."""

    def __init__(self, loop: Stmt) -> None:
        (self.body,), self.carries, self.trips = loop.regions, carries_of(loop), guessed(loop.operands[0])
        self.is_counted = number_in(loop.operands[0]) is not None

    @cached_property
    def sources(self) -> dict[Value, Stmt]:
        return {y: stmt for stmt in self.body.stmts for y in stmt.results}

    @cached_property
    def serial(self) -> list[Carry]:
        readers = readers_in(self.body)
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
        readers = readers_in(self.body)
        return [carry for carry in self.serial if len(readers[carry.param]) + len(readers[carry.end]) > 1]

    @property
    def waiting(self) -> list[Carry]:
        """The serial carries but arrays that trips write into, which may prove to be theirs row by row."""
        ends = ((carry, self.sources.get(carry.end)) for carry in self.serial)
        return [c for c, s in ends if not (c.end.type.shape and s and (isinstance(s.op, Write) or s.regions))]

    def before_recurrence(self) -> Cut | None:
        if not self.waiting:
            return None
        if (cut := self.with_late(self.serial)) and self.pays(cut.first, cut):
            return cut
        if all(carry.param.type.size < _UNCACHED for carry in self.serial):
            return None
        # With the small arrays out of the way, each row of a large carry can take all its trips at once.
        cut = self.with_late(self.serial, lambda stmt: any(y.type.size > _WIDEST for y in stmt.results))
        return cut if cut and any(x.type.shape for x in cut.crossing) and self.trips > 2 else None

    def after_recurrence(self) -> Cut | None:
        costly = {stmt for stmt in self.body.stmts if work(stmt) >= _LEAST_WORK}
        if not (costly and self.waiting):
            return None
        fed = upstream(self.graph, costly)
        early = [carry.param for carry in self.serial if carry.param in fed]
        needed = upstream(self.graph, [*early, *(stmt for stmt in self.body.stmts if stmt.has_effect)])
        first = {stmt for stmt in self.body.stmts if stmt in needed}
        if not early or costly <= first:
            return None
        cut = self.parted(first, [carry for carry in self.carries if carry.param in needed])
        return cut if cut and self.pays([stmt for stmt in costly if stmt not in first], cut) else None

    def around_shared_counts(self) -> Cut | None:
        loops = (stmt for stmt in self.body.walk() if isinstance(stmt.op, Loop))
        if self.trips < _FEWEST_TRIPS or all(number_in(loop.operands[0]) is not None for loop in loops):
            return None
        serial = set(self.serial)
        cut = self.with_late([c for c in self.carries if c in serial or not self.is_one_write(c)])
        if not cut or not any(stmt.regions for stmt in cut.first):
            return None
        trip = as_function(self.body, cut)
        return cut if runs_in_step(trip, trip.params[:1], _WIDEST) else None

    def is_one_write(self, carry: Carry) -> bool:
        stmt = self.sources.get(carry.end)
        is_write = stmt and isinstance(stmt.op, Write) and stmt.operands[0] is carry.param
        return bool(is_write and stmt and stmt.is_static and not stmt.op.combine)  # type: ignore[attr-defined]

    def pays(self, parallel: Sequence[Stmt], cut: Cut) -> bool:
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
    ) -> Cut | None:
        """The cut that leaves these carries, and all that depends on them, to the second loop."""
        effects, stmts = [stmt for stmt in self.body.stmts if stmt.has_effect], self.body.stmts
        late = downstream(self.graph, [*(carry.param for carry in carries), *filter(is_late, stmts)])
        if not late.isdisjoint(effects):  # so the first loop may run trips that a check would have prevented
            guarded = (stmt for stmt in stmts[stmts.index(effects[0]) :] if not is_harmless(stmt))
            late = downstream(self.graph, [*late, *guarded, *filter(_may_be_long, stmts)])
        first = {stmt for stmt in stmts if stmt not in late}
        return self.parted(first, [carry for carry in self.carries if carry.param not in late])

    def parted(self, first: set[Stmt], first_carries: list[Carry]) -> Cut | None:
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
        cut = Cut(ones, others, first_carries, second_carries, list(crossing))
        fits = all(x.type.is_static and not x.type.is_growing for x in crossing) and cut.width <= _WIDEST
        return cut if fits else None


def as_function(body: Block, cut: Cut) -> Block:
    """From the counter and the captures to the crossing values, and what each carry's one write takes."""
    ends = [carry.end for carry in cut.first_carries]
    writes = {stmt.results[0]: stmt for stmt in cut.first if stmt.results and stmt.results[0] in ends}
    stmts = tuple(stmt for stmt in cut.first if stmt not in writes.values())
    written = (x for end in ends for x in writes[end].operands[1:])  # type: ignore[index]
    return Block(body.params[:1], stmts, (*cut.crossing, *written)).closed()

"""Brings values from inside the forward pass's regions to the backward regions that mirror them.

Note [Tapes]
The backward sweep names forward values freely, in scope or not. Here each one is either recomputed at the
top of its mirror region or saved on a tape of its own, whichever stores the fewest bytes. A tape starts as
zeros, is carried through every enclosing region, and has one row per run of the innermost enclosing loop:

    row = i                       in an outermost loop
    row = outer row * count + i   where the count is a constant
    row = base + i                otherwise; `base` counts the earlier trips, and is itself saved

Outside all loops the tape is the value itself. Values whose lengths are found inside a region are packed end
to end instead, and where each begins is saved. Tapes are touched by ordinary Read and Write, so the result
can be differentiated again. An array that a loop fills need not be saved at all: see Note [Rewinding].
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ...base.types import GROWING, INDEX, LONGEST, Length, Type
from ...ir.builder import Builder
from ...ir.elementwise import Cast, Elementwise, Select
from ...ir.ops import Check, If, Iota, Loop, Read, Reshape, Write
from ...ir.packing import empty_store, packed, unpacked
from ...ir.program import Blank, Block, Const, Stmt, Tape, Value, Var, lengths_of, number_in
from ...ir.renaming import Renaming, value_of_extent
from ...ir.window import Window
from ..simplify.algebra import is_multiplied_out
from ..simplify.hedging import hedged_masks, is_hedge
from .checkpointing import Weight
from .cut import cheapest_cut
from .histories import Histories

_GUESSED_TRIPS = 16
_SPARE_ROWS = 1024  # rows that may go unused are set aside only up to this many,
_SPARE_BYTES = 1 << 20  # and in advance only up to this size
_CACHED_BYTES = 1 << 22  # a tape of up to this size is quicker than a math function
_VECTORS = 256  # entries, from which a math function takes less time than a trip to memory and back
_REWINDING = 4  # an overwritten entry is read, saved, restored and written: it costs as much as so many saved


@dataclass(eq=False)
class _Region:
    parent: _Region | None = None
    runs: int = 1  # an estimate
    in_loop: bool = False
    rows: int | None = 1  # a bound on the row, if there is one
    full: bool = True  # every row is used
    stride: int | None = None  # for a loop's body: its count, if rows are numbered by that
    base: Var | None = None  # or else the stand-in for its first row,
    counter: Var | None = None  # and for the carry that supplies it
    times: Value | None = None  # the run-time count of the outermost loop, if `rows` is for each trip of it
    needed: list[Value] = field(default_factory=list)  # saved or recomputed, in the order of the forward pass
    threaded: list[Value] = field(default_factory=list)  # the tapes and counters that pass through it

    def branch(self) -> _Region:
        return _Region(
            self, self.runs, self.in_loop, self.rows, self.full and not self.in_loop, times=self.times
        )

    def body(self, op: Loop, bound: Value) -> _Region:
        if (count := number_in(bound)) is not None:
            count = max(count, 1)
            rows, full = self.rows and self.rows * count, self.full and not op.stoppable
            if full or (count if rows is None else rows) <= _SPARE_ROWS:
                trips = min(count, _GUESSED_TRIPS) if op.stoppable else count
                return _Region(self, self.runs * trips, True, rows, full, stride=count, times=self.times)
        elif self.parent is None and not op.stoppable:
            return _Region(self, _GUESSED_TRIPS, True, times=bound)
        base, counter = (Var(INDEX), Var(INDEX)) if self.in_loop else (None, None)
        return _Region(self, self.runs * _GUESSED_TRIPS, True, None, base=base, counter=counter)


class TapeBuilder(Builder):
    """Decides what to save, and copies the forward pass with its tapes. `joining` adds the backward pass."""

    def __init__(self, forward: Block, backward: Block, mirrors: dict[Block, Block]) -> None:
        """`mirrors` maps each backward region to the forward one that it undoes."""
        super().__init__()
        self.passes, self.mirrored = (forward, backward), {*mirrors.values()}
        self.loops: dict[Stmt, _Region] = {}  # those that have mirrors, outermost first
        self.limits: dict[Stmt, tuple[Check, int]] = {}  # on the trips of some: see Note [Budget]
        self.saved: set[Value] = set()
        if not mirrors:
            return
        self.hedged = hedged_masks(forward)
        self.histories = histories = Histories(forward, backward, mirrors, _is_cheap)
        self.mirrored.update(region for h in histories.all for region in h.chains)
        self.overwritten = {write: old for h in histories.all for write, old in h.overwritten.items()}
        self.top = _Region()
        self.regions: dict[Block, _Region] = {}
        self.homes: dict[Value, _Region] = {}  # for the values that the backward pass cannot see
        self.indices: set[Value] = set()  # of the loops; the backward pass has its own
        self.sources: dict[Value, Stmt] = {}
        self.recomputed: set[Value] = set()
        self.tapes: dict[Value, Value] = {}  # the current state of each tape and counter
        self.places: dict[Value, tuple[Var, Var]] = {}  # of packed values: stand-ins for start and next start
        self.totals: dict[tuple[Value, int], Var] = {}  # stand-ins for `times * rows`
        self.names = Renaming()
        self.survey(forward, self.top)
        self.plan(backward)

    def survey(self, block: Block, region: _Region) -> None:
        for stmt in block.stmts:
            for inner in () if self.mirrored.isdisjoint(stmt.regions) else stmt.regions:
                if isinstance(stmt.op, Loop):
                    self.regions[inner] = self.loops[stmt] = region.body(stmt.op, stmt.operands[0])
                else:
                    self.regions[inner] = region.branch()
                self.homes.update(dict.fromkeys(inner.params[1:], self.regions[inner]))
                self.indices.update(inner.params[:1])
                self.survey(inner, self.regions[inner])
            if stmt in self.overwritten:
                self.homes[self.overwritten[stmt]] = region
            if region is not self.top:
                self.homes.update(dict.fromkeys(stmt.results, region))
                self.sources.update(dict.fromkeys(stmt.results, stmt))

    def plan(self, backward: Block) -> None:
        needed = [var for var in backward.captures if var in self.homes]
        self.saved, self.recomputed = cheapest_cut(needed, self.price, self.inputs)
        if self.histories.all:
            self.consider_rewinding(needed)
        for value, home in self.homes.items():
            if value in self.saved:
                self.start_tape(value, home)
            elif value in self.recomputed and value not in self.histories.versions:
                home.needed.append(value)
        for region in self.regions.values():
            if region.base and region.counter and region.parent:
                self.start_tape(region.base, region.parent)
                self.thread(region.counter, Const(INDEX, 0), region.parent)

    def weights(self) -> dict[Stmt, Weight]:
        """Of the loops that save something. Arrays whose lengths a trip finds are not counted."""
        totals: Counter[_Region] = Counter()
        for value in self.saved:
            region: _Region | None = self.homes[value]
            is_known = value.type.size < LONGEST and self.homes.keys().isdisjoint(lengths_of([value]))
            while region and is_known and self.indices.isdisjoint(lengths_of([value])):
                totals[region] += int(self.price(value))
                region = region.parent
        return {
            loop: Weight(totals[r] / r.runs, None if r.times else r.rows)
            for loop, r in self.loops.items()
            if totals[r] and r.parent and (r.times is None or r.parent is self.top or r.rows is None)
        }

    def consider_rewinding(self, needed: Sequence[Value]) -> None:
        keys, olds = {history.key for history in self.histories.all}, set(self.overwritten.values())

        def price(value: Value) -> float:
            return math.inf if value in keys else self.price(value) * (_REWINDING if value in olds else 1)

        def inputs(value: Value) -> list[Value] | None:
            found = self.histories.inputs.get(value)
            if found is None or (value in self.histories.costly and self.stays_in_cache(value)):
                return None
            return [x for x in found if x in self.homes or x in keys]

        saved, recomputed = cheapest_cut(needed, price, inputs)
        if keys & recomputed and sum(map(price, saved)) < sum(map(price, self.saved)):
            self.saved, self.recomputed = saved, recomputed

    def price(self, value: Value) -> float:
        type = value.type
        return math.inf if type.is_growing else self.homes[value].runs * type.size * type.dtype.itemsize

    def stays_in_cache(self, value: Value) -> bool:
        home = self.homes[value]
        return home.rows is not None and home.times is None and self.price(value) <= _CACHED_BYTES

    def inputs(self, value: Value) -> list[Value] | None:
        stmt = self.sources.get(value)
        if stmt and (_is_cheap(stmt) or (_beats_memory(stmt) and not self.stays_in_cache(value))):
            return [x for x in stmt.reads if x in self.homes]
        return None

    def start_tape(self, value: Value, home: _Region) -> None:
        type = self.tape_type(value, home)
        if type is None:
            start, following = self.places[value] = Var(INDEX), Var(INDEX)
            self.start_tape(start, home)
            self.thread(following, Const(INDEX, 0), home)
        home.needed.append(value)
        is_filled = type and home.in_loop and home.full and not type.is_growing
        self.thread(
            value, (Blank if is_filled else Tape)(type or empty_store(value.type.dtype).type, 0), home
        )

    def tape_type(self, value: Value, home: _Region) -> Type | None:
        """None if the value has to be packed."""
        (dtype, shape), rows = value.type, home.rows
        if any(length in self.homes or length in self.indices for length in lengths_of([value])):
            return None
        if not home.in_loop:
            return value.type
        if rows and home.times and home.full:
            return Type(dtype, (Length(self.totals.setdefault((home.times, rows), Var(INDEX))), *shape))
        if rows and not home.times and (home.full or rows * value.type.size * dtype.itemsize <= _SPARE_BYTES):
            return Type(dtype, (rows, *shape))
        return Type(dtype, (GROWING, *shape)) if value.type.is_static else None

    def thread(self, key: Value, start: Const, region: _Region) -> None:
        self.tapes[key] = start
        while region.parent:
            region.threaded.append(key)
            region = region.parent

    def states(self, keys: Iterable[Value]) -> list[Value]:
        """A tape that has not been written yet still has the lengths of the original."""
        return [self.names[self.tapes[key]] for key in keys]

    def save(self, values: Iterable[Value], row: Value | None) -> None:
        self.derived = True
        for value in values:
            tape, entry = self.tapes[value], self.names[value]
            if value in self.places:
                start, following = self.places[value]
                first = self.names[start] = self.tapes[following]
                self.save([start], row)
                self.tapes[following] = self.apply(
                    "add", first, value_of_extent(self.size_of(entry.type.shape))
                )
                entry = packed(self, tape, entry, first)
            elif row:
                entry = self.write(tape, Window.row(tape.type.shape), entry, row)
            self.tapes[value] = entry

    def restore(self, value: Value, row: Value | None) -> None:
        self.derived, entry = True, self.tapes[value]
        if value in self.places:
            entry = unpacked(
                self, entry, self.names.shape(value.type.shape), self.names[self.places[value][0]]
            )
        elif row:
            entry = self.read(entry, Window.row(entry.type.shape), row)
        is_hedged = value in self.hedged  # and must be again, or its tape would outlive the hedge
        self.names[value] = self.apply("hedge", entry) if is_hedged else entry

    def row(self, region: _Region, outer: Value | None, i: Value) -> Value:
        if outer is None:
            return i
        self.derived = True
        first = self.names[region.base] if region.base else self.apply("multiply", outer, region.stride or 0)
        return self.apply("add", first, i)

    def forward(self, block: Block, region: _Region, row: Value | None) -> list[Value]:
        self.save(filter(self.saved.__contains__, block.params), row)
        for stmt in block.stmts:
            if isinstance(stmt.op, Write) and (old := self.overwritten.get(stmt)) in self.saved:
                self.at, self.derived = stmt.at, True
                base, _, *indices = self.names.all(stmt.operands)
                self.names[old] = self.read(base, self.window_of(stmt), *indices)
                self.save([old], row)
            if not stmt.regions or stmt.regions[0] not in self.regions:
                self.copy(stmt, self.names)
            elif isinstance(stmt.op, If):
                self.forward_branch(stmt, row)
            else:
                self.forward_loop(stmt, row)
            self.save(filter(self.saved.__contains__, stmt.results), row)
        return self.names.all(block.results)

    def forward_branch(self, stmt: Stmt, row: Value | None) -> None:
        keys = [key for block in stmt.regions for key in self.regions[block].threaded]
        before = dict(zip(keys, self.states(keys)))

        def arm(block: Block) -> Block:
            self.tapes.update(before)
            with self.nested() as stmts:
                results = self.forward(block, self.regions[block], row)
            return Block((), tuple(stmts), (*results, *(self.tapes[key] for key in keys)))

        self.emit_threaded(stmt, self.names.all(stmt.operands), list(map(arm, stmt.regions)), keys)

    def forward_loop(self, stmt: Stmt, row: Value | None) -> None:
        (body,), region = stmt.regions, self.regions[stmt.regions[0]]
        keys = region.threaded
        self.at = stmt.at
        if region.base and region.counter:
            self.names[region.base] = self.tapes[region.counter]
            self.save([region.base], row)
        check, limit = self.limits.get(stmt, (None, 0))
        if check and region.rows and region.times:
            self.emit(check, self.apply("less", limit, self.names[region.times]))
        for (times, rows), total in self.totals.items() if region.parent is self.top else ():
            if times is region.times and total not in self.names:
                trips = self.apply("minimum", self.apply("maximum", self.names[times], 0), LONGEST // rows)
                self.names[total] = self.apply("multiply", trips, rows)

        def trip(*params: Value) -> list[Value]:
            self.names.update(zip(body.params, params))
            self.tapes.update(zip(keys, params[len(body.params) :]))
            own = self.row(region, row, params[0])
            if check and not region.rows:
                self.emit(check, self.apply("less_equal", limit, own))
            results = self.forward(body, region, own)
            return results + [self.tapes[key] for key in keys]

        operands = self.names.all(stmt.operands) + self.states(keys)
        self.emit_threaded(stmt, operands, [self.block([x.type for x in operands], trip)], keys)
        if region.base and region.counter:
            self.tapes[region.counter] = self.apply("add", *self.names.all([region.base, stmt.results[0]]))

    def emit_threaded(
        self, stmt: Stmt, operands: list[Value], regions: list[Block], keys: list[Value]
    ) -> None:
        self.at, self.derived = stmt.at, stmt.derived
        results = self.emit(stmt.op, *operands, regions=regions)
        self.names.update(zip(stmt.results, results))
        self.tapes.update(zip(keys, results[len(stmt.results) :]))

    def window_of(self, write: Stmt) -> Window:
        op = self.names.op(write)
        assert isinstance(op, Write)
        return op.window


def _beats_memory(stmt: Stmt) -> bool:
    if isinstance(stmt.op, Write):  # as of a concatenation
        is_quick = not (stmt.op.window.index_count or stmt.results[0].type.is_growing)
    elif stmt.op == Elementwise("power"):
        is_quick = is_multiplied_out(stmt.operands[1])
    else:
        is_quick = isinstance(stmt.op, Elementwise) and stmt.op.primitive.cost <= 30 and not is_hedge(stmt)
    return is_quick and not stmt.derived and stmt.is_static and stmt.results[0].type.size >= _VECTORS


def _is_cheap(stmt: Stmt) -> bool:
    """Derived float arithmetic might round differently a second time, and so take another branch.

    A hedge is saved, so that what it was made from has no say in what else is.
    """
    if isinstance(stmt.op, Elementwise) and not is_hedge(stmt):
        may_differ = stmt.derived and stmt.results[0].type.is_float
        return stmt.op.primitive.cost <= 2 and not may_differ
    return isinstance(stmt.op, Read | Reshape | Iota | Select | Cast)

"""Brings values from inside the forward pass's regions to the backward regions that mirror them.

Note [Tapes]
The backward sweep names forward values freely, in scope or not. Here each one is either recomputed at the
top of its mirror region or saved on a tape of its own, whichever stores the fewest bytes. A tape starts as
zeros, is carried through every enclosing region, and has one row per run of the innermost enclosing loop:

    row = i                       in an outermost loop
    row = outer row * count + i   where the count is a constant
    row = base + i                otherwise; `base` counts the earlier trips, and is itself saved

Outside all loops the tape is the value itself. Tapes are touched by ordinary Read and Write, so the result
can be differentiated again.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ...base.types import GROWING, INDEX, Type
from ...ir.builder import Builder, Renaming
from ...ir.elementwise import PRIMITIVES, Cast, Elementwise, Select
from ...ir.ops import If, Iota, Loop, Read, Reshape
from ...ir.program import Block, Const, Stmt, Value, Var, number_in
from ...ir.window import Window
from ..simplify.hedging import hedged_masks, is_hedge
from .cut import cheapest_cut

_GUESSED_TRIPS = 16
_SPARE_ROWS = 1024  # rows that may go unused are set aside only up to this many,
_SPARE_BYTES = 1 << 20  # and in advance only up to this size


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
    saved: list[Value] = field(default_factory=list)
    recomputed: list[Stmt] = field(default_factory=list)
    threaded: list[Value] = field(default_factory=list)  # the tapes and counters that pass through it

    def branch(self) -> _Region:
        return _Region(self, self.runs, self.in_loop, self.rows, self.full and not self.in_loop)

    def body(self, op: Loop, count: int | None) -> _Region:
        if count is not None:
            count = max(count, 1)
            rows, full = self.rows and self.rows * count, self.full and not op.stoppable
            if full or (count if rows is None else rows) <= _SPARE_ROWS:
                trips = min(count, _GUESSED_TRIPS) if op.stoppable else count
                return _Region(self, self.runs * trips, True, rows, full, stride=count)
        base, counter = (Var(INDEX), Var(INDEX)) if self.in_loop else (None, None)
        return _Region(self, self.runs * _GUESSED_TRIPS, True, None, base=base, counter=counter)

    def tape_type(self, type: Type) -> Type:
        if not self.in_loop:
            return type
        fits = self.rows and (self.full or self.rows * type.size * type.dtype.itemsize <= _SPARE_BYTES)
        return Type(type.dtype, (self.rows if self.rows and fits else GROWING, *type.shape))


def join_passes(forward: Block, backward: Block, mirrors: dict[Block, Block]) -> Block:
    """One function that runs both. `mirrors` maps each backward region to the forward one it undoes."""
    if not mirrors:  # all that the backward pass names is in scope, so nothing needs copying
        params, results = forward.params + backward.params, forward.results + backward.results
        return Block(params, forward.stmts + backward.stmts, results)
    joiner = _TapeBuilder(mirrors, hedged_masks(forward))
    joiner.survey(forward, joiner.top)
    joiner.plan(backward)

    def both(*params: Value) -> Sequence[Value]:
        joiner.names.update(zip(forward.params + backward.params, params))
        return [*joiner.forward(forward, joiner.top, None), *joiner.backward(backward, None)]

    return joiner.block(forward.param_types + backward.param_types, both)


class _TapeBuilder(Builder):
    def __init__(self, mirrors: dict[Block, Block], hedged: set[Value]) -> None:
        super().__init__()
        self.hedged = hedged
        self.mirrors, self.mirrored = mirrors, set(mirrors.values())
        self.top = _Region()
        self.regions: dict[Block, _Region] = {}
        self.homes: dict[Value, _Region] = {}  # for the values that the backward pass cannot see
        self.sources: dict[Value, Stmt] = {}
        self.saved: set[Value] = set()
        self.tapes: Renaming = {}  # the current state of each tape and counter
        self.names: Renaming = {}

    def survey(self, block: Block, region: _Region) -> None:
        for stmt in block.stmts:
            for inner in () if self.mirrored.isdisjoint(stmt.regions) else stmt.regions:
                if isinstance(stmt.op, Loop):
                    self.regions[inner] = region.body(stmt.op, number_in(stmt.operands[0]))
                else:
                    self.regions[inner] = region.branch()
                self.homes.update(dict.fromkeys(inner.params[1:], self.regions[inner]))
                self.survey(inner, self.regions[inner])
            if region is not self.top:
                self.homes.update(dict.fromkeys(stmt.results, region))
                self.sources.update(dict.fromkeys(stmt.results, stmt))

    def plan(self, backward: Block) -> None:
        needed = [var for var in backward.captures if var in self.homes]
        self.saved, recomputed = cheapest_cut(needed, self.price, self.inputs)
        for value, home in self.homes.items():
            if value in self.saved:
                self.start_tape(value, home)
            elif value in recomputed:
                home.recomputed.append(self.sources[value])
        for region in self.regions.values():
            if region.base and region.counter and region.parent:
                self.start_tape(region.base, region.parent)
                self.thread(region.counter, INDEX, region.parent)

    def price(self, value: Value) -> float:
        type = value.type
        return math.inf if type.is_growing else self.homes[value].runs * type.size * type.dtype.itemsize

    def inputs(self, value: Value) -> list[Value] | None:
        stmt = self.sources.get(value)
        return [x for x in stmt.operands if x in self.homes] if stmt and _is_cheap(stmt) else None

    def start_tape(self, value: Value, home: _Region) -> None:
        home.saved.append(value)
        self.thread(value, home.tape_type(value.type), home)

    def thread(self, key: Value, type: Type, region: _Region) -> None:
        self.tapes[key] = Const(type, 0)
        while region.parent:
            region.threaded.append(key)
            region = region.parent

    def renamed(self, values: Iterable[Value]) -> list[Value]:
        return [self.names.get(value, value) for value in values]

    def save(self, values: Iterable[Value], row: Value | None) -> None:
        self.derived = True
        for value in values:
            tape, entry = self.tapes[value], self.names[value]
            self.tapes[value] = self.write(tape, Window.row(tape.type.shape), entry, row) if row else entry

    def row(self, region: _Region, outer: Value | None, i: Value) -> Value:
        if outer is None:
            return i
        self.derived = True
        first = self.names[region.base] if region.base else self.apply("multiply", outer, region.stride or 0)
        return self.apply("add", first, i)

    def forward(self, block: Block, region: _Region, row: Value | None) -> list[Value]:
        self.save(filter(self.saved.__contains__, block.params), row)
        for stmt in block.stmts:
            if not stmt.regions or stmt.regions[0] not in self.regions:
                self.copy(stmt, self.names)
            elif isinstance(stmt.op, If):
                self.forward_branch(stmt, row)
            else:
                self.forward_loop(stmt, row)
            self.save(filter(self.saved.__contains__, stmt.results), row)
        return self.renamed(block.results)

    def forward_branch(self, stmt: Stmt, row: Value | None) -> None:
        keys = [key for block in stmt.regions for key in self.regions[block].threaded]
        before = {key: self.tapes[key] for key in keys}

        def arm(block: Block) -> Block:
            self.tapes.update(before)
            with self.nested() as stmts:
                results = self.forward(block, self.regions[block], row)
            return Block((), tuple(stmts), (*results, *(self.tapes[key] for key in keys)))

        self.emit_threaded(stmt, self.renamed(stmt.operands), list(map(arm, stmt.regions)), keys)

    def forward_loop(self, stmt: Stmt, row: Value | None) -> None:
        (body,), region = stmt.regions, self.regions[stmt.regions[0]]
        keys = region.threaded
        self.at = stmt.at
        if region.base and region.counter:
            self.names[region.base] = self.tapes[region.counter]
            self.save([region.base], row)

        def trip(*params: Value) -> list[Value]:
            self.names.update(zip(body.params, params))
            self.tapes.update(zip(keys, params[len(body.params) :]))
            results = self.forward(body, region, self.row(region, row, params[0]))
            return results + [self.tapes[key] for key in keys]

        operands = self.renamed(stmt.operands) + [self.tapes[key] for key in keys]
        self.emit_threaded(stmt, operands, [self.block([x.type for x in operands], trip)], keys)
        if region.base and region.counter:
            self.tapes[region.counter] = self.apply("add", *self.renamed([region.base, stmt.results[0]]))

    def emit_threaded(
        self, stmt: Stmt, operands: list[Value], regions: list[Block], keys: list[Value]
    ) -> None:
        self.at, self.derived = stmt.at, stmt.derived
        results = self.emit(stmt.op, *operands, regions=regions)
        self.names.update(zip(stmt.results, results))
        self.tapes.update(zip(keys, results[len(stmt.results) :]))

    def backward(self, block: Block, row: Value | None) -> list[Value]:
        for stmt in block.stmts:
            if stmt.regions and stmt.regions[0] in self.mirrors:
                operands = self.renamed(stmt.operands)
                regions = [self.mirror(stmt, inner, operands[0], row) for inner in stmt.regions]
                self.emit_threaded(stmt, operands, regions, [])
            else:
                self.copy(stmt, self.names)
        return self.renamed(block.results)

    def mirror(self, stmt: Stmt, block: Block, count: Value, row: Value | None) -> Block:
        original = self.mirrors[block]
        region, params = self.regions[original], tuple(map(Var, block.param_types))
        self.names.update(zip(block.params, params))
        self.at, self.derived = stmt.at, True
        with self.nested() as stmts:
            if params:
                i = self.apply("subtract", self.apply("subtract", count, 1), params[0])
                self.names[original.params[0]], row = i, self.row(region, row, i)
            for value in region.saved:
                tape = self.tapes[value]
                self.names[value] = self.read(tape, Window.row(tape.type.shape), row) if row else tape
                if value in self.hedged:  # or its tape would outlive the hedge
                    self.names[value] = self.apply("hedge", self.names[value])
            for source in region.recomputed:
                self.copy(source, self.names)
            results = self.backward(block, row)
        return Block(params, tuple(stmts), tuple(results))


def _is_cheap(stmt: Stmt) -> bool:
    """Derived float arithmetic might round differently a second time, and so take another branch.

    A hedge is saved, so that what it was made from has no say in what else is.
    """
    if isinstance(stmt.op, Elementwise) and not is_hedge(stmt):
        may_differ = stmt.derived and stmt.results[0].type.is_float
        return PRIMITIVES[stmt.op.name].cost <= 2 and not may_differ
    return isinstance(stmt.op, Read | Reshape | Iota | Select | Cast)

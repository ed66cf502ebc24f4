"""Takes a chain of stencils over a large grid a band of rows at a time, so that it stays in the cache.

    for i in range(n): t[i] = f(x[i])                    for band in range(0, n, 32):
    for i in range(n - 2): y[i] = t[i] + t[i + 2]            for i in rows(band, band + 34): t[i] = f(x[i])
                                                             for i in rows(band, band + 32): y[i] = ...

Each band computes for itself the few rows that it shares with its neighbours. So bands are independent, and
a temporary then shrinks to the rows of one.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, starmap
from typing import NamedTuple

from ...base.types import BOOL, INT64
from ...ir.elementwise import Elementwise, Select
from ...ir.ops import identity
from ..dependence import sharing
from ..entries import Apply, Axis, Buffer, Expr, Index, Literal, Load, Position
from ..loops import READ, WRITE, Body, Branch, For, Rewrite, Step, Store, in_loops, walk

_WORTH_BANDS = 3 << 20  # bytes of temporaries
_BAND_BYTES = 1 << 19
_SHORTEST_ROW = 32  # entries
_ROWS_PER_SHARED = 8
_FEWEST_BANDS = 8
_LONGEST_CHAIN = 48


class _Rows(NamedTuple):
    """From `first` up to `end`, beyond the start and the end of a band."""

    first: int
    end: int

    def shifted(self, by: int) -> _Rows:
        return _Rows(self.first + by, self.end + by)


def _hull(spans: Sequence[_Rows]) -> _Rows:
    return _Rows(min(x.first for x in spans), max(x.end for x in spans))


def banded(body: Body) -> Body:
    return tuple(_with_bands(frozenset(), body)) if _shifts_rows(body, _WORTH_BANDS // 4) else body


def _shifts_rows(steps: Sequence[Step], least_bytes: int = 0) -> bool:
    """In an array that they write. Without that no band shares a row, and the search is slow to tell."""
    written = {x for step in steps for x in step.written if x.nbytes >= least_bytes}
    places = (x for step in steps for x, _ in step.accesses if x.buffer in written)
    return any(len(x.at) > 1 and x.at[0].offset and x.at[0].terms for x in places)


def _users(steps: Sequence[Step]) -> Counter[Buffer]:
    return Counter(buffer for step in steps for buffer in step.buffers)


def _with_bands(outside: frozenset[Buffer], body: Body) -> Iterator[Step]:
    """The buffers `outside` outlive the body."""
    body, users, start = _starts_first(body), _users(body), 0
    while start < len(body):
        pieces: list[list[For]] = []
        while start + len(pieces) < len(body) and len(pieces) < _LONGEST_CHAIN:
            if not (loops := _by_rows(body[start + len(pieces)])):
                break
            pieces.append(loops)
        for count in range(len(pieces) * _shifts_rows(body[start : start + len(pieces)]), 1, -1):
            chain = body[start : start + count]
            own = _users(chain)
            private = {x for x, n in own.items() if n == users[x] and x.slot is None and x not in outside}
            if loop := _over_bands([loop for loops in pieces[:count] for loop in loops], private):
                yield loop
                start += count
                break
        else:
            step, start = body[start], start + 1
            shared = outside.union(x for x in step.buffers if users[x] > 1)
            is_sequence = isinstance(step, For) and any(isinstance(inner, For) for inner in step.body)
            yield step.map_bodies(partial(_with_bands, shared)) if is_sequence else step


def _starts_first(body: Body) -> Body:
    """So that clearing a total does not break a chain."""
    firsts = {buffer: step for step in reversed(body) for buffer in step.buffers}
    starts = {s for x, s in firsts.items() if isinstance(s, Store) and not x.shape and s.buffers == {x}}
    return tuple(sorted(body, key=lambda step: step not in starts))


def _by_rows(step: Step) -> list[For]:
    """The step as loops over rows, if it can be. One that fills a border is taken apart."""
    steps = walk([step])
    if not all(isinstance(s, Store) or (isinstance(s, For) and not s.inputs) for s, _ in steps):
        return []
    stores = [(s, [x.axis for x in path if isinstance(x, For)]) for s, path in steps if isinstance(s, Store)]
    is_border = all(
        len(s.outputs[0].at) > 1 and not s.combine and isinstance(s.inputs[0], Literal | Load)
        for s, _ in stores
    )
    reads_own = any(mode == READ and x.buffer in step.written for x, mode in step.accesses)
    if (
        not is_border
        or reads_own
        or not all(starmap(_are_apart, combinations([s.outputs[0] for s, _ in stores], 2)))
    ):
        return [step] if isinstance(step, For) else []
    loops = []
    for store, axes in stores:
        row = next((axis for axis in axes if store.outputs[0].at[0].step(axis)), None) or Axis(1)
        inner = in_loops([axis for axis in axes if axis is not row], store)
        loops.append(For(axis=row, bodies=((inner,),), at=store.at))
    return loops


def _are_apart(first: Load, second: Load) -> bool:
    def ends(index: Index) -> tuple[float, float]:
        if not all(isinstance(term, Axis) for term, _ in index.terms):
            return -math.inf, math.inf
        spans = [step * (term.extent - 1) for term, step in index.terms if isinstance(term, Axis)]
        return index.offset + sum(min(x, 0) for x in spans), index.offset + sum(max(x, 0) for x in spans)

    pairs = zip(map(ends, first.at), map(ends, second.at))
    return first.buffer is not second.buffer or any(a[1] < b[0] or b[1] < a[0] for a, b in pairs)


def _offset(place: Load, loop: For) -> int | None:
    """How far a place's row is from the loop's."""
    buffer = place.buffer
    is_grid = (
        len(place.at) > 1 and buffer.is_static and buffer.size >= _SHORTEST_ROW * max(buffer.shape[0], 1)
    )
    return place.at[0].offset if is_grid and place.at[0].terms == Index.of(loop.axis).terms else None


def _over_bands(chain: Sequence[For], private: set[Buffer]) -> For | None:
    """Working backwards, each loop runs over the rows that later ones need of it."""
    written = {buffer for loop in chain for buffer in loop.written}
    users = _users(chain)
    modes: defaultdict[Buffer, set[str]] = defaultdict(set)
    for place, mode in (access for loop in chain for access in loop.accesses):
        modes[place.buffer].add(mode)
    totals = {x for x in written - private if not x.shape and len(modes[x]) == 1 and modes[x] != {WRITE}}
    needed: defaultdict[Buffer, list[_Rows]] = defaultdict(list)
    spans, height = [], 0
    for loop in reversed(chain):
        passed = [x for x in loop.accesses if x.place.buffer in written and x.place.buffer not in totals]
        uses = sharing(passed, loop.axis, lambda _: None)
        if loop.axis.extent > 1 and not all(use.mode == READ or use.slabs for use in uses.values()):
            return None
        passed = [x for x in passed if users[x.place.buffer] > 1 or x.place.buffer not in private]
        offsets = [_offset(place, loop) for place, _ in passed]
        wanted = [_Rows(0, 0)] * (not totals.isdisjoint(loop.written))
        for (place, mode), offset in zip(passed, offsets):
            if offset is None:
                return None
            if place.buffer not in private:
                wanted.append(_Rows(-offset, -offset))
            elif mode != READ:
                wanted += [rows.shifted(-offset) for rows in needed[place.buffer]]
        if not wanted:
            return None
        spans.append(span := _hull(wanted))
        for (place, mode), offset in zip(passed, offsets):
            assert offset is not None
            if place.buffer not in private and span.shifted(offset) != (0, 0):
                return None  # another band would touch these rows too
            needed[place.buffer] += [span.shifted(offset)] * (mode != WRITE)
            height = max(height, place.buffer.shape[0])
    inner = [x for x in needed if x in private]
    shared = max(span.end - span.first for span in spans)
    if not shared or sum(x.nbytes for x in inner) < _WORTH_BANDS:
        return None
    size = max(_ROWS_PER_SHARED * shared, _BAND_BYTES // sum(x.nbytes // x.shape[0] for x in inner))
    count = -(-max(height, *(loop.axis.extent for loop in chain)) // size)
    if count < _FEWEST_BANDS:
        return None
    band = Axis(count)
    steps = tuple(_within(loop, band, size, span, totals) for loop, span in zip(chain, reversed(spans)))
    return For(axis=band, bodies=(steps,), at=chain[0].at)


def _within(loop: For, band: Axis, size: int, span: _Rows, totals: set[Buffer]) -> For:
    """The loop's part for one band. Rows that another band owns add nothing to a total."""
    axis = Axis(size + span.end - span.first)
    row = Index(((band, size), (axis, 1)), span.first)
    is_own = _between(Index(((axis, 1),), span.first), size)

    def counted_once(steps: Body) -> Iterator[Step]:
        for step in steps:
            if step.combine and step.outputs[0].buffer in totals and axis.extent > size:
                nothing = Literal(step.outputs[0].dtype, identity(step.combine, step.outputs[0].dtype))
                step = replace(
                    step, inputs=(Apply(Select(), nothing.dtype, (is_own, *step.inputs, nothing)),)
                )
            yield step.map_bodies(counted_once)

    def placed(place: Load) -> Load:  # a loop of one trip has no axis in its indices
        return Load(place.buffer, (Index.sum([(place.at[0], 1), (row, 1)]), *place.at[1:]))

    body = Rewrite({loop.axis: row}).body(counted_once(loop.body))
    if loop.axis.extent == 1:
        moved = {x: lambda at, x=x: placed(Load(x, at)) for x in loop.buffers if x.shape}
        body = Rewrite(places=moved).body(body)
    exists = Branch(inputs=(_between(row, loop.axis.extent),), bodies=(body, ()), at=loop.at)
    return For(axis=axis, bodies=((exists,),), at=loop.at)


def _between(index: Index, end: int) -> Expr:
    low = Apply(Elementwise("less_equal"), BOOL, (Literal(INT64, 0), Position(index)))
    high = Apply(Elementwise("less"), BOOL, (Position(index), Literal(INT64, end)))
    return Apply(Elementwise("bitwise_and"), BOOL, (low, high))

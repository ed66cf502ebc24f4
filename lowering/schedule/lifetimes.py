"""Which loop each temporary belongs to, and what follows from that: smaller buffers and free trips."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ...base.types import Extent, Length
from ...ir.ops import ENDLESS
from ..dependence import Sharing, sharing
from ..entries import (
    Axis,
    Buffer,
    Coordinates,
    Count,
    Expr,
    Index,
    Literal,
    Load,
    Position,
    parts_of,
    scaled,
    typical,
)
from ..loops import STATUS, Body, Branch, For, Nesting, Rewrite, Step, Store, walk


class Lifetime(NamedTuple):
    """The innermost steps that enclose all accesses to a temporary. Each trip of them starts it afresh."""

    path: Nesting
    first: Step  # of the steps directly in there, the first and last that touch it
    last: Step


def lifetimes_in(body: Body) -> dict[Buffer, Lifetime]:
    first: dict[Buffer, Nesting] = {}
    last: dict[Buffer, Nesting] = {}
    for step, path in walk(body):
        full = (*path, step)
        for place, _ in step.own_accesses:
            last[place.buffer] = full
            if place.buffer not in first:
                first[place.buffer] = full
    found = {}
    for buffer, start in first.items():
        if buffer.slot is None and buffer is not STATUS:
            end, depth = last[buffer], 0
            deepest = min(len(start), len(end)) - 1
            while depth < deepest and start[depth] is end[depth]:
                depth += 1
            found[buffer] = Lifetime(start[:depth], start[depth], end[depth])
    return found


def local_buffers(body: Body) -> defaultdict[Axis, set[Buffer]]:
    """The temporaries that live within one trip, by the loop's axis."""
    local: defaultdict[Axis, set[Buffer]] = defaultdict(set)
    for buffer, life in lifetimes_in(body).items():
        for step in life.path:
            if isinstance(step, For):
                local[step.axis].add(buffer)
    return local


def _separate_arms(body: Body) -> Body:
    """A temporary that lives within both arms of a branch is really two, each with a narrower scope."""
    twins: defaultdict[Step, dict[Buffer, Callable[[Coordinates], Load]]] = defaultdict(dict)
    lives = lifetimes_in(body)
    lengths = {length.buffer for buffer in lives for length in buffer.lengths}  # which shapes go on naming
    for buffer, life in lives.items():
        owner = life.path[-1] if life.path and buffer not in lengths else None
        if isinstance(owner, Branch) and life.first in owner.bodies[0] and life.last in owner.bodies[1]:
            twins[owner][buffer] = partial(Load, replace(buffer))

    def visit(steps: Body) -> Iterator[Step]:
        for step in steps:
            new = step.map_bodies(visit)
            if step in twins:
                new = replace(new, bodies=(new.bodies[0], Rewrite(places=twins[step]).body(new.bodies[1])))
            yield new

    return tuple(visit(body)) if twins else body


def shrink(body: Body) -> Body:
    """Cut each temporary down to the part that one trip of its scope touches: a row, or one register."""
    body = _separate_arms(body)
    places: defaultdict[Buffer, list[Coordinates]] = defaultdict(list)
    for step in body:
        for place, _ in step.accesses:
            places[place.buffer].append(place.at)
    moves = {}
    for buffer, life in lifetimes_in(body).items():
        outer = {step.axis for step in life.path if isinstance(step, For)}
        if outer and buffer.shape and not buffer.is_growing:
            cuts = [_cut(set(indices), n, outer) for indices, n in zip(zip(*places[buffer]), buffer.shape)]
            if any(extent != n for (extent, _), n in zip(cuts, buffer.shape)):
                moves[buffer] = _move(buffer, cuts)
    return Rewrite(places=moves).body(body)


def _cut(indices: set[Index], extent: Extent, outer: Collection[Axis]) -> tuple[Extent, Index]:
    """The extent that a dimension still needs, and the index at which that part starts."""
    shifts, ends = set(), []
    for index in indices:
        shifts.add(frozenset(pair for pair in index.terms if pair[0] in outer))
        if not all(isinstance(t, Axis) and (t in outer or not t.counts) for t, _ in index.terms):
            return extent, Index()
        reach = [step * (t.extent - 1) for t, step in index.terms if isinstance(t, Axis) and t not in outer]
        ends += [index.offset + sum(min(r, 0) for r in reach), index.offset + sum(max(r, 0) for r in reach)]
    shift, needed = shifts.pop(), max(ends) - min(ends) + 1
    return (
        (extent, Index())
        if shifts or not shift or needed >= Axis(extent).extent
        else (needed, Index(tuple(shift), min(ends)))
    )


def _move(buffer: Buffer, cuts: list[tuple[Extent, Index]]) -> Callable[[Coordinates], Load]:
    small = replace(buffer, shape=tuple(extent for extent, _ in cuts if extent != 1))
    return lambda at: Load(
        small, tuple(Index.sum([(i, 1), (start, -1)]) for i, (n, start) in zip(at, cuts) if n != 1)
    )


def shared_by_trips(loop: For, outer: Collection[Axis], local: Collection[Buffer]) -> dict[Buffer, Sharing]:
    """How the trips of a loop use the buffers that it writes and that outlive a trip."""
    written = set(loop.written)

    def fixed(term: Axis | Expr) -> Hashable | None:
        for part in parts_of([term]):
            if (
                part not in outer
                if isinstance(part, Axis)
                else isinstance(part, Load) and part.buffer in written
            ):
                return None
        return term

    accesses = [a for a in loop.accesses if a.place.buffer in written and a.place.buffer not in local]
    return sharing(accesses, loop.axis, fixed)


def mark_independent(body: Body) -> Body:
    """Find the loops whose trips may run in any order, and join nested ones that walk memory as one."""
    local = local_buffers(body)
    pins: dict[Axis, list[Buffer]] = {}

    def visit(steps: Body, outer: frozenset[Axis]) -> Iterator[Step]:
        for step in steps:
            if not isinstance(step, For):
                yield step.map_bodies(lambda inner: visit(inner, outer))
                continue
            uses = shared_by_trips(step, outer, local[step.axis]).values()
            independent = not step.is_stoppable and all(use.allows_any_order for use in uses)
            inner = tuple(visit(step.body, outer | {step.axis}))
            yield _collapse(replace(step, bodies=(inner,), independent=independent), pins)

    body = tuple(visit(body, frozenset()))
    for step, path in walk(body) if pins else ():
        # A joined axis runs past its dimension's extent, which only C order makes right.
        for buffer in (
            pins.get(step.axis, ()) if isinstance(step, For) and (path or not filled_by(step)) else ()
        ):
            buffer.pinned = True
    return body


def _collapse(loop: For, pins: dict[Axis, list[Buffer]]) -> For:
    """One long loop has fewer tails than many short ones."""
    inner = loop.body[0] if len(loop.body) == 1 else None
    if not (isinstance(inner, For) and loop.independent and inner.independent):
        return loop
    parts = [part for step, _ in walk([inner]) for part in step.parts]
    loads = [part for part in parts if isinstance(part, Load)]
    indices = [load.flat for load in loads] + [part.of for part in parts if isinstance(part, Position)]
    for slow, fast in ((loop.axis, inner.axis), (inner.axis, loop.axis)):
        can_join = not fast.counts and slow.extent * max(fast.extent, 1) < ENDLESS
        if can_join and all(index.step(slow) == fast.extent * index.step(fast) for index in indices):
            axis = Axis(
                _times(slow, (loop if slow is loop.axis else inner).inputs, fast.extent), is_joined=True
            )
            body = Rewrite({slow: Index(), fast: Index.of(axis)}).body(inner.body)
            pins[axis] = [
                *pins.pop(slow, ()),
                *pins.pop(fast, ()),
                *(x.buffer for x in loads if x.flat.step(fast)),
            ]
            return replace(loop, axis=axis, inputs=axis.counts, bodies=(body,))
    return loop


def filled_by(loop: Step) -> Buffer | None:
    """The buffer whose entries a joined loop all sets to one number, and so in any layout."""
    step = loop.body[0] if isinstance(loop, For) and len(loop.body) == 1 and not loop.inputs else None
    if not (isinstance(loop, For) and isinstance(step, Store) and isinstance(step.inputs[0], Literal)):
        return None
    (place,) = step.outputs
    is_whole = place.buffer.is_static and place.buffer.size == loop.axis.extent
    return place.buffer if is_whole and place.flat == Index(((loop.axis, 1),)) else None


def _times(axis: Axis, counts: Sequence[Expr], factor: int) -> Extent:
    if not counts:
        return axis.extent * factor
    product = Position(scaled(Index.of(counts[0]), factor))
    return Length(Count(product, typical(axis.length) * factor), axis.extent * factor)

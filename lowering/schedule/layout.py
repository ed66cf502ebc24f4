"""Lays buffers out so that vector loops find their lanes side by side."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from functools import partial

from ..abi import ALIGNMENT
from ..entries import Axis, Buffer, Coordinates, Index, Load, axes_for, coordinates, in_memory_order
from ..loops import (
    Body,
    ExternalCall,
    For,
    Nesting,
    Product,
    Rewrite,
    Step,
    in_loops,
    store,
    vector_loop,
    walk,
)
from .cost import executions
from .lifetimes import filled_by, lifetimes_in, local_buffers
from .vectorise import COPY

_Copies = dict[tuple[Buffer, int], Buffer]  # by the original, and the dimension that is fastest in the copy

_OFTEN = 64  # visits to each entry
_WORTH_ALIGNING = 2048  # bytes


def _lane_dimensions(step: Step, path: Nesting) -> Iterator[tuple[Buffer, int]]:
    """The buffer and dimension along which the lanes of each of a step's accesses lie."""
    if loop := vector_loop(path):
        for place, _ in step.own_accesses:
            yield from (
                (place.buffer, k) for k, index in enumerate(place.at) if abs(index.step(loop.axis)) == 1
            )


def _votes(body: Body, but: Container[Step] = ()) -> defaultdict[Buffer, Counter[int]]:
    votes: defaultdict[Buffer, Counter[int]] = defaultdict(Counter)
    for step, path in walk(body):
        for buffer, dimension in () if path and path[-1] in but else _lane_dimensions(step, path):
            votes[buffer][dimension] += executions(path)
    return votes


def choose_layouts(body: Body) -> Body:
    """Transpose temporaries, and give a loop its own copy of any other array that it visits often."""
    fills = {step: buffer for step in body if (buffer := filled_by(step))}
    for buffer, votes in _votes(body, but=fills).items():
        if not buffer.has_fixed_layout:
            buffer.fastest = votes.most_common(1)[0][0]
    body = tuple(_refilled(step, fills[step]) if step in fills else step for step in body)
    local = local_buffers(body)

    def visit(steps: Body) -> Iterator[Step]:
        made: _Copies = {}  # of read-only arrays, which later loops can use too
        for step in steps:
            before, step, after = (
                _restage(step, local[step.axis], made)
                if isinstance(step, For) and not filled_by(step)
                else ([], step, [])
            )
            yield from (
                *before,
                step if isinstance(step, For) and step.lane else step.map_bodies(visit),
                *after,
            )

    return tuple(visit(body))


def _refilled(loop: Step, buffer: Buffer) -> Step:
    """A fill that follows its buffer's new layout."""
    assert isinstance(loop, For)
    return replace(loop, bodies=((replace(loop.body[0], outputs=(in_memory_order(buffer, loop.axis),)),),))


def _restage(loop: For, local: set[Buffer], made: _Copies) -> tuple[list[Step], Step, list[Step]]:
    """An array that is only read may be in use in several layouts at once; one that is written may not.

    NumPy aligns the caller's arrays to 16 bytes only, so most vectors in them straddle two cache lines.
    """
    written = set(loop.written)
    copies: _Copies = {}
    for buffer, votes in _votes((loop,)).items():
        for dimension, count in votes.items():
            if buffer.strides[dimension] != 1:
                worthwhile = 2 * count >= COPY * buffer.size
            else:
                is_revisited = not loop.independent and count >= _OFTEN * buffer.size
                worthwhile = is_revisited and buffer.slot is not None and buffer.nbytes >= _WORTH_ALIGNING
            possible = buffer not in local and buffer.is_static and (len(votes) == 1 or buffer not in written)
            if worthwhile and possible and _takes_any_layout(buffer, loop):
                fresh = Buffer(buffer.dtype, buffer.shape, fastest=dimension, pinned=True)
                copies[buffer, dimension] = made.get((buffer, dimension), fresh)

    def copy(source: Buffer, destination: Buffer) -> Step:
        axes = axes_for(source.shape)
        at = coordinates(axes)
        step, width = (
            store(Load(destination, at), Load(source, at), at=loop.at),
            ALIGNMENT // source.dtype.itemsize,
        )
        if source.order == destination.order:
            return in_loops(axes, step, width)
        along = axes[destination.fastest]  # whole lines are written, a few rows of the source at a time
        inner = in_loops([axis for axis in axes if axis is not along], step)
        return in_loops([along], inner, width) if along.extent >= _OFTEN else in_loops(axes, step)

    def redirect(step: Step, path: Nesting) -> Step:
        wanted = [*_lane_dimensions(step, path), *(key for key in copies if key[0] in written)]
        places = {key[0]: partial(Load, copies[key]) for key in wanted if key in copies}
        moved = Rewrite(places=places).step(replace(step, bodies=()))
        return replace(
            moved, bodies=tuple(tuple(redirect(s, (*path, step)) for s in body) for body in step.bodies)
        )

    before = [copy(key[0], staged) for key, staged in copies.items() if key not in made]
    made.update((key, staged) for key, staged in copies.items() if key[0].read_only)
    after = [copy(staged, buffer) for (buffer, _), staged in copies.items() if buffer in written]
    return before, redirect(loop, ()) if copies else loop, after


def _takes_any_layout(buffer: Buffer, loop: For) -> bool:
    """Routines and joined loops step from one dimension into the next."""
    for step, _ in walk([loop]):
        for place in (place for place, _ in step.own_accesses if place.buffer is buffer):
            axes = [(k, term) for k, index in enumerate(place.at) for term, _ in index.terms]
            if isinstance(step, ExternalCall | Product) or any(
                isinstance(a, Axis) and place.overrun(k, a) for k, a in axes
            ):
                return False
    return True


def add_lanes(body: Body) -> Body:
    """Give each temporary of a vector loop a copy per lane."""
    lane_by_lane: set[Buffer] = set()
    for step, path in walk(body):
        loop = vector_loop(path)
        for place, _ in step.own_accesses:
            if isinstance(step, ExternalCall | Product) or (
                loop and any(index.step(loop.axis) for index in place.at)
            ):
                lane_by_lane.add(place.buffer)

    def widened(buffer: Buffer, lane: Axis) -> Callable[[Coordinates], Load]:
        fastest = 0 if buffer not in lane_by_lane else buffer.fastest + (buffer.fastest >= 0)
        wide = replace(buffer, shape=(lane.extent, *buffer.shape), fastest=fastest)
        return lambda at: Load(wide, (Index.of(lane), *at))

    owners = {buffer: vector_loop(life.path) for buffer, life in lifetimes_in(body).items()}
    moves = {buffer: widened(buffer, loop.lane) for buffer, loop in owners.items() if loop and loop.lane}
    return Rewrite(places=moves).body(body)

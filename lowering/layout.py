"""Lays buffers out so that vector loops find their lanes side by side."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from .cost import executions
from .loops import (
    READ,
    Axis,
    Body,
    Buffer,
    Call,
    Coordinates,
    For,
    Index,
    Load,
    Product,
    Rewrite,
    Step,
    axes_for,
    coordinates,
    in_loops,
    store,
    vector_loop,
    walk,
)
from .scopes import local_buffers, scopes
from .vectorise import REUSE


def _votes(body: Body) -> defaultdict[Buffer, Counter[int]]:
    """For each buffer, how many accesses have their lanes along each dimension."""
    votes: defaultdict[Buffer, Counter[int]] = defaultdict(Counter)
    for step, path in walk(body):
        if loop := vector_loop(path):
            for place, _ in step.own_accesses:
                for dimension, index in enumerate(place.at):
                    if abs(index.step(loop.axis)) == 1:
                        votes[place.buffer][dimension] += executions(path)
    return votes


def choose_layouts(body: Body) -> Body:
    """Transpose temporaries, and give a nest its own copy of any other array that it visits often."""
    for buffer, votes in _votes(body).items():
        if not buffer.has_fixed_layout:
            buffer.fastest = votes.most_common(1)[0][0]
    local = local_buffers(body)

    def visit(steps: Body) -> Iterator[Step]:
        for step in steps:
            if isinstance(step, For) and step.independent:
                yield from _restage(step, local[step.axis])
            else:
                yield step.map_bodies(visit)

    return tuple(visit(body))


def _restage(loop: For, local: set[Buffer]) -> Iterator[Step]:
    copies = {}
    for buffer, votes in _votes((loop,)).items():
        ((dimension, count),) = votes.most_common(1)
        worthwhile = buffer.strides[dimension] != 1 and count >= REUSE * buffer.size
        if worthwhile and buffer not in local and not buffer.is_growing and _takes_any_layout(buffer, loop):
            copies[buffer] = Buffer(buffer.dtype, buffer.shape, fastest=dimension, pinned=True)

    def copy(source: Buffer, destination: Buffer) -> Step:
        axes = axes_for(source.shape)
        return in_loops(
            axes, store(Load(destination, coordinates(axes)), Load(source, coordinates(axes)), at=loop.at)
        )

    yield from (copy(buffer, staged) for buffer, staged in copies.items())
    yield Rewrite(places={buffer: partial(Load, staged) for buffer, staged in copies.items()}).step(loop)
    written = {place.buffer for place, mode in loop.accesses if mode != READ}
    yield from (copy(staged, buffer) for buffer, staged in copies.items() if buffer in written)


def _takes_any_layout(buffer: Buffer, loop: For) -> bool:
    """Routines and joined loops step from one dimension into the next."""
    for step, _ in walk([loop]):
        for place in (place for place, _ in step.own_accesses if place.buffer is buffer):
            axes = [(term, n) for index, n in zip(place.at, buffer.shape) for term, _ in index.terms]
            if isinstance(step, Call | Product) or any(isinstance(a, Axis) and a.extent > n for a, n in axes):
                return False
    return True


def add_lanes(body: Body) -> Body:
    """Give each temporary of a vector loop a copy per lane."""
    lane_by_lane: set[Buffer] = set()
    for step, path in walk(body):
        loop = vector_loop(path)
        for place, _ in step.own_accesses:
            if isinstance(step, Call | Product) or (
                loop and any(index.step(loop.axis) for index in place.at)
            ):
                lane_by_lane.add(place.buffer)

    def widened(buffer: Buffer, lane: Axis) -> Callable[[Coordinates], Load]:
        fastest = 0 if buffer not in lane_by_lane else buffer.fastest + (buffer.fastest >= 0)
        wide = replace(buffer, shape=(lane.extent, *buffer.shape), fastest=fastest)
        return lambda at: Load(wide, (Index.of(lane), *at))

    owners = {buffer: vector_loop(scope.path) for buffer, scope in scopes(body).items()}
    moves = {buffer: widened(buffer, loop.lane) for buffer, loop in owners.items() if loop and loop.lane}
    return Rewrite(places=moves).body(body)

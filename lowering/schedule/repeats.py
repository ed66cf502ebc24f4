"""Finds nests that differ only in their buffers, as those of a network's layers do, to be compiled once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Hashable, Iterator
from typing import NamedTuple

from ..entries import Apply, Axis, Buffer, Expr, Index, Literal, Load
from ..loops import Body, Branch, EachLane, For, Product, Repeat, Step, Store, walk
from .cost import MICROSECOND, Costs

_SMALLEST = 12  # operations and accesses; a call is about as much code
_LARGEST = 1500  # as it is not cut into sections
_SHORTEST = MICROSECOND // 2  # so that the call costs nothing
_WORTH_SEARCHING = 400  # steps


class Pattern(NamedTuple):
    """A step with numbers for its buffers and axes, and what those stand for."""

    key: Hashable
    buffers: list[Buffer]
    axes: list[Axis]


def pattern_of(step: Step) -> Pattern:
    buffers: dict[Buffer, int] = {}
    axes: dict[Axis, int] = {}

    def index(at: Index) -> Hashable:
        return at.offset, *[(part(term), by) for term, by in at.terms]

    def part(x: Axis | Expr | None) -> Hashable:
        if isinstance(x, Axis):
            return axes.setdefault(x, len(axes)), x.extent
        if isinstance(x, Load):
            return "load", buffers.setdefault(x.buffer, len(buffers)), *map(index, x.at)
        if isinstance(x, Apply):
            return x.op, x.dtype, x.relaxed, *map(part, x.operands)
        if isinstance(x, Literal):
            return x.dtype, x.dtype.type(x.number).tobytes()
        return x and ("position", index(x.of))

    def whole(s: Step) -> Hashable:
        own: tuple[Hashable, ...] = ()
        if isinstance(s, For):
            own = *map(part, (s.axis, s.lane, s.chunk)), s.chunk_size, s.independent
        elif isinstance(s, Product):
            own = tuple(tuple(map(part, side)) for side in (s.rows, s.columns, s.summed, (s.share,)))
        parts = tuple(tuple(map(part, side)) for side in (s.inputs, s.outputs))
        return type(s).__name__, s.combine, own, parts, tuple(tuple(map(whole, body)) for body in s.bodies)

    key = whole(step)
    layouts = tuple((b.dtype, b.shape, b.fastest, b.read_only) for b in buffers)
    return Pattern((key, layouts), list(buffers), list(axes))


def outline_repeats(body: Body, costs: Costs) -> Body:
    steps = walk(body)
    if len(steps) < _WORTH_SEARCHING:
        return body
    sketches = {
        step: (step.axis.extent, len(step.accesses), costs.duration(step))
        for step, path in steps
        if isinstance(step, For) and costs.duration(step) >= _SHORTEST
        if not any(isinstance(outer, For) and outer.lane for outer in path)
    }
    alike = Counter(sketches.values())
    keys = {s: pattern_of(s).key for s, sketch in sketches.items() if alike[sketch] > 1 and _stands_alone(s)}
    counts = Counter(keys.values())
    return tuple(_outlined(body, {step for step, key in keys.items() if counts[key] > 1}))


def _stands_alone(loop: Step) -> bool:
    """It needs nothing of the kernel but addresses and indices."""
    steps = [step for step, _ in walk([loop])]
    is_plain = all(isinstance(step, For | Store | EachLane | Branch | Product) for step in steps)
    size = sum(len(step.parts) // 2 for step in steps)
    return (
        is_plain
        and _SMALLEST <= size <= _LARGEST
        and all(b.is_static and not b.is_argument for b in loop.buffers)
    )


def _outlined(body: Body, chosen: Container[Step]) -> Iterator[Step]:
    for step in body:
        if step in chosen:
            yield Repeat(bodies=((step,),), at=step.at)
        else:
            yield step.map_bodies(lambda inner: _outlined(inner, chosen))

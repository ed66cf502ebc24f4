"""Keeps in a register the entry that one trip writes and the next reads, as in `a[i] = f(a[i - 1])`.

Through memory, every trip would wait for the last one's store, which often takes longer than `f`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ...base.types import BOOL, INT64
from ...ir.elementwise import Elementwise
from ..entries import Apply, Buffer, Coordinates, Index, Literal, Load, loads_in
from ..loops import READ, Body, Branch, For, Rewrite, Step, Store, store

_FEWEST_TRIPS = 8
_LONGEST = 64  # steps in a trip, beside which the wait is nothing


def forward_stores(body: Body) -> Body:
    return tuple(new for step in body for new in _forwarded(step.map_bodies(forward_stores)))


def _forwarded(loop: Step) -> Body:
    if (
        not isinstance(loop, For)
        or loop.independent
        or loop.is_stoppable
        or loop.axis.typical < _FEWEST_TRIPS
    ):
        return (loop,)
    if len(loop.body) > _LONGEST or not all(isinstance(step, Store) for step in loop.body):
        return (loop,)
    registers = {place: Load(Buffer(place.dtype, ()), ()) for place in _handed_on(loop)}
    if not registers:
        return (loop,)

    def loaded(trip: Rewrite) -> Body:
        return tuple(store(register, trip.load(place), at=loop.at) for place, register in registers.items())

    def found(buffer: Buffer, at: Coordinates) -> Load:
        return registers.get(place := Load(buffer, at), place)

    rewrite = Rewrite(places={place.buffer: partial(found, place.buffer) for place in registers})
    first = loaded(Rewrite({loop.axis: Index()}))
    if loop.inputs:  # without a trip, those entries need not exist
        runs = Apply(Elementwise("less"), BOOL, (Literal(INT64, 0), loop.inputs[0]))
        first = (Branch(inputs=(runs,), bodies=(first, ()), at=loop.at),)
    body = [replace(step, inputs=tuple(map(rewrite.expr, step.inputs))) for step in loop.body]
    return *first, replace(loop, bodies=((*body, *loaded(_next_trip(loop))),))


def _next_trip(loop: For) -> Rewrite:
    return Rewrite({loop.axis: Index(((loop.axis, 1),), 1)})


def _handed_on(loop: For) -> Iterator[Load]:
    """The places that a trip reads as the last one left them."""
    written, outputs = set(loop.written), [step.outputs[0] for step in loop.body]
    reads = ((x, k) for k, step in enumerate(loop.body) for x, mode in step.own_accesses if mode == READ)
    for place, last in {x: k for x, k in reads if x.buffer in written and x.flat.step(loop.axis)}.items():
        is_steady = written.isdisjoint(x.buffer for x in loads_in([place])[1:])
        earlier = [x.flat for x in outputs[:last] if x.buffer is place.buffer]
        is_intact = all(x.terms == place.flat.terms and x.offset != place.flat.offset for x in earlier)
        if is_steady and is_intact and _next_trip(loop).load(place) in outputs:
            yield place

"""Checks by brute force that the trips of a threaded loop keep apart. A small run seldom shows a race."""

import itertools
from unittest.mock import patch

from gradfuse.base.types import most
from gradfuse.lowering import lower
from gradfuse.lowering.entries import Axis, Index, Position
from gradfuse.lowering.loops import READ, STATUS, Branch, For, walk
from gradfuse.lowering.schedule.lifetimes import local_buffers

_MOST = 40  # values of one axis


def _values(loop):
    axis, counter = loop.axis, Position(Index.of(loop.axis))
    tests = [step.inputs[0] for step, _ in walk(loop.body) if isinstance(step, Branch)]
    has_short_tile = any(counter in getattr(test, "operands", ()) for test in tests)  # the last, apart
    return range(min(most(axis.length) - has_short_tile, _MOST if axis.is_joined or not axis.counts else 2))


def require_no_race(body):
    """An index that is looked up is taken as 0."""
    local = local_buffers(body)
    for loop in (step for step, _ in walk(body) if isinstance(step, For) and step.chunk):
        shared, owners = set(loop.written) - local[loop.axis] - {STATUS}, {}
        inner = {step.axis: _values(step) for step, _ in walk(loop.body) if isinstance(step, For)}
        trips = _values(loop)
        for place, mode in sorted(set(loop.accesses), key=lambda access: access.mode == READ):
            if place.buffer in shared and not place.flat.step(loop.chunk):
                moves = [
                    (term, step)
                    for term, step in place.flat.terms
                    if isinstance(term, Axis) and term in inner
                ]
                points = itertools.product(*([k * step for k in inner[term]] for term, step in moves))
                for offset, trip in itertools.product({*map(sum, itertools.islice(points, 2000))}, trips[:4]):
                    entry = place.buffer, place.flat.offset + offset + trip * place.flat.step(loop.axis)
                    owner = owners.get(entry, trip) if mode == READ else owners.setdefault(entry, trip)
                    assert owner == trip, f"two trips of the threaded loop at {loop.at} share an entry"
    return body


def checking_for_races():
    parallelise = lower.parallelise
    return patch.object(lower, "parallelise", lambda *args: require_no_race(parallelise(*args)))

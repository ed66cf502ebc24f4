"""Lets a loop write a new array over one that it reads for the last time, entry by entry."""

from __future__ import annotations

from collections import defaultdict
from functools import partial

from ..entries import Axis, Buffer, Load
from ..loops import WRITE, Body, For, Rewrite, Step, Store, walk
from .lifetimes import lifetimes_in

_WORTH_SHARING = 16384  # bytes; smaller arrays stay in the first cache anyway


def write_in_place(body: Body) -> Body:
    """Going backwards lets a whole chain of temporaries live in the result that it ends in."""
    dying: defaultdict[Step, list[Buffer]] = defaultdict(list)
    born: defaultdict[Step, list[Buffer]] = defaultdict(list)
    for buffer, life in lifetimes_in(body).items():
        if buffer.nbytes > _WORTH_SHARING and not buffer.is_growing and life.first is not life.last:
            dying[life.last].append(buffer)
            born[life.first].append(buffer)
    results: set[Buffer] = set()
    for step in body if dying else ():
        fresh = [buffer for buffer in step.written if buffer.slot is not None and not buffer.is_argument]
        born[step] += [buffer for buffer in dict.fromkeys(fresh) if buffer not in results]
        results.update(fresh)

    homes: dict[Buffer, Buffer] = {}
    for loop in reversed([step for step, _ in walk(body) if isinstance(step, For) and step in dying]):
        for new in born[loop]:
            old = next(
                (old for old in dying[loop] if old not in homes and _can_replace(old, new, loop)), None
            )
            if old:
                homes[old] = homes.get(new, new)
                homes[old].pinned |= old.pinned
    return Rewrite(places={old: partial(Load, home) for old, home in homes.items()}).body(body)


def _can_replace(old: Buffer, new: Buffer, loop: For) -> bool:
    """Whether each point of the loops reads one entry of `old`, and only then writes that entry of `new`."""
    if (old.dtype, old.shape) != (new.dtype, new.shape):
        return False
    sites, written = set(), False
    for step, path in walk([loop]):
        for place, mode in step.own_accesses:
            if place.buffer in (old, new):
                too_late = written if place.buffer is old else not written and mode != WRITE
                if too_late or not isinstance(step, Store):
                    return False
                written |= place.buffer is new
                sites.add((place.at, path))
    if len(sites) != 1:
        return False
    ((at, path),) = sites
    owned = {index.terms[0][0] for index in at if len(index.terms) == 1}
    static = all(isinstance(term, Axis) for index in at for term, _ in index.terms)
    return static and all(isinstance(step, For) and step.axis in owned for step in path)

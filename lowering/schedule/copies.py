"""Builds an array where it would be copied to, as a piece of a concatenation or a reshape is."""

from __future__ import annotations

from collections.abc import Callable

from ..entries import Axis, Buffer, Coordinates, Index, Load
from ..loops import Body, For, Rewrite, Step, Store, walk
from .lifetimes import Lifetime, lifetimes_in

_WORTH_SAVING = 16384  # bytes


def without_copies(body: Body) -> Body:
    """It takes a round for each link in a chain of copies."""
    while any(_copied(step) for step, _ in walk(body)):
        moves: dict[Buffer, Callable[[Coordinates], Load]] = {}
        homes: set[Buffer] = set()
        gone: set[Step] = set()
        # Threads would each need a copy of all the array that a total lies in.
        totals = {place.buffer for step, _ in walk(body) if step.combine for place in step.outputs}
        for source, life in lifetimes_in(body).items():
            old, new = _copied(life.last) or (None, None)
            is_free = source not in homes and source not in totals and new and new.buffer not in moves
            if old and new and old.buffer is source and is_free and _is_untouched(new, life, body):
                moves[source], new.buffer.pinned = _mover(source, new), True
                homes.add(new.buffer)
                gone.add(life.last)
        if not moves:
            break
        body = Rewrite(places=moves).body(_without(gone, body))
    return body


def _without(gone: set[Step], body: Body) -> Body:
    return tuple(step.map_bodies(lambda inner: _without(gone, inner)) for step in body if step not in gone)


def _copied(loop: Step) -> tuple[Load, Load] | None:
    """From where and to where, if the loop copies all of a temporary into consecutive entries."""
    if not (isinstance(loop, For) and len(loop.body) == 1 and not loop.inputs and loop.axis.extent > 1):
        return None
    (step,), run = loop.body, ((loop.axis, 1),)
    if not (isinstance(step, Store) and isinstance(old := step.inputs[0], Load) and not step.combine):
        return None
    source, (new,) = old.buffer, step.outputs
    is_whole = source.slot is None and source.size == loop.axis.extent and old.flat == Index(run)
    is_plain = source.is_static and new.buffer.is_static and not new.buffer.is_argument
    fits = len(new.at) == 1 or (new.buffer.shape[1:] == source.shape[1:] and _starts_a_row(new))
    is_worth = source.nbytes >= _WORTH_SAVING and source is not new.buffer
    return (old, new) if is_whole and is_plain and is_worth and fits and new.flat.terms == run else None


def _starts_a_row(place: Load) -> bool:
    return not any(index.offset for index in place.at[1:])


def _reach(place: Load) -> range:
    """The entries that an access may touch."""
    flat = place.flat
    if not all(isinstance(term, Axis) and not term.counts for term, _ in flat.terms):
        return range(place.buffer.size)
    spans = [step * (term.extent - 1) for term, step in flat.terms if isinstance(term, Axis)]
    low = flat.offset + sum(min(span, 0) for span in spans)
    return range(low, low + sum(map(abs, spans)) + 1)


def _is_untouched(new: Load, life: Lifetime, body: Body) -> bool:
    """Whether nothing else uses those entries while the temporary lives."""
    steps = next((b for b in life.path[-1].bodies if life.last in b), ()) if life.path else body
    if life.first not in steps:
        return False
    ours, during = _reach(new), steps[steps.index(life.first) : steps.index(life.last)]
    others = (_reach(place) for step in during for place, _ in step.accesses if place.buffer is new.buffer)
    return all(other.stop <= ours.start or ours.stop <= other.start for other in others)


def _mover(source: Buffer, new: Load) -> Callable[[Coordinates], Load]:
    def moved(at: Coordinates) -> Load:
        first, *rest = at if len(new.at) > 1 else (Load(source, at).flat,)
        return Load(new.buffer, (Index(first.terms, first.offset + new.at[0].offset), *rest))

    return moved

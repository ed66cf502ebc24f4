"""Arrays that take turns in a loop swap their places instead of their contents.

    for step in range(n):                       for step in range(n):
        new[:] = f(now, before)     becomes         ring[c] = f(ring[b], ring[a])
        before[:] = now; now[:] = new               a, b, c = b, c, a

No later pass can tell the rows of a ring apart, so this comes after the choice of vectors and threads.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from ...base.types import INT64
from ..abi import ALIGNMENT, aligned
from ..entries import Axis, Buffer, Coordinates, Index, Literal, Load, in_memory_order
from ..loops import (
    Body,
    ExternalCall,
    For,
    Nesting,
    Parallel,
    Product,
    Rewrite,
    Step,
    Store,
    in_loops,
    store,
    walk,
)
from .cost import trips
from .lifetimes import Lifetime, lifetimes_in

_WORTH_SWAPPING = 4096  # bytes
_FEWEST_TRIPS = 8  # the arrays are copied into the ring and out of it


def take_turns(body: Body) -> Body:
    loops = [step for step, _ in walk(body) if isinstance(step, For) and not step.independent]
    copying = {
        step: moves
        for loop in loops
        if trips(loop) >= _FEWEST_TRIPS
        for step in loop.body
        if (moves := _moves(step))
    }
    if not copying:
        return body
    lives = lifetimes_in(body)

    def visit(steps: Body) -> Iterator[Step]:
        for step in steps:
            if isinstance(step, For) and (swaps := _swaps(step, copying, lives)):
                yield from _with_ring(step, swaps, lives)
            else:
                yield step if isinstance(step, For) and step.lane else step.map_bodies(visit)

    return tuple(visit(body))


def _moves(step: Step) -> dict[Buffer, Buffer] | None:
    """If the step only copies whole arrays, perhaps through scalars: whose contents each ends with."""
    moves: dict[Buffer, Buffer] = {}
    for inner, path in walk([step]):
        if isinstance(inner, For | Parallel):
            continue
        if not (isinstance(inner, Store) and isinstance(inner.inputs[0], Load) and not inner.combine):
            return None
        source, (place,) = inner.inputs[0], inner.outputs
        if not all(_is_whole(x, path) if x.at else x is place or x.buffer in moves for x in (source, place)):
            return None
        moves[place.buffer] = moves.get(source.buffer, source.buffer)
    arrays = {buffer: source for buffer, source in moves.items() if buffer.shape}
    kinds = {(x.dtype, x.shape, tuple(x.order)) for x in (*arrays, *arrays.values())}
    orders = {place.flat for place, _ in step.accesses if place.at}
    return arrays if len(kinds) == len(orders) == 1 else None


def _is_whole(place: Load, path: Nesting) -> bool:
    buffer, flat, covered = place.buffer, place.flat, 1
    loops = [step for step in path if isinstance(step, For)]
    for loop in sorted(loops, key=lambda loop: flat.step(loop.axis)):
        if loop.inputs or flat.step(loop.axis) != covered:
            return False
        covered *= loop.axis.extent
    is_plain = buffer.is_static and not (buffer.read_only or buffer.is_argument)
    is_all = covered == buffer.size and not flat.offset and len(flat.terms) == len(loops)
    return is_plain and is_all and buffer.nbytes >= _WORTH_SWAPPING


def _swaps(
    loop: For, copying: dict[Step, dict[Buffer, Buffer]], lives: dict[Buffer, Lifetime]
) -> dict[Step, dict[Buffer, Buffer]]:
    """The copies that can be permutations, as each source is overwritten or not needed again."""
    calls = [s for s, _ in walk(loop.body) if isinstance(s, ExternalCall | Product)]
    found = {}
    for step in filter(copying.__contains__, loop.body):
        moves = copying[step]
        spare = [x for x in moves.values() if x not in moves]
        dying = [*spare, *(x for x in step.written if not x.shape)]
        ends_here = all(x in lives and step in (lives[x].last, *lives[x].path) for x in dying)
        are_local = all(loop in lives[x].path for x in dying if x in lives)
        is_called = any(x in call.buffers for call in calls for x in (*moves, *spare))
        if ends_here and are_local and not is_called and len({*moves.values()}) == len(moves):
            found[step] = moves | dict(zip(spare, (x for x in moves if x not in moves.values())))
    return found


def _with_ring(
    loop: For, swaps: dict[Step, dict[Buffer, Buffer]], lives: dict[Buffer, Lifetime]
) -> list[Step]:
    groups: list[dict[Buffer, None]] = []
    for moves in swaps.values():
        joined = [group for group in groups if not group.keys().isdisjoint(moves)]
        groups = [group for group in groups if group not in joined]
        groups.append(dict.fromkeys(x for group in (*joined, dict.fromkeys(moves)) for x in group))
    rows = {buffer: Load(Buffer(INT64, ()), ()) for group in groups for buffer in group}
    places: dict[Buffer, Callable[[Coordinates], Load]] = {}
    before: list[Step] = []
    after: list[Step] = []
    for group in groups:
        first = next(iter(group))
        width = (aligned(first.nbytes) | 5 * ALIGNMENT) // first.dtype.itemsize  # no whole number of pages
        ring = Buffer(first.dtype, (len(group), width), pinned=True)
        for k, buffer in enumerate(group):
            places[buffer] = _in_ring(ring, rows[buffer], buffer)
            before.append(store(rows[buffer], Literal(INT64, k), at=loop.at))
            if buffer not in lives or loop not in lives[buffer].path:
                before.append(_copy(buffer, places[buffer], loop, inwards=True))
                after.append(_copy(buffer, places[buffer], loop, inwards=False))

    def swapped(moves: dict[Buffer, Buffer]) -> list[Step]:
        held = {source: Load(Buffer(INT64, ()), ()) for source in moves.values()}
        pairs = [
            *((x, rows[source]) for source, x in held.items()),
            *((rows[x], held[y]) for x, y in moves.items()),
        ]
        return [store(place, value, at=loop.at) for place, value in pairs]

    rewrite = Rewrite(places=places)
    body = (new for s in loop.body for new in (swapped(swaps[s]) if s in swaps else [rewrite.step(s)]))
    return [*before, replace(loop, bodies=(tuple(body),)), *after]


def _in_ring(ring: Buffer, row: Load, buffer: Buffer) -> Callable[[Coordinates], Load]:
    return lambda at: Load(ring, (Index.of(row), Load(buffer, at).flat))


def _copy(buffer: Buffer, place: Callable[[Coordinates], Load], loop: For, inwards: bool) -> Step:
    own = in_memory_order(buffer, entry := Axis(buffer.size))
    pair = (place(own.at), own) if inwards else (own, place(own.at))
    return in_loops([entry], store(*pair, at=loop.at), ALIGNMENT // buffer.dtype.itemsize)

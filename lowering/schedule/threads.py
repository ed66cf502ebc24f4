"""Shares long independent loops and large matrix products out among threads.

A loop is cut into chunks by its shapes and its count alone. Each chunk accumulates into its own partial
result, and the partials are combined in order, so no result depends on the number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from ...base.types import BOOL, INT64, Extent, Length
from ...ir.elementwise import Elementwise, Select
from ...ir.ops import identity
from ..entries import (
    Apply,
    Axis,
    Buffer,
    Coordinates,
    Count,
    Expr,
    Index,
    Literal,
    Load,
    coordinates,
    in_memory_order,
    typical,
)
from ..loops import STATUS, Body, Fold, For, Parallel, Product, Rewrite, Step, in_loops, store
from .cost import MICROSECOND, Costs, trips
from .lifetimes import local_buffers, shared_by_trips

_WORTH_THREADS = 6 * MICROSECOND  # waking a worker costs 4, but only after a pause of hundreds
# Of a trip's time, in steps too short for threads. Arrays from another core make those several times slower,
# and two threads spare only half of the rest.
_MOST_ALONE = 0.1
_SHORTEST_CHUNK = 2 * MICROSECOND
_MOST_CHUNKS = 128
_PARTIAL_COST = 12  # for each vector of a partial result; a vector loop keeps one per lane
_PLENTY = 8  # with fewer chunks than this, long inner loops are the better ones to share
_WORTH_FOLDING = 1 << 20  # bytes of partial results, from which threads fold them
_PARTIALS_SHARE = 0.04  # of a loop's time, what clearing and combining its partial results may add


def is_worth_threads(step: Step, costs: Costs) -> bool:
    return costs.duration(step) >= _WORTH_THREADS


def is_too_short_to_move(step: Step, costs: Costs) -> bool:
    """Among steps on one thread, threads would pass its arrays between the cores' caches on every trip."""
    return costs.duration(step) < 3 * _WORTH_THREADS


def parallelise(body: Body, costs: Costs) -> Body:
    local = local_buffers(body)

    def visit(steps: Body, outer: frozenset[Axis]) -> Iterator[Step]:
        alone = sum(costs.duration(step) for step in steps if not is_worth_threads(step, costs))
        is_mixed = outer and alone > _MOST_ALONE * sum(map(costs.duration, steps))
        for step in steps:
            time = costs.duration(step)
            if not is_worth_threads(step, costs) or (is_mixed and is_too_short_to_move(step, costs)):
                yield step
            elif isinstance(step, Product):
                share = Axis(int(time // _SHORTEST_CHUNK))
                yield Parallel(
                    axis=share, per_thread=True, bodies=((replace(step, share=share),),), at=step.at
                )
            elif not isinstance(step, For):
                yield step.map_bodies(lambda inner: visit(inner, outer))
            elif step.independent and (shared := _share_out(step, outer, local[step.axis], costs)):
                yield from shared
            elif step.lane:
                yield step
            else:
                yield replace(step, bodies=(tuple(visit(step.body, outer | {step.axis})),))

    return tuple(visit(body, frozenset()))


def _share_out(loop: For, outer: frozenset[Axis], local: set[Buffer], costs: Costs) -> list[Step]:
    uses = shared_by_trips(loop, outer, local)
    if not all(use.allows_any_order for use in uses.values()):  # an inner loop restages a whole array
        return []
    totals = {buffer: use.mode for buffer, use in uses.items() if not use.slabs and buffer is not STATUS}
    time, vectors = costs.duration(loop), math.ceil(trips(loop) / loop.width)
    per_chunk = _PARTIAL_COST * loop.width * sum(b.nbytes for b in totals) / costs.target.vector_bytes
    affordable = max(_PARTIALS_SHARE * time / per_chunk, 2 * (per_chunk < 0.1 * time)) if totals else math.inf
    most = min(vectors, time / _SHORTEST_CHUNK, affordable, _MOST_CHUNKS)
    long_inside = not loop.lane and all(costs.duration(s) > 4 * _WORTH_THREADS for s in loop.body if s.bodies)
    if most < 2 or (vectors < _PLENTY and long_inside) or not all(buffer.is_static for buffer in totals):
        return []
    size = loop.width * math.ceil(vectors / 2 ** int(math.log2(most)))
    chunks: Extent = math.ceil(trips(loop) / size)
    counting = []
    if loop.inputs:
        shortest = max(_SHORTEST_CHUNK, per_chunk / _PARTIALS_SHARE) / time * trips(loop)
        counting = [
            _count_chunks(loop, chunks, shortest, max(_WORTH_THREADS, 10 * per_chunk) / time * trips(loop))
        ]
        chunks = Length(Count(counting[0].outputs[0], chunks), chunks)
    chunk, clear, moves, partials = Axis(chunks), [], {}, {}
    for buffer, combiner in totals.items():
        own = partials[buffer] = Buffer(buffer.dtype, (chunk.extent, buffer.size), pinned=True)
        moves[buffer], buffer.pinned = _into_partial(buffer, own, chunk), True
        keeps_zeros = (
            combiner == "add" and buffer.dtype.kind == "f"
        )  # the signs of those that no trip touches
        entry, nothing = (
            Axis(buffer.size),
            Literal(buffer.dtype, -0.0 if keeps_zeros else identity(combiner, buffer.dtype)),
        )
        fill = store(Load(own, coordinates([chunk, entry])), nothing, at=loop.at)
        clear.append(in_loops([entry], fill, _lanes(buffer, costs)))
    part = Rewrite(places=moves).step(replace(loop, chunk=chunk, chunk_size=size))

    def folded(buffers: list[Buffer], share: Axis | None) -> list[Step]:
        """The partial results go into their totals in order. Threads may take a share of the entries each."""
        each, folds = Axis(chunks), []
        for buffer in buffers:
            entry, width = Axis(buffer.size), _lanes(buffer, costs)
            value = Load(partials[buffer], coordinates([each, entry]))
            fold = in_loops(
                [entry], store(in_memory_order(buffer, entry), value, totals[buffer], loop.at), width
            )
            run = width * math.ceil(buffer.size / (_PLENTY * width))
            folds.append(replace(fold, chunk=share, chunk_size=run) if share else fold)  # type: ignore[call-arg]
        return [Fold(axis=each, inputs=each.counts, bodies=(tuple(folds),), at=loop.at)] * bool(folds)

    large = [x for x in totals if x.size > _PLENTY**2 * _lanes(x, costs)]
    large *= typical(chunks) * sum(x.nbytes for x in large) >= _WORTH_FOLDING
    share = Axis(_PLENTY)
    return [
        *counting,
        Parallel(axis=chunk, inputs=chunk.counts, bodies=((*clear, part),), at=loop.at),
        *(Parallel(axis=share, bodies=((step,),), at=loop.at) for step in folded(large, share)),
        *folded([x for x in totals if x not in large], None),
    ]


def _lanes(buffer: Buffer, costs: Costs) -> int:
    return costs.target.vector_bytes // buffer.dtype.itemsize


def _count_chunks(loop: For, most: int, shortest: float, enough: float) -> Step:
    """One chunk for fewer trips than `enough`. Otherwise an even number, of the `shortest` size or more."""

    def apply(name: str, x: Expr, number: float) -> Expr:
        dtype = BOOL if name == "less" else INT64
        return Apply(Elementwise(name), dtype, (x, Literal(INT64, math.ceil(number))))

    (count,) = loop.inputs
    pairs = apply("right_shift", count, math.log2(max(2 * shortest, 1)))
    even = apply("minimum", apply("multiply", apply("maximum", pairs, 1), 2), most)
    chosen = Apply(Select(), INT64, (apply("less", count, enough), Literal(INT64, 1), even))
    return store(Load(Buffer(INT64, ()), ()), chosen, at=loop.at)


def _into_partial(buffer: Buffer, partials: Buffer, chunk: Axis) -> Callable[[Coordinates], Load]:
    return lambda at: Load(partials, (Index.of(chunk), Load(buffer, at).flat))

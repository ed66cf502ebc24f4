"""Keeps running totals out of memory.

A loop that accumulates into the same entries on every trip gets private accumulators, cleared before it
and folded in after it. In a vector loop there is one per lane, so lanes are combined only once.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from ...base.types import BOOL, INT64
from ...ir.elementwise import Elementwise
from ...ir.ops import identity
from ..entries import Apply, Axis, Buffer, Literal, Load, axes_for, coordinates, loads_in, parts_of
from ..loops import (
    READ,
    Body,
    Branch,
    EachLane,
    For,
    Nesting,
    Rewrite,
    Step,
    Store,
    in_loops,
    store,
    vector_loop,
    walk,
)

_LARGEST = 1 << 17  # bytes
_FITS_REGISTERS = 256  # bytes


def privatise(body: Body) -> Body:
    made: set[Buffer] = set()

    def visit(steps: Body) -> Iterator[Step]:
        for step in steps:
            if isinstance(step, For) and step.independent and step.axis.extent > step.width:
                before, step, after = _privatise(step, made)
                run = (*before, step.map_bodies(visit), *after)
                if step.inputs and any(p.at for fold, _ in walk(after) for p in fold.outputs):
                    # A loop that makes no trip may name entries that do not exist.
                    runs = Apply(Elementwise("less"), BOOL, (Literal(INT64, 0), *step.inputs))
                    run = (Branch(inputs=(runs,), bodies=(run, ()), at=step.at),)
                yield from run
            else:
                yield step.map_bodies(visit)

    return tuple(visit(body))


def _privatise(loop: For, made: set[Buffer]) -> tuple[list[Step], Step, list[Step]]:
    modes: dict[Buffer, set[str]] = {}
    for place, mode in loop.accesses:
        modes.setdefault(place.buffer, set()).add(mode)
    before, after = [], []
    changed: dict[Step, Step] = {}
    for step, path in walk([loop]):
        if not (isinstance(step, Store) and step.combine and modes[step.outputs[0].buffer] == {step.combine}):
            continue
        (place,), vector = step.outputs, vector_loop(path)
        inner = _private_axes(place, path)
        looked_up = loads_in(term for index in place.at for term, _ in index.terms)
        if inner is None or any(modes[load.buffer] != {READ} for load in looked_up):
            continue
        axes = [*inner, *([vector.lane] if vector and vector.lane and vector.axis not in inner else [])]
        shape = tuple(axis.extent for axis in axes)
        if math.prod(shape) * place.dtype.itemsize > _LARGEST or (
            place.buffer in made and place.buffer.shape == shape
        ):
            continue
        private, width = Buffer(place.dtype, shape, pinned=True), vector.width if vector else 1
        made.add(private)
        changed[step] = replace(step, outputs=(Load(private, coordinates(axes)),))
        each, nothing = axes_for(shape), Literal(place.dtype, identity(step.combine, place.dtype))
        before.append(in_loops(each, store(Load(private, coordinates(each)), nothing, at=step.at), width))
        each = axes_for(shape)
        total = Rewrite(dict(zip(inner, coordinates(each)))).load(place)
        after.append(
            in_loops(each, store(total, Load(private, coordinates(each)), step.combine, step.at), width)
        )

    def swap(steps: Body) -> Iterator[Step]:
        return (changed.get(step) or step.map_bodies(swap) for step in steps)

    return before, loop.map_bodies(swap) if changed else loop, after


def _private_axes(place: Load, path: Nesting) -> list[Axis] | None:
    """The axes that an accumulator for `place` around the whole path needs, or None if one is no use.

    An array of accumulators must spare a combining of lanes, or else fit in registers.
    """
    loops, used = [step for step in path if isinstance(step, For)], set(parts_of([place]))
    always_runs = all(isinstance(s, EachLane) or (isinstance(s, For) and s.independent) for s in path)
    if not always_runs or any(not loop.axis.extent or loop.lane in used for loop in loops):
        return None
    vector, moving = vector_loop(path), [loop for loop in loops if loop.axis in used]
    if any(loop.inputs for loop in loops[1:] + moving):
        return None
    inside = loops[loops.index(vector) + 1 :] if vector else []
    is_small = math.prod(loop.axis.extent for loop in moving) * place.dtype.itemsize <= _FITS_REGISTERS
    fits = is_small and moving == [vector] and vector is not loops[0]
    return [loop.axis for loop in moving] if fits or all(loop in inside for loop in moving) else None

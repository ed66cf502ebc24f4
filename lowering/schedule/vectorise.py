"""Chooses, by cost, which loops run as vectors.

Any independent loop can, not only an innermost one: when inner extents are 3 or 7, the lanes go across
the batch and the inner loops run on whole vectors. Each step directly in a vector loop chooses again,
and may instead take the lanes one by one, with vector loops of its own.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from ...base.records import changed
from ..entries import Axis, Expr, Load, parts_of
from ..loops import READ, Access, Body, EachLane, Fail, For, Step, Store, walk
from .cost import MICROSECOND, Costs, executions, trips
from .lifetimes import lifetimes_in, local_buffers

COPY = 6  # the cost per entry of copying an array into another layout
_GAIN = 0.85  # a vector loop must be this much quicker, as it takes longer to compile
_FOLD = 16  # the cost of combining the lanes of one accumulator
_ENTRY = 10  # the cost of beginning and ending a vector loop
_MATH = 20  # the cost from which a chain of arithmetic keeps the CPU waiting
_CACHED = 16384  # bytes


class _Candidate(NamedTuple):
    step: Step
    time: float


def vectorise(body: Body, costs: Costs) -> Body:
    chooser = _Vectoriser(costs, body)
    return tuple(chooser.best(step, 1).step for step in body)


class _Vectoriser:
    def __init__(self, costs: Costs, body: Body) -> None:
        self.costs, self.local = costs, local_buffers(body)
        self.births = {buffer: executions(life.path) for buffer, life in lifetimes_in(body).items()}
        self.gathering: set[tuple[Axis, Step]] = set()  # steps that would go entry by entry across an axis

    def best(self, step: Step, runs: int) -> _Candidate:
        """The quickest form of a step that runs `runs` times in all."""
        if not step.bodies:
            return _Candidate(step, self.costs.duration(step))
        count = trips(step) if isinstance(step, For) else 1
        plans = [[self.best(child, runs * count) for child in body] for body in step.bodies]
        bodies = tuple(tuple(plan.step for plan in body) for body in plans)
        scalar = _Candidate(
            step if bodies == step.bodies else changed(step, bodies=bodies),
            count * (1 + sum(p.time for body in plans for p in body)),
        )
        can_vectorise = isinstance(step, For) and step.independent and count > 1
        if isinstance(step, For) and can_vectorise and all(b.is_static for b in self.local[step.axis]):
            vector = self.as_vector(step, plans[0], runs)
            if vector.time < _GAIN * scalar.time:
                return vector
        return scalar

    def as_vector(self, loop: For, alone: list[_Candidate], runs: int) -> _Candidate:
        extent = trips(loop)
        lanes = min(self.costs.lanes(loop), extent)
        vectors = math.ceil(extent / lanes)
        children, time = [], float(_ENTRY)
        for child, plan in zip(loop.body, alone):
            across = self.across(child, loop, lanes, vectors, runs * extent)
            per_lane = extent * (plan.time + 1)
            children.append((per_lane < across, plan.step if per_lane < across else child))
            time += min(across, per_lane)
        body: list[Step] = []
        for one_by_one, run in groupby(children, key=lambda pair: pair[0]):
            steps = tuple(step for _, step in run)
            body += [EachLane(bodies=(steps,), at=steps[0].at)] if one_by_one else steps
        width = min(extent, lanes * self.interleaving(loop, body, lanes, time * runs))
        return _Candidate(changed(loop, bodies=(tuple(body),), lane=Axis(width)), time)

    def across(self, step: Step, loop: For, lanes: int, vectors: int, runs: int) -> float:
        """The time of a step on all of a loop's vectors."""
        if isinstance(step, For) and not step.is_stoppable and not self.varies(step.inputs, loop):
            extent = trips(step)
            return extent * sum(
                self.across(child, loop, lanes, vectors, runs * extent) for child in step.body
            )
        if not isinstance(step, Store | Fail):
            return math.inf
        time = vectors * self.costs.arithmetic(step)
        for access in step.own_accesses:
            buffer, stride = access.place.buffer, self.stride(access, loop)
            if buffer in self.local[loop.axis] and stride is not None:
                time += vectors * (0.5 if buffer.nbytes * lanes < _CACHED else 2)
            elif stride == 0:
                time += vectors + (0 if access.mode == READ else _FOLD)
            elif stride in (1, -1):
                time += vectors
            else:  # entry by entry, unless a copy in a better layout is cheaper
                copying = COPY * buffer.size * self.births.get(buffer, 1) / max(runs, 1)
                can_restage = stride is not None and buffer.is_static and not buffer.pinned
                if can_restage and copying <= 2:
                    time += vectors * (1 + lanes * copying)
                else:
                    time += vectors * 2 * lanes
                    self.gathering.add((loop.axis, step))
        return time

    def stride(self, access: Access, loop: For) -> int | None:
        """In entries between lanes, or None if each lane looks up an index of its own."""
        flat = access.place.flat
        looked_up = (term for term, _ in flat.terms if not isinstance(term, Axis))
        return None if self.varies(looked_up, loop) else flat.step(loop.axis)

    def varies(self, exprs: Iterable[Expr], loop: For) -> bool:
        """Whether they may differ from lane to lane."""
        local = self.local[loop.axis]
        return any(x is loop.axis or (isinstance(x, Load) and x.buffer in local) for x in parts_of(exprs))

    def interleaving(self, loop: For, body: list[Step], lanes: int, total_time: float) -> int:
        """How many registers make one vector. More hide latency, but spill and take longer to compile."""
        across = [step for step, _ in walk(step for step in body if not isinstance(step, EachLane))]
        size = sum(map(self.costs.arithmetic, across))
        waits = size > _MATH or any(
            step.combine and not step.outputs[0].flat.step(loop.axis) for step in across
        )
        if total_time < 2 * MICROSECOND:
            return 1
        is_simple = not any((loop.axis, step) in self.gathering for step in across)
        most = 4 if size <= 120 and is_simple and waits else 2 if size <= 1000 else 1
        extent = trips(loop)
        if loop.inputs:  # what is left over costs a whole vector, and a light sum that gathers never waits
            gathers = any(step.combine and (loop.axis, step) in self.gathering for step in across)
            most = 1 if gathers and size <= _MATH else most
            return next(n for n in (most, 2, 1) if n == 1 or extent >= 16 * n * n * lanes)
        return next(n for n in (most, 2, 1) if n == 1 or extent % (n * lanes) == 0 or extent >= 6 * n * lanes)

"""How long steps take, roughly. The unit is one vector addition, about half a cycle."""

from __future__ import annotations

import math
from functools import cache

from ...base.types import DType
from ...ir.draws import Draw
from ...ir.elementwise import Elementwise
from ...ir.program import Stmt
from ..entries import Apply, Load, typical, typical_size
from ..loops import Branch, EachLane, ExternalCall, For, Nesting, Parallel, Product, Section, Step
from ..target import Target

MICROSECOND = 6000
_PER_DRAW = 60


def trips(loop: For) -> int:
    return loop.chunk_size or loop.axis.typical


def executions(path: Nesting) -> int:
    """How often a step with this path runs, counting each lane."""
    return math.prod(trips(step) for step in path if isinstance(step, For))


class Costs:
    """Estimates for one compilation."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.arithmetic = cache(self._arithmetic)
        self.duration = cache(self._duration)
        self.dtypes = cache(self._dtypes)
        self.lanes = cache(self._lanes)

    def _arithmetic(self, step: Step) -> float:
        """Of a step without its bodies and its memory accesses."""
        if isinstance(step, Product):
            m, n, k = step.extents
            return (m * n * k + 2 * (m * k + k * n + m * n)) / self.lanes(step)
        if isinstance(step, ExternalCall) and step.rare:
            return 0
        if isinstance(step, ExternalCall) and isinstance(step.callee, Stmt) and type(step.callee.op) is Draw:
            entries = sum(typical_size(y.buffer.shape) for y in step.outputs)
            return _PER_DRAW * (2 + entries) + (0 if step.callee.op.sampler else 10 * MICROSECOND)
        if isinstance(step, ExternalCall):
            return 10 * MICROSECOND if isinstance(step.callee, Stmt) else step.callee.work
        applied = [part.op for part in step.parts if type(part) is Apply]
        return sum(op.primitive.cost if isinstance(op, Elementwise) else 1 for op in applied)

    def _dtypes(self, step: Step) -> set[DType]:
        own = {part.dtype for part in step.parts if type(part) is Load or type(part) is Apply}
        return own.union(*(self.dtypes(inner) for body in step.bodies for inner in body))

    def _lanes(self, step: Step) -> int:
        """How many of a step's narrowest floats, or else of its widest integers, fill a vector register."""
        dtypes = self.dtypes(step)
        floats = [dtype.itemsize for dtype in dtypes if dtype.kind == "f"]
        return self.target.vector_bytes // min(floats or [max([4, *(dtype.itemsize for dtype in dtypes)])])

    def _duration(self, step: Step) -> float:
        """On one thread, as the step stands."""
        inner = [sum(map(self.duration, body)) for body in step.bodies]
        if isinstance(step, For) and step.lane:
            per_lane = sum(self.duration(child) for child in step.body if isinstance(child, EachLane))
            return trips(step) * (per_lane + (inner[0] - per_lane) / min(step.width, self.lanes(step)))
        if isinstance(step, For):
            return trips(step) * (inner[0] + 1)
        if isinstance(step, Parallel):
            return inner[0] * (1 if step.per_thread else typical(step.axis.length))
        if isinstance(step, Branch | EachLane | Section):
            return max(inner)
        return self.arithmetic(step) + sum(_distance(place.buffer.nbytes) for place, _ in step.own_accesses)


def _distance(nbytes: int) -> int:
    """The cost of an access to a buffer of this size, by the level of cache that can hold it."""
    return 1 if nbytes <= 1 << 15 else 3 if nbytes <= 1 << 18 else 6

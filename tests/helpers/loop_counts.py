"""Counts what the loop IR of a call holds."""

import gradfuse as gf
from gradfuse.backend import prepared
from gradfuse.lowering.loops import For, Parallel, walk
from gradfuse.lowering.lower import schedule
from gradfuse.lowering.schedule.cost import Costs
from gradfuse.lowering.schedule.memory import plan_memory
from gradfuse.lowering.target import host


class Loops:
    def __init__(self, function, *args):
        self.costs = Costs(host())
        self.function, in_place = prepared(gf.Jit(function)._inspect(args, {}))
        self.body, _ = schedule(self.function, self.costs, in_place)
        self.memory = plan_memory(self.body)
        self.loops = self.steps(For)

    def steps(self, kind):
        return [step for step, _ in walk(self.body) if isinstance(step, kind)]

    def over(self, extent):
        return [loop for loop in self.loops if loop.axis.extent == extent]

    @property
    def threaded(self):
        return bool(self.steps(Parallel))

    @property
    def largest_temporary(self):
        """In entries, of those that are not registers."""
        return max((buffer.size for buffer in [*self.memory.stack, *self.memory.arena]), default=0)

    @property
    def arena_bytes(self):
        return self.memory.shared_bytes + self.memory.worker_bytes

    @property
    def work(self):
        return sum(map(self.costs.duration, self.body))

"""Joins a forward and a backward pass into one function.

Each backward region begins by restoring or recomputing the forward values that it names: see Note [Tapes].
Those that come from an array which it rewinds follow as they are wanted: see Note [Rewinding].
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ...ir.ops import If, Loop, Write
from ...ir.program import Block, Op, Stmt, Value, Var
from .histories import Chain, History, control_of
from .residuals import TapeBuilder


@dataclass
class _Mirror:
    """A backward region, as far as it is built."""

    row: Value | None = None
    arrays: dict[History, Value] = field(default_factory=dict)  # each as it has been rewound so far,
    chains: dict[History, Chain] = field(default_factory=dict)  # and what led up to that
    versions: dict[Value, History] = field(default_factory=dict)  # those that are wanted and still to come
    waiting: dict[Value, set[Value]] = field(default_factory=dict)  # late values, and the versions they take

    def awaited(self, values: Iterable[Value]) -> set[Value]:
        return {version for x in values for version in self.waiting.get(x, (x,)) if version in self.versions}


class Joiner(TapeBuilder):
    def joined(self) -> Block:
        """One function that runs both passes."""
        forward, backward = self.passes
        if not self.mirrored:  # all that the backward pass names is in scope, so nothing needs copying
            params, results = forward.params + backward.params, forward.results + backward.results
            return Block(params, forward.stmts + backward.stmts, results)

        def both(*params: Value) -> Sequence[Value]:
            self.names.update(zip(forward.params + backward.params, params))
            return [*self.forward(forward, self.top, None), *self.backward(backward, _Mirror())]

        return self.block(forward.param_types + backward.param_types, both)

    def backward(self, block: Block, mirror: _Mirror) -> list[Value]:
        for stmt in block.stmts:
            if mirror.versions:
                self.reach(self.histories.wanted_by(stmt), mirror)
            if originals := self.histories.originals(stmt):
                self.backward_regions(stmt, originals, mirror)
            else:
                self.copy(stmt, self.names)
        for history, chain in mirror.chains.items():
            while chain.steps:
                self.undo(history, mirror)
        return self.names.all(block.results)

    def backward_regions(self, stmt: Stmt, originals: list[Block], outer: _Mirror) -> None:
        arrays = {}
        for history in self.histories.passing.get(originals[0], ()):
            if history in outer.arrays:
                while outer.chains[history].steps[-1].regions[:1] != (originals[0],):
                    self.undo(history, outer)
                arrays[history] = outer.arrays[history]
            elif history.key in self.recomputed:  # it begins here
                arrays[history] = self.names[history.last]
        self.at = stmt.at
        pairs = list(zip(originals, stmt.regions))
        results = self.emit_mirror(stmt.op, self.names.all(stmt.operands), pairs, outer.row, arrays)
        self.names.update(zip(stmt.results, results))
        for history, array in zip(arrays, results[len(stmt.results) :]):
            if history in outer.arrays:
                self.step_back(history, array, outer)

    def emit_mirror(
        self,
        op: Op,
        operands: list[Value],
        pairs: Sequence[tuple[Block, Block | None]],
        row: Value | None,
        arrays: dict[History, Value],
    ) -> tuple[Value, ...]:
        """A backward branch or loop, which also rewinds these arrays. Without a block it does no more."""
        at, regions = self.at, []
        for original, block in pairs:
            mirror = _Mirror(row, dict(arrays))
            if isinstance(op, Loop):
                mirror.arrays = {history: Var(array.type) for history, array in arrays.items()}
            self.at, self.derived = at, True
            regions.append(self.mirror(original, block, operands[0], mirror))
        self.at, self.derived = at, True
        return self.emit(op, *operands, *(arrays.values() if isinstance(op, Loop) else ()), regions=regions)

    def mirror(self, original: Block, given: Block | None, count: Value, mirror: _Mirror) -> Block:
        region, block = self.regions[original], given or Block(original.params[:1], (), ())
        params = [Var(self.names.type(x.type)) for x in block.params]
        self.names.update(zip(block.params, params))
        with self.nested() as stmts:
            if params:
                i = self.apply("subtract", self.apply("subtract", count, 1), params[0])
                self.names[original.params[0]], mirror.row = i, self.row(region, mirror.row, i)
                params += [x for x in mirror.arrays.values() if isinstance(x, Var)]
            for history in mirror.arrays:
                versions, steps = history.chains[original]
                mirror.chains[history] = Chain(list(versions), list(steps))
                mirror.versions.update({x: history for x in versions if x in self.recomputed})
                self.reveal(history, mirror)
            for value in region.needed:
                if value in self.tapes:
                    self.restore(value, mirror.row)
                elif given or value not in self.histories.late:
                    self.recompute(value, mirror)
            results = self.backward(block, mirror)
        return Block(tuple(params), tuple(stmts), (*results, *mirror.arrays.values()))

    def recompute(self, value: Value, mirror: _Mirror) -> None:
        """Now, or else once the versions that it takes are there."""
        if mirror.versions and (versions := mirror.awaited(self.sources[value].reads)):
            mirror.waiting[value] = versions
        else:
            self.copy(self.sources[value], self.names)

    def reach(self, values: Iterable[Value], mirror: _Mirror) -> None:
        """Rewind as far as these values need."""
        awaited = mirror.awaited(values)
        for version, history in list(mirror.versions.items()):
            while version in awaited and version in mirror.versions:
                self.undo(history, mirror)

    def undo(self, history: History, mirror: _Mirror) -> None:
        """Take back the last step that is left."""
        step, array = mirror.chains[history].steps[-1], mirror.arrays[history]
        self.at, self.derived = step.at, True
        if isinstance(step.op, Write):
            old, *indices = self.names.all([history.overwritten[step], *step.operands[2:]])
            array = self.write(array, self.window_of(step), old, *indices)
        else:
            op, control = Loop() if isinstance(step.op, Loop) else If(), self.names[control_of(step)]
            pairs = [(region, None) for region in step.regions]
            array = self.emit_mirror(op, [control], pairs, mirror.row, {history: array})[-1]
        self.step_back(history, array, mirror)

    def step_back(self, history: History, array: Value, mirror: _Mirror) -> None:
        mirror.arrays[history], chain = array, mirror.chains[history]
        del chain.versions[-1], chain.steps[-1]
        self.reveal(history, mirror)

    def reveal(self, history: History, mirror: _Mirror) -> None:
        """Name the present version, and read from it before it is written to."""
        version = mirror.chains[history].versions[-1]
        if mirror.versions.pop(version, None):
            self.names[version] = mirror.arrays[history]
            for value in [x for x in mirror.waiting if not mirror.awaited([x])]:
                del mirror.waiting[value]
                self.copy(self.sources[value], self.names)

"""Finds the arrays that a loop updates in place, whose earlier contents the backward pass can get back.

Note [Rewinding]
`b[n] = w[:n] @ b[:n]` reads n entries on each trip, and writes one. Rather than save what it read, a trip can
save the entry that it overwrote. The backward loop then carries the array too, starting from its last
version, and puts those entries back. That gives each earlier version in turn, to read from again.

To the cut of Note [Tapes] this is one more way to recompute a value, so it is taken only where it saves less.
Versions appear last first, and each replaces the one before. So what is computed from a version is *late*:
it is recomputed when it is first wanted, not at the top of its region. A value that is wanted while its
version cannot be had yet is saved as usual. So is an index or a length, as rewinding itself needs those.

To save `sin(b[:n])` would be no better than to save the slice. So in such a loop, any elementwise value that
is much larger than what a trip writes may be recomputed too (a math function only if its tape would leave
the cache), and so may an array that is joined from pieces.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

from ...base.types import INDEX
from ...ir.dataflow import carries_of, upstream
from ...ir.elementwise import Elementwise, Select
from ...ir.ops import Contract, If, Loop, Read, Reduce, Reshape, Write
from ...ir.program import Block, Const, Stmt, Value, Var
from ..simplify.hedging import is_hedge

_EMPTY = Block((), (), ())
_MUCH_LARGER = 16
# No derivative of these turns on the last bit of an operand. Derived code tests only for 0, inf and NaN.
_ARITHMETIC = "add subtract multiply divide negative sqrt power exp expm1 log log1p sin cos tanh sech2"
_SMOOTH = frozenset([*_ARITHMETIC.split(), "equal", "not_equal", "undifferentiated"])


class Chain(NamedTuple):
    """The versions of an array in one region. Step k leads from version k to version k + 1."""

    versions: list[Value]
    steps: list[Stmt]


class History:
    """An array that a loop carries, and changes only by writes: its own, or those of inner regions."""

    def __init__(self, loop: Stmt, last: Var, chains: dict[Block, Chain]) -> None:
        self.loop, self.last, self.chains = loop, last, chains
        self.key = Var(INDEX)  # in the cut, it stands for all that rewinding takes
        self.overwritten: dict[Stmt, Var] = {}  # for each write, a stand-in for the entries that it replaces
        self.needs: list[Value] = [last]
        # The steps that are undone inside their mirrors, as those want their inner versions.
        self.threaded: set[Stmt] = set()
        for step in (step for chain in chains.values() for step in chain.steps):
            if isinstance(step.op, Write):
                old = self.overwritten[step] = Var(step.operands[1].type)
                self.needs += [old, *step.operands[2:], *step.lengths]
            else:
                self.needs.append(control_of(step))

    def large_values(self) -> Iterator[Stmt]:
        """The elementwise statements of the loop that make far more entries than any of its writes."""
        written = max((old.type.size for old in self.overwritten.values()), default=1)
        for stmt in self.loop.regions[0].walk():
            if isinstance(stmt.op, Elementwise) and stmt.results[0].type.size >= _MUCH_LARGER * written:
                yield stmt

    def thread(self, step: Stmt, wanted: set[Value]) -> bool:
        """Whether a version inside the step is wanted. A branch's first version is from outside it."""
        for chain in (self.chains[region] for region in step.regions):
            inner = [self.thread(stmt, wanted) for stmt in chain.steps]
            if any(inner) or not wanted.isdisjoint(chain.versions[isinstance(step.op, If) :]):
                self.threaded.add(step)
        return step in self.threaded


def control_of(stmt: Stmt) -> Value:
    """What the mirror of a branch or a loop takes: the condition, or the number of trips."""
    return stmt.results[0] if stmt.op == Loop(stoppable=True) else stmt.operands[0]


class Histories:
    """Those of a function that its backward pass has a use for, and what can be recomputed given them."""

    def __init__(
        self, forward: Block, backward: Block, mirrors: dict[Block, Block], is_cheap: Callable[[Stmt], bool]
    ) -> None:
        self.mirrors = mirrors
        self.all = list(_histories(forward, set(mirrors.values())))
        self.inputs: dict[Value, tuple[Value, ...]] = {}  # of each value that can be recomputed
        self.costly: set[Value] = set()  # those among them that take more than cheap arithmetic
        self.useful: set[Value] = set()
        self.versions: set[Value] = set()
        self.late: set[Value] = set()
        self.passing: dict[Block, list[History]] = {}  # those that the mirror of each region hands on
        if not self.all:
            return
        self.fixed = {x for history in self.all for x in history.needs}
        self._find_inputs(forward, is_cheap)
        self.useful = self._sources_of(backward.captures)
        self.all = [history for history in self.all if history.thread(history.loop, self.useful)]
        for history in self.all:
            self.inputs[history.key] = tuple(history.needs)
            for region in (region for step in history.threaded for region in step.regions):
                self.passing.setdefault(region, []).append(history)
                self.versions.update(history.chains[region].versions)
                self.inputs.update(dict.fromkeys(history.chains[region].versions, (history.key,)))
        if self.all:
            self._find_late(forward, backward)

    def _find_inputs(self, forward: Block, is_cheap: Callable[[Stmt], bool]) -> None:
        joined: set[Value] = set()  # arrays made from pieces, as `np.array(items)` is
        for stmt in forward.walk():
            self.fixed.update(stmt.lengths)
            if isinstance(stmt.op, Read):
                self.fixed.update(stmt.operands[1:])
            if isinstance(stmt.op, Write) and not (
                stmt.op.combine or (base := stmt.operands[0]).type.is_growing
            ):
                joined.update(stmt.results if isinstance(base, Const) or base in joined else ())
            if is_cheap(stmt) or not joined.isdisjoint(stmt.results):
                self.inputs[stmt.results[0]] = stmt.reads
        large = {
            s for history in self.all for s in history.large_values() if not (is_cheap(s) or is_hedge(s))
        }
        self.inputs.update((stmt.results[0], stmt.reads) for stmt in large)
        # Derived float arithmetic might round differently a second time, which nothing must notice.
        compared = (x for stmt in forward.walk() if not _is_smooth(stmt) for x in stmt.operands)
        exact = self._sources_of(x for x in compared if x.type.is_float) if large else set()
        for stmt in large:
            if stmt.derived and stmt.results[0] in exact:
                del self.inputs[stmt.results[0]]
        self.costly = {
            s.results[0] for s in large if isinstance(s.op, Elementwise) and s.op.primitive.cost > 2
        }

    def _sources_of(self, values: Iterable[Value]) -> set[Value]:
        """These values, and all that they may be recomputed from."""
        return {x for x in upstream(dict(self.inputs.items()), values) if isinstance(x, Var)}

    def originals(self, stmt: Stmt) -> list[Block]:
        """The forward regions that a backward statement mirrors, if any."""
        return [self.mirrors[region] for region in stmt.regions if region in self.mirrors]

    def wanted_by(self, stmt: Stmt) -> list[Value]:
        """What must be there before a backward statement, the means for its regions to recompute included."""
        originals = self.originals(stmt)
        found = [*stmt.reads, *(x for region in originals for x in region.captures)]
        # A branch that rewinds an array gets the first version by itself. That of a loop is a parameter.
        own = {h.chains[region].versions[0] for region in originals for h in self.passing.get(region, ())}
        return [x for x in found if x in self.useful and x not in own]

    def _find_late(self, original: Block, mirror: Block) -> None:
        """Times are positions in the mirror. A value that would come too late loses its `inputs`."""
        first: dict[Value, int] = {}
        held: dict[Value, int] = {}  # until when inner regions read a value; to rewind sooner would copy it
        passed: dict[Block, int] = {}
        for time, stmt in enumerate(mirror.stmts):
            originals = self.originals(stmt)
            passed.update(dict.fromkeys(originals, time + 1))
            for x in self.wanted_by(stmt):
                first.setdefault(x, time)
                held.update({x: time + 1} if originals else {})
        ready: dict[Value, int] = {}

        def expect(x: Value, time: int) -> None:
            if x in self.fixed or first.get(x, time) < time:
                self.inputs.pop(x, None)
            elif x in self.inputs:
                ready[x] = time
                self.late.add(x)

        for history in self.passing.get(original, ()):
            (versions, steps), time = history.chains[original], 0
            expect(versions[-1], time)
            for before, step, after in reversed(list(zip(versions, steps, versions[1:]))):
                time = max(
                    time, held.get(after, 0), passed[step.regions[0]] if step in history.threaded else 0
                )
                expect(before, time)
        for y in (y for stmt in original.stmts for y in stmt.results if y not in ready):
            if times := [ready.get(x, 0) for x in self.inputs.get(y, ()) if x in self.late]:
                expect(y, max(times))
        inner = {self.mirrors[r]: r for stmt in mirror.stmts for r in stmt.regions if r in self.mirrors}
        for region in (region for stmt in original.stmts for region in stmt.regions):
            self._find_late(region, inner.get(region, _EMPTY))


def _is_smooth(stmt: Stmt) -> bool:
    match stmt.op:
        case Elementwise(name):
            return name in _SMOOTH and (stmt.derived or stmt.results[0].type.is_float)
        case Reduce(combine) | Write(_, combine):
            return combine in ("add", None)
    return isinstance(stmt.op, Read | Reshape | Select | Contract | If | Loop)


def _histories(forward: Block, mirrored: set[Block]) -> Iterator[History]:
    """Each from the outermost loop that only writes to it."""

    @cache
    def makers(block: Block) -> dict[Value, Stmt]:
        return {y: stmt for stmt in block.stmts for y in stmt.results}

    def origin(block: Block, end: Value, chains: dict[Block, Chain]) -> Value:
        versions, steps = [end], []
        while (step := makers(block).get(versions[-1])) and (earlier := before(step, versions[-1], chains)):
            versions.append(earlier)
            steps.append(step)
        chains[block] = Chain(versions[::-1], steps[::-1])
        return versions[-1]

    def before(stmt: Stmt, after: Value, chains: dict[Block, Chain]) -> Value | None:
        if isinstance(stmt.op, Loop):
            carry = next(carry for carry in carries_of(stmt) if carry.result is after)
            return carry.start if origin(stmt.regions[0], carry.end, chains) is carry.param else None
        if isinstance(stmt.op, If):
            a, b = (origin(arm, arm.results[stmt.results.index(after)], chains) for arm in stmt.regions)
            return a if a is b else None
        return stmt.operands[0] if isinstance(stmt.op, Write) else None

    seen: set[Value] = set()
    for loop in (s for s in forward.walk() if isinstance(s.op, Loop) and s.regions[0] in mirrored):
        for last in loop.results:
            chains: dict[Block, Chain] = {}
            if last.type.shape and last not in seen and before(loop, last, chains):
                seen.update(x for chain in chains.values() for x in chain.versions)
                yield History(loop, last, chains)

"""The loop IR: immutable steps that load and store single entries of buffers, inside a tree of loops."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from ..base.errors import NOWHERE, Location
from ..base.once import cached_property
from ..base.records import changed, record
from ..base.types import BOOL
from ..ir.foreign import Foreign
from ..ir.program import Stmt
from .entries import (
    Apply,
    Axis,
    Buffer,
    Coordinates,
    Expr,
    Index,
    Load,
    Position,
    parts_of,
)
from .routine import Routine

READ, WRITE = "read", "write"

# Steps that may fail, or never end, all "accumulate" into this, which keeps them in program order.
STATUS = Buffer(BOOL, (), pinned=True)
MAY_FAIL = (Load(STATUS, ()),)


class Access(NamedTuple):
    place: Load
    mode: str  # READ, WRITE, or the combiner of an accumulation


@record(kw_only=True)
class Step:
    """Every step has the same parts, so that passes need not know the kinds they leave alone."""

    inputs: tuple[Expr, ...] = ()
    outputs: tuple[Load, ...] = ()
    combine: str | None = None  # how the outputs are updated; None overwrites them
    bodies: tuple[Body, ...] = ()
    at: Location = NOWHERE

    @cached_property
    def parts(self) -> list[Axis | Expr]:
        """Of the inputs and outputs."""
        return parts_of(self.inputs + self.outputs)

    @cached_property
    def own_accesses(self) -> list[Access]:
        indices = [term for place in self.outputs for index in place.at for term, _ in index.terms]
        reads = [Access(x, READ) for x in parts_of([*self.inputs, *indices]) if type(x) is Load]
        found = reads + [Access(place, self.combine or WRITE) for place in self.outputs]
        return found + [Access(length, READ) for place, _ in found for length in place.buffer.lengths]

    @cached_property
    def accesses(self) -> list[Access]:
        return self.own_accesses + [a for body in self.bodies for step in body for a in step.accesses]

    @cached_property
    def buffers(self) -> set[Buffer]:
        return {place.buffer for place, _ in self.accesses}

    @cached_property
    def written(self) -> list[Buffer]:
        return [place.buffer for place, mode in self.accesses if mode != READ]

    @property
    def sources(self) -> set[Location]:
        """The user's lines that this step, without its bodies, came from."""
        return {self.at, *(part.at for part in parts_of(self.inputs) if isinstance(part, Apply))}

    def map_bodies(self, change: Callable[[Body], Iterable[Step]]) -> Step:
        """The same step if nothing changes, so that what is known of it is kept."""
        if not self.bodies:
            return self
        bodies = tuple([tuple(change(body)) for body in self.bodies])
        return self if bodies == self.bodies else changed(self, bodies=bodies)


Body: TypeAlias = tuple[Step, ...]


class Store(Step):
    """One input into one output."""


def store(place: Load, value: Expr, combine: str | None = None, at: Location = NOWHERE) -> Store:
    return Store(inputs=(value,), outputs=(place,), combine=combine, at=at)


@record(kw_only=True)
class Fail(Step):
    """Ends the kernel with the check's error if the first input holds. The others are its details."""

    check: Stmt


@record(kw_only=True)
class Product(Step):
    """A matrix product of two inputs. Each group of axes steps through memory as one axis would.

    An axis of run-time length is a group by itself, and its count is a further input.
    """

    rows: tuple[Axis, ...]
    columns: tuple[Axis, ...]
    summed: tuple[Axis, ...]
    share: Axis | None = None  # if set, only the part for this trip of the enclosing Parallel

    @property
    def extents(self) -> tuple[int, ...]:
        """Of the rows, the columns and the sum. For a run-time length it is a guess."""
        return tuple(map(points, (self.rows, self.columns, self.summed)))


def points(axes: Iterable[Axis]) -> int:
    """How many there are, or a guess."""
    return math.prod([axis.typical for axis in axes])


@record(kw_only=True)
class ExternalCall(Step):
    """A routine on contiguous blocks, or the Python callback of a statement. Lengths follow the inputs."""

    callee: Routine | Stmt
    rare: bool = False  # a rerun, which estimates of time leave out


def may_fail(step: Step) -> bool:
    """With its bodies. Ctrl-C apart."""
    steps = (inner for inner, _ in walk([step]))
    return any(isinstance(inner, Fail | ExternalCall | Reserve | Allocate | Refill) for inner in steps)


def commits(step: Step) -> bool:
    """See Note [Committing]."""
    return any(buffer.is_argument for buffer in step.written)


class Reserve(Step):
    """Makes the row of a growing output that the input names exist."""


class Allocate(Step):
    """Finds memory for an output that has lengths."""


class Refill(Step):
    """Empties a growing output, then copies the input's buffer into it if there is one."""


class Branch(Step):
    """The first body if the input holds, else the second."""


@record(kw_only=True)
class For(Step):
    """A loop over its axis. A run-time count is its first input. A second is a flag that can stop it."""

    axis: Axis
    independent: bool = False  # trips share nothing that they write, apart from accumulations
    lane: Axis | None = None  # if set, each trip takes `lane.extent` values of the axis as one vector
    chunk: Axis | None = None  # if set, only the `chunk`th run of `chunk_size` values is visited
    chunk_size: int = 0  # a run-time count is instead divided evenly, and this is a guess

    @property
    def body(self) -> Body:
        return self.bodies[0]

    @property
    def is_stoppable(self) -> bool:
        return len(self.inputs) > 1

    @property
    def width(self) -> int:
        return self.lane.extent if self.lane else 1


class Fold(For):
    """Over the partial results of a Parallel."""


class EachLane(Step):
    """Within a vector loop: runs its body for one lane after another."""


class Section(Step):
    """Its body, emitted as a function of its own."""


class Repeat(Section):
    """A section that shares its function with others of the same pattern."""


@record(kw_only=True)
class Parallel(Step):
    """A loop whose trips are shared out among threads. An input is their run-time count."""

    axis: Axis
    per_thread: bool = False  # makes no more trips than there are threads


def in_loops(axes: Sequence[Axis], step: Step, width: int = 1) -> Step:
    """A step in independent loops, outermost first. The innermost is `width` lanes wide."""
    for axis in reversed(axes):
        if axis.extent != 1:
            lane = Axis(min(width, axis.extent)) if width > 1 else None
            step = For(axis=axis, bodies=((step,),), independent=True, lane=lane, at=step.at)
        width = 1
    return step


Nesting: TypeAlias = tuple[Step, ...]


def walk(body: Iterable[Step], path: Nesting = ()) -> list[tuple[Step, Nesting]]:
    """Every step in order, with the steps that enclose it."""
    found = []
    for step in body:
        found.append((step, path))
        for inner in step.bodies:
            found += walk(inner, (*path, step))
    return found


def vector_loop(path: Nesting) -> For | None:
    """The loop across whose lanes a step with this path runs."""
    for step in reversed(path):
        if isinstance(step, EachLane):
            break
        if isinstance(step, For) and step.lane:
            return step
    return None


@dataclass
class Rewrite:
    """Replaces axes by indices, and moves the entries of some buffers elsewhere."""

    axes: Mapping[Axis, Index] = field(default_factory=dict)
    places: Mapping[Buffer, Callable[[Coordinates], Load]] = field(default_factory=dict)

    def index(self, index: Index) -> Index:
        if len(index.terms) == 1 and index.terms[0][1] == 1 and not index.offset:
            return self.term(index.terms[0][0])
        return Index.sum(((self.term(term), step) for term, step in index.terms), index.offset)

    def term(self, term: Axis | Expr) -> Index:
        if isinstance(term, Axis):
            return self.axes[term] if term in self.axes else Index(((term, 1),))
        return Index.of(self.expr(term))

    def load(self, load: Load) -> Load:
        at = tuple(map(self.index, load.at))
        return self.places[load.buffer](at) if load.buffer in self.places else Load(load.buffer, at)

    def expr(self, expr: Expr) -> Expr:
        if isinstance(expr, Apply):
            return Apply(expr.op, expr.dtype, tuple(map(self.expr, expr.operands)), expr.relaxed, expr.at)
        if isinstance(expr, Load):
            return self.load(expr)
        return Position(self.index(expr.of)) if isinstance(expr, Position) else expr

    def step(self, step: Step) -> Step:
        if not self.axes and self.places.keys().isdisjoint(step.buffers):
            return step
        inputs, outputs = tuple(map(self.expr, step.inputs)), tuple(map(self.load, step.outputs))
        return changed(step, inputs=inputs, outputs=outputs, bodies=tuple(map(self.body, step.bodies)))

    def body(self, body: Iterable[Step]) -> Body:
        return tuple(map(self.step, body))


def foreign_names(body: Body) -> list[str]:
    """The libraries' ufuncs whose loops are called."""
    parts = (part for step, _ in walk(body) for part in step.parts)
    return sorted({x.op.name for x in parts if isinstance(x, Apply) and isinstance(x.op, Foreign)})

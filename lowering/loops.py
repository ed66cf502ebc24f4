"""The loop IR: steps that load and store single entries of buffers, inside a tree of loops.

Steps and expressions are immutable. A buffer's layout and address are decided last, so every pass
before that speaks of coordinates.

Here the value of a Length is a `Count`. It loads a scalar buffer of its own, which nothing else writes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from ..base.errors import NOWHERE, Location
from ..base.once import cached_property
from ..base.records import changed, record
from ..base.types import BOOL, GROWING, INT64, DType, Extent, Length, Shape, most
from ..ir.elementwise import Cast, Elementwise, Select
from ..ir.foreign import Foreign
from ..ir.ops import ENDLESS
from ..ir.program import Stmt
from .routine import Routine

_UNKNOWN_STRIDE = 2**61 - 1  # no sum of known strides equals a multiple of it


class Count(NamedTuple):
    of: Expr
    typical: int  # a guess, for estimates of time and traffic


def count_of(extent: Extent) -> Expr:
    return extent.value.of if type(extent) is Length else Literal(INT64, extent)


def typical(extent: Extent) -> int:
    guess: int = max(min(extent.value.typical, extent.most), 2) if type(extent) is Length else extent
    return guess


def typical_size(shape: Shape) -> int:
    return math.prod(map(typical, shape))


class Axis:
    """A loop variable, ranging over `range(length)`. Compared by identity."""

    __slots__ = ("extent", "is_joined", "length", "typical")

    def __init__(self, length: Extent, is_joined: bool = False) -> None:
        self.length, self.typical = length, typical(length)
        self.is_joined = is_joined  # it stands for nested loops, and runs past the end of its dimension
        # A bound. Axes of extent 0 and 1 get no loop, which a run-time length always needs.
        self.extent: int = max(length.most, 2) if type(length) is Length else length

    @property
    def counts(self) -> tuple[Expr, ...]:
        """The inputs of a loop over it."""
        return (count_of(self.length),) if type(self.length) is Length else ()


class Index(NamedTuple):
    """`offset + sum(step * term)`, where a term is an axis or a loaded integer."""

    terms: tuple[tuple[Axis | Expr, int], ...] = ()
    offset: int = 0

    @staticmethod
    def of(term: Axis | Expr) -> Index:
        if isinstance(term, Axis):
            return Index() if term.extent == 1 else Index(((term, 1),))
        if isinstance(term, Position):
            return term.of
        return Index((), int(term.number)) if isinstance(term, Literal) else Index(((term, 1),))

    @staticmethod
    def sum(parts: Iterable[tuple[Index, int]], offset: int = 0) -> Index:
        steps: dict[Axis | Expr, int] = {}
        for part, scale in parts:
            offset += scale * part.offset
            for term, step in part.terms:
                steps[term] = steps.get(term, 0) + scale * step
        return Index(tuple([pair for pair in steps.items() if pair[1]]), offset)

    def step(self, axis: Axis) -> int:
        for term, step in self.terms:
            if term is axis:
                return step
        return 0


Coordinates: TypeAlias = tuple[Index, ...]


def scaled(index: Index, extent: Extent) -> Index:
    if type(extent) is not Length:
        return Index.sum([(index, extent)])
    if not index.terms:
        return Index.sum([(Index.of(count_of(extent)), index.offset)])
    return Index.of(Apply(Elementwise("multiply"), INT64, (Position(index), count_of(extent))))


def flattened(at: Iterable[Index], shape: Iterable[Extent]) -> Index:
    """The place of an entry in C order."""
    place = Index()
    for index, extent in zip(at, shape):
        place = Index.sum([(scaled(place, extent), 1), (index, 1)])
    return place


@dataclass(eq=False)
class Buffer:
    dtype: DType
    shape: Shape
    slot: int | None = None  # its place among the kernel's buffers; None for a temporary
    read_only: bool = False
    is_argument: bool = False  # one that the kernel writes into
    pinned: bool = False  # something relies on C order
    fastest: int = -1  # the dimension whose entries are adjacent in memory; the others stay in order

    @property
    def is_growing(self) -> bool:
        return self.shape[:1] == (GROWING,)

    @cached_property
    def lengths(self) -> tuple[Load, ...]:
        """Its extents that are known only at run time."""
        return tuple(n.value.of for n in self.shape if type(n) is Length)

    @property
    def is_static(self) -> bool:
        """Otherwise its memory is found at run time."""
        return not (self.lengths or self.is_growing)

    @property
    def is_handed_over(self) -> bool:
        """Whether it is a result whose size the caller does not know. See abi.py."""
        return self.slot is not None and not all(n.buffer.read_only for n in self.lengths)

    @cached_property
    def size(self) -> int:
        """In entries; of one row if it is growing, and a guess if it has lengths."""
        return abs(typical_size(self.shape))

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def has_fixed_layout(self) -> bool:
        return self.pinned or self.slot is not None or self.is_growing

    @property
    def order(self) -> list[int]:
        """The dimensions, slowest first."""
        order = list(range(len(self.shape)))
        if order:
            order.append(order.pop(self.fastest))
        return order

    @cached_property
    def _strides(self) -> dict[int, Shape]:
        return {}

    @property
    def strides(self) -> Shape:
        """In entries. Those that depend on a length are only good for comparing."""
        if self.fastest not in self._strides:
            strides, stride = [0] * len(self.shape), 1
            for dimension in reversed(self.order):
                extent = self.shape[dimension]
                strides[dimension] = stride
                stride *= _UNKNOWN_STRIDE if type(extent) is Length else extent
            self._strides[self.fastest] = tuple(strides)
        return self._strides[self.fastest]


class Load(NamedTuple):
    """An entry of a buffer: a value to read, or a place to write."""

    buffer: Buffer
    at: Coordinates

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def flat(self) -> Index:
        return self.at[0] if len(self.at) == 1 else Index.sum(zip(self.at, self.buffer.strides))

    @property
    def address(self) -> Index:
        """`flat`, with the true strides."""
        if not self.buffer.lengths:
            return self.flat
        order = self.buffer.order
        return flattened((self.at[k] for k in order), (self.buffer.shape[k] for k in order))

    def overrun(self, dimension: int, axis: Axis) -> Coordinates:
        """The indices of the earlier dimensions that the axis of a joined loop runs on into from this one."""
        reach, shape = abs(self.at[dimension].step(axis)) * (axis.extent - 1), self.buffer.shape
        first = dimension
        while first and axis.extent < ENDLESS and reach >= math.prod(map(most, shape[first : dimension + 1])):
            first -= 1
        return self.at[first:dimension]


class Literal(NamedTuple):
    dtype: DType
    number: Any


class Position(NamedTuple):
    """An index as an integer value."""

    of: Index

    @property
    def dtype(self) -> DType:
        return INT64


class Apply(NamedTuple):
    op: Elementwise | Select | Cast
    dtype: DType  # of the result
    operands: tuple[Expr, ...]
    relaxed: bool = False  # may join a fused multiply-add
    at: Location = NOWHERE


Expr: TypeAlias = Load | Literal | Position | Apply


def axes_for(shape: Shape) -> tuple[Axis, ...]:
    return tuple(map(Axis, shape))


def coordinates(axes: Iterable[Axis]) -> Coordinates:
    return tuple(map(Index.of, axes))


def whole(buffer: Buffer) -> Load:
    """Stands for all entries, as its axes belong to no loop."""
    return Load(buffer, coordinates(axes_for(buffer.shape)))


def in_memory_order(buffer: Buffer, axis: Axis) -> Load:
    """All entries along one axis, which runs on past the end of the fastest dimension."""
    fastest = buffer.order[-1] if buffer.shape else None
    return Load(buffer, tuple(Index.of(axis) if k == fastest else Index() for k in range(len(buffer.shape))))


def parts_of(exprs: Iterable[Axis | Expr]) -> list[Axis | Expr]:
    """Every expression and axis in these, those within indices included."""
    parts = list(exprs)
    for part in parts:  # which grows meanwhile
        if type(part) is Apply:
            parts += part.operands
        elif type(part) is Load:
            for index in part.at:
                for term, _ in index.terms:
                    parts.append(term)
        elif type(part) is Position:
            parts += [term for term, _ in part.of.terms]
    return parts


def loads_in(exprs: Iterable[Axis | Expr]) -> list[Load]:
    return [part for part in parts_of(exprs) if type(part) is Load]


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

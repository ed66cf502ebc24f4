"""Where the values of a function live while it is turned into loop nests.

A value is lazy: a rule for any one of its entries, which ends in loads from buffers. Views and cheap
arithmetic thus vanish into whatever reads them.

Note [Writing in place]
A buffer may be overwritten once no live value reads it. Storage knows the readers of each buffer, and
before an overwrite it stores those readers elsewhere, or copies the buffer if that is less work.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from ...base.errors import NOWHERE
from ...base.records import record
from ...base.types import INDEX, Array, Extent, Length, Shape, Type
from ...ir.elementwise import Elementwise
from ...ir.program import Block, Const, Value, Var, lengths_of, number_in
from ..entries import (
    Axis,
    Buffer,
    Coordinates,
    Count,
    Expr,
    Literal,
    Load,
    axes_for,
    coordinates,
    loads_in,
    typical_size,
    whole,
)
from ..loops import Refill, Step, store

# What a run-time length is taken to be when costs are weighed.
TYPICAL = 1 << 16
_TYPICAL_IN_LOOP = 32  # if each trip finds its own


class Nest(NamedTuple):
    """Steps to run at every point of some axes. Their loops are not chosen yet."""

    axes: tuple[Axis, ...]
    steps: tuple[Step, ...]


@record()
class Lazy:
    type: Type
    entry: Callable[[Coordinates], Expr]
    reads: frozenset[Buffer] = frozenset()
    cost: int = 0  # of one entry; 0 for a view
    depth: int = 0
    buffer: Buffer | None = None  # set if the value is exactly that buffer

    @staticmethod
    def of(buffer: Buffer) -> Lazy:
        type = Type(buffer.dtype, buffer.shape)
        return Lazy(type, lambda at: Load(buffer, at), frozenset([buffer]), buffer=buffer)

    @staticmethod
    def filled(type: Type, number: object) -> Lazy:
        literal = Literal(type.dtype, number)
        return Lazy(type, lambda at: literal)


def clashes(axes: Sequence[Axis], place: Load, entry: Expr) -> bool:
    """Whether storing an entry that reads the place's buffer may change what a later point reads."""
    visits_once = {term for index in place.at for term, _ in index.terms if len(index.terms) == 1}
    in_step = all(load == place for load in loads_in([entry]) if load.buffer is place.buffer)
    return not (in_step and all(axis in visits_once or axis.extent == 1 for axis in axes))


def _strips(function: Block) -> dict[Value | None, int]:
    """The counts of the form `min(n - k * size, size)`. All but the last strip of a loop have that size."""
    made = {
        s.results[0]: s
        for s in function.walk()
        if isinstance(s.op, Elementwise) and s.results[0].type == INDEX
    }

    def operands(name: str, x: Value) -> Sequence[Value]:
        return made[x].operands if x in made and made[x].op == Elementwise(name) else (x, x)

    found: dict[Value | None, int] = {}
    for count in made:
        left, size = operands("minimum", count)
        if number_in(size) and number_in(operands("multiply", operands("subtract", left)[1])[1]) == number_in(
            size
        ):
            found[count] = number_in(size)
    return found


class Storage:
    def __init__(self, function: Block) -> None:
        self.nests: list[Nest] = []
        self.at = NOWHERE
        self.live: dict[Var, Lazy] = {}
        self.readers: defaultdict[Buffer, dict[Var, None]] = defaultdict(dict)
        self.kept: set[Var] = set()  # outlive the current region, so must stay where they are
        self.constants: dict[Const, Buffer] = {}
        self.first_constant_slot = len(function.params) + len(function.results)
        self.lengths = {n for stmt in function.walk() for n in stmt.lengths}  # the variables that types name
        self.lengths.update(lengths_of(function.results))
        self.counts: dict[Var, Count] = {}
        self.strips = _strips(function)
        self.in_loop = False
        self.carries: set[Buffer] = set()  # of the loops that we are in

    def count(self, lazy: Lazy, of: Value | None = None, may_stop: bool = False) -> Count:
        """The number, kept in a buffer of its own."""
        usual = self.strips.get(of) or (_TYPICAL_IN_LOOP if self.in_loop or may_stop else TYPICAL)
        return Count(Load(self.copy(lazy), ()), usual)

    def extent(self, n: Extent) -> Extent:
        """An extent of the function as one of the loops."""
        if type(n) is not Length or type(n.value) is not Var:
            return n.value if type(n) is Length else n
        return Length(self.counts[n.value], n.most)

    def shape(self, shape: Shape) -> Shape:
        return tuple(map(self.extent, shape))

    def type(self, value: Value) -> Type:
        return value.type if value.type.is_static else Type(value.type.dtype, self.shape(value.type.shape))

    @property
    def constant_data(self) -> tuple[Array, ...]:
        return tuple(constant.data for constant in self.constants)

    def add(self, axes: Sequence[Axis], *steps: Step) -> None:
        if all(axis.extent for axis in axes):
            self.nests.append(Nest(tuple(axis for axis in axes if axis.extent > 1), steps))

    def __getitem__(self, value: Value) -> Lazy:
        if isinstance(value, Var):
            return self.live[value]
        if value.is_uniform:
            return Lazy.filled(self.type(value), value.data.item())
        if value not in self.constants:
            slot = self.first_constant_slot + len(self.constants)
            self.constants[value] = Buffer(*value.type, slot=slot, read_only=True)
        return Lazy.of(self.constants[value])

    def bind(self, var: Var, lazy: Lazy) -> None:
        self.drop(var)
        self.live[var] = lazy
        for buffer in lazy.reads:
            self.readers[buffer][var] = None

    def drop(self, var: Var) -> None:
        if var in self.live:
            for buffer in self.live.pop(var).reads:
                del self.readers[buffer][var]

    def copy(self, lazy: Lazy, buffer: Buffer | None = None) -> Buffer:
        """Store a value in a new buffer, or in one that nothing else reads."""
        buffer = buffer or Buffer(*lazy.type)
        if buffer.is_growing:
            self.add((), Refill(inputs=tuple(map(whole, lazy.reads)), outputs=(whole(buffer),), at=self.at))
        else:
            axes = axes_for(buffer.shape)
            self.put(axes, Load(buffer, coordinates(axes)), lazy)
        return buffer

    def put(self, axes: Sequence[Axis], place: Load, lazy: Lazy, combine: str | None = None) -> None:
        """Store a value's entries at `place`; through a copy, if it would change entries yet to be read."""
        at = coordinates(axes)
        entry = lazy.entry(at)
        if place.buffer in lazy.reads and clashes(axes, place, entry):
            entry = Load(self.copy(lazy), at)
        self.add(axes, store(place, entry, combine, self.at))

    def stored(self, value: Value) -> Buffer:
        """A buffer that holds exactly this value."""
        lazy = self[value]
        if lazy.buffer:
            return lazy.buffer
        buffer = self.copy(lazy)
        if isinstance(value, Var) and value not in self.kept:
            self.bind(value, Lazy.of(buffer))
        return buffer

    def computed(self, value: Value) -> Lazy:
        """The value as a view, for a reader that will visit its entries many times."""
        return Lazy.of(self.stored(value)) if self[value].cost else self[value]

    def vacate(self, buffer: Buffer, but: Collection[Var] = ()) -> None:
        for var in list(self.readers[buffer]):
            if var not in but:
                self.bind(var, Lazy.of(self.copy(self.live[var])))

    def can_take(self, value: Value, leaving: Collection[Var]) -> bool:
        """Whether a value's buffer is worth overwriting, given that `leaving` variables are done with it."""
        buffer = self[value].buffer
        if not buffer or buffer.read_only or value not in leaving:
            return False
        others = [var for var in self.readers[buffer] if var not in leaving]
        views = sum(typical_size(self.live[var].type.shape) for var in others if not self.live[var].cost)
        return self.kept.isdisjoint(others) and (buffer.is_growing or views <= buffer.size)

    def take(self, value: Value, leaving: Collection[Var], blank: bool = False) -> Buffer:
        """A buffer that only `leaving` variables read, holding the value unless it may be `blank`.

        See Note [Writing in place].
        """
        if not self.can_take(value, leaving):
            return Buffer(*self.type(value)) if blank else self.copy(self[value])
        buffer = self.stored(value)
        self.vacate(buffer, but=leaving)
        return buffer

    def assign(self, buffers: Sequence[Buffer], values: Sequence[Lazy]) -> None:
        """Store all the values at once, though each may read any of the buffers."""
        pending = [Var(value.type) for value in values]
        for var, value in zip(pending, values):
            self.bind(var, value)
        moves = [
            (buffer, var) for buffer, var in zip(buffers, pending) if self.live[var].buffer is not buffer
        ]
        for buffer, var in moves:
            self.vacate(buffer, but=[var])
            self.copy(self.live[var], buffer)
            self.drop(var)
        for var in pending:
            self.drop(var)

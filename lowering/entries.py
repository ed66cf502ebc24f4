"""The values of the loop IR: axes, indices, buffers, and immutable expressions for single entries.

A buffer's layout and address are decided last, so every pass before that speaks of coordinates.

Here the value of a Length is a `Count`. It loads a scalar buffer of its own, which nothing else writes.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from ..base.errors import NOWHERE, Location
from ..base.once import cached_property
from ..base.types import GROWING, INT64, DType, Extent, Length, Shape, most
from ..ir.elementwise import Cast, Elementwise, Select
from ..ir.ops import ENDLESS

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

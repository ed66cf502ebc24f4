"""Structured SSA: values, statements and blocks. All are immutable.

A function is a block that captures nothing but the lengths of its parameters. A region is a block inside a
statement, and may read any value in scope. No variable is defined twice in one function.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, ClassVar, TypeAlias

import numpy as np

from ..base.errors import NOWHERE, InvalidIR, Location
from ..base.once import cached_property
from ..base.records import changed, record
from ..base.types import Array, Length, Shape, Type, native_dtype


class Var:
    """The result of a statement or the parameter of a block. Compared by identity."""

    __slots__ = ("type",)

    def __init__(self, type: Type) -> None:
        self.type = type

    def __repr__(self) -> str:
        return f"<Var {self.type}>"


class Const:
    """A known value. `data` is read-only, and has rank 0 when one number fills the whole shape."""

    __slots__ = ("data", "type")

    def __init__(self, type: Type, data: Any) -> None:
        array = np.array(data, type.dtype, order="C")
        if array.ndim:
            require(array.shape == type.shape, "constant data of shape", array.shape, "for", type)
            array = _compact(array)
        array.setflags(write=False)
        self.type = type
        self.data: Array = array

    @staticmethod
    def of(data: Any) -> Const:
        array = np.asarray(data)
        return Const(Type(native_dtype(array.dtype), array.shape), array)

    @property
    def is_uniform(self) -> bool:
        return self.data.ndim == 0

    @property
    def array(self) -> Array:
        """The value at its full shape; a growing array has no rows yet."""
        if self.data.shape == self.type.shape:
            return self.data
        shape = [max(extent, 0) for extent in self.type.shape]
        return np.ndarray(shape, self.data.dtype, self.data, 0, [0] * len(shape))  # a quick `broadcast_to`

    def __repr__(self) -> str:
        return f"<Const {self.type}>"


def _compact(array: Array) -> Array:
    """One entry for all, if they are equal. Bits tell 0.0 from -0.0, and match NaNs."""
    if not array.size:
        return np.zeros((), array.dtype)
    entries = array.reshape(-1)
    if entries[:1].tobytes() != entries[-1:].tobytes():
        return array
    bits = entries[:, None].view(f"u{min(array.itemsize, 8)}")
    return np.array(entries[0]) if (bits == bits[0]).all() else array


class Tape(Const):
    """The zeros that a tape starts as. See Note [Tapes]."""

    __slots__ = ()


class Blank(Tape):
    """Zeros that are all overwritten before any is read, so that native code need not store them."""

    __slots__ = ()


Value: TypeAlias = Var | Const
type_of: Callable[[Value], Type] = attrgetter("type")


def number_in(value: Value) -> Any:
    """The Python number that fills a uniform constant, else None."""
    return value.data.item() if isinstance(value, Const) and value.is_uniform else None


def lengths_of(values: Iterable[Value]) -> list[Var]:
    """The variables that the types of these values name, each once."""
    found = [n.value for x in values for n in x.type.shape if type(n) is Length and type(n.value) is Var]
    return list(dict.fromkeys(found)) if found else found


def require(condition: object, *what: object) -> None:
    if not condition:
        raise InvalidIR(" ".join(map(str, what)))


@dataclass(frozen=True)
class Op:
    """What a statement computes: frozen parameters, a type rule and a NumPy evaluation.

    Only an op that adds parameters is decorated as a dataclass again, since that slows the import.
    """

    # An op with an effect stays even if nothing reads it, and runs only where the program ran it.
    has_effect: ClassVar[bool] = False

    @property
    def folds(self) -> bool:
        """Whether its results for constant operands may take its place."""
        return not self.has_effect

    def infer(self, operands: Sequence[Type], regions: Sequence[Block]) -> tuple[Type, ...]:
        """The result types. Raises InvalidIR for operands that do not fit."""
        raise NotImplementedError

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        """The results, sharing no writable memory with the operands."""
        raise NotImplementedError

    def resized(self, change: Callable[[Shape], Shape]) -> Op:
        """The op with each shape among its parameters changed."""
        return self

    def __str__(self) -> str:
        return type(self).__name__.lower()


@record()
class Stmt:
    op: Op
    operands: tuple[Value, ...]
    results: tuple[Var, ...]
    regions: tuple[Block, ...]
    at: Location
    derived: bool = False  # made by differentiation, so it may be reordered or use fused multiply-add

    @cached_property
    def is_static(self) -> bool:
        for x in self.operands + self.results:  # plain loops are quickest, and each pass asks this
            for n in x.type.shape:
                if type(n) is Length:
                    return False
        return True

    @property
    def lengths(self) -> list[Var]:
        return [] if self.is_static else lengths_of(self.operands + self.results)

    @cached_property
    def reads(self) -> tuple[Var, ...]:
        """The variables among the operands and lengths, and those that the regions capture, each once."""
        found = [operand for operand in self.operands if type(operand) is Var]
        if not self.is_static:
            found += self.lengths
        for region in self.regions:
            found += region.captures
        return tuple(dict.fromkeys(found))

    @property
    def has_effect(self) -> bool:
        return self.op.has_effect or (
            bool(self.regions) and any(region.has_effect for region in self.regions)
        )

    @property
    def has_complex(self) -> bool:
        is_own = "c" in [x.type.dtype.kind for x in self.operands + self.results]
        return is_own or (bool(self.regions) and any(region.has_complex for region in self.regions))

    def map_regions(self, change: Callable[[Block], Block]) -> Stmt:
        return changed(self, regions=tuple(map(change, self.regions))) if self.regions else self


@record()
class Block:
    params: tuple[Var, ...]
    stmts: tuple[Stmt, ...]
    results: tuple[Value, ...]

    @property
    def param_types(self) -> tuple[Type, ...]:
        return tuple(param.type for param in self.params)

    @property
    def result_types(self) -> tuple[Type, ...]:
        return tuple(result.type for result in self.results)

    @property
    def at(self) -> Location:
        """Where it ends."""
        return self.stmts[-1].at if self.stmts else NOWHERE

    @cached_property
    def captures(self) -> tuple[Var, ...]:
        """The variables read here but defined outside, in order of first use."""
        defined = {*self.params, *(result for stmt in self.stmts for result in stmt.results)}
        read = [var for stmt in self.stmts for var in stmt.reads]
        read += [result for result in self.results if isinstance(result, Var)] + lengths_of(self.results)
        return tuple(var for var in dict.fromkeys(read) if var not in defined)

    @property
    def found_lengths(self) -> list[Var]:
        """Those of the results that no parameter shows."""
        given = lengths_of(self.params)
        return [length for length in lengths_of(self.results) if length not in given]

    def closed(self) -> Block:
        """A function that takes the captures last, but for the lengths that its arguments will show."""
        shown = lengths_of(self.params + self.captures)
        return replace(self, params=self.params + tuple(var for var in self.captures if var not in shown))

    @cached_property
    def has_effect(self) -> bool:
        return any(stmt.has_effect for stmt in self.stmts)

    @cached_property
    def has_complex(self) -> bool:
        is_own = any(x.type.is_complex for x in self.params + self.results)
        return is_own or any(stmt.has_complex for stmt in self.stmts)

    @cached_property
    def last_uses(self) -> tuple[tuple[Var, ...], ...]:
        """For each statement, what it reads that the rest of this block does not."""
        later: set[Value] = {*self.results, *lengths_of(self.results)}
        uses = []
        for stmt in reversed(self.stmts):
            uses.append(tuple(var for var in stmt.reads if var not in later))
            later.update(stmt.reads)
        return tuple(reversed(uses))

    def walk(self) -> list[Stmt]:
        """Every statement, those of nested regions included."""
        found = []
        for stmt in self.stmts:
            found.append(stmt)
            for region in stmt.regions:
                found += region.walk()
        return found

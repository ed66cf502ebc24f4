"""IR values with Python's operators, so that formulas read like the mathematics."""

from __future__ import annotations

from typing import Any

from ..base.types import DType
from .builder import Builder, Operand
from .elementwise import Cast
from .program import Const, Value, number_in


class Term:
    """A value, and the builder that operations on it go to. Nothing broadcasts but plain numbers."""

    __slots__ = ("builder", "value")

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder, self.value = builder, value

    @property
    def dtype(self) -> DType:
        return self.value.type.dtype

    @property
    def number(self) -> Any:
        """The number that fills a uniform constant, else None."""
        return number_in(self.value)

    def full(self, number: float) -> Term:
        """A constant of this term's type."""
        return Term(self.builder, Const(self.value.type, number))

    def cast(self, dtype: DType) -> Term:
        return Term(self.builder, self.builder.cast(self.value, dtype))

    def view(self, dtype: DType) -> Term:
        """The same bits as another dtype. No slope passes through."""
        return Term(self.builder, self.builder.one(Cast(dtype, bitwise=True), self.value))

    def equals(self, other: Term | float) -> Term:
        return call("equal", self, other)

    def differs(self, other: Term | float) -> Term:
        return call("not_equal", self, other)

    def __add__(self, other: Term | float) -> Term:
        return call("add", self, other)

    def __sub__(self, other: Term | float) -> Term:
        return call("subtract", self, other)

    def __rsub__(self, other: float) -> Term:
        return call("subtract", other, self)

    def __mul__(self, other: Term | float) -> Term:
        return call("multiply", self, other)

    def __truediv__(self, other: Term | float) -> Term:
        return call("divide", self, other)

    def __rtruediv__(self, other: float) -> Term:
        return call("divide", other, self)

    def __pow__(self, other: Term | float) -> Term:
        return call("power", self, other)

    def __neg__(self) -> Term:
        return call("negative", self)

    def __abs__(self) -> Term:
        return call("absolute", self)

    def __lt__(self, other: Term | float) -> Term:
        return call("less", self, other)

    def __le__(self, other: Term | float) -> Term:
        return call("less_equal", self, other)

    def __gt__(self, other: Term | float) -> Term:
        return call("less", other, self)

    def __ge__(self, other: Term | float) -> Term:
        return call("less_equal", other, self)

    def __and__(self, other: Term) -> Term:
        return call("bitwise_and", self, other)

    def __or__(self, other: Term) -> Term:
        return call("bitwise_or", self, other)

    def __invert__(self) -> Term:
        return call("invert", self)

    def __bool__(self) -> bool:
        raise TypeError("a term has no truth value; use where()")

    __radd__ = __add__
    __rmul__ = __mul__


def call(name: str, *operands: Term | float) -> Term:
    """An elementwise primitive. At least one operand is a term."""
    builder = next(x.builder for x in operands if isinstance(x, Term))
    return Term(builder, builder.apply(name, *map(_operand, operands)))


def where(condition: Term, if_true: Term | float, if_false: Term | float) -> Term:
    """A selection. At least one of the alternatives is a term."""
    builder = condition.builder
    return Term(builder, builder.select(condition.value, _operand(if_true), _operand(if_false)))


def _operand(x: Term | float) -> Operand:
    return x.value if isinstance(x, Term) else x

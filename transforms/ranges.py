"""Bounds on integers, which prove index and overflow checks needless.

Every integer value has an interval that holds for all its entries. An int64 scalar also has a linear
form over other scalars, so that in `for j in range(i + 1, n)` the bound on j survives although i varies.
A sum that might wrap around has neither.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from ..base.types import INDEX, DType
from ..ir.elementwise import Cast, Elementwise, Select
from ..ir.ops import Check, Iota, Read, Reduce, Reshape, Write
from ..ir.program import Const, Op, Value

Interval: TypeAlias = tuple[int, int]  # both ends included
_MOST_TERMS = 8


class Linear(NamedTuple):
    terms: dict[Value, int]
    offset: int

    def plus(self, other: Linear, times: int = 1) -> Linear:
        terms = dict(self.terms)
        for atom, factor in other.terms.items():
            terms[atom] = terms.get(atom, 0) + times * factor
        return Linear({a: f for a, f in terms.items() if f}, self.offset + times * other.offset)


_ZERO = Linear({}, 0)


@cache
def limits(dtype: DType) -> Interval:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


class Ranges:
    def __init__(self) -> None:
        self.intervals: dict[Value, Interval] = {}
        self.forms: dict[Value, Linear] = {}
        self.counts: dict[Value, tuple[int, Linear]] = {}  # per loop index: its turn, and the loop's count

    def interval(self, value: Value) -> Interval:
        if isinstance(value, Const) and value not in self.intervals:
            self.intervals[value] = int(value.data.min()), int(value.data.max())
        return self.intervals.get(value) or limits(value.type.dtype)

    def enter_loop(self, index: Value, count: Value) -> None:
        self.intervals[index] = 0, max(self.interval(count)[1] - 1, 0)
        self.counts[index] = len(self.counts), self._form(count)

    def difference(self, a: Value, b: Value) -> Interval:
        """Bounds on a - b, taken without wrapping."""
        plain = _subtract(self.interval(a), self.interval(b))
        return self._narrowed(plain, self._form(a).plus(self._form(b), -1)) if a.type == INDEX else plain

    def exact(self, name: str, operands: Sequence[Value]) -> tuple[Interval, Linear | None] | None:
        """Bounds on an integer primitive's result before it wraps, and its linear form."""
        interval = _RULES[name](*map(self.interval, operands)) if name in _RULES else None
        if interval is None:
            return None
        form = self._combined(name, operands) if operands[0].type == INDEX else None
        return (interval, None) if form is None else (self._narrowed(interval, form), form)

    def learn(self, op: Op, operands: Sequence[Value], results: Sequence[Value]) -> None:
        if isinstance(op, Check):
            for result, detail in zip(results, operands[1:]):
                if not result.type.is_float:
                    self.intervals[result] = self.interval(detail)
        elif len(results) == 1 and results[0].type.dtype.kind in "iu":
            (result,), form = results, None
            if isinstance(op, Elementwise):
                interval, form = self.exact(op.name, operands) or (None, None)
            else:
                interval = self._moved(op, operands)
            low, high = limits(result.type.dtype)
            if interval and low <= interval[0] <= interval[1] <= high:
                self.intervals[result] = interval
                if form is not None and len(form.terms) <= _MOST_TERMS:
                    self.forms[result] = form

    def simpler(self, value: Value) -> Value:
        """A constant or an earlier value that is certainly equal, else the value itself."""
        interval, form = self.intervals.get(value), self.forms.get(value)
        if interval and interval[0] == interval[1]:
            return Const(value.type, interval[0])
        if form is not None and not form.offset and list(form.terms.values()) == [1]:
            return next(iter(form.terms))
        return value

    def _moved(self, op: Op, operands: Sequence[Value]) -> Interval | None:
        """The interval of an op that only moves entries."""
        if isinstance(op, Iota):
            return 0, op.size - 1
        if isinstance(op, Select):
            sources = operands[1:]
        elif isinstance(op, Write) and not op.combine:
            sources = operands[:2]
        elif (
            isinstance(op, Read | Reshape)
            or (isinstance(op, Cast) and not operands[0].type.is_float)
            or (isinstance(op, Reduce) and op.combine in ("maximum", "minimum") and operands[0].type.size)
        ):
            sources = operands[:1]
        else:
            return None
        lows, highs = zip(*map(self.interval, sources))
        return min(lows), max(highs)

    def _form(self, value: Value) -> Linear:
        if isinstance(value, Const):
            return Linear({}, int(value.data))
        return self.forms.get(value) or Linear({value: 1}, 0)

    def _combined(self, name: str, operands: Sequence[Value]) -> Linear | None:
        a, b = self._form(operands[0]), self._form(operands[-1])
        if name in ("add", "subtract"):
            return a.plus(b, 1 if name == "add" else -1)
        if name == "multiply" and not (a.terms and b.terms):
            return _ZERO.plus(a, b.offset) if a.terms else _ZERO.plus(b, a.offset)
        return _ZERO.plus(a, -1) if name == "negative" else None

    def _narrowed(self, interval: Interval, form: Linear) -> Interval:
        return max(interval[0], -self._highest(_ZERO.plus(form, -1))), min(interval[1], self._highest(form))

    def _highest(self, form: Linear) -> int:
        """Put each loop index at its first or last trip, innermost first, as counts name outer indices."""
        while indices := [atom for atom in form.terms if atom in self.counts]:
            index = max(indices, key=lambda atom: self.counts[atom][0])
            factor = form.terms[index]
            form = form.plus(Linear({index: 1}, 0), -factor)
            if factor > 0:
                form = form.plus(self.counts[index][1], factor).plus(Linear({}, -factor))
        return form.offset + sum(f * self.interval(atom)[f > 0] for atom, f in form.terms.items())


def _subtract(a: Interval, b: Interval) -> Interval:
    return a[0] - b[1], a[1] - b[0]


def _multiply(a: Interval, b: Interval) -> Interval:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


def _floor_divide(a: Interval, b: Interval) -> Interval | None:
    corners = [x // y for x in a for y in b] if b[0] > 0 else []
    return (min(corners), max(corners)) if corners else None


def _bitwise_and(a: Interval, b: Interval) -> Interval | None:
    highs = [high for low, high in (a, b) if low >= 0]
    return (0, min(highs)) if highs else None


def _mixed_bits(a: Interval, b: Interval) -> Interval | None:
    return (0, 2 ** max(a[1], b[1]).bit_length() - 1) if min(a[0], b[0]) >= 0 else None


_RULES: dict[str, Callable[..., Interval | None]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "subtract": _subtract,
    "multiply": _multiply,
    "negative": lambda a: (-a[1], -a[0]),
    "absolute": lambda a: (max(a[0], -a[1], 0), max(-a[0], a[1])),
    "maximum": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "minimum": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "floor_divide": _floor_divide,
    "remainder": lambda a, b: (0, b[1] - 1) if b[0] > 0 else None,
    "bitwise_and": _bitwise_and,
    "bitwise_or": _mixed_bits,
    "bitwise_xor": _mixed_bits,
}

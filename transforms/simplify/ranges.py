"""Bounds on integers, which prove index and overflow checks needless.

Every integer value has an interval that holds for all its entries. An int64 scalar also has a linear
form over other scalars, so that in `for j in range(i + 1, n)` the bound on j survives although i varies.
A sum that might wrap around has neither.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...base.types import INDEX, most
from ...ir.elementwise import Cast, Elementwise, Select
from ...ir.intervals import INTERVALS, Interval, hull, index_interval, interval_of, limits, subtract
from ...ir.ops import Check, Iota, Read, Reduce, Reshape, Write
from ...ir.program import Const, Op, Value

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


def _has_entries(x: Value) -> bool:
    return x.type.is_static and x.type.size > 0


class Ranges:
    def __init__(self) -> None:
        self.intervals: dict[Value, Interval] = {}
        self.forms: dict[Value, Linear] = {}
        self.counts: dict[Value, tuple[int, Linear]] = {}  # per loop index: its turn, and the loop's count

    def interval(self, value: Value) -> Interval:
        if value not in self.intervals and isinstance(value, Const):
            self.intervals[value] = interval_of(value, {})
        return self.intervals.get(value) or limits(value.type.dtype)

    def enter_loop(self, index: Value, count: Value) -> None:
        self.intervals[index] = index_interval(self.interval(count))
        self.counts[index] = len(self.counts), self._form(count)

    def difference(self, a: Value, b: Value) -> Interval:
        """Bounds on a - b, taken without wrapping."""
        plain = subtract(self.interval(a), self.interval(b))
        return self._narrowed(plain, self._form(a).plus(self._form(b), -1)) if a.type == INDEX else plain

    def exact(self, name: str, operands: Sequence[Value]) -> tuple[Interval, Linear | None] | None:
        """Bounds on an integer primitive's result before it wraps, and its linear form."""
        interval = INTERVALS[name](*map(self.interval, operands)) if name in INTERVALS else None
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
            return 0, most(op.size) - 1
        if isinstance(op, Select):
            sources = operands[1:]
        elif isinstance(op, Write) and not op.combine:
            sources = operands[:2]
        elif (
            isinstance(op, Read | Reshape)
            or (isinstance(op, Cast) and not operands[0].type.is_float)
            or (isinstance(op, Reduce) and op.combine in ("maximum", "minimum") and _has_entries(operands[0]))
        ):
            sources = operands[:1]
        else:
            return None
        return hull(map(self.interval, sources))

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

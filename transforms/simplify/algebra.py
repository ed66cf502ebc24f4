"""Rewrites of elementwise ops. Each returns a simpler value, or None.

The user's float arithmetic keeps every bit, but for the sign of a NaN. Derived code may also lose the
sign of a zero and be reassociated; it never drops a factor of zero, which could meet an infinity.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ...base.types import BOOL, INT64, Type
from ...ir.elementwise import Cast, Elementwise, Select
from ...ir.ops import Reduce
from ...ir.program import Const, Value, number_in
from ...ir.window import Window
from ..views import other_axes, repeated_axes
from .rewriter import Rewriter

_LARGEST_MULTIPLIED = 12  # exponent; each multiplication adds to the error


def simpler_primitive(r: Rewriter, name: str, *operands: Value) -> Value | None:
    return _RULES[name](r, *operands) if name in _RULES else None


def simpler_select(r: Rewriter, condition: Value, a: Value, b: Value) -> Value | None:
    if a is b or number_in(condition) is not None:
        return a if number_in(condition) else b
    if inverted := r.made_by("invert", condition):
        return r.select(inverted[0], b, a)
    if a.type.dtype == BOOL:
        if number_in(a) is True or a is condition:
            return r.apply("bitwise_or", condition, b)
        if number_in(b) is False or b is condition:
            return r.apply("bitwise_and", condition, a)
        if number_in(a) is False:
            return r.apply("bitwise_and", r.apply("invert", condition), b)
    return None


def _is_neutral(r: Rewriter, value: Value, sign: int) -> bool:
    """Whether this is a zero that changes nothing: IEEE allows only x + -0.0 and x - 0.0."""
    number = number_in(value)
    return number == 0 and (r.derived or not value.type.is_float or math.copysign(1, number) == sign)


def _is_normal(number: float, like: Value) -> bool:
    info = np.finfo(like.type.dtype)
    return float(info.tiny) <= abs(number) <= float(info.max)


def _add(r: Rewriter, a: Value, b: Value) -> Value | None:
    for x, y in (a, b), (b, a):
        if _is_neutral(r, y, -1):
            return x
        if negated := r.made_by("negative", y):
            return r.apply("subtract", x, *negated)
    if not r.derived:
        return None
    if (first := _blanked(r, a)) and (second := _blanked(r, b)) and first[0] is second[0]:
        return r.select(first[0], r.apply("add", first[1], second[1]), 0)
    return r.apply("multiply", a, 2) if a is b else None


def _blanked(r: Rewriter, value: Value) -> tuple[Value, ...]:
    """The mask and the x, if this is `where(mask, x, 0)`."""
    stmt = r.sources.get(value)
    return (
        stmt.operands[:2] if stmt and isinstance(stmt.op, Select) and number_in(stmt.operands[2]) == 0 else ()
    )


def _subtract(r: Rewriter, a: Value, b: Value) -> Value | None:
    if _is_neutral(r, b, 1):
        return a
    if _is_neutral(r, a, -1):
        return r.apply("negative", b)
    negated = r.made_by("negative", b)
    return r.apply("add", a, *negated) if negated else None


def _under_the_root(r: Rewriter, length: Value) -> Value | None:
    """The sum of squares that a norm, a standard deviation or a hypotenuse is the root of."""
    if view := r.view(length):
        square = _under_the_root(r, view.base)
        return square and r.read(square, view.window, *view.indices)
    if (stmt := r.sources.get(length)) and isinstance(stmt.op, Cast) and length.type.is_float:
        square = _under_the_root(r, stmt.operands[0])
        return square and r.cast(square, length.type.dtype)
    if sides := r.made_by("hypot", length):
        return r.apply("add", *(r.apply("multiply", side, side) for side in sides))
    return next(iter(r.made_by("root", length)), None)


def _multiply(r: Rewriter, a: Value, b: Value) -> Value | None:
    if a is b and (signed := r.made_by("absolute", a)):  # exact, and has the right curvature at 0
        return r.apply("multiply", *signed, *signed)
    if a is b and not r.final and (square := _under_the_root(r, a)):  # the same value, with no kink at 0
        fixed = r.apply("stop_gradient", a)
        return r.apply("surrogate", r.apply("multiply", fixed, fixed), square)
    factor = number_in(b)
    if factor in (1, -1):
        return a if factor == 1 else r.apply("negative", a)
    if not (r.derived and a.type.is_float):
        return None
    inner = r.made_by("multiply", a)
    if factor and inner and (other := number_in(inner[1])) and _is_normal(factor * other, a):
        return r.apply("multiply", inner[0], factor * other)
    for x, y in (a, b), (b, a):  # signs move outwards, until they cancel or a sum absorbs them
        if negated := r.made_by("negative", x):
            if factor is not None:
                return r.apply("multiply", *negated, -factor)
            return r.apply("negative", r.apply("multiply", *negated, y))
    return None


def _divide(r: Rewriter, a: Value, b: Value) -> Value | None:
    divisor = number_in(b)
    if divisor and _is_normal(1 / divisor, b) and (r.derived or abs(math.frexp(divisor)[0]) == 0.5):
        return r.apply("multiply", a, 1 / divisor)
    if not r.derived or divisor is not None or number_in(a) == 1:
        return None
    view = r.view(b)
    is_broadcast = view and repeated_axes(view.window, view.indices)
    if is_broadcast or r.existing(Elementwise("divide"), r.interned(Const(b.type, 1)), b):
        return r.apply("multiply", a, r.apply("divide", 1, b))
    return None


def is_multiplied_out(exponent: Value) -> bool:
    lowest = -_LARGEST_MULTIPLIED * exponent.type.is_float
    return number_in(exponent) in range(lowest, _LARGEST_MULTIPLIED + 1)


def _power(r: Rewriter, a: Value, b: Value) -> Value | None:
    exponent = number_in(b)
    if exponent == 0:
        return Const(a.type, 1)
    if not is_multiplied_out(b):
        return None
    if not (r.final or exponent in (1, 2)):  # the slope of a power is cheaper than that of its factors
        return None
    if exponent < 0:  # powers of one reciprocal share their work, and are subnormal where they should be
        return r.apply("power", r.apply("divide", 1, a), -exponent)
    if exponent % 2:
        return a if exponent == 1 else r.apply("multiply", r.apply("power", a, exponent - 1), a)
    half = r.apply("power", a, exponent // 2)
    return r.apply("multiply", half, half)


def _remainder(r: Rewriter, a: Value, b: Value) -> Value | None:
    """A periodic index, such as `(i + 1) % n`, needs no division."""
    n = number_in(b)
    if not (r.final and a.type.dtype == INT64 and n and n > 0):
        return None
    low, high = r.ranges.interval(a)
    if low >= 0 and high < 2 * n:
        wrapped = r.select(r.apply("less", a, n), a, r.apply("subtract", a, n))
    elif low >= -n and high < n:
        wrapped = r.select(r.apply("less", a, 0), r.apply("add", a, n), a)
    else:
        return None
    low, high = r.ranges.interval(wrapped)
    r.ranges.intervals[wrapped] = max(low, 0), min(high, n - 1)
    return wrapped


def _bitwise(absorbing: bool) -> Callable[[Rewriter, Value, Value], Value | None]:
    def rule(r: Rewriter, a: Value, b: Value) -> Value | None:
        if a is b:
            return a
        if a.type.dtype != BOOL:
            return None
        if r.made_by("invert", a) == (b,) or r.made_by("invert", b) == (a,):
            return Const(a.type, absorbing)
        return None if number_in(b) is None else b if number_in(b) == absorbing else a

    return rule


def _involution(name: str) -> Callable[[Rewriter, Value], Value | None]:
    return lambda r, a: next(iter(r.made_by(name, a)), None)


def _by_difference(
    decide: Callable[[int, int, Value, Value], Value | bool | None],
) -> Callable[[Rewriter, Value, Value], Value | None]:
    """A rule for integers that is given the bounds of a - b."""

    def rule(r: Rewriter, a: Value, b: Value) -> Value | None:
        answer = None if a.type.is_float else decide(*r.ranges.difference(a, b), a, b)
        return Const(Type(BOOL, a.type.shape), answer) if isinstance(answer, bool) else answer

    return rule


def _verdict(holds: bool, fails: bool) -> bool | None:
    return True if holds else False if fails else None


_equal_integers = _by_difference(lambda low, high, a, b: _verdict(low == high == 0, low > 0 or high < 0))


def _equal(r: Rewriter, a: Value, b: Value) -> Value | None:
    if number_in(b) == math.inf and (power := r.made_by("exp", a)) and _is_shifted_by_maximum(r, *power):
        return Const(Type(BOOL, a.type.shape), False)
    return _equal_integers(r, a, b)


def _is_shifted_by_maximum(r: Rewriter, value: Value) -> bool:
    """Whether this is `x - x.max(axes, keepdims=True)`, whose exp cannot overflow."""
    terms = r.made_by("subtract", value)
    view = r.view(terms[1]) if terms else None
    stmt = view and r.sources.get(view.base)
    if not (view and stmt and isinstance(stmt.op, Reduce) and stmt.op.combine == "maximum"):
        return False
    spread = Window.spread(view.base.type.shape, value.type.shape, other_axes(value.type.rank, stmt.op.axes))
    return stmt.operands[0] is terms[0] and view.window == spread


_RULES: dict[str, Callable[..., Value | None]] = {
    "add": _add,
    "subtract": _subtract,
    "negative": _involution("negative"),
    "multiply": _multiply,
    "divide": _divide,
    "power": _power,
    "remainder": _remainder,
    "bitwise_and": _bitwise(absorbing=False),
    "bitwise_or": _bitwise(absorbing=True),
    "invert": _involution("invert"),
    "hedge": lambda r, mask: mask if number_in(mask) else None,
    "less": _by_difference(lambda low, high, a, b: _verdict(high < 0, low >= 0)),
    "less_equal": _by_difference(lambda low, high, a, b: _verdict(high <= 0, low > 0)),
    "equal": _equal,
    "not_equal": _by_difference(lambda low, high, a, b: _verdict(low > 0 or high < 0, low == high == 0)),
    "maximum": _by_difference(lambda low, high, a, b: a if low >= 0 else b if high <= 0 else None),
    "minimum": _by_difference(lambda low, high, a, b: b if low >= 0 else a if high <= 0 else None),
}

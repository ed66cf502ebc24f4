"""Operators between Python numbers. Ints are 64 bits wide and raise rather than wrap."""

from __future__ import annotations

import operator
from typing import Any

from ....base.forms import Kind
from ....base.types import BOOL, FLOAT64, INT64
from ....ir.intervals import INTERVALS, Interval, limits
from ....ir.program import Value
from ...core.operands import static, value_of
from ...core.registry import implements
from ...core.trace import Raises, current
from ...core.traced import Traced, wrap
from ..common import variant

LOWEST, HIGHEST = limits(INT64)
OVERFLOW = Raises(OverflowError, "a traced Python int does not fit in 64 bits")
_RELATIONS = {"equal": operator.eq, "not_equal": operator.ne, "less": operator.lt, "less_equal": operator.le}
_BY_ZERO = Raises(ZeroDivisionError, "integer division or modulo by zero")


def _number(value: Value, low: int = LOWEST, high: int = HIGHEST) -> Any:
    if (low, high) != (LOWEST, HIGHEST):
        current().bounds[value] = max(low, LOWEST), min(high, HIGHEST)
    return wrap(value, Kind.PYTHON)


def _any_float(*numbers: Any) -> bool:
    return any(isinstance(x, float) for x in numbers)


def _on_floats(name: str, *numbers: Any) -> Any:
    return _number(current().apply(name, *(value_of(x, FLOAT64) for x in numbers)))


def _bounds(x: Any) -> Interval:
    return current().bounds_of(x.read()) if isinstance(x, Traced) else (int(x), int(x))


def _exact(name: str, *numbers: Any) -> Interval:
    """Bounds on what Python would give, which may not fit in 64 bits."""
    return INTERVALS[name](*map(_bounds, numbers)) or (LOWEST, HIGHEST)


def _on_ints(name: str, *numbers: Any) -> Any:
    return _number(current().apply(name, *(value_of(x, INT64) for x in numbers)), *_exact(name, *numbers))


def _raise_if(failed: Any, error: Raises) -> None:
    current().check(value_of(failed), error)


@variant(operator.add, name="add")
@variant(operator.sub, name="subtract")
@variant(operator.mul, name="multiply")
def _arithmetic(name: str, a: Any, b: Any) -> Any:
    if _any_float(a, b):
        return _on_floats(name, a, b)
    for kept, other in [(a, b), (b, a)][: 1 + (name != "subtract")]:  # so that a length keeps its name
        if type(other) is int and other == (name == "multiply") and kept.__class__ is int:
            return kept
    x, y = value_of(a, INT64), value_of(b, INT64)
    result, (low, high) = current().apply(name, x, y), _exact(name, a, b)
    if low < LOWEST or high > HIGHEST:
        current().check(_wrapped(name, x, y, result), OVERFLOW)
    return _number(result, low, high)


def _wrapped(name: str, x: Value, y: Value, result: Value) -> Value:
    trace = current()
    if name == "multiply":  # wrapping moves a product by a multiple of 2**64, far more than rounding does
        estimate = trace.apply(name, trace.cast(x, FLOAT64), trace.cast(y, FLOAT64))
        error = trace.apply("absolute", trace.apply("subtract", estimate, trace.cast(result, FLOAT64)))
        return trace.apply("less", 2.0**62, error)
    fell = trace.apply("less", result, x) if name == "add" else trace.apply("less", x, result)
    return fell if trace.bounds_of(y)[0] >= 0 else trace.apply("not_equal", fell, trace.apply("less", y, 0))


def _require_divisor(b: Any) -> None:
    low, high = _bounds(b)
    if low <= 0 <= high:
        _raise_if(b == 0, _BY_ZERO)


@implements(operator.truediv)
def _divide(a: Any, b: Any) -> Any:
    if not _any_float(a, b):
        _require_divisor(b)
    return _on_floats("divide", a, b)


@implements(operator.floordiv)
def _floor_divide(a: Any, b: Any) -> Any:
    if _any_float(a, b):
        return _on_floats("floor_divide", a, b)
    _require_divisor(b)
    least, most = _bounds(b)
    if _bounds(a)[0] == LOWEST and least <= -1 <= most:
        _raise_if((a == LOWEST) & (b == -1), OVERFLOW)
    return _on_ints("floor_divide", a, b)


@implements(operator.mod)
def _remainder(a: Any, b: Any) -> Any:
    if _any_float(a, b):
        return _on_floats("remainder", a, b)
    _require_divisor(b)
    return _on_ints("remainder", a, b)


@implements(divmod)
def _divmod(a: Any, b: Any) -> Any:
    return a // b, a % b


@implements(operator.pow)
def _power(a: Any, b: Any) -> Any:
    if not isinstance(b, Traced) and b == 2:
        return a * a * 1.0 if _any_float(b) and not _any_float(a) else a * a
    if _any_float(a, b):
        power = _on_floats("power", a, b)
        may_be_fraction = _any_float(b) and (isinstance(b, Traced) or not b.is_integer())
        may_be_negative = (isinstance(a, Traced) or a < 0) if _any_float(a) else _bounds(a)[0] < 0
        if may_be_fraction and may_be_negative:
            current().roots.add(power.read())
        return power
    low, high = _bounds(b)
    if low < 0 <= high:  # the exponent's sign decides between an int and a float
        known = b.known()
        if known is not None or low > LOWEST:
            return a ** static(b, "the type of an integer power")
        _raise_if(b < 0, Raises(ValueError, "a traced int to a negative int power: make the base a float"))
    if high < 0:
        _require_divisor(a)
        return _on_floats("power", a, b)
    trace = current()
    result = trace.apply("power", value_of(a, INT64), value_of(b, INT64))
    if max(map(abs, _bounds(a))) ** min(high, 64) > HIGHEST:
        error = _on_floats("power", a, b) - _number(trace.cast(result, FLOAT64))
        _raise_if(abs(error) > 2.0**62, OVERFLOW)
    return _number(result)


@implements(operator.neg)
def _negative(a: Any) -> Any:
    return _on_floats("negative", a) if _any_float(a) else 0 - a


@implements(operator.pos)
def _positive(a: Any) -> Any:
    return a + 0 if isinstance(a, bool) else a


@implements(operator.abs)
def _absolute(a: Any) -> Any:
    if _any_float(a):
        return _on_floats("absolute", a)
    if _bounds(a)[0] == LOWEST:
        _raise_if(a == LOWEST, OVERFLOW)
    return _on_ints("absolute", a)


def _require_ints(*numbers: Any) -> None:
    if _any_float(*numbers):
        raise TypeError("unsupported operand type for a bitwise operator: 'float'")


@implements(operator.invert)
def _invert(a: Any) -> Any:
    _require_ints(a)
    return -1 - a


@variant(operator.and_, name="bitwise_and")
@variant(operator.or_, name="bitwise_or")
@variant(operator.xor, name="bitwise_xor")
def _bitwise(name: str, a: Any, b: Any) -> Any:
    _require_ints(a, b)
    dtype = BOOL if isinstance(a, bool) and isinstance(b, bool) else INT64
    return _number(current().apply(name, value_of(a, dtype), value_of(b, dtype)))


@variant(operator.rshift, name="right_shift")
def _shifted(name: str, a: Any, b: Any) -> Any:
    _require_ints(a, b)
    if _bounds(b)[0] < 0:
        _raise_if(b < 0, Raises(ValueError, "negative shift count"))
    return _number(current().apply(name, value_of(a, INT64), value_of(b, INT64)))


@implements(operator.lshift)
def _left_shift(a: Any, b: Any) -> Any:
    result = _shifted("left_shift", a, b)
    _raise_if(result >> b != a, OVERFLOW)
    return result


def _rounding_matters(whole: Any, other: Any) -> bool:
    """Whether an int is compared with a float that rounding could make it equal to. Python is exact."""
    if _any_float(whole) or not _any_float(other):
        return False
    if isinstance(whole, Traced):
        return max(map(abs, _bounds(whole))) > 2**53 and (isinstance(other, Traced) or abs(other) >= 2**53)
    return bool(float(whole) != whole)


def _rounding_error(whole: Any, rounded: Value) -> Value:
    """`whole - rounded`, exactly: each of the two parts of a 64-bit int fits a float."""
    if not isinstance(whole, Traced):
        return value_of(float(whole - int(float(whole))))
    high, low = (value_of(operator.and_(whole, mask), FLOAT64) for mask in (~2047, 2047))
    return current().apply("add", current().apply("subtract", high, rounded), low)


@variant(operator.eq, name="equal", swapped=False)
@variant(operator.ne, name="not_equal", swapped=False)
@variant(operator.lt, name="less", swapped=False)
@variant(operator.le, name="less_equal", swapped=False)
@variant(operator.gt, name="less", swapped=True)
@variant(operator.ge, name="less_equal", swapped=True)
def _comparison(name: str, swapped: bool, a: Any, b: Any) -> Any:
    if not _any_float(a, b):
        if type(a) is type(b) is Traced and a.read() is b.read():
            return _RELATIONS[name](0, 0)
        (low, high), (least, most) = map(_bounds, (b, a) if swapped else (a, b))
        holds = _RELATIONS[name]
        if high < least or most < low or (name.startswith("less") and holds(low, most) == holds(high, least)):
            return holds(low, most)  # the bounds decide it
    dtype = FLOAT64 if _any_float(a, b) else INT64
    x, y = value_of(a, dtype), value_of(b, dtype)
    if _rounding_matters(a, b):  # a < b exactly where a - x < y - x
        x, y = _rounding_error(a, x), current().apply("subtract", y, x)
    elif _rounding_matters(b, a):
        x, y = current().apply("subtract", x, y), _rounding_error(b, y)
    return _number(current().apply(name, *((y, x) if swapped else (x, y))))

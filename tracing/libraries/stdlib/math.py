"""The `math` module. Results are Python numbers; outside a function's domain they are NaN, as in IEEE."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

from ....base.forms import Kind
from ....base.types import FLOAT64, INT64, Type
from ....ir.program import Const, Value
from ....ir.terms import Term, call, where
from ....ir.window import Window
from ...core.operands import checked_index, dtype_of, shape_of, static, value_of
from ...core.registry import implements
from ...core.trace import Raises, current
from ...core.traced import Traced, TracedArray, wrap
from ..common import variant
from ..numpy.formulas import UFUNCS, Formula, isfinite, isinf, isnan, ldexp, nextafter, spacing
from .numbers import OVERFLOW

_FACTORIALS = [math.factorial(n) for n in range(21)]  # all that fit


def _require_scalar(x: Any) -> None:
    if shape_of(x):
        raise TypeError("only 0-dimensional arrays can be converted to Python scalars")


def _float(x: Any) -> Term:
    _require_scalar(x)
    return Term(current(), value_of(x if isinstance(x, Traced) else math.ldexp(x, 0), FLOAT64))


def _int(x: Any) -> Term:
    if not isinstance(x, Traced):
        return Term(current(), value_of(operator.index(x), INT64))
    if x.dtype.kind in "fc" or x.shape:
        raise TypeError(f"'{x.__class__.__name__}' object cannot be interpreted as an integer")
    term = Term(current(), value_of(x, INT64))
    if x.dtype == "u8":
        current().check((term < 0).value, OVERFLOW)
    return term


def _number(x: Term | tuple[Term, ...]) -> Any:
    if isinstance(x, tuple):
        return tuple(map(_number, x))
    return wrap((x.cast(INT64) if x.dtype.kind == "i" else x).value, Kind.PYTHON)


def _raise_if(failed: Term, error: type[Exception], message: str) -> None:
    current().check(failed.value, Raises(error, message))


def _on_floats(name: str, formula: Formula, arity: int) -> None:
    @implements(getattr(math, name, f"math.{name}"))  # by name if this Python lacks it, so that it is listed
    def apply(*numbers: Any) -> Any:
        if len(numbers) != arity:
            raise TypeError(f"math.{name} expected {arity} arguments, got {len(numbers)}")
        return _number(formula(*map(_float, numbers)))


def _remainder(x: Term, y: Term) -> Term:
    """x less the nearest multiple of y, and of two that are equally near the even one."""
    left, step = call("fmod", x, 2 * y), call("copysign", y, x)
    past_half = 2 * abs(left) > abs(y)
    left = where(past_half, left - step, left)
    left = where(past_half & (2 * left * call("sign", x) >= abs(y)), left - step, left)
    return call("surrogate", where(left.equals(0), 0 * x, left), left)


def _ulp(x: Term) -> Term:
    return call("stop_gradient", where(isinf(x), math.inf, spacing(call("minimum", abs(x), 2.0**1023))))


_AS_IN_NUMPY = (
    *("sqrt", "cbrt", "exp", "exp2", "expm1", "log2", "log10", "log1p", "sin", "cos", "tan", "sinh", "cosh"),
    *("tanh", "fabs", "degrees", "radians", "isnan", "isinf", "isfinite", "modf", "frexp", "signbit"),
)
for _name in _AS_IN_NUMPY:
    _on_floats(_name, UFUNCS[_name], 1)
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _on_floats(f"a{_name}", UFUNCS[f"arc{_name}"], 1)
for _name, _primitive in {"erf": "erf", "erfc": "erfc", "gamma": "gamma", "lgamma": "gammaln"}.items():
    _on_floats(_name, partial(call, _primitive), 1)
for _name, _primitive in {"atan2": "arctan2", "pow": "power", "fmod": "fmod", "copysign": "copysign"}.items():
    _on_floats(_name, partial(call, _primitive), 2)
_on_floats("remainder", _remainder, 2)
_on_floats("nextafter", nextafter, 2)
_on_floats("ulp", _ulp, 1)
_on_floats("fmax", UFUNCS["fmax"], 2)
_on_floats("fmin", UFUNCS["fmin"], 2)
_on_floats("isnormal", lambda x: isfinite(x) & (abs(x) >= sys.float_info.min), 1)
_on_floats("issubnormal", lambda x: (abs(x) > 0) & (abs(x) < sys.float_info.min), 1)


@implements(math.log)
def _log(x: Any, base: Any = None, /) -> Any:
    log = call("log", _float(x))
    return _number(log if base is None else log / call("log", _float(base)))


@implements(math.ldexp)
def _ldexp(x: Any, i: Any, /) -> Any:
    return _number(ldexp(_float(x), _int(i)))


@implements(math.hypot)
def _hypot(*coordinates: Any) -> Any:
    sides = list(map(_float, coordinates)) or [_float(0)]
    return _number(reduce(partial(call, "hypot"), sides) if len(sides) > 1 else abs(sides[0]))


@implements(math.dist)
def _dist(p: Iterable[Any], q: Iterable[Any], /) -> Any:
    p, q = list(p), list(q)
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    return _hypot(*(_number(_float(a) - _float(b)) for a, b in zip(p, q)))


@implements(math.isclose)
def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    x, y, relative, absolute = map(_float, (a, b, rel_tol, abs_tol))
    _raise_if((relative < 0) | (absolute < 0), ValueError, "tolerances must be non-negative")
    gap = abs(x - y)
    near = (gap <= relative * abs(x)) | (gap <= relative * abs(y)) | (gap <= absolute)
    return _number(x.equals(y) | (near & isfinite(x) & isfinite(y)))


@variant(math.floor, name="floor")
@variant(math.ceil, name="ceil")
@variant(math.trunc, name="trunc")
def _rounded_to_int(name: str, x: Any) -> Any:
    _require_scalar(x)
    if dtype_of(x).kind != "f":
        return _number(_int(x))
    whole = call(name, _float(x))
    _raise_if(isnan(whole), ValueError, "cannot convert float NaN to integer")
    too_large = Raises(OverflowError, OVERFLOW.message + ": it is made from the float {}")
    current().check(((whole < -(2.0**63)) | (whole >= 2.0**63)).value, too_large, whole.value)
    return _number(whole.cast(INT64))


def _two_sum(a: Term, b: Term) -> tuple[Term, Term]:
    """The rounded sum, and what the rounding lost."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@implements(math.fsum)
def _fsum(numbers: Iterable[Any], /) -> Any:
    """Summed in three times the precision of a float, and then rounded."""
    trace = current()
    whole = isinstance(numbers, TracedArray) and numbers.ndim == 1
    entries = value_of(numbers if whole else [_number(_float(x)) for x in numbers], FLOAT64)
    if not entries.type.size:
        return 0.0
    fixed = trace.apply("stop_gradient", entries)

    def step(i: Value, *sums: Value) -> Sequence[Value]:
        high, middle, low = (Term(trace, x) for x in sums)
        high, lost = _two_sum(high, Term(trace, trace.read(fixed, Window.row(entries.type.shape), i)))
        middle, lost = _two_sum(middle, lost)
        return high.value, middle.value, (low + lost).value

    _, high, middle, low = (
        Term(trace, x) for x in trace.loop(entries.type.shape[0], [_float(0).value] * 3, step)
    )
    total, lost = _two_sum(high, middle)
    plain = Term(trace, trace.reduce("add", entries, [0]))
    return _number(call("surrogate", where(isfinite(high), total + (lost + low), high), plain))


@implements("math.sumprod")
def _sumprod(p: Iterable[Any], q: Iterable[Any], /) -> Any:
    return reduce(operator.add, (a * b for a, b in zip(p, q, strict=True)), 0)


@implements(math.gcd)
def _gcd(*integers: Any) -> Any:
    return abs(_number(reduce(partial(call, "gcd"), map(_int, integers))))


@implements(math.lcm)
def _lcm(*integers: Any) -> Any:
    def step(a: Any, b: Any) -> Any:
        return a // _number(call("maximum", _int(_gcd(a, b)), 1)) * b

    factors = list(map(_int, integers))
    vanishes = reduce(operator.or_, (x.equals(0) for x in factors))  # then nothing on the way may overflow
    return abs(reduce(step, (_number(where(vanishes, 0, x)) for x in factors)))


@implements(math.isqrt)
def _isqrt(n: Any, /) -> Any:
    square = _int(n)
    _raise_if(square < 0, ValueError, "isqrt() argument must be nonnegative")
    root = call("sqrt", square.cast(FLOAT64)).cast(INT64)  # rounding makes it at most one too large
    return _number(where(root * root > square, root - 1, root))


def _counts_past(x: Any, limit: int) -> bool:
    """Whether x is a loop counter that passes the limit. Unrolled, its loop has Python's unbounded ints."""
    return limit < current().bounds_of(_int(x).value)[1] < 2**16 and x.__class__ is int


@implements(math.factorial)
def _factorial(n: Any, /) -> Any:
    if _counts_past(n, len(_FACTORIALS) - 1):
        return math.factorial(static(n, "a factorial beyond 64 bits"))
    trace, count, table = current(), _int(n), Const.of(_FACTORIALS)
    _raise_if(count < 0, ValueError, "factorial() not defined for negative values")
    trace.check((count >= len(_FACTORIALS)).value, OVERFLOW)
    position = checked_index(_number(count), len(_FACTORIALS), 0)
    return wrap(trace.read(table, Window.row(table.type.shape), position), Kind.PYTHON)


def _selections(n: Term, k: Term, trips: Term, step: Callable[[Any, Any, Any], Any]) -> Any:
    """Zero if k > n, else the total after `step(total, n - i, i + 1)` for each i below `trips`."""
    _raise_if((n < 0) | (k < 0), ValueError, "n and k must be non-negative integers")

    def body(i: Value, total: Value) -> list[Value]:
        index = Term(current(), i)
        return [value_of(step(wrap(total, Kind.PYTHON), _number(n - index), _number(index + 1)))]

    _, total = current().loop(where(k > n, 0, trips).value, [Const(Type(INT64), 1)], body)
    return _number(where(k > n, 0, Term(current(), total)))


@implements(math.perm)
def _perm(n: Any, k: Any = None, /) -> Any:
    if k is None:
        return _factorial(n)
    return _selections(_int(n), _int(k), _int(k), lambda total, factor, _: total * factor)


@implements(math.comb)
def _comb(n: Any, k: Any, /) -> Any:
    def step(total: Any, factor: Any, divisor: Any) -> Any:
        common = _gcd(total, divisor)  # dividing first, it overflows only if the result does
        return total // common * (factor // (divisor // common))

    return _selections(_int(n), _int(k), call("minimum", _int(k), _int(n) - _int(k)), step)

"""What each ufunc computes, on operands that are already promoted and broadcast.

A ufunc that is a primitive needs no entry. The rest are composed so that their slopes come out right too.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ....base.types import BOOL, DType
from ....ir.complex.formulas import Z, arctanh, conjugate
from ....ir.elementwise import PRIMITIVES
from ....ir.terms import Term, call, where
from ...core.trace import Raises, current

Formula: TypeAlias = Callable[..., Any]  # from Terms to a Term, or a tuple of them
LN2 = math.log(2)


def isnan(x: Term) -> Term:
    return x.differs(x)


def isinf(x: Term) -> Term:
    if x.dtype.kind == "c":
        return call("bitwise_or", *map(isinf, Z.of(x)))
    return abs(x).equals(np.inf) if x.dtype.kind == "f" else x.differs(x)


def isfinite(x: Term) -> Term:
    if x.dtype.kind == "c":
        return call("bitwise_and", *map(isfinite, Z.of(x)))
    return abs(x) < np.inf if x.dtype.kind == "f" else x.equals(x)


def _integer_like(x: Term, kind: str = "i") -> DType:
    return np.dtype(f"{kind}{x.dtype.itemsize}")


def _bits(x: Term) -> Term:
    return x.view(_integer_like(x))


def _same(x: Term) -> Term:
    return x


def _except_on(kinds: str, instead: Formula, name: str) -> Formula:
    """The primitive, with another formula for some kinds of dtype."""
    return lambda *xs: instead(*xs) if xs[0].dtype.kind in kinds else call(name, *xs)


def _logical(name: str) -> Formula:
    return lambda *xs: call(name, *(x.cast(BOOL) for x in xs))


def _comparison(name: str) -> Formula:
    """NumPy compares int64 with uint64 exactly: a negative number is below every unsigned one."""

    def compare(a: Term, b: Term) -> Term:
        if a.dtype == b.dtype:
            return call(name, a, b)
        unsigned = call(name, a.cast(np.dtype("u8")), b.cast(np.dtype("u8")))
        if a.dtype.kind == "i":
            return where(a < 0, PRIMITIVES[name].evaluate(-1, 0), unsigned)
        return where(b < 0, PRIMITIVES[name].evaluate(0, -1), unsigned)

    return compare


def _power(base: Term, exponent: Term) -> Term:
    trace = current()
    if base.dtype.kind == "f" and exponent.number == 0.5:
        return call("sqrt", base)
    if base.dtype.kind == "i" and trace.bounds_of(exponent.value)[0] < 0:
        error = Raises(ValueError, "Integers to negative integer powers are not allowed.")
        trace.check((exponent < 0).value, error)
        exponent = call("maximum", exponent, 0)
    return base**exponent


def _reciprocal(x: Term) -> Term:
    return 1 / x if x.dtype.kind in "fc" else (1 / x.cast(np.dtype("f8"))).cast(x.dtype)


def _arctan(x: Term) -> Term:
    return arctanh(Z.of(x).turned).turned_back.joined() if x.dtype.kind == "c" else call("arctan2", x, 1)


def _ignoring_nan(name: str) -> Formula:
    return lambda a, b: where(isnan(b), a, where(isnan(a), b, call(name, a, b)))


def _logaddexp2(a: Term, b: Term) -> Term:
    top = call("stop_gradient", call("maximum", a, b))
    top = where(isfinite(top), top, 0)
    return top + call("logaddexp", (a - top) * LN2, (b - top) * LN2) / LN2


def _lcm(a: Term, b: Term) -> Term:
    a_size, b_size = (abs(x).cast(_integer_like(x, "u")) for x in (a, b))
    return (call("floor_divide", a_size, call("gcd", a_size, b_size)) * b_size).cast(a.dtype)


def clamped(x: Term, low: float, high: float) -> Term:
    return call("minimum", call("maximum", x, low), high)


def ldexp(x: Term, count: Term) -> Term:
    """Three factors span every exponent. The one that may round the result comes last."""
    info, factors = np.finfo(x.dtype), []
    count = clamped(count, -10_000, 10_000).cast(_integer_like(x))
    for _ in range(3):
        part = clamped(count, info.minexp, info.maxexp - 1)
        factors.append(call("left_shift", part + (info.maxexp - 1), info.nmant).view(x.dtype))
        count = count - part
    return x * factors[2] * factors[1] * factors[0]


def frexp(x: Term) -> tuple[Term, Term]:
    info, size = np.finfo(x.dtype), abs(x)
    tiny = size < float(info.tiny)
    biased = call("right_shift", _bits(where(tiny, size * 2.0**64, size)), info.nmant)
    exponent = where(isfinite(x) & x.differs(0), where(tiny, biased - 64, biased) + info.minexp, 0)
    return ldexp(x, -exponent), exponent.cast(np.dtype(np.intc))


def modf(x: Term) -> tuple[Term, Term]:
    whole = call("trunc", x)
    return call("surrogate", call("copysign", where(isinf(x), 0, x - whole), x), x), whole


def nextafter(x: Term, goal: Term) -> Term:
    outwards = (x < goal).equals(x > 0)
    stepped = where(outwards, _bits(x) + 1, _bits(x) - 1).view(x.dtype)
    stepped = where(x.equals(0), call("copysign", float(np.finfo(x.dtype).smallest_subnormal), goal), stepped)
    return call("surrogate", where(isnan(x), x, where((x < goal) | (goal < x), stepped, goal)), x)


def spacing(x: Term) -> Term:
    x = call("stop_gradient", x + 0)
    return where(isfinite(x), (_bits(x) + 1).view(x.dtype) - x, np.nan)


UFUNCS: dict[str, Formula] = {
    **{name: partial(call, name) for name in PRIMITIVES if isinstance(getattr(np, name, None), np.ufunc)},
    **{name: _except_on("biu", _same, name) for name in ("floor", "ceil", "trunc")},
    **{name: _comparison(name) for name in ("equal", "not_equal", "less", "less_equal")},
    "greater": lambda a, b: UFUNCS["less"](b, a),
    "greater_equal": lambda a, b: UFUNCS["less_equal"](b, a),
    "add": _except_on("b", Term.__or__, "add"),
    "multiply": _except_on("b", Term.__and__, "multiply"),
    "absolute": _except_on("b", _same, "absolute"),
    "fabs": abs,
    "positive": _same,
    "conjugate": conjugate,
    "square": lambda x: x * x,
    "reciprocal": _reciprocal,
    "power": _power,
    "float_power": lambda base, exponent: base**exponent,
    "exp2": lambda x: call("power", 2, x),
    "logaddexp2": _logaddexp2,
    "arctan": _arctan,
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (x.dtype.type(np.pi) / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / x.dtype.type(np.pi))),
    "divmod": lambda a, b: (call("floor_divide", a, b), call("remainder", a, b)),
    "lcm": _lcm,
    "fmax": _ignoring_nan("maximum"),
    "fmin": _ignoring_nan("minimum"),
    "heaviside": lambda x, middle: where(x.equals(0), middle, where(x < 0, 0, call("sign", x))),
    **{f"logical_{name}": _logical(f"bitwise_{name}") for name in ("and", "or", "xor")},
    "logical_not": _logical("invert"),
    "signbit": lambda x: _bits(x) < 0,
    **{f.__name__: f for f in (isnan, isinf, isfinite, modf, frexp, ldexp, spacing, nextafter)},
}

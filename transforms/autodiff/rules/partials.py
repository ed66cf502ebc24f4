"""The partial derivatives of the elementwise primitives, stated once for both modes.

An elementwise Jacobian is diagonal, so one formula serves tangents and adjoints alike: given `d`, the
result `y` and the operands, it returns `d` times the partial derivative. Formulas are differentiated in
turn, so a guard must not hide a slope: `where(d.equals(0), 0, d * y)` has the right value and the wrong
derivative.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from ....ir.elementwise import Elementwise
from ....ir.foreign import Foreign
from ....ir.terms import Term, call, where
from .special import digamma_rise, first_order_over, log_ndtr_gap, trigamma

ChainRule: TypeAlias = Callable[..., Term]  # (d, y, *operands)


class Piecewise(NamedTuple):
    """A partial that holds where `kept(y, *operands)`. Elsewhere the operand is discarded."""

    formula: ChainRule
    kept: Callable[..., Term]


class Refusal(NamedTuple):
    """There is no derivative."""

    reason: str
    hint: str


Partial: TypeAlias = ChainRule | Piecewise | Refusal | None  # None is a slope of zero


def _same(d: Term, *_: Term) -> Term:
    return d


def _opposite(d: Term, *_: Term) -> Term:
    return -d


def _shared_at_ties(d: Term, y: Term, a: Term, b: Term) -> Term:
    return where(a.equals(b), 0.5 * d, d)


def _divisor(d: Term, y: Term, a: Term, b: Term) -> Term:
    """Never forms b * b, which overflows long before the slope does."""
    return -(d * y if a.number == 1 else d / b) * y


def _exp(d: Term, y: Term, x: Term) -> Term:
    """An exp that overflowed adds zero where `d` is zero."""
    return d * where(d.equals(0) & y.equals(np.inf), 0, y)


def _base(d: Term, y: Term, x: Term, p: Term) -> Term:
    """x**0 has slope 0, also where 1 / x is infinite."""
    if p.number is not None:
        return d * p * x ** (p.number - 1 if p.number else 0)
    flat = p.equals(0) & (abs(x) < float(np.finfo(x.dtype).tiny))
    return d * (p * x ** where(flat, 1, p - 1))


def _exponent(d: Term, y: Term, x: Term, p: Term) -> Term:
    """0**p has slope 0 in a positive p."""
    return d * (y * call("log", where(x.equals(0), 1, x)))


def _one_minus_square(x: Term) -> Term:
    """The product is accurate near 1, and the slope of the difference near 0."""
    return call("surrogate", (1 - x) * (1 + x), 1 - x * x)


def _nonzero(length: Term) -> Term:
    """A divisor that gives a slope of 0 at the kink of a length."""
    return where(length.equals(0), np.inf, length)


def _cosine(a: Term | float, b: Term) -> Term:
    return call("direction", a, b)


def _rise(d: Term, y: Term, a: Term, b: Term) -> Term:
    """The slope of arctan2(a, b) in a, which never forms a * a + b * b."""
    return d * (_cosine(b, a) * _cosine(b, a) if b.number == 1 else _cosine(b, a) / call("hypot", a, b))


def _share(a: Term, b: Term) -> Term:
    """The slope of logaddexp(a, b) in a. Equal infinities share equally."""
    return call("expit", where(a.equals(b) & abs(a).equals(np.inf), 0, a - b))


def _erf(d: Term, y: Term, x: Term) -> Term:
    return d * (2 / math.sqrt(math.pi) * call("exp", -(x * x)))


def _i1e(d: Term, y: Term, x: Term) -> Term:
    return d * (call("i0e", x) - call("sign", x) * y - first_order_over(y, x, 1, call("exp", -abs(x))))


def _over(x: Term, divisor: Term) -> Term:
    """The slope of x * log(divisor), where a zero x makes the product zero whatever the logarithm is."""
    return x / where(x.equals(0) & divisor.equals(0), 1, divisor)


# One entry per operand, for each primitive that can give a float.
PARTIALS: dict[str, tuple[Partial, ...]] = {
    "add": (_same, _same),
    "subtract": (_same, _opposite),
    "negative": (_opposite,),
    "multiply": (lambda d, y, a, b: d * b, lambda d, y, a, b: d * a),
    "divide": (lambda d, y, a, b: d / b, _divisor),
    "absolute": (lambda d, y, x: d * call("sign", x),),
    "copysign": (lambda d, y, a, b: d * (call("sign", a) * call("sign", y)), None),
    # A NaN is never the lesser or the greater, so it is kept, as it is in the result.
    "maximum": (
        Piecewise(_shared_at_ties, lambda y, a, b: ~(a < b)),
        Piecewise(_shared_at_ties, lambda y, a, b: ~(b < a)),
    ),
    "minimum": (
        Piecewise(_shared_at_ties, lambda y, a, b: ~(b < a)),
        Piecewise(_shared_at_ties, lambda y, a, b: ~(a < b)),
    ),
    **dict.fromkeys(("sign", "floor", "ceil", "trunc", "rint", "stop_gradient"), (None,)),
    "floor_divide": (None, None),
    "remainder": (_same, lambda d, y, a, b: -d * call("floor_divide", a, b)),
    "fmod": (_same, lambda d, y, a, b: -d * call("rint", (a - y) / b)),
    "sqrt": (lambda d, y, x: 0.5 * d / y,),
    "root": (lambda d, y, x: 0.5 * d / _nonzero(y),),
    "surrogate": (None, _same),
    "cbrt": (lambda d, y, x: d / (3 * y) / y,),
    "hypot": (lambda d, y, a, b: d * _cosine(a, b), lambda d, y, a, b: d * _cosine(b, a)),
    "direction": (
        lambda d, y, a, b: d * (_cosine(b, a) / _nonzero(call("hypot", a, b)) * _cosine(b, a)),
        lambda d, y, a, b: -d * (_cosine(b, a) / _nonzero(call("hypot", a, b)) * y),
    ),
    "power": (_base, _exponent),
    "exp": (_exp,),
    "expm1": (lambda d, y, x: _exp(d, call("exp", x), x),),
    "logaddexp": (lambda d, y, a, b: d * _share(a, b), lambda d, y, a, b: d * _share(b, a)),
    "log2": (lambda d, y, x: d * math.log2(math.e) / x,),
    "log10": (lambda d, y, x: d * math.log10(math.e) / x,),
    "log": (lambda d, y, x: d / x,),
    "log1p": (lambda d, y, x: d / (1 + x),),
    "sin": (lambda d, y, x: d * call("cos", x),),
    "cos": (lambda d, y, x: -d * call("sin", x),),
    "tan": (lambda d, y, x: d * (1 + y * y),),
    "arcsin": (lambda d, y, x: d / call("sqrt", _one_minus_square(x)),),
    "arccos": (lambda d, y, x: -d / call("sqrt", _one_minus_square(x)),),
    "arctan2": (_rise, lambda d, y, a, b: -d * (_cosine(a, b) / call("hypot", a, b))),
    "sinh": (lambda d, y, x: d * call("cosh", x),),
    "cosh": (lambda d, y, x: d * call("sinh", x),),
    "arcsinh": (lambda d, y, x: d * _cosine(1, x),),
    "arccosh": (lambda d, y, x: d / (call("sqrt", x - 1) * call("sqrt", x + 1)),),
    "arctanh": (lambda d, y, x: d / _one_minus_square(x),),
    "tanh": (lambda d, y, x: d * call("sech2", x),),
    "sech2": (lambda d, y, x: d * (-2 * y * call("tanh", x)),),
    "expit": (lambda d, y, x: d * (0.25 * call("sech2", x * 0.5)),),
    "erf": (_erf,),
    "erfc": (lambda d, y, x: _erf(-d, y, x),),
    "erfinv": (lambda d, y, x: d * (math.sqrt(math.pi) / 2 * call("exp", y * y)),),
    "ndtri": (lambda d, y, x: d * (math.sqrt(2 * math.pi) * call("exp", 0.5 * y * y)),),
    "log_ndtr": (lambda d, y, x: d * call("log_ndtr_slope", x),),
    "log_ndtr_slope": (lambda d, y, x: -d * (y * log_ndtr_gap(x, y)),),
    "gamma": (lambda d, y, x: d * (y * call("digamma", x)),),
    "gammaln": (lambda d, y, x: d * call("digamma", x),),
    "digamma": (lambda d, y, x: d * trigamma(x),),
    "betaln": (lambda d, y, a, b: -d * digamma_rise(a, b), lambda d, y, a, b: -d * digamma_rise(b, a)),
    "i0": (lambda d, y, x: d * call("i1", x),),
    "i1": (lambda d, y, x: d * (call("i0", x) - first_order_over(y, x, 1)),),
    "i0e": (lambda d, y, x: d * (call("i1e", x) - call("sign", x) * y),),
    "i1e": (_i1e,),
    "xlogy": (lambda d, y, a, b: d * call("log", b), lambda d, y, a, b: d * _over(a, b)),
    "xlog1py": (lambda d, y, a, b: d * call("log1p", b), lambda d, y, a, b: d * _over(a, 1 + b)),
    "relu": (Piecewise(lambda d, y, x: d * call("step", x), lambda y, x: ~(x <= 0)),),
    "step": (
        Refusal(
            "the derivative of relu is the step function, which has no derivative",
            "write np.maximum(x, 0), which is differentiated piecewise to any order",
        ),
    ),
}


def partials_of(op: Elementwise) -> tuple[Partial, ...]:
    return op.partials if isinstance(op, Foreign) else PARTIALS[op.name]

"""The partial derivatives of the elementwise primitives, stated once for both modes.

An elementwise Jacobian is diagonal, so one formula serves tangents and adjoints alike: given `d`, the
result `y` and the operands, it returns `d` times the partial derivative. Formulas are differentiated in
turn, so a guard must not hide a slope: `where(d.equals(0), 0, d * y)` has the right value and the wrong
derivative.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from .terms import Term, call, where

Formula: TypeAlias = Callable[..., Term]  # (d, y, *operands)


class Piecewise(NamedTuple):
    """A partial that holds where `kept(y, *operands)`. Elsewhere the operand is discarded."""

    formula: Formula
    kept: Callable[..., Term]


class Refusal(NamedTuple):
    """There is no derivative."""

    reason: str
    hint: str


Partial: TypeAlias = Formula | Piecewise | Refusal | None  # None is a slope of zero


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
    flat = p.equals(0) & (abs(x) < float(np.finfo(x.dtype).tiny))
    return d * (p * x ** where(flat, 1, p - 1))


def _exponent(d: Term, y: Term, x: Term, p: Term) -> Term:
    """0**p has slope 0 in a positive p."""
    return d * (y * call("log", where(x.equals(0), 1, x)))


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
    "power": (_base, _exponent),
    "exp": (_exp,),
    "log": (lambda d, y, x: d / x,),
    "log1p": (lambda d, y, x: d / (1 + x),),
    "sin": (lambda d, y, x: d * call("cos", x),),
    "cos": (lambda d, y, x: -d * call("sin", x),),
    "tanh": (lambda d, y, x: d * call("sech2", x),),
    "sech2": (lambda d, y, x: d * (-2 * y * call("tanh", x)),),
    "relu": (Piecewise(lambda d, y, x: d * call("step", x), lambda y, x: ~(x <= 0)),),
    "step": (
        Refusal(
            "the derivative of relu is the step function, which has no derivative",
            "write np.maximum(x, 0), which is differentiated piecewise to any order",
        ),
    ),
}

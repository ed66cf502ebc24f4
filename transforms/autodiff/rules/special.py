"""Slopes of special functions that are no primitives themselves.

They are spelled in ordinary ops whose terms do not cancel, so they differentiate again, to any order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ....ir.terms import Term, call, where

BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4, ...
STEPS = 10  # of a recurrence, after which an asymptotic series in these numbers has converged


def horner(x: Term, coefficients: Sequence[float]) -> Term:
    total = x.full(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def trigamma(x: Term) -> Term:
    left = x < 0
    y = where(left, 1 - x, x)
    u = 1 / (y + STEPS)
    total = u + u * u * (0.5 + u * horner(u * u, BERNOULLI))
    for k in reversed(range(STEPS)):
        u = 1 / (y + k)
        total = total + u * u
    cosecant = math.pi / call("sin", math.pi * where(left, x - call("rint", x), 0.5))
    return where(left, cosecant * cosecant - total, total)


def digamma_rise(x: Term, step: Term) -> Term:
    """digamma(x + step) - digamma(x), subtracted term by term, as the step may be tiny beside x."""
    u, v = 1 / (x + STEPS), 1 / (x + step + STEPS)
    # Horner's scheme for the series at v**2, and for its divided difference between u**2 and v**2.
    series, difference = x.full(0), x.full(0)
    for k, number in reversed(list(enumerate(BERNOULLI, 1))):
        series = series * (v * v) + number / (2 * k)
        difference = difference * (u * u) + series
    total = call("log1p", step * u) + step * v * u * (0.5 + (u + v) * difference)
    for k in reversed(range(STEPS)):
        total = total + step / (x + step + k) / (x + k)
    return where((x > 0) & (x + step > 0), total, call("digamma", x + step) - call("digamma", x))


def log_ndtr_gap(x: Term, slope: Term) -> Term:
    """x + slope, for the slope of log_ndtr. Far left, where the two cancel, a continued fraction gives it."""
    far = x < (-8 if x.dtype.itemsize == 8 else -4)
    fraction = size = where(far, -x, 8)
    for k in range(16, 1, -1):
        fraction = size + k / fraction
    return where(far, 1 / fraction, x + slope)


def first_order_over(y: Term, x: Term, sign: int, scale: Term | float = 1) -> Term:
    """y / x, smooth at 0, where y is the Bessel function j1 (for a sign of -1) or i1, times a scale."""
    series = [(sign / 4) ** k / (2 * math.factorial(k) * math.factorial(k + 1)) for k in range(9)]
    return where(abs(x) < 0.5, horner(x * x, series) * scale, y / x)

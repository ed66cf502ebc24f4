"""Densities of the gamma and beta distributions, and the slopes of their tails in the shape parameters.

Note [Slopes in a shape]
The slope of a tail's area in a shape is the integral, over that tail, of the density times its score. In the
logarithm or the logit of the variable the density is log-concave. So it falls steadily along the smaller
tail, and one Gauss-Legendre rule, stretched to where it has vanished, serves every size of the parameters. A
series would need more terms as they grow. The rule is ordinary arithmetic, so it is differentiated again as
it stands.

A small shape makes the lower tail long and its score cancel, so there one step of the recurrence in the shape
comes first.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ....base.types import FLOAT64, Type
from ....ir.program import Const
from ....ir.terms import Term, call, where
from ....transforms.autodiff.rules.special import BERNOULLI, digamma_rise, horner

FALL = 40  # of the logarithm of a density, after which the rest adds nothing
_LARGE = 10  # a shape from which Stirling's series has converged
_ROOTS, _WEIGHTS = np.polynomial.legendre.leggauss(40)
# Squared, the nodes crowd towards the start of the tail, where the density may have a second, shorter scale.
_NODES, _SPANS = ((1 + _ROOTS) / 2) ** 2, _WEIGHTS * (1 + _ROOTS) / 2


def integral(integrand: Callable[..., Term], nodes: Any, weights: Any, *operands: Term) -> Term:
    """The sum of `weights * integrand(nodes, *operands)`, for each entry of the operands."""
    b, shape = operands[0].builder, (*operands[0].value.type.shape, len(nodes))
    at, by = (Term(b, b.broadcast(Const(Type(FLOAT64, shape[-1:]), x), shape)) for x in (nodes, weights))
    spread = (Term(b, b.broadcast(x.value, shape, range(len(shape) - 1))) for x in operands)
    return Term(b, b.reduce("add", (by * integrand(at, *spread)).value, [len(shape) - 1]))


def _over_tail(at: Callable[..., tuple[Term, Term]], rate: Term, curvature: Term, *operands: Term) -> Term:
    """The integral of score * exp(-fall) over s > 0, where `at(s, *operands)` gives the two.

    The fall is convex, and starts from zero with this rate and curvature.
    """
    c = FALL / curvature
    guess = call("minimum", FALL / abs(rate), call("log1p", c + call("sqrt", 2 * c)))
    length = call("stop_gradient", guess * call("maximum", 1, FALL / at(guess, *operands)[1]))

    def integrand(node: Term, length: Term, *operands: Term) -> Term:
        score, fall = at(node * length, *operands)
        return score * call("exp", -fall)

    return length * integral(integrand, _NODES, _SPANS, length, *operands)


def _stirling_rest(a: Term) -> Term:
    return horner(1 / (a * a), [number / (2 * k * (2 * k - 1)) for k, number in enumerate(BERNOULLI, 1)]) / a


def _log(x: Term, excess: Term) -> Term:
    """Of x, which exceeds 1 by so much."""
    return where(excess > -0.5, call("log1p", excess), call("log", x))


def gamma_density(a: Term, x: Term) -> Term:
    """For a large shape, the large terms of the exponent cancel before they are rounded."""
    scale = call("gammaln", a)
    plain = (a - 1) * call("log", x) - x - scale
    stirling = (
        (a - 1) * _log(x / a, (x - a) / a) - (x - a) - _stirling_rest(a) - 0.5 * call("log", math.tau * a)
    )
    inside = where(x.equals(np.inf), 0, call("exp", where(a < _LARGE, plain, stirling)))
    return where(x.equals(0), x ** (a - 1) * call("exp", -x - scale), inside)  # a power has its slopes at 0


def gamma_shape_slope(a: Term, x: Term) -> Term:
    """Of `gammainc`. See Note [Slopes in a shape]."""
    is_lower = x < a + 1
    shape, side = where(is_lower, a + 1, a), where(is_lower, a.full(-1), 1)
    score = call("log", x) - call("digamma", shape)

    def at(s: Term, shape: Term, x: Term, side: Term, score: Term) -> tuple[Term, Term]:
        return score + side * s, x * call("expm1", side * s) - shape * (side * s)

    tail = _over_tail(at, shape - x, x, shape, x, side, score)
    slope = x * gamma_density(a, x) * where(is_lower, (score + x * tail) / a, -tail)
    return where(x.equals(0) | x.equals(np.inf), 0, slope)


def beta_density(a: Term, b: Term, x: Term, y: Term) -> Term:
    """Here and below y is 1 - x, which a caller may know more exactly."""
    n, scale, gap = a + b, call("betaln", a, b), x * b - y * a
    plain = (a - 1) * _log(x, -y) + (b - 1) * _log(y, -x) - scale
    stirling = (a - 1) * _log(x * n / a, gap / a) + (b - 1) * _log(y * n / b, -gap / b)
    rests = _stirling_rest(n) - _stirling_rest(a) - _stirling_rest(b)
    stirling = stirling + rests + 0.5 * call("log", n / a * (n / b) * n / math.tau)
    end = x ** (a - 1) * y ** (b - 1) * call("exp", call("minimum", -scale, 700))
    return where(
        x.equals(0) | y.equals(0), end, call("exp", where((a < _LARGE) | (b < _LARGE), plain, stirling))
    )


def beta_shape_ratio(a: Term, b: Term, x: Term, y: Term) -> Term:
    """The slope of `betainc` in a, over `x * y * beta_density`. See Note [Slopes in a shape]."""
    is_lower = x * (b + 1) < y * (a + 1)
    # The upper tail is the lower one of the mirror image.
    p, q, u, v = (where(is_lower, *pair) for pair in ((a, b), (b, a), (x, y), (y, x)))
    step = is_lower.cast(FLOAT64)
    score = _log(x, -y) + digamma_rise(a + step, b) - step / (a + b)

    def at(s: Term, p: Term, q: Term, u: Term, v: Term, score: Term, step: Term) -> tuple[Term, Term]:
        """Along the tail log(u) falls and log(v) rises, by s together. The smaller change is found first."""
        is_near = u < v
        change = call("log1p", where(is_near, u, v) * call("expm1", where(is_near, -s, s)))
        down, up = where(is_near, change + s, change), where(is_near, -change, s - change)
        return score + where(step > 0, -down, up), p * down - q * up

    tail = _over_tail(at, (p + 1) * v - q * u, (a + b + 1) * x * y, p + 1, q, u, v, score + 1 / (a + b), step)
    return (2 * step - 1) * (score + u * (a + b) * tail) / p


def beta_shape_slope(a: Term, b: Term, x: Term, y: Term) -> Term:
    """Of `betainc`, in a."""
    return where(
        x.equals(0) | y.equals(0), 0, x * y * beta_density(a, b, x, y) * beta_shape_ratio(a, b, x, y)
    )

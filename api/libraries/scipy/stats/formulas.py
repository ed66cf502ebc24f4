"""Expressions that distributions share, in forms whose values and slopes are right at their limits."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from ....tracing.core.registry import unsupported

LOG_2, LOG_PI, LOG_2PI = math.log(2), math.log(math.pi), math.log(2 * math.pi)
EULER, NORMAL_ENTROPY = np.euler_gamma, (1 + LOG_2PI) / 2
_LOG1P_SERIES = tuple((-1) ** k / (k + 1) for k in range(10))
_EXPM1_SERIES = tuple(1 / math.factorial(k + 1) for k in range(9))


def real(x: Any) -> Any:
    """In float64, which the distributions compute in whatever they are given."""
    if np.iscomplexobj(x):
        raise unsupported("a distribution or a statistic of complex numbers", "pass their real parts")
    return np.asarray(x, np.float64)


def log_normal(x: Any) -> Any:
    return -0.5 * x * x - LOG_2PI / 2


def log_gamma(x: Any, a: Any) -> Any:
    return special.xlogy(a - 1, x) - x - special.gammaln(a)


def magnitude(x: Any) -> Any:
    """`abs`, for a smooth and even function of x. The slope of `abs` at 0 would erase its curvature."""
    return np.where(x < 0, -x, x)


def polynomial(x: Any, first: Any, *rest: Any) -> Any:
    """The coefficients start with the constant."""
    return first + x * polynomial(x, *rest) if rest else first


def log1p_over(c: Any, x: Any) -> Any:
    """`log1p(c * x) / c`, through c = 0."""
    return _over(np.log1p, _LOG1P_SERIES, c, x)


def expm1_over(c: Any, x: Any) -> Any:
    """`expm1(c * x) / c`, through c = 0."""
    return _over(np.expm1, _EXPM1_SERIES, c, x)


def _over(function: Any, series: tuple[float, ...], c: Any, x: Any) -> Any:
    product = c * np.where(np.isinf(x) & (c == 0), 0, x)
    is_small = abs(product) < 0.01
    near = np.where(is_small, x, 0) * polynomial(np.where(is_small, product, 0), *series)
    return np.where(is_small, near, function(product) / np.where(is_small, 1, c))


def log_ive(v: Any, z: Any) -> Any:
    """Where the Bessel function underflows, its order is large enough for Debye's expansion."""
    scaled, r = special.ive(v, z), np.hypot(v, z)
    p, is_lost = (v / r) ** 2, scaled < 1e-280
    third = polynomial(p, 30375, -369603, 765765, -425425) / 414720
    terms = polynomial(1 / r, 0, (3 - 5 * p) / 24, polynomial(p, 81, -462, 385) / 1152, third)
    debye = r - z + v * np.log(z / (v + r)) - (LOG_2PI + np.log(r)) / 2 + np.log1p(terms)
    return np.where(is_lost, debye, np.log(np.where(is_lost, 1, scaled)))


def gamma_ratio(a: Any, step: Any) -> Any:
    """`gamma(a + step) / gamma(a)` for a positive step."""
    return np.exp(special.gammaln(step) - special.betaln(a, step))


def gamma_entropy(a: Any) -> Any:
    exact = a + special.gammaln(a) + (1 - a) * special.digamma(a)  # which cancels for a large shape
    series = np.log(a) / 2 + polynomial(1 / a, NORMAL_ENTROPY, -1 / 3, -1 / 12, -1 / 90, 1 / 120)
    return np.where(a < 300, exact, series)


def gamma_power_entropy(a: Any, c: Any) -> Any:
    """Of the c-th root of a gamma variable."""
    return gamma_entropy(a) + (1 / c - 1) * special.digamma(a) - np.log(abs(c))


def t_constant(df: Any, dim: Any) -> Any:
    """The log-density of Student's t at its centre."""
    exact = special.gammaln(dim / 2) - special.betaln(df / 2, dim / 2) - dim / 2 * (np.log(df) + LOG_PI)
    return np.where(df == np.inf, -dim / 2 * LOG_2PI, exact)


def t_decay(square: Any, df: Any, dim: Any) -> Any:
    """How much lower it is at a squared distance."""
    return np.where(df == np.inf, square, (df + dim) * np.log1p(square / df)) / 2


def t_entropy(df: Any, dim: Any) -> Any:
    exact = (df + dim) / 2 * (special.digamma((df + dim) / 2) - special.digamma(df / 2))
    series = dim / 2 * polynomial(1 / df, 1, (dim + 2) / 2, (4 - dim * dim) / 6, dim * (dim * dim - 4) / 12)
    return np.where(df < 2000 * dim, exact, series) - t_constant(df, dim)

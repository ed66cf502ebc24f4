"""The special functions, each written once over a small `Kit` of operations.

The interpreter runs them on NumPy arrays, so it needs no SciPy, and the lowering runs them on LLVM values.
None branches: every range is computed, and one is selected. Error bounds: docs/reference/accuracy.md.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..base.types import Array
from . import coefficients as fits
from .coefficients import Polynomial

Real: TypeAlias = Any  # numbers with Python's arithmetic and comparisons, entry by entry
SQRT_2PI = 2.5066282746310007
LOG_SQRT_2PI = 0.9189385332046728
STIRLING_FROM = 8.5


class Kit(NamedTuple):
    """What the operators do not provide."""

    where: Callable[[Real, Real, Real], Real]
    polynomial: Callable[[Real, Polynomial], Real]
    exact_product: Callable[[Real, Real], tuple[Real, Real]]  # the rounded product, and what it lost
    apply: Callable[..., Real]  # the primitive of this name, on the remaining arguments


def _halves(x: Array) -> tuple[Array, Array]:
    high = x * 134217729.0 - (x * 134217729.0 - x)
    return high, x - high


def _exact_product(a: Array, b: Array) -> tuple[Array, Array]:
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return a * b, (a_high * b_high - a * b) + a_high * b_low + a_low * b_high + a_low * b_low


_NUMPY: Kit = Kit(
    np.where,
    lambda x, table: np.polyval(table[53][::-1], x),
    _exact_product,
    lambda name, *xs: FUNCTIONS[name](_NUMPY, *xs) if name in FUNCTIONS else getattr(np, name)(*xs),
)


def evaluate(function: Callable[..., Real], *operands: Array) -> Array:
    """One of FUNCTIONS on arrays, in double precision."""
    wide = [np.asarray(x, np.float64) for x in operands]
    return np.array(function(_NUMPY, *wide), operands[0].dtype)


def _gaussian(kit: Kit, x: Real, rate: float) -> Real:
    """exp(-rate * x**2), for x >= 0 and a power of two as the rate. A rounded square would cost x**2 ULP."""
    x = kit.where(x > 64, 64, x)
    square, lost = kit.exact_product(x, x)
    rough = kit.apply("exp", square * -rate)
    return rough - rough * (lost * rate)


def _erfcx(kit: Kit, x: Real) -> Real:
    """exp(x**2) * erfc(x), for x >= 0."""
    ratio = kit.where(x == math.inf, 1, (x - 4) / (x + 4))
    return kit.polynomial(ratio, fits.ERFCX) / (x + 0.5)


def erfc(kit: Kit, x: Real) -> Real:
    tail = _erfcx(kit, abs(x)) * _gaussian(kit, abs(x), 1)
    return kit.where(x == 0, 1, kit.where(x < 0, 2 - tail, tail))


def erf(kit: Kit, x: Real) -> Real:
    size, square = kit.where(abs(x) > 6, 6, abs(x)), x * x
    tail = kit.polynomial((size - 2) / (size + 2), fits.ERF_TAIL) * kit.apply("exp", -square)
    return kit.where(size < 1, x + x * kit.polynomial(square, fits.ERF), kit.apply("copysign", 1 - tail, x))


def _normal_tail(kit: Kit, x: Real) -> tuple[Real, Real]:
    """Two factors of ndtr(-|x|), of which the second is exp(-x**2 / 2)."""
    return 0.5 * _erfcx(kit, abs(x) * math.sqrt(0.5)), _gaussian(kit, abs(x), 0.5)


def log_ndtr(kit: Kit, x: Real) -> Real:
    scale, bell = _normal_tail(kit, x)
    return kit.where(x < 0, kit.apply("log", scale) - 0.5 * x * x, kit.apply("log1p", -(scale * bell)))


def log_ndtr_slope(kit: Kit, x: Real) -> Real:
    scale, bell = _normal_tail(kit, x)
    return kit.where(x < 0, 1 / (scale * SQRT_2PI), bell / ((1 - scale * bell) * SQRT_2PI))


def _erfinv_ratio(kit: Kit, rest: Real) -> Real:
    """erfinv(y) / y, from 1 - y**2."""
    w = -kit.apply("log", rest)
    root = kit.apply("sqrt", w)
    near, middle = kit.polynomial(w - 2, fits.ERFINV_NEAR), kit.polynomial(root - 3, fits.ERFINV_MIDDLE)
    far = root * kit.polynomial(1 / kit.apply("sqrt", root) - 0.34375, fits.ERFINV_FAR)
    return kit.where(w < 4, near, kit.where(w < 16, middle, kit.where(rest == 0, w, far)))


def erfinv(kit: Kit, y: Real) -> Real:
    return y * _erfinv_ratio(kit, (1 - y) * (1 + y))


def ndtri(kit: Kit, p: Real) -> Real:
    return (2 * p - 1) * math.sqrt(2) * _erfinv_ratio(kit, 4 * p * (1 - p))


def _sin_pi(kit: Kit, x: Real) -> Real:
    """sin(pi * x), which is exactly zero at the integers."""
    x = x - 2 * kit.apply("rint", 0.5 * x)
    folded = kit.where(abs(x) > 0.5, kit.where(x < 0, -1 - x, 1 - x), x)
    return kit.apply("sin", math.pi * folded)


def _from_two(kit: Kit, x: Real) -> tuple[Real, Real]:
    """g and a factor, for -0.5 <= x < 8.5: gamma(x) is exp(g) over the factor below 1.5, else times it."""
    t = x - kit.apply("rint", x)
    t = kit.where(t == 0.5, -0.5, t)
    factor = kit.where(x < 0.5, x * (1 + x), kit.where(x < 1.5, x, 1))
    for k in range(2, 8):
        factor = kit.where(x >= k + 0.5, factor * (t + k), factor)
    return t * kit.polynomial(t, fits.LOG_GAMMA), factor


def _stirling_rest(kit: Kit, x: Real) -> Real:
    """gammaln(x) less Stirling's formula, for x >= 8.5."""
    inverse = 1 / x
    return inverse * kit.polynomial(inverse * inverse, fits.STIRLING)


def _gammaln_right(kit: Kit, x: Real) -> Real:
    """gammaln for x >= -0.5."""
    g, factor = _from_two(kit, x)
    log = kit.apply("log", kit.where(x < STIRLING_FROM, abs(factor), x))
    stirling = (x - 0.5) * (log - 1) + (_stirling_rest(kit, x) + (LOG_SQRT_2PI - 0.5))
    return kit.where(x < 1.5, g - log, kit.where(x < STIRLING_FROM, g + log, stirling))


def gammaln(kit: Kit, x: Real) -> Real:
    right = _gammaln_right(kit, kit.where(x < -0.5, -x, x))
    reflected = kit.apply("log", math.pi / abs(x * _sin_pi(kit, x))) - right
    return kit.where((x < -0.5) & (right < math.inf), reflected, right)


def gamma(kit: Kit, x: Real) -> Real:
    y = kit.where(abs(x) > 200, 200, kit.where(x < -0.5, -x, x))
    g, factor = _from_two(kit, y)
    small = y < STIRLING_FROM
    scale = kit.apply("exp", kit.where(small, g, _stirling_rest(kit, y)))
    # gamma(y) is first * second, as its reciprocal is still above zero after it has overflowed.
    second = kit.where(small, 1, kit.apply("power", y, 0.5 * y - 0.25))
    stirling = SQRT_2PI * scale * kit.apply("exp", -y) * second
    first = kit.where(y < 1.5, scale / factor, kit.where(small, scale * factor, stirling))
    sine = _sin_pi(kit, x)
    reflected = kit.where(sine == 0, math.nan, -math.pi / (x * sine) / first / second)
    right = kit.where((sine == 0) & (x > 1), kit.apply("rint", first * second), first * second)
    return kit.where(x < -0.5, reflected, right)


def digamma(kit: Kit, x: Real) -> Real:
    y = kit.where(x < 0, 1 - x, x)
    # Steps lead to u in [1, 2], where the root is factored out. Their terms add up to one fraction.
    u, top, bottom = kit.where(y < 1, y + 1, y), kit.where(y < 1, -1, 0 * y), kit.where(y < 1, y, 1)
    for _ in range(7):
        above = u > 2
        u = kit.where(above, u - 1, u)
        top, bottom = kit.where(above, top * u + bottom, top), kit.where(above, bottom * u, bottom)
    past_root = u - 1.4616321449683622 - 9.549995429965697e-17
    near = past_root * kit.polynomial(u - 1.5, fits.DIGAMMA) / u + top / bottom
    inverse = 1 / y
    far = kit.apply("log", y) - inverse * (
        0.5 + inverse * kit.polynomial(inverse * inverse, fits.DIGAMMA_FAR)
    )
    right = kit.where(y < STIRLING_FROM, near, far)
    t = x - kit.apply("rint", x)
    reflected = kit.where(t == 0, math.nan, right - math.pi / kit.apply("tan", math.pi * t))
    return kit.where(x < 0, reflected, right)


def betaln(kit: Kit, a: Real, b: Real) -> Real:
    """For a large argument, the two large gammaln are subtracted term by term of Stirling's formula."""
    low, high = kit.where(a < b, a, b), kit.where(a < b, b, a)
    total = low + high
    rests = _stirling_rest(kit, high) - _stirling_rest(kit, total)
    stirling = rests - (high - 0.5) * kit.apply("log1p", low / high) - low * (kit.apply("log", total) - 1)
    large = (high >= STIRLING_FROM) & (total >= STIRLING_FROM)
    gap = kit.where(large, stirling, kit.apply("gammaln", high) - kit.apply("gammaln", total))
    own = kit.apply("gammaln", low)
    return kit.where(own == math.inf, own + 0 * high, kit.where(high == math.inf, -math.inf, gap) + own)


def _scaled_bessel(kit: Kit, x: Real, near: Real, far: Polynomial) -> Real:
    """For x >= 0, given the unscaled function up to 8."""
    return kit.where(
        x < 8, near * kit.apply("exp", -x), kit.polynomial(16 / x - 1, far) / kit.apply("sqrt", x)
    )


def i0e(kit: Kit, x: Real) -> Real:
    return _scaled_bessel(kit, abs(x), 1 + x * x * kit.polynomial(x * x, fits.I0), fits.I0_FAR)


def i1e(kit: Kit, x: Real) -> Real:
    size = _scaled_bessel(kit, abs(x), abs(x) * kit.polynomial(x * x, fits.I1), fits.I1_FAR)
    return kit.apply("copysign", size, x)


def i0(kit: Kit, x: Real) -> Real:
    return kit.apply("i0e", x) * kit.apply("exp", abs(x))


def i1(kit: Kit, x: Real) -> Real:
    return kit.apply("i1e", x) * kit.apply("exp", abs(x))


def xlogy(kit: Kit, x: Real, y: Real) -> Real:
    return kit.where((x == 0) & (y == y), 0, x * kit.apply("log", y))


def xlog1py(kit: Kit, x: Real, y: Real) -> Real:
    return kit.where((x == 0) & (y == y), 0, x * kit.apply("log1p", y))


def expit(kit: Kit, x: Real) -> Real:
    decay = kit.apply("exp", -abs(x))
    return kit.where(x < 0, decay, 1) / (1 + decay)


def direction(kit: Kit, a: Real, b: Real) -> Real:
    """a / hypot(a, b), the slope of hypot in a. It is zero at the origin, and right where hypot overflows."""
    steep = abs(a) < abs(b)
    ratio = kit.where(steep, a, b) / kit.where(steep, b, a)
    size = kit.where(steep, ratio, 1) / kit.apply("sqrt", 1 + ratio * ratio)
    return kit.where((a == 0) & (b == 0), 0, kit.apply("copysign", size, a))


FUNCTIONS: dict[str, Callable[..., Real]] = {
    function.__name__: function
    for function in (
        *(erf, erfc, log_ndtr, log_ndtr_slope, erfinv, ndtri),
        *(gamma, gammaln, digamma, betaln),
        *(i0e, i1e, i0, i1),
        *(xlogy, xlog1py, expit, direction),
    )
}

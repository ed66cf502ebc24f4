"""Exponentials, logarithms, hyperbolic functions and powers, without branches or tables."""

from __future__ import annotations

import math

from ....ir.coefficients import EXP, LOG, LONG_LOG, SINH
from .lanes import (
    Lanes,
    at_least,
    at_most,
    copysign,
    exact_product,
    exact_sum,
    in_double,
    muladd,
    polynomial,
    round_with,
    sqrt,
    where,
)

LN2 = math.log(2)
# ln 2 as a short head, whose product with any exponent is exact, and the rest. By the type's width.
LN2_PARTS = {
    32: (0.693145751953125, 1.4286068203094173e-06),
    64: (0.6931471803691238, 1.9082149292705877e-10),
}


def _nearest_exponent(x: Lanes, offset: int) -> tuple[Lanes, Lanes]:
    """n = round(x / ln 2), and an integer whose low bits hold n + offset."""
    rounder = x.format.rounder + offset
    shifted = muladd(x, 1 / LN2, rounder)
    return shifted - rounder, shifted.bits


def _reduced_expm1(x: Lanes, offset: int) -> tuple[Lanes, Lanes]:
    """q with exp(x) = 2**n * (1 + q), and an integer whose low bits hold n + offset."""
    n, exponent = _nearest_exponent(x, offset)
    head, tail = LN2_PARTS[x.format.width]
    r = muladd(n, -tail, muladd(n, -head, x))
    return muladd(r * r, polynomial(r, EXP), r), exponent


def _two_factors(exponent: Lanes, fraction: int) -> tuple[Lanes, Lanes]:
    """Normal numbers with the product 2**n, which may itself be out of range, from n + 2 * bias."""
    half = exponent >> 1 << fraction
    return half.as_float, ((exponent << fraction) - half).as_float


def _saturation(x: Lanes) -> float:
    """Beyond this, exp is infinite or zero."""
    return 760.0 if x.is_double else 110.0


def _clamped(x: Lanes) -> Lanes:
    return at_most(at_least(x, -_saturation(x)), _saturation(x))


def exp(x: Lanes, doublings: int = 0) -> Lanes:
    """exp(x) * 2**doublings."""
    q, exponent = _reduced_expm1(_clamped(x), 2 * x.format.bias + doublings)
    first, second = _two_factors(exponent, x.format.fraction)
    return muladd(q, first, first) * second


def expm1(x: Lanes) -> Lanes:
    """Works with half the result, whose scale stays finite up to the overflow."""
    bias = x.format.bias
    q, exponent = _reduced_expm1(at_most(at_least(x, -50), (bias + 1.25) * LN2), bias - 1)
    scale = (exponent << x.format.fraction).as_float
    return where(abs(x) < 2.0**-60, x, muladd(q, scale, scale - 0.5) * 2)


def sinh_cosh(x: Lanes) -> tuple[Lanes, Lanes]:
    size, square = abs(x), x * x
    rising = exp(size, -1)
    falling = 0.25 / rising
    small = muladd(x * square, polynomial(square, SINH), x)
    return where(size < 1, small, copysign(rising - falling, x)), rising + falling


def tanh_family(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """tanh(x), sech2(x) and expit(2 * x).

    All come from e = exp(-2|x|), which is held times 2**80 so that its scale is a normal number.
    """
    one = 2.0**80
    q, exponent = _reduced_expm1(at_least(abs(x) * -2, -_saturation(x)), x.format.bias + 80)
    scale = (exponent << x.format.fraction).as_float
    e_minus_one = muladd(q, scale, scale - one)
    e = muladd(q, scale, scale)
    four_e = e * (4 / one)
    tanh = copysign(e_minus_one / (e_minus_one + 2 * one), x)
    sech2 = four_e / muladd(four_e, muladd(four_e, 1 / 16, 0.5), 1)
    return tanh, sech2, where(x < 0, e, one) / (e + one)


def _split(x: Lanes, shift: Lanes | float = 0) -> tuple[Lanes, Lanes]:
    """k - shift and f, with x = 2**k * (1 + f) and 1 + f within a factor sqrt(2) of 1. For a normal x > 0."""
    format = x.format
    low = format.bits_of(math.sqrt(0.5))
    moved = x.bits + (format.bits_of(1) - low)
    mantissa = ((moved & (1 << format.fraction) - 1) + low).as_float
    biased = (moved >> format.fraction | format.bits_of(format.rounder)).as_float
    return biased - (shift + (format.rounder + format.bias)), mantissa - 1


def _split_any(x: Lanes) -> tuple[Lanes, Lanes]:
    """`_split` for subnormal numbers too. Whatever x is, both parts are finite."""
    tiny = x < 2.0 ** (1 - x.format.bias)
    return _split(where(tiny, x * 2.0**64, x), where(tiny, x.like(64), 0))


def _log_limits(x: Lanes, ordinary: Lanes) -> Lanes:
    """The logarithm where it is not finite, and `ordinary` elsewhere."""
    return where(x > 0, where(x < math.inf, ordinary, x), where(x == 0, x.like(-math.inf), math.nan))


def _reduced_log1p(f: Lanes) -> Lanes:
    """2 * atanh(s), written as f less a correction so that the rounding of s hardly counts."""
    s = f / (f + 2)
    square = s * s
    return muladd(s, muladd(square, polynomial(square, LOG), -f), f)


def log(x: Lanes) -> Lanes:
    k, f = _split_any(x)
    return muladd(_log_limits(x, k), LN2, _reduced_log1p(f))


def log2(x: Lanes) -> Lanes:
    k, f = _split_any(x)
    return muladd(_reduced_log1p(f), 1 / LN2, _log_limits(x, k))


def log1p(x: Lanes) -> Lanes:
    total = x + 1
    k, f = _split(total)
    # What 1 + x lost goes back into f, times 2**-k. Past 2**100 it no longer counts.
    lost = x - (total - 1)
    scale = ((x.format.rounder + x.format.bias - at_most(k, 100)).bits << x.format.fraction).as_float
    ordinary = muladd(k, LN2, _reduced_log1p(muladd(lost, scale, f)))
    return where(x == 0, x, _log_limits(total, ordinary))


def _long_log(x: Lanes) -> tuple[Lanes, Lanes]:
    """The logarithm of a double as a sum of two, good to 2**-63. The second part is always finite."""
    k, f = _split_any(x)
    divisor, divisor_lost = exact_sum(2, f)
    inverse = 1 / divisor
    s = f * inverse
    back, back_lost = exact_product(s, divisor)
    s_lost = (f - back - muladd(s, divisor_lost, back_lost)) * inverse
    square, square_lost = exact_product(s, s)
    cube, cube_lost = exact_product(square, s)
    term, term_lost = exact_product(cube, 2 / 3)
    term_lost = muladd(muladd(square_lost, s, cube_lost), 2 / 3, muladd(cube, 2.0**-53 / 3, term_lost))
    slope = muladd(square, muladd(square, 2, 2), 2)
    rest = muladd(cube * square, polynomial(square, LONG_LOG), muladd(s_lost, slope, term_lost))
    head, tail = LN2_PARTS[64]
    total, first_lost = exact_sum(k * head, s + s)
    total, second_lost = exact_sum(total, term)
    total, lost = exact_sum(total, muladd(k, tail, first_lost + second_lost + rest))
    return _log_limits(x, total), lost


def log10(x: Lanes) -> Lanes:
    """Of a double. Near enough to correctly rounded that it is exact at the powers of ten."""
    high, low = _long_log(x)
    head, tail = 0.4342944819032518, 1.098319650216765e-17
    product, lost = exact_product(high, head)
    return _log_limits(x, product + muladd(high, tail, muladd(low, head, lost)))


def _long_exp(high: Lanes, low: Lanes) -> Lanes:
    """exp(high + low), near enough to correctly rounded that 10.0**2 is 100.0."""
    clamped = _clamped(high)
    n, exponent = _nearest_exponent(clamped, 2 * high.format.bias)
    head, tail = LN2_PARTS[high.format.width]
    r, r_lost = exact_sum(muladd(n, -head, clamped), muladd(n, -tail, where(clamped == high, low, 0)))
    total, lost = exact_sum(1, r)
    first, second = _two_factors(exponent, high.format.fraction)
    return (total + muladd(r * r, polynomial(r, EXP), muladd(r_lost, total, lost))) * first * second


def power(x: Lanes, y: Lanes) -> Lanes:
    size = abs(x)
    if x.is_double:
        high, low = _long_log(size)
        product, lost = exact_product(y, high)
        magnitude = _long_exp(product, muladd(y, low, lost))
    else:
        magnitude = in_double(lambda base, exponent: exp(exponent * log(base)), size, y)
    magnitude = where((y == 0) | (size == 1), 1, magnitude)
    whole, half = round_with("rint", y) == y, y * 0.5
    signed = where(whole & (round_with("rint", half) != half), copysign(magnitude, x), magnitude)
    return where((x < 0) & (x > -math.inf) & ~whole, math.nan, signed)


def half_integer_power(x: Lanes, exponent: float) -> Lanes:
    """From the square root, which `power` differs from at -0.0 and at minus infinity."""
    x = where(x == -math.inf, math.inf, x + 0)
    total = sqrt(x) if exponent > 0 else 1 / sqrt(x)
    for _ in range(int(abs(exponent))):
        total = total * x if exponent > 0 else total / x
    return total


def cbrt(x: Lanes) -> Lanes:
    """One Newton step with an unrounded square makes it exact for cubes."""
    size = abs(x)
    guess = exp(log(size) * (1 / 3))
    square, lost = exact_product(guess, guess)
    better = guess + (size / guess - square - lost) / (3 * guess)
    return where(better > 0, copysign(better, x), x)


def logaddexp(a: Lanes, b: Lanes) -> Lanes:
    gap = where(a == b, 0, abs(a - b))
    return where(a > b, a, b) + log1p(exp(-gap))


def _far_or_near(size: Lanes, near: Lanes) -> Lanes:
    """log(2 * size) where the square of size is too large to add 1 to, and log1p(near) elsewhere."""
    far = size > 2.0**28
    log = log1p(where(far, size - 1, near))
    return where(far, log + LN2, log)


def arcsinh(x: Lanes) -> Lanes:
    size, square = abs(x), x * x
    return copysign(_far_or_near(size, size + square / (1 + sqrt(1 + square))), x)


def arccosh(x: Lanes) -> Lanes:
    excess = x - 1
    return where(x < 1, math.nan, _far_or_near(x, excess + sqrt(muladd(excess, excess, excess + excess))))


def arctanh(x: Lanes) -> Lanes:
    size = abs(x)
    return copysign(0.5 * log1p((size + size) / (1 - size)), x)

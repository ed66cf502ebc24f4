"""Trigonometric functions, their inverses, and hypot."""

from __future__ import annotations

import math
from functools import cache

from ....ir.coefficients import ARCTAN, COS, SIN
from .lanes import Lanes, bundle, copysign, exact_product, exact_sum, muladd, patch, polynomial, sqrt, where

HALF_PI = 0x1921FB54442D18469898CC51701B839A252049C1114CF98E804  # times 2**200

# By (width, has FMA): the bits in each piece of pi / 2, and the largest argument they reduce well.
# Without FMA, a piece must be short enough for its product with the quadrant to be exact.
REDUCTIONS = {
    (64, True): ((53, 53, 53), 2.0**36),
    (64, False): ((33, 33, 33, 53), 2.0**20),
    (32, True): ((24, 24, 24), 2.0**16),
    (32, False): ((14, 14, 14, 24), 2.0**10),
}


@cache
def _half_pi_pieces(lengths: tuple[int, ...]) -> list[float]:
    """All are positive, so subtracting zero times each keeps the sign of a zero."""
    rest, pieces = HALF_PI, []
    for length in lengths:
        dropped = rest % (1 << rest.bit_length() - length)
        pieces.append((rest - dropped) / 2**200)
        rest = dropped
    return pieces


def _reduced_sin_cos(r: Lanes) -> tuple[Lanes, Lanes]:
    square = r * r
    cube = muladd(r, square, 0)  # adding zero makes sin(-0.0) come out as -0.0
    return muladd(cube, polynomial(square, SIN), r), muladd(square, polynomial(square, COS), 1)


def libm_sin_cos(x: Lanes) -> tuple[Lanes, Lanes]:
    return x.intrinsic("sin"), x.intrinsic("cos")


def sin_cos(x: Lanes) -> list[Lanes]:
    format, size = x.format, abs(x)
    if x.val.lanes == 1:  # halves the latency of a small angle, and gives the same bits
        with x.fn.when((size < 0.78).val):
            x.fn.leave(bundle(_reduced_sin_cos(x)))
    lengths, limit = REDUCTIONS[format.width, x.fn.module.target.has_fma]
    shifted = muladd(x, 2 / math.pi, format.rounder)
    n, r = shifted - format.rounder, x
    for piece in _half_pi_pieces(lengths):
        r = muladd(n, -piece, r)
    sin, cos = _reduced_sin_cos(r)
    quadrant, sign = shifted.bits, format.bits_of(-0.0)
    odd, upper = quadrant << format.width - 1, quadrant << format.width - 2 & sign
    swapped = odd < 0
    sin, cos = where(swapped, cos, sin).bits ^ upper, where(swapped, sin, cos).bits ^ (upper ^ odd)
    return patch([sin.as_float, cos.as_float], size > limit, libm_sin_cos, x)


def libm_tan(x: Lanes) -> list[Lanes]:
    return [x.intrinsic("tan")]


def tan(x: Lanes) -> Lanes:
    """Keeps what the reduction rounds off, as sin(x) / cos(x) can be more than 4 ULP out."""
    lengths, limit = REDUCTIONS[x.format.width, False]
    shifted = muladd(x, 2 / math.pi, x.format.rounder)
    n, (first, *pieces) = shifted - x.format.rounder, _half_pi_pieces(lengths)
    r, lost = x - n * first, x.like(0)
    for piece in pieces:
        r, more = exact_sum(r, n * -piece)
        lost = lost + more
    square = r * r
    sin = r + muladd(r * square, polynomial(square, SIN), lost)
    cos = 1 + muladd(square, polynomial(square, COS), -(r * lost))
    odd = shifted.bits << x.format.width - 1 < 0
    return patch(
        [where(x == 0, x, where(odd, -cos, sin) / where(odd, sin, cos))], abs(x) > limit, libm_tan, x
    )[0]


def arctan2(y: Lanes, x: Lanes) -> Lanes:
    rise, run = abs(y), abs(x)
    steep = rise > run
    t = where(steep, run, rise) / where(steep, rise, run)
    t = where(rise == run, where(rise == 0, rise, 1), t)
    square = t * t
    angle = muladd(t * square, polynomial(square, ARCTAN), t)
    angle = where(steep, math.pi / 2 - angle, angle)
    return copysign(where(x.bits < 0, math.pi - angle, angle), y)


def _other_side(x: Lanes) -> Lanes:
    """sqrt(1 - x**2)."""
    square, lost = exact_product(x, x)
    return sqrt(1 - square - lost)


def arcsin(x: Lanes) -> Lanes:
    return arctan2(x, _other_side(x))


def arccos(x: Lanes) -> Lanes:
    return arctan2(_other_side(x), x)


def hypot(a: Lanes, b: Lanes) -> Lanes:
    """Of doubles. Far from 1, both are first scaled by a power of two."""
    a, b = abs(a), abs(b)
    scale = where(a + b > 2.0**400, 2.0**-600, where(a + b < 2.0**-400, a.like(2.0**600), 1))
    near_a, near_b = a * scale, b * scale
    length = sqrt(muladd(near_a, near_a, near_b * near_b)) * (2 * a.format.bits_of(1) - scale.bits).as_float
    return where((a == math.inf) | (b == math.inf), math.inf, length)

"""Derives every polynomial of the math functions and writes ir/coefficients.py. Needs mpmath.

Each is a weighted least-squares fit on Chebyshev nodes, which comes within a small factor of the minimax
one. Coefficients are rounded lowest first, and the rest refitted to make up for the rounding.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mpmath as mp

mp.mp.dps = 120


class Fit(NamedTuple):
    meaning: str
    function: Callable
    low: float
    high: float
    terms: dict[int, int]  # by significand bits
    weight: Callable | None = None  # what an error is multiplied by; by default the error is relative


def fit(spec: Fit, bits: int) -> tuple[list[float], float]:
    """The coefficients, lowest first, and the largest weighted error."""
    count = spec.terms[bits]
    size = 6 * count
    cosines = [mp.cospi(mp.mpf(2 * k + 1) / (2 * size)) for k in range(size)]
    nodes = [(spec.low + spec.high) / 2 + (spec.high - spec.low) / 2 * c for c in cosines]
    values = [spec.function(x) for x in nodes]
    weights = [spec.weight(x) if spec.weight else 1 / y for x, y in zip(nodes, values)]
    columns = [[w * x**k for x, w in zip(nodes, weights)] for k in range(count)]
    gram = mp.matrix([[mp.fdot(a, b) for a in columns] for b in columns])
    residual, coefficients = [w * y for w, y in zip(weights, values)], []
    for k in range(count):
        best = mp.lu_solve(gram[k:, k:], [mp.fdot(column, residual) for column in columns[k:]])[0]
        with mp.workprec(bits):
            coefficients.append(float(+best))
        residual = [r - coefficients[-1] * c for r, c in zip(residual, columns[k])]
    return coefficients, float(max(map(abs, residual)))


def of_square(function: Callable) -> Callable:
    return lambda z: function(mp.sqrt(z))


def erfcx(x):
    return mp.exp(x**2) * mp.erfc(x)


def erfinv_ratio(w):
    """erfinv(y) / y, for w = -log(1 - y**2)."""
    y = mp.sqrt(-mp.expm1(-w))
    return mp.findroot(lambda x: mp.log(mp.erfc(x) * (1 + y)) + w, mp.sqrt(w)) / y


def bessel_far(order, t):
    x = 16 / (1 + t)
    return mp.besseli(order, x) * mp.exp(-x) * mp.sqrt(x)


DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)
HALF_LN2 = 0.3467
EIGHTH_TURN = 0.795  # a little over pi / 4, as the quadrant is found with a rounded 2 / pi
LOG_RATIO = 0.1716  # (m - 1) / (m + 1) at m = sqrt(2)

FITS = {
    "EXP": Fit(
        "exp(r) = 1 + r + r**2 * P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        -HALF_LN2,
        HALF_LN2,
        {24: 5, 53: 10},
        lambda r: r**2 / mp.expm1(r),
    ),
    "LOG": Fit(
        "2 * atanh(s) = 2 * s + s**3 * P(s**2)",
        of_square(lambda s: 2 * (mp.atanh(s) - s) / s**3),
        0,
        LOG_RATIO**2,
        {24: 3, 53: 7},
        lambda z: z / 2,
    ),
    "LONG_LOG": Fit(
        "2 * atanh(s) = 2 * s + 2 / 3 * s**3 + s**5 * P(s**2)",
        of_square(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5),
        0,
        LOG_RATIO**2,
        {53: 7},
        lambda z: z**2 / 2,
    ),
    "SIN": Fit(
        "sin(r) = r + r**3 * P(r**2)",
        of_square(lambda r: (mp.sin(r) - r) / r**3),
        0,
        EIGHTH_TURN**2,
        {24: 3, 53: 6},
        lambda z: z,
    ),
    "COS": Fit(
        "cos(r) = 1 + r**2 * P(r**2)",
        of_square(lambda r: (mp.cos(r) - 1) / r**2),
        0,
        EIGHTH_TURN**2,
        {24: 4, 53: 7},
        lambda z: z / mp.cos(mp.sqrt(z)),
    ),
    "ARCTAN": Fit(
        "arctan(t) = t + t**3 * P(t**2), up to 1",
        of_square(lambda t: (mp.atan(t) - t) / t**3),
        0,
        1,
        {24: 8, 53: 20},
        lambda z: z,
    ),
    "SINH": Fit(
        "sinh(x) = x + x**3 * P(x**2), up to 1",
        of_square(lambda x: (mp.sinh(x) - x) / x**3),
        0,
        1,
        {24: 4, 53: 7},
        lambda z: z,
    ),
    "ERF": Fit(
        "erf(x) = x + x * P(x**2), up to 1",
        of_square(lambda x: mp.erf(x) / x - 1),
        0,
        1,
        {24: 7, 53: 12},
        lambda z: 1,
    ),
    "ERF_TAIL": Fit(
        "erfcx(x) = P((x - 2) / (x + 2)) from 1 to 6, as far as it shows in erf",
        lambda t: erfcx(2 * (1 + t) / (1 - t)),
        -1 / 3,
        0.5,
        {24: 5, 53: 12},
        lambda t: mp.exp(-((2 * (1 + t) / (1 - t)) ** 2)),
    ),
    "ERFCX": Fit(
        "erfcx(x) = P((x - 4) / (x + 4)) / (x + 1 / 2)",
        lambda t: (4 * (1 + t) / (1 - t) + 0.5) * erfcx(4 * (1 + t) / (1 - t)),
        -1,
        1,
        {24: 12, 53: 24},
    ),
    "ERFINV_NEAR": Fit(
        "erfinv(y) = y * P(w - 2), for w = -log(1 - y**2) up to 4",
        lambda v: erfinv_ratio(v + 2),
        -2,
        2,
        {53: 19},
    ),
    "ERFINV_MIDDLE": Fit(
        "erfinv(y) = y * P(sqrt(w) - 3), for w from 4 to 16",
        lambda v: erfinv_ratio((v + 3) ** 2),
        -1,
        1,
        {53: 24},
    ),
    "ERFINV_FAR": Fit(
        "erfinv(y) = y * sqrt(w) * P(w**-0.25 - 11 / 32), for w from 16 to 745",
        lambda v: erfinv_ratio((v + 0.34375) ** -4) * (v + 0.34375) ** 2,
        -0.153,
        0.15625,
        {53: 31},
    ),
    "LOG_GAMMA": Fit("gammaln(2 + t) = t * P(t)", lambda t: mp.loggamma(2 + t) / t, -0.5, 0.5, {53: 18}),
    "STIRLING": Fit(
        "gammaln(x) = (x - 1 / 2) * log(x) - x + log(2 * pi) / 2 + P(x**-2) / x, from 8.5",
        of_square(
            lambda u: (mp.loggamma(1 / u) + (1 / u - 0.5) * mp.log(u) + 1 / u - mp.log(2 * mp.pi) / 2) / u
        ),
        0,
        8.5**-2,
        {53: 6},
        mp.sqrt,
    ),
    "DIGAMMA": Fit(
        "digamma(u) = (u - root) * P(u - 3 / 2) / u, from 1 to 2",
        lambda t: mp.digamma(t + 1.5) * (t + 1.5) / (t + 1.5 - DIGAMMA_ROOT),
        -0.5,
        0.5,
        {53: 17},
    ),
    "DIGAMMA_FAR": Fit(
        "digamma(x) = log(x) - 1 / (2 * x) - P(x**-2) / x**2, from 8.5",
        of_square(lambda u: (-mp.log(u) - u / 2 - mp.digamma(1 / u)) / u**2),
        0,
        8.5**-2,
        {53: 6},
        lambda z: z,
    ),
    "I0": Fit(
        "i0(x) = 1 + x**2 * P(x**2), up to 8",
        of_square(lambda x: (mp.besseli(0, x) - 1) / x**2),
        0,
        64,
        {53: 14},
    ),
    "I1": Fit("i1(x) = x * P(x**2), up to 8", of_square(lambda x: mp.besseli(1, x) / x), 0, 64, {53: 15}),
    "I0_FAR": Fit("i0e(x) = P(16 / x - 1) / sqrt(x), from 8", lambda t: bessel_far(0, t), -1, 1, {53: 25}),
    "I1_FAR": Fit("i1e(x) = P(16 / x - 1) / sqrt(x), from 8", lambda t: bessel_far(1, t), -1, 1, {53: 25}),
}


def render(name: str, spec: Fit) -> str:
    lines = [f"# {spec.meaning}", f"{name}: Polynomial = {{"]
    for bits in spec.terms:
        coefficients, error = fit(spec, bits)
        lines.append(f"    {bits}: (  # error {error:.1e}")
        for k in range(0, len(coefficients), 4):
            lines.append("        " + " ".join(f"{c!r}," for c in coefficients[k : k + 4]))
        lines.append("    ),")
    return "\n".join([*lines, "}"])


HEADER = '''"""Polynomial coefficients, lowest first. Written by tools/fit_polynomials.py: do not edit."""

Polynomial = dict[int, tuple[float, ...]]  # by the significand bits of the type it is evaluated in

# fmt: off'''

if __name__ == "__main__":
    text = "\n\n".join([HEADER, *(render(name, spec) for name, spec in FITS.items())])
    (Path(__file__).parent.parent / "ir" / "coefficients.py").write_text(text + "\n")

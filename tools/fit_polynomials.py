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

"""Slopes of the exponential, trigonometric and elliptic integrals."""

from __future__ import annotations

import math
from collections.abc import Callable

from ....ir.complex.formulas import real
from ....ir.program import Value
from ....ir.terms import Term, call, where
from .elementary import log1p_over
from .slopes import like, near_zero, slopes
from .ufuncs import sp

_DUPLICATIONS = 20  # ten bring the extremes of float64 together, and each further one gains six bits
_K_SERIES = [math.pi / 2 * (math.comb(2 * k, k) / 4**k) ** 2 for k in range(24)]


def _over(name: str, sign: int, x: Term) -> Term:
    """sin(x) / x, or sinh(x) / x."""
    return near_zero(x * x, 0.25, [sign**k / math.factorial(2 * k + 1) for k in range(10)], call(name, x) / x)


slopes("exp1", z=lambda y, z: -call("exp", -z) / z)
slopes("expi", z=lambda y, z: call("exp", z) / z)
slopes("expn", x=lambda y, n, x: -where(n.equals(0), y + y / x, sp.expn(call("maximum", n - 1, 0), x)))
slopes("sici", x=lambda y, x: (_over("sin", -1, x), call("cos", x) / x))
slopes("shichi", x=lambda y, x: (_over("sinh", 1, x), call("cosh", x) / x))
slopes("spence", z=lambda y, z: where(abs(z - 1) < 0.5, -log1p_over(z - 1), call("log", z) / (1 - z)))


def _first_slope(first: Term, m: Term, rest: Term) -> Term:
    """Of the complete integral of the first kind, where `rest` is 1 - m."""
    series = [k * c for k, c in enumerate(_K_SERIES)][1:]
    return near_zero(m, 0.1, series, (sp.ellipe(m) / rest - first) / (2 * m))


def _second_slope(second: Term, m: Term) -> Term:
    series = [k * c / (1 - 2 * k) for k, c in enumerate(_K_SERIES)][1:]
    return near_zero(m, 0.1, series, (second - sp.ellipk(m)) / (2 * m))


def _incomplete_in_m(phi: Term, m: Term, is_first: bool) -> Term:
    """By Carlson's integral within a quarter turn of a multiple of pi, as Legendre's forms cancel."""
    cosine = call("cos", phi)
    sine = call("sin", phi) * call("copysign", 1, cosine)
    half_turns = call("rint", (phi - call("arctan2", sine, abs(cosine))) / math.pi)
    square = cosine * cosine + (1 - m) * sine * sine
    if is_first:
        part, whole = sp.elliprd(cosine * cosine, 1, square), _first_slope(sp.ellipk(m), m, 1 - m)
    else:
        part, whole = -sp.elliprd(cosine * cosine, square, 1), _second_slope(sp.ellipe(m), m)
    return sine * sine * sine * part / 6 + where(half_turns.equals(0), 0, 2 * half_turns * whole)


def _delta(phi: Term, m: Term) -> Term:
    return call("sqrt", call("cos", phi) ** 2 + (1 - m) * call("sin", phi) ** 2)


def _jacobi_in_m(y: tuple[Term, ...], u: Term, m: Term) -> tuple[Term, ...]:
    sn, cn, dn, phi = y
    turn = -dn * _incomplete_in_m(phi, m, True)
    return cn * turn, -sn * turn, -sn * (sn / 2 + m * cn * turn) / dn, turn


slopes("ellipk", m=lambda y, m: _first_slope(y, m, 1 - m))
slopes("ellipkm1", p=lambda y, p: -_first_slope(y, 1 - p, p))
slopes("ellipe", m=_second_slope)
slopes(
    "ellipkinc", phi=lambda y, phi, m: 1 / _delta(phi, m), m=lambda y, phi, m: _incomplete_in_m(phi, m, True)
)
slopes("ellipeinc", phi=lambda y, phi, m: _delta(phi, m), m=lambda y, phi, m: _incomplete_in_m(phi, m, False))
slopes("ellipj", u=lambda y, u, m: (y[1] * y[2], -y[0] * y[2], -m * y[0] * y[1], y[2]), m=_jacobi_in_m)


def _duplicated(term: Callable[..., Term], *arguments: Term) -> Term:
    """Carlson's algorithm for the third kind, which unlike the closed slopes is smooth where arguments meet.

    `term` takes their roots. A last argument that is the third one as well is given once.
    """
    b = arguments[0].builder

    def step(_: Value, *carries: Value) -> list[Value]:
        total, weight, *xs = (Term(b, x) for x in carries)
        roots = [call("sqrt", x) for x in xs]
        shift = roots[0] * roots[1] + roots[2] * (roots[0] + roots[1])
        return [x.value for x in (total + weight * term(*roots), weight / 4, *((x + shift) / 4 for x in xs))]

    starts = [x.value for x in (arguments[0].full(0), arguments[0].full(1), *arguments)]
    total, weight, *xs = (Term(b, x) for x in b.loop(_DUPLICATIONS, starts, step)[1:])
    mean = (xs[0] + xs[1] + xs[2] + 2 * xs[-1]) / 5
    return total + weight / (mean * call("sqrt", mean))


def _third_term(x: Term, y: Term, z: Term, p: Term) -> Term:
    product = (p + x) * (p + y) * (p + z)
    return 6 * sp.elliprc(1, 2 * p * (p * p + x * y + y * z + z * x) / product) / product


def _degenerate(x: Term, y: Term) -> Term:
    """On the negative axis it is a principal value."""
    is_cut = y.equals(real(y).cast(y.dtype)) & (real(y) < 0)
    value = sp.elliprf(where(is_cut, x - y, x), *[where(is_cut, -y, y)] * 2)
    return where(is_cut, call("sqrt", x / (x - y)) * value, value)


def _symmetric(name: str, in_last: Callable[..., Term]) -> None:
    slopes(
        name,
        x=lambda _, x, y, z: in_last(y, z, x),
        y=lambda _, x, y, z: in_last(x, z, y),
        z=lambda _, x, y, z: in_last(x, y, z),
    )


_symmetric("elliprf", lambda x, y, z: sp.elliprd(x, y, z) / -6)
_symmetric("elliprg", lambda x, y, z: (sp.elliprf(x, y, z) - z * sp.elliprd(x, y, z) / 3) / 4)
like("elliprd", lambda x, y, z: _duplicated(lambda a, b, c: 3 / (c * (c + a) * (c + b)), x, y, z))
like("elliprj", lambda x, y, z, p: _duplicated(_third_term, x, y, z, p))
like("elliprc", _degenerate)
like("agm", lambda a, b: call("sign", a) * (math.pi / 2) / sp.elliprf(0, a * a, b * b))

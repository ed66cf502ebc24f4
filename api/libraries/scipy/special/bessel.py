"""Slopes of the Bessel functions and their kin, from recurrences that have no quotient to fail at zero."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ....ir.complex.formulas import Z, real
from ....ir.terms import Term, call, where
from ....transforms.autodiff.rules.special import first_order_over
from .slopes import REAL_ONLY, Plane, like, near_zero, slopes
from .tails import FALL, integral
from .ufuncs import sp


def _recurrence(name: str, below: int, above: int) -> Callable[[Term, Term], Term]:
    """The slope from the two neighbouring orders, which have these signs."""

    def slope(v: Term, z: Term) -> Term:
        f = getattr(sp, name)
        return above * f(v + 1, z) if v.number == 0 else (below * f(v - 1, z) + above * f(v + 1, z)) / 2

    return slope


def _turned(z: Term) -> Term:
    return Z.of(z).turned.joined()


def _damped(y: Term, slope: Term, exponent: Term, rate: Term) -> Term | Plane:
    """For y = f * exp(-abs(real(exponent))), from f's slope, scaled alike, and the exponent's."""
    sign = call("sign", real(exponent))
    if y.dtype.kind != "c":
        return slope - sign * rate * y
    across, up = ((sign * part).cast(y.dtype) for part in Z.of(rate))
    return Plane(slope - across * y, _turned(slope) + up * y)


def _cylinder(name: str, below: int, above: int, scaled: Callable[..., Any] | None = None) -> None:
    slope = _recurrence(name, below, above)
    slopes(name, z=lambda y, v, z: scaled(y, slope(v, z), z) if scaled else slope(v, z))


def _by_imaginary_part(y: Term, slope: Term, z: Term) -> Term | Plane:
    return _damped(y, slope, _turned(z), _turned(z.full(1))) if z.dtype.kind == "c" else slope


for _name in ("jv", "yv", "yn", "hankel1", "hankel2"):
    _cylinder(_name, 1, -1)
_cylinder("iv", 1, 1)
_cylinder("kv", -1, -1)
_cylinder("kn", -1, -1)
_cylinder("jve", 1, -1, _by_imaginary_part)
_cylinder("yve", 1, -1, _by_imaginary_part)
_cylinder("ive", 1, 1, lambda y, slope, z: _damped(y, slope, z, z.full(1)))
_cylinder("kve", -1, -1, lambda y, slope, z: slope + y)
_cylinder("hankel1e", 1, -1, lambda y, slope, z: slope - _turned(y))
_cylinder("hankel2e", 1, -1, lambda y, slope, z: slope + _turned(y))


def _in_order(y: Term, v: Term, x: Term) -> Term:
    """kv is the integral of cosh(v * t) * exp(-x * cosh(t)), whose peak the midpoint rule covers."""
    size, c = v * call("copysign", 1, v), FALL / call("hypot", v, x)
    peak = call("arcsinh", size / x)
    start = call("maximum", 0, peak - c - call("sqrt", 2 * c))
    span = peak + 2 * call("arcsinh", call("sqrt", c / 2)) - start
    grid = [call("stop_gradient", term) for term in (start, span, peak)]

    def weight(node: Term, start: Term, span: Term, peak: Term, size: Term, x: Term) -> Term:
        t = start + node * span
        fall = 2 * x * call("sinh", (t + peak) / 2) * call("sinh", (t - peak) / 2) - size * (t - peak)
        return call("exp", -fall) * (1 + call("exp", -2 * size * t))

    def moment(node: Term, v: Term, start: Term, span: Term, *rest: Term) -> Term:
        t = start + node * span
        return t * call("tanh", v * t) * weight(node, start, span, *rest)

    rule = (np.arange(128) + 0.5) / 128, np.ones(128)
    mean = integral(moment, *rule, v, *grid, size, x) / integral(weight, *rule, *grid, size, x)
    return where(y.equals(0), 0, y * mean)


slopes("kv kve", v=_in_order)
REAL_ONLY.update([("kv", 0), ("kve", 0)])
slopes("j0", x=lambda y, x: -sp.j1(x))
slopes("j1", x=lambda y, x: sp.j0(x) - first_order_over(y, x, -1))
slopes("y0", x=lambda y, x: -sp.y1(x))
slopes("y1", x=lambda y, x: sp.y0(x) - y / x)
slopes("k0", x=lambda y, x: -sp.k1(x))
slopes("k1", x=lambda y, x: -sp.k0(x) - y / x)
slopes("k0e", x=lambda y, x: y - sp.k1e(x))
slopes("k1e", x=lambda y, x: y - sp.k0e(x) - y / x)
slopes("itj0y0", x=lambda y, x: (sp.j0(x), sp.y0(x)))
slopes("iti0k0", x=lambda y, x: (sp.i0(x), sp.k0(x)))


def _spherical(name: str, below: int, above: int) -> None:
    def slope(n: Term, z: Term) -> Term:
        f, order = getattr(sp, name), n.cast(z.dtype)
        lower = where(n.equals(0), 0, order * f(call("maximum", n - 1, 0), z))
        return (below * lower + above * (order + 1) * f(n + 1, z)) / (2 * order + 1)

    slopes(name, z=lambda y, n, z: slope(n, z))
    like(f"{name}_d", slope, only="z")


_spherical("_spherical_jn", 1, -1)
_spherical("_spherical_yn", 1, -1)
_spherical("_spherical_in", 1, 1)
_spherical("_spherical_kn", -1, -1)


def _struve(name: str, sign: int) -> None:
    def slope(y: Term, v: Term, x: Term) -> Term:
        """Order -1 is a constant apart from order 1, whose neighbours are finite at 0."""
        f, order = getattr(sp, name), where(v.equals(-1), 1, v)
        power = (x / 2) ** order * sp.rgamma(order + 1.5) / math.sqrt(math.pi)
        return (f(order - 1, x) + sign * f(order + 1, x) + power) * where(v.equals(-1), v.full(sign / 2), 0.5)

    slopes(name, x=slope)
    slopes(f"it{name}0", x=lambda y, x: getattr(sp, name)(0, x))


_struve("struve", -1)
_struve("modstruve", 1)


def _airy(y: tuple[Term, ...], z: Term) -> tuple[Term, ...]:
    return y[1], z * y[0], y[3], z * y[2]


def _scaled_airy(y: tuple[Term, ...], z: Term) -> tuple[Term | Plane, ...]:
    root, plain = call("sqrt", z), _airy(y, z)
    if z.dtype.kind != "c":  # on the left the exponent has no real part
        root = where(z > 0, root, 0)
    grown = (plain[k] + root * y[k] for k in (0, 1))
    return (*grown, *(_damped(y[k], plain[k], z * root, root) for k in (2, 3)))


slopes("airy", z=_airy)
slopes("airye", z=_scaled_airy)
slopes("itairy", x=lambda y, x: (*sp.airy(x)[::2], *sp.airy(-x)[::2]))


def _kelvin(x: Term) -> tuple[Term, ...]:
    pairs = ("ber", "bei"), ("ker", "kei"), ("berp", "beip"), ("kerp", "keip")
    return tuple(Z(*(getattr(sp, name)(x) for name in pair)).joined() for pair in pairs)


slopes("ber", x=lambda y, x: sp.berp(x))
slopes("bei", x=lambda y, x: sp.beip(x))
slopes("ker", x=lambda y, x: sp.kerp(x))
slopes("kei", x=lambda y, x: sp.keip(x))
slopes("berp", x=lambda y, x: -sp.bei(x) - near_zero(x * x, 1e-4, [0, -1 / 16, 0, 1 / 18432], y / x))
slopes("beip", x=lambda y, x: sp.ber(x) - near_zero(x * x, 1e-4, [1 / 2, 0, -1 / 384], y / x))
slopes("kerp", x=lambda y, x: -sp.kei(x) - y / x)
slopes("keip", x=lambda y, x: sp.ker(x) - y / x)
like("kelvin", _kelvin)

slopes("pbdv pbvv", x=lambda y, v, x: (y[1], (x * x / 4 - v - 0.5) * y[0]))
slopes("pbwa", x=lambda y, a, x: (y[1], (a - x * x / 4) * y[0]))
slopes("wright_bessel", x=lambda y, a, b, x: sp.wright_bessel(a, a + b, x))
slopes("log_wright_bessel", x=lambda y, a, b, x: call("exp", sp.log_wright_bessel(a, a + b, x) - y))

"""The elementwise primitives on complex numbers, in real arithmetic.

Real data often lie exactly on an axis, so a formula must be smooth there: it may select between two smooth
branches, but takes no `abs` of a part. Where the value needs more care, a `surrogate` has the slopes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..terms import Term, call, where
from .ops import FromParts, Part

_MOST_MULTIPLIED = 100  # NumPy too takes smaller whole powers by multiplying


class Z(NamedTuple):
    re: Term
    im: Term

    @staticmethod
    def of(z: Term) -> Z:
        return Z(*(Term(z.builder, z.builder.one(Part(k), z.value)) for k in (False, True)))

    def joined(self) -> Term:
        return Term(self.re.builder, self.re.builder.one(FromParts(), self.re.value, self.im.value))

    def map(self, function: Callable[[Term], Term]) -> Z:
        return Z(function(self.re), function(self.im))

    def full(self, number: complex) -> Z:
        return Z(self.re.full(number.real), self.re.full(number.imag))

    @property
    def conjugate(self) -> Z:
        return Z(self.re, -self.im)

    @property
    def turned(self) -> Z:
        """Times i, with the signs of zeros."""
        return Z(-self.im, self.re)

    @property
    def turned_back(self) -> Z:
        return Z(self.im, -self.re)


def _each(name: str) -> Callable[..., Z]:
    return lambda *zs: Z(*(call(name, *parts) for parts in zip(*zs)))


def chosen(condition: Term, a: Z, b: Z) -> Z:
    return Z(where(condition, a.re, b.re), where(condition, a.im, b.im))


def _fixed(x: Term) -> Term:
    return call("stop_gradient", x)


def _sign(x: Term) -> Term:
    return call("copysign", 1, _fixed(x))


def _largest_part(z: Z) -> Term:
    return call("maximum", abs(_fixed(z.re)), abs(_fixed(z.im)))


def multiply(a: Z, b: Z) -> Z:
    return Z(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)


def _divide(a: Z, b: Z) -> Z:
    """Smith's method, as in NumPy. The slopes are those of the plain formula, scaled into range."""
    (p, q), (c, d) = a.map(_fixed), b.map(_fixed)
    is_flat = abs(c) >= abs(d)
    large, small = where(is_flat, c, d), where(is_flat, d, c)
    is_zero = large.equals(0)
    ratio = where(is_zero, 0, small / large)
    scale = 1 / where(is_zero, 0, large + small * ratio)
    value = chosen(is_flat, Z(p + q * ratio, q - p * ratio), Z(p * ratio + q, q * ratio - p))
    near_one = b.map(lambda x: x * scale)
    weight = scale / (near_one.re * near_one.re + near_one.im * near_one.im)
    smooth = multiply(a, near_one.conjugate.map(lambda x: x * weight))
    return _each("surrogate")(value.map(lambda x: x * scale), smooth)


def _equal(a: Z, b: Z) -> Term:
    return a.re.equals(b.re) & a.im.equals(b.im)


def _ordered(name: str) -> Callable[[Z, Z], Term]:
    """NumPy compares the real parts first."""

    def compare(a: Z, b: Z) -> Term:
        are_numbers = a.im.equals(a.im) & b.im.equals(b.im)
        return ((a.re < b.re) & are_numbers) | (a.re.equals(b.re) & call(name, a.im, b.im))

    return compare


def _absolute(z: Z) -> Term:
    return call("hypot", *z)


def _direction(z: Z) -> Z:
    size = _absolute(z)
    are_infinite = [abs(part).equals(math.inf) for part in z]
    plain = z.map(lambda x: where(size.equals(0), 0, x / size))
    along = Z(*(where(is_infinite, _sign(x), 0) for is_infinite, x in zip(are_infinite, z)))
    return chosen(call("not_equal", *are_infinite), along, plain)


def _sqrt(z: Z) -> Z:
    info, size = np.finfo(z.re.dtype), _largest_part(z)
    tiny = where(size < float(info.tiny) * 2.0**60, size.full(2.0**30), 1)
    scale = where(size > float(info.max) / 8, 0.5, tiny)  # its square keeps what follows in range
    x, y = z.map(lambda part: part * scale * scale)
    is_left, is_infinite = x < 0, abs(z.im).equals(math.inf)
    larger = where(is_infinite, math.inf, call("sqrt", 0.5 * (where(is_left, -x, x) + call("hypot", x, y))))
    larger = larger / scale
    smaller = z.im / where(is_infinite | larger.equals(0), 1, 2 * larger)
    return chosen(is_left, Z(smaller * _sign(y), larger * _sign(y)), Z(larger, smaller))


def _times(growing: Term, wave: Term) -> Term:
    """A product that is zero on an axis even where the first factor has overflowed."""
    exact = where(wave.equals(0), wave * _sign(growing), growing * wave)
    return call("surrogate", exact, growing * wave)


def _if_it_matters(x: Term, is_moot: Term) -> Term:
    """One part, or 0 if it is not finite and the other is so far out that it decides the result alone."""
    return where(is_moot & ~(abs(x) < math.inf), 0, x)


def _exp(z: Z) -> Z:
    z = Z(z.re, _if_it_matters(z.im, z.re.equals(-math.inf)))
    size = call("exp", z.re)
    return Z(size * call("cos", z.im), _times(size, call("sin", z.im)))


def _expm1(z: Z) -> Z:
    half = call("sin", 0.5 * z.im)
    return Z(call("expm1", z.re) * call("cos", z.im) - 2 * half * half, _exp(z).im)


def _log(z: Z) -> Z:
    """Near the unit circle, rounding the modulus would lose the logarithm's digits."""
    size, large = _absolute(z), _largest_part(z)
    small = call("minimum", *z.map(_fixed).map(abs))
    near = 0.5 * call("log1p", (large - 1) * (large + 1) + small * small)
    plain = call("log", size)
    value = where((size > 0.75) & (size < 1.5), near, plain)
    return Z(call("surrogate", value, plain), call("arctan2", z.im, z.re))


def _log1p(z: Z) -> Z:
    shifted = Z(z.re + 1, z.im)
    return Z(call("log", _absolute(shifted)), call("arctan2", shifted.im, shifted.re))


def _whole_power(z: Z, n: int) -> Z:
    if n < 0:
        return _divide(z.full(1), _whole_power(z, -n))
    if n < 2:
        return z if n else z.full(1)
    half = _whole_power(z, n // 2)
    return multiply(multiply(half, half), z) if n % 2 else multiply(half, half)


def _power(z: Z, exponent: Z) -> Z:
    n = exponent.re.number if exponent.im.number == 0 else None
    if n is not None and abs(n) < _MOST_MULTIPLIED and n == int(n):
        return _whole_power(z, int(n))
    if n == 0.5:
        return _sqrt(z)
    of_zero = chosen(exponent.re > 0, z.full(0), z.full(complex(math.nan, math.nan)))
    for whole in range(3):  # these have slopes there
        of_zero = chosen(_equal(exponent, z.full(whole)), _whole_power(z, whole), of_zero)
    is_zero = _equal(z, z.full(0))
    is_moot = is_zero | (_equal(exponent, z.full(0)) & ~(_largest_part(z) < math.inf))
    return chosen(is_zero, of_zero, _exp(multiply(exponent, _log(chosen(is_moot, z.full(1), z)))))


def _sinh(z: Z) -> Z:
    return Z(call("sinh", z.re) * call("cos", z.im), _times(call("cosh", z.re), call("sin", z.im)))


def _cosh(z: Z) -> Z:
    return Z(call("cosh", z.re) * call("cos", z.im), _times(call("sinh", z.re), call("sin", z.im)))


def _tanh(z: Z) -> Z:
    z = Z(z.re, _if_it_matters(z.im, abs(z.re).equals(math.inf)))
    t, c, s = call("tanh", z.re), call("cos", z.im), call("sin", z.im)
    divisor = c * c + t * t * s * s
    return Z(t / divisor, s * c * call("sech2", z.re) / divisor)


# The inverse functions follow Kahan, "Branch cuts for complex elementary functions" (1987).


def _roots(z: Z) -> tuple[Z, Z]:
    return _sqrt(Z(1 - z.re, -z.im)), _sqrt(Z(1 + z.re, z.im))


def _arcsin(z: Z) -> Z:
    a, b = _roots(z)
    return Z(call("arctan2", z.re, multiply(a, b).re), call("arcsinh", multiply(a.conjugate, b).im))


def _arccos(z: Z) -> Z:
    a, b = _roots(z)
    return Z(2 * call("arctan2", a.re, b.re), call("arcsinh", multiply(b.conjugate, a).im))


def _arccosh(z: Z) -> Z:
    a, b = _sqrt(Z(z.re - 1, z.im)), _sqrt(Z(z.re + 1, z.im))
    return Z(call("arcsinh", multiply(a.conjugate, b).re), 2 * call("arctan2", a.im, b.re))


_NEAR, _FAR = 2.0**-40, 2.0**126  # to a pole, and as good as infinite for an angle


def arctanh(z: Z) -> Z:
    """It is odd, and only the right half has no cancellation."""
    z = Z(_if_it_matters(z.re, abs(z.im).equals(math.inf)), z.im)
    z = z.map(lambda part: where(abs(part).equals(math.inf), _sign(part) * _FAR, part))
    sign, scale = _sign(z.re), 1 / call("maximum", _largest_part(z), 1)
    x, y = z.re * sign, z.im
    gap = _absolute(Z(1 - x, y))
    square = ((1 - x) * scale) * ((1 + x) * scale) - (y * scale) * (y * scale)
    angle = call("arctan2", 2 * (y * scale) * scale, square)
    wide, narrow = call("maximum", gap, _NEAR), call("minimum", gap, _NEAR)  # its square could underflow
    size = call("log1p", 4 * (x / wide) / wide) - 2 * call("log", narrow / _NEAR)
    return Z(0.25 * sign * size, 0.5 * angle)


def _extreme(beats: Callable[[Z, Z], Term]) -> Callable[[Z, Z], Z]:
    return lambda a, b: chosen(beats(a, b) | ~_equal(a, a), a, b)


FORMULAS: dict[str, Callable[..., Any]] = {
    **{name: _each(name) for name in ("add", "subtract", "negative", "rint", "stop_gradient", "surrogate")},
    "multiply": multiply,
    "divide": _divide,
    "power": _power,
    "equal": _equal,
    "not_equal": lambda a, b: ~_equal(a, b),
    "less": _ordered("less"),
    "less_equal": _ordered("less_equal"),
    "maximum": _extreme(lambda a, b: _ordered("less_equal")(b, a)),
    "minimum": _extreme(_ordered("less_equal")),
    "absolute": _absolute,
    "sign": _direction,
    "sqrt": _sqrt,
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "log2": lambda z: _log(z).map(lambda x: x * math.log2(math.e)),
    "log10": lambda z: _log(z).map(lambda x: x * math.log10(math.e)),
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": lambda z: _sinh(z.turned).turned_back,
    "cos": lambda z: _cosh(z.turned),
    "tan": lambda z: _tanh(z.turned).turned_back,
    "arcsin": _arcsin,
    "arccos": _arccos,
    "arcsinh": lambda z: _arcsin(z.turned_back).turned,
    "arccosh": _arccosh,
    "arctanh": arctanh,
}


def conjugate(z: Term) -> Term:
    """Of a real or a complex term, as are those that follow."""
    return Z.of(z).conjugate.joined() if z.value.type.is_complex else z


def real(z: Term) -> Term:
    return Z.of(z).re if z.value.type.is_complex else z


def by_parts(z: Term, function: Callable[[Term], Term]) -> Term:
    return Z.of(z).map(function).joined() if z.value.type.is_complex else function(z)

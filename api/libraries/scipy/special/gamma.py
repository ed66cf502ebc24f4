"""Slopes of the gamma function's relatives, and of the zeta functions."""

from __future__ import annotations

import math

from ....ir.complex.formulas import real
from ....ir.terms import Term, call, where
from ....transforms.autodiff.rules.special import BERNOULLI, digamma_rise, trigamma
from .slopes import REAL_ONLY, like, slopes
from .ufuncs import sp

_SUMMED = 12  # terms of a zeta function, after which the Euler-Maclaurin formula has converged


def _sin_pi(x: Term) -> Term:
    return call("sin", math.pi * x)


def _complex_trigamma(y: Term, z: Term) -> Term:
    is_left = real(z) < 0
    right = trigamma(where(is_left, 1 - z, z))
    cosecant = math.pi / _sin_pi(z)
    return where(is_left, where(abs(z - real(z).cast(z.dtype)) < 100, cosecant * cosecant, 0) - right, right)


def _reciprocal_slope(y: Term, x: Term) -> Term:
    """On the left it is reflected, as the poles of digamma meet the zeros there."""
    is_left = real(x) < 0.5
    psi = sp.psi(where(is_left, 1 - x, x))
    return where(is_left, sp.gamma(1 - x) * call("cos", math.pi * x), 0) - y * psi


slopes("gamma", z=lambda y, z: y * sp.psi(z))
slopes("loggamma", z=lambda y, z: sp.psi(z))
slopes("psi", z=_complex_trigamma)
slopes("rgamma", x=_reciprocal_slope)
slopes("gammasgn", x=lambda y, x: x.full(0))
slopes("beta", a=lambda y, a, b: -y * digamma_rise(a, b), b=lambda y, a, b: -y * digamma_rise(b, a))


def _binomial(n: Term, k: Term) -> Term:
    """Beyond 0 <= k <= n it is reflected, since it passes through zero there."""
    low = call("minimum", k, n - k)
    is_inside, high = low > -0.5, n - low
    beta = sp.beta(where(is_inside, k, n) + 1, where(is_inside, n - k + 1, high - n))
    return where(is_inside, 1 / beta / (n + 1), _sin_pi(high - n) / math.pi * beta)


def _rising_in_z(y: Term, z: Term, m: Term) -> Term:
    """At a pole of gamma(z) the product has a zero, unless gamma(z + m) has a pole too."""
    is_pole = (z <= 0) & z.equals(call("rint", z))
    rise = digamma_rise(where(is_pole, 1 - z - m, z), m)
    through_zero = sp.gamma(z + m) * sp.gamma(1 - z) * call("cos", math.pi * z)
    through_zero = through_zero + y * (sp.psi(z + m) - sp.psi(1 - z))
    cancel = (z + m <= 0) & m.equals(call("rint", m))
    return where(is_pole, where(cancel, -y * rise, through_zero), y * rise)


like("binom", _binomial)
slopes("poch", z=_rising_in_z, m=lambda y, z, m: y * sp.psi(z + m))


def _hurwitz(x: Term, q: Term) -> Term:
    end = q + _SUMMED
    rest, term = end / (x - 1) + 0.5, x / end
    for k, number in enumerate(BERNOULLI, 1):
        rest = rest + term * (number / math.factorial(2 * k))
        term = term * (x + (2 * k - 1)) / end * (x + 2 * k) / end
    powers = [call("exp", -x * call("log", q + k)) for k in range(_SUMMED + 1)]
    return sum(powers[:-1], rest * powers[-1])


def _riemann(x: Term) -> Term:
    is_left = real(x) < -0.5
    right = _hurwitz(where(is_left, 1 - x, x), x.full(1))
    size = call("exp", x * math.log(math.tau) + sp.gammaln(1 - x))
    return where(is_left, size * _sin_pi(x / 2) / math.pi * right, right)


like("_zeta", _hurwitz, only="x")
slopes("_zeta", q=lambda y, x, q: -x * sp._zeta(x + 1, q))
like("_riemann_zeta zetac", _riemann)
REAL_ONLY.update([("_zeta", 0), ("_riemann_zeta", 0)])  # the terms needed grow with the imaginary part

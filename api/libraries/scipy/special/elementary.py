"""Slopes of the ufuncs that are close to elementary functions, and of the error function's family."""

from __future__ import annotations

import math

from ....ir.complex.formulas import Z, real
from ....ir.terms import Term, call, where
from ....transforms.autodiff.rules.special import horner
from .slopes import like, near_zero, slopes
from .ufuncs import sp

_DEGREE = math.pi / 180
_ERF_RATE = 2 / math.sqrt(math.pi)
_FAR = 10  # from where the error function's asymptotic series has converged


def log1p_over(x: Term) -> Term:
    return near_zero(x, 0.1, [(-1) ** k / (k + 1) for k in range(20)], call("log1p", x) / x)


def _exprel_slope(x: Term) -> Term:
    series = [(k + 1) / math.factorial(k + 2) for k in range(18)]
    return near_zero(x, 0.5, series, (call("exp", x) - call("expm1", x) / x) / x)


def _boxcox_in_lambda(y: Term, log: Term, lmbda: Term) -> Term:
    return where(log.equals(-math.inf), -y / lmbda, log * log * _exprel_slope(lmbda * log))


def _pseudo_huber_in_delta(y: Term, delta: Term, r: Term) -> Term:
    length = call("hypot", delta, r)
    excess = r * (r / (length + delta))
    return where(length.equals(0), 0, excess * (excess / length))


like("log1p", lambda x: call("log1p", x))
like("expm1", lambda x: call("exp", x))
like("xlogy", lambda x, y: where(x.equals(0) & y.equals(0), 0, x * call("log", y)))
like("xlog1py", lambda x, y: where(x.equals(0) & y.equals(-1), 0, x * call("log1p", y)))
like("powm1", lambda x, y: x**y)
like("cosm1", lambda x: call("cos", x))
like("radian", lambda d, m, s: (d + m / 60 + s / 3600) * _DEGREE)
slopes("round", x=lambda y, x: x.full(0))
slopes("exp2", x=lambda y, x: y * math.log(2))
slopes("exp10", x=lambda y, x: y * math.log(10))
slopes("exprel", x=lambda y, x: _exprel_slope(x))
slopes("sindg", x=lambda y, x: sp.cosdg(x) * _DEGREE)
slopes("cosdg", x=lambda y, x: sp.sindg(x) * -_DEGREE)
slopes("tandg", x=lambda y, x: (1 + y * y) * _DEGREE)
slopes("cotdg", x=lambda y, x: (1 + y * y) * -_DEGREE)
slopes(
    "kl_div",
    x=lambda _, x, y: call("log", x) - call("log", y),
    y=lambda _, x, y: where(x.equals(0) & y.equals(0), 1, (y - x) / y),
)
slopes(
    "pseudo_huber", delta=_pseudo_huber_in_delta, r=lambda y, delta, r: delta * call("direction", r, delta)
)
slopes(
    "boxcox",
    x=lambda y, x, lmbda: x ** (lmbda - 1),
    lmbda=lambda y, x, lmbda: _boxcox_in_lambda(y, call("log", x), lmbda),
)
slopes(
    "boxcox1p",
    x=lambda y, x, lmbda: (1 + x) ** (lmbda - 1),
    lmbda=lambda y, x, lmbda: _boxcox_in_lambda(y, call("log1p", x), lmbda),
)
like("inv_boxcox inv_boxcox1p", lambda y, lmbda: call("exp", y * log1p_over(lmbda * y)))
slopes("_lambertw", z=lambda w, z, k, tol: call("exp", -w) / (1 + w), tol=lambda w, z, k, tol: w.full(0))
slopes("wrightomega", z=lambda w, z: w / (1 + w))


def _asymptotic(u: Term) -> Term:
    """u + 3 u**2 + 15 u**3 + ..., which is what is left when the slopes below have cancelled."""
    return u * horner(u, [math.prod(range(1, 2 * k, 2)) for k in range(1, 17)])


def _erfcx_slope(y: Term, z: Term) -> Term:
    is_far = (abs(z) > _FAR) & (real(z) >= 0)
    return where(is_far, _ERF_RATE * _asymptotic(-0.5 / z / z), 2 * z * y - _ERF_RATE)


def _dawson_slope(y: Term, z: Term) -> Term:
    return where(real(z * z) > _FAR**2, -_asymptotic(0.5 / z / z), 1 - 2 * z * y)


def _voigt(x: Term, sigma: Term, gamma: Term) -> Term:
    """Far from the core it is a series about Cauchy's profile, which holds at sigma = 0 too."""
    z, width = Z(x, gamma).joined(), math.sqrt(2) * sigma
    ratio = sigma.cast(z.dtype) / z
    near = real(sp.wofz(Z(x / width, gamma / width).joined())) / (math.sqrt(math.pi) * width)
    far = -Z.of((1 + _asymptotic(ratio * ratio)) / z).im / math.pi
    bell = call("exp", -(x / width) * (x / width)) / (math.sqrt(math.pi) * width)  # the series misses it
    return where(abs(z) > _FAR * width, far + where(gamma.equals(0) & (sigma > 0), bell, 0), near)


slopes("erf", z=lambda y, z: _ERF_RATE * call("exp", -z * z))
slopes("erfc", z=lambda y, z: -_ERF_RATE * call("exp", -z * z))
slopes("erfi", z=lambda y, z: _ERF_RATE * call("exp", z * z))
slopes("ndtr", z=lambda y, z: call("exp", -0.5 * z * z) / math.sqrt(math.tau))
slopes("log_ndtr", z=lambda y, z: math.sqrt(2 / math.pi) / sp.erfcx(z * -math.sqrt(0.5)))
slopes("erfcx", z=_erfcx_slope)
slopes("wofz", z=lambda y, z: Z.of(_erfcx_slope(y, Z.of(z).turned_back.joined())).turned_back.joined())
slopes("dawsn", z=_dawson_slope)
like("voigt_profile", _voigt)
slopes("fresnel", z=lambda y, z: (call("sin", math.pi / 2 * z * z), call("cos", math.pi / 2 * z * z)))

"""The continuous families whose support is the whole line, or is so for some shape."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from .families import (
    EXPONENTIAL,
    GAMMA,
    LOGISTIC,
    NORMAL,
    Formula,
    Tails,
    family,
    from_cumulants,
    integrated_moment,
    swapped,
    symmetric,
    via,
)
from .formulas import (
    EULER,
    LOG_2,
    LOG_2PI,
    LOG_PI,
    expm1_over,
    gamma_entropy,
    gamma_ratio,
    log1p_over,
    log_normal,
    magnitude,
    t_constant,
    t_decay,
    t_entropy,
)


def _entropy_near_zero(log_density: Formula) -> Formula:
    """By the trapezoid rule in arcsinh(x), for a density whose only sharp feature is at 0."""

    def entropy(shape: Any) -> Any:
        u = np.arange(-600, 601) / 24
        logarithm = log_density(1e-4 * np.sinh(u), shape[..., None])
        return -1e-4 / 24 * np.sum(np.cosh(u) * np.exp(logarithm) * logarithm, -1)

    return entropy


def _cauchy_ppf(q: Any) -> Any:
    outer = np.sign(q - 0.5) / np.tan(np.pi * np.minimum(q, 1 - q))
    return np.where(abs(q - 0.5) < 0.25, np.tan(np.pi * (q - 0.5)), outer)


def _log_logistic(x: Any) -> Any:
    return -magnitude(x) - 2 * np.log1p(np.exp(-magnitude(x)))


def _t_stats(df: Any) -> Any:
    variance = np.where(df > 2, 1 + 2 / (df - 2), np.where(df > 1, np.inf, np.nan))
    kurtosis = np.where(df > 4, 6 / (df - 4), np.where(df > 2, np.inf, np.nan))
    return np.where(df > 1, 0.0, np.inf), variance, np.where(df > 3, 0.0, np.nan), kurtosis


family("norm", log_normal, NORMAL)
family("logistic", _log_logistic, LOGISTIC)
family(
    "t",
    lambda x, df: t_constant(df, 1) - t_decay(x * x, df, 1),
    symmetric(lambda x, df: special.stdtr(df, x), lambda q, df: special.stdtrit(df, q)),
    stats=_t_stats,
    entropy=lambda df: t_entropy(df, 1),
)
family(
    "cauchy",
    lambda x: -LOG_PI - 2 * np.log(np.hypot(1, x)),
    symmetric(lambda x: np.arctan2(1, -x) / np.pi, _cauchy_ppf),
)
family(
    "hypsecant",
    lambda x: LOG_2 - LOG_PI - np.logaddexp(x, -x),
    symmetric(lambda x: 2 / np.pi * np.arctan(np.exp(x)), lambda q: np.log(np.tan(np.pi / 2 * q))),
)
family(
    "johnsonsu",
    lambda x, a, b: np.log(b) - np.log(np.hypot(1, x)) + log_normal(a + b * np.arcsinh(x)),
    via(NORMAL, lambda x, a, b: a + b * np.arcsinh(x), lambda y, a, b: np.sinh((y - a) / b)),
    valid=lambda a, b: b > 0,
    moment=lambda n, a, b: sum(
        (-1) ** k * special.comb(n, k) * np.exp(((n - 2 * k) / b) ** 2 / 2 - (n - 2 * k) * a / b) / 2**n
        for k in range(n + 1)
    ),
    integrated=True,
)


# Exponential tails on both sides


def _laplace_cdf(x: Any, kappa: Any) -> Any:
    left = kappa**2 / (1 + kappa**2)
    decay = np.exp(np.where(x < 0, x / kappa, -x * kappa))
    return np.where(x < 0, left * decay, 1 - decay / (1 + kappa**2))


def _laplace_ppf(q: Any, kappa: Any) -> Any:
    left = kappa**2 / (1 + kappa**2)
    return np.where(q < left, kappa * np.log(q / left), -np.log((1 - q) * (1 + kappa**2)) / kappa)


def _laplace_stats(kappa: Any) -> Any:
    right, left = 1 / kappa, kappa  # the means of the two exponentials whose difference it is
    variance = right**2 + left**2
    return right - left, variance, 2 * (right**3 - left**3) / variance**1.5, 6 - 12 / variance**2


def _gennorm_cdf(x: Any, beta: Any) -> Any:
    """At the centre, the power's slope of 0 would meet the gamma density's pole."""
    outer = special.gammaincc(1 / beta, np.where(x == 0, 1, abs(x)) ** beta) / 2
    return np.where(x == 0, 0.5 + x * _gennorm_peak(beta), np.where(x < 0, outer, 1 - outer))


def _gennorm_ppf(q: Any, beta: Any) -> Any:
    outer = special.gammainccinv(1 / beta, np.where(q == 0.5, 0.5, 2 * np.minimum(q, 1 - q))) ** (1 / beta)
    return np.where(q == 0.5, (q - 0.5) / _gennorm_peak(beta), np.sign(q - 0.5) * outer)


def _gennorm_peak(beta: Any) -> Any:
    return 0.5 / special.gamma(1 + 1 / beta)


family(
    "laplace",
    lambda x: -abs(x) - LOG_2,
    symmetric(lambda x: _laplace_cdf(x, 1.0), lambda q: _laplace_ppf(q, 1.0)),
)
family(
    "laplace_asymmetric",
    lambda x, kappa: x * np.where(x < 0, 1 / kappa, -kappa) - np.log(kappa + 1 / kappa),
    Tails(
        _laplace_cdf,
        lambda x, kappa: _laplace_cdf(-x, 1 / kappa),
        _laplace_ppf,
        lambda q, kappa: -_laplace_ppf(q, 1 / kappa),
    ),
    stats=_laplace_stats,
    entropy=lambda kappa: 1 + np.log(kappa + 1 / kappa),
)
family(
    "gennorm",
    lambda x, beta: -LOG_2 - special.gammaln(1 + 1 / beta) - magnitude(x) ** beta,
    symmetric(_gennorm_cdf, _gennorm_ppf),
    moment=lambda n, beta: np.zeros_like(beta) if n % 2 else gamma_ratio(1 / beta, n / beta),
    entropy=lambda beta: 1 / beta + LOG_2 + special.gammaln(1 + 1 / beta),
)


# Extreme values, and logarithms of positive variables


def _log_genextreme(x: Any, c: Any) -> Any:
    is_end = c * x == 1
    t = log1p_over(c, -np.where(is_end, 0, x))
    return np.where(is_end, np.where(c == 1, 0.0, -np.inf), (1 - c) * t - np.exp(t))


_GENEXTREME = via(
    swapped(EXPONENTIAL), lambda x, c: np.exp(log1p_over(c, -x)), lambda y, c: -expm1_over(c, np.log(y))
)


def _genextreme_moment(n: int, c: Any) -> Any:
    """The closed form cancels near the Gumbel distribution."""
    is_near = abs(c) * n < 0.5
    far = np.where(is_near, 1.0, c)
    exact = sum((-1) ** k * special.comb(n, k) * special.gamma(1 + k * far) for k in range(n + 1)) / far**n
    near = integrated_moment(_GENEXTREME, n, np.where(is_near, c, 0.0))
    return np.where(is_near, near, np.where(c * n > -1, exact, np.nan if n < 5 else np.inf))


family(
    "gumbel_r",
    lambda x: -x - np.exp(-x),
    via(swapped(EXPONENTIAL), lambda x: np.exp(-x), lambda y: -np.log(y)),
)
family("gumbel_l", lambda x: x - np.exp(x), via(EXPONENTIAL, np.exp, np.log))
family(
    "genextreme",
    _log_genextreme,
    _GENEXTREME,
    support=lambda c: (np.where(c < 0, 1 / c, -np.inf), np.where(c > 0, 1 / c, np.inf)),
    valid=np.isfinite,
    moment=_genextreme_moment,
    entropy=lambda c: 1 + EULER * (1 - c),
)
family(
    "genlogistic",
    lambda x, c: np.log(c) + c * special.log_expit(x) + special.log_expit(-x),
    via(swapped(EXPONENTIAL), lambda x, c: -c * special.log_expit(x), lambda y, c: -np.log(np.expm1(y / c))),
    stats=lambda c: from_cumulants(
        *[special.polygamma(k, c) - (-1) ** k * special.polygamma(k, 1.0) for k in range(4)]
    ),
    entropy=lambda c: 1 + EULER + special.digamma(c + 1) - np.log(c),
)
family(
    "loggamma",
    lambda x, c: c * x - np.exp(x) - special.gammaln(c),
    stats=lambda c: from_cumulants(*[special.polygamma(k, c) for k in range(4)]),
    entropy=lambda c: gamma_entropy(c) - special.digamma(c),
    tails=via(GAMMA, lambda x, c: np.exp(x), lambda y, c: np.log(y), lambda c: (c,)),
)
family(
    "moyal",
    lambda x: -(x + np.exp(-x) + LOG_2PI) / 2,
    via(swapped(GAMMA), lambda x: np.exp(-x) / 2, lambda y: -np.log(2 * y), lambda: (0.5,)),
)


# Skewed and wrapped relatives of the normal distribution


def _log_skewnorm(x: Any, a: Any) -> Any:
    return LOG_2 + log_normal(x) + special.log_ndtr(a * np.where(np.isinf(x), 0, x))


def _skewnorm_stats(a: Any) -> Any:
    mean = np.sqrt(2 / np.pi) * a / np.hypot(1, a)
    return from_cumulants(mean, 1 - mean**2, (2 - np.pi / 2) * mean**3, 2 * (np.pi - 3) * mean**4)


def _log_exponnorm(x: Any, k: Any) -> Any:
    return (0.5 / k - x) / k + special.log_ndtr(x - 1 / k) - np.log(k)


def _log_norminvgauss(x: Any, a: Any, b: Any) -> Any:
    r = np.hypot(1, x)
    return np.log(a / np.pi * special.k1e(a * r) / r) + b * x - a * r + np.sqrt(a * a - b * b)


def _norminvgauss_stats(a: Any, b: Any) -> Any:
    g = np.sqrt(a * a - b * b)
    return b / g, a * a / g**3, 3 * b / (a * np.sqrt(g)), 3 * (1 + 4 * (b / a) ** 2) / g


family(
    "skewnorm",
    _log_skewnorm,
    valid=np.isfinite,
    stats=_skewnorm_stats,
    entropy=_entropy_near_zero(_log_skewnorm),
    cdf_slopes=(lambda x, a: -np.exp(-x * x * (1 + a * a) / 2) / (np.pi * (1 + a * a)),),
)
family(
    "exponnorm",
    _log_exponnorm,
    Tails(
        lambda x, k: special.ndtr(x) - k * np.exp(_log_exponnorm(x, k)),
        lambda x, k: special.ndtr(-x) + k * np.exp(_log_exponnorm(x, k)),
    ),
    stats=lambda k: from_cumulants(k, 1 + k * k, 2 * k**3, 6 * k**4),
    entropy=_entropy_near_zero(_log_exponnorm),
)
family(
    "norminvgauss", _log_norminvgauss, is_open=True, valid=lambda a, b: abs(b) < a, stats=_norminvgauss_stats
)
family(
    "vonmises vonmises_line",
    lambda x, kappa: -2 * kappa * np.sin(x / 2) ** 2 - LOG_2PI - np.log(special.i0e(kappa)),
    valid=lambda kappa: kappa >= 0,
    entropy=lambda k: LOG_2PI + np.log(special.i0e(k)) + k * (1 - special.i1e(k) / special.i0e(k)),
)

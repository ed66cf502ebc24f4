"""The continuous families on an interval."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from .families import EXPONENTIAL, NORMAL, Tails, expectation, family, from_moments, swapped, via
from .formulas import LOG_2, LOG_PI, NORMAL_ENTROPY, gamma_entropy, log_normal

_UNIFORM = Tails(lambda x: x, lambda x: 1 - x, lambda q: q, lambda q: 1 - q)


def _beta_stats(a: Any, b: Any) -> Any:
    total, spread = a + b, (a - b) ** 2 / (a * b)
    skewness = 2 * (b - a) / (total + 2) * np.sqrt((total + 1) / (a * b))
    kurtosis = 6 * (spread * (total + 1) / (total + 2) - 1) / (total + 3)
    return a / total, a * b / (total**2 * (total + 1)), skewness, kurtosis


def _beta_entropy(a: Any, b: Any) -> Any:
    """Two gamma variables are their sum and their ratio, which are independent."""
    return gamma_entropy(a) + gamma_entropy(b) - gamma_entropy(a + b) - special.digamma(a + b)


def _triang_density(x: Any, c: Any) -> Any:
    rises = (x < c) | (c == 1)
    return 2 * np.where(rises, x, 1 - x) / np.where(rises, c, 1 - c)


def _triang_cdf(x: Any, c: Any) -> Any:
    return np.where(x < c, x * x, x * (2 - x) - c) / np.where(x < c, c, 1 - c)


def _triang_ppf(q: Any, c: Any) -> Any:
    root = np.sqrt(np.where(q < c, q * c, (1 - q) * (1 - c)))
    return np.where(q < c, root, 1 - root)


def _triang_stats(c: Any) -> Any:
    spread = 1 - c + c * c
    return (1 + c) / 3, spread / 18, math.sqrt(2) / 5 * (1 + c) * (2 - c) * (1 - 2 * c) / spread**1.5, -0.6


def _logit_normal_entropy(a: Any, b: Any) -> Any:
    logits = via(NORMAL, lambda x, a, b: a + b * x, lambda y, a, b: (y - a) / b)
    slope = expectation(logits, lambda t, *_: special.log_expit(t) + special.log_expit(-t), a, b)
    return NORMAL_ENTROPY - np.log(b) + slope


family("uniform", np.zeros_like, _UNIFORM)
family(
    "beta",
    lambda x, a, b: special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b),
    Tails(
        cdf=lambda x, a, b: special.betainc(a, b, x),
        sf=lambda x, a, b: special.betaincc(a, b, x),
        ppf=lambda q, a, b: special.betaincinv(a, b, q),
        isf=lambda q, a, b: special.betainccinv(a, b, q),
    ),
    stats=_beta_stats,
    moment=lambda n, a, b: math.prod([(a + k) / (a + b + k) for k in range(n)]),
    entropy=_beta_entropy,
)
family(
    "powerlaw",
    lambda x, a: np.where((x == 0) & (a < 1), -np.inf, np.log(a) + special.xlogy(a - 1, x)),
    via(swapped(EXPONENTIAL), lambda x, a: -a * np.log(x), lambda y, a: np.exp(-y / a)),
    stats=lambda a: _beta_stats(a, 1.0),
    moment=lambda n, a: a / (a + n),
    entropy=lambda a: 1 - 1 / a - np.log(a),
)
family(
    "arcsine",
    lambda x: -LOG_PI - np.log(x * (1 - x)) / 2,
    via(_UNIFORM, lambda x: 2 / np.pi * np.arcsin(np.sqrt(x)), lambda y: np.sin(np.pi / 2 * y) ** 2),
)
family(
    "triang",
    lambda x, c: np.log(_triang_density(x, c)),
    Tails(
        _triang_cdf, lambda x, c: _triang_cdf(1 - x, 1 - c), _triang_ppf, lambda q, c: _triang_ppf(1 - q, c)
    ),
    valid=lambda c: (c >= 0) & (c <= 1),
    stats=_triang_stats,
    entropy=lambda c: 0.5 - LOG_2,
)
family(
    "loguniform reciprocal",
    lambda x, a, b: -np.log(x) - np.log(np.log(b) - np.log(a)),
    via(
        _UNIFORM,
        lambda x, a, b: (np.log(x) - np.log(a)) / (np.log(b) - np.log(a)),
        lambda y, a, b: np.exp((1 - y) * np.log(a) + y * np.log(b)),
    ),
    support=lambda a, b: (a, b),
    valid=lambda a, b: (a > 0) & (b > a),
    moment=lambda n, a, b: (b**n - a**n) / (n * (np.log(b) - np.log(a))),
    entropy=lambda a, b: (np.log(a) + np.log(b)) / 2 + np.log(np.log(b) - np.log(a)),
)
family(
    "johnsonsb",
    lambda x, a, b: np.log(b) - np.log(x * (1 - x)) + log_normal(a + b * special.logit(x)),
    via(NORMAL, lambda x, a, b: a + b * special.logit(x), lambda y, a, b: special.expit((y - a) / b)),
    is_open=True,
    valid=lambda a, b: b > 0,
    entropy=_logit_normal_entropy,
    integrated=True,
)
family(
    "truncexpon",
    lambda x, b: -x - np.log(-np.expm1(-b)),
    Tails(
        cdf=lambda x, b: np.expm1(-x) / np.expm1(-b),
        sf=lambda x, b: np.exp(-x) * np.expm1(x - b) / np.expm1(-b),
        ppf=lambda q, b: -np.log1p(q * np.expm1(-b)),
        isf=lambda q, b: -np.log(np.exp(-b) - q * np.expm1(-b)),
    ),
    support=lambda b: (0.0, b),
    integrated=True,
)


# The truncated normal distribution


def _finite(end: Any) -> Any:
    """A far end does as an infinite one does, without the products of 0 and infinity."""
    return np.clip(end, -1e15, 1e15)


def _log_mass(a: Any, b: Any) -> Any:
    """Between two points of the normal distribution. It is mirrored to where `log_ndtr` is accurate."""
    a, b = _finite(a), _finite(b)
    lower, upper = special.log_ndtr(np.where(a > -b, -b, a)), special.log_ndtr(np.where(a > -b, -a, b))
    return upper + np.log(-np.expm1(lower - upper))


def _truncnorm_logcdf(x: Any, a: Any, b: Any) -> Any:
    left, right = _log_mass(a, x) - _log_mass(a, b), _log_mass(x, b) - _log_mass(a, b)
    return np.where(left < right, left, np.log1p(-np.exp(np.minimum(right, -0.5))))


def _truncnorm_ppf(q: Any, a: Any, b: Any) -> Any:
    end, share = np.where(a < 0, a, -b), np.where(a < 0, np.log(q), np.log1p(-q))
    x = special.ndtri_exp(np.logaddexp(special.log_ndtr(_finite(end)), share + _log_mass(a, b)))
    return np.where(a < 0, x, -x)


def _truncnorm_moments(n: int, a: Any, b: Any, centre: Any = 0.0) -> list[Any]:
    """Up to the order n, by parts."""
    a, b, moments = _finite(a), _finite(b), [0.0, 1.0]
    at_a, at_b = np.exp(log_normal(a) - _log_mass(a, b)), np.exp(log_normal(b) - _log_mass(a, b))
    for k in range(n):
        ends = (a - centre) ** k * at_a - (b - centre) ** k * at_b
        moments.append(ends + k * moments[-2] - centre * moments[-1])
    return moments[2:]


def _truncnorm_stats(a: Any, b: Any) -> Any:
    (mean,) = _truncnorm_moments(1, a, b)
    return mean, *from_moments(0.0, *_truncnorm_moments(4, a, b, mean)[1:])[1:]


family(
    "truncnorm",
    lambda x, a, b: log_normal(x) - _log_mass(a, b),
    Tails(
        cdf=lambda x, a, b: np.exp(_log_mass(a, x) - _log_mass(a, b)),
        sf=lambda x, a, b: np.exp(_log_mass(x, b) - _log_mass(a, b)),
        ppf=_truncnorm_ppf,
        isf=lambda q, a, b: -_truncnorm_ppf(q, -b, -a),
        logcdf=_truncnorm_logcdf,
        logsf=lambda x, a, b: _truncnorm_logcdf(-x, -b, -a),
    ),
    support=lambda a, b: (a, b),
    valid=lambda a, b: a < b,
    stats=_truncnorm_stats,
    moment=lambda n, a, b: _truncnorm_moments(n, a, b)[-1],
    entropy=lambda a, b: NORMAL_ENTROPY + _log_mass(a, b) + (_truncnorm_moments(2, a, b)[-1] - 1) / 2,
)

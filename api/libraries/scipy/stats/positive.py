"""The continuous families on a half-line that come from gamma and exponential variables."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from .families import (
    EXPONENTIAL,
    GAMMA,
    LOGISTIC,
    Tails,
    family,
    swapped,
    via,
)
from .formulas import (
    EULER,
    LOG_2,
    expm1_over,
    gamma_entropy,
    gamma_power_entropy,
    gamma_ratio,
    log1p_over,
    log_gamma,
    log_normal,
    polynomial,
)

# Powers of a gamma variable


def _log_gengamma(x: Any, a: Any, c: Any) -> Any:
    inside = np.log(abs(c)) - special.gammaln(a) + special.xlogy(c * a - 1, x) - x**c
    return np.where((x == 0) & (c < 0), -np.inf, inside)


def _by_sign(rising: Any, falling: Any) -> Any:
    return lambda x, a, c: np.where(c > 0, rising(x, a, c), falling(x, a, c))


def _gengamma_tails() -> Tails:
    maps = lambda x, a, c: x**c, lambda y, a, c: y ** (1 / c), lambda a, c: (a,)
    return Tails(*map(_by_sign, via(GAMMA, *maps)[:4], via(swapped(GAMMA), *maps)[:4]))


def _invgamma_stats(a: Any) -> Any:
    return (
        np.where(a > 1, 1 / (a - 1), np.inf),
        np.where(a > 2, 1 / ((a - 1) ** 2 * (a - 2)), np.inf),
        np.where(a > 3, 4 * np.sqrt(a - 2) / (a - 3), np.nan),
        np.where(a > 4, (30 * a - 66) / ((a - 3) * (a - 4)), np.nan),
    )


family("expon", lambda x: -x, EXPONENTIAL)
family(
    "gamma erlang",
    log_gamma,
    GAMMA,
    stats=lambda a: (a, a, 2 / np.sqrt(a), 6 / a),
    moment=lambda n, a: gamma_ratio(a, n),
    entropy=gamma_entropy,
)
family(
    "chi2",
    lambda x, df: log_gamma(x / 2, df / 2) - LOG_2,
    via(GAMMA, lambda x, df: x / 2, lambda y, df: 2 * y, lambda df: (df / 2,)),
    stats=lambda df: (df, 2 * df, np.sqrt(8 / df), 12 / df),
    moment=lambda n, df: 2**n * gamma_ratio(df / 2, n),
    entropy=lambda df: gamma_entropy(df / 2) + LOG_2,
)
family(
    "chi",
    lambda x, df: (1 - df / 2) * LOG_2 - special.gammaln(df / 2) + special.xlogy(df - 1, x) - x * x / 2,
    via(GAMMA, lambda x, df: x * x / 2, lambda y, df: np.sqrt(2 * y), lambda df: (df / 2,)),
    moment=lambda n, df: 2 ** (n / 2) * gamma_ratio(df / 2, n / 2),
    entropy=lambda df: gamma_power_entropy(df / 2, 2) + LOG_2 / 2,
)
family(
    "nakagami",
    lambda x, nu: LOG_2 + nu * np.log(nu) - special.gammaln(nu) + special.xlogy(2 * nu - 1, x) - nu * x * x,
    via(GAMMA, lambda x, nu: nu * x * x, lambda y, nu: np.sqrt(y / nu), lambda nu: (nu,)),
    moment=lambda n, nu: gamma_ratio(nu, n / 2) / nu ** (n / 2),
    entropy=lambda nu: gamma_power_entropy(nu, 2) - np.log(nu) / 2,
)
family(
    "maxwell",
    lambda x: LOG_2 + 2 * np.log(x) + log_normal(x),
    via(GAMMA, lambda x: x * x / 2, lambda y: np.sqrt(2 * y), lambda: (1.5,)),
)
family(
    "invgamma",
    lambda x, a: -(a + 1) * np.log(x) - 1 / x - special.gammaln(a),
    via(swapped(GAMMA), lambda x, a: 1 / x, lambda y, a: 1 / y, lambda a: (a,)),
    is_open=True,
    stats=_invgamma_stats,
    entropy=lambda a: gamma_power_entropy(a, -1),
)
family(
    "gengamma",
    _log_gengamma,
    _gengamma_tails(),
    valid=lambda a, c: (a > 0) & (c != 0),
    moment=lambda n, a, c: special.poch(a, n / c),
    entropy=gamma_power_entropy,
)


# Survival times: the cumulative hazard is an exponential variable


def _log_weibull(x: Any, c: Any) -> Any:
    return np.log(c) + special.xlogy(c - 1, x) - x**c


def _weibull_entropy(c: Any) -> Any:
    return 1 + EULER * (1 - 1 / c) - np.log(abs(c))


def _log1mexp(t: Any) -> Any:
    """`log(1 - exp(-t))`."""
    return np.where(t < LOG_2, np.log(-np.expm1(-t)), np.log1p(-np.exp(-np.maximum(t, 0.5))))


def _log1p_power(x: Any, c: Any) -> Any:
    """`log1p(x**c)`, where the power may overflow."""
    return np.where(x > 0, np.logaddexp(0, c * np.log(np.where(x > 0, x, 1))), x * (c == 1))


def _log_burr12(x: Any, c: Any, d: Any) -> Any:
    return np.log(c * d) + special.xlogy(c - 1, x) - (d + 1) * _log1p_power(x, c)


def _burr12_moment(n: int, c: Any, d: Any) -> Any:
    return np.where(c * d > n, d * np.exp(special.betaln(1 + n / c, d - n / c)), np.nan)


def _genpareto_stats(c: Any, divergent: float = np.nan) -> Any:
    """`divergent` is what SciPy calls an infinite variance."""
    kurtosis = 3 * (1 - 2 * c) * polynomial(c, 3, 1, 2) / ((1 - 3 * c) * (1 - 4 * c)) - 3
    return (
        np.where(c < 1, 1 / (1 - c), np.inf),
        np.where(c < 1 / 2, 1 / ((1 - c) ** 2 * (1 - 2 * c)), divergent),
        np.where(c < 1 / 3, 2 * (1 + c) * np.sqrt(1 - 2 * c) / (1 - 3 * c), np.nan),
        np.where(c < 1 / 4, kurtosis, np.nan),
    )


def _pareto_stats(b: Any, start: float) -> Any:
    mean, variance, skewness, kurtosis = _genpareto_stats(1 / b, np.inf)
    return start + mean / b, variance / b**2, skewness, kurtosis


def _log_genpareto(x: Any, c: Any) -> Any:
    is_flat_end = (c == -1) & (x == 1)
    return -(1 + c) * log1p_over(c, np.where(is_flat_end, 0, x))


family(
    "weibull_min",
    _log_weibull,
    via(EXPONENTIAL, lambda x, c: x**c, lambda y, c: y ** (1 / c)),
    moment=lambda n, c: special.gamma(1 + n / c),
    entropy=_weibull_entropy,
)
family(
    "weibull_max",
    lambda x, c: _log_weibull(-x, c),
    via(swapped(EXPONENTIAL), lambda x, c: (-x) ** c, lambda y, c: -(y ** (1 / c))),
    moment=lambda n, c: (-1) ** n * special.gamma(1 + n / c),
    entropy=_weibull_entropy,
)
family(
    "invweibull",
    lambda x, c: np.log(c) - (c + 1) * np.log(x) - x**-c,
    via(swapped(EXPONENTIAL), lambda x, c: x**-c, lambda y, c: y ** (-1 / c)),
    is_open=True,
    moment=lambda n, c: special.gamma(1 - n / c),
    entropy=lambda c: _weibull_entropy(-c),
)
family(
    "exponweib",
    lambda x, a, c: np.log(a) + special.xlogy(a - 1, -np.expm1(-(x**c))) + _log_weibull(x, c),
    via(
        swapped(EXPONENTIAL),
        lambda x, a, c: -a * _log1mexp(x**c),
        lambda y, a, c: (-_log1mexp(y / a)) ** (1 / c),
    ),
    integrated=True,
)
family(
    "rayleigh",
    lambda x: np.log(x) - x * x / 2,
    via(EXPONENTIAL, lambda x: x * x / 2, lambda y: np.sqrt(2 * y)),
    is_open=True,
)
family(
    "gompertz",
    lambda x, c: np.log(c) + x - c * np.expm1(x),
    via(EXPONENTIAL, lambda x, c: c * np.expm1(x), lambda y, c: np.log1p(y / c)),
    integrated=True,
)
family(
    "pareto",
    lambda x, b: np.log(b) - (b + 1) * np.log(x),
    via(EXPONENTIAL, lambda x, b: b * np.log(x), lambda y, b: np.exp(y / b)),
    stats=lambda b: _pareto_stats(b, 1),
    entropy=lambda b: 1 + 1 / b - np.log(b),
)
family(
    "lomax",
    lambda x, c: np.log(c) - (c + 1) * np.log1p(x),
    via(EXPONENTIAL, lambda x, c: c * np.log1p(x), lambda y, c: np.expm1(y / c)),
    stats=lambda c: _pareto_stats(c, 0),
    entropy=lambda c: 1 + 1 / c - np.log(c),
)
family(
    "genpareto",
    _log_genpareto,
    via(EXPONENTIAL, lambda x, c: log1p_over(c, x), lambda y, c: expm1_over(c, y)),
    support=lambda c: (0.0, np.where(c < 0, -1 / c, np.inf)),
    valid=np.isfinite,
    stats=_genpareto_stats,
    entropy=lambda c: 1 + c,
)
family(
    "burr12",
    _log_burr12,
    via(EXPONENTIAL, lambda x, c, d: d * _log1p_power(x, c), lambda y, c, d: np.expm1(y / d) ** (1 / c)),
    moment=_burr12_moment,
    integrated=True,
)
family(
    "fisk",
    lambda x, c: _log_burr12(x, c, 1.0),
    via(LOGISTIC, lambda x, c: c * np.log(x), lambda y, c: np.exp(y / c)),
    moment=lambda n, c: _burr12_moment(n, c, 1.0),
    entropy=lambda c: 2 - np.log(c),
)


# Ratios of gamma variables


def _odds_cdf(x: Any, a: Any, b: Any) -> Any:
    """Each form is used where its argument is far from 1."""
    return np.where(x < 1, special.betainc(a, b, x / (1 + x)), special.betaincc(b, a, 1 / (1 + x)))


def _odds_ppf(q: Any, a: Any, b: Any) -> Any:
    return special.betaincinv(a, b, q) / special.betainccinv(b, a, q)


def _log_odds(x: Any, a: Any, b: Any) -> Any:
    return special.xlogy(a - 1, x) - (a + b) * np.log1p(x) - special.betaln(a, b)


def _odds_moment(n: int, a: Any, b: Any) -> Any:
    return np.where(b > n, math.prod([(a + k) / (b - k - 1) for k in range(n)]), np.inf)


def _odds_entropy(a: Any, b: Any) -> Any:
    psi = special.digamma
    return special.betaln(a, b) - (a - 1) * psi(a) - (b + 1) * psi(b) + (a + b) * psi(a + b)


def _f_stats(n: Any, m: Any) -> Any:
    skewness = (2 * n + m - 2) / (m - 6) * np.sqrt(8 * (m - 4) / (n * (n + m - 2)))
    return (
        np.where(m > 2, m / (m - 2), np.inf),
        np.where(m > 4, 2 * (m / (m - 2)) ** 2 * (n + m - 2) / (n * (m - 4)), np.inf),
        np.where(m > 6, skewness, np.nan),
        np.where(m > 8, (12 + 1.5 * skewness**2 * (m - 6)) / (m - 8), np.nan),
    )


_ODDS = Tails(
    _odds_cdf, lambda x, a, b: _odds_cdf(1 / x, b, a), _odds_ppf, lambda q, a, b: 1 / _odds_ppf(q, b, a)
)
family("betaprime", _log_odds, _ODDS, is_open=True, moment=_odds_moment, entropy=_odds_entropy)
family(
    "f",
    lambda x, n, m: _log_odds(x * (n / m), n / 2, m / 2) + np.log(n / m),
    via(_ODDS, lambda x, n, m: x * (n / m), lambda y, n, m: y * (m / n), lambda n, m: (n / 2, m / 2)),
    stats=_f_stats,
    entropy=lambda n, m: _odds_entropy(n / 2, m / 2) + np.log(m / n),
)

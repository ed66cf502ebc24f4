"""The continuous families on a half-line that fold a symmetric one, or come from normal variables."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from .families import (
    EXPONENTIAL,
    GAMMA,
    NORMAL,
    Tails,
    expectation,
    family,
    swapped,
    via,
)
from .formulas import (
    LOG_2,
    LOG_2PI,
    LOG_PI,
    NORMAL_ENTROPY,
    log_gamma,
    log_ive,
    log_normal,
    polynomial,
)


def _lognorm_stats(s: Any) -> Any:
    w = np.expm1(s * s)
    return np.exp(s * s / 2), w * (1 + w), (3 + w) * np.sqrt(w), polynomial(w, 0, 16, 15, 6, 1)


def _log_invgauss(x: Any, mu: Any) -> Any:
    return -LOG_2PI / 2 - 1.5 * np.log(x) - (x / mu - 1) ** 2 / (2 * x)


def _invgauss_logtail(x: Any, mu: Any, sign: int) -> Any:
    direct = special.log_ndtr(sign * (x / mu - 1) / np.sqrt(x))
    reflected = 2 / mu + special.log_ndtr(-(x / mu + 1) / np.sqrt(x))
    return direct + np.log1p(sign * np.exp(reflected - direct))


_INVGAUSS = Tails(
    cdf=lambda x, mu: np.exp(_invgauss_logtail(x, mu, 1)),
    sf=lambda x, mu: np.exp(_invgauss_logtail(x, mu, -1)),
    logcdf=lambda x, mu: _invgauss_logtail(x, mu, 1),
    logsf=lambda x, mu: _invgauss_logtail(x, mu, -1),
)


def _invgauss_entropy(mu: Any) -> Any:
    scaled_exp1 = expectation(via(EXPONENTIAL, np.subtract, np.add), lambda t, _: 1 / t, 2 / mu)
    return NORMAL_ENTROPY + 1.5 * (np.log(mu) - scaled_exp1)


def _foldnorm_moment(n: int, c: Any) -> Any:
    """The parts on either side of the fold have the recurrence of a truncated normal's moments."""
    peak = np.exp(log_normal(c))
    total = 0.0
    for mean in (c, -c):
        before, moment = special.ndtr(mean), mean * special.ndtr(mean) + peak
        for k in range(1, n):
            before, moment = moment, mean * moment + k * before
        total = total + moment
    return total


def _log_ncx2(x: Any, df: Any, nc: Any) -> Any:
    """Where the Bessel function's argument is small, its series keeps the slopes at 0."""
    u, b = nc * x / 4, df / 2
    is_small = u < 1e-4
    series = np.log1p(u / b * (1 + u / (2 * b + 2) * (1 + u / (3 * b + 6))))
    root, shift = np.sqrt(np.where(is_small, 1, x)), np.sqrt(np.where(is_small, 1, nc))
    far = (b - 1) * np.log(root / shift) - (root - shift) ** 2 / 2 + log_ive(b - 1, root * shift)
    return np.where(is_small, log_gamma(x / 2, b) - nc / 2 + series, far) - LOG_2


def _ncx2_stats(df: Any, nc: Any) -> Any:
    variance = 2 * df + 4 * nc
    return df + nc, variance, 8 * (df + 3 * nc) / variance**1.5, 48 * (df + 4 * nc) / variance**2


def _fatiguelife_stats(c: Any) -> Any:
    s, spread = c * c, 4 + 5 * c * c
    return 1 + s / 2, s * spread / 4, c * (24 + 44 * s) / spread**1.5, s * (240 + 558 * s) / spread**2


family(
    "halfnorm",
    lambda x: LOG_2 + log_normal(x),
    Tails(
        cdf=lambda x: special.erf(x / math.sqrt(2)),
        sf=lambda x: 2 * special.ndtr(-x),
        ppf=lambda q: math.sqrt(2) * special.erfinv(q),
        isf=lambda q: -special.ndtri(q / 2),
    ),
)
family(
    "halfcauchy",
    lambda x: LOG_2 - LOG_PI - np.log1p(x * x),
    Tails(
        cdf=lambda x: 2 / np.pi * np.arctan(x),
        sf=lambda x: 2 / np.pi * np.arctan2(1, x),
        ppf=lambda q: np.tan(np.pi / 2 * q),
        isf=lambda q: 1 / np.tan(np.pi / 2 * q),
    ),
)
family(
    "halflogistic",
    lambda x: LOG_2 - x - 2 * np.log1p(np.exp(-x)),
    Tails(
        cdf=lambda x: np.tanh(x / 2),
        sf=lambda x: 2 * special.expit(-x),
        ppf=lambda q: 2 * np.arctanh(q),
        isf=lambda q: -special.logit(q / 2),
    ),
)
family(
    "foldnorm",
    lambda x, c: log_normal(x - c) + np.log1p(np.exp(-2 * c * x)),
    Tails(
        cdf=lambda x, c: special.ndtr(x - c) - special.ndtr(-x - c),
        sf=lambda x, c: special.ndtr(c - x) + special.ndtr(-x - c),
    ),
    valid=lambda c: c >= 0,
    moment=_foldnorm_moment,
)
family(
    "lognorm",
    lambda x, s: log_normal(np.log(x) / s) - np.log(x) - np.log(s),
    via(NORMAL, lambda x, s: np.log(x) / s, lambda y, s: np.exp(s * y)),
    is_open=True,
    stats=_lognorm_stats,
    moment=lambda n, s: np.exp((n * s) ** 2 / 2),
    entropy=lambda s: NORMAL_ENTROPY + np.log(s),
)
family(
    "fatiguelife",
    lambda x, c: log_normal((x - 1) / (c * np.sqrt(x))) + np.log1p(x) - 1.5 * np.log(x) - np.log(2 * c),
    via(NORMAL, lambda x, c: (x - 1) / (c * np.sqrt(x)), lambda y, c: np.exp(2 * np.arcsinh(c * y / 2))),
    is_open=True,
    stats=_fatiguelife_stats,
    integrated=True,
)
family(
    "levy",
    lambda x: _log_invgauss(x, np.inf),
    via(swapped(GAMMA), lambda x: 0.5 / x, lambda y: 0.5 / y, lambda: (0.5,)),
    is_open=True,
)
family(
    "invgauss",
    _log_invgauss,
    _INVGAUSS,
    is_open=True,
    stats=lambda mu: (mu, mu**3, 3 * np.sqrt(mu), 15 * mu),
    entropy=_invgauss_entropy,
)
family(
    "wald",
    lambda x: _log_invgauss(x, 1.0),
    via(_INVGAUSS, np.positive, np.positive, lambda: (1.0,)),
    is_open=True,
)
family(
    "rice",
    lambda x, b: np.log(x * special.i0e(x * b)) - (x - b) ** 2 / 2,
    valid=lambda b: b >= 0,
    moment=lambda n, b: 2 ** (n / 2) * math.gamma(1 + n / 2) * special.hyp1f1(-n / 2, 1.0, -b * b / 2),
    cdf_slopes=(lambda x, b: -x * np.exp(-((x - b) ** 2) / 2) * special.i1e(x * b),),
)
family(
    "ncx2",  # at 0, SciPy's has no pole, and a density only if it is central
    lambda x, df, nc: np.where((x == 0) & (df < 2) & (nc != 0), -np.inf, _log_ncx2(x, df, nc)),
    density=lambda x, df, nc: np.where((x == 0) & ((df > 2) | (nc != 0)), 0, np.exp(_log_ncx2(x, df, nc))),
    valid=lambda df, nc: (df > 0) & (df < np.inf) & (nc >= 0),
    stats=_ncx2_stats,
    cdf_slopes=(None, lambda x, df, nc: -np.exp(_log_ncx2(x, df + 2, nc))),
)

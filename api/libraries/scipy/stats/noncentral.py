"""The noncentral t, which is (Z + nc) / S for a normal Z, and an S whose square is chi-squared over `df`.

Its density and the slopes of its `cdf` are integrals over log(S), each with one peak. The trapezoidal rule
takes them, on nodes that are fitted to the peak and spread out in the long left tail.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from ....derivatives import Jvp
from ....stopping import stop_gradient
from .families import family

_NORMAL = 1e12  # from this `df` on, it is the normal distribution to twelve digits
_STEPS = np.linspace(-7, 9, 81)
_NODES, _WEIGHTS = _STEPS - np.exp(-2 - _STEPS), 0.2 * (1 + np.exp(-2 - _STEPS))


def _samples(x: Any, df: Any, nc: Any) -> tuple[Any, Any, Any]:
    """Along a new axis: S, and the logarithms of S's density and of Z's times the weights."""
    x, df, nc = [np.asarray(y, float)[..., None] for y in (x, np.minimum(df, _NORMAL), nc)]
    a, b, power = stop_gradient((df + x * x, x * nc, df + 0.5))
    reach = np.sqrt(b * b + 4 * a * power) + abs(b)
    peak = np.where(b > 0, reach / (2 * a), 2 * power / reach)
    width = 1 / np.sqrt(a * peak * peak + power)
    u = np.log(peak) + width * _NODES
    s, half = np.exp(u), df / 2
    stirling = np.log(half / math.tau) / 2 - 1 / (12 * half)  # for where the exact terms cancel
    height = np.where(half > 1e3, stirling, half * np.log(half) - half - special.gammaln(half))
    own = math.log(2) + height - u + half * (2 * u - np.expm1(2 * u))
    return s, own, np.log(width * _WEIGHTS / math.sqrt(math.tau)) + u - (x * s - nc) ** 2 / 2


def _log_density(x: Any, df: Any, nc: Any) -> Any:
    s, own, normal = _samples(x, df, nc)
    return special.logsumexp(own + normal + np.log(s), -1)


def _in_nc(x: Any, df: Any, nc: Any) -> Any:
    _, own, normal = _samples(x, df, nc)
    return -np.sum(np.exp(own + normal), -1)


def _in_df(x: Any, df: Any, nc: Any) -> Any:
    """By parts, which leaves the slope of S's own `cdf`."""
    s, _, normal = _samples(x, df, nc)
    half = np.asarray(np.minimum(df, _NORMAL), float)[..., None] / 2
    slope = Jvp(lambda half: special.gammainc(half, half * s * s))((half,), (np.full(half.shape, 0.5),))
    return -x * np.sum(slope.tangent * np.exp(normal), -1)


def _stats(df: Any, nc: Any) -> tuple[Any, ...]:
    """From the moments of Z + nc and of 1 / S. That of order k needs `df > k`."""
    d1, d2, d3, d4 = [np.where(df > k, np.minimum(df, _NORMAL), k + 1) for k in (1, 2, 3, 4)]
    mean = nc * np.sqrt(d1 / 2) / special.poch((d1 - 1) / 2, 0.5)
    second, third = (1 + nc**2) * d2 / (d2 - 2), mean * (3 + nc**2) * d3 / (d3 - 3)
    fourth = (3 + 6 * nc**2 + nc**4) * d4**2 / ((d4 - 2) * (d4 - 4))
    variance = second - mean**2
    skewness = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
    kurtosis = (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2 - 3
    found = mean, variance, skewness, kurtosis
    return tuple([np.where(df > k, x, np.nan) for k, x in enumerate(found, 1)])


family(
    "nct", _log_density, valid=lambda df, nc: (df > 0) & (nc == nc), stats=_stats, cdf_slopes=(_in_df, _in_nc)
)

"""What is known of a family of distributions, at location 0 and scale 1, and the tools to state it.

A formula takes a point, a probability or an order, and then the shape parameters in SciPy's order. It need
only be right inside the support, for valid shapes. Its operands are never broadcast for it, so a term in a
scalar shape is computed once. Whatever a family leaves out, SciPy computes: see `callbacks`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

Formula = Callable[..., Any]


class Tails(NamedTuple):
    """The distribution function and its relatives. A missing logarithm comes from `cdf` and `sf`."""

    cdf: Formula | None = None
    sf: Formula | None = None
    ppf: Formula | None = None
    isf: Formula | None = None
    logcdf: Formula | None = None
    logsf: Formula | None = None


def all_positive(*shapes: Any) -> Any:
    valid: Any = np.True_
    for shape in shapes:
        valid = valid & (shape > 0)
    return valid


class Family(NamedTuple):
    log_density: Formula | None = None
    tails: Tails = Tails()
    support: Formula | None = None  # its two ends, if they depend on the shapes
    is_open: bool = False  # whether SciPy takes the density at those ends to be 0
    valid: Formula = all_positive
    stats: Formula | None = None  # the mean, variance, skewness and excess kurtosis
    moment: Formula | None = None  # about zero
    entropy: Formula | None = None
    density: Formula | None = None  # where the exponential of `log_density` would lose a slope
    whole: tuple[int, ...] = ()  # the positions of the shapes that must be integers
    cdf_slopes: tuple[Formula | None, ...] = ()  # in each shape, for a `cdf` that SciPy computes
    separate_stats: tuple[Formula, ...] = ()  # SciPy's four, of which each may take it a slow integral


FAMILIES: dict[str, Family] = {}


def family(names: str, log_density: Formula, *args: Any, integrated: bool = False, **kwargs: Any) -> None:
    """If `integrated`, the moments and the entropy that are not given come from quadrature."""
    row = Family(log_density, *args, **kwargs)
    if integrated:
        row = row._replace(
            moment=row.moment or partial(integrated_moment, row.tails),
            entropy=row.entropy or partial(_integrated_entropy, row.tails, log_density),
        )
    FAMILIES.update(dict.fromkeys(names.split(), row))


# Tails from other tails


def via(base: Tails, to: Formula, back: Formula, shapes: Formula = lambda *_: ()) -> Tails:
    """Those of X, if `to(X)` rises with X and has the tails `base`, for these `shapes`."""

    def at_point(f: Formula | None) -> Formula | None:
        return f and (lambda x, *own: f(to(x, *own), *shapes(*own)))

    def at_probability(f: Formula | None) -> Formula | None:
        return f and (lambda q, *own: back(f(q, *shapes(*own)), *own))

    cdf, sf, logcdf, logsf = map(at_point, (base.cdf, base.sf, base.logcdf, base.logsf))
    return Tails(cdf, sf, at_probability(base.ppf), at_probability(base.isf), logcdf, logsf)


def swapped(base: Tails) -> Tails:
    """The base for `via` where `to` falls."""
    return Tails(base.sf, base.cdf, base.isf, base.ppf, base.logsf, base.logcdf)


def symmetric(cdf: Formula, ppf: Formula, logcdf: Formula | None = None) -> Tails:
    logsf = logcdf and (lambda x, *shapes: logcdf(-x, *shapes))
    return Tails(cdf, lambda x, *s: cdf(-x, *s), ppf, lambda q, *s: 0 - ppf(q, *s), logcdf, logsf)


NORMAL = symmetric(special.ndtr, special.ndtri, special.log_ndtr)
LOGISTIC = symmetric(special.expit, special.logit, special.log_expit)
EXPONENTIAL = Tails(
    cdf=lambda x: -np.expm1(-x),
    sf=lambda x: np.exp(-x),
    ppf=lambda q: -np.log1p(-q),
    isf=lambda q: -np.log(q),
    logsf=lambda x: -x,
)
GAMMA = Tails(
    cdf=lambda x, a: special.gammainc(a, x),
    sf=lambda x, a: special.gammaincc(a, x),
    ppf=lambda q, a: special.gammaincinv(a, q),
    isf=lambda q, a: special.gammainccinv(a, q),
)


# Moments


def from_moments(m1: Any, m2: Any, m3: Any, m4: Any) -> tuple[Any, ...]:
    """`stats`, from the first four moments about zero."""
    variance = np.where(np.isinf(m1), np.inf, m2 - m1 * m1)
    third = m3 - m1 * (3 * variance + m1 * m1)
    fourth = m4 - m1 * (4 * third + m1 * (6 * variance + m1 * m1))
    return m1, variance, third / variance**1.5, np.where(variance > 0, fourth / variance**2 - 3, np.nan)


def from_cumulants(k1: Any, k2: Any, k3: Any, k4: Any) -> Any:
    return k1, k2, k3 / k2**1.5, k4 / k2**2


def to_moments(mean: Any, variance: Any, skewness: Any, kurtosis: Any) -> tuple[Any, ...]:
    third, fourth, square = skewness * variance**1.5, (kurtosis + 3) * variance**2, mean * mean
    third, fourth = np.where(variance == 0, 0, third), np.where(variance == 0, 0, fourth)
    m4 = fourth + 4 * mean * third + square * (6 * variance + square)
    return mean, variance + square, third + mean * (3 * variance + square), m4


_STEPS = (np.arange(80) + 0.5) / 16  # of the tanh-sinh rule, which then reaches probabilities of 1e-98
_PROBABILITIES = 1 / (1 + np.exp(np.pi * np.sinh(_STEPS)))
_WEIGHTS = np.pi / 16 * np.cosh(_STEPS) * _PROBABILITIES * (1 - _PROBABILITIES)


def expectation(tails: Any, f: Formula, *shapes: Any, nodes: int = len(_STEPS)) -> Any:
    """Of `f(X, *shapes)`, as an integral over the quantiles. These must be smooth, and the tails light."""
    q, columns = _PROBABILITIES[:nodes], [np.expand_dims(shape, -1) for shape in shapes]
    values = f(tails.ppf(q, *columns), *columns) + f(tails.isf(q, *columns), *columns)
    return np.sum(_WEIGHTS[:nodes] * values, -1)


def integrated_moment(tails: Tails, order: int, *shapes: Any) -> Any:
    return expectation(tails, lambda x, *_: x**order, *shapes)


def _integrated_entropy(tails: Tails, log_density: Formula, *shapes: Any) -> Any:
    return -expectation(tails, log_density, *shapes, nodes=52)  # further out, a quantile may underflow

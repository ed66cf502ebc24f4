"""The families on the integers. A formula's point is a whole number, as a float."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from ....stopping import stop_gradient
from .families import Formula, Tails, family, from_cumulants, from_moments
from .formulas import log_ive, polynomial


def _counted(
    names: str, log_mass: Formula, tails: Tails, stats: Formula, start: float = 0, **rest: Any
) -> None:
    """A family with light tails. Its entropy is a sum over all points but those of negligible mass."""
    support = rest.get("support") or (lambda *_: (start, np.inf))

    def entropy(*shapes: Any) -> Any:
        columns = [shape[..., None] for shape in shapes]
        (low, high), (mean, variance, skewness, _) = support(*columns), stats(*stop_gradient(columns))
        reach = 40 + np.sqrt(variance) * (10 + 20 * abs(np.nan_to_num(skewness, posinf=0, neginf=0)))
        first, last = np.maximum(np.floor(mean - reach), low), np.minimum(mean + reach, high)
        k = first + np.arange(int(np.max(np.nan_to_num(last - first, posinf=0), initial=0)) + 1)
        logarithm = log_mass(np.minimum(k, high), *columns)
        logarithm = np.where((k <= high) & (logarithm > -np.inf), logarithm, 0)
        return -np.sum(np.exp(logarithm) * logarithm, -1)

    family(names, log_mass, tails, stats=stats, entropy=entropy, **rest)


def _summed(log_mass: Formula) -> Tails:
    """For a family that starts at 0 and has no closed form."""

    def cdf(k: Any, *shapes: Any) -> Any:
        j = np.arange(int(np.max(k, initial=0)) + 1)
        masses = np.exp(log_mass(j, *[shape[..., None] for shape in shapes]))
        return np.minimum(np.sum(np.where(j <= k[..., None], masses, 0), -1), 1)

    return Tails(cdf, lambda k, *shapes: 1 - cdf(k, *shapes))


def _mass(log_factor: Any, *powers: tuple[Any, Any, Any]) -> Any:
    """`exp(log_factor)` times each `base**exponent`, of which the logarithm comes third.

    A base of 0 is taken out of the exponential. There the mass is 0, but its slope need not be.
    """
    outside: Any = 1.0
    for base, exponent, logarithm in powers:
        log_factor = log_factor + np.where(base == 0, 0, logarithm)
        outside = outside * np.where(base == 0, base**exponent, 1)
    return np.exp(np.minimum(log_factor, 700)) * outside


def _log_choose(n: Any, k: Any) -> Any:
    return special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)


def _successes(k: Any, p: Any) -> Any:
    return p, k, special.xlogy(k, p)


def _failures(k: Any, p: Any) -> Any:
    return 1 - p, k, special.xlog1py(k, -p)


def _is_probability(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


# Trials


def _binom_stats(n: Any, p: Any) -> Any:
    variance = n * p * (1 - p)
    return (
        n * p,
        variance,
        np.where(variance > 0, (1 - 2 * p) / np.sqrt(variance), np.nan),
        1 / variance - 6 / n,
    )


def _log_waits(k: Any, n: Any) -> Any:
    """The number of ways to put k failures before the n-th success."""
    return special.gammaln(n + k) - special.gammaln(k + 1) - special.gammaln(n)


def _nbinom_stats(n: Any, p: Any) -> Any:
    mean = n * (1 - p) / p
    return mean, mean / p, (2 - p) / np.sqrt(mean * p), 6 / n + p / mean


def _log_betabinom(k: Any, n: Any, a: Any, b: Any) -> Any:
    return _log_choose(n, k) + special.betaln(k + a, n - k + b) - special.betaln(a, b)


def _urn_stats(n: Any, a: Any, b: Any, step: int) -> Any:
    """Of n draws from an urn of a and b balls, which gains `step` balls of each colour that is drawn."""
    total, product = (a + b) * step, a * b
    variance = n * product * (total + n) / (total**2 * (total + 1))
    skewness = (b - a) * step * (total + 2 * n) / (total * (total + 2) * np.sqrt(variance))
    excess = total * (total - 1 + 6 * n) + 6 * n * n + 3 * product * (n - 2)
    excess = excess - 3 * product * n * ((6 - n) / total + 6 * n / total**2)
    return n * a / (a + b), variance, skewness, excess / ((total + 2) * (total + 3) * variance) - 3


def _log_hypergeom(k: Any, total: Any, good: Any, draws: Any) -> Any:
    return _log_choose(good, k) + _log_choose(total - good, draws - k) - _log_choose(total, draws)


_counted(
    "binom",
    lambda k, n, p: _log_choose(n, k) + special.xlogy(k, p) + special.xlog1py(n - k, -p),
    Tails(
        lambda k, n, p: special.betaincc(k + 1, n - k, p), lambda k, n, p: special.betainc(k + 1, n - k, p)
    ),
    _binom_stats,
    support=lambda n, p: (0, n),
    valid=lambda n, p: (n >= 0) & _is_probability(p),
    density=lambda k, n, p: _mass(_log_choose(n, k), _successes(k, p), _failures(n - k, p)),
    whole=(0,),
)
family(
    "bernoulli",
    lambda k, p: special.xlogy(k, p) + special.xlog1py(1 - k, -p),
    Tails(lambda k, p: 1 - p, lambda k, p: p),
    valid=_is_probability,
    stats=lambda p: _binom_stats(1, p),
    moment=lambda n, p: p,
    entropy=lambda p: special.entr(p) + special.entr(1 - p),
    density=lambda k, p: np.where(k == 1, p, 1 - p),
)
_counted(
    "nbinom",
    lambda k, n, p: _log_waits(k, n) + n * np.log(p) + special.xlog1py(k, -p),
    Tails(lambda k, n, p: special.betainc(n, k + 1, p), lambda k, n, p: special.betaincc(n, k + 1, p)),
    _nbinom_stats,
    valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    density=lambda k, n, p: _mass(_log_waits(k, n) + n * np.log(p), _failures(k, p)),
)
family(
    "geom",
    lambda k, p: np.log(p) + special.xlog1py(k - 1, -p),
    Tails(
        cdf=lambda k, p: -np.expm1(k * np.log1p(-p)),
        sf=lambda k, p: _mass(0.0, _failures(k, p)),
        logsf=lambda k, p: k * np.log1p(-p),
    ),
    valid=lambda p: (p > 0) & (p <= 1),
    stats=lambda p: (1 / p, *_nbinom_stats(1, p)[1:]),
    entropy=lambda p: -np.log(p) - (1 - p) * np.log1p(-p) / p,
    density=lambda k, p: p * _mass(0.0, _failures(k - 1, p)),
)
_counted(
    "betabinom",
    _log_betabinom,
    _summed(_log_betabinom),
    lambda n, a, b: _urn_stats(n, a, b, 1),
    support=lambda n, a, b: (0, n),
    valid=lambda n, a, b: (n >= 0) & (a > 0) & (b > 0),
    whole=(0,),
)
_counted(
    "hypergeom",
    _log_hypergeom,
    Tails(),
    lambda total, good, draws: _urn_stats(draws, good, total - good, -1),
    support=lambda total, good, draws: (np.maximum(draws + good - total, 0), np.minimum(good, draws)),
    valid=lambda total, good, draws: (
        (total > 0) & _is_probability(good / total) & _is_probability(draws / total)
    ),
    whole=(0, 1, 2),
)


# Events at a rate


def _log_skellam(k: Any, mu1: Any, mu2: Any) -> Any:
    bessel = log_ive(abs(k), 2 * np.sqrt(mu1 * mu2))
    return k / 2 * np.log(mu1 / mu2) - (np.sqrt(mu1) - np.sqrt(mu2)) ** 2 + bessel


_counted(
    "poisson",
    lambda k, mu: special.xlogy(k, mu) - special.gammaln(k + 1) - mu,
    Tails(lambda k, mu: special.gammaincc(k + 1, mu), lambda k, mu: special.gammainc(k + 1, mu)),
    lambda mu: (mu, mu, 1 / np.sqrt(mu), 1 / mu),
    valid=lambda mu: mu >= 0,
    density=lambda k, mu: _mass(-special.gammaln(k + 1) - mu, _successes(k, mu)),
)
_counted(
    "skellam",
    _log_skellam,
    Tails(),
    lambda mu1, mu2: (mu1 - mu2, mu1 + mu2, (mu1 - mu2) / (mu1 + mu2) ** 1.5, 1 / (mu1 + mu2)),
    start=-np.inf,
    cdf_slopes=(
        lambda k, mu1, mu2: -np.exp(_log_skellam(k, mu1, mu2)),
        lambda k, mu1, mu2: np.exp(_log_skellam(k + 1, mu1, mu2)),
    ),
)


# Flat, geometric and power laws


def _geometric_cumulants(rate: Any) -> Any:
    mean = 1 / np.expm1(rate)
    variance = mean * (1 + mean)
    return mean, variance, variance * (1 + 2 * mean), variance * (1 + 6 * variance)


def _boltzmann_stats(rate: Any, n: Any) -> Any:
    """A geometric variable is its remainder by n plus n times its quotient, which are independent."""
    pairs = enumerate(zip(_geometric_cumulants(rate), _geometric_cumulants(rate * n)), 1)
    return from_cumulants(*[whole - n**order * quotient for order, (whole, quotient) in pairs])


def _log_boltzmann(k: Any, rate: Any, n: Any) -> Any:
    return np.log(np.expm1(-rate) / np.expm1(-rate * n)) - rate * k


def _dlaplace_sf(k: Any, a: Any) -> Any:
    outer = np.exp(-a * np.where(k < 0, -k - 1, k)) * special.expit(-a)
    return np.where(k < 0, 1 - outer, outer)


def _dlaplace_stats(a: Any) -> Any:
    _, variance, _, fourth = _geometric_cumulants(a)
    return from_cumulants(0.0, 2 * variance, 0.0, 2 * fourth)


def _logser_stats(p: Any) -> Any:
    scale, q = -p / np.log1p(-p), 1 - p
    return from_moments(
        scale / q, scale / q**2, scale * (1 + p) / q**3, scale * polynomial(p, 1, 4, 1) / q**4
    )


def _randint_stats(low: Any, high: Any) -> Any:
    square = (high - low) ** 2
    return (low + high - 1) / 2, (square - 1) / 12, 0.0, -1.2 * (square + 1) / (square - 1)


family(
    "randint",
    lambda k, low, high: -np.log(high - low),
    Tails(
        lambda k, low, high: (k + 1 - low) / (high - low), lambda k, low, high: (high - 1 - k) / (high - low)
    ),
    support=lambda low, high: (low, high - 1),
    valid=lambda low, high: low < high,
    stats=_randint_stats,
    entropy=lambda low, high: np.log(high - low),
    density=lambda k, low, high: 1 / (high - low),
    whole=(0, 1),
)
family(
    "planck",
    lambda k, rate: np.log(-np.expm1(-rate)) - rate * k,
    Tails(
        cdf=lambda k, rate: -np.expm1(-rate * (k + 1)),
        sf=lambda k, rate: np.exp(-rate * (k + 1)),
        logsf=lambda k, rate: -rate * (k + 1),
    ),
    stats=lambda rate: from_cumulants(*_geometric_cumulants(rate)),
    entropy=lambda rate: rate / np.expm1(rate) - np.log(-np.expm1(-rate)),
)
family(
    "boltzmann",
    _log_boltzmann,
    Tails(
        cdf=lambda k, rate, n: np.expm1(-rate * (k + 1)) / np.expm1(-rate * n),
        sf=lambda k, rate, n: np.exp(-rate * (k + 1)) * np.expm1(rate * (k + 1 - n)) / np.expm1(-rate * n),
    ),
    support=lambda rate, n: (0, n - 1),
    stats=_boltzmann_stats,
    entropy=lambda rate, n: -_log_boltzmann(_boltzmann_stats(rate, n)[0], rate, n),
    whole=(1,),
)
family(
    "dlaplace",
    lambda k, a: np.log(np.tanh(a / 2)) - a * abs(k),
    Tails(lambda k, a: _dlaplace_sf(-k - 1, a), _dlaplace_sf),
    stats=_dlaplace_stats,
    entropy=lambda a: a / np.sinh(a) - np.log(np.tanh(a / 2)),
)
_counted(
    "logser",
    lambda k, p: k * np.log(p) - np.log(k) - np.log(-np.log1p(-p)),
    Tails(),
    _logser_stats,
    start=1,
    valid=lambda p: (p > 0) & (p < 1),
)
family(
    "zipf",
    lambda k, a: -a * np.log(k) - np.log(special.zeta(a, 1.0)),
    Tails(
        cdf=lambda k, a: 1 - special.zeta(a, k + 1) / special.zeta(a, 1.0),
        sf=lambda k, a: special.zeta(a, k + 1) / special.zeta(a, 1.0),
    ),
    valid=lambda a: a > 1,
    moment=lambda n, a: np.where(a > n + 1, special.zeta(a - n, 1.0) / special.zeta(a, 1.0), np.inf),
)

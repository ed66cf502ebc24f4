"""Distributions of one variable: location, scale, support, validity and freezing, around a `Family`."""

from __future__ import annotations

import math
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import stats

from ....stopping import stop_gradient
from ....tracing.core.operands import static
from ....tracing.core.ports import Twin, ports
from ....tracing.core.registry import unsupported
from . import bounded, discrete, folded, noncentral, positive, real_line  # noqa: F401 (they state the families)
from .callbacks import completed, shape_names
from .families import from_moments, to_moments
from .formulas import real
from .freezing import unfrozen
from .sampling import by_scipy, generator_of, is_named, standard_variates, variates_shape

_COMMON = "cdf logcdf sf logsf ppf isf median mean var std moment entropy interval support"


def _is_ordinary(dist: Any) -> bool:
    """A few have settings or frozen classes of their own."""
    base = stats.rv_discrete if isinstance(dist, stats.rv_discrete) else stats.rv_continuous
    return isinstance(dist, base) and type(dist).__call__ is base.__call__


_NAMED = [x for name, x in vars(stats).items() if _is_ordinary(x) and x.name == name]
# Reading an attribute makes one guard, where reading from a dict would guard every entry.
_FAMILIES = SimpleNamespace(**{dist.name: completed(dist) for dist in _NAMED})


def _require_named(dist: Any) -> None:
    """A frozen distribution holds a copy of SciPy's instance, and a user may make one with other ends."""
    own: Any = getattr(stats, dist.name) if hasattr(_FAMILIES, dist.name) else None
    if type(dist) is not type(own) or (dist.a, dist.b) != (own.a, own.b) or not math.isnan(dist.badvalue):
        raise unsupported(f"the distribution {type(dist).__name__}(name={dist.name!r})")


def _bound(dist: Any, args: tuple[Any, ...], kwds: dict[str, Any]) -> list[Any]:
    """The shapes, the location and the scale."""
    names = [*shape_names(dist), "loc", *([] if isinstance(dist, stats.rv_discrete) else ["scale"])]
    given = {"loc": 0, "scale": 1} | dict(zip(names, args)) | kwds
    if len(args) > len(names) or set(kwds) - set(names[len(args) :]) or set(names) - set(given):
        raise TypeError(f"{dist.name} takes the parameters {', '.join(names)}, each at most once")
    return [given[name] for name in (*shape_names(dist), "loc", "scale")]


def _marked(result: Any, is_valid: Any) -> Any:
    """NaN where it is not valid. As a factor and not a choice, it makes the gradient NaN and not 0."""
    return result * np.where(is_valid, 1.0, np.nan)


def _logarithm(p: Any, complement: Any) -> Any:
    is_small = p < 0.5
    return np.where(is_small, np.log(np.where(is_small, p, 1)), np.log1p(-np.where(is_small, 0, complement)))


class _Member:
    """A family and its parameters, as float64 arrays. No formula sees a point outside the support."""

    def __init__(self, dist: Any, *parameters: Any) -> None:
        self.family: Any = getattr(_FAMILIES, dist.name)
        self.is_discrete = isinstance(dist, stats.rv_discrete)
        *self.shapes, self.loc, self.scale = [real(x) for x in parameters]
        are_valid = self.family.valid(*self.shapes)
        for k in self.family.whole:
            self.shapes[k] = stop_gradient(self.shapes[k])
            are_valid = are_valid & (np.floor(self.shapes[k]) == self.shapes[k])
        for shape in self.shapes:
            are_valid = are_valid & (shape == shape)
        self.shapes_are_valid, self.is_valid = are_valid, are_valid & (self.scale > 0)
        self.is_placed = self.is_valid & (self.loc == self.loc)
        has_gaps = self.is_discrete or self.family.support or self.family.is_open
        self.is_real_line = not has_gaps and (dist.a, dist.b) == (-math.inf, math.inf)
        self.low, self.high = self.family.support(*self.shapes) if self.family.support else (dist.a, dist.b)

    def standardised(self, x: Any) -> Any:
        z = (real(x) - self.loc) / self.scale
        return stop_gradient(z) if self.is_discrete else z

    def within(self, z: Any, is_inside: Any) -> Any:
        """Other points move into the support, so that they make no NaN for the gradient to step around."""
        if self.is_discrete:
            return np.where(is_inside, z, np.where(np.isinf(self.low), 0.0, self.low))
        margin = np.minimum((self.high - self.low) / 2, 1.0)
        return np.where(is_inside, z, stop_gradient(np.clip(0.25, self.low + margin, self.high - margin)))

    def screened_shapes(self) -> list[Any]:
        """Likewise: a NaN from a special function's own rule could not be discarded afterwards."""
        return [np.where(self.shapes_are_valid, shape, 1.0) for shape in self.shapes]

    def holds(self, z: Any) -> Any:
        if self.family.is_open:
            return (self.low < z) & (z < self.high)
        is_between = (self.low <= z) & (z <= self.high)
        return is_between & (np.floor(z) == z) if self.is_discrete else is_between

    def density(self, x: Any, log: bool) -> Any:
        z, family = self.standardised(x), self.family
        is_inside = self.holds(z)
        point = z if self.is_real_line else self.within(z, is_inside)
        if log:
            result = family.log_density(point, *self.shapes) - np.log(self.scale)
        elif family.density:
            result = family.density(point, *self.shapes) / self.scale
        else:
            logarithm = family.log_density(point, *self.shapes)
            result = np.exp(np.where(logarithm == -np.inf, -np.inf, logarithm)) / self.scale  # flat at 0
        if not self.is_real_line:
            result = np.where(is_inside, result, -np.inf if log else 0.0)
        return _marked(result, self.is_valid & (z == z))

    def tail(self, x: Any, name: str, below: float, above: float) -> Any:
        z, tails = self.standardised(x), self.family.tails
        is_above = z >= self.high
        is_inside = ((z > self.low) | (self.is_discrete & (z == self.low) & np.isfinite(z))) & (z < self.high)
        operands = self.within(z, is_inside), *self.screened_shapes()
        if formula := getattr(tails, name):
            result = formula(*operands)
        else:
            cdf, sf = tails.cdf(*operands), tails.sf(*operands)
            result = _logarithm(cdf, sf) if name == "logcdf" else _logarithm(sf, cdf)
        result = np.where(is_inside, result, np.where(is_above, above, below))
        return _marked(result, self.is_valid & (z == z))

    def quantile(self, q: Any, name: str) -> Any:
        q, ends = real(q), (self.low - 1 if self.is_discrete else self.low, self.high)
        is_inside, (first, last) = (q > 0) & (q < 1), ends if name == "ppf" else ends[::-1]
        z = getattr(self.family.tails, name)(np.where(is_inside, q, 0.25), *self.screened_shapes())
        z = np.where(is_inside, z, np.where(q == 0, first, last))
        return _marked(z * self.scale + self.loc, self.is_placed & (q >= 0) & (q <= 1))

    def stats(self, letters: str) -> list[Any]:
        if self.family.stats:
            mean, variance, skewness, kurtosis = self.family.stats(*self.shapes)
        elif parts := self.family.separate_stats:
            asked = [part(*self.shapes) if letter in letters else 0.0 for letter, part in zip("mvsk", parts)]
            mean, variance, skewness, kurtosis = asked
        else:
            mean, variance, skewness, kurtosis = from_moments(*self.moments(4)[1:])
        values = mean * self.scale + self.loc, variance * self.scale**2, skewness, kurtosis
        return [_marked(x, self.is_placed) for letter, x in zip("mvsk", values) if letter in letters]

    def moments(self, order: int) -> list[Any]:
        """Those about zero, up to this order, at location 0 and scale 1."""
        first = [1.0, *(to_moments(*map(real, self.family.stats(*self.shapes))) if self.family.stats else ())]
        return first[: order + 1] + [
            self.family.moment(n, *self.shapes) for n in range(len(first), order + 1)
        ]

    def moment(self, order: Any) -> Any:
        if order != math.floor(order) or order < 0:
            raise ValueError("the order of a moment must be a whole number that is not negative")
        n = int(order)
        moments, total = self.moments(n), 0.0
        for k, moment in enumerate(moments):
            total = total + math.comb(n, k) * self.loc ** (n - k) * self.scale**k * moment
        is_lost = (self.loc == 0) & ~np.isfinite(moments[-1])  # the sum would take 0 times infinity
        return _marked(np.where(is_lost, moments[-1], total), self.is_valid)

    def entropy(self) -> Any:
        return _marked(self.family.entropy(*self.shapes) + np.log(self.scale), self.is_placed)


class Frozen(Twin):
    """Like SciPy's, it keeps the parameters as they were given, and reads them at each call."""

    def __init__(self, dist: Any, /, *args: Any, **kwds: Any) -> None:
        _require_named(dist)
        self.dist, self.args, self.kwds = dist, args, kwds
        _bound(dist, args, kwds)  # for its errors

    @property
    def _parameters(self) -> list[Any]:
        return _bound(self.dist, self.args, self.kwds)

    @classmethod
    def of(cls, plain: Any) -> Any:
        return cls(plain.dist, *plain.args, **plain.kwds)

    def _ask(self, method: Any, *args: Any) -> Any:
        with np.errstate(all="ignore"):  # on constants, NumPy itself computes the entries that are discarded
            return method(_Member(self.dist, *self._parameters), *args)

    @property
    def a(self) -> Any:
        return self._ask(lambda member: member.low)

    @property
    def b(self) -> Any:
        return self._ask(lambda member: member.high)

    def rvs(self, size: Any = None, random_state: Any = None) -> Any:
        generator = generator_of(None if is_named(self.dist) else self.dist, random_state)
        return _variates(self.dist, self.args, self.kwds, size, generator, random_state)

    def median(self) -> Any:
        return self._ask(_Member.quantile, 0.5, "ppf")

    def ppf(self, q: Any) -> Any:
        return self._ask(_Member.quantile, q, "ppf")

    def isf(self, q: Any) -> Any:
        return self._ask(_Member.quantile, q, "isf")

    def interval(self, confidence: Any) -> Any:
        confidence = real(confidence)
        if np.any((confidence < 0) | (confidence > 1)):
            raise ValueError("the confidence must be between 0 and 1")
        return self.ppf((1 - confidence) / 2), self.ppf((1 + confidence) / 2)

    def cdf(self, x: Any) -> Any:
        return self._ask(_Member.tail, x, "cdf", 0.0, 1.0)

    def sf(self, x: Any) -> Any:
        return self._ask(_Member.tail, x, "sf", 1.0, 0.0)

    def logcdf(self, x: Any) -> Any:
        return self._ask(_Member.tail, x, "logcdf", -np.inf, 0.0)

    def logsf(self, x: Any) -> Any:
        return self._ask(_Member.tail, x, "logsf", 0.0, -np.inf)

    def stats(self, moments: str = "mv") -> Any:
        values = self._ask(_Member.stats, moments)
        return values[0] if len(values) == 1 else tuple(values)

    def mean(self) -> Any:
        return self.stats("m")

    def var(self) -> Any:
        return self.stats("v")

    def std(self) -> Any:
        return np.sqrt(self.stats("v"))

    def moment(self, order: Any) -> Any:
        return self._ask(_Member.moment, static(order, "the order of a moment"))

    def entropy(self) -> Any:
        return self._ask(_Member.entropy)

    def support(self) -> Any:
        return self._ask(lambda m: tuple(_marked(x * m.scale + m.loc, m.is_valid) for x in (m.low, m.high)))


class Continuous(Frozen, of=[type(stats.norm())]):
    _original = type(stats.norm())

    def pdf(self, x: Any) -> Any:
        return self._ask(_Member.density, x, False)

    def logpdf(self, x: Any) -> Any:
        return self._ask(_Member.density, x, True)


class Discrete(Frozen, of=[type(stats.poisson(1))]):
    _original = type(stats.poisson(1))

    def pmf(self, k: Any) -> Any:
        return self._ask(_Member.density, k, False)

    def logpmf(self, k: Any) -> Any:
        return self._ask(_Member.density, k, True)

    def support(self) -> Any:
        """An end is an integer where SciPy's is. That cannot be NaN, so invalid parameters then raise."""
        ends, ones = list(super().support()), [np.ones((), np.asarray(x).dtype) for x in self._parameters]
        support = getattr(_FAMILIES, self.dist.name).support
        examples = support(*ones[:-2]) if support else (self.dist.a, self.dist.b)
        whole = [(x + ones[-2]).dtype.kind != "f" for x in examples]
        if any(whole) and np.any(np.isnan(ends[0])):
            raise ValueError(f"the parameters of {self.dist.name} are not valid, so it has no support")
        return tuple(x.astype(np.int64) if is_whole else x for x, is_whole in zip(ends, whole))


def _freeze(dist: Any, /, *args: Any, **kwds: Any) -> Any:
    return (Discrete if isinstance(dist, stats.rv_discrete) else Continuous)(dist, *args, **kwds)


for _dist in _NAMED:
    ports(_dist)(partial(_freeze, _dist))
ports(stats.rv_continuous.freeze)(_freeze)
unfrozen(stats.rv_continuous, _freeze, f"pdf logpdf {_COMMON}")
unfrozen(stats.rv_discrete, _freeze, f"pmf logpmf {_COMMON}")


def _variates(dist: Any, args: Any, kwds: Any, size: Any, generator: Any, seed: Any) -> Any:
    """SciPy scales and shifts a standard draw, and so these two have derivatives."""
    *shapes, loc, scale = [np.asarray(x) for x in _bound(dist, args, kwds)]
    size, (*spread, loc, scale) = variates_shape(size, *shapes, loc, scale)
    is_discrete = isinstance(dist, stats.rv_discrete)
    if (
        not hasattr(_FAMILIES, dist.name)
        or type(dist) is not type(getattr(stats, dist.name))
        or (type(dist).rvs is not (stats.rv_discrete if is_discrete else stats.rv_continuous).rvs)
    ):
        return by_scipy(dist, args, kwds, size, generator)
    _require_named(dist)
    with np.errstate(all="ignore"):
        are_valid = _Member(dist, *shapes, 0.0, 1.0).shapes_are_valid
    if not np.all(are_valid & (scale >= 0)):
        raise ValueError(f"Domain error in arguments: the scale or a shape of {dist.name} is not valid")
    # With no spread SciPy draws nothing, which only a generator that is used again can show.
    if not is_discrete and not isinstance(seed, int | np.integer) and np.all(scale == 0):
        return (loc + np.sqrt(scale) ** 2) * np.ones(size)  # so the slope in the scale is NaN, and not 0
    result = standard_variates(dist, shapes, spread, size, generator) * scale + loc
    return result if not is_discrete else result.astype(np.int64) if size else int(result)


def _rvs(dist: Any, /, *args: Any, size: Any = None, random_state: Any = None, **kwds: Any) -> Any:
    count = len(shape_names(dist)) + (1 if isinstance(dist, stats.rv_discrete) else 2)
    if len(args) == count + 1 and size is None:
        args, size = args[:-1], args[-1]
    return _variates(dist, args, kwds, size, generator_of(dist, random_state), random_state)


ports(
    *{type(x).rvs for x in vars(stats).values() if isinstance(x, stats.rv_continuous | stats.rv_discrete)},
    always=True,
)(_rvs)


@ports(type(stats.norm()).rvs, always=True)
def _frozen_rvs(self: Any, size: Any = None, random_state: Any = None) -> Any:
    return _variates(self.dist, self.args, self.kwds, size, generator_of(self, random_state), random_state)


@ports(stats.rv_continuous.stats)
def _stats(dist: Any, /, *args: Any, moments: str = "mv", **kwds: Any) -> Any:
    if args and isinstance(args[-1], str):
        args, moments = args[:-1], args[-1]
    return _freeze(dist, *args, **kwds).stats(moments)


@ports(stats.rv_continuous.nnlf)
def _nnlf(dist: Any, theta: Any, x: Any) -> Any:
    def total(member: _Member) -> Any:
        is_possible = member.is_valid & np.all(member.holds(member.standardised(x)))
        return np.where(is_possible, -np.sum(member.density(x, True), 0), np.inf)[()]

    if len(theta) != dist.numargs + (1 if isinstance(dist, stats.rv_discrete) else 2):
        raise ValueError(f"theta must hold every parameter of {dist.name}")
    return _freeze(dist, *theta)._ask(total)


@ports(stats.norm.fit)
def _fit_normal(dist: Any, data: Any, *, floc: Any = None, fscale: Any = None) -> Any:
    data = np.asarray_chkfinite(data)
    if floc is not None and fscale is not None:
        raise ValueError("both parameters are fixed, so there is nothing to fit")
    loc = data.mean() if floc is None else floc
    return loc, np.sqrt(np.mean((data - loc) ** 2)) if fscale is None else fscale

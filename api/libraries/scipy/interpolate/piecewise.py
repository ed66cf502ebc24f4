"""Polynomials between breakpoints, in the power basis."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import interpolate

from ....tracing.core.ports import ports
from ....tracing.libraries.common import static_int
from ..stencils import in_double, trailing
from .curves import Curve, interval, policy

_CLASSES = [
    interpolate.PPoly,
    interpolate.CubicHermiteSpline,
    interpolate.CubicSpline,
    interpolate.PchipInterpolator,
    interpolate.Akima1DInterpolator,
]


def _horner(c: Any, x: Any) -> Any:
    total = c[0]
    for power in range(1, len(c)):
        total = total * x + c[power]
    return total


def _derived(c: Any, nu: int) -> Any:
    if nu >= len(c):
        return np.zeros_like(c[:1])
    factors = [float(math.perm(power, nu)) for power in range(len(c) - 1, nu - 1, -1)]
    return c[: len(c) - nu] * trailing(factors, c.ndim - 1)


class Piecewise(Curve, of=_CLASSES):
    """`c[m, i]` multiplies `(x - self.x[i]) ** (len(c) - 1 - m)`."""

    _changing = ("extend",)

    def __init__(
        self, original: type, c: Any, x: Any, extrapolate: Any, axis: int, rises: Any = True
    ) -> None:
        self._original, self.c, self.x, self._rises = original, c, x, rises
        self.extrapolate, self.axis = policy(extrapolate, True), axis

    @classmethod
    def of(cls, plain: Any) -> Any:
        return _construct_fast(type(plain), plain.c, plain.x, plain.extrapolate, plain.axis)

    def _with(self, c: Any, extrapolate: Any) -> Piecewise:
        return Piecewise(self._original, c, self.x, extrapolate, self.axis, self._rises)

    def _ends(self) -> tuple[Any, Any]:
        return self.x[0], self.x[-1]

    def _at(self, x: Any, nu: int) -> Any:
        i = interval(self.x, x) if self._rises else interval(-self.x, -x)
        c = np.asarray(self.c)[:, i]
        return _horner(_derived(c, nu) if nu else c, trailing(x - self.x[i], self.c.ndim - 2))

    def derivative(self, nu: Any = 1) -> Piecewise:
        nu = static_int(nu, "`nu`")
        return self.antiderivative(-nu) if nu < 0 else self._with(_derived(self.c, nu), self.extrapolate)

    def antiderivative(self, nu: Any = 1) -> Piecewise:
        c, nu = self.c, static_int(nu, "`nu`")
        if nu <= 0:
            return self.derivative(-nu)
        widths = trailing(np.diff(self.x), c.ndim - 2)
        for _ in range(nu):
            c = c / trailing(np.arange(len(c), 0, -1), c.ndim - 1)
            areas = _horner(c, widths) * widths
            c = np.concatenate(
                [c, np.concatenate([np.zeros_like(areas[:1]), np.cumsum(areas[:-1], 0)])[None]]
            )
        return self._with(c, self.extrapolate != "periodic" and self.extrapolate)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        limits, extrapolate = np.array([a, b], float), policy(extrapolate, self.extrapolate)
        area = self._integral(self.antiderivative(), limits, extrapolate == "periodic")
        return area if extrapolate else np.where(np.all(self._contains(limits)), area, np.nan)


@ports(interpolate.PPoly.construct_fast)
def _construct_fast(cls: type, c: Any, x: Any, extrapolate: Any = None, axis: Any = 0) -> Any:
    x = np.asarray(x)
    return Piecewise(cls, np.asarray(c), x, extrapolate, static_int(axis, "`axis`"), x[-1] >= x[0])


@ports(interpolate.PPoly)
def _ppoly(c: Any, x: Any, extrapolate: Any = None, axis: Any = 0) -> Any:
    c, x, axis = in_double(c), np.asarray(x, float), static_int(axis, "`axis`")
    if not 0 <= axis < c.ndim - 1 or not c.shape[axis]:
        raise ValueError("c needs an axis of powers at `axis`, and then one of intervals")
    if x.ndim != 1 or x.size < 2 or c.shape[axis + 1] != x.size - 1:
        raise ValueError("x must be a vector with one breakpoint more than there are intervals")
    if not (np.all(np.diff(x) >= 0) or np.all(np.diff(x) <= 0)):
        raise ValueError("`x` must be strictly increasing or decreasing.")
    return _construct_fast(interpolate.PPoly, np.moveaxis(c, (axis, axis + 1), (0, 1)), x, extrapolate, axis)

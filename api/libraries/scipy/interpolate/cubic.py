"""Cubics through samples. They differ in how they choose the slope at each sample."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import interpolate

from ....tracing.core.operands import static
from ....tracing.core.ports import ports
from ....tracing.libraries.common import static_int
from ..stencils import in_double, trailing
from .curves import policy, solve_banded
from .piecewise import Piecewise


class _Samples:
    """Checked, with the interpolated axis first. Each interval has a width `h` and the slope of its chord."""

    def __init__(self, x: Any, y: Any, axis: Any, may_be_complex: bool = True) -> None:
        x, y = in_double(x), in_double(y)
        if x.dtype.kind == "c" or (y.dtype.kind == "c" and not may_be_complex):
            raise ValueError("this interpolator takes real values only")
        self.axis = static_int(axis, "`axis`") % y.ndim
        if x.ndim != 1 or len(x) < 2 or len(x) != y.shape[self.axis]:
            raise ValueError("`x` must be a vector of at least 2 entries, as long as `y` is along `axis`")
        if not (np.all(np.isfinite(x)) & np.all(np.isfinite(y))):
            raise ValueError("`x` and `y` must contain only finite values.")
        if np.any(x[1:] <= x[:-1]):
            raise ValueError("`x` must be strictly increasing sequence.")
        self.x, self.y, self.h = x.copy(), np.moveaxis(y, self.axis, 0), trailing(np.diff(x), y.ndim - 1)
        self.chords = np.diff(self.y, axis=0) / self.h

    def spline(self, original: type, slopes: Any, extrapolate: Any) -> Piecewise:
        bend = (slopes[:-1] + slopes[1:] - 2 * self.chords) / self.h
        c = np.stack([bend / self.h, (self.chords - slopes[:-1]) / self.h - bend, slopes[:-1], self.y[:-1]])
        return Piecewise(original, c, self.x, extrapolate, self.axis)


@ports(interpolate.CubicHermiteSpline)
def _hermite(x: Any, y: Any, dydx: Any, axis: Any = 0, extrapolate: Any = None) -> Any:
    samples, slopes = _Samples(x, y, axis), in_double(dydx)
    if slopes.shape != np.shape(y) or not np.all(np.isfinite(slopes)):
        raise ValueError("`dydx` must have the shape of `y`, and contain only finite values")
    return samples.spline(interpolate.CubicHermiteSpline, np.moveaxis(slopes, samples.axis, 0), extrapolate)


def _monotone_end(h: Any, m: Any) -> Any:
    """The slope of the parabola through the outer three samples, held to what keeps the shape."""
    slope = ((2 * h[0] + h[1]) * m[0] - h[0] * m[1]) / (h[0] + h[1])
    overshoots = (np.sign(m[0]) != np.sign(m[1])) & (abs(slope) > 3 * abs(m[0]))
    return np.where(np.sign(slope) != np.sign(m[0]), 0, np.where(overshoots, 3 * m[0], slope))[None]


@ports(interpolate.PchipInterpolator)
def _pchip(x: Any, y: Any, axis: Any = 0, extrapolate: Any = None) -> Any:
    samples = _Samples(x, y, axis, may_be_complex=False)
    h, m = samples.h, samples.chords
    if len(m) == 1:
        return samples.spline(interpolate.PchipInterpolator, np.concatenate([m, m]), extrapolate)
    is_monotone, left, right = np.sign(m[:-1]) * np.sign(m[1:]) > 0, 2 * h[1:] + h[:-1], h[1:] + 2 * h[:-1]
    harmonic = (left + right) / (
        left / np.where(is_monotone, m[:-1], 1) + right / np.where(is_monotone, m[1:], 1)
    )
    slopes = [_monotone_end(h, m), np.where(is_monotone, harmonic, 0), _monotone_end(h[::-1], m[::-1])]
    return samples.spline(interpolate.PchipInterpolator, np.concatenate(slopes), extrapolate)


@ports(interpolate.pchip_interpolate)
def _pchip_interpolate(xi: Any, yi: Any, x: Any, der: Any = 0, axis: Any = 0) -> Any:
    spline = interpolate.PchipInterpolator(xi, yi, axis)
    return [spline(x, nu) for nu in der] if np.ndim(der) else spline(x, der)


@ports(interpolate.Akima1DInterpolator)
def _akima(x: Any, y: Any, axis: Any = 0, *, method: Any = "akima", extrapolate: Any = None) -> Any:
    if method not in ("akima", "makima"):
        raise NotImplementedError(f"`method`={method} is unsupported.")
    samples = _Samples(x, y, axis, may_be_complex=False)
    m = samples.chords if len(samples.chords) > 1 else np.concatenate([samples.chords] * 2)
    for _ in range(2):
        m = np.concatenate([2 * m[:1] - m[1:2], m, 2 * m[-1:] - m[-2:-1]])
    change = abs(m[1:] - m[:-1]) + (abs(m[1:] + m[:-1]) / 2 if method == "makima" else 0)
    total = change[2:] + change[:-2]
    is_defined = total > 1e-9 * np.max(total, initial=0)
    weighted = m[1:-2] + change[:-2] / np.where(is_defined, total, 1) * (m[2:-1] - m[1:-2])
    slopes = np.where(is_defined, weighted, (m[3:] + m[:-3]) / 2)[: len(samples.x)]
    return samples.spline(interpolate.Akima1DInterpolator, slopes, policy(extrapolate, False))


def _end_equation(condition: Any, h: Any, m: Any, outward: int, is_parabola: bool) -> tuple[Any, Any, Any]:
    """The factors of the outer slope and of its neighbour, and their sum. `h` and `m` start at that end."""
    if isinstance(condition, str):
        if condition in ("clamped", "natural"):
            condition = 1 if condition == "clamped" else 2, np.zeros(m.shape[1:])
        elif condition != "not-a-knot":
            raise ValueError(f"bc_type={condition} is not allowed.")
        elif len(h) == 1:
            return 1.0, 0.0, m[0]
        elif is_parabola:
            return 1.0, 1.0, 2 * m[0]
        else:
            both = h[0] + h[1]
            return h[1], both, ((h[0] + 2 * both) * h[1] * m[0] + h[0] ** 2 * m[1]) / both
    if not isinstance(condition, tuple | list | np.ndarray) or len(condition) != 2:
        raise ValueError("a derivative at an end must be given as (order, value)")
    order, value = static(condition[0], "the order of a derivative"), in_double(condition[1])
    if order not in (1, 2) or value.shape != m.shape[1:]:
        raise ValueError("a derivative at an end must be of order 1 or 2, and have the shape of one sample")
    return (1.0, 0.0, value) if order == 1 else (2.0, 1.0, 3 * m[0] + outward * value * h[0] / 2)


def _smooth_slopes(h: Any, m: Any, first: Any, last: Any) -> Any:
    """Those that make the second derivative continuous, and meet these equations at the ends."""
    rows = np.stack([h[1:], 2 * (h[:-1] + h[1:]), h[:-1]], 1)
    band = np.concatenate([np.array([[0, first[0], first[1]]]), rows, np.array([[last[1], last[0], 0]])])
    h = trailing(h, m.ndim - 1)
    inner = 3 * (h[1:] * m[:-1] + h[:-1] * m[1:])
    return solve_banded(band, np.concatenate([np.asarray(first[2])[None], inner, np.asarray(last[2])[None]]))


def _periodic_slopes(h: Any, m: Any) -> Any:
    """Clamp both ends to one unknown slope, and choose that to make the seam smooth."""
    flat, unit = (1.0, 0.0, np.zeros_like(m[0])), (1.0, 0.0, 1.0)
    base, response = _smooth_slopes(h, m, flat, flat), _smooth_slopes(h, np.zeros_like(h), unit, unit)
    missing = 3 * (h[0] * m[-1] + h[-1] * m[0]) - h[0] * base[-2] - h[-1] * base[1]
    slope = missing / (2 * (h[0] + h[-1]) + h[0] * response[-2] + h[-1] * response[1])
    return base + trailing(response, m.ndim - 1) * slope


@ports(interpolate.CubicSpline)
def _cubic_spline(x: Any, y: Any, axis: Any = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None) -> Any:
    samples = _Samples(x, y, axis)
    h, m = np.diff(samples.x), samples.chords
    if isinstance(bc_type, str) and bc_type == "periodic":
        if not np.allclose(samples.y[0], samples.y[-1], rtol=1e-15, atol=1e-15):
            raise ValueError("the first and the last `y` must be equal when bc_type='periodic'")
        return samples.spline(
            interpolate.CubicSpline, _periodic_slopes(h, m), policy(extrapolate, "periodic")
        )
    start, end = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
    is_parabola = len(h) == 2 and all(isinstance(one, str) and one == "not-a-knot" for one in (start, end))
    first, last = (
        _end_equation(start, h, m, -1, is_parabola),
        _end_equation(end, h[::-1], m[::-1], 1, is_parabola),
    )
    return samples.spline(interpolate.CubicSpline, _smooth_slopes(h, m, first, last), extrapolate)

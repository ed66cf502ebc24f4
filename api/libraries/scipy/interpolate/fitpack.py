"""FITPACK's interfaces to B-splines. Its splines can be read, and those that interpolate can be made."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import interpolate

from ....tracing.core.operands import static
from ....tracing.core.ports import Twin, ports
from ....tracing.libraries.common import only, static_int
from .bsplines import Spline, clamped, derived, tensor_spline

_BEYOND = ("extrapolate", "zeros", "raise", "const")  # `ext` is one of these, or its position


def _beyond(ext: Any) -> int:
    ext = static(ext, "`ext`")
    if ext not in (*_BEYOND, *range(4)):
        raise ValueError(f"Unknown extrapolation mode {ext}.")
    return _BEYOND.index(ext) if isinstance(ext, str) else int(ext)


def _interpolating(x: Any, y: Any, k: Any, axis: int = 0) -> Any:
    if not 1 <= static_int(k, "the degree") <= 5:
        raise ValueError("the degree must be from 1 to 5")
    return interpolate.make_interp_spline(x, np.array(y), k, axis=axis, check_finite=False)


@ports(interpolate.splev)
def _splev(x: Any, tck: Any, der: Any = 0, ext: Any = 0) -> Any:
    x, der, ext = np.asarray(x, float), static_int(der, "`der`"), _beyond(ext)
    if isinstance(tck, interpolate.BSpline):
        if tck.c.ndim > 1 or ext:
            raise ValueError("a BSpline that is given to splev must have scalar values, and ext must be 0")
        return tck(x, der, extrapolate=True)
    t, c, k = tck
    if np.ndim(c) > 1:
        return [_splev(x, (t, row, k), der, ext) for row in c]
    spline = Spline(t, c, k)
    if not 0 <= der <= spline.k:
        raise ValueError(f"0<=der={der}<=k={spline.k} must hold")
    start, end = spline._ends()
    is_outside = (x < start) | (x > end)
    if ext == 2 and np.any(is_outside):
        raise ValueError("Found x value not in the domain")
    y = spline(clamped(x, start, end) if ext == 3 and not der else x, der)
    return np.where(is_outside, 0, y) if ext == 1 else y


@ports(interpolate.splrep)
def _splrep(x: Any, y: Any, *, k: Any = 3, s: Any = None) -> Any:
    only("scipy.interpolate.splrep", "s", s, None, 0)
    spline = _interpolating(x, y, k)
    return spline.t, np.pad(spline.c, (0, spline.k + 1)), spline.k


@ports(interpolate.splint)
def _splint(a: Any, b: Any, tck: Any) -> Any:
    if isinstance(tck, interpolate.BSpline):
        return tck.integrate(a, b, extrapolate=False)
    t, c, k = tck
    if np.ndim(c) > 1:
        return [_splint(a, b, (t, row, k)) for row in c]
    return float(Spline(t, c, k, False).integrate(a, b))


_UNIVARIATE = [
    interpolate.UnivariateSpline,
    interpolate.InterpolatedUnivariateSpline,
    interpolate.LSQUnivariateSpline,
]


class Univariate(Twin, of=_UNIVARIATE):
    _changing = ("set_smoothing_factor",)

    def __init__(self, original: type, tck: Any, ext: Any) -> None:
        self._original, self._tck, self.ext = original, tck, _beyond(ext)

    @classmethod
    def of(cls, plain: Any) -> Any:
        knots, c = plain.get_knots(), plain.get_coeffs()
        k = len(c) - len(knots) + 1
        return Univariate(type(plain), (np.pad(knots, k, "edge"), c, k), plain.ext)

    def __call__(self, x: Any, nu: Any = 0, ext: Any = None) -> Any:
        return _splev(x, self._tck, nu, self.ext if ext is None else ext)

    def get_knots(self) -> Any:
        t, _, k = self._tck
        return t[k : len(t) - k]

    def get_coeffs(self) -> Any:
        t, c, k = self._tck
        return c[: len(t) - k - 1]

    def integral(self, a: Any, b: Any) -> Any:
        return _splint(a, b, self._tck)

    def derivative(self, n: Any = 1) -> Univariate:
        t, c, k = self._tck
        ext = 1 if self.ext == 3 else self.ext
        return Univariate(interpolate.UnivariateSpline, derived(t, c, k, static_int(n, "`n`")), ext)

    def antiderivative(self, n: Any = 1) -> Univariate:
        t, c, k = self._tck
        return Univariate(interpolate.UnivariateSpline, derived(t, c, k, -static_int(n, "`n`")), self.ext)


@ports(interpolate.InterpolatedUnivariateSpline)
def _interpolated(x: Any, y: Any, *, k: Any = 3, ext: Any = 0, check_finite: Any = False) -> Any:
    if static(check_finite, "`check_finite`"):
        x, y = np.asarray_chkfinite(x), np.asarray_chkfinite(y)
    return Univariate(interpolate.InterpolatedUnivariateSpline, _interpolating(x, y, k).tck, ext)


@ports(interpolate.UnivariateSpline)
def _univariate(x: Any, y: Any, *, k: Any = 3, s: Any = None, ext: Any = 0, check_finite: Any = False) -> Any:
    only("scipy.interpolate.UnivariateSpline of traced samples", "s", s, 0)
    return _interpolated(x, y, k=k, ext=ext, check_finite=check_finite)


_BIVARIATE = [
    interpolate.RectBivariateSpline,
    interpolate.SmoothBivariateSpline,
    interpolate.LSQBivariateSpline,
]


class Bivariate(Twin, of=_BIVARIATE):
    def __init__(self, original: type, knots: Any, c: Any, degrees: Any) -> None:
        self._original, self.tck, self.degrees = original, (*knots, c), tuple(degrees)

    @classmethod
    def of(cls, plain: Any) -> Any:
        return Bivariate(type(plain), plain.get_knots(), plain.get_coeffs(), plain.degrees)

    def get_knots(self) -> Any:
        return self.tck[:2]

    def get_coeffs(self) -> Any:
        return self.tck[2]

    def __call__(self, x: Any, y: Any, dx: Any = 0, dy: Any = 0, grid: Any = True) -> Any:
        x, y, orders = np.asarray(x, float), np.asarray(y, float), static((dx, dy), "`dx` or `dy`")
        (tx, ty, c), (kx, ky) = self.tck, self.degrees
        if any(orders) and not (0 <= orders[0] < kx and 0 <= orders[1] < ky):
            raise ValueError("the order of a derivative must be less than the degree")
        if static(grid, "`grid`"):
            x, y = x.reshape(-1, 1), y.reshape(1, -1)
            if not (np.all(np.diff(x, axis=0) >= 0) & np.all(np.diff(y) >= 0)):
                raise ValueError("x and y must be increasing when `grid` is True")
        else:
            x, y = np.broadcast_arrays(x, y)
        points = clamped(x, tx[kx], tx[-kx - 1]), clamped(y, ty[ky], ty[-ky - 1])
        c = c.reshape(len(tx) - kx - 1, len(ty) - ky - 1)
        return np.asarray(tensor_spline((tx, ty), c, self.degrees, points, orders))

    def ev(self, xi: Any, yi: Any, dx: Any = 0, dy: Any = 0) -> Any:
        return self(xi, yi, dx, dy, grid=False)


@ports(interpolate.RectBivariateSpline)
def _rectangular(x: Any, y: Any, z: Any, *, kx: Any = 3, ky: Any = 3, s: Any = 0) -> Any:
    only("scipy.interpolate.RectBivariateSpline of traced samples", "s", s, 0)
    across = _interpolating(np.ravel(y), z, ky, axis=1)
    down = _interpolating(np.ravel(x), across.c, kx, axis=1)
    return Bivariate(interpolate.RectBivariateSpline, (down.t, across.t), down.c.ravel(), (down.k, across.k))

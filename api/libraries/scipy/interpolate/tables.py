"""Look-up in tables: `interp1d` and regular grids."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import interpolate

from ....tracing.core.operands import axis_of, static
from ....tracing.core.ports import Twin, ports
from ....tracing.core.registry import unsupported
from ....tracing.libraries.common import bounded, only
from ..stencils import floating, tensor_sum, trailing
from .bsplines import tensor_spline
from .curves import interval, placed

_DEGREES = {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3}
_LOCAL = ("linear", "nearest", "nearest-up", "previous", "next")
_GRID_DEGREES = {"slinear": 1, "cubic": 3, "quintic": 5}


def _private_spline(plain: Any, point: Any) -> Any:
    """The spline that a plain interpolator keeps, if it gives what the interpolator does."""
    spline = getattr(plain, "_spline", None)
    if spline is None or not np.array_equal(np.ravel(spline(point)), np.ravel(plain(point)), equal_nan=True):
        raise unsupported(f"this {type(plain).__name__}, whose spline cannot be read, at traced points")
    return spline


class Table(Twin, of=[getattr(interpolate, "interp1d", None)]):
    """`x` is sorted. `kind` is one of `_LOCAL`, or a spline with the interpolated axis first."""

    def __init__(self, x: Any, y: Any, kind: Any, axis: int, bounds_error: Any, fill_value: Any) -> None:
        self._original, self.x, self._y, self._kind, self.axis = interpolate.interp1d, x, y, kind, axis
        self.bounds_error, self.fill_value = bounds_error, fill_value

    @property
    def y(self) -> Any:
        return self._y

    @y.setter
    def y(self, y: Any) -> None:
        raise unsupported(
            "a new `y` for an interp1d, which SciPy reads only for some kinds,", "make a new one"
        )

    @classmethod
    def of(cls, plain: Any) -> Any:
        kind = getattr(plain, "_kind", None)
        kind = kind if kind in _LOCAL else _private_spline(plain, (plain.x[0] + plain.x[1]) / 2)
        return Table(plain.x, plain.y, kind, plain.axis, plain.bounds_error, plain.fill_value)

    def _inside(self, points: Any, y: Any) -> Any:
        x, kind, spare = self.x, self._kind, y.ndim - 1
        if not isinstance(kind, str):
            return kind(points).reshape((*points.shape, *y.shape[1:]))
        if kind in ("nearest", "nearest-up"):
            return y[
                np.searchsorted(x[1:] / 2 + x[:-1] / 2, points, "left" if kind == "nearest" else "right")
            ]
        if kind != "linear":
            return y[
                np.searchsorted(x[1:], points, "right")
                if kind == "previous"
                else np.searchsorted(x[:-1], points)
            ]
        # Where SciPy calls np.interp, a knot belongs to the segment on its right, and keeps its own value.
        is_interp = not spare and x.dtype in (float, int) and y.dtype == float and not self._extrapolates()
        i = interval(x, points, "right" if is_interp else "left")
        slopes = (y[i + 1] - y[i]) / trailing(x[i + 1] - x[i], spare)
        values = slopes * trailing(points - x[i], spare) + y[i]
        for j in (i, i + 1) if is_interp else ():
            values = np.where(np.isnan(values) & (points == x[j]), y[j], values)
        return values

    def _extrapolates(self) -> bool:
        return isinstance(self.fill_value, str) and self.fill_value == "extrapolate"

    def __call__(self, x: Any) -> Any:
        points, y, fill = floating(x), np.moveaxis(self.y, self.axis, 0), self.fill_value
        values = np.asarray(self._inside(points, y))
        if not self._extrapolates():
            sides = points < self.x[0], points > self.x[-1]
            if self.bounds_error and np.any(sides[0] | sides[1]):
                raise ValueError("A value in x_new is outside the interpolation range.")
            fills = fill if isinstance(fill, tuple) and len(fill) == 2 else (fill, fill)
            for is_beyond, value in () if self.bounds_error else zip(sides, fills):
                value = np.broadcast_to(value, y.shape[1:] or (1,)).reshape(y.shape[1:]).astype(values.dtype)
                values = np.where(trailing(is_beyond, y.ndim - 1), value, values)
        return placed(values, points.ndim, self.axis)


@ports(getattr(interpolate, "interp1d", None))
def _interp1d(
    x: Any,
    y: Any,
    kind: Any = "linear",
    axis: Any = -1,
    copy: Any = True,
    bounds_error: Any = None,
    fill_value: Any = np.nan,
    assume_sorted: Any = False,
) -> Any:
    kind, copy, bounds_error, is_sorted = static((kind, copy, bounds_error, assume_sorted), "an option")
    if not isinstance(kind, int) and kind not in (*_LOCAL, *_DEGREES):
        raise NotImplementedError(f"{kind} is unsupported: Use fitpack routines for other types.")
    x, y = np.array(x, copy=copy or None), floating(np.array(y, copy=copy or None))
    axis = axis_of(axis, y.ndim)
    if x.shape != (y.shape[axis],) or not len(x):
        raise ValueError("x and y arrays must be equal in length along interpolation axis.")
    if not is_sorted:
        order = np.argsort(x, kind="stable")
        x, y = x[order], np.take(y, order, axis)
    if isinstance(fill_value, str) and fill_value == "extrapolate":
        if bounds_error:
            raise ValueError("Cannot extrapolate and raise at the same time.")
        bounds_error = False
        if kind in ("previous", "next"):
            fill_value = (
                (np.nan, np.take(y, -1, axis)) if kind == "previous" else (np.take(y, 0, axis), np.nan)
            )
    if kind not in _LOCAL:
        degree, samples = _DEGREES.get(kind, kind), np.moveaxis(y, axis, 0)
        if degree > 1:  # one NaN spoils every column
            samples = np.where(np.any(np.isnan(samples)), np.nan, samples)
        kind = interpolate.make_interp_spline(x, samples, degree, check_finite=False)
    return Table(x, y, kind, axis, bounds_error is None or bounds_error, fill_value)


def coordinates(xi: Any, rank: int) -> list[Any]:
    """An array for each axis of the grid."""
    xi = xi[0] if isinstance(xi, tuple) and len(xi) == 1 else xi
    if isinstance(xi, tuple):
        points = list(np.broadcast_arrays(*[np.asarray(x, float) for x in xi]))
    else:
        xi = np.asarray(xi, float)
        xi = xi.reshape(-1, rank) if xi.ndim == 1 else xi
        points = [xi[..., d] for d in range(xi.shape[-1])]
    if len(points) != rank:
        raise ValueError(f"the points have {len(points)} coordinates, but the grid has {rank} dimensions")
    return points


def _require_method(method: Any) -> None:
    if method == "pchip" or str(method).endswith(("_legacy", "f2d")):
        only("interpolation on a grid", "method", method, "linear", "nearest", *_GRID_DEGREES)
    if method not in ("linear", "nearest", *_GRID_DEGREES):
        raise ValueError(f"Method '{method}' is not defined")


class Grid(Twin, of=[interpolate.RegularGridInterpolator]):
    """Each axis of `grid` rises. Where the given one fell, indices are flipped: that copies no table."""

    _original = interpolate.RegularGridInterpolator

    def __init__(self, grid: Any, values: Any, method: Any, bounds_error: Any, fill_value: Any) -> None:
        self._falls = [line[0] > line[-1] for line in grid]
        self.grid = tuple([line[::-1].copy() if falls else line for falls, line in zip(self._falls, grid)])
        self._values, self.method = values, method
        self.bounds_error, self.fill_value = static(bounds_error, "`bounds_error`"), fill_value
        self._splines: dict[str, Any] = {}  # knots and coefficients, by method

    @classmethod
    def of(cls, plain: Any) -> Any:
        twin = Grid(plain.grid, plain.values, plain.method, plain.bounds_error, plain.fill_value)
        if plain.method in _GRID_DEGREES:  # SciPy's coefficients are only as exact as its iterative solver
            spline = _private_spline(plain, [(line[0] + line[1]) / 2 for line in plain.grid])
            twin._splines[plain.method] = spline.t, spline.c
        return twin

    @property
    def values(self) -> Any:
        values = self._values
        for d in range(len(self.grid)):
            values = np.flip(values, d) if self._falls[d] else values
        return values

    def _fitted(self, method: str) -> tuple[Any, Any]:
        knots, c = list[Any](), self.values
        for d in range(len(self.grid)):
            spline = interpolate.make_interp_spline(self.grid[d], c, _GRID_DEGREES[method], axis=d)
            knots, c = [*knots, spline.t], np.moveaxis(spline.c, 0, d)
        return knots, c

    def _local(self, points: Any, method: str) -> Any:
        indices, weights = [], []
        for line, falls, x in zip(self.grid, self._falls, points):
            i = interval(line, x) if len(line) > 1 else np.zeros(x.shape, int)
            j = i + (len(line) > 1)
            share = (x - line[i]) / (line[j] - line[i]) if len(line) > 1 else np.zeros(x.shape)
            index = np.where(share <= 0.5, i, j) if method == "nearest" else np.stack([i, j])
            indices.append(bounded(np.where(falls, len(line) - 1 - index, index), len(line)))
            weights.append(np.stack([1 - share, share]))
        return (
            self._values[tuple(indices)]
            if method == "nearest"
            else tensor_sum(self._values, indices, weights)
        )

    def __call__(self, xi: Any, method: Any = None, *, nu: Any = None) -> Any:
        method, rank = self.method if method is None else method, len(self.grid)
        _require_method(method)
        points, is_inside, is_nan = coordinates(xi, rank), True, False
        for line, x in zip(self.grid, points):
            is_inside, is_nan = is_inside & (line[0] <= x) & (x <= line[-1]), is_nan | np.isnan(x)
        if self.bounds_error and not np.all(is_inside):
            raise ValueError("One of the requested xi is out of bounds")
        if method in _GRID_DEGREES:
            knots, c = self._splines.get(method) or self._fitted(method)
            orders = [0] * rank if nu is None else static(nu, "`nu`")
            values = tensor_spline(knots, c, [_GRID_DEGREES[method]] * rank, points, orders)
        elif nu is None:
            values = np.asarray(self._local(points, method))
        else:
            raise ValueError(f"Can only compute derivatives for spline methods, got {method=}.")
        spare = self._values.ndim - rank
        if not self.bounds_error and self.fill_value is not None:
            values = np.where(
                trailing(is_inside, spare), values, np.asarray(self.fill_value).astype(values.dtype)
            )
        return np.where(trailing(is_nan, spare), np.nan, values)


@ports(interpolate.RegularGridInterpolator)
def _grid(
    points: Any, values: Any, method: Any = "linear", bounds_error: Any = True, fill_value: Any = np.nan
) -> Any:
    _require_method(method)
    grid, values = [np.asarray(line, float) for line in points], floating(values)
    if [line.shape for line in grid] != [(n,) for n in values.shape[: len(grid)]]:
        raise ValueError("each axis of the grid must be a vector, as long as that axis of the values")
    if np.iscomplexobj(fill_value) and values.dtype.kind != "c":
        raise ValueError("fill_value must be either 'None' or of a type compatible with values")
    for line in grid:
        if not (np.all(line[1:] > line[:-1]) | np.all(line[1:] < line[:-1])):
            raise ValueError("The points in each dimension must be strictly ascending or descending")
    twin = Grid(grid, values, method, bounds_error, fill_value)
    if method in _GRID_DEGREES:
        twin._splines[method] = twin._fitted(method)
    return twin


@ports(interpolate.interpn)
def _interpn(
    points: Any,
    values: Any,
    xi: Any,
    method: Any = "linear",
    bounds_error: Any = True,
    fill_value: Any = np.nan,
) -> Any:
    _require_method(method)
    return interpolate.RegularGridInterpolator(points, values, method, bounds_error, fill_value)(xi)

"""Interpolation between scattered points. `scipy.spatial` finds the neighbours, and they give the rest."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import interpolate, spatial

from ....tracing.capture.python.ported import as_twin
from ....tracing.core.operands import static
from ....tracing.core.ports import Twin, ports
from ....tracing.libraries.common import only
from ..stencils import trailing
from .tables import coordinates


def _sites(points: Any) -> Any:
    """A row for each point. They may come as a tuple of coordinates."""
    points = points[0] if isinstance(points, tuple) and len(points) == 1 else points
    if isinstance(points, tuple):
        return np.stack(coordinates(points, len(points)), -1)
    points = np.array(points, float)
    return points[:, None] if points.ndim == 1 else points


def _framed(points: Any, values: Any, rescale: Any) -> tuple[Any, Any]:
    """The points as they are searched, and the offset and scale that took them there."""
    if points.ndim != 2 or points.shape[1] < 2:
        raise ValueError("the points must be a matrix with at least 2 columns")
    if len(values) != len(points):
        raise ValueError("different number of values and points")
    if not static(rescale, "`rescale`"):
        return points, None
    offset = np.mean(points, 0)
    spans = np.ptp(points - offset, 0)
    scale = np.where(spans > 0, spans, 1.0)
    return (points - offset) / scale, (offset, scale)


def _frame_of(plain: Any) -> Any:
    return None if plain.scale is None else (plain.offset, plain.scale)


def _queries(args: Any, rank: int, frame: Any) -> tuple[Any, tuple[Any, ...]]:
    """A row for each, and the shape that they came in."""
    xi = np.stack(coordinates(args, rank), -1)
    return (xi if frame is None else (xi - frame[0]) / frame[1]).reshape(-1, rank), xi.shape[:-1]


class Linear(Twin, of=[interpolate.LinearNDInterpolator]):
    _original = interpolate.LinearNDInterpolator

    def __init__(self, tri: Any, values: Any, fill_value: Any, frame: Any) -> None:
        self.tri, self._values, self.fill_value, self._frame = tri, values, fill_value, frame

    @classmethod
    def of(cls, plain: Any) -> Any:
        values = plain.values.reshape(len(plain.values), *plain.values_shape)
        return Linear(as_twin(plain.tri), values, plain.fill_value, _frame_of(plain))

    @property
    def values(self) -> Any:
        return self._values.reshape(len(self._values), -1)

    @values.setter
    def values(self, values: Any) -> None:
        self._values = np.reshape(values, self._values.shape)

    def __call__(self, *args: Any) -> Any:
        rank, spare = self.tri.points.shape[1], self._values.ndim - 1
        xi, shape = _queries(args, rank, self._frame)
        found = self.tri.find_simplex(xi)
        is_inside, vertices = found >= 0, self.tri.simplices[found]
        corners = self.tri.points[vertices]
        # A point outside has no simplex of its own, and the one that it got may be flat.
        edges = np.where(is_inside[:, None, None], corners[:, :-1] - corners[:, -1:], np.eye(rank))
        gaps = np.where(is_inside[:, None], xi - corners[:, -1], 0.0)
        shares = np.linalg.solve(np.swapaxes(edges, 1, 2), gaps[..., None])[..., 0]
        shares = np.concatenate([shares, 1 - np.sum(shares, 1, keepdims=True)], 1)
        values = np.sum(trailing(shares, spare) * self._values[vertices], 1)
        values = np.where(trailing(is_inside, spare), values, self.fill_value)
        return values.reshape((*shape, *self._values.shape[1:]))


@ports(interpolate.LinearNDInterpolator)
def _linear(points: Any, values: Any, fill_value: Any = np.nan, rescale: Any = False) -> Any:
    number = complex if np.iscomplexobj(values) else float
    values = np.asarray(values, number)
    if not isinstance(points, spatial.Delaunay):
        points, frame = _framed(_sites(points), values, rescale)
        return Linear(spatial.Delaunay(points), values, number(fill_value), frame)
    if _framed(points.points, values, rescale)[1] is not None:
        raise ValueError("a triangulation cannot be rescaled")
    return Linear(as_twin(points), values, number(fill_value), None)


class Nearest(Twin, of=[interpolate.NearestNDInterpolator]):
    _original = interpolate.NearestNDInterpolator

    def __init__(self, tree: Any, values: Any, frame: Any) -> None:
        self.tree, self.values, self._frame = tree, values, frame

    @classmethod
    def of(cls, plain: Any) -> Any:
        return Nearest(as_twin(plain.tree), plain.values, _frame_of(plain))

    def __call__(self, *args: Any) -> Any:
        xi, shape = _queries(args, self.tree.m, self._frame)
        values = self.values[self.tree.query(xi)[1]]
        values = values if np.iscomplexobj(values) else values.astype(float)
        return values.reshape((*shape, *values.shape[1:]))


@ports(interpolate.NearestNDInterpolator)
def _nearest(x: Any, y: Any, rescale: Any = False) -> Any:
    y = np.asarray(y)
    points, frame = _framed(x.points if isinstance(x, spatial.Delaunay) else _sites(x), y, rescale)
    return Nearest(spatial.cKDTree(points), y, frame)


@ports(interpolate.griddata)
def _griddata(
    points: Any, values: Any, xi: Any, method: Any = "linear", fill_value: Any = np.nan, rescale: Any = False
) -> Any:
    if method not in ("nearest", "linear", "cubic"):
        raise ValueError(f"Unknown interpolation method {method!r}")
    points = _sites(points)
    if points.shape[-1] == 1:
        if isinstance(xi, tuple):
            (xi,) = xi
        fill_value = "extrapolate" if method == "nearest" else fill_value
        return interpolate.interp1d(points.ravel(), values, method, 0, True, False, fill_value)(xi)
    only("griddata of several dimensions", "method", method, "nearest", "linear")
    if method == "nearest":
        return interpolate.NearestNDInterpolator(points, values, rescale)(xi)
    return interpolate.LinearNDInterpolator(points, values, fill_value, rescale)(xi)

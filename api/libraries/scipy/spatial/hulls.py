"""Triangulations and convex hulls. Qhull finds the simplices at run time, and they give the rest."""

from __future__ import annotations

import copy
import math
from functools import partial
from typing import Any

import numpy as np
from scipy import spatial

from ....base.errors import ErrorCode, TransformError
from ....stopping import stop_gradient
from ....tracing.core.operands import ensure
from ....tracing.core.ports import Twin, ports
from ....tracing.core.trace import here
from ....tracing.libraries.common import only
from ...searches import build, search

_FLAT = 1000 * np.finfo(np.float64).eps  # SciPy gives no transform below this reciprocal condition number


def _attributes_plainly(x: Any, *names: str) -> list[Any]:
    return [getattr(x, name) for name in names]


def _neighbours_plainly(mesh: Any) -> Any:
    return mesh.vertex_neighbor_vertices


def _find_simplex_plainly(mesh: Any, *args: Any) -> list[Any]:
    return [mesh.find_simplex(*args)]


def _hull_plainly(points: Any, options: Any) -> list[Any]:
    hull = spatial.ConvexHull(points, qhull_options=options)
    return _attributes_plainly(hull, "vertices", "simplices", "neighbors", "equations", "volume", "area")


def _points(name: str, points: Any, incremental: Any) -> Any:
    only(name, "incremental", incremental, False)
    points = np.array(points, np.float64)
    if points.ndim != 2 or points.shape[1] < 2:
        raise ValueError("the points must be a matrix with at least 2 columns")
    return points


def _normals(edges: Any) -> Any:
    """The cross product of d - 1 vectors in d dimensions."""
    d = edges.shape[-1]
    if d == 2:
        return edges[..., 0, ::-1] * np.array([1.0, -1.0])
    if d == 3:
        return np.cross(edges[..., 0, :], edges[..., 1, :])
    return np.stack([(-1) ** k * np.linalg.det(np.delete(edges, k, -1)) for k in range(d)], -1)


class _OfPoints(Twin):
    points: Any
    simplices: Any

    @property
    def npoints(self) -> int:
        return len(self.points)

    @property
    def ndim(self) -> Any:
        return self.points.shape[1]

    @property
    def nsimplex(self) -> int:
        return len(self.simplices)

    @property
    def min_bound(self) -> Any:
        return np.min(self.points, 0)

    @property
    def max_bound(self) -> Any:
        return np.max(self.points, 0)


class Delaunay(_OfPoints, of=[spatial.Delaunay]):
    _original, _changing = spatial.Delaunay, ("add_points",)

    def __init__(self, mesh: Any, points: Any, simplices: Any, neighbors: Any) -> None:
        self._mesh, self.points, self.simplices, self.neighbors = mesh, points, simplices, neighbors

    @classmethod
    def of(cls, plain: Any) -> Delaunay:
        """The program keeps a copy, since a search fills caches, which would look like a change."""
        return Delaunay(copy.deepcopy(plain), plain.points, plain.simplices, plain.neighbors)

    def _attribute(self, name: str, *shape: Any) -> Any:
        results = [(np.intc, *shape)]
        return search(f"scipy.spatial.Delaunay.{name}", _attributes_plainly, results, self._mesh, name)[0]

    @property
    def convex_hull(self) -> Any:
        return self._attribute("convex_hull", "facets", self.ndim)

    @property
    def coplanar(self) -> Any:
        return self._attribute("coplanar", "points", 3)

    @property
    def vertex_to_simplex(self) -> Any:
        return self._attribute("vertex_to_simplex", self.npoints)

    @property
    def vertex_neighbor_vertices(self) -> tuple[Any, ...]:
        name = "scipy.spatial.Delaunay.vertex_neighbor_vertices"
        results = [(np.intc, self.npoints + 1), (np.intc, "neighbours")]
        return tuple(search(name, _neighbours_plainly, results, self._mesh))

    @property
    def transform(self) -> Any:
        """The inverse is by cofactors, since a flat simplex must give NaN and not an error."""
        corners = self.points[self.simplices]
        edges = corners[:, :-1] - corners[:, -1:]
        normals = np.stack([_normals(np.delete(edges, k, 1)) for k in range(self.ndim)], 1)
        inverse = normals / np.sum(normals * edges, -1, keepdims=True)
        condition = np.max(np.sum(abs(edges), 2), 1) * np.max(np.sum(abs(inverse), 1), 1)
        is_solid = (condition * _FLAT <= 1)[:, None, None]
        return np.where(is_solid, np.concatenate([inverse, corners[:, -1:]], 1), np.nan)

    def find_simplex(self, xi: Any, bruteforce: Any = False, tol: Any = None) -> Any:
        xi, name = np.asarray(xi), "scipy.spatial.Delaunay.find_simplex"
        results = [(np.intc, *xi.shape[:-1])]
        return np.asarray(search(name, _find_simplex_plainly, results, self._mesh, xi, bruteforce, tol)[0])


@ports(spatial.Delaunay)
def _delaunay(
    points: Any, furthest_site: Any = False, incremental: Any = False, qhull_options: Any = None
) -> Delaunay:
    name = "scipy.spatial.Delaunay"
    points = _points(name, points, incremental)
    mesh = build(name, spatial.Delaunay, points, furthest_site, False, qhull_options)
    results = [(np.intc, "simplices", points.shape[1] + 1)] * 2
    found = search(f"{name}.simplices", _attributes_plainly, results, mesh, "simplices", "neighbors")
    return Delaunay(mesh, points, *found)


class ConvexHull(_OfPoints, of=[spatial.ConvexHull]):
    _original, _changing = spatial.ConvexHull, ("add_points",)

    def __init__(self, points: Any, qhull_options: Any) -> None:
        d, self.points = points.shape[1], points
        sizes = (float, "facets", d + 1), (float,), (float,)
        results = [(np.intc, "vertices"), (np.intc, "facets", d), (np.intc, "facets", d), *sizes]
        found = search("scipy.spatial.ConvexHull", _hull_plainly, results, points, qhull_options)
        self.vertices, self.simplices, self.neighbors, self._planes, self._volume, self._area = found

    def _facets(self) -> tuple[Any, Any]:
        """A corner of each, and its outward normal, whose length is its area."""
        corners = self.points[self.simplices]
        normals = _normals(corners[:, 1:] - corners[:, :1]) / math.factorial(self.ndim - 1)
        return corners[:, 0], normals * np.sign(np.sum(normals * self._planes[:, :-1], -1, keepdims=True))

    @property
    def volume(self) -> float:
        corners, normals = self._facets()
        return _checked(np.sum((corners - stop_gradient(corners[0])) * normals) / self.ndim, self._volume)

    @property
    def area(self) -> float:
        return _checked(np.sum(np.linalg.norm(self._facets()[1], axis=-1)), self._area)

    @property
    def equations(self) -> Any:
        """A simplex of no area has the plane of the facet that it was cut from."""
        corners, normals = self._facets()
        areas = np.linalg.norm(normals, axis=-1, keepdims=True)
        normals = np.where(areas > 1e-13 * self.area, normals / areas, self._planes[:, :-1])
        return np.concatenate([normals, -np.sum(normals * corners, -1, keepdims=True)], -1)


def _checked(ours: Any, qhulls: Any) -> float:
    """Some options move the points, and the simplices of a facet with many corners may overlap."""
    error = partial(TransformError, ErrorCode.UNSUPPORTED_OP, at=here(), hint="pass qhull_options='QJ'")
    ensure(abs(ours - qhulls) <= 1e-7 * qhulls, error, "the simplices of this hull do not add up to its size")
    return float(ours)


@ports(spatial.ConvexHull)
def _convex_hull(points: Any, incremental: Any = False, qhull_options: Any = None) -> ConvexHull:
    return ConvexHull(_points("scipy.spatial.ConvexHull", points, incremental), qhull_options)

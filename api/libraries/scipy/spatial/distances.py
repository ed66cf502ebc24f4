"""Distances between all pairs of points."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....base.types import FLOAT64
from ....tracing.core.dispatch import dispatch
from ....tracing.core.registry import implements
from ....tracing.libraries.common import only
from ....tracing.libraries.numpy.creation import copied


def _points(x: Any) -> Any:
    points = copied(x, FLOAT64)
    if points.ndim != 2:
        raise ValueError("the points must be a 2-dimensional array")
    return points


def _distances(name: str, a: Any, b: Any, metric: Any) -> Any:
    """Along the last axis. Between equal points the slope is 0, as a norm's is."""
    only(name, "metric", metric, "euclidean", "sqeuclidean", "cityblock", "chebyshev")
    gaps = a - b
    if metric == "sqeuclidean":
        return np.sum(gaps * gaps, -1)
    if metric == "chebyshev":  # for which SciPy passes over NaNs
        return np.nanmax(abs(gaps), -1, initial=0)
    return np.linalg.norm(gaps, 1 if metric == "cityblock" else None, -1)


@implements("scipy.spatial.distance.cdist")
def _cdist(XA: Any, XB: Any, metric: Any = "euclidean") -> Any:
    a, b = _points(XA), _points(XB)
    if a.shape[1] != b.shape[1]:
        raise ValueError("XA and XB must have the same number of columns")
    return _distances("cdist", a[:, None], b, metric)


@implements("scipy.spatial.distance.pdist")
def _pdist(X: Any, metric: Any = "euclidean") -> Any:
    points = _points(X)
    first, second = dispatch(np.triu_indices, (points.length(), 1), {})
    return _distances("pdist", points[first], points[second], metric)

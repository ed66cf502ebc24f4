"""The best match of two sets of points by a shift, a scale and a rotation or reflection."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import spatial

from ....tracing.core.ports import ports


def _standardised(points: Any) -> Any:
    points = np.asarray(points, np.float64)
    if points.ndim != 2 or not points.size:
        raise ValueError("the points must be a matrix that is not empty")
    points = points - np.mean(points, 0)
    if not 0 < (size := np.linalg.norm(points)) < np.inf:
        raise ValueError("the points must be finite, and not all the same")
    return points / size


@ports(spatial.procrustes)
def _procrustes(data1: Any, data2: Any) -> tuple[Any, Any, Any]:
    target, moving = _standardised(data1), _standardised(data2)
    if target.shape != moving.shape:
        raise ValueError("the two sets of points must have one shape")
    u, s, vh = np.linalg.svd(moving.T @ target)
    moved = np.sum(s) * moving @ (u @ vh)
    return target, moved, np.sum((target - moved) ** 2)

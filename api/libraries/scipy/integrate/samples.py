"""Integrals of samples."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....tracing.core.operands import axis_of, shape_of, static
from ....tracing.core.registry import implements
from ....tracing.libraries.numpy.calculus import strips, trapezoid


@implements("scipy.integrate.cumulative_trapezoid")
def _cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1, initial: Any = None) -> Any:
    if static(initial, "initial") not in (None, 0):
        raise ValueError("`initial` must be `None` or `0`.")
    if not shape_of(y)[axis]:
        raise ValueError("At least one point is required along `axis`.")
    areas = np.cumsum(strips(y, x, dx, axis), axis)
    first = axis_of(axis, areas.ndim)
    return areas if initial is None else np.pad(areas, [(int(k == first), 0) for k in range(areas.ndim)])


implements("scipy.integrate.trapezoid")(trapezoid)

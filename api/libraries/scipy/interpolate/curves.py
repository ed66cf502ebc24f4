"""What splines of one variable share, whatever their basis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ....tracing.core.operands import static
from ....tracing.core.ports import Twin
from ....tracing.libraries.common import bounded, static_int
from ..stencils import trailing


def interval(knots: Any, x: Any, side: Any = "right") -> Any:
    """The i for which x lies between `knots[i]` and `knots[i + 1]`. The outer intervals have no end."""
    return bounded(np.searchsorted(knots[1:-1], x, side), len(knots) - 1)


def placed(values: Any, rank: int, axis: int) -> Any:
    """Move the leading axes, which are those of the points, to where the interpolated axis was."""
    return np.moveaxis(np.asarray(values), tuple(range(rank)), tuple(range(axis, axis + rank)))


def solve_banded(band: Any, rhs: Any) -> Any:
    """Solve equations whose row i has its diagonal in the middle of `band[i]`.

    Those of splines are diagonally dominant or totally positive, so elimination needs no pivoting.
    """
    n, k = len(band), band.shape[1] // 2
    band, x = np.pad(band, [(0, k), (0, 0)]), np.pad(rhs, [(0, k)] + [(0, 0)] * (rhs.ndim - 1))
    for i in range(n):
        for j in range(1, k + 1):
            factor = band[i + j, k - j] / band[i, k]
            band[i + j, k - j + 1 : 2 * k - j + 1] -= factor * band[i, k + 1 :]
            x[i + j] -= factor * x[i]
    if np.any(band[:n, k] == 0):
        raise np.linalg.LinAlgError("Collocation matrix is singular.")
    for i in range(n - 1, -1, -1):
        x[i] = (x[i] - sum([band[i, k + j] * x[i + j] for j in range(1, k + 1)])) / band[i, k]
    return x[:n]


def policy(extrapolate: Any, default: Any) -> Any:
    """True, False or "periodic"."""
    extrapolate = static(extrapolate, "`extrapolate`")
    return default if extrapolate is None else extrapolate if extrapolate == "periodic" else bool(extrapolate)


class Curve(Twin):
    """A subclass has `_ends()`, and `_at(x, nu)`, which extrapolates and puts the axes of `x` first."""

    extrapolate: Any
    axis: int
    _ends: Callable[[], tuple[Any, Any]]
    _at: Callable[[Any, int], Any]

    def __call__(self, x: Any, nu: Any = 0, extrapolate: Any = None) -> Any:
        x, nu, extrapolate = (
            np.asarray(x, float),
            static_int(nu, "`nu`"),
            policy(extrapolate, self.extrapolate),
        )
        if nu < 0:
            raise ValueError("the order of a derivative cannot be negative")
        if extrapolate == "periodic":
            start, end = self._ends()
            x = np.asarray(start + (x - start) % (end - start))
        values = self._at(x, nu)
        is_defined = ~np.isnan(x) if extrapolate else self._contains(x)
        return placed(np.where(trailing(is_defined, values.ndim - x.ndim), values, np.nan), x.ndim, self.axis)

    def _contains(self, x: Any) -> Any:
        start, end = self._ends()
        return (x >= np.minimum(start, end)) & (x <= np.maximum(start, end))

    def _integral(self, primitive: Curve, limits: Any, is_periodic: bool) -> Any:
        if not is_periodic:
            values = primitive._at(limits, 0)
            return np.asarray(values[1] - values[0])
        start, end = self._ends()
        turns, rest = np.divmod(limits - start, end - start)
        values = primitive._at(np.append(start + rest, [start, end]), 0)
        return np.asarray(values[1] - values[0] + (turns[1] - turns[0]) * (values[3] - values[2]))

"""`axis`, `keepdims` and `nan_policy`, for every statistic of a sample."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....tracing.core.operands import axes_of
from ....tracing.core.registry import unsupported


def floating(*arrays: Any) -> list[Any]:
    """In their common dtype, or in float64 if they are integers."""
    given = [np.asarray(x) for x in arrays]
    dtype = np.result_type(*[x.dtype for x in given], 1.0)
    if dtype.kind == "c":
        raise unsupported("a statistic of complex numbers")
    return [x.astype(dtype, copy=False) for x in given]


def omits(nan_policy: str, *arrays: Any) -> bool:
    if nan_policy not in ("propagate", "omit", "raise"):
        raise ValueError("nan_policy must be 'propagate', 'omit' or 'raise'")
    if nan_policy == "raise" and sum([np.sum(np.isnan(x)) for x in arrays]):
        raise ValueError("the input contains NaN")
    return nan_policy == "omit"


class Sample:
    """Paired observations along some axes. Its reductions keep those axes, until `result` drops them.

    In `values`, an omitted observation is 1, so that it makes no NaN. The reductions leave it out.
    """

    def __init__(
        self, arrays: list[Any], axis: Any, nan_policy: str = "propagate", keepdims: Any = False
    ) -> None:
        self.values = list(np.broadcast_arrays(*map(np.atleast_1d, floating(*arrays))))
        first = self.values[0]
        self.axes, self._keepdims, self._kept = axes_of(axis, first.ndim), keepdims, None
        count: Any = 1
        for k in self.axes:
            count = count * first.shape[k]
        if omits(nan_policy, *self.values):
            self._kept = ~np.any([np.isnan(x) for x in self.values], 0)
            self.values = [np.where(self._kept, x, 1) for x in self.values]
            count = np.sum(self._kept, self.axes, keepdims=True)
        self.count, self.n = count, np.asarray(count).astype(first.dtype)

    def filled(self, x: Any, fill: Any) -> Any:
        return x if self._kept is None else np.where(self._kept, x, fill)

    def sum(self, x: Any) -> Any:
        return np.sum(self.filled(x, 0), self.axes, keepdims=True)

    def mean(self, x: Any) -> Any:
        return self.sum(x) / self.n

    def moment(self, x: Any, order: int) -> Any:
        return self.mean((x - self.mean(x)) ** order)

    def var(self, x: Any, ddof: Any = 0) -> Any:
        return self.sum((x - self.mean(x)) ** 2) / np.maximum(self.n - ddof, 0)

    def std(self, x: Any, ddof: Any = 0) -> Any:
        """Like NumPy's, it has the slope 0 at 0."""
        variance = self.var(x, ddof)
        return np.where(variance == 0, 0, np.sqrt(np.where(variance == 0, 1, variance)))

    def is_constant(self, x: Any) -> Any:
        """Up to the rounding of the mean."""
        return self.var(x) <= (np.finfo(x.dtype).eps * self.mean(x)) ** 2

    def min(self, x: Any) -> Any:
        return np.min(self.filled(x, np.inf), self.axes, keepdims=True)

    def max(self, x: Any) -> Any:
        return np.max(self.filled(x, -np.inf), self.axes, keepdims=True)

    def result(self, x: Any) -> Any:
        shape = [1 if k in self.axes else n for k, n in enumerate(self.values[0].shape)]
        x = np.broadcast_to(x, shape).copy()
        return x if self._keepdims else np.squeeze(x, self.axes)[()]

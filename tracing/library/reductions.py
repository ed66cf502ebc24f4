"""Reductions and scans."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...ir.ops import Scan
from ...ir.types import BOOL, FLOAT64, INT64, DType
from ..operands import axes_of, axis_of, dtype_of, shape_of, static, value_of
from ..registry import implements
from ..trace import current
from ..traced import deliver, wrap


def _accumulator(a: Any, dtype: Any) -> DType:
    """Sums of small integers are taken in 64 bits."""
    own = dtype_of(a)
    return np.dtype(
        dtype if dtype is not None else {"b": INT64, "i": INT64, "u": np.uint64}.get(own.kind, own)
    )


def reduced(combine: str, a: Any, axis: Any, keepdims: Any, dtype: DType | None = None) -> Any:
    trace, value = current(), value_of(a, dtype)
    shape = value.type.shape
    axes = axes_of(axis, len(shape))
    if combine in ("maximum", "minimum") and any(shape[k] == 0 for k in axes):
        raise ValueError(f"zero-size array to reduction operation {combine} which has no identity")
    result = trace.reduce("maximum" if (combine, value.type.dtype) == ("add", BOOL) else combine, value, axes)
    if static(keepdims, "keepdims"):
        result = trace.reshape(result, tuple(1 if k in axes else n for k, n in enumerate(shape)))
    return wrap(result)


@implements(np.sum, np.ndarray.sum)
def _sum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    return deliver(reduced("add", a, axis, keepdims, _accumulator(a, dtype)), out)


@implements(np.mean, np.ndarray.mean)
def _mean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    shape = shape_of(a)
    if dtype is None:
        dtype = dtype_of(a) if dtype_of(a).kind == "f" else FLOAT64
    total = reduced("add", a, axis, keepdims, np.dtype(dtype))
    mean = total / math.prod(shape[k] for k in axes_of(axis, len(shape)))
    return deliver(wrap(value_of(mean, np.dtype(dtype))), out)


@implements(np.max, np.amax, np.ndarray.max)
def _max(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    return deliver(reduced("maximum", a, axis, keepdims), out)


@implements(np.min, np.amin, np.ndarray.min)
def _min(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    return deliver(reduced("minimum", a, axis, keepdims), out)


@implements(np.cumsum, np.ndarray.cumsum)
def _cumsum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    trace, value = current(), value_of(a, _accumulator(a, dtype))
    if axis is None or not value.type.shape:
        value = trace.reshape(value, (value.type.size,))
    scan = Scan(
        "maximum" if value.type.dtype == BOOL else "add",
        axis_of(0 if axis is None else axis, value.type.rank),
    )
    return deliver(wrap(trace.one(scan, value)), out)

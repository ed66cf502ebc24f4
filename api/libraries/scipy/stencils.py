"""Weighted sums of neighbouring entries, of which filters and splines are made. Nothing is registered here.

A *tap* is one of the entries that such a sum reads.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...stopping import stop_gradient
from ...tracing.libraries.common import bounded


def trailing(x: Any, count: int) -> Any:
    """With so many more axes of length 1."""
    return np.asarray(x)[(..., *[None] * count)]


def floating(x: Any) -> Any:
    x = np.asarray(x)
    return x if x.dtype.kind in "fc" else x.astype(float)


def in_double(x: Any) -> Any:
    x = np.asarray(x)
    return np.asarray(x, complex if x.dtype.kind == "c" else float)


def rounded_into(x: Any, low: float, high: float) -> Any:
    """`np.clip`, for a value that only rounding takes beyond the bounds. So it keeps its curvature there."""
    return x + stop_gradient(np.clip(x, low, high) - x)


def folded(index: Any, n: Any, mode: str, is_near: bool = False) -> Any:
    """Where an axis that `np.pad` has extended in this mode gets each entry from.

    An index that `is_near` is less than `n - 1` beyond the ends, and needs no division.
    """
    if mode == "wrap":
        index = (
            np.where(index < 0, index + n, np.where(index < n, index, index - n)) if is_near else index % n
        )
    elif mode in ("reflect", "symmetric"):
        repeats = int(mode == "symmetric")
        period = max(2 * (n - 1 + repeats), 1)
        index = np.where(index < 0, -repeats - index, index) if is_near else index % period
        index = np.where(index < n, index, period - repeats - index)
    return bounded(np.minimum(np.maximum(index, 0), n - 1), n)


def extended(x: Any, axis: int, before: Any, after: Any, mode: str, fill: Any = 0) -> Any:
    """`np.pad` along one axis, by widths that may be traced."""
    n = x.shape[axis]
    ends = [np.take(x, folded(k, n, mode), axis) for k in (np.arange(before) - before, np.arange(after) + n)]
    head, tail = [np.full_like(end, fill) for end in ends] if mode == "constant" else ends
    return np.concatenate([head, x, tail], axis)


def correlated(x: Any, weights: Any, axes: Sequence[int]) -> Any:
    """The sum of products at each place where the weights lie wholly inside `x`."""
    windows = sliding_window_view(x, weights.shape, tuple(axes))
    taps = "abcdefghijklmnopqrstuvwxyz"[: weights.ndim]
    return np.einsum(f"...{taps},{taps}->...", windows, weights)


def tensor_sum(
    c: Any, indices: Sequence[Any], weights: Sequence[Any], kept: Any = None, fill: Any = 0
) -> Any:
    """A tensor product spline at points. The axes of `c` that are not indexed follow those of the points.

    Each leading axis of `c` has its indices and weights, with a row for each tap. Taps that are not `kept`
    read `fill`.
    """
    rank, spare = len(indices), c.ndim - len(indices)
    places = [(*[None] * k, slice(None), *[None] * (rank - 1 - k)) for k in range(rank)]
    values = c[tuple([indices[k][places[k]] for k in range(rank)])]
    for k in range(rank if kept else 0):
        values = np.where(trailing(kept[k][places[k]], spare), values, fill)
    for k in reversed(range(rank)):
        values = np.sum(values * trailing(weights[k], spare), k)
    return values

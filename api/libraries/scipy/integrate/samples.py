"""Integrals of samples."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.integrate

from ....tracing.core.operands import axis_of, shape_of, static
from ....tracing.core.ports import ports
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


def _along_last(y: Any, x: Any, dx: Any, axis: Any) -> tuple[Any, Any]:
    """The samples and the gaps between them."""
    y = np.moveaxis(np.asarray(y), axis, -1)
    if x is None:
        gaps = np.moveaxis(dx, axis, -1) if np.ndim(dx) else np.asarray(dx, np.result_type(y.real.dtype, 1.0))
        return y, np.broadcast_to(gaps, y[..., 1:].shape)
    x = np.asarray(x)
    if x.ndim not in (1, y.ndim) or x.shape[axis if x.ndim > 1 else 0] != y.shape[-1]:
        raise ValueError("If given, x must be 1-D or of the shape of y, and as long along the axis.")
    return y, np.diff(np.moveaxis(x, axis, -1) if x.ndim > 1 else x).astype(float)


def _ratio(a: Any, b: Any) -> Any:
    """SciPy's rules pass over a gap of zero in this way."""
    return np.where(b != 0, a / b, 0)


def _first_of_two(near: Any, middle: Any, far: Any, own: Any, other: Any) -> Any:
    """The area under the parabola through three samples, from the near one to the middle one."""
    share = _ratio(own, own + other)
    bend = share * _ratio(own, other)
    return own / 6 * ((3 - share) * near + (3 + share + bend) * middle - bend * far)


@ports(scipy.integrate.simpson)
def _simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: Any = -1) -> Any:
    y, gaps = _along_last(y, x, dx, axis)
    n = y.shape[-1]
    pairs = (n - 1) // 2
    a, b = gaps[..., : 2 * pairs : 2], gaps[..., 1 : 2 * pairs : 2]
    weights = 2 - _ratio(b, a), (a + b) * _ratio(a + b, a * b), 2 - _ratio(a, b)
    heights = sum(w * y[..., k : k + 2 * pairs : 2] for k, w in enumerate(weights))
    total = np.sum((a + b) / 6 * heights, -1)
    if n % 2:
        return total
    if n == 2:
        return total + gaps[..., 0] * (y[..., 0] + y[..., 1]) / 2
    return total + _first_of_two(y[..., -1], y[..., -2], y[..., -3], gaps[..., -1], gaps[..., -2])


@ports(scipy.integrate.cumulative_simpson)
def _cumulative_simpson(y: Any, *, x: Any = None, dx: Any = 1.0, axis: Any = -1, initial: Any = None) -> Any:
    y, gaps = _along_last(y, x, dx, axis)
    areas = gaps * (y[..., 1:] + y[..., :-1]) / 2
    if y.shape[-1] > 2:
        if x is not None and np.any(gaps <= 0):
            raise ValueError("Input x must be strictly increasing.")
        before, middle, after, a, b = y[..., :-2], y[..., 1:-1], y[..., 2:], gaps[..., :-1], gaps[..., 1:]
        areas[..., 1:] = _first_of_two(after, middle, before, b, a)
        areas[..., :-1:2] = _first_of_two(before, middle, after, a, b)[..., ::2]
    totals = np.cumsum(areas, -1)
    if initial is not None:
        first = np.moveaxis(initial, axis, -1) if np.ndim(initial) else np.asarray(initial, float)
        totals = np.concatenate([np.broadcast_to(first, y[..., :1].shape), totals + first], -1)
    return np.moveaxis(totals, -1, axis)


@ports(scipy.integrate.romb)
def _romb(y: Any, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = np.moveaxis(np.asarray(y), axis, -1)
    count = static(y.shape[-1], "the number of samples") - 1
    if count < 1 or count & (count - 1):
        raise ValueError("Number of samples must be one plus a non-negative power of 2.")
    rules = [np.trapezoid(y[..., :: 2**k], dx=np.float64(dx) * 2**k) for k in range(count.bit_length())]
    estimates = np.stack(rules)
    for order in range(1, len(rules)):  # Richardson's extrapolation
        estimates = estimates[:-1] + (estimates[:-1] - estimates[1:]) / (4**order - 1)
    return estimates[0]

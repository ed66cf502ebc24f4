"""Views that rearrange entries, copies, and questions about shape."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...ir.errors import ErrorCode
from ...ir.window import Window
from ..operands import axes_of, axis_of, dtype_of, reshaped, shape_of, static_shape, value_of, view
from ..registry import implements, unsupported
from ..trace import refusal
from ..traced import wrap


@implements(np.shape)
def _shape(a: Any) -> Any:
    return shape_of(a)


@implements(np.ndim)
def _ndim(a: Any) -> int:
    return len(shape_of(a))


@implements(np.size)
def _size(a: Any, axis: Any = None) -> int:
    shape = shape_of(a)
    return math.prod(shape[k] for k in axes_of(axis, len(shape)))


@implements(np.reshape)
def _reshape(a: Any, shape: Any, order: str = "C") -> Any:
    if order != "C":
        raise unsupported(f"reshape with order={order!r}", "transpose before and after instead")
    old, new = shape_of(a), static_shape(shape)
    size, given = math.prod(old), math.prod(n for n in new if n >= 0)
    if sum(n < 0 for n in new) == 1 and given:
        new = tuple(n if n >= 0 else size // given for n in new)
    if math.prod(new) != size or min(new, default=0) < 0:
        message = f"reshape<{dtype_of(a)}>: cannot turn shape {old} into {static_shape(shape)}"
        raise refusal(ErrorCode.SHAPE_MISMATCH, message, "both shapes must have the same number of entries")
    return reshaped(a, new)


@implements(np.ndarray.reshape)
def _reshape_method(a: Any, *shape: Any, order: str = "C") -> Any:
    return _reshape(a, shape[0] if len(shape) == 1 else shape, order)


@implements(np.transpose, np.ndarray.T)
def _transpose(a: Any, axes: Any = None) -> Any:
    shape = shape_of(a)
    order = axes_of(axes, len(shape))[:: -1 if axes is None else 1]
    if len(order) != len(shape):
        raise ValueError("axes don't match array")
    places = [order.index(axis) for axis in range(len(shape))]
    return view(a, Window.spread(shape, tuple(shape[axis] for axis in order), places))


@implements(np.ndarray.transpose)
def _transpose_method(a: Any, *axes: Any) -> Any:
    return _transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes, np.ndarray.swapaxes)
def _swapaxes(a: Any, axis1: Any, axis2: Any) -> Any:
    order = list(range(_ndim(a)))
    first, second = axis_of(axis1, len(order)), axis_of(axis2, len(order))
    order[first], order[second] = second, first
    return _transpose(a, order)


@implements(np.ndarray.copy)
def _copy(a: Any) -> Any:
    return wrap(value_of(a), a.kind)

"""np.linalg's spellings of NumPy's own products, and its functions that only reshape a matrix problem.

`as_array` makes NumPy hand each call back to us, even if the traced values are all inside lists.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...core.operands import as_array, axis_of, shape_of
from ...core.registry import implements
from ..common import static_int


@implements(np.linalg.matmul)
def _matmul(x1: Any, x2: Any, /) -> Any:
    return np.matmul(as_array(x1), x2)


@implements(np.linalg.vecdot)
def _vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    return np.vecdot(as_array(x1), x2, axis=axis)  # type: ignore[call-overload,unused-ignore]


@implements(np.linalg.tensordot)
def _tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Any:
    return np.tensordot(as_array(x1), x2, axes)


@implements(np.linalg.outer)
def _outer(x1: Any, x2: Any, /) -> Any:
    if len(shape_of(x1)) != 1 or len(shape_of(x2)) != 1:
        raise ValueError("Input arrays must be one-dimensional")
    return np.outer(as_array(x1), x2)


@implements(np.linalg.cross)
def _cross(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    if any(shape[axis_of(axis, len(shape))] != 3 for shape in (shape_of(x1), shape_of(x2))):
        raise ValueError("Both input arrays must be (arrays of) 3-dimensional vectors")
    return np.cross(as_array(x1), x2, axis=axis)


@implements(np.linalg.matrix_transpose)
def _matrix_transpose(x: Any, /) -> Any:
    return np.matrix_transpose(as_array(x))


@implements(np.linalg.diagonal)
def _diagonal(x: Any, /, *, offset: Any = 0) -> Any:
    return np.diagonal(as_array(x), offset, -2, -1)


@implements(np.linalg.trace)
def _trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Any:
    return np.trace(as_array(x), offset, -2, -1, dtype)


@implements(np.linalg.tensorinv)
def _tensorinv(a: Any, ind: Any = 2) -> Any:
    a, ind = as_array(a), static_int(ind, "ind")
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    return np.linalg.inv(a.reshape(math.prod(a.shape[ind:]), -1)).reshape(a.shape[ind:] + a.shape[:ind])


@implements(np.linalg.tensorsolve)
def _tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    if axes is not None:
        a = np.moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim - a.ndim :]
    size = math.prod(shape)
    if a.size != size * size:
        raise np.linalg.LinAlgError("the leading axes of a must have as many entries as its other axes")
    return np.linalg.solve(a.reshape(size, size), b.ravel()).reshape(shape)

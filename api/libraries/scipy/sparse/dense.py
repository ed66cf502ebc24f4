"""The `np.matrix` that the matrix classes give for sums and `todense`. Most are made arrays at once."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....tracing.core.ports import Twin
from ....tracing.core.registry import name_of, unsupported
from .plain import is_sparse

_TO_ARRAYS = (
    np.asarray, np.array, np.ascontiguousarray, np.ravel, np.diag, np.shape, np.ndim, np.size, np.trace,
    np.linalg.det, np.linalg.slogdet, np.linalg.norm, np.linalg.eigvalsh,
)  # fmt: skip
_TO_MATRICES = (
    np.sqrt, np.abs, np.exp, np.log, np.square, np.power, np.multiply, np.divide, np.maximum, np.minimum,
    np.linalg.inv,
)  # fmt: skip
_HINT = "make it an array first, with np.asarray"


def array_of(x: Any) -> Any:
    return x.A if isinstance(x, np.matrix) else x


def shaped_as(cls: type, x: Any) -> Any:
    """An array, as SciPy's result of this class."""
    return Matrix(np.atleast_2d(x)) if cls is np.matrix else x


class Matrix(Twin):
    _original = np.matrix
    ndim = 2

    def __init__(self, array: Any) -> None:
        self.A = array

    def _given_to(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if function in (np.sum, np.mean, np.max, np.min) and args[0] is self:
            return self._reduced(function, *args[1:], **kwargs)
        if function not in _TO_ARRAYS + _TO_MATRICES or "out" in kwargs:
            raise unsupported(f"{name_of(function)} of an np.matrix", _HINT)
        result = function(*[array_of(x) for x in args], **kwargs)
        return Matrix(result) if function in _TO_MATRICES else result

    def _reduced(self, function: Any, axis: Any = None) -> Any:
        return function(self.A) if axis is None else Matrix(function(self.A, axis, keepdims=True))

    shape = property(lambda self: self.A.shape)
    dtype = property(lambda self: self.A.dtype)
    size = property(lambda self: self.A.size)
    A1 = property(lambda self: self.A.ravel())
    T = property(lambda self: Matrix(self.A.T))

    def getA(self) -> Any:
        return self.A

    def getA1(self) -> Any:
        return self.A1

    def flatten(self) -> Matrix:
        return Matrix(self.A.flatten()[None])

    def ravel(self) -> Matrix:
        return Matrix(self.A.ravel()[None])

    def sum(self, axis: Any = None) -> Any:
        return self._reduced(np.sum, axis)

    def mean(self, axis: Any = None) -> Any:
        return self._reduced(np.mean, axis)

    def max(self, axis: Any = None) -> Any:
        return self._reduced(np.max, axis)

    def min(self, axis: Any = None) -> Any:
        return self._reduced(np.min, axis)

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, tuple) or np.ndim(found := self.A[key]):
            raise unsupported("a part of an np.matrix", _HINT)
        return found

    def __len__(self) -> int:
        return len(self.A)

    def __iadd__(self, other: Any) -> Any:
        if is_sparse(other):
            return NotImplemented
        self.A += array_of(other)
        return self

    def __isub__(self, other: Any) -> Any:
        if is_sparse(other):
            return NotImplemented
        self.A -= array_of(other)
        return self

    def __imul__(self, other: Any) -> Any:
        if is_sparse(other):
            raise unsupported("`*=` of an np.matrix and a sparse matrix", _HINT)
        np.copyto(self.A, (self * other).A)
        return self

    def __itruediv__(self, other: Any) -> Matrix:
        self.A /= array_of(other)
        return self

    def __neg__(self) -> Matrix:
        return Matrix(-self.A)

    def __add__(self, other: Any) -> Any:
        return NotImplemented if is_sparse(other) else Matrix(self.A + array_of(other))

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return NotImplemented if is_sparse(other) else Matrix(self.A - array_of(other))

    def __rsub__(self, other: Any) -> Matrix:
        return Matrix(array_of(other) - self.A)

    def __truediv__(self, other: Any) -> Matrix:
        return Matrix(self.A / array_of(other))

    def __rtruediv__(self, other: Any) -> Matrix:
        return Matrix(array_of(other) / self.A)

    def __matmul__(self, other: Any) -> Any:
        return NotImplemented if is_sparse(other) else shaped_as(np.matrix, self.A @ array_of(other))

    def __rmatmul__(self, other: Any) -> Any:
        return shaped_as(np.matrix, array_of(other) @ self.A)

    def __mul__(self, other: Any) -> Any:
        if is_sparse(other):
            return NotImplemented
        other = array_of(other)
        return Matrix(self.A @ np.atleast_2d(other) if np.ndim(other) else self.A * other)

    def __rmul__(self, other: Any) -> Any:
        return self.__rmatmul__(other) if np.ndim(other) else Matrix(other * self.A)

"""The arithmetic of sparse matrices. The class and the dtype of each result come from `plain.outcome`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from scipy import sparse

from ....tracing.core.operands import static
from ....tracing.core.registry import unsupported
from . import entries, plain, sharing
from .dense import array_of, shaped_as
from .entries import EXACT, UNSURE, Entries, distinct
from .matrices import ZERO_AT_ZERO, Stored, holding, major_of, twin


def _is_number(x: Any) -> bool:
    return not plain.is_sparse(x) and not np.ndim(x)


def _operand(x: Any) -> Any:
    return twin(x) if plain.is_sparse(x) else np.asarray(x) if isinstance(x, list | tuple) else x


def _typed(e: Entries, dtype: Any) -> Entries:
    return e if e.values.dtype == dtype else e.changed(values=e.values.astype(dtype))


class Sparse(Stored):
    def _mapped(self, function: Any) -> Any:
        """By a linear function of the values."""
        e = self._entries()
        return self._like(e.changed(values=np.array(function(e.values))))

    def _entrywise(self, function: Any) -> Any:
        self._tidied_by("__abs__")
        e = distinct(self._entries())
        return self._like(e.mapped(function(e.values)))

    def __neg__(self) -> Any:
        return self._mapped(np.negative)

    def conjugate(self, copy: Any = True) -> Any:
        return self._mapped(np.conjugate) if self.dtype.kind == "c" or static(copy, "copy") else self

    conj = conjugate

    def getH(self) -> Any:
        return self.conjugate().T

    @property
    def real(self) -> Any:
        e = self._entries()
        return self._like(e.mapped(e.values.real))

    @property
    def imag(self) -> Any:
        e = self._entries()
        return self._like(e.mapped(e.values.imag))

    def __abs__(self) -> Any:
        return self._entrywise(np.abs)

    def power(self, n: Any, dtype: Any = None) -> Any:
        if not _is_number(n):
            raise NotImplementedError("input is not scalar")
        if n == 0:
            raise NotImplementedError("zero power is not supported as it would densify the matrix")
        self._tidied_by("power", n)
        cls, e = plain.outcome("power", self, n).cls, distinct(self._entries())
        values = e.values if dtype is None else e.values.astype(dtype)
        is_absent = (values == 0) & (np.real(n) < 0) & (e.zeros != EXACT)
        if e.zeros == UNSURE:
            plain.refuse_if(is_absent, "a negative power of a zero that SciPy may not store", _DROP)
        return holding(
            cls, e.mapped(np.where(is_absent, False, np.where(is_absent, True, values) ** n)), self.ndim
        )

    def __pow__(self, n: Any) -> Any:
        return matrix_power(self, n) if isinstance(self, sparse.spmatrix) else self.power(n)

    # With a number

    def _scaled(self, factor: Any) -> Any:
        e = self._entries()
        return self._like(e.mapped(e.times(np.asarray(factor, np.result_type(self.dtype, factor)))))

    def __truediv__(self, other: Any) -> Any:
        if plain.is_sparse(other):
            raise unsupported("a quotient of sparse matrices, which is dense,", "multiply by other.power(-1)")
        if not _is_number(other):
            return self.multiply(np.divide(1, array_of(other)))
        return self._widened(plain.outcome("__truediv__", self, other).dtype)._scaled(1 / other)

    def _widened(self, dtype: Any) -> Any:
        return self if dtype == self.dtype else self._mapped(lambda values: values.astype(dtype))

    def __imul__(self, other: Any) -> Any:
        if not _is_number(other):
            return NotImplemented
        return self._update(self._scaled(other))

    def __itruediv__(self, other: Any) -> Any:
        return self.__imul__(1.0 / other) if _is_number(other) else NotImplemented

    def _update(self, new: Any) -> Any:
        """Take the values of a matrix with the same entries, in place."""
        e = self._stored
        sharing.mark(e.values, "written")
        np.copyto(e.values, new._stored.values)
        if e.zeros:
            self._hold(e.mapped(e.values))
        return self

    # Entry by entry

    def _combined(self, name: str, function: Any, other: Any) -> Any:
        """With a sparse matrix, by a function that gives 0 for two zeros."""
        if self.shape != other.shape:
            raise ValueError("inconsistent shapes")
        cls, dtype, ndim = plain.outcome(name, self, other)
        e, (ours, theirs), shared = entries.union(self._entries(), other._entries(), major_of(cls))
        e = e.changed(values=function(ours, theirs).astype(dtype))
        if plain.format_of(cls) == "dia":  # whose pattern must stay a constant
            return holding(cls, e.taken(shared) if name == "multiply" else e)
        if name == "multiply":  # an infinity or a NaN needs no partner
            e = e.taken(shared | (e.values != 0))
        return holding(cls, e.without_zeros(), ndim)

    def _sum(self, name: str, function: Any, other: Any) -> Any:
        other = _operand(other)
        if plain.is_sparse(other):
            return self._combined(name, function, other)
        if _is_number(other):
            if other != 0:
                raise NotImplementedError("adding a nonzero scalar to a sparse array is not supported")
            return -self if name == "__rsub__" else self.copy()
        result = function(self.toarray(), np.broadcast_to(array_of(other), self.shape))
        return shaped_as(plain.outcome(name, self, other).cls, result)

    def __add__(self, other: Any) -> Any:
        return self._sum("__add__", operator.add, other)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self._sum("__sub__", operator.sub, other)

    def __rsub__(self, other: Any) -> Any:
        return self._sum("__rsub__", lambda a, b: b - a, other)

    def __iadd__(self, other: Any) -> Any:
        return NotImplemented

    __isub__ = __imatmul__ = __ipow__ = __iadd__

    def multiply(self, other: Any) -> Any:
        other = _operand(other)
        if _is_number(other):
            return self._scaled(other).asformat(plain.format_of(plain.outcome("multiply", self, other).cls))
        if plain.is_sparse(other) and self.shape == other.shape:
            return self._combined("multiply", operator.mul, other)
        cls, dtype, ndim = plain.outcome("multiply", self, other)
        e, is_sparse = self._entries(), plain.is_sparse(other)
        factors = np.atleast_2d(
            other.toarray() if is_sparse and _stretches(other.shape, self.shape) else array_of(other)
        )
        if not _stretches(factors.shape, e.shape):
            raise ValueError("inconsistent shapes")
        rows, columns = e.rows * (factors.shape[0] != 1), e.columns * (factors.shape[1] != 1)
        e = e.mapped(e.times(factors[rows, columns]).astype(dtype))
        e = e.changed(shuffled=e.shuffled or self.format not in ("csr", "coo"))
        return holding(cls, distinct(e).changed(shuffled=True).without_zeros() if is_sparse else e, ndim)

    def __mul__(self, other: Any) -> Any:
        if not isinstance(self, sparse.spmatrix):
            return self.multiply(other)
        return self._scaled(other) if _is_number(other) else self @ other

    def __rmul__(self, other: Any) -> Any:
        is_product = isinstance(self, sparse.spmatrix) and not _is_number(other)
        return self.__rmatmul__(other) if is_product else self.multiply(other)

    def _compared(self, name: str, function: Any, other: Any) -> Any:
        other = _operand(other)
        if plain.is_sparse(other):
            return self._combined(name, function, other)
        if not _is_number(other):
            return shaped_as(plain.outcome(name, self, other).cls, function(self.toarray(), array_of(other)))
        plain.refuse_if(
            function(0, other) != 0, f"`{name}` with a number that fills the matrix", "use .toarray()"
        )
        self._tidied_by(name, other)
        cls = plain.in_format(self._original, "csc" if self.format == "csc" else "csr")
        e = entries.canonical(self._entries(), major_of(cls))
        return holding(
            cls, e.changed(values=function(e.values, other), shuffled=False).without_zeros(), self.ndim
        )

    def maximum(self, other: Any) -> Any:
        return self._compared("maximum", np.maximum, other)

    def minimum(self, other: Any) -> Any:
        return self._compared("minimum", np.minimum, other)

    def __gt__(self, other: Any) -> Any:
        return self._compared("__gt__", operator.gt, other)

    def __lt__(self, other: Any) -> Any:
        return self._compared("__lt__", operator.lt, other)

    def __ne__(self, other: Any) -> Any:
        return self._compared("__ne__", operator.ne, other)

    def __ge__(self, other: Any) -> Any:
        return self._compared("__ge__", operator.ge, _not_sparse(other))

    def __le__(self, other: Any) -> Any:
        return self._compared("__le__", operator.le, _not_sparse(other))

    def __eq__(self, other: Any) -> Any:
        return self._compared("__eq__", operator.eq, _not_sparse(other))

    # Products

    def _times_dense(self, x: Any) -> Any:
        return entries.times_dense(self._entries(), x)

    def __matmul__(self, other: Any) -> Any:
        other = _operand(other)
        if _is_number(other):
            raise ValueError("Scalar operands are not allowed, use '*' instead")
        if other.ndim > 2:
            raise unsupported("the product of a sparse matrix and a stack of matrices", "use gf.Vmap")
        if self.shape[-1] != other.shape[0]:
            raise ValueError("matmul: dimension mismatch")
        if not plain.is_sparse(other):
            result = self._times_dense(array_of(other))
            return shaped_as(type(other), result[0] if self.ndim == 1 else result)
        cls, dtype, ndim = plain.outcome("__matmul__", self, other)
        right = other._entries() if other.ndim == 2 else other._entries().transposed()
        e = _typed(entries.product(self._entries(), right, major_of(cls)), dtype)
        if not ndim:
            return np.sum(e.values, dtype=dtype)
        return holding(cls, e.transposed() if other.ndim == 1 else e, ndim)

    def __rmatmul__(self, other: Any) -> Any:
        other = _operand(other)
        return self.T @ other if _is_number(other) else (self.T @ other.T).T

    def dot(self, other: Any) -> Any:
        return self * other if _is_number(other) else self @ other


_DROP = "call .eliminate_zeros() first"


def _stretches(shape: Any, to: Any) -> Any:
    """Whether broadcasting takes one shape to the other. A sparse matrix itself is never stretched."""
    if any(m == 1 and n != 1 for n, m in zip(shape[::-1], to[::-1])):
        plain.refuse_if(True, "broadcasting a sparse row or column", "use .toarray(), or a product with @")
    return len(shape) <= len(to) and all(n == 1 or n == m for n, m in zip(shape[::-1], to[::-1]))


def _not_sparse(other: Any) -> Any:
    if plain.is_sparse(other):
        raise unsupported("a comparison that holds wherever two sparse matrices are empty", "use <, > or !=")
    return other


def _method(ufunc: Any) -> Any:
    def method(self: Sparse) -> Any:
        return self._entrywise(ufunc)

    return method


for _name in ZERO_AT_ZERO.split():
    setattr(Sparse, _name, _method(getattr(np, _name)))


def matrix_power(A: Any, power: Any) -> Any:
    A, power = twin(A), static(power, "the power")
    if A.shape[0] != A.shape[1]:
        raise TypeError("sparse matrix is not square")
    if power != int(power) or power < 0:
        raise ValueError("exponent must be an integer >= 0")
    if power < 2:
        return A.copy() if power else sparse.eye_array(static(A.shape[0], "the shape"), dtype=A.dtype)
    half = matrix_power(A, power // 2)
    return A @ half @ half if power % 2 else half @ half

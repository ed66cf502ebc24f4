"""Factorisations and solvers. They take float64 or complex128, in which NumPy too does its linear algebra.

An op that can fail gives a flag as its last result, for a Check to raise on; its other results are then NaN.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base.types import (
    COMPLEX128,
    FLAG,
    FLOAT64,
    Array,
    DType,
    Extent,
    Length,
    Shape,
    Type,
    as_complex,
    as_pairs,
)
from .ops import CoreOp
from .program import require


class MatrixOp(CoreOp):
    """Takes one matrix, unless it says otherwise."""

    def core_ranks(self) -> tuple[int, ...]:
        return (2,)

    def infer_core(self, *operands: Type) -> tuple[Type, ...]:
        dtype = operands[0].dtype
        require(dtype in (FLOAT64, COMPLEX128), self, *operands)
        require(all(x.dtype == (dtype if x.rank else FLOAT64) for x in operands), self, *operands)
        results = self.result_types(*(x.shape for x in operands))
        return tuple(Type(dtype, y.shape) if y.dtype is _LIKE else y for y in results)

    def result_types(self, *shapes: Shape) -> tuple[Type, ...]:
        raise NotImplementedError

    def order(self, a: Shape, *right_sides: Shape) -> Extent:
        """The extent of a square matrix, whose right sides have as many rows."""
        require(all(shape[0] == a[1] for shape in (a, *right_sides)), self, a, *right_sides)
        return a[0]

    def attempt(self, function: Callable[..., Sequence[Array]], *operands: Array) -> Sequence[Any]:
        """The function's results, and a flag for each matrix on which it raises LinAlgError."""
        types = self.infer([Type(x.dtype, x.shape) for x in operands], ())
        failed = np.zeros(types[-1].shape, bool)
        if failed.ndim > 1:  # near the most axes, NumPy has no room left for those of the results
            flat = self.attempt(function, *(x.reshape(failed.size, *x.shape[-2:]) for x in operands))
            return [x.reshape(type.shape) for x, type in zip(flat, types)]
        try:
            return *function(*operands), failed
        except np.linalg.LinAlgError:
            results = [np.full(type.shape, np.nan, type.dtype) for type in types[:-1]]
        for index in np.ndindex(failed.shape):
            try:
                for result, part in zip(results, function(*(x[index] for x in operands))):
                    result[index] = part
            except np.linalg.LinAlgError:
                failed[index] = True
        return *results, failed


def is_wide(rows: Extent, columns: Extent) -> bool:
    """Whether there are fewer rows than columns. A run-time length is trusted to be the longer side."""
    return type(rows) is not Length and (type(columns) is Length or rows < columns)


_LIKE = np.dtype(object)  # stands for the dtype of the operands


def _like(*shape: Extent) -> Type:
    return Type(_LIKE, shape)


def _real(*shape: Extent) -> Type:
    return Type(FLOAT64, shape)


class Solve(MatrixOp):
    """(a, b) -> (x, singular), where a @ x == b."""

    def core_ranks(self) -> tuple[int, ...]:
        return (2, 2)

    def result_types(self, *shapes: Shape) -> tuple[Type, ...]:
        return _like(self.order(*shapes), shapes[1][1]), FLAG

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        return self.attempt(lambda a, b: [np.linalg.solve(a, b)], *operands)


@dataclass(frozen=True)
class TriangularSolve(MatrixOp):
    """(a, b) -> x, where a @ x == b. Reads one triangle of a, whose diagonal counts as ones if `unit`."""

    lower: bool
    unit: bool = False

    def core_ranks(self) -> tuple[int, ...]:
        return (2, 2)

    def result_types(self, *shapes: Shape) -> tuple[Type, ...]:
        return (_like(self.order(*shapes), shapes[1][1]),)

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        a, x = operands[0], np.array(operands[1], order="C")
        n = a.shape[-1]
        for i in range(n) if self.lower else reversed(range(n)):
            row, known = slice(i, i + 1), slice(i) if self.lower else slice(i + 1, n)
            x[..., row, :] -= a[..., row, known] @ x[..., known, :]
            if not self.unit:
                x[..., row, :] /= a[..., row, row]
        return (x,)

    def __str__(self) -> str:
        return f"solve {'unit ' * self.unit}{'lower' if self.lower else 'upper'}"


class Inverse(MatrixOp):
    """a -> (its inverse, singular)."""

    def result_types(self, *shapes: Shape) -> tuple[Type, ...]:
        return _like(self.order(*shapes), self.order(*shapes)), FLAG

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        return self.attempt(lambda a: [np.linalg.inv(a)], *operands)


class Det(MatrixOp):
    """a -> its determinant."""

    def result_types(self, *shapes: Shape) -> tuple[Type, ...]:
        self.order(*shapes)
        return (_like(),)

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        return (np.linalg.det(operands[0]),)


class LogDet(MatrixOp):
    """a -> (the sign of its determinant, the logarithm of the magnitude)."""

    def result_types(self, *shapes: Shape) -> tuple[Type, ...]:
        self.order(*shapes)
        return _like(), _real()

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        return np.linalg.slogdet(operands[0])


class Cholesky(MatrixOp):
    """a -> (lower, indefinite), where lower @ lower.T == a. Reads the lower triangle."""

    def result_types(self, *shapes: Shape) -> tuple[Type, ...]:
        return _like(self.order(*shapes), self.order(*shapes)), FLAG

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        return self.attempt(lambda a: [np.linalg.cholesky(a)], *operands)


@dataclass(frozen=True)
class Eigh(MatrixOp):
    """a -> (ascending eigenvalues, eigenvectors in columns if `vectors`, failed). Reads one triangle."""

    vectors: bool
    lower: bool = True
    precision: DType = FLOAT64  # of the user's numbers; it decides which eigenvalues can be told apart

    def result_types(self, *shapes: Shape) -> tuple[Type, ...]:
        n = self.order(*shapes)
        return (_real(n), _like(n, n), FLAG) if self.vectors else (_real(n), FLAG)

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        def decompose(a: Array) -> Sequence[Array]:
            triangle: Any = "L" if self.lower else "U"
            return np.linalg.eigh(a, triangle) if self.vectors else [np.linalg.eigvalsh(a, triangle)]

        return self.attempt(decompose, *operands)


@dataclass(frozen=True)
class Eig(MatrixOp):
    """a -> (eigenvalues, eigenvectors in columns if `vectors`, failed), complex even if a is real."""

    vectors: bool
    precision: DType = FLOAT64  # as in Eigh

    def result_types(self, *shapes: Shape) -> tuple[Type, ...]:
        n = self.order(*shapes)
        return Type(COMPLEX128, (n,)), *[Type(COMPLEX128, (n, n))] * self.vectors, FLAG

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        def decompose(a: Array) -> Sequence[Array]:
            results = np.linalg.eig(a) if self.vectors else [np.linalg.eigvals(a)]
            return [x.astype(COMPLEX128) for x in results]

        return self.attempt(decompose, *operands)


@dataclass(frozen=True)
class Svd(MatrixOp):
    """a -> (u, s, vh, failed), or without `vectors` (s, failed). The vectors are square if `full`.

    LAPACK may never return from an infinite entry, so that gives NaNs without asking it; a NaN fails.
    """

    vectors: bool
    full: bool = False
    precision: DType = FLOAT64  # as in Eigh

    def result_types(self, *shapes: Shape) -> tuple[Type, ...]:
        ((m, n),) = shapes
        k = m if is_wide(m, n) else n
        u, vh = (_like(m, m), _like(n, n)) if self.full else (_like(m, k), _like(k, n))
        return (u, _real(k), vh, FLAG) if self.vectors else (_real(k), FLAG)

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        def decompose(a: Array) -> Sequence[Array]:
            return np.linalg.svd(a, self.full) if self.vectors else [np.linalg.svdvals(a)]

        (a,) = operands
        finite = np.asarray(np.isfinite(a).all((-2, -1)))
        *results, failed = self.attempt(decompose, np.where(finite[..., None, None], a, 0))
        for result in results:
            result[~finite] = np.nan
        return *results, failed | np.isnan(a).any((-2, -1))


@dataclass(frozen=True)
class Qr(MatrixOp):
    """a -> (q, r), with a square q if `full`."""

    full: bool = False

    def result_types(self, *shapes: Shape) -> tuple[Type, ...]:
        ((m, n),) = shapes
        k = m if self.full or is_wide(m, n) else n
        return _like(m, k), _like(k, n)

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        return np.linalg.qr(operands[0], "complete" if self.full else "reduced")


class Known(MatrixOp):
    """(value, a, ...) -> value, which other statements have worked out from a.

    The subclass says which function of a it is. That function is smooth even where the steps that computed
    it are not, as at repeated singular values, so its derivative is stated for a and ignores the steps.
    """

    def core_ranks(self) -> tuple[int, ...]:
        return (2, 2)

    def result_types(self, *shapes: Shape) -> tuple[Type, ...]:
        require(shapes[0] == shapes[1][::-1], self, *shapes)
        return (_like(*shapes[0]),)

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        return (np.array(operands[0]),)


class Adjugate(Known):
    """det(a) * inv(a), continued to singular matrices."""


@dataclass(frozen=True)
class PseudoInverse(Known):
    """Its third operand is the largest singular value that was cut off, over the smallest that was kept."""

    precision: DType = FLOAT64  # of the user's numbers; it decides whether what was cut off is negligible

    def core_ranks(self) -> tuple[int, ...]:
        return (2, 2, 0)


@dataclass(frozen=True)
class OnPairs(CoreOp):
    """An op with pairs for its complex operands and results. See Note [Pairs]."""

    op: MatrixOp
    are_complex: tuple[bool, ...]  # of the operands

    def unpaired(self, operands: Sequence[Type]) -> list[Type]:
        return [Type(COMPLEX128, x.shape[:-1]) if flag else x for x, flag in zip(operands, self.are_complex)]

    def core_ranks(self) -> tuple[int, ...]:
        return tuple(rank + flag for rank, flag in zip(self.op.core_ranks(), self.are_complex))

    def infer_core(self, *operands: Type) -> tuple[Type, ...]:
        return tuple(y.paired for y in self.op.infer_core(*self.unpaired(operands)))

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        arrays = (as_complex(x) if flag else x for x, flag in zip(operands, self.are_complex))
        return list(map(as_pairs, self.op.evaluate(*arrays)))

    def __str__(self) -> str:
        return f"complex {self.op}"

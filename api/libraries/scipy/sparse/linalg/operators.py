"""Linear operators, and functions of a matrix."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import linalg

from .....stopping import stop_gradient
from .....tracing.core.operands import static
from .....tracing.core.ports import Twin, ports
from .....tracing.core.registry import unsupported
from .. import entries, plain
from ..arithmetic import matrix_power
from ..dense import shaped_as
from ..matrices import entries_of, twin

_OF_FUNCTIONS = linalg.LinearOperator((1, 1), np.positive, np.negative, dtype=float)
_OF_MATRIX = linalg.aslinearoperator(np.eye(1))
# Where SciPy keeps the functions is private, so it is found by looking.
_KEPT_AS = [[name for name, x in vars(_OF_FUNCTIONS).items() if x is f] for f in (np.positive, np.negative)]


class Operator(Twin, of=[type(_OF_FUNCTIONS), type(_OF_MATRIX)]):
    _original = type(_OF_FUNCTIONS)
    ndim = 2

    def __init__(self, shape: Any, matvec: Any, rmatvec: Any, dtype: Any) -> None:
        self.shape, self._matvec, self._rmatvec, self._dtype = tuple(shape), matvec, rmatvec, dtype

    @classmethod
    def of(cls, x: Any) -> Any:
        if type(x) is type(_OF_MATRIX):
            return as_operator(x.A)
        if not all(_KEPT_AS):
            raise unsupported("a LinearOperator of this release of SciPy", "call its function directly")
        return Operator(x.shape, getattr(x, _KEPT_AS[0][0]), getattr(x, _KEPT_AS[1][0]), x.dtype)

    @property
    def dtype(self) -> Any:
        return np.dtype(self._dtype or self.matvec(np.zeros(self.shape[1], np.int8)).dtype)

    def matvec(self, x: Any) -> Any:
        x = np.asarray(x)
        if x.shape != (self.shape[1], 1)[: x.ndim] or not x.ndim:
            raise ValueError("dimension mismatch")
        return np.asarray(self._matvec(x)).reshape((self.shape[0], 1)[: x.ndim])

    def rmatvec(self, x: Any) -> Any:
        if self._rmatvec is None:
            raise NotImplementedError("rmatvec is not defined")
        return Operator(self.shape[::-1], self._rmatvec, self._matvec, self._dtype).matvec(x)

    def dot(self, x: Any) -> Any:
        if plain.is_twin(x) or isinstance(x, linalg.LinearOperator) or np.ndim(x) != 1:
            raise unsupported(
                "the product of a LinearOperator and what is no vector", "use gf.Vmap(A.matvec)"
            )
        return self.matvec(x)

    __matmul__ = __mul__ = __call__ = dot


@ports(linalg.LinearOperator)
def _linear_operator(shape: Any, matvec: Any, rmatvec: Any = None, *, dtype: Any = None) -> Operator:
    return Operator(shape, matvec, rmatvec, dtype)


@ports(linalg.aslinearoperator)
def as_operator(A: Any) -> Any:
    if isinstance(A, linalg.LinearOperator):
        return A
    return Operator(A.shape, lambda x: A @ x, lambda x: A.conj().T @ x, A.dtype)


ports(linalg.matrix_power)(matrix_power)


@ports(linalg.expm_multiply)
def _expm_multiply(A: Any, B: Any) -> Any:
    """Taylor's series, in steps of a norm up to 2, after the mean of the diagonal is taken out."""
    if isinstance(A, linalg.LinearOperator) or plain.is_sparse(B):
        raise unsupported(
            "expm_multiply of a LinearOperator, or with a sparse B,", "give a matrix and an array"
        )
    e, x = entries_of(A), np.asarray(B)
    if e.shape[0] != e.shape[1] or x.ndim not in (1, 2) or len(x) != e.shape[0]:
        raise ValueError("expected a square matrix, and a vector or a matrix of as many rows")
    x = x.astype(np.result_type(e.values, x, float))
    diagonal = stop_gradient(entries.diagonal(e, 0))
    shift = np.mean(diagonal)
    off_diagonal = entries.totals(np.where(e.rows == e.columns, 0, abs(e.values)), e.columns, len(x))
    steps = int(np.max(off_diagonal + abs(diagonal - shift)) / 2) + 1
    for _ in range(steps):
        term = x
        for order in range(1, 25):  # 2**24 / 24! is below the rounding error
            term = (entries.times_dense(e, term) - shift * term) / (steps * order)
            x = x + term
        x = x * np.exp(shift / steps)
    return x


@ports(linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None) -> Any:
    if not plain.is_sparse(x):
        raise TypeError("input is not sparse. use numpy.linalg.norm")
    x, ord, axis = twin(x), static(ord, "ord"), static(axis, "the axis")
    axes = (0, 1) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    if len(axes) == 2 and ord in (2, -2):
        raise unsupported(f"the sparse norm of order {ord}", "use np.linalg.norm(x.toarray(), ord)")
    cls, dtype, ndim = plain.outcome(linalg.norm, x, ord=ord, axis=axis)
    x._tidied_by(linalg.norm, ord=ord, axis=axis)
    if len(axes) == 2 and ord in (None, "f", "fro"):
        return np.linalg.norm(entries.distinct(x._entries()).values).astype(dtype)
    if len(axes) == 2:
        sums = _of_rows(x._along(axes[0] if abs(ord) == 1 else axes[1]), 1)
        return (sums.max() if ord > 0 else sums.min()).astype(dtype)
    norms = _of_rows(x._along(axes[0]), 2 if ord is None else ord).astype(dtype)
    return shaped_as(cls, np.expand_dims(norms, axes[0])) if ndim == 2 else norms


def _of_rows(e: entries.Entries, ord: Any) -> Any:
    e = entries.distinct(e)
    sizes = abs(e.values)
    if abs(ord) == np.inf:
        return entries.extremes(e.changed(values=sizes), np.maximum if ord > 0 else np.minimum)
    if ord < 0:
        raise unsupported(f"the sparse norm of order {ord}", "use np.linalg.norm(x.toarray(), ord, axis)")
    sums = entries.totals(sizes**ord if ord else (sizes != 0).astype(int), e.rows, e.shape[0])
    if ord in (0, 1):
        return sums
    return np.where(sums == 0, 0, np.where(sums == 0, 1, sums) ** (1 / ord))  # of slope 0 at 0, as any norm

"""A covariance matrix as a density needs it: `scipy.stats.Covariance`, and the arrays that stand for one.

SciPy takes eigenvectors, which have no derivative where eigenvalues repeat, as those of the identity do.
Here they only decide the rank, and all that is differentiated goes through Cholesky factors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg, stats

from ....stopping import stop_gradient
from ....tracing.core.ports import Twin, ports
from .formulas import real

_CUTOFF = 1e6 * float(np.finfo(float).eps)  # an eigenvalue below this share of the largest counts as 0


class Covariance(Twin, of=stats.Covariance.__subclasses__()):
    """`excludes` tells which deviations from the mean leave the support, if the rank may be deficient."""

    _original = stats.Covariance

    def __init__(
        self,
        dim: int,
        whiten: Callable[[Any], Any],
        log_pdet: Any,
        covariance: Callable[[], Any],
        rank: Any = None,
        excludes: Callable[[Any], Any] | None = None,
    ) -> None:
        self.shape, self.log_pdet, self.rank = (dim, dim), log_pdet, np.int64(dim) if rank is None else rank
        self._whiten, self._covariance, self._excludes = whiten, covariance, excludes

    @classmethod
    def of(cls, plain: Any) -> Any:
        dim, matrix = plain.shape[-1], plain.covariance
        root = plain.whiten(np.eye(dim))
        excludes = _singular(real(matrix))._excludes if plain.rank < dim else None
        return cls(dim, lambda x: x @ root, plain.log_pdet, lambda: matrix, plain.rank, excludes)

    @property
    def covariance(self) -> Any:
        return self._covariance()

    def whiten(self, x: Any) -> Any:
        return self._whiten(np.asarray(x))

    def _distance(self, deviation: Any) -> Any:
        """Mahalanobis', squared."""
        return np.sum(self._whiten(deviation) ** 2, -1)


def as_covariance(cov: Any, dim: int, allow_singular: Any) -> Any:
    """From a matrix of which the lower triangle is read, its diagonal, or a multiple of the identity."""
    cov = np.asarray_chkfinite(real(1.0 if cov is None else cov))
    cov = cov.reshape(1) if dim == 1 else np.broadcast_to(cov, (dim,)) if cov.ndim == 0 else cov
    if cov.shape not in ((dim,), (dim, dim)):
        raise ValueError(f"a covariance of shape {cov.shape} does not fit {dim} dimensions")
    if cov.ndim == 1:
        return _diagonal(cov, *_significant(stop_gradient(cov), allow_singular))
    if allow_singular:
        return _singular(cov)
    factor = np.linalg.cholesky(cov)
    fixed, fixed_factor = stop_gradient((cov, factor))
    # The product of the traces bounds the condition number, so the eigenvalues are seldom needed.
    if np.trace(fixed) * np.sum(_solved(fixed_factor, np.eye(dim)) ** 2) * _CUTOFF > 1:
        _significant(np.linalg.eigvalsh(fixed), False)
    return Covariance(dim, lambda x: _solved(factor, x), log_determinant(factor), lambda: cov)


def log_determinant(factor: Any) -> Any:
    """Of a matrix or a stack, from its Cholesky factor."""
    return 2 * np.sum(np.log(np.diagonal(factor, 0, -2, -1)), -1)


def _solved(factor: Any, x: Any) -> Any:
    """For each vector along the last axis."""
    columns = x.reshape(-1, x.shape[-1]).T
    return linalg.solve_triangular(factor, columns, lower=True, check_finite=False).T.reshape(x.shape)


def _significant(eigenvalues: Any, allow_singular: Any) -> tuple[Any, Any]:
    """Which of them count, and how far a point may then lie off the support."""
    least = _CUTOFF * np.max(abs(eigenvalues))
    if np.min(eigenvalues) < -least:
        raise ValueError("the covariance matrix must be positive semidefinite")
    if not allow_singular and np.min(eigenvalues) <= least:
        raise np.linalg.LinAlgError("the covariance matrix must be positive definite, unless allow_singular")
    return eigenvalues > least, 1000 * least


def _excluding(kept: Any, tolerance: Any, project: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: ~np.all(kept) & ~(np.sum(np.where(kept, 0, project(x)) ** 2, -1) <= tolerance**2)


def _diagonal(variances: Any, kept: Any, tolerance: Any) -> Covariance:
    variances, positive = variances.copy(), np.where(kept, variances, 1.0)
    root, log_pdet = np.where(kept, 1 / np.sqrt(positive), 0), np.sum(np.log(positive))
    excludes = _excluding(kept, tolerance, lambda x: x)
    return Covariance(
        len(kept), lambda x: x * root, log_pdet, lambda: np.diag(variances), np.sum(kept), excludes
    )


def _singular(cov: Any) -> Covariance:
    """In a fixed basis of eigenvectors, every nearby matrix of the same rank is G A G', where A is its block
    on the range and G = [I; B'/A] for the block B beside it. So the derivatives hold to any order."""
    eigenvalues, basis = np.linalg.eigh(stop_gradient(cov))
    kept, tolerance = _significant(eigenvalues, True)
    rotated, rest = basis.T @ (np.tril(cov) + np.tril(cov, -1).T) @ basis, np.diag(1.0 - kept)
    factor = np.linalg.cholesky(np.where(np.outer(kept, kept), rotated, rest))
    beside = np.where(np.outer(kept, ~kept), rotated, 0)
    transposed = np.diag(1.0 * kept) + linalg.cho_solve((factor, True), beside, check_finite=False)
    gram = np.linalg.cholesky(transposed @ transposed.T + rest)
    root = _solved(factor, linalg.cho_solve((gram, True), transposed @ basis.T, check_finite=False).T)
    log_pdet = log_determinant(factor) + log_determinant(gram)
    excludes = _excluding(kept, tolerance, lambda x: x @ basis)
    return Covariance(len(cov), lambda x: x @ root, log_pdet, lambda: cov, np.sum(kept), excludes)


def _square(matrix: Any) -> Any:
    matrix = np.atleast_2d(matrix)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"expected a square matrix, and not the shape {matrix.shape}")
    return matrix


@ports(stats.Covariance.from_cholesky)
def _from_cholesky(cholesky: Any) -> Any:
    factor = _square(cholesky)
    return Covariance(
        len(factor), lambda x: _solved(factor, x), log_determinant(factor), lambda: factor @ factor.T
    )


@ports(stats.Covariance.from_precision)
def _from_precision(precision: Any, covariance: Any = None) -> Any:
    factor = np.linalg.cholesky(_square(precision))
    if covariance is not None and _square(covariance).shape != factor.shape:
        raise ValueError("the precision and the covariance must have one shape")

    def inverse() -> Any:
        return linalg.cho_solve((factor, True), np.eye(len(factor))) if covariance is None else covariance

    return Covariance(len(factor), lambda x: x @ factor, -log_determinant(factor), inverse)


@ports(stats.Covariance.from_diagonal)
def _from_diagonal(diagonal: Any) -> Any:
    variances = np.atleast_1d(real(diagonal))
    if variances.ndim != 1:
        raise ValueError("the diagonal must be a vector")
    return _diagonal(variances, ~(variances <= 0), 0.0)

"""`gaussian_kde`. It takes time in proportion to the samples times the points, and memory to their sum."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg, special, stats

from ....derivatives import Checkpoint
from ....tracing.core.ports import Twin, ports
from .covariance import log_determinant
from .formulas import LOG_2PI, real

_AT_ONCE = 1 << 18  # pairs of a sample and a point


def _log_mixture(centres: Any, weights: Any, points: Any, factor: Any) -> Any:
    """Of normal densities whose covariance has this Cholesky factor. Centres and points are columns."""
    centres, points = [
        linalg.solve_triangular(factor, x, lower=True, check_finite=False) for x in (centres, points)
    ]

    def at(points: Any, centres: Any, weights: Any) -> Any:
        exponents = -np.sum((points[:, :, None] - centres[:, None, :]) ** 2, 0) / 2
        return special.logsumexp(exponents, -1, weights)

    count, step = points.shape[1], max(_AT_ONCE // centres.shape[1], 1)
    if count <= step:
        result = at(points, centres, weights)
    else:
        padded = np.pad(points, ((0, 0), (0, -count % step)), mode="edge").reshape(len(points), -1, step)
        rows = np.zeros(padded.shape[1:])
        for k in range(len(rows)):
            rows[k] = Checkpoint(at)(padded[:, k], centres, weights)
        result = rows.reshape(-1)[:count]
    return result - (len(factor) * LOG_2PI + log_determinant(factor)) / 2


class KernelDensity(Twin, of=[stats.gaussian_kde]):
    _original = stats.gaussian_kde
    _changing = ("set_bandwidth",)

    def __init__(self, dataset: Any, bw_method: Any = None, weights: Any = None) -> None:
        self.dataset = np.atleast_2d(np.asarray(dataset))
        self.d, self.n = self.dataset.shape
        if self.n < 2 or self.d > self.n:
            raise ValueError("the dataset needs several columns, and no fewer than it has rows")
        weights = np.ones(self.n) if weights is None else real(weights)
        if weights.shape != (self.n,):
            raise ValueError("there must be one weight for each column of the dataset")
        self.weights = weights / np.sum(weights)
        self.neff = 1 / np.sum(self.weights**2)
        self._spread = np.atleast_2d(np.cov(self.dataset, aweights=self.weights))
        self._root = linalg.cholesky(self._spread, lower=True)
        self.set_bandwidth("scott" if bw_method is None else bw_method)

    @classmethod
    def of(cls, plain: Any) -> Any:
        return cls(plain.dataset, plain.factor, plain.weights)

    def scotts_factor(self) -> Any:
        return self.neff ** (-1 / (self.d + 4))

    def silverman_factor(self) -> Any:
        return (self.neff * (self.d + 2) / 4) ** (-1 / (self.d + 4))

    def covariance_factor(self) -> Any:
        return self.factor

    def set_bandwidth(self, bw_method: Any = None) -> None:
        if isinstance(bw_method, str) and bw_method in ("scott", "silverman"):
            self.factor = self.scotts_factor() if bw_method == "scott" else self.silverman_factor()
        elif np.isscalar(bw_method) and not isinstance(bw_method, str):
            self.factor = bw_method
        elif callable(bw_method):
            self.factor = bw_method(self)
        elif bw_method is None:  # the user may have replaced that method
            self.factor = self.covariance_factor()
        else:
            raise ValueError("bw_method must be 'scott', 'silverman', a scalar or a function")
        self.covariance, self.cho_cov = self._spread * self.factor**2, self._root * self.factor

    @property
    def inv_cov(self) -> Any:
        return np.linalg.inv(self.covariance)

    def logpdf(self, x: Any) -> Any:
        points = np.atleast_2d(real(x))
        points = points.T if points.shape == (1, self.d) else points
        if points.ndim != 2 or len(points) != self.d:
            raise ValueError(f"the points have {len(points)} dimensions, and the dataset has {self.d}")
        return _log_mixture(self.dataset, self.weights, points, self.cho_cov)

    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))

    def evaluate(self, points: Any) -> Any:
        return self.pdf(points)

    def __call__(self, points: Any) -> Any:
        return self.pdf(points)

    def _overlap(self, means: Any, cov: Any) -> Any:
        """The integral of its product with a normal density is a wider estimate's value at the mean."""
        if len(means) != self.d or cov.shape != self.covariance.shape:
            raise ValueError(f"the other density must have {self.d} dimensions")
        return np.exp(
            _log_mixture(self.dataset, self.weights, means, linalg.cholesky(self.covariance + cov).T)
        )

    def integrate_gaussian(self, mean: Any, cov: Any) -> Any:
        return self._overlap(real(mean).reshape(-1, 1), np.atleast_2d(cov))[0]

    def integrate_kde(self, other: Any) -> Any:
        return self._overlap(other.dataset, other.covariance) @ other.weights

    def integrate_box_1d(self, low: Any, high: Any) -> Any:
        if self.d != 1:
            raise ValueError("integrate_box_1d is for densities of one dimension")
        below, above = [stats.norm.cdf(x, self.dataset[0], abs(self.cho_cov[0, 0])) for x in (low, high)]
        return (above - below) @ self.weights


ports(stats.gaussian_kde)(KernelDensity)

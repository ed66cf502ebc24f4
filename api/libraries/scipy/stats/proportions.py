"""The distributions of proportions and of counts in categories."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from scipy import special, stats

from ....stopping import stop_gradient
from ....tracing.core.ports import Twin
from .formulas import real
from .freezing import frozen_as, squeezed

with warnings.catch_warnings(action="ignore"):
    # Older releases replace the last probability by what the others leave, and newer ones give NaN.
    _COMPLETES_PROBABILITIES = bool(np.isfinite(stats.multinomial.pmf([1, 1], 2, [0.5, 0.25])))


def _one_draw_covariance(p: Any) -> Any:
    return p[..., None] * (np.eye(p.shape[-1]) - p[..., None, :])


class Dirichlet(Twin, of=[type(stats.dirichlet([1, 1]))]):
    _original = type(stats.dirichlet([1, 1]))

    def __init__(self, alpha: Any) -> None:
        self.alpha = np.asarray(alpha)
        if self.alpha.ndim != 1:
            raise ValueError(f"alpha must be a vector, and has the shape {self.alpha.shape}")
        if np.any(self.alpha <= 0):
            raise ValueError("every entry of alpha must be greater than 0")

    @classmethod
    def of(cls, plain: Any) -> Any:
        return cls(plain.alpha)

    def _log_beta(self) -> Any:
        return np.sum(special.gammaln(self.alpha)) - special.gammaln(np.sum(self.alpha))

    def logpdf(self, x: Any) -> Any:
        """The components of a point lie along the first axis, and the last of them may be left out."""
        x = np.asarray(x)
        if len(x) == len(self.alpha) - 1:
            x = np.concatenate([x, 1 - np.sum(x, 0, keepdims=True)])
        if len(x) != len(self.alpha):
            raise ValueError("x must have as many components as alpha, or one fewer")
        if np.any((x < 0) | (x > 1)):
            raise ValueError("every entry of x must be between 0 and 1")
        if np.any((x.T == 0) & (self.alpha < 1)):
            raise ValueError("an entry of x must be greater than 0 if its alpha is less than 1")
        if np.any(abs(np.sum(x, 0) - 1) > 1e-9):
            raise ValueError("x must lie on the simplex: its components must sum to 1")
        return squeezed(np.sum(special.xlogy(self.alpha - 1, x.T), -1).T - self._log_beta())

    def pdf(self, x: Any) -> Any:
        logarithm = self.logpdf(x)
        return np.exp(np.where(logarithm == -np.inf, -np.inf, logarithm))  # it is flat in alpha at 0

    def mean(self) -> Any:
        return squeezed(self.alpha / np.sum(self.alpha))

    def var(self) -> Any:
        return self.mean() * (1 - self.mean()) / (np.sum(self.alpha) + 1)

    def cov(self) -> Any:
        return squeezed(_one_draw_covariance(self.alpha / np.sum(self.alpha)) / (np.sum(self.alpha) + 1))

    def entropy(self) -> Any:
        expected_logs = special.digamma(self.alpha) - special.digamma(np.sum(self.alpha))
        return self._log_beta() - np.sum((self.alpha - 1) * expected_logs)


class Multinomial(Twin, of=[type(stats.multinomial(1, [1.0]))]):
    _original = type(stats.multinomial(1, [1.0]))

    def __init__(self, n: Any, p: Any) -> None:
        tolerance = 10 * np.finfo(np.result_type(np.asarray(p).dtype, np.float32)).eps
        self.n, self.p = np.asarray(n).astype(np.int64), np.array(p, np.float64)
        missing = 1 - np.sum(self.p, -1)
        is_off = abs(missing) > tolerance
        if _COMPLETES_PROBABILITIES:  # a rounding error leaves the value alone, but any real change counts
            self.p[..., -1] += missing - stop_gradient(np.where(is_off, 0, missing))
            is_off = np.False_
        is_invalid = is_off | (self.n < 0) | np.any((self.p < 0) | (self.p > 1), -1)
        self._mark = np.where(is_invalid, np.nan, 1.0)

    @classmethod
    def of(cls, plain: Any) -> Any:
        return cls(plain.n, plain.p)

    def logpmf(self, x: Any) -> Any:
        x = stop_gradient(real(x))
        if x.shape[-1:] != self.p.shape[-1:]:
            raise ValueError("x must have a count for each probability along its last axis")
        is_count = (x >= 0) & (x == np.floor(x))
        is_possible, x = np.all(is_count, -1) & (np.sum(x, -1) == self.n), np.where(is_count, x, 0)
        result = special.gammaln(self.n + 1) + np.sum(special.xlogy(x, self.p) - special.gammaln(x + 1), -1)
        return np.where(is_possible, result, -np.inf) * self._mark

    def pmf(self, x: Any) -> Any:
        return np.exp(self.logpmf(x))

    def mean(self) -> Any:
        return (self.n * self._mark)[..., None] * self.p

    def cov(self) -> Any:
        return (self.n * self._mark)[..., None, None] * _one_draw_covariance(self.p)

    def entropy(self) -> Any:
        k = np.arange(1, np.max(self.n) + 1)
        masses = stats.binom.pmf(k, self.n[..., None, None], self.p[..., None])
        orderings = special.gammaln(self.n + 1) - np.sum(masses * special.gammaln(k + 1), (-2, -1))
        return (self.n * np.sum(special.entr(self.p), -1) - orderings) * self._mark


class DirichletMultinomial(Twin, of=[type(stats.dirichlet_multinomial([1, 1], 1))]):
    _original = type(stats.dirichlet_multinomial([1, 1], 1))

    def __init__(self, alpha: Any, n: Any) -> None:
        self.alpha, self.n = real(alpha), _counts(n, "n")
        if np.any(self.alpha <= 0):
            raise ValueError("every entry of alpha must be greater than 0")

    @classmethod
    def of(cls, plain: Any) -> Any:
        return cls(plain.alpha, plain.n)

    def logpmf(self, x: Any) -> Any:
        x = _counts(x, "x")
        alpha = np.broadcast_to(self.alpha, np.broadcast_shapes(self.alpha.shape, x.shape[-1:]))
        result = np.sum(_log_multiset(alpha, x), -1) - _log_multiset(np.sum(alpha, -1), self.n)
        return np.where(np.sum(x, -1) == self.n, result, -np.inf)[()]

    def pmf(self, x: Any) -> Any:
        return np.exp(self.logpmf(x))

    def _proportions(self) -> tuple[Any, Any]:
        """And how many times the variance is that of a single draw."""
        total, n = np.sum(self.alpha, -1, keepdims=True), self.n[..., None]
        return self.alpha / total, n * (n + total) / (1 + total)

    def mean(self) -> Any:
        return self.n[..., None] * self._proportions()[0]

    def var(self) -> Any:
        p, spread = self._proportions()
        return spread * p * (1 - p)

    def cov(self) -> Any:
        p, spread = self._proportions()
        return spread[..., None] * _one_draw_covariance(p)


def _counts(x: Any, name: str) -> Any:
    x = stop_gradient(real(x))
    if np.any((x < 0) | (x != np.floor(x))):
        raise ValueError(f"{name} must hold whole numbers that are not negative")
    return x


def _log_multiset(a: Any, k: Any) -> Any:
    return special.gammaln(a + k) - special.gammaln(a) - special.gammaln(k + 1)


frozen_as(Dirichlet, stats.dirichlet, "pdf logpdf mean var cov entropy")
frozen_as(Multinomial, stats.multinomial, "pmf logpmf mean cov entropy")
frozen_as(DirichletMultinomial, stats.dirichlet_multinomial, "pmf logpmf mean var cov")

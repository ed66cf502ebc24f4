"""The normal and t distributions of vectors, and the normal and Wishart distributions of matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg, special, stats

from ....tracing.capture.python.ported import as_twin
from ....tracing.core.ports import Twin, ports
from ....tracing.libraries.numpy.complex import require_real
from .covariance import as_covariance, log_determinant
from .formulas import LOG_2, LOG_2PI, LOG_PI, NORMAL_ENTROPY, real, t_constant, t_decay, t_entropy
from .freezing import frozen_as, squeezed, unfrozen
from .orthants import box_probability
from .sampling import generator_of, is_factored, through_scipy


def _centre(mean: Any, cov: Any) -> Any:
    """The mean as a vector. If it is not given, the covariance has the dimension."""
    if mean is None:
        return np.zeros(len(cov) if np.ndim(cov) > 1 else 1)
    mean = real(mean)
    if mean.size != 1 and mean.ndim != 1:
        raise ValueError(f"the mean must be a vector, and has the shape {mean.shape}")
    return mean.reshape(-1)


def _points(x: Any, dim: int) -> Any:
    x = real(x)
    return x if x.ndim > 1 else x.reshape(-1, 1) if dim == 1 else x.reshape(1, -1)


class Normal(Twin, of=[type(stats.multivariate_normal())]):
    _original = type(stats.multivariate_normal())

    def __init__(self, mean: Any = None, cov: Any = 1, allow_singular: Any = False) -> None:
        if isinstance(cov, stats.Covariance):
            self.cov_object, self._factored = as_twin(cov), cov if is_factored(cov) else None
            self.mean = np.broadcast_to(0.0 if mean is None else mean, cov.shape[-1:])
        else:
            self.mean, self._factored = _centre(mean, cov), None
            self.cov_object = as_covariance(cov, len(self.mean), allow_singular)
        self.dim = len(self.mean)

    @classmethod
    def of(cls, plain: Any) -> Any:
        return cls(plain.mean, plain.cov_object)

    @property
    def cov(self) -> Any:
        return self.cov_object.covariance

    def logpdf(self, x: Any) -> Any:
        cov, deviation = self.cov_object, _points(x, self.dim) - self.mean
        result = -(cov.rank * LOG_2PI + cov.log_pdet + cov._distance(deviation)) / 2
        return squeezed(np.where(cov._excludes(deviation), -np.inf, result) if cov._excludes else result)

    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))

    def cdf(self, x: Any, *, lower_limit: Any = None) -> Any:
        lower = -np.inf if lower_limit is None else real(lower_limit)
        return squeezed(box_probability(lower - self.mean, _points(x, self.dim) - self.mean, self.cov))

    def logcdf(self, x: Any, *, lower_limit: Any = None) -> Any:
        p = self.cdf(x, lower_limit=lower_limit)
        require_real(~(p < 0), "logcdf of a box with reversed limits is complex", "put the limits in order")
        return np.log(p)

    def rvs(self, size: Any = 1, random_state: Any = None) -> Any:
        generator = generator_of(None, random_state)
        if self._factored is None:
            return squeezed(generator.multivariate_normal(self.mean, self.cov, size))
        return self.mean + through_scipy(stats.multivariate_normal, generator, cov=self._factored, size=size)

    def entropy(self) -> Any:
        return self.cov_object.rank * NORMAL_ENTROPY + self.cov_object.log_pdet / 2


class StudentT(Twin, of=[type(stats.multivariate_t())]):
    _original = type(stats.multivariate_t())

    def __init__(self, loc: Any = None, shape: Any = 1, df: Any = 1, allow_singular: Any = False) -> None:
        self.loc, self.df = _centre(loc, shape), 1 if df is None else df
        self.dim = len(self.loc)
        if not self.df > 0:
            raise ValueError("df must be greater than zero")
        self._scale = as_covariance(shape, self.dim, allow_singular)

    @classmethod
    def of(cls, plain: Any) -> Any:
        return cls(plain.loc, plain.shape, plain.df, True)

    @property
    def shape(self) -> Any:
        return self._scale.covariance

    def logpdf(self, x: Any) -> Any:
        df, distance = real(self.df), self._scale._distance(_points(x, self.dim) - self.loc)
        with np.errstate(all="ignore"):
            centre = t_constant(df, np.where(df == np.inf, self._scale.rank, self.dim))
            return squeezed(centre - self._scale.log_pdet / 2 - t_decay(distance, df, self.dim))

    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))

    def rvs(self, size: Any = 1, random_state: Any = None) -> Any:
        generator = generator_of(None, random_state)
        x = np.ones(size) if np.isinf(self.df) else generator.chisquare(self.df, size) / self.df
        z = generator.multivariate_normal(np.zeros(self.dim), self.shape, size)
        return squeezed(self.loc + z / np.sqrt(x)[..., None])

    def entropy(self) -> Any:
        with np.errstate(all="ignore"):
            return t_entropy(real(self.df), self.dim) + self._scale.log_pdet / 2


class MatrixNormal(Twin, of=[type(stats.matrix_normal())]):
    _original = type(stats.matrix_normal())

    def __init__(self, mean: Any = None, rowcov: Any = 1, colcov: Any = 1) -> None:
        sides = [len(cov) if np.ndim(cov) else 1 for cov in (rowcov, colcov)]
        self.mean = np.zeros(sides) if mean is None else real(mean)
        if self.mean.ndim != 2:
            raise ValueError("the mean must be a matrix")
        self.dims = rows, columns = self.mean.shape
        self._rows, self._columns = as_covariance(rowcov, rows, False), as_covariance(colcov, columns, False)
        self._log_det = columns * self._rows.log_pdet + rows * self._columns.log_pdet

    @classmethod
    def of(cls, plain: Any) -> Any:
        return cls(plain.mean, plain.rowcov, plain.colcov)

    @property
    def rowcov(self) -> Any:
        return self._rows.covariance

    @property
    def colcov(self) -> Any:
        return self._columns.covariance

    def logpdf(self, X: Any) -> Any:
        X = real(X)
        if X.shape[-2:] != self.dims:
            raise ValueError(f"X has the shape {X.shape}, and the distribution has {self.dims}")
        distance = np.sum(self._rows._distance(self._columns.whiten(X - self.mean).mT), -1)
        return squeezed(-(self.mean.size * LOG_2PI + self._log_det + distance) / 2)

    def pdf(self, X: Any) -> Any:
        return np.exp(self.logpdf(X))

    def rvs(self, size: Any = 1, random_state: Any = None) -> Any:
        generator = generator_of(None, random_state)
        return through_scipy(stats.matrix_normal, generator, self.mean, self.rowcov, self.colcov, size=size)

    def entropy(self) -> Any:
        return self.mean.size * NORMAL_ENTROPY + self._log_det / 2


class _OfMatrices(Twin):
    """What the Wishart distribution and its inverse share."""

    def __init__(self, df: Any = None, scale: Any = None) -> None:
        scale = real(1.0 if scale is None else scale)
        self.scale = np.diag(scale.reshape(-1)) if scale.ndim < 2 else scale
        self._first_scale = self.scale.copy()  # SciPy factors it now, so a later write changes no density
        self.dim = len(self.scale)
        self.df = self.dim if df is None else df
        if self.scale.shape != (self.dim, self.dim):
            raise ValueError(f"the scale must be a square matrix, and has the shape {scale.shape}")
        if np.ndim(self.df):
            raise ValueError("df must be a scalar")
        if self.df <= self.dim - 1:
            raise ValueError("df must be greater than the dimension minus 1")

    @classmethod
    def of(cls, plain: Any) -> Any:
        return cls(plain.df, plain.scale)

    def rvs(self, size: Any = 1, random_state: Any = None) -> Any:
        dist = stats.wishart if self._original is Wishart._original else stats.invwishart
        return through_scipy(dist, generator_of(None, random_state), self.df, self._first_scale, size=size)

    def _stack(self, x: Any) -> Any:
        """SciPy counts matrices along the last axis, and this along the first."""
        x = real(x)
        if x.ndim == 1 and self.dim == 1:
            x = x.reshape(1, 1, -1)
        elif x.ndim < 2:
            x = np.diag(x) if x.ndim else x * np.eye(self.dim)
        if x.ndim > 3 or x.shape[:2] != self.scale.shape:
            raise ValueError(f"x has the shape {x.shape}, and the scale has {self.scale.shape}")
        return np.moveaxis(np.atleast_3d(x), -1, 0)

    def _halves(self) -> Any:
        return (real(self.df) - np.arange(self.dim)) / 2

    def _log_multigamma(self) -> Any:
        return self.dim * (self.dim - 1) / 4 * LOG_PI + np.sum(special.gammaln(self._halves()))

    def _log_density(self, log_ratio: Any, log_det_x: Any, trace: Any) -> Any:
        terms = self.df * (log_ratio - self.dim * LOG_2) - (self.dim + 1) * log_det_x - trace
        return squeezed(terms / 2 - self._log_multigamma())

    def _entropy(self, log_unit: float, power: Any) -> Any:
        log_det = log_determinant(_factor(self._first_scale)) + log_unit
        terms = (
            (self.dim + 1) * log_det + self.df * self.dim - power * np.sum(special.digamma(self._halves()))
        )
        return terms / 2 + self._log_multigamma()

    def _require_df(self, holds: Any, what: str) -> None:
        if not holds:
            raise ValueError(f"df is too small for the {what} to exist, and SciPy's None cannot be returned")

    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))  # type: ignore[attr-defined]


def _factor(matrices: Any) -> Any:
    return np.linalg.cholesky(np.asarray_chkfinite(matrices))


class Wishart(_OfMatrices, of=[type(stats.wishart())]):
    _original = type(stats.wishart())

    def logpdf(self, x: Any) -> Any:
        x, factor = self._stack(x), _factor(self._first_scale)
        log_det, inverse = log_determinant(_factor(x)), linalg.cho_solve((factor, True), np.eye(self.dim))
        return self._log_density(log_det - log_determinant(factor), log_det, np.sum(inverse * x, (1, 2)))

    def mean(self) -> Any:
        return squeezed(self.df * self.scale)

    def mode(self) -> Any:
        self._require_df(self.df >= self.dim + 1, "mode")
        return squeezed((self.df - self.dim - 1) * self.scale)

    def var(self) -> Any:
        return squeezed(self.df * (self.scale**2 + np.outer(np.diag(self.scale), np.diag(self.scale))))

    def entropy(self) -> Any:
        return self._entropy(self.dim * LOG_2, self.df - self.dim - 1)


class InverseWishart(_OfMatrices, of=[type(stats.invwishart())]):
    _original = type(stats.invwishart())

    def logpdf(self, x: Any) -> Any:
        of_x, factor = _factor(self._stack(x)), _factor(self._first_scale)
        log_det, trace = log_determinant(of_x), np.sum(np.linalg.solve(of_x, factor[None]) ** 2, (1, 2))
        return self._log_density(log_determinant(factor) - log_det, log_det, trace)

    def mean(self) -> Any:
        self._require_df(self.df > self.dim + 1, "mean")
        return squeezed(self.scale / (self.df - self.dim - 1))

    def mode(self) -> Any:
        return squeezed(self.scale / (self.df + self.dim + 1))

    def var(self) -> Any:
        self._require_df(self.df > self.dim + 3, "variance")
        spare, diagonal = self.df - self.dim, np.diag(self.scale)
        total = (spare + 1) * self.scale**2 + (spare - 1) * np.outer(diagonal, diagonal)
        return squeezed(total / (spare * (spare - 1) ** 2 * (spare - 3)))

    def entropy(self) -> Any:
        return self._entropy(0.0, self.df + self.dim + 1) + _offset(self.dim)


def _offset(dim: int) -> Any:
    """The term of the inverse's entropy in the dimension alone, on which SciPy departs from the textbooks."""
    unit = InverseWishart(dim, np.eye(dim))
    return stats.invwishart.entropy(dim, np.eye(dim)) - unit._entropy(0.0, 2 * dim + 1)


def _cumulative(name: str) -> None:
    @ports(getattr(stats.multivariate_normal, name))
    def port(
        generator: Any,
        x: Any,
        mean: Any = None,
        cov: Any = 1,
        allow_singular: Any = False,
        *,
        lower_limit: Any = None,
    ) -> Any:
        return getattr(Normal(mean, cov, allow_singular), name)(x, lower_limit=lower_limit)


_cumulative("cdf")
_cumulative("logcdf")
frozen_as(Normal, stats.multivariate_normal, "pdf logpdf")
frozen_as(StudentT, stats.multivariate_t, "pdf")
frozen_as(MatrixNormal, stats.matrix_normal, "pdf logpdf")
frozen_as(Wishart, stats.wishart, "pdf logpdf mean mode var entropy")
frozen_as(InverseWishart, stats.invwishart, "pdf logpdf mean mode var entropy")
# These take other parameters than the frozen distribution does, or always allow a singular matrix.
unfrozen(stats.multivariate_normal, lambda _, mean=None, cov=1: Normal(mean, cov, True), "entropy")
unfrozen(stats.multivariate_t, lambda _, loc=None, shape=1, df=1: StudentT(loc, shape, df, True), "logpdf")
unfrozen(stats.multivariate_t, lambda _, loc=None, shape=1, df=1: StudentT(None, shape, df, True), "entropy")
unfrozen(stats.matrix_normal, lambda _, rowcov=1, colcov=1: MatrixNormal(None, rowcov, colcov), "entropy")


@ports(stats.multivariate_normal.rvs, always=True)
def _normal_rvs(dist: Any, mean: Any = None, cov: Any = 1, size: Any = 1, random_state: Any = None) -> Any:
    return Normal(mean, cov, True).rvs(size, generator_of(dist, random_state))


@ports(stats.multivariate_t.rvs, always=True)
def _t_rvs(
    dist: Any, loc: Any = None, shape: Any = 1, df: Any = 1, size: Any = 1, random_state: Any = None
) -> Any:
    return StudentT(loc, shape, df, True).rvs(size, generator_of(dist, random_state))

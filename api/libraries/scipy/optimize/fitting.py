"""Least squares, which SciPy solves at run time."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from scipy import optimize

from ....derivatives import Jacobian
from ....tracing.core.ports import ports
from ...solutions import at_run_time, with_slopes
from .conditions import Function, as_minimum, slope_of, traced
from .limits import derivative, real, sides
from .minima import with_fields
from .results import Result

_UNBOUNDED = (-np.inf, np.inf)
_LOSSES: dict[str, Function] = {  # of a squared residual
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(z) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


class _Cost:
    """What a fit minimises, and the fields of a result that follow from that."""

    def __init__(self, residuals: Function, loss: Any = "linear", scale: Any = 1.0) -> None:
        self.residuals, self.scale, self.is_linear = residuals, scale, loss == "linear"
        if not (callable(loss) or self.is_linear or loss in _LOSSES):
            raise ValueError(f"`loss` must be 'linear', one of {list(_LOSSES)} or a callable.")
        self.loss = (lambda z: loss(z)[0]) if callable(loss) else _LOSSES.get(loss)

    def of(self, r: Any) -> Any:
        return 0.5 * np.sum(self.scale**2 * self.loss((r / self.scale) ** 2) if self.loss else r * r)

    def at(self, x: Any) -> Any:
        return self.of(self.residuals(x))

    def jacobian(self, x: Any) -> Any:
        """Its rows are weighted, so that its square is the Gauss-Newton Hessian."""
        if self.is_linear:
            return Jacobian(self.residuals)(x)
        curvatures = slope_of(lambda r: np.sum(slope_of(self.of)(r)))(self.residuals(x))
        least = np.finfo(float).eps  # within rounding of zero, a root would make a large slope of noise
        return np.sqrt(np.where(curvatures > 16 * least, curvatures, least))[:, None] * Jacobian(
            self.residuals
        )(x)

    def covariance(self, x: Any) -> Any:
        jacobian = self.jacobian(x)
        return np.linalg.inv(jacobian.T @ jacobian)


def with_covariance(value: Any, residuals: Function, x: Any, success: Any) -> Any:
    return with_slopes(value, lambda: _Cost(residuals).covariance(x), success)


def _limits(bounds: Any) -> Any:
    return None if bounds is _UNBOUNDED else sides(bounds)


def _loss(loss: Any, residuals: Any) -> Any:
    return traced(loss, (), residuals) if callable(loss) else loss


@ports(optimize.least_squares)
def _least_squares(
    fun: Function,
    x0: Any,
    jac: Any = "2-point",
    bounds: Any = _UNBOUNDED,
    method: str = "trf",
    ftol: Any = 1e-8,
    xtol: Any = 1e-8,
    gtol: Any = 1e-8,
    x_scale: Any = None,
    loss: Any = "linear",
    f_scale: Any = 1.0,
    diff_step: Any = None,
    tr_solver: Any = None,
    tr_options: Any = None,
    jac_sparsity: Any = None,
    max_nfev: Any = None,
    verbose: Any = 0,
    args: Any = (),
    kwargs: Any = None,
    callback: Any = None,
) -> Any:
    name = "scipy.optimize.least_squares"
    start, limits = np.atleast_1d(real(x0, name)), _limits(bounds)
    f = traced(lambda x: np.atleast_1d(fun(x, *args, **(kwargs or {}))), (), start)
    slope = derivative((lambda x: jac(x, *args, **(kwargs or {}))) if callable(jac) else jac, (), start)
    blank = real(f.blank(), name)
    loss = _loss(loss, blank)
    cost = _Cost(f, loss, f_scale)
    like = {"x": start, "fun": blank, "cost": np.float64(0), "grad": start, "optimality": np.float64(0)}
    like |= {"active_mask": np.zeros(start.shape, int), "success": True}
    like |= {"status": 0, "message": "", "nfev": 0}
    like |= {"jac": np.zeros((blank.size, start.size))} if jac_sparsity is None else {}
    like |= {"njev": 0} if method != "lm" or callable(jac) else {}
    settings = {"ftol": ftol, "xtol": xtol, "gtol": gtol, "max_nfev": max_nfev, "diff_step": diff_step}
    settings |= {"x_scale": x_scale, "loss": loss, "f_scale": f_scale}
    settings |= {"tr_solver": tr_solver, "tr_options": tr_options}
    settings |= {"jac_sparsity": jac_sparsity, "verbose": verbose, "callback": callback}
    settings = {key: x for key, x in settings.items() if x is not None or key.endswith("tol")}
    found = at_run_time(
        name, optimize.least_squares, like, f, start, slope, limits or _UNBOUNDED, method, **settings
    )
    x = found["x"] = as_minimum(found["x"], cost.at, found["success"], limits)
    exact = {"fun": f, "cost": cost.at, "grad": slope_of(cost.at), "jac": cost.jacobian}
    return Result(with_fields(found, exact, x, found["success"]))


def _minpack_fields(start: Any, residuals: Any, has_jacobian: bool) -> dict[str, Any]:
    n = start.size
    fields = {"fvec": residuals, "nfev": 0, "fjac": np.zeros((n, residuals.size)), "qtf": start}
    return fields | {"ipvt": np.zeros(n, np.int32)} | ({"njev": 0} if has_jacobian else {})


def _as_fields(x: Any, covariance: Any, info: Any, message: str, status: int) -> dict[str, Any]:
    return {"x": x, "cov": covariance, "message": message, "status": status, **info}


def _leastsq_fields(*args: Any, is_full: bool, **settings: Any) -> dict[str, Any]:
    found = optimize.leastsq(*args, full_output=is_full, **settings)
    return _as_fields(*found) if is_full else {"x": found[0], "status": found[1]}


@ports(optimize.leastsq)
def _leastsq(
    func: Function,
    x0: Any,
    args: Any = (),
    Dfun: Any = None,
    full_output: Any = False,
    col_deriv: Any = False,
    ftol: Any = 1.49012e-8,
    xtol: Any = 1.49012e-8,
    gtol: Any = 0.0,
    maxfev: Any = 0,
    epsfcn: Any = None,
    factor: Any = 100,
    diag: Any = None,
) -> Any:
    name, is_full = "scipy.optimize.leastsq", bool(full_output)
    start = real(x0, name).ravel()
    f, slope = traced(func, args, start, shape=-1), derivative(Dfun, args, start)
    info = _minpack_fields(start, real(f.blank(), name), slope is not None)
    like = {"x": start, "status": 0} | (
        {"cov": np.outer(start, start), "message": ""} | info if is_full else {}
    )
    settings = {
        "ftol": ftol,
        "xtol": xtol,
        "gtol": gtol,
        "maxfev": maxfev,
        "epsfcn": epsfcn,
        "factor": factor,
        "diag": diag,
    }
    found = at_run_time(
        name, _leastsq_fields, like, f, start, (), slope, is_full=is_full, col_deriv=col_deriv, **settings
    )
    success, cost = (found["status"] >= 1) & (found["status"] <= 4), _Cost(f)
    x = as_minimum(found["x"], cost.at, success)
    if not is_full:
        return x, found["status"]
    found = with_fields(found, {"fvec": f, "cov": cost.covariance}, x, success)
    return x, found["cov"], {key: found[key] for key in info}, found["message"], found["status"]


def _guess(f: Function, limits: Any) -> Any:
    """Ones, or else a point inside the bounds."""
    count = (
        len([p for p in inspect.signature(f).parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]) - 1
    )
    if count < 1:
        raise ValueError("Unable to determine number of fit parameters.")
    low, high = [np.broadcast_to(side, count) for side in limits or _UNBOUNDED]
    above = np.where(np.isfinite(high), (np.where(np.isfinite(low), low, 0) + high) / 2, low + 1)
    return np.where(np.isfinite(low), above, np.where(np.isfinite(high), high - 1, 1.0))


def _without_nans(x: Any, y: Any, sigma: Any) -> tuple[Any, Any, Any]:
    kept = ~(np.isnan(x).any(axis=tuple(range(x.ndim - 1))) | np.isnan(y))
    if sigma is not None and sigma.ndim:
        sigma = sigma[kept] if sigma.ndim == 1 else sigma[kept][:, kept]
    return x[..., kept], y[kept], sigma


def _curve_fit_fields(model: Function, slope: Any, *args: Any, **settings: Any) -> dict[str, Any]:
    jac = (lambda _, *p: slope(p)) if callable(slope) else slope
    return _as_fields(
        *optimize.curve_fit(lambda _, *p: model(p), *args, jac=jac, full_output=True, **settings)
    )


@ports(optimize.curve_fit)
def _curve_fit(
    f: Function,
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: Any = False,
    check_finite: Any = None,
    bounds: Any = _UNBOUNDED,
    method: Any = None,
    jac: Any = None,
    *,
    full_output: Any = False,
    nan_policy: Any = None,
    **kwargs: Any,
) -> Any:
    name, limits, is_data = (
        "scipy.optimize.curve_fit",
        _limits(bounds),
        isinstance(xdata, (list, tuple, np.ndarray)),
    )
    start = _guess(f, limits) if p0 is None else real(p0, name).ravel()
    xs, ys = real(xdata, name) if is_data else xdata, real(ydata, name)
    sigma = None if sigma is None else real(sigma, name)
    if nan_policy == "omit" and not check_finite:
        xs, ys, sigma = _without_nans(xs, ys, sigma)
    model = traced(lambda p: f(xs, *p), (), start)
    slope = derivative((lambda p: jac(xs, *p)) if callable(jac) else jac, (), start)

    def residuals(p: Any) -> Any:
        misses = model(p) - ys
        if sigma is not None and sigma.ndim == 2 and sigma.shape != (1, 1):
            return np.linalg.solve(np.linalg.cholesky(sigma), misses)
        return misses if sigma is None else misses / sigma.ravel()

    settings = kwargs | ({"loss": _loss(kwargs["loss"], ys)} if "loss" in kwargs else {})
    cost = _Cost(residuals, settings.get("loss", "linear"), settings.get("f_scale", 1.0))

    def covariance(p: Any) -> Any:
        return cost.covariance(p) * (1 if absolute_sigma else 2 * cost.at(p) / (ys.size - start.size))

    is_minpack = method == "lm" or (method is None and limits is None)
    info = _minpack_fields(start, ys, callable(jac)) if is_minpack else {"nfev": 0, "fvec": ys}
    like = {"x": start, "cov": np.outer(start, start)} | (
        {"message": "", "status": 0} | info if full_output else {}
    )
    given = (
        xs if is_data else 0.0,
        ys,
        start,
        sigma,
        absolute_sigma,
        check_finite,
        limits or _UNBOUNDED,
        method,
    )
    found = at_run_time(
        name, _curve_fit_fields, like, model, slope, *given, nan_policy=nan_policy, **settings
    )
    x = as_minimum(found["x"], cost.at, True, limits)
    found = with_fields(found, {"cov": covariance, "fvec": residuals}, x, True)
    if not full_output:
        return x, found["cov"]
    return x, found["cov"], {key: found[key] for key in info}, found["message"], found["status"]


def _nnls_fields(*args: Any, **settings: Any) -> dict[str, Any]:
    return dict(zip(("x", "norm"), optimize.nnls(*args, **settings)))


@ports(optimize.nnls)
def _nnls(A: Any, b: Any, maxiter: Any = None) -> tuple[Any, Any]:
    name = "scipy.optimize.nnls"
    A, b = real(A, name), real(b, name)
    if A.ndim != 2 or b.size != len(A):
        raise ValueError(f"Incompatible dimensions: A has the shape {A.shape}, and b {b.shape}")
    found = at_run_time(name, _nnls_fields, {"x": np.zeros(A.shape[1]), "norm": 0.0}, A, b, maxiter=maxiter)
    cost = _Cost(lambda x: A @ x - b.ravel())
    x = as_minimum(found["x"], cost.at, True, (0.0, np.inf))
    return x, with_slopes(found["norm"], lambda: np.linalg.norm(cost.residuals(x)), True)


@ports(optimize.lsq_linear)
def _lsq_linear(
    A: Any,
    b: Any,
    bounds: Any = _UNBOUNDED,
    method: str = "trf",
    tol: Any = 1e-10,
    lsq_solver: Any = None,
    lsmr_tol: Any = None,
    max_iter: Any = None,
    verbose: Any = 0,
    *,
    lsmr_maxiter: Any = None,
) -> Any:
    name, limits = "scipy.optimize.lsq_linear", _limits(bounds)
    A, b = np.atleast_2d(real(A, name)), np.atleast_1d(real(b, name))
    if A.ndim != 2 or b.shape != A.shape[:1]:
        raise ValueError("Inconsistent shapes between `A` and `b`.")
    blank = np.zeros(A.shape[1])
    like = {"x": blank, "fun": b, "cost": np.float64(0), "optimality": np.float64(0), "nit": 0, "status": 0}
    like |= {"active_mask": blank.astype(int if method == "trf" else float), "success": True, "message": ""}
    given = A, b, limits or _UNBOUNDED, method, tol, lsq_solver, lsmr_tol, max_iter, verbose
    found = at_run_time(name, optimize.lsq_linear, like, *given, lsmr_maxiter=lsmr_maxiter)
    cost = _Cost(lambda x: A @ x - b)
    x = found["x"] = as_minimum(found["x"], cost.at, found["success"], limits)
    return Result(with_fields(found, {"fun": cost.residuals, "cost": cost.at}, x, found["success"]))

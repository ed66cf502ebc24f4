"""Minima, which SciPy finds at run time."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from ....derivatives import Hessian
from ....tracing.core.operands import static
from ....tracing.core.ports import ports
from ....tracing.core.registry import unsupported
from ...runtime import Subroutine, compiled
from ...solutions import at_run_time, with_slopes
from .conditions import Function, as_minimum, floats, slope_of, traced
from .limits import derivative, described, real, rebuilt, sides, sides_of_pairs, stacked, unshared
from .results import Result

_TRUST_REGION = "nit jac njev nhev"
_FIELDS = {  # beside those that every method gives
    "nelder-mead": "nit simplex simplex_values",
    "powell": "nit direc",
    "cg": "nit jac njev",
    "bfgs": "nit jac njev hess_inv",
    "newton-cg": _TRUST_REGION,
    "l-bfgs-b": "nit jac njev",
    "tnc": "nit jac",
    "cobyla": "maxcv",
    "cobyqa": "nit maxcv",
    "slsqp": "nit jac njev",
    "trust-constr": "nit niter njev nhev cg_niter grad lagrangian_grad optimality constr_violation",
    "dogleg": f"{_TRUST_REGION} hess",
    "trust-ncg": _TRUST_REGION,
    "trust-exact": f"{_TRUST_REGION} hess",
    "trust-krylov": _TRUST_REGION,
}
_CONSTRAINED = ("cobyla", "cobyqa", "slsqp", "trust-constr")  # the others warn, and ignore constraints
_BOUNDED = (*_CONSTRAINED, "nelder-mead", "powell", "l-bfgs-b", "tnc")


def _example(field: str, n: int) -> Any:
    if field in ("nit", "niter", "nfev", "njev", "nhev", "cg_niter", "status"):
        return 0
    shapes: dict[str, Any] = {"jac": n, "grad": n, "lagrangian_grad": n}
    shapes |= {"simplex": (n + 1, n), "simplex_values": n + 1}
    return np.zeros((n, n) if field in ("direc", "hess", "hess_inv") else shapes.get(field, ()))[()]


def _named(method: Any, name: str) -> str:
    if callable(method):
        raise unsupported(f"{name} with a function as its `method`", "call that function in gf.Implicit")
    return str(method).lower()


@ports(optimize.minimize)
def minimize(
    fun: Function,
    x0: Any,
    args: Any = (),
    method: Any = None,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: Any = None,
    callback: Any = None,
    options: Any = None,
) -> Any:
    name, args = "scipy.optimize.minimize", args if isinstance(args, tuple) else (args,)
    start = np.atleast_1d(real(x0, name))
    if start.ndim != 1:
        raise ValueError("'x0' must only have one dimension.")
    is_single = isinstance(constraints, (dict, optimize.LinearConstraint, optimize.NonlinearConstraint))
    constraints = [described(one, start) for one in ([constraints] if is_single else constraints or ())]
    method = _named(method or ("slsqp" if constraints else "bfgs" if bounds is None else "l-bfgs-b"), name)
    if method not in _FIELDS:
        raise ValueError(f"Unknown solver {method}")
    for option in ("return_all", "workers"):
        if options and options.get(option):
            raise unsupported(f"{name} with the option `{option}`", "leave it out")
    jac = derivative(static(jac, "`jac`"), args, start)
    if jac is True:  # as in SciPy, the objective gets a copy that it may change
        given = Subroutine(*compiled(lambda x: _value_and_slope(*fun(x.copy(), *args)), start))
    else:
        given = traced(lambda x: fun(x.copy(), *args), (), start, shape=())

    def objective(x: Any) -> Any:
        return given(x)[0] if jac is True else given(x)

    limits = None if bounds is None else sides_of_pairs(bounds)
    keeps = bounds.keep_feasible if isinstance(bounds, optimize.Bounds) else False
    like = {"x": start, "success": True, "message": ""}
    like |= {field: _example(field, len(start)) for field in f"fun status nfev {_FIELDS[method]}".split()}
    settings = {"method": method, "jac": jac, "tol": tol, "callback": callback, "options": options}
    settings |= {"hess": derivative(hess, args, start), "hessp": derivative(hessp, args, start, start)}
    found = at_run_time(name, _minimize, like, given, start, limits, keeps, constraints, **settings)

    success = found["success"]
    constraint = stacked(constraints) if constraints and method in _CONSTRAINED else None
    x = found["x"] = as_minimum(
        found["x"], objective, success, limits if method in _BOUNDED else None, constraint
    )
    exact = {
        "fun": objective,
        "jac": slope_of(objective),
        "grad": slope_of(objective),
        "hess": Hessian(objective),
    }
    found = with_fields(found, exact, x, success)
    if method == "nelder-mead":
        found["final_simplex"] = found.pop("simplex"), found.pop("simplex_values")
    return Result(found)


def with_fields(found: dict[str, Any], exact: dict[str, Any], x: Any, success: Any) -> dict[str, Any]:
    """Give those fields slopes that are functions of the solution."""

    def sloped(name: str) -> Any:
        return with_slopes(found[name], lambda: exact[name](x), success)

    return found | {name: sloped(name) for name in exact if name in found}


def _value_and_slope(value: Any, slope: Any) -> tuple[Any, Any]:
    return floats(value, ()), floats(slope, -1)


def _minimize(fun: Function, x0: Any, limits: Any, keeps: Any, constraints: Any, **settings: Any) -> Any:
    bounds, settings["hess"] = limits and optimize.Bounds(*limits, keeps), unshared(settings["hess"])
    found = optimize.minimize(fun, x0, bounds=bounds, constraints=list(map(rebuilt, constraints)), **settings)
    found.update(zip(("simplex", "simplex_values"), found.get("final_simplex", ())))
    return found


def _on_a_line(name: str, routine: Function, like: Any, fun: Function, args: Any, /, **settings: Any) -> Any:
    """A function that gives an array of one entry makes SciPy's x and value such arrays."""
    f = traced(fun, args, np.float64(0))
    shape = np.shape(f.blank())

    def objective(x: Any) -> Any:
        return f(x.reshape(())).reshape(())[()]

    like = {"x": np.float64(0), "fun": np.float64(0), "success": True, "nfev": 0} | like
    found = at_run_time(name, routine, like, traced(objective, (), np.float64(0)), **settings)
    success = found["success"]
    x = as_minimum(found["x"].reshape(1), objective, success, settings.get("bounds"))
    found = with_fields(found, {"fun": objective}, x, success)
    return found | {"x": x.reshape(shape)[()], "fun": found["fun"].reshape(shape)[()]}


@ports(optimize.minimize_scalar)
def minimize_scalar(
    fun: Function,
    bracket: Any = None,
    bounds: Any = None,
    args: Any = (),
    method: Any = None,
    tol: Any = None,
    options: Any = None,
) -> Any:
    name = "scipy.optimize.minimize_scalar"
    method = _named(method or ("brent" if bounds is None else "bounded"), name)
    like = {"nit": 0, "message": ""} | ({"status": 0} if method == "bounded" else {})
    bounds = None if bounds is None else tuple([side.reshape(())[()] for side in sides(bounds)])
    settings = {"bracket": bracket, "bounds": bounds, "method": method, "tol": tol, "options": options}
    return Result(_on_a_line(name, optimize.minimize_scalar, like, fun, args, **settings))


@ports(optimize.fminbound)
def _fminbound(
    func: Function,
    x1: Any,
    x2: Any,
    args: Any = (),
    xtol: Any = 1e-5,
    maxfun: Any = 500,
    full_output: Any = 0,
    disp: Any = 1,
) -> Any:
    options = {"xatol": xtol, "maxiter": maxfun, "disp": int(disp)}
    found = minimize_scalar(func, None, (x1, x2), tuple(args), options=options)
    return (found.x, found.fun, found.status, found.nfev) if full_output else found.x


def _brent_fields(f: Function, **settings: Any) -> dict[str, Any]:
    x, fun, nit, nfev = optimize.brent(f, full_output=True, **settings)
    return {"x": x, "fun": fun, "nit": nit, "nfev": nfev, "success": nit < settings["maxiter"]}


@ports(optimize.brent)
def _brent(
    func: Function,
    args: Any = (),
    brack: Any = None,
    tol: Any = 1.48e-8,
    full_output: Any = 0,
    maxiter: Any = 500,
) -> Any:
    settings = {"brack": brack, "tol": tol, "maxiter": maxiter}
    found = _on_a_line("scipy.optimize.brent", _brent_fields, {"nit": 0}, func, tuple(args), **settings)
    return (found["x"], found["fun"], found["nit"], found["nfev"]) if full_output else found["x"]


def _golden_fields(f: Function, **settings: Any) -> dict[str, Any]:
    x, fun, nfev = optimize.golden(f, full_output=True, **settings)
    return {"x": x, "fun": fun, "nfev": nfev, "success": nfev < settings["maxiter"]}  # a call for each step


@ports(optimize.golden)
def _golden(
    func: Function,
    args: Any = (),
    brack: Any = None,
    tol: Any = 2.0**-26,
    full_output: Any = 0,
    maxiter: Any = 5000,
) -> Any:
    settings = {"brack": brack, "tol": tol, "maxiter": maxiter}
    found = _on_a_line("scipy.optimize.golden", _golden_fields, {}, func, tuple(args), **settings)
    return (found["x"], found["fun"], found["nfev"]) if full_output else found["x"]

"""Roots of systems of equations, which SciPy finds at run time."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from scipy import optimize

from ....tracing.core.operands import static
from ....tracing.core.ports import ports
from ....tracing.core.registry import unsupported
from ...solutions import at_run_time, with_slopes
from .conditions import Function, as_minimum, as_root, traced
from .fitting import with_covariance
from .limits import real
from .results import Result

_QUASI_NEWTON = "broyden1 broyden2 anderson linearmixing diagbroyden excitingmixing newton_krylov"


def _solved(name: str, fun: Function, x0: Any, args: Any, method: str, jac: Any, **settings: Any) -> Any:
    is_minpack, start = method in ("hybr", "lm"), real(x0, name)
    start = start.ravel() if is_minpack else start
    if is_minpack and not callable(jac) and static(jac, "`jac`"):
        whole = fun
        fun, jac = (lambda *xs: whole(*xs)[0]), (lambda *xs: whole(*xs)[1])
    f = traced(fun, args, start, shape=-1 if method != "df-sane" else start.shape)
    jac = traced(jac, args, start) if callable(jac) else jac or None
    n, m = start.size, f.blank().size
    like = {"x": start, "success": True, "message": "", "fun": real(f.blank(), name).ravel(), "nfev": 0}
    like |= {} if method == "df-sane" else {"status": 0}
    if is_minpack:
        like |= {"fjac": np.zeros((n, m)), "qtf": start} | ({"njev": 0} if jac else {})
        like |= {"r": np.zeros(n * (n + 1) // 2)} if method == "hybr" else {"cov_x": np.zeros((n, n))}
        like |= {"ipvt": np.zeros(n, np.int32)} if method == "lm" else {}
    else:
        like |= {"nit": 0}
    found = at_run_time(name, _root, like, f, start, method=method, jac=jac, **settings)
    success = found["success"]
    if m > n:  # which "lm" solves by least squares
        x = found["x"] = as_minimum(found["x"], lambda x: np.sum(f(x) ** 2), success)
    else:
        x = found["x"] = as_root(found["x"], f, success)
    found["fun"] = with_slopes(found["fun"], lambda: f(x), success)
    if method == "lm":
        found["cov_x"] = with_covariance(found["cov_x"], f, x, success)
    return found


def _root(*args: Any, warns: bool = False, **kwargs: Any) -> Any:
    found = optimize.root(*args, **kwargs)
    if warns and found.status == 0:
        raise TypeError(found.message)
    if warns and not found.success:
        warnings.warn(found.message, RuntimeWarning, stacklevel=2)
    return found


@ports(optimize.root)
def _(
    fun: Function,
    x0: Any,
    args: Any = (),
    method: str = "hybr",
    jac: Any = None,
    tol: Any = None,
    callback: Any = None,
    options: Any = None,
) -> Any:
    settings = {"tol": tol, "callback": callback, "options": options}
    found = _solved("scipy.optimize.root", fun, x0, args, method.lower(), jac, **settings)
    return Result(found, method=method.lower())


@ports(optimize.fsolve)
def _fsolve(
    func: Function,
    x0: Any,
    args: Any = (),
    fprime: Any = None,
    full_output: Any = 0,
    col_deriv: Any = 0,
    xtol: Any = 1.49012e-8,
    maxfev: Any = 0,
    band: Any = None,
    epsfcn: Any = None,
    factor: Any = 100,
    diag: Any = None,
) -> Any:
    options = {"col_deriv": col_deriv, "xtol": xtol, "maxfev": maxfev, "band": band, "eps": epsfcn}
    options |= {"factor": factor, "diag": diag}
    found = _solved(
        "scipy.optimize.fsolve", func, x0, args, "hybr", fprime, options=options, warns=not full_output
    )
    if not full_output:
        return found["x"]
    info = {name: found[name] for name in ("nfev", "njev", "fjac", "r", "qtf") if name in found}
    return found["x"], info | {"fvec": found["fun"]}, found["status"], found["message"]


def _quasi_newton(name: str) -> Function:
    def run(*args: Any, **kwargs: Any) -> dict[str, Any]:
        return {"x": getattr(optimize, name)(*args, **kwargs)}

    def solve(F: Function, xin: Any, iter: Any = None, **settings: Any) -> Any:
        if settings.get("full_output"):
            raise unsupported(f"scipy.optimize.{name} with `full_output`", "use scipy.optimize.root")
        start = real(xin, f"scipy.optimize.{name}")
        f = traced(F, (), start)
        found = at_run_time(f"scipy.optimize.{name}", run, {"x": start}, f, start, iter, **settings)
        return as_root(found["x"], f, iter is None)  # after a set number of steps it reports nothing

    return solve


for _name in _QUASI_NEWTON.split():
    ports(getattr(optimize, _name))(_quasi_newton(_name))

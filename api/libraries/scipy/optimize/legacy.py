"""`fmin` and its kin, each of which is a method of `minimize` under older names."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from scipy import optimize

from ....tracing.core.ports import ports
from ....tracing.core.registry import unsupported
from .conditions import Function
from .minima import minimize

_MESSAGES = {0: 0, 1: 1, 2: 2, 3: 4, 4: 8, 5: 15}  # TNC's levels, as its bit masks


def _legacy(function: Function, method: str, renamed: str, full_output: str = "") -> Function:
    """Register a port that gets the arguments by name. What it leaves of them are the method's options."""
    signature, names = inspect.signature(function), dict(pair.split("=") for pair in renamed.split())
    defaults = {name: p.default for name, p in signature.parameters.items() if type(p.default) is not type}
    order = list(signature.parameters)

    def register(adapt: Function) -> Function:
        def port(*args: Any, **kwargs: Any) -> Any:
            signature.bind(*args, **kwargs)
            given = defaults | dict(zip(order, args)) | kwargs
            given = {names.get(name, name): x for name, x in given.items()}
            if given.pop("retall", False):
                raise unsupported(f"scipy.optimize.{function.__name__} with `retall`", "leave it out")
            is_full, settings = given.pop("full_output", False), adapt(given)
            fun, start = given.pop(order[0]), np.ravel(given.pop("x0"))
            settings |= {
                name: given.pop(name) for name in ("jac", "hess", "hessp", "callback") if name in given
            }
            found = minimize(fun, start, tuple(given.pop("args")), method, options=given, **settings)
            if method == "l-bfgs-b":
                counts = {"funcalls": found.nfev, "nit": found.nit, "warnflag": found.status}
                return found.x, found.fun, {"grad": found.jac, "task": found.message} | counts
            return (
                tuple([found[name] for name in full_output.split()])
                if is_full or method == "tnc"
                else found.x
            )

        ports(function)(port)
        return adapt

    return register


@_legacy(optimize.fmin, "nelder-mead", "xtol=xatol ftol=fatol maxfun=maxfev", "x fun nit nfev status")
@_legacy(optimize.fmin_powell, "powell", "maxfun=maxfev", "x fun direc nit nfev status")
@_legacy(optimize.fmin_cg, "cg", "fprime=jac epsilon=eps", "x fun nfev njev status")
@_legacy(optimize.fmin_bfgs, "bfgs", "fprime=jac epsilon=eps", "x fun jac hess_inv nfev njev status")
@_legacy(
    optimize.fmin_ncg,
    "newton-cg",
    "fprime=jac fhess_p=hessp fhess=hess avextol=xtol epsilon=eps",
    "x fun nfev njev nhev status",
)
def _unconstrained(given: dict[str, Any]) -> dict[str, Any]:
    return {}


def _bounded(given: dict[str, Any]) -> dict[str, Any]:
    slope = given.pop("fprime")
    return {"jac": None if given.pop("approx_grad") else slope or True, "bounds": given.pop("bounds")}


@_legacy(optimize.fmin_l_bfgs_b, "l-bfgs-b", "m=maxcor pgtol=gtol epsilon=eps")
def _l_bfgs_b(given: dict[str, Any]) -> dict[str, Any]:
    given["ftol"] = given.pop("factr") * np.finfo(float).eps
    return _bounded(given)


@_legacy(optimize.fmin_tnc, "tnc", "epsilon=eps fmin=minfev pgtol=gtol", "x nfev status")
def _tnc(given: dict[str, Any]) -> dict[str, Any]:
    level, disp = given.pop("messages"), given.pop("disp")
    given["mesg_num"] = _MESSAGES.get(level, 15) if disp is None else disp
    return _bounded(given)


@_legacy(
    optimize.fmin_slsqp, "slsqp", "fprime=jac iter=maxiter acc=ftol epsilon=eps", "x fun nit status message"
)
def _slsqp(given: dict[str, Any]) -> dict[str, Any]:
    given["iprint"] = given["iprint"] if given["disp"] is None else given["disp"]
    given["disp"], bounds, constraints = given["iprint"] != 0, given.pop("bounds"), []
    for kind, name in (("eq", "eqcons"), ("ineq", "ieqcons")):
        pairs = [
            *[(fun, None) for fun in given.pop(name)],
            (given.pop(f"f_{name}"), given.pop(f"fprime_{name}")),
        ]
        constraints += [
            {"type": kind, "fun": fun, "jac": jac, "args": given["args"]} for fun, jac in pairs if fun
        ]
    return {"constraints": constraints, "bounds": bounds if bounds is not None and len(bounds) else None}


@_legacy(optimize.fmin_cobyla, "cobyla", "rhoend=tol maxfun=maxiter")
def _cobyla(given: dict[str, Any]) -> dict[str, Any]:
    functions, args = given.pop("cons"), given.pop("consargs")
    shared = {"type": "ineq", "args": given["args"] if args is None else args}
    given["disp"] = given["disp"] or 0
    return {
        "constraints": [shared | {"fun": fun} for fun in ([functions] if callable(functions) else functions)]
    }

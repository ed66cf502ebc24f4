"""Bounds and constraints in each of SciPy's spellings, as arrays and traced functions."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from scipy import optimize

from ....tracing.core.ports import Twin, ports
from ....tracing.core.registry import unsupported
from .conditions import Function, traced


def real(x: Any, name: str) -> Any:
    if np.iscomplexobj(x := np.asarray(x)):
        raise unsupported(f"{name} of complex numbers", "solve for the real and the imaginary parts")
    return x.astype(float)


def derivative(given: Any, args: Any, *examples: Any) -> Any:
    """An option such as `jac`, which may be a function or name a scheme."""
    if isinstance(given, str) and given == "cs":
        raise unsupported("a derivative by complex steps, 'cs',", "use '3-point', or gf.Grad or gf.Jacobian")
    return traced(given, args, *examples) if callable(given) else given


@ports(optimize.Bounds)
class _Bounds(Twin, of=[optimize.Bounds]):
    _original = optimize.Bounds

    def __init__(self, lb: Any = -np.inf, ub: Any = np.inf, keep_feasible: Any = False) -> None:
        self.lb, self.ub, self.keep_feasible = np.broadcast_arrays(np.atleast_1d(lb), ub, keep_feasible)

    @classmethod
    def of(cls, plain: Any) -> Any:
        return cls(plain.lb, plain.ub, plain.keep_feasible)

    def residual(self, x: Any) -> tuple[Any, Any]:
        return x - self.lb, self.ub - x


@ports(optimize.LinearConstraint)
class _LinearConstraint(Twin, of=[optimize.LinearConstraint]):
    _original = optimize.LinearConstraint

    def __init__(self, A: Any, lb: Any = -np.inf, ub: Any = np.inf, keep_feasible: Any = False) -> None:
        self.A = np.atleast_2d(A).astype(float)
        self.lb, self.ub = [np.broadcast_to(limit, len(self.A)).astype(float) for limit in (lb, ub)]
        self.keep_feasible = np.broadcast_to(keep_feasible, len(self.A))

    @classmethod
    def of(cls, plain: Any) -> Any:
        return cls(plain.A, plain.lb, plain.ub, plain.keep_feasible)

    def residual(self, x: Any) -> tuple[Any, Any]:
        return self.A @ x - self.lb, self.ub - self.A @ x


@ports(optimize.NonlinearConstraint)
class _NonlinearConstraint(Twin):
    _original = optimize.NonlinearConstraint

    def __init__(
        self,
        fun: Function,
        lb: Any,
        ub: Any,
        jac: Any = "2-point",
        hess: Any = None,
        keep_feasible: Any = False,
        finite_diff_rel_step: Any = None,
        finite_diff_jac_sparsity: Any = None,
    ) -> None:
        self.fun, self.lb, self.ub, self.jac, self.hess, self.keep_feasible = (
            fun,
            lb,
            ub,
            jac,
            hess,
            keep_feasible,
        )
        self.finite_diff_rel_step, self.finite_diff_jac_sparsity = (
            finite_diff_rel_step,
            finite_diff_jac_sparsity,
        )


def sides(bounds: Any) -> tuple[Any, Any]:
    """Of a `Bounds`, or of the pair that least squares takes."""
    low, high = (bounds.lb, bounds.ub) if isinstance(bounds, optimize.Bounds) else bounds
    return np.array(low, float), np.array(high, float)


def sides_of_pairs(bounds: Any) -> tuple[Any, Any]:
    """Of a `Bounds`, or of a pair for each variable, where None is no bound."""
    if isinstance(bounds, optimize.Bounds):
        return sides(bounds)
    if isinstance(bounds, np.ndarray) and bounds.dtype != object:
        return sides(bounds.T)
    return sides(([_limit(low, -np.inf) for low, _ in bounds], [_limit(high, np.inf) for _, high in bounds]))


def _limit(x: Any, otherwise: float) -> Any:
    return otherwise if x is None else float(np.reshape(x, ()))


def described(constraint: Any, x: Any) -> dict[str, Any]:
    """A tree that `rebuilt` makes one of SciPy's constraints of."""
    if isinstance(constraint, dict):
        args = tuple(constraint.get("args", ()))
        fields = {"type": constraint["type"].lower(), "fun": traced(constraint["fun"], args, x, shape=-1)}
        return fields | ({"jac": traced(constraint["jac"], args, x)} if constraint.get("jac") else {})
    fields = {"lb": constraint.lb, "ub": constraint.ub, "keep_feasible": constraint.keep_feasible}
    if isinstance(constraint, optimize.LinearConstraint):
        return fields | {"A": constraint.A}
    fun = traced(constraint.fun, (), x, shape=-1)
    return fields | {
        "fun": fun,
        "jac": derivative(constraint.jac, (), x),
        "hess": derivative(constraint.hess, (), x, fun.blank()),
        "finite_diff_rel_step": constraint.finite_diff_rel_step,
        "finite_diff_jac_sparsity": constraint.finite_diff_jac_sparsity,
    }


def unshared(option: Any) -> Any:
    """SciPy keeps its running estimate of a Hessian in the object that it is given, which is the user's."""
    return copy.deepcopy(option) if isinstance(option, optimize.HessianUpdateStrategy) else option


def rebuilt(fields: dict[str, Any]) -> Any:
    if "type" in fields:
        return fields
    given = {name: unshared(x) for name, x in fields.items() if x is not None}
    return optimize.LinearConstraint(**given) if "A" in fields else optimize.NonlinearConstraint(**given)


def stacked(constraints: list[dict[str, Any]]) -> tuple[Function, Any, Any]:
    """All as one function, with the limits of its entries."""
    lows, highs = [], []
    for fields in constraints:
        count = fields["A"].shape[0] if "A" in fields else len(fields["fun"].blank())
        lows.append(np.broadcast_to(fields.get("lb", 0.0), count))
        highs.append(np.broadcast_to(fields.get("ub", 0.0 if fields.get("type") == "eq" else np.inf), count))

    def function(x: Any) -> Any:
        return np.concatenate(
            [fields["A"] @ x if "A" in fields else fields["fun"](x) for fields in constraints]
        )

    return function, np.concatenate(lows), np.concatenate(highs)

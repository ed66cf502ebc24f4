"""The equations that a solution meets, and by which it is differentiated.

Note [Refining]
SciPy's default tolerances can leave a minimum three digits, and a bound that is active not quite reached. So
a derivative is taken where Newton's method leads from the solver's answer, if that is near. The value stays
the solver's. If there is no such point the derivative is NaN after a solver that failed, so that a program
can branch on `success`, and an error after one that did not.

Note [Active sets]
A constraint `low <= c(x) <= high` is `c(x) = s`, with a multiplier and a slack s that has those bounds. That
leaves only bounds. A variable is *held* if it is on one, and the Lagrangian's slope pushes it outwards. Its
equation is then that it equals the bound, and otherwise that the slope is zero. The roots of this system are
the points that meet the Karush-Kuhn-Tucker conditions, so a wrong guess at the active set is no root.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from ....derivatives import Jacobian, Jvp
from ....grad import Grad
from ....stopping import NoGrad, stop_gradient
from ....tracing.core.operands import ensure
from ...runtime import Subroutine, compiled
from ...solutions import at_run_time, refined, with_slopes

Function = Callable[..., Any]
_NO_SOLUTION = (
    "the solver's result has no derivative: Newton's method finds no solution near it. It may be at a "
    "kink or a jump, or not be unique, or the solver may have stopped too early"
)


def traced(function: Function, args: Any, *examples: Any, shape: Any = None) -> Subroutine:
    """`function(*xs, *args)` as floats, of this shape if one is given. A lone argument needs no tuple."""
    args = args if isinstance(args, tuple) else (args,)
    return Subroutine(*compiled(lambda *xs: floats(function(*xs, *args), shape), *examples))


def floats(y: Any, shape: Any = None) -> Any:
    y = np.asarray(y)
    y = y if y.dtype.kind in "fc" else y.astype(float)
    return (y if shape is None else y.reshape(shape))[()]


def slope_of(function: Function) -> Function:
    return lambda x: Grad(function)(x).grads


def as_root(x: Any, residual: Function, converged: Any, within: Any = None) -> Any:
    """A solver's answer, with the slopes of the root. For an array, each entry may have a flag.

    A solver that knows how near the root is says so, lest a jump be taken for a root that lies beside it.
    """
    x = stop_gradient(x)

    def exact() -> Any:
        reach = _reach(x, converged) * (1 + 1j if np.iscomplexobj(x) else 1)
        reach = reach if within is None else np.where(converged, within, reach)
        return _required(refined(residual, x, x - reach, x + reach), x, converged)

    return with_slopes(x, exact, np.all(converged))


def as_minimum(
    x: Any, objective: Function, converged: Any, bounds: Any = None, constraint: Any = None
) -> Any:
    """Likewise for a vector with `bounds = (low, high)` and `constraint = (function, low, high)`."""
    x = stop_gradient(x)

    def exact() -> Any:
        reach = _reach(x, converged)
        if bounds is None and constraint is None:
            found = refined(slope_of(objective), x, x - reach, x + reach)
        else:
            problem = _Constrained(objective, len(x), bounds or (-np.inf, np.inf), constraint)
            found = refined(problem.residual, *NoGrad(lambda: problem.box(x, reach))())[: len(x)]
        if constraint is None:  # from a minimum at a kink, Newton's method may climb to a maximum beside it
            is_far = np.max(np.abs(found - x)) > reach / 100
            found = found * np.where(is_far & (objective(found) > objective(x)), np.nan, 1)
        return _required(found, x, converged)

    return with_slopes(x, exact, converged)


def _reach(x: Any, converged: Any) -> Any:
    """A solver can also fail at a true solution, for lack of precision."""
    return np.where(converged, 0.1, 1e-4) * (np.max(np.abs(x), initial=0, where=np.isfinite(x)) + 0.1)


def _required(found: Any, x: Any, converged: Any) -> Any:
    ensure(~np.isnan(found) | ~np.all(np.isfinite(x) & converged), np.linalg.LinAlgError, _NO_SOLUTION)
    return found


class _Constrained:
    """See Note [Active sets]. The unknowns are v, which is x and s, and then the multipliers."""

    def __init__(self, objective: Function, n: int, bounds: Any, constraint: Any) -> None:
        self.objective, self.n = objective, n
        self.constraint: Any = constraint and constraint[0]
        limits = constraint[1:] if constraint else np.zeros((2, 0))
        self.low, self.high = [np.concatenate([np.broadcast_to(a, n), b]) for a, b in zip(bounds, limits)]

    def gap(self, v: Any) -> Any:
        return self.constraint(v[: self.n]) - v[self.n :] if self.constraint else np.zeros(0)

    def slope(self, v: Any, multipliers: Any) -> Any:
        return slope_of(lambda v: self.objective(v[: self.n]) - np.sum(multipliers * self.gap(v)))(v)

    def residual(self, unknowns: Any) -> Any:
        low, high = self.low, self.high
        v, multipliers = unknowns[: len(low)], unknowns[len(low) :]
        push, noise = self.slope(v, multipliers), 0.0
        if self.constraint:  # where more bounds meet than there are variables, a push of zero must stay free
            noise = 1e-9 * np.max(np.abs(slope_of(self.objective)(v[: self.n])))
        is_low = ((v - low <= 1e-13 * np.abs(v)) & (push >= noise)) | (low == high)
        is_held = is_low | ((high - v <= 1e-13 * np.abs(v)) & (push <= -noise))
        bound = np.where(is_low, low, high)
        placed = np.where(
            is_held, bound, v
        )  # so that rounding in the other equations moves none off its bound
        return np.concatenate(
            [np.where(is_held, v - bound, self.slope(placed, multipliers)), self.gap(placed)]
        )

    def box(self, x: Any, reach: Any) -> tuple[Any, ...]:
        """A guess at the unknowns, and their limits."""
        low, high, v, multipliers = self.low, self.high, x, np.zeros(0)
        if self.constraint:
            v = np.concatenate([x, self.constraint(x)])
            name, like = "scipy.optimize.nnls", {"multipliers": v[self.n :]}
            given = slope_of(self.objective)(x), Jacobian(self.constraint)(x), v, low, high
            multipliers = at_run_time(name, _multipliers, like, *given)["multipliers"]
        free = np.full(len(multipliers), np.inf)
        reach = np.concatenate([np.full(self.n, reach), free])
        limits = np.maximum(low, v - reach), np.minimum(high, v + reach)
        v = np.clip(v, low, high)
        push = self.slope(v, multipliers)
        bound = np.where(push > 0, low, high)
        is_near = _is_near(v, bound) & (push != 0)
        change = Jvp(self.slope)((v, multipliers), (np.where(is_near, bound - v, 0), None)).tangent
        v = np.where(is_near & (np.abs(change) <= np.abs(push)), bound, v)  # the push lasts all the way there
        parts = (np.clip(v, *limits), multipliers), (limits[0], -free), (limits[1], free)
        return tuple([np.concatenate(part) for part in parts])


def _is_near(v: Any, bound: Any) -> Any:
    return np.abs(v - bound) < 1e-2 * (np.abs(bound) + 0.1)


def _multipliers(slope: Any, jacobian: Any, v: Any, low: Any, high: Any) -> dict[str, Any]:
    """Those of independent bounds that balance the objective's slope. A bound costs its distance."""
    n, bounds = len(slope), np.concatenate([low, high])
    (near,) = np.nonzero(_is_near(np.tile(v, 2), bounds))
    places, signs = near % len(v), np.where(near < len(v), 1, -1)
    normals = np.vstack([np.eye(n), jacobian])[places].T * signs
    distances = np.maximum(signs * (v[places] - bounds[near]), 0) / (np.max(np.abs(v[:n])) + 0.1)
    matrix, target = np.vstack([normals, np.diag(distances)]), np.pad(slope, (0, len(near)))
    if not (len(near) and np.isfinite(matrix).all() and np.isfinite(target).all()):
        return {"multipliers": np.zeros(len(jacobian))}
    sizes = optimize.nnls(matrix, target, maxiter=30 * len(near))[0]
    return {"multipliers": np.bincount(places, signs * sizes, len(v))[n:]}

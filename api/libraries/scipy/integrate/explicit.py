"""Explicit Runge-Kutta steps, with SciPy's own tableaux and its way of choosing their sizes.

A state has a row for the solution, and may have more for probes: see Note [Probes].
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate
from numpy.polynomial import polynomial

from ....tracing.core.registry import unsupported


class Tableau(NamedTuple):
    """Stage `last` is the slope at the step's end. Those after it serve only the interpolant."""

    weights: Any
    nodes: Any
    last: int
    errors: Any  # the weights of one estimate, or of two that are blended
    interpolant: Any  # for each power of the step's fraction from the first on, the weights of the stages
    order: int  # of the estimate


class Trial(NamedTuple):
    """A step that may yet be rejected."""

    state: Any
    slope: Any
    error: Any  # 1 is the tolerance
    powers: Any  # the coefficients of the interpolant, but for the constant one
    is_stiff: Any  # whether the step was held back by a decay that the solution itself does not show


def _tableau(method: Any) -> Tableau | None:
    """None if the class no longer holds its coefficients in the way that we know."""
    try:
        last, is_blended = method.n_stages, hasattr(method, "E5")
        nodes = np.r_[method.C, 1.0, method.C_EXTRA if is_blended else []]
        weights, errors = np.zeros((len(nodes), len(nodes))), np.zeros((1 + is_blended, len(nodes)))
        weights[:last, : method.A.shape[1]], weights[last, :last] = method.A, method.B
        errors[:, : last + 1] = (method.E5, method.E3) if is_blended else method.E
        if is_blended:
            weights[last + 1 :] = method.A_EXTRA
        interpolant = _from_nested(weights[last], last, method.D) if is_blended else method.P.T
        is_consistent = np.allclose(weights.sum(1), nodes) and np.allclose(interpolant.sum(0), weights[last])
        order = method.error_estimator_order
    except (AttributeError, ValueError):
        return None
    return Tableau(weights, nodes, last, errors, interpolant, order) if is_consistent else None


def _from_nested(rise: Any, last: int, higher: Any) -> Any:
    """Dormand and Prince give their interpolant in the basis s, s (1 - s), s**2 (1 - s), and so on."""
    first, final = np.eye(len(rise))[[0, last]]
    powers = np.zeros((3 + len(higher), len(rise)))
    basis: Any = [1.0]
    for k, row in enumerate([rise, first - rise, 2 * rise - first - final, *higher]):
        basis = polynomial.polymul(basis, [1, -1] if k % 2 else [0, 1])
        powers[: len(basis) - 1] += np.outer(basis[1:], row)
    return powers


_TABLEAUX = {name: _tableau(getattr(scipy.integrate, name)) for name in ("RK23", "RK45", "DOP853")}
EXPLICIT = tuple(_TABLEAUX)


def tableau_of(name: str) -> Tableau:
    tableau = _TABLEAUX[name]
    if tableau is None:
        raise unsupported(f"{name}, whose coefficients this SciPy keeps in a new way,", "upgrade gradfuse")
    return tableau


def norm(x: Any) -> Any:
    """The root mean square of the worst row. A probe that is not finite has nothing to say."""
    sizes = np.sqrt(np.mean(np.real(x * np.conj(x)), -1))
    worst = sizes[0]
    for k in iter(range(1, len(sizes))):
        worst = np.maximum(worst, np.where(sizes[k] < np.inf, sizes[k], 0))
    return worst


def explicit_step(
    tableau: Tableau, f: Callable[..., Any], scale: Callable[..., Any], t: Any, z: Any, slope: Any, h: Any
) -> Trial:
    stages = np.zeros((len(tableau.nodes), *z.shape), z.dtype)
    stages[0] = slope
    for k in range(1, len(stages)):
        stages[k] = f(t + tableau.nodes[k] * h, z + _combined(tableau.weights[k], stages) * h)
    last = tableau.last
    state = z + _combined(tableau.weights[last], stages) * h
    unit = scale(z, state)
    error = norm(_combined(tableau.errors[0], stages) * h / unit)
    if len(tableau.errors) > 1:
        rough = norm(_combined(tableau.errors[1], stages) * h / unit)
        error = np.where(error == 0, 0, error * error / np.sqrt(error * error + 0.01 * rough * rough))[()]
    apart = _combined(tableau.weights[last] - tableau.weights[last - 1], stages)  # two stages at the end
    fastest = norm(stages[last, :1] - stages[last - 1, :1]) / norm(apart[:1])  # rates, per step
    own = norm(stages[last, :1] - slope[:1]) / norm(slope[:1])
    is_stiff = fastest > np.minimum(last / 4, 30 * own)  # half of what is stable, or far above its own
    return Trial(
        state, stages[last].copy(), error, np.tensordot(tableau.interpolant, stages, 1) * h, is_stiff
    )


def _combined(weights: Any, stages: Any) -> Any:
    return np.sum(weights[:, None, None] * stages, 0)

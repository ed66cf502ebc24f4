"""Steps for stiff problems: collocation at Radau's points, solved by a simplified Newton iteration.

The Newton matrix is only a preconditioner. It has no slopes, is made by differences, and may be an old one.
The iteration itself is differentiated, and runs until the probes have converged too: see Note [Probes].
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre

from ...probes import held
from .explicit import Trial, norm

MOST_UNKNOWNS = 2048  # the matrices are dense
FEW_UNKNOWNS = 24  # up to here a new matrix costs less than more iterations or steps do
_MOST_ITERATIONS = 12


class Collocation(NamedTuple):
    nodes: Any
    interpolant: Any  # from the rises at the nodes to the coefficients of powers from the first on
    derivative: Any  # and to the slopes at the nodes
    roots: Any  # the eigenvalues of that: the real one, and one of each pair
    into: Any  # its eigenbasis
    back: Any


def _collocation(count: int) -> Collocation:
    nodes = (legendre.legroots([0] * (count - 1) + [-1, 1]).real + 1) / 2
    nodes[-1], powers = 1.0, np.arange(1, count + 1)
    interpolant = np.linalg.inv(nodes[:, None] ** powers)
    derivative = (powers * nodes[:, None] ** (powers - 1)) @ interpolant
    roots, vectors = np.linalg.eig(derivative)
    kept = np.argsort(roots.imag)[count // 2 :]
    back = vectors[:, kept] * np.where(kept == kept[0], 1, 2)
    return Collocation(nodes, interpolant, derivative, roots[kept], np.linalg.inv(vectors)[kept], back)


_FIFTH_ORDER, _NINTH_ORDER = _collocation(3), _collocation(5)


def rule_for(unknowns: int) -> Collocation:
    return _NINTH_ORDER if unknowns <= FEW_UNKNOWNS else _FIFTH_ORDER


class Newton(NamedTuple):
    """The inverses of `root / h - J`, for the real root and for the others."""

    h: Any
    real: Any
    others: Any


def no_matrices(rule: Collocation, n: int) -> Newton:
    return Newton(np.float64(0), np.zeros((n, n)), np.zeros((len(rule.roots) - 1, n, n), complex))


def matrices(
    rule: Collocation, f: Callable[..., Any], t: Any, y: Any, slope: Any, h: Any, least: Any
) -> Newton:
    """`least` is the size below which an entry counts as zero."""
    t, y, slope, h = held(t), held(y), held(slope), held(h)
    steps, jacobian = 1e-8 * np.maximum(abs(y), least) + 1e-150, np.empty((len(y), len(y)))
    for k in range(len(y)):
        moved = y.copy()
        moved[k] += steps[k]
        jacobian[:, k] = (f(t, moved) - slope) / steps[k]
    jacobian, shift = np.where(np.isfinite(jacobian), jacobian, 0), np.eye(len(y)) / h
    real = np.linalg.inv(rule.roots[0].real * shift - jacobian)
    return Newton(h, real, np.linalg.inv(rule.roots[1:, None, None] * shift - jacobian))


def radau_step(
    rule: Collocation,
    newton: Newton,
    f: Callable[..., Any],
    scale: Callable[..., Any],
    t: Any,
    z: Any,
    slope: Any,
    h: Any,
    least: Any = 0,
) -> tuple[Trial, Any]:
    """The step, and how many iterations it took, which are at least `least`."""
    rises, slopes = np.zeros((len(rule.nodes), *z.shape)), np.zeros((len(rule.nodes), *z.shape))
    count, size, before = 0, np.float64(np.inf), np.float64(np.inf)
    while (count < least) | ((size > 0.003) & (count < _MOST_ITERATIONS) & ((count < 4) | (size < before))):
        for k in range(len(rises)):
            slopes[k] = f(t + rule.nodes[k] * h, z + rises[k])
        defects = np.tensordot(rule.into, slopes - np.tensordot(rule.derivative, rises, 1) / h, 1)
        first, others = defects[0].real @ newton.real.T, defects[1:] @ np.swapaxes(newton.others, 1, 2)
        change = rule.back[:, :1, None].real * first + np.tensordot(rule.back[:, 1:], others, 1).real
        rises = rises + change
        worst = np.max(abs(change), 0) / scale(z, z + rises[-1])
        count, size, before = count + 1, held(norm(worst)), size
    powers, state = np.tensordot(rule.interpolant, rises, 1), z + rises[-1]
    # The interpolant's defect at the start, damped so that stiff components do not dominate it.
    error = norm((slope - powers[0] / h) @ newton.real.T / scale(z, state))
    error = np.where(size <= 0.003, error, 2.0 ** (len(rises) + 1))[()]  # which halves the step
    return Trial(state, f(t + h, state), error, powers, np.True_), count

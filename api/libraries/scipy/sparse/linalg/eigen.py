"""A few eigenpairs of a symmetric matrix. ARPACK finds them, and the slopes are those of `A v = w M v`."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csc_array, linalg

from .....custom import Custom
from .....stopping import stop_gradient
from .....tracing.core.operands import static
from .....tracing.core.ports import ports
from .....tracing.core.registry import unsupported
from .....tracing.libraries.common import static_int
from ....searches import search
from ....staging import require_smooth
from .. import entries
from ..entries import Entries, times_dense
from ..matrices import entries_of
from .direct import _factors

_WORST_CONDITION = 1e12


def _by_arpack(options: dict[str, Any], n: Any, a: Any, m: Any, sigma: Any, v0: Any, is_bare: bool) -> Any:
    A, M = [x and csc_array((x[0], x[1:]), (n, n)) for x in (a, m)]
    v0 = np.random.default_rng(0).uniform(-1, 1, n) if v0 is None else v0  # a rerun must give the same signs
    solve = partial(linalg.eigsh, A, M=M, sigma=None if sigma is None else float(sigma), v0=v0, **options)
    w, V = solve()
    if not is_bare:
        return w, V
    order = np.argsort(w)[np.argsort(np.argsort(solve(return_eigenvectors=False)))]  # it is another
    return w[order], V[:, order]


def _pencil(a: Any, m: Any, places: Any, n: Any) -> list[Entries]:
    return [Entries(x, rows, columns, (n, n)) for x, (rows, columns) in zip((a, m), places)]


@Custom
def _values(a: Any, m: Any, places: Any, w: Any, V: Any) -> Any:
    """Apart from the vectors, whose slopes cost a solve each."""
    return w.copy()


@Custom
def _vectors(a: Any, m: Any, places: Any, w: Any, V: Any) -> Any:
    return V.copy()


@_values.pushforward
def _push_values(a: Any, m: Any, places: Any, w: Any, V: Any, da: Any, dm: Any, *_: Any, result: Any) -> Any:
    V, (dA, dM) = _vectors(a, m, places, w, V), _pencil(da, dm, places, len(V))
    return result, np.sum(V * (times_dense(dA, V) - result * times_dense(dM, V)), 0)


def _responses(a: Any, m: Any, places: Any, w: Any, V: Any, forces: Any) -> Any:
    """For each mode, the solution of `(A - w M) x = force` among the other modes. It is self-adjoint.

    Nelson's method keeps the system sparse: it holds the mode's largest entry, and then projects.
    """
    n = len(V)
    A, M = _pencil(a, m, places, n)
    MV, size, moves = times_dense(M, V), stop_gradient(np.max(abs(a))), np.empty(V.shape)
    forces = forces - MV * np.sum(V * forces, 0)
    for k in range(V.shape[1]):
        is_free = np.arange(n) != np.argmax(abs(V[:, k]))
        e = entries.joined([A, M.changed(values=-w[k] * m)], (n, n))
        e = e.changed(values=np.where(is_free[e.rows] & is_free[e.columns], e.values, 0))
        pin = entries.identity(n, a.dtype).changed(values=np.where(is_free, 0, size))
        factors = _factors("splu", entries.joined([e, pin], (n, n)), a.dtype)
        growth = size * np.max(abs(factors.solve(np.cos(np.arange(n) ** 2.0))))
        message = "the eigenvectors from eigsh have no derivative, as an eigenvalue is repeated"
        require_smooth(growth < _WORST_CONDITION, message, "ask only for simple ones, or use the eigenvalues")
        moves[:, k] = factors.solve(np.where(is_free, forces[:, k], 0))
    return moves - V * np.sum(MV * moves, 0)


@_vectors.pushforward
def _push_vectors(a: Any, m: Any, places: Any, w: Any, V: Any, da: Any, dm: Any, *_: Any, result: Any) -> Any:
    w, V, (dA, dM) = _values(a, m, places, w, V), result, _pencil(da, dm, places, len(V))
    dMV = times_dense(dM, V)
    return V, _responses(a, m, places, w, V, w * dMV - times_dense(dA, V)) - V * np.sum(V * dMV, 0) / 2


@_vectors.pullback
def _pull_vectors(a: Any, m: Any, places: Any, w: Any, V: Any, seeds: Any, *, result: Any) -> Any:
    w, V = _values(a, m, places, w, V), result
    moves = _responses(a, m, places, w, V, seeds)
    sides = -moves, w * moves - V * np.sum(V * seeds, 0) / 2
    da, dm = [np.sum(side[rows] * V[columns], 1) for side, (rows, columns) in zip(sides, places)]
    return da, dm, None, None, None


@ports(linalg.eigsh)
def _eigsh(
    A: Any,
    k: Any = 6,
    M: Any = None,
    sigma: Any = None,
    which: Any = "LM",
    v0: Any = None,
    ncv: Any = None,
    maxiter: Any = None,
    tol: Any = 0,
    return_eigenvectors: Any = True,
) -> Any:
    if isinstance(A, linalg.LinearOperator) or isinstance(M, linalg.LinearOperator):
        raise unsupported("eigsh of a LinearOperator", "give it a sparse matrix")
    a, k = entries_of(A), static_int(k, "`k`")
    n = a.shape[0]
    m = entries.identity(n, np.dtype(float)) if M is None else entries_of(M)
    if a.shape != (n, n) or m.shape != (n, n):
        raise ValueError("A and M must be square, and of one shape")
    if a.values.dtype != np.float64 or m.values.dtype != np.float64 or k >= n:
        raise unsupported("eigsh of other than float64, or for all eigenvalues", "use scipy.linalg.eigh")
    options = {"k": k, "which": which, "ncv": ncv, "maxiter": maxiter, "tol": tol}
    options = {key: static(x, f"`{key}`") for key, x in options.items()}
    is_bare = not static(return_eigenvectors, "`return_eigenvectors`")
    given = (a.values, a.rows, a.columns), None if M is None else (m.values, m.rows, m.columns)
    run, like = partial(_by_arpack, options), [(float, k), (float, n, k)]
    w, V = search("scipy.sparse.linalg.eigsh", run, like, n, *given, sigma, v0, is_bare)
    problem = a.values, m.values, ((a.rows, a.columns), (m.rows, m.columns)), w, V
    return _values(*problem) if is_bare else (_values(*problem), _vectors(*problem))

"""Iterative solvers. They run as native code, and are differentiated as the system that they solve."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import linalg

from .....custom import Custom
from .....implicit import Implicit
from .....tracing.capture.python.ported import holds_unknown
from .....tracing.core.operands import static
from .....tracing.core.ports import ports
from ..dense import array_of
from ..entries import times_dense
from ..matrices import entries_of
from . import krylov
from .solution import if_solved, oriented, solution


def _iterated(method: Any, apply: Any, M: Any, b: Any, x0: Any, limit: Any, most: Any) -> Any:
    def precondition(r: Any) -> Any:
        return r if M is None else (M @ r).astype(b.dtype)

    is_zero = np.linalg.norm(b) == 0
    x, info = method(apply, precondition, b, x0, limit, 0 if is_zero else most)
    return np.where(is_zero, 0, x), info


def _by_iterating(
    values: Any, rows: Any, columns: Any, b: Any, adjoint: Any, for_rule: Any,
    methods: Any, M: Any, x0: Any, rtol: Any, limit: Any, most: Any,
) -> Any:  # fmt: skip
    apply = partial(times_dense, oriented(values, rows, columns, len(b), adjoint))
    if not for_rule:
        return _iterated(methods[0], apply, M, b, x0, limit, most)
    # A derivative's right side has a scale of its own, and its solution is judged by the true residual.
    eps, scale = float(np.finfo(b.dtype).eps), np.max(abs(b), initial=0)
    unit = b / (scale + (scale == 0))
    M = M.conj().T if adjoint and M is not None and not isinstance(M, linalg.LinearOperator) else M
    size = np.linalg.norm(unit)
    limit = min(max(rtol, 100 * eps), eps**0.5) * size
    x, _ = _iterated(methods[1], apply, M, unit, np.zeros_like(b), limit, max(most, 10 * len(b)))
    return x * scale, 0 if np.linalg.norm(unit - apply(x)) <= 10 * eps**0.5 * size else 1


def _solved(methods: Any, A: Any, b: Any, x0: Any, rtol: Any, atol: Any, maxiter: Any, M: Any) -> Any:
    """The second of the methods is for derivatives."""
    is_operator = isinstance(A, linalg.LinearOperator)
    e, b = None if is_operator else entries_of(A), np.asarray(array_of(b))
    size = A.shape[0]
    if A.shape[1] != size:
        raise ValueError("expected square matrix")
    if b.ndim not in (1, 2) or b.shape != (size, 1)[: b.ndim]:
        raise ValueError("shapes of A and b are incompatible")
    if M is not None and M.shape != A.shape:
        raise ValueError("matrix and preconditioner have different shapes")
    if atol is None or atol < 0:
        raise ValueError("`atol` must be a real, non-negative number")
    b = b.ravel().astype(b.dtype if b.dtype.kind in "fc" else float)
    b = b.astype(np.promote_types(A.dtype if A.dtype.kind in "fc" else float, b.dtype))
    if isinstance(x0, str):
        if x0 != "Mb":
            raise ValueError("x0 is an array, or 'Mb'")
        x0 = b if M is None else M @ b
    x0 = np.zeros_like(b) if x0 is None else np.asarray(x0).astype(b.dtype).reshape(b.shape)
    limit, most = max(atol, rtol * np.linalg.norm(b)), 10 * size if maxiter is None else int(maxiter)
    if e is not None and not (isinstance(M, linalg.LinearOperator) and holds_unknown(M)):
        system = e.rows, e.columns, _by_iterating, (methods, M, x0, rtol, limit, most)
        return solution(e.values.astype(b.dtype), b, system, False, False)

    def apply(x: Any) -> Any:
        return (A @ x).astype(b.dtype)

    def solve(b: Any) -> Any:
        return _iterated(methods[0], apply, M, b, x0, limit, most)

    x, info = Implicit(solve, lambda found, b: apply(found[0]) - b)(b)
    return unless_failed(x, info), info


@Custom
def unless_failed(x: Any, info: Any) -> Any:
    return x.copy()


@unless_failed.pushforward
def _(x: Any, info: Any, dx: Any, dinfo: Any) -> Any:
    return unless_failed(x, info), if_solved(dx, info == 0)


@ports(linalg.cg)
def _cg(
    A: Any, b: Any, x0: Any = None, *, rtol: Any = 1e-5, atol: Any = 0.0, maxiter: Any = None, M: Any = None
) -> Any:
    return _solved((krylov.conjugate_gradients,) * 2, A, b, x0, rtol, atol, maxiter, M)


@ports(linalg.bicgstab)
def _bicgstab(
    A: Any, b: Any, x0: Any = None, *, rtol: Any = 1e-5, atol: Any = 0.0, maxiter: Any = None, M: Any = None
) -> Any:
    return _solved((krylov.stabilised, partial(krylov.stabilised, noise=1)), A, b, x0, rtol, atol, maxiter, M)


@ports(linalg.gmres)
def _gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: Any = 1e-5,
    atol: Any = 0.0,
    restart: Any = None,
    maxiter: Any = None,
    M: Any = None,
) -> Any:
    method = partial(krylov.minimal_residuals, restart=20 if restart is None else static(restart, "restart"))
    return _solved((method, method), A, b, x0, rtol, atol, maxiter, M)

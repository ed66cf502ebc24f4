"""The Sylvester, Lyapunov and algebraic Riccati equations, each differentiated as the equation that it is."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import scipy.linalg

from ....custom import Custom
from ....tracing.core.operands import static
from ....tracing.core.ports import ports
from ....tracing.libraries.numpy.linalg import inverse_or_nan
from .common import (
    EPS,
    adjoint,
    called_back,
    hermitian_part,
    linear_solver,
    prepared,
    require_square,
    size,
    stacked,
)

_FEW = 64  # unknowns, up to which one linear system in them all is quicker than SciPy's Schur decompositions


def _by_schur(sides: Any, q: Any) -> Any:
    return called_back(scipy.linalg.solve_sylvester, q, *sides, q)


_large_sylvester = linear_solver(
    _by_schur, lambda sides, x: sides[0] @ x + x @ sides[1], lambda sides: tuple(map(adjoint, sides))
)


def sylvester(a: Any, b: Any, q: Any) -> Any:
    """The x for which a @ x + x @ b == q."""
    if q.size > _FEW:
        return _large_sylvester((a, b), q)
    operator = np.kron(a, np.eye(len(b))) + np.kron(np.eye(len(a)), b.T)
    return np.linalg.solve(operator, q.ravel()).reshape(q.shape)


def _lyapunov(a: Any, q: Any) -> Any:
    return sylvester(a, adjoint(a), q)


def _stein(a: Any, q: Any, method: str | None = None) -> Any:
    """The x for which x - a @ x @ adjoint(a) == q, by SciPy's choice of method."""
    if method == "direct" or (method is None and len(a) < 10):
        return np.linalg.solve(np.eye(q.size) - np.kron(a, np.conj(a)), q.ravel()).reshape(q.shape)
    inverse = np.linalg.inv(a + np.eye(len(a)))
    return _lyapunov(np.eye(len(a)) - 2 * inverse, -2 * inverse @ q @ adjoint(inverse))


def _matrices(*operands: Any) -> tuple[Any, ...]:
    return prepared(True, *[np.atleast_2d(x) for x in operands])


def _require_shape(name: str, x: Any, rows: int, columns: int) -> None:
    if x.shape[-2] != rows or x.shape[-1] != columns:
        raise ValueError(f"the shape of matrix {name} does not fit those of the others")


@ports(scipy.linalg.solve_sylvester)
def _solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    dtype, a, b, q = _matrices(a, b, q)
    require_square(a, b)
    _require_shape("q", q, a.shape[-1], b.shape[-1])
    return stacked(sylvester, (2, 2, 2), a, b, q).astype(dtype)


@ports(scipy.linalg.solve_continuous_lyapunov, getattr(scipy.linalg, "solve_lyapunov", None))
def _solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    dtype, a, q = _matrices(a, q)
    require_square(a)
    _require_shape("q", q, *a.shape[-2:])
    return stacked(_lyapunov, (2, 2), a, q).astype(dtype)


@ports(scipy.linalg.solve_discrete_lyapunov)
def _solve_discrete_lyapunov(a: Any, q: Any, method: Any = None) -> Any:
    _, a, q = _matrices(a, q)
    require_square(a)
    _require_shape("q", q, *a.shape[-2:])
    if method is not None and method.lower() not in ("direct", "bilinear"):
        raise ValueError(f"Unknown solver {method}")
    return stacked(partial(_stein, method=method and method.lower()), (2, 2), a, q)


def _doubled(a: Any, g: Any, h: Any) -> tuple[Any, Any]:
    """The x with x == adjoint(a) @ x @ inv(1 + g @ x) @ a + h, by doubling, and whether it is the stable one.

    Each trip squares the closed loop, which `a` stands for. So `a` vanishes only if that loop is stable.
    """
    trips, eye = 0, np.eye(len(a))
    while trips < 30 and size(a) > EPS:
        inverse = inverse_or_nan(eye + g @ h)
        ahead, behind = a @ inverse, adjoint(a)
        a, g, h, trips = ahead @ a, g + ahead @ g @ behind, h + behind @ h @ inverse @ a, trips + 1
    return hermitian_part(h), size(a) <= EPS


def _cayley(a: Any, g: Any, h: Any) -> tuple[Any, Any, Any]:
    """The discrete equation that has the solution of this continuous one."""
    n, shift = len(a), size(a) + np.sqrt(size(g) * size(h))
    shifted = a - shift * np.eye(n)
    inverse = 2 * shift * inverse_or_nan(np.block([[shifted, g], [-h, adjoint(shifted)]]))
    return np.eye(n) + inverse[:n, :n], -inverse[:n, n:], inverse[n:, :n]


@Custom
def _riccati(a: Any, b: Any, q: Any, r: Any, s: Any, *, discrete: bool, balanced: bool) -> Any:
    """SciPy solves it, or raises, unless doubling is accurate and the arguments are plainly valid."""
    inverse = inverse_or_nan(r)
    f, g, h = a - b @ inverse @ adjoint(s), b @ inverse @ adjoint(b), q - s @ inverse @ adjoint(s)
    if discrete:
        x, is_stable = _doubled(f, g, h)
        kept = adjoint(f) @ x @ inverse_or_nan(np.eye(len(a)) + g @ x) @ f
        residual, scale = kept + h - x, np.abs(x)
    else:
        x, is_stable = _doubled(*_cayley(f, g, h))
        drift, spent = x @ f, x @ g @ x
        residual, scale = drift + adjoint(drift) - spent + h, np.abs(drift) + np.abs(spent) + np.abs(h)
    scale = np.diagonal(scale)  # each entry has its own, as the units of states differ
    is_accurate = np.all(np.abs(residual) ** 2 <= 1e-24 * np.outer(scale, scale))
    skew = (size(q - adjoint(q)) > 4 * EPS * size(q)) | (size(r - adjoint(r)) > 4 * EPS * size(r))
    if is_stable & is_accurate & ~skew & (size(inverse) * size(r) < 1e8):
        return x
    solve = scipy.linalg.solve_discrete_are if discrete else scipy.linalg.solve_continuous_are
    return called_back(solve, a, a, b, q, r, None, s, balanced)


def _closed_loop(a: Any, b: Any, r: Any, s: Any, x: Any, discrete: bool) -> tuple[Any, Any, Any]:
    """The optimal gain, the system under it, and the factor by which a change of that system costs."""
    seen = adjoint(b) @ x
    gain = np.linalg.solve(r + seen @ b if discrete else r, (seen @ a if discrete else seen) + adjoint(s))
    closed = a - b @ gain
    return gain, closed, adjoint(closed) @ x if discrete else x


def _accumulated(closed: Any, q: Any, discrete: bool) -> Any:
    q = hermitian_part(q)
    return _stein(closed, q) if discrete else _lyapunov(closed, -q)


@_riccati.pushforward
def _(
    a: Any,
    b: Any,
    q: Any,
    r: Any,
    s: Any,
    da: Any,
    db: Any,
    dq: Any,
    dr: Any,
    ds: Any,
    *,
    result: Any,
    discrete: bool,
    balanced: bool,
) -> Any:
    """The gain is optimal, so its own change costs nothing."""
    gain, closed, price = _closed_loop(a, b, r, s, result, discrete)
    cost = 2 * (price @ (da - db @ gain) - ds @ gain) + dq + adjoint(gain) @ dr @ gain
    return result, _accumulated(adjoint(closed), cost, discrete)


@_riccati.pullback
def _(a: Any, b: Any, q: Any, r: Any, s: Any, dx: Any, *, result: Any, discrete: bool, balanced: bool) -> Any:
    gain, closed, price = _closed_loop(a, b, r, s, result, discrete)
    dq = _accumulated(closed, dx, discrete)
    da = 2 * adjoint(price) @ dq
    return da, -da @ adjoint(gain), dq, gain @ dq @ adjoint(gain), -2 * dq @ adjoint(gain)


def _solve_riccati(discrete: bool, a: Any, b: Any, q: Any, r: Any, e: Any, s: Any, balanced: Any) -> Any:
    s = np.zeros(np.atleast_2d(b).shape[-2:]) if s is None else s
    _, a, b, q, r, s, *mass = _matrices(a, b, q, r, s, *([] if e is None else [e]))
    n, m = b.shape[-2:]
    for name, x, shape in zip("aqrse", (a, q, r, s, *mass), ((n, n), (n, n), (m, m), (n, m), (n, n))):
        _require_shape(name, x, *shape)
    solve = partial(_riccati, discrete=discrete, balanced=bool(static(balanced, "balanced")))
    if e is None:
        return stacked(solve, (2,) * 5, a, b, q, r, s)
    inverse = np.linalg.inv(mass[0])
    return hermitian_part(
        adjoint(inverse) @ stacked(solve, (2,) * 5, inverse @ a, inverse @ b, q, r, s) @ inverse
    )


@ports(scipy.linalg.solve_continuous_are)
def _solve_continuous_are(
    a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: Any = True
) -> Any:
    return _solve_riccati(False, a, b, q, r, e, s, balanced)


@ports(scipy.linalg.solve_discrete_are)
def _solve_discrete_are(
    a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: Any = True
) -> Any:
    return _solve_riccati(True, a, b, q, r, e, s, balanced)

"""`solve_bvp`. SciPy finds the values, and the slopes are those of its collocation equations.

They are taken on a second mesh, which SciPy fits to the solution and its probes: see Note [Probes]. There the
interval is mapped onto [0, 1], and the unknown parameters are more states, whose rate is zero.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import scipy.integrate
from scipy import interpolate, sparse
from scipy.sparse.linalg import splu

from ....custom import Custom
from ....derivatives import Jacobian, Jvp
from ....grad import Grad
from ....tracing.core.ports import Twin, ports
from ....tracing.core.registry import unsupported
from ....tracing.libraries.common import only
from ...probes import Probes, by_order, held, is_differentiated, witness
from ...runtime import Subroutine, compiled
from ...searches import search
from ...solutions import code_of, message_of
from ...staging import Staged, with_slopes_of
from ..optimize.results import Result
from ..sparse.plain import refuse_if

_WIDTH = 64  # the nodes in one call of native code
_MORE_NODES = 20  # how many times `max_nodes` the second mesh may have


def _gap(rate: Any, start: Any, stop: Any, ends: Any) -> Any:
    """Simpson's rule over one interval, with the middle on the cubic through its ends."""
    h, (z0, z1) = stop - start, ends
    f0, f1 = rate(start, z0), rate(stop, z1)
    return z1 - z0 - h / 6 * (f0 + f1 + 4 * rate(start + h / 2, (z0 + z1) / 2 - h / 8 * (f1 - f0)))


def _residual(t: Any, z: Any, problem: Any) -> Any:
    (rate, bc), rows = problem, np.empty(z.shape)
    for i in range(len(t) - 1):
        rows[i] = _gap(rate, t[i], t[i + 1], z[i : i + 2].reshape(2, z.shape[1]))
    rows[-1] = bc(z[0], z[-1])
    return rows


def _solved(t: Any, z: Any, problem: Any, side: Any, trans: str) -> Any:
    """With the residual's Jacobian, in which each row of blocks touches two nodes."""
    (rate, bc), (m, n) = problem, z.shape
    blocks = np.empty((m, n, 2, n))
    for i in range(m - 1):
        blocks[i] = Jacobian(partial(_gap, rate, t[i], t[i + 1]))(z[i : i + 2].reshape(2, n))
    blocks[-1] = Jacobian(lambda ends: bc(ends[1], ends[0]))(np.stack([z[-1], z[0]]))
    node, zero = np.arange(m)[:, None, None, None], np.zeros(blocks.shape, int)
    rows = zero + node * n + np.arange(n)[:, None, None]
    columns = zero + (node + np.arange(2)[:, None]) % m * n + np.arange(n)
    matrix = sparse.csc_array((blocks.ravel(), (rows.ravel(), columns.ravel())), (m * n, m * n))
    return splu(matrix).solve(side.ravel(), trans).reshape(m, n)


@Custom
def _collocated(problem: Any, t: Any, z: Any) -> Any:
    return z.copy()


@_collocated.pushforward
def _push(problem: Any, t: Any, z: Any, change: Any, *_: Any, result: Any) -> Any:
    drift = Jvp(partial(_residual, t, result))((problem,), (change,)).tangent
    return result, -_solved(t, result, problem, drift, "N")


@_collocated.pullback
def _pull(problem: Any, t: Any, z: Any, seeds: Any, *, result: Any) -> Any:
    weights = -_solved(t, result, problem, seeds, "T")
    return Grad(lambda problem: np.sum(weights * _residual(t, result, problem)))(problem).grads, None, None


def _at_nodes(f: Any, t: Any, z: Any) -> Any:
    found = np.empty(z.shape)
    for i in range(len(t)):
        found[i] = f(t[i], z[i])
    return found


def _on_mesh(f: Any, t: Any, z: Any) -> Any:
    """A function of `_WIDTH` nodes as one of any number, with the states in columns."""
    chunks = np.minimum(np.arange(0, len(t), _WIDTH)[:, None] + np.arange(_WIDTH), len(t) - 1)
    return np.concatenate([f(t[i], z.T[i]) for i in chunks])[: len(t)].T


def _prepared(order: int, *probes: Probes) -> Any:
    """Derivatives cannot be traced at run time."""
    for x in probes:
        x.up_to(order)
    return order


def _second_mesh(solve: Any, order: int, probes: Any, t: Any, z: Any) -> Any:
    """For states that are followed by their probes."""
    (rate, bc), count = [jets.code(order).bind(*captures) for jets, captures in probes], order + 1
    return solve(
        partial(_on_mesh, lambda t, z: np.hstack(rate(t, *np.hsplit(z, count)))),
        lambda za, zb: np.concatenate(bc(*np.hsplit(np.stack([za, zb]), count))),
        *(t, np.vstack([z, *[0 * z] * order])),
    )


def _states(y: Any, p: Any) -> Any:
    return np.concatenate([y, np.multiply.outer(p, np.ones(y.shape[1:]))])


def _by_scipy(codes: Any, x: Any, y: Any, p: Any, tol: Any, most: Any, bc_tol: Any, order: Any) -> Any:
    (f, bc), probes = [code.bind(*captures) for code, captures in codes[:2]], codes[2:]
    solve = partial(scipy.integrate.solve_bvp, tol=tol, bc_tol=bc_tol)
    first = solve(
        lambda x, y, p=p: _on_mesh(f, x, _states(y, p))[: len(y)],
        lambda ya, yb, p=p: bc(_states(ya, p), _states(yb, p)),
        *(x, y, p if len(p) else None),
        max_nodes=most,
    )
    p = first.p if len(p) else p
    t, z, is_sound = (first.x - x[0]) / (x[-1] - x[0]), _states(first.y, p), first.success
    if is_sound and order:
        second = _second_mesh(partial(solve, max_nodes=_MORE_NODES * most), int(order), probes, t, z)
        t, z, is_sound = second.x, second.y[: len(z)], second.success
    counts = np.array([first.status, first.niter, code_of(first.message), is_sound])
    return first.x, first.y.T, first.yp.T, p, counts, t, z.T


def _cubic(x: Any, y: Any, rates: Any) -> Any:
    h = np.diff(x)[:, None]
    chords = np.diff(y, axis=0) / h
    bend = (rates[:-1] + rates[1:] - 2 * chords) / h
    c = np.stack([bend / h, (chords - rates[:-1]) / h - bend, rates[:-1], y[:-1]])
    return interpolate.PPoly.construct_fast(c, x, True, 1)


class _Curve(Twin):
    """`sol.sol`."""

    _original = interpolate.PPoly

    def __init__(self, values: Any, smooth: Any, flaw: Any) -> None:
        self._values, self._smooth, self._flaw = values, smooth, flaw

    def __call__(self, x: Any, nu: Any = 0) -> Any:
        only("the solution of solve_bvp", "nu", nu, 0, 1)
        return with_slopes_of(self._smooth(x, nu) * self._flaw, self._values(x, nu))


def _real(x: Any, shape: Any) -> Any:
    if np.iscomplexobj(x):
        raise unsupported("solve_bvp with complex numbers", "solve for the real and imaginary parts")
    if np.shape(x) != shape:
        raise ValueError(f"solve_bvp expected the shape {shape}, and got {np.shape(x)}")
    return np.asarray(x, float)


@ports(scipy.integrate.solve_bvp)
def _solve_bvp(
    fun: Any,
    bc: Any,
    x: Any,
    y: Any,
    p: Any = None,
    *,
    fun_jac: Any = None,
    bc_jac: Any = None,
    tol: Any = 1e-3,
    max_nodes: Any = 1000,
    verbose: Any = 0,
    bc_tol: Any = None,
) -> Any:
    """The Jacobians only help a solver, so they are not used."""
    only("solve_bvp", "verbose", verbose, 0)
    x, y = _real(x, (len(x),)), _real(np.asarray(y), (len(y), len(x)))
    guess, n = np.zeros(0) if p is None else _real(np.asarray(p), (len(p),)), len(y)
    k, start, length = len(guess), x[0], x[-1] - x[0]

    def derivative(x: Any, z: Any) -> Any:
        rates = fun(np.full(1, x), z[:n, None].copy(), *([z[n:].copy()] if k else []))
        return np.pad(_real(np.asarray(rates), (n, 1))[:, 0], (0, k))

    def conditions(za: Any, zb: Any) -> Any:
        return _real(np.asarray(bc(za[:n].copy(), zb[:n].copy(), *([za[n:].copy()] if k else []))), (n + k,))

    zero, state, nodes = np.float64(0), np.zeros(n + k), (np.zeros(_WIDTH), np.zeros((_WIDTH, n + k)))
    f, ends = Subroutine(*compiled(derivative, zero, state)), Subroutine(*compiled(conditions, state, state))
    rate = Subroutine(*compiled(lambda t, z: length * f(start + length * t, z), zero, state))
    probes = (
        Staged(partial(_at_nodes, rate), *nodes).probes(),
        Staged(lambda z: ends(z[0], z[1]), np.stack([state, state])).probes(),
    )
    codes: list[Any] = [compiled(partial(_at_nodes, f), *nodes), (ends.code, ends.captures)]
    codes += [(x.jets, x.captures + x.rates) for x in probes]
    watched = witness(*rate.captures, *ends.captures)
    order = by_order(_prepared, watched, *probes) * is_differentiated(watched)
    like = [(float, "m"), (float, "m", n), (float, "m", n), (float, k), (int, 4)]
    given = codes, x, y, guess, tol, max_nodes, bc_tol, order
    mesh, values, rates, found, counts, t, z = search(
        "scipy.integrate.solve_bvp", _by_scipy, [*like, (float, "fine"), (float, "fine", n + k)], *given
    )
    some = np.array([0, len(mesh) // 2, len(mesh) - 1])  # it was traced for one node, so try several
    together = np.asarray(fun(mesh[some], values[some].T, *([found.copy()] if k else [])))
    is_mixed = abs(together - rates[some].T) > 1e-6 * np.max(abs(rates))
    refuse_if(is_mixed, "a `fun` of solve_bvp that mixes its nodes", "compute each column from its own")
    z, flaw, fine = _collocated((rate, ends), t, z), np.where(counts[3] != 0, 1, np.nan), start + length * t
    sol = _Curve(_cubic(mesh, values, rates), _cubic(fine, z[:, :n], _at_nodes(f, fine, z)[:, :n]), flaw)
    mesh = with_slopes_of(np.interp(mesh, held(x), x), mesh)  # a new node keeps its place between two of x
    return Result(
        sol=sol,
        p=with_slopes_of(z[0, n:] * flaw, found) if k else None,
        x=mesh,
        y=with_slopes_of(sol(mesh), values.T),
        yp=with_slopes_of(sol(mesh, 1), rates.T),
        niter=counts[1],
        status=counts[0],
        message=message_of(counts[2]),
        success=counts[0] == 0,
    )

"""Eigenpairs of symmetric tridiagonal matrices. SciPy finds them, and the derivative of each costs O(n)."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import scipy.linalg

from ....custom import Custom
from ....derivatives import Jvp
from ....tracing.core.operands import static
from ....tracing.core.ports import ports
from ....vmap import Vmap
from .banded import solve_band
from .common import EPS, called_back, prepared, stacked
from .eigen import scipys_pairs, selection


def _product(d: Any, e: Any, v: Any) -> Any:
    """The tridiagonal matrix times some columns."""
    edge = np.zeros_like(v[:1])
    above, below = np.concatenate([e[:, None] * v[1:], edge]), np.concatenate([edge, e[:, None] * v[:-1]])
    return d[:, None] * v + above + below


def _between(u: Any, v: Any) -> tuple[Any, Any]:
    """The gradients of sum(u * _product(d, e, v))."""
    return np.sum(u * v, axis=1), np.sum(u[1:] * v[:-1] + u[:-1] * v[1:], axis=1)


@Custom
def _values(d: Any, e: Any, w: Any, v: Any) -> Any:
    """The eigenvalues w as a function of the matrix. Neither they nor the vectors v have slopes yet."""
    return w.copy()


@_values.pushforward
def _(d: Any, e: Any, w: Any, v: Any, dd: Any, de: Any, _: Any, __: Any) -> Any:
    v = _vectors(d, e, w, v)
    return w, np.sum(v * _product(dd, de, v), axis=0)


@Custom
def _vectors(d: Any, e: Any, w: Any, v: Any) -> Any:
    return v.copy()


def _resolved(d: Any, e: Any, value: Any, vector: Any, is_tied: Any, b: Any) -> Any:
    """The x with (value - T) @ x == b, both taken orthogonal to the vector.

    That matrix is singular. Holding the vector's largest entry still makes it regular, by Nelson's method.
    """
    is_free = (np.arange(len(d)) != np.argmax(np.abs(vector))) & ~is_tied
    links = np.pad(np.where(is_free[1:] & is_free[:-1], -e, 0), 1)
    band = links[None, :-1], np.stack([np.where(is_free, value - d, 1), links[1:]])
    x = solve_band(band, np.where(is_free, b - vector * (vector @ b), 0)[:, None])[:, 0]
    return x - vector * (vector @ x)


def _turned(d: Any, e: Any, w: Any, v: Any, b: Any) -> Any:
    """The vector of a repeated eigenvalue has no derivative. It gives NaN, unless it plays no part."""
    is_close = np.diff(w) <= 128 * EPS * (np.max(np.abs(d)) + 2 * np.max(np.abs(e), initial=0.0))
    is_tied = np.pad(is_close, (0, 1))[: len(w)] | np.pad(is_close, (1, 0))[: len(w)]
    turn = Vmap(_resolved, (None, None, 0, 1, 0, 1), 1)(
        d, e, _values(d, e, w, v), _vectors(d, e, w, v), is_tied, b
    )
    return turn + np.where(is_tied & np.any(b != 0, axis=0), np.nan, 0)


@_vectors.pushforward
def _(d: Any, e: Any, w: Any, v: Any, dd: Any, de: Any, _: Any, __: Any) -> Any:
    return v, _turned(d, e, w, v, _product(dd, de, _vectors(d, e, w, v)))


@_vectors.pullback
def _(d: Any, e: Any, w: Any, v: Any, dv: Any) -> Any:
    return *_between(_turned(d, e, w, v, dv), _vectors(d, e, w, v)), None, None


@_values.pullback
def _(d: Any, e: Any, w: Any, v: Any, dw: Any) -> Any:
    v = _vectors(d, e, w, v)
    return *_between(v * dw, v), None, None


def _pairs(d: Any, e: Any, *, vectors: bool, **options: Any) -> Any:
    if options["lapack_driver"] == "sterf" and not vectors:  # it gives none, and the slopes need them
        options["lapack_driver"] = "stev"
    w, v = scipys_pairs(scipy.linalg.eigh_tridiagonal, "select_range", [d, e], **options)
    return (_values(d, e, w, v), _vectors(d, e, w, v)) if vectors else _values(d, e, w, v)


@Custom
def _values_alone(d: Any, e: Any, *, indices: Any, interval: None, **options: Any) -> Any:
    """The vectors cost far more, so they are found only for a derivative."""
    like = d if indices is None else d[indices[0] : indices[1] + 1]
    return called_back(scipy.linalg.eigvalsh_tridiagonal, like, d, e, select_range=indices, **options)


@_values_alone.pushforward
def _(d: Any, e: Any, dd: Any, de: Any, **options: Any) -> Any:
    return Jvp(partial(_pairs, vectors=False, **options))((d, e), (dd, de))


@ports(scipy.linalg.eigh_tridiagonal)
def _eigh_tridiagonal(
    d: Any,
    e: Any,
    eigvals_only: Any = False,
    select: Any = "a",
    select_range: Any = None,
    check_finite: Any = True,
    tol: Any = 0.0,
    lapack_driver: Any = "auto",
) -> Any:
    (dtype, d, e), eigvals_only = prepared(check_finite, d, e), static(eigvals_only, "eigvals_only")
    if dtype.kind == "c":
        raise TypeError("Only real arrays currently supported")
    if not (d.ndim and e.ndim) or d.shape[-1] != e.shape[-1] + 1:
        raise ValueError("d must be a vector with one more element than e")
    letter, indices, interval = selection(select, select_range, d.shape[-1])
    options = {
        "select": letter,
        "tol": static(tol, "tol"),
        "lapack_driver": lapack_driver,
        "check_finite": False,
    }
    find = _values_alone if eigvals_only and interval is None else partial(_pairs, vectors=not eigvals_only)
    found = stacked(partial(find, indices=indices, interval=interval, **options), (1, 1), d, e)
    return found.astype(dtype) if eigvals_only else (found[0].astype(dtype), found[1].astype(dtype))


@ports(scipy.linalg.eigvalsh_tridiagonal)
def _eigvalsh_tridiagonal(
    d: Any,
    e: Any,
    select: Any = "a",
    select_range: Any = None,
    check_finite: Any = True,
    tol: Any = 0.0,
    lapack_driver: Any = "auto",
) -> Any:
    return _eigh_tridiagonal(d, e, True, select, select_range, check_finite, tol, lapack_driver)

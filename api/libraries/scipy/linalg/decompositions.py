"""SciPy's spellings of what np.linalg computes with the same routines of LAPACK."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from ....stopping import stop_gradient
from ....tracing.core.operands import static
from ....tracing.core.ports import ports
from ....tracing.libraries.common import only
from .common import (
    adjoint,
    called_back,
    checked_dtype,
    from_triangle,
    is_lower,
    prepared,
    require_square,
    stacked,
)


def _rounded(check_finite: Any, a: Any) -> Any:
    return np.asarray(a, checked_dtype(check_finite, a))


@ports(scipy.linalg.norm)
def _norm(a: Any, ord: Any = None, axis: Any = None, keepdims: Any = False, check_finite: Any = True) -> Any:
    dtype, a, ord = checked_dtype(check_finite, a), np.asarray(a), static(ord, "ord")
    is_of_blas = (a.ndim == 1 and ord in (None, 2)) or (a.ndim == 2 and ord in (1, np.inf))
    if is_of_blas and a.dtype.kind in "fc" and axis is None and not static(keepdims, "keepdims"):
        return float(np.linalg.norm(prepared(False, a)[1], ord).astype(np.finfo(dtype).dtype))
    return np.linalg.norm(a, ord, axis, keepdims)


@ports(scipy.linalg.svd)
def _svd(
    a: Any,
    full_matrices: Any = True,
    compute_uv: Any = True,
    overwrite_a: Any = False,
    check_finite: Any = True,
    lapack_driver: Any = "gesdd",
) -> Any:
    if not static(compute_uv, "compute_uv"):
        only("scipy.linalg.svd", "lapack_driver", lapack_driver, "gesdd", "gesvd")
        return _svdvals(a, check_finite=check_finite)
    only("scipy.linalg.svd", "lapack_driver", lapack_driver, "gesdd")  # the other's vectors differ in sign
    return tuple(np.linalg.svd(_rounded(check_finite, a), full_matrices))


@ports(scipy.linalg.svdvals)
def _svdvals(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return np.linalg.svdvals(_rounded(check_finite, a))


def _rank(s: Any, shape: Any, rcond: Any) -> Any:
    rcond = np.finfo(s.dtype).eps * max(shape) if rcond is None else rcond
    return np.sum(s > np.max(s, initial=0.0) * rcond)


@ports(scipy.linalg.orth)
def _orth(A: Any, rcond: Any = None) -> Any:
    only("scipy.linalg.orth", "np.ndim(A)", np.ndim(A), 2)
    u, s, _ = _svd(A, full_matrices=False)
    return u[:, : _rank(s, np.shape(A), rcond)]


@ports(scipy.linalg.null_space)
def _null_space(
    A: Any,
    rcond: Any = None,
    *,
    overwrite_a: Any = False,
    check_finite: Any = True,
    lapack_driver: Any = "gesdd",
) -> Any:
    only("scipy.linalg.null_space", "np.ndim(A)", np.ndim(A), 2)
    _, s, vh = _svd(A, check_finite=check_finite, lapack_driver=lapack_driver)
    return adjoint(vh[_rank(s, np.shape(A), rcond) :])


def _in_order_of_pivots(a: Any) -> tuple[Any, Any]:
    like = a, np.zeros(a.shape[1], np.int32)
    order = called_back(scipy.linalg.qr, like, a, mode="r", pivoting=True, check_finite=False)[1]
    return a[:, order], order


@ports(scipy.linalg.qr)
def _qr(
    a: Any,
    overwrite_a: Any = False,
    lwork: Any = None,
    mode: Any = "full",
    pivoting: Any = False,
    check_finite: Any = True,
) -> Any:
    only("scipy.linalg.qr", "mode", mode, "full", "qr", "r", "economic")
    a, order = _rounded(check_finite, a), []
    if static(pivoting, "pivoting"):
        a, *order = stacked(_in_order_of_pivots, (2,), a)
    if mode == "r":
        r: Any = np.linalg.qr(a, "r")
        return np.pad(r, [(0, 0)] * (a.ndim - 2) + [(0, a.shape[-2] - r.shape[-2]), (0, 0)]), *order
    return *np.linalg.qr(a, "reduced" if mode == "economic" else "complete"), *order


@ports(scipy.linalg.rq)
def _rq(
    a: Any, overwrite_a: Any = False, lwork: Any = None, mode: Any = "full", check_finite: Any = True
) -> Any:
    only("scipy.linalg.rq", "mode", mode, "full", "r", "economic")
    factors = _qr(adjoint(np.flip(a, (-2, -1))), mode=mode, check_finite=check_finite)
    factors = [adjoint(np.flip(x, (-2, -1))) for x in factors[::-1]]
    return factors[0] if mode == "r" else tuple(factors)


@ports(scipy.linalg.lstsq)
def _lstsq(
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    lapack_driver: Any = None,
) -> Any:
    dtype = checked_dtype(check_finite, a, b)
    if lapack_driver not in (None, "gelsd", "gelsy", "gelss"):
        raise ValueError(f'LAPACK driver "{lapack_driver}" is not found')
    if lapack_driver == "gelsy":  # it truncates in another way
        only("scipy.linalg.lstsq with gelsy", "cond", cond, None)

    def solve(a: Any, b: Any) -> Any:
        x, residues, rank, s = np.linalg.lstsq(a, b, float(np.finfo(dtype).eps) if cond is None else cond)
        if lapack_driver == "gelsy" or a.shape[0] <= a.shape[1]:
            return x, np.zeros(0, dtype), int(rank), None if lapack_driver == "gelsy" else s
        return x, residues[0] if b.ndim == 1 else residues, int(rank), s

    return stacked(solve, (2, 2), np.asarray(a, dtype), np.asarray(b, dtype))


@ports(scipy.linalg.pinv)
def _pinv(
    a: Any, *, atol: Any = None, rtol: Any = None, return_rank: Any = False, check_finite: Any = True
) -> Any:
    a, return_rank = _rounded(check_finite, a), static(return_rank, "return_rank")
    rtol = max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol
    if rtol < 0 or (atol is not None and atol < 0):
        raise ValueError("atol and rtol values must be positive.")
    if atol is not None:
        largest = np.max(np.linalg.svdvals(stop_gradient(a)), axis=-1, initial=0.0)
        rtol = rtol + atol / np.where(largest > 0, largest, 1)
    inverse = np.linalg.pinv(a, rtol)
    return (inverse, np.linalg.matrix_rank(a, rtol=rtol)) if return_rank else inverse


@ports(scipy.linalg.pinvh)
def _pinvh(
    a: Any,
    atol: Any = None,
    rtol: Any = None,
    lower: Any = True,
    return_rank: Any = False,
    check_finite: Any = True,
) -> Any:
    a = _rounded(check_finite, a)
    require_square(a)
    return _pinv(
        from_triangle(a, is_lower(lower)), atol=atol, rtol=rtol, return_rank=return_rank, check_finite=False
    )


def _equals_mirror(conjugate: bool, a: Any, atol: Any = None, rtol: Any = None) -> Any:
    a = np.asarray(a)
    require_square(a)
    mirror, is_exact = adjoint(a) if conjugate else a.mT, atol is None and rtol is None
    atol, rtol = [0.0 if x is None else x for x in (atol, rtol)]
    same = (a == mirror) if is_exact else np.isclose(a, mirror, rtol, atol)
    return np.all(same, axis=(-2, -1)) if a.ndim > 2 else bool(np.all(same))


@ports(scipy.linalg.issymmetric)
def _issymmetric(a: Any, atol: Any = None, rtol: Any = None) -> Any:
    return _equals_mirror(False, a, atol, rtol)


@ports(scipy.linalg.ishermitian)
def _ishermitian(a: Any, atol: Any = None, rtol: Any = None) -> Any:
    return _equals_mirror(True, a, atol, rtol)

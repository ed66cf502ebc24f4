"""Solvers for dense matrices, and the Cholesky and LU factorisations."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from ....base.types import FLOAT64
from ....custom import Custom
from ....ir.linalg import TriangularSolve
from ....tracing.core.operands import as_array, dtype_of, shape_of, static, value_of, view
from ....tracing.core.ports import ports
from ....tracing.core.registry import implements
from ....tracing.core.trace import Raises, current
from ....tracing.libraries import versions
from ....tracing.libraries.common import cast
from ....tracing.libraries.numpy.creation import copied
from ....tracing.libraries.numpy.linalg import adjoint, cholesky, lower_triangle, matrices, solved, transposed
from ....tracing.libraries.numpy.shapes import diagonal_window
from .common import (
    called_back,
    checked_dtype,
    from_triangle,
    is_lower,
    on_columns,
    prepared,
    require_square,
    stacked,
)


@implements("scipy.linalg.solve_triangular")
def _solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Any:
    trace, x = current(), matrices("solve_triangular", a)
    dtype, trans = checked_dtype(check_finite, a, b), static(trans, "trans")
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    flipped = trans not in (0, "N")
    op = TriangularSolve(is_lower(lower) != flipped, bool(static(unit_diagonal, "unit_diagonal")))
    result = solved(
        "solve_triangular", op, adjoint(x) if trans in (2, "C") else transposed(x) if flipped else x, b
    )
    if result.ir_type.size and not op.unit:
        diagonal: Any = view(x, diagonal_window(x.shape, 0, -2, -1))
        error = Raises(np.linalg.LinAlgError, "singular matrix: resolution failed at diagonal {}")
        trace.check(value_of(diagonal == 0), error, trace.iota(diagonal.extents, x.ndim - 2))
    return cast(result, dtype)


@implements("scipy.linalg.cholesky")
def _cholesky(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    dtype = checked_dtype(check_finite, a)
    return cholesky(cast(a, dtype), upper=not is_lower(lower))


@implements("scipy.linalg.cho_factor")
def _cho_factor(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    factor, lower = _cholesky(a, lower, check_finite=check_finite), is_lower(lower)
    if not versions.cho_factor_zeroes_a_triangle():
        written = lower_triangle(factor) if lower else transposed(lower_triangle(factor))
        factor = np.where(written, factor, cast(a, factor.dtype))
    is_array = factor.ndim > 2 or versions.cho_factor_flag_is_an_array()
    return factor, np.full(factor.shape[:-2], lower) if is_array else lower


@implements("scipy.linalg.cho_solve")
def _cho_solve(c_and_lower: Any, b: Any, overwrite_b: Any = False, check_finite: Any = True) -> Any:
    c, lower = c_and_lower
    factor, dtype = matrices("cho_solve", c), checked_dtype(check_finite, c, b)
    factor, is_vector = factor if is_lower(lower) else adjoint(factor), len(shape_of(b)) == 1
    halfway = solved("cho_solve", TriangularSolve(lower=True), factor, b)
    x = solved(
        "cho_solve",
        TriangularSolve(lower=False),
        adjoint(factor),
        halfway[..., None] if is_vector else halfway,
    )
    return cast(x[..., 0] if is_vector else x, dtype)


def _assumed(a: Any, assume_a: Any, lower: Any) -> Any:
    """The matrix that SciPy takes `a` for, as it reads only the entries that the structure needs."""
    if assume_a in (None, "gen", "general", "banded"):
        return a
    if assume_a in ("sym", "symmetric", "her", "hermitian"):
        return from_triangle(a, is_lower(lower), conjugate=assume_a.startswith("her"))
    if assume_a in ("lower triangular", "upper triangular"):
        return np.tril(a) if assume_a.startswith("lower") else np.triu(a)
    if assume_a in ("diagonal", "tridiagonal"):
        width = int(assume_a == "tridiagonal")
        return np.triu(np.tril(a, width), -width)
    raise ValueError(f"{assume_a} is not a recognized matrix structure")


@implements("scipy.linalg.solve")
def _solve(
    a: Any,
    b: Any,
    lower: Any = False,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    assume_a: Any = None,
    transposed: Any = False,
) -> Any:
    dtype, transposed = checked_dtype(check_finite, a, b), static(transposed, "transposed")
    if dtype_of(a).kind not in "fc" and dtype_of(b).kind not in "fc":
        dtype = FLOAT64  # even for small integers, which SciPy's other solvers take in float32
    if transposed and dtype.kind == "c":
        raise NotImplementedError("scipy.linalg.solve does not take `transposed` for complex matrices")
    a, b = np.atleast_2d(copied(a, dtype)), np.atleast_1d(copied(b, dtype))
    if assume_a in ("pos", "positive definite"):
        return _cho_solve((_cholesky(a, lower, check_finite=False), lower), b, check_finite=False)
    a = _assumed(a, assume_a, lower)
    return np.linalg.solve(a.mT if transposed else a, b)


@implements("scipy.linalg.inv")
def _inv(
    a: Any, overwrite_a: Any = False, check_finite: Any = True, *, assume_a: Any = None, lower: Any = False
) -> Any:
    a = as_array(cast(a, checked_dtype(check_finite, a)))
    if assume_a == "pos":
        return _solve(a, np.eye(a.shape[-1], dtype=a.dtype), lower, check_finite=False, assume_a="pos")
    return np.linalg.inv(_assumed(a, assume_a, lower))


@ports(scipy.linalg.det)
def _det(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return np.linalg.det(prepared(check_finite, a)[1])  # SciPy's result too is in double precision


def _substituted(a: Any, b: Any, lower: bool, unit: bool = False) -> Any:
    """As in LAPACK, a zero on the diagonal gives infinities and no error."""
    return solved("lu_solve", TriangularSolve(lower, unit), a, b)


def _order(pivots: Any, rows: int) -> Any:
    """Where each row is from, after LAPACK's exchanges."""
    order = np.arange(rows)
    for i in range(len(pivots)):
        order[i], order[pivots[i]] = order[pivots[i]], order[i]
    return order


def _unpacked(both: Any) -> tuple[Any, Any]:
    k = min(both.shape)
    return np.tril(both[:, :k], -1) + np.eye(len(both), k), np.triu(both[:k])


@Custom
def _factored(a: Any) -> Any:
    return called_back(scipy.linalg.lu_factor, (a, np.zeros(min(a.shape), np.int32)), a, check_finite=False)


@_factored.pushforward
def _(a: Any, da: Any, *, result: Any) -> Any:
    both, pivots = result
    (lower, upper), k, da = _unpacked(both), len(pivots), da[_order(pivots, len(a))]
    left = _substituted(upper[:, :k].T, da[:, :k].T, lower=True).T
    top = _substituted(lower[:k], da[:k], lower=True, unit=True)
    inner = _substituted(lower[:k], left[:k], lower=True, unit=True)
    tangent = np.zeros_like(both)
    tangent[:, :k] = np.tril(left - lower @ np.triu(inner), -1)
    tangent[:k] += np.triu(top - np.tril(inner, -1) @ upper)
    return result, (tangent, None)


@ports(scipy.linalg.lu_factor)
def _lu_factor(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    dtype, a = prepared(check_finite, a)
    both, pivots = stacked(_factored, (2,), a)
    return both.astype(dtype), pivots


@ports(scipy.linalg.lu_solve)
def _lu_solve(
    lu_and_piv: Any, b: Any, trans: Any = 0, overwrite_b: Any = False, check_finite: Any = True
) -> Any:
    checked_dtype(check_finite, b)
    (dtype, both, b), trans = prepared(False, lu_and_piv[0], b), static(trans, "trans")
    require_square(both)
    if trans not in (0, 1, 2):
        raise ValueError(f"trans must be 0, 1 or 2, not {trans!r}")

    def solve(both: Any, pivots: Any, b: Any) -> Any:
        if len(b) != len(both):
            raise ValueError("the shapes of lu and b are incompatible")
        order = _order(pivots, len(both))
        if not trans:
            return _substituted(both, _substituted(both, b[order], lower=True, unit=True), lower=False)
        both, x = both.T if trans == 1 else np.conj(both.T), np.empty_like(b)
        x[order] = _substituted(both, _substituted(both, b, lower=True), lower=False, unit=True)
        return x

    return on_columns(solve, (2, 1), both, np.asarray(lu_and_piv[1]), b).astype(dtype)


@ports(scipy.linalg.lu)
def _lu(
    a: Any, permute_l: Any = False, overwrite_a: Any = False, check_finite: Any = True, p_indices: Any = False
) -> Any:
    dtype, a = prepared(check_finite, a)
    permute_l, p_indices = static((permute_l, p_indices), "the form of the result")
    if a.ndim < 2:
        raise ValueError("The input array must be at least two-dimensional.")

    def factor(a: Any) -> Any:
        both, pivots = _factored(a)
        lower, upper = [x.astype(dtype) for x in _unpacked(both)]
        places = np.argsort(_order(pivots, len(a)))
        if permute_l:
            return lower[places], upper
        if p_indices:
            return places.astype(np.int32), lower, upper
        return (places[:, None] == np.arange(len(a))).astype(lower.real.dtype), lower, upper

    return stacked(factor, (2,), a)

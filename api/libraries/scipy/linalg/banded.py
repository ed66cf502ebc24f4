"""Solvers for band matrices. They and their derivatives cost the band, never the square.

A band is the pair `(ab[:u], ab[u:])` of SciPy's rows, in which a[i, j] is ab[u + i - j, j]. So its shapes
tell how many diagonals lie on either side.
"""

from __future__ import annotations

from functools import partial, update_wrapper
from typing import Any

import numpy as np
import scipy.linalg
from numpy.lib.stride_tricks import sliding_window_view

from ....tracing.core.operands import static
from ....tracing.core.ports import ports
from .common import called_back, inexact, is_lower, linear_solver, on_columns, prepared, stacked


def _rows(band: Any) -> Any:
    """For each row of the matrix, its entries in the band. The unused corners of `ab` are not read."""
    padded = np.pad(np.concatenate(band), ((0, 0), (len(band[1]) - 1, len(band[0]))))
    return np.diagonal(sliding_window_view(padded[::-1], band[1].shape[1], axis=1))


def _flipped(band: Any) -> Any:
    ab, below = np.conj(_rows(band).T), len(band[1]) - 1
    return ab[:below], ab[below:]


def _product(band: Any, x: Any) -> Any:
    rows, padded = _rows(band), np.pad(x, ((len(band[1]) - 1, len(band[0])), (0, 0)))
    return np.sum(rows[:, None] * sliding_window_view(padded, rows.shape[1], axis=0), axis=-1)


def _eliminated(rows: Any, b: Any, below: int) -> tuple[Any, Any]:
    """The rows of the upper factor and its right side, by Gaussian elimination with partial pivoting.

    The front holds the rows that reach the current column. It starts with made-up ones that change nothing.
    """
    width = rows.shape[1]
    waiting = np.pad(np.concatenate([rows, b], axis=1), ((0, below), (0, 0)))
    front, done = np.eye(below, waiting.shape[1], dtype=b.dtype), np.empty_like(waiting)
    for i in range(len(waiting)):
        active = np.concatenate([front, waiting[i][None]])
        best = np.argmax(np.abs(active[:, 0].real) + np.abs(active[:, 0].imag))
        done[i] = pivot = active[best]
        rest = np.where((np.arange(1, below + 1) == best)[:, None], active[0], active[1:])
        rest = rest - rest[:, :1] / pivot[0] * pivot
        front = np.concatenate([rest[:, 1:width], np.zeros((below, 1)), rest[:, width:]], axis=1)
    return done[below:, :width], done[below:, width:]


def _tridiagonal(rows: Any, b: Any) -> Any:
    """The commonest band, by the same steps on numbers in place of a front."""
    n, zero = len(rows), rows.dtype.type(0)
    upper, x = np.empty((n, 2), b.dtype), np.empty_like(b)  # the rows of the factor, over their pivots
    first, second, side, is_singular = rows[0, 1], rows[0, 2], b[0], False
    for i in range(1, n):
        pivot, other = (first, second, zero, side), (rows[i, 0], rows[i, 1], rows[i, 2], b[i])
        if abs(other[0].real) + abs(other[0].imag) > abs(first.real) + abs(first.imag):
            pivot, other = other, pivot
        scale, is_singular = 1 / pivot[0], is_singular | (pivot[0] == 0)
        upper[i - 1, 0], upper[i - 1, 1], x[i - 1] = pivot[1] * scale, pivot[2] * scale, pivot[3] * scale
        first, second, side = [other[k] - other[0] * pivot[k] * scale for k in (1, 2, 3)]
    if is_singular | (first == 0):
        raise np.linalg.LinAlgError("singular matrix")
    x[-1] = last = side / first
    before = np.zeros_like(last)
    for i in range(n - 2, -1, -1):
        last, before = x[i] - upper[i, 1] * before - upper[i, 0] * last, last
        x[i] = last
    return x


def _substituted(rows: Any, b: Any) -> Any:
    """For an upper triangle, whose rows start at the diagonal."""
    if np.any(rows[:, 0] == 0):
        raise np.linalg.LinAlgError("singular matrix")
    n, width = rows.shape
    x = np.zeros((n + width, b.shape[1]), b.dtype)
    for i in range(n - 1, -1, -1):
        x[i] = (b[i] - np.sum(rows[i, 1:, None] * x[i + 1 : i + width], axis=0)) / rows[i, 0]
    return x[:n]


def _is_small(ab: Any) -> bool:
    """Whether our loops beat a call of SciPy. LAPACK is better at a wide band, and thriftier with memory."""
    return bool(len(ab) <= 8 and ab.size <= 100_000)


def _solve_band(band: Any, b: Any) -> Any:
    rows, below = _rows(band), len(band[1]) - 1
    if not below:
        return _substituted(rows, b)
    if not len(band[0]):
        return _substituted(rows[::-1, ::-1], b[::-1])[::-1]
    if rows.shape[1] == 3 and len(rows):
        return _tridiagonal(rows, b)
    if _is_small(rows.T):
        return _substituted(*_eliminated(rows, b, below))
    solve = update_wrapper(
        partial(scipy.linalg.solve_banded, (below, len(band[0]))), scipy.linalg.solve_banded
    )
    return called_back(solve, b, np.concatenate(band), b, check_finite=False)


solve_band = linear_solver(_solve_band, _product, _flipped)


def _require_rows(ab: Any, b: Any) -> None:
    if ab.ndim != 2 or b.ndim != 2 or ab.shape[1] != len(b):
        raise ValueError("shapes of ab and b are not compatible.")


@ports(scipy.linalg.solve_banded)
def _solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Any:
    below, above = [int(k) for k in static(l_and_u, "the number of diagonals")]
    dtype, ab, b = prepared(check_finite, inexact(ab), inexact(b))

    def solve(ab: Any, b: Any) -> Any:
        _require_rows(ab, b)
        if below + above + 1 != len(ab) or min(below, above) < 0:
            raise ValueError("invalid values for the number of lower and upper diagonals")
        return solve_band((ab[:above], ab[above:]), b)

    return on_columns(solve, (2,), ab, b).astype(dtype)


def _lower_form(ab: Any, lower: bool) -> Any:
    """Of a Hermitian band or a Cholesky factor. An upper one is replaced with its adjoint."""
    return ab if lower else _flipped((ab[:-1], ab[-1:]))[1]


def _cholesky(ab: Any) -> Any:
    """Both are in lower form. The front holds what the earlier columns take from the next ones."""
    width, n = ab.shape
    inside = np.arange(n)[:, None] + np.arange(width) < n
    columns, factor = np.where(inside, ab.T, 0), np.empty((n, width), ab.dtype)
    front = np.zeros((width, width), ab.dtype)
    for j in range(n):
        column = columns[j] - front[:, 0]
        column = np.where(np.arange(width) == 0, column.real, column) / np.sqrt(column[0].real)
        factor[j] = column
        front = np.pad(front[1:, 1:] + np.outer(column[1:], np.conj(column[1:])), (0, 1))
    if not np.all(factor[:, 0].real > 0):
        raise np.linalg.LinAlgError("a leading minor is not positive definite")
    return factor.T


def _cho_solve(factor: Any, b: Any) -> Any:
    band = factor[:0], factor
    return solve_band(_flipped(band), solve_band(band, b))


def _solve_definite(ab: Any, b: Any) -> Any:
    if _is_small(ab):
        return _cho_solve(_cholesky(ab), b)
    return called_back(scipy.linalg.solveh_banded, b, ab, b, lower=True, check_finite=False)


def _hermitian_product(ab: Any, x: Any) -> Any:
    half = ab[:0], np.concatenate([ab[:1].real / 2, ab[1:]])
    return _product(half, x) + _product(_flipped(half), x)


_solve_hermitian = linear_solver(_solve_definite, _hermitian_product, lambda ab: ab)


@ports(scipy.linalg.cholesky_banded)
def _cholesky_banded(ab: Any, overwrite_ab: Any = False, lower: Any = False, check_finite: Any = True) -> Any:
    (dtype, ab), lower = prepared(check_finite, ab), is_lower(lower)

    def factor(ab: Any) -> Any:
        (width, n), found = ab.shape, _cholesky(_lower_form(ab, lower))
        row = np.arange(width)[:, None] + np.arange(n) - (0 if lower else width - 1)
        found = found if lower else np.concatenate(_flipped((found[:0], found)))
        return np.where((row >= 0) & (row < n), found, ab)  # LAPACK leaves the unused corner as it is

    return stacked(factor, (2,), ab).astype(dtype)


def _in_lower_form(solve: Any, lower: bool, ab: Any, b: Any) -> Any:
    _require_rows(ab, b)
    return solve(_lower_form(ab, lower), b)


@ports(scipy.linalg.cho_solve_banded)
def _cho_solve_banded(cb_and_lower: Any, b: Any, overwrite_b: Any = False, check_finite: Any = True) -> Any:
    cb, lower = cb_and_lower
    dtype, cb, b = prepared(check_finite, cb, b)
    return on_columns(partial(_in_lower_form, _cho_solve, is_lower(lower)), (2,), cb, b).astype(dtype)


@ports(scipy.linalg.solveh_banded)
def _solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: Any = False,
    overwrite_b: Any = False,
    lower: Any = False,
    check_finite: Any = True,
) -> Any:
    dtype, ab, b = prepared(check_finite, ab, b)
    return on_columns(partial(_in_lower_form, _solve_hermitian, is_lower(lower)), (2,), ab, b).astype(dtype)

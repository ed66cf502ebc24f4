"""Products and solves with Toeplitz and circulant matrices, which are never formed unless they are small.

A Toeplitz matrix of n columns is the vector of its `diagonals`: a[i, j] is diagonals[n - 1 + i - j].
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.fft
import scipy.linalg
from numpy.lib.stride_tricks import sliding_window_view

from ....tracing.core.ports import ports
from .common import EPS, linear_solver, on_columns, prepared

_FEW = 4096  # entries, up to which the plain product is quicker than three Fourier transforms


def _product(diagonals: Any, x: Any) -> Any:
    n, length = len(x), len(diagonals)
    if n * (length - n + 1) <= _FEW:
        return sliding_window_view(diagonals, n)[:, ::-1] @ x
    ahead, back = (np.fft.fft, np.fft.ifft) if np.iscomplexobj(x) else (np.fft.rfft, np.fft.irfft)
    period = scipy.fft.next_fast_len(length, real=True)
    return back(ahead(diagonals[:, None], period, 0) * ahead(x, period, 0), period, 0)[n - 1 : length]


def _levinson(diagonals: Any, b: Any) -> Any:
    """`first` and `last` are those columns of the inverse of the leading k by k block, padded with zeros."""
    n, backwards = len(b), diagonals[::-1].copy()
    first, last, x = np.zeros(n, b.dtype), np.zeros(n + 1, b.dtype), np.zeros(b.shape[::-1], b.dtype)
    first[0] = last[1] = 1 / diagonals[n - 1]  # `last` is kept one place down, as each step needs it so
    x[:, 0] = b[0] * first[0]
    is_singular = diagonals[n - 1] == 0
    for k in range(1, n):
        row = backwards[n - 1 - k : 2 * n - 1 - k]
        below, above = row @ first, backwards[n - 1 :] @ last[:n]
        pivot = 1 - below * above
        first, column = (first - below * last[:n]) * (1 / pivot), (last[:n] - above * first) * (1 / pivot)
        x += (b[k] - x @ row)[:, None] * column
        last[1:], is_singular = column, is_singular | (pivot == 0)
    if is_singular:
        raise np.linalg.LinAlgError("Singular principal minor")
    return x.T


_solve = linear_solver(_levinson, _product, lambda diagonals: np.conj(diagonals[::-1]))


def _applied(function: Any, c_or_cr: Any, b: Any, check_finite: Any) -> Any:
    c, r = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr, np.conj(c_or_cr))
    _, c, r, b = prepared(check_finite, c, r, b)

    def apply(c: Any, r: Any, b: Any) -> Any:
        if len(b) != len(r) or (function is _solve and len(c) != len(r)):
            raise ValueError("Incompatible dimensions.")
        return function(np.concatenate([r[:0:-1], c]), b)

    return on_columns(apply, (1, 1), c, r, b)


@ports(scipy.linalg.solve_toeplitz)
def _solve_toeplitz(c_or_cr: Any, b: Any, check_finite: Any = True) -> Any:
    return _applied(_solve, c_or_cr, b, check_finite)


@ports(scipy.linalg.matmul_toeplitz)
def _matmul_toeplitz(c_or_cr: Any, x: Any, check_finite: Any = False, workers: Any = None) -> Any:
    return _applied(_product, c_or_cr, x, check_finite)


@ports(scipy.linalg.solve_circulant)
def _solve_circulant(
    c: Any,
    b: Any,
    singular: Any = "raise",
    tol: Any = None,
    caxis: Any = -1,
    baxis: Any = 0,
    outaxis: Any = 0,
) -> Any:
    c, b = np.moveaxis(np.atleast_1d(c), caxis, -1), np.moveaxis(np.atleast_1d(b), baxis, -1)
    if c.shape[-1] != b.shape[-1]:
        raise ValueError("the shapes of c and b are incompatible")
    spectrum = np.fft.fft(c)
    sizes = np.abs(spectrum)
    is_zero = sizes <= (sizes.max(axis=-1, keepdims=True) * c.shape[-1] * EPS if tol is None else tol)
    if singular == "raise" and np.any(is_zero):
        raise np.linalg.LinAlgError("near singular circulant matrix.")
    x = np.fft.ifft(np.where(is_zero, 0, np.fft.fft(b) / np.where(is_zero, 1, spectrum)))
    return np.moveaxis(x if np.iscomplexobj(c) or np.iscomplexobj(b) else x.real, -1, outaxis)

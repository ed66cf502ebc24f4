"""Matrices that are built from a pattern. Those that take only sizes, such as `hilbert`, are constants."""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import scipy.linalg
from numpy.lib.stride_tricks import sliding_window_view

from ....ir.window import Window
from ....tracing.core.operands import as_array, extents_of, static, view
from ....tracing.core.ports import ports
from ....tracing.core.registry import implements, unsupported
from ....tracing.core.sizes import at
from ....tracing.libraries.numpy.complex import conjugated
from ....tracing.libraries.numpy.creation import copied, zeros
from .common import stacked


def _require_vectors(name: str, *operands: Any) -> None:
    """Releases of SciPy disagree on whether to flatten a matrix, or to take it as a stack."""
    if any(x.ndim > 1 for x in operands):
        raise unsupported(f"a stack of {name} matrices", "use gf.Vmap")


@implements("scipy.linalg.toeplitz")
def _toeplitz(c: Any, r: Any = None) -> Any:
    column, row = (np.atleast_1d(as_array(x)) for x in (c, conjugated(c) if r is None else r))
    _require_vectors("Toeplitz", column, row)
    entries, shape = np.concatenate([row[:0:-1], column]), extents_of(column) + extents_of(row)
    first, indices = at(row.size - 1, 0)
    window = Window.of(shape, [first._replace(steps=((0, 1), (1, -1)))])
    return copied(view(entries, window, *indices), None, "C")


@implements("scipy.linalg.circulant")
def _circulant(c: Any) -> Any:
    return stacked(lambda c: _toeplitz(c, np.roll(c[::-1], 1)), (1,), np.atleast_1d(as_array(c)))


@implements("scipy.linalg.block_diag")
def _block_diag(*arrs: Any) -> Any:
    blocks = [np.atleast_2d(as_array(x)) for x in arrs]
    corners = list(zip(*(accumulate(sides, initial=0) for sides in zip(*(x.shape[-2:] for x in blocks)))))
    stack = np.broadcast_shapes(*(x.shape[:-2] for x in blocks))
    result = zeros((*stack, *corners[-1]), np.result_type(*(x.dtype for x in blocks)))
    for x, ((top, left), (bottom, right)) in zip(blocks, pairwise(corners)):
        result[..., top:bottom, left:right] = x
    return result


@ports(scipy.linalg.hankel)
def _hankel(c: Any, r: Any = None) -> Any:
    c = np.atleast_1d(c)
    r = np.zeros_like(c) if r is None else np.atleast_1d(r)
    _require_vectors("Hankel", c, r)
    return sliding_window_view(np.concatenate([c, r[1:]]), len(r)).copy()


@ports(scipy.linalg.convolution_matrix)
def _convolution_matrix(a: Any, n: Any, mode: Any = "full") -> Any:
    a, n = np.asarray(a), static(n, "n")
    if n <= 0 or not a.size or mode not in ("full", "valid", "same"):
        raise ValueError("n and len(a) must be positive, and the mode 'full', 'valid' or 'same'")
    full = sliding_window_view(np.pad(a, [(0, 0)] * (a.ndim - 1) + [(n - 1, n - 1)]), n, axis=-1)[..., ::-1]
    overlap = min(n, a.shape[-1]) - 1
    dropped = {"full": 0, "same": overlap, "valid": 2 * overlap}[mode]
    return full[..., dropped // 2 : full.shape[-2] - (dropped + 1) // 2, :].copy()


def _top_and_subdiagonal(top: Any, below: Any) -> Any:
    n, dtype = top.shape[-1], np.result_type(top, below)
    result = np.zeros((*np.broadcast_shapes(top.shape[:-1], below.shape[:-1]), n, n), dtype)
    result[..., 0, :] = top
    result[..., np.arange(1, n), np.arange(n - 1)] = below
    return result


@ports(scipy.linalg.leslie)
def _leslie(f: Any, s: Any) -> Any:
    f, s = np.atleast_1d(f), np.atleast_1d(s)
    if f.shape[-1] != s.shape[-1] + 1 or not s.shape[-1]:
        raise ValueError("the length of s must be at least 1, and one less than that of f")
    return _top_and_subdiagonal(f, s)


def _monic(a: Any) -> Any:
    """The negated coefficients after the first, divided by it."""
    if np.any(a[..., 0] == 0):
        raise ValueError("the leading coefficient must not be zero")
    return -a[..., 1:] / a[..., :1]


@ports(scipy.linalg.companion)
def _companion(a: Any) -> Any:
    a = np.atleast_1d(a)
    if a.shape[-1] < 2:
        raise ValueError("the length of `a` must be at least 2")
    top = _monic(a)
    return _top_and_subdiagonal(top, np.ones(1, top.dtype))


@ports(scipy.linalg.fiedler_companion)
def _fiedler_companion(a: Any) -> Any:
    a = np.atleast_1d(a)
    if a.shape[-1] < 2:
        return a[..., :0].copy()
    entries = _monic(a)
    # SciPy places the numbers 2, 3, ... as coefficients, which tells where each belongs among 0 and 1.
    places = scipy.linalg.fiedler_companion(np.r_[1, -np.arange(2, a.shape[-1] + 1)]).astype(int)
    return np.where(places < 2, places.astype(entries.dtype), entries[..., np.maximum(places - 2, 0)])


@ports(scipy.linalg.fiedler)
def _fiedler(a: Any) -> Any:
    a = np.atleast_1d(a)
    if a.size < 2:
        return np.zeros((1, 1) if a.size else 0)
    return np.abs(a[..., None] - a[..., None, :])


@ports(scipy.linalg.khatri_rao)
def _khatri_rao(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1]:
        raise ValueError("both arrays must be matrices with the same number of columns")
    products = a[..., None, :] * b[..., None, :, :]
    return products.reshape(*products.shape[:-3], a.shape[-2] * b.shape[-2], a.shape[-1])


@ports(scipy.linalg.diagsvd)
def _diagsvd(s: Any, M: Any, N: Any) -> Any:
    s = np.asarray(s)
    if s.shape[-1] != min(M, N):
        raise ValueError("Length of s must be M or N.")
    result, places = np.zeros((*s.shape[:-1], M, N), s.dtype), np.arange(s.shape[-1])
    result[..., places, places] = s
    return result

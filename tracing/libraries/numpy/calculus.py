"""Differences, integrals, convolutions and polynomials."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from ....base.types import BOOL, FLOAT64
from ....ir.program import Value
from ....ir.window import Window
from ...core.operands import (
    as_array,
    axes_of,
    axis_of,
    dtype_of,
    promoted,
    shape_of,
    static,
    value_of,
)
from ...core.registry import implements
from ...core.sizes import expect, integer, larger, may_expect
from ...core.trace import current
from ...core.traced import is_python_number, wrap
from ..common import cast, cut, inexact, only, variant
from .complex import conjugated
from .creation import arange, copied, grids, zeros

_UNROLLED = 24  # a polynomial with more coefficients is evaluated by a loop


@implements(np.diff)
def _diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    a, n = as_array(a), static(n, "the order of a difference")
    if n < 0 or (n and not a.ndim):
        raise ValueError("diff needs an order that is not negative, and an array with an axis")
    if n == 0:
        return a
    axis = axis_of(axis, a.ndim)
    layer = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
    pieces = [as_array(x) for x in (prepend, a, append) if x is not None]
    if len(pieces) > 1:
        a = np.concatenate([x if x.ndim else np.broadcast_to(x, layer) for x in pieces], axis)
    for _ in range(n):
        a = (np.not_equal if a.dtype == BOOL else np.subtract)(cut(a, axis, 1), cut(a, axis, 0, -1))
    return a


@implements(np.ediff1d)
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    flat = np.ravel(as_array(ary))
    pieces = [x for x in (to_begin, flat[1:] - flat[:-1], to_end) if x is not None]
    return np.concatenate(pieces, axis=None, dtype=flat.dtype)


def _slopes(f: Any, spacing: Any, edge_order: int) -> Any:
    """Second-order differences along the first axis, and differences of `edge_order` at its ends."""
    if f.length() <= edge_order:
        raise ValueError("Shape of array too small to calculate a numerical gradient")
    spacing = cast(spacing, FLOAT64) if dtype_of(spacing).kind in "bu" else spacing  # it will be negated
    if not shape_of(spacing):
        inside, ends = (f[2:] - f[:-2]) / (2.0 * spacing), [(spacing, spacing)] * 2
    elif shape_of(spacing) == f.shape[:1]:
        gaps = _diff(cast(spacing, inexact(spacing)))[(..., *[None] * (f.ndim - 1))]
        left, right = gaps[:-1], gaps[1:]
        weights = (
            -right / (left * (left + right)),
            (right - left) / (left * right),
            left / (right * (left + right)),
        )
        inside = weights[0] * f[:-2] + weights[1] * f[1:-1] + weights[2] * f[2:]
        ends = [(gaps[:1], gaps[1:2]), (gaps[-1:], gaps[-2:-1])]
    else:
        raise ValueError("distances must be scalars, or vectors as long as the corresponding axis")

    def one_sided(f: Any, near: Any, far: Any) -> Any:
        first = (f[1:2] - f[:1]) / near
        return first if edge_order == 1 else first - near * ((f[2:3] - f[1:2]) / far - first) / (near + far)

    pieces = [one_sided(f, *ends[0]), inside, one_sided(f[::-1], *(-gap for gap in ends[1]))]
    return np.concatenate(pieces, dtype=f.dtype)


@implements(np.gradient)
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    f, edge_order = copied(f, inexact(f)), static(edge_order, "edge_order")
    axes, spacings = axes_of(axis, f.ndim), varargs or (1.0,)
    if len(spacings) == 1 and not shape_of(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order not in (1, 2):
        raise ValueError("'edge_order' must be 1 or 2")
    slopes = [np.moveaxis(_slopes(np.moveaxis(f, k, 0), h, edge_order), 0, k) for k, h in zip(axes, spacings)]
    slopes = [copied(slope, None, "C") for slope in slopes]
    return slopes[0] if len(axes) == 1 else tuple(slopes)


def strips(y: Any, x: Any, dx: Any, axis: Any) -> Any:
    y = as_array(y)
    if x is not None and len(shape_of(x)) == 1:
        dx = _diff(x)[(..., *[None] * (y.ndim - 1 - axis_of(axis, y.ndim)))]
    elif x is not None:
        dx = _diff(x, axis=axis)
    return dx * (cut(y, axis_of(axis, y.ndim), 1) + cut(y, axis_of(axis, y.ndim), 0, -1)) / 2.0


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    return np.sum(strips(y, x, dx, axis), axis)


@implements(np.unwrap)
def _unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * np.pi) -> Any:
    p = as_array(p)
    axis, dtype = axis_of(axis, p.ndim), promoted(p, period)
    jumps, half = _diff(p, axis=axis), period / 2 if dtype.kind == "f" else period // 2
    wrapped = (jumps + half) % period - half
    wrapped = np.where((wrapped == -half) & (jumps > 0) & (2 * half == period), half, wrapped)
    corrections = np.where(abs(jumps) < (period / 2 if discont is None else discont), 0, wrapped - jumps)
    return np.concatenate(
        [cut(p, axis, 0, 1), cut(p, axis, 1) + np.cumsum(corrections, axis)], axis, dtype=dtype
    )


def _correlation(a: Any, kernel: Any, mode: str) -> Any:
    """The products of a vector with a kernel that is no longer than it, at each shift."""
    if mode not in ("valid", "same", "full"):
        raise ValueError(f"mode must be one of 'valid', 'same', or 'full' (got {mode!r})")
    width, windows = kernel.length(), np.lib.stride_tricks.sliding_window_view
    before, after = {"valid": (0, 0), "same": (width // 2, (width - 1) // 2), "full": (width - 1,) * 2}[mode]

    def overhanging(a: Any, kernel: Any, count: int) -> Any:
        # Masked, since the padding's zeros would turn an infinite weight into NaN.
        padded = windows(np.concatenate([zeros((count,), a.dtype), a[: width - 1]]), width)
        shift, tap = grids(padded.shape)
        return np.sum(padded * kernel, 1, a.dtype, where=shift + tap >= count)

    pieces = [overhanging(a, kernel, before)] if before else []
    pieces.append(windows(a, width) @ kernel)
    pieces += [overhanging(a[::-1], kernel[::-1], after)[::-1]] if after else []
    return np.concatenate(pieces)


def _vectors(a: Any, v: Any) -> list[Any]:
    vectors = [copied(x, np.result_type(dtype_of(a), dtype_of(v))) for x in (a, v)]
    if any(x.ndim != 1 or not x.size for x in vectors):
        raise ValueError("both arguments must be vectors, and not empty")
    return vectors


@implements(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = _vectors(a, conjugated(v))
    return _correlation(a, v, mode) if a.size >= v.size else copied(_correlation(v, a, mode)[::-1])


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = _vectors(*np.atleast_1d(as_array(a), as_array(v)))
    return _correlation(a, v[::-1], mode) if a.size >= v.size else _correlation(v, a[::-1], mode)


def _horner(total: Any, x: Any, coefficients: Any) -> Any:
    """`total * x + c` for each row `c` in turn."""
    count = coefficients.length()
    if type(count) is int and count <= _UNROLLED:
        return functools.reduce(lambda total, coefficient: total * x + coefficient, coefficients, total)
    if not count:
        return cast(total, promoted(total, coefficients))
    total = total * x + coefficients[0]
    trace, rest = current(), value_of(coefficients[1:])

    def step(k: Value, carried: Value) -> list[Value]:
        return [value_of(wrap(carried) * x + wrap(trace.read(rest, Window.row(rest.type.shape), k)))]

    return wrap(trace.loop(rest.type.shape[0], [value_of(total)], step)[1])


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    x = as_array(x)
    return _horner(zeros(x.shape, x.dtype), x, as_array(p))


@implements("numpy.polynomial.polynomial.polyval")
def _ascending_polyval(x: Any, c: Any, tensor: Any = True) -> Any:
    c, x = np.atleast_1d(copied(c, inexact(c))), x if is_python_number(x) else as_array(x)
    if static(tensor, "tensor"):
        c = c[(..., *[None] * len(shape_of(x)))]
    return _horner(c[-1] + x * 0, x, c[:-1][::-1])


@variant(np.polyadd, combine=operator.add)
@variant(np.polysub, combine=operator.sub)
def _termwise(combine: Any, a1: Any, a2: Any) -> Any:
    both = np.atleast_1d(as_array(a1), as_array(a2))
    longest = larger(*(p.length() for p in both))
    return combine(*(np.pad(p, (longest - p.length(), 0)) for p in both))


@implements(np.polymul)
def _polymul(a1: Any, a2: Any) -> Any:
    """NumPy drops leading zeros, which a factor seldom has. See Note [Expected lengths]."""

    def trimmed(p: Any) -> Any:
        p = np.atleast_1d(as_array(p))
        if p.is_constant:
            return np.poly1d(p.constant()).coeffs
        if p.size > 1 and may_expect():
            expect(value_of(p[0] == 0))
        elif p.size > 1:
            return p[integer(np.argmax(np.append(p[:-1] != 0, True))) :]
        return p if p.size else zeros((1,), p.dtype)

    return np.convolve(trimmed(a1), trimmed(a2))


@implements(np.polyder)
def _polyder(p: Any, m: Any = 1) -> Any:
    p, m = as_array(p), int(static(m, "the order of a derivative"))
    if m < 0:
        raise ValueError("Order of derivative must be positive (see polyint)")
    for _ in range(m):
        p = p[:-1] * arange(p.length())[:0:-1]
    return p


@implements(np.polyint)
def _polyint(p: Any, m: Any = 1, k: Any = None) -> Any:
    p, m = as_array(p), int(static(m, "the order of an integral"))
    constants = np.ravel(copied(0 if k is None else k))
    if m < 0 or 1 != len(constants) < m:
        raise ValueError("the order must not be negative, and k must be a scalar or have an entry for each")
    for order in range(m):
        p = np.append(p / (arange(p.length())[::-1] + 1), constants[order % len(constants)])
    return p


@implements(np.polyfit)
def _polyfit(x: Any, y: Any, deg: Any, rcond: Any = None, full: Any = False, w: Any = None) -> Any:
    only("numpy.polyfit", "full", full, False)
    x, y, deg = as_array(x) + 0.0, as_array(y) + 0.0, int(static(deg, "the degree"))
    if deg < 0:
        raise ValueError("expected deg >= 0")
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or y.length() != x.size:
        raise TypeError("x must be a vector that is not empty, and y a vector or matrix of its length")
    powers = np.vander(x, deg + 1)
    if w is not None:
        if shape_of(w) != x.shape:
            raise TypeError("expected w and y to have the same length")
        powers, y = powers * as_array(w)[:, None], (y.T * as_array(w)).T
    # Columns of one length make the problem better conditioned.
    lengths = np.sqrt(np.sum(powers * powers, axis=0))
    rcond = x.size * float(np.finfo(x.dtype).eps) if rcond is None else rcond
    return (np.linalg.lstsq(powers / lengths, y, rcond)[0].T / lengths).T

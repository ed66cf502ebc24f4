"""np.fft, and the functions of scipy.fft that mirror it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....base.types import FLOAT32, FLOAT64, DType, complex_dtype, is_static, most, real_dtype
from ....ir.complex.ops import FromPairs, paired
from ....ir.fourier import Fourier
from ...core.operands import as_array, axis_of, static_shape, value_of
from ...core.registry import implements
from ...core.sizes import Size, extent, integer, larger, require, sizes_in
from ...core.trace import current
from ...core.traced import wrap
from ..common import cast, variant
from .complex import is_complex
from .creation import arange, zeros

_SHARE = 1 << 13  # entries in a group of rows that is worth a thread, and a plan of its own


def precision(x: Any) -> DType:
    return FLOAT32 if real_dtype(x.dtype) == FLOAT32 else FLOAT64


def along(axis: int, key: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, key)


def resized(x: Any, size: Size, axis: int) -> Any:
    """Cut short, or padded with zeros."""
    if extent(size) == x.extents[axis]:
        return x
    missing = larger(size - x.shape[axis], 0)
    padding = zeros((*x.shape[:axis], missing, *x.shape[axis + 1 :]), x.dtype)
    return np.concatenate([x[along(axis, slice(size))], padding], axis)[along(axis, slice(size))]


def transformed(x: Any, axis: int, inverse: bool, real_size: int | None = None) -> Any:
    """The transform along an axis, with no factor in front."""
    trace, shape = current(), x.extents
    before, n, after = trace.size_of(shape[:axis]), shape[axis], trace.size_of(shape[axis + 1 :])
    value, lines = paired(trace, x.read()), before if after == 1 else after
    wanted = math.prod(map(most, shape)) // _SHARE if after == 1 or before == 1 else 1
    groups = max(k for k in range(1, 9) if k == 1 or (k <= wanted and type(lines) is int and not lines % k))
    width, pair = lines // groups if groups > 1 else lines, value.type.shape[len(shape) :]
    op = Fourier(inverse, int(after == 1), real_size)
    if after == 1:
        result = trace.one(op, trace.reshape(value, (groups, width, n, *pair)))
    else:  # groups of columns are copied apart, which also spares the cache their long strides
        columns = trace.reshape(value, (before, n, groups, width, *pair))
        result = trace.one(op, trace.transpose(columns, [0, 2, 1, *range(3, columns.type.rank)]))
        result = trace.transpose(result, [0, 2, 1, *range(3, result.type.rank)])
    size, pair = result.type.shape[1 + op.axis], result.type.shape[4 - op.axis :]
    result = trace.reshape(result, (*shape[:axis], size, *shape[axis + 1 :], *pair))
    return wrap(trace.one(FromPairs(), result) if pair else result)


def _real_to_half(x: Any, axis: int) -> Any:
    n = x.shape[axis]
    if is_static(x.extents[axis:][:1]):
        return transformed(x, axis, False, n)
    return transformed(cast(x, complex_dtype(x.dtype)), axis, False)[along(axis, slice(n // 2 + 1))]


def _half_to_real(half: Any, axis: int, n: Size) -> Any:
    if type(n) is int and is_static(half.extents[axis:][:1]):
        return transformed(half, axis, True, n)
    mirrored = np.conjugate(half[along(axis, slice(1, (n + 1) // 2))][along(axis, slice(None, None, -1))])
    return transformed(np.concatenate([half, mirrored], axis), axis, True).real.copy()


def scaled(y: Any, count: Size, norm: Any, inverse: bool) -> Any:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    if norm != "ortho" and inverse == (norm == "forward"):
        return y
    factor = 1 / (np.sqrt if norm == "ortho" else np.positive)(cast(count, real_dtype(y.dtype)))
    pairs = wrap(paired(current(), value_of(y))) * factor
    return wrap(current().one(FromPairs(), value_of(pairs))) if is_complex(y) else pairs


def _fft(kind: str, inverse: bool, a: Any, sizes: Sequence[Any], axes: Sequence[int], norm: Any) -> Any:
    """`kind` is "c", "r" for a real signal, or "h" for a real spectrum."""
    x, halves = as_array(a), kind != "c"
    to_real = halves and inverse == (kind == "r")
    if halves and not axes:
        raise ValueError("at least 1 axis must be transformed")
    if halves and not to_real and is_complex(x):
        raise TypeError("the input of this transform must be real")
    if not axes:
        return x
    x = as_array(cast(x, precision(x) if halves and not to_real else complex_dtype(precision(x))))
    x = np.conjugate(x) if kind == "h" and to_real else x
    steps, count, shape = list(enumerate(zip(sizes, axes))), 1, x.shape
    for k, (n, axis) in steps if to_real else steps[::-1]:
        is_halved = halves and k == len(axes) - 1
        if n is None:
            n = 2 * (shape[axis] - 1) if is_halved and to_real else shape[axis]
        require(n > 0, ValueError, "Invalid number of FFT data points ({}) specified.", n)
        count *= n
        if is_halved and to_real:
            x = _half_to_real(resized(x, n // 2 + 1, axis), axis, n)
        elif is_halved:
            x = _real_to_half(resized(x, n, axis), axis)
        else:
            x = transformed(resized(x, n, axis), axis, to_real if halves else inverse)
    x = scaled(x, count, norm, inverse)
    return np.conjugate(x) if kind == "h" and not to_real else x


def sizes_and_axes(x: Any, s: Any, axes: Any) -> tuple[list[Any], list[int]]:
    """The `s` and `axes` of a transform in several dimensions. A size is None for the default."""
    sizes = None if s is None else list(sizes_in(s))
    chosen = range(-len(x.shape if sizes is None else sizes), 0) if axes is None else static_shape(axes)
    axes = [axis_of(axis, x.ndim) for axis in chosen]
    if sizes is not None and len(sizes) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    if sizes is None:
        return [None] * len(axes), axes
    return [x.shape[axis] if type(n) is int and n == -1 else n for n, axis in zip(sizes, axes)], axes


def distinct(sizes: list[Any], axes: list[int]) -> tuple[list[Any], list[int]]:
    """SciPy, unlike NumPy, transforms no axis twice."""
    if len(set(axes)) < len(axes):
        raise ValueError("all axes must be unique")
    return sizes, axes


def _register(prefix: str, kind: str, inverse: bool) -> None:
    @implements(getattr(np.fft, f"{prefix}fft"))
    def one(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
        return _fft(
            kind, inverse, a, [n if n is None else integer(n)], [axis_of(axis, as_array(a).ndim)], norm
        )

    @implements(f"scipy.fft.{prefix}fft")
    def scipy_one(
        x: Any, n: Any = None, axis: Any = -1, norm: Any = None, overwrite_x: Any = False, workers: Any = None
    ) -> Any:
        return one(x, n, axis, norm)

    def several(suffix: str, default: Any) -> None:
        def numpy_many(a: Any, s: Any = None, axes: Any = default, norm: Any = None) -> Any:
            return _fft(kind, inverse, a, *sizes_and_axes(as_array(a), s, axes), norm)

        @implements(f"scipy.fft.{prefix}fft{suffix}")
        def scipy_many(
            x: Any,
            s: Any = None,
            axes: Any = default,
            norm: Any = None,
            overwrite_x: Any = False,
            workers: Any = None,
        ) -> Any:
            sizes, axes = distinct(*sizes_and_axes(x := as_array(x), s, axes))
            if s is None and axes and kind != "c" and inverse == (kind == "r"):
                sizes[-1] = larger(2 * ((n := x.shape[axes[-1]]) - 1), n)  # NumPy would raise for 1
            return _fft(kind, inverse, x, sizes, axes, norm)

        if kind != "h":
            implements(getattr(np.fft, f"{prefix}fft{suffix}"))(numpy_many)

    several("2", (-2, -1))
    several("n", None)


for _kind in "crh":
    _register(_kind.strip("c"), _kind, False)
    _register(f"i{_kind.strip('c')}", _kind, True)


@variant(np.fft.fftshift, "scipy.fft.fftshift", sign=1)
@variant(np.fft.ifftshift, "scipy.fft.ifftshift", sign=-1)
def _shift(sign: int, x: Any, axes: Any = None) -> Any:
    x = as_array(x)
    axes = tuple(range(x.ndim)) if axes is None else static_shape(axes)
    return np.roll(x, [sign * (x.shape[axis] // 2) for axis in axes], axes)


@variant(np.fft.fftfreq, "scipy.fft.fftfreq", halved=False)
@variant(np.fft.rfftfreq, "scipy.fft.rfftfreq", halved=True)
def _frequencies(halved: bool, n: Any, d: Any = 1.0) -> Any:
    n = integer(n)
    k = arange(n // 2 + 1 if halved else n)
    return (k if halved else np.where(k < (n + 1) // 2, k, k - n)) * (1.0 / (n * d))

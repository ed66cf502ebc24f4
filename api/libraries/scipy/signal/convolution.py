"""Convolutions, by sums of products or by Fourier transforms."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import fft, ndimage, signal

from ....base.types import is_static
from ....tracing.core.operands import axes_of, axis_of, extents_of, static
from ....tracing.core.ports import ports
from ....tracing.libraries.common import static_int
from ..stencils import correlated, extended

_BOUNDARIES = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}
_BOUNDARIES |= {"symm": "symmetric", "symmetric": "symmetric"}
# When `correlate2d` swaps its inputs to put the larger first, it conjugates the wrong one.
_CONJUGATES = bool(signal.correlate2d([[1j]], [[1, 1]], "valid")[0, 0] != 1j)


def _operands(in1: Any, in2: Any, mode: Any) -> tuple[Any, Any]:
    x, kernel = np.asarray(in1), np.asarray(in2)
    if x.ndim != kernel.ndim:
        raise ValueError("in1 and in2 should have the same dimensionality")
    if mode not in ("full", "same", "valid"):
        raise ValueError("the mode must be 'valid', 'same' or 'full'")
    return x, kernel


def _covers(x: Any, kernel: Any, axes: Any) -> Any:
    return all(x.shape[axis] >= kernel.shape[axis] for axis in axes)


def _larger_first(x: Any, kernel: Any, axes: Any) -> tuple[Any, Any]:
    if _covers(x, kernel, axes):
        return x, kernel
    if not _covers(kernel, x, axes):
        raise ValueError("for 'valid' mode, one must be at least as large as the other in every dimension")
    return kernel, x


def _direct(x: Any, kernel: Any, mode: str, padding: str = "constant", fill: Any = 0, late: int = 0) -> Any:
    """An even kernel has two centres. With `late`, the mode "same" takes the second."""
    dtype, axes = np.result_type(x, kernel), range(x.ndim)
    if mode == "valid":
        x, kernel = _larger_first(x, kernel, axes)
    x = x.astype(dtype)
    for axis in axes if mode != "valid" else ():
        reach = kernel.shape[axis] - 1
        after = reach if mode == "full" else (reach + late) // 2
        x = extended(x, axis, reach if mode == "full" else reach - after, after, padding, fill)
    return correlated(x, np.flip(kernel).astype(dtype), axes)


def _centre(x: Any, shape: Any) -> Any:
    starts = [(x.shape[k] - shape[k]) // 2 for k in range(x.ndim)]
    return x[tuple([slice(starts[k], starts[k] + shape[k]) for k in range(x.ndim)])].copy()


@ports(signal.fftconvolve, signal.oaconvolve)
def _fftconvolve(in1: Any, in2: Any, mode: Any = "full", axes: Any = None) -> Any:
    x, kernel = _operands(in1, in2, mode)
    if not x.ndim:
        return x * kernel
    ours, theirs = static((x.shape, kernel.shape), "the size of a convolution by FFT")
    if 0 in ours or 0 in theirs:
        return np.array([])
    if not (axes := axes_of(axes, x.ndim)):
        raise ValueError("when provided, axes cannot be empty")
    axes = [axis for axis in sorted(axes) if ours[axis] != 1 and theirs[axis] != 1]  # the rest broadcast
    shape = [ours[k] + theirs[k] - 1 if k in axes else max(ours[k], theirs[k]) for k in range(x.ndim)]
    if axes:
        is_real = not np.iscomplexobj(x) and not np.iscomplexobj(kernel)
        sizes = [fft.next_fast_len(shape[axis], is_real) for axis in axes]
        forward, back = (fft.rfftn, fft.irfftn) if is_real else (fft.fftn, fft.ifftn)
        full = back(forward(x, sizes, axes) * forward(kernel, sizes, axes), sizes, axes)
        full = full[tuple([slice(n) for n in shape])]
    else:
        full = x * kernel
    if mode == "valid":
        _larger_first(x, kernel, axes)
        shape = [abs(ours[k] - theirs[k]) + 1 if k in axes else shape[k] for k in range(x.ndim)]
    return _centre(full, ours if mode == "same" else shape)


@ports(signal.convolve)
def _convolve(in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> Any:
    x, kernel = _operands(in1, in2, mode)
    if not x.ndim:
        return x * kernel
    if method == "auto":
        method = _faster_method(x, kernel, mode)
    if method == "fft":
        dtype, result = np.result_type(x, kernel), _fftconvolve(x, kernel, mode)
        return (np.rint(result) if dtype.kind in "iu" else result).astype(dtype)
    if method != "direct":
        raise ValueError("the method must be 'auto', 'direct' or 'fft'")
    if x.ndim == 1:
        start = (len(kernel) - 1) // 2
        return (
            np.convolve(x, kernel)[start : start + len(x)] if mode == "same" else np.convolve(x, kernel, mode)
        )
    return _direct(kernel, x, mode) if mode == "full" and kernel.size > x.size else _direct(x, kernel, mode)


def _faster_method(x: Any, kernel: Any, mode: str) -> Any:
    """SciPy's own choice, since a NaN spreads further through an FFT. Only sums are sure to suit integers."""
    if np.result_type(x, kernel).kind in "biu" or not is_static(extents_of(x) + extents_of(kernel)):
        return "direct"
    return signal.choose_conv_method(np.empty(x.shape), np.empty(kernel.shape), mode)


@ports(signal.correlate)
def _correlate(in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> Any:
    return _convolve(in1, np.flip(np.asarray(in2)).conj(), mode, method)


def _planar(in1: Any, in2: Any, mode: Any, boundary: Any, fillvalue: Any, late: int) -> Any:
    x, kernel = _operands(in1, in2, mode)
    if x.ndim != 2 or boundary not in _BOUNDARIES or np.size(fillvalue) != 1:
        raise ValueError(
            "this needs two 2-D arrays, the boundary 'fill', 'wrap' or 'symm', and one fillvalue"
        )
    if boundary in ("fill", "pad") and np.iscomplexobj(fillvalue) and np.result_type(x, kernel).kind != "c":
        raise ValueError("could not cast `fillvalue` directly to the output type")
    return _direct(x, kernel, mode, _BOUNDARIES[boundary], np.reshape(fillvalue, ()), late)


@ports(signal.convolve2d)
def _convolve2d(in1: Any, in2: Any, mode: Any = "full", boundary: Any = "fill", fillvalue: Any = 0) -> Any:
    return _planar(in1, in2, mode, boundary, fillvalue, late=0)


@ports(signal.correlate2d)
def _correlate2d(in1: Any, in2: Any, mode: Any = "full", boundary: Any = "fill", fillvalue: Any = 0) -> Any:
    x, kernel = np.asarray(in1), np.flip(np.asarray(in2)).conj()
    result = _planar(x, kernel, mode, boundary, fillvalue, late=1)
    return result.conj() if _CONJUGATES and mode == "valid" and kernel.size > x.size else result


@ports(signal.savgol_filter)
def _savgol_filter(
    x: Any,
    window_length: Any,
    polyorder: Any,
    deriv: Any = 0,
    delta: Any = 1.0,
    axis: Any = -1,
    mode: Any = "interp",
    cval: Any = 0.0,
) -> Any:
    if mode not in ("mirror", "constant", "nearest", "interp", "wrap"):
        raise ValueError("mode must be 'mirror', 'constant', 'nearest', 'wrap' or 'interp'")
    width, degree, deriv = [static_int(n, "a window or an order") for n in (window_length, polyorder, deriv)]
    x = np.asarray(x)
    x, axis = x if x.dtype.kind == "f" else x.astype(float), axis_of(axis, x.ndim)
    weights = signal.savgol_coeffs(width, degree, deriv) / delta**deriv
    y = ndimage.convolve1d(x, weights, axis, mode="constant" if mode == "interp" else mode, cval=cval)
    if mode == "interp":
        if width > x.shape[axis]:
            raise ValueError("in the mode 'interp', window_length must not exceed the size of x")
        # Near an end, the result is the polynomial that fits the outermost window.
        half, places = width // 2, np.linspace(-1, 1, width)
        powers = np.polynomial.polynomial.polyder(np.eye(degree + 1), deriv, 2 / max(width - 1, 1))
        values = np.vander(places, len(powers), increasing=True) @ powers / delta**deriv
        fit = np.linalg.pinv(np.vander(places, degree + 1, increasing=True))
        lines, smoothed, n = np.moveaxis(x, axis, -1), np.moveaxis(y, axis, -1), x.shape[axis]
        smoothed[..., :half] = lines[..., :width] @ fit.T @ values[:half].T
        smoothed[..., n - half :] = lines[..., n - width :] @ fit.T @ values[width - half :].T
    return y

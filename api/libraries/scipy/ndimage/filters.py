"""Linear filters. As in SciPy, each pass works in double precision and rounds to the dtype of the output."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from ....custom import Custom
from ....stopping import stop_gradient
from ....tracing.core.operands import axis_of, static
from ....tracing.core.ports import ports
from ....tracing.libraries.common import cut, static_int
from ..stencils import correlated, extended, in_double
from .arguments import chosen_axes, delivered, output_dtype, padding_of, per_axis


def _truncated(function: Any, input: Any, kernel: Any, output: Any, **options: Any) -> Any:
    """SciPy truncates an integer result, so the last bit of a sum can change it by 1. So SciPy is called."""
    dtype = output_dtype(output, input)
    call = Custom(function, result_like=lambda input, *args, **kwargs: np.zeros(input.shape, dtype))
    return delivered(call(*stop_gradient((input, kernel)), output=dtype, **options), output, dtype)


def _surrounded(x: Any, axis: int, width: Any, origin: Any, mode: Any, cval: Any) -> Any:
    """With all that a window of this width reads beyond the ends."""
    before = width // 2 + origin
    if not 0 <= before < width:
        raise ValueError("invalid origin: it must lie within the filter")
    return extended(in_double(x), axis, before, width - 1 - before, padding_of(mode), cval)


def _reversed_origin(origin: Any, width: int) -> Any:
    return width % 2 - 1 - origin


@ports(ndimage.correlate1d)
def _correlate1d(
    input: Any,
    weights: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    input, weights, origin = np.asarray(input), in_double(weights), static_int(origin, "`origin`")
    axis, dtype = axis_of(axis, input.ndim), output_dtype(output, input, weights.dtype.kind == "c")
    if weights.ndim != 1 or not weights.size:
        raise RuntimeError("no filter weights given")
    if dtype.kind in "biu":
        options = {"axis": axis, "mode": mode, "cval": cval, "origin": origin}
        return _truncated(ndimage.correlate1d, input, weights, output, **options)
    padded = _surrounded(input, axis, len(weights), origin, mode, cval)
    return delivered(correlated(padded, weights.conj(), [axis]), output, dtype)


@ports(ndimage.convolve1d)
def _convolve1d(
    input: Any,
    weights: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    weights = in_double(weights)[::-1].conj()
    return _correlate1d(input, weights, axis, output, mode, cval, _reversed_origin(origin, len(weights)))


def _weighted(input: Any, weights: Any, axes: Any) -> tuple[Any, Any, list[int]]:
    input, weights = np.asarray(input), in_double(weights)
    axes = chosen_axes(axes, input.ndim)
    if weights.ndim != len(axes) or not weights.size:
        raise RuntimeError("the weights need one axis for each that is filtered")
    return input, weights, axes


def _origins(origin: Any, axes: list[int], rank: int) -> list[int]:
    """SciPy pairs the weights with the sorted `axes`, and the origins too if no axis is left out."""
    origins = per_axis(static(origin, "`origin`"), len(axes))
    return origins if len(axes) == rank else [origins[axes.index(axis)] for axis in sorted(axes)]


@ports(ndimage.correlate)
def _correlate(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    input, weights, axes = _weighted(input, weights, axes)
    dtype = output_dtype(output, input, weights.dtype.kind == "c")
    origins, axes = _origins(origin, axes, input.ndim), sorted(axes)
    if dtype.kind in "biu":
        options = {"mode": mode, "cval": cval, "origin": origins, "axes": axes}
        return _truncated(ndimage.correlate, input, weights, output, **options)
    for k in range(len(axes)):
        input = _surrounded(input, axes[k], weights.shape[k], origins[k], mode, cval)
    counts = abs(weights) > np.finfo(float).eps
    if np.all(counts):
        result = correlated(input, weights.conj(), axes)
    else:  # SciPy skips the other weights, so they spread no NaN. They still have a slope.
        weights = np.where(counts, weights, np.nan_to_num(weights - stop_gradient(weights)))
        windows = sliding_window_view(input, weights.shape, tuple(axes))
        terms = np.where(counts | np.isfinite(windows), windows, 0) * weights.conj()
        result = np.sum(terms, tuple(range(input.ndim, terms.ndim)))
    return delivered(result, output, dtype)


@ports(ndimage.convolve)
def _convolve(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    input, weights, axes = _weighted(input, weights, axes)
    origin = [_reversed_origin(*pair) for pair in zip(_origins(origin, axes, input.ndim), weights.shape)]
    return _correlate(input, np.flip(weights).conj(), output, mode, cval, origin, axes=sorted(axes))


def _gaussian(sigma: Any, order: int, radius: Any) -> Any:
    """Weights that give a derivative of the smoothed signal: a Hermite polynomial times the bell."""
    u = (np.arange(2 * radius + 1) - radius) / sigma
    bell, lower, hermite = np.exp(-0.5 * u * u), 0.0, 1.0
    for k in range(order):
        lower, hermite = hermite, u * hermite - k * lower
    return bell * hermite / (np.sum(bell) * sigma**order)


@ports(ndimage.gaussian_filter1d)
def _gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: Any = -1,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Any:
    input, order = np.asarray(input), static_int(order, "`order`")
    axis, dtype = axis_of(axis, input.ndim), output_dtype(output, input)
    if dtype.kind in "biu":
        options = {"axis": axis, "order": order, "mode": mode, "cval": cval, "truncate": truncate}
        return _truncated(ndimage.gaussian_filter1d, input, sigma, output, radius=radius, **options)
    radius = int(truncate * float(sigma) + 0.5) if radius is None else radius
    if order < 0 or not isinstance(radius, int | np.integer) or radius < 0:
        raise ValueError("the order and the radius must be integers, and not negative")
    padded = extended(in_double(input), axis, radius, radius, padding_of(mode), cval)
    return delivered(correlated(padded, _gaussian(float(sigma), order, radius), [axis]), output, dtype)


@ports(ndimage.gaussian_filter)
def _gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    x = np.asarray(input)
    dtype, axes = output_dtype(output, x), chosen_axes(axes, x.ndim)
    x = x.astype(np.promote_types(x.dtype, dtype))
    sigma, order, mode, radius = [per_axis(value, len(axes)) for value in (sigma, order, mode, radius)]
    for k in range(len(axes)):
        if sigma[k] > 1e-15:
            x = _gaussian_filter1d(
                x, sigma[k], axes[k], order[k], dtype, mode[k], cval, truncate, radius=radius[k]
            ).astype(x.dtype)
    return delivered(x, output, dtype)


@ports(ndimage.uniform_filter1d)
def _uniform_filter1d(
    input: Any,
    size: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    """A running sum, whose cost does not grow with the size."""
    input, size, origin = np.asarray(input), static_int(size, "`size`"), static_int(origin, "`origin`")
    axis, dtype = axis_of(axis, input.ndim), output_dtype(output, input)
    if size < 1:
        raise RuntimeError("incorrect filter size")
    if dtype.kind in "biu":
        options = {"axis": axis, "mode": mode, "cval": cval, "origin": origin}
        return _truncated(ndimage.uniform_filter1d, input, size, output, **options)
    x = _surrounded(input, axis, size, origin, mode, cval)
    steps = [np.sum(cut(x, axis, 0, size), axis, keepdims=True), cut(x, axis, size) - cut(x, axis, 0, -size)]
    return delivered(np.cumsum(np.concatenate(steps, axis), axis) / size, output, dtype)


@ports(ndimage.uniform_filter)
def _uniform_filter(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    x = np.asarray(input)
    dtype, axes = output_dtype(output, x), chosen_axes(axes, x.ndim)
    size, mode, origin = [per_axis(value, len(axes)) for value in (static(size, "`size`"), mode, origin)]
    for k in range(len(axes)):
        if size[k] > 1:
            x = _uniform_filter1d(x, int(size[k]), axes[k], dtype, mode[k], cval, origin[k])
    return delivered(x, output, dtype)


def _edges(centre: int, x: Any, axis: Any, output: Any, mode: Any, cval: Any) -> Any:
    axis, dtype, modes = axis_of(axis, x.ndim), output_dtype(output, x), per_axis(mode, x.ndim)
    x = _correlate1d(x, [-1, 0, 1], axis, dtype, modes[axis], cval)
    for other in range(x.ndim):
        if other != axis:
            x = _correlate1d(x, [1, centre, 1], other, dtype, modes[other], cval)
    return delivered(x, output, dtype)


@ports(ndimage.sobel)
def _sobel(input: Any, axis: Any = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0) -> Any:
    return _edges(2, np.asarray(input), axis, output, mode, cval)


@ports(ndimage.prewitt)
def _prewitt(input: Any, axis: Any = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0) -> Any:
    return _edges(1, np.asarray(input), axis, output, mode, cval)


def _over_axes(term: Callable[..., Any], x: Any, output: Any, mode: Any, axes: Any, is_norm: bool) -> Any:
    """The sum or the norm of `term(x, axis, dtype, mode)`."""
    dtype, axes = output_dtype(output, x), chosen_axes(axes, x.ndim)
    terms = [term(x, axis, dtype, own) for axis, own in zip(axes, per_axis(mode, len(axes)))]
    if not terms:
        return delivered(x, output, dtype)
    if is_norm and dtype.kind == "f":  # its slope is 0 where the image is flat, and that of sqrt is NaN
        return delivered(np.linalg.norm(np.stack(terms), axis=0), output, dtype)
    total = np.sum(np.square(terms) if is_norm else terms, 0, dtype)
    return delivered(np.sqrt(total.astype(np.result_type(dtype, float))) if is_norm else total, output, dtype)


@ports(ndimage.laplace)
def _laplace(
    input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None
) -> Any:
    def term(x: Any, axis: int, dtype: Any, mode: Any) -> Any:
        return _correlate1d(x, [1, -2, 1], axis, dtype, mode, cval)

    return _over_axes(term, np.asarray(input), output, mode, axes, is_norm=False)


def _gaussian_derivative(order: int, sigma: Any, cval: Any, truncate: Any, radius: Any) -> Callable[..., Any]:
    def term(x: Any, axis: int, dtype: Any, mode: Any) -> Any:
        orders = [order * (k == axis) for k in range(x.ndim)]
        return _gaussian_filter(x, sigma, orders, dtype, mode, cval, truncate, radius=radius)

    return term


@ports(ndimage.gaussian_laplace)
def _gaussian_laplace(
    input: Any,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    truncate: Any = 4.0,
    radius: Any = None,
) -> Any:
    x = np.asarray(input)
    axes = chosen_axes(axes, x.ndim)
    sigma = per_axis(sigma, len(axes))
    if len(axes) < x.ndim:
        sigma = [sigma[axes.index(k)] if k in axes else 0 for k in range(x.ndim)]
    return _over_axes(_gaussian_derivative(2, sigma, cval, truncate, radius), x, output, mode, axes, False)


@ports(ndimage.gaussian_gradient_magnitude)
def _gaussian_gradient_magnitude(
    input: Any,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    truncate: Any = 4.0,
    radius: Any = None,
) -> Any:
    term = _gaussian_derivative(1, sigma, cval, truncate, radius)
    return _over_axes(term, np.asarray(input), output, mode, axes, is_norm=True)

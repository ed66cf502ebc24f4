"""Reading an image between its pixels.

The image is a sum of shifted B-splines. A recursive filter finds their coefficients, and each point then
reads `order + 1` of those along each axis.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import ndimage

from ....tracing.core.operands import axis_of, static
from ....tracing.core.ports import ports
from ....tracing.libraries.common import static_int
from ..stencils import folded, in_double, tensor_sum, trailing
from .arguments import delivered, output_dtype, padding_of, per_axis

_UNFOLDED = ("nearest", "grid-constant")  # the modes in which the spline runs on beyond the image
_MARGIN = 12  # these have no exact prefilter, so SciPy pads the image by this much


def _pieces(order: int) -> Any:
    """Row j has the coefficient of `t ** j` in the weight of each tap, where `t` runs over a cell."""
    table = np.zeros((order + 1, order + 1))
    for j, tap in np.ndindex(table.shape):
        reach = order - tap
        terms = ((-1) ** i * math.comb(order + 1, i) * (reach - i) ** (order - j) for i in range(reach + 1))
        table[j, tap] = math.comb(order, j) * sum(terms) / math.factorial(order)
    return table


_PIECES = tuple(_pieces(order) for order in range(6))
_POLES = tuple(  # of the filter that undoes the B-spline's samples at the integers
    tuple(float(z) for z in np.roots(np.polyval(table[::-1], 0.5 * (1 - order % 2))) if -1 < z < -1e-9)
    for order, table in enumerate(_PIECES)
)
# SciPy's first sum over a reflected line reads an entry that it has overwritten. It shows in short lines.
_REREADS = bool(abs(ndimage.spline_filter1d(np.ones(2), mode="reflect")[0] - 1) > 1e-9)


def _order(order: Any, least: int = 0) -> int:
    order = static_int(order, "`order`")
    if not least <= order <= 5:
        raise RuntimeError("spline order not supported")
    return int(order)


def _causal_start(c: Any, z: float, padding: str) -> Any:
    """The sum of `z ** i * c[-i]` over the endless extension of `c`."""
    n = len(c)
    steps = np.arange(n)
    powers = np.where(steps < 64, z ** np.minimum(steps, 64), 0)  # the rest would only be slow subnormals
    if padding == "wrap":
        return np.tensordot(np.roll(powers[::-1], 1), c, 1) / (1 - z**n)
    if padding == "reflect":
        back = np.where((steps > 0) & (steps < n - 1), powers[::-1], 0)
        return np.tensordot(powers + powers[-1] * back, c, 1) / (1 - powers[-1] ** 2)
    far, back = z * powers[-1], np.where(steps > 0, powers[::-1], 0)
    total = np.tensordot(np.where(steps < n - 1, powers, 0) + far * back, c, 1)
    total = total + powers[-1] * (c[-1] + far * (total if _REREADS else c[0]))
    return c[0] + total * z / (1 - far**2)


def _prefiltered(x: Any, axis: int, order: int, mode: Any) -> Any:
    n, padding = x.shape[axis], "symmetric" if padding_of(mode) in ("symmetric", "edge") else "reflect"
    padding = "wrap" if mode == "grid-wrap" else padding
    if n < 2:
        return x
    c = np.moveaxis(in_double(x), axis, 0)
    for z in _POLES[order]:
        c = c * ((1 - z) * (1 - 1 / z))
        c[0] = _causal_start(c, z, padding)
        for i in range(1, n):
            c[i] += z * c[i - 1]
        if padding == "wrap":
            c[-1] = -z * _causal_start(c[::-1], z, padding)
        else:
            c[-1] = (c[-1] + z * c[-2]) * z / (z * z - 1) if padding == "reflect" else c[-1] * z / (z - 1)
        for i in range(n - 2, -1, -1):
            c[i] = z * (c[i + 1] - c[i])
    return np.moveaxis(c, 0, axis)


@ports(ndimage.spline_filter1d)
def _spline_filter1d(
    input: Any, order: Any = 3, axis: Any = -1, output: Any = np.float64, mode: Any = "mirror"
) -> Any:
    x, order = np.asarray(input), _order(order)
    result = _prefiltered(x, axis_of(axis, x.ndim), order, mode) if order > 1 else x
    return delivered(result, output, output_dtype(output, x))


@ports(ndimage.spline_filter)
def _spline_filter(input: Any, order: Any = 3, output: Any = np.float64, mode: Any = "mirror") -> Any:
    x, order = np.asarray(input), _order(order, least=2)
    dtype = output_dtype(output, x)
    for axis in range(x.ndim):
        x = _prefiltered(x, axis, order, mode).astype(dtype)
    return delivered(x, output, dtype)


def _inside(x: Any, n: Any, order: int, mode: str) -> Any:
    """The coordinate that stands for `x`, no further than a spline's width from the image."""
    if mode == "constant" or mode in _UNFOLDED:
        reach = order // 2 + 1
        return np.where(x >= -reach, np.where(x <= n - 1 + reach, x, n - 1 + reach), -reach)
    if n == 1:
        return np.zeros_like(x)
    period = {"wrap": n - 1, "grid-wrap": n, "mirror": 2 * n - 2}.get(mode, 2 * n)
    within = x - period * np.floor(x / period)
    if mode == "wrap":  # the first and the last pixel share a place
        return np.where((within == 0) & (x != 0) & (x <= n - 1), within + period, within)
    if mode == "mirror":
        return np.where((within >= n) | ((x < 0) & (within > n - 1)), period - within, within)
    return within if mode == "grid-wrap" else np.where(within >= n, period - 1 - within, within)


class _Spline:
    """The interpolant of an image along some of its axes."""

    def __init__(self, image: Any, axes: Any, order: Any, mode: Any, cval: Any, prefilter: Any) -> None:
        self.order, self.mode, self.cval, self.margin = _order(order), mode, cval, 0
        self.padding, self.c = padding_of(mode), in_double(image)
        if not image.ndim:
            raise RuntimeError("input and output rank must be > 0")
        if self.order > 1 and static(prefilter, "`prefilter`"):
            if mode in _UNFOLDED:
                self.margin = _MARGIN
                widths = [(_MARGIN * (k in axes),) * 2 for k in range(image.ndim)]
                fill = {} if mode == "nearest" else {"constant_values": cval}
                self.c = in_double(np.pad(image, widths, self.padding, **fill))  # type: ignore[call-overload]
            for axis in axes:
                self.c = ndimage.spline_filter1d(self.c, self.order, axis, self.c.dtype, mode)

    def taps(self, x: Any, axis: int) -> tuple[Any, Any, Any, Any]:
        """Their indices and weights, which of them lie in the image, and which points are not just `cval`."""
        n, order, mode, x = self.c.shape[axis], self.order, self.mode, x + self.margin
        is_finite = np.isfinite(x)
        is_read = (x >= 0) & (x <= n - 1) if mode == "constant" else is_finite
        x = _inside(np.where(is_finite, x, -n), n, order, mode) + 0.5 * (1 - order % 2)
        cell = np.floor(x)
        within = x - cell
        if mode in _UNFOLDED:
            is_read, within = True, np.where(is_finite, within, np.nan)
        index = cell.astype(int) + trailing(np.arange(order + 1) - order // 2, x.ndim)
        table = trailing(_PIECES[order], x.ndim)
        weights = np.broadcast_to(table[order], index.shape)
        for j in reversed(range(order)):
            weights = weights * within + table[j]
        padding = "reflect" if mode in ("constant", "wrap") else self.padding
        return folded(index, n, padding, n > order + 3), weights, (index >= 0) & (index < n), is_read

    def at(self, points: Any) -> Any:
        """`points` has the coordinates for each leading axis."""
        indices, weights, kept, are_read = zip(*[self.taps(points[k], k) for k in range(len(points))])
        values = tensor_sum(self.c, indices, weights, self.mode == "grid-constant" and kept, self.cval)
        for is_read in are_read:
            values = np.where(trailing(is_read, self.c.ndim - len(points)), values, self.cval)
        return values

    def on_grid(self, lines: Any) -> Any:
        """One axis at a time, which takes a sum of tap counts and not their product."""
        values, masks = self.c, []
        for axis in range(values.ndim):
            index, weights, kept, is_read = self.taps(lines[axis], axis)
            masks.append(trailing(is_read, values.ndim - 1 - axis))
            kept = self.mode == "grid-constant" and [kept]
            values = tensor_sum(np.moveaxis(values, axis, 0), [index], [weights], kept, self.cval)
            values = np.moveaxis(values, 0, axis)
        for is_read in masks:
            values = np.where(is_read, values, self.cval)
        return values


def _rounded(values: Any, output: Any, image: Any) -> Any:
    dtype = output_dtype(output, image)
    if dtype.kind in "iu":
        values = np.clip(
            np.trunc(values + np.copysign(0.5, values)), np.iinfo(dtype).min, np.iinfo(dtype).max
        )
    return delivered(np.trunc(values) if dtype.kind == "b" else values, output, dtype)


@ports(ndimage.map_coordinates)
def _map_coordinates(
    input: Any,
    coordinates: Any,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Any:
    image, points = np.asarray(input), in_double(coordinates)
    if points.dtype.kind == "c":
        raise TypeError("Complex type not supported")
    if points.ndim < 2 or len(points) != image.ndim:
        raise RuntimeError("invalid shape for coordinate array")
    return _rounded(_Spline(image, range(image.ndim), order, mode, cval, prefilter).at(points), output, image)


def _affine_points(matrix: Any, offset: Any, shape: Any) -> list[Any]:
    """Added up in SciPy's order, since the last bit decides whether a point on the border is inside."""
    lines = [trailing(np.arange(shape[k]), len(shape) - 1 - k) for k in range(len(shape))]
    points = []
    for row in range(len(matrix)):
        total = offset[row]
        for k in range(len(shape)):
            total = total + lines[k] * matrix[row, k]
        points.append(total)
    return points


@ports(ndimage.affine_transform)
def _affine_transform(
    input: Any,
    matrix: Any,
    offset: Any = 0.0,
    output_shape: Any = None,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Any:
    image, matrix = np.asarray(input), np.asarray(matrix, float)
    rank, like = image.ndim, output if isinstance(output, np.ndarray) else image
    shape = like.shape if output_shape is None else tuple(output_shape)
    if matrix.shape in ((rank, rank + 1), (rank + 1, rank + 1)):
        if np.any(matrix[rank:] != np.eye(rank + 1)[rank]):
            raise ValueError("the bottom row of a homogeneous transformation must be 0, ..., 0, 1")
        matrix, offset = matrix[:rank, :rank], matrix[:rank, rank]
    if matrix.shape not in ((rank,), (rank, len(shape))):
        raise RuntimeError("affine matrix has the wrong shape")
    spline, offset = _Spline(image, range(rank), order, mode, cval, prefilter), per_axis(offset, rank)
    if matrix.ndim == 2:
        return _rounded(spline.at(_affine_points(matrix, offset, shape)), output, image)
    lines = [(np.arange(shape[k]) + offset[k] / matrix[k]) * matrix[k] for k in range(rank)]
    return _rounded(spline.on_grid(lines), output, image)


@ports(ndimage.shift)
def _shift(
    input: Any,
    shift: Any,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Any:
    image = np.asarray(input)
    lines = [np.arange(n, dtype=float) - by for n, by in zip(image.shape, per_axis(shift, image.ndim))]
    spline = _Spline(image, range(image.ndim), order, mode, cval, prefilter)
    return _rounded(spline.on_grid(lines), output, image)


@ports(ndimage.zoom)
def _zoom(
    input: Any,
    zoom: Any,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
    *,
    grid_mode: Any = False,
) -> Any:
    image = np.asarray(input)
    factors = per_axis(static(zoom, "`zoom`, which sets the shape of the result,"), image.ndim)
    spline, lines = _Spline(image, range(image.ndim), order, mode, cval, prefilter), []
    if all(factor == 1 for factor in factors) and prefilter:
        return delivered(image, output, output_dtype(output, image))
    # With `grid_mode` the outer edges of the pixels are aligned, and otherwise their centres.
    half, gap = (0.5, 0) if static(grid_mode, "`grid_mode`") and image.dtype.kind != "c" else (0.0, 1)
    for n, factor in zip(image.shape, factors):
        m = round(float(n * factor))
        lines.append((np.arange(m) + half) * ((n - gap) / (m - gap) if m != gap else 1.0) - half)
    return _rounded(spline.on_grid(lines), output, image)


def _cosine_and_sine(degrees: Any) -> tuple[Any, Any]:
    """Exact at right angles, where whole rows of points lie on the border."""
    quarters = np.rint(degrees / 90)
    rest, turn = np.radians(degrees - 90 * quarters), quarters % 4
    c, s = np.cos(rest), np.sin(rest)
    c, s = np.where(turn % 2 == 1, -s, c), np.where(turn % 2 == 1, c, s)
    return np.where(turn < 2, c, -c), np.where(turn < 2, s, -s)


@ports(ndimage.rotate)
def _rotate(
    input: Any,
    angle: Any,
    axes: Any = (1, 0),
    reshape: Any = True,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Any:
    image = np.asarray(input)
    plane = sorted(axis_of(axis, image.ndim) for axis in static(axes, "`axes`"))
    if image.ndim < 2 or len(plane) != 2:
        raise ValueError("a rotation needs an array of at least two axes, and a pair of them")
    image = np.moveaxis(image, plane, (0, 1))
    (c, s), (height, width) = _cosine_and_sine(np.float64(angle)), image.shape[:2]
    rows, columns = height, width
    if static(reshape, "`reshape`"):
        rows = int(abs(c) * height + abs(s) * width + 0.5)
        columns = int(abs(s) * height + abs(c) * width + 0.5)
    y, x = (rows - 1) / 2, (columns - 1) / 2
    offset = [(height - 1) / 2 - (c * y + s * x), (width - 1) / 2 - (c * x - s * y)]
    points = _affine_points(np.array([[c, s], [-s, c]]), offset, (rows, columns))
    values = _Spline(image, (0, 1), order, mode, cval, prefilter).at(points)
    return _rounded(np.moveaxis(values, (0, 1), plane), output, image)

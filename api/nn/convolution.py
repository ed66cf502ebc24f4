"""Convolution and pooling, of signals (..., length, channels) and images (..., height, width, channels)."""

from __future__ import annotations

import itertools
import operator
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from ..base.types import Array
from ..values import require
from .layers import Initialiser, Params, affine_init, he_normal, require_features

Pair: TypeAlias = int | tuple[int, int]  # for both axes, or for the height and the width
Named: TypeAlias = Literal["valid", "same"]
Sizes: TypeAlias = tuple[int, ...]

_AXES = {
    1: "signals have the axes (..., length, channels)",
    2: "images have the axes (..., height, width, channels)",
}


def conv1d_init(
    key: Array,
    inputs: int,
    outputs: int,
    size: int,
    *,
    groups: int = 1,
    init: Initialiser = he_normal,
    dtype: DTypeLike = np.float32,
) -> Params:
    """For `conv1d` or its transpose: "weights" of shape (size, inputs / groups, outputs), and a "bias"."""
    return _init(key, inputs, outputs, _sizes(size, 1, "size"), groups, init, dtype)


def conv2d_init(
    key: Array,
    inputs: int,
    outputs: int,
    size: Pair,
    *,
    groups: int = 1,
    init: Initialiser = he_normal,
    dtype: DTypeLike = np.float32,
) -> Params:
    """For `conv2d` or its transpose: "weights" (height, width, inputs / groups, outputs), and a "bias"."""
    return _init(key, inputs, outputs, _sizes(size, 2, "size"), groups, init, dtype)


def conv1d(
    params: Params,
    x: Any,
    *,
    stride: int = 1,
    padding: Named | Literal["causal"] | int = "valid",
    dilation: int = 1,
    groups: int = 1,
) -> Any:
    """As `conv2d`, along one axis. With "causal" padding, no output depends on a later entry.

    >>> conv1d(conv1d_init(gf.random.key(0), 3, 16, size=3), np.ones((10, 8, 3)), dilation=2).shape
    (10, 4, 16)
    """
    return _convolved("conv1d", 1, params, x, stride, padding, dilation, groups)


def conv2d(
    params: Params,
    x: Any,
    *,
    stride: Pair = 1,
    padding: Named | Pair = "valid",
    dilation: Pair = 1,
    groups: int = 1,
) -> Any:
    """Slides the weights over the images, unflipped, and adds the bias.

    `padding` is the zeros on each side. "valid" is none, and "same" is what gives `ceil(extent / stride)`
    outputs, with the odd one at the end. `dilation` is the step within a window. With `groups`, the channels
    are cut into so many runs, and each run of outputs sees one run of inputs.

    >>> params = conv2d_init(gf.random.key(0), 3, 16, size=3)
    >>> conv2d(params, np.ones((10, 8, 8, 3)), stride=2, padding="same").shape
    (10, 4, 4, 16)
    """
    return _convolved("conv2d", 2, params, x, stride, padding, dilation, groups)


def conv1d_transpose(
    params: Params,
    x: Any,
    *,
    stride: int = 1,
    padding: Named | int = "valid",
    output_padding: int = 0,
    dilation: int = 1,
    groups: int = 1,
) -> Any:
    """As `conv2d_transpose`, along one axis."""
    return _spread("conv1d_transpose", 1, params, x, stride, padding, output_padding, dilation, groups)


def conv2d_transpose(
    params: Params,
    x: Any,
    *,
    stride: Pair = 1,
    padding: Named | Pair = "valid",
    output_padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Any:
    """Each entry adds its multiple of the weights to the output, `stride` apart from its neighbour's.

    `padding` is cut from each side, and `output_padding` added at the end. "same" gives `extent * stride`.

    >>> params = conv2d_init(gf.random.key(0), 16, 3, size=3)
    >>> conv2d_transpose(params, np.ones((10, 4, 4, 16)), stride=2, padding="same").shape
    (10, 8, 8, 3)
    """
    return _spread("conv2d_transpose", 2, params, x, stride, padding, output_padding, dilation, groups)


def max_pool(x: Any, size: Pair, *, stride: Pair | None = None) -> Any:
    """The largest entry of each whole window. The stride is the size unless it is given.

    >>> max_pool(np.arange(8.0).reshape(2, 4, 1), 2).ravel()
    array([5., 7.])
    """
    return np.max(_pools(x, size, stride), axis=(-3, -2))


def avg_pool(x: Any, size: Pair, *, stride: Pair | None = None) -> Any:
    """The mean of each whole window. The stride is the size unless it is given.

    >>> avg_pool(np.arange(8.0).reshape(2, 4, 1), 2).ravel()
    array([2.5, 4.5])
    """
    return np.mean(_pools(x, size, stride), axis=(-3, -2))


def _init(
    key: Array, inputs: int, outputs: int, size: Sizes, groups: int, init: Initialiser, dtype: DTypeLike
) -> Params:
    inputs, outputs, (groups,) = operator.index(inputs), operator.index(outputs), _sizes(groups, 1, "groups")
    require(
        inputs % groups == outputs % groups == 0,
        f"{groups} groups do not divide {inputs} and {outputs} channels",
    )
    return affine_init(key, (*size, inputs // groups, outputs), init, dtype)


def _convolved(
    name: str, rank: int, params: Params, x: Any, stride: Any, padding: Any, dilation: Any, groups: int
) -> Any:
    weights = _by_group(name, rank, params["weights"], x, groups)
    strides, steps = _sizes(stride, rank, "stride"), _sizes(dilation, rank, "dilation")
    spans = _spans(weights.shape[:rank], steps)
    if rank == 1 and padding == "causal":
        margins = [(spans[0] - 1, 0)]
    else:
        missing = [max(k - 1 - (n - 1) % step, 0) for n, k, step in zip(_extents(x, rank), spans, strides)]
        margins = _margins(padding, missing)
    if any(map(any, margins)):
        x = np.pad(x, [*[(0, 0)] * (x.ndim - rank - 1), *margins, (0, 0)])
    windows = _windows(x, spans, strides, steps)
    if weights.shape[-2] == 1:
        return np.tensordot(windows, weights[..., 0, :], axes=rank + 1) + params["bias"]
    windows, within = windows.reshape(*windows.shape[:-1], weights.shape[-2], weights.shape[-3]), "hw"[:rank]
    y = np.einsum(f"...{within}gi,{within}igo->...go", windows, weights)
    return y.reshape(*y.shape[:-2], params["weights"].shape[-1]) + params["bias"]


def _spread(
    name: str,
    rank: int,
    params: Params,
    x: Any,
    stride: Any,
    padding: Any,
    extra: Any,
    dilation: Any,
    groups: int,
) -> Any:
    weights = _by_group(name, rank, params["weights"], x, groups)
    strides, steps = _sizes(stride, rank, "stride"), _sizes(dilation, rank, "dilation")
    spans, extents = _spans(weights.shape[:rank], steps), _extents(x, rank)
    margins = _margins(padding, [max(k - step, 0) for k, step in zip(spans, strides)])
    spans = [max(k, step) if padding == "same" else k for k, step in zip(spans, strides)]
    extras = _sizes(extra, rank, "output_padding", least=0)
    whole = [(n - 1) * step + k + more for n, step, k, more in zip(extents, strides, spans, extras)]
    require(all(n > sum(cut) for n, cut in zip(whole, margins)), f"a padding of {padding} leaves no output")
    within, outputs = "hw"[:rank], params["weights"].shape[-1]
    grouped = x.reshape(*x.shape[:-1], weights.shape[-2], weights.shape[-3])
    parts = np.einsum(f"...gi,{within}igo->{within}...go", grouped, weights)
    parts = parts.reshape(*parts.shape[:-2], outputs)
    y: Any = np.zeros_like(parts, shape=(*x.shape[: -rank - 1], *whole, outputs))
    for tap in list(itertools.product(*map(range, weights.shape[:rank]))):
        starts = map(operator.mul, tap, steps)
        places = [slice(k, k + (n - 1) * step + 1, step) for k, n, step in zip(starts, extents, strides)]
        y[..., *places, :] += parts[tap]
    return y[..., *[slice(first, n - last) for n, (first, last) in zip(whole, margins)], :] + params["bias"]


def _by_group(name: str, rank: int, weights: Any, x: Any, groups: int) -> Any:
    """The weights with the axes (*window, input in the group, group, output in the group)."""
    require(
        weights.ndim == rank + 2, f"{name} needs weights of rank {rank + 2}, not of shape {weights.shape}"
    )
    (groups,), (*window, inputs, outputs) = _sizes(groups, 1, "groups"), weights.shape
    _extents(x, rank)
    require_features(name, x, inputs * groups)
    require(outputs % groups == 0, f"{groups} groups do not divide {outputs} output channels")
    return weights.reshape(*window, inputs, groups, outputs // groups)


def _spans(size: Sizes, dilation: Sizes) -> list[int]:
    return [(k - 1) * step + 1 for k, step in zip(size, dilation)]


def _margins(padding: Any, same: list[int]) -> list[tuple[int, int]]:
    """For each axis, before and after. `same` has what "same" means, in all."""
    if not isinstance(padding, str):
        return [(n, n) for n in _sizes(padding, len(same), "padding", least=0)]
    require(padding in ("valid", "same"), f'padding is "valid", "same" or a number, not {padding!r}')
    return [(n // 2, n - n // 2) if padding == "same" else (0, 0) for n in same]


def _pools(x: Any, size: Pair, stride: Pair | None) -> Any:
    return _windows(
        x, _sizes(size, 2, "size"), _sizes(size if stride is None else stride, 2, "stride"), (1, 1)
    )


def _windows(x: Any, spans: Any, strides: Sizes, steps: Sizes) -> Any:
    """A view with the axes (..., *position, *place in the window, channel)."""
    rank, spans = len(spans), tuple(spans)
    extents = _extents(x, rank)
    require(all(map(operator.le, spans, extents)), f"a window of {spans} does not fit an image of {extents}")
    windows: Any = sliding_window_view(x, spans, axis=tuple(range(x.ndim - rank - 1, x.ndim - 1)))
    return np.moveaxis(windows[..., *[slice(None, None, k) for k in (*strides, 1, *steps)]], -rank - 1, -1)


def _extents(x: Any, rank: int) -> Sizes:
    require(np.ndim(x) > rank, f"{_AXES[rank]}, not shape {np.shape(x)}")
    return tuple(np.shape(x)[-rank - 1 : -1])


def _sizes(given: Any, rank: int, name: str, least: int = 1) -> Sizes:
    sizes = tuple(map(operator.index, given if isinstance(given, tuple | list) else [given] * rank))
    wanted = "an integer" if rank == 1 else "one or two integers"
    require(len(sizes) == rank and min(sizes) >= least, f"{name} is {wanted} from {least}, not {sizes}")
    return sizes

"""Convolution and pooling of images with the axes (..., height, width, channels)."""

from __future__ import annotations

import operator
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from ..base.types import Array
from ..values import require
from .layers import Initialiser, Params, affine_init, he_normal, require_features

Pair: TypeAlias = int | tuple[int, int]  # for both axes, or for the height and the width


def conv2d_init(
    key: Array,
    inputs: int,
    outputs: int,
    size: Pair,
    *,
    init: Initialiser = he_normal,
    dtype: DTypeLike = np.float32,
) -> Params:
    """The parameters of `conv2d`: "weights" of shape (height, width, inputs, outputs), and a zero "bias"."""
    return affine_init(key, (*_pair(size, "size"), inputs, outputs), init, dtype)


def conv2d(
    params: Params, x: Any, *, stride: Pair = 1, padding: Literal["valid", "same"] | Pair = "valid"
) -> Any:
    """Slides the weights over the images, unflipped, and adds the bias.

    `padding` is the zeros on each side. "valid" is none, and "same" is what gives `ceil(extent / stride)`
    outputs, with the odd one at the end.

    >>> params = conv2d_init(gf.random.key(0), 3, 16, size=3)
    >>> conv2d(params, np.ones((10, 8, 8, 3)), stride=2, padding="same").shape
    (10, 4, 4, 16)
    """
    weights, strides = params["weights"], _pair(stride, "stride")
    require(weights.ndim == 4, f"conv2d needs weights of rank 4, not of shape {weights.shape}")
    size, extents = weights.shape[:2], _extents(x)
    require_features("conv2d", x, weights.shape[2])
    if isinstance(padding, str):
        require(padding in ("valid", "same"), f'padding is "valid", "same" or a number, not {padding!r}')
        missing = [max(k - 1 - (n - 1) % step, 0) for n, k, step in zip(extents, size, strides)]
        margins = [(n // 2, n - n // 2) if padding == "same" else (0, 0) for n in missing]
    else:
        margins = [(n, n) for n in _pair(padding, "padding", least=0)]
    if any(map(any, margins)):
        x = np.pad(x, [*[(0, 0)] * (x.ndim - 3), *margins, (0, 0)])
    return np.tensordot(_windows(x, size, strides), weights, axes=3) + params["bias"]


def max_pool(x: Any, size: Pair, *, stride: Pair | None = None) -> Any:
    """The largest entry of each whole window. The stride is the size unless it is given.

    >>> max_pool(np.arange(8.0).reshape(2, 4, 1), 2).ravel()
    array([5., 7.])
    """
    return np.max(_windows(x, size, size if stride is None else stride), axis=(-3, -2))


def avg_pool(x: Any, size: Pair, *, stride: Pair | None = None) -> Any:
    """The mean of each whole window. The stride is the size unless it is given.

    >>> avg_pool(np.arange(8.0).reshape(2, 4, 1), 2).ravel()
    array([2.5, 4.5])
    """
    return np.mean(_windows(x, size, size if stride is None else stride), axis=(-3, -2))


def _windows(x: Any, size: Pair, stride: Pair) -> Any:
    """A view with the axes (..., row, column, row in the window, column in the window, channel)."""
    size, (down, across), extents = _pair(size, "size"), _pair(stride, "stride"), _extents(x)
    require(all(map(operator.le, size, extents)), f"a window of {size} does not fit an image of {extents}")
    windows = sliding_window_view(x, size, axis=(x.ndim - 3, x.ndim - 2))
    return np.moveaxis(windows[..., ::down, ::across, :, :, :], -3, -1)


def _extents(x: Any) -> tuple[int, ...]:
    require(np.ndim(x) >= 3, f"images have the axes (..., height, width, channels), not shape {np.shape(x)}")
    return tuple(np.shape(x)[-3:-1])


def _pair(given: Any, name: str, least: int = 1) -> tuple[int, int]:
    pair = tuple(map(operator.index, given if isinstance(given, tuple | list) else (given, given)))
    require(len(pair) == 2 and min(pair) >= least, f"{name} is one or two integers from {least}, not {pair}")
    return pair[0], pair[1]

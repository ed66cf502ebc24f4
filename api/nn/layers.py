"""Initialisers, dense layers, normalisation and dropout."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from .. import random
from ..base.types import Array
from ..stopping import stop_gradient
from ..tracing import capture
from ..values import cast_like, decided, form_of, require

Params: TypeAlias = dict[str, Any]
Initialiser: TypeAlias = Callable[[Array, tuple[int, ...], DTypeLike], Any]


def he_normal(key: Array, shape: Sequence[int], dtype: DTypeLike = np.float32) -> Any:
    """Normal weights of variance `2 / fan_in`, which suit relu. The shape is (..., inputs, outputs).

    >>> round(float(he_normal(gf.random.key(0), (200, 500)).std()), 2)
    0.1
    """
    return math.sqrt(2 / _fans(shape)[0]) * random.normal(key, shape, dtype)


def glorot_uniform(key: Array, shape: Sequence[int], dtype: DTypeLike = np.float32) -> Any:
    """Uniform weights of variance `2 / (fan_in + fan_out)`, which suit tanh and sigmoid.

    >>> round(float(glorot_uniform(gf.random.key(0), (100, 500)).max()), 2)
    0.1
    """
    limit = math.sqrt(6 / sum(_fans(shape)))
    return random.uniform(key, shape, dtype, -limit, limit)


def _fans(shape: Sequence[int]) -> tuple[int, int]:
    extents = tuple(map(operator.index, shape))
    require(
        len(extents) > 1 and min(extents) > 0, f"weights need two or more positive extents, not {extents}"
    )
    window = math.prod(extents[:-2])
    return window * extents[-2], window * extents[-1]


def affine_init(key: Array, shape: tuple[int, ...], init: Initialiser, dtype: DTypeLike) -> Params:
    return {"weights": capture.call(init, key, shape, dtype), "bias": _filled(shape[-1], 0, dtype)}


def _filled(size: int, number: float, dtype: DTypeLike) -> Any:
    return capture.fresh(np.full(operator.index(size), number, dtype))


def dense_init(
    key: Array, inputs: int, outputs: int, *, init: Initialiser = he_normal, dtype: DTypeLike = np.float32
) -> Params:
    """The parameters of `dense`: "weights" from `init(key, (inputs, outputs), dtype)`, and a zero "bias"."""
    return affine_init(key, (inputs, outputs), init, dtype)


def dense(params: Params, x: Any) -> Any:
    """`x @ weights + bias`.

    >>> dense({"weights": np.array([[1.0], [2.0]]), "bias": np.array([0.5])}, np.array([1.0, 1.0]))
    array([3.5])
    """
    require_features("dense", x, len(params["weights"]))
    return x @ params["weights"] + params["bias"]


def layer_norm_init(features: int, *, dtype: DTypeLike = np.float32) -> Params:
    """The parameters of `layer_norm`: a "scale" of ones and a "shift" of zeros."""
    return {"scale": _filled(features, 1, dtype), "shift": _filled(features, 0, dtype)}


def layer_norm(params: Params, x: Any, *, eps: float = 1e-5) -> Any:
    """Gives each example's features mean 0 and variance 1, then scales and shifts them.

    >>> layer_norm(layer_norm_init(2), np.array([[1.0, 5.0]]), eps=0)
    array([[-1.,  1.]])
    """
    require_features("layer_norm", x, len(params["scale"]))
    centred = x - np.mean(x, axis=-1, keepdims=True)
    return _rescaled(params, centred, np.mean(centred * centred, axis=-1, keepdims=True), eps)


def batch_norm_init(features: int, *, dtype: DTypeLike = np.float32) -> tuple[Params, Params]:
    """The parameters of `batch_norm`, and its state: a running "mean" and "variance"."""
    state = {"mean": _filled(features, 0, dtype), "variance": _filled(features, 1, dtype)}
    return layer_norm_init(features, dtype=dtype), state


def batch_norm(
    params: Params, state: Params, x: Any, *, training: bool, decay: float = 0.9, eps: float = 1e-5
) -> tuple[Any, Params]:
    """Normalises each feature over all other axes. Gives the result and the next state.

    Training uses the batch's own statistics, and the state keeps `decay` of itself and takes the rest from
    the batch's mean and unbiased variance. Inference uses the state, and leaves it as it is.

    >>> params, state = batch_norm_init(1)
    >>> y, state = batch_norm(params, state, np.array([[8.0], [12.0]]), training=True, eps=0)
    >>> y.ravel(), state["mean"]
    (array([-1.,  1.]), array([1.], dtype=float32))
    """
    require_features("batch_norm", x, len(params["scale"]))
    if not decided(training):
        return _rescaled(params, x - state["mean"], state["variance"], eps), state
    batch, count = tuple(range(x.ndim - 1)), math.prod(x.shape[:-1])
    require(count > 1, "batch_norm needs more than one example to train on; Vmap shows it only one")
    require((decay >= 0) & (decay <= 1), "decay must lie between 0 and 1")
    mean = np.mean(x, axis=batch)
    centred = x - mean
    variance = np.mean(centred * centred, axis=batch)
    seen = stop_gradient({"mean": mean, "variance": variance * (count / (count - 1))})
    state = {name: (decay * old + (1 - decay) * seen[name]).astype(old.dtype) for name, old in state.items()}
    return _rescaled(params, centred, variance, eps), state


def _rescaled(params: Params, centred: Any, variance: Any, eps: float) -> Any:
    return centred * (1 / np.sqrt(variance + eps)) * params["scale"] + params["shift"]


def dropout(key: Array, x: Any, rate: float, *, training: bool = True) -> Any:
    """Zeroes each entry with probability `rate`, and scales up the rest to keep the mean. In inference, `x`.

    >>> sorted(set(dropout(gf.random.key(0), np.ones(100), 0.5).tolist()))
    [0.0, 2.0]
    """
    require((rate >= 0) & (rate < 1), "a dropout rate must be at least 0 and below 1")
    if not decided(training):
        return x
    rate = cast_like(rate, 0.0)  # a NumPy float64 would promote x
    return np.where(random.uniform(key, np.shape(x), np.float32) < rate, 0, x / (1 - rate))


def flags(mask: Any) -> Any:
    """Floats may be meant to be added to scores, where 0 would say the opposite."""
    if (given := form_of(mask).type).is_inexact:
        raise TypeError(f"a mask is true or 1 for what counts, and is no {given}")
    return np.not_equal(mask, 0)


def spread(what: str, x: Any, shape: tuple[Any, ...], axes: str) -> Any:
    """`np.broadcast_to`, with an error that says which argument is at fault."""
    sides = zip(np.shape(x)[::-1], shape[::-1])
    if np.ndim(x) > len(shape) or any(type(m) is type(n) is int and m not in (1, n) for m, n in sides):
        raise ValueError(f"{what} of shape {np.shape(x)} does not broadcast to {shape}, the axes {axes}")
    return np.broadcast_to(x, shape)


def require_features(layer: str, x: Any, features: int) -> None:
    if np.shape(x)[-1:] != (features,):
        raise ValueError(f"{layer} takes {features} features on the last axis, but x has shape {np.shape(x)}")

"""Embeddings and attention, on sequences with the axes (..., position, feature)."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import random
from ..base.types import Array
from ..values import count_to, decided, form_of, require
from .activations import softmax
from .layers import Initialiser, Params, dense, dense_init, flags, glorot_uniform, spread

_PAIRS = "(..., query, key); for padding, pass mask[..., None, :]"


def embedding_init(
    key: Array, count: int, features: int, *, scale: float = 1.0, dtype: DTypeLike = np.float32
) -> Params:
    """The parameters of `embedding`: normal "weights" of shape (count, features), times `scale`."""
    return {"weights": (scale * random.normal(key, (count, features), dtype)).astype(dtype)}


def embedding(params: Params, ids: Any) -> Any:
    """The row of the weights for each integer.

    >>> embedding({"weights": np.array([[1.0], [2.0]])}, np.array([1, 1, 0])).ravel()
    array([2., 2., 1.])
    """
    count, ids = len(params["weights"]), np.array(ids) if isinstance(ids, list | tuple) else ids
    if (given := form_of(ids).type).dtype.kind not in "iu":
        raise TypeError(f"embedding takes integers, not {given}")
    require((ids >= 0) & (ids < count), f"an id lies outside range({count})")
    return np.take(params["weights"], ids, axis=0)


def attention(queries: Any, keys: Any, values: Any, *, mask: Any = None, causal: bool = False) -> Any:
    """For each query, the mean of the values, weighted by the softmax of `query @ key / sqrt(features)`.

    `mask` is true where a query may see a key, and broadcasts to (..., query, key). With `causal`, query i
    sees keys up to i. A query that sees none gives zeros.

    >>> attention(np.ones((2, 1)), np.ones((2, 1)), np.array([[2.0], [4.0]]), causal=True).ravel()
    array([2., 3.])
    """
    scores = queries @ np.swapaxes(keys, -1, -2) * (1 / math.sqrt(np.shape(keys)[-1]))
    mask = None if mask is None else spread("a mask", flags(mask), scores.shape, _PAIRS)
    if decided(causal):
        earlier = count_to(scores.shape[-1]) <= count_to(scores.shape[-2])[:, None]
        if mask is None:
            return softmax(np.where(earlier, scores, -np.inf)) @ values
        mask = mask & earlier
    if mask is None:
        return softmax(scores) @ values
    values = np.where(np.any(mask, axis=-2)[..., None], values, 0)  # padding may hold NaN
    sees_any = np.any(mask, axis=-1, keepdims=True)
    hidden = np.where(sees_any, -np.inf, 0).astype(scores.dtype)
    return np.where(sees_any, softmax(np.where(mask, scores, hidden)), 0) @ values


def multi_head_attention_init(
    key: Array,
    features: int,
    *,
    context: int | None = None,
    init: Initialiser = glorot_uniform,
    dtype: DTypeLike = np.float32,
) -> Params:
    """The dense layers "query", "key", "value" and "output". `context` counts the context's features."""
    other = features if context is None else context
    inputs = {"query": features, "key": other, "value": other, "output": features}
    parts = zip(inputs.items(), random.split(key, 4))
    return {name: dense_init(part, count, features, init=init, dtype=dtype) for (name, count), part in parts}


def multi_head_attention(
    params: Params, x: Any, context: Any = None, *, heads: int, mask: Any = None, causal: bool = False
) -> Any:
    """`x` attends to `context`, or to itself. All heads share the mask: see `attention`.

    >>> params = multi_head_attention_init(gf.random.key(0), 8)
    >>> multi_head_attention(params, np.ones((3, 5, 8)), heads=2, causal=True).shape
    (3, 5, 8)
    """
    context, heads = x if context is None else context, operator.index(heads)
    features = params["query"]["weights"].shape[-1]
    require(heads > 0 and features % heads == 0, f"{heads} heads do not divide {features} features")
    require(min(np.ndim(x), np.ndim(context)) > 1, "a sequence has the axes (..., position, feature)")

    def by_head(layer: str, rows: Any) -> Any:
        y = dense(params[layer], rows)
        return np.swapaxes(y.reshape(*y.shape[:-1], heads, features // heads), -2, -3)

    if mask is not None:
        batch = np.broadcast_shapes(x.shape[:-2], context.shape[:-2])
        mask = spread("a mask", flags(mask), (*batch, x.shape[-2], context.shape[-2]), _PAIRS)
        mask = np.expand_dims(mask, -3)
    mixed = attention(
        by_head("query", x), by_head("key", context), by_head("value", context), mask=mask, causal=causal
    )
    mixed = np.swapaxes(mixed, -2, -3)
    return dense(params["output"], mixed.reshape(*mixed.shape[:-2], features))

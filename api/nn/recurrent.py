"""LSTM and GRU layers, on sequences with the axes (..., time, feature). Gates are in PyTorch's order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import random
from ..base.types import Array
from ..control import scan
from ..values import require
from .activations import sigmoid
from .layers import Initialiser, Params, dense, dense_init, flags, glorot_uniform, spread


def lstm_init(
    key: Array,
    inputs: int,
    features: int,
    *,
    init: Initialiser = glorot_uniform,
    dtype: DTypeLike = np.float32,
) -> Params:
    """The dense layers "input" and "recurrent", each for the input, forget, cell and output gates."""
    return _init(key, inputs, features, 4, init, dtype)


def gru_init(
    key: Array,
    inputs: int,
    features: int,
    *,
    init: Initialiser = glorot_uniform,
    dtype: DTypeLike = np.float32,
) -> Params:
    """The dense layers "input" and "recurrent", each for the reset, update and new gates."""
    return _init(key, inputs, features, 3, init, dtype)


def lstm(params: Params, x: Any, state: Any = None, *, mask: Any = None) -> tuple[Any, tuple[Any, Any]]:
    """The output at each time, and the last `(output, cell)`. The state starts as zeros unless it is given.

    Where `mask`, of shape (..., time), is false, the state passes unchanged and the output is zero.

    >>> outputs, (last, cell) = lstm(lstm_init(gf.random.key(0), 3, 8), np.ones((2, 5, 3)))
    >>> outputs.shape, last.shape
    ((2, 5, 8), (2, 8))
    """
    state = (None, None) if state is None else state
    require(isinstance(state, tuple | list) and len(state) == 2, "an LSTM's state is a pair: (output, cell)")
    return _run(_lstm_step, 4, params, x, state, mask)


def gru(params: Params, x: Any, state: Any = None, *, mask: Any = None) -> tuple[Any, Any]:
    """The output at each time, and the last one, which is the state. See `lstm`."""
    outputs, (last,) = _run(_gru_step, 3, params, x, (state,), mask)
    return outputs, last


def _init(key: Array, inputs: int, features: int, gates: int, init: Initialiser, dtype: DTypeLike) -> Params:
    parts = zip(("input", "recurrent"), (inputs, features), random.split(key))
    return {
        name: dense_init(part, count, gates * features, init=init, dtype=dtype) for name, count, part in parts
    }


def _lstm_step(state: Any, given: Any, recurrent: Any) -> tuple[Any, ...]:
    admitted, kept, new, shown = np.split(given + recurrent, 4, axis=-1)
    cell = sigmoid(kept) * state[1] + sigmoid(admitted) * np.tanh(new)
    return sigmoid(shown) * np.tanh(cell), cell


def _gru_step(state: Any, given: Any, recurrent: Any) -> tuple[Any, ...]:
    (reset, kept, new), own = np.split(given, 3, axis=-1), np.split(recurrent, 3, axis=-1)
    new = np.tanh(new + sigmoid(reset + own[0]) * own[2])
    return (new + sigmoid(kept + own[1]) * (state[0] - new),)


def _run(
    step: Callable[..., Any], gates: int, params: Params, x: Any, state: Any, mask: Any
) -> tuple[Any, Any]:
    require(np.ndim(x) > 1, f"a sequence has the axes (..., time, feature), not shape {np.shape(x)}")
    features, width = params["recurrent"]["weights"].shape
    require(width == gates * features, f"these parameters are not for a layer of {gates} gates")
    if mask is not None:
        mask = spread("a mask", flags(mask), x.shape[:-1], "(..., time)")[..., None]
        x = np.where(mask, x, 0)
    given = np.moveaxis(dense(params["input"], x), -2, 0)
    zeros = np.zeros_like(given, shape=(*x.shape[:-2], features))
    axes = "(..., feature)"
    state = tuple([zeros if y is None else spread("a state", y, zeros.shape, axes) + zeros for y in state])

    def advance(state: Any, row: Any) -> Any:
        new = step(state, row[0], dense(params["recurrent"], state[0]))
        if mask is None:
            return new, new[0]
        return tuple([np.where(row[1], *pair) for pair in zip(new, state)]), np.where(row[1], new[0], 0)

    state, outputs = scan(advance, state, (given, None if mask is None else np.moveaxis(mask, -2, 0)))
    return np.moveaxis(outputs, 0, -2), state

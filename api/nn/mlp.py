"""A multi-layer perceptron, built from the layers' sizes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from .. import random
from ..base.types import Array
from ..stopping import relu
from ..tracing import capture
from ..values import require
from . import layers
from .layers import Initialiser, Params, he_normal

Activation: TypeAlias = Callable[[Any], Any] | None
Norm: TypeAlias = Literal["batch", "layer"] | None
BatchStats: TypeAlias = list[Params | None]


class Layer(NamedTuple):
    inputs: int
    outputs: int
    norm: Norm
    activation: Activation
    dropout: float | None

    @property
    def parameter_count(self) -> int:
        return (self.inputs + 1 + 2 * bool(self.norm)) * self.outputs


@dataclass(frozen=True, init=False, repr=False)
class MLP:
    """Dense layers from `sizes[0]` inputs to `sizes[-1]` outputs. It holds no parameters itself.

    Each layer is dense, norm ("batch", "layer" or None), activation and dropout, in that order. One setting
    applies to every layer but the last, and a list has an entry for each layer.

    >>> model = MLP([4, 8, 3], activation=gf.nn.tanh, norm="layer")
    >>> model(model.init(gf.random.key(0)), np.ones((5, 4))).shape
    (5, 3)
    >>> print(model)
    layer  inputs  outputs  norm   activation  dropout  parameters
    0      4       8        layer  tanh        -        56
    1      8       3        -      -           -        27
    total                                               83
    """

    layers: tuple[Layer, ...]

    def __init__(
        self,
        sizes: Sequence[int],
        activation: Activation | Sequence[Activation] = relu,
        norm: Norm | Sequence[Norm] = None,
        dropout: float | Sequence[float | None] | None = None,
    ) -> None:
        sizes = list(map(operator.index, sizes))
        require(len(sizes) > 1 and min(sizes) > 0, f"an MLP needs two or more positive sizes, not {sizes}")
        count = len(sizes) - 1
        norms, activations = _per_layer(norm, count, "norm"), _per_layer(activation, count, "activation")
        rates = [rate or None for rate in _per_layer(dropout, count, "dropout")]
        for kind, function, rate in zip(norms, activations, rates):
            require(kind in ("batch", "layer", None), f'norm is "batch", "layer" or None, not {kind!r}')
            require(rate is None or 0 < rate < 1, "a dropout rate must be at least 0 and below 1")
            if not (function is None or callable(function)):
                raise TypeError(f"an activation is a function, such as gf.nn.relu, or None, not {function!r}")
        object.__setattr__(self, "layers", tuple(map(Layer, sizes, sizes[1:], norms, activations, rates)))

    def init(
        self, key: Array, *, init: Initialiser = he_normal, dtype: DTypeLike = np.float32
    ) -> list[Params]:
        """The parameters: a dict for each layer, of "weights", "bias" and a norm's "scale" and "shift"."""
        return [
            layers.dense_init(part, layer.inputs, layer.outputs, init=init, dtype=dtype)
            | (layers.layer_norm_init(layer.outputs, dtype=dtype) if layer.norm else {})
            for layer, part in zip(self.layers, random.split(key, len(self.layers)))
        ]

    def init_state(self, *, dtype: DTypeLike = np.float32) -> BatchStats:
        """For each layer, the running statistics of its batch norm, or None."""
        return [
            layers.batch_norm_init(layer.outputs, dtype=dtype)[1] if layer.norm == "batch" else None
            for layer in self.layers
        ]

    def __call__(self, params: Sequence[Params], x: Any, state: BatchStats | None = None) -> Any:
        """The outputs in inference mode: no dropout, and batch norm by the running statistics in `state`."""
        return self._run(params, x, state, None, training=False)[0]

    def train(
        self, params: Sequence[Params], x: Any, state: BatchStats | None = None, key: Array | None = None
    ) -> tuple[Any, BatchStats]:
        """The outputs in training mode, and the next state. Dropout needs a new key for each step."""
        return self._run(params, x, state, key, training=True)

    def _run(
        self, params: Sequence[Params], x: Any, state: BatchStats | None, key: Array | None, training: bool
    ) -> tuple[Any, BatchStats]:
        count = len(self.layers)
        state = [None] * count if state is None else list(state)
        require(
            len(params) == len(state) == count, f"the parameters and the state must be for {count} layers"
        )
        for k, (layer, own) in enumerate(zip(self.layers, params)):
            fits = own["weights"].shape == (layer.inputs, layer.outputs)
            fits &= ("scale" in own) == bool(layer.norm)
            require(fits, f"the parameters of layer {k} are those of another model")
            x = layers.dense(own, x)
            if layer.norm == "layer":
                x = layers.layer_norm(own, x)
            elif layer.norm == "batch":
                if (running := state[k]) is None:
                    raise TypeError("batch norm needs the `state`, which starts as model.init_state()")
                x, state[k] = layers.batch_norm(own, running, x, training=training)
            if layer.activation is relu:  # the same values and slopes, with a curvature of zero
                x = np.where(x <= 0, 0, x)
            elif layer.activation is not None:
                x = capture.call(layer.activation, x)
            if training and layer.dropout is not None:
                if key is None:
                    raise TypeError("training with dropout needs a `key`")
                x = layers.dropout(random.fold_in(key, k), x, layer.dropout)
        return x, state

    def __str__(self) -> str:
        rows = [["layer", *Layer._fields, "parameters"]]
        for k, layer in enumerate(self.layers):
            rows.append([str(k), *(_name(x) if x else "-" for x in layer), f"{layer.parameter_count:,}"])
        total = sum(layer.parameter_count for layer in self.layers)
        rows.append(["total", *[""] * len(Layer._fields), f"{total:,}"])
        widths = [max(map(len, column)) for column in zip(*rows)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def __repr__(self) -> str:
        parts = [str([self.layers[0].inputs, *(layer.outputs for layer in self.layers)])]
        for field in ("activation", "norm", "dropout"):
            values = [getattr(layer, field) for layer in self.layers]
            if any(values) or field == "activation":
                parts.append(f"{field}=[{', '.join(_name(x) if callable(x) else repr(x) for x in values)}]")
        return f"MLP({', '.join(parts)})"


def _per_layer(setting: Any, count: int, name: str) -> list[Any]:
    if not isinstance(setting, list | tuple):
        return [*[setting] * (count - 1), None]
    require(len(setting) == count, f"{name} has {len(setting)} entries for {count} layers, the last included")
    return list(setting)


def _name(x: Any) -> str:
    return getattr(x, "__name__", str(x))

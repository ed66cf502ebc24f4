"""Neural networks as pure functions of a parameter tree, in plain NumPy.

`<layer>_init` makes a dict of arrays, and `<layer>(params, x)` applies it. Features are on the last axis,
and any axes before them are a batch.

>>> params = dense_init(gf.random.key(0), 3, 2)
>>> relu(dense(params, np.ones((5, 3)))).shape
(5, 2)
"""

from ..stopping import relu
from .activations import gelu, log_softmax, sigmoid, softmax, softplus, tanh
from .images import avg_pool, conv2d, conv2d_init, max_pool
from .layers import (
    batch_norm,
    batch_norm_init,
    dense,
    dense_init,
    dropout,
    glorot_uniform,
    he_normal,
    layer_norm,
    layer_norm_init,
)
from .losses import binary_cross_entropy, cross_entropy, mean_squared_error
from .mlp import MLP

__all__ = [
    "MLP",
    "avg_pool",
    "batch_norm",
    "batch_norm_init",
    "binary_cross_entropy",
    "conv2d",
    "conv2d_init",
    "cross_entropy",
    "dense",
    "dense_init",
    "dropout",
    "gelu",
    "glorot_uniform",
    "he_normal",
    "layer_norm",
    "layer_norm_init",
    "log_softmax",
    "max_pool",
    "mean_squared_error",
    "relu",
    "sigmoid",
    "softmax",
    "softplus",
    "tanh",
]

"""Neural networks as pure functions of a parameter tree, in plain NumPy.

`<layer>_init` makes a dict of arrays, and `<layer>(params, x)` applies it. Features are on the last axis,
and any axes before them are a batch.

>>> params = dense_init(gf.random.key(0), 3, 2)
>>> relu(dense(params, np.ones((5, 3)))).shape
(5, 2)
"""

from ..stopping import relu
from .activations import gelu, log_softmax, sigmoid, softmax, softplus, tanh
from .convolution import (
    avg_pool,
    conv1d,
    conv1d_init,
    conv1d_transpose,
    conv2d,
    conv2d_init,
    conv2d_transpose,
    max_pool,
)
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
from .recurrent import gru, gru_init, lstm, lstm_init
from .sequences import attention, embedding, embedding_init, multi_head_attention, multi_head_attention_init

__all__ = [
    "MLP",
    "attention",
    "avg_pool",
    "batch_norm",
    "batch_norm_init",
    "binary_cross_entropy",
    "conv1d",
    "conv1d_init",
    "conv1d_transpose",
    "conv2d",
    "conv2d_init",
    "conv2d_transpose",
    "cross_entropy",
    "dense",
    "dense_init",
    "dropout",
    "embedding",
    "embedding_init",
    "gelu",
    "glorot_uniform",
    "gru",
    "gru_init",
    "he_normal",
    "layer_norm",
    "layer_norm_init",
    "log_softmax",
    "lstm",
    "lstm_init",
    "max_pool",
    "mean_squared_error",
    "multi_head_attention",
    "multi_head_attention_init",
    "relu",
    "sigmoid",
    "softmax",
    "softplus",
    "tanh",
]

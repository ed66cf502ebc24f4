"""Grad, Vmap and Jit over plain NumPy and Python."""

from . import tree
from .grad import Grad, GradAll, GradResult, NoGrad, relu, stop_gradient
from .ir.errors import ErrorCode, TransformError
from .jit import Jit
from .settings import configure
from .vmap import Pmap, Vmap, unbatch

__all__ = [
    "ErrorCode",
    "Grad",
    "GradAll",
    "GradResult",
    "Jit",
    "NoGrad",
    "Pmap",
    "TransformError",
    "Vmap",
    "configure",
    "relu",
    "stop_gradient",
    "tree",
    "unbatch",
]

"""Grad, Vmap and Jit over plain NumPy and Python."""

from . import tree
from .checking import grad_check
from .control import cond, scan, while_loop
from .custom import Custom
from .derivatives import Checkpoint, Hessian, Jacobian, Jvp, JvpResult, Vjp
from .grad import Grad, GradAll, GradResult, NoGrad, relu, stop_gradient
from .ir.errors import ErrorCode, TransformError
from .jit import Jit
from .nans import debug_nans
from .porting import nondifferentiable, porting_hints
from .settings import configure
from .tape import Tape
from .vmap import Pmap, Vmap, unbatch

__all__ = [
    "Checkpoint",
    "Custom",
    "ErrorCode",
    "Grad",
    "GradAll",
    "GradResult",
    "Hessian",
    "Jacobian",
    "Jit",
    "Jvp",
    "JvpResult",
    "NoGrad",
    "Pmap",
    "Tape",
    "TransformError",
    "Vjp",
    "Vmap",
    "cond",
    "configure",
    "debug_nans",
    "grad_check",
    "nondifferentiable",
    "porting_hints",
    "relu",
    "scan",
    "stop_gradient",
    "tree",
    "unbatch",
    "while_loop",
]

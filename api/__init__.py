"""Grad, Vmap and Jit over plain NumPy and Python."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from . import libraries as _libraries  # noqa: F401 (it tells tracing where SciPy's functions are)
from . import moved as _moved  # noqa: F401 (it lets released pickles load)
from . import tree
from .base.errors import ErrorCode, TransformError
from .control import cond, scan, while_loop
from .custom import Custom
from .debug.checking import grad_check
from .debug.nans import debug_nans
from .debug.printing import debug_print
from .derivatives import Checkpoint, Hessian, Jacobian, Jvp, JvpResult, Vjp
from .grad import Grad, GradAll, GradResult
from .implicit import Implicit
from .jit import Jit
from .porting import nondifferentiable, porting_hints
from .settings import configure
from .stopping import NoGrad, relu, stop_gradient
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
    "Implicit",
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
    "debug_print",
    "distributed",
    "grad_check",
    "load",
    "nn",
    "nondifferentiable",
    "optim",
    "porting_hints",
    "random",
    "relu",
    "save",
    "scan",
    "stop_gradient",
    "to_jax",
    "to_torch",
    "tree",
    "unbatch",
    "while_loop",
]

if TYPE_CHECKING:
    from . import distributed, nn, optim, random
    from .bridges import to_jax, to_torch
    from .saving import load, save
else:  # these load on first use, which keeps `import gradfuse` quick

    def __getattr__(name):
        if name in ("distributed", "nn", "optim", "random"):
            return _import_module(f".{name}", __name__)
        if name in ("load", "save"):
            return getattr(_import_module(".saving", __name__), name)
        if name in ("to_jax", "to_torch"):
            return getattr(_import_module(".bridges", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})

"""Lets a tape see the transforms of `scipy.fft`, which do not use NumPy's protocols.

They offer each call to the backends that are registered with them. This module is one, and takes only the
calls that have a variable in them.
"""

from __future__ import annotations

import inspect
import sys
from typing import Any

import numpy as np

from ..tracing.core.traced import Traced, stand_ins, unboxed


class _Backend:
    __ua_domain__ = "numpy.scipy.fft"
    is_registered = False

    @staticmethod
    def __ua_function__(method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if args and type(args[0]) is np.ndarray and args[0].dtype.kind != "O":
            return NotImplemented
        variables = [x for x in stand_ins(unboxed((args, kwargs)), []) if not isinstance(x, Traced)]
        if not variables:
            return NotImplemented
        call = inspect.signature(method).bind(*args, **kwargs)
        call.arguments.pop("overwrite_x", None)  # it only permits, and the backward pass may need the input
        return variables[0].intercept(method, call.args, call.kwargs)


def listen() -> bool:
    """Become a backend, once the user has imported `scipy.fft`. Tells whether that has happened just now."""
    if _Backend.is_registered or (module := sys.modules.get("scipy.fft")) is None:
        return False
    if hasattr(module, "register_backend"):  # another thread may still be importing it
        module.register_backend(_Backend)
        _Backend.is_registered = True
    return _Backend.is_registered

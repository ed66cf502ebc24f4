"""A NumPy function as an operation of PyTorch or of JAX."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..extras import require_extra
from .programs import Program


def to_torch(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` on trees of CPU tensors, compiled, and differentiable by autograd and `torch.func`."""
    require_extra("torch", "gf.to_torch", "torch")
    from .for_torch import call

    return _bridged(function, "to_torch", call)


def to_jax(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` on trees of JAX's CPU arrays, compiled, and usable under `jit`, `grad` and `vmap`."""
    require_extra("jax", "gf.to_jax", "jax")
    from .for_jax import call

    return _bridged(function, "to_jax", call)


def _bridged(function: Callable[..., Any], name: str, call: Callable[..., Any]) -> Callable[..., Any]:
    program = Program.of(function, name)

    @functools.wraps(function, updated=())
    def bridged(*args: Any, **kwargs: Any) -> Any:
        return call(program, (args, kwargs))

    del bridged.__wrapped__  # it takes other arrays than the function does
    return bridged

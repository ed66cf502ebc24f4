"""A NumPy function as an operation of PyTorch or of JAX."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, update_wrapper
from types import MethodType
from typing import Any

from ..extras import require_extra
from ..transformed import pickling
from .programs import Program


def to_torch(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` on trees of CPU tensors, compiled, and differentiable by autograd and `torch.func`."""
    return _Bridged(function, "torch")


def to_jax(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` on trees of JAX's CPU arrays, compiled, and usable under `jit`, `grad` and `vmap`."""
    return _Bridged(function, "jax")


class _Bridged:
    def __init__(self, function: Callable[..., Any], framework: str) -> None:
        require_extra(framework, f"gf.to_{framework}", framework)
        if framework == "torch":
            from .for_torch import call
        else:
            from .for_jax import call
        self._run = partial(call, Program.of(function, f"to_{framework}"))
        self._made_of = function, framework
        update_wrapper(self, function, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run((args, kwargs))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return pickling.importable_name(self, pickling.is_for_cloudpickle()) or (_Bridged, self._made_of)

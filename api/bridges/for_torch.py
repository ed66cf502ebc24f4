"""A program as an autograd Function. PyTorch's convention for complex gradients is ours."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..base.forms import Form, Static
from ..tracing.core.trees import unflatten
from ..tree import flattened
from .programs import Program, Surroundings, taken_apart, unsupported

_RECORDING = torch._C._TorchDispatchModeKey.PROXY, torch._C._TorchDispatchModeKey.FAKE


@dataclass
class _Call:
    """What goes through autograd beside the tensors. Running it fills in the last two."""

    program: Program
    template: Any
    result: Form = Static(None)  # noqa: RUF009
    surroundings: Surroundings | None = None

    def of(self, program: Program, *tensors: Any) -> Any:
        return _Function.apply(_Call(program, self.template), *tensors)


def call(program: Program, arguments: Any) -> Any:
    template, tensors = taken_apart(arguments, torch.is_tensor)
    outputs = _Function.apply(made := _Call(program, template), *tensors)
    return unflatten(made.result, iter(outputs))


def _shared(x: torch.Tensor) -> Any:
    """The same memory, as an ndarray."""
    if x.device.type != "cpu":
        raise unsupported(f"a tensor on the device {x.device}", "move it with .cpu()")
    if x.layout != torch.strided or x.is_nested:
        raise unsupported("a sparse or nested tensor", "use .to_dense(), or pass its parts")
    if x.is_quantized or (_is_inexact(x) and x.dtype.itemsize < 4 * (1 + x.is_complex())):
        raise unsupported(f"a tensor of {x.dtype}", "convert it with .float()")
    try:
        return x.numpy(force=True)
    except RuntimeError as error:
        hint = "for batches and Jacobians, use torch.func.vmap and torch.func.jacrev"
        raise unsupported("a tensor with no memory of its own", hint) from error


def _is_inexact(x: torch.Tensor) -> bool:
    return bool(x.is_floating_point() or x.is_complex())


class _Function(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(made: _Call, *tensors: Any) -> tuple[Any, ...]:
        if any(map(torch._C._get_dispatch_mode, _RECORDING)):  # it would take the results for constants
            raise unsupported("a tensor that PyTorch is recording into a graph", "call it eagerly")
        arrays = [x if x is None else _shared(x) for x in tensors]
        made.surroundings = Surroundings(made.program.checked(made.template, arrays))
        made.result, outputs = flattened(made.program.jitted(made.template, *arrays))
        return tuple(torch.from_numpy(np.asarray(y)) for y in outputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Any]) -> None:
        ctx.made, *tensors = inputs
        ctx.are_inexact = list(map(_is_inexact, output))
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)  # an unused output is discarded, which a cotangent of 0 is not
        ctx.mark_non_differentiable(*(y for y in output if not _is_inexact(y)))

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        made, tensors = ctx.made, ctx.saved_tensors
        made.surroundings.require_unchanged()
        wanted = tuple(k for k, is_needed in enumerate(ctx.needs_input_grad[1:]) if is_needed)
        grads = dict(zip(wanted, made.of(made.program.pullback(len(tensors), wanted), *tensors, *cotangents)))
        return None, *map(grads.get, range(len(tensors)))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        made, moving = ctx.made, tuple(k for k, tangent in enumerate(tangents) if tangent is not None)
        found = iter(
            made.of(made.program.pushforward(moving), *ctx.saved_tensors, *(tangents[k] for k in moving))
        )
        return tuple(next(found) if is_inexact else None for is_inexact in ctx.are_inexact)

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[int | None], made: _Call, *tensors: Any) -> tuple[Any, ...]:
        mapped = _Call(made.program.mapped(tuple(in_dims[1:])), made.template)
        outputs = _Function.apply(mapped, *tensors)
        made.result, made.surroundings = mapped.result, mapped.surroundings
        return outputs, (0,) * len(outputs)

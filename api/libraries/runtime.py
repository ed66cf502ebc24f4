"""Compiled callbacks: the user's function as native code, for a library's routine to call at run time.

slope, captures = compiled(lambda t, y: fun(t, y, *args), 0.0, y0)

def run(y0, *captures):  # the body of an opaque Custom, and so given real arrays
    return scipy.integrate.odeint(slope.bind(*captures), y0, times, tfirst=True)
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..base.forms import Form, Leaf
from ..base.once import cached_property
from ..base.types import Array, as_pairs
from ..ir.program import Block
from ..jit import _backend
from ..tracing.core.traced import plain_as, wrap
from ..tracing.core.trees import leaf_forms, unflatten
from ..tracing.functions import Arguments, trace_call
from ..transforms.simplify import finalise


def compiled(function: Callable[..., Any], *examples: Any) -> tuple[Compiled, tuple[Any, ...]]:
    """Trace a function for numbers and arrays of these types. Also gives the traced values that it read."""
    arguments = Arguments.of(examples, {})
    call = trace_call(function, arguments, dict(enumerate(arguments.leaf_forms)))
    return Compiled(call.block, arguments.leaf_forms, call.result), tuple(map(wrap, call.captures))


class Compiled:
    """`f(*arguments, *captures)` on plain values, compiled on first use. Its results are fresh.

    Arguments are converted to the examples' dtypes, and broadcast. Writes to them do not reach the caller.
    """

    def __init__(self, block: Block, arguments: Sequence[Leaf], result: Form) -> None:
        self._block, self._arguments, self._result = block, arguments, result

    def __call__(self, *values: Any) -> Any:
        return self.bind(*values[len(self._arguments) :])(*values[: len(self._arguments)])

    def bind(self, *captures: Any) -> Callable[..., Any]:
        """The function of the arguments alone, for one thread. A call costs about two microseconds."""
        executable, form, leaves = self._executable, self._result, leaf_forms(self._result)
        kernel, count = executable.kernel, len(self._arguments)
        if not all(type.is_static for type in (*kernel.params, *kernel.results)):
            return partial(self._with_lengths, captures)
        inputs, outputs = (
            [np.empty(x.shape, x.dtype) for x in types] for types in (kernel.params[:count], kernel.results)
        )
        fixed = [np.require(x, type.dtype, ["C", "A"]) for x, type in zip(captures, kernel.params[count:])]
        buffers = [*inputs, *fixed, *outputs, *executable.constants]
        addresses = (ctypes.c_void_p * len(buffers))(*(x.ctypes.data for x in buffers))
        run = partial(executable._run, executable.job, addresses)
        slots = [_viewed(x, leaf) for x, leaf in zip(inputs, self._arguments)]

        def call(*arguments: Any, kept: Any = (executable, buffers)) -> Any:
            for slot, x in zip(slots, arguments):
                slot[...] = x
            run()
            if type(form) is Leaf:
                return plain_as(outputs[0].copy(), form)
            return unflatten(form, map(plain_as, map(np.ndarray.copy, outputs), leaves))

        return call

    def _with_lengths(self, captures: Sequence[Any], *arguments: Any) -> Any:
        given = [as_pairs(np.asarray(x, leaf.type.dtype)) for x, leaf in zip(arguments, self._arguments)]
        results = self._executable.run([*given, *captures])
        return unflatten(self._result, map(plain_as, results, leaf_forms(self._result)))

    @cached_property
    def _executable(self) -> Any:
        return _backend().compiled(finalise(self._block))


def _viewed(buffer: Array, leaf: Leaf) -> Array:
    return buffer.view(leaf.type.dtype)[..., 0] if leaf.type.is_complex else buffer

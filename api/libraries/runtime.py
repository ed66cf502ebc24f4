"""Compiled callbacks: the user's function as native code, for a library's routine to call at run time.

slope, captures = compiled(lambda t, y: fun(t, y, *args), 0.0, y0)

def run(y0, *captures):  # the body of an opaque Custom, and so given real arrays
    return scipy.integrate.odeint(slope.bind(*captures), y0, times, tfirst=True)
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..base.errors import ErrorCode
from ..base.forms import Form, Leaf
from ..base.once import cached_property
from ..base.types import Array, Type, as_pairs
from ..custom import Custom
from ..ir.program import Block, Const
from ..jit import _backend
from ..tracing.capture.state.snapshots import Moment
from ..tracing.core.operands import pairs_of, value_of
from ..tracing.core.trace import current, refusal, thread
from ..tracing.core.traced import plain_as, wrap, wrap_as
from ..tracing.core.trees import leaf_forms, unflatten
from ..tracing.functions import Arguments, TracedCall, trace_call
from ..transforms.simplify import finalise


def compiled(function: Callable[..., Any], *examples: Any) -> tuple[Compiled, tuple[Any, ...]]:
    """Trace a function for numbers and arrays of these types. Also gives the traced values that it read."""
    call = traced_once(function, *examples)
    forms = Arguments.of(examples, {}).leaf_forms
    return Compiled(call.block, forms, call.result), tuple(map(wrap, call.captures))


def opaque(name: str, function: Callable[..., Any], result_like: Callable[..., Any]) -> Custom:
    """A function of ours that calls a library at run time. Errors and `.explain` show this dotted name."""
    function.__module__, _, function.__qualname__ = name.partition(".")
    return Custom(function, result_like=result_like)


def traced_once(function: Callable[..., Any], *examples: Any) -> TracedCall:
    """A function that a solver calls many times, which must therefore change nothing outside itself."""
    arguments, before = Arguments.of(examples, {}), Moment(function)
    call = trace_call(function, arguments, dict(enumerate(arguments.leaf_forms)))
    if what := before.changed(strict=True):
        message = f"a function that a solver calls many times changes {what} from outside itself"
        raise refusal(ErrorCode.SIDE_EFFECT, message, "compute that from the solver's result instead")
    if call.written:
        message = "a function that a solver calls writes to its argument, which is the solver's own"
        raise refusal(ErrorCode.SIDE_EFFECT, message, "change a .copy() instead")
    return call


class Compiled:
    """`f(*arguments, *captures)` on plain values, compiled on first use. Its results are fresh.

    Arguments are converted to the examples' dtypes, and broadcast.
    """

    def __init__(self, block: Block, arguments: Sequence[Leaf], result: Form) -> None:
        self.block, self.arguments, self.result = block, arguments, result

    def __call__(self, *values: Any) -> Any:
        return self.bind(*values[len(self.arguments) :])(*values[: len(self.arguments)])

    def bind(self, *captures: Any) -> Callable[..., Any]:
        """The function of the arguments alone, for one thread. A call costs about two microseconds."""
        executable, form, leaves = self._executable, self.result, leaf_forms(self.result)
        kernel, count = executable.kernel, len(self.arguments)
        if not all(type.is_static for type in (*kernel.params, *kernel.results)):
            return partial(self._with_lengths, captures)
        inputs, outputs = (
            [np.empty(x.shape, x.dtype) for x in types] for types in (kernel.params[:count], kernel.results)
        )
        fixed = [np.require(x, type.dtype, ["C", "A"]) for x, type in zip(captures, kernel.params[count:])]
        buffers = [*inputs, *fixed, *outputs, *executable.constants]
        addresses = (ctypes.c_void_p * len(buffers))(*(x.ctypes.data for x in buffers))
        run = partial(executable._run, executable.job, addresses)
        slots = [_viewed(x, leaf) for x, leaf in zip(inputs, self.arguments)]

        def call(*arguments: Any, kept: Any = (executable, buffers)) -> Any:
            for slot, x in zip(slots, arguments):
                slot[...] = x
            run()
            if type(form) is Leaf:
                return plain_as(outputs[0].copy(), form)
            return unflatten(form, map(plain_as, map(np.ndarray.copy, outputs), leaves))

        return call

    def _with_lengths(self, captures: Sequence[Any], *arguments: Any) -> Any:
        given = [as_pairs(np.asarray(x, leaf.type.dtype)) for x, leaf in zip(arguments, self.arguments)]
        results = self._executable.run([*given, *captures])
        return unflatten(self.result, map(plain_as, results, leaf_forms(self.result)))

    @cached_property
    def _executable(self) -> Any:
        return _backend().compiled(finalise(self.block))


@dataclass(frozen=True, eq=False)
class Subroutine:
    """`Subroutine(*compiled(f, *examples))` stands for f, whose Python never runs again.

    It is inlined while tracing. As a tree it can be passed to an opaque call, and is native code there.
    """

    code: Compiled
    captures: tuple[Any, ...]

    def __call__(self, *arguments: Any) -> Any:
        if thread.trace is None:
            return self._bound(*arguments)
        code = self.code
        given = [pairs_of(x, leaf.type.dtype) for x, leaf in zip(arguments, code.arguments)]
        results = current().inline(code.block, [*given, *map(value_of, self.captures)])
        return unflatten(code.result, map(wrap_as, results, leaf_forms(code.result)))

    def blank(self) -> Any:
        """Zeros like its first result."""
        dtype, shape = leaf_forms(self.code.result)[0].type
        if not all(type(n) is int for n in shape) and self.code.block.found_lengths:
            message = "a function that a solver calls works out the length of its result from values"
            raise refusal(ErrorCode.DYNAMIC_SHAPE, message, "select the data outside that function")
        return wrap(Const(Type(dtype, shape), 0))

    @cached_property
    def _bound(self) -> Callable[..., Any]:
        return self.code.bind(*self.captures)


def _viewed(buffer: Array, leaf: Leaf) -> Array:
    return buffer.view(leaf.type.dtype)[..., 0] if leaf.type.is_complex else buffer

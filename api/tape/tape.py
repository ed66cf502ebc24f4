"""Define-by-run gradients: NumPy computes real values, and a tape records each call.

The backward pass runs each call's cached pullback (see `pullbacks`). Those know nothing of entries that a
later call discards, so if a NaN reaches a gradient, the whole recording is differentiated once more as one
function, exactly as Grad would do it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..base.errors import ErrorCode
from ..base.forms import Static
from ..tracing.core import boundaries
from ..tracing.core.trace import refusal, thread
from ..tracing.core.traced import StandIn, unboxed
from ..tracing.core.trees import leaf_forms, map_tips, unflatten
from ..transformed import debugger
from ..transformed.hidden import Hidden, unseen
from ..tree import flattened
from . import scipy_fft
from .bypasses import bypassed, registered_callers
from .recording import record
from .steps import TapeNode, TapeStep, differentiate_whole
from .variable import Variable


class Tape:
    """Records what happens to its variables, for one backward pass.

    >>> tape = Tape()
    >>> x = tape.var(np.array([2.0]))
    >>> tape.backward(x * x)
    >>> tape.grad(x)
    array([4.])
    """

    def __init__(self) -> None:
        self._steps: list[TapeStep] | None = []  # None once consumed
        self._inputs: list[TapeNode] = []
        self._probes: list[tuple[TapeNode, str]] = []  # see Note [Hidden floats]
        self._done = False  # the backward pass ran to its end
        self._made_inside = registered_callers()

    def var(self, value: Any) -> Any:
        """A variable that holds a copy of a float or a float array; or a tree of them, for a tree."""
        self._recording()
        form, leaves = flattened(value)
        if thread.trace is not None:
            message = "a Tape needs real values, so it cannot be used inside a transformed function"
            raise refusal(ErrorCode.UNSUPPORTED_OP, message, "use gf.Grad here, or an opaque gf.Custom")
        if any(isinstance(x, StandIn) for x in leaves):
            message = "tape.var takes plain values, and was given a variable or a traced value"
            raise refusal(ErrorCode.ESCAPED_VALUE, message, "pass x.value")
        floats = [leaf.type.is_inexact for leaf in leaf_forms(form)]
        if not any(floats):
            message = f"tape.var was given {type(value).__name__} with no float to differentiate"
            raise refusal(ErrorCode.NOT_DIFFERENTIABLE, message, "pass 3.0, not 3")
        if hidden := Hidden(form):
            form = hidden.replaced(self._probe, "tree")
        return unflatten(form, (self._input(x) if is_float else x for x, is_float in zip(leaves, floats)))

    def _input(self, x: Any) -> Variable:
        node = TapeNode(np.array(x, x.dtype.newbyteorder("=")) if isinstance(x, np.ndarray) else x)
        self._inputs.append(node)
        variable = Variable(self, node)
        variable._input = node
        return variable

    def _probe(self, x: Any, path: str) -> Any:
        if isinstance(x, StandIn):  # its gradient goes to the variable that it came from
            return x
        variable = self._input(x)
        self._probes.append((variable._node, path))
        return variable

    def backward(self, result: Any) -> None:
        """Find the gradients of a variable, or of the sum of its entries. This frees the recording."""
        result = unboxed(result)
        if not isinstance(result, Variable):
            message = f"backward needs a variable of this tape, and was given {type(result).__name__}"
            hint = "compute the result from tape.var(...) without going through .value"
            raise refusal(ErrorCode.NOT_DIFFERENTIABLE, message, hint)
        result._require_on(self)
        if result.dtype.kind == "c":
            raise refusal(ErrorCode.NOT_SCALAR, "backward needs a real result", "take .real or abs() of it")
        steps, last = self._recording(), result._current()
        self._steps = None
        last.adjoint = np.ones(result.shape, result.dtype)[()]
        with np.errstate(all="ignore"):
            for step in reversed(steps):
                step.pull()
        for node, path in self._probes:
            if node.adjoint is not None and np.any(node.adjoint):
                raise unseen(path)
        found = [node.adjoint for node in self._inputs if node.adjoint is not None]
        if not all(np.isfinite(x).all() for x in found) or (debugger.get() and np.isnan(last.value).any()):
            differentiate_whole(steps, self._inputs, last)
        self._inputs = []
        self._done = True

    def grad(self, variable: Any) -> Any:
        """The gradient for what `var` returned, after `backward`."""
        form, leaves = flattened(variable)
        variables = [x for x in leaves if isinstance(x, Variable)]
        for x in variables:
            x._require_on(self)
        if not variables or any(x._input is None for x in variables):
            message = "gradients are kept only for what tape.var returned"
            raise refusal(ErrorCode.NOT_DIFFERENTIABLE, message, "pass that variable")
        if not self._done:
            message = "this tape has no gradients yet"
            raise refusal(ErrorCode.NOT_DIFFERENTIABLE, message, "call tape.backward(result) first")
        form = map_tips(form, lambda tip: Static(None) if isinstance(tip, Static) else tip)
        return unflatten(
            form, (x._input.gradient() if isinstance(x, Variable) and x._input else None for x in leaves)
        )

    def _recording(self) -> list[TapeStep]:
        if self._steps is None:
            hint = "make a new Tape, and new variables from x.value"
            raise refusal(ErrorCode.ESCAPED_VALUE, "backward has already consumed this tape", hint)
        if boundaries.REPLACEMENTS and (names := registered_callers() - self._made_inside):
            raise bypassed(min(names))
        scipy_fft.listen()
        return self._steps

    _record = record

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_probes": []} | state)  # release 7d1b9a2 had none

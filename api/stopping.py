"""Where a gradient stops: `NoGrad`, `stop_gradient`, and the flat side of `relu`."""

from __future__ import annotations

import gc
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from .base.errors import ErrorCode
from .base.forms import Form, Static
from .base.types import BOOL, INT64
from .ir.program import Value
from .tracing import capture
from .tracing.core import boundaries
from .tracing.core.dispatch import dispatch
from .tracing.core.operands import value_of
from .tracing.core.registry import implements
from .tracing.core.trace import current, refusal
from .tracing.core.traced import StandIn, Traced, unboxed, wrap
from .tracing.core.trees import tips, unflatten
from .tracing.functions import Arguments, trace_call
from .transformed import Transformed
from .tree import flattened

_NOT_DATA = (type, ModuleType, FunctionType, FrameType, Transformed)


class NoGrad(Transformed):
    """`f` with a gradient of zero. The value flows, and nothing inside needs a derivative."""

    def _apply(self, /, *args: Any, **kwargs: Any) -> Any:
        call = trace_call(self._function, Arguments.passed(args, kwargs), {}, once=True)
        _require_nothing_hidden(call.result)
        return call.finish(current().inline(call.block, list(map(_stopped, call.operands()))))


def stop_gradient(x: Any) -> Any:
    """A copy of a number, an array or a tree, with a gradient of zero."""

    def stop(leaf: Any) -> Any:
        if isinstance(leaf, StandIn):
            return dispatch(stop_gradient, (leaf,), {})
        return capture.fresh(np.array(leaf)) if isinstance(leaf, np.ndarray) else leaf

    if isinstance(x := unboxed(x), StandIn):
        return stop(x)
    form, leaves = flattened(x)
    _require_nothing_hidden(form)
    return unflatten(form, map(stop, leaves))


@implements(stop_gradient)
def _stop_gradient(x: Any) -> Any:
    return wrap(_stopped(x.read()), x.kind) if isinstance(x, Traced) else stop_gradient(x)


def _stopped(value: Value) -> Value:
    return current().apply("stop_gradient", value) if value.type.is_inexact else value


def _require_nothing_hidden(form: Form) -> None:
    """An object that is no tree is passed on as it is, so the gradient would go on through its insides."""
    for tip in tips(form):
        if isinstance(tip, Static) and _holds_varying_float(tip.value):
            message = f"the gradient cannot be stopped inside a {type(tip.value).__name__}, which is no tree"
            hint = "use a dict, tuple or dataclass, or gf.tree.register"
            raise refusal(ErrorCode.UNSUPPORTED_TYPE, message, hint)


def _holds_varying_float(holder: Any) -> bool:
    waiting, seen = [holder], set()
    while waiting:
        x = waiting.pop()
        if id(x) in seen or isinstance(x, _NOT_DATA) or boundaries.is_constant_class(type(x)):
            continue
        seen.add(id(x))
        if not isinstance(x, StandIn):
            waiting += gc.get_referents(x)
        elif not isinstance(x, Traced) or (x.ir_type.is_inexact and not x.is_constant):
            return True
    return False


def relu(x: Any) -> Any:
    """`max(x, 0)` for each entry. Its slope is the step function, which has no derivative itself."""
    if isinstance(x := unboxed(x), StandIn):
        return dispatch(relu, (x,), {})
    return np.maximum(x, 0).item() if type(x) in (float, int) else np.maximum(x, 0)


@implements(relu)
def _relu(x: Any) -> Any:
    value, trace = value_of(x), current()
    if value.type.dtype == BOOL:
        return wrap(trace.cast(value, INT64))
    result = trace.apply("relu", value) if value.type.is_inexact else trace.apply("maximum", value, 0)
    return wrap(result, x.kind if type(x) is Traced else None)

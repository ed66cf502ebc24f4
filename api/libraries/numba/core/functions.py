"""Calls of functions under `njit`, `jit` and `vectorize`.

Numba compiles each call as it would the plain one. That says which signature applies and what the result is
converted to, and fixes the globals at the same moment. Then the body is followed, in Numba's `Dialect`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.registry import CPUDispatcher, cpu_target
from numba.experimental.jitclass.base import JitClassType
from numba.np.numpy_support import from_dtype
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc
from numba.stencils.stencil import StencilFunc

from ....base.errors import TransformError
from ....base.types import DType
from ....tracing.capture import hooks
from ....tracing.capture.python import foreign
from ....tracing.capture.python.calls import BY_CLASS, overrides
from ....tracing.capture.python.ported import holds_unknown
from ....tracing.capture.state.access import load
from ....tracing.core.decisions import LeaveToLibrary
from ....tracing.core.dispatch import deliver
from ....tracing.core.operands import as_array
from ....tracing.core.registry import implements
from ....tracing.core.trace import current, here
from ....tracing.core.traced import Traced, is_python_number, stand_ins, wish_for
from ....vmap import Vmap
from .dialect import CALLERS, Dialect
from .frozen import compiling, reached
from .typing import cast, converted, refuse, type_of

_UNFOLLOWED = {GUFunc: "a `guvectorize` function", StencilFunc: "a `stencil`", JitClassType: "a `jitclass`"}


def _from_python(follow: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """On values that are known, Numba's own code gives the answer."""
    trace, given = current(), (args, kwargs)
    trace.at = site = here()
    is_constant = all(isinstance(x, Traced) and x.is_constant for x in stand_ins(given, []))
    if is_constant or (LeaveToLibrary(site) in trace.decisions and not holds_unknown(given)):
        reached([function, *args, *kwargs.values()])  # refuses draws
        return foreign.call(function, args, kwargs)
    try:
        return follow(None, function, *args, **kwargs)
    except TransformError:
        if not holds_unknown(given):
            trace.retry_with(LeaveToLibrary(site))
        wish_for(given)
        raise


def _require_options(dispatcher: Any) -> None:
    if dispatcher.targetoptions.get("forceobj"):
        raise refuse("a function in the object mode", "call its `.py_func`")
    if dispatcher.locals:
        raise refuse("the option `locals`", "convert the variables where they are assigned")


def _jitted(caller: Dialect | None, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    _require_options(function)
    bound = inspect.signature(function.py_func).bind(*map(load, args), **kwargs)
    signature = _signature(function, bound)
    bound.apply_defaults()
    for (name, x), type in zip(bound.arguments.items(), signature.args):
        bound.arguments[name] = converted(x, type)
    model = function.targetoptions.get("error_model", caller.error_model if caller else "python")
    result = Dialect(model).run(function.py_func, bound.args, bound.kwargs)
    return converted(result, signature.return_type, boxed=caller is None)


def _signature(function: Any, bound: inspect.BoundArguments) -> Any:
    """The one that Numba picks for a call."""
    for order in "CF":
        given = [
            type_of(bound.arguments.get(name, ()), order)
            if name in bound.arguments or p.kind is p.VAR_POSITIONAL
            else types.Omitted(p.default)
            for name, p in bound.signature.parameters.items()
        ]
        with compiling([function, *bound.arguments.values()]):
            if function._can_compile:
                return _compiled(function, tuple(given))
            known = function.nopython_signatures
            if found := cpu_target.typing_context.resolve_overload(function, known, given, {}, False):
                return found
    raise TypeError(f"No matching definition for argument type(s) {', '.join(map(str, given))}")


def _compiled(function: Any, given: tuple[Any, ...]) -> Any:
    entry = function.compile(given)
    return next(made.signature for made in function.overloads.values() if made.entry_point is entry)


def _vectorized(caller: Dialect | None, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    _require_options(function._dispatcher)
    args, outs = args[: function.nin], args[function.nin :] or (kwargs.pop("out", None),)
    if kwargs:
        raise refuse(f"the keyword `{next(iter(kwargs))}`, for a vectorized function", "leave it out")
    operands = [x if is_python_number(x) else as_array(load(x)) for x in args]
    *inputs, output = _loop(function, operands)

    def element(*scalars: Any) -> Any:
        numbers = tuple(converted(x, from_dtype(dtype)) for x, dtype in zip(scalars, inputs))
        return cast(Dialect("numpy").run(function._dispatcher.py_func, numbers, {}), output)

    if mapped := [k for k, x in enumerate(operands) if np.ndim(x)]:
        spread = dict(zip(mapped, np.broadcast_arrays(*(operands[k] for k in mapped))))
        flat = [spread[k].ravel() if k in spread else x for k, x in enumerate(operands)]
        each = Vmap(element, [0 if k in spread else None for k in range(len(flat))])
        result = each._apply(*flat).reshape(spread[mapped[0]].shape)
    else:
        result = element(*operands)
    return deliver(result, outs[0][0] if type(outs[0]) is tuple else outs[0], broadcasts=True)


def _loop(function: Any, operands: list[Any]) -> tuple[DType, ...]:
    """The dtypes of the loop that NumPy picks. A call on no entries has Numba make it, if it must."""
    are_numbers = all(map(is_python_number, operands))
    samples = [x.__class__(0) if is_python_number(x) else np.empty(0, x.dtype) for x in operands]
    samples = [np.empty(0, type(x)) for x in samples] if are_numbers else samples
    with compiling([function]):
        function(*samples)
    given = (type(x) if type(x) in (int, float, complex) else np.result_type(x) for x in samples)
    return tuple(function.ufunc.resolve_dtypes((*given, None)))


def _refused(what: str, caller: Dialect | None, /, *args: Any, **kwargs: Any) -> Any:
    raise refuse(what, "write it with numba.njit, or wrap it in gf.Custom with `result_like`")


CALLERS.update({CPUDispatcher: _jitted, DUFunc: _vectorized})
CALLERS.update({cls: partial(_refused, what) for cls, what in _UNFOLLOWED.items()})
BY_CLASS.update({cls: partial(_from_python, follow) for cls, follow in CALLERS.items()})
BY_CLASS[JitClassType] = partial(CALLERS[JitClassType], None)  # on constants too: its objects change
for _cls in (DUFunc, GUFunc):  # these hand their calls to `__array_ufunc__`, which is how a tape meets them
    implements(_cls.__call__)(partial(CALLERS[_cls], None))
overrides(numba.prange)(partial(hooks.call, range))

"""Python as Numba runs it: the hooks that differ, for the body of one of its functions.

Numba has no weak scalars. It computes with narrow integers in 64 bits, lets integers wrap, and by default
raises for a scalar that is divided by zero. So each operator asks Numba for the types that it would work in.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.registry import cpu_target

from ....tracing.capture import hooks
from ....tracing.capture.control.sequences import MAKERS, plain
from ....tracing.capture.python.calls import follow_source
from ....tracing.capture.python.folds import accumulated
from ....tracing.capture.state.snapshots import is_local
from ....tracing.core.dispatch import call_method
from ....tracing.core.registry import name_of
from ....tracing.core.sizes import bounds, require
from ....tracing.core.storage import View
from ....tracing.core.trace import current, here
from ....tracing.core.traced import Traced, TracedArray
from ....tracing.policy.code import is_users
from .typing import (
    NUMBERS,
    cast,
    converted,
    dtype_of,
    is_narrow,
    refuse,
    require_plain,
    signature_of,
    type_of,
)

_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_DIVISIONS = ("truediv", "floordiv", "mod")
_GROWING = ("add", "sub", "mul", "pow", "lshift", "neg", "invert")
_CARRYING = (len, isinstance, print, np.ndarray.astype)
CALLERS: dict[type, Callable[..., Any]] = {}  # by a callee's class; they take a dialect first


def _is_numeric(x: Any) -> bool:
    return isinstance(x, Traced | int | float | complex | np.number | np.bool_)


class Dialect:
    """Stands for the module of hooks."""

    def __init__(self, error_model: str) -> None:
        self.error_model = error_model

    def __getattr__(self, name: str) -> Any:
        return getattr(hooks, name)

    def run(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return follow_source(function, args, kwargs, self)

    def unary(self, name: str, x: Any) -> Any:
        return self._operate(name, x) if _is_numeric(x) else hooks.unary(name, x)

    def binary(self, name: str, a: Any, b: Any) -> Any:
        return self._operate(name, a, b) if _is_numeric(a) and _is_numeric(b) else hooks.binary(name, a, b)

    def compare(self, a: Any, name: str, b: Any, *later: Any) -> Any:
        result = self.binary(name, a, b) if name in _COMPARISONS else hooks.compare(a, name, b)
        if not later:
            return result
        return hooks.both(result, lambda: self.compare(b, later[0], later[1](), *later[2:]), (b, later))

    def fold(self, function: Any, produce: Any, is_list: bool, /, *args: Any, **kwargs: Any) -> Any:
        if function is sum:
            return accumulated(produce, partial(self.binary, "add"), *(args or [kwargs.get("start", 0)]))
        if function in (min, max, any, all):
            return hooks.fold(function, produce, is_list, *args, **kwargs)
        return self.call(function, hooks.collect(produce), *args, **kwargs)

    def in_place(self, name: str, a: Any, b: Any) -> Any:
        if not (_is_numeric(a) and _is_numeric(b)):
            return hooks.in_place(name, a, b)
        if type(a) is not TracedArray:
            return self._operate(name, a, b)
        _require_apart(a, b)
        a[...] = self._operate(name, a, b, is_stored=True)
        return a

    def _operate(self, name: str, *operands: Any, is_stored: bool = False) -> Any:
        current().at, function = here(), getattr(operator, f"__{name}__")
        if name == "matmul" or _is_small_arithmetic(name, operands):
            return function(*operands)
        signature = signature_of(function, tuple(map(type_of, operands)))
        if signature is None:
            raise refuse(f"`{name}` of these types, in a function", "convert the operands with .astype")
        dtype = dtype_of(signature.return_type)
        if isinstance(signature.return_type, NUMBERS) and TracedArray not in map(type, operands):
            operands = tuple(cast(x, dtype_of(type)) for x, type in zip(operands, signature.args))
            if name in _DIVISIONS and self.error_model == "python":
                require(operands[1] != 0, ZeroDivisionError, "division by zero")
        elif name in _COMPARISONS:
            operands = tuple(cast(x, dtype_of(type_of(x))) for x in operands)
        elif dtype.kind in "biu" and dtype.itemsize < 8 and _may_outgrow(name, dtype.kind) and not is_stored:
            # Whether it wraps depends on whether Numba fuses it with the next operation.
            raise refuse(
                f"arithmetic on arrays of {dtype}, in a function", "convert one with .astype(np.int64)"
            )
        else:
            operands = tuple(cast(x, dtype) for x in operands)
        with np.errstate(all="ignore"):
            result = function(*operands)
        return (
            cast(result, dtype) if type(result) is TracedArray else converted(result, signature.return_type)
        )

    def sequence(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        function = range if function is numba.prange else function
        if id(function) in MAKERS:
            return hooks.sequence(function, *args, **kwargs)
        return self.call(function, *map(plain, args), **kwargs)

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        current().at = here()
        if type(function) in CALLERS:
            return CALLERS[type(function)](self, function, *args, **kwargs)
        if isinstance(function, type) and issubclass(function, np.number):
            function = numba.from_dtype(np.dtype(function))
        if isinstance(function, NUMBERS):
            return converted(args[0], function)
        if function is numba.prange:
            return hooks.call(range, *args)
        if function in (numba.literally, numba.literal_unroll):
            return args[0]
        if is_users(function) and is_local(function):
            return self.run(function, args, kwargs)
        require_plain(getattr(function, "__self__", function))
        if is_users(function) or str(getattr(function, "__module__", None)).startswith("numba"):
            hint = "write it as a function under numba.njit"  # an overload need not do what its Python does
            raise refuse(f"a call of {name_of(function)} from a function", hint)
        args, kwargs = tuple(map(_for_numpy, args)), {name: _for_numpy(x) for name, x in kwargs.items()}
        return _as_typed(function, args, kwargs)


def _for_numpy(x: Any) -> Any:
    """As in `np.zeros(3, numba.float64)`."""
    return dtype_of(x) if isinstance(x, NUMBERS) else x


def _may_outgrow(name: str, kind: str) -> bool:
    return name in _GROWING and not (kind == "b" and name in ("mul", "invert"))


def _is_small_arithmetic(name: str, operands: tuple[Any, ...]) -> bool:
    """Whether Python's ints give the same, as they mostly do for sizes and positions."""
    if name not in ("add", "sub", "mul", *_COMPARISONS) or any(x.__class__ is not int for x in operands):
        return False
    a, b = (max(map(abs, bounds(x))) for x in operands)
    return name in _COMPARISONS or (a * b if name == "mul" else a + b) < 2**63


def _require_apart(target: TracedArray, x: Any) -> None:
    """NumPy copies an operand that overlaps the target. Numba reads entries that it has already written."""
    if type(x) is not TracedArray or not target.cell.may_share(x.cell):
        return
    whole, paths = target.cell.type, (target.path, x.path)
    windows = [path[0] for path in paths if len(path) == 1 and isinstance(path[0], View)]
    if target.cell is x.cell and paths == ((), ()):
        return
    if target.cell is x.cell and len(windows) == 2 and whole.is_static:
        if not any(view.indices for view in windows):
            memory = np.empty(whole.shape, bool)
            a, b = (view.window.strided(memory, ()) for view in windows)
            if a.__array_interface__ == b.__array_interface__ or not np.shares_memory(a, b):
                return
        elif whole.rank == 2 and target.ndim == x.ndim == 1 and target.extents == x.extents:
            strides = {tuple(view.window.strides([whole.shape[1], 1])) for view in windows}
            if (strides, x.extents) in (({(1,)}, whole.shape[1:]), ({(whole.shape[1],)}, whole.shape[:1])):
                return  # two whole rows or columns
    raise refuse(
        "an update by an operand that may overlap it, in a function", "take a .copy() of the operand"
    )


def _as_typed(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A library's function. Given narrow numbers, it must have Numba's type of result."""
    is_method = type(function) is partial and function.func is call_method
    given = [*(function.args[1:] if is_method else ()), *args, *kwargs.values()]
    numeric = [x for x in given for x in (x if type(x) is tuple else [x]) if _is_numeric(x)]
    is_carrying = (function.args[0] if is_method else function) in _CARRYING or isinstance(function, type)
    is_ours = is_method or not isinstance(getattr(function, "__self__", None), list | dict | set)
    if is_carrying or not is_ours or not any(is_narrow(type_of(x)) for x in numeric):
        return hooks.call(function, *args, **kwargs)
    callee = function
    if is_method:
        callee = cpu_target.typing_context.resolve_getattr(
            type_of(function.args[1]), function.args[0].__name__
        )
    signature = signature_of(
        callee, tuple(map(type_of, args)), tuple((k, type_of(x)) for k, x in kwargs.items())
    )
    name = name_of(function.args[0] if is_method else function)
    if signature is None:
        raise refuse(f"{name} of narrow numbers, in a function", "convert them to 64 bits first")
    if not isinstance(wanted := signature.return_type, (*NUMBERS, types.Array)):
        return converted(hooks.call(function, *args, **kwargs), wanted)
    dtype = dtype_of(wanted)
    if function in (min, max) or (type(function) is np.ufunc and len(args) == function.nin):
        own = dtype.kind == "b" or function in (np.abs, np.ldexp)  # the operands are not of the result's type
        args = tuple(cast(x, dtype_of(type_of(x)) if own else dtype) if _is_numeric(x) else x for x in args)
    result = hooks.call(function, *args, **kwargs)
    ours = dtype_of(type_of(result))
    if ours != dtype and ours.kind in "iu" and ours.itemsize < dtype.itemsize:
        raise refuse(f"{name} of {ours}, which gives {dtype} in a function", "convert it to 64 bits first")
    return cast(result, dtype) if isinstance(wanted, types.Array) else converted(result, wanted)

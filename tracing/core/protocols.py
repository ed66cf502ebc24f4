"""Python's operators and NumPy's protocols on stand-ins. Each only names its callee for `dispatch`.

`dispatch` needs the classes in `traced`, so they get these methods here, when the package is imported.
"""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...base.forms import Kind
from .dispatch import call_method, dispatch
from .operands import value_of
from .traced import StandIn, Traced, TracedArray, is_python_number, stand_ins, wrap

ARITHMETIC: dict[str, np.ufunc] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide,
    "mod": np.remainder, "pow": np.power, "matmul": np.matmul, "and": np.bitwise_and, "or": np.bitwise_or,
    "xor": np.bitwise_xor, "lshift": np.left_shift, "rshift": np.right_shift, "divmod": np.divmod,
}  # fmt: skip
COMPARISONS: dict[str, np.ufunc] = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater,
    "ge": np.greater_equal,
}  # fmt: skip
_UNARY: dict[str, np.ufunc] = {
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}
_OPERANDS = (StandIn, np.ndarray, np.generic, int, float, complex, list, tuple, range)


class _Protocols:
    """Methods for StandIn."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if len(kwargs.get("out", ())) == 1:
            (kwargs["out"],) = kwargs["out"]
        if type(ufunc) is not np.ufunc:  # Numba's
            return dispatch(getattr(type(ufunc), method), (ufunc, *args), kwargs)
        if method == "__call__":
            return dispatch(ufunc, args, kwargs)
        return dispatch(getattr(np.ufunc, method), (ufunc, *args), kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return dispatch(function, tuple(map(_listed, args)), {k: _listed(x) for k, x in kwargs.items()})

    def __getattr__(self: Any, name: str) -> Any:
        member = None if name.startswith("_") else getattr(np.ndarray, name, None)
        if member is None and type(self) is Traced and name[0] != "_" and hasattr(self.__class__, name):
            return self.plain_attribute(name)
        if member is None:
            cls = type(self) if name.startswith("_") else self.__class__  # which an empty instance cannot say
            raise AttributeError(f"'{cls.__name__}' object has no attribute '{name}'")
        return partial(call_method, member, self) if callable(member) else dispatch(member, (self,), {})

    def __getitem__(self, key: Any) -> Any:
        return dispatch(operator.getitem, (self, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        dispatch(operator.setitem, (self, key, value), {})

    def __round__(self, digits: Any = None) -> Any:
        return dispatch(round, (self,) if digits is None else (self, digits), {})


def _listed(x: Any) -> Any:
    """NumPy finds stand-ins in any sequence, such as a deque, and `stand_ins` only in the built-in ones."""
    is_other = not issubclass(type(x), StandIn | np.ndarray | list | tuple | dict | str | range)
    is_sequence = is_other and hasattr(type(x), "__len__") and hasattr(type(x), "__getitem__")
    return list(x) if is_sequence and not isinstance(x, np.dtype) and stand_ins(list(x), []) else x


def _binary(python: Any, ufunc: np.ufunc, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        args = (other, self) if reflected else (self, other)
        if (all(map(is_python_number, args)) or _complex_takes(*args)) and ufunc is not np.matmul:
            return _on_numbers(python, ufunc, *args)
        if python is operator.mul and type(self) is Traced and isinstance(other, list | tuple | str):
            return other * operator.index(self)
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        is_square = ufunc is np.power and type(args[1]) is int and args[1] == 2
        if is_square and isinstance(args[0], TracedArray) and args[0].dtype.kind == "b":
            return dispatch(np.square, args[:1], {})  # NumPy's shortcut gives int8, and `power` int64
        return dispatch(ufunc, args, {})

    return method


def _complex_takes(a: Any, b: Any) -> bool:
    """Python's complex takes an np.float64 on its right for a float."""
    return Traced in (type(a), type(b)) and (a.__class__, b.__class__) == (complex, np.float64)


def _unary(python: Any, numpy: Any) -> Callable[[Any], Any]:
    return lambda self: (
        _on_numbers(python, numpy, self) if is_python_number(self) else dispatch(numpy, (self,), {})
    )


def _on_numbers(python: Any, numpy: Any, *numbers: Any) -> Any:
    """What Python defines for its complex numbers, it computes as NumPy does."""
    if not any(isinstance(x, complex) for x in numbers):
        return dispatch(python, numbers, {})
    python(*(x.__class__(1) for x in numbers))  # raises Python's own TypeError
    return wrap(value_of(dispatch(numpy, numbers, {})), Kind.PYTHON)


def _in_place(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if ufunc is np.matmul and np.ndim(other) < 2:
            raise ValueError(
                "inplace matrix multiplication requires a right operand of at least two dimensions"
            )
        return dispatch(ufunc, (self, other), {"out": self})

    return method


def _assign_flat(array: TracedArray, values: Any) -> None:
    array.flat[...] = values


def _assign_part(name: str, array: TracedArray, values: Any) -> None:
    if name == "imag" and array.dtype.kind != "c":
        raise TypeError("array does not have imaginary part to set")
    getattr(array, name)[...] = values


def install() -> None:
    methods: dict[str, Any] = dict(inspect.getmembers(_Protocols, inspect.isfunction))
    of_arrays: dict[str, Any] = {"flat": property(partial(call_method, np.ndarray.flat), _assign_flat)}
    for name in ("real", "imag"):
        of_arrays[name] = property(
            partial(call_method, getattr(np.ndarray, name)), partial(_assign_part, name)
        )
    for name, ufunc in ARITHMETIC.items():
        python = getattr(operator, f"__{name}__", divmod)
        methods[f"__{name}__"] = _binary(python, ufunc)
        methods[f"__r{name}__"] = _binary(python, ufunc, reflected=True)
        of_arrays[f"__i{name}__"] = _in_place(ufunc)
    methods |= {f"__{name}__": _binary(getattr(operator, name), f) for name, f in COMPARISONS.items()}
    methods |= {f"__{name}__": _unary(getattr(operator, name), f) for name, f in _UNARY.items()}
    methods |= {f"__{f.__name__}__": _unary(f, f) for f in (math.floor, math.ceil, math.trunc)}
    for cls, members in ((StandIn, methods), (TracedArray, of_arrays)):
        for name, member in members.items():
            setattr(cls, name, member)

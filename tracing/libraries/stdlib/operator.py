"""The other spellings of Python's operators: `operator.add(a, b)`, `a.__add__(b)` and `float.__add__(a, b)`.

Each is sent where `a + b` goes, so that an operation has one implementation.
"""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from types import BuiltinMethodType, MethodDescriptorType, MethodWrapperType, WrapperDescriptorType
from typing import Any

import numpy as np

from ...capture.control.branches import negation
from ...capture.python import foreign
from ...capture.python.attributes import get_attribute, ordinary_attribute, set_ordinary
from ...capture.python.calls import BY_CLASS, OVERRIDES, call, construct
from ...capture.python.containers import LIST_METHODS
from ...capture.python.items import Subscripts
from ...capture.python.operators import binary, compare, in_place, iterate, truth, unary
from ...capture.state.access import load
from ...capture.state.markers import Shared
from ...core.protocols import ARITHMETIC, COMPARISONS
from ...core.traced import StandIn, Traced, stand_ins
from ...policy.objects import CONTAINERS

_ARITHMETIC = [name for name in ARITHMETIC if name != "divmod"]  # which is a builtin, and no operator


def _concat(join: Callable[..., Any], a: Any, b: Any) -> Any:
    if isinstance(a, np.ndarray) or not hasattr(a.__class__, "__getitem__") or isinstance(a, StandIn):
        raise TypeError(f"'{a.__class__.__name__}' object can't be concatenated")
    return join("add", a, b)


_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: partial(binary, name) for name in (*_ARITHMETIC, *COMPARISONS)},
    **{f"i{name}": partial(in_place, name) for name in _ARITHMETIC},
    **{name: partial(unary, name) for name in ("neg", "pos", "invert", "abs")},
    "inv": partial(unary, "invert"),
    "not": lambda x: negation(truth(x)),
    "getitem": lambda x, key: load(Subscripts(x)[key]),
    "setitem": lambda x, key, value: Subscripts(x).__setitem__(key, value),
    "delitem": lambda x, key: Subscripts(x).__delitem__(key),
    "contains": lambda x, item: compare(item, "in", x),
    "concat": partial(_concat, binary),
    "iconcat": partial(_concat, in_place),
    "call": call,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {  # those of `operator` that are no special methods
    "truth": truth,
    "is_": lambda a, b: compare(a, "is", b),
    "is_not": lambda a, b: compare(a, "is not", b),
    "countOf": lambda items, x: LIST_METHODS["count"](call(list, items), x),
    "indexOf": lambda items, x: LIST_METHODS["index"](call(list, items), x),
}
_BUILTINS: dict[str, Any] = {  # what calls each of the other special methods of numbers and arrays
    **{f.__name__: f for f in (bool, int, float, len, round, divmod, math.floor, math.ceil, math.trunc)},
    "index": operator.index,
    "rdivmod": lambda a, b: call(divmod, b, a),
    "iter": lambda x: iter(iterate(x)),
}


def _loading(operation: Callable[..., Any]) -> Callable[..., Any]:
    """A library may hand over items that went by no name."""
    return lambda *args, **kwargs: operation(*map(load, args), **kwargs)


for _name, _operation in [*((f"__{name}__", x) for name, x in _OPERATORS.items()), *_FUNCTIONS.items()]:
    OVERRIDES[id(getattr(operator, _name))] = _loading(_operation)


def _got(get: Callable[[Any, Any], Any], getter: Any, x: Any) -> Any:
    found = [load(get(x, key)) for key in getter.__reduce__()[1]]
    return found[0] if len(found) == 1 else tuple(found)


def _called(caller: Any, x: Any) -> Any:
    maker, args = caller.__reduce__()
    name, *rest = [*maker.args, *args] if isinstance(maker, partial) else args
    return call(get_attribute(x, name), *map(load, rest), **getattr(maker, "keywords", {}))


BY_CLASS[operator.itemgetter] = partial(_got, lambda x, key: Subscripts(x)[key])
BY_CLASS[operator.attrgetter] = partial(_got, lambda x, path: reduce(get_attribute, path.split("."), x))
BY_CLASS[operator.methodcaller] = _called


def _specimen(x: Any) -> Any:
    """A plain number of the same class, to find out whether a method takes it."""
    return x.__class__(1) if type(x) is Traced else np.ones((), x.dtype) if isinstance(x, StandIn) else x


def _of_number(cls: type, method: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    """A method that a class of numbers or of arrays has, with a stand-in among its arguments."""
    if not isinstance(x, cls):
        raise TypeError(f"descriptor '{method.__name__}' does not apply to a '{x.__class__.__name__}' object")
    name = method.__name__[2:-2] if method.__name__.startswith("__") else ""
    is_reflected = name[1:] in _ARITHMETIC and name[0] == "r"
    if not (is_reflected or name in _OPERATORS or name in _BUILTINS):
        return call(getattr(x, method.__name__), *args, **kwargs) if isinstance(x, StandIn) else None
    operands = [x, *args]
    if cls is not np.ndarray and name not in ("getitem", "round"):
        with np.errstate(all="ignore"), contextlib.suppress(ArithmeticError, ValueError):
            if method(*map(_specimen, operands)) is NotImplemented:
                return NotImplemented
    if cls in (int, float):  # these compute on a subclass's instance as on their own
        operands = [call(cls, y) if isinstance(y, cls) else y for y in operands]
    if is_reflected:
        return binary(name[1:], *map(load, operands[::-1]))
    return _OPERATORS[name](*map(load, operands)) if name in _OPERATORS else call(_BUILTINS[name], *operands)


def _unbound(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A method that is written in C, with its owner as the first argument."""
    cls, name = method.__objclass__, method.__name__
    if args and type(args[0]) is Shared:
        return call(getattr(args[0], name), *args[1:], **kwargs) if name[0] != "_" else args[0].refuse()
    if args and name == "__getattribute__" and not isinstance(args[0], StandIn):
        return ordinary_attribute(*args)
    if args and name == "__setattr__":
        return set_ordinary(*args, method)  # type: ignore[call-arg,unused-ignore]
    if args and name == "__call__":
        return (construct if cls is type else call)(*args, **kwargs)
    is_number = issubclass(cls, int | float | np.generic | np.ndarray)
    if (
        args
        and is_number
        and (isinstance(args[0], StandIn) or (name.startswith("__") and stand_ins(args, [])))
    ):
        return _of_number(cls, method, *args, **kwargs)
    if args and cls is list and type(args[0]) is list and name.strip("_") in (*_OPERATORS, "len", "iter"):
        return _OPERATORS.get(name.strip("_"), partial(call, _BUILTINS.get(name.strip("_"))))(*args)
    if args and issubclass(cls, CONTAINERS):
        return foreign.call(method.__get__(args[0]), args[1:], kwargs)
    return foreign.call(method, args, kwargs)


def _bound(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    owner = method.__self__
    if type(method) is MethodWrapperType:
        return _unbound(vars(method.__objclass__)[method.__name__], owner, *args, **kwargs)
    if isinstance(owner, int | float | np.generic) and method.__name__ == "__round__":
        return call(round, owner, *args, **kwargs)
    if type(owner) is list and method.__name__ == "__getitem__":
        return _OPERATORS["getitem"](owner, *args)
    return foreign.call(method, args, kwargs)


BY_CLASS[WrapperDescriptorType] = BY_CLASS[MethodDescriptorType] = _unbound
BY_CLASS[MethodWrapperType] = BY_CLASS[BuiltinMethodType] = _bound

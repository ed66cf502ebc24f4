"""Taking Python values apart into a form and leaves, and putting them together again."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np

from ..ir.errors import ErrorCode, TransformError
from ..ir.forms import Entries, Fields, Form, Items, Kind, Leaf, Registered, Static
from ..ir.types import BOOL, DTYPES, FLOAT64, INT64, DType, Type
from .boundaries import is_constant_class
from .trace import refusal
from .traced import StandIn

MAX_DEPTH = 100
REGISTERED: dict[type, tuple[Callable[[Any], tuple[Sequence[Any], Hashable]], Callable[..., Any]]] = {}
REGISTERED[OrderedDict] = (
    lambda x: (list(x.values()), tuple(x)),
    lambda keys, xs: OrderedDict(zip(keys, xs)),
)

_NUMBERS = {
    cls: Leaf(Kind.PYTHON, Type(dtype)) for cls, dtype in [(float, FLOAT64), (int, INT64), (bool, BOOL)]
}
_CONVERSIONS = {
    "numpy.ma": "x.filled(...), with the mask as a separate array",
    "pandas": "x.to_numpy()",
    "scipy.sparse": "x.toarray()",
}


def _unsupported(what: str, conversion: str) -> TransformError:
    return refusal(ErrorCode.UNSUPPORTED_TYPE, f"{what} is not supported", f"use {conversion}")


def supported(dtype: Any) -> DType:
    """The dtype in native byte order, if the IR has it."""
    if dtype in DTYPES:
        return dtype  # type: ignore[no-any-return]
    native: DType = np.dtype(dtype).newbyteorder("=")
    if native not in DTYPES:
        parts = "x.real and x.imag as two real arrays"
        wide = "np.float32" if native == np.float16 else "np.float64"
        raise _unsupported(f"the dtype {native}", parts if native.kind == "c" else f"x.astype({wide})")
    return native


def leaf_of(x: Any) -> Leaf | None:
    """The form of a number or an array; None for anything else that is allowed."""
    cls = type(x)
    if cls in _NUMBERS:
        if cls is int and not -(2**63) <= x < 2**63:
            raise OverflowError(f"the Python int {x} does not fit in 64 bits")
        return _NUMBERS[cls]
    if cls is np.ndarray or cls is np.memmap:
        return Leaf(Kind.ARRAY, Type(supported(x.dtype), x.shape))
    if isinstance(x, StandIn):
        return Leaf(x.kind, x.ir_type)
    if isinstance(x, str | bytes | Enum | type) or x is None:
        return None
    if isinstance(x, np.generic | complex):
        return Leaf(Kind.SCALAR, Type(supported(np.asarray(x).dtype)))
    for module, conversion in _CONVERSIONS.items():
        if f"{cls.__module__}.".startswith(f"{module}."):
            raise _unsupported(f"the type {cls.__name__}", conversion)
    if isinstance(x, np.ndarray) or hasattr(cls, "__array__"):
        raise _unsupported(f"the type {cls.__name__}", "np.asarray(x)")
    if isinstance(x, float):
        raise _unsupported(f"the type {cls.__name__}", "float(x)")
    return None


def flatten(x: Any, leaves: list[Any], depth: int = 0) -> Form:
    """The form of a value. Its numbers and arrays are appended to `leaves`."""
    cls = type(x)
    if depth > MAX_DEPTH:
        message = f"a tree is nested more than {MAX_DEPTH} deep, or contains itself"
        raise refusal(ErrorCode.LIMIT_EXCEEDED, message, "keep the leaves in a flatter container")

    def forms(children: Any) -> tuple[Form, ...]:
        return tuple([flatten(child, leaves, depth + 1) for child in children])

    if is_constant_class(cls):
        return Static(x)
    if cls in REGISTERED:
        children, context = REGISTERED[cls][0](x)
        return Registered(cls, *REGISTERED[cls], context, forms(children))
    if cls is tuple or cls is list or (issubclass(cls, tuple) and hasattr(cls, "_fields")):
        return Items(cls, forms(x))
    if cls is dict:
        return Entries(tuple(map(_key, x)), forms(x.values()))
    if hasattr(cls, "__dataclass_fields__"):
        declared = [field.name for field in dataclasses.fields(x) if hasattr(x, field.name)]
        added = [
            k for k in getattr(x, "__dict__", ()) if not isinstance(getattr(cls, k, None), cached_property)
        ]
        names = tuple(dict.fromkeys(declared + added))
        return Fields(cls, names, forms(getattr(x, name) for name in names))
    leaf = leaf_of(x)
    if leaf is None:
        return Static(x)
    leaves.append(x)
    return leaf


_TUPLE_KEYS: dict[str, tuple[Any, ...]] = {}


def _key(key: Any) -> Static:
    """A tuple matches by identity, so equal tuples of strings and ints are made the same object."""
    if type(key) is tuple and all(type(part) in (str, int) for part in key):
        key = _TUPLE_KEYS.setdefault(repr(key), key)
    return Static(key)


def unflatten(form: Form, leaves: Iterator[Any]) -> Any:
    if isinstance(form, Leaf):
        return next(leaves)
    if isinstance(form, Static):
        return form.value
    children = [unflatten(child, leaves) for child in form.children]
    if isinstance(form, Items):
        return children if form.cls is list else tuple.__new__(form.cls, children)
    if isinstance(form, Entries):
        return {key.value: child for key, child in zip(form.keys, children)}
    if isinstance(form, Registered):
        return form.unflatten(form.context, children)
    instance: Any = object.__new__(form.cls)
    for name, child in zip(form.names, children):
        object.__setattr__(instance, name, child)
    return instance


def tips(form: Form) -> Iterator[Leaf | Static]:
    """The leaves and static values of a form, in order."""
    if isinstance(form, Leaf | Static):
        yield form
    else:
        for child in form.children:
            yield from tips(child)


def leaf_forms(form: Form) -> list[Leaf]:
    return [tip for tip in tips(form) if isinstance(tip, Leaf)]


def map_tips(form: Form, change: Callable[[Leaf | Static], Form]) -> Form:
    if isinstance(form, Leaf | Static):
        return change(form)
    return dataclasses.replace(form, children=tuple([map_tips(child, change) for child in form.children]))

"""How each object is checked. That depends on what holds its state:

immutable   numbers, strings and the classes in `_IMMUTABLE`: there is nothing to check
followed    containers, functions and records: each part that is read gets a guard of its own
copied      arrays, whose bytes are compared
sealed      any other object: it is guarded whole, by its `fingerprint`, or refused if it has none
"""

from __future__ import annotations

import sys
from collections import deque
from enum import Enum, auto
from functools import partial
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    GenericAlias,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any
from weakref import ref

import numpy as np

from .code import dotted, is_python_class, is_users_class, per_class, prefixes

ATOMS = frozenset({int, float, bool, str, bytes, complex, type(None), range, np.float64, np.ufunc})
CONTAINERS = (list, dict, set, deque)
VIEWS: tuple[type, ...] = (MappingProxyType, type({}.keys()), type({}.values()), type({}.items()))
# Immutable themselves, they hand on what they were made of.
WRAPPERS = (
    tuple, frozenset, slice, MethodType, BuiltinMethodType, MethodWrapperType, partial, property,
    staticmethod, classmethod, ref, *VIEWS,
)  # fmt: skip
_IMMUTABLE_BASES: tuple[Any, ...] = (
    *ATOMS, np.number, np.bool_, np.datetime64, np.dtype, np.finfo, np.iinfo, CodeType, GenericAlias, Enum,
    type(...), type(NotImplemented), type(int | None), type(str.join), type(int.__add__), type(int.real),
    type(partial.func), type(vars(dict)["fromkeys"]), type(np.sum),
)  # fmt: skip
_IMMUTABLE = """
    builtins.object builtins.PyCapsule builtins.fortran builtins.frame builtins.traceback builtins.super
    collections.tuplegetter contextvars.ContextVar ctypes.CField datetime decimal.Decimal fractions
    functools.lru_cache_wrapper gradfuse logging numba.core numba.np numba.stencils pathlib re
    scipy.sparse.linalg.SuperLU builtins.SuperLU struct.Struct thread.RLock thread.lock typing
    uarray.Function zoneinfo"""
_RECORDS = """
    argparse.Namespace collections.ChainMap collections.UserDict collections.UserList queue.LifoQueue
    queue.PriorityQueue queue.Queue thread.local types.SimpleNamespace"""
# The classes written in C that hide nothing.
_TRANSPARENT: tuple[Any, ...] = (*CONTAINERS, BaseException, *WRAPPERS, *_IMMUTABLE_BASES)


def _is_listed(cls: type, names: str) -> bool:
    is_listed = not set(names.split()).isdisjoint(prefixes(dotted(str(cls.__module__), cls.__qualname__)))
    return is_listed and not is_users_class(cls)


class Holds(Enum):
    """Where the instances of a class keep their state."""

    NOTHING = auto()
    PARTS = auto()  # in items, cells or bytes, which tracing can list
    ATTRIBUTES = auto()  # a record
    SEALED = auto()


@per_class
def holds(cls: type) -> Holds:
    if issubclass(cls, type | ModuleType | FunctionType | CellType) or cls in (np.ndarray, np.memmap):
        return Holds.PARTS
    if issubclass(cls, Enum) or (_is_listed(cls, _IMMUTABLE) and not hasattr(cls, "__dataclass_fields__")):
        return Holds.NOTHING
    core = next(base for base in cls.__mro__ if not is_python_class(base))
    is_transparent = core is object or issubclass(core, _TRANSPARENT) or _is_listed(core, _RECORDS)
    is_declared = is_users_class(cls) or hasattr(cls, "__dataclass_fields__") or _is_listed(cls, _RECORDS)
    if is_transparent and is_declared:
        return Holds.ATTRIBUTES
    if issubclass(cls, _IMMUTABLE_BASES):
        return Holds.NOTHING
    if issubclass(cls, CONTAINERS) and type(getattr(cls, "__getitem__", None)) is FunctionType:
        return Holds.SEALED  # its items are not the container's, as in SciPy's `dok_array`
    return Holds.PARTS if issubclass(cls, _TRANSPARENT) else Holds.SEALED


def is_record(x: Any) -> bool:
    """Whether an object's state is its attributes."""
    return holds(type(x)) is Holds.ATTRIBUTES


def is_container(x: Any) -> bool:
    return isinstance(x, CONTAINERS) and not is_sealed(x)


def is_sealed(x: Any) -> bool:
    return holds(type(x)) is Holds.SEALED


def kept_by_numba(cls: type) -> str | None:
    """What to call an object that only Numba's code can look into."""
    for module, what in (("numba.typed", "`numba.typed` container"), ("numba.experimental", "`jitclass`")):
        if any(str(base.__module__).startswith(module) for base in (*cls.__mro__, type(cls))):
            return what
    return None


def is_random(x: Any) -> bool:
    """Whether this is a random generator, or one of its methods."""
    owner = x.__self__ if type(x) in (MethodType, BuiltinMethodType) else x
    of_numpy, of_python = sys.modules.get("numpy.random"), sys.modules.get("_random")
    classes = (of_numpy.Generator, of_numpy.RandomState, of_numpy.BitGenerator) if of_numpy else ()
    return issubclass(type(owner), (*classes, *([of_python.Random] if of_python else [])))


def memory_of(x: Any) -> int:
    """The identity of what owns the bytes of an array or a buffer."""
    while issubclass(type(x), np.ndarray | np.void | memoryview):
        if (base := x.obj if type(x) is memoryview else x.base) is None:
            break
        x = base
    return id(x)


def compares_by_identity(x: Any) -> bool:
    return next(base for base in type(x).__mro__ if "__eq__" in vars(base)) is object


def is_iterator(x: Any) -> bool:
    return hasattr(type(x), "__next__")


def is_terminal(x: Any) -> bool:
    return x is not None and any(x is getattr(sys, name) for name in ("stdout", "stderr"))

"""Which functions can be traced, keyed by the identity of the callee.

    @implements(np.sum, np.ndarray.sum)
    def _sum(a, axis=None, dtype=None, out=None, keepdims=False): ...

A callee is any object: a function, a ufunc, a ufunc method (`np.ufunc.reduce`, which takes the ufunc first),
an ndarray method or property (`np.ndarray.T`), `math.exp` or a builtin. A dotted name such as
"scipy.special.erf" stands for a callee whose module must not be imported for our sake.

The implementation's signature is the list of what is supported: any other keyword is refused by name. An
`out=` keyword that it does not take is served by assigning the result. It is called only when some argument
is not a constant, and any of them may be a plain number, array or list. See `operands` for its tools.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import lru_cache
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

from ...base.errors import ErrorCode, TransformError
from ..policy.code import is_users_class
from .trace import refusal

F = TypeVar("F", bound=Callable[..., Any])

IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}
BY_NAME: dict[str, Callable[..., Any]] = {}
LOADERS: list[Callable[[str], None]] = []  # each registers what it has for the module of this name
_unresolved: dict[str, dict[str, Callable[..., Any]]] = {}  # by module and attribute


def implements(*callees: Any) -> Callable[[F], F]:
    def register(implementation: F) -> F:
        for callee in callees:
            if isinstance(callee, str):
                module, _, attribute = callee.rpartition(".")
                BY_NAME[callee] = _unresolved.setdefault(module, {})[attribute] = implementation
            else:
                IMPLEMENTATIONS[callee] = implementation
        return implementation

    return register


def implementation_of(callee: Any) -> Callable[..., Any] | None:
    try:
        return IMPLEMENTATIONS[callee]
    except TypeError:  # an unhashable callable
        return None
    except KeyError:
        load_for(callee)
    for module, members in list(_unresolved.items()):
        for attribute, implementation in list(members.items()) if module in sys.modules else ():
            if found := getattr(sys.modules[module], attribute, None):
                IMPLEMENTATIONS[found] = implementation
                members.pop(attribute, None)
    return IMPLEMENTATIONS.get(callee)


def load_for(callee: Any) -> None:
    """Have the part of a library registered that a function or a class is from."""
    if type(callee) is np.ufunc:
        module = _module_of_ufunc(callee)
    elif _is_numbas(callee):  # a dispatcher takes the `__module__` of its function
        module = "numba.core"
    else:
        module = None if is_users_class(type(callee)) else getattr(callee, "__module__", None)
    if type(module) is str:
        load_module(module)


def load_module(module: str) -> None:
    for load in LOADERS:
        load(module)


@lru_cache(maxsize=512)
def _module_of_ufunc(ufunc: np.ufunc) -> str | None:
    """SciPy's do not know their module."""
    homes = (vars(sys.modules.get(name, sys)) for name in ("scipy.special", "scipy.special._ufuncs"))
    return "scipy.special" if any(ufunc is x for home in homes for x in home.values()) else None


def _is_numbas(callee: Any) -> bool:
    owner = callee if type(callee) in (type, FunctionType) else type(callee)
    return str(getattr(owner, "__module__", None)).startswith("numba.")


def name_of(callee: Any) -> str:
    name = str(getattr(callee, "__qualname__", None) or getattr(callee, "__name__", type(callee).__name__))
    name = name.rpartition("_gf_body.<locals>.")[2]  # a function made while tracing is named after a wrapper
    module = getattr(callee, "__module__", None)
    if isinstance(callee, np.ufunc) and getattr(np, name, None) is callee:
        module = "numpy"
    return name if module in (None, "builtins", "_operator") else f"{module}.{name}"


def unsupported(what: str, hint: str | None = None) -> TransformError:
    """`raise unsupported("numpy.pad with mode='mean'")`."""
    otherwise = "write it with supported functions, or wrap it in gf.Custom with `result_like`"
    return refusal(ErrorCode.UNSUPPORTED_OP, f"{what} cannot be traced", hint or otherwise)


def unsupported_arguments(name: str, keywords: list[str], count: int) -> TransformError:
    """For a call with keywords that are not taken, or else with too many positional arguments."""
    what = f"the keyword `{keywords[0]}`" if keywords else f"{count} positional arguments"
    return unsupported(f"{name} with {what}", "leave it out, or get its effect in a separate step")

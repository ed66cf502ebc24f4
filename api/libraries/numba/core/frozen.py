"""Whether Numba's code for a function is still what its source and globals say.

Numba copies the globals and closure variables that a function reads into its code, and the disk cache keeps
them from one process to the next. Nothing records what they were. So a function that reads any, and whose
code is older than this trace, is compiled once more: if the two differ, following its body would mislead.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.np.ufunc.dufunc import DUFunc

from ....base.errors import ErrorCode
from ....base.forms import Missing, Static
from ....tracing.capture.state.exposure import guard_in_module
from ....tracing.capture.state.session import session
from ....tracing.capture.syntax.source import all_codes
from ....tracing.core.boundaries import untraced
from ....tracing.core.trace import refusal
from ....tracing.policy.code import Code, code_of, is_users_module

_AGREED: WeakKeyDictionary[Any, list[Any]] = WeakKeyDictionary()  # for some code, values known to be in it
_INHERITED = ("fastmath", "error_model")  # from the caller that first has a function compiled
_NAME = re.compile(r'[@%!#](?:"[^"]*"|[\w.$-]+)')


def dispatcher_of(function: Any) -> Any:
    return function._dispatcher if isinstance(function, DUFunc) else function


def _reads(dispatcher: Any) -> list[Any]:
    """What a body takes from outside, apart from the libraries. Each gets a guard."""
    outside, function = session().outside, dispatcher.py_func
    outside.reach(function)
    names = [name for code in all_codes(function.__code__) for name in code.co_names]
    values, seen = [], set()
    pending = outside.admit(function)[: -1 - len(function.__kwdefaults__ or ())]  # without its defaults
    for x in pending:
        if isinstance(x, ModuleType):
            is_random = x.__name__ in ("random", "numpy.random") or (x is np and "random" in names)
            _refuse_if(is_random, function)
            for name in names if is_users_module(x) and id(x) not in seen else ():
                guard_in_module(x, name)
                pending.append(vars(x).get(name, Missing.MISSING))
            seen.add(id(x))
        elif isinstance(x, Dispatcher | DUFunc) or not (callable(x) or x is Missing.MISSING):
            outside.read(x)
            values.append(x)
        else:
            _refuse_if(callable(x) and code_of(x) is Code.RANDOM, function)
            values += [x] if callable(x) and not _is_called_by_its_name(x, names) else []
    return values


def _is_called_by_its_name(function: Any, names: list[str]) -> bool:
    """As after `from math import exp`. A name like `activation` may have meant another function."""
    return getattr(function, "__name__", None) in names


def _refuse_if(draws: bool, function: Any) -> None:
    if draws:
        message = f"`{function.__name__}` draws from Numba's own random state, which cannot be followed"
        raise refusal(ErrorCode.SIDE_EFFECT, message, "draw the numbers outside it, and pass them in")


def _key(x: Any) -> Any:
    if isinstance(x, np.ndarray):
        return x.dtype, x.shape, hashlib.sha256(x.tobytes()).digest()
    return tuple(map(_key, x)) if isinstance(x, tuple) else Static(x)


def reached(functions: list[Any]) -> dict[Any, tuple[list[Any], dict[str, Any]]]:
    """Each dispatcher that a call may run, with what it reads and the options that it may have inherited."""
    found: dict[Any, tuple[list[Any], dict[str, Any]]] = {}
    pending: list[tuple[Any, dict[str, Any]]] = [(x, {}) for x in functions]
    for function, options in pending:
        if isinstance(function, Dispatcher | DUFunc) and (dispatcher := dispatcher_of(function)) not in found:
            found[dispatcher] = _reads(dispatcher), options
            options = options | ({"error_model": "numpy"} if isinstance(function, DUFunc) else {})
            options |= {name: x for name, x in dispatcher.targetoptions.items() if name in _INHERITED}
            pending += [(x, options) for x in found[dispatcher][0]]
    return found


@contextmanager
def compiling(functions: list[Any]) -> Iterator[None]:
    """Around what has Numba compile a call, as the plain call would. Refuses if any of its code is stale."""
    found = reached(functions)
    older = {id(made) for dispatcher in found for made in dispatcher.overloads.values()}
    with untraced():
        yield
    for dispatcher, (values, options) in found.items():
        keys = list(map(_key, values))
        for signature, made in list(dispatcher.overloads.items()) if values else ():
            is_new = id(made) not in older and not isinstance(made.type_annotation, str)  # else from the disk
            if not (is_new or _AGREED.get(made.library) == keys or _is_current(dispatcher, made, options)):
                name = dispatcher.py_func.__name__
                message = f"Numba compiled `{name}` with other values of the outside variables that it reads"
                hint = f"pass them as arguments, or define `{name}` again and clear any cache on disk"
                raise refusal(ErrorCode.UNSUPPORTED_OP, message, hint)
            _AGREED[made.library] = keys
            session().outside.bind(dispatcher.overloads, signature, True)  # `recompile` replaces it


def _is_current(dispatcher: Any, made: Any, inherited: dict[str, Any]) -> bool:
    with untraced():
        for options in [{}, inherited] if inherited else [{}]:
            twin = type(dispatcher)(dispatcher.py_func, dispatcher.locals, options | dispatcher.targetoptions)
            twin.compile(made.signature)
            if any(_outline(fresh) == _outline(made) for fresh in twin.overloads.values()):
                return True
    return False


def _outline(made: Any) -> list[str]:
    """The LLVM code, with names numbered as they appear. Its pickles hold messages and addresses."""
    module, numbers = made.library._get_module_for_linking(), dict[str, int]()
    lines = str(module.get_function(made.fndesc.llvm_func_name)).splitlines()
    lines += [str(x) for x in module.global_variables if x.name.startswith((".const.array", "numba.dynamic"))]
    lines += [line for x in module.functions if "parfor" in x.name for line in str(x).splitlines()]
    code = (re.sub(r"^[\w.$-]+:|\s*; .*", "", line) if 'c"' not in line else line for line in lines)
    return [_NAME.sub(lambda name: str(numbers.setdefault(name[0], len(numbers))), line) for line in code]

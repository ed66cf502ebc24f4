"""Calls, by the identity of the callee: into the library, into the user's source, or as they are."""

from __future__ import annotations

import contextlib
import ctypes
import inspect
import math
import pickle
import sys
import weakref
from collections.abc import Callable, Collection
from functools import partial
from importlib import import_module
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, MethodWrapperType
from typing import Any

import numpy as np

from ...ir.errors import ErrorCode
from ...ir.forms import Kind
from ...ir.program import Const
from .. import boundaries
from ..dispatch import call_method, dispatch
from ..registry import implementation_of, name_of
from ..storage import Layout
from ..trace import current, here, refusal, thread
from ..traced import Traced, is_plain_array, stand_ins, substitute, wrap
from . import copies, objects, rows
from .branches import result_of
from .outside import (
    CONTAINERS,
    NUMERIC_PACKAGES,
    is_library,
    is_random,
    is_record,
    is_users,
    is_users_class,
    random_draw,
)
from .session import session
from .snapshots import contents, put, reachable
from .syntax import source
from .syntax.statements import rewrite
from .text import Text, formatted, marked, quietly, require_unsearched

OVERRIDES: dict[int, Callable[..., Any]] = {}  # by the id of the builtin that each takes the place of
LIST_METHODS: dict[str, Callable[..., Any]] = {}  # likewise, by name, for lists with traced items

_CHANGING = {
    "append", "extend", "insert", "remove", "pop", "clear", "sort", "reverse", "update", "popitem", "add",
    "discard", "appendleft", "popleft", "extendleft", "rotate", "__setitem__", "__delitem__", "__setattr__",
}  # fmt: skip
_ONLY_LOOKING = (np.isscalar, np.iterable)
_rewritten: dict[int, CodeType | None] = {}  # by the id of the original code


def fresh(x: Any) -> Any:
    """A plain array that the call has just made, as one that accepts traced writes."""
    if not (thread.trace and is_plain_array(x)) or x in session().outside:
        return x
    array = wrap(Const.of(x), Kind.ARRAY)
    array.cell.layout = Layout.of(x)
    return array


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call anything, following it if there is a trace."""
    if thread.trace is None:
        return function(*args, **kwargs)
    function = boundaries.replacement(function) or function
    cls = type(function)
    if id(function) in OVERRIDES:
        thread.trace.at = here()
        return OVERRIDES[id(function)](*args, **kwargs)
    if isinstance(function, partial) and function.func is not call_method:
        if function.keywords and function in session().outside:
            session().outside.read(function.keywords)
        named = {name: objects.load(x) for name, x in function.keywords.items()}
        return call(function.func, *map(objects.load, function.args), *args, **named | kwargs)
    if implementation_of(function) is not None and stand_ins((args, kwargs), []):
        return _dispatch(function, args, kwargs)
    if cls is MethodType and (
        is_users(function.__func__)
        or implementation_of(function.__func__)
        or _package(function.__func__) == "gradfuse"
    ):
        return call(function.__func__, function.__self__, *args, **kwargs)
    if is_users(function):
        if boundaries.leaves_user_code(function):
            with boundaries.descending(function, args, kwargs):
                return _follow(function, args, kwargs)
        return _follow(function, args, kwargs)
    if cls is np.vectorize and stand_ins((args, kwargs), []):
        return _dispatch(cls.__call__, (function, *args), kwargs)
    if method := objects.special(function, "__call__"):
        return call(method, function, *args, **kwargs)
    if isinstance(function, type) and is_users_class(function) and cls.__call__ is type.__call__:
        return _construct(function, args, kwargs)
    return _opaque(function, args, kwargs)


def _dispatch(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if callbacks := [x for x in (*args, *kwargs.values()) if _is_callback(x)]:
        session().outside.expose(callbacks, by_name=True)
    if getattr(callee, "__self__", None) is math:
        session().python_lines.add(here())
    if session().has_rows:
        is_numeric = _package(callee) in NUMERIC_PACKAGES and callee is not np.block
        change = rows.as_arrays if is_numeric else rows.expanded
        args, kwargs = tuple(map(change, args)), {name: change(x) for name, x in kwargs.items()}
    return dispatch(callee, args, kwargs)


def _is_callback(x: Any) -> bool:
    """Or a list with one in it. If all else is constant, NumPy itself calls it, and it is not followed."""
    return any(map(callable, x)) if type(x) in (list, tuple) else callable(x) and not isinstance(x, type)


def _follow(function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    original = function.__code__
    if id(original) not in _rewritten:
        found = source.find(original, function.__globals__)
        _rewritten[id(original)] = found and rewrite(found)
        weakref.finalize(original, _rewritten.pop, id(original), None)
    code = _rewritten[id(original)]
    if code is None:
        return _without_source(function, args, kwargs)
    session().outside.admit_once(function)
    cells = dict(zip(original.co_freevars, function.__closure__ or ()))
    cells[source.HOOKS] = CellType(import_module(".hooks", __package__))
    closure = tuple(cells[name] for name in code.co_freevars)
    hooked = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    hooked.__kwdefaults__, hooked.__qualname__ = function.__kwdefaults__, function.__qualname__
    if session().texts.quiet and not (args and isinstance(args[0], BaseException)):
        outcome = quietly(lambda: hooked(*args, **kwargs), False)  # its own strings may be more than shown
    else:
        outcome = hooked(*args, **kwargs)
    return outcome if code.co_flags & inspect.CO_GENERATOR else result_of(outcome, session().returned_at)


def _without_source(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run code that cannot be followed, guarding all that it could read and refusing what it changes."""
    outside = session().outside
    known = len(outside.guards)
    generators = outside.expose([function, args, kwargs], by_name=True)
    guards, states = list(outside.guards.values())[known:], list(map(_random_state, generators))
    if session().has_rows and not _is_generated_init(function, args):
        for holder in reachable([function, args, kwargs]):
            rows.write_out(holder)
    result = function(*args, **kwargs)
    makes_one = generators and "default_rng" in getattr(getattr(function, "__code__", None), "co_names", ())
    if makes_one or states != list(map(_random_state, generators)):
        raise random_draw()
    outside.require_unchanged(guards)
    return marked(substitute(result, fresh))


def _is_generated_init(function: Any, args: tuple[Any, ...]) -> bool:
    """Whether this is the `__init__` that `dataclass` wrote, which has no source and only stores."""
    is_init = function.__name__ == "__init__" and hasattr(type(args[0]), "__dataclass_fields__")
    return is_init and bool(function.__code__.co_filename.startswith("<string"))


def _random_state(x: Any) -> bytes:
    with contextlib.suppress(NotImplementedError):  # the system's generator has none
        return pickle.dumps(getattr(x, "__self__", x))
    return b""


def _construct(cls: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    instance = (
        call(cls.__new__, cls, *args, **kwargs)
        if is_users(cls.__new__)
        else cls.__new__(cls, *args, **kwargs)
    )
    if not isinstance(instance, cls) or cls.__init__ is object.__init__:
        return instance
    initialise, finish = session().outside.member(cls, "__init__"), objects.special(instance, "__post_init__")
    if not (finish and hasattr(instance, "__dict__") and _is_generated_init(initialise, (instance,))):
        call(initialise, instance, *args, **kwargs)
        return instance
    later: list[tuple[Any, ...]] = []  # `__post_init__` is put off, so that it can be followed
    vars(instance)["__post_init__"] = lambda *extra: later.append(extra)
    initialise(instance, *args, **kwargs)
    del vars(instance)["__post_init__"]
    for extra in later:
        call(finish, instance, *extra)
    return instance


def _package(callee: Any) -> str:
    if (package := type(callee).__module__.partition(".")[0]) in ("numpy", "gradfuse", "functools"):
        return package  # a wrapper takes on the `__module__` of what it wraps
    if type(callee) is FunctionType:
        return str(callee.__globals__.get("__name__")).partition(".")[0]
    owner = getattr(callee, "__objclass__", None) or type(getattr(callee, "__self__", callee))
    return str(getattr(callee, "__module__", None) or owner.__module__).partition(".")[0]


def _followed(x: Any) -> Any:
    """A function for library code to call back."""
    is_callback = (
        is_users(getattr(x, "__func__", x)) if type(x) in (FunctionType, MethodType) else id(x) in OVERRIDES
    )
    is_numeric = type(x) in (BuiltinMethodType, np.ufunc) and _package(x) in NUMERIC_PACKAGES
    return partial(call, x) if (is_callback and not isinstance(x, type)) or is_numeric else x


def _opaque(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call of code that we do not follow."""
    outside, package = session().outside, _package(function)
    if isinstance(function, partial):  # a method of a traced array
        return _dispatch(function.args[0], (*function.args[1:], *args), kwargs)
    owner = (
        function.__self__ if type(function) in (MethodType, BuiltinMethodType, MethodWrapperType) else None
    )
    if isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined,unused-ignore]
        hint = f"call it at run time:\n{boundaries.note(function, args, kwargs, True, here())}"
        raise refusal(ErrorCode.NOT_SPECIALIZABLE, "a ctypes function cannot be traced", hint)
    if _draws(function) or any(map(is_random, [function, *filter(callable, args), *kwargs.values()])):
        raise random_draw()
    if isinstance(owner, CONTAINERS):
        return _container_method(function, owner, args, kwargs)
    if package == "gradfuse":
        args, kwargs = rows.as_tree((args, kwargs))
        outside.read_tree((args, kwargs))
        current().at = here()
        return function._call(args, kwargs) if hasattr(type(function), "_call") else function(*args, **kwargs)
    if package == "logging":
        return quietly(lambda: function(*_logged(args), **kwargs))
    if type(function) is FunctionType and is_users(getattr(function, "__wrapped__", None)):
        return _decorated(function)(*args, **kwargs)
    if isinstance(owner, np.ufunc | np.ndarray | np.generic) and stand_ins((args, kwargs), []):
        if isinstance(owner, np.ndarray):
            outside.read(owner)
        member = getattr(np.ufunc if isinstance(owner, np.ufunc) else np.ndarray, function.__name__)
        return _dispatch(member, (owner, *args), kwargs)
    if is_library(package) and package not in NUMERIC_PACKAGES:
        return marked(_standard(function, args, kwargs))
    generators = outside.expose([function, args, kwargs])
    if stand_ins((args, kwargs), []) and not any(function is other for other in _ONLY_LOOKING):
        return _dispatch(function, args, kwargs)
    if package != "numpy" and package != "math" and "numpy.random" in sys.modules:
        generators.append(np.random.random)  # what a library draws from by default
    states = list(map(_random_state, generators))
    with boundaries.calling_back(function, [*args, *kwargs.values()]):
        result = function(*args, **kwargs)
    if states != list(map(_random_state, generators)):
        raise random_draw()
    return substitute(result, fresh)


def _draws(function: Any) -> bool:
    name = name_of(function)
    return name.endswith((".rvs", "urandom", "uuid4")) or name.startswith(("secrets.", "numpy.random.seed"))


def _logged(args: tuple[Any, ...]) -> tuple[Any, ...]:
    return (formatted(args[0], args[1:]),) if args[1:] and type(args[0]) in (str, Text) else args


def _decorated(wrapper: Any) -> Any:
    """A library's wrapper around a function of the user's, such as np.errstate's, made to follow it."""
    inner = wrapper.__wrapped__
    cells = [
        CellType(partial(call, inner)) if contents(cell).get(None) is inner else cell
        for cell in wrapper.__closure__ or ()
    ]
    if all(a is b for a, b in zip(cells, wrapper.__closure__ or ())):
        return lambda *args, **kwargs: _without_source(wrapper, args, kwargs)
    copy = FunctionType(wrapper.__code__, wrapper.__globals__, None, wrapper.__defaults__, tuple(cells))
    copy.__kwdefaults__ = wrapper.__kwdefaults__
    return copy


def _container_method(method: Any, owner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    outside, name = session().outside, method.__name__
    if name in _CHANGING or (name == "setdefault" and args[0] not in owner):
        objects.require_own(owner)
    if owner in outside:
        outside.read(owner)
    if name == "append" or (name == "extend" and type(owner) is list and type(args[0]) is list):
        return method(*args)
    if name in ("get", "count", "index") and args:
        copies.require_searchable(args[0], owner)
    if name == "get" and type(owner) is dict and type(args[0]) is Traced and args[0].known() is None:
        return objects.looked_up(owner, args[0], args[1] if args[1:] else None)
    if type(owner) is list and name in LIST_METHODS and (name == "sort" or stand_ins((owner, args), [])):
        return LIST_METHODS[name](owner, *args, **kwargs)
    rows.write_out(owner)
    if name in ("extend", "extendleft", "update") and args:
        args = (objects.iterate(args[0]), *args[1:])
    result = method(*args, **{key: _followed(x) if key == "key" else x for key, x in kwargs.items()})
    if id(owner) in outside.guards:
        outside.require_unchanged([outside.guards[id(owner)]])  # a defaultdict grows when it is read
    return result


def _standard(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The standard library handles traced values as it does any objects."""
    outside, name = session().outside, getattr(function, "__name__", "")
    if hasattr(function, "cache_info"):  # what a cache returns outlives the call
        result = function(*args, **kwargs)
        outside.reach(result)
        return objects.load(result)
    require_unsearched(function, args)
    if name in _CHANGING and isinstance(owner := getattr(function, "__self__", None), Collection):
        objects.require_own(owner)
    if name in _CHANGING or name.startswith(("heap", "insort")):
        target = function.__self__ if isinstance(function, MethodWrapperType) else args[0] if args else None
        if isinstance(target, CONTAINERS) or is_record(target):
            objects.require_own(target)
            rows.write_out(target)
    if not isinstance(function, type) or function.__module__ != "builtins" or name in ("map", "filter"):
        is_storing = isinstance(function, type) and function.__module__ in ("types", "functools")
        args = args if is_storing else tuple(map(_followed, args))
        kwargs = kwargs if is_storing else {key: _followed(x) for key, x in kwargs.items()}
    if name not in _CHANGING:
        outside.expose([x for x in (function, *args, *kwargs.values()) if not isinstance(x, partial)])
        for x in args:
            if x in outside and hasattr(type(x), "__next__"):
                objects.require_own(x)
    result = function(*args, **kwargs) if name in _CHANGING else rows.call_on_items(function, args, kwargs)
    return _copied(result, set()) if name in ("copy", "deepcopy") and args else result


def _copied(x: Any, seen: set[int]) -> Any:
    """Make the plain arrays in a new copy of something accept traced writes."""
    if (isinstance(x, dict | list) or is_record(x)) and id(x) not in seen and x not in session().outside:
        seen.add(id(x))
        for key, value in contents(x).items():
            if (new := _copied(value, seen)) is not value:
                put(x, key, new)
        return x
    return substitute(x, lambda item: _copied(item, seen)) if isinstance(x, tuple) else fresh(x)

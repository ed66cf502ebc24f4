"""Calls of code that is not followed, each as the policy allows: see `policy.Code`."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import inspect
import itertools
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import lru_cache, partial
from types import BuiltinMethodType, CellType, FunctionType, MethodType, MethodWrapperType, SimpleNamespace
from typing import Any

import numpy as np

from ...ir.errors import ErrorCode
from .. import boundaries
from ..dispatch import run_plainly
from ..policy import (
    ATOMS,
    CONTAINERS,
    Code,
    code_of,
    is_container,
    is_iterator,
    is_random,
    is_record,
    is_sealed,
    is_terminal,
    is_users,
)
from ..registry import name_of, unsupported
from ..trace import current, here, refusal
from ..traced import StandIn, Traced, stand_ins, substitute
from . import calls, containers, identity, objects, readings, rows
from .exposure import Exposure
from .outside import random_draw, side_effect
from .session import session
from .snapshots import contents, put, reachable, unjoinable
from .text import Text, formatted, marked, quietly, require_unsearched

_BOUND = (MethodType, BuiltinMethodType, MethodWrapperType)
_ONLY_LOOKING = (np.isscalar, np.iterable)
_CHECKED_AT_ONCE = 1 << 15  # bytes of an object, over all its uses; the rest is checked as the trace ends
_NOT_ADVANCING = ("getattr", "getitem", "getvalue", "len", "length_hint", "tell")
_RANDOM_STARTS = ("scipy.linalg", "scipy.sparse.linalg")  # these draw only to start an iteration
_SEEDS = ("rng", "seed", "random_state")
# These hand on the items of a container, and never look into one or compare two.
_CARRYING = (
    zip, enumerate, reversed, iter, next, tuple, map, filter, slice, super, deque, partial, SimpleNamespace,
    itertools.chain, itertools.islice, itertools.product, itertools.pairwise, itertools.combinations,
    itertools.permutations, itertools.zip_longest, itertools.repeat, itertools.cycle, itertools.starmap,
)  # fmt: skip
_CALLBACK_AT: dict[Any, int] = {
    **dict.fromkeys((map, filter, itertools.starmap, itertools.filterfalse), 0),
    **dict.fromkeys((itertools.takewhile, itertools.dropwhile), 0),
    **dict.fromkeys((itertools.accumulate, itertools.groupby), 1),
}
_COMPARING_NOTHING = ("copy.", "dataclasses.", "str", "repr", "format", "heapq.", "_heapq.")


def _owner(function: Any) -> Any:
    return function.__self__ if type(function) in _BOUND else None


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    outside, owner, code = session().outside, _owner(function), code_of(function)
    if isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined,unused-ignore]
        hint = f"call it at run time:\n{boundaries.note(function, args, kwargs, True, here())}"
        raise refusal(ErrorCode.NOT_SPECIALIZABLE, "a ctypes function cannot be traced", hint)
    is_draw = code is Code.RANDOM or getattr(function, "__name__", None) == "rvs"
    if is_draw or any(map(is_random, [function, *filter(callable, args), *kwargs.values()])):
        raise random_draw()
    if not callable(function):
        return function()  # Python's own error
    if is_container(owner):
        return containers.call(function, owner, args, kwargs)
    if code is Code.OURS:
        args, kwargs = rows.as_tree((args, kwargs))
        outside.read_tree((args, kwargs))
        current().at = here()
        return function._call(args, kwargs) if hasattr(type(function), "_call") else function(*args, **kwargs)
    if type(function) is FunctionType and is_users(getattr(function, "__wrapped__", None)):
        return _decorated(function, args, kwargs)
    if code is Code.SHOWING or is_terminal(owner):
        return quietly(lambda: function(*_logged(args), **kwargs))
    if readings.asks_the_time(function, args, code):
        return readings.CLOCK
    if code in (Code.GENERIC, Code.CLOCK):
        return standard(function, args, kwargs)
    if code is Code.UNKNOWN and not stand_ins((args, kwargs), []):
        hint = "call it before or after the transformed function, and pass its result in"
        raise unsupported(f"{name_of(function)}, which may read or change what cannot be checked,", hint)
    if code in (Code.NUMERIC, Code.FILE):
        with readings.files_checked(function, args, kwargs):
            return _numeric(function, args, kwargs)
    if code is Code.UNKNOWN or any(_is_unknown(x) for x in stand_ins((args, kwargs), [])):
        return boundaries.opaque_call(function, args, kwargs)
    return run(partial(readings.repeated, function, code is Code.COMPILED), args, kwargs, lends=True)


def _is_unknown(x: StandIn) -> bool:
    return not isinstance(x, Traced) or x.known() is None


def require_unadvanced(x: Any) -> None:
    if is_iterator(x) and x in session().outside:
        raise side_effect("an iterator")


@contextlib.contextmanager
def _watched(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], by_name: bool = False
) -> Iterator[None]:
    """Around a call: guards all that it can read, and refuses what it draws or changes outside."""
    state, owner = session(), _owner(function)
    given = [owner, *args, *kwargs.values()]
    for x in given if getattr(function, "__name__", None) not in _NOT_ADVANCING else ():
        require_unadvanced(x)
    exposure = Exposure([function, args, kwargs], by_name)
    module = str(getattr(function, "__module__", None) or "numpy")
    may_draw = exposure.sealed or not module.startswith(("numpy", "math"))
    if may_draw and not module.startswith(_RANDOM_STARTS) and "numpy.random" in sys.modules:
        exposure.watch(np.random.random)  # what a library draws from by default
    with state.loans.shared_with([*exposure.sealed, *given]):
        yield
    if not all(map(_holds_nothing, [*args[owner is None or inspect.ismodule(owner) :], *kwargs.values()])):
        state.outside.walked.clear()
    state.outside.require_undrawn(exposure.generators)
    if module.startswith(_RANDOM_STARTS):
        state.outside.generators.pop(id(np.random.random.__self__), None)  # type: ignore[attr-defined]
    sealed = state.outside.sealed
    state.outside.uses.update(watched := [id(x) for x in exposure.sealed if id(x) in sealed])
    state.outside.require_intact(
        k for k in watched if state.outside.uses[k] * sealed[k][0].size < _CHECKED_AT_ONCE
    )


def _holds_nothing(x: Any) -> bool:
    return all(map(_holds_nothing, x)) if type(x) is tuple else type(x) in ATOMS or isinstance(x, np.number)


def run(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], lends: bool = False
) -> Any:
    """Call something whose result follows from its arguments.

    With `lends`, a library's object among them gets plain values for the stand-ins whose values are known.
    """
    args, kwargs = rows.expanded((args, kwargs))
    with _watched(function, args, kwargs):
        found = stand_ins((args, kwargs), []) if lends and not any(map(is_record, args)) else []
        if found and not any(map(_is_unknown, found)):
            return run_plainly(function, args, kwargs)
        result = function(*args, **kwargs)
    if any(map(is_record, args[:1])):  # it gives what the user stored in it
        return marked(result)
    return marked(session().loans.adopt(result, (_owner(function), args, kwargs)))


def _numeric(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    owner = _owner(function)
    is_traced = stand_ins((args, kwargs), []) and not any(function is other for other in _ONLY_LOOKING)
    if is_traced and (type(owner) in (np.ufunc, np.ndarray, np.memmap) or isinstance(owner, np.number)):
        if isinstance(owner, np.ndarray) and owner in session().outside:
            session().outside.read(owner)
        member = getattr(np.ufunc if isinstance(owner, np.ufunc) else np.ndarray, function.__name__)
        return calls.dispatched(member, (owner, *args), kwargs)
    if _is_unseeded(function, args, kwargs):
        readings.require_repeatable(lambda: _computed(function, args, kwargs, bool(is_traced)), random_draw)
    return _computed(function, args, kwargs, bool(is_traced))


def _computed(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], is_traced: bool) -> Any:
    with _watched(function, args, kwargs), boundaries.calling_back(function, [*args, *kwargs.values()]):
        if is_traced:
            return calls.dispatched(function, args, kwargs)
        result = function(*args, **kwargs)
    return session().loans.adopt(result, (_owner(function), function, args, kwargs))


def _is_unseeded(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a library's function may make a generator of its own, with a seed from the system."""
    if type(function) is not FunctionType and not isinstance(function, type):
        return False
    return _takes_a_seed(function) and all(kwargs.get(name) is None for name in _SEEDS)


@lru_cache(maxsize=1024)
def _takes_a_seed(function: Any) -> bool:
    if not function.__module__.startswith("scipy") or function.__module__.startswith(_RANDOM_STARTS):
        return False
    with contextlib.suppress(TypeError, ValueError):
        return not inspect.signature(function).parameters.keys().isdisjoint(_SEEDS)
    return False


def without_source(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run code that cannot be followed, guarding all that it could read and refusing what it changes."""
    outside = session().outside
    if is_generated_init(function, args) and not objects.special(args[0], "__setattr__"):
        outside.admit_once(function)
        if finish := objects.special(args[0], "__post_init__"):
            Exposure([finish, args, kwargs], by_name=True)
        return function(*args, **with_factories_called(function, args, kwargs))
    for holder in reachable([function, args, kwargs]) if session().has_rows else ():
        rows.write_out(holder)
    known = len(outside.guards)
    with _watched(function, args, kwargs, by_name=True):
        guards = list(outside.guards.values())[known:]
        result = function(*args, **kwargs)
    outside.require_unchanged(guards)
    return marked(calls.fresh(result))


def is_generated_init(function: Any, args: tuple[Any, ...]) -> bool:
    """Whether this is the `__init__` that `dataclass` wrote, which has no source and only stores."""
    is_init = function.__name__ == "__init__" and hasattr(type(args[0]), "__dataclass_fields__")
    return is_init and bool(function.__code__.co_filename.startswith("<string"))


def with_factories_called(init: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The keywords for such an `__init__`, with the defaults that it would make, which are followed."""
    given, made = {*init.__code__.co_varnames[: len(args)], *kwargs}, {}
    for field in dataclasses.fields(args[0]):
        if field.default_factory is not dataclasses.MISSING and field.name not in init.__code__.co_varnames:
            Exposure([field.default_factory], by_name=True)
        elif field.default_factory is not dataclasses.MISSING and field.name not in given:
            made[field.name] = calls.call(field.default_factory)
    return kwargs | made


def _logged(args: tuple[Any, ...]) -> tuple[Any, ...]:
    is_template = args[1:] and type(args[0]) in (str, Text) and "%" in str.__str__(args[0])
    return (formatted(args[0], args[1:]),) if is_template and stand_ins(args, []) else args


def _decorated(wrapper: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A library's wrapper around a function of the user's, such as np.errstate's, made to follow it."""
    if hasattr(wrapper, "dispatch") and args:  # `functools.singledispatch`
        session().outside.read(wrapper.registry)
        return calls.call(wrapper.dispatch(calls.call(type, args[0])), *args, **kwargs)
    inner = wrapper.__wrapped__
    cells = [
        CellType(partial(calls.call, inner)) if contents(cell).get(None) is inner else cell
        for cell in wrapper.__closure__ or ()
    ]
    if all(a is b for a, b in zip(cells, wrapper.__closure__ or ())):
        return without_source(wrapper, args, kwargs)
    copy = FunctionType(wrapper.__code__, wrapper.__globals__, None, wrapper.__defaults__, tuple(cells))
    copy.__kwdefaults__ = wrapper.__kwdefaults__
    return copy(*args, **kwargs)


def _with_callbacks_followed(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Elsewhere a function among the arguments may be data, so the callee must get it as it is."""

    def followed(x: Any) -> Any:
        return x if x is None and position != 0 else partial(calls.call, bool if x is None else x)

    position = next((k for other, k in _CALLBACK_AT.items() if other is function), None)
    if position is not None or str(getattr(function, "__module__", "")).endswith(("heapq", "bisect")):
        args = tuple(followed(x) if k == position else x for k, x in enumerate(args))
        kwargs = {name: followed(x) if name in ("key", "func") else x for name, x in kwargs.items()}
    return args, kwargs


def standard(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The standard library handles traced values as it does any objects."""
    name, owner = getattr(function, "__name__", ""), _owner(function)
    if hasattr(function, "cache_info"):
        return objects.load(readings.cached(function, args, kwargs))
    require_unsearched(function, args)
    is_registering = name == "register" and name_of(function).startswith("functools.")
    if (is_registering or (type(owner) is ContextVar and name != "get")) and (site := current().scope.site):
        current().retry_without(site)
        raise unjoinable(owner or function, "is changed")
    if name in containers.CHANGING and isinstance(owner, (*CONTAINERS, bytearray)) | is_record(owner):
        objects.require_own(owner)
    elif name in containers.CHANGING or name.startswith(("heap", "insort")):
        if owner is None or inspect.ismodule(owner):
            for target in [x for x in args[:1] if isinstance(x, CONTAINERS) or is_record(x)]:
                objects.require_own(target)
                rows.write_out(target)
        elif is_sealed(owner):
            objects.require_own(owner)
    args, kwargs = _with_callbacks_followed(function, args, kwargs)
    if function is next and args and isinstance(args[0], StandIn) and not isinstance(args[0], Traced):
        raise unsupported("`next` of a traced iterator", "call `iter` on it first, or index it")
    if any(function is other for other in _CARRYING) or hasattr(function, "_fields"):
        for x in args if function not in (super, partial) and not hasattr(function, "_fields") else ():
            objects.iterate(x) if is_iterator(x) or is_record(x) or is_sealed(x) else None
        return rows.call_on_items(function, args, kwargs)
    with _watched(function, _hidden(args), _hidden(kwargs)):
        result = _on_objects(function, args, kwargs)
    if not name_of(function).startswith(_COMPARING_NOTHING):
        identity.require_known([*args, owner] if function is not dict else [])
        identity.require_known(list(result) if isinstance(result, dict | set | frozenset) else None)
    return _copied(result, set()) if name in ("copy", "deepcopy") and args else marked(result)


def _on_objects(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return rows.call_on_items(function, args, kwargs)
    except TypeError as error:
        if Traced.__name__ not in str(error):  # else it is written in C, and wants the very class
            raise
    if any(map(_is_unknown, stand_ins((args, kwargs), []))):
        hint = "compute it with floats and NumPy, or pass the value as an argument that is not differentiated"
        raise unsupported(f"{name_of(function)} of a traced value", hint)
    return run_plainly(function, args, kwargs)


def _hidden(values: Any) -> Any:
    """Without the callbacks that are followed, which guard what they read themselves."""
    return substitute(values, lambda x: None if type(x) is partial and x.func is calls.call else x)


def _copied(x: Any, seen: set[int]) -> Any:
    """Make the plain arrays in a new copy of something accept traced writes."""
    if (isinstance(x, dict | list) or is_record(x)) and id(x) not in seen and x not in session().outside:
        seen.add(id(x))
        for key, value in contents(x).items():
            if (new := _copied(value, seen)) is not value:
                put(x, key, new)
        return x
    return substitute(x, lambda item: _copied(item, seen)) if isinstance(x, tuple) else calls.fresh(x)

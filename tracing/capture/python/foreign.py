"""Calls of code that is not followed, each as the policy allows: see `policy.Code`."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import inspect
from functools import lru_cache, partial
from types import CellType, FunctionType
from typing import Any

import numpy as np

from ....base.errors import ErrorCode
from ...core import boundaries
from ...core.dispatch import run_plainly
from ...core.ports import Twin
from ...core.registry import name_of, unsupported
from ...core.trace import current, here, refusal
from ...core.traced import stand_ins, substitute, wish_for
from ...policy.code import RANDOM_STARTS, SEEDING, Code, code_of, is_installed, is_users, is_users_class
from ...policy.objects import is_container, is_random, is_record, is_terminal, memory_of
from ..control import rows
from ..state.access import shown, special
from ..state.exposure import Exposure
from ..state.generators import is_generator
from ..state.outside import random_draw, side_effect
from ..state.session import follow, session
from ..state.snapshots import contents, differences, reachable
from ..state.text import Text, formatted, marked, quietly
from ..writes.ending import as_seen
from . import containers, readings
from .ported import holds_unknown
from .queries import require_no_frame
from .standard import call_standard
from .storing import made
from .watching import bound_to, dispatched, fresh, is_unknown, run, watched

_ONLY_LOOKING = (np.isscalar, np.iterable)
_SEEDS = ("rng", "seed", "random_state")


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    outside, owner, code = session().outside, bound_to(function), code_of(function)
    if isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined,unused-ignore]
        hint = f"call it at run time:\n{boundaries.note(function, args, kwargs, True, here())}"
        raise refusal(ErrorCode.NOT_SPECIALIZABLE, "a ctypes function cannot be traced", hint)
    is_draw = code is Code.RANDOM or getattr(function, "__name__", None) == "rvs"
    given = [*filter(callable, args), *kwargs.values()]
    if code in (Code.OURS, Code.GENERIC):  # these hand a generator on, and a draw of their own is noticed
        given = [x for x in given if not (is_generator(x) or is_generator(bound_to(x)))]
    if is_draw or any(map(is_random, [function, *given])):
        raise random_draw()
    if not callable(function):
        return function()  # Python's own error
    if is_container(owner):
        return containers.call(function, owner, args, kwargs)
    if code is Code.OURS:
        args, kwargs = rows.as_tree(
            (tuple(map(as_seen, args)), {name: as_seen(x) for name, x in kwargs.items()})
        )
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
        if args and (function is str or function is repr or function is format):
            shown(args[0])
        return call_standard(function, args, kwargs)
    if code is Code.UNKNOWN and not stand_ins((args, kwargs), []):
        hint = "call it before or after the transformed function, and pass its result in"
        raise unsupported(f"{name_of(function)}, which may read or change what cannot be checked,", hint)
    if twins := _twins_among((args, kwargs)):
        return follow(twins[0]._given_to, function, args, kwargs)
    if code in (Code.NUMERIC, Code.FILE):
        require_no_frame(function, args, kwargs)
        with readings.files_checked(function, args, kwargs):
            return made(_numeric(function, args, kwargs), (owner, args, kwargs))
    if code is Code.UNKNOWN or any(is_unknown(x) for x in stand_ins((args, kwargs), [])):
        wish_for((args, kwargs), is_direct=True)
        return boundaries.opaque_call(function, args, kwargs)
    return run(partial(readings.repeated, function, code is Code.COMPILED), args, kwargs, lends=True)


def _twins_among(values: Any) -> list[Any]:
    found: list[Any] = []
    substitute(values, lambda x: found.extend([x] * issubclass(type(x), Twin)) or x)  # type: ignore[func-returns-value]
    return found


def _numeric(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    owner = bound_to(function)
    is_traced = stand_ins((args, kwargs), []) and not any(function is other for other in _ONLY_LOOKING)
    if is_traced and (type(owner) in (np.ufunc, np.ndarray, np.memmap) or isinstance(owner, np.number)):
        if isinstance(owner, np.ndarray) and owner in session().outside:
            session().outside.read(owner)
        member = getattr(np.ufunc if isinstance(owner, np.ufunc) else np.ndarray, function.__name__)
        return dispatched(member, (owner, *args), kwargs)
    compute = partial(_computed, function, args, kwargs, bool(is_traced))
    if _is_unseeded(function, kwargs):
        readings.require_repeatable(compute)
    return compute()


def _computed(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], is_traced: bool) -> Any:
    with watched(function, args, kwargs), boundaries.calling_back(function, [*args, *kwargs.values()]):
        if is_traced:
            return dispatched(function, args, kwargs)
        result = function(*args, **kwargs)
    return session().loans.adopt(result, (bound_to(function), function, args, kwargs))


def _is_unseeded(function: Any, kwargs: dict[str, Any]) -> bool:
    """Whether a library's function may make a generator of its own, with a seed from the system."""
    if type(function) is not FunctionType and not isinstance(function, type):
        return False
    return _takes_a_seed(function) and all(kwargs.get(name) is None for name in _SEEDS)


@lru_cache(maxsize=1024)
def _takes_a_seed(function: Any) -> bool:
    if not function.__module__.startswith(SEEDING) or function.__module__.startswith(RANDOM_STARTS):
        return False
    with contextlib.suppress(TypeError, ValueError):
        return not inspect.signature(function).parameters.keys().isdisjoint(_SEEDS)
    return False


def without_source(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run code that cannot be followed, guarding all that it could read and refusing what it changes."""
    outside = session().outside
    if is_generated_init(function, args) and not special(args[0], "__setattr__"):
        outside.admit_once(function)
        if finish := special(args[0], "__post_init__"):
            Exposure([finish, args, kwargs], by_name=True)
        return function(*args, **with_factories_called(function, args, kwargs))
    for holder in reachable([function, args, kwargs]) if session().has_rows else ():
        rows.write_out(holder)
    copies = _callers([function, args, kwargs])
    with watched(function, args, kwargs, by_name=True):
        result = function(*args, **kwargs)
    for x in (x for x, held in copies if differences(x, held, contents(x))):
        raise side_effect(f"a {type(x).__name__}")
    return marked(fresh(result))


def _callers(roots: Any) -> list[tuple[Any, dict[Any, Any]]]:
    """The containers that stand for objects of the caller's, with what they hold. See Note [Writes]."""
    outside = session().outside
    found = reachable(roots) if outside.homes or outside.copied else ()
    return [(x, contents(x)) for x in found if id(x) in outside.homes or id(x) in outside.originals]


def is_data(values: Any) -> bool:
    """Whether a package can be given all this as plain values, and holds no object of the user's."""
    wish_for(values)
    found = list(reachable([values]))
    is_own = any(is_users_class(type(x)) and not is_installed(type(x)) for x in [*found, *values[0]])
    return not is_own and not holds_unknown(values)


def on_data(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run a package's Python unfollowed. An array that its objects keep can no longer be written."""
    outside = session().outside

    def call(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        records = list(filter(is_record, reachable([args, kwargs, result])))
        outside.reach(kept := [x for x in reachable(records) if type(x) is np.ndarray])  # for their addresses
        outside.memory.update(map(memory_of, kept))
        return result

    args, kwargs = rows.expanded((args, kwargs))
    with watched(function, args, kwargs):
        return run_plainly(call, args, kwargs)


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
            made[field.name] = follow(field.default_factory)
    return kwargs | made


def _logged(args: tuple[Any, ...]) -> tuple[Any, ...]:
    is_template = args[1:] and type(args[0]) in (str, Text) and "%" in str.__str__(args[0])
    return (formatted(args[0], args[1:]),) if is_template and stand_ins(args, []) else args


def _decorated(wrapper: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A library's wrapper around a function of the user's, such as np.errstate's, made to follow it."""
    if hasattr(wrapper, "dispatch") and args:  # `functools.singledispatch`
        session().outside.read(wrapper.registry)
        return follow(wrapper.dispatch(follow(type, args[0])), *args, **kwargs)
    inner = wrapper.__wrapped__
    cells = [
        CellType(partial(follow, inner)) if contents(cell).get(None) is inner else cell
        for cell in wrapper.__closure__ or ()
    ]
    if all(a is b for a, b in zip(cells, wrapper.__closure__ or ())):
        return without_source(wrapper, args, kwargs)
    copy = FunctionType(wrapper.__code__, wrapper.__globals__, None, wrapper.__defaults__, tuple(cells))
    copy.__kwdefaults__ = wrapper.__kwdefaults__
    held = [contents(a).get(None) for a, b in zip(cells, wrapper.__closure__) if a is b]
    guards, result = Exposure(held, by_name=True).guards(), copy(*args, **kwargs)
    session().outside.require_unchanged(guards)
    return result

"""Calls, by the identity of the callee: into the registry, into the user's source, or to a library."""

from __future__ import annotations

import dis
import inspect
import weakref
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, TypeVar

import numpy as np

from ....base.errors import ErrorCode, TransformError
from ...core import boundaries
from ...core.dispatch import call_method
from ...core.registry import implementation_of
from ...core.trace import here, refusal, thread
from ...core.traced import stand_ins, wish_for
from ...policy.code import Code, code_of, is_users, is_users_class, runs_on_data
from ...policy.objects import class_member
from ..control.branches import result_of
from ..state.access import load, special
from ..state.exposure import Exposure
from ..state.session import follow, session
from ..state.text import quietly
from ..syntax import source
from ..syntax.statements import rewrite
from . import foreign
from .ported import stand_in_for, with_known_tables, without_tables
from .watching import dispatched

OVERRIDES: dict[int, Callable[..., Any]] = {}  # by the id of the builtin that each takes the place of
BY_CLASS: dict[type, Callable[..., Any]] = {}  # likewise by the callee's class; these take the callee first

_rewritten: dict[int, CodeType | None] = {}  # by the id of the original code
_STORES = ("STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL")


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call anything, following it if there is a trace."""
    if thread.trace is None or function is call or function is follow:
        return function(*args, **kwargs)
    function = boundaries.replacement(function) or function
    cls = type(function)
    if id(function) in OVERRIDES:
        thread.trace.at = here()
        return OVERRIDES[id(function)](*args, **kwargs)
    if isinstance(function, partial):
        if function.func is call_method:  # a method of a traced array
            return dispatched(function.args[0], *without_tables(((*function.args[1:], *args), kwargs)))
        if function.keywords and function in session().outside:
            session().outside.read(function.keywords)
        named = {name: load(x) for name, x in function.keywords.items()}
        return call(function.func, *map(load, function.args), *args, **named | kwargs)
    try:
        if not is_users(function) and (port := stand_in_for(function, args, kwargs)):
            return call(port, *args, **kwargs)
    except TransformError:
        wish_for((args, kwargs))  # the library's own function may do what the port does not
        raise
    if implementation_of(function) is not None and stand_ins((args, kwargs), []):
        return dispatched(function, args, kwargs)
    if cls in BY_CLASS:
        return BY_CLASS[cls](function, *args, **kwargs)
    if cls is MethodType and (
        is_users(function.__func__) or implementation_of(function.__func__) or code_of(function) is Code.OURS
    ):
        return call(function.__func__, function.__self__, *args, **kwargs)
    if is_users(function):
        if code_of(function) is Code.INSTALLED and not hasattr(here(), "caller"):
            if runs_on_data(function) and foreign.is_data(data := with_known_tables((args, kwargs))):
                return foreign.on_data(function, *data)
            with boundaries.descending(function, args, kwargs):
                return follow_source(function, args, kwargs)
        return follow_source(function, args, kwargs)
    if cls is np.vectorize and stand_ins((args, kwargs), []):
        return dispatched(cls.__call__, (function, *args), kwargs)
    if method := special(function, "__call__"):
        return call(method, function, *args, **kwargs)
    if isinstance(function, type) and is_users_class(function) and cls.__call__ is type.__call__:
        return construct(function, *args, **kwargs)
    return foreign.call(function, args, kwargs)


def follow_source(
    function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any], hooks: Any = None
) -> Any:
    """Other `hooks` than the session's give the function's own lines another meaning."""
    original = function.__code__
    if id(original) not in _rewritten:
        found = source.find(original, function.__globals__)
        _rewritten[id(original)] = found and rewrite(found)
        weakref.finalize(original, _rewritten.pop, id(original), None)
    code = _rewritten[id(original)]
    if code is None:
        return foreign.without_source(function, args, kwargs)
    session().outside.admit_once(function)
    cells = dict(zip(original.co_freevars, function.__closure__ or ()))
    cells[source.HOOKS] = CellType(hooks or session().hooks)
    closure = tuple(cells[name] for name in code.co_freevars)
    hooked = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    hooked.__kwdefaults__, hooked.__qualname__ = function.__kwdefaults__, function.__qualname__
    state = session()
    (recursion := state.recursions[id(original)]).starts.append(len(state.definitions))
    try:
        if state.quiet and not (args and isinstance(args[0], BaseException)):
            outcome = quietly(
                lambda: hooked(*args, **kwargs), False
            )  # its own strings may be more than shown
        else:
            outcome = hooked(*args, **kwargs)
    finally:
        start = recursion.starts.pop()
    recursion.returned(state, start)
    return outcome if code.co_flags & inspect.CO_GENERATOR else result_of(outcome, session().returned_at)


def _assigns_elsewhere(method: FunctionType) -> bool:
    """Than to its own variables, and to attributes of `self`. Guards see other changes."""
    own = method.__code__.co_varnames[:1]
    return any(
        step.opname in _STORES
        and not (step.opname == "STORE_ATTR" and last.argrepr.rpartition(" ")[2] in own)
        for last, step in pairwise(dis.get_instructions(method))
    )


def construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    session().outside.member(cls, "__new__")
    if is_users(finaliser := class_member(cls, "__del__")) and _assigns_elsewhere(finaliser):
        message = f"the `__del__` of {cls.__name__} changes other objects, and when it runs is not traced"
        raise refusal(ErrorCode.SIDE_EFFECT, message, "do that in a method that you call, or in `__exit__`")
    make = partial(call, cls.__new__) if is_users(cls.__new__) else cls.__new__
    instance = make(cls, *args, **kwargs)
    if not isinstance(instance, cls):
        return instance
    if finaliser := special(instance, "__del__"):  # Python calls it unfollowed, so it may change nothing
        Exposure([finaliser, cls, args, kwargs], by_name=True)
    if (initialise := session().outside.member(type(instance), "__init__")) is object.__init__:
        return instance
    finish = special(instance, "__post_init__")
    if not (finish and hasattr(instance, "__dict__") and foreign.is_generated_init(initialise, (instance,))):
        call(initialise, instance, *args, **kwargs)
        return instance
    later: list[tuple[Any, ...]] = []  # `__post_init__` is put off, so that it can be followed
    vars(instance)["__post_init__"] = lambda *extra: later.append(extra)
    session().outside.admit_once(inspect.unwrap(initialise))
    initialise(instance, *args, **foreign.with_factories_called(initialise, (instance, *args), kwargs))
    del vars(instance)["__post_init__"]
    for extra in later:
        call(finish, instance, *extra)
    return instance


F = TypeVar("F", bound=Callable[..., Any])


def overrides(builtin: Any) -> Callable[[F], F]:
    def register(function: F) -> F:
        OVERRIDES[id(builtin)] = function
        return function

    return register

"""Calls of the standard library, which handles traced values as it does any objects."""

from __future__ import annotations

import inspect
import itertools
from collections import deque
from contextvars import ContextVar
from functools import partial
from types import SimpleNamespace
from typing import Any

from ...core.dispatch import run_plainly
from ...core.registry import name_of, unsupported
from ...core.trace import current
from ...core.traced import StandIn, Traced, stand_ins, substitute
from ...policy.objects import CONTAINERS, is_container, is_iterator, is_record, is_sealed
from ..control import rows
from ..state import identity
from ..state.access import load, require_own
from ..state.exposure import Exposure
from ..state.session import follow, session
from ..state.snapshots import contents, put, unjoinable
from ..state.text import Text, marked, require_unsearched
from . import readings
from .watching import bound_to, fresh, is_unknown, require_unadvanced, watched

CHANGING = {
    "append", "extend", "insert", "remove", "pop", "clear", "sort", "reverse", "update", "popitem", "add",
    "discard", "appendleft", "popleft", "extendleft", "rotate", "move_to_end", "subtract", "put",
    "__setitem__", "__delitem__", "__setattr__", "__delattr__",
}  # fmt: skip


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


def _with_callbacks_followed(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Elsewhere a function among the arguments may be data, so the callee must get it as it is."""

    def followed(x: Any) -> Any:
        return x if x is None and position != 0 else partial(follow, bool if x is None else x)

    position = next((k for other, k in _CALLBACK_AT.items() if other is function), None)
    position = 0 if function is iter and args[1:] else position
    if position is not None or str(getattr(function, "__module__", "")).endswith(("heapq", "bisect")):
        args = tuple(followed(x) if k == position else x for k, x in enumerate(args))
        kwargs = {name: followed(x) if name in ("key", "func") else x for name, x in kwargs.items()}
    return args, kwargs


def call_standard(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name, owner = getattr(function, "__name__", ""), bound_to(function)
    if hasattr(function, "cache_info"):
        return load(readings.cached(function, args, kwargs))
    if getattr(function, "__objclass__", None) is str and args and type(args[0]) is Text:
        function, args = getattr(args[0], name), args[1:]
    require_unsearched(function, args)
    is_registering = name == "register" and name_of(function).startswith(("functools.", "abc."))
    if (is_registering or (type(owner) is ContextVar and name != "get")) and (site := current().scope.site):
        raise unjoinable(owner or function, "is changed", site)
    if name in CHANGING and isinstance(owner, (*CONTAINERS, bytearray)) | is_record(owner):
        require_own(owner, repeats=is_container(owner))  # `containers` has seen to that
    elif name in CHANGING or name.startswith(("heap", "insort")):
        if owner is None or inspect.ismodule(owner):
            for target in [x for x in args[:1] if isinstance(x, CONTAINERS) or is_record(x)]:
                require_own(target)
                rows.write_out(target)
        elif is_sealed(owner):
            require_own(owner)
    args, kwargs = _with_callbacks_followed(function, args, kwargs)
    if function is next and args and isinstance(args[0], StandIn) and not isinstance(args[0], Traced):
        raise unsupported("`next` of a traced iterator", "call `iter` on it first, or index it")
    if any(function is other for other in _CARRYING) or hasattr(function, "_fields"):
        for x in args if function not in (super, partial) and not hasattr(function, "_fields") else ():
            require_unadvanced(x)
            if is_record(x) or (is_sealed(x) and not is_iterator(x)):
                Exposure([x])
        return rows.call_on_items(function, args, kwargs)
    with watched(function, _hidden(args), _hidden(kwargs)) as results:
        results.append(result := _on_objects(function, args, kwargs))
    if not name_of(function).startswith(_COMPARING_NOTHING):
        identity.require_known([*args, owner] if function is not dict else [])
        identity.require_known(list(result) if isinstance(result, dict | set | frozenset) else None)
    return _copied(result, set()) if name in ("copy", "deepcopy") and args else marked(result)


def _on_objects(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return rows.call_on_items(function, args, kwargs)
    except BufferError:  # the array may be dead by now, but its loan lasts
        raise unsupported(
            "resizing what an array was made of", "make the array with np.array, which copies"
        ) from None
    except TypeError as error:
        names = {Traced.__name__, *(f"type {x.__class__.__name__} " for x in stand_ins((args, kwargs), []))}
        if not any(name in str(error) for name in names):  # else it is written in C, and wants the very class
            raise
    if any(map(is_unknown, stand_ins((args, kwargs), []))):
        hint = "compute it with floats and NumPy, or pass the value as an argument that is not differentiated"
        raise unsupported(f"{name_of(function)} of a traced value", hint)
    return run_plainly(function, args, kwargs)


def _hidden(values: Any) -> Any:
    """Without the callbacks that are followed, which guard what they read themselves."""
    return substitute(values, lambda x: None if type(x) is partial and x.func is follow else x)


def _copied(x: Any, seen: set[int]) -> Any:
    """Make the plain arrays in a new copy of something accept traced writes."""
    if (isinstance(x, dict | list) or is_record(x)) and id(x) not in seen and x not in session().outside:
        seen.add(id(x))
        for key, value in contents(x).items():
            if (new := _copied(value, seen)) is not value:
                put(x, key, new)
        return x
    return substitute(x, lambda item: _copied(item, seen)) if isinstance(x, tuple) else fresh(x)

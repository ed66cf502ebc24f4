"""When a call or an operator goes to a port or a twin: see `core.ports`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from types import BuiltinMethodType, MethodType
from typing import Any

import numpy as np

from ...core.decisions import UsePort
from ...core.known import evaluate
from ...core.ports import ALWAYS, Twin, method_name, port_of, require_supported, twin_class
from ...core.registry import load_for, name_of
from ...core.trace import current, here
from ...core.traced import StandIn, Traced, substitute
from ...policy.code import Code, code_of
from ...policy.objects import ATOMS
from ..state.generators import is_generator, is_readable
from ..state.outside import random_draw
from ..state.session import follow
from ..state.snapshots import reachable
from .storing import is_making_twins, refuse_to_store
from .watching import run


def holds_unknown(roots: Any) -> bool:
    """Whether these reach a value that the library cannot be given. It is given ints, by specialising."""
    trace, found = current(), [x for x in reachable([roots]) if issubclass(type(x), StandIn | Twin)]
    pinned = dict(trace.pinned)
    for x in found:
        if not isinstance(x, Traced) or not (x.is_constant or evaluate(x.read(), False, False) is not None):
            trace.pinned = pinned
            return True
    return False


def _reads_what_is_written() -> bool:
    return bool(current().decisions) and UsePort(here()) in current().decisions


def as_twin(x: Any) -> Any:
    """The twin of a library's object if it has one, and otherwise `x`."""
    cls = twin_class(x)
    return follow(cls.of, x) if cls else x


def beside(x: Any, other: Any) -> Any:
    """An operand, as its twin if the other one is traced."""
    return as_twin(x) if twin_class(x) and holds_unknown(other) else x


def table_class(x: Any) -> Any:
    """The twin's class for an object that NumPy takes for an array, as it does a Series. Otherwise None."""
    cls = type(x) if issubclass(type(x), Twin) else twin_class(x)
    return cls if hasattr(cls, "_with_arrays") else None


def without_tables(values: Any) -> Any:
    """With an array in place of each."""
    return substitute(
        values, lambda x: cls._as_array(x if type(x) is cls else as_twin(x)) if (cls := table_class(x)) else x
    )


def _takes_arrays(x: Any) -> bool:
    """Whether this is the twin of an object that takes a table for an array, as a sparse matrix does."""
    return issubclass(type(x), Twin) and not hasattr(type(x), "_takes_tables")


def as_taken_by(x: Any, operands: Any) -> Any:
    return without_tables(operands) if _takes_arrays(x) else operands


def with_known_tables(values: Any) -> Any:
    """With the library's own object in place of each twin of one that has no traced value."""
    return substitute(values, lambda x: type(x)._if_known(x) if type(x) is table_class(x) else x)


def _table_among(values: Iterable[Any], depth: int = 2) -> Any:
    for x in values:
        if type(x) in (list, tuple, dict):
            if depth and (cls := _table_among(x.values() if type(x) is dict else x, depth - 1)):
                return cls
        elif type(x) not in ATOMS and type(x) is not Traced and (cls := table_class(x)):
            return cls
    return None


def _for_tables(function: Any, owner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What takes the call of a numeric library that has a table and a traced value among its arguments."""
    is_twins = _takes_arrays(owner) and (function is owner or not function.__name__.startswith("_"))
    if not is_twins and code_of(function) is not Code.NUMERIC:
        return None
    given = [*args, *kwargs.values()]
    if any(
        callable(x) and not isinstance(x, type) for x in given
    ):  # a solver hands on its `args` as they are
        given = [x for x in given if type(x) not in (tuple, dict)]
    cls = _table_among(given)
    return (
        partial(cls._with_arrays, function) if cls and (is_twins or holds_unknown((args, kwargs))) else None
    )


def require_plain(x: Any, method: str, *stored: Any) -> None:
    """Before an operator changes a library's object."""
    if is_generator(x):
        raise random_draw()
    if (cls := twin_class(x)) and method in cls._changing and holds_unknown(stored):
        refuse_to_store(x)


def generator_attribute(x: Any, member: Any) -> Any:
    """Of one of NumPy's random generators. See Note [Generators]."""
    if callable(member):
        return member.__get__(x, type(x))
    load_for(np.random.Generator)
    if port := port_of(member):
        return follow(port, x)
    if not is_readable(x, member.__name__):
        raise random_draw()
    return run(getattr, (x, member.__name__), {})


def stand_in_for(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any] | None:
    """What to follow in place of a library's function, class, method or callable object."""
    is_bound = type(function) in (MethodType, BuiltinMethodType)
    owner = function.__self__ if is_bound else function
    if found := _for_tables(function, owner, args, kwargs):
        return found  # type: ignore[no-any-return]
    if is_bound and issubclass(type(owner), Twin) and not function.__name__.startswith("_"):
        require_supported(f"{owner.__class__.__name__}.{function.__name__}", function, args, kwargs)
    elif issubclass(type(owner), Twin) and not is_bound and callable(owner):
        require_supported(f"a call of a {owner.__class__.__name__}", owner.__call__, args, kwargs)
    takes_owner = type(function) is MethodType
    callee = function.__func__ if takes_owner else function
    if is_bound and is_generator(owner):  # in some releases its methods do not know their module
        load_for(np.random.Generator)
        takes_owner, callee = True, getattr(type(owner), function.__name__, callee)
    if port := port_of(callee):
        port = partial(port, owner) if takes_owner else port
        if id(callee) in ALWAYS:
            return port
    elif not (cls := twin_class(owner)):
        return None
    if not holds_unknown((args, kwargs)) and not (port and (is_making_twins() or _reads_what_is_written())):
        return None
    if not port:
        assert cls is not None
        if (name := method_name(function) if is_bound else "__call__") in cls._changing:
            refuse_to_store(owner)
        port = follow(getattr, as_twin(owner), name)
    require_supported(name_of(function), port, args, kwargs)
    return port

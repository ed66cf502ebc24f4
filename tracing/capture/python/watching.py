"""Running code that is not followed, with guards on all that it can read and a check on what it changes."""

from __future__ import annotations

import contextlib
import inspect
import math
import sys
from collections.abc import Callable, Iterator
from types import BuiltinMethodType, MethodType, MethodWrapperType
from typing import Any

import numpy as np

from ...core.decisions import UsePort
from ...core.dispatch import dispatch, run_plainly
from ...core.ports import port_of
from ...core.trace import here, thread
from ...core.traced import StandIn, Traced, TracedArray, stand_ins
from ...policy.code import NEVER_DRAWING, RANDOM_STARTS, Code, code_of
from ...policy.objects import ATOMS, is_iterator, is_record
from ..control import rows
from ..control.list_arrays import as_arrays, for_numpy
from ..state.exposure import Exposure
from ..state.merging import note_built
from ..state.outside import side_effect
from ..state.session import session
from ..state.text import Text, marked
from .domains import raise_as_python

_PLAIN = frozenset({Traced, TracedArray, int, float, complex, bool, str, type(None), np.float64})
_INFERRING = {id(np.array): 1, id(np.asarray): 1, id(np.full): 2}  # a dtype, from the last of so many


def fresh(x: Any) -> Any:
    """A plain array that the call has just made, as one that accepts traced writes."""
    return session().loans.adopt(x) if thread.trace else x


def dispatched(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """If all is constant NumPy itself runs it, and may then look into the objects among the arguments."""
    state, has_methods, texts = session(), False, len(session().described)
    if others := [x for x in (*args, *kwargs.values()) if type(x) not in _PLAIN]:
        Exposure(filter(_is_callback, others), by_name=True)
        has_methods = Exposure(x for x in others if not _is_callback(x)).has_code
    if state.has_rows:
        if code_of(callee) is Code.NUMERIC:
            state.at = here()
            args, kwargs = for_numpy(callee, args, kwargs), {name: as_arrays(x) for name, x in kwargs.items()}
        else:
            args, kwargs = rows.expanded((args, kwargs))
    with state.loans.shared_with(others):
        result = dispatch(callee, args, kwargs)
    if state.mixed and "dtype" not in kwargs and len(args) == _INFERRING.get(id(callee)):
        note_built(result, args[-1])
    if has_methods:
        _require_unformatted(texts, others)
    if getattr(callee, "__self__", None) is math:
        state.python_lines.add(here())
        raise_as_python(callee, args, result)
    return result


def _require_unformatted(texts: int, given: list[Any]) -> None:
    """A special method that C called may have read the text of a traced value. Callbacks are followed."""
    if len(session().described) > texts and not any(map(_is_callback, given)):
        Text().require_shown()


def _is_callback(x: Any) -> bool:
    """Or a list with one in it."""
    return any(map(callable, x)) if type(x) in (list, tuple) else callable(x) and not isinstance(x, type)


_BOUND = (MethodType, BuiltinMethodType, MethodWrapperType)
_CHECKED_AT_ONCE = 1 << 15  # bytes of an object, over all its uses; the rest is checked as the trace ends
_NOT_ADVANCING = ("getattr", "getitem", "getvalue", "len", "length_hint", "tell")


def bound_to(function: Any) -> Any:
    return function.__self__ if type(function) in _BOUND else None


def is_unknown(x: StandIn) -> bool:
    return not isinstance(x, Traced) or x.known() is None


def require_unadvanced(x: Any) -> None:
    if is_iterator(x) and x in session().outside:
        raise side_effect("an iterator")


@contextlib.contextmanager
def watched(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], by_name: bool = False
) -> Iterator[list[Any]]:
    """Around a call: guards all that it can read, and refuses what it draws or changes outside.

    A result that is put in the list must show the text of a traced value, if a special method made one.
    """
    state, owner = session(), bound_to(function)
    given = [owner, *args, *kwargs.values()]
    for x in given if getattr(function, "__name__", None) not in _NOT_ADVANCING else ():
        require_unadvanced(x)
    guarded = len(state.outside.guards)
    exposure = Exposure([function, args, kwargs], by_name)
    has_port = state.outside.has_decisions and port_of(getattr(function, "__func__", function))
    if has_port and any(map(state.outside.is_written, state.outside.guards_since(guarded))):
        state.retry_with(UsePort(here()))
    module = str(getattr(function, "__module__", None) or "numpy")
    may_draw = exposure.sealed or not module.startswith(NEVER_DRAWING)
    if may_draw and not module.startswith(RANDOM_STARTS) and "numpy.random" in sys.modules:
        exposure.watch(np.random.random)  # what a library draws from by default
    guards, texts = exposure.guards(), len(state.described)
    with state.loans.shared_with([*exposure.sealed, *given]):
        yield (results := list[Any]())
    if not all(map(_holds_nothing, [*args[owner is None or inspect.ismodule(owner) :], *kwargs.values()])):
        state.outside.walked.clear()
    state.outside.require_unchanged(guards)
    if exposure.has_code and (
        code_of(function) is Code.NUMERIC or not all(type(marked(x)) is Text for x in results)
    ):
        _require_unformatted(texts, given[1:])
    state.outside.require_undrawn(exposure.generators)
    if module.startswith(RANDOM_STARTS):
        state.outside.generators.pop(id(np.random.random.__self__), None)  # type: ignore[attr-defined]
    sealed, uses = state.outside.sealed, state.outside.uses
    uses.update(used := [id(x) for x in exposure.sealed if id(x) in sealed])
    state.outside.require_intact(k for k in used if uses[k] * sealed[k][0].size < _CHECKED_AT_ONCE)


def _holds_nothing(x: Any) -> bool:
    return all(map(_holds_nothing, x)) if type(x) is tuple else type(x) in ATOMS or isinstance(x, np.number)


def run(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], lends: bool = False
) -> Any:
    """Call something whose result follows from its arguments.

    With `lends`, a library's object among them gets plain values for the stand-ins whose values are known.
    """
    args, kwargs = rows.expanded((args, kwargs))
    with watched(function, args, kwargs) as results:
        found = stand_ins((args, kwargs), []) if lends and not any(map(is_record, args)) else []
        if found and not any(map(is_unknown, found)):
            return run_plainly(function, args, kwargs)
        results.append(result := function(*args, **kwargs))
    if any(map(is_record, args[:1])):  # it gives what the user stored in it
        return marked(result)
    return marked(session().loans.adopt(result, (bound_to(function), args, kwargs)))

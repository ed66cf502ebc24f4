"""Where a trace enters and leaves the user's code."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ...base.errors import ErrorCode, Location
from ...base.forms import Entries, Form, Guard, Leaf, Registered, Static
from ..core.decisions import Decision
from ..core.trace import here, refusal
from ..core.traced import stand_ins, substitute
from ..core.trees import tips
from ..policy.objects import CONTAINERS, is_iterator, is_record
from . import hooks
from .control import rows
from .control.raising import require_unhandled
from .control.returned_lists import Spliced, spliced
from .python.calls import call
from .state import identity
from .state.access import load, require_unwatched
from .state.generators import as_input, require_outside
from .state.markers import Marker, Shared
from .state.session import PLACEHOLDER, Session, session
from .state.snapshots import Snapshot, contents, reachable
from .writes.ending import as_seen, require_unread


def new_trace(decisions: set[Decision], may_write: bool = False) -> Session:
    trace = Session(decisions, hooks)
    trace.outside.may_write, trace.outside.by_handle = may_write, as_input
    return trace


def begin(function: Callable[..., Any], arguments: Form) -> None:
    for x in [function, *_passed_as_they_are(arguments)]:
        session().outside.reach(x)


def _passed_as_they_are(form: Form) -> Iterator[Any]:
    """The static values, the keys of dicts and the contexts of registered classes."""
    if isinstance(form, Static):
        yield form.value
    elif not isinstance(form, Leaf):
        if isinstance(form, Registered):
            yield form.context
        for part in (*form.children, *(form.keys if isinstance(form, Entries) else ())):
            yield from _passed_as_they_are(part)


def enter(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, Location]:
    """Call the function that a transform was applied to. Gives its result and the line that returned it."""
    state = session()
    state.returned_at = None
    identity.note(function, (*args, *kwargs.values()))
    result = rows.as_tree(spliced(as_seen(call(function, *args, **kwargs))))
    return substitute(result, _returned), state.returned_at or here()


def _returned(x: Any) -> Any:
    if type(x) is Shared:
        x.refuse()
    if type(x) is Spliced:
        return Spliced(x.runs, substitute(x.parts, _returned))
    if hasattr(type(x), "__dataclass_fields__") and x not in session().outside:
        for name, value in contents(x).items():
            if (new := substitute(value, _returned)) is not value:
                object.__setattr__(x, name, new)
        return x
    session().outside.read_tree(x)
    return load(x)


def abandon() -> None:
    """Undo and refuse what unfollowed code has changed, which the next trace would take as given."""
    session().outside.undo_draws()
    session().outside.require_untouched()


def end(result: Form, at: Location) -> tuple[Guard, ...]:
    """The guards of a finished trace."""
    outside = session().outside
    for tip in tips(result):
        if isinstance(tip, Static) and tip.value not in outside:
            _require_constant(tip.value, at)
    require_unhandled()
    require_unwatched()
    for check in session().last_checks:
        check()
    guards = outside.finish(at)
    require_unread(guards)
    return *guards, *outside.pinned


def _require_constant(x: Any, at: Location) -> None:
    """A result that is no leaf is returned as it is by every call."""
    if isinstance(x, Marker):
        x.refuse()
    require_outside(reachable([x]))
    if isinstance(x, str) and PLACEHOLDER in str.__str__(x):
        message = "a string is made of a traced value"
        raise refusal(ErrorCode.UNSUPPORTED_TYPE, message, "return the number", at)
    if is_iterator(x) or isinstance(x, CONTAINERS) or (is_record(x) and not callable(x)):
        hint = "return tuples, lists, dicts or dataclasses, or register the class with gf.tree.register"
        raise refusal(ErrorCode.UNSUPPORTED_TYPE, f"a {x.__class__.__name__} cannot be returned", hint, at)
    held = [value for _, values in Snapshot([x], alone=True).holders.values() for value in values.values()]
    if stand_ins(held, []):
        message = f"the {x.__class__.__name__} that is returned holds traced values"
        raise refusal(ErrorCode.ESCAPED_VALUE, message, "return the values themselves", at)

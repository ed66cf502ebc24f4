"""All that rewritten code calls. On plain values each hook does what Python would."""

from __future__ import annotations

import contextlib
import dis
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ...base.errors import TransformError
from ..core.decisions import Regroup, Restart
from ..core.trace import control_refusal, current, here
from ..core.traced import stand_ins
from ..policy.code import is_users_class
from ..policy.objects import CONTAINERS, is_iterator, is_record
from .control import rows
from .control.branches import BREAK, CONTINUE, Exit, Flag, branch, choose, leave, negation, proceed
from .control.loops import for_loop, while_loop
from .control.raising import Catching, raised, swallowing
from .control.rows import write_out
from .control.sequences import MAKERS, Indexed, plain
from .python.attributes import Attributes
from .python.calls import call
from .python.folds import collect, fold
from .python.items import Subscripts, summand
from .python.operators import binary, both, compare, either, in_place, iterate, truth, unary
from .python.queries import with_variables
from .python.watching import require_unadvanced
from .state.access import keyed, load, settled, shown, special
from .state.exposure import Exposure
from .state.imports import importing
from .state.markers import Clash, Marker
from .state.outside import attributes, side_effect
from .state.session import session
from .state.text import marked, quietly
from .writes.arrays import batched, flush, patch
from .writes.ending import Cleanup
from .writes.places import Variable, named

__all__ = [
    "BREAK",
    "CONTINUE",
    "Attributes",
    "Catching",
    "Cleanup",
    "Subscripts",
    "Variable",
    "batched",
    "binary",
    "both",
    "branch",
    "call",
    "choose",
    "collect",
    "compare",
    "either",
    "flush",
    "fold",
    "for_loop",
    "importing",
    "in_place",
    "iterate",
    "keyed",
    "leave",
    "listed",
    "load",
    "marked",
    "named",
    "negation",
    "patch",
    "proceed",
    "quietly",
    "raised",
    "shown",
    "summand",
    "swallowing",
    "truth",
    "unary",
    "while_loop",
    "with_variables",
    "write_out",
]

OURS = (Restart, Regroup, TransformError)  # no handler of the user's may catch these
Anything = BaseException  # what a bare `except` catches, whatever the user has bound that name to
key = np.s_  # `key[1:2, 0]` is the key as a value


def sequence(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call whose result only a loop will see."""
    current().at = here()
    made = MAKERS[id(function)](*args, **kwargs) if id(function) in MAKERS else None
    if made is not None:
        return made
    result = call(function, *map(plain, args), **kwargs)
    is_own_iterator = isinstance(function, type) and hasattr(function, "__next__")
    is_own_iterator = is_own_iterator and not is_users_class(function) and function not in (map, filter)
    if is_own_iterator and not any(map(is_iterator, args)):
        return Indexed(None, plain, lambda: result)  # nothing can tell how far it was advanced
    return result


def mapping(function: Any, /, *args: Any) -> Callable[[Callable[[Any], Any]], Exit | None]:
    """`map(...)` as a loop that hands each item to a function."""
    if function is map and len(args) == 2:
        return lambda emit: for_loop(args[1], lambda item: emit(call(args[0], load(item))), None)
    items = call(function, *args)
    return lambda emit: for_loop(items, emit, None)


def assertion(holds: Flag, message: Callable[[], Any] | None) -> None:
    def fail() -> None:
        raise raised(lambda: AssertionError(message()) if message else AssertionError())

    branch(negation(holds), fail, None, [message])


def decided(flow: Exit | None) -> Exit | None:
    """How a `finally` block ended, if it jumps."""
    return None if flow is None or flow.falls else flow


def rebind(name: str, mention: Any) -> None:
    """Before `:=`, a definition or an import binds a global, or a nonlocal that `mention` reads."""
    if mention is None or mention.__closure__[0] in session().outside:
        raise side_effect(f"the variable `{name}`")


def from_outside(x: Any) -> Any:
    session().outside.reach(x)
    return settled(x)


def listed(variables: dict[str, Any], names: Any = None) -> Any:
    """What `locals()` has given, or with `names` `dir()`."""
    if current().scope.site or any(isinstance(x, Marker) for x in variables.values()):
        message = "which local variables are bound here depends on run-time values"
        raise control_refusal(message, "name the variables, and give each a value on every path")
    return variables if names is None else names


def decorator(function: Any) -> Any:
    return partial(call, function)


def exposed(subject: Any) -> Any:
    """Something that Python will look into without the hooks."""
    Exposure([subject])
    return rows.expanded(subject)


def entries(table: Any) -> Any:
    """What follows `**`."""
    if type(table) is dict:
        return table
    return {key: Subscripts(table)[key] for key in iterate(call(Attributes(table).keys))}


def matched(subject: Any, by_identity: bool) -> Any:
    """The subject of a `match` that Python runs itself, and that may have `case True` or `case False`."""
    Exposure([subject], strict=True)
    subject = rows.expanded(subject)
    for x in stand_ins([subject, *attributes(subject).values()] if is_record(subject) else subject, []):
        if isinstance(x, Clash):
            x.refuse()
        if by_identity and isinstance(x, bool):
            raise control_refusal("this pattern needs the value of a traced bool", "use `if`")
    return subject


def unpacked(x: Any, depth: int) -> Any:
    """What is assigned to several targets, or to a nested one."""
    write_out(x, depth)
    for part in _nested(x, depth):
        require_unadvanced(part)
        Exposure([part])
    return x


def _nested(x: Any, depth: int) -> Iterator[Any]:
    """The objects down to a depth of items that Python takes apart by calling their methods."""
    for item in x if depth and isinstance(x, (*CONTAINERS, tuple)) else ():
        if type(item) in (list, tuple):
            yield from _nested(item, depth - 1)
        elif hasattr(type(item), "__iter__") or hasattr(type(item), "__getitem__"):
            yield item


def each_unpacked(items: Any, depth: int) -> Iterator[Any]:
    """Likewise for the target of a loop that Python runs itself."""
    return (unpacked(x, depth) for x in items)


def spread(items: Any) -> list[Any]:
    """The items of `*items`, which go by no name that `load` could check."""
    return [load(x) if isinstance(x, Marker) else x for x in iterate(items)]


class _Manager:
    def __init__(self, inner: Any) -> None:
        self.inner, self.watch = inner, swallowing(Exception if _may_swallow(inner) else ())

    def __enter__(self) -> Any:
        entered = call(special(self.inner, "__enter__") or type(self.inner).__enter__, self.inner)
        self.watch.__enter__()
        return entered

    def __exit__(self, cls: Any, error: Any, traceback: Any) -> Any:
        self.watch.__exit__(None, None, None)
        leave = special(self.inner, "__exit__") or type(self.inner).__exit__
        return not isinstance(error, OURS) and call(leave, self.inner, cls, error, traceback)


class _Cleaning:
    """A context manager, whose exit is taken for a `finally` block."""

    def __init__(self, inner: Any) -> None:
        self.inner, self.cleanup = inner, Cleanup()

    def __enter__(self) -> Any:
        entered = type(self.inner).__enter__(self.inner)
        self.cleanup.__enter__()
        return entered

    def __exit__(self, *error: Any) -> Any:
        self.cleanup.begin()
        is_swallowed = type(self.inner).__exit__(self.inner, *error)
        self.cleanup.__exit__(*error)
        return is_swallowed


def _may_swallow(x: Any) -> bool:
    """Whether `__exit__` can return anything but a constant that is false, or raise in an error's place."""
    if not (method := special(x, "__exit__")):
        return isinstance(x, contextlib.ExitStack)
    steps = list(dis.get_instructions(method))
    returns = [(a, b) for a, b in pairwise(steps) if b.opname.startswith("RETURN")]
    given = [a if b.opname == "RETURN_VALUE" else b for a, b in returns]
    raises = any(step.opname == "RAISE_VARARGS" for step in steps)
    return raises or not all(step.opname.endswith("_CONST") and not step.argval for step in given)


def manager(x: Any) -> Any:
    if isinstance(x, contextlib.suppress):
        return Catching(lambda: x._exceptions, x)  # type: ignore[attr-defined]
    is_watched = special(x, "__enter__") or _may_swallow(x) or x in session().outside
    return _Cleaning(_Manager(x) if is_watched else x) if hasattr(type(x), "__enter__") else x

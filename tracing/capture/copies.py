"""The arrays and containers among a call's arguments are copies, so `is` cannot tell what they stood for.

One compiled program serves `f(a, a)` and `f(a, b)`. So it is refused to ask whether a copy is some object
that the caller could have passed in its place. The items of one container count as distinct, which
keeps `for a in bodies: for b in bodies: if a is not b` working; each call checks that they are.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ...ir.errors import ErrorCode
from ..assumptions import assumed
from ..trace import current, refusal
from ..traced import TracedArray
from .outside import children_of, tree_nodes
from .session import Copy, session
from .snapshots import reachable


def note(function: Any, arguments: tuple[Any, ...]) -> None:
    """On entering a transformed function. The arrays that an inner transform passes on are no copies."""
    state, scope = session(), current().scope
    pending: list[tuple[Any, Any]] = [(x, None) for x in arguments]
    for node in (node for x in arguments for node in tree_nodes(x) if node not in state.outside):
        state.given[id(node)] = node
        pending += [(child, node) for child in children_of(node)]
    for x, parent in pending:
        if (type(x) is TracedArray and x.scope is scope) or id(x) in state.given:
            state.copies.setdefault(id(x), Copy(x, parent, function))


def require_distinct(a: Any, b: Any) -> None:
    """For two objects that differ here."""
    if type(a) is not type(b) or (type(a) is TracedArray and a.ir_type != b.ir_type):
        return
    for x, other in (a, b), (b, a):
        if (copy := session().copies.get(id(x))) and _may_be_original(copy, other):
            message = "an argument is a copy while tracing, so whether these are one object is not known"
            hint = "pass a flag or a position that says so, and compare that"
            raise refusal(ErrorCode.UNSUPPORTED_OP, message, hint)


def require_searchable(x: Any, items: Iterable[Any]) -> None:
    """Before x is compared with the items by `==`, which for some classes is `is`."""
    cls: Any = type(x)
    if id(x) in session().given and cls.__eq__ is object.__eq__ and not any(x is item for item in items):
        for item in items:
            require_distinct(x, item)


def _may_be_original(copy: Copy, other: Any) -> bool:
    if twin := session().copies.get(id(other)):
        assumed().distinct.add(copy.value.__class__)
        return copy.parent is None or twin.parent is not copy.parent
    is_outside = other.cell.outside if type(other) is TracedArray else other in session().outside
    return is_outside or any(x is other for x in reachable([copy.function]))

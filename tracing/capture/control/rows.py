"""Lists that hold markers in place of their items. See Note [Rows].

Whatever is not known to cope with a marker gets the list written out, which needs its length to be known.
"""

from __future__ import annotations

import gc
import operator
from collections.abc import Callable, Iterator, Sequence
from types import FrameType, FunctionType, ModuleType
from typing import Any

from ....base.errors import Location
from ....base.forms import Kind
from ....ir.window import Window
from ...core import trees
from ...core.shells import with_items
from ...core.sizes import Size, at, box
from ...core.storage import Reshaped, View
from ...core.trace import control_refusal, current
from ...core.traced import StandIn, Traced, wrap
from ..state.identity import doubt
from ..state.session import session
from ..state.snapshots import contents
from ..state.templates import Conflict, Rows, build, slots
from .slots import closed_shape

_LEADING_EVERYWHERE = (type, ModuleType, FunctionType, FrameType, StandIn)


def has_markers(x: Any) -> bool:
    return type(x) is list and session().has_rows and Rows in map(type, x)


def span(item: Any) -> Size:
    """How many items one entry of a list stands for."""
    if type(item) is not Rows:
        return 1
    return item.refuse() if item.count is None else item.count


def length(items: Sequence[Any]) -> Size:
    counts = [span(item) for item in items]
    return sum(sorted(counts, key=lambda count: isinstance(count, Traced)))  # the plain ints add up first


def row(rows: Rows, index: Size) -> Any:
    """The item at a position that is in range."""
    if isinstance(rows.item, Conflict):
        rows.refuse()
    trace, leaves, columns = current(), list[Any](), iter(rows.columns)
    coordinate, indices = at(index, 0, 0)
    for form in slots(rows.item):
        column = next(columns)
        entry = column.through(View(Window.row(column.extents, at=coordinate), indices))
        if not form.type.is_static:
            shape = closed_shape(form, leaves)
            entry = next(columns).through(View(*box((trace.size_of(shape),), 0, wrap(entry.read()))))
            entry = entry.through(Reshaped(shape)) if len(shape) > 1 else entry
        leaves.append(entry if form.kind is Kind.ARRAY else wrap(entry.read(), form.kind))
    made: list[Any] = []
    item = build(rows.item, iter(leaves), made)
    # A change to one of these would be lost.
    session().watched += [(x, contents(x), rows.site) for x in made if not isinstance(x, tuple)]
    doubt([*leaves, *made], rows.site)
    return item


def written_out(items: Sequence[Any]) -> list[Any]:
    out = []
    for item in items:
        count = span(item)
        count = count.known(floats=True) if isinstance(count, Traced) else count
        if count is None:
            message = f"this needs the length of a list, which depends on traced values at {item.site}"
            raise control_refusal(message, "make it an array with np.array", without=[item.site])
        if type(item) is Rows:
            current().require_room(count)
        out += [row(item, k) for k in range(count)] if type(item) is Rows else [item]
    return out


def write_out(x: Any, depth: int = 0) -> None:
    """Write a list out in place, for code that changes it; and likewise its items down to a depth."""
    if has_markers(x):
        x[:] = written_out(x)
    for item in x if depth and isinstance(x, list | tuple) else ():
        write_out(item, depth - 1)


def walk(items: list[Any]) -> Iterator[Any]:
    """The items in turn. Like a list's own iterator, it sees the changes that are made meanwhile."""
    held, out, position = list(items), written_out(items), 0
    while position < len(out):
        yield out[position]
        position += 1
        if len(held) != len(items) or not all(map(operator.is_, held, items)):
            held, out = list(items), written_out(items)


def expanded(x: Any, copies: list[tuple[Any, Any, Location]] | None = None) -> Any:
    """x with every list in it written out. Containers without markers are kept.

    Each that is not is appended to `copies`, with its copy and the loop that made the copy necessary.
    """
    if not session().has_rows or not (type(x) in (list, dict) or isinstance(x, tuple)):
        return x
    old = list(x.values() if type(x) is dict else x)
    new = [expanded(item, copies) for item in (written_out(x) if has_markers(x) else old)]
    if len(old) == len(new) and all(a is b for a, b in zip(old, new)):
        return x
    copy = dict(zip(x, new)) if type(x) is dict else new if type(x) is list else with_items(x, new)
    if copies is not None:
        site = next((item.site for item in old if type(item) is Rows), None)
        copies.append((x, copy, site or copies[-1][2]))
    return copy


def as_tree(x: Any) -> Any:
    """x made fit to be taken apart. A list in a dataclass or a registered class is written out in place."""
    x = expanded(x)
    for node in trees.nodes(x) if session().has_rows else ():
        write_out(node)
    return x


def call_on_items(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call code that is not followed, on written-out copies of the lists that hold markers.

    If it keeps a copy, as `zip` or `dict` does, a later change should show in both, so both are watched.
    """
    copies: list[tuple[Any, Any, Location]] = []
    args, kwargs = expanded((args, kwargs), copies)
    result = function(*args, **kwargs)
    if copies and _holds_any([result, function, *args, *kwargs.values()], {id(x) for _, x, _ in copies}):
        mutable = [(x, site) for *pair, site in copies for x in pair if type(x) in (list, dict)]
        session().watched += [(x, contents(x), site) for x, site in mutable]
    return result


def _holds_any(roots: list[Any], wanted: set[int]) -> bool:
    """Whether the other roots lead to a wanted object. Iterators show what they hold only to `gc`."""
    pending, seen = [x for x in roots if id(x) not in wanted], set()
    while pending and id(pending[-1]) not in wanted:
        x = pending.pop()
        if not (id(x) in seen or x in session().outside or isinstance(x, _LEADING_EVERYWHERE)):
            seen.add(id(x))
            pending += gc.get_referents(x)
    return bool(pending)

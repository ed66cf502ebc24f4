"""Lists that a kept loop appended to.

Such a list holds one Rows marker in place of all those items, so that building it, measuring it and making
it an array take a time that does not depend on its length. Whatever else looks at it gets it written out.
"""

from __future__ import annotations

import gc
import operator
from collections.abc import Callable, Iterator, Sequence
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ....base.errors import Location
from ....base.forms import Kind, Leaf, Static
from ....base.types import INT64, Shape, Type
from ....ir.program import Const, Value
from ....ir.window import Coordinate, Window, along
from ...core import trees
from ...core.known import distance
from ...core.operands import checked_index, value_of
from ...core.shells import with_items
from ...core.storage import View
from ...core.trace import current, here
from ...core.traced import StandIn, Traced, wrap
from ..state.identity import doubt
from ..state.markers import Gap
from ..state.session import session
from ..state.snapshots import contents
from ..state.templates import Numbers, Parts, Rows, Template, build, common, leaf_form, slots
from .sparse_lists import sparse

_LEADING_EVERYWHERE = (type, ModuleType, FunctionType, FrameType, StandIn)


def has_markers(x: Any) -> bool:
    return type(x) is list and session().has_rows and any(type(item) in (Rows, Gap) for item in x)


def _items_in(template: Template) -> int:
    """How many list items a value of this template stands for."""
    if isinstance(template, Parts) and template.cls is Rows:
        inner, trips, _ = template.keys
        return int(trips * sum(map(_items_in, inner.children)))
    return 1


def _span(item: Any) -> int:
    if type(item) is Gap:
        item.refuse()
    return _items_in(Parts(Rows, item.layout, ())) if type(item) is Rows else 1


def length(items: Sequence[Any]) -> int:
    return sum(map(_span, items))


def _trip(rows: Rows, trip: Any) -> list[Any]:
    """What one trip appended."""
    leaves = []
    for buffer, form in zip(rows.buffers, slots(rows.template)):
        index = () if type(trip) is int else (checked_index(trip, rows.trips, 0),)
        first = Coordinate(indexed=True) if index else Coordinate(trip)
        window = Window.of(form.type.shape, [first, *map(along, range(form.type.rank))])
        row = buffer.through(View(window, index))
        leaves.append(row if form.kind is Kind.ARRAY else wrap(row.read(), form.kind))
    made: list[Any] = []
    items = list(build(rows.template, iter(leaves), made))
    # A change to one of these would be lost.
    session().watched += [(x, contents(x), rows.site) for x in made if not isinstance(x, tuple)]
    doubt([*leaves, *made], rows.site)
    return items


def written_out(items: Sequence[Any]) -> list[Any]:
    out = []
    for item in items:
        if type(item) is Rows:
            current().require_room(_span(item))
            out += [part for trip in range(item.trips) for part in written_out(_trip(item, trip))]
        else:
            out += [item] * _span(item)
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


def item_at(items: list[Any], index: int) -> Any:
    """Counted from the end that the index counts from, so `xs[-1]` is known while `xs` still grows."""
    rest = index if index >= 0 else -1 - index
    for item in items if index >= 0 else reversed(items):
        span = _span(item)
        if rest < span:
            if type(item) is not Rows:
                return item
            trip, within = divmod(rest if index >= 0 else span - 1 - rest, span // item.trips)
            return item_at(_trip(item, trip), within)
        rest -= span
    raise IndexError("list index out of range")


def one_per_trip(items: Any) -> Callable[[Any], Any] | None:
    """What gives the item at a traced position, if each trip of one loop appended one of them."""
    is_so = has_markers(items) and len(items) == 1 and _span(items[0]) == items[0].trips
    return (lambda index: _trip(items[0], index)[0]) if is_so else None


def as_arrays(x: Any) -> Any:
    """x with each list that holds markers turned into the array that NumPy would make of it."""
    if whole := sparse(x):
        return as_arrays(whole.candidates)[whole.mask]
    if has_markers(x):
        return wrap(_joined(x, ()), Kind.ARRAY)
    return type(x)(map(as_arrays, x)) if type(x) in (list, tuple) and session().has_rows else x


def column(items: list[Any], position: int) -> Any:
    """For a list of flat tuples, one appended by each trip, the array of their entries at a position."""
    parts = [
        value_of(item.buffers[position]) if type(item) is Rows else value_of([item[position]])
        for item in items
        if _span(item)
    ]
    return wrap(concatenated(parts, 0), Kind.ARRAY)


def _joined(items: Any, lead: Shape) -> Value:
    """The array of nested items whose leaves all have the extra leading axes `lead`."""
    if not isinstance(items, list | tuple):
        return value_of(items)
    trace, axis, parts = current(), len(lead), []
    for item in items:
        if type(item) is Rows:
            part = _joined(build(item.template, iter(item.buffers), []), (*lead, item.trips))
        else:
            part = _joined(item, lead)
        inner = part.type.shape[axis + 2 * (type(item) is Rows) :]
        parts.append(trace.reshape(part, (*lead, _span(item), *inner)))
    return concatenated(parts, axis)


def concatenated(parts: Sequence[Value], axis: int) -> Value:
    shapes = {part.type.shape[axis + 1 :] for part in parts}
    if len(shapes) != 1:
        raise ValueError(f"the items of a list have different shapes: {sorted(shapes)}")
    if len(parts) == 1:
        return parts[0]
    trace, dtype, first = current(), np.result_type(*(part.type.dtype for part in parts)), parts[0].type.shape
    total = sum(part.type.shape[axis] for part in parts)
    result: Value = Const(Type(dtype, (*first[:axis], total, *first[axis + 1 :])), 0)
    start = 0
    for part in parts:
        shape = part.type.shape
        window = Window.of(shape, [along(k, start if k == axis else 0) for k in range(len(shape))])
        result = trace.write(result, window, trace.cast(part, dtype))
        start += shape[axis]
    return result


def numbers_in(template: Template) -> tuple[int, Leaf] | None:
    """How many list items a template stands for and their common form, if they are all numbers."""
    if isinstance(template, Numbers):
        return template.count, template.item
    if isinstance(template, Static) and type(template.value) is Rows:
        template = Parts(Rows, template.value.layout, ())
    if not isinstance(template, Parts):
        form = leaf_form(template.value) if isinstance(template, Static) else template
        return (1, form) if isinstance(form, Leaf) and form.kind is not Kind.ARRAY else None
    items, trips = template.children, 1
    if template.cls is Rows:
        items, trips = template.keys[0].children, template.keys[1]
    total, form = 0, None
    for item in items:
        is_nested = isinstance(item, Numbers) or (isinstance(item, Parts) and item.cls is not Rows)
        found = None if is_nested else numbers_in(item)
        if found is None or (form := common(form or found[1], found[1])) is None:
            return None
        total += found[0]
    return (total * trips, form) if isinstance(form, Leaf) else None


def number_form(items: Sequence[Any]) -> Leaf | None:
    """The common form of a list's items, if they are all numbers."""
    samples = {
        (type(x), x.kind, x.ir_type) if type(x) is Traced else id(x) if type(x) is Rows else type(x): x
        for x in items
    }
    found = numbers_in(Parts(list, len(samples), tuple(map(Static, samples.values()))))
    return found and found[1]


def store(items: list[Any], index: Any, x: Any) -> bool:
    """`items[index] = x` without writing the list out. False unless all of them are numbers."""
    form = number_form([*items, x])
    if form is None or not items or type(x) is Rows:
        return False
    array = wrap(value_of(as_arrays(items), form.type.dtype), Kind.ARRAY)
    array[index] = x
    session().has_rows = True
    items[:] = Numbers(list, len(array), form, here()).holding(array)
    return True


def live_length(items: Sequence[Any]) -> Any:
    """Traced, inside the loop that is appending to the list or after one that may not have."""
    if whole := sparse(items):
        return whole.length()
    counts = [item.count if type(item) is Gap and item.count is not None else _span(item) for item in items]
    return sum(sorted(counts, key=lambda count: isinstance(count, Traced)))  # the plain ints add up first


def recent(items: list[Any], index: Traced) -> int | None:
    """A traced position in a growing list as one from its end: `i - 1` is -1 where it has `i` items."""
    if type(items[0]) is not Gap or index.dtype != INT64:
        return None
    back = distance(value_of(live_length(items)), index.read(), specialise=False)
    return back if back is not None and back < 0 else None

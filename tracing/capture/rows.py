"""Lists that a loop appended to.

Such a list holds one Rows marker in place of all those items, so that building it, measuring it and making
it an array take a time that does not depend on its length. Whatever else looks at it gets it written out.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.forms import Kind, Leaf
from ...ir.program import Const, Value
from ...ir.types import Shape, Type
from ...ir.window import Coordinate, Window, along
from ..operands import checked_index, value_of
from ..storage import View
from ..trace import current
from ..traced import Traced, wrap
from ..trees import leaf_of
from .joins import Parts, Plan, Rows, build, slots
from .session import session
from .state import Gap, contents


def has_markers(x: Any) -> bool:
    return type(x) is list and session().has_rows and any(type(item) in (Rows, Gap) for item in x)


def _items_in(plan: Plan) -> int:
    """How many list items a value of this plan stands for."""
    if isinstance(plan, Parts) and plan.cls is Rows:
        inner, trips, _ = plan.keys
        return int(trips * sum(map(_items_in, inner.children)))
    return 1


def _span(item: Any) -> int:
    if type(item) is Gap:
        item.refuse()
    return _items_in(Parts(Rows, item.layout, ())) if type(item) is Rows else 1


def length(items: list[Any]) -> int:
    return sum(map(_span, items))


def _trip(rows: Rows, trip: Any) -> list[Any]:
    """What one trip appended."""
    leaves = []
    for buffer, form in zip(rows.buffers, slots(rows.plan)):
        index = () if type(trip) is int else (checked_index(trip, rows.trips, 0),)
        first = Coordinate(indexed=True) if index else Coordinate(trip)
        row = buffer.through(
            View(Window.of(form.type.shape, [first, *map(along, range(form.type.rank))]), index)
        )
        leaves.append(row if form.kind is Kind.ARRAY else wrap(row.read(), form.kind))
    made: list[Any] = []
    items = list(build(rows.plan, iter(leaves), made))
    session().watched += [(x, contents(x), rows.site) for x in made]  # a change to one would be lost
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


def expanded(x: Any) -> Any:
    """x with every list in it written out. Containers without markers are kept."""
    if not session().has_rows or not (type(x) in (list, dict) or isinstance(x, tuple)):
        return x
    old = list(x.values() if type(x) is dict else x)
    new = [expanded(item) for item in (written_out(x) if has_markers(x) else old)]
    if len(old) == len(new) and all(a is b for a, b in zip(old, new)):
        return x
    return dict(zip(x, new)) if type(x) is dict else getattr(type(x), "_make", type(x))(new)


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


def row_at(rows: Rows, index: Traced) -> Any:
    return _trip(rows, index)[0]


def is_one_per_trip(items: Any) -> bool:
    return has_markers(items) and len(items) == 1 and _span(items[0]) == items[0].trips


def as_arrays(x: Any) -> Any:
    """x with each list that holds markers turned into the array that NumPy would make of it."""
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
            part = _joined(build(item.plan, iter(item.buffers), []), (*lead, item.trips))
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


def number_form(items: Any) -> Leaf | None:
    """The form that all items have, if they are numbers of one type."""
    forms: set[Any] = set()
    for item in items:
        if type(item) is Rows and isinstance(item.plan, Parts):
            forms.update(item.plan.children)
        elif type(item) in (int, float, bool, Traced) or isinstance(item, np.integer | np.floating):
            forms.add(leaf_of(item))
        else:
            return None
    form = forms.pop() if len(forms) == 1 else None
    return form if isinstance(form, Leaf) and form.kind is not Kind.ARRAY else None

"""Lists that hold markers, as the arrays that NumPy would make of them. See Note [Rows]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....base.forms import Kind, Leaf
from ....base.types import Shape
from ....ir.program import Value
from ...core.operands import checked_index, fits, value_of
from ...core.sizes import concatenated, extent, extents, integer, require
from ...core.trace import current, here
from ...core.traced import Traced, size_of, wrap
from ..state.session import session
from ..state.templates import Conflict, Rows, build, common, leaf_form, open_axes, slots
from .rows import expanded, has_markers, length, write_out
from .slots import closed_shape

_UNEQUAL = "setting an array element with a sequence: the items of the list have different shapes"
_JOINING_ALONG = {np.concatenate: range(1, 65), np.hstack: range(1, 2), np.vstack: range(2, 65)}  # axis 0
_TAKING_UNEQUAL = (*_JOINING_ALONG, np.dstack, np.column_stack, np.linalg.multi_dot, np.block)
_MOST_PARTS = 64  # into which stores may cut a list


def as_arrays(x: Any) -> Any:
    """x with each list that holds markers turned into an array."""
    if has_markers(x):
        return wrap(_joined(x, ()), Kind.ARRAY)
    return type(x)(map(as_arrays, x)) if type(x) in (list, tuple) and session().has_rows else x


def blocks(rows: Rows, like: Shape | None = None) -> list[Any]:
    """For each slot an array with a row for each item. Open extents must all be equal, to those `like`."""
    if isinstance(rows.item, Conflict):
        rows.refuse()
    found, columns, count = list[Any](), iter(rows.columns), extent(integer(rows.count))
    for form in slots(rows.item):
        column = next(columns)
        if form.type.is_static:
            found.append(wrap(current().broadcast(column.read(), (count, *column.extents[1:]))))
            continue
        axes, sizes = open_axes(form), []
        for axis, lengths in zip(axes, found[len(found) - len(axes) :]):
            has_model = like and form is rows.item and len(like) == form.type.rank
            sizes.append(size_of(like[axis]) if like and has_model else np.max(lengths, initial=0))
            require(np.all(lengths == sizes[-1]), ValueError, _UNEQUAL)
        found.append(wrap(current().reshape(next(columns).read(), (count, *closed_shape(form, sizes)))))
    return found


def _joined(items: Any, lead: Shape) -> Value:
    """The array of nested items whose leaves all have the extra leading axes `lead`."""
    if not isinstance(items, list | tuple):
        return value_of(items)
    trace, axis, parts = current(), len(lead), list[Value]()
    for item in items:
        if type(item) is not Rows:
            part = _joined(item, lead)
            parts.append(trace.reshape(part, (*lead, 1, *part.type.shape[axis:])))
        elif lead and not (type(item.count) is int and all(x.type.is_static for x in slots(item.item))):
            item.refuse()
        else:
            leaves = item.columns if lead else blocks(item, parts[0].type.shape[1:] if parts else None)
            count = item.count if lead else extent(integer(item.count))
            parts.append(_joined(build(item.item, iter(leaves), []), (*lead, count)))
    return _end_on(parts, axis)


def _end_on(parts: Sequence[Value], axis: int) -> Value:
    if not all(fits(part.type.shape[axis + 1 :], parts[0].type.shape[axis + 1 :]) for part in parts):
        raise ValueError(_UNEQUAL)
    dtype = np.result_type(*(part.type.dtype for part in parts))
    return concatenated([current().cast(part, dtype) for part in parts], axis)


def column(items: list[Any], position: int) -> Any:
    """For a list of flat tuples, the array of their entries at a position."""

    def entries(rows: Rows) -> Value:
        return value_of(build(rows.item, iter(blocks(rows)), [])[position])

    parts = [entries(x) if type(x) is Rows else value_of([x[position]]) for x in items]
    return wrap(_end_on(parts, 0), Kind.ARRAY)


def for_numpy(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """The arguments of a function of arrays. If it joins them, the items of a list need not be alike."""
    items = args[0] if args and has_markers(args[0]) else None
    if callee is np.block:
        return expanded(args)  # type: ignore[no-any-return]
    if items is None or not any(callee is other for other in _TAKING_UNEQUAL):
        return tuple(map(as_arrays, args))
    forms = [x.item if type(x) is Rows else leaf_form(x) for x in items]
    arrays = [form for form in forms if isinstance(form, Leaf)]
    is_along_rows = (args[1:2] or [kwargs.get("axis", 0)])[0] == 0 and len(arrays) == len(forms)
    if is_along_rows and all(
        x.type.rank in _JOINING_ALONG.get(callee, ()) and set(open_axes(x)) <= {0} for x in arrays
    ):
        require(length(items) > 0, ValueError, "need at least one array to join")
        return [_end_to_end(x) if type(x) is Rows else x for x in items], *args[1:]
    may_differ = len({x.type.shape for x in arrays}) > 1 or any(map(open_axes, arrays))
    is_known = all(type(x.count) is int for x in items if type(x) is Rows)
    return (expanded if may_differ and is_known else as_arrays)(items), *map(as_arrays, args[1:])


def _end_to_end(rows: Rows) -> Any:
    """Arrays, joined along their first axis."""
    assert isinstance(rows.item, Leaf)
    rest = rows.item.type.shape[1:]
    if rows.item.type.is_static:
        (block,) = blocks(rows)
        return wrap(current().reshape(block.read(), extents((block.shape[0] * block.shape[1], *rest))))
    total = integer(np.sum(rows.columns[0])) if rest else rows.columns[-1].size
    return wrap(current().reshape(rows.columns[-1].read(), extents((total, *rest))))


def number_form(items: Sequence[Any]) -> Leaf | None:
    """The common form of a list's items, if they are all numbers."""
    samples = {
        (x.kind, x.dtype) if type(x) is Traced else id(x) if type(x) is Rows else type(x): x for x in items
    }
    found = None
    for form in (x.item if type(x) is Rows else leaf_form(x) for x in samples.values()):
        if (
            not isinstance(form, Leaf)
            or form.kind is Kind.ARRAY
            or not (found := common(found or form, form))
        ):
            return None
    return found


def store(items: list[Any], index: Any, x: Any) -> bool:
    """`items[index] = x` without writing the list out. False unless all of them are numbers."""
    if not (items and number_form([*items, x])) or type(x) is Rows:
        return False
    if type(index) is int and _stored_apart(items, index, x):
        return True
    form, array = _numbers(items, x)
    array[index] = x
    items[:] = [Rows(form, array.length(), [array], here())]
    return True


def _stored_apart(items: list[Any], index: int, x: Any) -> bool:
    """Numbers of different dtypes keep them, where it is known which one is replaced."""
    forms: list[Any] = [y.item if type(y) is Rows else leaf_form(y) for y in [*items, x]]
    counts: list[Any] = [y.count if type(y) is Rows else 1 for y in items]
    if len({form.type.dtype for form in forms}) == 1 or any(type(n) is not int for n in counts):
        return False
    if not -sum(counts) <= index < sum(counts):
        raise IndexError("list assignment index out of range")
    if len(items) > _MOST_PARTS:  # or a store to each item in turn would take quadratic time
        write_out(items)
        items[index] = x
        return True
    index, k = index % sum(counts), 0
    while index >= counts[k]:
        index, k = index - counts[k], k + 1
    parts = [x]
    if type(rows := items[k]) is Rows:
        before, after = (
            [Rows(rows.item, len(part), [part], rows.site)] if len(part) else []
            for part in (rows.columns[0][:index], rows.columns[0][index + 1 : counts[k]])
        )
        parts = [*before, x, *after]
    items[k : k + 1] = parts
    return True


def _numbers(items: list[Any], *others: Any) -> tuple[Leaf, Any]:
    """The form that the items share with some other numbers, and their array."""
    form = number_form([*items, *others])
    assert form is not None
    return form, wrap(value_of(as_arrays(items), form.type.dtype), Kind.ARRAY)


def popped(items: list[Any], index: Any = -1) -> Any:
    """`items.pop(index)`, for numbers whose count or index is traced."""
    form, array = _numbers(items)
    position = wrap(checked_index(index, array.length(), 0, "pop index out of range"), Kind.PYTHON)
    rest = np.concatenate([array[:position], array[position + 1 :]])
    items[:] = [Rows(form, rest.size, [rest], here())]
    return wrap(array[position].read(), form.kind)


def inserted(items: list[Any], index: Any, x: Any) -> None:
    """`items.insert(index, x)`, likewise."""
    form, array = _numbers(items, x)
    longer = np.concatenate([array[:index], [x], array[index:]], dtype=form.type.dtype, casting="unsafe")
    items[:] = [Rows(form, longer.size, [longer], here())]

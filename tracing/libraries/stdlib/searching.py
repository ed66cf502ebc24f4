"""Sorting and searching in lists, which Python would do by branching on comparisons that are traced."""

from __future__ import annotations

import bisect
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from ....base.forms import Kind, Leaf
from ....base.types import INT64
from ...capture.control import rows
from ...capture.control.branches import Exit, branch, proceed, result_of
from ...capture.control.joins import Joiner
from ...capture.control.list_arrays import as_arrays, column, number_form, popped
from ...capture.control.loops import for_loop
from ...capture.control.picking import are_alike, item_at
from ...capture.control.raising import raised
from ...capture.control.sequences import MAKERS
from ...capture.python.calls import OVERRIDES, call, overrides
from ...capture.python.containers import LIST_METHODS
from ...capture.python.folds import collect
from ...capture.python.operators import equal, iterate
from ...capture.python.watching import run
from ...capture.state.exposure import Exposure
from ...capture.state.snapshots import UNCHANGED, Snapshot
from ...capture.state.templates import Parts
from ...core.operands import value_of
from ...core.trace import Raises, current, here
from ...core.traced import Traced, TracedArray, stand_ins, wrap


def _vector(items: Any) -> Any:
    """A sequence of numbers as an array; None if it is anything else."""
    if isinstance(items, TracedArray):
        return items if items.ndim == 1 else None
    form = number_form(items) if type(items) in (list, tuple) else None
    if form and form.type.is_complex:  # Python gives its own no order
        return None
    return form and wrap(value_of(as_arrays(items), form.type.dtype), Kind.ARRAY)


def _vectors(items: list[Any]) -> list[Any]:
    """For numbers their array, and for tuples of numbers that a loop made an array for each place."""
    if (vector := _vector(items)) is not None or not rows.has_markers(items):
        return [] if vector is None else [vector]
    item = Joiner(here(), Snapshot((), alone=True)).of_items(items, UNCHANGED)
    parts = item.children if isinstance(item, Parts) and item.cls is tuple else ()
    are_numbers = all(isinstance(x, Leaf) and not (x.type.rank or x.type.is_complex) for x in parts)
    return [column(items, k) for k in range(len(parts) * are_numbers)]


@overrides(sorted)
def _sorted(iterable: Any, /, *, key: Any = None, reverse: Any = False) -> list[Any]:
    items = call(list, iterable)
    keys = items if key is None else collect(lambda emit: for_loop(items, lambda x: emit(call(key, x)), None))
    is_unknown = any(not isinstance(x, Traced) or x.known() is None for x in stand_ins(keys, []))
    vectors = _vectors(keys)[::-1] if is_unknown and are_alike(items) else []
    if not vectors:
        items, keys = rows.written_out(items), rows.written_out(keys)
        Exposure(keys, methods=("__lt__", "__gt__", "__eq__"))
        return [items[k] for k in sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)]
    failed = value_of(reduce(np.logical_or, [np.any(x != x) for x in vectors]))
    current().at = here()
    current().check(failed, Raises(ValueError, "Python gives NaN no place in a sorted list; use np.sort"))
    if reverse:  # equal items still keep their order
        order = vectors[0].size - 1 - np.lexsort(tuple(x[::-1] for x in vectors))[::-1]
    else:
        order = np.lexsort(tuple(vectors))
    return collect(lambda emit: for_loop(order, lambda k: emit(item_at(items, k)), None))


def _sort(items: list[Any], **options: Any) -> None:
    items[:] = _sorted(items, **options)


def _index(items: list[Any], x: Any, *limits: Any) -> Any:
    if limits:
        start, stop, _ = slice(*(*limits, None)[:2]).indices(rows.length(items))
        return start + _index(rows.written_out(items)[start:stop], x)

    def trip(entry: tuple[Any, Any]) -> Exit | None:
        return branch(equal(entry[1], x), lambda: Exit(returns=True, value=entry[0]), None)

    def absent() -> Exit:
        raise raised(lambda: ValueError("the value is not in the list"))

    entries = MAKERS[id(enumerate)](items) or list(enumerate(iterate(items)))
    return result_of(proceed(for_loop(entries, trip, None), absent))


def _remove(items: list[Any], x: Any) -> None:
    if isinstance(rows.length(items), Traced) and number_form([*items, x]):
        popped(items, _index(items, x))
        return
    rows.write_out(items)
    for position, item in enumerate(items):
        if equal(item, x):  # which refuses a test that tracing cannot decide
            del items[position]
            return
    raise raised(lambda: ValueError("list.remove(x): x not in list"))


def _count(items: list[Any], x: Any) -> Any:
    return OVERRIDES[id(sum)](collect(lambda emit: for_loop(items, lambda y: emit(equal(y, x)), None)))


def _bisect(plain: Callable[..., int], side: Any, a: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    vector = _vector(a) if stand_ins((a, x), []) and not args and not kwargs else None
    if vector is None:
        named = {name: partial(call, y) if callable(y) else y for name, y in kwargs.items()}
        return run(plain, (a, x, *args), named)
    position = np.searchsorted(vector, x, side)
    position = np.where(x != x, 0, position) if side == "left" else position  # NumPy puts NaN last
    return wrap(value_of(position, INT64), Kind.PYTHON)


overrides(bisect.bisect_left)(partial(_bisect, bisect.bisect_left, "left"))
overrides(bisect.bisect_right)(partial(_bisect, bisect.bisect_right, "right"))
LIST_METHODS.update(sort=_sort, index=_index, count=_count, remove=_remove)

"""Tables that the caller can get at: as inputs, and the changes that reach them.

Note [The caller's tables]
An argument or an input is a twin that knows the way to the caller's own table. A change that gives it other
columns is made to the twin, and repeated on that table by an effect. A store into a column is refused, as it
would show in every array that shares the column's memory. The twin would miss a change that came by another
name, so the effect first checks that the function has the table by no other. A twin that the call has made
and stored has a home instead of a way: see Note [Homes].
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ...base.errors import ErrorCode, TransformError
from ...base.forms import Form
from ...base.guards import found_at
from ...tracing.capture.state.frames import Home, Shelf
from ...tracing.capture.state.session import session
from ...tracing.capture.writes.values import Store
from ...tracing.core.decisions import How
from ...tracing.core.operands import as_array
from ...tracing.core.trace import here
from ...tracing.core.trees import leaf_forms, nodes, unflatten
from .held import is_numeric
from .tables import (
    COPIES_ON_WRITE,
    ON_A_COPY,
    copied,
    is_frame,
    is_plain_table,
    is_table,
    like,
    parts_of,
    plain,
    require_uncopied,
)


def as_input(
    x: Any, form: Any, leaves: list[Any], way: tuple[Any, ...], parameter: Callable[..., Any], is_pinned: bool
) -> tuple[Form, Any]:
    """The form and the twin of a table that varies. See Note [Inputs]."""
    outside, find = session().outside, partial(_found, way)
    t = unflatten(form, iter([parameter(*pair) for pair in zip(leaves, leaf_forms(form))]))
    for other in outside.tables.values() if outside.treats(How.PATCHED, x) else ():
        if other.real is x and type(other.way[0]) is not int:  # one twin serves both names
            outside.probe((id(x), id(t)), partial(_are_one, way, other.way), True, t)
            return form, other.twin
    if is_pinned and is_frame(t):  # all but the columns that the function assigns
        labels, data = x.columns, parts_of(x)[3]
        fixed = [
            k for k, y in enumerate(data) if is_numeric(y) and not outside.treats(How.WRITTEN, x, labels[k])
        ]
        before = _bytes_of(x, fixed)
        outside.probe(id(t), lambda: _bytes_of(find(), fixed) == before, True, t)
        vars(t)["_data"] = tuple(_constant(data[k]) if k in fixed else y for k, y in enumerate(t._data))
    outside.stand_for(t, x, way)
    outside.copied[id(t)] = t
    return form, t


def _found(way: tuple[Any, ...]) -> Any:
    return reduce(found_at, way[1:], found_at(*way[0]))


def _are_one(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    return _found(first) is _found(second)


def _bytes_of(x: Any, places: Sequence[int]) -> list[bytes]:
    data = parts_of(x)[3]
    return [data[k].tobytes() for k in places]


def _constant(column: Any) -> Any:
    result = copied(as_array(np.array(column)))
    result.cell.outside = True
    return result


def is_repeated(name: str, t: Any, args: Sequence[Any]) -> bool:
    """Whether this is a change to the caller's table that an effect can repeat."""
    outside = session().outside
    is_callers = id(t) in outside.tables and outside.treats(How.PATCHED, outside.tables[id(t)].real)
    if not (is_callers or (is_table(t) and id(t) in outside.homes)):
        return False
    if is_augmented(name, t):
        return COPIES_ON_WRITE
    if not (is_frame(t) and args and name in ("__setitem__", "__delitem__", "pop", "insert")):
        return False
    return len(args) == 3 if name == "insert" else all(map(_is_label, _listed(args[0])))


def is_augmented(name: str, x: Any) -> bool:
    return name.startswith("__i") and f"__{name[3:]}" in dir(x.__class__)


def _listed(key: Any) -> list[Any]:
    return key if type(key) is list else [key]


def _is_label(key: Any) -> bool:
    return isinstance(key, str | int | np.integer) and not isinstance(key, bool)


def repeated(perform: Callable[..., Any], name: str, t: Any, *args: Any, **kwargs: Any) -> Any:
    """Make such a change. See Note [The caller's tables]."""
    require_uncopied(t)
    outside, new = session().outside, like(t, t._data)
    standing, result = outside.tables.get(id(t)), perform(name, new, *args, **kwargs)
    act: Callable[..., Any]
    if is_augmented(name, t):
        act, parts = lambda x, y: x._update_inplace(y), [new]
    else:
        key = plain(args[name == "insert"])
        for label in _listed(key) if standing else ():
            outside.treat(How.WRITTEN, outside.tables[id(t)].real, label)
        if name in ("__delitem__", "pop"):
            act, parts = lambda x: operator.delitem(x, key), []
        else:
            place, parts = plain(args[0]), [perform("__getitem__", new, key)]
            act = lambda x, y: x.insert(place, key, y) if name == "insert" else x.__setitem__(key, y)  # noqa: E731
    parts = [like(part, map(copied, part._data)) for part in parts]
    for part in parts:
        vars(part)["_attrs"] = None  # the table keeps its own
    _emit(t, act, parts)
    if standing and not any(t is root for root in outside.roots):
        outside.add_root(t)
    vars(t).update(vars(new), _attrs=t._attrs)
    return t if result is new else result


def _emit(t: Any, act: Callable[..., Any], parts: Sequence[Any]) -> None:
    outside, store, at = session().outside, Store(), here()
    home = outside.homes[id(t)][1] if id(t) in outside.homes else Home(Shelf(way=outside.ways[id(t)]))
    target, makers = store.found(home), [store.of(part) for part in parts]
    others: list[Callable[[Any], Any]] = []
    enclosing: list[Callable[[Any], Any]] = []

    def find_others() -> None:
        ways = [other.way for other in outside.tables.values() if other.twin is not t]
        enclosing.extend(store.found(Home(Shelf(way=way))) for way in outside.enclosing)
        others.extend(store.found(Home(Shelf(way=way))) for way in ways)
        for state, _ in list(outside.sealed.values()):
            read = [state.subject, *outside.parts_of(state.subject).parts]
            others.extend(lambda _, x=x: x for x in read if is_plain_table(x))

    def run(operands: Any) -> None:
        if (x := target(operands)) is None:  # this path has not stored it
            return
        held = (node for holder in enclosing for node in nodes(holder(operands)))
        if any(other(operands) is x for other in others) or any(node is x for node in held):
            message = f"this changes a {type(x).__name__} that the function also reads by another name"
            raise TransformError(ErrorCode.SIDE_EFFECT, message, at, ON_A_COPY)
        act(x, *[make(operands) for make in makers])

    session().last_checks += [find_others] * (id(t) in outside.tables)
    store.emit(run)

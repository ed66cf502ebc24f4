"""Reading, setting and deleting items, as Python does, with guards."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from typing import Any

import numpy as np

from ....base.errors import ErrorCode
from ....base.forms import Missing
from ....base.guards import look_up
from ...core.operands import value_of
from ...core.ports import Twin, twin_class
from ...core.registry import implementation_of
from ...core.sizes import integer, sliced
from ...core.trace import current, here, refusal
from ...core.traced import StandIn, Traced, TracedArray, stand_ins
from ...policy.objects import is_container, is_sealed
from ..control import rows
from ..control.branches import any_of, choose, negation
from ..control.list_arrays import as_arrays, store
from ..control.loops import for_loop
from ..control.picking import are_alike, item_at
from ..control.sequences import MAKERS
from ..state.access import keyed, load, require_own, settled, special, to_change
from ..state.markers import Shared
from ..state.merging import require_untruncated
from ..state.session import follow, session
from ..writes import containers as shared
from ..writes.places import fetch, holds_array
from .operators import applied, binary, truth
from .ported import as_taken_by, beside, require_plain, without_tables
from .storing import made
from .watching import run


class Subscripts:
    """`Subscripts(x)[key]` stands for `x[key]`."""

    def __init__(self, x: Any) -> None:
        self.x = settled(x)

    def __getitem__(self, key: Any) -> Any:
        x, outside = beside(self.x, key), session().outside
        if getter := special(x, "__getitem__"):
            return follow(getter, x, as_taken_by(x, key))
        if type(x) is Shared:
            return shared.item(x, key)
        if isinstance(x, StandIn):
            return x[as_arrays(keyed(without_tables(key)))]
        if not (is_container(x) or isinstance(x, tuple | str | bytes | range)):
            if implementation_of(getter := getattr(type(x), "__getitem__", None)):  # such as np.r_
                return follow(getter, x, key)
            return made(run(operator.getitem, (x, key), {}, lends=True), x)
        if isinstance(x, dict) and type(x) is not dict:
            return item_of_subclass(x, keyed(key))
        keyed(key)
        if type(x) is dict and type(key) is Traced and key.known() is None:
            return looked_up(load(x), key)
        if x in outside and type(x) in (list, dict) and type(key) in (int, str):
            if (value := fetch(x, key)) is not Missing.MISSING:
                return value
        elif x in outside:
            x = load(x)
        if not isinstance(x, list | tuple) or not (rows.has_markers(x) or stand_ins(key, [])):
            return x[key]
        current().at = here()
        if type(key) is slice:
            return _sliced(x, key)
        are_functions = x and not rows.has_markers(x) and all(map(callable, x)) and not are_alike(x)
        if are_functions and key.known() is None:
            message, hint = "a function is picked by a traced value", "call each inside its own branch"
            raise refusal(ErrorCode.NOT_SPECIALIZABLE, message, hint)
        return item_at(x, integer(key, specialise=False))

    def __setitem__(self, key: Any, value: Any) -> None:
        x = beside(self.x, (key, value)) if hasattr(twin_class(self.x), "_is_handle") else self.x
        if isinstance(value, TracedArray) and _holds_already(x, key, value):
            return
        if type(x := to_change(x)) is Shared:
            shared.set_item(x, key, value)
        elif isinstance(x, StandIn):
            require_untruncated(x, value)
            x[as_arrays(keyed(without_tables(key)))] = as_arrays(without_tables(value))
        elif setter := special(x, "__setitem__"):
            follow(setter, x, *as_taken_by(x, (key, value)))
        elif not is_container(x):
            require_plain(x, "__setitem__", key, value)
            run(operator.setitem, (_own_handle(x), key, value), {}, lends=True)
        else:
            if type(key) is slice and id(x) in session().outside.homes:
                value = follow(list, value)
            with shared.changing(x, "__setitem__", key, value):
                current().at = here()
                is_packed = type(key) is Traced or (type(key) is int and rows.has_markers(x))
                if not (type(x) is list and is_packed and store(x, key, value)):
                    rows.write_out(x)
                    x[keyed(key)] = rows.expanded(value) if type(key) is slice else value

    def __delitem__(self, key: Any) -> None:
        if type(x := to_change(self.x)) is Shared:
            shared.delete_item(x, key)
        elif is_container(x) and not special(x, "__delitem__"):
            with shared.changing(x, "__delitem__", key):
                rows.write_out(x)
                del x[keyed(key)]
        else:
            applied(operator.delitem, "__delitem__", _own_handle(self.x), key)


def _holds_already(x: Any, key: Any, array: TracedArray) -> bool:
    """As after `x[key] += 1`, where x is the caller's or a copy of that."""
    outside = session().outside
    if type(x) not in (list, dict) or type(key) not in (int, str):
        return False
    if x in outside:
        return holds_array(x, key, array)
    return (id(x) in session().given or id(x) in outside.originals) and look_up(x, key, True) is array


def summand(x: Any, key: Any) -> Any:
    """`x[key]` in `x[key] += ...` or `-=`. A twin may be able to add to an item without looking it up."""
    if issubclass(type(x), Twin) and (method := special(x, "_summand")):
        return follow(method, x, as_taken_by(x, key))
    return load(Subscripts(x)[key])


def _sliced(items: Any, part: slice) -> Any:
    """A list of run-time length is sliced by a loop."""
    count = rows.length(items)
    start, step, length = sliced(part, count)
    if type(items) is not list or Traced not in map(type, (count, start, step, length)):
        return (rows.written_out(items) if rows.has_markers(items) else items)[part]
    out: list[Any] = []
    for_loop(
        MAKERS[id(range)](length), lambda k: out.append(item_at(items, start + k * step, exact=True)), None
    )
    return out


def _own_handle(x: Any) -> Any:
    """Before an item of a library's object is changed. It may pass that on, as a table's `.loc` does."""
    if not special(x, "__delitem__") and not isinstance(x, StandIn):
        require_own(x)
    for part in session().outside.parts_of(x).parts if is_sealed(x) else ():
        if id(part) in session().outside.sealed:
            require_own(part)
    return x


def item_of_subclass(x: dict[Any, Any], key: Any) -> Any:
    """An item of a dict that may make up those that it lacks."""
    if not dict.__contains__(x := load(x), key):
        if fallback := special(x, "__missing__"):
            return follow(fallback, x, key)
        if isinstance(x, defaultdict) and x.default_factory is not None:
            if id(x) not in session().outside.homes:
                require_own(x, "read a key that a defaultdict may lack with .get")
            Subscripts(x)[key] = follow(x.default_factory)
    return dict.__getitem__(x, key)


def looked_up(table: dict[Any, Any], key: Traced, *default: Any) -> Any:
    """`table[key]`, or `table.get(key, *default)`, by comparing the key with each of the table's."""
    numbers = [(k, v) for k, v in table.items() if isinstance(k, int | float | np.number)]
    entries = [(truth(binary("eq", key, k)), v) for k, v in numbers]
    if not default:
        current().at = here()
        found = functools.reduce(any_of, [flag for flag, _ in entries], False)
        current().check(value_of(negation(found)), KeyError, key.read())
    result = default[0] if default else entries[0][1] if entries else None
    for flag, value in entries:
        result = choose(flag, functools.partial(load, value), functools.partial(load, result))
    return result

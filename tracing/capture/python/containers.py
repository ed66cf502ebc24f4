"""The methods of lists, dicts, sets and deques."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...core.decisions import How
from ...core.sizes import integer
from ...core.traced import Traced
from ...policy.objects import ATOMS
from ..control import rows
from ..control.list_arrays import inserted, number_form, popped
from ..state import identity
from ..state.access import keyed, load, to_change
from ..state.markers import Shared
from ..state.session import follow, session
from ..writes import containers as shared
from .items import item_of_subclass, looked_up
from .operators import iterate
from .standard import CHANGING, call_standard

LIST_METHODS: dict[str, Callable[..., Any]] = {}  # by name, for those that compare items
_TAKING_A_KEY = {"get", "pop", "setdefault", "add", "discard", "remove"}
_TAKING_A_KEY |= {"__setitem__", "__delitem__", "__contains__"}
_STORING = {"insert", "pop", "clear", "reverse", "popitem", "appendleft", "popleft", "rotate", "copy"}
_CHANGING = {
    *CHANGING,
    "setdefault",
    "difference_update",
    "intersection_update",
    "symmetric_difference_update",
}
_LISTING = {"keys", "values", "items"}


def call(method: Any, owner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    outside, name = session().outside, method.__name__
    is_changing = name in _CHANGING and not (name == "setdefault" and args and _has(owner, args[0]))
    seen = to_change(owner) if is_changing else load(owner)
    if type(seen) is Shared:
        return shared.call(seen, name, args, kwargs)
    if seen is not owner:
        method, owner = getattr(seen, name), seen
    if not is_changing:
        return _call(method, owner, args, kwargs)
    if id(owner) in outside.homes and name in ("extend", "extendleft", "update"):  # an iterator is used up
        args = tuple(follow(dict if name == "update" and isinstance(x, dict) else list, x) for x in args)
    with shared.changing(owner, "" if kwargs else name, *args):
        return _call(method, owner, args, kwargs)


def _has(table: Any, key: Any) -> bool:
    return not session().outside.treats(How.SHARED, table) and key in table


def _call(method: Any, owner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = method.__name__
    is_keyed = isinstance(owner, dict | set) and name in _TAKING_A_KEY and bool(args)
    if is_keyed:
        identity.require_searchable(keyed(args[0]), owner)
    if name == "append" or (name == "extend" and type(owner) is list and type(args[0]) is list):
        return method(*args)
    if name == "get" and type(owner) is dict and type(args[0]) is Traced and args[0].known() is None:
        return looked_up(owner, args[0], args[1] if args[1:] else None)
    if name == "__getitem__" and isinstance(owner, dict):
        return item_of_subclass(owner, keyed(*args))
    is_plain = name in LIST_METHODS and name != "sort" and all(type(x) in ATOMS for x in (*args, *owner))
    if name in LIST_METHODS and not is_plain and (type(owner) is list or name in ("index", "count")):
        return LIST_METHODS[name](owner if type(owner) is list else list(owner), *args, **kwargs)
    may_pack = name in ("pop", "insert") and (rows.has_markers(owner) or Traced in map(type, args[:1]))
    is_packed = may_pack and type(owner) is list and number_form([*owner, *args[1:]])
    if is_packed and any(isinstance(integer(n), Traced) for n in (rows.length(owner), *args[:1])):
        return (popped if name == "pop" else inserted)(owner, *args)
    if name not in ("clear", "copy"):
        rows.write_out(owner)
    if name in ("extend", "extendleft") and args:
        return method(iterate(args[0]))
    if is_keyed or is_plain or name in _STORING or name in _LISTING:
        return method(*args, **kwargs)
    return call_standard(method, args, kwargs)

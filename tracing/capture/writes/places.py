"""Reading and writing one attribute, item or variable from outside the call. See Note [Writes]."""

from __future__ import annotations

import builtins
import operator
import sys
from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType, SimpleNamespace
from typing import Any, NoReturn

from ....base.errors import Location
from ....base.forms import Missing, Static
from ....base.guards import found_at, is_item_of
from ...core.decisions import How, Treat
from ...core.trace import current, here
from ...core.traced import TracedArray
from ..state.access import require_own, stand_in
from ..state.markers import Clash
from ..state.outside import side_effect
from ..state.session import session
from .values import Store, is_number

MISSING = Missing.MISSING


class Unread(Clash):
    """What a place held on entry, on a path that has not written it. Only a use makes that an input."""

    def refuse(self, at: Location | None = None) -> NoReturn:
        current().retry_with(*(x for x in self.remedies if isinstance(x, Treat)))
        super().refuse(at)


def on_entry(owner: Any, key: Any) -> Any:
    return session().outside.take(owner, key, stand_in)


def varies(owner: Any, key: Any) -> bool:
    """Whether the function sees something other than what the place holds. Either way it counts as read."""
    outside = session().outside
    if (id(owner), key) in outside.variables:
        return True
    outside.fetched.add((id(owner), key))
    return outside.is_input(owner, key)


def fetch(owner: Any, key: Any) -> Any:
    """What a place holds at this point of the function, or MISSING."""
    outside = session().outside
    if not varies(owner, key):
        return outside.bind(owner, key, is_item_of(owner))
    if (id(owner), key) not in outside.variables:
        return on_entry(owner, key)
    value = outside.variables[id(owner), key].value
    return value.refuse() if isinstance(value, Clash) else value


def variable(owner: Any, key: Any, first: Callable[[Any], Any] = lambda x: x) -> Any:
    """What holds the value of a place that is about to be written."""
    outside, place = session().outside, (id(owner), key)
    if place not in outside.variables:
        outside.treat(How.WRITTEN, owner, key)
        if place in outside.fetched:
            outside.treat(How.INPUT, owner, key)
        if outside.treats(How.INPUT, owner, key):
            value = first(on_entry(owner, key))
        else:
            read = Treat(here(), How.INPUT, Static(owner), key)
            value = Unread(f"{key!r} is assigned on only some paths", read)
        outside.variables[place] = SimpleNamespace(value=value, place=_Place(owner, key))
        outside.add_root(outside.variables[place])
    return outside.variables[place]


class _Place:
    """Snapshots do not look into it."""

    def __init__(self, owner: Any, key: Any) -> None:
        self.owner, self.key = owner, key

    def __call__(self) -> tuple[Any, Any]:
        return self.owner, self.key


def require_lasting(x: Any) -> None:
    """Before a write to x, which must be the same object in every call that the guards let in."""
    outside = session().outside
    if not outside.may_write or id(x) in outside.loose:
        raise side_effect(f"a {type(x).__name__}")
    for copy, scope in outside.lent.get(id(x), ()):
        if scope.open:  # the copy would miss this write, just as the original would miss one to the copy
            require_own(copy)
    outside.changed.setdefault(id(x), (x, here()))


def assign(owner: Any, key: Any, value: Any, write: Callable[..., Any] | None = None) -> bool:
    """Set a place, or with MISSING empty it, as `write` does to the object. False if nothing changes."""
    if type(value) is TracedArray and holds_array(owner, key, value):  # as after `self.w += step`
        return False
    require_lasting(owner)
    is_attribute = write is not None
    if write is None:
        setter, remover = (operator.setitem, operator.delitem) if is_item_of(owner) else (setattr, delattr)
        write = partial(remover if value is MISSING else setter, owner, key)
    store, held = Store(), variable(owner, key)
    if value is MISSING:
        store.emit(lambda _: write())
    else:
        make = store.of(value)
        is_overwritten = is_number(value) and (is_attribute or is_number(held.value))  # keys keep their order
        store.emit(lambda operands: write(make(operands)), (id(owner), key) if is_overwritten else None)
    held.value = value
    return True


def holds_array(owner: Any, key: Any, array: TracedArray) -> bool:
    outside, place = session().outside, (id(owner), key)
    if place in outside.variables:
        return outside.variables[place].value is array
    if place in outside.taken:
        return outside.taken[place].value is array
    is_bound = place in outside.fetched and array.cell.home and not array.path
    return (
        bool(is_bound)
        and array.cell.home.shelf.seen is found_at(owner, key)
        and array.cell.home.shelf.is_fixed
    )


def named(name: str) -> Any:
    """A global or a builtin of the calling code."""
    return _global(sys._getframe(1).f_globals, name)


def _global(namespace: dict[str, Any], name: str) -> Any:
    value = fetch(namespace, name) if varies(namespace, name) else namespace.get(name, MISSING)
    if value is MISSING and (value := getattr(builtins, name, MISSING)) is MISSING:
        raise NameError(f"name {name!r} is not defined", name=name)
    return value


class Variable:
    """`Variable(lambda: name).value` stands for a name that is not local, to read, assign or delete."""

    def __init__(self, mention: FunctionType) -> None:
        self._mention = mention
        self._cell: CellType | None = mention.__closure__[0] if mention.__closure__ else None
        self._is_own = self._cell is not None and self._cell not in session().outside
        self._place: tuple[Any, str] = (
            (mention.__globals__, mention.__code__.co_names[0])
            if self._cell is None
            else (self._cell, "cell_contents")
        )

    @property
    def value(self) -> Any:
        if self._cell is None:
            return _global(*self._place)
        if self._is_own or not varies(*self._place):
            return self._mention()
        if (value := fetch(*self._place)) is MISSING:
            name = self._mention.__code__.co_freevars[0]
            raise NameError(f"cannot access free variable {name!r} where it is not associated with a value")
        return value

    @value.setter
    def value(self, value: Any) -> None:
        setattr(*self._place, value) if self._is_own else assign(*self._place, value)

    @value.deleter
    def value(self) -> None:
        _ = self.value
        delattr(*self._place) if self._is_own else assign(*self._place, MISSING)

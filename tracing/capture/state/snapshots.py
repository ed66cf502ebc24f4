"""The Python state that a block can change: found by walking from its closure, and compared afterwards.

Nothing is inferred from syntax, so a change made by a helper, a method or C code is seen like any other.
"""

from __future__ import annotations

import operator
import threading
from array import array
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from types import CellType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from ....base.errors import Location
from ....base.guards import members
from ....ir.program import Const, Value
from ...core.storage import Cell, Stale, undo
from ...core.trace import Scope, control_refusal
from ...core.traced import StandIn, Traced, TracedArray
from ...policy.code import is_users
from ...policy.objects import ATOMS, CONTAINERS, is_iterator, is_random, is_record, is_sealed, is_terminal
from ...policy.sealed import SealedState, refill
from ..syntax.source import HOOKS, WRAPPER
from .markers import UNBOUND, Clash, MaybeBound
from .outside import attributes, defined_by, wrapped_by
from .session import session
from .templates import Rows, leaf_form, statics

_BUFFERS = (np.ndarray, bytearray, array)  # plain memory, which can be compared but not joined
_HOLDERS = (CellType, *_BUFFERS, *CONTAINERS)


def _has_attributes(x: Any) -> bool:
    return is_record(x) or isinstance(x, BaseException)


def _is_sealed(x: Any) -> bool:
    return is_sealed(x) and not (isinstance(x, _BUFFERS) or is_random(x) or is_terminal(x))


def contents(holder: Any) -> dict[Any, Any]:
    """What a mutable object holds, by key. A variable or a sequence has the one key None."""
    if type(holder) is CellType:
        try:
            return {None: holder.cell_contents}
        except ValueError:
            return {}
    if isinstance(holder, list | deque):
        return {None: tuple(holder)}
    if isinstance(holder, _BUFFERS):
        key = holder.tobytes() if isinstance(holder, np.ndarray) else bytes(holder)
        return {key: copy(holder)}
    if isinstance(holder, dict | set):
        return dict(holder) if isinstance(holder, dict) else dict.fromkeys(holder)
    return attributes(holder)


def put(holder: Any, key: Any, value: Any) -> None:
    if isinstance(holder, list | deque):
        if isinstance(value, Clash):
            value = [Rows.lost(value)]
            if type(holder) is not list:  # the hooks look for markers in no other sequence
                value[0].refuse()
        holder.clear()
        holder.extend(value)
    elif isinstance(holder, dict):
        holder[key] = value
    elif isinstance(holder, threading.local):  # it refuses `object`'s methods
        vars(holder).pop(key, None) if value is UNBOUND else vars(holder).update({key: value})
    elif value is not UNBOUND:
        object.__setattr__(holder, key or "cell_contents", value)
    elif key in contents(holder):
        object.__delattr__(holder, key or "cell_contents")


def differences(holder: Any, old: dict[Any, Any], new: dict[Any, Any]) -> list[Any]:
    """The keys at which two contents of a holder differ."""
    if isinstance(holder, list | deque):
        is_same = len(old[None]) == len(new[None]) and all(map(operator.is_, old[None], new[None]))
        return [] if is_same else [None]
    if isinstance(holder, _BUFFERS):
        return list(old.keys() - new.keys())
    if isinstance(holder, dict) and list(old) != list(new):  # if only in their order
        return list(old | new)
    return [key for key in old | new if old.get(key, UNBOUND) is not new.get(key, UNBOUND)]


class Place(NamedTuple):
    holder: int  # the id of an object in the snapshot
    key: Any


class Ending(NamedTuple):
    """What a block left behind, where that differs from the snapshot."""

    scope: Scope
    result: Any
    holders: dict[int, dict[Any, Any]]
    places: list[Place]
    cells: dict[Cell, Value | Stale]

    def contents(self, holder: Any) -> dict[Any, Any]:
        return self.holders[id(holder)] if id(holder) in self.holders else contents(holder)


UNCHANGED = Ending(Scope(), None, {}, [], {})


def reachable(roots: Iterable[Any]) -> Iterator[Any]:
    """The objects, made in this call, that code could get at from the roots."""
    outside, pending, seen = session().outside.objects, list(roots), {}
    while pending:
        x = pending.pop()
        if type(x) not in ATOMS and id(x) not in seen and id(x) not in outside:
            seen[id(x)] = x
            pending += _referents(x)
            yield x


def _referents(x: Any) -> Iterable[Any]:
    cls = type(x)
    if cls is CellType:
        return contents(x).values()
    if cls is MaybeBound:
        return [x.value]
    if issubclass(cls, StandIn):
        return [*statics(x.item), *x.recent] if cls is Rows else ()
    if cls is FunctionType:
        cells = [cell for name, cell in _variables(x) if name != HOOKS]
        own = [vars(x)] if is_users(x) else []
        return [*own, *cells, x.__defaults__, *(x.__kwdefaults__ or {}).values()]
    if isinstance(x, type):  # the methods of a class that the call defined share its variables
        return [*defined_by(x).values(), *x.__bases__] if WRAPPER in x.__qualname__ else ()
    if cls is np.ndarray:
        return list(x.flat) if x.dtype == object else ()
    if _is_sealed(x):
        return SealedState(x, data=False).references
    if isinstance(x, CONTAINERS):
        factory = x.default_factory if isinstance(x, defaultdict) else None
        extras = [] if cls in CONTAINERS else [cls, getattr(x, "__dict__", None), factory]
        return [*extras, *members(x)]
    return [cls, *wrapped_by(x), *(attributes(x).values() if _has_attributes(x) else ())]


def _variables(function: FunctionType) -> Iterator[tuple[str, CellType]]:
    return zip(function.__code__.co_freevars, function.__closure__ or ())


def _built_in_parts(x: Any) -> tuple[Any, ...]:
    """What can be assigned to, and is neither an item nor among the attributes."""
    if type(x) is FunctionType:
        return x.__code__, x.__defaults__
    factory = x.default_factory if isinstance(x, defaultdict) else None
    return type(x), factory, x.args if isinstance(x, BaseException) else None


def _is_holder(x: Any) -> bool:
    if isinstance(x, StandIn) or _is_sealed(x):
        return False
    return isinstance(x, _HOLDERS) or (
        _has_attributes(x) and (hasattr(x, "__dict__") or not isinstance(x, tuple))
    )


class Snapshot:
    """The mutable objects, made in this call, that some blocks can reach, and what they hold."""

    def __init__(self, roots: Iterable[Any], alone: bool = False) -> None:
        """Unless the roots are to be `alone`, what stands for outside state is among them."""
        self.holders: dict[int, tuple[Any, dict[Any, Any]]] = {}
        self.names: dict[int, str] = {}
        self.sealed: list[SealedState] = []  # a change to one of these cannot be joined
        self.built_in: list[tuple[Any, tuple[Any, ...]]] = []
        self.depth, outside = len(session().loops), session().outside
        if not alone:
            outside.observers.add(self)
        self.include(*roots, *outside.roots * (not alone))

    @property
    def older(self) -> Collection[int]:
        return self.holders

    def note(self, cell: Cell) -> None:
        """Scopes undo the writes to cells."""

    def include(self, *roots: Any) -> None:
        """It may come later, for outside state that nothing has changed yet. See Note [Writes]."""
        for x in reachable(roots):
            if id(x) in self.holders:
                continue
            if is_record(x) or isinstance(x, BaseException | defaultdict | FunctionType):
                self.built_in.append((x, _built_in_parts(x)))
            if type(x) is FunctionType:
                self.names.update((id(cell), name) for name, cell in _variables(x))
            elif _is_holder(x):
                self.holders[id(x)] = x, contents(x)
                if isinstance(x, _BUFFERS):
                    session().loans.predate([x])
            elif is_iterator(x):
                message = "an iterator is used under control flow that depends on traced values"
                raise control_refusal(message, "index an array instead")
            elif _is_sealed(x):
                self.sealed.append(SealedState(x, watching=True))
                session().loans.predate(self.sealed[-1].memory)
                if self.sealed[-1].unknown:
                    raise unjoinable(x, "is used")

    def value(self, place: Place, ending: Ending = UNCHANGED) -> Any:
        return ending.holders.get(place.holder, self.holders[place.holder][1]).get(place.key, UNBOUND)

    def holder(self, place: Place) -> Any:
        return self.holders[place.holder][0]

    def name(self, place: Place) -> str:
        if place.holder in self.names:
            return f"`{self.names[place.holder]}`"
        if any(self.holder(place) is x for x in session().outside.variables.values()):
            return f"{self.holder(place).place()[1]!r} of an object from outside the call"
        kind = type(self.holder(place)).__name__
        return f"a {kind}" if place.key is None else f"{place.key!r} of a {kind}"

    def rewind(self, scope: Scope, result: Any = None, strict: bool = True) -> Ending:
        """Put everything back as it was, and give what the block had made of it.

        If `strict`, a change that cannot be joined is refused.
        """
        ending, reshaped = Ending(scope, result, {}, [], undo(scope)), None
        for number, (holder, old) in self.holders.items():
            new = contents(holder)
            if keys := differences(holder, old, new):
                ending.holders[number] = new
                ending.places.extend(Place(number, key) for key in keys)
                if _restore(holder, old, new, keys):
                    reshaped = holder
        changed = [state.subject for state in self.sealed if state.has_changed()]
        changed += [x for x, old in self.built_in if not all(map(operator.is_, old, _built_in_parts(x)))]
        if changed:
            session().is_spoilt |= bool(scope.site)  # it may not be possible to put the object back
            raise unjoinable(changed[0], "is changed", scope.site)
        if reshaped is not None and strict:
            message = f"what a {type(reshaped).__name__} contains depends on traced values"
            raise control_refusal(message, "give it all its entries beforehand")
        return ending


def unjoinable(x: Any, what: str, site: Location | None = None) -> Exception:
    message = f"a {type(x).__name__} {what} under control flow that depends on traced values"
    hint = "keep what changes in numbers and arrays, or use gf.Tape"
    return control_refusal(message, hint, without=[site] if site else [])


def is_local(function: FunctionType) -> bool:
    """Whether traced code defined it."""
    return function.__code__.co_qualname.startswith(WRAPPER)


class Moment:
    """What the objects and arrays of this call hold now, of those that some functions and values reach.

    It is for code that is not run where it is called: a Custom's rules and opaque body, and a Vmap's.
    """

    def __init__(self, *roots: Any) -> None:
        found = list(reachable(x for x in roots if type(x) is not FunctionType or is_local(x)))
        held = [(x, contents(x)) for x in found if _is_holder(x)]
        self.holders = [(x, old) for x, old in held if old or type(x) is not CellType]  # else defined later
        self.sealed = [SealedState(x, watching=True) for x in found if _is_sealed(x)]
        self.cells = {x.cell: x.cell.contents for x in found if isinstance(x, TracedArray)}
        self.holds_traced = any(isinstance(x, Traced) and not x.is_constant for x in found)
        self._outside: list[
            tuple[Any, dict[Any, Any]]
        ] = []  # what stands for outside state: see Note [Writes]
        self._patched: dict[Cell, Value | Stale] = {}
        session().outside.observers.add(self)
        self.include(*session().outside.roots)

    def include(self, *roots: Any) -> None:
        known = {id(x) for x, _ in (*self.holders, *self._outside)}
        found = [x for x in reachable(roots) if id(x) not in known]
        self._outside += [(x, contents(x)) for x in found if _is_holder(x)]
        for x in found:
            if isinstance(x, TracedArray):
                self.note(x.cell)

    def note(self, cell: Cell) -> None:
        """Before a write to an array that the caller can get at."""
        if cell not in self.cells:
            self._patched.setdefault(cell, cell.contents)

    @contextmanager
    def revisited(self) -> Iterator[None]:
        self.swap()
        try:
            yield
        finally:
            self.swap()

    def swap(self) -> None:
        """Go back to this moment, and keep the present in its place."""
        for holders in self.holders, self._outside:
            for k, (holder, old) in enumerate(holders):
                new = contents(holder)
                _restore(holder, old, new, differences(holder, old, new))
                holders[k] = holder, new
        for cells in self.cells, self._patched:
            for cell, held in cells.items():
                cells[cell], cell.contents = cell.contents, held

    def changed(self, strict: bool = False) -> str | None:
        """What would now be misread. A number that has become a traced one is not: reading it raises.

        It counts if `strict`, which is for code that was traced once and would have read it the next time.
        """
        for holder, old in self.holders:
            new = contents(holder)
            if type(holder) is list and any(isinstance(item, Rows) for item in old[None]):
                continue  # reading it may have written its rows out
            for key in differences(holder, old, new):
                now, member = new.get(key), getattr(type(holder), str(key), None)
                is_traced = isinstance(now, Traced) and not now.is_constant and leaf_form(old.get(key))
                is_cached = key not in old and isinstance(member, cached_property)
                if not (is_cached or (is_traced and not strict)):
                    return "a variable" if type(holder) is CellType else f"a {type(holder).__name__}"
        for state in self.sealed:
            if state.has_changed():
                return f"a {type(state.subject).__name__}"
        is_written = any(type(c.contents) is Const and c.contents is not x for c, x in self.cells.items())
        return "an array" if is_written else None


def _restore(holder: Any, old: dict[Any, Any], new: dict[Any, Any], keys: list[Any]) -> bool:
    """Undo the differences at these keys. True if it took refilling the holder."""
    if isinstance(holder, (dict, set, *_BUFFERS)) and list(old) != list(new):
        refill(holder, next(iter(old.values())) if isinstance(holder, _BUFFERS) else old)
        return True
    for key in keys:
        put(holder, key, old.get(key, UNBOUND))
    return False

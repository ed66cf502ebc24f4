"""Outside state that varies between calls, and so is read as parameters of the program.

Note [Inputs]
A *place* is an owner and a key: an item of a dict or a list, which covers globals and most attributes, or
else an attribute. A place is a guarded constant until its guard has failed, or the function writes to it.
From then on its numbers and arrays are *inputs*, and the hooks hand out traced values for them, in copies of
the containers. The user's objects never hold a traced value. So code that the hooks do not see reads plain
values, and guards them as ever; and where a trace fails, its inputs are *pinned* to constants again.
"""

from __future__ import annotations

import copy
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from types import FunctionType
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np

from ....base.errors import NOWHERE, Location
from ....base.forms import (
    Binding,
    Contents,
    Entries,
    Fields,
    Form,
    Guard,
    Input,
    Items,
    Kind,
    Leaf,
    Members,
    Part,
    Registered,
    Static,
)
from ....base.guards import found_at, holds, is_item_of, members
from ....ir.program import Const, Var
from ...core import shells, trees
from ...core.decisions import Decision, How, Treat
from ...core.storage import Cell, Layout
from ...core.trace import current, here
from ...core.traced import Traced, TracedArray, is_plain_array
from ...policy.objects import ATOMS, compares_by_identity, is_record
from .frames import Home, Shelf
from .outside import Outside, attributes, own_dict

COPYABLE = (list, dict, deque, set, OrderedDict, defaultdict, Counter)
# By class, what gives the form and the twin of a table that is an input.
TABLES: dict[type, Callable[..., tuple[Form, Any] | None]] = {}
_MOST_LEAVES = 2000  # of one input; a longer list is data, and compiles faster as a constant


def place_of(guard: Binding) -> tuple[Any, Any]:
    """An attribute is an item of its owner's dict, where there is one."""
    is_plain = (
        not guard.item and is_record(guard.owner) and guard.key not in shells.slots_of(type(guard.owner))
    )
    own = own_dict(guard.owner) if is_plain else None
    return guard.owner if own is None else own, guard.key


def varying(guards: Iterable[Guard], inputs: Iterable[Input]) -> Iterator[Decision]:
    """What the next trace should know of the guards that have failed, and of earlier inputs."""
    for known in inputs:
        yield Treat(NOWHERE, How.INPUT, Static(known.owner), known.key)
        if known.key is Part.LENGTH:
            yield Treat(NOWHERE, How.SHARED, Static(known.owner))
    for guard in guards:
        if (whole := getattr(guard, "part_of", None)) is not None:
            yield from [Treat(NOWHERE, How.INPUT, Static(whole), Part.WHOLE)] * (not holds(guard))
        elif isinstance(guard, Binding):
            if not (isinstance(guard.key, str) and guard.key.startswith("__")) and not holds(guard):
                owner, key = place_of(guard)
                yield Treat(NOWHERE, How.INPUT, Static(owner), key)
        elif not holds(guard):
            x = guard.array if isinstance(guard, Contents) else guard.container
            is_resized = isinstance(guard, Members) and len(members(x)) != len(guard.expected)
            if is_resized and type(x) in COPYABLE:
                yield Treat(NOWHERE, How.SHARED, Static(x))
            else:
                yield Treat(NOWHERE, How.INPUT, Static(x), Part.WHOLE)


def _leaf(x: Any) -> Leaf | None:
    is_number = type(x) is bool or (type(x) is int and -(2**63) <= x < 2**63) or type(x) in (float, complex)
    is_scalar = issubclass(type(x), np.generic) and is_plain_array(np.asarray(x))
    return trees.leaf_of(x) if is_number or is_scalar or is_plain_array(x) else None


def _unpacked(x: Any) -> tuple[Sequence[Any], Any]:
    """The items of a container that has no form of its own, and what else a copy of it depends on."""
    if isinstance(x, dict):
        return list(x.values()), (tuple(x), getattr(x, "default_factory", None))
    return ([], tuple(x)) if type(x) is set else (list(x), x.maxlen)


def _opened(x: Any) -> tuple[Sequence[Any], Callable[[tuple[Form, ...]], Form]] | None:
    """A container's children, and what makes its form of theirs."""
    cls: Any = type(x)
    if cls in (tuple, list) or (issubclass(cls, tuple) and hasattr(cls, "_fields") and not own_dict(x)):
        return list(x), lambda forms: Items(cls, forms)
    if cls is dict:
        return list(x.values()), lambda forms: Entries(tuple(map(Static, x)), forms)
    if cls in COPYABLE:
        parts, context = _unpacked(x)
        return parts, lambda forms: Registered(cls, _unpacked, with_children, context, forms)
    if is_value(x):
        return list(vars(x).values()), lambda forms: Fields(cls, tuple(vars(x)), forms)
    return None


def entries(x: Any) -> dict[Any, Any]:
    """What a container or a dataclass holds, by the keys of its places."""
    if isinstance(x, dict):
        return dict(x)
    return {} if type(x) is set else dict(enumerate(x)) if is_item_of(x) else attributes(x)


def is_value(x: Any) -> bool:
    """Whether this is a dataclass that a copy can stand for."""
    cls: Any = type(x)
    if not hasattr(cls, "__dataclass_fields__") or not trees.is_node(cls) or cls in trees.REGISTERED:
        return False
    is_simple = shells.base_of(cls) is object and not shells.slots_of(cls) and not hasattr(cls, "__del__")
    is_simple &= not any(type(y) is cached_property for base in cls.__mro__ for y in vars(base).values())
    return is_simple and not compares_by_identity(x) and vars(x).keys() == cls.__dataclass_fields__.keys()


def with_children(x: Any, children: Sequence[Any]) -> Any:
    cls: Any = type(x)
    if issubclass(cls, tuple):
        return tuple.__new__(cls, children)
    if cls not in COPYABLE:
        vars(made := object.__new__(cls)).update(zip(vars(x), children))
        return made
    made = copy.copy(x)
    for key, child in zip(x if isinstance(x, dict) else range(len(x)), children):
        made[key] = child
    return made


def fits(source: Input, leaves: list[Any], changed: Sequence[Any]) -> bool:
    """Whether an input has its form now. If so, its leaves have been appended."""
    others = [x for x in changed if x is not source.owner] if source.key is Part.WHOLE else changed
    return _matches(source.form, found_at(source.owner, source.key), leaves, others)


def _matches(form: Form, x: Any, leaves: list[Any], changed: Sequence[Any]) -> bool:
    """Whether x has this form, with none of the changed objects as a node. Its leaves are appended."""
    if isinstance(form, Static):
        return Static(x) == form
    if isinstance(form, Leaf):
        leaves.append(x)
        return _leaf(x) == form
    if isinstance(form, Registered) and form.flatten is not _unpacked:  # a random generator
        parts, context = form.flatten(x) if type(x) is form.cls else ([], None)
        if form.cls in TABLES and context == form.context:
            return _matches(Items(list, form.children), parts, leaves, changed)
        leaves += parts
        return context == form.context
    if not (opened := _opened(x)) or any(x is other for other in changed):
        return False
    is_alike = len(opened[0]) == len(form.children) and opened[1](form.children) == form
    return is_alike and all(_matches(*pair, leaves, changed) for pair in zip(form.children, opened[0]))


@dataclass(eq=False)
class Taken:
    """An input, as one trace has it."""

    input: Input
    value: Any  # what the function sees
    leaves: dict[Var, Any]  # its parameters, with this call's values
    nodes: list[Any]  # the containers that were copied


class Standing(NamedTuple):
    """The twin of a table that is an argument or an input."""

    twin: Any
    real: Any
    way: tuple[Any, ...]
    on_entry: dict[str, Any]  # what the twin held


class Inputs(Outside):
    """The outside objects of one trace, with what the function sees in place of those that vary."""

    def __init__(self, decisions: set[Decision]) -> None:
        super().__init__()
        self._decisions = decisions
        self._known = {(x.how, id(x.owner.value), x.key) for x in decisions if isinstance(x, Treat)}
        self.varied = {owner for how, owner, key in self._known if _is_whole(how, key)}
        self.is_outdated = False  # whether this trace has made a decision, so that it will be given up
        self.may_write = False  # whether the caller of the trace runs the program as the function's call
        self.taken: dict[tuple[int, Any], Taken] = {}
        self.pinned: list[Guard] = []  # guards that hold on entry, whatever the function then changes
        self.repeats: list[tuple[Var, Var]] = []  # parameters that are one array
        self.originals: dict[int, tuple[Any, Any]] = {}  # by a copy's id: it, and what it is a copy of
        self.copied: dict[int, Any] = {}  # all that stands for an input, by id
        self.fetched: set[tuple[int, Any]] = set()  # the places that were read before any write
        self.observers: WeakSet[Any] = WeakSet()  # the snapshots that a new root must join
        self.roots: list[Any] = []  # the mutable objects that hold what the function sees of outside state
        self.enclosing: list[tuple[Any, ...]] = []  # the ways to registered classes that hold tables
        self.ways: dict[
            int, tuple[Any, ...]
        ] = {}  # by a copy's id: an input or a position, and keys from there
        self.tables: dict[int, Standing] = {}  # by the id of the twin
        self._arrays: dict[int, TracedArray] = {}
        self._admitted: dict[int, Any] = {}
        self._params: dict[int, Var] = {}  # of the patched arrays
        self._varies: dict[int, bool] = {}
        self.by_handle: Callable[..., tuple[Form, Any] | None] = lambda *_: None  # see Note [Generators]

    @property
    def has_decisions(self) -> bool:
        return bool(self._known)

    def treats(self, how: How, owner: Any, key: Any = None) -> bool:
        return (how, id(owner), key) in self._known

    def treat(self, how: How, owner: Any, key: Any = None, at: Location | None = None) -> bool:
        """Make a decision, and say whether it is new. If so, this trace goes on only to find further ones."""
        if self.treats(how, owner, key):
            return False
        self._known.add((how, id(owner), key))
        self.varied.update([id(owner)] * _is_whole(how, key))
        self._decisions.add(Treat(at or here(), how, Static(owner), key))
        self.is_outdated = True
        return True

    def is_input(self, owner: Any, key: Any) -> bool:
        if not self._known:
            return False
        value = found_at(owner, key)
        is_data = is_plain_array(value) or type(value) in TABLES
        return self.treats(How.INPUT, owner, key) or (is_data and id(value) in self.varied)

    def stand_for(self, twin: Any, real: Any, way: tuple[Any, ...]) -> None:
        self.tables[id(twin)] = Standing(twin, real, way, dict(vars(twin)))
        self.originals[id(twin)], self.ways[id(twin)] = (twin, real), way

    def is_live(self, owner: Any, key: Any) -> bool:
        """Whether a place is written or varies, so that the hooks must fetch it."""
        return self.treats(How.WRITTEN, owner, key) or self.is_input(owner, key)

    def read_tree(self, x: Any) -> None:
        """Guard the parts of a tree that are from outside, but for those that are passed as they are."""
        pending, seen = [x], {}
        while pending:
            node = pending.pop()
            if type(node) in ATOMS or id(node) in seen or not trees.is_node(type(node)):
                continue
            seen[id(node)] = node
            if node in self and not self.treats(How.PASSED, node):
                self.read(node)
                for name in attributes(node) if is_record(node) else ():
                    self.read(self.bind(node, name, False))
            pending += () if self.treats(How.PASSED, node) else trees.children(node)

    def holds_varying(self, x: Any) -> bool:
        """Whether a container must be copied, as what it holds is not to be guarded by value."""
        if not self.varied or not (isinstance(x, tuple) or type(x) in COPYABLE):
            return False
        if id(x) not in self._varies:
            self._varies[id(x)] = False  # it may hold itself
            parts = [part for part in members(x) if type(part) not in ATOMS]
            self._varies[id(x)] = any(id(y) in self.varied or self.holds_varying(y) for y in (x, *parts))
        return self._varies[id(x)] and _opened(x) is not None

    def _holds_written(self, x: Any) -> bool:
        parts = entries(x).values() if type(x) not in ATOMS and _opened(x) else ()
        return (
            self.treats(How.PATCHED, x) or self.treats(How.SHARED, x) or any(map(self._holds_written, parts))
        )

    def add_root(self, root: Any) -> None:
        self.roots.append(root)
        for observer in list(self.observers):
            observer.include(root)

    def take(self, owner: Any, key: Any, shared: Callable[[Any], Any] = lambda x: x) -> Any:
        """What a place holds on entry, as an input. `shared` gives what stands for a container in it."""
        if (id(owner), key) not in self.taken:
            value, taken = found_at(owner, key), Taken(Input(owner, key, Static(None)), None, {}, [])
            is_pinned = self.treats(How.PINNED, owner, key) or _count(value, 0) > _MOST_LEAVES
            is_flag = type(value) is bool and not self.treats(How.WRITTEN, owner, key)  # two programs do
            is_loose = id(owner) in self.loose

            def visit(x: Any, *keys: Any) -> tuple[Form, Any]:
                depth = len(keys)
                self.reach(x, is_loose)
                is_root = key is Part.WHOLE and not depth
                is_kept = self.treats(How.SHARED, x) and not is_root
                if (opened := None if is_kept or depth > trees.MAX_DEPTH else _opened(x)) is not None:
                    if is_pinned and not self.treats(How.COPIED, x) and not self._holds_written(x):
                        self.read(x)  # the object itself will do, and `is` can then be answered
                        return Static(x), x
                    pairs = [visit(part, *keys, step) for step, part in entries(x).items()]
                    made = with_children(x, [pair[1] for pair in pairs])
                    for part in x if isinstance(x, dict | set) else ():
                        self.reach(part, is_loose)
                    self.copied[id(made)] = made
                    if not isinstance(x, tuple):
                        self.originals[id(made)], self.ways[id(made)] = (made, x), ((owner, key), *keys)
                        taken.nodes += [x] * (not is_root)
                    return opened[1](tuple(pair[0] for pair in pairs)), made
                if not is_pinned and (found := self.by_handle(x, partial(self._parameter, taken=taken))):
                    return found
                if trees.is_node(type(x)) and type(x) in TABLES and not is_loose:
                    parameter = partial(self._parameter, taken=taken)
                    if found := TABLES[type(x)](x, ((owner, key), *keys), parameter, is_pinned):
                        return found
                if (leaf := _leaf(x)) is None or is_flag or (type(x) is bool and depth):
                    return Static(x), shared(x) if is_kept else x
                return self._constant(x) if is_pinned else (leaf, self._parameter(x, leaf, taken))

            form, taken.value = visit(value)
            taken.input = Input(owner, key, form)
            self.taken[id(owner), key] = taken
        return self.taken[id(owner), key].value

    def _constant(self, x: Any) -> tuple[Form, Any]:
        if not is_plain_array(x):
            return Static(x), x
        self.pinned.append(Contents.of(x))
        if id(x) not in self._arrays:
            self._arrays[id(x)] = self._array(x, Const.of(x), Shelf(x, is_fixed=True))
        elif id(x) in self._params:  # by another way it is a parameter, which must be the same array
            self.take(x, Part.WHOLE)
        return Static(x), self._arrays[id(x)]

    def _parameter(self, x: Any, leaf: Leaf, taken: Taken) -> Any:
        trace, param = current(), Var(leaf.type)
        is_patched = leaf.kind is Kind.ARRAY and self.treats(How.PATCHED, x)
        trace.examples[param], taken.leaves[param] = (x, None), x
        if is_patched and id(x) in self._arrays:
            if id(x) not in self._params:  # by another way it is pinned
                self._params[id(x)] = whole = Var(leaf.type)
                self.taken[id(x), None] = Taken(Input(x, Part.WHOLE, leaf), None, {whole: x}, [])
            self.repeats.append((self._params[id(x)], param))
            return self._arrays[id(x)]
        if leaf.kind is Kind.ARRAY:
            value: Traced = self._array(x, param, Shelf(x, param=param))
            if is_patched:
                self._arrays[id(x)], self._params[id(x)] = value, param  # type: ignore[assignment]
        else:
            value = Traced(leaf.kind, Cell(param, trace.root))
            value.scope, value.cell.given = trace.root, True
            trace.numbers.update({param: x} if leaf.kind is Kind.PYTHON else {})
        self.copied[id(value)] = value
        return value

    def _array(self, x: Any, value: Any, shelf: Shelf) -> TracedArray:
        array = TracedArray(Kind.ARRAY, cell := Cell(value, current().root))
        array.scope, cell.outside, cell.layout = cell.scope, True, Layout.of(x)
        if shelf.param is not None and cell.layout is Layout.PACKED:  # as for an argument
            cell.layout, cell.given = Layout.INHERITED, True
        cell.home = None if id(x) in self.loose else Home(shelf)
        return array

    def array(self, x: Any) -> TracedArray:
        if id(x) in self.varied and id(x) not in self._arrays:
            return self.take(x, Part.WHOLE)  # type: ignore[no-any-return]
        if id(x) in self._params:
            self.take(x, Part.WHOLE)  # it was come by as a constant, so it must be this very array
        if id(x) not in self._arrays:
            self.reach(x, loose=True)  # unless it was reached, a library has made it in this call
            self.read(x)
            self._arrays[id(x)] = self._array(x, Const.of(x), Shelf(x, is_fixed=True))
        return self._arrays[id(x)]

    def admit_once(self, function: FunctionType) -> None:
        """The hooks fetch a followed function's variables, so those that vary need no guard."""

        def bind(owner: Any, key: Any, item: bool) -> Any:
            is_fetched = item == is_item_of(owner) and self.is_live(owner, key)
            return None if is_fetched else self.bind(owner, key, item)

        if id(function) not in self._admitted:
            self._admitted[id(function)] = function
            self.admit(function, bind)


def _is_whole(how: How, key: Any) -> bool:
    return key is Part.WHOLE or how in (How.PATCHED, How.SHARED)


def _count(x: Any, depth: int) -> int:
    opened = None if type(x) in ATOMS or depth > 8 else _opened(x)
    return sum(_count(part, depth + 1) for part in opened[0]) if opened else 1

"""From Python values to the IR values for the slots of a template, and back."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from ....base.forms import Kind, Leaf
from ....base.once import cached_property
from ....base.types import GROWING, INT64, Length, Shape, Type, most
from ....ir.packing import Pack, packed, unpacked
from ....ir.program import Const, Value, Var
from ....ir.renaming import value_of_extent
from ...core.operands import extents_of, stacked, value_of
from ...core.ports import Twin, twin_class
from ...core.sizes import Size, concatenated
from ...core.storage import Cell
from ...core.trace import Raises, current
from ...core.traced import Traced, TracedArray, admit, size_of, wrap
from ...policy.objects import is_record
from ..state.exposure import Exposure
from ..state.markers import ABSENT, Marker, MaybeBound
from ..state.session import session
from ..state.snapshots import Ending
from ..state.templates import Listed, Parts, Rows, Template, open_axes, slots

_MOST_WRITES = 16
_SMALL_STORE = 64  # entries; an array with open extents that may have more is passed in a growing one


def parts_of(x: Any, ending: Ending) -> tuple[type, Any, Sequence[Any]] | None:
    """The class, the keys and the children of an object that can be built anew."""
    cls: Any = type(x)
    if cls is MaybeBound:
        return cls, None, (x.value, x.bound)
    if cls is Rows:
        is_known = type(x.count) is int
        return cls, (x.item, x.count if is_known else None, x.site), [*[x.count] * (not is_known), *x.columns]
    if cls in (list, tuple) or (
        issubclass(cls, tuple) and hasattr(cls, "_fields") and not ending.contents(x)
    ):
        items = ending.contents(x)[None] if cls is list else x
        return cls, len(items), items
    is_dict = cls is dict or cls.__setattr__ is dict.__setitem__  # a "bunch" holds nothing but its items
    if is_dict or (is_record(x) and cls.__new__ is object.__new__) or cls.__name__ == "SimpleNamespace":
        if x in session().outside:
            Exposure([x])
        held = ending.contents(x)
        return cls, tuple(held), list(held.values())
    return None


def joined_as(cls: type, x: Any) -> Any:
    """x, or its twin if that is of this class and has a way to be `_joined` with a plain object."""
    if not (issubclass(cls, Twin) and hasattr(cls, "_joined") and twin_class(x) is cls):
        return x
    Exposure([x])
    return cls._joined(x)


def children_of(template: Parts, x: Any, ending: Ending) -> Sequence[Any]:
    if x is ABSENT:
        return [ABSENT] * len(template.children)
    x = joined_as(template.cls, x)
    is_bare = template.cls is MaybeBound and type(x) is not MaybeBound
    parts = parts_of(MaybeBound(x, True) if is_bare else x, ending)
    assert parts is not None
    return parts[2] if parts[1] == template.keys else [ending.contents(x)[key] for key in template.keys]


@dataclass(eq=False)
class Later:
    """A leaf that takes statements to make, which must wait until its block is open again."""

    make: Callable[[], Any]
    sources: Sequence[Any] = ()  # the leaves that it copies
    objects: Sequence[Any] = ()
    is_flat: bool = False  # whether it is just the vector of its sources


def made(x: Any) -> Any:
    return x.make() if type(x) is Later else x


def sources_of(leaves: Sequence[Any]) -> list[Any]:
    return [source for x in leaves for source in (x.sources if type(x) is Later else [x])]


def objects_in(leaves: Sequence[Any]) -> list[Any]:
    return [held for x in leaves if type(x) is Later for held in x.objects]


def take_apart(template: Template, x: Any, ending: Ending, leaves: list[Any], objects: list[Any]) -> None:
    """Append what x has for each slot of the template, and for each object that is built anew."""
    if isinstance(template, Leaf):
        for axis in open_axes(template):
            leaves.append(Later(lambda k=axis: 0 if x is ABSENT else size_of(extents_of(made(x))[k])))  # type: ignore[misc]
        leaves.append(x)
    elif isinstance(template, Listed):
        if x is ABSENT:
            leaves += [Later(int) if form.kind is Kind.PYTHON else ABSENT for form in slots(template)]
        else:
            pile = Pile(template.item, ending.contents(x)[None] if type(x) is list else x, ending)
            leaves += [Later(lambda: pile.count, [count for count, _ in pile.runs], pile.objects)] * (
                type(template.count) is Length
            )
            for form, column in zip(template.columns, pile.leaves):
                take_apart(form, column, ending, leaves, objects)
        objects += [x] * (template.cls is list)
    elif isinstance(template, Parts):
        for child, part in zip(template.children, children_of(template, x, ending)):
            take_apart(child, part, ending, leaves, objects)
        objects += [x] * (not issubclass(template.cls, Marker))


class Pile:
    """The items of a list on their way into columns. See Note [Rows]."""

    def __init__(self, item: Template, items: Sequence[Any], ending: Ending) -> None:
        self.forms, self.objects = slots(item), list[Any]()
        self.runs: list[tuple[Size, Sequence[Any]]] = []  # each a count, and for each column what goes there
        for are_rows, found in groupby(items, lambda x: type(x) is Rows):
            run = list(found)
            if are_rows:
                self.runs += [(rows.count, rows.columns) for rows in run if rows.columns or not self.forms]
            else:
                by_slot = zip(self.forms, self._by_slot(item, run, ending))
                self.runs.append(
                    (len(run), [x for form, x in by_slot for _ in range(2 - form.type.is_static)])
                )

    def _by_slot(self, template: Template, items: Sequence[Any], ending: Ending) -> list[Sequence[Any]]:
        if isinstance(template, Leaf) and template.type.is_static:
            return [items]
        if isinstance(template, Leaf) and all(type(x) is TracedArray and x.ir_type.is_static for x in items):
            return [*([x.extents[axis] for x in items] for axis in open_axes(template)), items]
        if isinstance(template, Parts):
            self.objects += items if not issubclass(template.cls, tuple | Marker) else ()
            children = zip(*(children_of(template, x, ending) for x in items))
            return [
                x
                for child, parts in zip(template.children, children)
                for x in self._by_slot(child, parts, ending)
            ]
        apart: list[list[Any]] = [[] for _ in items]
        for x, leaves in zip(items, apart):
            take_apart(template, x, ending, leaves, self.objects)
            self.objects += objects_in(leaves)
        return list(zip(*apart))

    @property
    def count(self) -> Size:
        return sum(sorted((count for count, _ in self.runs), key=lambda count: isinstance(count, Traced)))

    @property
    def leaves(self) -> list[Later]:
        """One for each column."""
        copies = [copy for form in self.forms for copy in (False, True)[form.type.is_static :]]
        found = []
        for k, is_copy in enumerate(copies):
            parts = [parts[k] for _, parts in self.runs if is_copy]
            sources = sources_of([x for part in parts for x in _each(part)])
            is_flat = is_copy and all(type(x) is Traced for part in parts for x in _each(part))
            found.append(Later(lambda k=k: wrap(self.columns[k]), sources, self.objects, is_flat))  # type: ignore[misc]
        return found

    @property
    def key(self) -> Hashable:
        """Equal for piles that hold the very same leaves, while one of them is kept alive."""
        leaves = [x for column in self.leaves for x in column.sources]
        held = [x.cell.contents for x in leaves if isinstance(x, Traced)]
        return tuple(self.forms), len(self.runs), *map(id, leaves), *held

    @cached_property
    def columns(self) -> list[Value]:
        trace, columns = current(), list[Value]()
        for form in self.forms:
            (dtype, shape), k = form.type, len(columns)
            if form.type.is_static:
                blocks = [_block(parts[k], form) for _, parts in self.runs]
                columns.append(concatenated(blocks or [Const(Type(dtype, (0, *shape)), 0)]))
                continue
            starts, entries, used = [], [], 0
            for _, parts in self.runs:
                if isinstance(parts[k], Traced):
                    starts.append(value_of(parts[k] + used))
                    entries.append(value_of(parts[k + 1], dtype))
                    used += parts[k + 1].size
                    continue
                offsets, values = [], []
                are_flat = all(type(x) is Later and x.is_flat for x in parts[k])
                for x in parts[k]:
                    pieces = [] if x is ABSENT else x.sources if are_flat else [made(x)]
                    offsets.append(used)
                    for piece in pieces:
                        values.append(value_of(piece, dtype))
                        used += size_of(trace.size_of(values[-1].type.shape))
                starts.append(value_of(offsets, INT64))
                flat = (trace.reshape(x, (trace.size_of(x.type.shape),)) for x in values)
                entries += [trace.one(Pack(), *values)] if _are_many(values) else flat
            for blocks, own in ((starts, INT64), (entries, dtype)):
                columns.append(concatenated(blocks or [Const(Type(own, (0,)), 0)]))
        return columns


def _each(part: Any) -> Sequence[Any]:
    return [part] if isinstance(part, Traced) else part


def _block(part: Any, form: Leaf) -> Value:
    """Some rows of a column."""
    if isinstance(part, Traced) or set(map(type, part)) <= {int, float, complex, bool}:
        return value_of(part, form.type.dtype)
    rows = [_in_slot(x, form) for x in part]
    if _are_many(rows) and (form.type.rank or current().definitions.keys().isdisjoint(rows)):
        return current().reshape(current().one(Pack(), *rows), (len(rows), *form.type.shape))
    return stacked(rows)


def _are_many(values: Sequence[Value]) -> bool:
    """Whether a write for each would be slow to compile."""
    count = sum(type(x) is Var for x in values)
    return count > max(_MOST_WRITES, len(values) // 2) and all(x.type.is_static for x in values)


def slot_type(form: Leaf) -> Type:
    """An array with open extents is packed into a vector. See Note [Lengths]."""
    if not open_axes(form):
        return form.type
    return Type(form.type.dtype, (form.type.size if form.type.size <= _SMALL_STORE else GROWING,))


def values_of(leaves: Sequence[Any], forms: Sequence[Leaf]) -> list[Value]:
    return [_in_slot(x, form) for x, form in zip(leaves, forms)]


def _in_slot(x: Any, form: Leaf) -> Value:
    """A Python int that does not fit an integer slot raises only if its path is taken."""
    x, dtype = made(x), form.type.dtype
    if x is ABSENT:
        return Const(slot_type(form), 0)
    if type(x) is int and dtype.kind in "iu" and not np.iinfo(dtype).min <= x <= np.iinfo(dtype).max:
        error = Raises(OverflowError, f"a Python int does not fit the {dtype} that it is joined with")
        current().check(value_of(True), error)
        x = 0
    trace, value, axes = current(), value_of(x, dtype), open_axes(form)
    if not axes:
        return value
    shape = tuple(
        trace.length(value_of_extent(n), most(n)) if k in axes else n for k, n in enumerate(value.type.shape)
    )
    return packed(trace, Const(slot_type(form), 0), trace.broadcast(value, shape), value_of(0))


def closed_shape(form: Leaf, leaves: Sequence[Any]) -> Shape:
    """The form's shape, where the last of these leaves are its open extents."""
    axes = open_axes(form)
    found = dict(zip(axes, leaves[len(leaves) - len(axes) :]))
    return tuple(
        current().length(value_of(found[k]), n.most) if k in found else n
        for k, n in enumerate(form.type.shape)
    )


def leaves_of(values: Sequence[Value], forms: Sequence[Leaf]) -> list[Any]:
    """The opposite of `values_of`."""
    leaves: list[Any] = []
    for value, form in zip(values, forms):
        if open_axes(form):
            value = unpacked(current(), value, closed_shape(form, leaves), value_of(0))
            admit(value.type.shape, is_known=True)
        leaves.append(wrap(value, form.kind))
    return leaves


@contextmanager
def reopened(ending: Ending) -> Iterator[None]:
    """Go on at the end of a block, with older cells holding what they did there."""
    with current().inside(ending.scope):
        saved = {cell: cell.contents for cell in ending.cells}
        try:
            for cell, held in ending.cells.items():
                cell.contents = held
            yield
        finally:
            for cell, held in saved.items():
                cell.contents = held


def read_at(
    ending: Ending, leaves: Sequence[Any], forms: Sequence[Leaf], cells: Sequence[Cell]
) -> list[Value]:
    """The values that leaves and older cells had at the end of a block, read inside it."""
    with reopened(ending):
        return values_of(leaves, forms) + [cell.value for cell in cells]

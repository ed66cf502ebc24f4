"""Making one Python value of the values that different paths give.

A template only ever widens, so retracing a loop body until its templates stop changing comes to an end.

Note [Joined objects]
Where two paths give different lists, dicts or instances, the result is a new one. If an original can still
be reached, a later change to either should have shown in the other on some path. Both are watched, and a
change is refused. Arrays have a finer rule: see Note [Twins].

Note [Scalar or array]
A scalar on one path and an array of rank 0 on another join as a scalar whose cell has `sites`. Only a write
can tell the two apart, so after `y += 1` every other name for what `y` was is stale. A view
of it is its twin.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial, reduce
from typing import Any

from ....base.errors import ErrorCode, Location
from ....base.forms import Kind, Leaf, Static
from ....base.types import Extent, Length, Type, most
from ...core.decisions import Decision, Unroll
from ...core.ports import TWINS
from ...core.sizes import bounds
from ...core.storage import Cell, Layout, Stale
from ...core.trace import current
from ...core.traced import MAX_ENTRIES, Traced, TracedArray, is_plain_array
from ..state.identity import doubt
from ..state.markers import ABSENT, Clash, MaybeBound
from ..state.merging import note_reordered
from ..state.session import session
from ..state.snapshots import UNCHANGED, Ending, Snapshot, contents
from ..state.templates import (
    Conflict,
    Listed,
    Parts,
    Rows,
    Template,
    common,
    common_extent,
    leaf_form,
    open_axes,
    open_extent,
)
from .slots import children_of, joined_as, parts_of, sources_of

FEW_TRIPS = 64
_DEEPEST = 24
_LARGEST_GRAPH = 100_000  # objects in the items of one list
_NO_ITEM = Static(ABSENT)  # the template for the items of an empty list


def _described(template: Template) -> str:
    if isinstance(template, Parts):
        return f"of length {template.keys}" if template.cls in (list, tuple) else f"a {template.cls.__name__}"
    if isinstance(template, Listed):
        return f"of length {template.count}"
    if isinstance(template, Static):
        is_named = template.value is None or type(template.value) is str or isinstance(template.value, Enum)
        return repr(template.value) if is_named else f"a {type(template.value).__name__}"
    return str(template.type) if isinstance(template, Leaf) else "undefined"


@dataclass
class Joiner:
    """Templates for the values of one branch or loop. It is used once the blocks are closed and rewound."""

    site: Location
    before: Snapshot
    trips: int | None = 1  # of a loop, if they are known; what a branch yields has bounds that hold
    exact: bool = False  # whether the items of a list must all be of one type
    name: str = "a value"  # of what is being joined, for errors
    in_list: bool = False  # whether that is the contents of a list, which come as a tuple
    fresh_conflict: bool = False  # whether two usable values have clashed

    def conflict(self, reason: str, code: ErrorCode = ErrorCode.CONTROL_FLOW) -> Conflict:
        self.fresh_conflict = True
        return self._adopted(Clash(f"{self.name} {reason} at {self.site}", code=code))

    def _adopted(self, clash: Clash, *remedies: Decision) -> Conflict:
        remedies = *remedies, *clash.remedies, Unroll(self.site, clash.reason)
        return Conflict.of(type(clash)(clash.reason, *remedies, code=clash.code))

    def _opened(self, x: Any, ending: Ending) -> Template:
        """The template for x alone, one level deep."""
        if isinstance(x, Clash):
            return self._adopted(x)
        if type(x) is Rows and isinstance(x.item, Conflict):
            return self._adopted(x.item.clash)
        for array in x.columns if type(x) is Rows else [x] * isinstance(x, Traced):
            if isinstance(stale := ending.cells.get(array.cell, array.cell.contents), Stale):
                reason = f"{self.name} may or may not share memory with the array written at {stale.written}"
                return self._adopted(Clash(reason, *map(Unroll, stale.sites)))
        if (leaf := leaf_form(x)) is not None:
            return leaf
        if (parts := parts_of(x, ending)) is not None:
            return Parts(parts[0], parts[1], tuple(map(Static, parts[2])))
        return Static(x)

    def alone(self, x: Any, ending: Ending, depth: int = 0) -> Template:
        """The template that brings x out of its block, where no other path has a value."""
        if isinstance(x, Traced):
            is_old = x.scope.open
        else:
            is_old = id(x) in self.before.holders or x in session().outside or bool(leaf_form(x))
        if is_old or x is ABSENT:
            return Static(x)
        if depth > _DEEPEST:
            return self.conflict("is nested too deeply to be joined")
        template = self._opened(x, ending)
        if not isinstance(template, Parts):
            return self._lasting(template) if isinstance(template, Leaf) else template
        children = [self.alone(child.value, ending, depth + 1) for child in template.children]  # type: ignore[union-attr]
        for child, old in zip(children, template.children):
            if isinstance(child, Conflict) and (
                _layout(old) or template.cls is Rows
            ):  # the length is in doubt
                return child
        return Parts(template.cls, template.keys, tuple(children))

    def widen(
        self, template: Template, x: Any, ending: Ending, earlier: Ending = UNCHANGED, depth: int = 0
    ) -> Template:
        """The template that also covers x. Its objects hold what they held at the `earlier` ending."""
        if isinstance(template, Conflict):
            return self._adopted(template.clash, *(x.remedies if isinstance(x, Clash) else ()))
        if isinstance(template, Static):
            if template.value is ABSENT or x is ABSENT:
                return self.alone(*((template.value, earlier) if x is ABSENT else (x, ending)))
            if template == Static(x):
                return template
            template = self._opened(joined_as(type(x), template.value), earlier)
        if x is ABSENT or isinstance(template, Conflict):
            return self._lasting(template) if isinstance(template, Leaf) else template
        if depth > _DEEPEST:
            return self.conflict("is nested too deeply to be joined")
        if isinstance(template, Parts) and template.cls is MaybeBound:
            x = x if type(x) is MaybeBound else MaybeBound(x, True)
        elif type(x) is MaybeBound:
            template = Parts(MaybeBound, None, (template, Static(True)))
        other = self._opened(joined_as(template.cls, x) if isinstance(template, Parts) else x, ending)
        if isinstance(other, Conflict):
            return other
        if isinstance(template, Leaf) and isinstance(other, Leaf) and (both := self._leaf(template, other)):
            return both
        if listed := self._listed(
            template, x, ending, earlier, type(x) is list or (self.in_list and not depth)
        ):
            return listed
        if isinstance(template, Parts) and isinstance(other, Parts) and self._fits(template, other):
            pairs = list(zip(template.children, children_of(template, x, ending)))
            children = [self.widen(child, part, ending, earlier, depth + 1) for child, part in pairs]
            for child, (old, part) in zip(children, pairs):
                if isinstance(child, Conflict) and (
                    _layout(old) or type(part) is Rows or template.cls is Rows
                ):
                    return self._adopted(Clash(child.clash.reason, *child.remedies))  # the length is in doubt
            return Parts(template.cls, template.keys, tuple(children))
        if callable(x):
            return self.conflict("is a function picked by a traced value", ErrorCode.NOT_SPECIALIZABLE)
        return self.conflict(f"is {_described(template)} on one path and {_described(other)} on another")

    def _fits(self, a: Parts, b: Parts) -> bool:
        """The order of a dict's keys matters, and that of attributes only to code that lists them."""
        if a.cls is not b.cls or a.keys == b.keys:
            return a.cls is b.cls
        fits = not issubclass(b.cls, dict | Rows) and isinstance(b.keys, tuple) and set(a.keys) == set(b.keys)
        if fits:
            note_reordered(b.cls, self.site)
        return fits

    def _leaf(self, a: Leaf, b: Leaf) -> Leaf | None:
        """Plain extents that differ are mostly a mistake, unless they start at 0 or change in a loop."""
        is_looping = (
            bool(current().loops) if self.trips == 1 else self.trips is None or self.trips > FEW_TRIPS
        )
        for n, m in zip(a.type.shape, b.type.shape):
            if (
                type(n) is int
                and type(m) is int
                and n != m
                and not (is_looping or (self.trips == 1 and not n * m))
            ):
                return None
            is_counted = type(n) is int and type(m) is Length and current().is_fixed(m.value)
            if is_counted and 1 < (self.trips or 0) <= FEW_TRIPS:  # unrolled, the loop has plain extents
                return None
        return (both := common(a, b)) and self._lasting(both)

    def _lasting(self, form: Leaf, is_item: bool = False) -> Leaf:
        """The form, with open extents for the lengths that do not outlast the block, or may not a list."""

        def lasting(n: Extent) -> Extent:
            if type(n) is not Length:
                return n
            home = None if is_item else current().lengths.get(n.value)
            return n if home and home.open else open_extent(n.most if self.trips == 1 else MAX_ENTRIES)

        return Leaf(form.kind, Type(form.type.dtype, tuple(map(lasting, form.type.shape))))

    def _listed(
        self, template: Template, x: Any, ending: Ending, earlier: Ending, is_list: bool
    ) -> Template | None:
        """Lists are joined in columns once either is kept in some, unless their markers correspond."""
        if not isinstance(template, Parts | Listed) or type(x) is not template.cls:
            return None
        if template.cls not in (list, tuple):
            return None
        items: Any = ending.contents(x)[None] if type(x) is list else x
        if isinstance(template, Listed):
            ours, count = template.item, template.count
        else:
            layouts = [[*map(_layout, parts)] for parts in (template.children, [*map(Static, items)])]
            is_stack = self.trips is None and is_list and len(layouts[0]) != len(items)
            if layouts[0] == layouts[1] or not (is_stack or any(layouts[0] + layouts[1])):
                return None
            values = [child.value for child in template.children if isinstance(child, Static)]
            others = [child for child in template.children if not isinstance(child, Static)]
            runs = [_layout(child) or (child, 1) for child in others]
            ours = reduce(self.merged, [run[0] for run in runs], self.of_items(values, earlier))
            counts = [count_of(values), *(run[1] or open_extent(MAX_ENTRIES) for run in runs)]
            count = sum(counts) if Length not in map(type, counts) else open_extent(sum(map(most, counts)))
        is_plain = count != count_of(items) and Length not in (type(count), type(count_of(items)))
        if is_plain and self.trips is not None:
            return None
        item = self.merged(ours, self.of_items(items, ending))
        are_numbers = isinstance(item, Leaf) and item.kind is not Kind.ARRAY  # only those can be popped
        if is_plain and not are_numbers:
            return None
        return self.listed(template.cls, item, common_extent(count, count_of(items)))

    def listed(self, cls: type, item: Template, count: Extent) -> Template:
        if isinstance(item, Conflict):
            return item
        is_bounded = self.trips == 1 or type(count) is int
        return Listed(cls, item, count if is_bounded else open_extent(MAX_ENTRIES), self.site)

    def of_items(self, items: Sequence[Any], ending: Ending, above: frozenset[int] = frozenset()) -> Template:
        """The one template for all the items of a list. `above` has the ids of the objects that hold them."""
        found = [self._opened(x, ending) for x in items if type(x) is Rows]
        found = [x.keys[0] if isinstance(x, Parts) else x for x in found]
        plain = [x for x in items if type(x) is not Rows]
        for cls in {*map(type, plain), *(x.cls for x in found if isinstance(x, Parts))} & {*TWINS.values()}:
            plain = [joined_as(cls, x) for x in plain]
        return reduce(self.merged, found, self._alike(plain, ending, above))

    def _alike(self, values: Sequence[Any], ending: Ending, above: frozenset[int]) -> Template:
        """Likewise for some values, with a slot for every number and array."""
        samples = {_signature(x): x for x in values}
        if not samples or any(x is ABSENT for x in samples.values()):
            return self.conflict("has an item that lacks a part") if samples else _NO_ITEM
        first = values[0]
        is_shared = (id(first) in self.before.holders and self.trips != 1) or first in session().outside
        distinct = {id(x): x for x in values}  # tuples with one signature may hold different numbers
        is_one = len(distinct if type(first) is tuple else samples) == 1
        if is_one and is_shared and not leaf_form(first):
            return Static(first)
        opened = [self._opened(x, ending) for x in samples.values()]
        if all(isinstance(form, Leaf) for form in opened):
            forms: list[Template] = [
                self._lasting(form, is_item=True) for form in dict.fromkeys(opened) if isinstance(form, Leaf)
            ]
            return reduce(partial(self.merged, reshapes=True), forms)
        parts = [x for x in opened if isinstance(x, Parts)]
        if len(parts) < len(opened):
            return reduce(self.merged, opened)
        held = {id(x) for x in samples.values() if type(x) is not tuple}
        if held & above or len(above) > _LARGEST_GRAPH:
            return self.conflict("holds itself, or too many objects")
        model, above = parts[0], above | held
        layouts = {tuple(map(_layout, x.children)) for x in parts}
        if len(layouts) == 1 and all(self._fits(model, x) for x in parts):
            columns = zip(*(children_of(model, x, ending) for x in distinct.values()))
            children = tuple(self._alike(column, ending, above) for column in columns)
            conflicts = [child for child in children if isinstance(child, Conflict)]
            return conflicts[0] if conflicts else Parts(model.cls, model.keys, children)
        if not all(x.cls is list for x in parts):
            return self.conflict("has items of different kinds")
        lists = [ending.contents(x)[None] for x in samples.values()]
        item = self.of_items([x for items in lists for x in items], ending, above)
        return self.listed(list, item, reduce(common_extent, map(count_of, lists)))

    def merged(self, a: Template, b: Template, reshapes: bool = False) -> Template:
        """The template for items that two describe. Only if it `reshapes` may their columns differ."""
        if isinstance(a, Conflict) or isinstance(b, Conflict):
            clashes = [x.clash for x in (a, b) if isinstance(x, Conflict)]
            return self._adopted(clashes[0], *clashes[-1].remedies)
        if _NO_ITEM in (a, b) or (isinstance(a, Static) and a == b):
            return b if a == _NO_ITEM else a
        if isinstance(a, Leaf) and isinstance(b, Leaf) and (both := common(a, b)):
            is_same = (a.kind, a.type.dtype) == (b.kind, b.type.dtype)
            keeps_columns = open_axes(a) == open_axes(b) == open_axes(both)
            if (is_same or not self.exact) and (reshapes or keeps_columns):
                return self._lasting(both, is_item=True)
        if isinstance(a, Parts) and isinstance(b, Parts) and (a.cls, a.keys) == (b.cls, b.keys):
            children = tuple(map(self.merged, a.children, b.children))
            return next((x for x in children if isinstance(x, Conflict)), Parts(a.cls, a.keys, children))
        if isinstance(a, Listed) and isinstance(b, Listed) and a.count == b.count:
            return self.listed(a.cls, self.merged(a.item, b.item), common_extent(a.count, b.count))
        return self.conflict(f"has items that are {_described(a)} and {_described(b)}")

    def watch_copied(self, objects: Sequence[Any]) -> None:
        """Of those that went into columns, the older ones can still be changed under another name."""
        older = {id(x): x for x in objects if id(x) in self.before.holders}
        session().watched += [(x, contents(x), self.site) for x in older.values()]
        doubt(older.values(), self.site)

    def watch(self, made: Sequence[Any], sources: Sequence[Sequence[Any]], kept: Sequence[Any] = ()) -> None:
        """See Note [Joined objects]. Each path has a list of the objects that the new ones were made of.

        Those in `kept` can still be reached in another way, as the older ones can.
        """
        for path in sources:
            names = Counter(map(id, [*path, *kept]))
            for new, old in zip(made, path):
                is_old = id(old) in self.before.holders or old in session().outside
                is_old |= id(old) in session().outside.homes  # a change would have to reach what was stored
                if isinstance(new, tuple):
                    doubt([new], self.site)
                elif is_old or (old is not ABSENT and names[id(old)] > 1):
                    doubt([new], self.site)
                    session().watched += [(x, contents(x), self.site) for x in [new, old][: 1 + is_old]]


def count_of(items: Sequence[Any]) -> Extent:
    """How many items a list stands for, which is open if it is traced."""
    counts = [x.count if type(x) is Rows else 1 for x in items]
    if all(type(count) is int for count in counts):
        return sum(counts)
    return open_extent(sum(MAX_ENTRIES if count is None else max(bounds(count)[1], 0) for count in counts))


def _signature(x: Any) -> Any:
    """Values that share this have the same template."""
    if type(x) is tuple:
        return tuple(map(_signature, x))
    if type(x) is float or type(x) is bool or (type(x) is int and -(2**63) <= x < 2**63):
        return type(x)
    return (x.kind, x.dtype) if type(x) is Traced and not x.cell.sites else Static(x)


def _layout(template: Template) -> Any:
    """The keys of the Rows that a template is for; None if it stands for one item."""
    if isinstance(template, Static) and type(rows := template.value) is Rows:
        return rows.item, rows.count if type(rows.count) is int else None, rows.site
    return template.keys if isinstance(template, Parts) and template.cls is Rows else None


class Aliasing:
    """Which joined arrays may share memory with which older cells, and with each other."""

    def __init__(self, *paths: Sequence[Any]) -> None:
        self.older: set[tuple[int, Cell]] = set()
        self.pairs: set[tuple[int, int]] = set()
        self.arrays: set[int] = set()  # on some path
        self.layouts: set[tuple[int, Layout]] = set()  # those that say less than a new cell's
        self.read_only: set[int] = set()
        self.escaped: set[int] = set()  # those that may have been stored outside the call
        for leaves in paths:
            self.add(leaves)

    def add(self, leaves: Sequence[Any]) -> bool:
        """Take in the leaves of one path. True if that says something new."""
        size = sum(map(len, vars(self).values()))
        holders: dict[Cell, set[int]] = {}
        for k, x in ((k, x) for k, leaf in enumerate(leaves) for x in sources_of([leaf])):
            x = session().outside.array(x) if is_plain_array(x) and x in session().outside else x
            self.arrays.update([k] * is_plain_array(x))
            if isinstance(x, TracedArray) or (isinstance(x, Traced) and x.cell.sites):
                self.arrays.add(k)
                cells = [x.cell, *x.cell.twins]
                self.older.update((k, cell) for cell in cells if cell.scope.open)
                self.escaped.update([k] * any(map(session().outside.is_stored, cells)))
                self.pairs.update((j, k) for cell in cells for j in holders.get(cell, ()))
                self.pairs.update([(k, k)] * (x.cell in x.cell.twins))
                holders.setdefault(x.cell, set()).add(k)
            if isinstance(x, TracedArray):
                if x.layout > Layout.INHERITED:
                    self.layouts.add((k, x.layout))
                if x.read_only:
                    self.read_only.add(k)
        return sum(map(len, vars(self).values())) > size

    def impose(self, joined: Sequence[Any], site: Location) -> None:
        arrays = {k: x for k, x in enumerate(joined) if isinstance(x, TracedArray) or k in self.arrays}
        for k, cell in [*self.older, *((k, arrays[j].cell) for j, k in self.pairs if j in arrays)]:
            if k in arrays:
                arrays[k].cell.entangle([cell], site)
        for k, x in arrays.items():
            if isinstance(x, TracedArray):
                x.read_only, x.cell.escaped = k in self.read_only, k in self.escaped
                x.cell.layout = max((one for j, one in self.layouts if j == k), default=Layout.INHERITED)
            if x.read_only or not isinstance(x, TracedArray):  # see Note [Scalar or array]
                x.cell.sites |= {site}

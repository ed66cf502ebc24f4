"""Making one Python value of the values that different paths give.

A template only ever widens, so retracing a loop body until its templates stop changing comes to an end.

Note [Joined objects]
Where two paths give different lists, dicts or instances, the result is a new one. If an original can still
be reached, a later change to either should have shown in the other on some path. Both are watched, and a
change is refused. Arrays have a finer rule: see Note [Twins].

Note [Scalar or array]
A scalar on one path and an array of rank 0 on another join as a scalar whose cell has `sites`. Only a write
can tell the two apart, so after `y += 1` every other name for what `y` was is stale.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from ....base.errors import ErrorCode, Location
from ....base.forms import Leaf, Static
from ....ir.program import Const, Value
from ...core.decisions import Decision, Unroll
from ...core.operands import value_of
from ...core.storage import Cell, Layout, Stale
from ...core.trace import Raises, control_refusal, current
from ...core.traced import Traced, TracedArray, is_plain_array
from ...policy.objects import is_record
from ..state.exposure import Exposure
from ..state.identity import doubt
from ..state.markers import ABSENT, Clash, Gap, Marker, MaybeBound
from ..state.session import session
from ..state.snapshots import UNCHANGED, Ending, Snapshot, contents, differences
from ..state.templates import Conflict, Numbers, Parts, Rows, Template, common, leaf_form
from . import rows

_DEEPEST = 24


def _parts(x: Any, ending: Ending) -> tuple[type, Any, Sequence[Any]] | None:
    cls: Any = type(x)
    if cls is MaybeBound:
        return cls, None, (x.value, x.bound)
    if cls is Rows:
        return cls, x.layout, x.buffers
    if cls in (list, tuple) or (
        issubclass(cls, tuple) and hasattr(cls, "_fields") and not ending.contents(x)
    ):
        items = ending.contents(x)[None] if cls is list else x
        return cls, len(items), items
    if cls is dict or (is_record(x) and cls.__new__ is object.__new__) or cls.__name__ == "SimpleNamespace":
        if x in session().outside:
            Exposure([x])
        held = ending.contents(x)
        return cls, tuple(held), list(held.values())
    return None


def _described(template: Template) -> str:
    if isinstance(template, Parts):
        return f"of length {template.keys}" if template.cls in (list, tuple) else f"a {template.cls.__name__}"
    if isinstance(template, Numbers):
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
    name: str = "a value"  # of what is being joined, for errors
    fresh_conflict: bool = False  # whether two usable values have clashed

    def conflict(self, reason: str, code: ErrorCode = ErrorCode.CONTROL_FLOW) -> Conflict:
        self.fresh_conflict = True
        return self._adopted(Clash(f"{self.name} {reason} at {self.site}", code=code))

    def _adopted(self, clash: Clash, *remedies: Decision) -> Conflict:
        remedies = *remedies, *clash.remedies, Unroll(self.site)
        return Conflict.of(type(clash)(clash.reason, *remedies, code=clash.code))

    def _opened(self, x: Any, ending: Ending) -> Template:
        """The template for x alone, one level deep."""
        if isinstance(x, Clash):
            return self._adopted(x)
        if isinstance(x, Traced) and isinstance(stale := ending.cells.get(x.cell, x.cell.contents), Stale):
            reason = f"{self.name} may or may not share memory with the array written at {stale.written}"
            return self._adopted(Clash(reason, *map(Unroll, stale.sites)))
        if (leaf := leaf_form(x)) is not None:
            return leaf
        if (parts := _parts(x, ending)) is not None:
            return Parts(parts[0], parts[1], tuple(map(Static, parts[2])))
        return Static(x)

    def alone(self, x: Any, ending: Ending, every_leaf: bool = False, depth: int = 0) -> Template:
        """The template that brings x out of its block, where no other path has a value."""
        if isinstance(x, Traced):
            is_old = x.scope.open and not every_leaf
        else:
            is_old = id(x) in self.before.holders or x in session().outside
            is_old = is_old or (bool(leaf_form(x)) and not every_leaf)
        if is_old or x is ABSENT:
            return Static(x)
        if depth > _DEEPEST:
            return self.conflict("is nested too deeply to be joined")
        template = self._opened(x, ending)
        if not isinstance(template, Parts):
            return template
        children = [self.alone(child.value, ending, every_leaf, depth + 1) for child in template.children]  # type: ignore[union-attr]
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
            template = self._opened(template.value, earlier)
        if x is ABSENT or isinstance(template, Conflict):
            return template
        if depth > _DEEPEST:
            return self.conflict("is nested too deeply to be joined")
        if isinstance(template, Parts) and template.cls is MaybeBound:
            x = x if type(x) is MaybeBound else MaybeBound(x, True)
        elif type(x) is MaybeBound:
            template = Parts(MaybeBound, None, (template, Static(True)))
        other = self._opened(x, ending)
        if isinstance(other, Conflict):
            return other
        if isinstance(template, Leaf) and isinstance(other, Leaf) and (both := common(template, other)):
            return both
        if numbers := self._numbers(template, other):
            return numbers
        if isinstance(template, Parts) and isinstance(other, Parts) and _fits(template, other):
            pairs = list(zip(template.children, _children(template, x, ending)))
            children = [self.widen(child, part, ending, earlier, depth + 1) for child, part in pairs]
            for child, (old, part) in zip(children, pairs):
                if isinstance(child, Conflict) and (_stands_for_many(old) or type(part) in (Rows, Gap)):
                    return self._adopted(Clash(child.clash.reason, *child.remedies))  # the length is in doubt
            return Parts(template.cls, template.keys, tuple(children))
        if callable(x):
            return self.conflict("is a function picked by a traced value", ErrorCode.NOT_SPECIALIZABLE)
        return self.conflict(f"is {_described(template)} on one path and {_described(other)} on another")

    def _numbers(self, template: Template, other: Template) -> Numbers | None:
        """Sequences of numbers are joined as arrays once either of them is kept in one."""
        if not (isinstance(template, Parts | Numbers) and isinstance(other, Parts)):
            return None
        if template.cls is not other.cls or template.cls not in (list, tuple):
            return None
        if isinstance(template, Parts):
            if not any(map(_stands_for_many, other.children + template.children)):
                return None
            if template.keys == other.keys > 1 and _markers(template) == _markers(other):
                return None  # they share what a loop appended, and differ in the rest
        ours, theirs = rows.numbers_in(template), rows.numbers_in(other)
        item = ours and theirs and ours[0] == theirs[0] and common(ours[1], theirs[1])
        return Numbers(template.cls, ours[0], item, self.site) if ours and item else None

    def watch(self, made: Sequence[Any], sources: Sequence[Sequence[Any]], kept: Sequence[Any] = ()) -> None:
        """See Note [Joined objects]. Each path has a list of the objects that the new ones were made of.

        Those in `kept` can still be reached in another way, as the older ones can.
        """
        for path in sources:
            names = Counter(map(id, [*path, *kept]))
            for new, old in zip(made, path):
                is_old = id(old) in self.before.holders or old in session().outside
                if isinstance(new, tuple):
                    doubt([new], self.site)
                elif is_old or (old is not ABSENT and names[id(old)] > 1):
                    doubt([new], self.site)
                    session().watched += [(x, contents(x), self.site) for x in [new, old][: 1 + is_old]]


def _stands_for_many(template: Template) -> bool:
    if isinstance(template, Static | Conflict):
        return type(template.value if isinstance(template, Static) else template.clash) in (Rows, Gap)
    return isinstance(template, Parts) and template.cls is Rows


def _markers(template: Parts) -> list[Template | None]:
    return [child if _stands_for_many(child) else None for child in template.children]


def _fits(a: Parts, b: Parts) -> bool:
    """The order of attributes does not matter; that of a dict's keys does."""
    is_instance = b.cls not in (dict, Rows) and isinstance(b.keys, tuple)
    return a.cls is b.cls and (set(a.keys) == set(b.keys) if is_instance else a.keys == b.keys)


def _children(template: Parts, x: Any, ending: Ending) -> Sequence[Any]:
    if x is ABSENT:
        return [ABSENT] * len(template.children)
    is_bare = template.cls is MaybeBound and type(x) is not MaybeBound
    parts = _parts(MaybeBound(x, True) if is_bare else x, ending)
    assert parts is not None
    return parts[2] if parts[1] == template.keys else [ending.contents(x)[key] for key in template.keys]


def take_apart(template: Template, x: Any, ending: Ending, leaves: list[Any], objects: list[Any]) -> None:
    """Append what x has for each slot of the template, and for each object that is built anew."""
    if isinstance(template, Leaf):
        leaves.append(x)
    elif isinstance(template, Numbers):
        leaves.append(x if x is ABSENT else list(ending.contents(x)[None] if template.cls is list else x))
        objects += [x] * (template.cls is list)
    elif isinstance(template, Parts):
        for child, part in zip(template.children, _children(template, x, ending)):
            take_apart(child, part, ending, leaves, objects)
        objects += [x] * (not issubclass(template.cls, Marker))


def read_at(
    ending: Ending, leaves: Sequence[Any], forms: Sequence[Leaf], cells: Sequence[Cell]
) -> list[Value]:
    """The values that leaves and older cells had at the end of a block, read inside it."""
    with current().inside(ending.scope):
        saved = {cell: cell.contents for cell in ending.cells}
        try:
            for cell, held in ending.cells.items():
                cell.contents = held
            return values_of(leaves, forms) + [cell.value for cell in cells]
        finally:
            for cell, held in saved.items():
                cell.contents = held


def values_of(leaves: Sequence[Any], forms: Sequence[Leaf]) -> list[Value]:
    return [_in_slot(x, form) for x, form in zip(leaves, forms)]


def _in_slot(x: Any, form: Leaf) -> Value:
    """A Python int that does not fit an integer slot raises only if its path is taken."""
    dtype = form.type.dtype
    if type(x) is int and dtype.kind in "iu" and not np.iinfo(dtype).min <= x <= np.iinfo(dtype).max:
        error = Raises(OverflowError, f"a Python int does not fit the {dtype} that it is joined with")
        current().check(value_of(True), error)
        x = 0
    return Const(form.type, 0) if x is ABSENT else value_of(rows.as_arrays(x), dtype)


class Aliasing:
    """Which joined arrays may share memory with which older cells, and with each other."""

    def __init__(self, *paths: Sequence[Any]) -> None:
        self.older: set[tuple[int, Cell]] = set()
        self.pairs: set[tuple[int, int]] = set()
        self.arrays: set[int] = set()  # on some path
        self.layouts: set[tuple[int, Layout]] = set()  # those that say less than a new cell's
        self.read_only: set[int] = set()
        for leaves in paths:
            self.add(leaves)

    def add(self, leaves: Sequence[Any]) -> bool:
        """Take in the leaves of one path. True if that says something new."""
        size = sum(map(len, vars(self).values()))
        holders: dict[Cell, list[int]] = {}
        for k, x in enumerate(leaves):
            x = session().outside.array(x) if is_plain_array(x) and x in session().outside else x
            self.arrays.update([k] * is_plain_array(x))
            if isinstance(x, TracedArray) or (isinstance(x, Traced) and x.cell.sites):
                self.arrays.add(k)
                cells = [x.cell, *x.cell.twins]
                self.older.update((k, cell) for cell in cells if cell.scope.open)
                self.pairs.update((j, k) for cell in cells for j in holders.get(cell, ()))
                holders.setdefault(x.cell, []).append(k)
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
                x.read_only = k in self.read_only
                x.cell.layout = max((one for j, one in self.layouts if j == k), default=Layout.INHERITED)
            if x.read_only or not isinstance(x, TracedArray):  # see Note [Scalar or array]
                x.cell.sites |= {site}


def require_unwatched(start: int = 0, stop: int | None = None, retry: bool = True) -> None:
    """See Note [Joined objects]."""
    for holder, held, site in session().watched[start:stop]:
        if differences(holder, held, contents(holder)):
            message = f"a {type(holder).__name__} is changed that may or may not be the one chosen here"
            raise control_refusal(message, "make a new one instead of changing it", site, [site] * retry)

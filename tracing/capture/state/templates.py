"""Templates: which parts of a Python value stay as they are across paths, and which become IR values.

A Static part is the same object on every path, a Leaf is a slot for an IR value, and a Conflict is unusable.
An extent of a Leaf is *open* if it differs from path to path. It has a slot of its own, before the array's.

Note [Rows]
A list may hold a Rows marker in place of any number of like items. Each slot of their template then has a
*column*: an array with a row for each item. Arrays with open extents lie end to end instead, in a vector that
follows a column of their starts. So building such a list, measuring it, indexing it and making it an array
take a program whose size does not depend on the list's length, which may be known only at run time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeAlias

import numpy as np

from ....base.errors import Location
from ....base.forms import Kind, Leaf, Static
from ....base.types import INDEX, INT64, Extent, Length, Type, most
from ...core.decisions import Decision, Unroll
from ...core.sizes import Size
from ...core.trace import here
from ...core.traced import MAX_ENTRIES, PYTHON_TYPES, Traced, is_plain_array
from ...core.trees import leaf_of
from .markers import UNBOUND, Clash, Marker, MaybeBound
from .session import session

COUNT = Leaf(Kind.PYTHON, INDEX)


def open_extent(bound: int) -> Length:
    return Length(None, min(bound, MAX_ENTRIES))


def open_axes(form: Leaf) -> list[int]:
    return [axis for axis, n in enumerate(form.type.shape) if type(n) is Length and n.value is None]


@dataclass(frozen=True)
class Parts:
    cls: type
    keys: Any  # what else two objects must agree on to be joined part by part
    children: tuple[Template, ...]


@dataclass(frozen=True)
class Conflict:
    remedies: frozenset[Decision]
    clash: Clash = field(compare=False)

    @staticmethod
    def of(clash: Clash) -> Conflict:
        return Conflict(clash.remedies, clash)


@dataclass(frozen=True)
class Listed:
    """A list or a tuple whose items all go into columns. See Note [Rows]."""

    cls: type
    item: Template
    count: Extent
    site: Location

    @property
    def columns(self) -> list[Leaf]:
        types = []
        for dtype, shape in (form.type for form in slots(self.item)):
            if Length in map(type, shape):
                entries = open_extent(Type(dtype, (self.count, *shape)).size)
                types += [Type(INT64, (self.count,)), Type(dtype, (entries,))]
            else:
                types.append(Type(dtype, (self.count, *shape)))
        return [Leaf(Kind.ARRAY, type) for type in types]


Template: TypeAlias = Static | Leaf | Parts | Listed | Conflict


class Rows(Marker):
    """See Note [Rows]. If the template is a Conflict the items are lost, and the count may be None.

    Where the count is traced, `recent` may hold the last items of the list up to here, which a loop carried.
    """

    def __init__(
        self, item: Template, count: Size, columns: Sequence[Any], site: Location, recent: Sequence[Any] = ()
    ) -> None:
        self.item, self.count, self.columns, self.site, self.recent = item, count, columns, site, recent
        session().has_rows = True

    @staticmethod
    def lost(clash: Clash) -> Rows:
        return Rows(Conflict.of(clash), None, (), here())

    def refuse(self, at: Location | None = None) -> NoReturn:
        if isinstance(self.item, Conflict):
            self.item.clash.refuse(at)
        reason = "a list that a long loop built is used in a way that is not followed"
        Clash(reason, Unroll(self.site, reason)).refuse()


def leaf_form(x: Any) -> Leaf | None:
    if type(x) is int and not -(2**63) <= x < 2**63:
        return None
    is_number = type(x) in (int, float, complex, bool) or isinstance(x, np.number | np.bool_)
    is_number &= not isinstance(x, np.timedelta64)
    return leaf_of(x) if isinstance(x, Traced) or is_number or is_plain_array(x) else None


def common(a: Leaf, b: Leaf) -> Leaf | None:
    """A Python number takes the other path's dtype. Extents that differ are open."""
    if a.kind is Kind.PYTHON:
        a, b = b, a
    if a.type.rank != b.type.rank:
        return None
    if a.kind is Kind.PYTHON:
        return Leaf(Kind.PYTHON, Type(np.result_type(a.type.dtype, b.type.dtype)))
    other: Any = PYTHON_TYPES[b.type.dtype.kind]() if b.kind is Kind.PYTHON else b.type.dtype
    if (np.result_type(a.type.dtype, other) if b.kind is Kind.PYTHON else other) != a.type.dtype:
        return None
    shape = tuple(map(common_extent, a.type.shape, b.type.shape))
    return Leaf(a.kind if a.kind is b.kind else Kind.SCALAR, Type(a.type.dtype, shape))


def common_extent(n: Extent, m: Extent) -> Extent:
    return max(n, m, key=most) if n == m else open_extent(max(most(n), most(m)))


def slots(template: Template) -> list[Leaf]:
    if isinstance(template, Parts):
        return [slot for child in template.children for slot in slots(child)]
    if isinstance(template, Listed):
        return [COUNT] * (type(template.count) is Length) + [x for c in template.columns for x in slots(c)]
    return [*[COUNT] * len(open_axes(template)), template] if isinstance(template, Leaf) else []


def statics(template: Template) -> list[Any]:
    if isinstance(template, Parts):
        inner = template.keys[:1] if template.cls is Rows else ()
        return [x for child in (*template.children, *inner) for x in statics(child)]
    if isinstance(template, Listed):
        return statics(template.item)
    return [template.value] if isinstance(template, Static) else []


def build(template: Template, leaves: Iterator[Any], objects: list[Any]) -> Any:
    """The joined value, from a leaf for each slot. The objects made for it are appended to `objects`."""
    if isinstance(template, Leaf):
        return [next(leaves) for _ in slots(template)][-1]
    if isinstance(template, Listed):
        count = next(leaves) if type(template.count) is Length else template.count
        columns = [build(column, leaves, objects) for column in template.columns]
        sequence = template.cls([Rows(template.item, count, columns, template.site)])
        objects += [sequence] * (template.cls is list)
        return sequence
    if not isinstance(template, Parts):
        return template.value if isinstance(template, Static) else template.clash
    children = [build(child, leaves, objects) for child in template.children]
    if template.cls is MaybeBound:
        value, bound = children
        if bound is False:
            return UNBOUND
        return value if bound is True or isinstance(value, Clash) else MaybeBound(value, bound)
    if template.cls is Rows:
        item, count, site = template.keys
        return Rows(item, children.pop(0) if count is None else count, children, site)
    if issubclass(template.cls, tuple):
        objects.append(tuple.__new__(template.cls, children))
        return objects[-1]
    made: Any = children if template.cls is list else template.cls.__new__(template.cls)
    for key, child in zip(template.keys, children) if template.cls is not list else ():
        (dict.__setitem__ if issubclass(template.cls, dict) else object.__setattr__)(made, key, child)
    objects.append(made)
    return made

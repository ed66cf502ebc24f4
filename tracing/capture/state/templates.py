"""Templates: which parts of a Python value stay as they are across paths, and which become IR values.

A Static part is the same object on every path, a Leaf is a slot for an IR value, and a Conflict is unusable.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeAlias

import numpy as np

from ....base.errors import Location
from ....base.forms import Kind, Leaf, Static
from ....base.types import Type
from ...core.decisions import Decision, Unroll
from ...core.traced import PYTHON_TYPES, Traced, is_plain_array
from ...core.trees import leaf_of
from .markers import UNBOUND, Clash, Marker, MaybeBound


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
class Numbers:
    """A list or tuple of numbers, all in one slot, so that it can be indexed by a traced position."""

    cls: type
    count: int
    item: Leaf
    site: Location

    @property
    def slot(self) -> Leaf:
        return Leaf(Kind.ARRAY, Type(self.item.type.dtype, (self.count,)))

    def holding(self, array: Any) -> Any:
        return self.cls([Rows((Parts(tuple, 1, (self.item,)), self.count, self.site), [array])])


Template: TypeAlias = Static | Leaf | Parts | Numbers | Conflict


class Rows(Marker):
    """In a list: the items that a loop appended, with each leaf in a row of one of the buffers."""

    def __init__(self, layout: tuple[Template, int, Location], buffers: Sequence[Any]) -> None:
        self.layout, self.buffers = layout, buffers
        self.template, self.trips, self.site = layout  # the template is for the tuple that one trip appends

    def refuse(self, at: Location | None = None) -> NoReturn:
        reason = "a list that a long loop built is used in a way that is not followed"
        Clash(reason, Unroll(self.site)).refuse()


def leaf_form(x: Any) -> Leaf | None:
    if type(x) is int and not -(2**63) <= x < 2**63:
        return None
    is_number = type(x) in (int, float, bool) or isinstance(x, np.integer | np.floating | np.bool_)
    is_number &= not isinstance(x, np.timedelta64)
    return leaf_of(x) if isinstance(x, Traced) or is_number or is_plain_array(x) else None


def common(a: Leaf, b: Leaf) -> Leaf | None:
    """A Python number takes the other path's dtype."""
    if a.kind is Kind.PYTHON:
        a, b = b, a
    if a.type.shape != b.type.shape:
        return None
    if a.kind is Kind.PYTHON:
        return Leaf(Kind.PYTHON, Type(np.result_type(a.type.dtype, b.type.dtype)))
    other: Any = PYTHON_TYPES[b.type.dtype.kind]() if b.kind is Kind.PYTHON else b.type.dtype
    if (np.result_type(a.type.dtype, other) if b.kind is Kind.PYTHON else other) != a.type.dtype:
        return None
    return a if a.kind is b.kind else Leaf(Kind.SCALAR, a.type)


def slots(template: Template) -> list[Leaf]:
    if isinstance(template, Parts):
        return [slot for child in template.children for slot in slots(child)]
    if isinstance(template, Numbers):
        return [template.slot]
    return [template] if isinstance(template, Leaf) else []


def statics(template: Template) -> list[Any]:
    if isinstance(template, Parts):
        inner = template.keys[:1] if template.cls is Rows else ()
        return [x for child in (*template.children, *inner) for x in statics(child)]
    return [template.value] if isinstance(template, Static) else []


def build(template: Template, leaves: Iterator[Any], objects: list[Any]) -> Any:
    """The joined value. The objects made for it are appended to `objects`."""
    if isinstance(template, Leaf):
        return next(leaves)
    if isinstance(template, Numbers):
        sequence = template.holding(next(leaves))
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
        return Rows(template.keys, children)
    if issubclass(template.cls, tuple):
        objects.append(tuple.__new__(template.cls, children))
        return objects[-1]
    made: Any = children if template.cls is list else template.cls.__new__(template.cls)
    for key, child in zip(template.keys, children) if template.cls is not list else ():
        (dict.__setitem__ if template.cls is dict else object.__setattr__)(made, key, child)
    objects.append(made)
    return made

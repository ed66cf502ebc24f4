"""A list whose length is known only at run time, as a result. It leaves as its columns: see Note [Rows]."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....base.errors import Location
from ....base.forms import Kind, Leaf, Static
from ....base.types import Array, Length
from ...core.shells import with_items
from ...core.trace import control_refusal, thread
from ...core.traced import Traced, plain
from ...core.trees import REGISTERED, leaf_of
from ...policy.objects import ATOMS
from ..state.session import session
from ..state.templates import Parts, Rows, Template, build, open_axes, slots
from .rows import has_markers


@dataclass(frozen=True, eq=False)
class _Run:
    """What a marker has besides its count and columns."""

    item: Template
    site: Location
    ranks: tuple[int, ...]


class Spliced:
    """The tree node for such a list. Each part is an item, or for a run a count and columns."""

    def __init__(self, runs: tuple[_Run | None, ...], parts: list[Any]) -> None:
        self.runs, self.parts = runs, parts


def spliced(x: Any) -> Any:
    """x with a node in place of each list that cannot be written out."""
    if not session().has_rows or not (type(x) in (list, dict) or isinstance(x, tuple)):
        return x
    old = list(x.values() if type(x) is dict else x)
    new, markers = list(map(spliced, old)), [item for item in old if type(item) is Rows]
    if has_markers(x) and all(is_data(rows.item) for rows in markers) and any(map(_is_open, markers)):
        parts = [(item.count, *item.columns) if type(item) is Rows else item for item in new]
        return Spliced(runs_of(new), parts)
    if all(a is b for a, b in zip(old, new)):
        return x
    return dict(zip(x, new)) if type(x) is dict else new if type(x) is list else with_items(x, new)


def runs_of(items: list[Any]) -> tuple[_Run | None, ...]:
    return tuple(
        _Run(x.item, x.site, tuple(map(np.ndim, (x.count, *x.columns)))) if type(x) is Rows else None
        for x in items
    )


def _is_open(rows: Rows) -> bool:
    return isinstance(rows.count, Traced) and rows.count.known(floats=True) is None


def is_data(template: Template) -> bool:
    """Whether items can be built from it without a trace."""
    if isinstance(template, Parts):
        is_plain = template.cls in (list, dict) or issubclass(template.cls, tuple)
        return is_plain and all(map(is_data, template.children))
    if isinstance(template, Leaf):  # a length from outside the list is not among its columns
        return len(open_axes(template)) == sum(isinstance(n, Length) for n in template.type.shape)
    return isinstance(template, Static) and type(template.value) in ATOMS


def as_list(runs: tuple[_Run | None, ...], parts: Sequence[Any]) -> list[Any]:
    items: list[Any] = []
    for run, part in zip(runs, parts):
        if run is None:
            items.append(part)
        elif thread.trace is None:
            items += [build(run.item, _leaves(run.item, part[1:], k), []) for k in range(part[0])]
        elif run.ranks == tuple(leaf.type.rank if (leaf := leaf_of(x)) else None for x in part):
            items.append(Rows(run.item, part[0], part[1:], run.site))
        else:
            message = "a list whose length depends on traced values cannot be batched, or have a derivative"
            raise control_refusal(message, "make it an array with np.array", run.site)
    return items


def _leaves(item: Template, columns: Sequence[Array], k: int) -> Iterator[Any]:
    rest, found = iter(columns), list[Any]()
    for form in slots(item):
        entry = next(rest)[k, ...]
        if axes := open_axes(form):
            sizes = dict(zip(axes, found[len(found) - len(axes) :]))
            shape = [sizes.get(axis, n) for axis, n in enumerate(form.type.shape)]
            entry = next(rest)[entry:][: int(np.prod(shape))].reshape(shape)
        found.append(entry.copy() if form.kind is Kind.ARRAY else plain(entry, form.kind))
    return iter(found)


REGISTERED[Spliced] = lambda x: (x.parts, x.runs), as_list

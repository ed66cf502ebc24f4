"""The columns that a kept loop carries for a list that it appends to. See Note [Rows]."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ....base.errors import Location
from ....base.forms import Kind
from ....base.types import GROWING, INDEX, Type
from ....ir.program import Value
from ....ir.window import Window
from ...core.operands import value_of
from ...core.sizes import box
from ...core.storage import Cell, View
from ...core.trace import current
from ...core.traced import MAX_ENTRIES, TracedArray, size_of, wrap
from ..state.templates import Rows, Template, slots
from .slots import Pile

_SPARE_BYTES = 1 << 20  # rows that may go unused are set aside in advance only up to this size


@dataclass(frozen=True)
class Growth:
    """What each trip appends. It carries the columns, the entries used of packed ones, and a count."""

    item: Template
    each: int | None  # how many items, if that is always the same
    most: int | None  # a bound on that; None if they cannot even be counted

    def types(self, trips: int, makes_all: bool) -> list[Type]:
        """For a loop of at most so many trips."""
        rows, forms = trips * (self.most or 0), [form.type for form in slots(self.item)]
        nbytes = rows * sum(form.dtype.itemsize * (form.size if form.is_static else 1) for form in forms)
        is_full = makes_all and self.each is not None
        rows = rows if rows and (is_full or nbytes <= _SPARE_BYTES) else GROWING
        columns = []
        for form in forms:
            if form.is_static:
                columns.append(Type(form.dtype, (rows, *form.shape)))
            else:
                columns += [Type(INDEX.dtype, (rows,)), Type(form.dtype, (GROWING,))]
        return columns + [INDEX] * (len(columns) - len(forms) + 1)

    @property
    def _packed(self) -> list[bool]:
        """For each column, whether it holds entries end to end."""
        return [x for form in slots(self.item) for x in (False, True)[: 2 - form.type.is_static]]

    def _filled(self, carries: Sequence[Value], count: Value) -> list[Value]:
        """How much of each column is in use."""
        used = iter(carries[len(self._packed) :])
        return [next(used) if is_packed else count for is_packed in self._packed]

    def rows(self, carries: Sequence[Value], count: Value, trips: int, site: Location, recent: Any) -> Rows:
        """What has been appended so far."""
        trace, columns, longest = current(), [], min(trips * (self.most or 0), MAX_ENTRIES)
        for store, filled, is_packed in zip(carries, self._filled(carries, count), self._packed):
            length = trace.length(filled, MAX_ENTRIES if is_packed else longest)
            window = Window.whole(
                (length.value if type(length.value) is int else length, *store.type.shape[1:])
            )
            columns.append(TracedArray(Kind.ARRAY, Cell(store, trace.scope), (View(window),)))
        known = None if self.most is None else size_of(trace.length(count, longest))
        return Rows(self.item, known, columns, site, recent)

    def extended(self, carries: Sequence[Value], count: Value, pile: Pile) -> list[Value]:
        """The carries after a trip that appended these items."""
        trace, filled, stores, used = current(), self._filled(carries, count), [], []
        for k, (store, block) in enumerate(zip(carries, pile.columns)):
            if self._packed[k]:
                used.append(trace.apply("add", filled[k], value_of(size_of(block.type.shape[0]))))
            elif self._packed[k + 1 : k + 2] == [True]:  # the starts of what follows
                block = trace.apply("add", block, trace.broadcast(filled[k + 1], block.type.shape))
            window, indices = box(block.type.shape, 0, wrap(filled[k]))
            if block.type.shape[0] == 1:
                window, indices = Window.row(store.type.shape), (filled[k],)
            stores.append(trace.write(store, window, trace.reshape(block, window.shape), *indices))
        return [
            *stores,
            *used,
            count if self.most is None else trace.apply("add", count, value_of(pile.count)),
        ]


def last_items(items: Sequence[Any], count: int) -> tuple[Any, ...]:
    """Up to so many from the end of a list, as far as they are at hand."""
    found: tuple[Any, ...] = ()
    for item in reversed(items[len(items) - min(count, len(items)) :]):
        found = (*item.recent, *found) if type(item) is Rows else (item, *found)
        if type(item) is Rows:
            break
    return found[len(found) - min(count, len(found)) :]

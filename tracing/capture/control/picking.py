"""The item of a list at a position that may be traced. See Note [Rows]."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from ....base.types import INT64
from ...core.decisions import Stack
from ...core.known import distance, expanded, once
from ...core.operands import checked_index, value_of
from ...core.sizes import Size, integer
from ...core.trace import current, here
from ...core.traced import Traced, wrap
from ...policy.objects import ATOMS, is_record
from ..state.exposure import Exposure
from ..state.identity import doubt
from ..state.session import session
from ..state.snapshots import UNCHANGED, Snapshot, contents, reachable
from ..state.templates import Conflict, Rows, slots
from .branches import choose
from .joins import FEW_TRIPS, Aliasing, Joiner
from .list_arrays import number_form
from .rows import length, row, span, written_out
from .slots import Pile

SHORT = 8  # a loop of no more trips is unrolled, unless its body is large
_LIGHT = 4096  # bytes of an item; copying few larger ones into columns is slower than unrolling their loop
_MOST_VARYING = 500  # objects whose loop is unrolled so that their attributes can be inputs
_OUTSIDE = "list index out of range"


def item_at(items: Sequence[Any], index: Size, exact: bool = False) -> Any:
    """`items[index]`. If `exact`, numbers of different types are not brought to a common one."""
    if isinstance(index, Traced):
        index = _from_the_end(items, index) or index
    if type(index) is int:
        rest = index if index >= 0 else -1 - index
        for item in items if index >= 0 else reversed(items):
            if type(item) is Rows and index < 0 and rest < len(item.recent):
                return item.recent[-1 - rest]
            if type(count := span(item)) is not int:
                break
            if rest < count:
                return row(item, rest if index >= 0 else count - 1 - rest) if type(item) is Rows else item
            rest -= count
        else:
            raise IndexError(_OUTSIDE)
    if not items:
        raise IndexError(_OUTSIDE)
    current().at = here()
    runs = [list(run) for _, run in groupby(items, lambda x: type(span(x)) is not int and id(x))]
    runs = [run for run in runs if type(length(run)) is not int or length(run)]
    runs = runs if len(runs) <= SHORT else [list(items)]
    columns = [_in_columns(run, index, exact) for run in runs]
    if any(found is None for found in columns):
        return written_out(items)[index]
    position = integer(wrap(checked_index(index, length(items), 0, _OUTSIDE)), specialise=False)
    item = _among(runs, columns, position)
    if len(runs) > 1 and not isinstance(item, Traced):  # the join has copied it, so a change would be lost
        older = {id(x): x for x in reachable([items])}
        made = [
            x for x in reachable([item]) if id(x) not in older and (is_record(x) or type(x) in (list, dict))
        ]
        site = next((x.site for x in columns if type(x) is Rows), here())
        session().watched += [(x, contents(x), site) for x in made]
        doubt(made, site)
    return item


def _among(runs: list[list[Any]], columns: list[Any], position: Size) -> Any:
    def first() -> Any:
        return runs[0][0] if type(runs[0][0]) is not Rows and len(runs[0]) == 1 else row(columns[0], position)

    if len(runs) == 1:
        return first()
    count = length(runs[0])
    return choose(position < count, first, lambda: _among(runs[1:], columns[1:], position - count), runs)


def _from_the_end(items: Sequence[Any], index: Traced) -> int | None:
    """A position in a growing list as one from its end: `i - 1` is -1 where it has `i` items."""
    if index.dtype != INT64 or not any(type(x) is Rows and x.recent and x.count is not None for x in items):
        return None
    back = distance(value_of(length(items)), index.read(), specialise=False)
    return back if back is not None and back < 0 else None


def _in_columns(items: list[Any], index: Size, exact: bool) -> Any:
    """Rows for all these items, or a lone item's list. None if they are not alike, or better left apart."""
    if len(items) == 1:
        return items[0] if type(items[0]) is Rows else items
    trace, outside, are_numbers = current(), session().outside, number_form(items)
    if not are_numbers and isinstance(index, Traced) and type(integer(index)) is int:
        return None
    site, may_unroll = (
        [*trace.loops.values(), *[(here(), None)] * (not trace.loops)][-1][0],
        _counts_trips(index),
    )
    guarded = len(outside.guards)
    session().exposing.update([site] * may_unroll)
    Exposure(x for x in items if type(x) not in ATOMS and x in outside)
    if may_unroll and outside.has_decisions:  # columns are constants, and the hooks must see what changes
        changes = outside.is_varying if len(items) <= _MOST_VARYING else outside.is_written
        if any(map(changes, outside.guards_since(guarded))):
            trace.retry_without(site)
    joiner = Joiner(site, Snapshot((), alone=True), exact=exact or (may_unroll and not are_numbers))
    item, count = joiner.of_items(items, UNCHANGED), length(items)
    if isinstance(item, Conflict):
        return None
    nbytes = _array_bytes(item)
    is_few = may_unroll and nbytes and (count <= SHORT or (count <= FEW_TRIPS and sum(nbytes) > _LIGHT))
    if is_few and sum(nbytes) > session().repaid.get(site, 0) and Stack(site) not in trace.decisions:
        return None
    pile = Pile(item, items, UNCHANGED)
    _, values = once(pile.key, lambda: (pile, pile.columns))
    columns = [wrap(value) for value in values]
    Aliasing(pile.leaves).impose(columns, site)
    own = [x for x in pile.objects if x not in outside and id(x) not in session().given]
    session().watched += [(x, contents(x), site) for x in own]
    return Rows(item, count, columns, site)


def _counts_trips(index: Size) -> bool:
    """Whether unrolling the loops that are being tried would make it known."""
    trace, met = current(), dict[int, Any]()
    if not (session().attempts and isinstance(index, Traced)):
        return False
    expanded(index.read(), met)
    return all(trace.is_fixed(var) or var in trace.loops or var in trace.numbers for var in met.values())


def _array_bytes(item: Any) -> list[int]:
    return [form.type.size * form.type.dtype.itemsize for form in slots(item) if form.type.rank]


def are_alike(items: Sequence[Any], most_bytes: float = math.inf) -> bool:
    """Whether one of them can be taken at a traced position, and its arrays hold no more than this."""
    item = Joiner(here(), Snapshot((), alone=True)).of_items(items, UNCHANGED)
    return not isinstance(item, Conflict) and sum(_array_bytes(item)) <= most_bytes

"""Tracing a loop body once for all its trips.

The body is traced on the state before the loop, to see what it changes. Those things become carries, and the
body is traced again on them, until a pass changes nothing new.

Note [The first trip]
A carry has one type, so after `total = 0` the first trip sees a float, where an unrolled one sees an int.
That trip is peeled if it could tell: if the number would not stay the same, or a question about its class,
such as `isinstance`, got another answer in the first pass.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress, islice
from typing import Any

import numpy as np

from ....base.errors import Location
from ....base.forms import Kind, Leaf, Static
from ....base.types import INDEX, Type, most
from ....ir.intervals import index_interval
from ....ir.ops import ENDLESS, Loop
from ....ir.program import Block, Const, Value, Var
from ...core.decisions import FixCount, Unroll
from ...core.known import count_trips, last_carry, may_overflow, will_overflow
from ...core.storage import Cell, Stale
from ...core.trace import Scope, control_refusal, current
from ...core.traced import MAX_ENTRIES, Traced, TracedArray, stand_ins, wrap
from ...policy.objects import ATOMS
from ..state.access import require_unwatched
from ..state.identity import doubt
from ..state.markers import Clash
from ..state.merging import keep_classes
from ..state.session import session
from ..state.snapshots import UNCHANGED, Ending, Place, Snapshot, put
from ..state.templates import (
    Conflict,
    Listed,
    Parts,
    Rows,
    Template,
    build,
    leaf_form,
    open_axes,
    open_extent,
    slots,
    statics,
)
from .branches import FALL, Exit
from .growth import Growth, last_items
from .joins import Aliasing, Joiner, count_of
from .list_arrays import number_form
from .raising import can_wait, has_acted, note_leaving, require_unhandled
from .slots import (
    Later,
    Pile,
    leaves_of,
    objects_in,
    read_at,
    reopened,
    slot_type,
    sources_of,
    take_apart,
    values_of,
)

MAX_UNROLLED = 20_000
_TAIL = 2  # how many of a growing list's last items are carried too, as that is quicker than reading them
_MAX_PASSES = 26
_MOST_TRIED = 1000  # trips of a loop that is run while tracing, to see whether its ints overflow


class NotYet(Exception):
    """The loop could be kept as a loop, but not from this trip on or not with a traced count."""


@dataclass
class _Pass:
    """One tracing of the body."""

    params: list[Var]  # the index, the slots of the templates, and the cells
    stores: dict[Place, list[Var]]  # the further carries of each growing list
    leaves: list[Any] = field(default_factory=list)  # what the body got for the slots
    prefixes: dict[Place, tuple[Any, ...]] = field(default_factory=dict)  # and in each growing list
    counts: dict[Place, Value] = field(default_factory=dict)  # the items that earlier trips appended
    given: list[tuple[Any, Any]] = field(default_factory=list)  # the arrays that it got, with their contents
    made: list[Any] = field(default_factory=list)  # the objects that it got
    joined: list[Any] = field(default_factory=list)  # those that its own joins made others of
    ending: Ending = UNCHANGED
    piles: dict[Place, Pile] = field(default_factory=dict)  # what it appended


class Rolling:
    """`trip(index)` for each index below `count`, for as long as it falls through.

    With `may_peel`, NotYet is raised for what peeling a trip, or specialising on the count, would mend.
    """

    def __init__(
        self, count: Value, trip: Callable[[Traced], Exit], roots: Sequence[Any], site: Location
    ) -> None:
        self.count, self.trip, self.site = count, trip, site
        self.before = Snapshot(roots)
        trips = int(count.data) if isinstance(count, Const) and count.data != ENDLESS else None
        self.joiner = Joiner(site, self.before, trips and max(trips, 2))
        self.makes_all = isinstance(count, Const)  # whether it is known to make all its trips
        self.is_recounted = False
        self.flow: Template = Static(FALL)
        self.templates: dict[Place, Template] = {}
        self.tails: dict[Place, int] = {}  # the lists that grow; their templates are for this many last items
        self.cells: dict[Cell, None] = {}
        self.stale: dict[Cell, Stale] = {}
        self.aliasing = Aliasing()
        self.varying: set[int] = set()  # the carries that are not fixed: see Note [Fixed values]
        self.growth: dict[Place, Growth] = {}

    def run(self, may_peel: bool, fixed: Sequence[Any] = (), go: Any = True) -> Exit:
        """`fixed` are lists that the body must not change, and `go` is whether there is a first trip."""
        self.start = FALL._replace(falls=go)
        self.flow = Static(self.start)
        watched, answers, is_counted = len(session().watched), [], isinstance(self.count, Const)
        self.stored = len(session().outside.stored)
        for _ in range(_MAX_PASSES):
            del session().watched[watched:], session().outside.stored[self.stored :]
            earlier, session().classes_seen = session().classes_seen, set()
            try:
                last = self._pass()
            finally:
                answers.append(session().classes_seen)
                session().classes_seen = earlier | answers[-1]
            if any(id(holder) in last.ending.holders for holder in fixed):
                raise self._refusal("this loop changes the list that it runs over")
            grew = self._absorb(last)
            if may_peel and (self.joiner.fresh_conflict if is_counted else self.tails):
                raise NotYet
            if not grew and not self._recounted(last):
                is_told = answers[0] != answers[-1] and self._converted()
                if may_peel and is_counted and (is_told or any(self._converted().values())):
                    raise NotYet
                return self._emit(last)
        raise self._refusal("the types of this loop's variables do not settle")

    def _converted(self) -> dict[int, bool]:
        """The carries that start as numbers of another type, each with whether that changes the number."""
        found = {}
        for k, (x, form) in enumerate(zip(self._apart(UNCHANGED)[0], self._forms())):
            if type(x) in (bool, int, float) and form != leaf_form(x):
                with np.errstate(all="ignore"):
                    found[k] = type(x) is bool or np.array(x).astype(form.type.dtype).item() != x == x
            elif type(x) is Traced and form != leaf_form(x):
                found[k] = False
        return found

    def _refusal(self, message: str) -> Exception:
        hint = "keep what changes in numbers and arrays of fixed shape, or use gf.Tape"
        return control_refusal(message, hint, self.site)

    def _forms(self) -> list[Leaf]:
        return [form for template in (self.flow, *self.templates.values()) for form in slots(template)]

    def _value(self, place: Place, ending: Ending) -> Any:
        value = self.before.value(place, ending)
        return last_items(value, self.tails[place]) if place in self.tails else value

    def _apart(self, ending: Ending) -> tuple[list[Any], list[Any]]:
        """The leaves and the mutable objects that go into the next trip."""
        leaves: list[Any] = []
        objects: list[Any] = []
        take_apart(self.flow, self.start if ending is UNCHANGED else ending.result, ending, leaves, objects)
        for place, template in self.templates.items():
            take_apart(template, self._value(place, ending), ending, leaves, objects)
        return leaves, objects

    def _install(
        self, leaves: Sequence[Any], held: Sequence[Value]
    ) -> tuple[Exit, dict[Place, Any], list[Any]]:
        """Give cells their carries, and build the Exit and the places' values from theirs."""
        for cell, contents in [*zip(self.cells, held), *self.stale.items()]:
            cell.hold(contents)
        remaining, made = iter(leaves), list[Any]()
        flow = build(self.flow, remaining, made)
        values = {place: build(template, remaining, made) for place, template in self.templates.items()}
        return flow, values, made

    @property
    def _stoppable(self) -> bool:
        return isinstance(self.flow, Parts) and isinstance(self.flow.children[0], Leaf)

    def _stores(self, place: Place) -> list[Type]:
        return self.growth[place].types(max(current().bounds_of(self.count)[1], 0), self.makes_all)

    def _grown(self, place: Place, tail: Any, stores: Sequence[Value], count: Value) -> tuple[Any, ...]:
        """What a growing list holds once so many items have been appended."""
        trips, recent = max(current().bounds_of(self.count)[1], 0), tail if type(tail) is tuple else ()
        return *self.before.value(place), self.growth[place].rows(stores, count, trips, self.site, recent)

    def _pass(self) -> _Pass:
        trace, forms, watched = current(), self._forms(), len(session().watched)
        params = [Var(INDEX), *map(Var, map(slot_type, forms)), *(Var(cell.type) for cell in self.cells)]
        this = _Pass(params, {place: list(map(Var, self._stores(place))) for place in self.growth})
        firsts = self._apart(UNCHANGED)[0] if session().mixed else []
        trace.bounds[params[0]] = index_interval(trace.bounds_of(self.count))
        if trace.is_fixed(self.count):
            trace.fixed.update(param for k, param in enumerate(params, -1) if k not in self.varying)
        with trace.inside(Scope(site=self.site, depth=len(trace.loops) + 1)) as scope:
            try:
                trace.loops[params[0]] = self.site, self.count
                this.leaves, index = leaves_of(params[1:], forms), wrap(params[0], Kind.PYTHON)
                self.aliasing.impose(this.leaves, self.site)
                keep_classes(this.leaves, firsts, self.site)
                _, values, this.made = self._install(this.leaves, params[1 + len(forms) :])
                for place, value in values.items():
                    if place in self.tails:
                        each, stores = self.growth[place].each, this.stores[place]
                        count = params[0] if each == 1 else each and trace.apply("multiply", params[0], each)
                        this.counts[place] = count or stores[-1]
                        value = this.prefixes[place] = self._grown(place, value, stores, this.counts[place])
                    put(self.before.holder(place), place.key, value)
                columns = [x for items in this.prefixes.values() for x in items[-1].columns]
                this.given = [
                    (x, x.cell.contents) for x in this.leaves + columns if isinstance(x, TracedArray)
                ]
                # Each trip may have got these objects from elsewhere.
                self.joiner.watch(this.made, [this.made], this.made)
                doubt(this.leaves, self.site)
                stop = len(session().watched)
                flow = self.trip(index)
                this.joined = [x for x, *_ in session().watched[stop:]]
                require_unhandled()
                require_unwatched(watched, self.site)
            except BaseException as error:
                note_leaving(self.site, error)
                self.before.rewind(scope, strict=False)
                if isinstance(error, Exception) and can_wait(error) and has_acted(scope):
                    raise self._refusal(
                        "this loop draws or writes outside the call, and then always raises"
                    ) from error
                raise
            finally:
                del trace.loops[params[0]]
            this.ending = self.before.rewind(scope, flow)
        return this

    def _carried(self) -> tuple[Any, ...]:
        """A copy of all that decides what the carries are."""
        templates = (
            self.flow,
            dict(self.templates),
            dict(self.tails),
            dict(self.growth),
            self.makes_all and bool(self.growth),
        )
        return *templates, len(self.cells), len(self.stale)

    def _absorb(self, last: _Pass) -> bool:
        """Widen the carries to cover what a pass did. True if the body has to be traced again."""
        ending, joiner = last.ending, self.joiner
        known = self._carried()
        joiner.name, joiner.in_list = "the result", False
        self.flow = joiner.widen(self.flow, ending.result, ending)
        self.makes_all &= not self._stoppable or self.is_recounted
        for place in dict.fromkeys([*self.templates, *ending.places]):
            joiner.in_list = type(self.before.holder(place)) is list
            if joiner.in_list:
                self._note_growth(place, last)
            joiner.name, conflict = self.before.name(place), joiner.fresh_conflict
            template = self.templates.get(place, Static(self._value(place, UNCHANGED)))
            self.templates[place] = joiner.widen(template, self._value(place, ending), ending)
            if place in self.tails:
                joiner.fresh_conflict = conflict  # it counts only if the body reads it
        for cell, contents in ending.cells.items():
            if isinstance(contents, Stale) or isinstance(cell.contents, Stale):
                self.stale.setdefault(cell, contents if isinstance(contents, Stale) else cell.contents)  # type: ignore[arg-type]
                self.cells.pop(cell, None)
            elif cell not in self.stale:
                self.cells[cell] = None
        self.growth = {place: self._growth(place, last) for place in self.tails}
        widened = known != self._carried()
        if widened:
            with session().outside.before(self.stored):
                self.aliasing = Aliasing(self._apart(UNCHANGED)[0])
            self.varying = self._varying(UNCHANGED)
        varying, self.varying = self.varying, self.varying | self._varying(ending)
        is_misjudged = varying != self.varying and current().is_fixed(self.count)
        return self.aliasing.add(self._apart(ending)[0]) or widened or is_misjudged

    def _varying(self, ending: Ending) -> set[int]:
        def is_fixed(x: Any) -> bool:
            if type(x) is Later:
                return bool(x.sources) and all(map(is_fixed, x.sources))
            if not isinstance(x, Traced):
                return not stand_ins(x, [])
            indices = [index for step in x.path for index in getattr(step, "indices", ())]
            return all(map(current().is_fixed, [ending.cells.get(x.cell, x.cell.contents), *indices]))

        fixed = [*map(is_fixed, self._apart(ending)[0])]
        fixed += [current().is_fixed(ending.cells.get(cell, cell.contents)) for cell in self.cells]
        return {k for k, holds in enumerate(fixed) if not holds}

    def _note_growth(self, place: Place, last: _Pass) -> None:
        """Treat a list as growing for as long as each pass only appends to it."""
        if place in self.templates and place not in self.tails:
            return
        old, new = last.prefixes.get(place, self.before.value(place)), self.before.value(place, last.ending)
        if len(new) > len(old) and all(map(operator.is_, old, new)):
            tail = min(len(last_items(items, self.tails.get(place, _TAIL))) for items in (old, new))
            if self.tails.get(place, tail) != tail:
                del self.templates[place]
            self.tails[place] = tail
        elif place in self.tails:
            del self.tails[place], self.growth[place]
            reason = f"the length of a list depends on the trips of the loop at {self.site}"
            self.templates[place] = Conflict.of(Clash(reason, Unroll(self.site, reason)))
            if form := number_form([*old, *new]):  # a stack or a queue, which each trip hands on whole
                self.templates[place] = Listed(tuple, form, open_extent(MAX_ENTRIES), self.site)

    def _growth(self, place: Place, last: _Pass) -> Growth:
        added = self.before.value(place, last.ending)[
            len(last.prefixes.get(place, self.before.value(place))) :
        ]
        joiner, count, earlier = self.joiner, count_of(added), self.growth.get(place)
        is_counted = all(x.count is not None for x in added if type(x) is Rows)
        bound = most(count) if not earlier or most(count) <= (earlier.most or 0) else MAX_ENTRIES
        each = count if type(count) is int else None
        conflict, joiner.name = joiner.fresh_conflict, self.before.name(place)
        joiner.exact = bool(each) and self.makes_all and (joiner.trips or ENDLESS) <= MAX_UNROLLED
        item = joiner.of_items(added, last.ending)
        if not all(map(self._is_shared, statics(item))):
            item = joiner.conflict("holds objects that cannot be kept in arrays")
        last.piles[place] = Pile(item, added, last.ending)
        if self._is_written(last.piles[place], last):
            item = joiner.conflict("holds an array that is written to after it is appended")
            last.piles[place] = Pile(item, added, last.ending)
        if isinstance(item, Conflict) and joiner.exact and earlier:
            raise self._refusal(item.clash.reason)
        joiner.fresh_conflict, joiner.exact = conflict, False  # it counts only if the list is read
        return Growth(item, each, max(bound, (earlier and earlier.most) or 0) if is_counted else None)

    def _recounted(self, last: _Pass) -> bool:
        """Lists are kept more simply if the trips are known. True if they now are, for another pass."""
        if not self.growth or not self._stoppable or self.is_recounted:
            return False
        trips = count_trips(self.count, *self._of_slots(last), FixCount(self.site) in current().decisions)
        if trips:
            self.count, self.makes_all, self.is_recounted = Const(INDEX, trips), True, True
        return bool(trips)

    def _emit(self, last: _Pass) -> Exit:
        trace, forms, ending = current(), self._forms(), last.ending
        self._require_small_ints(last)
        (firsts, first_objects), (ends, end_objects) = self._apart(UNCHANGED), self._apart(ending)
        trace.at = self.site
        results = read_at(ending, ends, forms, list(self.cells))
        carries = values_of(firsts, forms) + [cell.value for cell in self.cells]
        ends_fixed, params = [k not in self.varying for k in range(len(carries))], list(last.params)
        for place, growth in self.growth.items():
            with reopened(ending):
                results += growth.extended(last.stores[place], last.counts[place], last.piles[place])
            params += last.stores[place]
            carries += [Const(store.type, 0) for store in last.stores[place]]
            fixed = [bool(growth.each) and trace.is_fixed(x) for x in last.piles[place].columns]
            ends_fixed += fixed + [False] * (len(last.stores[place]) - len(fixed))
        body = Block(tuple(params), tuple(ending.scope.stmts), tuple(results))
        body, unwritten = session().hooks.batched(body, self.cells, self.count)
        trips, *outputs = trace.emit(Loop(self._stoppable), self.count, *carries, regions=[body])
        if trace.is_fixed(self.count):
            trace.fixed.update(compress(outputs, ends_fixed))

        appended = [form for growth in self.growth.values() for form in slots(growth.item)]
        if (self.joiner.trips or ENDLESS) <= _MOST_TRIED and any(map(open_axes, forms + appended)):
            trace.ragged.add(self.site)

        runs = self.start.falls is True and trace.bounds_of(self.count)[0] > 0
        is_known = [runs and isinstance(x, Const) and not x.type.is_growing for x in results]
        leaves = leaves_of([x if known else y for x, y, known in zip(results, outputs, is_known)], forms)
        keep_classes(leaves, firsts, self.site)
        flow, values, made = self._install(leaves, outputs[len(forms) :])
        for cell in unwritten:
            session().hooks.flush(cell)
        columns, stores = list[Any](), iter(outputs[len(last.params) - 1 :])
        for place, growth in self.growth.items():
            own = list(islice(stores, len(last.stores[place])))
            count = self._appended(growth, own[-1], carries, body, outputs.index(own[-1]))
            *old, rows = self._grown(place, values[place], own, count)
            rows.columns = [wrap(column.read()) for column in rows.columns]
            rows.recent = (
                rows.recent if type(rows.count) is not int or isinstance(rows.item, Conflict) else ()
            )
            values[place], columns = (*old, rows), columns + rows.columns
        items = [leaf for place in self.growth for leaf in last.piles[place].leaves]
        self._entangle(leaves, columns, [ends + items] + [firsts] * (not runs), last)
        _keep_homes(leaves, ends, last.params[0], trips)
        for place, value in values.items():
            put(self.before.holder(place), place.key, value)
        listed = [x for place in self.growth for x in last.piles[place].objects] + objects_in(ends + firsts)
        are_kept = not runs or not set(map(id, last.made)).isdisjoint(map(id, [*last.joined, *listed]))
        self.joiner.watch(
            made, [end_objects] + [first_objects] * are_kept, [*listed, *last.made, *last.joined]
        )
        self.joiner.watch_copied(listed)
        doubt(leaves, self.site)
        return flow

    def _appended(
        self, growth: Growth, count: Value, carries: list[Value], body: Block, position: int
    ) -> Value:
        """How many items the loop appends. It is worked out only once a use of the list has asked."""
        if growth.each and self.makes_all and isinstance(self.count, Const):
            return Const(INDEX, growth.each * max(int(self.count.data), 0))
        if FixCount(self.site) not in current().decisions:
            current().remedies[count] = FixCount(self.site)
            return count
        part = Block(body.params[: position + 2], body.stmts, body.results[: position + 1])
        known = last_carry(self.count, carries[: position + 1], part, self._stoppable)
        current().hopeless.update([count] * (known is None))
        return count if known is None else Const(INDEX, known)

    def _require_small_ints(self, last: _Pass) -> None:
        """Unrolled, a loop over constants computes with Python's own ints, which do not overflow."""
        is_short = isinstance(self.count, Const) and self.count.data <= _MOST_TRIED
        if not (is_short and may_overflow(last.ending.scope.stmts)):
            return
        if will_overflow(self.count, *self._of_slots(last)):
            raise self._refusal("this loop computes a Python int of more than 64 bits")

    def _of_slots(self, last: _Pass) -> tuple[list[Value], Block]:
        """The first carries and the body of the loop without its cells, to find out what it will do."""
        forms, ending = self._forms(), last.ending
        results = read_at(ending, self._apart(ending)[0], forms, [])
        body = Block(tuple(last.params[: 1 + len(forms)]), tuple(ending.scope.stmts), tuple(results))
        return values_of(self._apart(UNCHANGED)[0], forms), body

    def _is_shared(self, x: Any) -> bool:
        """Whether every trip would have appended this very object, or one that is no different."""
        return type(x) in ATOMS or id(x) in self.before.holders or x in session().outside

    def _is_written(self, pile: Pile, last: _Pass) -> bool:
        """A row is a copy of an appended array, which is right only if no later trip writes to the array."""
        written, changed = (
            [*self.cells, *self.stale],
            [x for x, held in last.given if x.cell.contents is not held],
        )
        if not set(map(id, last.leaves)).issuperset(map(id, changed)):  # a row of a column
            return True
        if changed:
            written += _cells_of([*last.leaves, *self._apart(last.ending)[0]])
        return any(cell.may_share(other) for cell in _cells_of(pile.leaves) for other in written)

    def _entangle(self, leaves: list[Any], columns: list[Any], paths: list[list[Any]], last: _Pass) -> None:
        Aliasing(*paths).impose(leaves + columns, self.site)
        given = [x.cell for x, _ in last.given]
        for column, items in zip(columns, paths[0][len(leaves) :]):
            cells = [other for cell in _cells_of([items]) for other in (cell, *cell.twins)]
            if any(cell.scope.open or cell in given for cell in cells):  # several rows may be one array
                column.cell.entangle([column.cell, *_cells_of(leaves)], self.site)


def _keep_homes(leaves: Sequence[Any], ends: Sequence[Any], index: Var, trips: Value) -> None:
    """After the loop, an array that each trip makes and stores is the last trip's. See Note [Homes]."""
    for x, end in zip(leaves, ends):
        home = end.cell.home if type(end) is type(x) is TracedArray and not end.path else None
        if home and home.trips[-1:] == (index,) and not (end.cell.twins or end.cell.escaped):
            x.cell.home = home._replace(trips=(*home.trips[:-1], current().apply("subtract", trips, 1)))
            x.cell.escaped = False
            session().outside.stored.append(x.cell)


def _cells_of(leaves: Sequence[Any]) -> list[Cell]:
    return [x.cell for x in sources_of(leaves) if isinstance(x, TracedArray)]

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
from itertools import compress
from typing import Any

import numpy as np

from ....base.errors import Location
from ....base.forms import Kind, Leaf, Static
from ....base.types import FLAG, INDEX, Type
from ....ir.intervals import index_interval
from ....ir.ops import Loop
from ....ir.program import Block, Const, Value, Var
from ....ir.window import Window
from ...core.decisions import CarryTail, FixCount, Unroll
from ...core.known import count_trips, last_carry, may_overflow, will_overflow
from ...core.storage import Cell, Stale
from ...core.trace import Scope, control_refusal, current
from ...core.traced import Traced, TracedArray, stand_ins, wrap
from ...policy.objects import ATOMS
from ..state.identity import doubt
from ..state.markers import Clash, Gap
from ..state.session import session
from ..state.snapshots import UNCHANGED, Ending, Place, Snapshot, put
from ..state.templates import Conflict, Parts, Rows, Template, build, leaf_form, slots, statics
from .branches import FALL, Exit
from .joins import Aliasing, Joiner, read_at, require_unwatched, take_apart, values_of
from .raising import require_unhandled
from .rows import has_markers, length, live_length, write_out
from .sparse_lists import Sparse, optional

_TAIL, _LONG_TAIL = 2, 64  # how many of a growing list's last items the body may read, at first and at most
_MAX_PASSES = 24
_MOST_TRIED = 1000  # trips of a loop that is run while tracing, to see whether its ints overflow
_MOST_OPTIONAL = 1 << 20  # trips of a loop that keeps a row for each, whether it appends or not


class NotYet(Exception):
    """The loop could be kept as a loop, but not from this trip on or not with a traced count."""


@dataclass
class _Pass:
    """One tracing of the body."""

    params: list[Var]
    leaves: list[Any]  # what the body got for the slots of the templates
    prefixes: dict[Place, tuple[Any, ...]]  # what it got in each growing list
    made: list[Any] = field(default_factory=list)  # the objects that it got
    joined: list[Any] = field(default_factory=list)  # those that its own joins made others of
    ending: Ending = UNCHANGED
    appended: dict[Place, tuple[Any, ...]] = field(default_factory=dict)


def _body(last: _Pass, results: Sequence[Value], buffers: Sequence[Var], first: int) -> Block:
    """The block of a pass. Its results from `first` on, one for each buffer, go into this trip's row."""
    trace, scope, stop = current(), last.ending.scope, first + len(buffers)
    with trace.inside(scope):
        filled = [
            trace.write(buffer, Window.row(buffer.type.shape), row, last.params[0])
            for buffer, row in zip(buffers, results[first:stop])
        ]
    return Block((*last.params, *buffers), tuple(scope.stmts), (*results[:first], *results[stop:], *filled))


class Rolling:
    """`trip(index)` for each index below `count`, for as long as it falls through.

    With `may_peel`, NotYet is raised for what peeling a trip, or specialising on the count, would mend.
    """

    def __init__(
        self, count: Value, trip: Callable[[Traced], Exit], roots: Sequence[Any], site: Location
    ) -> None:
        self.count, self.trip, self.site = count, trip, site
        self.tail = _LONG_TAIL if CarryTail(site) in current().decisions else _TAIL
        for holder, _ in Snapshot(roots).holders.values() if self.tail > _TAIL else ():
            if has_markers(holder) and Gap not in map(type, holder) and length(holder) <= self.tail:
                write_out(holder)
        self.before = Snapshot(roots)
        self.joiner = Joiner(site, self.before)
        self.flow: Template = Static(FALL)
        self.templates: dict[Place, Template] = {}
        self.tails: dict[Place, int] = {}  # the lists that grow; their templates are for this many last items
        self.cells: dict[Cell, None] = {}
        self.stale: dict[Cell, Stale] = {}
        self.aliasing = Aliasing()
        self.varying: set[int] = set()  # the carries that are not fixed: see Note [Fixed values]
        self.growth: dict[Place, Any] = {}  # how many items a trip appends; None if that is not known

    def run(self, may_peel: bool, fixed: Sequence[Any] = (), go: Any = True) -> Exit:
        """`fixed` are lists that the body must not change, and `go` is whether there is a first trip."""
        self.start = FALL._replace(falls=go)
        self.flow = Static(self.start)
        watched, answers, is_counted = len(session().watched), [], isinstance(self.count, Const)
        for _ in range(_MAX_PASSES + self.tail):
            del session().watched[watched:]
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
            if not grew:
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
        return found

    def _refusal(self, message: str) -> Exception:
        hint = "keep what changes in numbers and arrays of fixed shape, or use gf.Tape"
        return control_refusal(message, hint, self.site)

    def _forms(self) -> list[Leaf]:
        return [form for template in (self.flow, *self.templates.values()) for form in slots(template)]

    def _value(self, place: Place, ending: Ending) -> Any:
        value = self.before.value(place, ending)
        return value[len(value) - self.tails[place] :] if place in self.tails else value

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

    def _gap(self) -> Gap:
        session().has_rows = True
        is_cut_short = any(len(self.before.value(place)) > self.tails[place] for place in self.tails)
        remedies = [FixCount(self.site), *[CarryTail(self.site)] * is_cut_short]
        remedy = next((x for x in remedies if x not in current().decisions), Unroll(self.site))
        return Gap(f"the length of a list depends on the trips of the loop at {self.site}", remedy)

    def _earlier(self, place: Place, index: Any) -> Gap:
        """What stands for all but the tail of a growing list."""
        gap, items = self._gap(), self.before.value(place)
        if self.growth[place] and not any(type(item) is Gap and item.count is None for item in items):
            gap.count = index * self.growth[place] + (live_length(items) - self.tails[place])
        return gap

    def _pass(self) -> _Pass:
        trace, forms, watched = current(), self._forms(), len(session().watched)
        params = [Var(INDEX), *(Var(carry.type) for carry in forms), *(Var(cell.type) for cell in self.cells)]
        trace.bounds[params[0]] = index_interval(trace.bounds_of(self.count))
        if trace.is_fixed(self.count):
            trace.fixed.update(param for k, param in enumerate(params, -1) if k not in self.varying)
        with trace.inside(Scope(site=self.site)) as scope:
            try:
                this = _Pass(params, [wrap(param, form.kind) for param, form in zip(params[1:], forms)], {})
                index = wrap(params[0], Kind.PYTHON)
                self.aliasing.impose(this.leaves, self.site)
                _, values, this.made = self._install(this.leaves, params[1 + len(forms) :])
                for place, value in values.items():
                    if place in self.tails:
                        tail = value if type(value) is tuple else [value] * self.tails[place]
                        value = this.prefixes[place] = (self._earlier(place, index), *tail)
                    put(self.before.holder(place), place.key, value)
                # Each trip may have got these objects from elsewhere.
                self.joiner.watch(this.made, [this.made], this.made)
                doubt(this.leaves, self.site)
                stop = len(session().watched)
                flow = self.trip(index)
                this.joined = [x for x, *_ in session().watched[stop:]]
                require_unhandled()
                require_unwatched(watched, stop, retry=False)
            except BaseException as error:
                current().unwinding = self.site, error
                self.before.rewind(scope, strict=False)
                raise
            this.ending = self.before.rewind(scope, flow)
        return this

    def _carried(self) -> tuple[Any, ...]:
        """A copy of all that decides what the carries are."""
        templates = self.flow, dict(self.templates), dict(self.tails), dict(self.growth)
        return *templates, len(self.cells), len(self.stale)

    def _absorb(self, last: _Pass) -> bool:
        """Widen the carries to cover what a pass did. True if the body has to be traced again."""
        ending, joiner = last.ending, self.joiner
        known = self._carried()
        joiner.name = "the result"
        self.flow = joiner.widen(self.flow, ending.result, ending)
        for place in dict.fromkeys([*self.templates, *ending.places]):
            if type(self.before.holder(place)) is list:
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
        widened = known != self._carried()
        if widened:
            self.aliasing = Aliasing(self._apart(UNCHANGED)[0])
            self.varying = self._varying(UNCHANGED)
        varying, self.varying = self.varying, self.varying | self._varying(ending)
        is_misjudged = varying != self.varying and current().is_fixed(self.count)
        return self.aliasing.add(self._apart(ending)[0]) or widened or is_misjudged

    def _varying(self, ending: Ending) -> set[int]:
        def is_fixed(x: Any) -> bool:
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
            added = last.appended[place] = new[len(old) :]
            count = None if any(type(item) is Gap for item in added) else length(added)
            self.growth[place] = count if self.growth.get(place, count) == count else None
            plain = [type(item) not in (Rows, Gap) for item in reversed(old[-self.tail :])]
            self.tails.setdefault(place, [*plain, False].index(False))
        elif place in self.tails:
            del self.tails[place]
            self.templates[place] = Conflict.of(Clash(self._gap().reason, Unroll(self.site)))

    def _emit(self, last: _Pass) -> Exit:
        """Its carries are the templates' slots, the cells, a buffer for each appended leaf, and the masks."""
        trace, forms, ending = current(), self._forms(), last.ending
        stoppable = isinstance(self.flow, Parts) and isinstance(self.flow.children[0], Leaf)
        trips = self._trips(last, stoppable) if last.appended else 0
        self._require_small_ints(last)
        counted = {place: items for place, items in last.appended.items() if trips and self.growth[place]}
        optionals = self._optionals(last, counted)
        counted |= {place: items for place, (items, _) in optionals.items()}
        trips = int(self.count.data) if optionals and isinstance(self.count, Const) else trips
        rows = {place: self._row_template(items, ending) for place, items in counted.items()}
        items: list[Any] = []
        listed: list[Any] = []
        for place, template in rows.items():
            take_apart(template, counted[place], ending, items, listed)
        item_forms = [form for template in rows.values() for form in slots(template)]
        (firsts, first_objects), (ends, end_objects) = self._apart(UNCHANGED), self._apart(ending)
        items += [flag for _, flag in optionals.values()]
        item_forms += [Leaf(Kind.PYTHON, FLAG)] * len(optionals)
        self._require_kept(items, ends, last)
        trace.at = self.site
        results = read_at(ending, ends + items, forms + item_forms, list(self.cells))
        buffers = [Var(Type(form.type.dtype, (trips, *form.type.shape))) for form in item_forms]
        body = _body(last, results, buffers, len(forms))
        carries = values_of(firsts, forms) + [cell.value for cell in self.cells]
        carries += [Const(buffer.type, 0) for buffer in buffers]
        outputs = trace.emit(Loop(stoppable), self.count, *carries, regions=[body])[1:]
        if trace.is_fixed(self.count):
            ends_fixed = [k not in self.varying for k in range(len(carries) - len(buffers))]
            ends_fixed += map(trace.is_fixed, results[len(forms) : len(forms) + len(buffers)])
            trace.fixed.update(compress(outputs, ends_fixed))

        runs = self.start.falls is True and trace.bounds_of(self.count)[0] > 0
        leaves = [
            wrap(result if runs and isinstance(result, Const) else output, form.kind)
            for form, output, result in zip(forms, outputs, body.results)
        ]
        stacks = [wrap(output, Kind.ARRAY) for output in outputs[len(outputs) - len(buffers) :]]
        flow, values, made = self._install(leaves, outputs[len(forms) :])
        masks: dict[Place, Any] = {}
        for k, place in enumerate(optionals, len(carries) - len(optionals)):
            part = Block(body.params[: k + 2], body.stmts, body.results[: k + 1])
            known = last_carry(Const(INDEX, trips), carries[: k + 1], part, stoppable)
            masks[place] = wrap(outputs[k], Kind.ARRAY) if known is None else known
        owners = [place for place, template in rows.items() for _ in slots(template)]
        stacks = [
            stack[np.flatnonzero(masks[place])] if type(masks.get(place)) is np.ndarray else stack
            for place, stack in zip(owners, stacks)
        ]
        self._entangle(leaves, stacks, [ends + items] + [firsts] * (not runs), last)
        for place, value in values.items():
            if place in self.tails:
                ours = [stack for owner, stack in zip(owners, stacks) if owner == place]
                value = self._grown(place, value, rows.get(place), ours, trips, masks.get(place))
            put(self.before.holder(place), place.key, value)
        are_kept = not runs or not set(map(id, last.made)).isdisjoint(map(id, [*last.joined, *listed]))
        self.joiner.watch(
            made, [end_objects] + [first_objects] * are_kept, [*listed, *last.made, *last.joined]
        )
        doubt(leaves, self.site)
        return flow

    def _require_small_ints(self, last: _Pass) -> None:
        """Unrolled, a loop over constants computes with Python's own ints, which do not overflow."""
        is_short = isinstance(self.count, Const) and self.count.data <= _MOST_TRIED
        if not (is_short and may_overflow(last.ending.scope.stmts)):
            return
        if will_overflow(self.count, *self._of_slots(last)):
            raise self._refusal("this loop computes a Python int of more than 64 bits")

    def _optionals(self, last: _Pass, counted: dict[Place, Any]) -> dict[Place, tuple[Any, Any]]:
        """See Note [Sparse lists]. The rows are kept only once a use of the list has asked for them."""
        is_bounded = isinstance(self.count, Const) and 0 < self.count.data <= _MOST_OPTIONAL
        if not is_bounded or FixCount(self.site) not in current().decisions:
            return {}
        growing = [place for place in last.appended if place in self.tails and place not in counted]
        whole = [place for place in growing if Gap not in map(type, self.before.value(place))]
        return {place: pair for place in whole if (pair := optional(last.appended[place]))}

    def _grown(
        self, place: Place, tail: Any, template: Template | None, stacks: list[Any], trips: int, mask: Any
    ) -> Any:
        """What a growing list holds after the loop."""
        old, gap, tail = self.before.value(place), self._gap(), tail if type(tail) is tuple else ()
        if template is None:
            return gap, *tail
        if not isinstance(mask, Traced):
            trips = trips if mask is None else int(mask.sum())
            return (*old, Rows((template, trips, self.site), stacks)) if trips else old
        candidates = [*old, Rows((template, trips, self.site), stacks)]
        each = np.repeat(mask, length(candidates[-1:]) // trips)
        gap.whole = Sparse(tail, candidates, np.concatenate([np.ones(length(old), bool), each]))
        return gap, *tail

    def _of_slots(self, last: _Pass) -> tuple[list[Value], Block]:
        """The first carries and the body of the loop without its cells, to find out what it will do."""
        forms, ending = self._forms(), last.ending
        results = read_at(ending, self._apart(ending)[0], forms, [])
        body = Block(tuple(last.params[: 1 + len(forms)]), tuple(ending.scope.stmts), tuple(results))
        return values_of(self._apart(UNCHANGED)[0], forms), body

    def _trips(self, last: _Pass, stoppable: bool) -> int:
        """How many trips the loop makes, or 0 if that cannot be known."""
        if not stoppable:
            return int(self.count.data) if isinstance(self.count, Const) else 0
        floats = FixCount(self.site) in current().decisions
        trips = count_trips(self.count, *self._of_slots(last), floats)
        self.count = Const(INDEX, trips) if trips else self.count
        return trips

    def _row_template(self, items: tuple[Any, ...], ending: Ending) -> Template:
        self.joiner.name = "an item of a list"
        template = self.joiner.alone(items, ending, every_leaf=True)
        if isinstance(template, Conflict):
            raise self._refusal(template.clash.reason)
        if not all(map(self._is_shared, statics(template))):
            raise self._refusal("this loop appends objects that cannot be kept in arrays")
        return template

    def _is_shared(self, x: Any) -> bool:
        """Whether every trip would have appended this very object, or one that is no different."""
        return type(x) in ATOMS or id(x) in self.before.holders or x in session().outside

    def _require_kept(self, items: Sequence[Any], ends: Sequence[Any], last: _Pass) -> None:
        """A row is a copy of an appended array, which is right only if no later trip writes to the array."""
        given = [
            (x.cell.contents, p) for x, p in zip(last.leaves, last.params[1:]) if isinstance(x, TracedArray)
        ]
        written = [*self.cells, *self.stale]
        if any(isinstance(held, Var | Const) and held is not param for held, param in given):
            written += _cells_of([*ends, *last.leaves])
        if any(cell.may_share(other) for cell in _cells_of(items) for other in written):
            raise self._refusal("this loop writes to an array after appending it to a list")

    def _entangle(self, leaves: list[Any], stacks: list[Any], paths: list[list[Any]], last: _Pass) -> None:
        Aliasing(*paths).impose(leaves + stacks, self.site)
        given = _cells_of(last.leaves)
        for stack, item in zip(stacks, paths[0][len(leaves) :]):
            cells = [item.cell, *item.cell.twins] if isinstance(item, TracedArray) else []
            if any(cell.scope.open or cell in given for cell in cells):  # several rows may be one array
                stack.cell.entangle([stack.cell, *_cells_of(leaves)], self.site)


def _cells_of(leaves: Sequence[Any]) -> list[Cell]:
    return [x.cell for x in leaves if isinstance(x, TracedArray)]

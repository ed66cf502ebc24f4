"""`for` and `while`: when a loop is kept as a Loop, and when its trips are traced one by one.

A short loop is unrolled. A long one is kept if that is exact, perhaps after a trip or two in which its
variables take their final types. If not, it is unrolled where its count is known, and refused otherwise.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import GeneratorType
from typing import Any

from ....base.errors import ErrorCode, Location, TransformError
from ....ir.ops import ENDLESS, Read, Reshape, Write
from ...core.decisions import Keep, Restart, Stack, Unroll
from ...core.operands import value_of
from ...core.trace import control_refusal, current, here, refusal
from ...core.traced import Traced
from ..state.session import session
from ..state.snapshots import contents, differences
from .branches import FALL, Exit, Flag, Thunk, any_of, branch, negation, proceed
from .carries import MAX_UNROLLED, NotYet, Rolling
from .picking import SHORT, are_alike
from .raising import can_wait
from .rows import has_markers, walk
from .sequences import Indexed, indexed, plain

_SMALL = 300  # statements in all the trips of a short loop
_LARGE = 20_000  # statements after which the trips so far are taken to foretell the rest
_PEELED = 2
_LAYER = 32  # statements
_LAYER_BYTES = 1 << 19  # that they compute
_WORTH_RETRACING = 5000  # statements


def _ended(flow: Exit | None) -> Exit:
    """At the end of a trip, `continue` is the same as falling through."""
    if flow is None or (flow.breaks is False and flow.returns is False):
        return FALL
    return flow._replace(falls=any_of(flow.falls, flow.skips), skips=False)


def _finished(flow: Exit, otherwise: Thunk | None) -> Exit | None:
    """After the loop: its `else`, and then `break` is the same as falling through."""
    if flow.breaks is False:
        return proceed(flow, otherwise)
    broken = Exit(falls=negation(flow.returns), returns=flow.returns, value=flow.value)
    if otherwise is None:
        return broken
    return branch(flow.falls, otherwise, lambda: broken, (otherwise, flow.value))


def _left(flow: Exit, can_finish: bool) -> Exit:
    """The Exit of a Loop, in which `falls` means that it came to its own end."""
    if can_finish:
        return flow._replace(falls=negation(any_of(flow.breaks, flow.returns)))
    if flow.breaks is False and flow.returns is False:
        return FALL  # only an exception ends it
    return flow._replace(falls=False, **{"returns": True} if flow.breaks is False else {})


class _Attempts:
    """Tries to keep a loop, and remembers why it could not."""

    def __init__(self) -> None:
        self.site = here()
        self.error: Exception | None = None
        self.allowed = Unroll(self.site) not in current().decisions

    def make(self, flow: Exit, roll: Callable[[], Exit], roots: Sequence[Any]) -> Exit | None:
        trace, watched = current(), len(session().watched)
        failure, unwinding, emitted = trace.failure, current().unwinding, len(trace.stmts)
        stored = len(session().outside.stored)
        session().attempts += 1
        try:
            result = proceed(flow, roll, roots) or FALL
        except (RecursionError, MemoryError):
            raise
        except Exception as error:
            self.error = self.error if isinstance(error, NotYet) else error
            trace.failure, current().unwinding = failure, unwinding
            del trace.stmts[emitted:], session().watched[watched:], session().outside.stored[stored:]
            return None
        finally:
            session().attempts -= 1
        trace.rolled.add(self.site)
        return result

    def gave_up(self, trips: int, why: str) -> None:
        """For `.explain`."""
        if not self.allowed:
            unroll = Unroll(self.site)
            why = next((x for x in current().decisions if isinstance(x, Unroll) and x == unroll), unroll).why
        elif self.error:
            why = self.error.message if isinstance(self.error, TransformError) else repr(self.error)
        current().unrolled[self.site] = trips, why

    def too_long(self) -> Exception:
        why = f", since {self.error.message}" if isinstance(self.error, TransformError) else ""
        message = f"this loop would be unrolled more than {MAX_UNROLLED:,} times{why}"
        hint = "loop over a range or an array, and keep what changes in numbers and arrays of fixed shape"
        error = refusal(ErrorCode.LIMIT_EXCEEDED, message, hint, self.site)
        error.__cause__ = self.error
        return error


def _trip(body: Thunk, item: Any) -> Exit:
    return _ended(body(item))


def _roll(sequence: Indexed, start: int, body: Thunk, site: Location, may_peel: bool) -> Exit:
    trace, repaid = current(), session().repaid.get(site, 0)
    is_early = not trace.decisions and len(trace.definitions) < _WORTH_RETRACING
    if repaid and is_early and all(are_alike(items, repaid) for items in sequence.lists):
        trace.retry_with(Stack(site))  # so that a layer's first trip is kept too
    is_endless = sequence.count is ENDLESS
    count = value_of(sequence.count if is_endless or not start else sequence.count - start)

    def trip(index: Any) -> Exit:
        return _trip(body, sequence.at(index + start if start else index))

    flow = Rolling(count, trip, (body, sequence.lists), site).run(may_peel, sequence.lists)
    return _left(flow, not is_endless)


def _unless_it_raises(runs: Flag, roll: Callable[[], Exit], roots: Sequence[Any]) -> Exit:
    """A body that always raises is an error only if it runs."""
    unwinding = current().unwinding
    try:
        return roll()
    except Exception as error:
        if not can_wait(error):
            raise
        current().unwinding = unwinding
        return branch(runs, roll, None, roots) or FALL


def for_loop(iterable: Any, body: Thunk, otherwise: Thunk | None) -> Exit | None:
    sequence, attempts = indexed(iterable), _Attempts()
    current().at = attempts.site
    if sequence is not None and isinstance(sequence.count, Traced):
        return _finished(_traced_loop(sequence, body, attempts), otherwise)
    return _finished(_fixed_loop(iterable, sequence, body, attempts), otherwise)


def _traced_loop(sequence: Indexed, body: Thunk, attempts: _Attempts) -> Exit:
    """The count is specialised on only if the loop cannot do without."""
    roll = partial(_roll, sequence, 0, body, attempts.site)

    def first_try() -> Exit:
        try:
            return roll(may_peel=True)
        except Restart:
            if Unroll(attempts.site) not in current().decisions or session().is_spoilt:
                raise
            current().decisions.remove(Unroll(attempts.site))  # with a fixed count, peeling may do instead
            raise NotYet from None

    if attempts.allowed and (flow := attempts.make(FALL, first_try, ())) is not None:
        return flow
    count = sequence.count.known(floats=True)
    if count is None:
        return _unless_it_raises(sequence.count > 0, partial(roll, may_peel=False), [body])
    fixed = Indexed(count, sequence.at, lambda: map(sequence.at, range(count)), sequence.lists)
    return _fixed_loop(fixed, fixed, body, attempts)


def _iterator(iterable: Any) -> Iterator[Any]:
    if has_markers(iterable):
        return itertools.chain(walk(iterable))  # so that it is not taken for a generator of the user's
    items: Iterator[Any] = iter(session().hooks.iterate(plain(iterable)))
    return items


def _bytes_computed(count: int) -> int:
    """For the last so many values."""
    made = itertools.islice(reversed(current().definitions.items()), count)
    types = (x.type for x, stmt in made if not isinstance(stmt.op, Read | Reshape | Write))
    return sum(type.size * type.dtype.itemsize for type in types if type.is_static and not type.is_growing)


def _fixed_loop(iterable: Any, sequence: Indexed | None, body: Thunk, attempts: _Attempts) -> Exit:
    trace, flow, items = current(), FALL, None
    emitted, count = len(trace.definitions), 0 if sequence is None else sequence.count
    is_kept = not trace.decisions.isdisjoint([Keep(attempts.site), Stack(attempts.site)])
    earlier = len(large := session().large)
    listed = [(x, contents(x)) for x in (sequence.lists if sequence else ())]
    for trips in itertools.count():
        if trips <= _PEELED and any(differences(x, old, contents(x)) for x, old in listed):
            attempts.allowed, count = False, 0  # a peeled trip has changed the list, and so the count
        if sequence is not None and trips <= _PEELED and (attempts.allowed or count > MAX_UNROLLED):
            made = len(trace.definitions) - emitted
            is_large = (count - trips) * made > _SMALL * max(trips, 1)
            computed = _bytes_computed(made) if trips == 1 and made >= _LAYER else 0
            if is_layer := computed >= _LAYER_BYTES:
                session().repaid[attempts.site] = computed / 8
            if count - trips > 1 and (
                count > SHORT or is_large or is_layer or is_kept or attempts.site in large
            ):
                roll = partial(_roll, sequence, trips, body, attempts.site, trips < _PEELED)
                if (rolled := attempts.make(flow, roll, [body])) is not None:
                    large += [attempts.site] * (is_large and count <= SHORT)
                    if trips and count <= SHORT and len(large) > earlier + 1:
                        trace.retry_with(*map(Keep, large[earlier:]))
                    return rolled
        if trips > MAX_UNROLLED or (trips > _PEELED and MAX_UNROLLED < count != ENDLESS):
            raise attempts.too_long()
        if items is None:
            items = _iterator(iterable)
        may_be_shared = sequence is None and (type(items) is GeneratorType or items is iterable)
        if may_be_shared and flow.falls is not True:
            message = "how far this iterator is advanced depends on traced values"
            raise control_refusal(message, "make a list of its items first")
        if (so_far := len(trace.definitions) - emitted) > _LARGE and trips > 1:
            trace.require_room(so_far * operator.length_hint(items) // trips)
        item = next(items, attempts)
        if item is attempts:
            break
        flow = proceed(flow, partial(_trip, body, item), (body, item)) or FALL
        if flow.falls is False:
            break
    if trips > SHORT and len(trace.definitions) > emitted:
        unlike = f"the items of this {type(iterable).__name__} cannot be picked by a traced index"
        attempts.gave_up(trips, unlike if sequence is None else "its variables keep changing their types")
    return flow


def while_loop(test: Callable[[], Flag], body: Thunk, otherwise: Thunk | None) -> Exit | None:
    trace, attempts, roots = current(), _Attempts(), (test, body)

    def roll(go: Flag, may_peel: bool = False) -> Exit:
        can_finish = go is not True

        def tested() -> Exit:
            nonlocal can_finish
            flag = test()
            can_finish |= flag is not True
            return Exit(falls=flag)

        def trip(index: Traced) -> Exit:
            return proceed(_ended(body()), tested, roots) or FALL

        flow = Rolling(value_of(ENDLESS), trip, roots, attempts.site).run(may_peel, go=go)
        return _left(flow, can_finish)

    def from_here(go: Flag) -> Exit:
        return _unless_it_raises(go, lambda: roll(go), roots) if go is not False else FALL

    emitted, tries = len(trace.definitions), _PEELED * attempts.allowed
    for trips in range(MAX_UNROLLED):
        go = test()
        if go is not True and go is not False and not attempts.allowed:
            go = go if (known := go.known(floats=True)) is None else known
        if go is not True:
            if trips > SHORT and len(trace.definitions) > emitted:
                attempts.gave_up(trips, "its variables keep changing their types")
            return _finished(from_here(go), otherwise)
        if trips and tries and (len(trace.definitions) > emitted or trips > MAX_UNROLLED // 20):
            tries -= 1
            if (rolled := attempts.make(FALL, partial(roll, True, tries > 0), roots)) is not None:
                return _finished(rolled, otherwise)
        flow = _ended(body())
        if flow.falls is not True:
            return _finished(proceed(flow, lambda: from_here(test()), roots) or FALL, otherwise)
    raise attempts.too_long()

"""What a call of a transformed function does about outside state, where it begins and where it ends."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ....base.errors import ErrorCode, Location, TransformError
from ....base.forms import Binding, Contents, Guard, Kind, Members, Part
from ....base.guards import is_item_of
from ....base.types import FLAG, Array, is_static
from ....ir.complex.ops import unpaired
from ....ir.ops import Callback, Check
from ....ir.program import Block, Const, Value
from ...core import trees
from ...core.decisions import How, Regroup
from ...core.ports import class_of
from ...core.storage import Stale
from ...core.trace import Scope, current, here, refusal
from ...core.traced import Traced, TracedArray, wrap
from ...policy.objects import ATOMS, is_record
from ..control.raising import can_wait, has_written, is_of_the_path, is_write, raise_where
from ..state.access import load, settled
from ..state.generators import handles
from ..state.identity import real_of, source_of
from ..state.inputs import TABLES, entries, is_value, place_of, with_children
from ..state.markers import Shared
from ..state.outside import side_effect
from ..state.session import session
from ..state.snapshots import reachable
from ..state.templates import Rows
from .places import fetch, varies
from .values import HINT

_NO_ENTRIES = ("__class__", "__dict__", "default_factory")


def is_passed(x: Any) -> bool:
    """Whether an inner transform gets this container itself, and not a copy."""
    outside = session().outside
    if id(x) in outside.tables:
        return outside.treats(How.PASSED, outside.tables[id(x)].real)
    return type(x) is Shared or (outside.has_decisions and outside.treats(How.PASSED, real_of(x)))


def as_seen(x: Any, depth: int = 0) -> Any:
    """A tree as the function sees it, for code that takes it apart without the hooks."""
    outside = session().outside
    if type(x) in ATOMS or not outside.has_decisions or depth > trees.MAX_DEPTH:
        return x
    if x in outside and not is_record(x) and (id(x) in outside.varied or outside.holds_varying(x)):
        x = load(x)
    if is_passed(x) or not (type(x) in (tuple, list, dict) or is_value(x) or hasattr(type(x), "_fields")):
        return x
    old = parts = entries(x)
    if x in outside and is_value(x):
        own = outside.bind(x, "__dict__", False)
        parts = {name: fetch(own, name) if varies(own, name) else own[name] for name in own}
    new = [as_seen(part, depth + 1) for part in parts.values()]
    if all(map(operator.is_, old.values(), new)):
        return x
    for name, y in zip(old, new) if x in outside else ():
        if y is old[name]:
            outside.read(outside.bind(x, name, is_item_of(x)))
    made = with_children(x, new)
    outside.originals[id(made)] = made, x
    return made


def note_arguments(
    originals: Sequence[Any], copies: Sequence[Any], varied: dict[Any, Any], is_root: bool
) -> None:
    """Pair each container of a call's arguments with its copy. `varied` has the parameters, by cell."""
    state = session()
    state.parameters |= varied if is_root else {}

    def pair(original: Any, copy: Any, *way: Any) -> bool:
        """True if it holds a parameter."""
        if copy is not original and original is not None and class_of(copy) in TABLES:
            state.outside.originals[id(copy)] = copy, original
            if is_root:
                state.outside.stand_for(copy, original, way)
                return False
            state.table_copies.append((original, current().scope))
            if any(isinstance(x, Traced) and x.cell in varied for x in reachable([copy])):
                state.differentiated.add(id(copy))
            return id(copy) in state.differentiated
        if copy is original or type(copy) is not type(original) or not trees.is_node(type(copy)):
            return isinstance(copy, Traced) and copy.cell in varied
        if type(copy) in trees.REGISTERED:
            if tables := [x for x in trees.nodes(original) if class_of(x) in TABLES]:
                state.outside.enclosing += [way] * is_root
                state.table_copies += [(x, current().scope) for x in tables] * (not is_root)
            return any(x.cell in varied for x in trees.children(copy) if isinstance(x, Traced))
        theirs = entries(original)
        found = [pair(theirs.get(key), part, *way, key) for key, part in entries(copy).items()]
        state.outside.originals[id(copy)] = copy, original
        if is_root:
            state.arguments.add(id(copy))
            state.outside.ways[id(copy)] = way
        else:
            state.differentiated.update([id(copy)] * any(found))
            state.outside.lent.setdefault(id(source_of(copy)), []).append((copy, current().scope))
        return any(found)

    for position, (original, copy) in enumerate(zip(originals, copies)):
        pair(original, copy, position)


@contextmanager
def tables_as_given() -> Iterator[None]:
    """Without the changes that effects have repeated on the caller's."""
    now = [(table, dict(vars(table.twin))) for table in session().outside.tables.values()]
    for table, _ in now:
        vars(table.twin).update(table.on_entry)
    try:
        yield
    finally:
        for table, held in now:
            vars(table.twin).update(held)


class Stored:
    """The values of an inner call that outside state holds. They outlive it, as further results."""

    def __init__(self, scope: Scope, outputs: Sequence[Any], is_inlined: bool) -> None:
        self._outputs = {k: x for k, x in enumerate(outputs) if is_inlined and is_stored(x)}
        found = list(reachable([*session().outside.roots, *self._outputs.values()] * is_inlined))
        found += [part for x in found if type(x) is Rows for part in (x.count, *x.columns)]
        found += handles() if is_inlined else []
        self._values = [x for x in found if isinstance(x, Traced) and x.scope is scope and _can_leave(x)]
        self.cells = list(
            {x.cell: None for x in self._values if x.cell.scope is scope and x.cell.source is None}
        )

    def revived(self, results: Sequence[Value], outputs: list[Any]) -> list[Any]:
        """Make them values of the scope that the call stands in. A stored array stays itself as an output."""
        trace = current()
        for cell, value in zip(self.cells, results, strict=True):
            value = wrap(unpaired(trace, value, cell.type), Kind.ARRAY).read()
            cell.contents, cell.type, cell.scope = value, value.type, trace.scope
        for x in self._values:
            x.scope = trace.scope
            if x.cell.source is not None and not x.cell.scope.open:
                source = settled(x.cell.source)
                x.cell, x.path = source.cell, (*source.path, *x.path)
        for k, x in {id(x): (k, x) for k, x in reversed(self._outputs.items()) if x.scope.open}.values():
            outputs[k] = x
        return outputs


def is_stored(x: Any) -> bool:
    """Whether this is the whole of an array that the call has made and stored."""
    is_whole = type(x) is TracedArray and not x.path and x.cell.home is not None
    return is_whole and not (x.cell.outside or x.cell.given)


def _can_leave(x: Traced) -> bool:
    is_fixed = all(is_static(step.shape) and not getattr(step, "indices", ()) for step in x.path)
    return is_fixed and not (x.cell.type.is_growing or isinstance(x.cell.contents, Stale))


def defer(error: Exception, at: Location) -> None:
    """An error that every call raises must still come after the effects that are before it."""
    outside = session().outside
    if outside.is_outdated or (outside.fall_backs() and not is_of_the_path(error)):
        raise error
    if current().unwinding or not can_wait(error):
        message = f"the writes that come before this error cannot be kept: {error!r}"
        raise refusal(ErrorCode.SIDE_EFFECT, message, HINT, at) from error
    raise_where(Const(FLAG, True), error)


def require_unread(guards: Sequence[Guard]) -> None:
    """A guard on what the function changes means that some code has read the object as it was on entry."""
    state, outside = session(), session().outside
    for number in state.arguments if outside.changed else ():
        if id(original := outside.originals[number][1]) in outside.changed:
            raise Regroup(original)
    for taken in outside.taken.values() if outside.changed else ():
        for node in taken.nodes:
            if id(node) in outside.changed:
                outside.treat(How.SHARED, node)
    if outside.is_outdated:
        return
    patched = {id(cell.home.shelf.seen): at for cell, at in outside.patched.items()}
    changed, written = outside.changed, {number for number, _ in outside.variables}
    for guard in guards:
        if isinstance(guard, Contents) and id(guard.array) in patched:
            raise _read_unseen(guard.array, patched[id(guard.array)])
        if isinstance(guard, Members) and id(guard.container) in changed:
            raise _read_unseen(*changed[id(guard.container)])
        if changed and isinstance(guard, Binding) and guard.key not in _NO_ENTRIES:
            owner, key = place_of(guard)
            if id(owner) in outside.scrambled or (id(owner), key) in outside.variables:
                raise _read_unseen(*changed[id(owner)])
    for number, key in outside.variables:  # such code was free to list the names, so it would miss a new one
        if number in outside.asked and key not in changed[number][0]:
            raise _read_unseen(*changed[number])
    for number, key in outside.taken:  # an object's dict may be used as a container too
        if number in (written if key is Part.WHOLE else outside.scrambled):
            raise _read_unseen(*changed[number])


def _read_unseen(x: Any, at: Location) -> TransformError:
    current().retry_without(*session().exposing)
    return side_effect(f"a {type(x).__name__} that is also read by code that tracing cannot follow,", at)


def constants(guards: Sequence[Guard]) -> list[Array]:
    """The arrays that the program has its own copies of."""
    held = [x for state, _ in session().outside.sealed.values() for x in state.memory]
    return [
        *(guard.array for guard in guards if isinstance(guard, Contents)),
        *(np.asarray(memoryview(x)) if not isinstance(x, np.ndarray) else x for x in held),
    ]


class Cleanup:
    """Around a `try` with a `finally`, or a `with`. An error at run time would skip the writes at its end."""

    def __enter__(self) -> Cleanup:
        self._stmts, self._at = current().stmts, here()
        self._start = self._end = len(self._stmts)
        return self

    def begin(self) -> None:
        self._end = len(self._stmts)

    def __exit__(self, cls: Any, error: Any, traceback: Any) -> None:
        if isinstance(error, TransformError) or (error and not isinstance(error, Exception)):
            return
        if not has_written(Scope(self._stmts[self._end :])):
            return
        for stmt in Block((), tuple(self._stmts[self._start : self._end]), ()).walk():
            if isinstance(stmt.op, Check | Callback) and not is_write(stmt):
                message = f"an error at {stmt.at} would skip the writes with which this block ends"
                raise refusal(
                    ErrorCode.SIDE_EFFECT, message, "make them outside the transformed function", self._at
                )

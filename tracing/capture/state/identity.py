"""Whether two objects are one.

Note [Identity]
Tracing makes objects that the plain function does not. Where paths join, and for an item that a kept loop
appended or that a traced position picks, a new object stands for one of several. Such an object is doubtful:
it serves for its value, but to ask for its identity unrolls the loop or decides the branch, or is refused.

The arrays and containers among the arguments are copies, and one program serves `f(a, a)` and `f(a, b)`. So
it is refused to ask whether a copy is some object that the caller could have passed in its place. The items
of one container count as distinct, which keeps `for a in bodies: for b in bodies: if a is not b` working;
each call checks that they are. Where they are leaves and are not, and for floats, as in `hi is np.inf`, the
answer is that for the caller's objects, and selects the specialisation.

A *double* takes an object's place in a second trace of a call, and must be taken for it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ....base.errors import ErrorCode, Location, TransformError
from ....base.frozen import is_label_array
from ....base.guards import members
from ....base.types import BOOL
from ...core import trees
from ...core.assumptions import assumed
from ...core.decisions import Regroup
from ...core.operands import extents_of, fits, value_of
from ...core.trace import Raises, control_refusal, current, here, refusal
from ...core.traced import StandIn, Traced, TracedArray
from ...policy.objects import ATOMS, CONTAINERS, compares_by_identity, is_record, memory_of
from .markers import Shared
from .outside import attributes
from .session import Copy, session
from .snapshots import reachable


class Doubles(NamedTuple):
    originals: dict[int, tuple[Any, Any]]  # by a double's id: it, and what it stands for
    keys: set[int]  # the ids of the originals whose doubles Python itself may have hashed or compared


_DOUBLES: ContextVar[tuple[Doubles, ...]] = ContextVar("doubles", default=())


@contextmanager
def doubling(doubles: Doubles) -> Iterator[None]:
    token = _DOUBLES.set((doubles, *_DOUBLES.get()))
    try:
        yield
    finally:
        _DOUBLES.reset(token)


def original(x: Any, as_key: bool = False) -> Any:
    """What x is a double of, or else x."""
    for doubles in _DOUBLES.get():
        if id(x) in doubles.originals:
            x = doubles.originals[id(x)][1]
            if as_key and compares_by_identity(x):
                doubles.keys.add(id(x))
    return x


def real_of(x: Any) -> Any:
    """The caller's container that x stands for, or else x. See Note [Shared containers]."""
    _, home = session().outside.homes.get(id(x), (x, None))
    return x.real if type(x) is Shared else home.shelf.seen if home and home.shelf.is_fixed else x


def source_of(x: Any) -> Any:
    """The container that x is a copy of, through every call that has made one."""
    originals = session().outside.originals
    while id(x) in originals:
        x = originals[id(x)][1]
    return real_of(x)


def address(x: Any) -> int:
    """`id(x)`. For a copy of an argument it is the original's, and the trace then serves only that object."""
    x, state, found = require_known(x, always=True), session(), assumed()
    if id(x) in found.origins:
        position = found.origins[id(x)][1]
        found.markers.append((position, found.leaves[position], True))
        return id(found.leaves[position])
    source = source_of(x)
    if any(state.outside.originals[number][1] is source for number in state.arguments):
        if not state.outside.may_write or isinstance(source, tuple):
            message, hint = "an argument is a copy while tracing, so its `id` is not known", "use a position"
            raise refusal(ErrorCode.UNSUPPORTED_OP, message, hint)
        raise Regroup(source)
    return id(source)


def note(function: Any, arguments: tuple[Any, ...]) -> None:
    """On entering a transformed function. The arrays that an inner transform passes on are no copies."""
    state, scope = session(), current().scope
    pending: list[tuple[Any, Any]] = [(x, None) for x in arguments]
    for node in (node for x in arguments for node in trees.nodes(x) if node not in state.outside):
        state.given[id(node)] = node
        pending += [(child, node) for child in trees.children(node)]
    for x, parent in pending:
        if type(x) is np.ndarray and is_label_array(x) and x not in state.outside:
            state.outside.memory.add(memory_of(x))  # a write through a view of this copy would be lost
            state.given[id(x)] = x
        if (isinstance(x, Traced) and x.scope is scope) or id(x) in state.given:
            state.copies.setdefault(id(x), Copy(x, parent, function))
    _note_origins(x for x, _ in pending if isinstance(x, Traced) and x.scope is scope)


def _note_origins(copies: Iterable[Traced]) -> None:
    """Which of the outermost call's leaves each stands for, if any. Those are the trace's first examples."""
    found, examples = assumed(), current().examples
    leaves = enumerate(zip(examples, found.leaves))
    positions = {param: k for k, (param, x) in leaves if examples[param][0] is x}
    for x in copies:
        param: Any = x.cell.contents
        source, axis = examples.get(param, (None, 0))
        position = found.origins[id(source)][1] if id(source) in found.origins else positions.get(param)
        if axis is None and position is not None:
            found.origins.setdefault(id(x), (x, position))


def doubt(objects: Iterable[Any], site: Location) -> None:
    """Mark what control flow at this site has made to stand for other objects."""
    for x in objects:
        if isinstance(x, Traced):
            x.picked_at = site
        elif type(x) not in ATOMS or isinstance(x, float | complex):  # a constant that was picked is plain
            session().doubtful[id(x)] = x, site


def _sites(*objects: Any) -> list[Location]:
    doubtful = session().doubtful
    found = [x.picked_at if isinstance(x, Traced) else doubtful.get(id(x), (x, None))[1] for x in objects]
    return [site for site in found if site]


def _refuse(sites: Collection[Location]) -> NoReturn:
    message = "whether these are one object depends on run-time values"
    hint = "compare positions instead, as `enumerate` and `np.argmax` give them"
    raise control_refusal(message, hint, without=sites)


def _refuse_where(condition: Any, code: ErrorCode, message: str, hint: str) -> None:
    """At run time."""
    current().check(value_of(condition), Raises(partial(TransformError, code, at=here(), hint=hint), message))


def _may_match(a: Any, b: Any) -> bool:
    return a.dtype == b.dtype and fits(a.extents, extents_of(b))


def same(a: Any, b: Any) -> bool:
    """`a is b`."""
    a, b = original(a), original(b)
    if a is b:
        return True
    if isinstance(a, bool) and isinstance(b, bool):
        return a == b
    for x, other in (a, b), (b, a):
        if type(x) is Traced and x.dtype == BOOL and not x.cell.given and isinstance(other, bool):
            message = "`is` tells a NumPy bool from a Python one, which this may be on some path"
            raise control_refusal(message, "test the value itself: `if ok`, or `if not ok`")
    if isinstance(a, TracedArray) and isinstance(b, TracedArray):
        if b.cell in a.cell.twins:
            _refuse(a.cell.sites | b.cell.sites)
        if a.cell is b.cell and a.extents == b.extents and (a.rests_on_layout or b.rests_on_layout):
            message = "whether these are one array depends on how an argument lies in memory"
            raise refusal(ErrorCode.UNSUPPORTED_OP, message, "ask before the call, and pass the answer")
        if _may_match(a, b) and (sites := _sites(*(x for x in (a, b) if x.path))):  # rows of a list
            _refuse(sites)
    elif _are_alike(a, b) and (sites := _sites(a, b)):
        _refuse(sites)
    if a.__class__ is b.__class__:
        _require_no_input(a, b)
    if Traced in (type(a), type(b)) and a.__class__ is b.__class__ is int:
        raise refusal(ErrorCode.UNSUPPORTED_OP, "`is` cannot compare traced ints", "use `==`")
    if (answer := _as_passed(a, b)) is not None:
        return answer
    _require_distinct(a, b)
    return False


def _require_no_input(*objects: Any) -> None:
    """Once the input is pinned, this can be answered. See Note [Inputs]."""
    outside = session().outside
    if any(id(x) in outside.copied and id(x) not in outside.homes for x in objects):
        message = "this needs the identity of an object from outside the call that keeps changing"
        raise refusal(ErrorCode.UNSUPPORTED_OP, message, "compare values, or pass a flag that says so")


def _as_passed(a: Any, b: Any) -> bool | None:
    """The answer for the caller's own objects, where the trace is specialised on it."""
    found, copies = assumed(), session().copies
    places = [found.origins[id(x)][1] for x in (a, b) if id(x) in found.origins]
    if not places or a.__class__ is not b.__class__:
        return None
    first = found.leaves[places[0]]
    if len(places) == 2:
        parent = copies[id(a)].parent
        are_items = parent is not None and parent is copies[id(b)].parent
        if type(first) in found.tied if are_items else type(first) is float:
            return found.pairs.setdefault((places[0], places[1]), first is found.leaves[places[1]])
    elif type(marker := b if id(a) in found.origins else a) is float:
        found.markers.append((places[0], marker, first is marker))
        return first is marker
    return None


def _are_alike(a: Any, b: Any) -> bool:
    """A joined number may have had another class on its path."""
    numbers = [x for x in (a, b) if type(x) is Traced or isinstance(x, int | float | complex | np.number)]
    return type(a) is type(b) or len(numbers) == 2


def _may_be_long(x: Any) -> bool:
    return isinstance(x, TracedArray) and (x.ir_type.size != 1 or not x.ir_type.is_static)


def same_item(a: Any, b: Any) -> bool:
    """`a is b`, where `==` decides otherwise. So it matters only for what may differ from itself."""
    if original(a) is original(b) or _may_be_long(a):
        return same(a, b)
    are_floats = all(isinstance(x, float | np.floating | TracedArray) and not _may_be_long(x) for x in (a, b))
    if are_floats and _sites(a, b) and all(isinstance(x, Traced) or x != x for x in (a, b)):
        message = (
            "whether these two NaNs are one object is not known, and a container would take that as equal"
        )
        are_nans = np.all((a != a) & (b != b))
        _refuse_where(are_nans, ErrorCode.CONTROL_FLOW, message, "test with math.isnan first")
    return False


def require_known(x: Any, always: bool = False) -> Any:
    """Before code that is not followed compares x or its parts. With `always`, it takes x's address."""
    if always and (sites := _sites(x)):
        _refuse(sites)
    if always:
        _require_no_input(x)
    for part in _compared(x, set()) if session().doubtful or _DOUBLES.get() else ():
        original(part, as_key=not always)
        if compares_by_identity(part) and (sites := _sites(part)):
            _refuse(sites)
    return original(real_of(x)) if always else x


def _compared(x: Any, seen: set[int]) -> Iterator[Any]:
    """x, and the parts that comparing or hashing it would look at."""
    if original(x) is not x:
        yield x
    if type(x) in ATOMS or isinstance(x, StandIn) or id(x) in seen or x in session().outside:
        return
    seen.add(id(x))
    yield x
    if isinstance(x, (*CONTAINERS, tuple, frozenset)):
        parts = members(x)
    else:
        parts = list(attributes(x).values()) if is_record(x) and not compares_by_identity(x) else []
    for part in parts:
        yield from _compared(part, seen)


def require_searchable(x: Any, items: Iterable[Any]) -> None:
    """Before x is looked up among keys by `==`, which for some classes is `is`."""
    if id(x) in session().given and compares_by_identity(x) and isinstance(items, (*CONTAINERS, frozenset)):
        for item in () if any(x is item for item in items) else items:
            _require_distinct(x, item)


def _require_distinct(a: Any, b: Any) -> None:
    """For two objects that differ here."""
    if a.__class__ is not b.__class__ or (type(a) is TracedArray and not _may_match(a, b)):
        return
    for x, other in (a, b), (b, a):
        if (copy := session().copies.get(id(x))) and _may_be_original(copy, other):
            message = "an argument is a copy while tracing, so whether these are one object is not known"
            hint = "pass a flag or a position that says so, and compare that"
            if a.__class__ is not float:
                raise refusal(ErrorCode.UNSUPPORTED_OP, message, hint)
            may_be_one = (a == b) | ((a != a) & (b != b))  # floats that differ are two objects
            _refuse_where(may_be_one, ErrorCode.UNSUPPORTED_OP, message, hint)
            return


def _may_be_original(copy: Copy, other: Any) -> bool:
    if twin := session().copies.get(id(other)):
        assumed().distinct.add(copy.value.__class__)
        return copy.parent is None or twin.parent is not copy.parent
    if type(other) in ATOMS:  # such as `np.inf` or `math.nan`, used as a marker
        return True
    is_outside = other.cell.outside if type(other) is TracedArray else other in session().outside
    return is_outside or any(x is other for x in reachable([copy.function]))

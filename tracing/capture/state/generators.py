"""Which of NumPy's random generators each one is that traced code holds.

Note [Generators]
A generator, a bit generator or a seed sequence is one of three things.

outside    It outlives the call, and is guarded by identity. Only the running program uses it.
constant   The call made it from constants. It is used while tracing, so its numbers are constants too. That
           is right only in the scope that made it; a use elsewhere starts the trace over, to make it late.
late       It was passed, is an input, or the running program makes it. Traced code holds a blank of the same
           class, and the program holds the handle: see Note [Draws].

Any other was made by code that is not followed, from who knows what, and is refused.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ....base.errors import ErrorCode, Location
from ....base.forms import Form, Kind, Leaf, Registered, Static
from ....base.types import INDEX
from ...core.decisions import DrawLate
from ...core.trace import Scope, here, refusal, thread
from ...core.traced import Traced
from ...core.trees import map_tips, tips
from . import identity
from .outside import random_draw
from .session import follow, session

BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
_UNCHANGING = ("entropy", "spawn_key", "pool_size")  # of a seed sequence
_HANDLE = Leaf(Kind.ARRAY, INDEX)


class Constant(NamedTuple):
    subject: Any
    scope: Scope
    sites: frozenset[Location]  # the lines that made it, and those whose state it may share
    repeating: int


class Late(NamedTuple):
    subject: Any
    handle: Traced


@cache
def _blank_sequence() -> type:
    def late(name: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: follow(getattr(np.random.SeedSequence, name), *args, **kwargs)

    methods = {name: late(name) for name in ("spawn", "generate_state")}  # C code must not get its numbers
    return type("SeedSequence", (np.random.SeedSequence,), methods | {"__module__": __name__})


@cache
def _classes() -> frozenset[type]:
    names = "Generator", "RandomState", "SeedSequence", *BIT_GENERATORS
    return frozenset([*(getattr(np.random, name) for name in names), _blank_sequence()])


def is_generator(x: Any) -> bool:
    """In the wide sense of Note [Generators]. A subclass could override what NumPy's methods call."""
    is_candidate = str(type(x).__module__).startswith(("numpy.random", __name__))
    return is_candidate and type(x) in _classes()


def classes_of(x: Any) -> tuple[type, ...]:
    """Its own, and its bit generator's."""
    if isinstance(x, np.random.SeedSequence):
        return (np.random.SeedSequence,)
    return (type(x),) if isinstance(x, np.random.BitGenerator) else (type(x), type(x._bit_generator))


def blank(classes: Sequence[type]) -> Any:
    return classes[0](blank(classes[1:]) if classes[1:] else 0)


def origin_of(x: Any) -> Constant | Late | None:
    """None for one from outside."""
    state = session()
    if id(x) not in state.generators and x not in state.outside and x is not global_generator():
        raise random_draw()
    return state.generators.get(id(x))


def global_generator() -> Any:
    return np.random.random.__self__  # type: ignore[attr-defined]


def is_constant_here(x: Any) -> bool:
    origin = session().generators.get(id(x))
    return type(origin) is Constant and origin.scope is session().scope


def note_constant(x: Any, sources: Iterable[Any]) -> None:
    state = session()
    sites = frozenset([here()]).union(*(state.generators[id(source)].sites for source in sources))
    state.generators.setdefault(id(x), Constant(x, state.scope, sites, state.repeating))


def make_late(origin: Constant) -> NoReturn:
    """Where a draw at run time would be refused, unrolling a loop may do instead."""
    state = session()
    if origin.repeating and state.scope is not origin.scope and state.scope.site:
        state.retry_without(state.scope.site)
    state.retry_with(*map(DrawLate, origin.sites))
    raise random_draw()


@contextmanager
def drawing_now() -> Iterator[None]:
    """Around a use of constants, which must not be taken for one by code that is not followed."""
    state = session()
    watched = [number for number in state.outside.generators if number in state.generators]
    state.outside.require_undrawn(watched)
    try:
        yield
    finally:
        for number in watched:
            state.outside.watch(state.outside.generators.pop(number)[0])


@contextmanager
def without_draws() -> Iterator[None]:
    """Around code that tracing does not run as often as the plain function would."""
    before = session().draws
    yield
    if session().draws != before:
        raise random_draw()


def require_outside(objects: Iterable[Any]) -> None:
    """Of what outlives the trace: Python code that is run later, or a constant result."""
    if any(id(x) in session().generators for x in objects):
        message = "a generator of this call would be kept as it is now, and used by every call"
        raise refusal(ErrorCode.SIDE_EFFECT, message, "draw the numbers first, and pass those in")


def is_readable(x: Any, name: str) -> bool:
    """Whether an attribute is now what it would be in the plain call."""
    origin = session().generators.get(id(x))
    return type(origin) is Constant or (origin is None and name in _UNCHANGING)


class _Address(ctypes.c_int64):
    """The memory of a handle, which keeps the object alive."""

    subject: Any


def handle_of(x: Any) -> Traced:
    """Of one that is not from outside."""
    origin = session().generators[id(x)]
    return origin.handle if type(origin) is Late else make_late(origin)


def handles() -> list[Traced]:
    """An inner call hands these on, since it may have returned or stored the generators that it made."""
    return [origin.handle for origin in session().generators.values() if type(origin) is Late]


def at_handle(handle: Any) -> Any:
    return ctypes.cast(int(handle), ctypes.py_object).value


def _take_apart(x: Any) -> tuple[Sequence[Any], tuple[type, ...]]:
    if thread.trace and is_own(x):
        return [handle_of(x)], classes_of(x)
    memory = _Address(id(x))
    memory.subject = x
    return [np.ndarray((), np.int64, memory)], classes_of(x)  # type: ignore[arg-type,unused-ignore]


def _put_together(classes: tuple[type, ...], parts: Sequence[Any]) -> Any:
    (handle,) = parts
    if not isinstance(handle, Traced):
        return at_handle(handle)
    x = blank([_blank_sequence()] if classes[0] is np.random.SeedSequence else classes)
    session().generators[id(x)] = Late(x, handle)
    identity.doubt([x], here())  # it may be any other generator
    return x


def with_handles(
    form: Form, leaves: list[Any], which: Callable[[Any], bool] = is_generator
) -> tuple[Form, list[Any]]:
    """A tree with a handle among its leaves for each generator, which was a static value."""
    if "numpy.random" not in sys.modules or not any(type(t) is Static and which(t.value) for t in tips(form)):
        return form, leaves
    rest, found = iter(leaves), []

    def change(tip: Leaf | Static) -> Form:
        if isinstance(tip, Leaf):
            found.append(next(rest))
        elif which(tip.value):
            parts, classes = _take_apart(tip.value)
            found.extend(parts)
            return Registered(classes[0], _take_apart, _put_together, classes, (_HANDLE,))
        return tip

    return map_tips(form, change), found


def as_input(x: Any, parameter: Callable[[Any, Leaf], Any]) -> tuple[Form, Any] | None:
    """The form of one at a place that varies, and its blank. See Note [Inputs]."""
    if not is_generator(x):
        return None
    form, (handle,) = with_handles(Static(x), [])
    return form, _put_together(classes_of(x), [parameter(handle, _HANDLE)])


def is_own(x: Any) -> bool:
    return id(x) in session().generators

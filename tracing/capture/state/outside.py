"""What a trace reads from outside the call, and the guards that will notice when it changes.

An object is from outside if it was reached from a global, a closure variable, a default or an argument.
Reaching it costs nothing, and reading a part of it adds a guard. For changes, see Note [Writes].
"""

from __future__ import annotations

import builtins
import contextlib
import gc
import os
import pickle
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import partial
from types import (
    BuiltinMethodType,
    FunctionType,
    MethodType,
    MethodWrapperType,
)
from typing import Any
from weakref import ref

import numpy as np

from ....base.errors import ErrorCode, Location, TransformError
from ....base.forms import Binding, Contents, Guard, Members, Missing, Static
from ....base.guards import holds, look_up, members
from ...core.shells import in_slots
from ...core.trace import here, refusal
from ...core.traced import StandIn
from ...policy.code import is_users, is_users_class
from ...policy.objects import (
    CONTAINERS,
    VIEWS,
    is_atom,
    is_iterator,
    is_random,
    is_record,
    is_sealed,
    is_terminal,
    memory_of,
    runs_python,
)
from ...policy.sealed import SealedState, as_guards, fingerprint, refill
from ..syntax.source import WRAPPER, globals_read

_STANDARD_BUILTINS = ("builtins", "io", "_io")


def random_draw(at: Location | None = None) -> TransformError:
    message = "this use of a random generator would be made once, while tracing, and not in every call"
    hint = "call a method of a NumPy generator yourself, use gf.random with a key, or pass the numbers in"
    return refusal(ErrorCode.SIDE_EFFECT, message, hint, at)


def side_effect(what: str, at: Location | None = None, hint: str = "") -> TransformError:
    hint = hint or "return the new value instead, and store it after the call"
    return refusal(ErrorCode.SIDE_EFFECT, f"this changes {what} from outside the call", hint, at)


def own_dict(x: Any) -> dict[str, Any] | None:
    """The dict of an instance or a class, found without running any code of the user's."""
    cls = type(x)
    if issubclass(cls, type):
        return gc.get_referents(vars(x))[0]  # type: ignore[no-any-return]  # a guard is quicker without the proxy
    written_in_c = next(base for base in cls.__mro__ if not is_users_class(base))
    try:
        found = written_in_c.__getattribute__(x, "__dict__")  # type: ignore[call-arg,arg-type,unused-ignore]
    except AttributeError:
        return None
    return found if isinstance(found, dict) else None


def attributes(x: Any) -> dict[str, Any]:
    """What an instance holds, in its dict and in its slots."""
    return dict(own_dict(x) or {}) | in_slots(x)


def defined_by(cls: type) -> dict[str, Any]:
    """A class's members without its lazy annotations, which close over the dict that Python caches in."""
    return {name: member for name, member in vars(cls).items() if not name.startswith("__annotate")}


def wrapped_by(x: Any) -> Iterable[Any]:
    """What an immutable wrapper hands on to whoever uses it."""
    if isinstance(x, tuple | frozenset):
        return x
    if type(x) in VIEWS or type(x) is slice or runs_python(x):
        return gc.get_referents(x)
    if isinstance(x, MethodType | BuiltinMethodType | MethodWrapperType):
        return x.__self__, getattr(x, "__func__", None)
    if type(x) is ref:
        return [x()]
    if isinstance(x, partial):
        return x.func, *x.args, x.keywords, *x.keywords.values()
    if isinstance(x, property | staticmethod | classmethod):
        return [getattr(x, name, None) for name in ("fget", "fset", "__func__")]
    if callable(x) and not isinstance(x, type) and not is_users(x) and not is_record(x):
        return [getattr(x, "__dict__", {}).get(name) for name in ("__wrapped__", "_function", "pyfunc")]
    return ()


class Probe:
    """The result of a call as an attribute, so that a guard can check it."""

    def __init__(self, function: Callable[[], Any], kept: Any = None) -> None:
        self.function, self.kept = function, kept  # a fingerprint names some objects by their addresses

    @property
    def value(self) -> Any:
        try:
            return self.function()
        except Exception:  # the new trace will raise it, if the call is still made
            return Missing.MISSING


class Outside:
    """The objects that one trace has reached from outside, and the guards for what it read of them."""

    def __init__(self) -> None:
        self.objects: dict[int, Any] = {}
        self.loose: set[int] = set()  # those among them that no guard holds to be the same in the next call
        self.guards: dict[Any, Guard] = {}
        self.probes: dict[Any, Guard] = {}  # the guards for state that a trace cannot have changed
        self.sealed: dict[int, tuple[SealedState, Location]] = {}  # each as it was, and where last used
        self.outsiders: set[Any] = set()  # the probes that found a class outside an abstract one
        self.asked: dict[Any, Callable[[], Any]] = {}  # probes whose answers count as the trace leaves them
        self.generators: dict[int, tuple[Any, bytes, Location]] = {}  # the random ones, and their states
        self.memory: set[int] = set()  # the owners of the bytes of all those arrays and sealed objects
        self.inner_codes: set[int] = set()  # of functions that code without source may define
        self.walked: dict[int, SealedState] = {}
        self.uses: Counter[int] = Counter()  # of each array and sealed object, by code that is not followed
        self.lately: set[Any] = set()  # the keys of the bindings that were read since this was cleared

    def __contains__(self, x: Any) -> bool:
        return id(x) in self.objects

    def reach(self, x: Any, loose: bool = False) -> None:
        if not is_atom(x) and id(x) not in self.objects and not isinstance(x, StandIn):
            self.objects[id(x)] = x
            self.loose.update([id(x)] * loose)
            for part in wrapped_by(x):
                self.reach(part, loose)
            if x is os.getenv:
                self.reach(os.environ)
                self.read(os.environ)
            elif type(x) is ContextVar:
                get = partial(x.get, Missing.MISSING)
                self.reach(found := get())
                self.guards[id(x)] = Binding(Probe(get), "value", False, Static(found))

    def bind(self, owner: Any, key: Any, item: bool) -> Any:
        """Guard one attribute or item, and give its value."""
        value = look_up(owner, key, item)
        if not isinstance(value, StandIn):
            self.guards.setdefault((id(owner), item, key), Binding(owner, key, item, Static(value)))
            self.lately.add((id(owner), item, key))
            self.reach(value, id(owner) in self.loose)
        return value

    def probe(self, key: Any, function: Callable[[], Any], expected: Any, kept: Any = None) -> None:
        """Guard what a function gives, by calling it again in each call."""
        self.probes.setdefault(key, Binding(Probe(function, kept), "value", False, Static(expected)))

    def read(self, x: Any) -> None:
        """Guard all that a container, an array or a sealed object from outside holds."""
        if id(x) in self.guards:
            return
        if x is os.environ:
            self.read(vars(x)["_data"])
        elif is_sealed(x) and not (is_iterator(x) or is_random(x)):
            self.seal(x)
        elif isinstance(x, np.ndarray):
            self.reach(x)
            self.memory.add(memory_of(x))
            self.guards[id(x)] = Contents.of(x)
            for item in x.flat if x.dtype == object else ():
                self.reach(item)
                self.read(item)
        elif type(x) in VIEWS:
            for part in wrapped_by(x):
                self.read(part)
        elif isinstance(x, (*CONTAINERS, tuple, frozenset)):
            parts = members(x)
            if isinstance(x, CONTAINERS):
                self.guards[id(x)] = Members(x, tuple(map(Static, parts)))
            for part in parts:
                if not is_atom(part) and not isinstance(part, StandIn):
                    self.reach(part, id(x) in self.loose)
                    self.read(part)

    def seal(self, x: Any) -> SealedState:
        """Guard a library's object whole."""
        if id(x) not in self.sealed:
            state = SealedState(None if is_terminal(x) else x, watching=True)
            self.memory.update(map(memory_of, state.memory))
            for part in state.references:
                self.reach(part)
        else:
            state = self.sealed[id(x)][0]
        self.sealed[id(x)] = state, here()
        return state

    def parts_of(self, x: Any) -> SealedState:
        """What a sealed object holds. It is remembered for as long as calls pass only numbers."""
        if id(x) not in self.walked:
            self.walked[id(x)] = SealedState(x, data=False)
        return self.walked[id(x)]

    def watch(self, generator: Any) -> int:
        """Note the state of a random generator that some code could draw from. A method stands for it."""
        generator = getattr(generator, "__self__", generator)
        known = self.generators.get(id(generator))
        state = known[1] if known else _random_state(generator)
        self.generators[id(generator)] = generator, state, here()
        return id(generator)

    def require_undrawn(self, numbers: Iterable[int]) -> None:
        for generator, state, at in map(self.generators.__getitem__, numbers):
            if _random_state(generator) != state:
                raise random_draw(at)

    def undo_draws(self) -> None:
        for generator, state, _ in self.generators.values():
            if _random_state(generator) != state:
                ours, saved = (getattr(x, "bit_generator", x) for x in (generator, pickle.loads(state)))
                ours.__setstate__(saved.__getstate__())

    def admit(self, function: FunctionType, bind: Callable[[Any, Any, bool], Any] | None = None) -> list[Any]:
        """Guard the names that a function takes from around it, and give their values."""
        code, bind = function.__code__, bind or self.bind
        values = [self._global(function, name, bind) for name in globals_read(code)]
        if function in self or not (code.co_qualname.startswith(WRAPPER) or id(code) in self.inner_codes):
            self.bind(function, "__code__", False)  # a notebook's autoreload replaces this, and the defaults
            for cell in function.__closure__ or ():
                self.objects[id(cell)] = cell
            if function.__defaults__:
                self.bind(function, "__defaults__", False)
            for name in function.__kwdefaults__ or ():
                self.bind(self.bind(function, "__kwdefaults__", False), name, True)
        for cell in filter(self.__contains__, function.__closure__ or ()):
            bind(cell, "cell_contents", False)
        values += [look_up(cell, "cell_contents", False) for cell in function.__closure__ or ()]
        return [*values, function.__defaults__, *(function.__kwdefaults__ or {}).values()]

    def _global(self, function: FunctionType, name: str, bind: Callable[[Any, Any, bool], Any]) -> Any:
        value = bind(function.__globals__, name, True)
        if value is not Missing.MISSING:
            return value
        value = getattr(builtins, name, None)
        is_standard = callable(value) and getattr(value, "__module__", None) in _STANDARD_BUILTINS
        return value if is_standard else self.bind(vars(builtins), name, True)

    def member(self, cls: type, name: str) -> Any:
        """What a class defines or inherits under a name. The user's classes are guarded, up to that one."""
        for base in cls.__mro__:
            is_guarded = is_users_class(base) and WRAPPER not in base.__qualname__
            if is_guarded and self.bind(own_dict(base), name, True) is Missing.MISSING:
                self.bind(base, "__mro__", False)
            if name in vars(base):
                return vars(base)[name]
        return Missing.MISSING

    def finish(self, at: Location) -> tuple[Guard, ...]:
        """All the guards. A sealed object counts with the caches that the trace has filled."""
        self.require_untouched(at)
        self.require_undrawn(self.generators)
        for key, question in self.asked.items():
            self.probe(key, question, question())
        for number, (state, _) in self.sealed.items():
            if guards := as_guards(state.subject):
                self.probes.update(((number, k), guard) for k, guard in enumerate(guards))
                continue
            now = SealedState(state.subject)
            self.probe(number, partial(fingerprint, state.subject), now.fingerprint, now.references)
        return *self.guards.values(), *self.probes.values()

    def require_untouched(self, at: Location | None = None) -> None:
        """When a trace ends or is given up."""
        try:
            self.require_kept(self.guards.values(), at)
            if not all(holds(self.probes[key]) for key in self.outsiders):  # joining cannot be undone
                raise side_effect("an abstract class", at)
        finally:
            self.require_intact(self.sealed)

    def require_kept(self, guards: Iterable[Guard], at: Location | None = None) -> None:
        """Where it is not known who made a change. What another thread may have assigned stays."""
        self.require_unchanged(guards, at, Contents if threading.active_count() > 1 else object)

    def require_intact(self, numbers: Iterable[int]) -> None:
        """Undo and refuse a change to the sealed objects of these identities."""
        changed = [self.sealed[number] for number in numbers if self.sealed[number][0].has_changed()]
        for state, _ in changed:
            state.restore()
        for state, at in changed[:1]:
            raise side_effect(f"a {type(state.subject).__name__}", at)

    def require_unchanged(
        self, guards: Iterable[Guard], at: Location | None = None, undone: type = object
    ) -> None:
        """Undo and refuse a change that code we do not follow has made."""
        broken = [guard for guard in guards if not holds(guard)]
        for guard in broken:
            if isinstance(guard, undone):
                _restore(guard)
        if broken:
            guard = broken[0]
            holder = guard.array if isinstance(guard, Contents) else getattr(guard, "container", None)
            raise side_effect("a variable" if holder is None else f"a {type(holder).__name__}", at)


def _random_state(generator: Any) -> bytes:
    with contextlib.suppress(NotImplementedError):  # the system's generator has none
        return pickle.dumps(generator)
    return b""


def _restore(guard: Guard) -> None:
    if isinstance(guard, Contents):
        if guard.array.shape == guard.snapshot.shape:
            view = guard.array.view()  # a read-only array may have been changed through its base
            with contextlib.suppress(ValueError):
                view.flags.writeable = True
                view[...] = guard.snapshot
    elif isinstance(guard, Members):
        values = [member.value for member in guard.expected]
        is_dict = isinstance(guard.container, dict)
        refill(guard.container, dict(zip(values[::2], values[1::2])) if is_dict else values)
    elif guard.expected.value is Missing.MISSING:
        if type(guard.owner) is dict:
            del guard.owner[guard.key]
    elif guard.item:
        guard.owner[guard.key] = guard.expected.value
    elif type(guard.owner) is not Probe:
        setattr(guard.owner, guard.key, guard.expected.value)

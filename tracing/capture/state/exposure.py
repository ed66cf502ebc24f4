"""Guarding all that code which is not followed could read.

Such code is a library's, or the user's where it has no source or where Python calls it implicitly. A library
may read any attribute of what it is given. The user's code reads only the names that it mentions. An
installed package counts as a library here, since the names in its code would lead to all of it.
"""

from __future__ import annotations

import abc
import dataclasses
import functools
import io
import os
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from enum import Enum
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from ....base.errors import ErrorCode
from ....base.forms import Contents, Guard
from ....base.guards import holds, look_up, members
from ...core.registry import name_of
from ...core.shells import slots_of
from ...core.trace import refusal
from ...core.traced import StandIn
from ...policy.code import (
    PLAIN_DATA,
    UNCHANGING,
    Code,
    code_of,
    is_installed,
    is_users,
    is_users_class,
    is_users_module,
)
from ...policy.objects import is_atom, is_container, is_random, is_record, is_sealed, kept_by_numba
from ..syntax.source import WRAPPER, all_codes
from .markers import Marker
from .outside import attributes, defined_by, own_dict, random_draw, wrapped_by
from .session import session

AS_KEY = ("__hash__", "__eq__", "__index__")
AS_TEXT = ("__format__", "__str__", "__repr__")
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
_FINDING_CLASSES = ("type", "__class__", "replace")  # by which code may make another like an instance
_ON_ANY_READ = ("__getattr__", "__getattribute__", "__get__", "__missing__")
_REFLECTING = ("getattr", "vars", "dir", "__dict__", "asdict", "astuple", "format")  # they read any attribute
_UNGUARDED = (Code.READING, Code.FILE, Code.CLOCK, Code.COMPILED, Code.UNKNOWN)  # unless the call is followed
_COMPARED = 1 << 26  # bytes of one array, over all its uses
_DUCKS = (np, np.ndarray, dict, io.BytesIO)  # a library may call a method that is named as one of theirs


class Exposure:
    """One walk over what some code can get at.

    With `by_name`, that code is the user's and among the roots. Or it is `methods` of the roots' classes.
    What it cannot guard is refused if the code names it, and with `strict` wherever it is held.
    """

    def __init__(
        self, roots: Iterable[Any], by_name: bool = False, methods: Collection[str] = (), strict: bool = False
    ) -> None:
        self.generators: list[Any] = []  # the random ones
        self.sealed: list[Any] = []
        self._outside, self._methods = session().outside, methods
        self._seen: dict[int, Any] = {}
        self._names: set[str] = set()
        self._owners: dict[int, tuple[Any, dict[str, Any]]] = {}  # each with the attributes not yet followed
        self._instantiated: set[int] = set()  # the classes that were met as values
        self._is_named, self._strict = True, strict
        self._outside.lately.clear()
        self._walk(list(roots))
        if self._owners and (not (by_name or methods) or self._reflects):
            self._is_named = False
            self._walk([])
        self._names.update(["__call__"] * ("callable" in self._names))
        for owner, _ in self._owners.values():
            self._guard_absences(owner)
        if id(np) in self._owners and "random" in self._names:  # which is imported when it is first used
            self.watch(np.random.random)
        if self.generators and "default_rng" in self._names:
            raise random_draw()
        self._keys = [*self._outside.lately, *self._seen]
        if not self._names.isdisjoint(("isinstance", "issubclass")):
            self._guard_abstract()
        if self.has_code:  # the last run of this code may have made a change, which this one would undo
            self._outside.require_kept(x for x in self._guards() if not self._outside.is_written(x))

    @property
    def has_code(self) -> bool:
        """Whether any of the user's is within reach."""
        return bool(self._names)

    def guards(self) -> list[Guard]:
        """Those to check once the code has run. One that fails already is another thread's doing."""
        return [guard for guard in self._guards() if isinstance(guard, Contents) or holds(guard)]

    def _guard_abstract(self) -> None:
        """Other classes may join an abstract one: between calls, or while this code runs."""
        classes = dict.fromkeys(x if isinstance(x, type) else type(x) for x in self._seen.values())
        for abstract in [x for x in self._seen.values() if isinstance(x, abc.ABCMeta)]:
            self._outside.asked[abc] = abc.get_cache_token
            for cls in classes if type(abstract) is abc.ABCMeta and is_users_class(abstract) else ():
                if is_users_class(cls):
                    guard_joining(cls, abstract)

    def _guards(self) -> Iterator[Guard]:
        """After some uses, a large array is left to the end of the trace."""
        outside = self._outside
        for key in self._keys:
            if isinstance(guard := outside.guards.get(key), Contents):
                yield from [guard] * (outside.uses[key] * guard.array.nbytes < _COMPARED)
                outside.uses[key] += 1
            elif guard and key not in outside.changed:
                yield guard

    def watch(self, generator: Any) -> None:
        self.generators.append(self._outside.watch(generator))

    def _walk(self, pending: list[Any]) -> None:
        while True:
            while pending:
                x = pending.pop()
                if not is_atom(x) and id(x) not in self._seen and not isinstance(x, StandIn):
                    self._seen[id(x)] = x
                    pending += self._open(x)
            for owner, rest in list(self._owners.values()):
                for name in self._read_among(owner, rest):
                    pending.append(self._follow(owner, name, rest.pop(name)))
            if not pending:
                return

    def _read_among(self, owner: Any, held: dict[str, Any]) -> list[str]:
        names = self._names
        if isinstance(owner, type):
            return [name for name, x in held.items() if name in names or self._is_member_read(owner, name, x)]
        if not isinstance(owner, ModuleType):  # what it inherits from a library may read any attribute
            if held and (not self._is_named or any(map(_has_library_code, type(owner).__mro__))):
                return list(held)
        elif _is_own(owner):
            is_whole = "getattr" in names or not (self._is_named or names)  # or a library has it
            return [x for x in held if x in names or x == "__getattr__" or (is_whole and x[:2] != "__")]
        return list(filter(names.__contains__, held))

    def _is_member_read(self, owner: type, name: str, value: Any) -> bool:
        if name in _CONSTRUCTORS:
            may_copy = id(dataclasses.replace) in self._seen or not self._names.isdisjoint(_FINDING_CLASSES)
            return id(owner) in self._instantiated or may_copy
        is_code = callable(value) or hasattr(type(value), "__get__")
        if name.startswith("__"):
            is_wanted = not self._methods or name in (*self._methods, *_ON_ANY_READ) or bool(self._names)
            is_code |= name == "__match_args__" and not self._is_named
            return is_code and is_wanted and name not in ("__dict__", "__weakref__")
        if not is_code:
            return not self._is_named and not name.startswith("_abc")
        is_called_back = any(_has_library_code(base) for base in owner.__mro__) and not self._methods
        is_ducks = not isinstance(value, FunctionType) or any(name in vars(duck) for duck in _DUCKS)
        return is_called_back or (not self._is_named and (is_ducks or self._reflects))

    def _is_read_whole(self, owner: Any) -> bool:
        """By methods that a library wrote."""
        is_foreign = not (self._is_named or is_users_class(type(owner)))
        return is_foreign or any(map(_has_library_code, type(owner).__mro__))

    @property
    def _reflects(self) -> bool:
        return not self._names.isdisjoint(_REFLECTING)

    def _open(self, x: Any) -> Iterator[Any]:
        outside = self._outside
        if is_random(x):
            self.watch(x)
        elif is_users(x) and not is_installed(x):
            codes = all_codes(x.__code__)
            for code in codes:
                strings = [s for s in code.co_consts if type(s) is str and s.isidentifier()]
                self._names.update(code.co_names, strings)
            module = sys.modules.get(x.__module__)
            for value in outside.admit(x):
                if value is globals and getattr(module, "__dict__", None) is x.__globals__:
                    self._names.add("getattr")  # which is as much as it can do with them
                    value = module
                yield value
            outside.inner_codes.update(map(id, codes[1:]))
            self._own(x, vars(x))
        elif isinstance(x, ModuleType):
            self._own(x, vars(x))
            if x.__name__ in ("random", "numpy.random"):
                self.watch(x.random)
        elif isinstance(x, type):
            self._instantiated.update(map(id, x.__mro__))
            self._open_class(x)
            self._open_class(type(x))
        else:
            yield from self._open_object(x)

    def _open_class(self, cls: type) -> None:
        for base in filter(is_users_class, cls.__mro__):
            if id(base) not in self._owners and not is_installed(base):
                self._own(base, defined_by(base))

    def _open_object(self, x: Any) -> Iterator[Any]:
        outside = self._outside
        if isinstance(x, Enum):
            outside.reach(x)
        if x in outside:
            outside.read(x)
        elif self._owners:  # the user's code may come by this list, and no hook would expand its markers
            session().hooks.write_out(x)
        if is_sealed(x) and x is not os.environ:
            state = outside.seal(x) if x in outside else outside.parts_of(x)
            name = kept_by_numba(type(x)) or (state.unknown and type(state.unknown[0]).__name__)
            if name and x in outside and (self._is_named or self._strict):
                message = f"a {name} from outside the call keeps its state where it cannot be checked"
                hint = "read what is needed before the call, and pass that in"
                raise refusal(ErrorCode.UNSUPPORTED_TYPE, message, hint)
            self.sealed.append(x)
            yield from state.references
        elif type(x).__module__ == "decimal":
            outside.asked[_precision] = _precision
        elif x in outside and is_record(x) and "__array_interface__" in dir(x):
            outside.read(np.asarray(x))
        elif type(x) is np.ndarray and x.dtype == object:
            yield from x.flat
        if isinstance(x, defaultdict):
            yield outside.bind(x, "default_factory", False) if x in outside else x.default_factory
        yield from members(x) if is_container(x) else wrapped_by(x)
        if type(x) is FunctionType and ("__wrapped__" in vars(x) or is_users(x)):  # it may wrap the user's
            yield from (look_up(cell, "cell_contents", False) for cell in x.__closure__ or ())
            if "registry" in vars(x):  # `functools.singledispatch`
                outside.reach(x.registry)  # type: ignore[attr-defined]
                yield x.registry  # type: ignore[attr-defined]
        elif callable(x) and self._names and (self._is_named or self._strict) and code_of(x) in _UNGUARDED:
            name = name_of(x)
            message = f"{name} may be called by code that is not followed, so what it reads is not checked"
            raise refusal(ErrorCode.UNSUPPORTED_OP, message, "call it beforehand, and pass the result in")
        if is_record(x) or is_users_class(type(x)):
            self._own(x, attributes(x) if not is_sealed(x) else {})
            self._open_class(type(x))
            if x in outside:
                outside.bind(x, "__class__", False)

    def _own(self, owner: Any, held: dict[str, Any]) -> None:
        self._owners[id(owner)] = owner, dict(held)

    def _follow(self, owner: Any, name: str, value: Any) -> Any:
        is_seen = name in self._names or self._reflects or self._is_read_whole(owner)
        if isinstance(value, Marker) and is_seen:  # some paths may not set it
            value.refuse()
        if isinstance(owner, type):
            self._outside.member(owner, name)
        elif isinstance(owner, ModuleType):
            guard_in_module(owner, name)
        elif owner in self._outside:
            is_in_dict = name in (own_dict(owner) or ())
            self._outside.bind(own_dict(owner) if is_in_dict else owner, name, is_in_dict)
        return value

    def _guard_absences(self, owner: Any) -> None:
        """A name that is missing now may be found later, and may then hide what a class defines."""
        outside = self._outside
        if isinstance(owner, type):
            is_guarded = WRAPPER not in owner.__qualname__
        elif isinstance(owner, ModuleType):
            is_guarded = _is_own(owner)
        elif type(owner) is FunctionType:
            is_guarded = owner in outside and bool(vars(owner))
            if owner in outside and not is_guarded:  # as is usual, and then one guard does for all names
                outside.read(outside.bind(owner, "__dict__", False))
        elif is_guarded := (is_record(owner) or isinstance(owner, Enum)) and owner in outside:
            for name in slots_of(type(owner)).keys() - attributes(owner).keys():
                outside.bind(owner, name, False)
        if not is_guarded or (namespace := own_dict(owner)) is None:
            return
        for name in self._names.difference(namespace):
            outside.bind(namespace, name, True)
        if not isinstance(owner, ModuleType):
            outside.bind(owner, "__mro__" if isinstance(owner, type) else "__dict__", False)
        if not self._is_named and not (isinstance(owner, ModuleType) and self._names):
            outside.asked[id(namespace)] = namespace.__len__  # any new name would matter


def guard_joining(cls: type, abstract: type) -> None:
    """A library's class is taken to keep its place among libraries'."""
    is_lasting, outside = WRAPPER not in cls.__qualname__ + abstract.__qualname__, session().outside
    if is_lasting and (is_users_class(cls) or is_users_class(abstract)) and not issubclass(cls, abstract):
        outside.probe(key := (id(cls), id(abstract)), functools.partial(issubclass, cls, abstract), False)
        outside.outsiders.add(key)


def guard_in_module(module: ModuleType, name: str) -> None:
    """A library's functions, classes and modules are taken to stay, and so are a numeric one's constants."""
    value = vars(module).get(name)
    if not is_users_module(module):
        is_numeric = module.__name__.partition(".")[0] in UNCHANGING
        if is_numeric or (callable(value) and not is_users(value)) or isinstance(value, ModuleType):
            if value is os.getenv:
                session().outside.reach(value)
            return
    session().outside.bind(vars(module), name, True)


def _has_library_code(cls: type) -> bool:
    return (is_installed(cls) or not is_users_class(cls)) and cls.__module__ not in PLAIN_DATA


def _is_own(module: ModuleType) -> bool:
    return is_users_module(module) and not is_installed(module)


def _precision() -> str:
    context = sys.modules["decimal"].getcontext()
    return f"{context.prec} {context.rounding}"

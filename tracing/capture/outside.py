"""What a trace reads from outside the call, and the guards that will notice when it changes.

An object is from outside if it was reached from a global, a closure variable, a default or an argument.
Reaching it costs nothing; reading a part of it adds a guard; changing it is refused.
"""

from __future__ import annotations

import dis
import gc
import os
import random
import sys
import weakref
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from enum import Enum
from functools import lru_cache, partial
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np

from ...ir.errors import ErrorCode, Location, TransformError
from ...ir.forms import Binding, Contents, Guard, Kind, Members, Missing, Static
from ...ir.guards import holds, look_up, members
from ...ir.program import Const
from ..storage import Cell, Layout
from ..trace import current, refusal
from ..traced import StandIn, TracedArray
from ..trees import children, nodes
from .syntax.source import WRAPPER, all_codes

CONTAINERS = (list, dict, set, deque)
ATOMS = frozenset({int, float, bool, str, bytes, complex, type(None), range, np.float64, np.ufunc})
NUMERIC_PACKAGES = ("numpy", "scipy", "math", "cmath")
_WRITTEN_IN_NUMPY = ("gradfuse.nn", "gradfuse.optim", "gradfuse.random")
_IMMUTABLE_TYPE = 1 << 8  # the flag of a class that is written in C
_DICT_VIEWS: tuple[type, ...] = (type(vars(object)), type({}.keys()), type({}.values()), type({}.items()))
# The libraries whose objects are looked into.
_HOLDING_DATA = ("scipy", "numpy.poly", "numpy.lib", "numpy.ma", "collections", "configparser")
_NAMING_GLOBALS = {  # with how many flag bits the position of the name is shifted
    dis.opmap[name]: int(name == "LOAD_GLOBAL")
    for name in ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME")
    if name in dis.opmap
}
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


def is_library(module: object) -> bool:
    """Whether the module of this name is used as it is: neither followed nor expected to change."""
    package = str(module).partition(".")[0]
    if package in sys.stdlib_module_names:  # unless a file of the user's has taken the name
        file = getattr(sys.modules.get(package), "__file__", None)
        return file is None or file.startswith(_STANDARD_LIBRARY) or not file.endswith(".py")
    return package in (*NUMERIC_PACKAGES, "gradfuse") and not str(module).startswith(_WRITTEN_IN_NUMPY)


def is_users_class(cls: type) -> bool:
    if cls.__module__ == "builtins":  # as it also is for a class that `exec` defined in a bare namespace
        return not cls.__flags__ & _IMMUTABLE_TYPE and cls is not ExceptionGroup
    return not is_library(cls.__module__)


def is_users(function: Any) -> bool:
    return type(function) is FunctionType and not is_library(function.__globals__.get("__name__"))


def is_random(x: Any) -> bool:
    """Whether this is a random generator, or one of its methods."""
    if type(x) is ModuleType or isinstance(x, StandIn):
        return False
    owner = getattr(x, "__self__", x) if callable(x) and not isinstance(x, type) else x
    module = sys.modules.get("numpy.random")
    of_numpy = (module.Generator, module.RandomState, module.BitGenerator) if module else ()
    return isinstance(owner, (random.Random, *of_numpy))


def random_draw(at: Location | None = None) -> TransformError:
    message = "a random draw would be made once, while tracing, and then be the same in every call"
    return refusal(ErrorCode.SIDE_EFFECT, message, "use gf.random with a key, or pass the numbers in", at)


def side_effect(what: str, at: Location | None = None) -> TransformError:
    hint = "return the new value instead, and store it after the call"
    return refusal(ErrorCode.SIDE_EFFECT, f"this changes {what} from outside the call", hint, at)


def attributes(x: Any) -> dict[str, Any]:
    """What an instance holds, in its dict and in its slots."""
    found = dict(object.__getattribute__(x, "__dict__")) if type(x).__dictoffset__ else {}
    for cls in type(x).__mro__[:-1]:
        for name, slot in vars(cls).items() if "__slots__" in vars(cls) else ():
            if type(slot).__name__ == "member_descriptor" and hasattr(x, name):
                found[name] = getattr(x, name)
    return found


def defined_by(cls: type) -> dict[str, Any]:
    """A class's members without its lazy annotations, which close over the dict that Python caches in."""
    return {name: member for name, member in vars(cls).items() if not name.startswith("__annotate")}


def is_record(x: Any) -> bool:
    """Whether an object's state is its attributes."""
    cls = type(x)
    if isinstance(x, type | Enum | StandIn | ModuleType):
        return False
    is_namespace = cls.__name__ in ("SimpleNamespace", "Namespace")
    return is_namespace or hasattr(cls, "__dataclass_fields__") or is_users_class(cls)


def wrapped_by(x: Any) -> Iterable[Any]:
    """What an immutable wrapper hands on to whoever uses it."""
    if isinstance(x, tuple | frozenset):
        return x
    if type(x) in _DICT_VIEWS:
        return gc.get_referents(x)
    if isinstance(x, MethodType | BuiltinMethodType | MethodWrapperType):
        return x.__self__, getattr(x, "__func__", None)
    if type(x) is weakref.ref:
        return [x()]
    if isinstance(x, partial):
        return x.func, *x.args, *x.keywords.values()
    if isinstance(x, property | staticmethod | classmethod):
        return [getattr(x, name, None) for name in ("fget", "fset", "__func__")]
    if callable(x) and not isinstance(x, type) and not is_users(x) and not is_record(x):
        return [getattr(x, "__dict__", {}).get(name) for name in ("__wrapped__", "_function", "pyfunc")]
    return ()


def _is_wrapper(x: Any) -> bool:
    """Whether a container keeps its items in an attribute, as a UserDict does."""
    return hasattr(x, "__dict__") and not isinstance(x, (*CONTAINERS, tuple))


children_of, tree_nodes = children, nodes


@lru_cache(maxsize=1024)
def _globals_read(code: CodeType) -> tuple[str, ...]:
    """The bytecode is decoded here, as `dis` takes longer than tracing a small function does."""
    names: dict[str, None] = {}
    for inner in all_codes(code):
        number = 0
        for opcode, low in zip(inner.co_code[::2], inner.co_code[1::2]):
            number |= low
            if opcode in _NAMING_GLOBALS:
                names[inner.co_names[number >> _NAMING_GLOBALS[opcode]]] = None
            number = number << 8 if opcode == dis.EXTENDED_ARG else 0
    return tuple(names)


class _Setting:
    """A context variable's value as an attribute, which a guard can check and restore."""

    def __init__(self, variable: ContextVar[Any]) -> None:
        self.variable = variable

    value = property(lambda self: self.variable.get(Missing.MISSING), lambda self, x: self.variable.set(x))


class Outside:
    """The objects that one trace has reached from outside, and the guards for what it read of them."""

    def __init__(self) -> None:
        self.objects: dict[int, Any] = {}
        self.guards: dict[Any, Guard] = {}
        self._arrays: dict[int, TracedArray] = {}
        self._of_libraries: list[tuple[Any, str]] = []  # the attributes that hold their data
        self._admitted: dict[int, Any] = {}
        self._inner_codes: set[int] = set()  # of functions that code without source may define

    def __contains__(self, x: Any) -> bool:
        return id(x) in self.objects

    def reach(self, x: Any) -> None:
        if type(x) not in ATOMS and id(x) not in self.objects and not isinstance(x, StandIn):
            self.objects[id(x)] = x
            for part in wrapped_by(x):
                self.reach(part)
            if x is os.environ or x is os.getenv:
                self.read(vars(os.environ)["_data"])
            elif type(x) is ContextVar:
                self.bind(_Setting(x), "value", False)

    def bind(self, owner: Any, key: Any, item: bool) -> Any:
        """Guard one attribute or item, and give its value."""
        value = look_up(owner, key, item)
        if not isinstance(value, StandIn):
            self.guards.setdefault((id(owner), item, key), Binding(owner, key, item, Static(value)))
            self.reach(value)
        return value

    def read(self, x: Any) -> None:
        """Guard all that a container or an array from outside holds."""
        if id(x) in self.guards:
            return
        if isinstance(x, np.ndarray):
            self.reach(x)
            self.guards[id(x)] = Contents(x, np.array(x, order="C"))
            for item in x.flat if x.dtype == object else ():
                self.reach(item)
                self.read(item)
        elif type(x) in _DICT_VIEWS or (type(x).__module__ == "collections" and _is_wrapper(x)):
            for part in wrapped_by(x) or [self.bind(x, name, False) for name in vars(x)]:
                self.read(part)
        elif isinstance(x, (*CONTAINERS, tuple, array, bytearray)):
            parts = members(x)
            if not isinstance(x, tuple):
                self.guards[id(x)] = Members(x, tuple(map(Static, parts)))
            for part in parts:
                if type(part) not in ATOMS and not isinstance(part, StandIn):
                    self.reach(part)
                    self.read(part)

    def read_tree(self, x: Any) -> None:
        """Guard the parts of a tree that are from outside."""
        for node in tree_nodes(x):
            if node in self:
                self.read(node)
                for name in attributes(node) if is_record(node) else ():
                    self.read(self.bind(node, name, False))

    def array(self, x: Any) -> TracedArray:
        """The constant that stands for an array from outside."""
        if id(x) not in self._arrays:
            self.read(x)
            array = self._arrays[id(x)] = TracedArray(Kind.ARRAY, Cell(Const.of(x), current().root))
            array.scope, array.cell.outside, array.cell.layout = current().root, True, Layout.of(x)
        return self._arrays[id(x)]

    def admit(self, function: FunctionType) -> list[Any]:
        """Guard the names that a function takes from around it, and give their values."""
        code = function.__code__
        values = [self.bind(function.__globals__, name, True) for name in _globals_read(code)]
        if function in self or not (code.co_qualname.startswith(WRAPPER) or id(code) in self._inner_codes):
            self.bind(function, "__code__", False)  # which a notebook's autoreload replaces
            for cell in function.__closure__ or ():
                self.objects[id(cell)] = cell
                self.bind(cell, "cell_contents", False)
            if function.__defaults__:
                self.bind(function, "__defaults__", False)
            for name in function.__kwdefaults__ or ():
                self.bind(function.__kwdefaults__, name, True)
        values += [look_up(cell, "cell_contents", False) for cell in function.__closure__ or ()]
        return [*values, function.__defaults__, *(function.__kwdefaults__ or {}).values()]

    def admit_once(self, function: FunctionType) -> None:
        if id(function) not in self._admitted:
            self._admitted[id(function)] = function
            self.admit(function)

    def expose(self, roots: Iterable[Any], by_name: bool = False) -> list[Any]:
        """Guard whatever code that we do not follow could read from these. Gives the generators it could use.

        With `by_name`, that code is among the roots, so only the attributes that it mentions count.
        """
        seen: dict[int, Any] = {}
        names: set[str] = set()
        owners: list[tuple[Any, dict[str, Any]]] = []  # each with the attributes not yet followed
        pending = list(roots)
        while pending:
            while pending:
                x = pending.pop()
                if type(x) not in ATOMS and id(x) not in seen and not isinstance(x, StandIn):
                    seen[id(x)] = x
                    pending += self._open(x, names, owners)
            everything = not by_name or not names.isdisjoint(
                ("getattr", "vars", "__dict__", "asdict", "astuple")
            )
            for owner, rest in owners:
                is_namespace = isinstance(owner, type | ModuleType)
                for name in list(rest):
                    is_operator = isinstance(owner, type) and name.startswith("__") and is_users(rest[name])
                    if name in names or is_operator or (everything and not is_namespace):
                        pending += self._follow(owner, name, rest.pop(name))
        for owner, _ in owners:
            if owner in self and is_record(owner) and type(owner).__dictoffset__:
                for name in names.intersection(dir(type(owner))):
                    self.bind(vars(owner), name, True)  # nothing hides what the class defines
        return [x for x in seen.values() if is_random(x)]

    def _open(self, x: Any, names: set[str], owners: list[tuple[Any, dict[str, Any]]]) -> Iterator[Any]:
        if is_users(x):
            codes = all_codes(x.__code__)
            names.update(name for code in codes for name in code.co_names)
            yield from self.admit(x)
            self._inner_codes.update(map(id, codes[1:]))
        elif isinstance(x, ModuleType):
            if not is_library(x.__name__):
                owners.append((x, dict(vars(x))))
            elif x.__name__ in ("random", "numpy.random") or (x is np and "random" in names):
                yield getattr(x.random, "random", x.random)
        elif isinstance(x, type):
            owners += [(cls, defined_by(cls)) for cls in x.__mro__ if is_users_class(cls)]
        else:
            if x in self:
                self.read(x)
            yield from members(x) if isinstance(x, CONTAINERS) else wrapped_by(x)
            if is_record(x) or type(x).__module__.startswith(_HOLDING_DATA) or type(x) is np.poly1d:
                owners.append((x, attributes(x)))
                yield type(x)

    def _follow(self, owner: Any, name: str, value: Any) -> list[Any]:
        if isinstance(owner, type | ModuleType):
            self.bind(vars(owner), name, True) if isinstance(owner, ModuleType) else self.member(owner, name)
        elif owner in self and is_record(owner):
            self.bind(owner, name, False)
        elif owner in self:  # a library's object, which may fill its own caches
            self.reach(value)
            is_data = isinstance(value, np.ndarray | np.generic) or not name.startswith("_")
            if is_data and look_up(owner, name, False) is value:
                self._of_libraries.append((owner, name))
        return [value]

    def finish(self, at: Location) -> tuple[Guard, ...]:
        """All the guards. A library's objects count as the trace has left them."""
        self.require_unchanged(self.guards.values(), at)
        for owner, name in self._of_libraries:
            if isinstance(value := self.bind(owner, name, False), np.ndarray):
                self.read(value)
        return tuple(self.guards.values())

    def member(self, cls: type, name: str) -> Any:
        """What a class defines or inherits under a name, guarded if the class is the user's."""
        for base in cls.__mro__:
            if name in vars(base):
                value = vars(base)[name]
                if is_users_class(base) and WRAPPER not in base.__qualname__:
                    found = getattr(cls, name, None)
                    if found is value or isinstance(value, staticmethod):
                        self.bind(cls, name, False)
                    else:  # a descriptor, which makes something new each time
                        guard = Binding(vars(base), name, True, Static(value))
                        self.guards.setdefault((id(base), True, name), guard)
                    self.reach(value)
                return value
        return Missing.MISSING

    def require_unchanged(self, guards: Iterable[Guard], at: Location | None = None) -> None:
        """Undo and refuse a change that code we do not follow has made."""
        broken = [guard for guard in guards if not holds(guard)]
        for guard in broken:
            _restore(guard)
        if broken:
            guard = broken[0]
            holder = guard.array if isinstance(guard, Contents) else getattr(guard, "container", None)
            raise side_effect("a variable" if holder is None else f"a {type(holder).__name__}", at)


def _restore(guard: Guard) -> None:
    if isinstance(guard, Contents):
        if guard.array.shape == guard.snapshot.shape:
            guard.array[...] = guard.snapshot
    elif isinstance(guard, Members):
        container, values = guard.container, [member.value for member in guard.expected]
        if isinstance(container, array):
            del container[:]
        else:
            container.clear()
        if isinstance(container, dict):
            container.update(dict(zip(values[::2], values[1::2])))
        else:
            (container.update if isinstance(container, set) else container.extend)(values)
    elif guard.expected.value is not Missing.MISSING:
        if guard.item:
            guard.owner[guard.key] = guard.expected.value
        else:
            setattr(guard.owner, guard.key, guard.expected.value)

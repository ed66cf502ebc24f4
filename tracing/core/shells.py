"""Taking an instance apart by what it stores, and making another like it, without running its class's code.

That is exact for a class that is written in Python on top of one of `BASES`. Any other may keep state in C.
"""

from __future__ import annotations

import inspect
from collections import OrderedDict, defaultdict, deque
from collections.abc import Hashable, Sequence
from contextlib import suppress
from enum import Enum
from functools import cached_property
from types import BuiltinFunctionType, MemberDescriptorType, SimpleNamespace
from typing import Any, NamedTuple

from ..policy.code import per_class
from .assumptions import assumed

BASES = (object, tuple, list, dict, OrderedDict, defaultdict, deque, SimpleNamespace)
_IMMUTABLE_TYPE = 1 << 8  # the flag of most classes that are written in C; the rest have their own `__new__`


class Shell(NamedTuple):
    """An instance without its parts, which are its items and then its attributes."""

    cls: type
    keys: tuple[Hashable, ...] | range  # of a dict, or the positions of a sequence
    names: tuple[str, ...]
    setting: Any  # a defaultdict's factory, or a deque's bound
    is_own_dict: bool  # as after `self.__dict__ = self`


@per_class
def base_of(cls: type) -> Any:
    """The one of `BASES` that lays out a class's instances, or None if they cannot be rebuilt."""
    if issubclass(cls, Enum):
        return None
    in_c = [
        base
        for base in cls.__mro__
        if base.__flags__ & _IMMUTABLE_TYPE or isinstance(vars(base).get("__new__"), BuiltinFunctionType)
    ]
    in_c = [base for base in in_c if base.__module__ != "typing"]  # Generic adds no state
    deepest = max(in_c, key=lambda base: len(base.__mro__))
    return deepest if deepest in BASES and all(issubclass(deepest, base) for base in in_c) else None


def slots_of(cls: type) -> dict[str, MemberDescriptorType]:
    return {name: vars(cls.__mro__[k])[name] for name, k in _slot_owners(cls).items()}


@per_class
def _slot_owners(cls: type) -> dict[str, int]:
    """By their places in the MRO, as a slot's descriptor would keep its class alive."""
    declaring = [(k, vars(base)) for k, base in enumerate(cls.__mro__) if "__slots__" in vars(base)]
    return {
        name: k for k, own in declaring[::-1] for name, x in own.items() if type(x) is MemberDescriptorType
    }


@per_class
def managed_by(cls: type) -> frozenset[str]:
    """The attributes that a descriptor, such as a property, reads and sets."""
    return frozenset(k for base in cls.__mro__ for k, x in vars(base).items() if inspect.isdatadescriptor(x))


def instance_dict(x: Any) -> dict[str, Any]:
    return object.__getattribute__(x, "__dict__") if type(x).__dictoffset__ else {}


def is_left_out(cls: type, name: str) -> bool:
    """Whether a stored attribute is the value of a `cached_property`, which a copy computes anew."""
    is_cache = isinstance(getattr(cls, name, None), cached_property)
    if is_cache:
        assumed().current.add((cls, name))
    return is_cache


def in_slots(x: Any) -> dict[str, Any]:
    found = {}
    for name, slot in slots_of(type(x)).items():
        with suppress(AttributeError):
            found[name] = slot.__get__(x)
    return found


def attributes(x: Any) -> dict[str, Any]:
    """What an instance stores by name, in its dict and in its slots."""
    own = instance_dict(x)
    return in_slots(x) if own is x else {**own, **in_slots(x)}


def take_apart(x: Any, caches: bool = False) -> tuple[list[Any], Shell]:
    """The parts and the shell. The values of cached properties are left out, unless `caches`."""
    cls: Any = type(x)
    base, setting = base_of(cls), None
    keys: tuple[Hashable, ...] | range
    if issubclass(base, dict):
        keys = tuple(base.__iter__(x))
        items = [dict.__getitem__(x, key) for key in keys]
    else:
        items = list(base.__iter__(x)) if hasattr(base, "__iter__") else []
        keys = range(len(items))
    if base in (defaultdict, deque):
        setting = (base.maxlen if base is deque else base.default_factory).__get__(x)
    named = {name: part for name, part in attributes(x).items() if caches or not is_left_out(cls, name)}
    return [*items, *named.values()], Shell(cls, keys, tuple(named), setting, instance_dict(x) is x)


def with_items(x: tuple[Any, ...], items: Sequence[Any]) -> Any:
    """A tuple of x's class, and with its attributes."""
    made = tuple.__new__(type(x), items)
    instance_dict(made).update(instance_dict(x))
    return made


def put_together(shell: Shell, parts: Sequence[Any]) -> Any:
    base, items = base_of(shell.cls), parts[: len(shell.keys)]
    x = tuple.__new__(shell.cls, items) if base is tuple else base.__new__(shell.cls)
    if base is list:
        list.extend(x, items)
    elif base is deque:
        deque.__init__(x, items, shell.setting)
    elif issubclass(base, dict):
        base.__init__(x, *[shell.setting] * (base is defaultdict))
        for key, item in zip(shell.keys, items):
            base.__setitem__(x, key, item)
    if shell.is_own_dict:
        object.__setattr__(x, "__dict__", x)
    slots = slots_of(shell.cls)
    for name, part in zip(shell.names, parts[len(items) :]):
        if name in slots:
            slots[name].__set__(x, part)
        else:
            instance_dict(x)[name] = part
    return x

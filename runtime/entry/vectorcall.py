"""Gives a Python class a call slot of its own, so that a call can reach native code with no Python between.

An instance ends in three words: its plans (a slot, so the collector sees them), the address of the native
entry, and a count of the calls that this has served. While the address is null, CPython uses `__call__`.
"""

from __future__ import annotations

import ctypes
from typing import Any, TypeVar, cast

from .. import layout
from ..cpython import WORD, keep_forever, python_function

PLANS, ENTRY, HITS = -WORD, 0, WORD  # relative to the type's vectorcall offset

_BASETYPE, _HAVE_VECTORCALL = 1 << 10, 1 << 11  # flags of a type
_TP_MEMBERS, _T_PYSSIZET, _READONLY = 72, 19, 1  # all of the stable ABI

Class = TypeVar("Class", bound=type)
_offsets: dict[type, int] = {}


class _Member(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_int),
        ("offset", ctypes.c_ssize_t),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _TypeSlot(ctypes.Structure):
    _fields_ = (("slot", ctypes.c_int), ("value", ctypes.c_void_p))


class _Spec(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("basicsize", ctypes.c_int),
        ("itemsize", ctypes.c_int),
        ("flags", ctypes.c_uint),
        ("slots", ctypes.c_void_p),
    )


def with_call_slot(cls: Class) -> Class:
    """A class decorator. Where the layout of objects is not as expected, it leaves the class as it is."""
    if not layout.is_plain_cpython():
        return cls
    holder = type(cls)(cls.__name__, (cls,), {"__slots__": ("_plans",), "__module__": cls.__module__})
    offset = holder.__basicsize__
    members = (_Member * 2)(_Member(b"__vectorcalloffset__", _T_PYSSIZET, offset, _READONLY))
    slots = (_TypeSlot * 2)(_TypeSlot(_TP_MEMBERS, ctypes.addressof(members)))
    name = f"{cls.__module__}.{cls.__name__}".encode()
    spec = _Spec(name, offset + HITS + WORD, 0, _BASETYPE | _HAVE_VECTORCALL, ctypes.addressof(slots))
    keep_forever((members, slots, spec))
    create = python_function("PyType_FromSpecWithBases", ctypes.py_object, ctypes.c_void_p, ctypes.py_object)
    final = create(ctypes.addressof(spec), (holder,))
    final.__doc__ = cls.__doc__
    if layout.word_at(id(final) + layout.VECTORCALL_OFFSET) != offset:
        return cls
    _offsets[final] = offset
    return cast(Class, final)


def has_call_slot(function: object) -> bool:
    return type(function) in _offsets


def _word(function: object, which: int) -> ctypes.c_int64:
    return ctypes.c_int64.from_address(id(function) + _offsets[type(function)] + which)


def install(function: Any, entry: int, plans: tuple[object, ...]) -> None:
    function._plans = plans
    if _word(function, PLANS).value == id(plans):  # the last assumption: that is where the slot lies
        _word(function, ENTRY).value = entry


def plans_of(function: object) -> tuple[Any, ...]:
    return getattr(function, "_plans", ())


def native_hits(function: object) -> int:
    return _word(function, HITS).value if has_call_slot(function) else 0

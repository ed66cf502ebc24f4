"""The state of a library's object, which tracing cannot follow part by part.

A library says what its objects' state is in how it pickles them. So the pickle is the fingerprint, but
what tracing follows by other means, such as a function or an object of the user's, is only referred to.
"""

from __future__ import annotations

import contextlib
import gc
import hashlib
import os
import pickle
import re
from array import array
from collections.abc import Callable
from copy import copy
from functools import partial
from pathlib import Path
from types import BuiltinMethodType, FunctionType, GeneratorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ...base.forms import Binding, Contents, Guard, Members, Static
from ...base.guards import members
from .code import is_python_class
from .objects import CONTAINERS, Holds, holds, is_random, is_terminal

_ARRAYS = (np.ndarray, np.memmap)
_OWN = ("__class__", "__dict__")
_COMPARED_WHOLE = 1 << 20  # bytes of a file
_BY_VALUE = ("numpy", "datetime", "decimal", "fractions", "pathlib", "builtins", "re", "zoneinfo")
GUARDS: dict[type, Callable[[Any], list[Guard] | None]] = {}  # a library's part may know quicker ones


def _token(*parts: Any) -> tuple[Any, ...]:
    """Stands in a pickle for an object, which is never loaded."""
    return _token, parts


class SealedState(pickle.Pickler):
    """A walk over all that an object holds.

    One that is `watching` can tell later whether the object has changed, caches apart, and restore it. One
    without `data` only finds the parts, and takes no time for the entries of arrays.
    """

    def __init__(
        self, x: Any, watching: bool = False, data: bool = True, earlier: SealedState | None = None
    ) -> None:
        self._hash, self.size = hashlib.sha1(usedforsecurity=False), 0
        super().__init__(SimpleNamespace(write=self._write), protocol=5)
        self.fast = True  # or equal strings would differ by whether they are one object
        self.subject, self._earlier, self._watching, self._data = x, earlier, watching, data
        self.references: list[Any] = []  # what it holds that is not sealed, and random generators
        self.unknown: list[Any] = []  # the parts that do not show their state
        self.memory: list[Any] = [x] * (type(x) is bytearray)  # the arrays and buffers
        self._seen: dict[int, tuple[int, Any]] = {}
        self._filled: dict[int, set[str]] = {}  # the attributes of each part that hold something
        self._undo: list[Callable[[], Any]] = [partial(refill, x, copy(x)) for x in self.memory if watching]
        try:
            self.dump(x)
        except (ValueError, RecursionError):  # a container that holds itself
            self.unknown.append(x)

    @property
    def fingerprint(self) -> bytes:
        return self._hash.digest()

    def _write(self, data: Any) -> None:
        view = data.raw() if isinstance(data, pickle.PickleBuffer) else data
        self._hash.update(view)
        self.size += len(view)

    @property
    def parts(self) -> list[Any]:
        return [part for _, part in self._seen.values()]

    def has_changed(self) -> bool:
        return SealedState(self.subject, earlier=self).fingerprint != self.fingerprint

    def restore(self) -> None:
        for undo in self._undo:
            with contextlib.suppress(ValueError, TypeError):  # it is read-only, or has another shape by now
                undo()

    def reducer_override(self, x: Any) -> Any:
        if x is _token:
            return NotImplemented
        if id(x) in self._seen:
            return _token(self._seen[id(x)][0])
        self._seen[id(x)] = len(self._seen), x
        cls = type(x)
        if cls in _ARRAYS or cls is np.void:
            return self._array(np.asarray(x))
        if cls is MethodType:
            return _token(x.__self__, x.__func__)
        if cls is BuiltinMethodType:
            return _token(x.__self__, x.__name__)
        if cls is GeneratorType:
            return _token(x.gi_frame and x.gi_frame.f_lasti, *gc.get_referents(x))
        if cls is np.lib.npyio.NpzFile and x.zip and x.zip.filename:
            return _token(file_state(x.zip.filename))
        if cls is np.flatiter:
            return _token(x.base, x.index)
        if cls.__module__ in ("_hashlib", "_blake2") and hasattr(x, "digest_size") and x.digest_size:
            return _token(x.name, x.digest())
        if holds(cls) is Holds.SEALED and not is_terminal(x) and (x is self.subject or not is_random(x)):
            return self._buffer(x) or self._reduced(x)
        if holds(cls) is not Holds.ATTRIBUTES and issubclass(cls, (*CONTAINERS, tuple, slice, partial)):
            return self._reduced(x)
        if holds(cls) is Holds.NOTHING and cls.__module__.startswith(_BY_VALUE):
            return _token(cls.__name__, repr(x))
        self.references.append(x)
        return _token(cls.__name__) if is_random(x) else _token(id(x))

    def _array(self, x: np.ndarray[Any, Any]) -> tuple[Any, ...]:
        self.memory.append(x)
        if self._watching:
            self._undo.append(partial(refill, x, x.copy()))
        if x.dtype.hasobject:  # as StringDType has too
            return _token(x.shape, x.tolist())
        if not self._data:
            return _token()
        data = pickle.PickleBuffer(np.ascontiguousarray(x).reshape(-1).view(np.uint8).data)
        return _token(str(x.dtype) if x.dtype.names else x.dtype.str, x.shape, data)

    def _buffer(self, x: Any) -> tuple[Any, ...] | None:
        """For what is plain memory, as a memoryview, an `array.array` or a ctypes array is."""
        if isinstance(x, np.ndarray):
            return _token(type(x), np.asarray(x), self._without_caches(x, getattr(x, "__dict__", {})))
        try:
            with memoryview(x) as view:
                self.memory.append(x)
                has_pointers = not set("&PzZO").isdisjoint(re.sub(":.*?:|Z[fdg]", "", view.format))
                self.unknown += [x] * has_pointers
                if self._watching and not view.readonly:
                    self._undo.append(partial(_rewrite, x, view.tobytes()))
                return _token(view.format, view.shape, self._data and view.tobytes())
        except (TypeError, ValueError, BufferError):
            return None

    def _reduced(self, x: Any) -> tuple[Any, ...]:
        if (self._watching or self._earlier) and type(x).__module__.startswith("scipy.sparse._"):
            self._remember(x)
            return _token(type(x), _sparse_entries(x))
        has_dict = hasattr(x, "__dict__")  # asking may make one, which would look like a change afterwards
        try:
            reduced = x.__reduce_ex__(4)
        except Exception:
            self.unknown.append(x)
            return _token(id(x))
        if isinstance(reduced, str):
            return _token(id(x))
        _, arguments, state, items, entries = (*reduced, None, None, None)[:5]
        self._remember(x, state)
        if type(state) is dict and has_dict:
            state = self._without_caches(x, state)
        elif type(state) is tuple and has_dict:  # an extension's fields, and its dict unless that is empty
            own = x.__dict__
            if not own or any(part is own for part in state):
                state = [part for part in state if part is not own], self._without_caches(x, own)
        return _token(type(x), arguments, state, list(items or ()), list(entries or ()))

    def _remember(self, x: Any, state: Any = None) -> None:
        if not self._watching:
            return
        if type(own := getattr(x, "__dict__", None)) is dict:
            mutable = [part for part in own.values() if isinstance(part, (*CONTAINERS, np.ndarray))]
            self._undo += [partial(refill, part, copy(part)) for part in (own, *mutable)]
        if state is not None and not own and hasattr(x, "__setstate__"):
            self._undo.append(partial(x.__setstate__, state))

    def _without_caches(self, x: Any, state: dict[Any, Any]) -> dict[Any, Any]:
        """A cache is private or a property's, and starts out absent or empty."""
        if not (self._watching or self._earlier):
            return state
        tables = [k for k, v in state.items() if type(v) is dict and not v]
        tables = [k for k in tables if not hasattr(type(x), str(k).lstrip("_"))]
        empty = [k for k, v in state.items() if v is None or k in tables or "cache" in str(k)]
        filled = self._filled[id(x)] = state.keys() - empty
        filled = self._earlier._filled.get(id(x), filled) if self._earlier else filled
        is_plain = {k: not (str(k).startswith("_") or hasattr(type(x), str(k))) for k in state}
        return {k: v for k, v in state.items() if k in filled or is_plain[k]}


def refill(target: Any, saved: Any) -> None:
    """Make an array, a buffer or a container hold what a copy of it holds."""
    if isinstance(target, np.ndarray | bytearray | array):
        target[... if isinstance(target, np.ndarray) else slice(None)] = saved  # type: ignore[index,call-overload,unused-ignore]
    else:
        target.clear()
        (target.update if isinstance(target, dict | set) else target.extend)(saved)


def _rewrite(target: Any, data: bytes) -> None:
    if type(target) is array:
        target[:] = array(target.typecode, data)
    else:
        memoryview(target).cast("B")[:] = data


def _sparse_entries(matrix: Any) -> Any:
    """Reading a sparse matrix may sort its indices, which changes no entry."""
    if not hasattr(matrix, "tocoo"):
        return vars(matrix)
    entries = matrix.copy().tocoo()
    entries.sum_duplicates()
    return entries.shape, entries.data, entries.coords


def fingerprint(x: Any) -> bytes:
    return SealedState(x).fingerprint


def as_guards(x: Any) -> list[Guard] | None:
    """Guards that native code can check, if an object of SciPy's is only attributes, containers and arrays.

    A fingerprint would cost more than the call does, for a spline or a frozen distribution.
    """
    if type(x) in GUARDS:
        return GUARDS[type(x)](x)
    guards: list[Guard] = []
    pending, seen = [x], {}
    while pending:
        part = pending.pop()
        cls = type(part)
        if id(part) in seen:
            continue
        seen[id(part)] = part
        if cls is np.ndarray and not part.dtype.hasobject:
            guards.append(Contents.of(part))
        elif cls in (tuple, list, dict):
            guards += [Members(part, tuple(map(Static, members(part))))] * (cls is not tuple)
            pending += members(part)
        elif (state := _pickled_attributes(part)) is not None:
            guards += [Binding(part, name, False, Static(getattr(part, name))) for name in _OWN]
            guards.append(Members(vars(part), tuple(map(Static, members(vars(part))))))
            pending += state.values()
        elif cls is MethodType:
            pending.append(part.__self__)
        elif cls is np.vectorize and part is not x and not part.excluded:  # a discrete distribution has one
            guards.append(Members(vars(part), tuple(map(Static, members(vars(part))))))
            pending.append(part.pyfunc)
        elif is_random(part) and part is not x:  # it is watched while tracing
            continue
        elif not (holds(cls) is Holds.NOTHING or isinstance(part, type | FunctionType | ModuleType)):
            return None
    return guards


def _pickled_attributes(x: Any) -> dict[str, Any] | None:
    cls: Any = type(x)
    if not str(cls.__module__).startswith("scipy.") or not all(map(is_python_class, cls.__mro__[:-1])):
        return None
    own, state = getattr(x, "__dict__", None), x.__getstate__() or {}
    is_plain = type(state) is dict and own is not None and cls.__reduce__ is object.__reduce__
    return state if is_plain and all(own.get(name, own) is state[name] for name in state) else None  # type: ignore[union-attr]


def file_state(path: str) -> bytes:
    """A small file may be written twice within one tick of the file system's clock, so it counts whole."""
    try:
        status = os.stat(path)
        contents = Path(path).read_bytes() if 0 < status.st_size <= _COMPARED_WHOLE else b""
    except OSError as error:
        return str(error.errno).encode()
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} ".encode() + contents

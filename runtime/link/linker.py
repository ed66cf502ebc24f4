"""Links object code into this process, and unloads it once nothing can call it."""

from __future__ import annotations

import ctypes
import itertools
import sys
import weakref
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from llvmlite import binding

from ...base.forks import lock
from ...lowering.target import Target, host
from ..cpython import c_library
from .compiler import object_codes
from .parts import parts_of

_LIBRARIES_PER_LINKER = 64  # a linker keeps some 10 KB of each library that it ever loaded

# Note [Linkers]
# JITLink puts code and constants in one block, so the small code model holds however memory is laid out.
# On Windows llvmlite has only the older RuntimeDyld, which may put them any distance apart. Code for it has
# 64-bit addresses, in an ELF object: llvmlite's "jitdefault".


@cache
def _math_library() -> dict[str, int]:
    """On Windows several DLLs have these names, and a search may find an older one than NumPy's."""
    if sys.platform != "win32":
        return {}
    names = [name + size for name in ("sin", "cos", "tan", "log", "fmod") for size in ("", "f")]
    return {name: ctypes.cast(c_library()[name], ctypes.c_void_p).value or 0 for name in names}


class Library:
    """Object code linked into this process. It is unloaded once nothing refers to `owner`.

    See Note [Owners].
    """

    def __init__(self, codes: Sequence[bytes], imports: Mapping[str, int], exports: Sequence[str]) -> None:
        builder = binding.JITLibraryBuilder().add_current_process()
        for code in codes:
            builder.add_object_img(code)
        for name, address in {**_math_library(), **imports}.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        with lock:
            _unload()
            number = next(_library_numbers)
            linker = _linker(number // _LIBRARIES_PER_LINKER)
            tracker = builder.link(linker, f"library{number}")
        self.addresses: dict[str, int] = {name: tracker[name] for name in exports}
        self.owner = np.empty(0)
        weakref.finalize(self.owner, _unload, (tracker, linker)).atexit = False


def linked(
    text: str, shared: Mapping[str, str], target: Target, imports: Mapping[str, int], exports: Sequence[str]
) -> Library:
    """A module, with the functions that it shares with others. Each of those is compiled once, and stays."""
    with lock:
        new = {name: text for name, text in shared.items() if (text, target) not in _shared}
        codes = object_codes([*new.values(), *parts_of(text)], target)
        for name, code in zip(new, codes):
            _shared.setdefault((new[name], target), Library([code], {}, [name]))
        found = {name: _shared[text, target].addresses[name] for name, text in shared.items()}
    return Library(codes[len(new) :], {**imports, **found}, exports)


# Note [Owners]
# The collector runs the finalisers of a dead cycle in any order, so a user's `__del__` may call a function
# whose own finaliser has already run. An ndarray takes no part in collection: it dies only when the last
# reference really goes. So native resources are freed by the finaliser of an ndarray, and never at exit,
# when other threads may still be using them.

_library_numbers = itertools.count()
_unused: list[tuple[Any, Any]] = []
_shared: dict[tuple[str, Target], Library] = {}


@lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    return binding.create_lljit_compiler(use_jit_link=not host().is_windows, suppress_errors=True)


def _unload(*libraries: tuple[Any, Any]) -> None:
    """A finaliser must not wait for a lock, so when LLVM is busy the work is left for the next time."""
    _unused.extend(libraries)
    if lock.acquire(blocking=False):
        try:
            while _unused:
                tracker, _linker_kept_until_now = _unused.pop()
                tracker.close()
        finally:
            lock.release()

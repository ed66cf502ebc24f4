"""Calls that read state which no object shows: files, clocks, caches and the settings of the process."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from ...ir.errors import ErrorCode, Location
from ..policy import ATOMS, Code, code_of
from ..registry import name_of, unsupported
from ..sealed import State, fingerprint
from ..trace import refusal
from ..traced import Traced, stand_ins, substitute
from .exposure import Exposure
from .markers import Marker
from .outside import side_effect
from .session import session
from .text import PLACEHOLDER

# In bytes. A small file may be written twice within one tick of the file system's clock.
_COMPARED_WHOLE = 1 << 20


class _Clock(Marker):
    """A time, or what was computed from times alone. It can be shown."""

    def intercept(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self if all(x is self for x in stand_ins((args, kwargs), [])) else self.refuse()

    def refuse(self, at: Location | None = None) -> NoReturn:
        message = "a clock would be read once, while tracing, and then show the same time in every call"
        raise refusal(ErrorCode.SIDE_EFFECT, message, "read it before the call, and pass the time in", at)

    def __format__(self, spec: str) -> str:
        return f"{PLACEHOLDER}time>"

    def __getattr__(self, name: str) -> Any:
        is_method = name in ("strftime", "isoformat", "total_seconds")
        return (lambda *args: self) if is_method else super().__getattr__(name)

    __str__ = Marker.__repr__


CLOCK = _Clock()


def _file_state(path: str) -> bytes:
    try:
        status = os.stat(path)
        contents = Path(path).read_bytes() if 0 < status.st_size <= _COMPARED_WHOLE else b""
    except OSError as error:
        return str(error.errno).encode()
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} ".encode() + contents


def guard_file(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Before a call that reads the files which it is given, or that it is a method of."""
    given = [getattr(function, "__self__", None), *args, *kwargs.values()]
    sources = [x for x in given if isinstance(x, str | bytes | os.PathLike | int | list | tuple)][:1]
    is_opening = function.__name__ in ("open", "memmap")
    modes = (
        [kwargs.get("mode", kwargs.get("mmap_mode")), *(x for x in given if x is not sources[0])]
        if sources
        else []
    )
    if any(type(mode) is str and len(mode) < 4 and set(mode) & set("wax+") for mode in modes if is_opening):
        raise side_effect("a file")
    for source in sources[0] if sources and isinstance(sources[0], list | tuple) else sources:
        if isinstance(source, str | bytes | os.PathLike):
            path = os.fsdecode(source)
            if "://" in path or (os.path.exists(path) and not os.path.isfile(path)):
                raise unsupported(f"reading from {path!r}", "read it before the call, and pass the data in")
            session().outside.probe((Path, path), partial(_file_state, path), _file_state(path))
        elif is_opening:
            raise unsupported(
                "reading from a file descriptor", "read it before the call, and pass the data in"
            )


def require_repeatable(compute: Callable[[], Any], error: Callable[[], Exception]) -> None:
    def plain(x: Any) -> Any:
        return x.known() if isinstance(x, Traced) else x

    results = [substitute(compute(), plain) for _ in range(2)]
    if fingerprint(results[0]) != fingerprint(results[1]):
        raise error()


def repeated(function: Any, is_unknown: bool, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function on plain values, and guard that the same call would give the same again."""
    kept = substitute((args, kwargs), _own_copy)

    def outcome() -> tuple[Any, ...]:
        args, kwargs = substitute(kept, _own_copy)
        return function(*args, **kwargs), args, kwargs  # it may write to an array

    result = function(*args, **kwargs)
    state = State((result, args, kwargs))
    is_for_its_effect = result is None and state.fingerprint == fingerprint((None, *kept))
    if state.unknown or (is_unknown and (is_for_its_effect or fingerprint(outcome()) != state.fingerprint)):
        hint = "call it before the transformed function, or at run time by gf.Custom with `result_like`"
        raise unsupported(f"{name_of(function)}, which keeps state of its own,", hint)
    key = id(getattr(function, "__self__", None)), name_of(function), fingerprint(kept)
    session().outside.probe(key, lambda: fingerprint(outcome()), state.fingerprint, state.references)
    if code_of(function) is Code.READING:  # what it gives outlives the call
        session().outside.reach(result)
    return result


def _own_copy(x: Any) -> Any:
    return x.copy(order="K") if isinstance(x, np.ndarray) else x


def cached(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call of a `functools` cache, which may be cleared later. What it gives outlives the call."""
    outside, result = session().outside, function(*args, **kwargs)
    given = (*args, *kwargs.values())
    if function in outside and all(type(x) in ATOMS or x in outside for x in given):
        key = id(function), *(x if type(x) in ATOMS else id(x) for x in given), *kwargs, *map(type, given)
        if function.cache_parameters()["maxsize"] is None:  # then it gives the very object again
            outside.probe(key, partial(function, *args, **kwargs), result)
        else:
            state = State(result)
            outside.probe(key, lambda: fingerprint(function(*args, **kwargs)), state.fingerprint, result)
    else:
        Exposure([function, given], by_name=True)
    outside.reach(result)
    return result

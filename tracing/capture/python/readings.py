"""Calls that read state which no object shows: files, clocks, caches and the settings of the process."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import GeneratorType
from typing import Any, NoReturn

import numpy as np

from ....base.errors import ErrorCode, Location
from ...core.registry import name_of, unsupported
from ...core.trace import refusal
from ...core.traced import Traced, stand_ins, substitute
from ...policy.code import Code, code_of
from ...policy.objects import ATOMS, is_record
from ...policy.sealed import SealedState, file_state, fingerprint
from ..state.exposure import Exposure
from ..state.generators import without_draws
from ..state.markers import Marker
from ..state.outside import random_draw, side_effect
from ..state.session import PLACEHOLDER, session

_LONGEST_PATH = 4096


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


@contextmanager
def files_checked(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[None]:
    """Around a library's call: guards the files that its arguments name, and refuses a write to one."""
    given: list[Any] = [getattr(function, "__self__", None), *args, *kwargs.values()]
    is_reader = code_of(function) is Code.FILE
    given += [x for part in given if is_reader and type(part) in (list, tuple) for x in part]
    given = [x.decode(errors="surrogateescape") if type(x) is bytes else x for x in given]  # it may be data
    paths = [os.fsdecode(x) for x in given if type(x) is str or isinstance(x, os.PathLike)]
    paths = [path for path in paths if len(path) < _LONGEST_PATH and "\0" not in path]
    if is_reader:
        _require_plain_reading(function, paths, [*args, kwargs.get("file")][0])
        paths += [f"{path}.mat" for path in paths if function.__name__ == "loadmat"]
    before = {path: file_state(path) for path in paths if not os.path.isdir(path)}
    for path, state in before.items():
        if os.path.exists(path) or (is_reader and (len(before) == 1 or not set(path).isdisjoint("./\\"))):
            session().outside.probe((Path, path), partial(file_state, path), state)
    yield
    if any(file_state(path) != state for path, state in before.items()):
        raise side_effect("a file")


def _require_plain_reading(function: Any, strings: list[str], source: Any) -> None:
    hint = "read it before the call, and pass the data in"
    if function is open and isinstance(source, int):
        raise unsupported("reading from a file descriptor", hint)
    modes = [x for x in strings if set(x) <= set("rwaxbt+") and len(x) < 4 and x is not source]
    if function.__name__.endswith(("open", "memmap", "File", "load")) and set("".join(modes)) & set("wax+"):
        raise side_effect("a file")
    for path in strings:
        if "://" in path or (os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))):
            raise unsupported(f"reading from {path!r}", hint)


def asks_the_time(function: Any, args: tuple[Any, ...], code: Code) -> bool:
    if code is Code.NUMERIC:
        is_now = any(type(x) is str and x in ("now", "today") for x in args)
        return is_now and "time" in name_of(function).lower()
    is_converting = getattr(function, "__self__", None) is time and len(args) > (function is time.strftime)
    return code is Code.CLOCK and not is_converting


def require_repeatable(compute: Callable[[], Any]) -> None:
    """Refuse a computation that draws random numbers, as shown by two results that differ."""
    with without_draws():
        results = [
            substitute(compute(), lambda x: x.known() if isinstance(x, Traced) else x) for _ in range(2)
        ]
    if fingerprint(results[0]) != fingerprint(results[1]):
        raise random_draw()


def repeated(function: Any, is_unknown: bool, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function on plain values, and guard that the same call would give the same again."""
    kept = substitute((args, kwargs), _own_copy)

    def outcome() -> tuple[Any, ...]:
        args, kwargs = substitute(kept, _own_copy)
        return _listed(function(*args, **kwargs)), args, kwargs  # it may write to an array

    with without_draws():
        given = function(*args, **kwargs)
    result = _listed(given)
    state = SealedState((result, args, kwargs))
    is_for_its_effect = result is None and state.fingerprint == fingerprint((None, *kept))
    if state.unknown or (is_unknown and (is_for_its_effect or fingerprint(outcome()) != state.fingerprint)):
        hint = "call it before the transformed function, or at run time by gf.Custom with `result_like`"
        raise unsupported(f"{name_of(function)}, which keeps state of its own,", hint)
    key = id(getattr(function, "__self__", None)), name_of(function), fingerprint(kept)
    session().outside.probe(key, lambda: fingerprint(outcome()), state.fingerprint, state.references)
    if code_of(function) is Code.READING:  # what it gives outlives the call
        session().outside.reach(result, loose=True)
    return result if result is given else iter(result)


def _listed(x: Any) -> Any:
    """What is made lazily, as by `Path.glob`, has to be made now."""
    return list(x) if type(x) in (GeneratorType, map) else x


def _own_copy(x: Any) -> Any:
    return x.copy(order="K") if isinstance(x, np.ndarray) else x


def cached(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call of a `functools` cache, which may be cleared later. What it gives outlives the call."""
    outside = session().outside
    if outside.changed or outside.patched:  # it must not read what has been written, as it would not see that
        Exposure([function], by_name=True)
    result = function(*args, **kwargs)
    given, is_kept = (*args, *kwargs.values()), function.cache_parameters()["maxsize"] is None
    state = SealedState(None if is_kept else result)  # an unbounded cache gives the very object again
    if function not in outside or not _is_a_key(given) or any(map(is_record, state.references)):
        Exposure([function, given], by_name=True)
    else:
        again = partial(function, *args, **kwargs)
        key = id(function), fingerprint((args, kwargs))
        if is_kept:
            outside.probe(key, again, result)
        else:
            outside.probe(key, lambda: fingerprint(again()), state.fingerprint, result)
    outside.reach(result, loose=not is_kept)
    return result


def _is_a_key(x: Any) -> bool:
    """Whether a later call can pass it again."""
    return all(map(_is_a_key, x)) if type(x) is tuple else type(x) in ATOMS or x in session().outside

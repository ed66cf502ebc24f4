"""Sending transformed functions to other processes, each of which compiles them for its own CPU."""

from __future__ import annotations

import inspect
import linecache
import sys
from contextlib import suppress
from types import CodeType
from typing import Any

Sources = dict[str, list[str]]  # the lines of each file


def is_for_cloudpickle() -> bool:
    """Whether it is cloudpickle that called the `__reduce__` that calls this.

    It sends the functions of a script or a notebook by value, which pickle cannot. The protocol has no way
    to ask, and pickling itself runs in C, so the nearest frame is that of the pickler's `dump`.
    """
    caller = sys._getframe(1).f_back
    return caller is not None and "cloudpickle" in str(caller.f_globals.get("__name__"))


def importable_name(function: Any, by_value: bool) -> str | None:
    """The name under which another process finds this very object, if there is one."""
    if by_value and function.__module__ == "__main__":
        return None
    name: str = getattr(function, "__qualname__", "")
    found: Any = sys.modules.get(function.__module__)
    for part in name.split("."):
        found = getattr(found, part, None)
    return name if found is function else None


def sources_of(function: Any) -> Sources:
    """The text of a function and of the script's functions and classes that it names, however indirectly.

    Tracing reads it to follow branches and loops, and the receiver has no copy of a script or a cell.
    """
    sources: Sources = {}
    waiting, seen = [function], set()
    while waiting:
        x = waiting.pop()
        if id(x) in seen or not callable(x):
            continue
        seen.add(id(x))
        if inspect.isfunction(x):
            if x is function or x.__module__ == "__main__":
                sources[x.__code__.co_filename] = linecache.getlines(x.__code__.co_filename)
                waiting += [x.__globals__.get(name) for name in _names(x.__code__)]
                for cell in x.__closure__ or ():
                    with suppress(ValueError):  # not bound yet
                        waiting.append(cell.cell_contents)
        elif isinstance(x, type):
            waiting += vars(x).values() if x.__module__ == "__main__" else ()
        else:
            waiting += [type(x), *(getattr(x, name, None) for name in ("__wrapped__", "func", "__func__"))]
    return sources


def _names(code: CodeType) -> list[str]:
    inner = [name for x in code.co_consts if isinstance(x, CodeType) for name in _names(x)]
    return [*code.co_names, *inner]


def remember(sources: Sources) -> None:
    """Supply the files that this process lacks. Tracing checks any text against the code before using it."""
    for file, lines in sources.items():
        if lines and not linecache.getlines(file):
            linecache.cache[file] = sum(map(len, lines)), None, lines, file

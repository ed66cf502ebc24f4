"""Sending transformed functions to other processes, each of which compiles them for its own CPU."""

from __future__ import annotations

import inspect
import linecache
import sys
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from ..tracing.capture.syntax.source import find

Sources = list[tuple[FunctionType, str, list[str]]]  # functions, each with the name and the lines of its file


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
    sources: Sources = []
    waiting, seen = [function], set()
    while waiting:
        x = waiting.pop()
        if id(x) in seen or not callable(x):
            continue
        seen.add(id(x))
        if inspect.isfunction(x):
            if x is function or x.__module__ == "__main__":
                file = _file_of(x)
                sources.append((x, file, linecache.getlines(file)))
                waiting += [x.__globals__.get(name) for name in _names(x.__code__)]
                for cell in x.__closure__ or ():
                    with suppress(ValueError):  # not bound yet
                        waiting.append(cell.cell_contents)
        elif isinstance(x, type):
            waiting += vars(x).values() if x.__module__ == "__main__" else ()
        else:
            waiting += [type(x), *(getattr(x, name, None) for name in ("__wrapped__", "func", "__func__"))]
            waiting += x.args if isinstance(x, partial) else ()
    return sources


def _file_of(function: FunctionType) -> str:
    """The code of a magic, such as `%%time`, does not name the text that it was made from."""
    code = function.__code__
    found = None if linecache.getlines(code.co_filename) else find(code, function.__globals__)
    return (found.code if found else code).co_filename


def _names(code: CodeType) -> list[str]:
    inner = [name for x in code.co_consts if isinstance(x, CodeType) for name in _names(x)]
    return [*code.co_names, *inner]


def remember(sources: Sources) -> None:
    """Give their text back to functions that arrived without. Tracing checks it against the code."""
    for function, file, lines in sources:
        if not lines or linecache.getlines(function.__code__.co_filename) == lines:
            continue
        if function.__module__ != "__main__" and importable_name(function, by_value=False):
            continue  # this process has its own copy of the module
        while linecache.getlines(file) not in ([], lines):
            file += "'"  # another file has that name here
        linecache.cache[file] = sum(map(len, lines)), None, lines, file
        function.__code__ = _in_file(function.__code__, file)


def _in_file(code: CodeType, file: str) -> CodeType:
    """cloudpickle may replace the name of the file, which errors and tracing both need."""
    constants = tuple(_in_file(x, file) if isinstance(x, CodeType) else x for x in code.co_consts)
    return code.replace(co_filename=file, co_consts=constants)

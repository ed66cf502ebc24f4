"""CPython's C API, called from Python. Needs no LLVM, so it is cheap to import."""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from typing import Any

WORD = 8


def python_api(name: str) -> int:
    """The address of a function."""
    return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0


def python_function(name: str, returns: Any, *params: Any) -> Any:
    """Unlike an attribute of `ctypes.pythonapi`, its signature is not shared with other libraries."""
    return ctypes.PYFUNCTYPE(returns, *params)(python_api(name))


@cache
def c_library() -> ctypes.CDLL:
    """With the math functions."""
    return ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)


def keep_forever(thing: object) -> None:
    """Native code may use it even while the interpreter tears its modules down."""
    python_function("Py_IncRef", None, ctypes.py_object)(thing)

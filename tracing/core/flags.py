"""`x.flags` and `x.setflags` of a traced array. Only the call's own arrays can be frozen."""

from __future__ import annotations

from typing import Any

import numpy as np

from .dispatch import dispatch
from .operands import static
from .registry import unsupported
from .trace import current
from .traced import TracedArray

_HINT = "do that before or after the call, or on a .copy()"


class Flags:
    __slots__ = ("_array",)

    def __init__(self, array: TracedArray) -> None:
        self._array = array

    @property
    def writeable(self) -> bool:
        x = self._array
        if not x.read_only and (x.cell.outside or x.cell.given):
            raise unsupported("asking whether an array from outside the call is writeable", _HINT)
        return not x.read_only

    @writeable.setter
    def writeable(self, value: Any) -> None:
        set_flags(self._array, value)

    def __getattr__(self, name: str) -> Any:
        if name in ("behaved", "carray", "farray", "num", "owndata"):  # which a copy would answer otherwise
            raise unsupported(f"`flags.{name}` of a traced array", _HINT)
        return getattr(dispatch(np.ndarray.flags, (self._array,), {}), name)

    def __getitem__(self, key: str) -> Any:
        return getattr(self, _name_of(key))

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self, _name_of(key), value)


def _name_of(key: str) -> str:
    _ = np.empty(0).flags[key]  # type: ignore[index,unused-ignore]  # NumPy's own KeyError
    short = {"C": "c_contiguous", "F": "fortran", "W": "writeable", "A": "aligned", "X": "writebackifcopy"}
    return (short | {"O": "owndata", "B": "behaved", "CA": "carray", "FA": "farray"}).get(key, key.lower())


def set_flags(x: TracedArray, write: Any = None) -> None:
    read_only = write is not None and not static(write, "a flag")
    if write is None or (read_only and x.read_only):
        return
    is_shared = (x.cell.outside or x.cell.given) and not (x.path and read_only)
    if is_shared or x.scope is not current().scope or (x.path and x.read_only):
        raise unsupported("setting the flags of an array that was made elsewhere", _HINT)
    x.read_only = read_only

"""The contents of an argument that a trace has used, and telling whether another array has the same.

Note [Telltales]
A function may be specialised on many contents that differ only near their ends, so that comparing with each
in turn would take many passes. So each notes one byte that tells it from every earlier one, and those bytes
are compared first. A call tries the newest first, and so compares in full only the contents that it has.
"""

from __future__ import annotations

import datetime
from typing import Any

import numpy as np

from .types import Array

_LABELS = {str, bytes, np.str_, datetime.date}  # equal ones cannot be told apart
_GAPS = {type(None), float}


def is_label_array(x: Any) -> bool:
    """Whether it holds strings, dates, durations or records. The IR has no type for these."""
    if type(x) is not np.ndarray:
        return type(x) in (np.datetime64, np.timedelta64)
    if x.dtype.kind != "O":
        return x.dtype.kind in "SUTMm" or (x.dtype.names is not None and not x.dtype.hasobject)
    classes = set(map(type, x.flat))
    if classes.isdisjoint(_LABELS) or not classes <= _LABELS | _GAPS:
        return False
    return float not in classes or all(item != item for item in x.flat if type(item) is float)


def _bytes_of(array: Array) -> Any:
    """In C order, and where they lie if that is possible. Those of an object array are addresses."""
    return array.tobytes() if array.dtype.hasobject else array.ravel().view(np.uint8)


def _items(array: Array) -> list[Any]:
    return [(type(x), None if type(x) is float else x) for x in array.flat]


class Frozen:
    """A copy of an array or a NumPy scalar. Two are equal if their dtypes, shapes and contents are."""

    def __init__(self, x: Any) -> None:
        array = np.asarray(x)
        self.is_scalar = isinstance(x, np.generic)
        self.telltales: set[int] = set()  # offsets in `data`: see Note [Telltales]
        if array.dtype.hasobject or not array.nbytes:
            self.array = np.array(array, order="C")
            self.data = self.array.tobytes() if array.dtype.kind == "O" else b""
        else:
            self.data = array.tobytes()
            self.array = np.ndarray(array.shape, array.dtype, self.data)

    def thawed(self) -> Any:
        return self.array[()] if self.is_scalar else self.array.copy()

    def matches(self, x: Any) -> bool:
        array, ours = np.asarray(x), self.array
        if array.shape != ours.shape or array.dtype != ours.dtype:
            return False
        if array.dtype.kind == "T":
            return _items(array) == _items(ours)
        if array.dtype.kind == "O":
            return array.tobytes() == self.data or (is_label_array(array) and _items(array) == _items(ours))
        return not self.data or (self.may_match(array) and self.data.startswith(_bytes_of(array)))

    def may_match(self, array: Array) -> bool:
        """By the telltales alone."""
        for offset in self.telltales:
            k, rest = divmod(offset, array.itemsize)
            if array.flat[k : k + 1].tobytes()[rest] != self.data[offset]:
                return False
        return True

    def tell_from(self, earlier: Frozen) -> None:
        ours, theirs = self.array, earlier.array
        if (
            self.data
            and not ours.dtype.hasobject
            and (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        ):
            differs = _bytes_of(ours) != _bytes_of(theirs)
            self.telltales.update([int(differs.argmax())] if differs.any() else [])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frozen) and self.is_scalar == other.is_scalar and self.matches(other.array)

    def __hash__(self) -> int:
        return hash((self.array.dtype.kind, self.array.shape))

    def __repr__(self) -> str:
        return repr(self.array)

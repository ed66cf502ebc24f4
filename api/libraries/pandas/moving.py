"""Operations that only move entries about: selecting, sorting, joining, reshaping and storing.

Note [Codes]
pandas runs the operation on tables in which each number is replaced by a code for its place, and then again
with the codes negated. An entry of the result that changes its sign is a code, and says what to gather. One
that stays is a constant. A third run, on the true dtypes, gives the labels, the dtypes and the errors.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ...tracing.capture.python.watching import watched
from ...tracing.core.known import token
from ...tracing.core.operands import as_array, value_of
from ...tracing.core.traced import Traced, TracedArray, substitute, wish_for
from .held import Held, held
from .tables import (
    COPIES_ON_WRITE,
    Cells,
    Untraceable,
    arrays_in,
    copied,
    entangled,
    is_frame,
    is_plain_table,
    is_table,
    keys_of,
    known,
    overlap,
    parts_of,
    plain,
    sample_of,
    table,
    viewed,
    with_columns,
)


class _Codes:
    """The entries that an operation is given, numbered. Codes are halves, so none looks like an int."""

    def __init__(self, keys: Iterable[Any]) -> None:
        self.keys = list(keys)
        self.sources: list[Any] = []
        self.starts = [0]
        self.kept: list[Any] = []
        self.shared: list[tuple[Any, list[Any]]] = []  # plain operands, and the arrays whose memory they have

    def operand(self, x: Any, sign: int) -> Any:
        """With a sign of 0, it has the true dtypes."""
        if is_table(x):
            are_keys = [key in self.keys for key in keys_of(x)] if is_frame(x) else [False]
            wish_for([column for column, is_key in zip(x._data, are_keys) if is_key], is_direct=True)
            pairs = zip(x._data, are_keys)
            result = with_columns(x, [known(c) if is_key else self._coded(c, sign) for c, is_key in pairs])
        elif isinstance(x, Traced):
            result = self._coded(x, sign)
        else:
            return x
        if not sign and not (is_table(x) and COPIES_ON_WRITE):
            self.shared.append((result, arrays_in(x._data if is_table(x) else [x])))
        return result

    def _coded(self, x: Any, sign: int) -> Any:
        if isinstance(x, Held) or not sign or (x.is_constant and x.dtype.kind == "b"):
            return sample_of(x)
        shape = plain(x.shape)
        if not any(x is source for source in self.sources):
            self.sources.append(x)
            self.starts.append(self.starts[-1] + int(np.prod(shape)))
        k = next(k for k, source in enumerate(self.sources) if source is x)
        return sign * (np.arange(self.starts[k], self.starts[k + 1]).reshape(shape) + 0.5)

    def result(self, true: Any, first: Any, second: Any) -> Any:
        if type(true) is tuple:
            return tuple(map(self.result, true, first, second))
        if not is_plain_table(true):
            return self._item(true, first, second)
        if not all(a.equals(b) for other in (first, second) for a, b in zip(true.axes, other.axes)):
            raise Untraceable("labels that depend on traced values")
        (rows, keys, name, data), (*_, ours), (*_, theirs) = map(parts_of, (true, first, second))
        columns = list(map(self._column, data, ours, theirs))
        shared = [x for operand, arrays in self.shared if overlap(operand, true) for x in arrays]
        copies = [
            entangled(copied(x), [y for y in used if any(y is z for z in shared)]) for x, used in columns
        ]
        self.kept = [x if any(x is y for y in used) else None for x, used in columns]
        return table(rows, keys, name, copies)

    def _item(self, true: Any, first: Any, second: Any) -> Any:
        if not (isinstance(first, float) and first and first == -second):
            return true
        k = int(np.searchsorted(self.starts, first)) - 1
        x = self.sources[k]
        x = np.reshape(x, -1)[int(first) - self.starts[k]] if isinstance(x, TracedArray) else x
        return (
            np.asarray(x).dtype.type(x) if not isinstance(x, Traced) else as_array(x).astype(type(true))[()]
        )

    def _column(self, true: Any, first: Any, second: Any) -> tuple[Any, list[Any]]:
        """And the sources that it is made of."""
        if isinstance(first, Held):
            if first is second:
                return true, []
            if not isinstance(true, Held) or true.get().dtype != object:
                raise Untraceable("this dtype")
            return Cells([*map(self._item, true.get(), first.get(), second.get())]), []
        is_code = (first == -second) & (first != 0) if first.dtype.kind == "f" else np.zeros(len(first), bool)
        if not np.array_equal(first[~is_code], second[~is_code], equal_nan=True):
            raise Untraceable("these arguments")
        places = first[is_code].astype(int)
        owners = np.searchsorted(self.starts, places, side="right") - 1
        numbers = np.unique(owners)
        used = [self.sources[k] for k in numbers]
        if all(x.is_constant for x in used):
            return true, used
        if isinstance(true, Held):
            if true.get().dtype != object:
                raise Untraceable(true)
            return Cells([*map(self._item, true.get(), first, second)]), used
        parts = [np.reshape(x, -1).astype(true.dtype) for x in map(as_array, used)]
        offsets = np.cumsum([0, *np.diff(self.starts)[numbers]])
        positions = np.empty(len(first), int)
        positions[is_code] = places - np.take(self.starts, owners) + offsets[np.searchsorted(numbers, owners)]
        rest = true[~is_code]
        is_uniform = rest.tobytes() == rest[:1].tobytes() * len(rest)
        positions[~is_code] = offsets[-1] + (0 if is_uniform else np.arange(len(rest)))
        parts += [rest[:1] if is_uniform else rest] * bool(len(rest))
        is_whole = len(parts) == 1 and np.array_equal(positions, np.arange(offsets[-1]))
        if is_whole and (used[0].dtype, used[0].ndim) == (true.dtype, 1):
            return used[0], used
        return gathered(np.concatenate(parts) if parts[1:] else parts[0], positions), used


def rearranged(function: Callable[..., Any], *operands: Any, keys: Iterable[Any] = ()) -> Any:
    """What a function gives that moves the entries of its operands, and reads only the columns in `keys`."""
    return moved(function, operands, keys)[0]


def moved(function: Callable[..., Any], operands: Any, keys: Iterable[Any] = ()) -> tuple[Any, list[Any]]:
    """Likewise, and for each column of the result the operand's array that it equals, or None."""
    codes = _Codes(keys)

    def run(sign: int) -> Any:
        return function(*substitute(operands, partial(codes.operand, sign=sign)))

    true = run(0)
    with warnings.catch_warnings(action="ignore"):
        try:
            first, second = run(1), run(-1)
        except (TypeError, ValueError, LookupError):
            raise Untraceable("these arguments") from None
    return codes.result(true, first, second), codes.kept


def guarded(*arguments: Any) -> Any:
    """Around a run of pandas that may call the user's functions among these."""
    return watched(len, arguments, {})


def gathered(array: Any, positions: Any) -> Any:
    """At constant positions. A slice is cheaper where it will do."""
    if len(positions) > 1 and (steps := np.diff(positions))[0] > 0 and (steps == steps[0]).all():
        return copied(array[int(positions[0]) : int(positions[-1]) + 1 : int(steps[0])])
    return array[positions]


def rows_at(t: Any, where: Any, rows: Any = None) -> Any:
    """The rows at a slice, at positions or in a mask. Their labels are found only if they are needed."""
    if type(where) is not slice:
        where = as_array(where)
        where = np.flatnonzero(known(where)) if where.is_constant and where.dtype == bool else where
        where = known(where) if isinstance(where, Traced) and where.is_constant else where
    is_constant = type(where) is np.ndarray and where.min(initial=0) >= 0
    is_constant = is_constant and type(t._rows.size) is int and where.max(initial=0) < t._rows.size
    pick: Any = partial(gathered, positions=where) if is_constant else lambda x: x[where]
    data = [x if isinstance(x, Held) else pick(x) for x in t._data]
    if type(where) is slice:
        data = [viewed(x, source) for x, source in zip(data, t._data)]
        how: Any = tuple(
            x if x is None else token(value_of(x)) for x in (where.start, where.stop, where.step)
        )
    else:
        how = where.tobytes() if type(where) is np.ndarray else token(where.read())
    size = (arrays_in(data) or [as_array(np.zeros(t._rows.size, bool))[where]])[0].shape[0]
    fixed = copied(where) if isinstance(where, Traced) else where

    def taken(x: Any) -> Any:
        return x.derived(lambda values: values[plain(fixed)], size, how) if isinstance(x, Held) else x

    return table(taken(t._rows) if rows is None else held(rows), t._keys, t._name, map(taken, data))


def columns_at(t: Any, select: Callable[[Any], Any], view: bool = True) -> Any:
    """What a function gives that only selects or renames columns. It is tried on a row of their positions."""
    found = select(pd.DataFrame([np.arange(len(t._data))], columns=keys_of(t)))
    data = [(viewed if view else copied)(t._data[k]) for k in np.ravel(found).astype(int)]
    if type(found) is pd.Series:
        return table(t._rows, None, found.name, data)
    return table(t._rows, held(found.columns), None, data)


def positions_in(t: Any) -> Any:
    """A plain Series with a table's row labels, and their positions."""
    rows = t._rows.get()
    return pd.Series(np.arange(len(rows)), rows)

"""Reading and writing the entries that an index names."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....tracing.capture.python.ported import holds_unknown
from ....tracing.core.registry import unsupported
from .dense import array_of
from .entries import (
    COLUMNS,
    ROWS,
    UNSURE,
    Entries,
    canonical,
    grouped,
    joined,
    members,
    pointers_of,
    row_pointers,
    runs,
    totals,
)
from .plain import left_open

SET, ADD, ERASE = range(3)


def two_parts(key: Any) -> tuple[Any, Any]:
    """An index for each axis: a slice, an integer or an array."""
    if not isinstance(key, tuple):
        is_mask = np.ndim(key) == 2 and np.asarray(key).dtype == bool
        key = np.nonzero(key) if is_mask else (key,)
    if any(part is None for part in key):
        raise unsupported("a new axis in the index of a sparse matrix", "use .reshape")
    if len(key) > 2:
        raise IndexError("invalid number of indices")
    return _part(key[0]), _part(key[1] if len(key) == 2 else ...)


def _part(index: Any) -> Any:
    if isinstance(index, list | tuple | range):
        return np.asarray(index) if len(index) else np.zeros(0, int)
    return slice(None) if index is ... else index


def is_whole(index: Any) -> bool:
    return isinstance(index, slice) and index.start is None and index.stop is None and index.step is None


def positions(index: Any, extent: Any) -> Any:
    return left_open(np.arange(extent, dtype=np.int32)[left_open(index)])


def is_block(row: Any, column: Any) -> bool:
    """Whether each row that is named meets each column. Otherwise they are paired."""
    if isinstance(row, slice) or isinstance(column, slice) or not (np.ndim(row) and np.ndim(column)):
        return True
    is_a_row = column.ndim == 1 or _is_one(column.shape[0])
    return row.ndim == 2 and _is_one(row.shape[1]) and is_a_row


def _is_one(extent: Any) -> bool:
    return not holds_unknown(extent) and extent == 1


def block(e: Entries, row: Any, column: Any) -> Entries:
    if e.major == COLUMNS:
        return block(e.transposed(), column, row).transposed()
    e = grouped(e).copy() if is_whole(row) else _rows(grouped(e), np.ravel(positions(row, e.shape[0])))
    if is_whole(column):
        return e
    wanted = np.ravel(positions(column, e.shape[1]))
    owners, found = members(pointers_of(wanted, e.shape[1]), e.columns)
    columns = np.argsort(wanted, kind="stable")[found].astype(e.columns.dtype)
    ascends = not isinstance(column, np.ndarray) and (not isinstance(column, slice) or column.step is None)
    return e.taken(
        owners, columns=columns, shape=(e.shape[0], len(wanted)), canonical=e.canonical and ascends
    )


def _rows(e: Entries, wanted: Any) -> Entries:
    owners, found = members(row_pointers(e), wanted)
    return e.taken(found, rows=owners.astype(e.rows.dtype), shape=(len(wanted), e.shape[1]))


def entry(e: Entries, row: Any, column: Any) -> Any:
    """In compressed form it costs one row, or column."""
    if e.major == COLUMNS:
        return entry(e.transposed(), column, row)
    i, j = positions(row, e.shape[0]), positions(column, e.shape[1])
    part = slice(None) if e.pointers is None else slice(e.pointers[i], e.pointers[i + 1])
    is_there = (e.rows[part] == i) & (e.columns[part] == j)
    return np.sum(np.where(is_there, e.values[part], False), dtype=e.values.dtype)


def located(e: Entries, rows: Any, columns: Any) -> tuple[Any, Any]:
    """The position of each place among canonical entries, or the one after them; and which are there."""
    if e.major == COLUMNS:
        return located(e.transposed(), columns, rows)
    wanted, keys = rows.astype(np.int64) * e.shape[1] + columns, e.keys()
    found = np.searchsorted(keys, wanted)
    is_there = np.append(keys, -1)[found] == wanted
    return np.where(is_there, found, len(keys)), is_there


def picked(e: Entries, rows: Any, columns: Any) -> Any:
    e = canonical(e, max(e.major, ROWS))
    return np.append(e.values, np.zeros(1, e.values.dtype))[located(e, rows, columns)[0]]


def places(shape: Any, row: Any, column: Any) -> tuple[Any, Any]:
    """The row and the column of each entry that is named, in two arrays of one shape."""
    rows, columns = positions(row, shape[0]), positions(column, shape[1])
    if (isinstance(row, slice) or isinstance(column, slice)) and np.ndim(rows) and np.ndim(columns):
        rows, columns = np.ravel(rows)[:, None], np.ravel(columns)
    rows, columns = np.broadcast_arrays(rows, columns)
    return rows, columns


def written(shape: Any, dtype: Any, rows: Any, columns: Any, value: Any) -> Entries:
    """A value for each place. As in SciPy, a column may be given as a vector, and a vector as a column."""
    values = np.asarray(array_of(value)).astype(dtype)
    if values.ndim and np.ndim(rows) < 2:
        values = values.ravel()
    elif values.ndim == 1 and _is_one(rows.shape[1]):
        values = values[:, None]
    values = np.broadcast_to(values, np.shape(rows) or (1,)).flatten()
    return Entries(values, np.ravel(rows).astype(np.int32), np.ravel(columns).astype(np.int32), shape)


def replayed(log: Entries, modes: Any, statements: Any, major: int) -> Entries:
    """What is left by a series of writes. Of those that one statement makes to one place, the last counts."""
    keys = log.keys() if major == ROWS else log.transposed().keys()
    order, starts, numbers = runs(keys)
    first, modes, statements = order[starts], modes[order], statements[order]
    times, latest = np.arange(len(order)), np.zeros(len(first), np.int64)
    np.maximum.at(latest, numbers, np.where(modes == ADD, 0, times))
    counts = (times >= latest[numbers]) & (modes != ERASE)
    counts[:-1] &= starts[1:] | (statements[1:] != statements[:-1])
    values = totals(np.where(counts, log.values[order], False), numbers, len(first))
    left = log.taken(first, values=values, major=major, canonical=True)
    return left.taken(totals(counts, numbers, len(first)))


def last_of(wanted: Any, extent: Any) -> Any:
    """For each row or column, its last place in `wanted`, or -1."""
    found = np.full(extent, -1)
    found[wanted] = np.arange(len(wanted))
    return found


def with_block(e: Entries, row: Any, column: Any, new: Entries) -> Entries:
    """The entries that the block held become zeros, as in SciPy's compressed formats."""
    rows, columns = np.ravel(positions(row, e.shape[0])), np.ravel(positions(column, e.shape[1]))
    if new.shape != (len(rows), len(columns)):
        raise ValueError("shape mismatch in assignment")
    by_row, by_column = last_of(rows, e.shape[0]), last_of(columns, e.shape[1])
    is_inside = (by_row[e.rows] >= 0) & (by_column[e.columns] >= 0)
    cleared = e.changed(values=np.where(is_inside, False, e.values))
    moved = Entries(new.values.astype(e.values.dtype), rows[new.rows], columns[new.columns], e.shape)
    is_last = (by_row[moved.rows] == new.rows) & (by_column[moved.columns] == new.columns)
    return joined([cleared, moved.taken(is_last)], e.shape).changed(zeros=UNSURE)

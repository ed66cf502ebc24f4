"""Who else sees a matrix's memory. Tracing does not follow this module.

Note [Shared memory]
A matrix of SciPy's keeps the arrays that it was built from, and shares them with views such as `A.T`. Many
methods also *tidy* it: they sort the entries and merge duplicates, in place if it is compressed. A twin
shares only its values. For the rest, a record by their cell says what SciPy would have done, and whatever
would show the difference is refused. A record is no part of the twin, so `A.sum()` changes no argument.
"""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....ir.program import Value
from ....tracing.core.operands import as_array
from ....tracing.core.ports import class_of
from ....tracing.core.storage import Cell, Stale
from ....tracing.core.trace import current, here
from ....tracing.core.traced import Traced, TracedArray
from .plain import model, refuse_if

_COPY = "build the matrix with copy=True, and take a .copy() of its .data"
_MARKS = ("tidied", "compacted", "written")


class _Record:
    def __init__(self) -> None:
        self.lent: list[Traced] = []  # the user's arrays that a matrix was built from
        self.indices: list[tuple[Traced, Traced, Value]] = []  # our copy, the user's array, and its cell then
        self.owners: list[tuple[Any, Any]] = []  # those matrices, and the scopes in which they were built
        self.shown: list[weakref.ref[Traced]] = []  # as `.data`
        self.tidied = self.compacted = self.written = False
        self.detached: Any = None  # the contents when SciPy's matrix went on with a copy

    @property
    def is_visible(self) -> bool:
        return bool(self.lent) or any(ref() is not None for ref in self.shown)


def record_of(values: Any) -> _Record:
    if not isinstance(values, Traced):
        return _Record()
    return current().records.setdefault(values.cell, _Record())  # type: ignore[no-any-return]


def lend(matrix: Any, values: Any, given: Sequence[Any], ours: Sequence[Any]) -> None:
    """The matrix was built from these arrays without copying. SciPy keeps indices that need no conversion."""
    record = record_of(matrix._stored.values)
    record.owners.append((matrix, current().scope))
    record.lent += [values] if values is matrix._stored.values else []
    for theirs, copy in zip(given, ours):
        if isinstance(theirs, np.ndarray) and theirs.dtype == copy.dtype:
            record.lent.append(theirs := as_array(theirs))
            record.indices.append((as_array(copy), theirs, theirs.cell.value))


def rebound(old: Any, new: Any) -> None:
    """After `A.data = new`, which keeps the indices."""
    record = record_of(new)
    record.indices += record_of(old).indices
    record.lent += [as_array(new), *(theirs for _, theirs, _ in record.indices)]


def shown(values: Any) -> Any:
    """The values under a name of their own, so that we can tell whether the user still has them."""
    record = record_of(values)
    record.written = True
    record.shown = [ref for ref in record.shown if ref() is not None]
    for ref in record.shown:
        if is_same(ref(), values):
            return ref()
    if isinstance(values, Traced):
        values = TracedArray(values.kind, values.cell, values.path, values.read_only)
        record.shown.append(weakref.ref(values))
    return values


def is_same(a: Any, b: Any) -> bool:
    return a is b or (
        isinstance(a, Traced) and isinstance(b, Traced) and (a.cell, a.path) == (b.cell, b.path)
    )


def checked(e: Any) -> tuple[bool, bool, bool]:
    """Before entries are read: whether their memory was tidied, rid of zeros, or perhaps written to."""
    if not isinstance(e.values, Traced) or not (records := current().records):
        return False, False, False
    if e.values.picked_at or e.values.cell.source is not None:  # joined or passed on, so it may be any other
        for what in _MARKS:
            if any(getattr(other, what) for other in records.values()):
                setattr(record_of(e.values), what, True)
    if not (record := records.get(e.values.cell)):
        return False, False, False
    _ = e.values.cell.value  # which refuses a view of a matrix that has moved its entries
    cells = [x.cell for x in (e.rows, e.columns, e.pointers) if isinstance(x, Traced)]
    for copy, theirs, before in record.indices:
        if theirs.cell.contents is not before and copy.cell in cells:
            refuse_if(theirs != copy, "a sparse matrix whose index array was changed later", _COPY)
    if record.detached is not None and record.detached is not e.values.cell.contents:
        refuse_if(True, "a write to values that SciPy may have stopped sharing with a matrix", _COPY)
    return record.tidied, record.compacted, record.written


def is_own(matrix: Any) -> bool:
    """Whether it was built here from the user's arrays, so that it may simply be tidied."""
    return any(
        x is matrix and scope is current().scope for x, scope in record_of(matrix._stored.values).owners
    )


def mark(values: Any, what: str) -> None:
    for cell in [values.cell, *values.cell.twins] if isinstance(values, Traced) else ():
        setattr(current().records.setdefault(cell, _Record()), what, True)


def detach(values: Any) -> None:
    """SciPy's matrix now has a copy of the values, and ours has not."""
    if (record := record_of(values)).is_visible:
        record.detached = values.cell.value


def is_visible(values: Any) -> bool:
    return record_of(values).is_visible


def forbid_moving(moves: Any) -> None:
    refuse_if(moves, "moving a sparse matrix's entries within arrays that it shares", _COPY)


def moved(old: Any, new: Any, moves: Any, is_likely: bool) -> None:
    """SciPy has put the new values in the memory of the old ones. `moves` says if that changed any array."""
    if not isinstance(old, Traced):
        return
    record = record_of(old)
    cells: list[Cell] = [old.cell, *(x.cell for x in record.lent)]
    if record.is_visible and is_likely and not any(cell.outside or cell.given for cell in cells):
        for cell in cells:
            cell.hold(Stale(here(), frozenset([here()])))
    elif record.is_visible:
        forbid_moving(moves)
    if isinstance(new, Traced) and new.cell is not old.cell and not isinstance(old.cell.contents, Stale):
        new.cell.entangle([old.cell], here())


def tidies(method: Any, matrix: Any, *args: Any, **kwargs: Any) -> bool:
    """Whether a method or a function tidies the matrix, as releases differ."""
    cls, data, zeros = class_of(matrix), np.ones(2, matrix.dtype), np.zeros(2, int)
    parts = (zeros, [0, 2, 2][: matrix.ndim + 1]) if matrix.format != "coo" else ((zeros,) * matrix.ndim,)
    untidy = cls((data, *parts), (2,) * matrix.ndim)
    with warnings.catch_warnings(action="ignore"):
        (getattr(cls, method) if isinstance(method, str) else method)(untidy, *model(args), **kwargs)
    return bool(untidy.nnz == 1)

"""The twin of `lil` and `dok` matrices, which are filled entry by entry."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from ....tracing.capture.python.ported import holds_unknown
from . import entries, indexing, plain
from .dense import array_of
from .entries import ROWS, Entries, canonical
from .formats import Format
from .matrices import entries_of, holding, twin


class _Log:
    """A matrix's entries, and the writes that it has had since, as lists of arrays."""

    def __init__(self, start: Entries) -> None:
        self.restart(start)

    def restart(self, start: Entries) -> None:
        self.start = start
        self.values: list[Any] = []
        self.rows: list[Any] = []
        self.columns: list[Any] = []
        self.modes: list[Any] = []
        self.steps: list[Any] = []  # how many writes of its statement come before each

    def append(self, values: Any, rows: Any, columns: Any, modes: Any, steps: Any) -> None:
        self.values.append(values)
        self.rows.append(rows)
        self.columns.append(columns)
        self.modes.append(modes)
        self.steps.append(steps)


class _Increment:
    """What `K[i, j] += x` has in place of the old entry, and then of the new one."""

    def __init__(self, amount: Any = None) -> None:
        self.amount = amount

    def __iadd__(self, amount: Any) -> _Increment:
        return _Increment(amount.toarray() if plain.is_sparse(amount) else np.asarray(array_of(amount)))

    def __isub__(self, amount: Any) -> _Increment:
        return _Increment(-self.__iadd__(amount).amount)


class Assembled(Format, of=plain.classes("lil", "dok")):
    """A write only appends to a log, so a loop of writes is kept, and costs one sort when it is over."""

    _changing = (*Format._changing, "__iadd__", "__isub__")

    def __init__(self, original: type, e: Entries, ndim: int = 2) -> None:
        self._log = _Log(e)
        super().__init__(original, e, ndim)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override,unused-ignore]
        """Tracing would take one of the dok classes for a dict."""
        return plain.in_format(vars(self).get("_original", sparse.lil_array), "lil")

    def _hold(self, e: Entries) -> None:
        """In place, for every matrix that shares the log."""
        self._log.restart(canonical(e).changed(pointers=None, shuffled=self.format == "dok"))

    @property
    def _stored(self) -> Entries:  # type: ignore[override]
        return self._log.start

    def _entries(self) -> Entries:
        e, log = self._stored, self._log
        if plain.is_blank(log):
            return e
        zeros = np.zeros(len(e.values), np.int32)
        rows, columns = _extended(e.rows, log.rows), _extended(e.columns, log.columns)
        modes, steps = _extended(zeros, log.modes), _extended(zeros, log.steps)
        writes = Entries(_extended(e.values, log.values), rows, columns, e.shape, shuffled=e.shuffled)
        return indexing.replayed(writes, modes, np.arange(len(steps)) - steps, ROWS).without_zeros()

    real, imag = property(lambda self: self.tocsr().real), property(lambda self: self.tocsr().imag)

    def __abs__(self) -> Any:
        return abs(self.tocsr())

    def __neg__(self) -> Any:
        return -self.tocsr() if self.format == "lil" else self._mapped(np.negative)

    def _as(self, cls: type) -> Any:
        """The two share every write to an entry."""
        result = holding(cls, entries.empty(self._stored.shape, self.dtype), self.ndim)
        result._log = self._log
        return result

    def __copy__(self) -> Any:
        return self._as(self._original)

    def __setitem__(self, key: Any, value: Any) -> None:
        is_whole = isinstance(key, tuple) and len(key) == 2 and all(map(indexing.is_whole, key))
        if not (is_whole and self.format == "lil" and plain.is_sparse(value) and value.shape == self.shape):
            return super().__setitem__(key, value)
        if value.format == "lil" and value.dtype == self.dtype and plain.is_twin(value):
            self._log = value._log  # SciPy takes the other's lists
        else:
            self._update(twin(value))

    def _summand(self, key: Any) -> Any:
        return _Increment() if self.dtype.kind in "fc" else self[key]

    def _write(self, rows: Any, columns: Any, value: Any) -> None:
        is_sum, log = isinstance(value, _Increment), self._log
        new = indexing.written(self.shape, self.dtype, rows, columns, value.amount if is_sum else value)
        modes = np.full(len(new.values), indexing.ADD if is_sum else indexing.SET, np.int32)
        if not is_sum and not holds_unknown(value):  # as in `K[i, :] = 0`, which must not fill the row
            modes[new.values == 0] = indexing.ERASE
        steps = np.arange(len(modes), dtype=np.int32)
        if plain.is_in_a_kept_loop():  # what that appends must all be of one length
            for k in range(len(steps)):
                log.append(
                    new.values[k, None],
                    new.rows[k, None],
                    new.columns[k, None],
                    modes[k, None],
                    steps[k, None],
                )
        else:
            log.append(new.values, new.rows, new.columns, modes, steps)

    def _update(self, new: Any) -> Any:
        e = new._entries()
        if self.format == "lil":  # it gets new lists, and leaves the old ones to any that share them
            self._log = _Log(e)
        self._hold(e.changed(values=e.values.astype(self.dtype)).without_zeros())
        return self

    def __iadd__(self, other: Any) -> Any:
        return self._update(_as_sparse(self + other)) if self.format == "lil" else NotImplemented

    def __isub__(self, other: Any) -> Any:
        return self._update(_as_sparse(self - other)) if self.format == "lil" else NotImplemented


def _extended(first: Any, later: list[Any]) -> Any:
    return plain.left_open(np.concatenate([first] + later))  # noqa: RUF005  # `*` would unroll the list's loop


def _as_sparse(x: Any) -> Any:
    return holding(plain.classes("coo")[0], entries_of(x))

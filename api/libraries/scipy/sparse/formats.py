"""The twin of each format: how it holds its entries, and what it shows of them."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from ....tracing.capture.python.ported import holds_unknown
from ....tracing.core.operands import static
from ....tracing.core.registry import unsupported
from . import entries, indexing, plain
from .arithmetic import Sparse
from .dense import array_of
from .entries import COLUMNS, EXACT, ROWS, UNGROUPED, Entries, canonical
from .matrices import entries_of, holding, major_of


def from_parts(cls: type, shape: Any, values: Any, first: Any, second: Any, *state: Any) -> Any:
    """The twin for `plain.parts_of`. `state` is `canonical`, and perhaps `zeros` and `shuffled`."""
    name, sides = plain.format_of(cls), (1, *shape)[-2:]
    if name == "dia":
        return Diagonals(cls, None, bands=(values, second, shape))
    is_canonical, zeros, shuffled = (*state, EXACT, False)[:3]
    is_canonical, shuffled = bool(is_canonical), bool(shuffled)
    if name in ("csr", "csc"):
        lines = entries.groups_of(first, len(values))
        rows, columns = (lines, second) if name == "csr" else (second, lines)
        e = Entries(values, rows, columns, sides, zeros, major_of(cls), is_canonical, shuffled, first)
    else:
        major = ROWS if is_canonical else UNGROUPED
        e = Entries(values, first, second, sides, zeros, major, is_canonical, shuffled)
    return holding(cls, e, len(shape))


class Format(Sparse):
    @classmethod
    def of(cls, x: Any) -> Any:
        return from_parts(type(x), x.shape, *plain.constant_parts(x))

    @classmethod
    def _joined(cls, x: Any) -> Any:
        """For a path on which the matrix is still plain."""
        return plain.read_only_twin(x)

    def _parts(self) -> tuple[Any, Any, Any, Entries]:
        """As `plain.parts_of`, with the entries for their state."""
        e = self._entries()
        return e.values, e.rows, e.columns, e


class Listed(Format):
    """One whose `.data` is a vector."""

    def _shown(self, name: str) -> Entries:
        """The entries, if they are just those that SciPy would hold."""
        e = self._stored
        if e.shuffled:
            hint = "call .sum_duplicates() first, which sorts them"
            raise unsupported(f"`.{name}` of entries whose order is up to SciPy", hint)
        if e.zeros:
            hint = "use the matrix's methods; or build it from (data, (row, col)), which keeps zeros"
            plain.refuse_if(e.values == 0, f"`.{name}` where SciPy drops a zero that has a slope", hint)
        return e

    @property
    def data(self) -> Any:
        e = self._shown("data")
        if e.zeros:  # from here on a write may make a zero that SciPy stores
            self._stored = e.changed(zeros=EXACT)
        return e.values

    @data.setter
    def data(self, values: Any) -> None:
        if values is not self.data:
            if np.shape(values) != self._stored.values.shape:
                raise ValueError("`data` must have one value for each index")
            self._stored = self._stored.changed(values=np.asarray(values))

    def sum_duplicates(self) -> None:
        e, major = self._stored, major_of(self._original)
        if e.shuffled or not e.canonical or e.major != major:
            self._hold(canonical(e, major).changed(shuffled=False))

    def eliminate_zeros(self) -> None:
        self._hold(self._stored.without_zeros())


def _read_only(x: Any) -> Any:
    return np.broadcast_to(x, x.shape)


class Coordinates(Listed, of=plain.classes("coo")):
    def _hold(self, e: Entries) -> None:
        self._stored = e.changed(major=e.major if e.canonical else UNGROUPED, pointers=None)

    @property
    def row(self) -> Any:
        return _read_only(self._shown("row").rows)

    @property
    def col(self) -> Any:
        return _read_only(self._shown("col").columns)

    @property
    def coords(self) -> tuple[Any, ...]:
        return (self.row, self.col)[2 - self.ndim :]


class Blocks(Format, of=plain.classes("bsr")):
    """What `kron` may give. It is held as triplets, so its blocks cannot be seen."""

    def _hold(self, e: Entries) -> None:
        self._stored = e.changed(shuffled=True, pointers=None)

    @property
    def nnz(self) -> Any:
        raise unsupported("`nnz` of a matrix of blocks", "use .count_nonzero()")

    size = nnz


class Compressed(Listed, of=plain.classes("csr", "csc")):
    def _hold(self, e: Entries) -> None:
        major = major_of(self._original)
        e = canonical(e, major) if e.major == UNGROUPED else entries.grouped(e, major)
        by_lines = e if major == ROWS else e.transposed()
        if not e.canonical and not holds_unknown((e.rows, e.columns, e.shape)):
            e = e.changed(canonical=bool(np.all(np.diff(by_lines.keys()) > 0)))
        self._stored = e.changed(pointers=entries.row_pointers(by_lines))

    def _parts(self) -> tuple[Any, Any, Any, Entries]:
        e = self._stored
        return e.values, e.pointers, e.rows if e.major == COLUMNS else e.columns, e

    @property
    def indices(self) -> Any:
        self._shown("indices")
        return _read_only(self._parts()[2])

    @property
    def indptr(self) -> Any:
        e = self._stored
        if not e.zeros:
            return _read_only(e.pointers)
        self.nnz  # noqa: B018  # it checks that the zeros are those that SciPy drops
        lines = e.rows if e.major == ROWS else e.columns
        counts = entries.totals((e.values != 0).astype(lines.dtype), lines + 1, len(e.pointers))
        return _read_only(np.cumsum(counts, dtype=lines.dtype))

    def sort_indices(self) -> None:
        e = self._stored
        if e.shuffled or not e.canonical:
            keys = e.keys() if e.major == ROWS else e.transposed().keys()
            self._hold(
                (e if e.canonical else e.taken(np.argsort(keys, kind="stable"))).changed(shuffled=False)
            )

    def sorted_indices(self) -> Any:
        result = self.copy()
        result.sort_indices()
        return result


class Diagonals(Format, of=plain.classes("dia")):
    """Its offsets are constants, so its pattern is one too."""

    def __init__(self, original: type, e: Any, ndim: int = 2, bands: Any = None) -> None:
        self._original, self.ndim = original, ndim
        if bands is None:
            self._hold(e)
        else:
            self._bands, self._offsets, self._shape = bands

    def _hold(self, e: Entries) -> None:
        offsets, numbers = np.unique(e.columns - e.rows, return_inverse=True)
        self._offsets, self._shape = tuple(static(offsets, "which diagonals are stored").tolist()), e.shape
        self._bands = np.zeros((len(self._offsets), e.shape[1]), e.values.dtype)
        np.add.at(self._bands, (numbers, e.columns), e.values)
        self._is_laid_out = False

    _is_laid_out = True  # whether SciPy's `.data` and `.offsets` would be the same

    def _write(self, rows: Any, columns: Any, value: Any) -> None:
        """In place if it can be, as `.data` may be shared."""
        new = indexing.written(self.shape, self.dtype, rows, columns, value)
        offset = static(new.columns[0] - new.rows[0], "the diagonal") if len(new.values) else None
        if offset not in self._offsets or self._bands.shape[1] < self._shape[1]:
            return super()._write(rows, columns, value)
        self._bands[self._offsets.index(offset), new.columns] = new.values

    def _inside(self) -> tuple[Any, Any, Any]:
        """The diagonal, the row and the column of each entry that lies in the matrix."""
        offsets = np.array(self._offsets, np.int32)
        rows = np.arange(min(self._bands.shape[1], self._shape[1]), dtype=np.int32) - offsets[:, None]
        numbers, columns = np.nonzero((rows >= 0) & (rows < self._shape[0]))
        return numbers, rows[numbers, columns], columns.astype(np.int32)

    def _entries(self) -> Entries:
        numbers, rows, columns = self._inside()
        order = np.lexsort((columns, rows))
        values = self._bands[numbers[order], columns[order]]
        return Entries(values, rows[order], columns[order], self._shape, EXACT, ROWS, True).without_zeros()

    def _parts(self) -> tuple[Any, Any, Any, Any]:
        return self._bands, None, self._offsets, None

    def _with(self, bands: Any) -> Diagonals:
        result = Diagonals(self._original, None, bands=(bands, self._offsets, self._shape))
        result._is_laid_out = self._is_laid_out
        return result

    def _as(self, cls: type) -> Any:
        result = self._with(self._bands)
        result._original = cls
        return result

    def _mapped(self, function: Any) -> Any:
        return self._with(np.array(function(self._bands)))

    _entrywise = _mapped

    def _scaled(self, factor: Any) -> Any:
        return self._with(self._bands * factor)

    def _update(self, new: Any) -> Any:
        np.copyto(self._bands, new._bands)
        return self

    def copy(self) -> Any:
        return self._with(self._bands.copy())

    real = property(lambda self: self._with(self._bands.real))

    def tocoo(self, copy: Any = False) -> Any:
        return holding(plain.in_format(self._original, "coo"), self._entries().changed(shuffled=True))

    def _times_dense(self, x: Any) -> Any:
        """By shifts, which need no indices."""
        (m, n), bands = self._shape, self._bands if x.ndim == 1 else self._bands[:, :, None]
        out = np.zeros((m, *x.shape[1:]), np.result_type(bands, x))
        for k, offset in enumerate(self._offsets):
            start = max(offset, 0)
            stop = max(min(m + offset, n, bands.shape[1]), start)
            out[start - offset : stop - offset] += bands[k, start:stop] * x[start:stop]
        return out

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> Any:
        return self._bands.dtype

    def _require_layout(self, name: str) -> None:
        if not self._is_laid_out:
            raise unsupported(f"`.{name}` of diagonals whose layout is up to SciPy", "use .diagonal(k)")

    @property
    def nnz(self) -> Any:
        self._require_layout("nnz")
        return len(self._inside()[0])

    size = nnz

    @property
    def data(self) -> Any:
        self._require_layout("data")
        return self._bands

    @data.setter
    def data(self, bands: Any) -> None:
        if bands is not self.data:
            self._bands = np.asarray(bands)

    @property
    def offsets(self) -> Any:
        self._require_layout("offsets")
        return _read_only(np.array(self._offsets, np.int32))


class _Log:
    """The writes that a matrix has had, as lists of arrays."""

    def __init__(self) -> None:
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

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override,unused-ignore]
        """Tracing would take one of the dok classes for a dict."""
        return plain.in_format(vars(self).get("_original", sparse.lil_array), "lil")

    def _hold(self, e: Entries) -> None:
        self._stored, self._log = canonical(e).changed(pointers=None, shuffled=self.format == "dok"), _Log()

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
        """In SciPy the two would share every write to an entry."""
        return self if cls is self._original else super()._as(cls)

    def __copy__(self) -> Any:
        return self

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

"""The twins of the formats that hold arrays: how each holds its entries, and what it shows of them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....tracing.capture.python.ported import holds_unknown
from ....tracing.core.operands import static
from ....tracing.core.registry import unsupported
from . import entries, indexing, plain, sharing
from .arithmetic import Sparse
from .entries import COLUMNS, DROPPED, EXACT, ROWS, UNGROUPED, Entries, canonical
from .matrices import holding, major_of, require_order


def from_parts(cls: type, shape: Any, values: Any, first: Any, second: Any, *state: Any) -> Any:
    """The twin for `plain.parts_of`. `state` is `canonical`, and perhaps `zeros`, `shuffled`, `tidied`."""
    name, sides = plain.format_of(cls), (1, *shape)[-2:]
    if name == "dia":
        return Diagonals(cls, None, bands=(values, second, shape))
    is_canonical, zeros, shuffled, tidied = (*state, EXACT, False, False)[:4]
    is_canonical, shuffled = bool(is_canonical), bool(shuffled)
    if name in ("csr", "csc"):
        lines = entries.groups_of(first, len(values))
        rows, columns = (lines, second) if name == "csr" else (second, lines)
        e = Entries(values, rows, columns, sides, zeros, major_of(cls), is_canonical, shuffled, first)
    else:
        major = ROWS if is_canonical else UNGROUPED
        e = Entries(values, first, second, sides, zeros, major, is_canonical, shuffled)
    return holding(cls, e.changed(tidied=bool(tidied)), len(shape))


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
        e = self._entries()
        require_order(e, f".{name}")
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
        if self._stored.zeros:  # from here on a write may make a zero that SciPy stores
            self._stored = e.changed(zeros=EXACT)
        return sharing.shown(e.values)

    @data.setter
    def data(self, values: Any) -> None:
        if not sharing.is_same(values, self.data):
            if np.shape(values) != self._stored.values.shape:
                raise ValueError("`data` must have one value for each index")
            e, values = self._entries(), np.asarray(values)
            sharing.rebound(e.values, values)
            self._stored = e.changed(values=values)

    def sum_duplicates(self) -> None:
        e, major = self._entries(), major_of(self._original)
        if e.shuffled or not e.canonical or e.major != major:
            self._hold(canonical(e, major).changed(shuffled=False))

    def eliminate_zeros(self) -> None:
        self._hold(self._entries().copy().without_zeros())

    def _tidied_by(self, method: Any, *args: Any, **kwargs: Any) -> None:
        e = self._stored
        if e.canonical or not sharing.tidies(method, self, *args, **kwargs):
            return
        if sharing.is_own(self) and (self.format == "coo" or not holds_unknown((e.rows, e.columns))):
            return self.sum_duplicates()
        sharing.mark(e.values, "tidied")
        if self.format == "coo":
            sharing.detach(e.values)
        elif sharing.is_visible(e.values):
            sharing.forbid_moving(entries.is_untidy(e))

    def _parts(self) -> tuple[Any, Any, Any, Entries]:
        e = self._stored
        sharing.checked(e)
        return e.values, e.rows, e.columns, e


def _read_only(x: Any) -> Any:
    return np.broadcast_to(x, x.shape)


class Coordinates(Listed, of=plain.classes("coo")):
    def _hold(self, e: Entries) -> None:
        self._stored = e.changed(major=e.major if e.canonical else UNGROUPED, pointers=None)

    def _write(self, rows: Any, columns: Any, value: Any) -> None:
        """For `setdiag`, whose places ascend. Duplicates elsewhere stay."""
        e, new = self._matrix(), indexing.written(self.shape, self.dtype, rows, columns, value)
        self._hold(entries.joined([e.taken(~indexing.located(new, e.rows, e.columns)[1]), new], e.shape))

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
            e = e.changed(canonical=not np.any(entries.is_untidy(e)))
        self._stored = e.changed(pointers=entries.row_pointers(by_lines))

    def _parts(self) -> tuple[Any, Any, Any, Entries]:
        *_, e = super()._parts()
        return e.values, e.pointers, e.rows if e.major == COLUMNS else e.columns, e

    @property
    def indices(self) -> Any:
        self._shown("indices")
        return _read_only(self._parts()[2])

    @property
    def indptr(self) -> Any:
        e = self._counted("indptr")
        if e.zeros != DROPPED:
            return _read_only(e.pointers)
        lines = e.rows if e.major == ROWS else e.columns
        counts = entries.totals((e.values != 0).astype(lines.dtype), lines + 1, len(e.pointers))
        return _read_only(np.cumsum(counts, dtype=lines.dtype))

    def _move(self, new: Entries, what: str, moves: Any, is_likely: bool) -> None:
        """Hold entries that SciPy makes in the memory of the old ones. See Note [Shared memory]."""
        old = self._stored.values
        self._hold(new)
        sharing.mark(old, what)
        sharing.moved(old, self._stored.values, moves, is_likely)

    def sum_duplicates(self) -> None:
        e = self._entries()
        if e.canonical:
            return super().sum_duplicates()
        new = canonical(e, e.major).changed(shuffled=False)
        self._move(new, "tidied", entries.is_untidy(e), not holds_unknown((e.rows, e.columns)))

    def eliminate_zeros(self) -> None:
        e = self._entries()
        if e.zeros != DROPPED:
            moves = e.values == 0
            self._move(
                e.copy().without_zeros(), "compacted", moves, holds_unknown(moves) or bool(moves.any())
            )

    def sort_indices(self) -> None:
        e = self._entries()
        if e.canonical:
            return super().sum_duplicates()
        keys = e.keys() if e.major == ROWS else e.transposed().keys()
        new, moves = e.taken(np.argsort(keys, kind="stable"), shuffled=False), np.diff(keys) < 0
        self._move(new, "tidied", moves, not holds_unknown(moves) and bool(moves.any()))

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

"""What the twins of all the formats share: conversions, indexing and reductions."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from ....tracing.core.operands import static
from ....tracing.core.ports import Twin, refuse_member
from ....tracing.core.registry import name_of, unsupported
from ....tracing.libraries.common import only
from . import entries, indexing, plain, sharing
from .dense import array_of, shaped_as
from .entries import COLUMNS, DROPPED, EXACT, ROWS, UNSURE, Entries, distinct

_METHODS: dict[Any, str] = {
    np.sum: "sum",
    np.mean: "mean",
    np.max: "max",
    np.min: "min",
    np.transpose: "transpose",
}
_ATTRIBUTES = {np.shape: "shape", np.ndim: "ndim", np.real: "real", np.imag: "imag"}
TIDY = "call .sum_duplicates() first"
ZERO_AT_ZERO = """sin tan arcsin arctan sinh tanh arcsinh arctanh rint sign expm1 log1p deg2rad rad2deg floor
    ceil trunc sqrt"""
_METHODS |= {getattr(np, name): name for name in (*ZERO_AT_ZERO.split(), "conjugate")} | {np.abs: "__abs__"}


def twin(x: Any) -> Any:
    """Of a sparse matrix that may be plain."""
    return x if plain.is_twin(x) else plain.twin_type(type(x)).of(x)


def holding(cls: type, e: Entries, ndim: int = 2) -> Any:
    """A twin of this class. With one axis, its entries are those of a row."""
    return plain.twin_type(cls)(cls, e, ndim)


def entries_of(x: Any) -> Entries:
    """Of a sparse or a dense matrix."""
    if plain.is_sparse(x):
        return twin(x)._matrix()  # type: ignore[no-any-return]
    return entries.of_dense(np.atleast_2d(np.asarray(array_of(x)))).without_zeros()


def require_order(e: Entries, name: str) -> None:
    if e.tidied and not e.canonical:
        plain.refuse_if(
            entries.is_untidy(e), f"`{name}` of entries that SciPy may have sorted or merged", TIDY
        )


def major_of(cls: type) -> int:
    return COLUMNS if plain.format_of(cls) == "csc" else ROWS


class Stored(Twin):
    """A subclass for each format says how it holds entries."""

    _changing: ClassVar[tuple[str, ...]] = (
        "__setitem__", "__setattr__", "__imul__", "__itruediv__", "setdiag", "resize", "update", "setdefault",
    )  # fmt: skip
    _stored: Entries

    def __init__(self, original: type, e: Entries, ndim: int = 2) -> None:
        self._original, self.ndim = original, ndim
        self._hold(e)

    def _hold(self, e: Entries) -> None:
        self._stored = e

    def _entries(self) -> Entries:
        """With the doubts that come of what was done to their memory. See Note [Shared memory]."""
        e = self._stored
        tidied, compacted, written = sharing.checked(e)
        if (compacted and e.zeros == EXACT) or (written and e.zeros == DROPPED):
            e = e.changed(zeros=UNSURE)
        return e.changed(tidied=True) if tidied else e

    def _tidied_by(self, method: Any, *args: Any, **kwargs: Any) -> None:
        """Before what may make SciPy tidy the matrix. Only some formats can be untidy."""

    def _counted(self, name: str) -> Entries:
        """The entries, if SciPy has as many."""
        e = self._entries()
        if e.zeros == UNSURE:
            what = f"`{name}` with zeros that SciPy may not store"
            plain.refuse_if(e.values == 0, what, "use .count_nonzero()")
        if e.tidied and not e.canonical:
            has_duplicates = len(distinct(e).values) != len(e.values)
            plain.refuse_if(has_duplicates, f"`{name}` with duplicates that SciPy may have merged", TIDY)
        return e

    def _matrix(self) -> Entries:
        """For what is not written for one axis."""
        if self.ndim == 1:
            raise unsupported(
                "this use of a sparse array of one axis", "reshape it to (1, -1), or use .toarray()"
            )
        return self._entries()

    def _like(self, e: Entries) -> Any:
        return holding(self._original, e, self.ndim)

    def _as(self, cls: type) -> Any:
        """As an array or a matrix of the same format, with the same memory."""
        return holding(cls, self._entries(), self.ndim)

    def _given_to(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if args and args[0] is self and function in _METHODS:
            return getattr(self, _METHODS[function])(*args[1:], **kwargs)
        if function in _ATTRIBUTES:
            return getattr(self, _ATTRIBUTES[function])
        given = [_as_plain(function, x) for x in args]
        return function(*given, **{name: _as_plain(function, x) for name, x in kwargs.items()})

    # What it is

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._stored.shape[2 - self.ndim :]

    @property
    def dtype(self) -> Any:
        return self._stored.values.dtype

    @property
    def format(self) -> str:
        return plain.format_of(self._original)

    @property
    def nnz(self) -> Any:
        e = self._counted("nnz")
        return int(np.count_nonzero(e.values)) if e.zeros == DROPPED else len(e.values)

    size = nnz

    def getnnz(self, axis: Any = None) -> Any:
        if axis is None:
            return self.nnz
        self._counted("getnnz")
        e = self._along(axis)
        dtype = np.result_type(plain.outcome("getnnz", self, axis=static(axis, "the axis")).dtype, e.rows)
        return entries.totals(((e.values != 0) | (not e.zeros)).astype(dtype), e.rows, e.shape[0])

    def count_nonzero(self, axis: Any = None) -> Any:
        self._tidied_by("count_nonzero")
        if axis is None:
            return np.count_nonzero(distinct(self._entries()).values)
        e = distinct(self._along(axis))
        dtype = plain.outcome("count_nonzero", self, axis=static(axis, "the axis")).dtype
        return entries.totals((e.values != 0).astype(dtype), e.rows, e.shape[0])

    def nonzero(self) -> tuple[Any, ...]:
        e = self._entries()
        e = entries.grouped(e) if self.format == "csc" else e
        if e.shuffled:
            raise unsupported(
                "`nonzero` where SciPy's order is not known", "call .tocsr().sorted_indices() first"
            )
        require_order(self._entries(), "nonzero")
        return (e.rows[e.values != 0], e.columns[e.values != 0])[2 - self.ndim :]

    def __len__(self) -> int:
        if self.format == "dok":
            refuse_member(self, "__len__")
        raise TypeError("sparse array length is ambiguous; use getnnz() or shape[0]")

    def __bool__(self) -> bool:
        if self.shape != (1, 1):
            raise ValueError("The truth value of an array with more than one element is ambiguous.")
        return bool(self.nnz != 0)

    # Conversions

    def toarray(self, order: Any = None) -> Any:
        only("toarray", "order", order, None, "C", "F")
        array = entries.dense(self._entries())
        is_by_columns = order == "F" or (order is None and self.format == "csc")
        return array[0] if self.ndim == 1 else np.asfortranarray(array) if is_by_columns else array

    def todense(self, order: Any = None) -> Any:
        return shaped_as(plain.outcome("todense", self).cls, self.toarray(order))

    def copy(self) -> Any:
        return self._like(self._entries().copy())

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def asformat(self, format: Any, copy: Any = False) -> Any:
        if format is None or format == self.format:
            return self.copy() if static(copy, "copy") else self
        cls = plain.in_format(self._original, format)
        if self.ndim == 1:
            plain.outcome("asformat", self, format=format)
        if format in ("dia", "lil", "dok"):
            self._tidied_by("asformat", format=format)
        e = self._entries()
        is_shared = format == "coo" and self.format in ("csr", "csc", "bsr") and not static(copy, "copy")
        if format in ("csr", "csc") and e.major != major_of(cls):
            e = e.changed(shuffled=False)  # SciPy sorts them too
        if cls is sparse.coo_matrix:
            e = e.changed(rows=np.asarray(e.rows, np.int32), columns=np.asarray(e.columns, np.int32))
        return holding(cls, e if is_shared else e.copy(), self.ndim)

    def tocsr(self, copy: Any = False) -> Any:
        return self.asformat("csr", copy)

    def tocsc(self, copy: Any = False) -> Any:
        return self.asformat("csc", copy)

    def tocoo(self, copy: Any = None) -> Any:
        if copy is None:
            copy = not plain.is_shared("tocoo", self)
        return self.asformat("coo", copy)

    def todia(self, copy: Any = False) -> Any:
        return self.asformat("dia", copy)

    def tolil(self, copy: Any = False) -> Any:
        return self.asformat("lil", copy)

    def todok(self, copy: Any = False) -> Any:
        return self.asformat("dok", copy)

    def astype(self, dtype: Any, casting: Any = "unsafe", copy: Any = True) -> Any:
        if np.dtype(dtype) == self.dtype:
            return self.copy() if static(copy, "copy") else self
        self._tidied_by("astype", dtype=dtype)
        e = self._entries()
        return self._like(distinct(e.mapped(e.values.astype(dtype, casting=casting))))

    def asfptype(self) -> Any:
        return self.astype(plain.outcome("asfptype", self).dtype, copy=False)

    def transpose(self, axes: Any = None, copy: Any = False) -> Any:
        cls, e = plain.outcome("transpose", self, axes=static(axes, "axes")).cls, self._entries()
        if self.ndim == 1 or static(axes, "axes") == (0, 1):
            return self.copy() if static(copy, "copy") else self
        is_fresh = static(copy, "copy") or self.format == "bsr"
        return holding(cls, e.transposed().copy() if is_fresh else e.transposed())

    @property
    def T(self) -> Any:
        return self.transpose()

    def reshape(self, *shape: Any, order: Any = "C", copy: Any = False) -> Any:
        only("reshape", "order", order, "C")
        e, old = self._entries(), static(self.shape, "the shape")
        new = np.broadcast_to(False, old).reshape(*static(shape, "the shape")).shape
        if new == old:
            return self.copy() if static(copy, "copy") else self
        if len(new) not in (1, 2) or (len(new) == 1 and isinstance(self, sparse.spmatrix)):
            raise unsupported(f"a sparse matrix of shape {new}", "give it two axes")
        rows, columns = [
            x.astype(e.rows.dtype if np.prod(new) < 2**31 else np.int64) for x in divmod(e.keys(), new[-1])
        ]
        moved = Entries(
            e.values.copy() if static(copy, "copy") or self.format in ("lil", "dok") else e.values,
            rows,
            columns,
            (1, *new)[-2:],
            e.zeros,
            shuffled=e.shuffled,
            tidied=e.tidied,
        )
        return holding(
            plain.in_format(self._original, "lil" if self.format == "lil" else "coo"), moved, len(new)
        )

    # Indexing

    def __getitem__(self, key: Any) -> Any:
        if self.ndim == 1 and isinstance(key, int | np.integer):
            return indexing.entry(self._entries(), 0, key)
        e, (row, column) = self._matrix(), indexing.two_parts(key.nonzero() if plain.is_sparse(key) else key)
        cls, _, ndim = plain.outcome_of_index(self, (row, column))
        if not ndim:
            return indexing.entry(e, row, column)
        is_sparse = issubclass(cls, sparse.sparray | sparse.spmatrix)
        if not indexing.is_block(row, column):
            values = indexing.picked(e, *indexing.places(e.shape, row, column))
            return (
                holding(cls, entries_of(values).changed(shuffled=True), ndim)
                if is_sparse
                else shaped_as(cls, values)
            )
        part = indexing.block(e, row, column)
        if ndim == 1 and not isinstance(column, slice) and not np.ndim(column):
            part = part.transposed()
        if not is_sparse:
            return shaped_as(cls, entries.dense(part)[0] if ndim == 1 else entries.dense(part))
        return holding(cls, part if self.format in ("csr", "csc") else part.changed(shuffled=True), ndim)

    def __iter__(self) -> Any:
        return iter([self[i] for i in range(static(self.shape[0], "the number of rows"))])

    def getrow(self, i: Any) -> Any:
        return holding(plain.outcome("getrow", self, i=0).cls, indexing.block(self._matrix(), i, slice(None)))

    def getcol(self, j: Any) -> Any:
        cls = plain.in_format(self._original, "csr" if self.format == "csr" else "csc")
        return holding(cls, indexing.block(self._matrix(), slice(None), j))

    def __setitem__(self, key: Any, value: Any) -> None:
        if self.format not in ("csr", "csc", "lil", "dok"):
            refuse_member(self, "__setitem__")
        row, column = indexing.two_parts(key.nonzero() if plain.is_sparse(key) else key)
        if plain.is_sparse(value) and indexing.is_block(row, column):
            self._before_writing()
            new = twin(value)._entries()
            is_column = value.ndim == 1 and not isinstance(column, slice) and not np.ndim(column)
            self._hold(
                indexing.with_block(self._matrix(), row, column, new.transposed() if is_column else new)
            )
        else:
            self._write(
                *indexing.places(self.shape, row, column),
                value.toarray() if plain.is_sparse(value) else value,
            )

    def _before_writing(self) -> None:
        self._tidied_by("sum_duplicates")
        sharing.mark(self._stored.values, "written")

    def _write(self, rows: Any, columns: Any, value: Any) -> None:
        if self.format != "dia":
            self._before_writing()
        e, new = self._matrix(), indexing.written(self.shape, self.dtype, rows, columns, value)
        if e.zeros and self.format in ("csr", "csc"):  # SciPy stores a zero that is written
            self._stored = e = e.mapped(e.values)
        if self.format in ("csr", "csc") and e.canonical:  # in place if it can be, as `.data` may be shared
            found, is_there = indexing.located(e, new.rows, new.columns)
            e.values[found[is_there]] = new.values[is_there]
            if np.all(is_there):
                return
        log = entries.joined([e, new], e.shape)
        times = np.arange(len(log.values))
        modes = np.where(times < len(e.values), indexing.ADD, indexing.SET)
        is_shuffled = e.shuffled or not e.canonical
        self._hold(
            indexing.replayed(log, modes, times, major_of(self._original)).changed(shuffled=is_shuffled)
        )

    def setdiag(self, values: Any, k: Any = 0) -> None:
        (m, n), values = self.shape, np.asarray(values)
        if (k > 0 and k >= n) or (k < 0 and -k >= m):
            raise ValueError("k exceeds array dimensions")
        count = min(m + min(k, 0), n - max(k, 0))
        steps = np.arange(min(count, len(values)) if values.ndim else count, dtype=np.int32)
        self._write(steps + max(-k, 0), steps + max(k, 0), values[: len(steps)] if values.ndim else values)

    # Reductions

    def diagonal(self, k: Any = 0) -> Any:
        return entries.diagonal(self._matrix(), k)

    def trace(self, offset: Any = 0) -> Any:
        return self.diagonal(offset).sum()

    def _along(self, axis: Any) -> Entries:
        """With a row for each result of a reduction."""
        axis = static(axis, "the axis")
        if axis not in (0, 1, -1, -2):
            raise unsupported(f"a reduction of a sparse matrix with `axis={axis}`", "give 0, 1 or None")
        return self._matrix() if axis % 2 else self._matrix().transposed()

    def sum(self, axis: Any = None, dtype: Any = None) -> Any:
        cls, dtype, ndim = plain.outcome("sum", self, axis=static(axis, "the axis"), dtype=dtype)
        self._tidied_by("sum", axis=static(axis, "the axis"))
        e = self._along(axis) if ndim else self._entries()
        e = distinct(e) if self.dtype == bool else e
        values = e.values.astype(np.promote_types(self.dtype, dtype))
        if not ndim:
            return np.sum(values).astype(dtype)
        sums = entries.totals(values, e.rows, e.shape[0]).astype(dtype)
        return shaped_as(cls, sums[:, None] if ndim == 2 and axis % 2 else sums)

    def mean(self, axis: Any = None, dtype: Any = None) -> Any:
        like = plain.outcome("mean", self, axis=static(axis, "the axis"), dtype=dtype)
        m, n = self._entries().shape
        self._tidied_by("mean", axis=static(axis, "the axis"))
        total = array_of(self.copy().sum(axis, np.result_type(self.dtype, 1.0)))
        return shaped_as(
            like.cls, (total * (1.0 / (self.shape[axis] if like.ndim else m * n))).astype(like.dtype)
        )

    def _extreme(self, name: str, ufunc: Any, axis: Any) -> Any:
        cls, _, ndim = plain.outcome(name, self, axis=static(axis, "the axis"))
        self._tidied_by(name, axis=static(axis, "the axis"))
        if not ndim:
            e = distinct(self._entries())
            if e.shape[0] * e.shape[1] == 0:
                raise ValueError("zero-size array to reduction operation")
            whole = Entries(
                e.values, np.zeros_like(e.rows), e.columns, (1, e.shape[0] * e.shape[1]), canonical=True
            )
            return entries.extremes(whole, ufunc)[0]
        values = entries.extremes(self._along(axis), ufunc)
        return holding(cls, entries_of(values[:, None] if ndim == 2 and axis % 2 else values), ndim)

    def max(self, axis: Any = None) -> Any:
        return self._extreme("max", np.maximum, axis)

    def min(self, axis: Any = None) -> Any:
        return self._extreme("min", np.minimum, axis)


def _as_plain(function: Any, x: Any) -> Any:
    """A matrix that a kept loop has filled with constants can still go to any of SciPy's functions."""
    if type(x) in (list, tuple):
        return type(x)([_as_plain(function, item) for item in x])
    if not plain.is_twin(x):
        return x
    if not isinstance(x, Stored) or (found := plain.known(x)) is None:
        raise unsupported(f"{name_of(function)} of a {type(x).__name__} with traced values", _HINT)
    return found


_HINT = "use the matrix's own methods and @, or give it x.toarray()"

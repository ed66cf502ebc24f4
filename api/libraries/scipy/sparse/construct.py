"""The classes' constructors, and the functions that build a matrix of others."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from ....tracing.capture.python.ported import holds_unknown
from ....tracing.core.operands import static
from ....tracing.core.ports import ports
from ....tracing.core.registry import unsupported
from ....tracing.core.sizes import integer
from . import entries, plain, sharing
from .dense import array_of
from .entries import ROWS, UNSURE, Entries
from .formats import from_parts
from .matrices import entries_of, holding, major_of, twin


def _sizes(shape: Any) -> Any:
    """Python ints, which are traced only where they depend on the contents of arrays."""
    return None if shape is None else tuple([integer(n) for n in shape])


def _indices(cls: type, arrays: Any) -> list[Any]:
    """The array classes keep 64 bits if they are given."""
    arrays = [np.asarray(x) for x in arrays]
    if any(x.ndim != 1 for x in arrays):
        raise ValueError("row, column, and data arrays must be 1-D")
    is_wide = issubclass(cls, sparse.sparray) and not all(np.can_cast(x.dtype, np.int32) for x in arrays)
    return [plain.left_open(x.astype(np.int64 if is_wide else np.int32)) for x in arrays]


def _require_inside(indices: Any, extent: Any) -> None:
    if np.any(indices < 0):
        raise ValueError("negative index found")
    if np.any(indices >= extent):
        raise ValueError("index exceeds matrix dimension")


def _extent(indices: Any) -> Any:
    if not len(indices):
        raise ValueError("cannot infer dimensions from zero sized index arrays")
    return integer(np.max(indices) + 1)


def _from_triplets(cls: type, values: Any, coords: Any, shape: Any) -> Any:
    if len(coords) != 2:
        raise unsupported(f"a sparse array of {len(coords)} axes with traced values", "give it two")
    rows, columns = _indices(cls, [coords[0], coords[1]])
    if values.ndim != 1 or len(rows) != len(values) or len(columns) != len(values):
        raise ValueError("all index and data arrays must have the same length")
    m, n = shape or (_extent(rows), _extent(columns))
    _require_inside(np.asarray(coords[0]), m)
    _require_inside(np.asarray(coords[1]), n)
    return holding(cls, Entries(values, rows, columns, (m, n)))


def _from_pointers(cls: type, values: Any, indices: Any, pointers: Any, shape: Any) -> Any:
    (indices, pointers), major = _indices(cls, [indices, pointers]), major_of(cls)
    shape = shape or (len(pointers) - 1, _extent(indices))[:: 1 if major == ROWS else -1]
    if len(shape) != 2 or len(pointers) != shape[major] + 1:
        raise ValueError("index pointer size does not agree with the shape")
    if values.ndim != 1 or len(indices) != len(values):
        raise ValueError("indices and data should have the same size")
    if pointers[0] != 0 or pointers[-1] > len(values) or np.any(pointers[1:] < pointers[:-1]):
        raise ValueError("index pointer should start with 0, never decrease, and end within the data")
    plain.refuse_if(pointers[-1] < len(values), "data beyond the last index pointer", "cut them off")
    _require_inside(indices, shape[1 - major])
    return from_parts(cls, shape, values, pointers, indices, False)


def _from_bands(cls: type, bands: Any, offsets: Any, shape: Any) -> Any:
    offsets = tuple(np.atleast_1d(static(offsets, "which diagonals are stored")).tolist())
    bands = np.atleast_2d(bands)
    if shape is None:
        raise ValueError("expected a shape argument")
    if bands.ndim != 2 or len(bands) != len(offsets) or len(set(offsets)) < len(offsets):
        raise ValueError("each diagonal needs an offset of its own")
    return from_parts(cls, shape, bands, None, offsets)


def _constructed(cls: type, arg1: Any, shape: Any, dtype: Any, copy: Any) -> Any:
    name, shape, copy = plain.format_of(cls), _sizes(shape), static(copy, "copy")
    if plain.is_sparse(arg1):
        is_fresh = copy or (arg1.format != name and not (name == "coo" and plain.is_shared(cls, arg1)))
        result = twin(arg1).asformat(name, is_fresh)._as(cls)
        result = result if dtype is None else result.astype(dtype, copy=False)
    elif not isinstance(arg1, tuple):
        array = np.asarray(array_of(arg1), dtype)
        ndim = plain.outcome(cls, array).ndim
        result = holding(cls, entries_of(array), ndim)
    elif all(isinstance(n, int | np.integer) for n in arg1):
        result = holding(cls, entries.empty((1, *_sizes(arg1))[-2:], dtype or float), len(arg1))
    else:
        values = np.array(arg1[0], dtype) if copy else np.asarray(arg1[0], dtype)
        if name == "dia":
            return _from_bands(cls, values, arg1[1], shape)
        if name in ("csr", "csc") and len(arg1) == 3:
            result = _from_pointers(cls, values, arg1[1], arg1[2], shape)
            if not copy:
                sharing.lend(result, arg1[0], arg1[1:], result._parts()[2:0:-1])
            return result
        if name not in ("csr", "csc", "coo") or len(arg1) != 2:
            raise unsupported(f"{cls.__name__} of these arrays", "build a coo_array, and convert it")
        result = _from_triplets(cls, values, arg1[1], shape)
        if name == "coo" and not copy:
            sharing.lend(result, arg1[0], (arg1[1][0], arg1[1][1]), result._parts()[1:3])
        return result
    if shape is not None and shape != result.shape:
        raise ValueError("inconsistent shapes")
    return result


def _register(cls: type) -> None:
    @ports(cls)
    def construct(arg1: Any, shape: Any = None, dtype: Any = None, copy: Any = False) -> Any:
        return _constructed(cls, arg1, shape, dtype, copy)


for _cls in plain.classes("csr", "csc", "coo", "dia", "bsr", "lil", "dok"):
    _register(_cls)


def _asking(function: Any, cls: Any) -> None:
    @ports(function)
    def ask(x: Any) -> bool:
        return isinstance(x, cls)


_asking(sparse.issparse, (sparse.sparray, sparse.spmatrix))
_asking(getattr(sparse, "isspmatrix", None), sparse.spmatrix)
for _name in ("csr", "csc", "coo", "dia", "bsr", "lil", "dok"):
    _asking(getattr(sparse, f"isspmatrix_{_name}", None), plain.classes(_name)[1])


def _diagonals(function: Any, diagonals: Any, offsets: Any, shape: Any, format: Any, dtype: Any) -> Any:
    offsets = static(offsets, "which diagonals are stored")
    if not np.ndim(offsets):
        diagonals, offsets = [np.asarray(diagonals)], [offsets]
    diagonals, offsets = [np.atleast_1d(x) for x in iter(diagonals)], [int(k) for k in iter(offsets)]
    if len(diagonals) != len(offsets) or any(x.ndim != 1 for x in diagonals):
        raise ValueError("Different number of diagonals and offsets.")
    m, n = _sizes(shape) or (len(diagonals[0]) + abs(offsets[0]),) * 2
    given = {} if dtype is ... else {"dtype": dtype}
    cls, dtype, _ = plain.outcome(function, np.ones(1, np.result_type(*diagonals)), **given)
    width = max([min(m + k, n - k) + max(k, 0) for k in iter(offsets)])
    bands = np.zeros((len(offsets), max(width, 0)), dtype)
    for j, k in enumerate(iter(offsets)):
        length = min(m + k, n - k, m, n)
        if length < 0:
            raise ValueError(f"Offset {k} (index {j}) out of bounds")
        if len(diagonals[j]) < length and len(diagonals[j]) != 1:
            raise ValueError(f"Diagonal length (index {j} at offset {k}) does not agree with array size.")
        bands[j, max(k, 0) : max(k, 0) + length] = diagonals[j][:length]
    return _from_bands(cls, bands, offsets, (m, n)).asformat(format)


@ports(sparse.diags)
def _diags(diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = ...) -> Any:
    return _diagonals(sparse.diags, diagonals, offsets, shape, format, dtype)


@ports(sparse.diags_array)
def _diags_array(
    diagonals: Any, /, *, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = ...
) -> Any:
    return _diagonals(sparse.diags_array, diagonals, offsets, shape, format, dtype)


@ports(sparse.spdiags)
def _spdiags(data: Any, diags: Any, m: Any = None, n: Any = None, format: Any = None) -> Any:
    shape = (len(data[0]),) * 2 if m is None and n is None else m if n is None else (m, n)
    return _from_bands(sparse.dia_matrix, np.asarray(data), diags, _sizes(shape)).asformat(format)


def _eye(cls: type, m: Any, n: Any, k: Any, dtype: Any, format: Any) -> Any:
    """For a size that is found at run time."""
    shape = _sizes((m, m if n is None else n))
    return _from_bands(cls, np.ones(max(0, min(shape[0] + k, shape[1])), dtype), k, shape).asformat(format)


@ports(sparse.eye)
def _eye_matrix(m: Any, n: Any = None, k: Any = 0, dtype: Any = float, format: Any = None) -> Any:
    return _eye(sparse.dia_matrix, m, n, k, dtype, format)


@ports(sparse.eye_array)
def _eye_array(m: Any, n: Any = None, *, k: Any = 0, dtype: Any = float, format: Any = None) -> Any:
    return _eye(sparse.dia_array, m, n, k, dtype, format)


@ports(sparse.identity)
def _identity(n: Any, dtype: Any = float, format: Any = None) -> Any:
    return _eye(sparse.dia_matrix, n, n, 0, dtype, format)


def _matrix(x: Any) -> Any:
    """For `plain.outcome`, which would take a list for several matrices."""
    return x if x is None or plain.is_sparse(x) else np.atleast_2d(np.asarray(array_of(x)))


def _kronecker(a: Entries, b: Entries) -> Entries:
    (m, n), count = b.shape, len(b.values)
    shape = a.shape[0] * m, a.shape[1] * n
    ours = a.taken(np.repeat(np.arange(len(a.values)), count))
    theirs = b.taken(np.tile(np.arange(count), len(a.values)))
    dtype = np.int64 if holds_unknown(shape) or max(shape) >= 2**31 else np.result_type(a.rows, a.columns)
    rows = (ours.rows.astype(dtype) * m + theirs.rows).astype(dtype)
    columns = (ours.columns.astype(dtype) * n + theirs.columns).astype(dtype)
    zeros = UNSURE if a.zeros or b.zeros else entries.EXACT
    return Entries(
        entries.paired(ours, theirs),
        rows,
        columns,
        shape,
        zeros,
        shuffled=a.shuffled or b.shuffled,
        tidied=a.tidied or b.tidied,
    )


@ports(sparse.kron)
def _kron(A: Any, B: Any, format: Any = None) -> Any:
    a, b = _listed(A), _listed(B)
    area = b.shape[0] * b.shape[1]
    is_full = not holds_unknown((len(b.values), area)) and 2 * len(b.values) >= area
    cls = plain.outcome(
        sparse.kron, _matrix(A), _matrix(B), format=format or ("bsr" if is_full else "coo")
    ).cls
    e = _kronecker(a, b)
    return holding(cls, e.changed(zeros=UNSURE) if is_full and format in (None, "bsr") else e)


@ports(sparse.kronsum)
def _kronsum(A: Any, B: Any, format: Any = None) -> Any:
    a, b, like = _listed(A), _listed(B), plain.outcome(sparse.kronsum, _matrix(A), _matrix(B), format=format)
    if a.shape[0] != a.shape[1] or b.shape[0] != b.shape[1]:
        raise ValueError("A and B must be square")
    left, right = (
        _kronecker(entries.identity(b.shape[0], like.dtype), a),
        _kronecker(b, entries.identity(a.shape[0], like.dtype)),
    )
    total = entries.canonical(entries.joined([left, right], left.shape), major_of(like.cls))
    return holding(like.cls, total.changed(shuffled=False).without_zeros())


def _listed(x: Any) -> Entries:
    """In the order of `coo_array(x)`."""
    return twin(x).tocoo()._matrix() if plain.is_sparse(x) else entries_of(x)


def _placed(cls: type, dtype: Any, parts: list[tuple[Entries, Any, Any]], shape: Any) -> Any:
    moved = [
        e.changed(values=e.values.astype(dtype), rows=e.rows + top, columns=e.columns + left)
        for e, top, left in iter(parts)
    ]
    whole = entries.joined(moved, shape)
    if plain.format_of(cls) in ("csr", "csc") and not all(e.canonical for e in moved):
        whole = whole.changed(shuffled=True)  # SciPy may stack them as they are
    return holding(cls, whole)


def _blocks(like: plain.Outcome, grid: list[list[Any]]) -> Any:
    found = [
        (i, j, _listed(x))
        for i, row in enumerate(iter(grid))
        for j, x in enumerate(iter(row))
        if x is not None
    ]
    heights, widths = {i: e.shape[0] for i, _, e in iter(found)}, {j: e.shape[1] for _, j, e in iter(found)}
    if any(e.shape != (heights[i], widths[j]) for i, j, e in found):
        raise ValueError("the blocks have incompatible dimensions")
    tops, lefts = _starts(heights, len(grid)), _starts(widths, len(grid[0]))
    parts = [(e, tops[i], lefts[j]) for i, j, e in iter(found)]
    return _placed(like.cls, like.dtype, parts, (tops[-1], lefts[-1]))


def _starts(sizes: dict[int, Any], count: int) -> list[Any]:
    starts = [0]
    for k in iter(range(count)):
        starts.append(starts[-1] + sizes.get(k, 0))
    return starts


def _in_grid(function: Any, blocks: Any, format: Any, dtype: Any) -> Any:
    grid = [[_matrix(x) for x in iter(row)] for row in iter(blocks)]
    return _blocks(plain.outcome(function, grid, format=format, dtype=dtype), grid)


@ports(sparse.bmat)
def _bmat(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    return _in_grid(sparse.bmat, blocks, format, dtype)


@ports(sparse.block_array)
def _block_array(blocks: Any, *, format: Any = None, dtype: Any = None) -> Any:
    return _in_grid(sparse.block_array, blocks, format, dtype)


@ports(sparse.hstack)
def _hstack(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    return _in_grid(sparse.bmat, [blocks], format, dtype)


@ports(sparse.vstack)
def _vstack(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    return _in_grid(sparse.bmat, [[x] for x in iter(blocks)], format, dtype)


@ports(sparse.block_diag)
def _block_diag(mats: Any, format: Any = None, dtype: Any = None) -> Any:
    mats, parts, top, left = list(iter(mats)), [], 0, 0
    like = plain.outcome(sparse.block_diag, [_matrix(x) for x in iter(mats)], format=format, dtype=dtype)
    for x in iter(mats):
        e = (
            entries.of_dense(_matrix(x)) if isinstance(x, np.ndarray) else _listed(x)
        )  # SciPy keeps those zeros
        parts.append((e, top, left))
        top, left = top + e.shape[0], left + e.shape[1]
    return _placed(like.cls, like.dtype, parts, (top, left))


@ports(sparse.tril)
def _tril(A: Any, k: Any = 0, format: Any = None) -> Any:
    e = _listed(A)
    return holding(
        plain.outcome(sparse.tril, _matrix(A), format=format).cls, e.taken(e.columns - e.rows <= k)
    )


@ports(sparse.triu)
def _triu(A: Any, k: Any = 0, format: Any = None) -> Any:
    e = _listed(A)
    return holding(
        plain.outcome(sparse.triu, _matrix(A), format=format).cls, e.taken(e.columns - e.rows >= k)
    )


@ports(sparse.find)
def _find(A: Any) -> tuple[Any, Any, Any]:
    e = entries.canonical(_listed(A))
    e = e.taken(e.values != 0)
    return e.rows, e.columns, e.values

"""Eigenvalues and eigenvectors of dense matrices.

Note [SciPy's vectors]
SciPy calls other routines of LAPACK than NumPy does, and their vectors differ in sign. So SciPy itself gives
the vectors. Their derivative is that of NumPy's, which knows which of them are undetermined or discarded.
"""

from __future__ import annotations

from functools import partial, wraps
from typing import Any

import numpy as np
import scipy.linalg

from ....stopping import stop_gradient
from ....tracing.core.operands import static
from ....tracing.core.ports import ports
from ....tracing.core.registry import unsupported
from ....tracing.libraries.common import only, primitive
from .common import adjoint, called_back, from_triangle, is_lower, prepared, require_square, size, stacked

_UNLIKELY = 0.6180339 + 0.7861513j  # to be an eigenvalue
_SELECTIONS = {"a": "a", "all": "a", 0: "a", "v": "v", "value": "v", 1: "v", "i": "i", "index": "i", 2: "i"}


def _with_slopes_of(ours: Any, scipys: Any) -> Any:
    """See Note [SciPy's vectors]. Each pair of columns differs by a factor."""
    if ours.shape[1] != scipys.shape[1]:
        raise np.linalg.LinAlgError("an eigenvalue is within rounding of an end of the interval")
    fixed, scipys = stop_gradient(ours), np.broadcast_to(scipys, ours.shape)  # unites two run-time lengths
    factors = np.sum(np.conj(fixed) * scipys, axis=0) / np.sum(np.abs(fixed) ** 2, axis=0)
    return primitive("surrogate", scipys, ours * factors)


def scipys_pairs(
    function: Any, keyword: str, operands: Any, indices: Any, interval: Any, **options: Any
) -> Any:
    """The eigenvalues and vectors that a function of SciPy's finds. Its `keyword` says which are wanted."""
    n, dtype = operands[0].shape[-1], operands[0].dtype
    room = n if indices is None else indices[1] + 1 - indices[0]
    like = np.zeros(room), np.broadcast_to(np.zeros((), dtype), (n, room))
    if interval is None:
        return called_back(function, like, *operands, **{keyword: indices}, **options)

    @wraps(function)
    def padded(low: Any, high: Any, *arrays: Any) -> Any:
        """The shapes of a call's results must be known in advance."""
        w, v = function(*arrays, **{keyword: (low, high)}, **options)
        return np.pad(w, (0, n - len(w))), np.pad(v, ((0, 0), (0, n - len(w)))), len(w)

    w, v, count = called_back(padded, (*like, 0), *interval, *operands)
    return w[:count], v[:, :count]


def selection(select: Any, select_range: Any, n: int) -> tuple[str, Any, Any]:
    """The letter for `select`, and the range as indices or as an interval."""
    letter = _SELECTIONS.get(select.lower() if isinstance(select, str) else static(select, "select"))
    if letter is None:
        raise ValueError("invalid argument for select")
    if letter == "a":
        return letter, None, None
    if np.shape(select_range) != (2,) or select_range[1] < select_range[0]:
        raise ValueError("select_range must be two numbers in nondecreasing order")
    if letter == "v":
        return letter, None, select_range
    indices = np.asarray(static(select_range, "select_range"))
    if indices.dtype.kind not in "iu" or indices[0] < 0 or indices[1] >= n:
        raise ValueError("select_range must be integers within bounds")
    return letter, tuple(indices.tolist()), None


def _reduced(a: Any, b: Any, lower: bool, kind: int) -> tuple[Any, Any]:
    """The standard problem that has the eigenvalues of a generalised one, and the Cholesky factor of b."""
    a, factor = from_triangle(a, lower), np.linalg.cholesky(b if lower else adjoint(b))
    if kind != 1:
        return adjoint(factor) @ a @ factor, factor
    whiten = partial(scipy.linalg.solve_triangular, factor, lower=True, check_finite=False)
    return whiten(adjoint(whiten(a))), factor


def _chosen(a: Any, lower: bool, vectors: bool, indices: Any, interval: Any) -> Any:
    """NumPy's eigenvalues in a subset, and their vectors or None."""
    triangle: Any = "L" if lower else "U"
    w, v = np.linalg.eigh(a, triangle) if vectors else (np.linalg.eigvalsh(a, triangle), None)
    if interval is None:
        chosen = slice(None) if indices is None else slice(indices[0], indices[1] + 1)
    else:
        chosen = slice(np.sum(w <= interval[0]), np.sum(w <= interval[1]))
    return w[chosen], None if v is None else v[:, chosen]


def _hermitian(a: Any, b: Any = None, *, vectors: bool, indices: Any, interval: Any, **options: Any) -> Any:
    lower, kind = options["lower"], options["type"]
    standard, factor = (a, None) if b is None else _reduced(a, b, lower, kind)
    w, v = _chosen(standard, lower, vectors, indices, interval)
    if not vectors:
        return w
    if factor is not None:
        v = (
            factor @ v
            if kind == 3
            else scipy.linalg.solve_triangular(factor, v, "C", True, check_finite=False)
        )
    keyword, pair = "subset_by_index" if interval is None else "subset_by_value", [a] if b is None else [a, b]
    return w, _with_slopes_of(
        v, scipys_pairs(scipy.linalg.eigh, keyword, pair, indices, interval, **options)[1]
    )


def _pencil(check_finite: Any, a: Any, b: Any) -> tuple[Any, ...]:
    dtype, *pair = prepared(check_finite, *([a] if b is None else [a, b]))
    require_square(*pair)
    if pair[0].shape[-1] != pair[-1].shape[-1]:
        raise ValueError("a and b must have the same shape")
    return dtype, *pair


@ports(scipy.linalg.eigh)
def _eigh(
    a: Any,
    b: Any = None,
    *,
    lower: Any = True,
    eigvals_only: Any = False,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    type: Any = 1,
    check_finite: Any = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: Any = None,
) -> Any:
    (dtype, *pair), vectors = _pencil(check_finite, a, b), not static(eigvals_only, "eigvals_only")
    indices, interval, kind = (
        static(subset_by_index, "subset_by_index"),
        subset_by_value,
        static(type, "type"),
    )
    indices = None if indices is None else tuple([int(k) for k in indices])
    if indices is not None and (
        interval is not None or not 0 <= indices[0] <= indices[1] < pair[0].shape[-1]
    ):
        raise ValueError("subset_by_index must be two ordered indices, and excludes subset_by_value")
    if interval is not None and not interval[0] < interval[1]:
        raise ValueError("subset_by_value must be two increasing bounds")
    drivers = ("evr", "evx", "ev", "evd") if b is None else ("gvx", "gvx", "gv", "gvd")
    if driver not in (None, *drivers[: 4 if indices is None and interval is None else 2]):
        raise ValueError(f"the driver {driver!r} does not solve this problem")
    if b is not None and kind not in (1, 2, 3):
        raise ValueError('"type" keyword only accepts 1, 2, and 3.')
    options = {"lower": is_lower(lower), "type": kind, "driver": driver, "check_finite": False}
    found = stacked(
        partial(_hermitian, vectors=vectors, indices=indices, interval=interval, **options), (2, 2), *pair
    )
    real = np.finfo(dtype).dtype
    return (found[0].astype(real), found[1].astype(dtype)) if vectors else found.astype(real)


@ports(scipy.linalg.eigvalsh)
def _eigvalsh(
    a: Any,
    b: Any = None,
    *,
    lower: Any = True,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    type: Any = 1,
    check_finite: Any = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: Any = None,
) -> Any:
    subset = {"subset_by_index": subset_by_index, "subset_by_value": subset_by_value}
    return _eigh(
        a, b, lower=lower, eigvals_only=True, type=type, check_finite=check_finite, driver=driver, **subset
    )


@ports(scipy.linalg.eig_banded)
def _eig_banded(
    a_band: Any,
    lower: Any = False,
    eigvals_only: Any = False,
    overwrite_a_band: Any = False,
    select: Any = "a",
    select_range: Any = None,
    max_ev: Any = 0,
    check_finite: Any = True,
) -> Any:
    (dtype, band), lower = prepared(check_finite, a_band), is_lower(lower)
    only("scipy.linalg.eig_banded", "np.ndim(a_band)", band.ndim, 2)
    (width, n), vectors = band.shape, not static(eigvals_only, "eigvals_only")
    if vectors and dtype.kind == "c":
        raise unsupported("scipy.linalg.eig_banded with complex vectors", "use scipy.linalg.eigh")
    letter, indices, interval = selection(select, select_range, n)
    row = np.arange(n)[:, None] - np.arange(n) + (0 if lower else width - 1)
    dense = np.where((row >= 0) & (row < width), band[np.clip(row, 0, width - 1), np.arange(n)], 0)
    w, v = _chosen(dense, lower, vectors, indices, interval)
    if not vectors:
        return w.astype(np.finfo(dtype).dtype)
    options = {"lower": lower, "select": letter, "max_ev": static(max_ev, "max_ev"), "check_finite": False}
    scipys = scipys_pairs(scipy.linalg.eig_banded, "select_range", [band], indices, interval, **options)[1]
    return w.astype(dtype), _with_slopes_of(v, scipys).astype(dtype)


@ports(scipy.linalg.eigvals_banded)
def _eigvals_banded(
    a_band: Any,
    lower: Any = False,
    overwrite_a_band: Any = False,
    select: Any = "a",
    select_range: Any = None,
    check_finite: Any = True,
) -> Any:
    return _eig_banded(a_band, lower, True, False, select, select_range, 0, check_finite)


def _nearest(ours: Any, scipys: Any) -> Any:
    return np.argmin(np.abs(ours[:, None] - scipys), axis=0)


def _general(left: bool, right: bool, a: Any, b: Any = None) -> Any:
    """The eigenvalues, and the sets of vectors that are asked for."""
    if b is None and not left:  # NumPy calls the same routine
        return list(np.linalg.eig(a)) if right else [np.linalg.eigvals(a)]
    like = (a[0] + 0j, *[a + 0j] * (left + right)) if left or right else a[0] + 0j
    found = called_back(scipy.linalg.eig, like, *([a] if b is None else [a, b]), left=left, right=right)
    w, *scipys = found if left or right else [found]
    if b is None:
        sides, keys = [adjoint(a), a], w
    else:
        # Shifting and inverting gives a standard problem, even for a singular b.
        shift = _UNLIKELY * stop_gradient((size(a) + (size(a) == 0)) / size(b))
        inverse = np.linalg.inv(a - shift * b)
        sides, keys = [adjoint(b @ inverse), inverse @ b], np.where(np.isfinite(w), 1 / (w - shift), 0)
    values = np.linalg.eigvals(sides[1])
    values = values[_nearest(values, keys)]
    results = [primitive("surrogate", w, values if b is None else shift + 1 / values)]
    for side, key, wanted in zip(sides, (np.conj(keys), keys), (left, right)):
        if wanted:
            (values, v), given = np.linalg.eig(side), scipys[len(results) - 1]
            v = v[:, _nearest(values, key)]
            if b is not None:  # the phase of a complex vector comes from the steps of LAPACK's iteration
                v = v * np.where(np.all(given.imag == 0, axis=0) & (not np.iscomplexobj(a)), 1, np.nan)
            results.append(_with_slopes_of(v, given))
    return results


@ports(scipy.linalg.eig)
def _eig(
    a: Any,
    b: Any = None,
    left: Any = False,
    right: Any = True,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    homogeneous_eigvals: Any = False,
) -> Any:
    only("scipy.linalg.eig", "homogeneous_eigvals", homogeneous_eigvals, False)
    (dtype, *pair), sides = _pencil(check_finite, a, b), static((left, right), "`left` or `right`")
    found = stacked(partial(_general, bool(sides[0]), bool(sides[1])), (2, 2), *pair)
    w, *vectors = [x.astype(np.result_type(dtype, 1j)) for x in found]
    return (w, *vectors) if vectors else w


@ports(scipy.linalg.eigvals)
def _eigvals(
    a: Any,
    b: Any = None,
    overwrite_a: Any = False,
    *,  # releases order the rest differently
    overwrite_b: Any = False,
    check_finite: Any = True,
    homogeneous_eigvals: Any = False,
) -> Any:
    return _eig(a, b, right=False, check_finite=check_finite, homogeneous_eigvals=homogeneous_eigvals)

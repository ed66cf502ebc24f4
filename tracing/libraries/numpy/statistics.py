"""Weighted means, covariances, counts, and comparisons of whole arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....base.errors import ErrorCode
from ....base.forms import Kind
from ....base.types import BOOL, FLOAT64, INT64
from ...core.operands import as_array, axes_of, dtype_of, ensure, promoted, shape_of, static, value_of
from ...core.registry import implements
from ...core.trace import current, refusal
from ...core.traced import wrap
from .. import versions
from ..common import bounded, cast, dynamic_shape, inexact, primitive, require_cast, static_int
from .creation import copied, zeros
from .indexing import scatter
from .selection import Selection, needs_length


@implements(np.average)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    a = a if isinstance(a, Selection) else as_array(a)
    axis = axes_of(axis, a.ndim) if axis is not None else None
    if weights is None:
        mean = np.mean(a, axis, keepdims=keepdims)
        if not static(returned, "returned"):
            return mean
        total = np.sum(np.ones_like(a, mean.dtype), axis, keepdims=keepdims)
    else:
        if not isinstance(weights, Selection):
            weights = _spread_weights(as_array(weights), a.shape, axis)
        elif weights.ndim != a.ndim:
            if not isinstance(a, Selection) or weights.ndim != 1 or axis != (a.axis,):
                raise needs_length("numpy.average with selected weights for another axis")
            weights = weights[(..., *[None] * a.later_axes)] * np.ones_like(a, bool)
        dtype = np.result_type(inexact(a), weights.dtype)
        total = np.sum(weights, axis, dtype, keepdims=keepdims)
        ensure(total != 0, ZeroDivisionError, "Weights sum to zero, can't be normalized")
        mean = np.sum(a.astype(dtype) * weights, axis, keepdims=keepdims) / total
    return (mean, total) if static(returned, "returned") else mean


def _spread_weights(weights: Any, shape: tuple[int, ...], axes: tuple[int, ...] | None) -> Any:
    if weights.shape == shape:
        return weights
    if axes is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    if weights.shape != tuple(shape[k] for k in axes):
        raise ValueError("Shape of weights must be consistent with shape of a along specified axis.")
    return wrap(current().broadcast(weights.read(), shape, axes))


@implements(np.cov)
def _cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    given = [as_array(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in given):
        raise ValueError("the observations have more than 2 dimensions")
    dtype = np.result_type(*(x.dtype for x in given), FLOAT64) if dtype is None else dtype
    flipped = not static(rowvar, "rowvar")
    tables = [x.T if flipped and x.ndim == 2 and len(x) != 1 else x for x in given]
    if flipped and given[0].shape[:-1] == (1,) and versions.cov_transposes_one_row():
        tables[0] = given[0].T
    rows = np.vstack(tables, dtype=dtype)
    if not len(rows):
        return zeros((0, 0), FLOAT64)
    ddof = int(not static(bias, "bias")) if ddof is None else ddof
    ensure(ddof == np.floor(ddof), ValueError, "ddof must be integer")
    weights = None
    for name, factors in (("fweights", fweights), ("aweights", aweights)):
        if factors is not None:
            factors = copied(factors, FLOAT64)
            if factors.shape != rows.shape[1:]:
                raise RuntimeError(f"incompatible numbers of samples and {name}")
            ensure(~(factors < 0), ValueError, f"{name} cannot be negative")
            if name == "fweights":
                ensure(factors == np.rint(factors), TypeError, "fweights must be integer")
            weights = factors if weights is None else weights * factors
    mean, total = _average(rows, 1, weights, True, keepdims=True)
    lost = ddof if aweights is None else ddof * np.sum(weights * copied(aweights, FLOAT64)) / total[0, 0]
    centred = rows - cast(mean, dtype)
    products = centred @ (centred if weights is None else centred * weights).T
    return np.squeeze(copied(products * (1 / np.maximum(total[0, 0] - lost, 0)), products.dtype))


@implements(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    return correlations(_cov(x, y, rowvar, dtype=dtype))


def correlations(covariance: Any) -> Any:
    if not covariance.ndim:
        return covariance / covariance
    deviations = np.sqrt(np.diagonal(covariance))
    ratios = covariance / deviations[:, None] / deviations
    # The clip only removes rounding error, so it must not stop the gradient.
    return primitive("surrogate", np.minimum(np.maximum(ratios, -1), 1), ratios)


def _tally(bins: Any, weights: Any, count: int) -> Any:
    totals = zeros((count,), INT64 if weights is None else dtype_of(weights))
    scatter(totals, bins, 1 if weights is None else weights, "maximum" if totals.dtype == BOOL else "add")
    return totals


@implements(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    x, length = as_array(x), static_int(minlength, "minlength")
    if x.dtype.kind == "f":
        require_cast(x.dtype, INT64, "safe")
    if x.ndim != 1 or length < 0 or (weights is not None and shape_of(weights) != x.shape):
        raise ValueError(
            "bincount needs a vector, weights of its length, and a minlength that is not negative"
        )
    hint = "pass a `minlength` greater than every entry"
    if x.is_constant:
        length = len(np.bincount(x.constant(), minlength=length))
    elif x.size and not length:
        raise refusal(ErrorCode.DYNAMIC_SHAPE, "the length of np.bincount depends on a traced array", hint)
    bins = cast(x, INT64)
    (bins,) = ensure(bins >= 0, ValueError, "bincount takes no negative entry, such as {}", bins)
    message = f"np.bincount met the entry {{}}, which would make its result longer than {length}"
    (bins,) = ensure(bins < length, dynamic_shape(hint), message, bins)
    return _tally(
        bounded(bins, length), copied(weights, FLOAT64) if weights is not None and x.size else None, length
    )


@implements(np.histogram_bin_edges)
def _edges(a: Any, bins: Any = 10, range: Any = None) -> Any:
    a = as_array(a)
    if isinstance(bins, str):
        message = f"the number of bins for bins={bins!r} depends on a traced array"
        raise refusal(ErrorCode.DYNAMIC_SHAPE, message, "give the number of bins, or their edges")
    if shape_of(bins):
        edges = as_array(bins)
        if edges.ndim > 1:
            raise ValueError("`bins` must be 1d, when an array")
        ensure(~(edges[:-1] > edges[1:]), ValueError, "`bins` must increase monotonically, when an array")
        return edges
    count = static_int(bins, "the number of bins")
    if count < 1:
        raise ValueError("`bins` must be positive, when an integer")
    low, high = range if range is not None else (np.min(a), np.max(a)) if a.size else (0, 1)
    ensure(
        np.isfinite(low) & np.isfinite(high) & (low <= high), ValueError, "the range is not finite and rising"
    )
    margin, dtype = (low == high) * 0.5, promoted(low, high, a, 1.0)
    margin = margin if type(margin) is float else cast(margin, promoted(low, high, 1.0))
    return as_array(np.linspace(low - margin, high + margin, count + 1, dtype=dtype))


@implements(np.histogram)
def _histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    if weights is not None and shape_of(weights) != shape_of(a):
        raise ValueError("weights should have the same shape as a.")
    a = as_array(a)
    edges = _edges(a, bins, range)
    # The first and the last total take what lies outside, so that its weights are discarded.
    slots = np.searchsorted(edges[:-1], a, "right") + (~(a <= edges[-1]) if len(edges) else 0)
    counts = copied(_tally(bounded(slots, len(edges) + 1), weights, len(edges) + 1)[1:-1])
    if static(density, "density"):
        counts = counts / cast(np.diff(edges), FLOAT64) / np.sum(counts)
    return counts, edges


@implements(np.array_equal)
def _array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    a, b = as_array(a1), as_array(a2)
    if a.shape != b.shape:
        return False
    equal = (a == b) | ((a != a) & (b != b)) if static(equal_nan, "equal_nan") else a == b
    return wrap(value_of(np.all(equal)), Kind.PYTHON)


@implements(np.array_equiv)
def _array_equiv(a1: Any, a2: Any) -> Any:
    fits = all(m == n or 1 in (m, n) for m, n in zip(shape_of(a1)[::-1], shape_of(a2)[::-1]))
    return fits and _array_equal(*np.broadcast_arrays(as_array(a1), as_array(a2)))

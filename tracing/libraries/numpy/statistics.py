"""Weighted means, covariances, counts, and comparisons of whole arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....base.errors import ErrorCode
from ....base.forms import Kind
from ....base.types import BOOL, FLOAT64, INT64, Shape
from ....ir.complex.formulas import by_parts
from ....ir.terms import Term
from ...core.operands import as_array, axes_of, dtype_of, ensure, fits, promoted, shape_of, static, value_of
from ...core.registry import implements
from ...core.sizes import Size, expect, integer, larger, matched, may_expect, require
from ...core.trace import current, refusal
from ...core.traced import wrap
from .. import versions
from ..common import bounded, cast, inexact, primitive, require_cast
from .complex import conjugated
from .creation import copied, zeros
from .formulas import clamped
from .indexing import scatter


@implements(np.average)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    a = as_array(a)
    axis = axes_of(axis, a.ndim) if axis is not None else None
    if weights is None:
        mean = np.mean(a, axis, keepdims=keepdims)
        if not static(returned, "returned"):
            return mean
        total = np.sum(np.ones_like(a, mean.dtype), axis, keepdims=keepdims)
    else:
        weights = _spread_weights(as_array(weights), a.extents, axis)
        dtype = np.result_type(inexact(a), weights.dtype)
        total = np.sum(weights, axis, dtype, keepdims=keepdims)
        ensure(total != 0, ZeroDivisionError, "Weights sum to zero, can't be normalized")
        mean = np.sum(a.astype(dtype) * weights, axis, keepdims=keepdims) / total
    return (mean, total) if static(returned, "returned") else mean


def _spread_weights(weights: Any, shape: Shape, axes: tuple[int, ...] | None) -> Any:
    if fits(weights.extents, shape):
        return wrap(matched("average", weights.read(), shape))
    if axes is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    if not fits(weights.extents, own := tuple(shape[k] for k in axes)):
        raise ValueError("Shape of weights must be consistent with shape of a along specified axis.")
    return wrap(current().broadcast(matched("average", weights.read(), own), shape, axes))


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
    tables = [x.T if flipped and x.ndim == 2 and x.extents[0] != 1 else x for x in given]
    if flipped and given[0].extents[:-1] == (1,) and versions.cov_transposes_one_row():
        tables[0] = given[0].T
    rows: Any = np.vstack(tables, dtype=dtype)
    if rows.extents[0] == 0:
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
    products = centred @ conjugated(centred if weights is None else centred * weights).T
    return np.squeeze(copied(products * (1 / np.maximum(total[0, 0] - lost, 0)), products.dtype))


@implements(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    return _correlations(_cov(x, y, rowvar, dtype=dtype))


def _correlations(covariance: Any) -> Any:
    if not covariance.ndim:
        return covariance / covariance
    deviations = np.sqrt(np.diagonal(covariance).real)
    ratios = covariance / deviations[:, None] / deviations
    # The clip only removes rounding error, so it must not stop the gradient.
    clipped = by_parts(Term(current(), value_of(ratios)), lambda part: clamped(part, -1, 1))
    return primitive("surrogate", wrap(clipped.value), ratios)


def _tally(bins: Any, weights: Any, count: Size) -> Any:
    totals = zeros((count,), INT64 if weights is None else dtype_of(weights))
    scatter(totals, bins, 1 if weights is None else weights, "maximum" if totals.dtype == BOOL else "add")
    return totals


@implements(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    x, length = as_array(x), integer(minlength)
    if x.dtype.kind == "f":
        require_cast(x.dtype, INT64, "safe")
    message = "bincount needs a vector, weights of its length, and a minlength that is not negative"
    require(
        x.ndim == 1 and (weights is None or shape_of(weights) == x.shape) and length >= 0, ValueError, message
    )
    (bins,) = ensure(
        cast(x, INT64) >= 0, ValueError, "bincount takes no negative entry, such as {}", cast(x, INT64)
    )
    if type(length) is int and length and not x.is_constant and may_expect():
        bins = wrap(expect(value_of(bins >= length), value_of(bins))[0])
    else:
        length = larger(integer(np.minimum(np.max(bins, initial=-1), 2**62) + 1), length)
    is_weighted = weights is not None and x.ir_type.size
    return _tally(bounded(bins, length), copied(weights, FLOAT64) if is_weighted else None, length)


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
    count = integer(bins)
    require(count > 0, ValueError, "`bins` must be positive, when an integer")
    low, high = range if range is not None else (np.min(a), np.max(a)) if a.size else (0, 1)
    ensure(
        np.isfinite(low) & np.isfinite(high) & (low <= high), ValueError, "the range is not finite and rising"
    )
    margin, dtype = (low == high) * 0.5, promoted(low, high, a, 1.0)
    margin = margin if type(margin) is float else cast(margin, promoted(low, high, 1.0))
    edges = as_array(np.linspace(low - margin, high + margin, count + 1, dtype=dtype))
    ensure(~(edges[:-1] >= edges[1:]), ValueError, "Too many bins for data range")
    return edges


@implements(np.histogram)
def _histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    if weights is not None and shape_of(weights) != shape_of(a):
        raise ValueError("weights should have the same shape as a.")
    a = as_array(a)
    edges = _edges(a, bins, range)
    # The first and the last total take what lies outside, so that its weights are discarded.
    if shape_of(bins) or edges.dtype.kind == "c":
        slots = np.searchsorted(edges[:-1], a, "right") + (~(a <= edges[-1]) if edges.size else 0)
    else:
        slots = _equal_slots(a, edges)
    counts = copied(_tally(bounded(slots, edges.size + 1), weights, edges.size + 1)[1:-1])
    if static(density, "density"):
        counts = counts / cast(np.diff(edges), FLOAT64) / np.sum(counts)
    return counts, edges


def _equal_slots(a: Any, edges: Any) -> Any:
    """From 1 up, or 0 outside. Rounding can put the guess one bin off, which the edges themselves mend."""
    low, high, count = edges[0], edges[-1], edges.size - 1

    def within(bins: Any) -> Any:
        return bounded(np.minimum(np.maximum(bins, 0), count - 1), count)

    is_inside = (low <= a) & (a <= high)
    x = np.where(is_inside, a, low)
    guess = within(cast((x - low) / (high - low) * cast(as_array(count), edges.dtype), INT64))
    guess = within(guess - (x < edges[guess]))
    return np.where(is_inside, within(guess + (edges[guess + 1] <= x)) + 1, 0)


@implements(np.array_equal)
def _array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    a, b = as_array(a1), as_array(a2)
    if a.ndim != b.ndim or a.shape != b.shape:
        return False
    equal = (a == b) | ((a != a) & (b != b)) if static(equal_nan, "equal_nan") else a == b
    return wrap(value_of(np.all(equal)), Kind.PYTHON)


@implements(np.array_equiv)
def _array_equiv(a1: Any, a2: Any) -> Any:
    can_meet = all(m == n or 1 in (m, n) for m, n in zip(shape_of(a1)[::-1], shape_of(a2)[::-1]))
    return can_meet and _array_equal(*np.broadcast_arrays(as_array(a1), as_array(a2)))

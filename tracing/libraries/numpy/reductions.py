"""Reductions and scans."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ....base.forms import Kind
from ....base.types import BOOL, FLOAT64, INT64, DType, Shape, Type
from ....ir.ops import Scan, identity
from ....ir.program import Const, Value
from ...core.dispatch import deliver
from ...core.operands import (
    as_array,
    axes_of,
    axis_of,
    dtype_of,
    ensure,
    shape_of,
    static,
    stretched,
    value_of,
)
from ...core.registry import implements
from ...core.sizes import require
from ...core.trace import current
from ...core.traced import is_python_number, size_of, wrap
from .. import versions
from ..common import accumulator, bounded, cast, inexact, primitive, variant, with_keepdims
from .complex import squared_modulus, storable
from .unselected import combined

_ON_BOOLEANS = {"add": "maximum", "multiply": "minimum"}


def _reduced_axes(axis: Any, rank: int) -> tuple[int, ...]:
    """NumPy lets a scalar be reduced along axis 0 or -1."""
    return () if not rank and static(axis, "the axis") in (0, -1) else axes_of(axis, rank)


def _mask(where: Any, shape: Shape) -> Value:
    if dtype_of(where) != BOOL:
        raise TypeError(f"Cannot cast array data from {dtype_of(where)!r} to dtype('bool') for `where`")
    return stretched("where", value_of(where), shape)


def reduced(
    combine: str,
    a: Any,
    axis: Any,
    keepdims: Any,
    dtype: DType | None = None,
    initial: Any = None,
    where: Any = True,
) -> Any:
    trace, value = current(), value_of(storable(a, dtype), dtype)
    dtype, shape = value.type
    axes = _reduced_axes(axis, len(shape))
    for k in axes if combine in ("maximum", "minimum") and initial is None else ():
        message = f"zero-size array to reduction operation {combine} which has no identity"
        require(size_of(shape[k]) > 0, ValueError, message)
    combine = _ON_BOOLEANS.get(combine, combine) if dtype == BOOL else combine
    if where is not True:
        value = trace.select(_mask(where, shape), value, Const(value.type, identity(combine, dtype)))
    result = combined(combine, value, axes)
    if initial is not None:
        start = trace.broadcast(stretched("initial", value_of(initial, dtype), ()), result.type.shape)
        result = trace.apply(combine, start, result)
    return wrap(with_keepdims(result, shape, axes, keepdims))


def without_nans(a: Any, number: Any) -> Any:
    a = as_array(a)
    return np.where(a != a, number, a) if a.dtype.kind in "fc" else a


def _present(a: Any, where: Any) -> Any:
    """The `where` that also leaves out NaNs."""
    a = as_array(a)
    return where if a.dtype.kind not in "fc" else a == a if where is True else (a == a) & where


@variant(np.sum, np.ndarray.sum, combine="add", skip_nans=False)
@variant(np.nansum, combine="add", skip_nans=True)
@variant(np.prod, np.ndarray.prod, combine="multiply", skip_nans=False)
@variant(np.nanprod, combine="multiply", skip_nans=True)
def _total(
    combine: str,
    skip_nans: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = without_nans(a, identity(combine, dtype_of(a))) if skip_nans else a
    result = reduced(combine, a, axis, keepdims, accumulator(a, dtype, out), initial, where)
    return deliver(result, out, "unsafe")


@variant(np.max, np.amax, np.ndarray.max, combine="maximum", skip_nans=False)
@variant(np.nanmax, combine="maximum", skip_nans=True)
@variant(np.min, np.amin, np.ndarray.min, combine="minimum", skip_nans=False)
@variant(np.nanmin, combine="minimum", skip_nans=True)
def _extreme(
    combine: str,
    skip_nans: bool,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    if where is not True and initial is None:
        raise ValueError(
            f"reduction operation '{combine}' does not have an identity, "
            "so to use a where mask one has to specify 'initial'"
        )
    counted = _present(a, where) if skip_nans else where
    result = reduced(combine, a, axis, keepdims, None, initial, counted)
    if counted is not where and initial is None:
        result = np.where(np.any(counted, axis, keepdims=keepdims), result, np.nan)[()]
    return deliver(result, out, "unsafe")


@variant(np.any, np.ndarray.any, combine="add")
@variant(np.all, np.ndarray.all, combine="multiply")
def _truth(
    combine: str, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    return deliver(reduced(combine, a, axis, keepdims, BOOL, None, where), out)


@implements(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    count = reduced("add", cast(a, BOOL), axis, keepdims, INT64)
    is_weak = axis is None and not static(keepdims, "keepdims") and versions.counts_in_python_ints()
    return wrap(value_of(count), Kind.PYTHON) if is_weak else count


@implements(np.ptp)
def _ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    a = as_array(a) if isinstance(a, list | tuple) else a
    return deliver(np.subtract(np.max(a, axis, keepdims=keepdims), np.min(a, axis, keepdims=keepdims)), out)


def _count(shape: Shape, axis: Any, keepdims: Any, where: Any) -> Any:
    """How many entries each result is made from."""
    if where is True:
        return math.prod(shape[k] for k in axes_of(axis, len(shape)))
    return reduced("add", wrap(_mask(where, shape)), axis, keepdims, INT64)


def _share(total: Any, count: Any) -> Any:
    """`total / count` in the total's dtype. A count of zero gives NaN."""
    working = inexact(total)
    return cast(cast(total, working) / cast(count, working), total.dtype)


def _mean(a: Any, axis: Any, dtype: Any, keepdims: Any, where: Any) -> Any:
    total = reduced("add", a, axis, keepdims, inexact(a, dtype), None, where)
    return _share(total, _count(shape_of(a), axis, keepdims, where))


@variant(np.mean, np.ndarray.mean, skip_nans=False)
@variant(np.nanmean, skip_nans=True)
def _means(
    skip_nans: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    where = _present(a, where) if skip_nans else where
    return deliver(_mean(a, axis, inexact(a, dtype, out), keepdims, where), out, "unsafe")


@variant(np.var, np.ndarray.var, root=False, skip_nans=False)
@variant(np.nanvar, root=False, skip_nans=True)
@variant(np.std, np.ndarray.std, root=True, skip_nans=False)
@variant(np.nanstd, root=True, skip_nans=True)
def _spread(
    root: bool,
    skip_nans: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    if correction is not None:
        if static(ddof, "ddof") != 0:
            raise ValueError("ddof and correction can't be provided simultaneously.")
        ddof = correction
    a, where = as_array(a), _present(a, where) if skip_nans else where
    deviation = a - (_mean(a, axis, dtype, True, where) if mean is None else mean)
    squares = squared_modulus(deviation) if a.dtype.kind == "c" else deviation * deviation
    squares = reduced("add", squares, axis, keepdims, inexact(squares, dtype, out), None, where)
    ddof = ddof if is_python_number(ddof) else cast(ddof, FLOAT64)  # a small integer type would wrap
    freedom = np.maximum(_count(a.shape, axis, keepdims, where) - ddof, 0)
    result = _share(squares, freedom)
    if skip_nans and a.dtype.kind in "fc":
        result = np.where(freedom > 0, result, np.nan)[()]
    if root:
        result = cast(primitive("root", cast(result, inexact(result))), result.dtype)
    return deliver(result, out)


@variant(np.argmax, np.ndarray.argmax, combine="maximum", skip_nans=False)
@variant(np.nanargmax, combine="maximum", skip_nans=True)
@variant(np.argmin, np.ndarray.argmin, combine="minimum", skip_nans=False)
@variant(np.nanargmin, combine="minimum", skip_nans=True)
def _position(
    combine: str, skip_nans: bool, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False
) -> Any:
    """The first entry that equals the extreme. A NaN is the extreme."""
    trace, a = current(), as_array(a)
    axes = _reduced_axes(axis if axis is None else axis_of(axis, max(a.ndim, 1)), a.ndim)
    count = math.prod(a.shape[k] for k in axes)
    require(count > 0, ValueError, f"attempt to get arg{combine[:3]} of an empty sequence")
    if skip_nans and a.dtype.kind in "fc":
        ensure(np.any(a == a, axes), ValueError, "All-NaN slice encountered")
        a = without_nans(a, identity(combine, a.dtype))
    hit = a == reduced(combine, a, axes, True)
    flat = wrap(trace.iota(a.extents, axes[0])) if axes else 0
    for k in axes[1:]:
        flat = flat * a.shape[k] + wrap(trace.iota(a.extents, k))
    hit = hit | (a != a) if a.dtype.kind in "fc" else hit
    first = reduced("minimum", np.where(hit, flat, count - 1), axes, keepdims)
    return deliver(bounded(first, count), out)


def scanned(combine: str, a: Any, axis: Any, dtype: DType) -> Any:
    trace, value = current(), value_of(a, dtype)
    if axis is None or not value.type.shape:
        value = trace.reshape(value, (trace.size_of(value.type.shape),))
    combine = _ON_BOOLEANS.get(combine, combine) if dtype == BOOL else combine
    return wrap(trace.one(Scan(combine, axis_of(0 if axis is None else axis, value.type.rank)), value))


@variant(np.cumsum, np.ndarray.cumsum, combine="add", skip_nans=False)
@variant(np.nancumsum, combine="add", skip_nans=True)
@variant(np.cumprod, np.ndarray.cumprod, combine="multiply", skip_nans=False)
@variant(np.nancumprod, combine="multiply", skip_nans=True)
def _running(
    combine: str, skip_nans: bool, a: Any, axis: Any = None, dtype: Any = None, out: Any = None
) -> Any:
    a = without_nans(a, identity(combine, dtype_of(a))) if skip_nans else a
    return deliver(scanned(combine, a, axis, accumulator(a, dtype, out)), out, "unsafe")


@variant("numpy.cumulative_sum", combine="add")  # by name, since NumPy 2.0 lacks these two
@variant("numpy.cumulative_prod", combine="multiply")
def _cumulative(
    combine: str,
    x: Any,
    /,
    *,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: Any = False,
) -> Any:
    if axis is None and len(shape_of(x)) > 1:
        raise ValueError("For arrays which have more than one dimension ``axis`` argument is required.")
    result = scanned(combine, x, axis, accumulator(x, dtype, out))
    if static(include_initial, "include_initial"):
        axis = axis_of(axis or 0, result.ndim)
        edge = Type(result.dtype, (*result.extents[:axis], 1, *result.extents[axis + 1 :]))
        start = wrap(Const(edge, identity(combine, result.dtype)), Kind.ARRAY)
        result = np.concatenate([start, result], axis)
    return deliver(result, out)

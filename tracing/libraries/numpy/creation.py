"""New arrays: conversions, copies, fills, ranges and matrices with a pattern."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

from ....base.forms import Kind
from ....base.types import FLOAT64, INT64, DType, Shape, Type
from ....ir.ops import Iota
from ....ir.program import Const
from ....ir.window import Window, along
from ...capture.control.loops import for_loop
from ...capture.python.folds import collect
from ...core.dispatch import dispatch, run_plainly
from ...core.known import distance, evaluate
from ...core.operands import (
    as_array,
    dtype_of,
    ensure,
    extents_of,
    fitting,
    promoted,
    reshaped,
    shape_of,
    static,
    stretched,
    twin_of,
    value_of,
)
from ...core.registry import F, implements
from ...core.sizes import Size, bounds, extent, extents, integer, larger, require, sizes_in
from ...core.storage import Layout
from ...core.trace import current
from ...core.traced import PYTHON_TYPES, Traced, TracedArray, size_of, stand_ins, substitute, wrap
from ...core.trees import supported
from ..common import cast, only, static_int, variant
from .complex import storable
from .shapes import contiguous, transpose


def copied(x: Any, dtype: Any = None, order: str | None = "K") -> Any:
    """A new array. Its layout decides only whether a later reshape is a view."""
    only("a copy", "order", order, None, "C", "F", "A", "K")
    if order == "F":
        return transpose(copied(transpose(as_array(x)), dtype, "C"))
    result = wrap(value_of(x, None if dtype is None else supported(np.dtype(dtype))), Kind.ARRAY)
    if order == "C":
        result.cell.layout = Layout.PACKED
    elif isinstance(x, TracedArray):
        result.cell.inherit(x.is_c_ordered)
    return result


def arange(size: Size) -> Any:
    """`np.arange(size)`, which costs no memory however long it is."""
    value = current().one(Iota(extent(size)))
    current().bounds[value] = (0, bounds(size)[1] - 1)
    return wrap(value)


def grids(shape: Shape) -> list[Any]:
    """`np.indices(shape)`, likewise."""
    return [wrap(current().iota(extents(shape), axis)) for axis in range(len(shape))]


def zeros(shape: Shape, dtype: Any) -> Any:
    return wrap(Const(Type(supported(np.dtype(dtype)), extents(shape)), 0), Kind.ARRAY)


@implements(np.array)
def _array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", subok: Any = False, ndmin: Any = 0
) -> Any:
    copy, result = static(copy, "copy"), object
    if isinstance(copy, Enum):  # NumPy's older spelling, which has no truth value
        copy = {"ALWAYS": True, "NEVER": False, "IF_NEEDED": None}[copy.name]
    if copy or not isinstance(object, TracedArray) or (dtype is not None and dtype != object.dtype):
        if copy is False:
            raise ValueError("Unable to avoid copy while creating an array as requested.")
        if dtype is not None:
            fitting(object, np.dtype(dtype), casts_scalars=True)
        result = copied(storable(object, dtype), dtype, order)
        if not copy and type(object) is Traced and result.dtype == object.dtype:
            result = twin_of(object, result)
    elif order == "C":
        result = contiguous(object, object.shape)
        result = object if result.cell is object.cell and not result.rests_on_layout else result
    elif order == "F":
        result = transpose(contiguous(transpose(object), object.shape[::-1]))
    missing = static_int(ndmin, "ndmin") - result.ndim
    return reshaped(result, (1,) * missing + result.shape) if missing > 0 else result


@implements(np.asarray, np.asanyarray)
def _asarray(a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: Any = None) -> Any:
    only("asarray", "device", device, None, "cpu")
    return _array(a, dtype, copy=copy, order=order)


@implements(np.asarray_chkfinite)
def _asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Any:
    array = _asarray(a, dtype, order)
    ensure(np.isfinite(array), ValueError, "array must not contain infs or NaNs")
    return array


@variant(np.ascontiguousarray, order="C")
@variant(np.asfortranarray, order="F")
def _in_order(order: str, a: Any, dtype: Any = None) -> Any:
    return _array(a, dtype, copy=None, order=order, ndmin=1)


def _converted(dtype: DType, x: Any, /) -> Any:
    return _asarray(x, dtype) if extents_of(x) else cast(storable(x, dtype), dtype)


for _code in "?bBhHiIlLqQfdFD":  # two classes may have equal dtypes, as np.intc and np.int32 do on Windows
    variant(np.dtype(_code).type, dtype=np.dtype(_code))(_converted)


@implements(np.copy)
def _copy(a: Any, order: str = "K", subok: Any = False) -> Any:
    return copied(a, None, order)


@implements(np.ndarray.copy)
def _copy_method(a: Any, order: str = "C") -> Any:
    return copied(a, None, order) if isinstance(a, TracedArray) else wrap(a.read(), a.kind)


@implements(np.ndarray.item)
def _item(a: Any, *args: Any) -> Any:
    position = args[0] if len(args) == 1 and isinstance(args[0], tuple) else args
    if not position and a.size != 1:
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    entry = as_array(a)[position] if len(position) > 1 else np.take(a, position[0] if position else 0)
    if entry.shape:
        raise ValueError("incorrect number of indices for array")
    if a.dtype == np.uint64:
        ensure(entry < 2**63, OverflowError, "the Python int {} does not fit in 64 bits", entry)
    return wrap(value_of(entry, np.dtype(PYTHON_TYPES.get(a.dtype.kind, int))), Kind.PYTHON)


@implements(np.ndarray.tolist)
def _tolist(a: Any) -> Any:
    if a.ndim and type(a.shape[0]) is not int:
        return collect(lambda emit: for_loop(a, lambda row: emit(row.tolist()), None))
    return [row.tolist() for row in a] if a.ndim else _item(a)


@implements(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Any:
    result = zeros(sizes_in(shape), dtype_of(fill_value) if dtype is None else dtype)
    return copied(
        wrap(stretched("full", value_of(storable(fill_value, result.dtype), result.dtype), result.extents)),
        None,
        order,
    )


def taking_sizes(callee: Any) -> Callable[[F], F]:
    """`implements`, for a function of sizes alone. NumPy runs it if tracing knows them."""

    def register(general: F) -> F:
        @implements(callee)
        def made(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = substitute((args, kwargs), lambda x: integer(x) if type(x) is Traced else x)
            is_known = all(isinstance(x, Traced) and x.is_constant for x in stand_ins((args, kwargs), []))
            return run_plainly(callee, args, kwargs) if is_known else general(*args, **kwargs)

        return general

    return register


@taking_sizes(np.zeros)
def _zeros(shape: Any, dtype: Any = None, order: str = "C") -> Any:
    return _full(shape, 0, np.dtype(dtype), order)


@taking_sizes(np.ones)
def _ones(shape: Any, dtype: Any = None, order: str = "C") -> Any:
    return _full(shape, 1, np.dtype(dtype), order)


@taking_sizes(np.eye)
def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = None, order: str = "C") -> Any:
    row, column = grids((N, N if M is None else M))
    return copied(column == row + k, np.dtype(dtype), order)


@taking_sizes(np.identity)
def _identity(n: Any, dtype: Any = None) -> Any:
    return _eye(n, dtype=dtype)


@taking_sizes(np.tri)
def _tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Any:
    row, column = grids((larger(N, 0), larger(N if M is None else M, 0)))
    return copied(column <= row + k, np.dtype(dtype))


@taking_sizes(np.tril_indices)
def _tril_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return np.nonzero(_tri(n, m, k, bool))


@taking_sizes(np.triu_indices)
def _triu_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return np.nonzero(~_tri(n, m, k - 1, bool))


@taking_sizes(np.indices)
def _indices(dimensions: Any, dtype: Any = int) -> Any:
    return copied(grids(sizes_in(dimensions)), dtype)


@implements(np.full_like)
def _full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "K", subok: Any = True, shape: Any = None
) -> Any:
    dtype = dtype_of(a) if dtype is None else dtype
    result = _full(shape_of(a) if shape is None else shape, fill_value, dtype, order)
    if order in ("K", "A") and isinstance(a, TracedArray):
        result.cell.inherit(a.is_c_ordered)
    return result


@variant(np.zeros_like, np.empty_like, number=0)
@variant(np.ones_like, number=1)
def _filled_like(
    number: int, a: Any, dtype: Any = None, order: str = "K", subok: Any = True, shape: Any = None
) -> Any:
    return _full_like(a, number, dtype, order, subok, shape)


@implements(np.arange)
def _arange(start: Any = None, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    step = 1 if step is None else _known(step)
    are_ints = all(dtype_of(x).kind in "biu" for x in (start, stop, step))
    if are_ints and type(start) is type(stop) is Traced and not isinstance(step, Traced):  # as in (i, i + k)
        span = distance(value_of(start, INT64), value_of(stop, INT64))
        if span is not None:
            return copied(cast(start, INT64) + arange(len(range(0, span, step))) * step, dtype)
    start, stop = _known(start), _known(stop)
    if not stand_ins((start, stop, step), []):
        return as_array(np.arange(start, stop, step, dtype=dtype))
    require(step != 0, ZeroDivisionError, "division by zero")
    if are_ints:
        start, stop, step = map(integer, (start, stop, step))
        count = larger(stop - start if type(step) is int and step == 1 else -((start - stop) // step), 0)
    else:
        steps = np.ceil(cast((stop - start) / step, FLOAT64))
        require(steps == steps, ValueError, "arange: cannot compute length")
        count = larger(integer(cast(np.clip(steps, 0, 2.0**62), INT64)), 0)
    if are_ints and dtype is None and type(start) is type(step) is int and (start, step) == (0, 1):
        return arange(count)
    dtype = np.dtype(dtype or (INT64 if are_ints else FLOAT64))
    first, second = cast(start, dtype), cast(start + step, dtype)  # NumPy steps by the difference of these
    return as_array(first + cast(arange(count), dtype) * (second - first))


def _known(x: Any) -> Any:
    """The plain value of a number, if it follows from Python numbers."""
    if not isinstance(x, Traced):
        return x
    is_known = evaluate(x.read(), floats=True, unroll=current().is_fixed(x.read())) is not None
    return x.known(floats=True) if is_known else x


@implements(np.linspace)
def _linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    num, endpoint = integer(num), bool(static(endpoint, "endpoint"))
    num = size_of(extent(num, "Number of samples, {}, must be non-negative."))
    working = promoted(start, stop, 1.0)
    start, stop, gaps = cast(start, working), cast(stop, working), num - endpoint
    span = stop - start
    positions = arange(num)[(..., *[None] * span.ndim)]
    step = span / larger(gaps, 1)
    samples = cast(positions, working) * step + start
    if endpoint:
        samples = np.where(positions == larger(gaps, 1), stop, samples)
    spaced: Any = gaps > 0
    step = np.where(spaced, step, np.nan)[()] if isinstance(spaced, Traced) else step if spaced else np.nan
    if dtype is not None and np.dtype(dtype).kind in "iu":
        samples = np.floor(samples)
    samples = np.moveaxis(copied(samples, dtype), 0, axis)
    return (samples, step) if static(retstep, "retstep") else samples


@implements(np.logspace)
def _logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    only("logspace", "np.ndim(base)", len(shape_of(base)), 0)
    return copied(np.power(base, _linspace(start, stop, num, endpoint, axis=axis)), dtype)


@implements(np.geomspace)
def _geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None, axis: Any = 0
) -> Any:
    working = np.result_type(dtype_of(start), dtype_of(stop), np.float64)
    start, stop = cast(start, working), cast(stop, working)
    ensure((start != 0) & (stop != 0), ValueError, "Geometric sequence cannot include zero")
    sign = np.sign(start)
    samples = as_array(sign * _logspace(np.log10(start / sign), np.log10(stop / sign), num, endpoint))
    samples[-1:] = stop if static(endpoint, "endpoint") else samples[-1:]
    samples[:1] = start
    return np.moveaxis(copied(samples, dtype), 0, axis)


@implements(np.meshgrid)
def _meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    lines = [
        reshaped(x, tuple(x.size if k == axis else 1 for k in range(len(xi))))
        for x, axis in zip(map(as_array, xi), axes)
    ]
    grids = lines if static(sparse, "sparse") else np.broadcast_arrays(*lines)
    return tuple(copied(grid, None, "C") if static(copy, "copy") else grid for grid in grids)


@implements(np.diag)
def _diag(v: Any, k: Any = 0) -> Any:
    v, k = as_array(v), static_int(k, "the offset of a diagonal")
    if v.ndim not in (1, 2):
        raise ValueError("Input must be 1- or 2-d.")
    if v.ndim == 2:
        return np.diagonal(v, k)
    empty = Const(Type(v.dtype, extents((v.size + abs(k),) * 2)), 0)
    window = Window.of(v.extents, [along(0, max(-k, 0)), along(0, max(k, 0))])
    return wrap(current().write(empty, window, v.read()))


@implements(np.diagflat)
def _diagflat(v: Any, k: Any = 0) -> Any:
    return _diag(np.ravel(as_array(v)), k)


@variant(np.tril, lower=True)
@variant(np.triu, lower=False)
def _triangle(lower: bool, m: Any, k: Any = 0) -> Any:
    """A vector stands for every row."""
    m = as_array(m)
    if not m.ndim:
        raise TypeError("a scalar has no triangle")
    (row, column), zero = grids((m.shape[-2:][0], m.shape[-1])), m.dtype.type(0)
    return np.where(column <= row + k, m, zero) if lower else np.where(column < row + k, zero, m)


@variant(np.tril_indices_from, indices=np.tril_indices)
@variant(np.triu_indices_from, indices=np.triu_indices)
def _indices_from(indices: Any, arr: Any, k: Any = 0) -> Any:
    if len(shape_of(arr)) != 2:
        raise ValueError("input array must be 2-d")
    rows, columns = shape_of(arr)
    return tuple(map(as_array, dispatch(indices, (rows, k, columns), {})))


@implements(np.diag_indices_from)
def _diag_indices_from(arr: Any) -> Any:
    return tuple(map(as_array, np.diag_indices_from(np.broadcast_to(0, shape_of(arr)))))


@implements(np.vander)
def _vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    x = as_array(x)
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    factors = _full((x.size, x.size if N is None else N), x[:, None], np.promote_types(x.dtype, int))
    factors[:, :1] = 1
    return copied(np.cumprod(factors, 1)[:, :: 1 if static(increasing, "increasing") else -1])

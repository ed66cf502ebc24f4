"""Views that rearrange entries, and questions about shape and type."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ....base.errors import ErrorCode
from ....base.forms import Kind
from ....base.types import Shape, Type, real_dtype
from ....ir.window import Coordinate, Window, along
from ...core.operands import (
    as_array,
    axes_of,
    axis_of,
    can_stretch,
    dtype_of,
    extents_of,
    mismatch,
    promoted,
    reshaped,
    shape_of,
    static,
    static_shape,
    twin_of,
    value_of,
    view,
    view_or_copy,
)
from ...core.registry import implements, unsupported
from ...core.sizes import (
    Size,
    assume,
    bounds,
    chosen,
    common_shape,
    extents,
    larger,
    require,
    sizes_in,
    smaller,
    spread,
    stretchable,
)
from ...core.trace import here, refusal
from ...core.traced import StandIn, Traced, TracedArray, size_of, wrap
from ..common import only, static_int, variant
from .complex import reinterpreted


@implements(np.shape)
def _shape(a: Any) -> Any:
    return shape_of(a)


@implements(np.ndim)
def ndim(a: Any) -> int:
    return int(a.ndim) if isinstance(a, StandIn) else len(shape_of(a))


@implements(np.size)
def _size(a: Any, axis: Any = None) -> Any:
    shape = shape_of(a)
    return math.prod(shape[k] for k in axes_of(axis, len(shape)))


@implements(np.result_type)
def _result_type(*arrays_and_dtypes: Any) -> Any:
    def example(x: Any) -> Any:
        return np.empty(0, x) if isinstance(x, str | type | np.dtype) else x

    return promoted(*map(example, arrays_and_dtypes))


def _like(a: Any, result: Any) -> Any:
    """A NumPy scalar's own methods give a scalar where an array's give a 0-d array."""
    is_scalar = type(a) is Traced and a.kind is Kind.SCALAR and not result.ndim
    return twin_of(a, wrap(result.read())) if is_scalar else result


@implements(np.reshape)
def _reshape(a: Any, shape: Any, order: str = "C", *, copy: Any = None) -> Any:
    only("reshape", "order", order, "C", "F")
    only("reshape", "copy", copy, None, True)
    old, new = shape_of(a), sizes_in(shape)
    unknown = [k for k, n in enumerate(new) if bounds(n)[1] < 0]
    doubtful = [k for k, n in enumerate(new) if bounds(n)[0] < 0]
    for k in () if unknown else doubtful:  # any of them may be the -1
        rest = math.prod(new[:k] + new[k + 1 :])
        new = (
            *new[:k],
            chosen((new[k] < 0) & (rest > 0), math.prod(old) // larger(rest, 1), new[k]),
            *new[k + 1 :],
        )
    size, given = math.prod(old), math.prod(n for k, n in enumerate(new) if k not in unknown)
    fits = len(unknown) < 2 and (given != 0) & (size % larger(given, 1) == 0) if unknown else given == size
    if fits is False:
        message = f"reshape<{dtype_of(a)}>: cannot turn shape {extents_of(a)} into {new}"
        raise refusal(ErrorCode.SHAPE_MISMATCH, message, "both shapes must have the same number of entries")
    require(fits, ValueError, "cannot reshape array of size {} into this shape", size)
    new = tuple(_quotient(old, given) if k in unknown else n for k, n in enumerate(new))
    result = reshaped(a, new) if order == "C" else transpose(reshaped(transpose(a), new[::-1]))
    return _like(a, wrap(result.read(), Kind.ARRAY) if copy else result)


def _quotient(shape: Shape, divisor: Size) -> Size:
    """Run-time lengths keep their names where the plain extents alone can be divided."""
    known = math.prod(n for n in shape if type(n) is int)
    if type(divisor) is int and known % divisor == 0:
        return math.prod([n for n in shape if type(n) is not int], start=known // divisor)
    return math.prod(shape) // larger(divisor, 1)


@implements(np.ndarray.reshape)
def _reshape_method(a: Any, *shape: Any, order: str = "C", copy: Any = None) -> Any:
    return _reshape(a, shape[0] if len(shape) == 1 else shape, order, copy=copy)


def contiguous(array: TracedArray, shape: Shape) -> Any:
    """The entries in C order: a view if they already lie so in memory, else a copy."""
    return view_or_copy(array, shape, array.is_packed, about_gaps=True)


@implements(np.ravel, np.ndarray.ravel)
def _ravel(a: Any, order: str = "C") -> Any:
    only("ravel", "order", order, "C", "F")
    array = as_array(a) if order == "C" else transpose(as_array(a))
    flat = contiguous(array, (array.size,))
    is_same = array.ndim == 1 and not array.path
    return flat[:] if is_same else flat  # never the array itself, as `ascontiguousarray` may be


@implements(np.ndarray.flatten)
def _flatten(a: Any, order: str = "C") -> Any:
    return wrap(value_of(_ravel(a, order)))


@implements(np.transpose, np.ndarray.T)
def transpose(a: Any, axes: Any = None) -> Any:
    shape = extents_of(a)
    order = axes_of(axes, len(shape))[:: -1 if axes is None else 1]
    if len(order) != len(shape):
        raise ValueError("axes don't match array")
    places = [order.index(axis) for axis in range(len(shape))]
    return _like(a, view(a, Window.spread(shape, tuple(shape[axis] for axis in order), places)))


@implements(np.ndarray.transpose)
def _transpose_method(a: Any, *axes: Any) -> Any:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes, np.ndarray.swapaxes)
def _swapaxes(a: Any, axis1: Any, axis2: Any) -> Any:
    order = list(range(ndim(a)))
    first, second = axis_of(axis1, len(order)), axis_of(axis2, len(order))
    order[first], order[second] = second, first
    return transpose(a, order)


@implements(np.matrix_transpose, np.ndarray.mT)
def _matrix_transpose(x: Any) -> Any:
    if ndim(x) < 2:
        raise ValueError("matrix transpose with ndim < 2 is undefined")
    return _swapaxes(x, -1, -2)


@implements(np.moveaxis)
def _moveaxis(a: Any, source: Any, destination: Any) -> Any:
    sources, places = axes_of(source, ndim(a)), axes_of(destination, ndim(a))
    if len(sources) != len(places):
        raise ValueError("`source` and `destination` arguments must have the same number of elements")
    moved, others = dict(zip(places, sources)), (k for k in range(ndim(a)) if k not in sources)
    return transpose(a, [moved[k] if k in moved else next(others) for k in range(ndim(a))])


@implements(np.rollaxis)
def _rollaxis(a: Any, axis: Any, start: Any = 0) -> Any:
    axis, start = axis_of(axis, ndim(a)), static_int(start, "start")
    start = start if start == ndim(a) else axis_of(start, ndim(a))
    return _moveaxis(a, axis, start - (axis < start))


@implements(np.squeeze, np.ndarray.squeeze)
def _squeeze(a: Any, axis: Any = None) -> Any:
    shape = shape_of(a)
    for n in [n for n in shape if isinstance(n, Traced) and axis is None]:  # the rank must be known
        assume(operator.ne(n, 1), "name the axes that go", "np.squeeze met a run-time length of 1")
    axes = [k for k, n in enumerate(extents_of(a)) if n == 1] if axis is None else axes_of(axis, len(shape))
    if any(shape[k] != 1 for k in axes):
        raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return _like(a, reshaped(a, tuple(n for k, n in enumerate(shape) if k not in axes)))


@implements(np.expand_dims)
def _expand_dims(a: Any, axis: Any) -> Any:
    extents, rank = iter(shape_of(a)), ndim(a) + len(static_shape(axis))
    axes = axes_of(axis, rank)
    return reshaped(a, tuple(1 if k in axes else next(extents) for k in range(rank)))


@variant(np.atleast_1d, shapes=lambda old: [(1,)])
@variant(np.atleast_2d, shapes=lambda old: [(1, 1), (1, *old)])
@variant(np.atleast_3d, shapes=lambda old: [(1, 1, 1), (1, *old, 1), (*old, 1)])
def _at_least(shapes: Callable[[Shape], list[Shape]], *arys: Any) -> Any:
    """`shapes(old)[rank]` is the new shape for each rank that is too low."""
    if len(arys) != 1:
        return tuple(_at_least(shapes, a) for a in arys)
    array = as_array(arys[0])
    choices = shapes(array.shape)
    return reshaped(array, choices[array.ndim]) if array.ndim < len(choices) else array


@implements(np.broadcast_to)
def _broadcast_to(array: Any, shape: Any, subok: Any = False) -> Any:
    old, new = extents_of(array), extents(sizes_in(shape))
    if not can_stretch(old, new):
        types = [Type(dtype_of(array), old), Type(dtype_of(array), new)]
        raise mismatch(ErrorCode.SHAPE_MISMATCH, "broadcast_to", types, "only extents of 1 can be stretched")
    if stretchable(old, new):  # no window shows that
        copy, source = wrap(spread(value_of(array), new)), as_array(array).cell
        copy.cell.entangle([source, *source.twins], here())
        return view(copy, Window.whole(new), read_only=True)
    return view(array, Window.spread(old, new, range(len(new) - len(old), len(new))), read_only=True)


@implements(np.broadcast_arrays)
def _broadcast_arrays(*args: Any, subok: Any = False) -> Any:
    shape = common_shape(*map(extents_of, args))
    sizes = tuple(map(size_of, shape))
    return tuple(as_array(x) if extents_of(x) == shape else _broadcast_to(x, sizes) for x in args)


@implements(np.flip)
def _flip(m: Any, axis: Any = None) -> Any:
    axes = axes_of(axis, ndim(m))
    return as_array(m)[tuple(slice(None, None, -1 if k in axes else 1) for k in range(ndim(m)))]


@variant(np.flipud, axis=0)
@variant(np.fliplr, axis=1)
def _flip_along(axis: int, m: Any) -> Any:
    return _flip(m, axis)


@implements(np.rot90)
def _rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    first, second = axes_of(axes, ndim(m))
    turns = static(k, "the number of turns") % 4
    flipped = _flip(m, [(), (second,), (first, second), (first,)][turns])
    return _swapaxes(flipped, first, second) if turns % 2 else flipped


def diagonal_window(shape: Shape, offset: Any, axis1: Any, axis2: Any) -> Window:
    if len(shape) < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    row, column = axes_of((axis1, axis2), len(shape))
    offset = static_int(offset, "the offset of a diagonal")
    starts = {row: max(-offset, 0), column: max(offset, 0)}
    length = larger(smaller(*(shape[k] - start for k, start in starts.items())), 0)
    rest = [k for k in range(len(shape)) if k not in starts]
    coordinates = [
        along(len(rest), starts[k] * (bounds(length)[1] > 0)) if k in starts else along(rest.index(k))
        for k in range(len(shape))
    ]
    return Window.of(extents([*(shape[k] for k in rest), length]), coordinates)


@implements(np.diagonal, np.ndarray.diagonal)
def _diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    return view(a, diagonal_window(shape_of(a), offset, axis1, axis2), read_only=True)


@implements(np.lib.stride_tricks.sliding_window_view)
def _sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: Any = False, writeable: Any = False
) -> Any:
    shape, widths = list(shape_of(x)), sizes_in(window_shape)
    axes = range(len(shape)) if axis is None else [axis_of(k, len(shape)) for k in static_shape(axis)]
    if len(axes) != len(widths):
        raise ValueError(f"window_shape has {len(widths)} entries for {len(axes)} axes")
    steps = [[(k, 1)] for k in range(len(shape))]
    for inner, (k, width) in enumerate(zip(axes, widths), len(shape)):
        message = "window shape cannot be negative or larger than input array shape"
        require((width >= 0) & (width <= shape[k]), ValueError, message)
        shape[k] -= width - 1
        steps[k].append((inner, 1))
    window = Window.of(extents([*shape, *widths]), [Coordinate(0, tuple(pairs)) for pairs in steps])
    return view(x, window, read_only=not static(writeable, "writeable"))


@implements(np.ndarray.view)
def _view(a: Any, dtype: Any = None) -> Any:
    if dtype is not None and dtype is not np.ndarray and np.dtype(dtype) != a.dtype:
        if a.ndim and real_dtype(np.dtype(dtype)) == real_dtype(a.dtype):
            return reinterpreted(a)
        raise unsupported("ndarray.view with another `dtype`", "convert the values with astype")
    return _like(a, reshaped(a, a.shape))

"""The tools that library functions are written with.

A function may be plain NumPy on its arguments, or go down to the IR and back:

    wrap(current().reduce("add", value_of(a), axes))

Nothing that it is given or gets back is sure to be Traced: constants may be plain numbers and arrays.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...base.errors import ErrorCode, TransformError
from ...base.forms import Kind
from ...base.types import BOOL, INT64, DType, Shape, Type, is_static, native_dtype
from ...ir.complex.ops import paired
from ...ir.program import Const, Value
from ...ir.window import Coordinate, Window
from . import storage
from .sizes import Size, bounds, common_shape, extents, matched, may_equal, spread
from .storage import Layout, Reshaped, View
from .trace import Raises, current, here, refusal
from .traced import PYTHON_TYPES, StandIn, Traced, TracedArray, is_python_number, stand_ins, wrap
from .trees import leaf_of, supported


def value_of(x: Any, dtype: DType | None = None) -> Value:
    """The present contents of anything array-like, nested lists of traced values too, cast to `dtype`."""
    if isinstance(x, Traced):
        value = x.read()
        if dtype is None or dtype == x.dtype:
            return value
        if x.kind is Kind.PYTHON and x.dtype.kind == "i" and dtype.kind in "iu":
            _check_fits(value, dtype)
        return current().cast(value, supported(dtype))
    if type(x) is float and dtype is not None:  # the commonest constant
        return Const(Type(supported(dtype)), x)
    if isinstance(x, StandIn):
        return value_of(x.as_whole(), dtype)
    if isinstance(x, list | tuple) and stand_ins(x, []):
        dtype = dtype_of(x) if dtype is None else dtype
        return stacked([value_of(fitting(item, dtype), dtype) for item in x])
    if not isinstance(x, list | tuple | range | int):
        leaf_of(x)  # refuses what only looks like an array
    if dtype is not None and type(x) not in (int, float, bool, range) and np.iscomplexobj(x):
        current().require_whole(dtype)
    array = np.asarray(x, dtype)
    supported(array.dtype)
    return Const.of(array)


def pairs_of(x: Any, dtype: DType | None = None) -> Value:
    """`value_of`, as a function that has been traced takes it. See Note [Pairs]."""
    return paired(current(), value_of(x, dtype))


def fitting(x: Any, dtype: DType, casts_scalars: bool = False) -> Any:
    """`x`, which is about to be stored. NumPy raises for a lone number that an integer entry cannot hold.

    It casts an array instead, and also its own scalars for an unsigned dtype or where it `casts_scalars`.
    """
    checks_scalars = dtype.kind == "i" and not casts_scalars
    if type(x) is not Traced:
        if checks_scalars and isinstance(x, np.number):
            np.array([x], dtype)  # raises NumPy's own error
    elif x.kind is Kind.PYTHON:
        if dtype.kind in "iu" and x.dtype.kind == "f":  # `value_of` checks a Python int
            _check_fits(x.read(), dtype)
    elif checks_scalars:
        _check_fits(x.read(), dtype)
    return x


def _check_fits(value: Value, dtype: DType) -> None:
    trace, limits = current(), np.iinfo(dtype)
    error = Raises(OverflowError, f"Python integer {{}} out of bounds for {dtype}")
    if value.type.is_float:
        not_a_number = Raises(ValueError, "cannot convert float NaN to integer")
        trace.check(trace.apply("not_equal", value, value), not_a_number)
        whole = trace.apply("trunc", value)
        trace.check(trace.apply("less", whole, float(limits.min)), error, whole)
        trace.check(trace.apply("less_equal", float(limits.max + 1), whole), error, whole)
        return
    low, high = trace.bounds_of(value)
    if low < limits.min:
        trace.check(trace.apply("less", value, limits.min), error, value)
    if high > limits.max:
        trace.check(trace.apply("less", limits.max, value), error, value)


def fits(ours: Shape, theirs: Shape) -> bool:
    """Whether two shapes of extents are equal, or may be at run time."""
    return ours == theirs or (len(ours) == len(theirs) and all(map(may_equal, ours, theirs)))


def stacked(rows: Sequence[Value]) -> Value:
    """Values of one type, along a new first axis."""
    dtype, shape = rows[0].type
    if not all(fits(row.type.shape, shape) for row in rows):
        shapes = ", ".join(dict.fromkeys(str(row.type.shape) for row in rows))
        raise refusal(
            ErrorCode.SHAPE_MISMATCH, f"array<{dtype}>: rows of shapes {shapes}", "give all one shape"
        )
    rows, whole = [matched("array", row, shape) for row in rows], Type(dtype, (len(rows), *shape))
    known = {k: row.array for k, row in enumerate(rows) if isinstance(row, Const) and whole.is_static}
    blank = np.zeros(shape, dtype) if known else 0
    result: Value = Const(whole, [known.get(k, blank) for k in range(len(rows))] if known else 0)
    for position, row in enumerate(rows):
        if position not in known:
            result = current().write(result, Window.row(whole.shape, at=Coordinate(position)), row)
    return result


def as_array(x: Any) -> Any:
    """`np.asarray`: a traced array itself, and anything else in a new one."""
    return x if isinstance(x, TracedArray) else twin_of(x, wrap(value_of(x), Kind.ARRAY))


def twin_of(x: Any, view: Any) -> Any:
    """The view of a scalar, which shares its memory on a path where that is an array of rank 0."""
    for site in x.cell.sites if isinstance(x, Traced) else ():
        view.cell.entangle([x.cell, *x.cell.twins], site)
    return view


def dtype_of(x: Any) -> DType:
    """The dtype that `np.asarray(x)` has."""
    if isinstance(x, Traced):
        return x.dtype
    if isinstance(x, list | tuple) and stand_ins(x, []):
        return np.result_type(*map(dtype_of, x))
    dtype: DType = x.dtype if isinstance(x, StandIn) else np.asarray(x).dtype
    return native_dtype(dtype)


def shape_of(x: Any) -> Shape:
    if isinstance(x, list | tuple) and stand_ins(x, []):
        return (len(x), *shape_of(x[0]))
    return tuple(x.shape if isinstance(x, StandIn) else np.shape(x))


def extents_of(x: Any) -> Shape:
    """See Note [Sizes]."""
    if isinstance(x, list | tuple) and stand_ins(x, []):
        return (len(x), *extents_of(x[0]))
    return x.extents if isinstance(x, Traced) else extents(shape_of(x))


def promoted(*operands: Any) -> DType:
    """`np.result_type`, in which Python numbers are weak."""
    weak = [
        PYTHON_TYPES[dtype_of(x).kind]() if type(x) is Traced and is_python_number(x) else x for x in operands
    ]
    return np.result_type(*(x if is_python_number(x) else dtype_of(x) for x in weak))


def mismatch(code: ErrorCode, name: str, operands: Sequence[Type], hint: str) -> TransformError:
    """A RANK_MISMATCH or SHAPE_MISMATCH that describes each operand."""

    def described(x: Type) -> str:
        size = f"rank {x.rank}" if code is ErrorCode.RANK_MISMATCH else f"shape {x.shape}"
        return f"a tensor of {size}" if x.shape else "a scalar"

    sides = ["left operand", "right operand"]
    if len(operands) != 2:
        sides = [f"operand {k}" for k in range(len(operands))]
    parts = ", ".join(f"{side} is {described(x)}" for side, x in zip(sides, operands))
    return refusal(code, f"{name}<{np.result_type(*(x.dtype for x in operands))}>: {parts}", hint)


def broadcast_together(name: str, values: Sequence[Value]) -> list[Value]:
    """The values at their common shape. `name` is the operation, for the error."""
    shapes = {value.type.shape for value in values}
    if len(shapes) == 1:
        return list(values)
    try:
        shape = common_shape(*(value.type.shape for value in values))
    except ValueError:
        hint = "counted from the last axis, extents must be equal or 1"
        raise mismatch(ErrorCode.SHAPE_MISMATCH, name, [value.type for value in values], hint) from None
    return [spread(value, shape) for value in values]


def stretched(name: str, value: Value, shape: Shape) -> Value:
    """Broadcast to a destination's shape, dropping spare leading unit axes as assignment does."""
    shape, spare = extents(shape), max(value.type.rank - len(shape), 0)
    own = value.type.shape[spare:]
    if not (fits(value.type.shape[:spare], (1,) * spare) and can_stretch(own, shape)):
        types = [Type(value.type.dtype, shape), value.type]
        raise mismatch(ErrorCode.SHAPE_MISMATCH, name, types, "the value must broadcast to its destination")
    return spread(current().reshape(matched(name, value, (1,) * spare + own), own), shape)


def can_stretch(own: Shape, shape: Shape) -> bool:
    return len(own) <= len(shape) and all(n == 1 or may_equal(n, m) for n, m in zip(own[::-1], shape[::-1]))


def static(x: Any, what: str) -> Any:
    """The plain value of an argument that tracing must know. Python number arguments are specialised."""
    if isinstance(x, Traced):
        known = x.known(floats=True)
        if known is None:
            hint = "derive it from shapes, Python numbers, or data that are not differentiated or mapped"
            raise refusal(ErrorCode.DYNAMIC_SHAPE, f"{what} depends on a traced {x.ir_type}", hint)
        return known
    return type(x)(static(item, what) for item in x) if type(x) in (list, tuple) else x


def static_shape(shape: Any) -> Shape:
    shape = static(shape, "the shape")
    return tuple(map(operator.index, shape if np.ndim(shape) else [shape]))


def axis_of(axis: Any, rank: int) -> int:
    axis = operator.index(static(axis, "the axis"))
    if not -rank <= axis < rank:
        raise np.exceptions.AxisError(axis, rank)
    return int(axis % rank)


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    """An int, a sequence or None for all, as non-negative axes in the order given."""
    if axis is None:
        return tuple(range(rank))
    axes = tuple(axis_of(one, rank) for one in static_shape(axis))
    if len(set(axes)) < len(axes):
        raise ValueError("duplicate value in 'axis'")
    return axes


def view(x: Any, window: Window, *indices: Value, read_only: bool = False) -> TracedArray:
    """An array that shares x's memory. The indices are checked scalars."""
    array: TracedArray = as_array(x)
    return array.through(View(window, indices), read_only)


def reshaped(x: Any, shape: Shape) -> TracedArray:
    """The same entries in C order: a view where NumPy gives one, else a copy."""
    array: TracedArray = as_array(x)
    own, shape = array.extents, extents(shape)
    old, new = ([axis for axis, n in enumerate(s) if n != 1] for s in (own, shape))
    if [own[axis] for axis in old] == [shape[axis] for axis in new]:
        places = dict(zip(old, new))
        return view(array, Window.spread(own, shape, [places.get(k, 0) for k in range(array.ndim)]))
    if not is_static(own + shape):
        return view_or_copy(array, shape, array.is_packed)
    is_view = storage.strides(array.cell.type.shape, (*array.path, Reshaped(shape))) is not None
    return view_or_copy(array, shape, is_view)


def view_or_copy(array: TracedArray, shape: Shape, is_view: bool, about_gaps: bool = False) -> TracedArray:
    """A reshape, where `is_view` is NumPy's choice for a C-contiguous cell. See Note [Layout guesses]."""
    cell, shape, has_entries = array.cell, extents(shape), array.ir_type.size
    is_known = cell.layout < Layout.GAPPED or (cell.type.rank < 2 and not about_gaps)
    is_known &= is_view or is_static(array.extents + shape + cell.type.shape)  # a length may be 1
    guess = cell.guess(about_gaps) if is_known and has_entries else None
    if (is_known and is_view) or not has_entries:
        return array.through(Reshaped(shape, frozenset([guess])))
    copy: TracedArray = wrap(current().reshape(array.read(), shape), Kind.ARRAY)
    copy.cell.made_on = guess
    if not is_known:
        copy.cell.entangle([cell, *cell.twins], here())
    return copy


def checked_index(index: Any, extent: Size, axis: int, message: str = "") -> Value:
    """Integer positions of any shape as int64 in [0, extent), after a Check that raises IndexError."""
    trace, value = current(), value_of(index)
    if value.type.dtype.kind not in "iu":
        raise IndexError(
            "only integers, slices, ellipsis, None and integer or boolean arrays are valid indices"
        )
    error = Raises(IndexError, message or f"index {{}} is out of bounds for axis {axis} with size {{}}")
    if not value.type.size:
        return trace.cast(value, INT64)
    (low, high), (least, longest) = trace.bounds_of(value), bounds(extent)
    is_certain = isinstance(value, Const) and value.type.is_static and type(extent) is int
    if is_certain and not -extent <= low <= high < extent:
        raise error(high if high >= extent else low, extent)
    size = trace.broadcast(value_of(extent), value.type.shape)
    if high > np.iinfo(INT64).max and not value.type.rank:  # NumPy wraps these around only in an array
        value, _ = trace.check(trace.apply("less_equal", longest, value), error, value, size)
        high = longest - 1
    value = trace.cast(value, INT64)
    may_wrap = low < 0 or high > np.iinfo(INT64).max
    if low < -least or high >= least:
        beyond = trace.apply("less_equal", size, value)
        if may_wrap:
            beyond = trace.apply(
                "bitwise_or", trace.apply("less", value, trace.apply("negative", size)), beyond
            )
        value, _ = trace.check(beyond, error, value, size)
    if may_wrap:
        value = trace.select(trace.apply("less", value, 0), trace.apply("add", value, size), value)
    return value


def ensure(holds: Any, error: Callable[[str], BaseException], message: str, *details: Any) -> list[Any]:
    """Raise at run time where a condition fails.

    The details fill in the message. They come back tied to the check, which an index must be.
    """
    trace = current()
    held, *values = broadcast_together("check", [value_of(holds, BOOL), *map(value_of, details)])
    if isinstance(held, Const) and not held.type.size:
        return list(details)
    checked = trace.check(trace.apply("invert", held), Raises(error, message), *values)
    return [wrap(value) for value in checked]

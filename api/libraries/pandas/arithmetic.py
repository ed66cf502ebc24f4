"""Operators, ufuncs and matrix products, with alignment by label."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ...base.forms import Kind
from ...tracing.capture.state.markers import Marker
from ...tracing.capture.state.session import follow
from ...tracing.core.operands import as_array, dtype_of, value_of
from ...tracing.core.traced import PYTHON_TYPES, Traced, is_python_number, stand_ins, wrap
from .held import Held, are_same, held, is_numeric
from .moving import rearranged
from .tables import (
    COPIES_ON_WRITE,
    METHODS,
    Untraceable,
    become,
    copied,
    is_frame,
    is_series,
    is_table,
    keys_of,
    like,
    method,
    model_of,
    numbers,
    overwrite,
    plain,
    require_changeable,
    size_of,
    table,
)

ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
LOGICAL = ["and", "or", "xor"]
_ALIASES = {"div": "truediv", "rdiv": "rtruediv", "divide": "truediv", "multiply": "mul", "subtract": "sub"}
_UFUNCS = "add subtract multiply divide floor_divide remainder power equal not_equal less less_equal greater"
_OPERATORS = dict(
    zip(
        [getattr(np, name) for name in f"{_UFUNCS} greater_equal bitwise_and bitwise_or bitwise_xor".split()],
        ARITHMETIC + COMPARISONS + LOGICAL,
    )
)


def axis_of(t: Any, axis: Any, default: int = 0) -> int:
    return default if axis is None else int(t.__class__._get_axis_number(plain(axis)))


def as_python(x: Any) -> Any:
    """A NumPy scalar as the Python number that `.item()` gives."""
    if isinstance(x, Traced):
        return wrap(value_of(x, np.dtype(PYTHON_TYPES[x.dtype.kind.replace("u", "i")])), Kind.PYTHON)
    return x.item() if isinstance(x, np.number | np.bool_) else x


def operand(x: Any) -> Any:
    """A number or an array of numbers."""
    if isinstance(x, Traced | int | float | complex):
        return x
    if not stand_ins(x, []) and (isinstance(x, dict) or not is_numeric(np.asarray(x))):
        raise Untraceable(f"a {type(x).__name__}")
    return x if isinstance(x, np.generic) else as_array(np.asarray(x) if isinstance(x, pd.Index) else x)


def is_aligned(t: Any, other: Any, axis: int) -> bool:
    """`axis` is the one of a DataFrame along which a Series lies."""
    if is_frame(t) and is_series(other):
        return are_same(t._keys if axis else t._rows, other._rows)
    return (
        is_frame(t) == is_frame(other) and are_same(t._rows, other._rows) and are_same(t._keys, other._keys)
    )


def aligned(t: Any, other: Any, axis: int, join: str = "outer", level: Any = None) -> Any:
    if not is_table(other) or is_aligned(t, other, axis):
        return t, other
    if is_series(t) and is_frame(other):
        raise Untraceable("a DataFrame")
    along = axis if is_frame(t) and is_series(other) else None
    return rearranged(lambda a, b: a.align(b, join=join, axis=along, level=level), t, other)


def spread(t: Any, x: Any, axis: int = 1) -> Sequence[Any]:
    """What an operand that is aligned with a table has for each of its columns."""
    count, size = len(t._data), size_of(t)
    if is_table(x) and (is_frame(x) or is_series(t)):
        return list(map(numbers, x._data))
    x = numbers(x._data[0]) if is_table(x) else operand(x)
    shape: Any = np.shape(x)
    if not shape:
        return [x[()] if isinstance(x, np.ndarray) else x] * count
    wanted = (size, count) if len(shape) == 2 and is_frame(t) else (count if is_frame(t) and axis else size,)
    may_stretch = len(shape) == 2 or is_series(t)
    are_static = [(n, m) for n, m in zip(shape, wanted) if type(n) is type(m) is int]
    if len(shape) != len(wanted) or any(n != m and not (n == 1 and may_stretch) for n, m in are_static):
        raise ValueError(f"Unable to coerce to {t.__class__.__name__}, shape must be {wanted}: given {shape}")
    if len(shape) == 2:
        return [x[:, k % shape[1]] for k in range(count)]
    return [x[k] for k in range(count)] if is_frame(t) and axis else [x] * count


def _common_name(*tables: Any) -> Any:
    names = [x._name for x in tables if is_table(x)]
    unsettled = [x for x in names if isinstance(x, Marker)]
    return unsettled[0] if unsettled else names[0] if all(x == names[0] for x in plain(names)) else None


def _small(x: Any, in_series: bool) -> Any:
    if np.ndim(x) or in_series:
        return pd.Series(np.ones(1, dtype_of(x)))
    return np.ones((), dtype_of(x)).item() if is_python_number(x) else np.ones((), dtype_of(x))[()]


def _on_columns(name: str, is_reflected: bool, fill: Any, column: Any, other: Any) -> Any:
    function, order = getattr(operator, f"__{name}__"), -1 if is_reflected else 1
    dtype = function(*[_small(column, True), _small(other, False)][::order]).dtype  # or pandas' own error
    if fill is not None:
        is_lone = (column != column) ^ (other != other)
        column, other = (np.where(is_lone & (x != x), fill, x) for x in (column, other))
    a, b = [column, other][::order]
    if name in ("floordiv", "mod") and dtype.kind != "f" and not np.all(plain(b)):
        raise Untraceable("integers that are divided by 0")  # which gives floats
    if not is_numeric(np.empty(0, dtype)) or (
        name in LOGICAL and "f" in (dtype_of(a).kind, dtype_of(b).kind)
    ):
        raise Untraceable("these dtypes")
    if name in ARITHMETIC and not np.ndim(other) and dtype == column.dtype:
        a, b = [column, as_python(other)][::order]  # pandas takes a NumPy scalar for a Python number
    return as_array(function(a, b)).astype(dtype, copy=False)


def operate(
    name: str, is_reflected: bool, t: Any, other: Any, axis: int = 1, level: Any = None, fill: Any = None
) -> Any:
    if is_series(t) and is_frame(other):
        return operate(name, not is_reflected, other, t, axis, level, fill)
    if name in LOGICAL and is_table(other) and not is_aligned(t, other, axis):
        raise Untraceable("different labels")
    is_swapped = is_reflected and is_table(other) and is_frame(t) == is_frame(other)
    a, b = aligned(other, t, axis, level=level)[::-1] if is_swapped else aligned(t, other, axis, level=level)
    data = map(partial(_on_columns, name, is_reflected, fill), map(numbers, a._data), spread(a, b, axis))
    return table(
        (b if is_swapped else a)._rows, a._keys, _common_name(t, other) if is_series(t) else None, data
    )


def _operator(name: str, is_reflected: bool, t: Any, other: Any) -> Any:
    if name in COMPARISONS and is_table(other):
        a, b = (other, t) if is_series(t) else (t, other)
        if not is_aligned(a, b, 1):
            getattr(operator, name)(model_of(t), model_of(other))  # raises pandas' own error
    return operate(name, is_reflected, t, other)


def compared(name: str, t: Any, other: Any) -> Any:
    return _operator(name, False, t, other)


def _of_series(
    name: str, flag: bool, t: Any, other: Any, level: Any = None, fill_value: Any = None, axis: Any = 0
) -> Any:
    return operate(name, flag, t, other, axis_of(t, axis), plain(level), fill_value)


def _of_frame(
    name: str, flag: bool, t: Any, other: Any, axis: Any = 1, level: Any = None, fill_value: Any = None
) -> Any:
    if fill_value is not None and is_series(other):
        raise Untraceable("`fill_value` and a Series")
    return operate(name, flag, t, other, axis_of(t, axis, 1), plain(level), fill_value)


def conformed(x: Any, t: Any) -> Any:
    """With the labels of another table."""
    if is_aligned(t, x, 0):
        return x
    axes = {"columns": keys_of(t)} if is_frame(x) else {}
    return rearranged(lambda x: x.reindex(index=t._rows.get(), **axes), x)


def _in_place(name: str, t: Any, other: Any) -> Any:
    require_changeable(t)
    result = conformed(operate(name, False, t, other), t)
    if is_series(t) and not COPIES_ON_WRITE and result._data[0].dtype == t._data[0].dtype:
        overwrite(t._data)
    become(t, like(t, result._data))
    return t


for _name in ARITHMETIC + COMPARISONS + LOGICAL:
    for _side in ("",) if _name in COMPARISONS else ("", "r"):
        method(f"__{_side}{_name}__")(partial(_operator, _name, bool(_side)))
        if _name not in LOGICAL:
            method(_side + _name, "Series")(partial(_of_series, _name, bool(_side)))
            method(_side + _name, "DataFrame")(partial(_of_frame, _name, bool(_side)))
    if _name not in COMPARISONS:
        method(f"__i{_name}__")(partial(_in_place, _name))
for _kind in ("Series", "DataFrame"):
    METHODS.update({(_kind, alias): METHODS[_kind, name] for alias, name in _ALIASES.items()})


def apply_ufunc(ufunc: Any, *inputs: Any, **options: Any) -> Any:
    tables = list(filter(is_table, inputs))
    t = tables[0]
    if ufunc in _OPERATORS and not options:
        is_reflected = inputs[0] is not t
        name = _OPERATORS[ufunc]
        if name in COMPARISONS and is_reflected:
            name, is_reflected = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}.get(name, name), False
        return _operator(name, is_reflected, t, inputs[inputs[0] is t])
    if ufunc is np.matmul and not options:
        return _dot(*inputs) if inputs[0] is t else _reflected_dot(t, inputs[0])
    if ufunc.signature or len(set(map(is_frame, tables))) > 1 or options.keys() - {"dtype"}:
        raise Untraceable("these arguments")
    if not all(is_aligned(t, x, 0) for x in tables):
        labels = model_of(t)
        for x in tables[1:]:
            axes = zip(("index", "columns"), labels.axes, model_of(x).axes)
            labels = labels.reindex(**{name: ours.union(theirs) for name, ours, theirs in axes})
        inputs = tuple(rearranged(lambda x: x.reindex_like(labels), x) if is_table(x) else x for x in inputs)
        t = next(filter(is_table, inputs))
    results = [follow(ufunc, *parts, **options) for parts in zip(*(spread(t, x) for x in inputs))]
    columns = [results] if ufunc.nout == 1 else zip(*results)
    made = tuple(table(t._rows, t._keys, _common_name(*tables), data) for data in columns)
    return made[0] if ufunc.nout == 1 else made


def matrix_of(t: Any) -> Any:
    """What `.values` has, in memory of its own."""
    columns = list(map(numbers, t._data))
    if is_series(t):
        return copied(columns[0])
    if not columns or len({x.dtype == bool for x in columns}) > 1:
        raise Untraceable("bools beside numbers, which make an array of objects,")
    return as_array(np.stack(columns, axis=1))


def _product(t: Any, x: Any) -> Any:
    """`t.values @ x`. For a few columns and a vector, a sum of them needs no copy of the table."""
    if is_series(t) or x.ndim > 1 or not 0 < len(t._data) <= 32 or x.shape[0] != len(t._data):
        return np.dot(matrix_of(t), x)
    dtype = np.result_type(x.dtype, *(numbers(column).dtype for column in t._data))
    terms = [column.astype(dtype) * x[k] for k, column in enumerate(t._data)]
    return sum(terms[1:], terms[0])


def _labelled(values: Any, *axes: Held) -> Any:
    if len(axes) < 2:
        return table(axes[0], None, None, [values]) if axes else values
    return table(axes[0], axes[1], None, [copied(values[:, k]) for k in range(values.shape[1])])


@method("dot __matmul__")
def _dot(t: Any, other: Any) -> Any:
    inner, outer = (t._keys, [t._rows]) if is_frame(t) else (t._rows, [])
    if not is_table(other):
        x = as_array(operand(other))
        if x.ndim not in (1, 2):
            raise Untraceable(f"an array of rank {x.ndim}")
        rest = [held(pd.RangeIndex(plain(x.shape[1])))] if x.ndim == 2 and outer else []
        return _labelled(_product(t, x), *outer, *rest)
    if not are_same(inner, other._rows):
        ours, theirs = inner.get(), other._rows.get()
        if len(ours.union(theirs)) > min(len(ours), len(theirs)):
            raise ValueError("matrices are not aligned")
        other = rearranged(lambda x: x.reindex(index=ours), other)
    return _labelled(_product(t, matrix_of(other)), *outer, *[other._keys] * is_frame(other))


@method("__rmatmul__")
def _reflected_dot(t: Any, other: Any) -> Any:
    if is_table(other):
        return _dot(other, t)
    x = as_array(operand(other))
    if is_series(t):
        return np.dot(matrix_of(t), x.T)
    rows = [held(pd.RangeIndex(plain(x.shape[0])))] if x.ndim == 2 else []
    return _labelled(x @ matrix_of(t), *rows, t._keys)

"""The methods that work entry by entry."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ...base.errors import ErrorCode, TransformError
from ...tracing.capture.state.session import follow
from ...tracing.core.operands import as_array, dtype_of, ensure, value_of
from ...tracing.core.trace import Raises, current, here
from ...tracing.core.traced import Traced, stand_ins
from .arithmetic import aligned, axis_of, compared, is_aligned, operand, operate, spread
from .held import Held, is_numeric
from .moving import rearranged, rows_at
from .tables import (
    COPIES_ON_WRITE,
    Untraceable,
    copied,
    is_frame,
    is_series,
    is_table,
    keys_of,
    like,
    method,
    numbers,
    plain,
    table,
    twinned,
)

_CONVERT = 'convert the column first, with .astype("float64")'


def each_column(t: Any, function: Callable[..., Any], *others: Any, axis: int = 1) -> Any:
    """Other tables are first given this one's labels."""
    parts = (spread(t, aligned(t, x, axis, "left")[1], axis) for x in others)
    return like(t, (copied(as_array(y)) for y in map(function, map(numbers, t._data), *parts)))


method("__neg__")(lambda t: each_column(t, lambda x: ~x if x.dtype == bool else -x))
method("__pos__")(lambda t: each_column(t, copied))
method("__invert__")(lambda t: each_column(t, np.invert))
method("__abs__ abs")(lambda t: each_column(t, np.abs))


@method("round __round__")
def _round(t: Any, decimals: Any = 0, out: None = None) -> Any:
    if not isinstance(decimals := plain(decimals), int):
        raise Untraceable("decimals for each column")
    return each_column(t, lambda x: x if x.dtype == bool else np.round(x, decimals))


def is_missing(column: Any) -> Any:
    return as_array(np.asarray(pd.isna(column.get()))) if isinstance(column, Held) else column != column


method("isna isnull")(lambda t: like(t, map(is_missing, t._data)))
method("notna notnull")(lambda t: like(t, (~is_missing(x) for x in t._data)))


@method("astype")
def astype(t: Any, dtype: Any, copy: Any = True) -> Any:
    def cast(column: Any, wanted: Any) -> Any:
        if wanted is None:
            return copied(column)
        if hasattr(column, "items"):
            column = as_array([*column.items])
        empty = pd.Series(np.empty(0)).astype(wanted)._values
        if isinstance(column, Held) or not is_numeric(empty):
            values = pd.Series(plain(column.get() if isinstance(column, Held) else column)).astype(wanted)
            return rearranged(lambda: values)._data[0]
        if column.dtype.kind == "f" and empty.dtype.kind in "iu":
            message = "Cannot convert non-finite values (NA or inf) to integer"
            ensure(np.isfinite(column), pd.errors.IntCastingNaNError, message)
        return column.astype(empty.dtype)

    if is_table(dtype) or (copy is False and not COPIES_ON_WRITE):
        raise Untraceable("these arguments")
    if not isinstance(dtype, dict):
        return like(t, (cast(x, dtype) for x in t._data))
    keys = list(keys_of(t)) if is_frame(t) else [t._name]
    if not dtype.keys() <= set(keys):
        raise KeyError("Only a column name can be used for the key in a dtype mappings argument.")
    return like(t, map(cast, t._data, map(dtype.get, keys)))


def widened(column: Any, value: Any) -> Any:
    """The column, in a dtype that can hold a value. Where it has to change, pandas goes by the numbers."""
    own, other = column.dtype, dtype_of(value)
    if isinstance(value, Traced) and not value.is_constant:
        fits = np.can_cast(other, own) and (other.kind == "b") == (own.kind == "b")
    else:
        values = np.ravel(plain(value))
        fits = (other.kind == "b") == (own.kind == "b") and np.array_equal(values.astype(own), values, True)
    if fits:
        return column
    if own.kind not in "iu" or other != np.float64 or (column.is_constant and not stand_ins(value, [])):
        raise Untraceable(f"a value of dtype {other} for a column of dtype {own}")
    return column.astype(float)


def as_pandas_has_it(old: Any, new: Any) -> Any:
    """Of a column that may have been widened. pandas goes by the numbers, and a program has one dtype."""
    if old.dtype != new.dtype:
        message = "no fraction goes into this column of integers, so pandas may not make it float64"
        refused = partial(TransformError, ErrorCode.UNSUPPORTED_TYPE, at=here(), hint=_CONVERT)
        current().check(value_of(np.all(np.isfinite(new) & (np.floor(new) == new))), Raises(refused, message))
    return new


def replaced(column: Any, where: Any, value: Any) -> Any:
    if where.is_constant and not where.any():
        return column
    wide = widened(column, value)
    return as_pandas_has_it(column, as_array(np.where(where, value, wide)).astype(wide.dtype, copy=False))


def _where(keeps: bool, t: Any, cond: Any, other: Any = np.nan, *, axis: Any = None) -> Any:
    cond, other = (twin_result(x, t) if callable(x) else x for x in (cond, other))
    if is_table(cond) and not is_aligned(t, cond, 0):
        raise Untraceable("a condition with other labels")
    if is_frame(t) and is_series(other) and axis is None:
        raise Untraceable("a Series and no axis")
    flags = iter(spread(t, cond, 0))

    def choose(column: Any, value: Any) -> Any:
        flag = next(flags)
        if dtype_of(flag).kind != "b" or not np.ndim(flag):
            raise Untraceable("a condition that is no array of bools")
        return replaced(column, ~flag if keeps else flag, value)

    return each_column(t, choose, other, axis=axis_of(t, axis))


def twin_result(function: Any, *args: Any, **kwargs: Any) -> Any:
    """What a function of the user's gives."""
    return twinned(follow(function, *args, **kwargs))


method("where")(partial(_where, True))
method("mask")(partial(_where, False))


@method("fillna")
def _fillna(t: Any, value: Any) -> Any:
    def fill(column: Any, x: Any) -> Any:
        return replaced(column, column != column, x) if column.dtype.kind in "fc" else column

    if is_series(t) or not (isinstance(value, dict) or is_series(value)):
        return each_column(t, fill, value)
    if is_series(value):
        value = {key: numbers(value._data[0])[k] for k, key in enumerate(value._rows.get())}
    columns = (table(t._rows, None, None, [x]) for x in t._data)
    filled = (_fillna(x, value[key]) if key in value else x for key, x in zip(keys_of(t), columns))
    return like(t, (copied(x._data[0]) for x in filled))


@method("combine_first", "Series")
def _combine_first(t: Any, other: Any) -> Any:
    if not (is_series(other) and is_aligned(t, other, 0)) or numbers(t._data[0]).dtype != np.float64:
        raise Untraceable("other labels or dtypes")
    return _fillna(t, other)


@method("replace")
def _replace(t: Any, to_replace: Any, value: Any = ...) -> Any:
    if value is ...:
        if type(to_replace) is not dict or is_frame(t):
            raise Untraceable("these arguments")
        result = column = numbers(t._data[0])
        for old, new in to_replace.items():
            result = replaced(result, _is_in(column, np.ravel(operand(old))), operand(new))
        return like(t, [copied(result)])
    olds = np.ravel(plain(operand(to_replace)))
    if np.ndim(operand(value)):
        raise Untraceable("several values")
    return each_column(t, lambda x: replaced(x, _is_in(x, olds), value))


def _is_in(column: Any, values: Any) -> Any:
    return np.isin(column, values) | ((column != column) & bool(np.any(values != values)))


@method("isin")
def _isin(t: Any, values: Any) -> Any:
    if type(values) not in (list, tuple, set):
        raise Untraceable(f"a {values.__class__.__name__}")
    return each_column(t, partial(_is_in, values=plain(operand(list(values)))))


@method("between", "Series")
def _between(t: Any, left: Any, right: Any, inclusive: str = "both") -> Any:
    if inclusive not in ("both", "left", "right", "neither"):
        raise Untraceable(f"inclusive={inclusive!r}")
    above = compared("ge" if inclusive in ("both", "left") else "gt", t, left)
    return operate("and", False, above, compared("le" if inclusive in ("both", "right") else "lt", t, right))


@method("clip")
def _clip(t: Any, lower: Any = None, upper: Any = None, *, axis: Any = None, out: None = None) -> Any:
    if any(is_table(x) and not is_aligned(t, x, axis_of(t, axis)) for x in (lower, upper)):
        raise Untraceable("bounds with other labels")
    if is_frame(t) and axis is None and (is_series(lower) or is_series(upper)):
        raise Untraceable("a Series and no axis")
    bounds = [x for x in (lower, upper) if x is not None]
    are_numbers = not any(is_table(x) or np.ndim(operand(x)) for x in bounds)

    def clip(old: Any, *given: Any) -> Any:
        column = old
        for x in given:
            column = widened(column, x)
        low: Any = given[0] if lower is not None else None
        high: Any = given[-1] if upper is not None else None
        if column.dtype.kind == "f":  # a bound of NaN is none
            low, high = (
                x if x is None else np.where(x != x, s * np.inf, x) for x, s in ((low, -1), (high, 1))
            )
        if are_numbers and given[1:]:
            low, high = np.where(low > high, high, low), np.where(low > high, low, high)
        new = as_array(np.clip(column, low, high)).astype(column.dtype, copy=False) if given else column
        if given[1:] and np.ndim(high):  # where bounds cross, pandas tests the upper on the entry as it was
            new = as_array(np.where((column < low) & (column <= high), low, new)).astype(column.dtype)
        return as_pandas_has_it(old, new)

    return each_column(t, clip, *bounds, axis=axis_of(t, axis, 1))


@method("dropna")
def _dropna(t: Any, *, subset: Any = None, how: str = "any") -> Any:
    names = None if subset is None else list(subset) if pd.api.types.is_list_like(subset) else [subset]
    columns = t._data if names is None else [t._data[k] for k in model_columns(t)[names]]
    gaps = [is_missing(x) for x in columns if isinstance(x, Held) or x.dtype.kind in "fc" or how == "all"]
    if not gaps:
        return like(t, map(copied, t._data))
    return rows_at(t, ~{"any": np.any, "all": np.all}[how](np.stack(gaps), axis=0))


def model_columns(t: Any) -> Any:
    return pd.Series(np.arange(len(t._data)), keys_of(t))

"""Reductions and running values of whole tables."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ...tracing.core.operands import as_array, ensure
from .arithmetic import aligned, axis_of, matrix_of
from .entries import is_missing
from .held import Held, held
from .kernels import REDUCTIONS, RUNNING, floating
from .moving import columns_at, rows_at
from .tables import Untraceable, copied, is_series, like, method, numbers, plain, table

_IDLE = ("dtype", "out", "freq", "suffix", "limit_area")  # NumPy passes some of these, as None


def options_for(
    kernel: Callable[..., Any], theirs: Any, args: Any, kwargs: Any, *ours: str
) -> dict[str, Any]:
    """The arguments of one of pandas' methods, by name. Each must be the kernel's, or among `ours`."""
    signature = inspect.signature(theirs)
    given = dict(list(signature.bind(None, *args, **kwargs).arguments.items())[1:])
    given |= given.pop("kwargs", {})
    given = {name: x for name, x in given.items() if not (name in _IDLE and x is None)}
    for name in given.keys() - inspect.signature(kernel).parameters.keys() - set(ours):
        raise Untraceable(f"the keyword `{name}`")
    return given


def numeric_part(t: Any) -> Any:
    is_kept = [not isinstance(x, Held) or x.numbers not in ("", "object") for x in t._data]
    return t if is_series(t) else columns_at(t, lambda row: row.loc[:, is_kept])


def _reduce(name: str, t: Any, /, *args: Any, **kwargs: Any) -> Any:
    kernel = REDUCTIONS[name]
    options = options_for(kernel, getattr(t.__class__, name), args, kwargs, "axis", "numeric_only")
    t = numeric_part(t) if options.pop("numeric_only", False) else t
    if name == "count":
        t, kernel = like(t, (~is_missing(x) for x in t._data)), REDUCTIONS["sum"]
    axis = options.pop("axis", 0)
    if is_series(t):
        axis_of(t, axis)
        return kernel(numbers(t._data[0]), None, **options)
    if axis is None and np.ndim(getattr(pd.DataFrame([[1.0]] * 4), name)(axis=None)) == 0:  # releases differ
        return kernel(matrix_of(t).ravel(), None, **options)
    label = plain(options.get("q", 0.5)) if name == "quantile" else None
    if axis_of(t, axis):
        return table(t._rows, None, label, [kernel(matrix_of(t), None, **options)])
    results = [kernel(numbers(x), None, **options) for x in t._data]
    if len({x.dtype == bool for x in results}) != 1:
        raise Untraceable("bools beside numbers")
    return table(t._keys, None, label, [np.stack(results)])


def _run(name: str, t: Any, /, *args: Any, **kwargs: Any) -> Any:
    options = options_for(RUNNING[name], getattr(t.__class__, name), args, kwargs, "axis")
    if not axis_of(t, options.pop("axis", 0)):
        return like(t, (copied(as_array(RUNNING[name](numbers(x), None, **options))) for x in t._data))
    if len({numbers(x).dtype for x in t._data}) > 1 or t._data[0].dtype.kind != "f":
        raise Untraceable("axis=1, unless the columns have one float dtype,")
    result = RUNNING[name](matrix_of(t), None, **options)
    return like(t, (copied(as_array(result[:, k])) for k in range(len(t._data))))


for _name in REDUCTIONS.keys() - {"first", "last"}:
    method(_name)(partial(_reduce, _name))
for _name in RUNNING:
    method(_name)(partial(_run, _name))
method("product")(partial(_reduce, "prod"))
method("kurtosis")(partial(_reduce, "kurt"))


def _place(sign: int, t: Any, axis: Any = None, out: None = None) -> Any:
    x = numbers(t._data[0])
    ensure(np.any(x == x), ValueError, "Encountered all NA values")
    x = np.where(x == x, x, -sign * np.inf) if x.dtype.kind == "f" else x
    return np.argmax(x) if sign > 0 else np.argmin(x)


method("argmax", "Series")(partial(_place, 1))
method("argmin", "Series")(partial(_place, -1))


def _covariance(x: Any, y: Any, ddof: Any, is_scaled: bool) -> Any:
    """Over the rows in which both have a value."""
    x, y = (numbers(column).astype(float) for column in (x, y))
    valid = (x == x) & (y == y)
    count = np.sum(valid)
    x, y = (np.where(valid, z - np.sum(np.where(valid, z, 0)) / count, 0) for z in (x, y))
    scale = np.sqrt(np.sum(x * x) * np.sum(y * y)) if is_scaled else count - ddof
    return np.where(count > ddof, np.sum(x * y) / scale, np.nan)[()]


@method("cov", "Series")
def _cov(t: Any, other: Any, *, ddof: Any = 1, is_scaled: bool = False) -> Any:
    t, other = aligned(t, other, 0, "inner")
    return _covariance(t._data[0], other._data[0], ddof, is_scaled)


def _matrix(is_scaled: bool, t: Any, *, numeric_only: bool = False) -> Any:
    t = numeric_part(t) if numeric_only else t
    rows = [np.stack([_covariance(x, y, 1, is_scaled) for x in t._data]) for y in t._data]
    return table(t._keys, t._keys, None, rows)


method("corr", "Series")(lambda t, other: _cov(t, other, is_scaled=True))
method("cov", "DataFrame")(partial(_matrix, False))
method("corr", "DataFrame")(partial(_matrix, True))


@method("sort_values", "Series")
def _sort_values(t: Any, *, ascending: Any = True, kind: str = "quicksort") -> Any:
    x = numbers(t._data[0])
    return rows_at(t, np.argsort(x if plain(ascending) else -floating(x), kind="stable"))


def _extremes(ascending: bool, t: Any, n: Any = 5) -> Any:
    return rows_at(_sort_values(t, ascending=ascending), slice(None, max(plain(n), 0)))


method("nsmallest", "Series")(partial(_extremes, True))
method("nlargest", "Series")(partial(_extremes, False))
method("autocorr", "Series")(lambda t, lag=1: _cov(t, _run("shift", t, lag), is_scaled=True))


@method("quantile", "Series")
def _quantiles(t: Any, q: Any = 0.5, interpolation: str = "linear") -> Any:
    if not np.ndim(q):
        return _reduce("quantile", t, q, interpolation)
    values = [_reduce("quantile", t, x, interpolation) for x in plain(q)]
    return table(held(pd.Index(plain(q), float)), None, t._name, [values])

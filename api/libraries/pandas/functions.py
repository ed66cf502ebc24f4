"""The functions of NumPy, SciPy and pandas, when they are given a table and a traced value."""

from __future__ import annotations

import contextlib
import inspect
import warnings
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
import pandas as pd

from ...tracing.capture.python.watching import bound_to
from ...tracing.capture.state.session import follow
from ...tracing.core.boundaries import untraced
from ...tracing.core.ports import Twin, method_name, twin_class
from ...tracing.core.registry import name_of
from ...tracing.core.traced import Traced, TracedArray, substitute
from ...tracing.policy.code import Code, code_of
from ...tracing.policy.objects import is_random
from .arithmetic import apply_ufunc, is_aligned
from .calls import as_ndarray, attempt, by_pandas, call_plain, make, perform, twin_for
from .held import Held
from .kernels import REDUCTIONS
from .reshaping import concat, move
from .tables import (
    Untraceable,
    copied,
    entangled,
    is_frame,
    is_plain_table,
    is_series,
    is_table,
    like,
    numbers,
    parts_in,
    plain,
    size_of,
    tables_in,
    twinned,
)

_HANDED_ON = "sum prod mean std var min max any all cumsum cumprod clip round argmax argmin transpose"
_AS_METHODS: dict[Any, str] = {getattr(np, name): name for name in _HANDED_ON.split()}
_AS_METHODS |= {np.amin: "min", np.amax: "max", np.around: "round", pd.isna: "isna", pd.notna: "notna"}
_KEYWORDS = {"a_min": "lower", "min": "lower", "a_max": "upper", "max": "upper"}  # of `clip`
_REDUCING: dict[Any, str] = {np.add: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min"}
_OF_PANDAS: dict[Any, Callable[..., Any]] = {
    pd.concat: concat,
    pd.to_numeric: lambda arg, errors=None: like(arg, map(copied, map(numbers, arg._data))),
    **{f: partial(move, f) for f in (pd.merge, pd.merge_asof, pd.melt, pd.pivot, pd.get_dummies)},
}
_MAKING_ARRAYS = (np.asarray, np.asanyarray, np.array, np.where, np.column_stack, np.concatenate, np.dot)


def _made_up(x: Any) -> Any:
    if is_table(x):
        columns = {k: np.zeros(y.size) if isinstance(y, Held) else _made_up(y) for k, y in enumerate(x._data)}
        return pd.Series(columns[0]) if is_series(x) else pd.DataFrame(columns)
    if not isinstance(x, Traced) or x.is_constant:
        return plain(x)
    shape = [n if type(n) is int else 3 for n in x.shape]
    return np.asarray(np.random.default_rng(0).random(shape) * (x.dtype.kind in "fc"), x.dtype)[()]


def _probed(function: Any, args: Any, kwargs: Any) -> Any:
    """What a function gives for made-up numbers, if that is safe to ask. Some hand back a Series."""
    for x in parts_in((args, kwargs)):
        if callable(x) or is_random(x) or (issubclass(type(x), Twin) and not is_table(x)):
            return None
    if isinstance(function, FunctionType | type(np.sum)) and function not in _MAKING_ARRAYS:
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            args, kwargs = substitute((args, kwargs), _made_up)
            with untraced():
                return function(*args, **kwargs)
    return None


def _converted(change: Callable[[Any], Any], args: Any, kwargs: Any) -> Any:
    """The arguments with each part changed, except for what a solver hands on, as in `args=(df,)`."""
    calls_back = any(callable(x) and not isinstance(x, type) for x in (*args, *kwargs.values()))

    def convert(x: Any) -> Any:
        return x if calls_back and type(x) in (tuple, dict) else substitute(x, change)

    return tuple(map(convert, args)), {name: convert(x) for name, x in kwargs.items()}


def _on_arrays(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    def as_array(x: Any) -> Any:
        array = as_ndarray(x) if is_table(x) else x
        for column in x._data if is_table(x) and array.dtype.kind == "O" else ():
            if isinstance(column, Held) and column.numbers:
                raise Untraceable(column)
        return array

    model, tables = _probed(function, args, kwargs), tables_in((args, kwargs))
    if function in (np.asarray, np.asanyarray, np.array) and args and is_table(args[0]):
        args = as_ndarray(args[0], args[1] if args[1:] else kwargs.get("dtype")), *args[1:]
    args, kwargs = _converted(as_array, args, kwargs)
    result, t = follow(function, *args, **kwargs), tables[0]
    if not any(map(is_plain_table, parts_in([model]))):
        return result
    if not is_plain_table(model) or model.ndim != 1 + is_frame(t) or result.shape[0] != size_of(t):
        raise Untraceable("a result whose labels are not known")
    if not all(is_aligned(t, x, 0) for x in tables) or (is_frame(t) and result.shape[1] != len(t._data)):
        raise Untraceable("different labels")
    return like(t, [copied(result)] if is_series(t) else [copied(result[:, k]) for k in range(len(t._data))])


def _ufunc(ufunc: Any, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    (out,) = out if type(out) is tuple else (out,)
    if is_table(out) or len(args) > ufunc.nin:
        raise Untraceable("this `out`")
    result = apply_ufunc(ufunc, *args, **kwargs)
    if out is not None:
        np.copyto(out, as_ndarray(result))
        result = like(result, (entangled(x, [out]) for x in result._data))
    return result


def _as_method(function: Any, t: Any, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy hands these to a table's own method, with its own defaults."""
    name, given = _AS_METHODS[function], inspect.signature(function).bind(t, *args, **kwargs).arguments
    options: dict[str, Any] = {"ddof": 0} if name in ("std", "var") else {}
    options |= {"axis": None} if name in REDUCTIONS else {}
    options |= {_KEYWORDS.get(key, key): x for key, x in list(given.items())[1:] if x is not None}
    return t if name == "transpose" and is_series(t) else perform(name, t, **options)


def _implementation(function: Any, args: Any) -> Any:
    owner, is_listed = bound_to(function), isinstance(function, FunctionType | type(np.sum))
    home = function if owner is None or inspect.ismodule(owner) else type(owner)
    if isinstance(function, np.ufunc):
        return partial(_ufunc, function)
    if is_listed and function in _AS_METHODS and args and is_table(args[0]):
        return partial(_as_method, function)
    if isinstance(owner, np.ufunc) and function.__name__ != "at":
        is_known = owner in _REDUCING and function.__name__ == "reduce"
        return (lambda t: perform(_REDUCING[owner], t, skipna=False)) if is_known else None
    if str(getattr(home, "__module__", "")).startswith("pandas"):
        return _OF_PANDAS.get(function) if is_listed else None
    is_numeric = code_of(function) in (Code.NUMERIC, Code.BUNDLED) or issubclass(type(function), Twin)
    return partial(_on_arrays, function) if is_numeric else None


def call_with_tables(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A library's function, or a method of one of its objects, that has a table among its arguments."""
    if hasattr(twin_class(owner := bound_to(function)), "_takes_tables"):
        return perform(method_name(function), twin_for(owner), *args, **kwargs)
    if function is pd.Series or function is pd.DataFrame:
        given = inspect.signature(function).bind(*args, **kwargs).arguments
        return make(function, given.pop("data", None), **{"dtype": None} | given)
    args, kwargs = _converted(twinned, args, kwargs)
    ours, theirs = (
        _implementation(function, args),
        partial(by_pandas, partial(call_plain, function), args, kwargs),
    )
    takes_arrays = getattr(ours, "func", None) is _on_arrays
    has_memory = any(type(x) is TracedArray for x in args) or any(function is f for f in _MAKING_ARRAYS)
    is_twins = any(issubclass(type(x), Twin) for x in (owner, function))
    first = "out" in kwargs or (takes_arrays and (has_memory or is_twins))  # copies would not do
    return attempt(name_of(function), ours, theirs, args, kwargs, first)

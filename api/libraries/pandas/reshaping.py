"""Making, joining and reshaping tables. See Note [Codes]."""

from __future__ import annotations

import inspect
import re
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ...tracing.capture.state.session import follow
from ...tracing.core.traced import TracedArray, stand_ins, substitute
from .entries import astype
from .held import Held, are_same, held
from .indexing import get
from .moving import columns_at, guarded, rearranged, rows_at
from .tables import (
    COPIES_ON_WRITE,
    Untraceable,
    copied,
    is_frame,
    is_series,
    is_table,
    keys_of,
    method,
    model_of,
    plain,
    size_of,
    table,
    tables_in,
    twin_of,
    viewed,
)

# These only move entries. Each comes with its parameters that name columns whose values it reads.
MOVING = {
    "merge": "on left_on right_on", "join": "on", "sort_values": "by", "set_index": "keys",
    "pivot": "index columns", "drop_duplicates": "subset", "nlargest": "columns", "nsmallest": "columns",
    "merge_asof": "on left_on right_on by left_by right_by", "get_dummies": "columns", "melt": "",
}  # fmt: skip
_READING_NONE = """align concat drop droplevel filter reindex reindex_like rename rename_axis reorder_levels
    repeat reset_index set_axis sort_index squeeze stack swaplevel transpose truncate unstack xs asfreq
    add_prefix add_suffix"""
MOVING |= dict.fromkeys(_READING_NONE.split(), "")
_TAKING_VALUES = ("self", "left", "right", "other", "objs", "data", "frame", "fill_value")


def move(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = function.__name__
    bound = inspect.signature(function).bind(*args, **kwargs)
    given = bound.arguments
    named = [given[key] for key in MOVING[name].split() if given.get(key) is not None]
    keys = [key for x in plain(named) for key in (x if type(x) in (list, tuple) else [x]) if np.isscalar(key)]
    if name == "merge" and not named and not given.get("left_index") and given.get("how") != "cross":
        left, right = ([x._name] if is_series(x) else keys_of(x) for x in tables_in([*given.values()])[:2])
        keys = [key for key in left if key in right]
    if (name in ("drop_duplicates", "get_dummies", "nlargest", "nsmallest") and not named) or given.get(
        "dropna"
    ):
        raise Untraceable("every column as a key")
    if name == "align" and (given.get("fill_value") is not None or "method" in given):
        raise Untraceable("filling")
    if name == "sort_values" and (not keys or given.get("axis", 0) not in (0, "index")):
        raise Untraceable("these arguments")
    values = {key: x for key, x in given.items() if key in _TAKING_VALUES}
    rest = plain({key: x for key, x in given.items() if key not in values})

    def run(values: dict[str, Any]) -> Any:
        bound.arguments = {key: (values | rest)[key] for key in given}
        return function(*bound.args, **bound.kwargs)

    with guarded(rest):
        return rearranged(run, values, keys=keys)


def _counting(size: Any) -> Held:
    return held(pd.RangeIndex(size)) if type(size) is int else Held(lambda: pd.RangeIndex(plain(size)), size)


def _moving(name: str, t: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Some cases need no look at the labels of the rows."""
    on_columns = kwargs.keys() == {"columns"} and not args
    on_columns |= kwargs.keys() == {"axis"} and kwargs.get("axis") in (1, "columns") and len(args) == 1
    if name in ("drop", "rename") and is_frame(t) and on_columns:
        with guarded(args, kwargs):
            return columns_at(t, lambda row: getattr(row, name)(*plain(args), **plain(kwargs)), view=False)
    if name == "rename" and is_series(t) and not kwargs and len(args) == 1 and isinstance(args[0], str):
        return table(t._rows, None, args[0], map(copied, t._data))
    if name == "reset_index" and not args and kwargs.keys() == {"drop"} and plain(kwargs["drop"]):
        return table(_counting(size_of(t)), t._keys, t._name, map(copied, t._data))
    if (
        name == "stack"
        and not COPIES_ON_WRITE
        and not kwargs.get("future_stack")
        and kwargs.get("dropna", True)
    ):
        return follow(follow(getattr, move(pd.DataFrame.stack, t, *args, **kwargs), "dropna"), how="all")
    return move(getattr(t.__class__, name), t, *args, **kwargs)


_BY_VALUE = ("sort_values", "nlargest", "nsmallest")  # a Series is its own key
for _name in MOVING:
    for _cls in (pd.Series, pd.DataFrame):
        if hasattr(_cls, _name) and not (_cls is pd.Series and _name in _BY_VALUE):
            method(_name, _cls.__name__)(partial(_moving, _name))


@method("query", "DataFrame")
def _query(t: Any, expr: str, *, local_dict: Any = None) -> Any:
    given = {name: plain(x) for name, x in (local_dict or {}).items()}
    keys = [key for key in keys_of(t) if re.search(rf"(?<!\w){re.escape(str(key))}(?!\w)", expr)]
    return rearranged(lambda x: x.query(expr, local_dict=given, global_dict={}), t, keys=keys)


@method("sample")
def _sample(t: Any, n: Any = None, frac: Any = None, replace: Any = False, *, random_state: Any) -> Any:
    if not isinstance(random_state, int):
        raise Untraceable("a generator")
    options = plain({"n": n, "frac": frac, "replace": replace, "random_state": random_state})
    return rows_at(t, pd.Series(np.arange(plain(size_of(t)))).sample(**options).to_numpy())


@method("to_frame", "Series")
def _to_frame(t: Any, *args: Any, **kwargs: Any) -> Any:
    keys = pd.Series([0], name=plain(t._name)).to_frame(*args, **kwargs).columns
    return table(t._rows, held(keys), None, map(viewed, t._data))


@method("select_dtypes", "DataFrame")
def _select_dtypes(t: Any, include: Any = None, exclude: Any = None) -> Any:
    return get("", t, list(model_of(t).select_dtypes(include, exclude).columns))


def concat(objs: Any, **options: Any) -> Any:
    objs = objs if isinstance(objs, dict) else list(objs)
    is_simple = options.keys() == {"axis"} and options["axis"] in (1, "columns") and type(objs) is list
    if not (is_simple and all(is_table(x) and are_same(objs[0]._rows, x._rows) for x in objs)):
        return move(pd.concat, objs, **options)
    blanks = [
        pd.Series([0], name=plain(x._name)) if is_series(x) else pd.DataFrame(0, [0], keys_of(x))
        for x in objs
    ]
    keys = held(pd.concat(blanks, axis=1).columns)
    return table(objs[0]._rows, keys, None, (copied(column) for x in objs for column in x._data))


def construct(cls: type, data: Any = None, **options: Any) -> Any:
    """`pd.Series(...)` or `pd.DataFrame(...)`."""
    dtype, options = options.pop("dtype"), plain(options)
    data = substitute(data, lambda x: x[()] if isinstance(x, TracedArray) and not x.ndim else x)
    if not (stand_ins(data, []) or tables_in(data)):
        with guarded(data):
            return twin_of(cls(data, dtype=dtype, **options), is_own=True)
    result = rearranged(partial(cls, **options), data)
    return (
        result
        if dtype is None or all(getattr(x, "dtype", None) == dtype for x in result._data)
        else astype(result, dtype)
    )

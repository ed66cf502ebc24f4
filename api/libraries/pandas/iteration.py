"""Going over the entries, the rows or the columns of a table, and calling the user's functions on them."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ...base.errors import ErrorCode
from ...tracing.capture.control import rows
from ...tracing.capture.state.markers import Clash
from ...tracing.capture.state.session import follow
from ...tracing.core.trace import refusal
from ...tracing.core.traced import Traced, TracedArray
from .arithmetic import as_python, axis_of
from .held import Held
from .indexing import item, row_at
from .loops import mapped
from .moving import rearranged
from .tables import (
    Cells,
    Untraceable,
    helper,
    is_frame,
    is_series,
    keys_of,
    like,
    method,
    model_of,
    plain,
    size_of,
    table,
    twinned,
    viewed,
)


class Rows:
    """Stands for the class of the iterators that `itertuples` and the like give."""


def _scalars(column: Any) -> list[Any]:
    """As iteration gives them."""
    if isinstance(column, Held):
        return list(
            column.items if isinstance(column, Cells) else pd.Series(column.get(), dtype=column.get().dtype)
        )
    return column.known().tolist() if column.is_constant else [as_python(x) for x in column]


def _scalar(column: Any, k: Any) -> Any:
    """At a kept loop's counter, what only pandas holds is an error to use, and then the loop is unrolled."""
    if isinstance(column, Held) and isinstance(k, Traced):
        return Clash("a label or a string is picked by a traced position")
    return as_python(item(column, k))


@method("_item", "Series")
def _item(t: Any, k: Any) -> Any:
    return x.refuse() if isinstance(x := _scalar(t._data[0], k), Clash) else x


method("__iter__")(lambda t: iter(keys_of(t) if is_frame(t) else _scalars(t._data[0])))
method("tolist to_list", "Series")(lambda t: _scalars(t._data[0]))
method("to_dict", "Series")(lambda t: dict(zip(t._rows.get(), _scalars(t._data[0]))))
method("items", "Series")(lambda t: iter([*zip(t._rows.get(), _scalars(t._data[0]))]))
method("items", "DataFrame")(lambda t: iter([*zip(keys_of(t), _each_column(t))]))


def _each_column(t: Any) -> Iterator[Any]:
    return (table(t._rows, None, key, [viewed(x)]) for key, x in zip(keys_of(t), t._data))


@method("item", "Series")
def _only_item(t: Any) -> Any:
    if plain(size_of(t)) != 1:
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    return _scalar(t._data[0], 0)


def _listing(t: Any, at: Any) -> Any:
    state = {"at": at, "is_used": False, "rest": None}
    return helper(Rows, like(t, t._data), state)


@method("__len__", "Rows")
def _count_rows(listing: Any) -> Any:
    """A loop asks this first."""
    if listing._how.value["is_used"]:
        message = "an iterator over the rows of a table is used a second time"
        raise refusal(ErrorCode.UNSUPPORTED_OP, message, "make a list of its items first")
    return size_of(listing._table)


@method("_item", "Rows")
def _row(listing: Any, k: Any) -> Any:
    listing._how.value["is_used"] = True
    return listing._how.value["at"](k)


@method("__iter__", "Rows")
def _each_row(listing: Any) -> Any:
    state = listing._how.value
    state["rest"] = state["rest"] or map(partial(_row, listing), range(plain(size_of(listing._table))))
    return state["rest"]


method("__next__", "Rows")(lambda listing: next(_each_row(listing)))


@method("itertuples", "DataFrame")
def _itertuples(t: Any, index: Any = True, name: Any = "Pandas") -> Any:
    columns = [t._rows] * bool(index) + list(t._data)
    fields = ["Index"] * bool(index) + list(keys_of(t))
    make: Any = namedtuple(name, fields, rename=True)._make if name else tuple  # type: ignore[attr-defined]
    return _listing(t, lambda k: make([_scalar(x, k) for x in columns]))


@method("iterrows", "DataFrame")
def _iterrows(t: Any) -> Any:
    t = like(t, t._data)
    return _listing(t, lambda k: (_scalar(t._rows, k), row_at(t, k)))


def _replayed(t: Any, name: str, results: Any, **options: Any) -> Any:
    """pandas puts together what a function gave, call by call."""

    def combined(*values: Any) -> Any:
        rest = iter(values)
        return getattr(model_of(t), name)(lambda _: next(rest), **options)

    return rearranged(combined, *twinned(results))


def _applied(t: Any, items: Any, function: Any, args: Any, kwargs: Any, **options: Any) -> Any:
    results = follow(mapped, function, items, args, kwargs)
    if isinstance(results, TracedArray):
        return table(t._rows, None, t._name if is_series(t) else None, [results])
    return _replayed(t, "apply", rows.expanded(results), **options)


@method("apply", "Series")
def _apply(t: Any, func: Any, *, args: Any = (), **kwargs: Any) -> Any:
    if isinstance(func, np.ufunc):
        return follow(func, t, *args, **kwargs)
    if not callable(func) or kwargs.keys() & {"by_row", "convert_dtype"}:
        raise Untraceable("these arguments")
    return _applied(t, t, func, args, kwargs)


@method("apply", "DataFrame")
def _apply_along(t: Any, func: Any, axis: Any = 0, *, args: Any = (), **kwargs: Any) -> Any:
    if not callable(func) or kwargs.keys() & {"raw", "result_type", "by_row", "engine", "engine_kwargs"}:
        raise Untraceable("these arguments")
    if isinstance(func, np.ufunc):
        return follow(func, t, *args, **kwargs)
    if axis_of(t, axis):
        return _applied(t, _listing(t, partial(row_at, t)), func, args, kwargs, axis=1)
    return _replayed(t, "apply", [follow(func, column, *args, **kwargs) for column in _each_column(t)])


@method("map", "Series")
def _map(t: Any, arg: Any) -> Any:
    if callable(arg):
        return _apply(t, arg)
    if isinstance(arg, dict) and hasattr(arg, "__missing__"):
        raise Untraceable("a dict with defaults")
    keys = plain(t)
    if isinstance(keys.dtype, pd.CategoricalDtype):  # or the numbers would become categories
        keys = keys.astype(object)
    return rearranged(keys.map, dict(arg) if isinstance(arg, dict) else arg)


@method("transform")
def _transform(t: Any, func: Any) -> Any:
    if not isinstance(func, np.ufunc):  # pandas would try it on the entries, and then on the whole
        raise Untraceable("a function that is no ufunc")
    return follow(func, t)


@method("map applymap", "DataFrame")
def _map_entries(t: Any, func: Any) -> Any:
    return like(t, (_apply(column, func)._data[0] for column in _each_column(t)))


@method("pipe", "Series DataFrame SeriesGroupBy DataFrameGroupBy")
def _pipe(t: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
    if type(func) is tuple:
        return follow(func[0], *args, **kwargs, **{func[1]: t})
    return follow(func, t, *args, **kwargs)


@method("agg aggregate")
def _aggregate(t: Any, func: Any) -> Any:
    if isinstance(func, str):
        return follow(follow(getattr, t, func))
    if type(func) is not list or not all(isinstance(name, str) for name in func):
        raise Untraceable("anything but the names of methods")
    results = [_aggregate(t, name) for name in func]
    return rearranged(
        lambda *x: t.__class__(list(x), func, **{"name": t._name} if is_series(t) else {}), *results
    )

"""`groupby`. pandas finds the groups and the labels of the result, on a table with made-up numbers.

Note [Buckets]
Groups of like size are laid out as the rows of one matrix, padded to the longest. So every kernel along an
axis serves groups too, in a few operations, and the padding at most doubles the work.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy, SeriesGroupBy
from pandas.core.resample import DatetimeIndexResampler

from ...tracing.capture.state.session import follow
from ...tracing.core.operands import as_array
from ...tracing.core.traced import Traced, substitute, wish_for
from .entries import twin_result
from .held import Held, held
from .indexing import get
from .kernels import REDUCTIONS, RUNNING, floating
from .moving import gathered, guarded, positions_in, rearranged, rows_at
from .statistics import options_for
from .tables import (
    COPIES_ON_WRITE,
    PROPERTIES,
    Box,
    Untraceable,
    copied,
    helper,
    is_frame,
    is_series,
    keys_of,
    known,
    like,
    method,
    model_of,
    parts_of,
    plain,
    sample_of,
    size_of,
    table,
    twinned,
)

GROUPINGS = SeriesGroupBy, DataFrameGroupBy
_KINDS = "SeriesGroupBy DataFrameGroupBy"


def regrouped(original: Any, x: Any) -> Any:
    """One of pandas' own groupings, over another table with the same rows."""
    result = object.__new__(type(original))
    vars(result).update(vars(original), obj=x, _cache={})
    return result


def grouping(original: Any, t: Any) -> Any:
    return helper(type(original), t, partial(regrouped, original))


@method("groupby")
def _groupby(t: Any, by: Any = None, **options: Any) -> Any:
    if options.get("axis", 0) not in (0, "index"):
        raise Untraceable("axis=1")
    keys = [key.key if isinstance(key, pd.Grouper) else key for key in (by if type(by) is list else [by])]
    names = [key for key in plain(keys) if isinstance(key, str | int | float | tuple | np.generic)]
    needed = [x for key, x in zip(keys_of(t), t._data) if key in names] if is_frame(t) else []
    wish_for(needed, is_direct=True)
    data = [
        as_array(known(x)) if not isinstance(x, Held) and any(x is y for y in needed) else x for x in t._data
    ]
    model = model_of(like(t, data))
    by = [_own_column(t, model, key) for key in by] if type(by) is list else _own_column(t, model, by)
    with guarded(by, options):
        return grouping(model.groupby(by, **plain(options)), t)


def _own_column(t: Any, model: Any, key: Any) -> Any:
    """pandas leaves a key out of the result if it is one of the table's own columns, as `df["a"]` is."""
    if is_frame(t) and is_series(key) and key._name in model and key._rows is t._rows:
        ours, theirs = get("", t, key._name)._data[0], key._data[0]
        if _holds(ours) is _holds(theirs):
            plain(key)
            return model[key._name]
    return plain(key)


def _holds(column: Any) -> Any:
    return column if isinstance(column, Held) else column.read()


def _model(g: Any) -> Any:
    return g._how.value(model_of(g._table))


def _by_position(g: Any) -> Any:
    """The same grouping of the positions of the rows."""
    model = g._how.value.args[0]
    grouper = vars(model).get("_grouper", vars(model).get("grouper"))
    options = {name: getattr(model, name) for name in ("sort", "observed", "dropna")}
    return positions_in(g._table).groupby(grouper, **options)


@method("__getitem__", "DataFrameGroupBy")
def select(g: Any, key: Any) -> Any:
    original = _model(g)[key := plain(key)]
    return grouping(original, get("", g._table, key) if original.obj.ndim == 1 else g._table)


class _Layout:
    """See Note [Buckets]. Groups are numbered as in a result, which may have some that are empty."""

    def __init__(self, g: Any) -> None:
        places = _by_position(g)
        firsts, own = (x.to_numpy(float) for x in (places.min(), places.transform("min")))
        slots, are_grouped = np.full(len(own), -1), own == own
        slots[firsts[firsts == firsts].astype(int)] = np.flatnonzero(firsts == firsts)
        self.codes = np.where(are_grouped, slots[np.where(are_grouped, own, 0).astype(int)], -1)
        order = np.argsort(self.codes, kind="stable")[np.sum(~are_grouped) :]
        self.sizes = np.bincount(self.codes[are_grouped], minlength=len(firsts))
        starts, ranks = np.cumsum(self.sizes) - self.sizes, np.frexp(self.sizes)[1]
        self.buckets = []
        for groups in (np.flatnonzero(ranks == rank) for rank in np.unique(ranks[ranks > 0])):
            steps, sizes = np.arange(self.sizes[groups].max()), self.sizes[groups, None]
            self.buckets.append(
                (groups, order[starts[groups, None] + np.minimum(steps, sizes - 1)], steps < sizes)
            )

    def _each(self, kernel: Callable[..., Any], x: Any) -> list[Any]:
        return [
            np.ravel(kernel(x[rows], None if present.all() else present)) for _, rows, present in self.buckets
        ]

    def reduced(self, kernel: Callable[..., Any], x: Any, blank: Any) -> Any:
        """`blank` has what pandas gives for each group that is empty."""
        empty = np.flatnonzero(self.sizes == 0)
        order = np.concatenate([*(groups for groups, _, _ in self.buckets), empty])
        parts = [*self._each(kernel, x), *[blank[empty]] * bool(len(empty))]
        return gathered(as_array(np.concatenate(parts)), np.argsort(order))

    def running(self, kernel: Callable[..., Any], x: Any) -> Any:
        places, start = np.full(len(self.codes), -1), 0
        for _, rows, present in self.buckets:
            places[rows[present]], start = start + np.flatnonzero(present), start + rows.size
        return _taken(as_array(np.concatenate(self._each(kernel, x))), places)

    def spread(self, kernel: Callable[..., Any], x: Any) -> Any:
        return _taken(self.reduced(kernel, x, np.zeros(len(self.sizes), bool)), self.codes)


def _taken(values: Any, places: Any) -> Any:
    """A row that is in no group gets NaN."""
    return np.where(places < 0, np.nan, floating(values)[places]) if (places < 0).any() else values[places]


def _completed(g: Any, result: Any, compute: Callable[[Any, Any], Any]) -> Any:
    """The result that pandas gave for the model, with each column that is from a traced one computed."""
    t, (rows, keys, name, data) = g._table, parts_of(result)
    if is_series(t):
        sources = [None] * (len(data) - 1) + [t._data[0]]
    elif not keys_of(t).is_unique:
        raise Untraceable("columns with the same name")
    else:
        values = dict(zip(keys_of(t), t._data))
        selected = _model(g)._obj_with_exclusions
        names = [selected.name] if selected.ndim == 1 else selected.columns
        sources = [values[key] if key in names else None for key in (result.columns if keys else names)]
    for k, x in enumerate(sources):
        if not (x is None or isinstance(x, Held) or x.is_constant):
            if isinstance(data[k], Held):
                raise Untraceable("a result of this dtype")
            data[k] = copied(as_array(compute(x, data[k])).astype(data[k].dtype))
    return table(rows, keys, name, data)


def _kernel(name: str, g: Any, args: Any, kwargs: Any) -> Any:
    kernel = (REDUCTIONS | RUNNING)[name]
    options = options_for(kernel, getattr(g.__class__, name), args, kwargs, "numeric_only")
    options.pop("numeric_only", None)
    return partial(kernel, **options)


def _by_name(name: str, g: Any, /, *args: Any, **kwargs: Any) -> Any:
    kernel, layout = _kernel(name, g, args, kwargs), _Layout(g)
    args, kwargs = substitute((args, kwargs), lambda x: sample_of(x) if isinstance(x, Traced) else x)
    result = getattr(_model(g), name)(*args, **kwargs)
    if name in RUNNING:
        return _completed(g, result, lambda x, _: layout.running(kernel, x))
    return _completed(g, result, partial(layout.reduced, kernel))


for _name in (REDUCTIONS | RUNNING).keys() - {"kurt", "skew"}:
    method(_name, _KINDS)(partial(_by_name, _name))
for _name in ("size", "ngroup", "cumcount", "__len__"):
    method(_name, _KINDS)(lambda g, name=_name, **options: getattr(_model(g), name)(**options))
for _name in ("ngroups", "groups", "indices"):
    method(_name, _KINDS, PROPERTIES)(lambda g, name=_name: getattr(_model(g), name))


def _name_of(function: Any) -> Any:
    """pandas 2 takes some functions for the methods of the same name."""
    cython = pd.core.common.get_cython_func(function) if callable(function) else None
    return cython if cython and not COPIES_ON_WRITE else function


def _parts(g: Any, t: Any) -> Iterator[Any]:
    for _, places in _by_position(g):
        yield rows_at(t, places.to_numpy(), places.index)


@method("__iter__", _KINDS)
def _iterate(g: Any) -> Any:
    model = _model(g)
    t = g._table if is_series(g._table) or model._selection is None else get("", g._table, model._selection)
    return iter([(key, part) for (key, _), part in zip(model, _parts(g, t))])


def _some_rows(name: str, g: Any, /, *args: Any) -> Any:
    return rearranged(lambda x: getattr(g._how.value(x), name)(*plain(args)), g._table)


for _name in ("get_group", "head", "tail"):
    method(_name, _KINDS)(partial(_some_rows, _name))


@method("resample")
def _resample(t: Any, rule: Any, *, closed: Any = None, label: Any = None) -> Any:
    options = plain({"closed": closed, "label": label})
    if not isinstance(t._rows.get(), pd.DatetimeIndex):
        raise Untraceable("an index that is not of dates")
    result = helper(DatetimeIndexResampler, t, lambda x: x.resample(rule, **options))
    vars(result)["_options"] = Box(options | {"freq": rule})
    return result


def _resampled(name: str, r: Any, /, **options: Any) -> Any:
    return _by_name(name, _groupby(r._table, pd.Grouper(**r._options.value)), **options)


for _name in ("sum", "prod", "mean", "var", "std", "min", "max", "median", "count", "first", "last"):
    method(_name, "DatetimeIndexResampler")(partial(_resampled, _name))


def _called_back(name: str, g: Any, function: Any, args: Any, kwargs: Any) -> Any:
    """We call the function on each group, and pandas puts the results together."""
    own = {key: kwargs.pop(key) for key in kwargs.keys() & {"include_groups"}}
    shown: list[Any] = []
    getattr(_model(g), name)(lambda x: shown.append((x.copy(), getattr(x, "name", None))) or 0.5, **own)  # type: ignore[func-returns-value]
    parts = list(_parts(g, g._table))
    parts = parts if len(parts) == len(shown) else [part for part in parts if size_of(part)]
    if len(parts) != len(shown):
        raise Untraceable("a function and these groups")
    results = []
    for part, (model, label) in zip(parts, shown):
        if is_frame(part):
            part = get("", part, list(model.columns) if model.ndim == 2 else _model(g)._selection)
        vars(part)["_name"] = label
        results.append(twin_result(function, part, *args, **kwargs))

    def combined(*values: Any) -> Any:
        rest = iter(values)
        return getattr(_model(g), name)(lambda _: next(rest), **own)

    return rearranged(combined, *results)


method("apply", _KINDS)(lambda g, func, *args, **kwargs: _called_back("apply", g, func, args, kwargs))


def _for_each_column(g: Any, compute: Callable[[Any], Any]) -> Any:
    names = _model(g)._obj_with_exclusions.columns
    return _side_by_side(g, {name: compute(select(_indexed(g), name)) for name in names}, False)


def _indexed(g: Any) -> Any:
    """With `as_index=True`."""
    model = _model(g)
    model.as_index = True
    return grouping(model, g._table)


def _side_by_side(g: Any, columns: dict[Any, Any], is_reduced: bool = True) -> Any:
    first, data = next(iter(columns.values())), [x._data[0] for x in columns.values()]
    if not all(is_series(x) for x in columns.values()):
        raise Untraceable("this function")
    result = table(first._rows, held(pd.Index(list(columns))), None, data)
    return rearranged(lambda x: x.reset_index(), result) if is_reduced and not _model(g).as_index else result


@method("transform", _KINDS)
def _transform(g: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
    if callable(func := _name_of(func)):
        if is_frame(g._table):
            return _for_each_column(g, lambda column: _transform(column, func, *args, **kwargs))
        return _called_back("transform", g, func, args, kwargs)
    if func in RUNNING:
        return _by_name(func, g, *args, **kwargs)
    if func not in (*REDUCTIONS, "size"):
        raise Untraceable(f"{func!r}")
    result = _model(g).transform(func, *plain(args), **plain(kwargs))
    if func == "size":
        return result
    kernel, layout = _kernel(func, g, args, kwargs), _Layout(g)
    return _completed(g, result, lambda x, _: layout.spread(kernel, x))


@method("agg aggregate", _KINDS)
def _aggregate(g: Any, func: Any = None, *args: Any, **kwargs: Any) -> Any:
    func, t = _name_of(func), g._table
    if isinstance(func, str):
        return follow(follow(getattr, g, func), *args, **kwargs)
    if callable(func) and is_series(t):
        return _called_back("agg", g, func, args, kwargs)
    whole = _indexed(g)
    named: dict[Any, Any] = kwargs
    if func is not None:
        if is_frame(t) and not isinstance(func, dict):
            func = dict.fromkeys(_model(g)._obj_with_exclusions.columns, func)
        if is_series(t):
            named = {getattr(f, "__name__", f): f for f in func}
        elif any(type(f) is list for f in func.values()):
            pairs = [(key, f) for key, fs in func.items() for f in (fs if type(fs) is list else [fs])]
            named = {(key, getattr(f, "__name__", f)): (key, f) for key, f in pairs}
        else:
            named = {key: (key, f) for key, f in func.items()}
        if args or kwargs or any("<lambda>" in str(key) for key in named):
            raise Untraceable("these functions")
    if is_series(t):
        return _side_by_side(g, {key: twinned(_aggregate(whole, f)) for key, f in named.items()})
    specs = {key: (x.column, x.aggfunc) if hasattr(x, "aggfunc") else x for key, x in named.items()}
    return _side_by_side(g, {key: twinned(_aggregate(select(whole, c), f)) for key, (c, f) in specs.items()})

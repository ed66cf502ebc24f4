"""Reading and storing items: `[]`, `.loc`, `.iloc`, `.at` and `.iat`."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ...tracing.capture.state.markers import Clash
from ...tracing.core.operands import as_array, dtype_of, ensure
from ...tracing.core.traced import Traced
from .arithmetic import conformed, is_aligned, operand
from .entries import as_pandas_has_it, twin_result, widened
from .held import Held, are_same, held
from .moving import columns_at, moved, positions_in, rearranged, rows_at
from .tables import (
    COPIES_ON_WRITE,
    METHODS,
    PROPERTIES,
    Cells,
    Untraceable,
    become,
    copied,
    entangled,
    helper,
    is_frame,
    is_series,
    is_table,
    keys_of,
    like,
    method,
    numbers,
    overwrite,
    plain,
    require_changeable,
    size_of,
    table,
    viewed,
)

INDEXERS = {name: type(getattr(pd.Series(dtype=float), name)) for name in ("loc", "iloc", "at", "iat")}
_ALL = slice(None)


def _is_all(key: Any) -> bool:
    return type(key) is slice and key.start is key.stop is key.step is None


def _mask(t: Any, key: Any) -> Any:
    """The key as an array, if it is a mask for the rows as they lie."""
    if is_series(key) and not isinstance(key._data[0], Held) and key._data[0].dtype == bool:
        return key._data[0] if are_same(t._rows, key._rows) else None
    return key if isinstance(key, Traced) and key.ndim == 1 and key.dtype == bool else None


def _rows(t: Any, key: Any, how: str) -> tuple[Any, Any]:
    """What a key selects, as NumPy would take it, and the labels if pandas has had to find them."""
    if _is_all(key):
        return key, None
    if (mask := _mask(t, key)) is not None:
        return mask, None
    if how in ("iloc", "iat") or (how == "" and type(key) is slice and _are_ints(key.start, key.stop)):
        if how == "" and not COPIES_ON_WRITE and t._rows.get().dtype.kind == "f":
            raise Untraceable("a slice of float labels")
        key = numbers(key._data[0]) if is_series(key) else key
        where: Any = key if type(key) is slice else operand(key)
        if type(key) is not slice and (dtype_of(where).kind not in "iub" or np.ndim(where) > 1):
            raise Untraceable("this key")
        return where, None
    is_traced = isinstance(key, Traced) and not key.is_constant and key.dtype.kind in "iu"
    is_traced = is_traced or (is_series(key) and not isinstance(key._data[0], Held))
    if is_traced and not (is_series(key) and key._data[0].is_constant) and (found := _looked_up(t, key)):
        return found[0], None
    places = positions_in(t)
    found = (getattr(places, how) if how else places)[plain(key)]
    if type(found) is not pd.Series:
        return int(found), None
    return found.to_numpy(), found.index


def _are_ints(*values: Any) -> bool:
    return all(x is None or isinstance(x, int | np.integer) for x in values)


def _looked_up(t: Any, key: Any) -> Any:
    """The positions of integer labels that are traced, as a loop's counter is."""
    key, labels = key._data[0] if is_series(key) else key, t._rows.get()
    if (
        key.dtype.kind not in "iu"
        or key.ndim > 1
        or labels.dtype != np.int64
        or not (len(labels) and labels.is_unique)
    ):
        return None
    key = key if key.dtype == np.int64 else key.astype(np.int64)
    if type(labels) is pd.RangeIndex and labels.step == 1:
        (key,) = ensure((labels.start <= key) & (key < labels.stop), KeyError, "{}", key)
        return key - labels.start, None
    order = labels.argsort()
    ordered = as_array(labels.to_numpy()[order])
    place = np.minimum(np.searchsorted(ordered, key), len(labels) - 1)
    ensure(ordered[place] == key, KeyError, "{}", key)
    return as_array(order)[place], None


def item(column: Any, position: Any) -> Any:
    if not isinstance(column, Held):
        return column[position]
    return column.items[plain(position)] if isinstance(column, Cells) else column.get()[plain(position)]


def row_at(t: Any, position: Any) -> Any:
    """Of a DataFrame. Its name is its label, which is looked up only where that is possible."""
    is_known = not isinstance(position, Traced) or position.known() is not None
    name = t._rows.get()[plain(position)] if is_known else Clash("the name of a row depends on traced values")
    if any(isinstance(x, Held) for x in t._data) or len({x.dtype == bool for x in t._data}) != 1:
        cells = [item(x, position) if is_known or not isinstance(x, Held) else name for x in t._data]
        if all(isinstance(x, Held) for x in t._data):
            raise Untraceable("no column of numbers")
        return table(t._keys, None, name, [Cells(cells)])
    values = as_array(np.stack([x[position] for x in t._data]))
    return table(t._keys, None, name, [viewed(values, *t._data)])


def _selected(t: Any, key: Any, how: str) -> Any:
    where, labels = _rows(t, key, how)
    if _is_all(where):
        return like(t, map(viewed, t._data))
    if type(where) is not slice and not np.ndim(where):
        return item(t._data[0], where) if is_series(t) else row_at(t, where)
    result = rows_at(t, where, labels)
    if (
        labels is not None
        and not COPIES_ON_WRITE
        and not isinstance(plain(key), list | np.ndarray | pd.Series)
    ):
        for new, old in zip(result._data, t._data):  # a slice of labels is a view
            entangled(new, [old])
    return result


def _split(t: Any, key: Any, how: str) -> tuple[Any, Any]:
    """Into the keys for the rows and the columns. With several levels, only pandas can tell."""
    if is_series(t) or type(key) is not tuple:
        return key, _ALL
    if len(key) != 2 or (
        how == "loc" and not _is_all(key[0]) and _mask(t, key[0]) is None and t._rows.get().nlevels > 1
    ):
        raise Untraceable("this key")
    return key


def _columns(t: Any, key: Any, how: str) -> Any:
    if _is_all(key):
        return t
    key = plain(key)
    return columns_at(t, lambda row: getattr(row, how.replace("at", "loc"))[:, key], type(key) is not list)


def _called(t: Any, key: Any) -> Any:
    if type(key) is tuple:
        return tuple(_called(t, part) for part in key)
    return twin_result(key, t) if callable(key) else key


def _is_for_rows(t: Any, key: Any) -> bool:
    """Of `df[key]`."""
    if is_series(key):
        column = key._data[0]
        return bool(column.numbers if isinstance(column, Held) else column.dtype.kind == "b")
    is_flags = type(key) is list and key and all(isinstance(x, bool | np.bool_) for x in key)
    return bool(type(key) is slice or is_flags or (isinstance(key, np.ndarray) and key.dtype == bool))


def get(how: str, t: Any, key: Any) -> Any:
    key = _called(t, key)
    if is_frame(t) and not how:
        if is_frame(key):
            return METHODS["DataFrame", "where"](t, key)
        if not _is_for_rows(t, key):
            key = plain(key)
            if type(key) is str and type(place := keys_of(t).get_loc(key)) is int and keys_of(t).nlevels == 1:
                return table(t._rows, None, key, [viewed(t._data[place])])
            return columns_at(t, lambda row: row[key], type(key) is not list)
    try:
        rows, columns = _split(t, key, how)
        return _selected(_columns(t, columns, how), rows, how)
    except Untraceable:
        key = plain(key)
        return rearranged(lambda x: (getattr(x, how) if how else x)[key], t)


def _column_for(t: Any, value: Any) -> Any:
    """What `df[name] = value` stores."""
    if is_series(value):
        return copied(conformed(value, t)._data[0])
    if is_table(value) or np.ndim(value := operand(value)) > 1:
        raise Untraceable("several columns")
    size = size_of(t)
    if np.ndim(value) and (n := value.shape[0]) is not size:
        message = "Length of values ({}) does not match length of index ({})"
        if type(n) is type(size) is int and n != size:
            raise ValueError(message.format(n, size))
        ensure(n == size, ValueError, message, n, size)
    return copied(as_array(np.broadcast_to(as_array(value), (size,))))


def with_column(t: Any, key: Any, column: Any) -> Any:
    row = pd.DataFrame([np.arange(len(t._data))], columns=keys_of(t))
    row[key] = -1
    return table(t._rows, held(row.columns), None, [(*t._data, column)[k] for k in np.ravel(row).astype(int)])


def _stored(column: Any, t: Any, key: Any, how: str, value: Any) -> Any:
    """A column after a store in some of its rows."""
    try:
        where, _ = _rows(t, key, how)
    except KeyError:
        raise Untraceable("a new label") from None
    is_mask = type(where) is not slice and dtype_of(where).kind == "b"
    is_whole = is_series(value) and is_mask and not value._rows.origin and is_aligned(t, value, 0)
    needs_labels = is_series(value) and how != "iloc" and not is_whole
    if needs_labels and not (is_mask and is_aligned(rows_at(t, where), value, 0)):
        raise Untraceable("other labels")
    if is_frame(value) or (is_whole and how == "iloc"):
        raise Untraceable("this value")
    value = numbers(value._data[0]) if is_series(value) else operand(value)
    result = copied(widened(numbers(column), value))
    if result.dtype != column.dtype and COPIES_ON_WRITE:
        raise Untraceable("a value of another dtype")
    if is_mask and (is_whole or not np.ndim(value)):
        return as_pandas_has_it(column, as_array(np.where(where, value, result)).astype(result.dtype))
    result[where] = value
    return as_pandas_has_it(column, result)


def _after_store(how: str, t: Any, key: Any, value: Any) -> tuple[Any, list[Any]]:
    """The new table, and the old columns that pandas would have written into."""
    if is_frame(t) and not how:
        if is_table(key) or not pd.api.types.is_scalar(key := plain(key)) or not t._data:
            raise Untraceable("this key")
        return with_column(t, key, _column_for(t, value)), []
    rows, columns = _split(t, key, how)
    if is_series(t):
        return like(t, [_stored(t._data[0], t, rows, how, value)]), [*t._data]
    if not pd.api.types.is_scalar(columns := plain(columns)) or keys_of(t).nlevels > 1:
        raise Untraceable("several columns")
    label = keys_of(t)[columns] if how in ("iloc", "iat") else columns
    if label not in keys_of(t):
        if _is_all(rows):
            return with_column(t, label, _column_for(t, value)), []
        return with_column(t, label, _stored(_column_for(t, np.nan), t, rows, how, value)), []
    if type(place := keys_of(t).get_loc(label)) is not int:
        raise Untraceable("several columns")
    return with_column(t, label, _stored(t._data[place], t, rows, how, value)), [t._data[place]]


def change(t: Any, function: Any, *operands: Any, in_place: bool = False) -> None:
    """Apply a function that moves entries into a plain table."""

    def on_copy(x: Any, *rest: Any) -> Any:
        function(x := x.copy(), *rest)
        return x

    require_changeable(t)
    result, kept = moved(on_copy, (t, *operands))
    data = [old if any(old is x for x in t._data) else new for old, new in zip(kept, result._data)]
    if in_place:
        overwrite(x for x in t._data if not any(_is_equal(x, y) for y in data))
    data[: len(t._data)] = [old if _is_equal(old, new) else new for old, new in zip(t._data, data)]
    become(t, like(result, data))


def changed(t: Any, result: Any) -> list[Any]:
    """The columns that differ in a result of the same shape."""
    return [old for old, new in zip(t._data, result._data) if not _is_equal(old, new)]


def _is_equal(a: Any, b: Any) -> bool:
    if isinstance(a, Held) or isinstance(b, Held):
        return isinstance(a, Held) and isinstance(b, Held) and (a is b or held(a.get()) is held(b.get()))
    if a is b or not (a.is_constant and b.is_constant):
        return a is b
    return bool(a.dtype == b.dtype and a.known().tobytes() == b.known().tobytes())


def put(how: str, t: Any, key: Any, value: Any) -> None:
    require_changeable(t)
    key = _called(t, key)
    try:
        result, written = _after_store(how, t, key, value)
    except Untraceable:
        if is_frame(key):
            result, written = METHODS["DataFrame", "mask"](t, key, value), [*t._data]
        else:
            is_in_place = bool(how) or is_series(t) or _is_for_rows(t, key)
            key = plain(key)
            return change(
                t,
                lambda x, y: (getattr(x, how) if how else x).__setitem__(key, y),
                value,
                in_place=is_in_place,
            )
    overwrite(written)
    return become(t, result)


method("__getitem__")(partial(get, ""))
method("__setitem__")(partial(put, ""))
for _how, _cls in INDEXERS.items():
    method(_how, table=PROPERTIES)(lambda t, how=_how: helper(INDEXERS[how], t, lambda x: getattr(x, how)))
    method("__getitem__", _cls.__name__)(lambda x, key, how=_how: get(how, x._table, key))
    method("__setitem__", _cls.__name__)(lambda x, key, value, how=_how: put(how, x._table, key, value))


@method("assign", "DataFrame")
def _assign(t: Any, /, **columns: Any) -> Any:
    result = like(t, map(copied, t._data))
    for name, value in columns.items():
        put("", result, name, twin_result(value, result) if callable(value) else value)
    return result


@method("__delitem__", "DataFrame")
def _delete(t: Any, key: Any) -> None:
    become(t, columns_at(t, lambda row: row.drop(columns=[plain(key)])))


@method("pop", "DataFrame")
def _pop(t: Any, item: Any) -> Any:
    result = get("", t, item)
    _delete(t, item)
    return result


@method("insert", "DataFrame")
def _insert(t: Any, loc: Any, column: Any, value: Any) -> None:
    change(t, lambda x, y: x.insert(plain(loc), column, y), value)


@method("get")
def _get(t: Any, key: Any, default: Any = None) -> Any:
    labels = keys_of(t) if is_frame(t) else t._rows.get()
    if not pd.api.types.is_scalar(key := plain(key)) or (isinstance(key, int) and labels.dtype.kind != "i"):
        raise Untraceable("this key")
    return get("", t, key) if key in labels else default


method("head")(lambda t, n=5: rows_at(t, slice(None, plain(n))))
method("tail")(lambda t, n=5: rows_at(t, slice(-n, None) if (n := plain(n)) else slice(0, 0)))
method("take")(lambda t, indices: rows_at(t, _rows(t, indices, "iloc")[0]))

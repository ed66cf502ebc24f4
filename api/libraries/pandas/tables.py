"""What the twin of a Series or a DataFrame holds, and the ways between it and pandas' own object.

Note [Shared columns]
A column's array is never written: a change gives the table a new one. That is pandas 3's copy-on-write. Where
pandas may have shared the memory instead, as pandas 2 does for `df["a"]` and both do for `.values`, the
arrays are entangled (see Note [Twins]). A write to one then makes it an error to use the other.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn
from weakref import WeakSet

import numpy as np
import pandas as pd

from ...base.errors import ErrorCode
from ...base.forms import Kind
from ...tracing.capture.python.storing import refuse_to_store
from ...tracing.capture.python.watching import watched
from ...tracing.capture.state.access import require_own
from ...tracing.capture.state.markers import Marker
from ...tracing.capture.state.session import session
from ...tracing.core.decisions import How, Restart
from ...tracing.core.operands import as_array, value_of
from ...tracing.core.ports import TWINS, Twin
from ...tracing.core.storage import Stale
from ...tracing.core.trace import current, here, refusal
from ...tracing.core.traced import Traced, TracedArray, substitute, wrap
from .held import Held, each_held, held, is_numeric

COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
ON_A_COPY = "change a .copy(), or use .assign(...), and return the result"
METHODS: dict[tuple[str, str], Callable[..., Any]] = {}  # by the kind of twin, and the name
PROPERTIES: dict[tuple[str, str], Callable[..., Any]] = {}


class Untraceable(Exception):
    """We have no code for this case, so it is left to pandas. The argument says which case."""


class Unknown(Exception):
    """pandas cannot be given a value, as it is traced."""


class Box:
    """Holds what control flow need not look into, as it never changes."""

    def __init__(self, value: Any) -> None:
        self.value = value


LOST = Box(None)  # pandas hands `attrs` on to some results and not to others, which we do not follow
_WITH_ATTRS: WeakSet[Any] = WeakSet()  # the traces that have met any


class Cells(Held):
    """A column of objects, some of which are traced, as in a row with strings and numbers."""

    def __init__(self, items: Sequence[Any]) -> None:
        super().__init__(self._array, len(items), "object")
        self.items = items

    def _array(self) -> Any:
        return np.fromiter(map(plain, self.items), object, len(self.items))


class Table(Twin):
    """A Series has one column and no `_keys`."""

    _rows: Held
    _keys: Any  # the labels of the columns, as a Held
    _name: Any
    _data: tuple[Any, ...]  # for each column a traced array, or a Held
    _source: Any  # in a Box, the plain object that this is a copy of
    _attrs: Any  # in a Box if it has any, or LOST


class Helper(Twin):
    """What `.loc`, `.groupby` and the like give."""

    _table: Any
    _how: Box  # of what makes pandas' own helper from a plain table


def method(names: str, kinds: str = "Series DataFrame", table: Any = METHODS) -> Callable[[Any], Any]:
    """The function's signature lists what is supported."""

    def register(function: Any) -> Any:
        table.update({(kind, name): function for kind in kinds.split() for name in names.split()})
        return function

    return register


def is_table(x: Any) -> bool:
    return issubclass(type(x), Table)


def is_series(x: Any) -> bool:
    return is_table(x) and x._keys is None


def is_frame(x: Any) -> bool:
    return is_table(x) and x._keys is not None


def is_plain_table(x: Any) -> bool:
    return type(x) is pd.Series or type(x) is pd.DataFrame


def table(rows: Held, keys: Any, name: Any, data: Iterable[Any]) -> Any:
    result: Any = object.__new__(TWINS[pd.Series if keys is None else pd.DataFrame])
    columns = tuple(x if isinstance(x, Held) else as_array(x) for x in data)
    vars(result).update(_rows=rows, _keys=keys, _name=name, _data=columns, _source=None)
    vars(result)["_attrs"] = LOST if current() in _WITH_ATTRS else None
    return result


def with_attrs(t: Any, attrs: Any) -> Any:
    """For the twin of a table whose `attrs` are known, or are None for LOST."""
    if attrs:
        _WITH_ATTRS.add(current())
    vars(t)["_attrs"] = LOST if attrs is None else Box(attrs) if attrs else None
    return t


def like(t: Any, data: Iterable[Any]) -> Any:
    return table(t._rows, t._keys, t._name, data)


def helper(original: type, t: Any, how: Any) -> Any:
    result: Any = object.__new__(TWINS[original])
    vars(result).update(_original=original, _table=t, _how=Box(how))
    return result


def size_of(t: Any) -> Any:
    return next((x.shape[0] for x in t._data if not isinstance(x, Held)), t._rows.size)


def keys_of(t: Any) -> Any:
    return t._keys.get()


def require_settled(t: Any) -> None:
    """Paths may have given a table different labels or dtypes."""
    for part in (t._rows, t._keys, t._data, *(t._data if type(t._data) is tuple else ())):
        if isinstance(part, Marker):
            part.refuse()


def numbers(column: Any) -> Any:
    """The array of a column that is to be computed with."""
    if isinstance(column, Held):
        raise Untraceable(column)
    return column


def refuse_dtype(column: Held, what: str) -> NoReturn:
    hint = 'convert the column with .astype("float64"), which makes a missing value NaN'
    message = f"{what} cannot take a column of dtype {column.numbers} beside traced values"
    raise refusal(ErrorCode.UNSUPPORTED_TYPE, message, hint)


def parts_of(x: Any) -> tuple[Held, Any, Any, list[Any]]:
    """Of a plain table, as a twin holds them. It runs in each call, so it reads pandas' blocks directly."""
    manager = x._mgr
    if len(axes := manager.axes) == 1:
        values = manager.blocks[0].values
        return held(axes[0]), None, x._name, [np.asarray(values) if is_numeric(values) else held(values)]
    data: list[Any] = [None] * len(axes[0])
    for block in manager.blocks:
        values = block.values
        columns = np.asarray(values) if is_numeric(values) else each_held(values)
        for k, place in enumerate(block.mgr_locs.as_array.tolist()):
            data[place] = columns[k]
    return held(axes[1]), held(axes[0]), None, data


def built(rows: Any, keys: Any, name: Any, arrays: list[Any]) -> Any:
    """A plain table."""
    if keys is None:
        return pd.Series(arrays[0], rows, arrays[0].dtype, name, copy=False)
    return pd.DataFrame._from_arrays(arrays, keys, rows, verify_integrity=False)


def twin_of(x: Any, is_own: bool = False) -> Any:
    """Unless it `is_own`, and so takes the plain table's place, a change to it is refused."""
    with watched(len, (x,), {}):
        result = table(*parts_of(x))
    if x._attrs:
        with_attrs(result, x._attrs)
    if not is_own:
        vars(result)["_source"] = Box(x)
        for column in arrays_in(result._data):
            column.cell.outside = True
    return result


def twinned(values: Any) -> Any:
    return substitute(values, lambda x: twin_of(x) if is_plain_table(x) else x)


def parts_in(values: Any) -> list[Any]:
    """What tuples, lists and dicts hold, at any depth."""
    found: list[Any] = []
    substitute(values, lambda x: found.append(x) or x)  # type: ignore[func-returns-value]
    return found


def tables_in(values: Any) -> list[Any]:
    return list(filter(is_table, parts_in(values)))


def arrays_in(columns: Iterable[Any]) -> list[Any]:
    return [x for x in columns if type(x) is TracedArray]


def known(x: Any) -> Any:
    if isinstance(x, Held):
        return x.get()
    if (value := x.known()) is None:
        raise Unknown
    return value


def plain_name(t: Any) -> Any:
    return t._name.refuse() if isinstance(t._name, Marker) else plain(t._name)


def with_columns(t: Any, arrays: Iterable[Any]) -> Any:
    """A plain table with a twin's labels."""
    return built(t._rows.get(), t._keys and keys_of(t), plain_name(t), list(arrays))


def plain(x: Any) -> Any:
    """What pandas can be given for any argument."""

    def change(part: Any) -> Any:
        if is_table(part):
            return with_columns(part, list(map(known, part._data)))
        if issubclass(type(part), Helper):
            return part._how.value(plain(part._table))
        return known(part) if isinstance(part, Traced) else part

    return substitute(x, change)


def sample_of(x: Any) -> Any:
    """A plain value for a traced one, where only its type matters."""
    if isinstance(x, Held) or x.is_constant:
        return known(x)
    shape = plain(x.shape)
    ones = np.full(shape, 0.5 if x.dtype.kind in "fc" else 1, x.dtype)
    return ones if x.kind is Kind.ARRAY else ones[()] if x.kind is Kind.SCALAR else ones.item()


def model_of(t: Any) -> Any:
    """A plain table that has made-up numbers for the traced ones."""
    return with_columns(t, map(sample_of, t._data))


def memory_of(x: Any) -> list[Any]:
    """The arrays of numbers in a plain value."""
    found = [block.values for block in x._mgr.blocks] if is_plain_table(x) else [x]
    return list(filter(is_numeric, found))


def overlap(a: Any, b: Any) -> bool:
    return any(np.may_share_memory(x, y) for x in memory_of(a) for y in memory_of(b))


def copied(column: Any) -> Any:
    return column if isinstance(column, Held) else wrap(value_of(column), Kind.ARRAY)


def entangled(array: Any, sources: Iterable[Any]) -> Any:
    """See Note [Shared columns]."""
    cells = [cell for x in arrays_in(sources) for cell in (x.cell, *x.cell.twins)]
    if cells and type(array) is TracedArray:
        array.cell.entangle([cell for cell in cells if cell is not array.cell], here())
    return array


def viewed(column: Any, *sources: Any) -> Any:
    """For a result that is a view in pandas 2, of the sources or else of this column."""
    return copied(column) if COPIES_ON_WRITE else entangled(copied(column), sources or [column])


def require_changeable(t: Any) -> None:
    state, outside = session(), session().outside
    if isinstance(t._source, Marker):
        t._source.refuse()
    if t._source is not None:
        refuse_to_store(t._source.value)
    if any(id(t) in seen for seen in (state.given, outside.originals, outside.homes, outside.objects)):
        require_own(t, ON_A_COPY)
    require_uncopied(t)


def require_uncopied(t: Any) -> None:
    """An inner transform that is running may have a copy of the table, which would miss a change."""
    outside = session().outside
    if any(x is t and scope.open for x, scope in session().table_copies):
        if id(t) in outside.tables and outside.treat(How.PASSED, outside.tables[id(t)].real):
            raise Restart
        message = f"this changes a {t.__class__.__name__} that the function was also given as an argument"
        raise refusal(ErrorCode.SIDE_EFFECT, message, ON_A_COPY)


def overwrite(columns: Iterable[Any]) -> None:
    """Where pandas would write into the memory of these columns. See Note [Shared columns]."""
    for column in columns:
        if isinstance(column, Held) and not COPIES_ON_WRITE:
            message = "pandas 2 may show this write to a column of strings, dates or the like in other tables"
            raise refusal(ErrorCode.SIDE_EFFECT, message, "assign the whole column, as made by .where(...)")
        for cell in [] if isinstance(column, Held) else list(column.cell.twins):
            if (cell.outside or cell.given or cell.home) and not COPIES_ON_WRITE:
                message = "this may change a table or an array from outside the call, whose memory it shares"
                raise refusal(ErrorCode.SIDE_EFFECT, message, ON_A_COPY)
            if cell.scope.open and cell is not column.cell:
                cell.hold(Stale(here(), cell.sites or frozenset([here()])))


def become(t: Any, other: Any) -> None:
    require_changeable(t)
    vars(t).update(vars(other), _source=None)

"""What a table says of itself, and its copies as a table or an array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ...base.errors import ErrorCode
from ...tracing.capture.state.session import session
from ...tracing.core.operands import as_array
from ...tracing.core.trace import here, refusal
from .arithmetic import matrix_of
from .entries import astype
from .held import Held, held, is_numeric, state_of
from .moving import rearranged
from .tables import (
    COPIES_ON_WRITE,
    PROPERTIES,
    Untraceable,
    become,
    copied,
    entangled,
    is_series,
    keys_of,
    like,
    method,
    plain,
    size_of,
    table,
    viewed,
)


def keep_unchanged(copy: Any) -> Any:
    """The user's code may reach this copy of a twin or of its index, but a change to it would be lost."""

    def state() -> Any:
        is_index = isinstance(copy, pd.Index)
        return [*map(state_of, [copy] if is_index else [*copy.axes, *(b.values for b in copy._mgr.blocks)])]

    def check() -> None:
        if state() != before:
            message = "the index or the memory of a table with traced values is changed in place"
            raise refusal(ErrorCode.SIDE_EFFECT, message, "use .rename_axis(...), or assign the column", at)

    before, at = state(), here()
    session().last_checks.append(check)
    return copy


def labels(axis: Held) -> Any:
    return keep_unchanged(axis.get())


def _shape(t: Any) -> tuple[Any, ...]:
    return (size_of(t),) if is_series(t) else (size_of(t), len(t._data))


def _dtypes(t: Any) -> Any:
    dtypes = [x.get().dtype if isinstance(x, Held) else x.dtype for x in t._data]
    return dtypes[0] if is_series(t) else pd.Series(dtypes, keys_of(t), object)


def _attribute(names: str, kinds: str = "Series DataFrame") -> Callable[[Any], Any]:
    return method(names, kinds, PROPERTIES)


_attribute("index")(lambda t: labels(t._rows))
_attribute("columns", "DataFrame")(lambda t: labels(t._keys))
_attribute("axes")(lambda t: [labels(axis) for axis in (t._rows, t._keys) if axis])
_attribute("name", "Series")(lambda t: t._name)
_attribute("shape")(_shape)
_attribute("ndim")(lambda t: len(_shape(t)))
_attribute("size")(lambda t: size_of(t) * len(t._data))
_attribute("empty")(lambda t: size_of(t) * len(t._data) == 0)
_attribute("dtypes")(_dtypes)
_attribute("dtype", "Series")(_dtypes)
_attribute("T")(lambda t: t if is_series(t) else rearranged(pd.DataFrame.transpose, t))
method("__len__")(size_of)
method("keys")(lambda t: labels(t._keys or t._rows))
method("__contains__")(lambda t, key: plain(key) in (t._keys or t._rows).get())
method("__bool__")(lambda t: bool(t.__class__(dtype=float)))  # raises pandas' own error
method("__copy__ __deepcopy__")(lambda t, memo=None: like(t, map(copied, t._data)))


def set_labels(t: Any, name: str, value: Any) -> None:
    if name == "name":
        become(t, table(t._rows, t._keys, plain(value), t._data))
        return
    axis = held(pd.Series(0, plain(value)).index)
    if axis.size != (size := plain(size_of(t)) if name == "index" else len(t._data)):
        raise ValueError(f"Length mismatch: Expected axis has {size} elements, new values have {axis.size}")
    rows, keys = (axis, t._keys) if name == "index" else (t._rows, axis)
    become(t, table(rows, keys, t._name, t._data))


@method("copy")
def _copy(t: Any, deep: Any = True) -> Any:
    return like(t, map(copied if deep else viewed, t._data))


@_attribute("values")
@method("to_numpy")
def to_numpy(t: Any, dtype: Any = None, copy: Any = False, na_value: Any = ...) -> Any:
    if dtype is not None and is_numeric(np.empty(0, dtype)):
        if any(isinstance(x, Held) or x.dtype != t._data[0].dtype for x in t._data):
            t, copy = astype(t, dtype), True
    elif dtype is not None:
        raise Untraceable(f"the dtype {dtype}")
    result = matrix_of(t)
    is_view = not copy and all(x.dtype == (result.dtype if dtype is None else dtype) for x in t._data)
    if na_value is not ...:
        result, is_view = np.where(result != result, na_value, result), False
    result = copied(as_array(result).astype(dtype or result.dtype))
    if is_view:  # see Note [Shared columns]
        entangled(result, t._data)
    if is_view and COPIES_ON_WRITE and len(t._data) == 1:  # and so it is on every path
        result.read_only, result.cell.sites = True, frozenset()
    return result

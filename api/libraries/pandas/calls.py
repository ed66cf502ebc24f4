"""Where each use of a table goes: to our code for it, or to pandas itself with the values that it needs."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
import pandas as pd

from ...base.errors import TransformError
from ...tracing.capture.python import foreign
from ...tracing.capture.python.ported import holds_unknown
from ...tracing.capture.python.queries import require_variables
from ...tracing.capture.python.watching import run
from ...tracing.capture.state.session import session
from ...tracing.core.registry import unsupported
from ...tracing.core.traced import StandIn, Traced, substitute, wish_for
from . import entries, groups, indexing, iteration, statistics, windows  # noqa: F401 (they state the methods)
from .callers import is_augmented, is_repeated, repeated
from .held import Held
from .indexing import changed
from .members import keep_unchanged, set_labels
from .reshaping import construct
from .tables import (
    COPIES_ON_WRITE,
    METHODS,
    PROPERTIES,
    Helper,
    Unknown,
    Untraceable,
    become,
    entangled,
    helper,
    is_frame,
    is_plain_table,
    is_table,
    overlap,
    overwrite,
    parts_in,
    plain,
    refuse_dtype,
    require_changeable,
    require_settled,
    tables_in,
    twin_of,
    twinned,
)

# If nothing is traced pandas does the work, except for these, which hand on or change the table itself.
_ALWAYS_OURS = (
    "__getitem__", "__setitem__", "__delitem__", "__len__", "__iter__", "__contains__", "_item", "assign",
    "pipe", "groupby", "pop", "insert", "get", "copy", "to_numpy", "keys", "items", "itertuples", "iterrows",
)  # fmt: skip
_CHANGING = ("__setitem__", "__delitem__", "update", "isetitem")
_WRITING = ("fillna", "where", "mask", "clip", "replace", "ffill", "bfill", "interpolate")  # with `inplace`
_HINT = "take its .to_numpy(), and use NumPy; or do this before traced values go into the table"


def _tables(values: Any) -> list[Any]:
    return [x._table if issubclass(type(x), Helper) else x for x in parts_in(values) if _is_ours(x)]


def _is_ours(x: Any) -> bool:
    return is_table(x) or issubclass(type(x), Helper)


def _arrays(values: Any) -> list[Any]:
    columns = [x for t in _tables(values) for column in t._data for x in getattr(column, "items", [column])]
    options = [vars(x)["_options"].value for x in parts_in(values) if _is_ours(x) and "_options" in vars(x)]
    return [x for x in (*columns, *parts_in((values, options))) if isinstance(x, Traced)]


def _is_constant(values: Any) -> bool:
    functions = [x for x in parts_in(values) if not isinstance(x, StandIn) and not _is_ours(x)]
    return all(x.is_constant for x in _arrays(values)) and not holds_unknown(functions)


def attempt(
    what: str, ours: Any, theirs: Callable[[], Any], args: Any, kwargs: Any, first: bool = False
) -> Any:
    """Ours if it can serve, unless it need not come `first` as nothing is traced. Otherwise pandas'."""
    case: Any = None
    for t in _tables((args, kwargs)):
        require_settled(t)
    if ours and (first or not _is_constant((args, kwargs))):
        try:
            case = _misfit(ours, args, kwargs)
            if not case:
                with np.errstate(all="ignore"):
                    return ours(*args, **kwargs)
        except Untraceable as error:
            case = error.args[0]
        except Unknown:
            message = f"{what} with unknown labels, keys or options"
            raise unsupported(message, "compute them from data that is not differentiated") from None
        except TransformError:
            wish_for(_arrays((args, kwargs)))
            raise
    arrays = _arrays((args, kwargs))
    if isinstance(case, Held) and case.numbers and not all(x.is_constant for x in arrays):
        refuse_dtype(case, what)
    wish_for(arrays, is_direct=True)
    with contextlib.suppress(Unknown):
        if not holds_unknown([x for x in parts_in((args, kwargs)) if callable(x) and not _is_ours(x)]):
            return theirs()
    case = "a column that is not of numbers" if isinstance(case, Held) else case
    raise unsupported(f"{what} with {case + ' and ' if case else ''}traced values", _HINT)


def _misfit(function: Any, args: Any, kwargs: Any) -> str | None:
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        unknown = [name for name in kwargs if name not in signature.parameters]
        return f"the keyword `{unknown[0]}`" if unknown else "these arguments"
    return None


def by_pandas(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call a function on plain copies. Where its result shares their memory, see Note [Shared columns]."""
    plains = {id(x): plain(x) for x in parts_in((args, kwargs))}
    pairs = [(t, plains[id(t)]) for t in tables_in((args, kwargs))]
    given, named = substitute((args, kwargs), lambda x: plains[id(x)])

    def adopt(x: Any) -> Any:
        if not is_plain_table(x):
            for _, copy in () if pd.api.types.is_scalar(x) else pairs:
                keep_unchanged(copy)
            return x
        shared = [column for t, copy in pairs if overlap(x, copy) for column in t._data]
        x = twin_of(x, is_own=True)
        for column in () if COPIES_ON_WRITE else x._data:
            entangled(column, shared)
        return x

    return substitute(function(*given, **named), adopt)


def known_table(t: Any) -> Any:
    """A plain copy if all of it is known, and otherwise the twin."""
    wish_for(_arrays(t))
    try:
        return keep_unchanged(plain(t))
    except Unknown:
        return t


def call_plain(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return foreign.call(function, args, kwargs)


def perform(name: str, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A method or an operator of a twin."""
    kind, (args, kwargs) = x.__class__.__name__, twinned((args, kwargs)) if name != "pipe" else (args, kwargs)
    require_variables(name, args, kwargs)
    if is_repeated(name, x, args):
        require_settled(x)
        return repeated(perform, name, x, *args, **kwargs)
    if is_table(x) and plain(kwargs.get("inplace", False)):
        require_changeable(x)
        result = twinned(perform(name, x, *args, **{key: y for key, y in kwargs.items() if key != "inplace"}))
        overwrite(changed(x, result) if name in _WRITING else ())
        return become(x, result)

    def theirs(receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_table(x) and (name in _CHANGING or is_augmented(name, x)):
            require_changeable(x)
            call_plain(getattr(receiver, name), *args, **kwargs)
            result = twin_of(receiver, is_own=True)
            overwrite(changed(x, result))
            become(x, result)
            return x if is_augmented(name, x) else None
        if name in ("insert", "pop", *_CHANGING):
            raise Unknown
        return call_plain(getattr(receiver, name), *args, **kwargs)

    ours, first = METHODS.get((kind, name)), name in _ALWAYS_OURS or kind == "Rows"
    return attempt(
        f"{kind}.{name}", ours, partial(by_pandas, theirs, (x, *args), kwargs), (x, *args), kwargs, first
    )


def attribute(x: Any, name: str) -> Any:
    cls, t = x.__class__, _tables([x])[0]
    what, member = f"{cls.__name__}.{name}", inspect.getattr_static(cls, name, None)
    if (name.startswith("_") and member is not None) or name in ("attrs", "flags"):
        raise unsupported(f"{what} with traced values", "read it before the call")
    if (cls.__name__, name) not in PROPERTIES and isinstance(member, FunctionType):
        return partial(perform, name, x)
    if member is None and (cls.__name__, name) not in PROPERTIES:
        require_settled(t)
        if name == "name" and x is t and t._name is not None:  # of a group
            return t._name
        if not name.startswith("__") and (x is t or is_frame(t)) and name in (t._keys or t._rows).get():
            return perform("__getitem__", x, name)
        if x is t or name.startswith("_"):
            raise AttributeError(f"'{cls.__name__}' object has no attribute '{name}'")
    theirs = partial(by_pandas, lambda y: run(getattr, (y, name), {}), (x,), {})
    return attempt(what, PROPERTIES.get((cls.__name__, name)), theirs, (x,), {}, first=True)


def set_attribute(x: Any, name: str, value: Any) -> None:
    if is_table(x) and name in ("index", "columns" if is_frame(x) else "name"):
        attempt(f"setting `{name}`", set_labels, partial(plain, value), (x, name, value), {}, first=True)
    elif is_table(x) and not hasattr(x.__class__, name) and name in (x._keys or x._rows).get():
        perform("__setitem__", x, name, value)
    else:
        what = f"setting the attribute `{name}` of a {x.__class__.__name__} with traced values"
        raise unsupported(what, f"to add a column, assign to the item {name!r}")


def make(cls: type, data: Any, **options: Any) -> Any:
    data, options = twinned((data, options))
    theirs = partial(by_pandas, partial(call_plain, cls), (data,), options)
    return attempt(f"pandas.{cls.__name__}", partial(construct, cls), theirs, (data,), options, first=True)


def twin_for(x: Any, is_own: bool = False) -> Any:
    """Of a plain table, an indexer or a grouping."""
    if is_table(x) or is_plain_table(x):
        return x if is_table(x) else twin_of(x, is_own)
    if x in session().outside:
        session().outside.read(x)
    if isinstance(x, groups.GROUPINGS):
        return groups.grouping(x, twin_of(x.obj))
    if type(x) not in indexing.INDEXERS.values() or x.axis is not None:
        raise unsupported(
            f"this {type(x).__name__} with traced values", "make it of a table with traced values"
        )
    return helper(type(x), twin_of(x.obj), lambda y: getattr(y, x.name))


def shares_memory(x: Any, source: Any) -> bool:
    return not COPIES_ON_WRITE and overlap(x, source if is_plain_table(source) else source.obj)


def as_ndarray(t: Any, dtype: Any = None) -> Any:
    return perform("to_numpy", t, dtype)

"""Where each use of a table goes: to our code for it, or to pandas itself with the values that it needs."""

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

from ...base.errors import TransformError
from ...tracing.capture.python import foreign
from ...tracing.capture.python.ported import holds_unknown
from ...tracing.capture.python.watching import bound_to, run
from ...tracing.capture.state.session import follow, session
from ...tracing.core.boundaries import untraced
from ...tracing.core.ports import Twin, method_name, twin_class
from ...tracing.core.registry import name_of, unsupported
from ...tracing.core.traced import StandIn, Traced, substitute, wish_for
from ...tracing.policy.objects import is_random
from . import entries, groups, indexing, iteration, statistics, windows  # noqa: F401 (they state the methods)
from .arithmetic import apply_ufunc, is_aligned
from .held import Held
from .members import set_labels
from .reshaping import concat, construct, move
from .tables import (
    COPIES_ON_WRITE,
    METHODS,
    PROPERTIES,
    Helper,
    Unknown,
    Untraceable,
    arrays_in,
    become,
    copied,
    entangled,
    helper,
    is_frame,
    is_plain_table,
    is_series,
    is_table,
    like,
    numbers,
    overlap,
    overwrite,
    parts_in,
    plain,
    refuse_dtype,
    require_changeable,
    require_settled,
    size_of,
    tables_in,
    twin_of,
    twinned,
)

# With no traced value in sight pandas does the work, except for these, which hand on or change the table itself.
_ALWAYS_OURS = set(
    [
        "__getitem__",
        "__setitem__",
        "__delitem__",
        "__len__",
        "__iter__",
        "__contains__",
        "_item",
        "assign",
        "pipe",
        "groupby",
        "pop",
        "insert",
        "get",
        "copy",
        "to_numpy",
        "keys",
        "items",
        "itertuples",
        "iterrows",
    ]
)
_CHANGING = ("__setitem__", "__delitem__", "update", "isetitem")
_AS_METHODS: dict[Any, str] = {
    getattr(np, name): name
    for name in [
        "sum",
        "prod",
        "mean",
        "std",
        "var",
        "min",
        "max",
        "any",
        "all",
        "cumsum",
        "cumprod",
        "clip",
        "round",
        "argmax",
        "argmin",
        "transpose",
    ]
} | {np.amin: "min", np.amax: "max", np.around: "round", pd.isna: "isna", pd.notna: "notna"}
_NUMPYS_DEFAULTS = {"std": {"ddof": 0}, "var": {"ddof": 0}}
_REDUCING = {np.add: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min"}
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    pd.concat: concat,
    pd.to_numeric: lambda arg, errors=None: like(arg, map(copied, map(numbers, arg._data))),
    **{f: partial(move, f) for f in (pd.merge, pd.merge_asof, pd.melt, pd.pivot, pd.get_dummies)},
}
_ONLY_ARRAYS = (
    np.asarray,
    np.asanyarray,
    np.array,
    np.where,
    np.column_stack,
    np.stack,
    np.concatenate,
    np.dot,
)
_HINT = "take its .to_numpy(), and use NumPy; or do this before traced values go into the table"


def _tables(values: Any) -> list[Any]:
    return [x._table if issubclass(type(x), Helper) else x for x in parts_in(values) if _is_ours(x)]


def _is_ours(x: Any) -> bool:
    return is_table(x) or issubclass(type(x), Helper)


def _arrays(values: Any) -> list[Any]:
    columns = [x for t in _tables(values) for column in t._data for x in getattr(column, "items", [column])]
    return [x for x in (*columns, *parts_in(values)) if isinstance(x, Traced)]


def _is_constant(values: Any) -> bool:
    functions = [x for x in parts_in(values) if not isinstance(x, StandIn) and not _is_ours(x)]
    return all(x.is_constant for x in _arrays(values)) and not holds_unknown(functions)


def _attempt(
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
            message = f"{what} with labels, keys or options that are traced"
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


def _adopted(result: Any, originals: Any, plains: Any) -> Any:
    """What pandas gave for plain copies. Where it shares their memory, see Note [Shared columns]."""
    pairs = [(x, y) for x, y in zip(parts_in(originals), plains) if is_table(x)]

    def adopt(x: Any) -> Any:
        shared = [column for t, copy in pairs if overlap(x, copy) for column in t._data]
        if not is_plain_table(x):
            return x
        x = twin_of(x, is_own=True)
        for column in () if COPIES_ON_WRITE else x._data:
            entangled(column, shared)
        return x

    return substitute(result, adopt)


def _by_pandas(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call a function on plain copies of the arguments."""
    plains = {id(x): plain(x) for x in parts_in((args, kwargs))}
    given, named = substitute((args, kwargs), lambda x: plains[id(x)])
    result = function(*given, **named)
    return _adopted(result, (args, kwargs), [plains[id(x)] for x in parts_in((args, kwargs))])


def _foreign(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return foreign.call(function, args, kwargs)


def perform(name: str, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A method or an operator of a twin."""
    kind, (args, kwargs) = x.__class__.__name__, twinned((args, kwargs)) if name != "pipe" else (args, kwargs)
    if name in ("query", "eval") and "@" in str([*args, *kwargs.values()]):
        raise unsupported(f"{kind}.{name} with `@`", "write the expression in Python")
    if is_table(x) and plain(kwargs.get("inplace", False)):
        require_changeable(x)
        result = twinned(perform(name, x, *args, **{key: y for key, y in kwargs.items() if key != "inplace"}))
        overwrite(
            arrays_in(x._data)
            if name in ["fillna", "where", "mask", "clip", "replace", "ffill", "bfill", "interpolate"]
            else ()
        )
        return become(x, result)

    def theirs(receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_table(x) and (name in _CHANGING or is_augmented):
            require_changeable(x)
            _foreign(getattr(receiver, name), *args, **kwargs)
            overwrite(arrays_in(x._data))
            become(x, twin_of(receiver, is_own=True))
            return x if is_augmented else None
        if name in ("insert", "pop", *_CHANGING):
            raise Unknown
        return _foreign(getattr(receiver, name), *args, **kwargs)

    is_augmented = name.startswith("__i") and f"__{name[3:]}" in dir(x.__class__)
    ours, first = METHODS.get((kind, name)), name in _ALWAYS_OURS or kind == "Rows"
    return _attempt(
        f"{kind}.{name}", ours, partial(_by_pandas, theirs, (x, *args), kwargs), (x, *args), kwargs, first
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
    theirs = partial(_by_pandas, lambda y: run(getattr, (y, name), {}), (x,), {})
    return _attempt(what, PROPERTIES.get((cls.__name__, name)), theirs, (x,), {}, first=True)


def assign_labels(t: Any, name: str, value: Any) -> None:
    _attempt(f"setting `{name}`", set_labels, partial(plain, value), (t, name, value), {}, first=True)


def make(cls: type, data: Any, **options: Any) -> Any:
    data, options = twinned((data, options))
    theirs = partial(_by_pandas, partial(_foreign, cls), (data,), options)
    return _attempt(f"pandas.{cls.__name__}", partial(construct, cls), theirs, (data,), options, first=True)


def twin_for(x: Any, is_own: bool = False) -> Any:
    """Of a plain table, an indexer or a grouping."""
    if is_plain_table(x):
        return twin_of(x, is_own)
    if x in session().outside:
        session().outside.read(x)
    if isinstance(x, groups.GROUPINGS):
        return groups.grouping(x, twin_of(x.obj))
    if isinstance(x, windows.WINDOWS) or x.axis is not None:
        raise unsupported(
            f"this {type(x).__name__} with traced values", "make it of a table with traced values"
        )
    return helper(type(x), twin_of(x.obj), lambda y: getattr(y, x.name))


def shares_memory(x: Any, source: Any) -> bool:
    return not COPIES_ON_WRITE and overlap(x, source)


def as_ndarray(t: Any, dtype: Any = None) -> Any:
    return perform("to_numpy", t, dtype)


def _probed(function: Any, args: Any, kwargs: Any) -> Any:
    """What a function gives for made-up numbers, if that is safe to ask. Some hand back a Series."""
    parts, draws = parts_in((args, kwargs)), np.random.default_rng(0)
    is_odd = any(
        callable(x) or is_random(x) or (issubclass(type(x), Twin) and not is_table(x)) for x in parts
    )
    if (
        is_odd
        or function in _ONLY_ARRAYS
        or bound_to(function) is not None
        or not inspect.isroutine(function)
    ):
        return None

    def made_up(x: Any) -> Any:
        shape = [n if type(n) is int else 3 for n in x.shape]
        return (draws.random(shape) if x.dtype.kind in "fc" else np.zeros(shape)).astype(x.dtype)[()]

    def sample(x: Any) -> Any:
        if is_table(x):
            columns = dict(
                enumerate(made_up(y) if isinstance(y, Traced) else np.zeros(y.size) for y in x._data)
            )
            return pd.Series(columns[0]) if is_series(x) else pd.DataFrame(columns)
        return (x.constant() if x.is_constant else made_up(x)) if isinstance(x, Traced) else x

    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        args, kwargs = substitute((args, kwargs), sample)
        state = np.random.get_state()
        try:
            with untraced():
                return function(*args, **kwargs)
        finally:
            np.random.set_state(state)
    return None


def _on_arrays(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A solver hands on what is in `args=(df,)` as it is."""
    calls_back = any(map(callable, (*args, *kwargs.values()))) and function not in _ONLY_ARRAYS
    model, tables = _probed(function, args, kwargs), tables_in((args, kwargs))

    def convert(x: Any) -> Any:
        if calls_back and not is_table(x) and type(x) in (tuple, dict):
            return x
        return substitute(x, lambda y: as_ndarray(y) if is_table(y) else y)

    given, named = tuple(map(convert, args)), {name: convert(x) for name, x in kwargs.items()}
    if any(
        np.ndim(x) and getattr(x, "dtype", None) == object
        for x in parts_in((given, named))
        if type(x) is np.ndarray
    ):
        for column in (x for t in tables for x in t._data if isinstance(x, Held) and x.numbers):
            raise Untraceable(column)
    result = follow(function, *given, **named)
    if not any(map(is_plain_table, parts_in([model]))):
        return result
    t = tables[0]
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


def _as_method(function: Any, name: str, t: Any, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy hands these to a table's own method."""
    if function.__module__.startswith("numpy"):
        kwargs = dict(list(inspect.signature(function).bind(t, *args, **kwargs).arguments.items())[1:])
        kwargs = _NUMPYS_DEFAULTS.get(name, {}) | {key: x for key, x in kwargs.items() if x is not None}
    if name == "clip":
        kwargs = {
            {"a_min": "lower", "min": "lower"}.get(key, "upper" if "max" in key else key): x
            for key, x in kwargs.items()
        }
    elif name in statistics.REDUCTIONS:
        kwargs.setdefault("axis", None)
    return t if name == "transpose" and is_series(t) else perform(name, t, **kwargs)


def call_with_tables(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A library's function, or a method of one of its objects, that has a table among its arguments."""
    owner = bound_to(function)
    if getattr(twin_class(owner), "_is_pandas", False):
        return perform(method_name(function), twin_for(owner), *args, **kwargs)
    if function is pd.Series or function is pd.DataFrame:
        given = inspect.signature(function).bind(*args, **kwargs).arguments
        return make(function, given.pop("data", None), **{"dtype": None} | given)
    calls_back = any(callable(x) and not isinstance(x, type) for x in (*args, *kwargs.values()))
    if calls_back:
        args, kwargs = (
            tuple(map(_twinned_alone, args)),
            {name: _twinned_alone(x) for name, x in kwargs.items()},
        )
    else:
        args, kwargs = twinned((args, kwargs))
    is_listed, ours = isinstance(function, FunctionType | type(np.sum)), None
    module = str(
        getattr(function if owner is None or inspect.ismodule(owner) else type(owner), "__module__", "")
    )
    if isinstance(function, np.ufunc):
        ours = partial(_ufunc, function)
    elif is_listed and function in _AS_METHODS and args and is_table(args[0]):
        ours = partial(_as_method, function, _AS_METHODS[function])
    elif isinstance(owner, np.ufunc) and owner in _REDUCING and function.__name__ == "reduce":
        ours = lambda t: perform(_REDUCING[owner], t, skipna=False)  # noqa: E731
    elif module.startswith("pandas"):
        ours = _FUNCTIONS.get(function) if is_listed else None
    elif not (isinstance(owner, np.ufunc) and function.__name__ != "at"):
        ours = partial(_on_arrays, function)
    theirs = partial(_by_pandas, partial(_foreign, function), args, kwargs)
    first = "out" in kwargs or getattr(ours, "func", None) is _on_arrays  # these may write to an array
    return _attempt(name_of(function), ours, theirs, args, kwargs, first)


def _twinned_alone(x: Any) -> Any:
    return x if type(x) in (tuple, dict) else twinned(x)

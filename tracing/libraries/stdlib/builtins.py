"""The builtins that have to see traced values: they branch, loop, convert or look into objects."""

from __future__ import annotations

import functools
import math
import operator
from abc import ABCMeta
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from ....base.forms import Kind, Missing
from ....base.types import FLOAT64, INT64
from ...capture.control import rows
from ...capture.control.raising import swallowing
from ...capture.control.sequences import is_listing
from ...capture.python.attributes import delete_attribute, get_attribute, set_attribute
from ...capture.python.calls import call, overrides
from ...capture.python.folds import NOTHING, accumulated, added, collect, each, extreme, search
from ...capture.python.operators import applied, binary, iterate, truth
from ...capture.python.watching import run
from ...capture.state import identity
from ...capture.state.access import load, special
from ...capture.state.exposure import Exposure, guard_joining
from ...capture.state.markers import Clash, Shared
from ...capture.state.merging import on_its_path, require_one_answer
from ...capture.state.session import session
from ...capture.writes import containers as shared
from ...core.dispatch import dispatch
from ...core.operands import dtype_of, static, value_of
from ...core.ports import Twin, class_of
from ...core.registry import implements, unsupported
from ...core.trace import Raises, current, here
from ...core.traced import StandIn, Traced, TracedArray, stand_ins, wrap
from ...policy.code import is_users_class
from ...policy.objects import class_member, is_record
from ..numpy.complex import is_complex, storable

T = TypeVar("T")


@overrides(sum)
def _sum(iterable: Any, /, start: Any = 0) -> Any:
    return accumulated(each(iterable), added, start)


@overrides(math.prod)
def _prod(iterable: Any, /, *, start: Any = 1) -> Any:
    return accumulated(each(iterable), functools.partial(binary, "mul"), start)


@overrides(math.fsum)
def _fsum(iterable: Any, /) -> Any:
    """An iterator would hide the traced values in it."""
    items = iterable if isinstance(iterable, StandIn) else rows.expanded(call(list, iterable))
    return dispatch(math.fsum, (items,), {}) if stand_ins(items, []) else run(math.fsum, (items,), {})


@overrides(functools.reduce)
def _reduce(function: Any, iterable: Any, start: Any = NOTHING, /) -> Any:
    result = accumulated(each(iterable), functools.partial(call, function), start)
    return functools.reduce(function, ()) if result is NOTHING else result


def _picking(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: extreme(name, each(args[0] if len(args) == 1 else args), **kwargs)


overrides(min)(_picking("min"))
overrides(max)(_picking("max"))
overrides(any)(lambda iterable: search(each(iterable), True))
overrides(all)(lambda iterable: search(each(iterable), False))
overrides(bool)(lambda x=False: truth(x))
overrides(print)(print)
overrides(setattr)(set_attribute)
overrides(delattr)(delete_attribute)
overrides(callable)(lambda x: bool(special(x, "__call__")) or callable(x))
overrides(id)(identity.address)


def _asking(builtin: Any) -> None:
    @overrides(builtin)
    def ask(x: Any, classes: Any) -> Any:
        _guard_class(x)
        if issubclass(type(x), Twin):
            return issubclass(class_of(x), classes) or issubclass(type(x), classes)
        if (found := on_its_path(x, lambda cls: issubclass(cls, classes))) is not None:
            return found
        for cls in classes if type(classes) is tuple else [classes]:
            if is_users_class(type(cls)):
                Exposure([cls, x], methods=("__instancecheck__", "__subclasscheck__"))
            elif type(cls) is not type and x in session().outside:  # an abstract class, which others may join
                session().outside.probe((id(x), id(cls)), functools.partial(builtin, x, cls), builtin(x, cls))
            elif type(cls) is ABCMeta:
                guard_joining(x.__class__ if builtin is isinstance else x, cls)
        return _seen(x, bool(builtin(x, classes)))  # only now that what it may change is watched


def _seen(x: Any, answer: T) -> T:
    """What the program has learnt of a number's class. See Note [The first trip]."""
    if isinstance(x, int | float | complex | np.generic):
        session().classes_seen.add((here(), answer))
    return answer


def _guard_class(x: Any) -> None:
    if is_record(x) and x in session().outside:
        session().outside.bind(x, "__class__", False)
    if x in session().outside and is_users_class(cls := x if isinstance(x, type) else type(x)):
        session().outside.bind(cls, "__mro__", False)


_asking(isinstance)
_asking(issubclass)


def _converting(builtin: Any, traced: Callable[..., Any] | None = None) -> None:
    """Follow the method that a class of the user's has for a builtin."""

    @overrides(builtin)
    def convert(*args: Any, **kwargs: Any) -> Any:
        if traced and len(args) == 1 and isinstance(args[0], Traced) and not args[0].is_constant:
            if args[0].ndim:
                raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
            return traced(args[0])
        return applied(builtin, f"__{builtin.__name__}__", *args, **kwargs) if args else builtin(**kwargs)


def _int(x: Any) -> Any:
    if x.dtype.kind in "fc":
        return dispatch(math.trunc, (_float(x),), {})
    value = value_of(x, INT64)
    if x.dtype == np.uint64:
        current().check(current().apply("less", value, 0), Raises(OverflowError, "int too large for 64 bits"))
    else:
        current().bounds[value] = current().bounds_of(x.read())
    return wrap(value, Kind.PYTHON)


def _float(x: Any) -> Any:
    return x if x.__class__ is float else wrap(value_of(storable(x, FLOAT64), FLOAT64), Kind.PYTHON)


_converting(float, _float)
_converting(int, _int)
_converting(abs)
_converting(round)
_converting(divmod)


@overrides(operator.index)
def _index(x: Any) -> Any:
    """Code that asks for an index mostly wants a size, so it gets a plain int where that is known."""
    is_unknown = type(x) is Traced and x.dtype.kind in "iu" and x.known(floats=True) is None
    return _int(x) if is_unknown else applied(operator.index, "__index__", x)


@implements(round)
def _round(x: Any, digits: Any = None) -> Any:
    if isinstance(x, TracedArray) or is_complex(x):
        raise TypeError(f"type {x.__class__.__name__} doesn't define __round__ method")
    if digits is None:
        return _int(np.rint(x) if dtype_of(x).kind == "f" else x)
    digits = operator.index(static(digits, "the number of digits"))
    if x.kind is not Kind.PYTHON:
        return np.round(x, digits)
    if not 0 <= digits <= 15:
        raise unsupported(f"round to {digits} digits", "use np.round")
    return _float(_decimal(x, 10.0**digits)) if isinstance(x, float) else _int(x)


def _decimal(x: Any, scale: float) -> Any:
    """Python rounds the exact value, so a product that was rounded to a half is not a tie."""

    def halves(a: Any) -> tuple[Any, Any]:
        spread = a * (2.0**27 + 1)
        return (high := spread - (spread - a)), a - high

    scaled, (a, b), (c, d) = x * scale, halves(x), halves(scale)
    lost = a * c - scaled + a * d + b * c + b * d
    false_tie = (scaled - np.floor(scaled) == 0.5) & (lost != 0)
    nearest = np.where(false_tie, np.copysign(np.floor(scaled) + (lost > 0), x), np.rint(scaled))
    return np.where(abs(scaled) < 2.0**53, nearest / scale, x)


@overrides(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return binary("pow", base, exp)
    return dispatch(pow, (base, exp, mod), {}) if stand_ins((base, exp, mod), []) else pow(base, exp, mod)


@overrides(len)
def _len(x: Any) -> Any:
    if isinstance(x, TracedArray):
        return x.length()
    if type(x) is Shared:
        return shared.length(x)
    return rows.length(x) if rows.has_markers(x) else applied(len, "__len__", x)


@overrides(list)
def _list(x: Any = ()) -> Any:
    if is_listing(x) or (isinstance(x, TracedArray) and (x.ndim == 1 or type(x.length()) is not int)):
        return collect(each(x))
    return list(x if type(x) is list else iterate(x))


@overrides(np.ndenumerate)
def _ndenumerate(arr: Any) -> Any:
    array = call(np.asarray, arr)
    return ((position, array[position]) for position in np.ndindex(array.shape))


@overrides(type)
def _type(*args: Any, **kwargs: Any) -> Any:
    _guard_class(args[0])
    Exposure(args[1:])  # of a new class, whose bases may have `__init_subclass__`
    if len(args) == 1 and issubclass(type(args[0]), Twin):
        return class_of(args[0])
    require_one_answer(args[0], lambda cls: cls)
    is_ours = len(args) == 1 and isinstance(args[0], StandIn)
    return _seen(args[0], args[0].__class__ if is_ours else type(*args, **kwargs))


@overrides(getattr)
def _getattr(x: Any, name: str, *default: Any) -> Any:
    try:
        with swallowing(AttributeError if default else ()):
            return load(get_attribute(x, name, *default))
    except AttributeError:
        if not default:
            raise
        return default[0]


@overrides(hasattr)
def _hasattr(x: Any, name: str) -> bool:
    if not isinstance(x, Traced):
        return _seen(x, _getattr(x, name, Clash) is not Clash)
    return _seen(x, class_member(x.__class__, name) is not Missing.MISSING)


@overrides(vars)
def _vars(x: Any) -> Any:
    if isinstance(x, type | ModuleType):
        session().outside.reach(x)
    if x in session().outside:
        session().outside.reach(vars(x))
        session().outside.read(vars(x))
    return vars(x) if isinstance(x, type) else load(get_attribute(x, "__dict__"))


@overrides(dir)
def _dir(x: Any) -> list[str]:
    if isinstance(x, Traced):
        return dir(x.__class__)
    if hasattr(x, "__dict__"):
        _vars(x)
    return applied(dir, "__dir__", x)  # type: ignore[no-any-return]


@overrides(eval)
@overrides(exec)
def _evaluate(*args: Any) -> Any:
    raise unsupported("code in a string", "write it as a function")


# Whatever happened to be in memory would otherwise become a constant of the program.
overrides(np.empty)(functools.partial(call, np.zeros))
overrides(np.empty_like)(functools.partial(call, np.zeros_like))

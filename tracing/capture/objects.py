"""Names, attributes, items and operators: Python's rules, with guards, and following the user's classes."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from ...ir.errors import ErrorCode
from ...ir.forms import Kind, Leaf, Missing, Static
from ...ir.guards import look_up
from ...ir.types import BOOL
from ..operands import value_of
from ..storage import Stale
from ..trace import current, here, refusal
from ..traced import StandIn, Traced, TracedArray, is_plain_array, is_python_number, stand_ins, wrap
from . import calls, copies, rows
from .branches import Flag, any_of, choose, negation
from .markers import Clash, Partial
from .outside import ATOMS, CONTAINERS, is_library, is_record, is_users, is_users_class, side_effect
from .plans import Rows
from .ragged_slices import as_mask
from .sequences import item_reader
from .session import session
from .sparse_lists import Sparse, sparse
from .text import Text, formatted, marked

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_NUMERIC = frozenset({Traced, TracedArray, int, float, bool, np.float64})


def settled(x: Any) -> Any:
    """An ordinary value, or a traced one. An array that the call did not make is from outside."""
    cls = type(x)
    if cls is Partial:
        return settled(x.resolve())
    if cls is Clash:
        x.refuse()
    return session().outside.array(x) if is_plain_array(x) else x


def load(x: Any) -> Any:
    """A value that may be used in any way."""
    if type(x) in ATOMS or type(x) is Traced or type(x) is TracedArray:
        return x
    x, outside = settled(x), session().outside
    if x in outside:
        outside.read(x)
    return x


def special(x: Any, name: str) -> Any:
    """The function that x's class has for an operator, if the user wrote it."""
    if type(x) in ATOMS or isinstance(x, StandIn) or not is_users_class(type(x)):
        return None
    method = session().outside.member(type(x), name)
    return method if is_users(method) else None


def require_own(x: Any) -> None:
    """Only what the call has made may be changed."""
    if x in session().outside or id(x) in session().given or isinstance(x, ModuleType | type):
        raise side_effect(f"a {type(x).__name__}")


def get_attribute(x: Any, name: str) -> Any:
    x, outside = settled(x), session().outside
    if isinstance(x, Traced) and not hasattr(x.__class__, name):  # ours has more than the plain value has
        raise AttributeError(f"'{x.__class__.__name__}' object has no attribute '{name}'")
    if isinstance(x, StandIn) or type(x) in ATOMS:
        return getattr(x, name)
    if isinstance(x, ModuleType):
        if not is_library(x.__name__):
            outside.bind(vars(x), name, True)
        elif x is os and name in ("environ", "getenv"):
            outside.reach(getattr(x, name))
        return getattr(x, name)
    if isinstance(x, type):
        outside.member(x, name)
        return getattr(x, name)
    if type(x) is super:
        found = next((outside.member(c, name) for c in _after(x) if name in vars(c)), None)
        return calls.call(found.fget, x.__self__) if isinstance(found, property) else getattr(x, name)  # type: ignore[attr-defined]
    own = getattr(x, "__dict__", {}) if type(x).__dictoffset__ else {}
    member = (
        Missing.MISSING
        if name in own and not isinstance(getattr(type(x), name, None), property)
        else outside.member(type(x), name)
    )
    if isinstance(member, property) and is_users(member.fget):
        return calls.call(member.fget, x)
    if getter := special(member, "__get__"):
        return calls.call(getter, member, x, type(x))
    if name not in own and member is Missing.MISSING and (fallback := special(x, "__getattr__")):
        if x in outside and type(x).__dictoffset__:
            outside.bind(vars(x), name, True)  # it is still not set
        return calls.call(fallback, x, name)
    if x in outside:
        _guard_attribute(x, name, member)
    return getattr(x, name)


def _after(proxy: Any) -> tuple[type, ...]:
    order = proxy.__self_class__.__mro__
    return tuple(order[order.index(proxy.__thisclass__) + 1 :])


def _guard_attribute(x: Any, name: str, member: Any) -> None:
    outside = session().outside
    if callable(member) or isinstance(member, classmethod):
        if is_record(x) and type(x).__dictoffset__:
            outside.bind(vars(x), name, True)  # nothing hides the method
            outside.bind(x, "__class__", False)
        return
    value = look_up(x, name, False)
    if Static(value) == Static(look_up(x, name, False)):
        outside.bind(x, name, False)
    else:  # computed anew each time
        outside.expose([x])


def set_attribute(x: Any, name: str, value: Any) -> None:
    x = settled(x)
    member = getattr(type(x), name, None)
    if setter := special(x, "__setattr__"):
        calls.call(setter, x, name, value)
    elif isinstance(member, property) and is_users(member.fset):
        calls.call(member.fset, x, value)
    elif not (isinstance(value, TracedArray) and look_up(x, name, False) is value):
        require_own(x)
        setattr(x, name, value)


class Attributes:
    """`Attributes(x).name` stands for `x.name`, to read, to assign and to delete."""

    __slots__ = ("x",)

    def __init__(self, x: Any) -> None:
        _SUBJECT.__set__(self, x)

    def __getattribute__(self, name: str) -> Any:
        return get_attribute(_SUBJECT.__get__(self), name)

    def __setattr__(self, name: str, value: Any) -> None:
        set_attribute(_SUBJECT.__get__(self), name, value)

    def __delattr__(self, name: str) -> None:
        require_own(_SUBJECT.__get__(self))
        delattr(_SUBJECT.__get__(self), name)


_SUBJECT = vars(Attributes)["x"]


class Items:
    """`Items(x)[key]` stands for `x[key]`."""

    def __init__(self, x: Any) -> None:
        self.x = settled(x)

    def __getitem__(self, key: Any) -> Any:
        x, outside = self.x, session().outside
        if isinstance(x, StandIn):
            return x[rows.as_arrays(key)]
        if getter := special(x, "__getitem__"):
            return calls.call(getter, x, key)
        whole = sparse(x) if isinstance(key, int | np.integer) else None
        if whole and not (type(key) is int and -len(whole.tail) <= key < 0):
            return _sparse_item(whole, key)
        if rows.has_markers(x) and type(key) is Traced:
            key = rows.recent(x, key) or key
        if rows.has_markers(x) and type(key) is int:
            return rows.item_at(x, key)
        if type(x) is dict and type(key) is Traced and key.known() is None:
            return looked_up(load(x), key)
        if x in outside and type(x) in (list, dict) and type(key) in (int, str):
            outside.bind(x, key, True)
        elif x in outside and isinstance(x, list | tuple):
            outside.read(x)
        elif x in outside and not isinstance(x, type):
            return calls.call(x.__getitem__, key)
        if isinstance(key, Traced) and isinstance(x, list | tuple):
            current().at = here()
            if reader := item_reader(x):
                return reader(key)
            if x and all(map(callable, x)) and key.known() is None:
                message, hint = "a function is picked by a traced value", "call each inside its own branch"
                raise refusal(ErrorCode.NOT_SPECIALIZABLE, message, hint)
        if type(x).__module__.startswith("numpy."):  # such as np.r_
            return calls.call(x.__getitem__, key)
        return (rows.written_out(x) if rows.has_markers(x) else x)[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        x = self.x
        if isinstance(x, StandIn):
            x, key = as_mask(x, rows.as_arrays(key))
            x[key] = rows.as_arrays(value)
        elif setter := special(x, "__setitem__"):
            calls.call(setter, x, key, value)
        elif not (
            isinstance(value, TracedArray) and id(x) in session().given and look_up(x, key, True) is value
        ):
            require_own(x)
            current().at = here()
            is_packed = type(key) is Traced or (type(key) is int and rows.has_markers(x))
            if not (type(x) is list and is_packed and rows.store(x, key, value)):
                self._changing()[key] = rows.expanded(value) if type(key) is slice else value

    def __delitem__(self, key: Any) -> None:
        del self._changing()[key]

    def _changing(self) -> Any:
        require_own(self.x)
        if rows.has_markers(self.x):
            self.x[:] = rows.written_out(self.x)
        return self.x


def _sparse_item(whole: Sparse, index: Any) -> Any:
    current().at = here()
    position = whole.position(index)
    if reader := item_reader(whole.candidates):
        return reader(position)
    parts = [x for item in whole.candidates for x in (item.buffers if type(item) is Rows else [item])]
    last = whole.candidates[-1].plan.children
    if (
        not all(isinstance(x, TracedArray) for x in parts)
        or len({x.dtype for x in parts}) > 1
        or not all(isinstance(form, Leaf) and form.kind is Kind.ARRAY for form in last)
    ):
        Clash("the length of this list depends on traced values", frozenset()).refuse()
    row = rows.as_arrays(whole.candidates)[position].copy()
    row.cell.entangle([cell for x in parts for cell in (x.cell, *x.cell.twins)], here())
    return row


class Operands(Items):
    """Items that are used up at once, so that it cannot matter whether they are views."""

    def __getitem__(self, key: Any) -> Any:
        self.x, key = as_mask(self.x, key)
        return super().__getitem__(key)


def looked_up(table: dict[Any, Any], key: Traced, *default: Any) -> Any:
    """`table[key]`, or `table.get(key, *default)`, by comparing the key with each of the table's."""
    entries = [
        (truth(binary("eq", key, k)), v) for k, v in table.items() if isinstance(k, int | float | np.number)
    ]
    if not default:
        current().at = here()
        found = functools.reduce(any_of, [flag for flag, _ in entries], False)
        current().check(value_of(negation(found)), KeyError, key.read())
    result = default[0] if default else entries[0][1] if entries else None
    for flag, value in entries:
        result = choose(flag, functools.partial(load, value), functools.partial(load, result))
    return result


def iterate(x: Any) -> Any:
    """Something that Python can iterate over in x's place."""
    if method := special(x, "__iter__"):
        return calls.call(method, x)
    if type(x) is Traced:
        raise TypeError(f"'{x.__class__.__name__}' object is not iterable")
    if is_record(x):
        session().outside.expose([x])
    elif x in session().outside and hasattr(type(x), "__next__"):
        raise side_effect("an iterator")
    return rows.written_out(x) if rows.has_markers(x) else x


def truth(x: Any) -> Flag:
    if type(x) is bool:
        return x
    if isinstance(x, Traced) and not x.is_constant and x.size == 1:
        trace = current()
        trace.at = here()
        return wrap(trace.reshape(value_of(x, BOOL), ()), Kind.PYTHON)
    if method := special(x, "__bool__") or special(x, "__len__"):
        return truth(calls.call(method, x))
    return truth(rows.live_length(x)) if rows.has_markers(x) else bool(x)


def both(x: Any, rest: Callable[[], Any], roots: tuple[Any, ...] = ()) -> Any:
    return choose(truth(x), rest, lambda: False if _is_flag(x) else x, (x, *(roots or [rest])))


def either(x: Any, rest: Callable[[], Any]) -> Any:
    return choose(truth(x), lambda: True if _is_flag(x) else x, rest, (x, rest))


def _is_flag(x: Any) -> bool:
    return type(x) is Traced and x.__class__ is bool


def unary(name: str, x: Any) -> Any:
    method = special(x, f"__{name}__")
    return calls.call(method, x) if method else getattr(operator, name)(x)


def binary(name: str, a: Any, b: Any) -> Any:
    if type(a) in _NUMERIC and type(b) in _NUMERIC:  # by far the commonest, and with nothing to follow
        if _may_raise(name, a, b):
            session().python_lines.add(here())
        return getattr(operator, f"__{name}__")(a, b)
    mirrored = f"__{_MIRRORED.get(name, f'r{name}')}__"
    attempts = [(a, f"__{name}__", b), (b, mirrored, a)]
    if special(a, attempts[0][1]) or special(b, mirrored):
        is_subclass = type(b) is not type(a) and issubclass(type(b), type(a))
        for x, method_name, y in attempts[:: -1 if is_subclass else 1]:
            method = special(x, method_name) or getattr(type(x), method_name, None)
            if (
                method
                and not isinstance(x, np.generic)
                and (result := calls.call(method, x, y)) is not NotImplemented
            ):
                return result
    elif name == "ne" and special(a, "__eq__"):
        return negation(truth(binary("eq", a, b)))
    elif name in ("eq", "ne") and type(a) is type(b):
        copies.require_searchable(a, [b])
        copies.require_searchable(b, [a])
    if name == "mod" and type(a) in (str, Text):
        return formatted(a, b)
    if isinstance(a, StandIn) or isinstance(b, StandIn):
        if isinstance(a, TracedArray) or isinstance(b, TracedArray):
            a, b = rows.as_arrays(a), rows.as_arrays(b)
    elif name in _MIRRORED and type(a) in (tuple, list) and type(b) is type(a):
        return _compare_items(name, rows.expanded(a), rows.expanded(b))
    elif type(a) not in ATOMS or type(b) not in ATOMS:
        session().outside.expose([x for x in (a, b) if not isinstance(x, (*CONTAINERS, tuple))])
    return marked(calls.fresh(getattr(operator, f"__{name}__")(a, b)))


def _may_raise(name: str, a: Any, b: Any) -> bool:
    """Whether Python may raise where the traced operation gives inf or NaN."""
    if name not in ("truediv", "floordiv", "mod", "pow") or not (is_python_number(a) and is_python_number(b)):
        return False
    return name == "pow" or type(b) is Traced or b == 0


def _compare_items(name: str, a: Any, b: Any) -> Any:
    if not stand_ins((a, b), []) or not a or not b:
        return getattr(operator, name)(a, b)
    same = True if a[0] is b[0] else truth(binary("eq", a[0], b[0]))
    return choose(
        same, lambda: _compare_items(name, a[1:], b[1:]), lambda: truth(binary(name, a[0], b[0])), (a, b)
    )


def in_place(name: str, a: Any, b: Any) -> Any:
    if method := special(a, f"__i{name}__"):
        return calls.call(method, a, b)
    if isinstance(a, StandIn) and hasattr(type(a), f"__i{name}__"):  # an array, or a selection from one
        return getattr(operator, f"i{name}")(a, rows.as_arrays(b))
    if type(a) is Traced and a.cell.sites:  # see Note [Scalar or array]
        result = binary(name, a, b)
        a.cell.assign(a.read())
        a.cell.hold(Stale(here(), a.cell.sites))
        if type(result) is Traced:
            result.cell.sites = a.cell.sites
        return result
    if isinstance(a, StandIn) or not hasattr(type(a), f"__i{name}__"):
        return binary(name, a, b)
    require_own(a)
    return getattr(operator, f"i{name}")(a, b if type(a) is list else rows.expanded(b))


def compare(a: Any, name: str, b: Any, *later: Any) -> Any:
    """`later` holds the rest of a chain: the name of each comparison, then what gives its right operand."""
    if name in ("is", "is not", "in", "not in"):
        found = _identical(a, b) if name.startswith("is") else _contains(b, a)
        result = negation(found) if "not" in name else found
    else:
        result = binary(name, a, b)
    return both(result, lambda: compare(b, later[0], later[1](), *later[2:]), (b, later)) if later else result


def _identical(a: Any, b: Any) -> Flag:
    if a is b:
        return True
    if isinstance(a, bool) and isinstance(b, bool):
        return a == b
    for x, other in (a, b), (b, a):
        if type(x) is Traced and x.dtype == BOOL and not x.cell.given and isinstance(other, bool):
            message = "`is` tells a NumPy bool from a Python one, which this may be on some path"
            raise refusal(ErrorCode.CONTROL_FLOW, message, "test the value itself: `if ok`, or `if not ok`")
    if isinstance(a, TracedArray) and isinstance(b, TracedArray):
        sites = a.cell.sites | b.cell.sites if b.cell in a.cell.twins else frozenset()
    else:
        joined = [site for x, _, site in session().watched if x is a or x is b]
        sites = frozenset(joined if type(a) is type(b) else ())
    if sites:
        Clash("whether these are one object depends on run-time values", sites).refuse()
    copies.require_distinct(a, b)
    return False


def _contains(container: Any, x: Any) -> Flag:
    if method := special(container, "__contains__"):
        return truth(calls.call(method, container, x))
    if isinstance(container, TracedArray):
        return truth(np.any(container == x))
    if type(x) is Text:
        x.require_shown()
    container = iterate(container)
    if isinstance(container, (*CONTAINERS, tuple)):
        copies.require_searchable(x, container)
    if (
        type(container) is range
        and isinstance(x, Traced)
        and isinstance(x, int | np.integer)
        and container.step == 1
    ):
        return truth((container.start <= x) & (x < container.stop))
    is_searched = type(container) in (tuple, list) or (
        type(container) in (set, frozenset, range) and isinstance(x, Traced)
    )
    if not is_searched or not stand_ins((x, list(container)), []):
        return x in container
    found: Flag = False
    for item in container:
        if found is not True:
            found = any_of(found, item is x or truth(binary("eq", item, x)))
    return found

"""Names, items and operators: Python's rules, with guards, and following the user's classes."""

from __future__ import annotations

import functools
import operator
from array import array
from collections import defaultdict, deque
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from ...ir.errors import ErrorCode
from ...ir.forms import Kind, Leaf
from ...ir.guards import look_up
from ...ir.types import BOOL
from ..operands import value_of
from ..policy import (
    ATOMS,
    CONTAINERS,
    compares_by_identity,
    is_container,
    is_iterator,
    is_record,
    is_sealed,
    is_users,
    is_users_class,
)
from ..registry import implementation_of, unsupported
from ..storage import Stale
from ..trace import current, here, refusal
from ..traced import StandIn, Traced, TracedArray, is_plain_array, is_python_number, wrap
from . import calls, foreign, identity, rows
from .branches import Flag, any_of, choose, negation
from .domains import raise_as_python
from .exposure import AS_KEY, AS_TEXT, Exposure
from .markers import Clash, Marker, Partial
from .outside import side_effect
from .plans import Rows
from .ragged_slices import as_mask
from .sequences import item_reader
from .session import session
from .sparse_lists import Sparse, sparse
from .text import Text, formatted, marked

_BUILT_IN = frozenset({*ATOMS, *CONTAINERS, tuple, frozenset, Text})  # their operators run no other code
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
    if x in session().outside and not isinstance(x, type):
        session().outside.bind(x, "__class__", False)
    method = session().outside.member(type(x), name)
    return method if is_users(method) else None


def require_own(x: Any, hint: str = "") -> None:
    """Only what the call has made may be changed."""
    if x in session().outside or id(x) in session().given or isinstance(x, ModuleType | type):
        raise side_effect(f"a {type(x).__name__}", hint=hint)


def keyed(key: Any) -> Any:
    """Something that Python is about to hash, to compare or to use as a position."""
    if type(key) is slice:
        keyed((key.start, key.stop, key.step))
    elif type(key) is tuple:
        for part in key:
            keyed(part)
    elif type(key) not in ATOMS and not isinstance(key, StandIn):
        identity.require_known(key)
        Exposure([key], methods=AS_KEY)
    return key


def shown(x: Any) -> Any:
    """Something that Python is about to make text of."""
    if type(x) not in ATOMS and not isinstance(x, StandIn) and not session().texts.quiet:
        Exposure([x], methods=AS_TEXT)
    return x


def applied(builtin: Callable[..., Any], name: str, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`builtin(x, ...)`, which calls the special method of this name."""
    if method := special(x, name):
        return calls.call(method, x, *args, **kwargs)
    is_ours = isinstance(x, StandIn) or type(x) in _BUILT_IN
    return builtin(x, *args, **kwargs) if is_ours else foreign.run(builtin, (x, *args), kwargs)


class Items:
    """`Items(x)[key]` stands for `x[key]`."""

    def __init__(self, x: Any) -> None:
        self.x = settled(x)

    def __getitem__(self, key: Any) -> Any:
        x, outside = self.x, session().outside
        if getter := special(x, "__getitem__"):
            return calls.call(getter, x, key)
        if isinstance(x, StandIn):
            return x[rows.as_arrays(keyed(key))]
        if not (is_container(x) or isinstance(x, tuple | str | bytes | range)):
            if implementation_of(getter := getattr(type(x), "__getitem__", None)):  # such as np.r_
                return calls.call(getter, x, key)
            return foreign.run(operator.getitem, (x, key), {}, lends=True)
        if isinstance(x, dict) and type(x) is not dict:
            return item_of_subclass(x, keyed(key))
        keyed(key)
        whole = sparse(x) if isinstance(key, int | np.integer) else None
        if whole and not (type(key) is int and -len(whole.tail) <= key < 0):
            return _sparse_item(whole, key)
        if isinstance(x, list) and rows.has_markers(x):
            key = (type(key) is Traced and rows.recent(x, key)) or key
            if type(key) is int:
                return rows.item_at(x, key)
        if type(x) is dict and type(key) is Traced and key.known() is None:
            return looked_up(load(x), key)
        if x in outside and type(x) in (list, dict) and type(key) in (int, str):
            outside.bind(x, key, True)
        elif x in outside:
            outside.read(x)
        if isinstance(key, Traced) and isinstance(x, list | tuple):
            current().at = here()
            if reader := item_reader(x):
                return reader(key)
            if x and all(map(callable, x)) and key.known() is None:
                message, hint = "a function is picked by a traced value", "call each inside its own branch"
                raise refusal(ErrorCode.NOT_SPECIALIZABLE, message, hint)
        return (rows.written_out(x) if rows.has_markers(x) else x)[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        x = self.x
        if isinstance(x, StandIn):
            x, key = as_mask(x, rows.as_arrays(keyed(key)))
            x[key] = rows.as_arrays(value)
        elif setter := special(x, "__setitem__"):
            calls.call(setter, x, key, value)
        elif not is_container(x):
            foreign.run(operator.setitem, (_own_handle(x), key, value), {}, lends=True)
        elif not (
            isinstance(value, TracedArray) and id(x) in session().given and look_up(x, key, True) is value
        ):
            require_own(x)
            current().at = here()
            is_packed = type(key) is Traced or (type(key) is int and rows.has_markers(x))
            if not (type(x) is list and is_packed and rows.store(x, key, value)):
                self._changing()[keyed(key)] = rows.expanded(value) if type(key) is slice else value

    def __delitem__(self, key: Any) -> None:
        if is_container(self.x) and not special(self.x, "__delitem__"):
            del self._changing()[keyed(key)]
        else:
            applied(operator.delitem, "__delitem__", _own_handle(self.x), key)

    def _changing(self) -> Any:
        require_own(self.x)
        if rows.has_markers(self.x):
            self.x[:] = rows.written_out(self.x)
        return self.x


def _own_handle(x: Any) -> Any:
    """Before an item of a library's object is changed. It may pass that on, as a table's `.loc` does."""
    if not special(x, "__delitem__") and not isinstance(x, StandIn):
        require_own(x)
    for part in session().outside.parts_of(x).parts if is_sealed(x) else ():
        if id(part) in session().outside.sealed:
            require_own(part)
    return x


def item_of_subclass(x: dict[Any, Any], key: Any) -> Any:
    """An item of a dict that may make up those that it lacks."""
    if not dict.__contains__(load(x), key):
        if fallback := special(x, "__missing__"):
            return calls.call(fallback, x, key)
        if isinstance(x, defaultdict) and x.default_factory is not None:
            require_own(x, "read a key that a defaultdict may lack with .get")
            return dict.setdefault(x, key, calls.call(x.default_factory))
    return dict.__getitem__(x, key)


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
    if is_iterator(x):
        foreign.require_unadvanced(x)
    if is_record(x):
        Exposure([x])
    elif is_sealed(x) and not is_iterator(x) and hasattr(type(x), "__iter__"):
        return foreign.run(iter, (x,), {})
    elif isinstance(x, type):
        Exposure([x])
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
    if rows.has_markers(x):
        return truth(rows.live_length(x))
    return applied(bool, "__bool__", x) if hasattr(type(x), "__len__") or is_sealed(x) else bool(x)


def both(x: Any, rest: Callable[[], Any], roots: tuple[Any, ...] = ()) -> Any:
    return choose(truth(x), rest, lambda: False if _is_flag(x) else x, (x, *(roots or [rest])))


def either(x: Any, rest: Callable[[], Any]) -> Any:
    return choose(truth(x), lambda: True if _is_flag(x) else x, rest, (x, rest))


def _is_flag(x: Any) -> bool:
    return type(x) is Traced and x.__class__ is bool


def unary(name: str, x: Any) -> Any:
    return applied(getattr(operator, name), f"__{name}__", x)


def binary(name: str, a: Any, b: Any) -> Any:
    if type(a) in _NUMERIC and type(b) in _NUMERIC:  # by far the commonest, and with nothing to follow
        function = getattr(operator, f"__{name}__")
        result = function(a, b)
        if _may_raise(name, a, b):
            session().python_lines.add(here())
            raise_as_python(function, (a, b), result)
        return result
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
    elif name in ("eq", "ne") and type(a) is type(b) and compares_by_identity(a):
        return identity.same(a, b) is (name == "eq")
    if name == "mod" and type(a) in (str, Text):
        return formatted(a, shown(b))
    function = getattr(operator, f"__{name}__")
    a, b = _as_operand(a, b, f"__{name}__"), _as_operand(b, a, mirrored)
    if isinstance(a, TracedArray) or isinstance(b, TracedArray):
        a, b = rows.as_arrays(a), rows.as_arrays(b)
    elif name in _MIRRORED and type(a) in (tuple, list, deque) and type(b) is type(a):
        return _compare_items(name, rows.expanded(_sliceable(a)), rows.expanded(_sliceable(b)))
    elif isinstance(a, dict | set | frozenset) and type(b) not in ATOMS:
        keyed((*a, *(a.values() if isinstance(a, dict) and name in _MIRRORED else ())))
    if all(isinstance(x, StandIn | np.number) or type(x) in _BUILT_IN for x in (a, b)):
        return marked(calls.fresh(function(a, b)))
    for x in (a, b):
        if isinstance(x, Marker):
            x.refuse()
    return foreign.run(function, (a, b), {}, lends=True)


def _as_operand(x: Any, other: Any, method: str) -> Any:
    """NumPy makes an array of an object that has no operator of its own."""
    if (
        not isinstance(other, Traced)
        or is_python_number(other)
        or isinstance(x, StandIn)
        or (type(x) in _BUILT_IN and type(x) is not deque)
    ):
        return x
    cls = type(x)
    if special(x, "__array_ufunc__"):
        raise unsupported(f"the `__array_ufunc__` of a {cls.__name__}", "call what it would call")
    has_operator = hasattr(cls, method) and getattr(cls, method) is not getattr(object, method, None)
    is_a_sequence = cls in (deque, array, memoryview) or (hasattr(cls, "__getitem__") and not has_operator)
    return (
        calls.call(np.asarray, x) if is_a_sequence or (hasattr(cls, "__array__") and not has_operator) else x
    )


def _sliceable(items: Any) -> Any:
    return list(items) if type(items) is deque else items


def _may_raise(name: str, a: Any, b: Any) -> bool:
    """Whether Python may raise where the traced operation gives inf or NaN."""
    if name not in ("truediv", "floordiv", "mod", "pow") or not (is_python_number(a) and is_python_number(b)):
        return False
    return name == "pow" or type(b) is Traced or b == 0


def _compare_items(name: str, a: Any, b: Any) -> Any:
    if not a or not b or all(type(x) in ATOMS for x in (*a, *b)):
        return getattr(operator, name)(a, b)
    for k, (x, y) in enumerate(zip(a, b)):  # a loop for as long as it can be, as the lists may be long
        if (same := equal(x, y)) is not True or k + 1 == min(len(a), len(b)):
            a, b = a[k:], b[k:]
            break

    def differing() -> Flag:
        return name == "ne" if name in ("eq", "ne") else truth(binary(name, load(a[0]), load(b[0])))

    return choose(same, lambda: _compare_items(name, a[1:], b[1:]), differing, (a, b))


def equal(a: Any, b: Any) -> Flag:
    """As a container compares its items: an object is equal to itself, even if it is NaN or an array."""
    return identity.same_item(a, b) or truth(binary("eq", load(a), load(b)))


def in_place(name: str, a: Any, b: Any) -> Any:
    if method := special(a, f"__i{name}__"):
        result = calls.call(method, a, b)
        return binary(name, a, b) if result is NotImplemented else result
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
    function = getattr(operator, f"i{name}")
    if type(a) is list:
        return function(a, b if type(b) is list or name != "add" else iterate(b))
    return foreign.run(function, (a, b), {}, lends=True)


def compare(a: Any, name: str, b: Any, *later: Any) -> Any:
    """`later` holds the rest of a chain: the name of each comparison, then what gives its right operand."""
    if name in ("is", "is not", "in", "not in"):
        found = identity.same(a, b) if name.startswith("is") else _contains(b, a)
        result = negation(found) if "not" in name else found
    else:
        result = binary(name, a, b)
    return both(result, lambda: compare(b, later[0], later[1](), *later[2:]), (b, later)) if later else result


def _contains(container: Any, x: Any) -> Flag:
    if method := special(container, "__contains__"):
        return truth(calls.call(method, container, x))
    if isinstance(container, TracedArray):
        return truth(np.any(container == x))
    if type(x) is Text:
        x.require_shown()
    if not (is_container(container) or isinstance(container, tuple | frozenset | range | str | bytes)):
        if hasattr(type(container), "__contains__"):
            return truth(foreign.run(operator.contains, (container, keyed(x)), {}, lends=True))
        container = iterate(container)  # and the search stops at the first match
        return any(bool(equal(item, x)) for item in container)
    container = iterate(container) if type(container) is list else container
    if (
        type(container) is range
        and isinstance(x, Traced)
        and isinstance(x, int | np.integer)
        and container.step == 1
    ):
        return truth((container.start <= x) & (x < container.stop))
    is_scanned = isinstance(container, tuple | list | deque) or (
        type(container) in (set, frozenset, range) and isinstance(x, Traced)
    )
    if not is_scanned or all(type(item) in ATOMS for item in (x, *container)):
        identity.require_searchable(x, container)
        return keyed(x) in container
    found: Flag = False
    for item in container:
        if found is not True:
            found = any_of(found, equal(item, x))
    return found

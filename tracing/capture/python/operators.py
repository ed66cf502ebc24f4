"""Operators, truth and iteration: Python's rules, following the user's classes."""

from __future__ import annotations

import operator
from array import array
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from ....base.errors import ErrorCode
from ....base.forms import Kind, Missing
from ....base.types import BOOL
from ...core.operands import value_of
from ...core.ports import Twin, class_of, twin_class
from ...core.protocols import ARITHMETIC
from ...core.registry import unsupported
from ...core.sizes import integer, require
from ...core.storage import Stale
from ...core.trace import current, here, refusal
from ...core.traced import StandIn, Traced, TracedArray, is_python_number, wrap
from ...policy.objects import (
    ATOMS,
    CONTAINERS,
    class_member,
    compares_by_identity,
    is_container,
    is_iterator,
    is_record,
    is_sealed,
)
from ..control import rows
from ..control.branches import Flag, any_of, choose, negation
from ..control.list_arrays import as_arrays, number_form
from ..control.loops import for_loop
from ..control.sequences import MAKERS
from ..state import identity
from ..state.access import keyed, load, require_own, shown, special, to_change
from ..state.exposure import Exposure
from ..state.inputs import COPYABLE
from ..state.markers import Marker, Shared
from ..state.session import follow, session
from ..state.text import Text, formatted, marked
from ..writes import containers as shared
from ..writes.places import fetch
from .domains import raise_as_python
from .ported import as_taken_by, beside, holds_unknown, require_plain, table_class
from .storing import made
from .watching import fresh, require_unadvanced, run

_BUILT_IN = frozenset({*ATOMS, *CONTAINERS, tuple, frozenset, Text})  # their operators run no other code
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_NUMERIC = frozenset({Traced, TracedArray, int, float, complex, bool, np.float64})


def applied(builtin: Callable[..., Any], name: str, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`builtin(x, ...)`, which calls the special method of this name."""
    if method := special(x, name):
        return follow(method, x, *args, **kwargs)
    is_ours = isinstance(x, StandIn) or type(x) in _BUILT_IN
    return builtin(x, *args, **kwargs) if is_ours else made(run(builtin, (x, *args), kwargs), x)


def iterate(x: Any) -> Any:
    """Something that Python can iterate over in x's place."""
    if type(x) is Shared:
        x.refuse()
    if method := special(x, "__iter__"):
        return follow(method, x)
    if type(x) is Traced:
        raise TypeError(f"'{x.__class__.__name__}' object is not iterable")
    require_unadvanced(x)
    if is_record(x) or isinstance(x, type):
        Exposure([x])
    elif is_sealed(x) and not is_iterator(x) and hasattr(type(x), "__iter__"):
        return run(iter, (x,), {})
    return rows.written_out(x) if rows.has_markers(x) else x


def truth(x: Any) -> Flag:
    if type(x) is bool:
        return x
    if isinstance(x, Traced) and not x.is_constant and (x.ir_type.size == 1 or not x.ir_type.is_static):
        trace = current()
        trace.at = here()
        require(x.size == 1, ValueError, "The truth value of an array with {} elements is ambiguous", x.size)
        return wrap(trace.reshape(value_of(x, BOOL), ()), Kind.PYTHON)
    if method := special(x, "__bool__") or special(x, "__len__"):
        return truth(follow(method, x))
    if type(x) is Shared:
        return truth(shared.length(x))
    if rows.has_markers(x):
        return truth(rows.length(x))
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
    if isinstance(a, Traced) or isinstance(b, Traced):
        _require_no_framework(b if isinstance(a, Traced) else a)
    a, b = beside(a, b), beside(b, a)
    b = as_taken_by(a, b)
    mirrored = f"__{_MIRRORED.get(name, f'r{name}')}__"
    attempts = [(a, f"__{name}__", b), (b, mirrored, a)]
    if special(a, attempts[0][1]) or special(b, mirrored):
        is_subclass = type(b) is not type(a) and issubclass(type(b), type(a))
        defers = isinstance(a, StandIn) and issubclass(type(b), Twin)  # as by `__array_priority__`
        for x, method_name, y in attempts[:: -1 if is_subclass or defers else 1]:
            method = special(x, method_name) or getattr(type(x), method_name, None)
            is_tried = method and not isinstance(x, np.generic)
            if is_tried and (result := follow(method, x, y)) is not NotImplemented:
                return result
    elif name == "ne" and special(a, "__eq__"):
        return negation(truth(binary("eq", a, b)))
    elif name in ("eq", "ne") and type(a) is type(b) and compares_by_identity(a):
        return identity.same(a, b) is (name == "eq")
    for items, count in ((a, b), (b, a)) if name == "mul" else ():
        if type(items) is list and type(count) is Traced and isinstance(integer(count), Traced):
            return _repeated(load(items), count)
    if name == "mod" and type(a) in (str, Text):
        return formatted(a, shown(b))
    function = getattr(operator, f"__{name}__")
    a, b = _as_operand(a, b, f"__{name}__"), _as_operand(b, a, mirrored)
    if isinstance(a, TracedArray) or isinstance(b, TracedArray):
        a, b = as_arrays(a), as_arrays(b)
    elif name in _MIRRORED and type(a) in (tuple, list, deque) and type(b) is type(a):
        return _compare_items(name, *(rows.expanded(list(x) if type(x) is deque else x) for x in (a, b)))
    elif isinstance(a, dict | set | frozenset) and type(b) not in ATOMS:
        keyed((*a, *(a.values() if isinstance(a, dict) and name in _MIRRORED else ())))
    if all(isinstance(x, StandIn | np.number) or type(x) in _BUILT_IN for x in (a, b)):
        return marked(fresh(function(a, b)))
    for x in (a, b):
        if isinstance(x, Marker):
            x.refuse()
    return made(run(function, (a, b), {}, lends=True), (a, b))


def _repeated(items: list[Any], count: Traced) -> list[Any]:
    out: list[Any] = []
    for_loop(MAKERS[id(range)](count), lambda _: out.extend(items), None)
    return out


def _require_no_framework(x: Any) -> None:
    """Before its own operator is tried, which would take a traced value for an array."""
    is_ours = isinstance(x, StandIn | np.ndarray | np.generic)
    if not is_ours and class_member(type(x), "__dlpack__") is not Missing.MISSING:
        hint = "pass it as an argument of a function under gf.to_torch or gf.to_jax, or use np.asarray"
        raise refusal(ErrorCode.UNSUPPORTED_TYPE, f"a {type(x).__name__} is another framework's array", hint)


def _as_operand(x: Any, other: Any, method: str) -> Any:
    """NumPy makes an array of an object that has no operator of its own."""
    if not isinstance(other, Traced) or is_python_number(other) or isinstance(x, StandIn):
        return x
    if (cls := type(x)) in _BUILT_IN and cls is not deque:
        return x
    if special(x, "__array_ufunc__"):
        raise unsupported(f"the `__array_ufunc__` of a {cls.__name__}", "call what it would call")
    has_operator = hasattr(cls, method) and getattr(cls, method) is not getattr(object, method, None)
    is_a_sequence = cls in (deque, array, memoryview) or (hasattr(cls, "__getitem__") and not has_operator)
    return follow(np.asarray, x) if is_a_sequence or (hasattr(cls, "__array__") and not has_operator) else x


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
    if type(a) is Shared or type(a) in COPYABLE:
        is_changed = hasattr(a.__class__, f"__i{name}__")
        if is_changed and (type(a := to_change(a)) is Shared or id(a) in session().outside.homes):
            if name == "add" and isinstance(a, list | deque):
                follow(a.extend, b)
                return a
            with shared.changing(a.refuse() if type(a) is Shared else a, f"__i{name}__"):
                return getattr(operator, f"i{name}")(a, b)
    if method := special(a, f"__i{name}__"):
        result = follow(method, a, as_taken_by(a, b))
        return binary(name, a, b) if result is NotImplemented else result
    if isinstance(a, TracedArray) and table_class(b):  # it writes to the array, and gives a table
        return table_class(b)._with_arrays(ARITHMETIC[name], a, b, out=a)
    if isinstance(a, StandIn) and _outranks_arrays(b):
        return binary(name, a, b)
    if isinstance(a, StandIn) and hasattr(type(a), f"__i{name}__"):
        return getattr(operator, f"i{name}")(a, as_arrays(b))
    if type(a) is Traced and a.cell.sites:  # see Note [Scalar or array]
        result = binary(name, a, b)
        a.cell.assign(a.read())
        a.cell.hold(Stale(here(), a.cell.sites))
        if type(result) is Traced:
            result.cell.sites = a.cell.sites
        return result
    if isinstance(a, StandIn) or not hasattr(type(a), f"__i{name}__"):
        return binary(name, a, b)
    require_plain(a, f"__i{name}__", b)
    if (cls := twin_class(a)) and cls._changing and holds_unknown(b):  # the library makes a new object too
        return binary(name, a, b)
    require_own(a)
    function = getattr(operator, f"i{name}")
    if type(a) is list:
        return function(a, b if type(b) is list or name != "add" else iterate(b))
    return made(run(function, (a, b), {}, lends=True), (a, b))


def _outranks_arrays(x: Any) -> bool:
    """Whether an array leaves even its in-place operators to this twin, or to an object that has one."""
    cls = class_of(x) if issubclass(type(x), Twin) or twin_class(x) else None
    return hasattr(cls, "__array_priority__") and not hasattr(cls, "__array_ufunc__")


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
        return truth(follow(method, container, x))
    if type(container) is Shared:
        return shared.contains(container, x)
    if type(container) is dict and type(x) is str and container in session().outside:  # such as `globals()`
        return fetch(container, x) is not Missing.MISSING
    if isinstance(container, TracedArray):
        return truth(np.any(container == x))
    if type(x) is Text:
        x.require_shown()
    if not (is_container(container) or isinstance(container, tuple | frozenset | range | str | bytes)):
        if hasattr(type(container), "__contains__"):
            return truth(run(operator.contains, (container, keyed(x)), {}, lends=True))
        container = iterate(container)  # and the search stops at the first match
        return any(bool(equal(item, x)) for item in container)
    if rows.has_markers(container) and (form := number_form([*container, x])) and not form.type.is_inexact:
        return truth(np.any(as_arrays(container) == x))
    container = iterate(container) if type(container) is list else container
    is_range = type(container) is range and container.step == 1
    if is_range and isinstance(x, Traced) and isinstance(x, int | np.integer):
        return truth((container.start <= x) & (x < container.stop))
    is_unhashed = type(container) in (set, frozenset, range) and isinstance(x, Traced)
    is_scanned = is_unhashed or isinstance(container, tuple | list | deque)
    if not is_scanned or all(type(item) in ATOMS for item in (x, *container)):
        identity.require_searchable(x, container)
        return keyed(x) in container
    found: Flag = False
    for item in container:
        if found is not True:
            found = any_of(found, equal(item, x))
    return found

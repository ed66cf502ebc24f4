"""Containers that the caller can get at, and that the function changes or that change in length.

Note [Shared containers]
Such a container is never read whole if that can be helped, as it may be long, and another length would need
another program. A `Shared` stands for it, which knows the entries of a dict by key, and the length and the
last items of a list. Any other use starts the trace over with a copy of the container, whose numbers and
arrays are inputs. Each change to the copy is then repeated on the original by an effect, as is each change to
a container that the call has made and stored.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from ....base.forms import Part
from ....base.types import Array
from ...core.decisions import How, Restart
from ...core.operands import value_of
from ...core.trace import Raises, current, here
from ...core.traced import Traced, stand_ins
from ...policy.objects import ATOMS
from ...policy.sealed import refill
from ..control import rows
from ..control.branches import negation
from ..state.access import keyed, load, require_own
from ..state.markers import ABSENT, MaybeBound, Shared
from ..state.session import follow, session
from .places import MISSING, assign, fetch, require_lasting, variable
from .values import Store

_LONGEST_TAIL = 64
# The methods that do the same to the original as to a copy that holds the same.
_REPEATED = {
    "append", "appendleft", "extend", "extendleft", "insert", "pop", "popleft", "popitem", "clear", "reverse",
    "rotate", "update", "setdefault", "add", "discard", "move_to_end", "__setitem__", "__delitem__",
    "__setattr__", "__delattr__",
}  # fmt: skip
_UNSEEN = {"append", "appendleft", "extend", "extendleft", "clear", "add", "discard"}  # these cannot fail


@contextmanager
def changing(x: Any, name: str, *args: Any) -> Iterator[None]:
    """Around a call of a method that changes a container or a record."""
    outside = session().outside
    require_own(x, repeats=id(x) in outside.homes)
    if id(x) not in outside.homes:
        yield
        return
    home, store = outside.homes[id(x)][1], Store()
    if home.shelf.is_fixed:
        require_lasting(home.shelf.seen)
        outside.scrambled.add(id(home.shelf.seen))
    target, method = store.found(home), getattr(object if name.endswith("attr__") else type(x), name, None)
    if name not in _REPEATED:  # such as a sort, which would run the user's code again
        yield
        method, args = refill, (dict(x) if isinstance(x, dict) else list(x),)
    given = store.of(args)
    if name in _REPEATED:
        yield

    def act(operands: Sequence[Array]) -> None:
        if (container := target(operands)) is not None:  # else this path has not stored it
            method(container, *given(operands))  # type: ignore[misc]

    store.emit(act)


def _scramble(x: Shared, name: str, *args: Any) -> None:
    """A change that no read could follow, so there must be none."""
    outside = session().outside
    if id(x.real) in outside.asked_for:
        _give_up(x)
    outside.scrambled.add(id(x.real))
    _repeat(x, name, *args)


def _give_up(x: Shared) -> NoReturn:
    if isinstance(x.real, dict) and session().outside.treat(How.KEYED, x.real):
        raise Restart
    x.refuse()


def _repeat(x: Shared, name: str, *args: Any) -> None:
    require_lasting(x.real)
    store, method = Store(), getattr(x.real, name)
    makers = [store.of(arg) for arg in args]
    store.emit(lambda operands: method(*[make(operands) for make in makers]))


def _read(x: Shared, key: Any) -> Any:
    outside = session().outside
    if id(x.real) in outside.scrambled:
        _give_up(x)
    outside.asked_for.add(id(x.real))
    if type(x.real) not in (dict, list):  # a guard would make an entry in a defaultdict
        outside.treat(How.INPUT, x.real, key)
    return fetch(x.real, key)


def _key(x: Shared, key: Any) -> Any:
    """A key of a dict as a plain value."""
    if type(key) is tuple:
        return tuple([_key(x, part) for part in key])
    known = key.known(floats=True) if type(key) is Traced else key
    if stand_ins(known, []) or (known is None and key is not None):
        x.refuse()
    if type(known) not in ATOMS and known not in session().outside and not hasattr(known, "dtype"):
        x.refuse()
    return keyed(known)


def length(x: Shared) -> Any:
    if type(x.real) not in (list, deque):
        x.refuse()
    _keep_up(x.real, Part.LENGTH)
    count = _read(x, Part.LENGTH)
    if type(count) is Traced and count.read() in current().numbers:
        current().bounds[count.read()] = 0, 2**60
    return count


def contains(x: Shared, key: Any) -> bool:
    return _read(x, _key(x, key)) is not MISSING if isinstance(x.real, dict) else x.refuse()


def item(x: Shared, key: Any) -> Any:
    real = x.real
    if isinstance(real, dict):
        if (value := _read(x, key := _key(x, key))) is not MISSING:
            return value
        if type(real) is Counter:
            return 0
        if type(real) is not defaultdict or not (
            make := session().outside.bind(real, "default_factory", False)
        ):
            raise KeyError(key)
        set_item(x, key, value := follow(make))
        return value
    if type(real) is list and type(key) is slice and key.stop is key.step is None and _is_recent(key.start):
        _keep_up(real, *range(key.start, 0))
        found = [_read(x, k) for k in range(key.start, 0)]
        return [load(y) for y in found if not _is_absent(y)] if all(map(_is_certain, found)) else x.refuse()
    if type(real) is list and type(key) is int and 0 <= key < len(real):
        return _read(x, key)  # an append leaves it be
    if (
        type(real) not in (list, deque)
        or not _is_recent(key)
        or -key > (getattr(real, "maxlen", None) or -key)
    ):
        x.refuse()
    _keep_up(real, *range(key, 0))
    value, message = _read(x, key), f"{type(real).__name__} index out of range"
    if _is_absent(value):
        raise IndexError(message)
    if type(value) is MaybeBound:
        current().at = here()
        current().check(value_of(negation(value.bound)), Raises(IndexError, message))
        return value.value
    return value


def _keep_up(real: Any, *keys: Any) -> None:
    """Have each append move these on. If one has been traced already, that is too late for this trace."""
    outside = session().outside
    if sum(outside.treat(How.INPUT, real, key) for key in keys) and id(real) in outside.changed:
        raise Restart


def _is_recent(key: Any) -> bool:
    return type(key) is int and -_LONGEST_TAIL <= key < 0


def _is_absent(x: Any) -> bool:
    return x is MISSING or (type(x) is MaybeBound and x.bound is False)


def _is_certain(x: Any) -> bool:
    return type(x) is not MaybeBound or x.bound is False


def set_item(x: Shared, key: Any, value: Any) -> None:
    if not isinstance(x.real, dict):
        x.refuse()
    if stand_ins(key, []) and not session().outside.treats(How.KEYED, x.real):
        return _scramble(x, "__setitem__", keyed(key), value)
    assign(x.real, _key(x, key), value)


def delete_item(x: Shared, key: Any) -> None:
    if not contains(x, key):
        raise KeyError(key)
    assign(x.real, _key(x, key), MISSING)


def _append(x: Shared, value: Any) -> None:
    outside, real = session().outside, x.real
    _repeat(x, "append", value)
    if outside.treats(How.INPUT, real, Part.LENGTH):
        count, most = length(x) + 1, getattr(real, "maxlen", None)
        variable(real, Part.LENGTH).value = count if most is None else follow(min, count, most)
    for k in range(-1, -_LONGEST_TAIL - 1, -1):
        if not outside.treats(How.INPUT, real, k):
            break
        held = variable(real, k, lambda old: MaybeBound(ABSENT, False) if old is MISSING else old)
        held.value, value = value, held.value


def call(x: Shared, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A method of a shared container."""
    real, count = x.real, len(args) if not kwargs else -1
    if isinstance(real, dict):
        if name in ("get", "setdefault", "pop") and count in (1, 2):
            if (value := _read(x, key := _key(x, args[0]))) is MISSING:
                if name == "pop" and count == 1:
                    raise KeyError(key)
                value = args[1] if count == 2 else None
                set_item(x, key, value) if name == "setdefault" else None
            elif name == "pop":
                assign(real, key, MISSING)
            return load(value)
        if name == "update" and type(real) is not Counter and len(args) < 2:
            for key, value in (follow(dict, *args) | kwargs).items():
                set_item(x, key, value)
            return None
    if name in ("append", "extend") and count == 1:
        items = [args[0]] if name == "append" else follow(list, args[0])
        if rows.has_markers(items) or len(items) > _LONGEST_TAIL:
            return _scramble(x, "extend", items)
        for value in items:
            _append(x, value)
        return None
    if name in _UNSEEN and count == (name != "clear"):
        return _scramble(x, name, *([follow(list, *args)] if name == "extendleft" else args))
    if special := {"__getitem__": item, "__setitem__": set_item, "__contains__": contains}.get(name):
        return load(special(x, *args))  # type: ignore[operator]
    x.refuse()

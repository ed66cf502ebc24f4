"""Reading, setting and deleting attributes, step by step as Python does, with a guard for each look-up."""

from __future__ import annotations

import contextlib
from enum import Enum
from functools import cached_property, partial
from types import DynamicClassAttribute, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from ....base.forms import Missing, Static
from ....base.guards import is_item_of, look_up
from ...core import trees
from ...core.decisions import How
from ...core.ports import Twin, refuse_member, require_settable
from ...core.traced import StandIn, Traced, TracedArray
from ...policy.code import is_users, is_users_class, is_users_module
from ...policy.objects import ATOMS, class_member, is_record, is_sealed
from ..control.branches import choose
from ..control.raising import swallowing
from ..state.access import settled, special
from ..state.exposure import Exposure, guard_in_module
from ..state.generators import is_generator
from ..state.inputs import is_value
from ..state.markers import Marker, MaybeBound
from ..state.merging import note_listed
from ..state.outside import attributes, own_dict
from ..state.session import follow, session
from ..syntax.source import WRAPPER
from ..writes.containers import changing
from ..writes.places import assign, fetch, require_lasting, varies
from .operators import truth
from .ported import generator_attribute, require_plain
from .storing import made, note_read
from .watching import run

_MISSING = Missing.MISSING
_SLOTS = (type(int.__add__), type(str.join))  # the classes of methods that are written in C
_METHODS = (FunctionType, classmethod, staticmethod, type(vars(dict)["fromkeys"]), *_SLOTS)


def get_attribute(x: Any, name: str, default: Any = _MISSING) -> Any:
    """The default is for an attribute that is set on only some paths. For any other, this raises."""
    x = settled(x)
    if isinstance(x, Traced):  # ours has more than the plain value has, and its operators accept more
        member = class_member(x.__class__, name)
        if member is _MISSING:
            raise AttributeError(f"'{x.__class__.__name__}' object has no attribute '{name}'")
        if name.startswith("__") and isinstance(member, _SLOTS):
            return partial(follow, member, x)
    if isinstance(x, StandIn) or type(x) in ATOMS:
        return getattr(x, name)
    if type(x) is ModuleType:
        if varies(vars(x), name) and (value := fetch(vars(x), name)) is not _MISSING:
            return value
        guard_in_module(x, name)
        if name not in vars(x) and is_users(vars(x).get("__getattr__")):
            guard_in_module(x, "__getattr__")
            return follow(x.__getattr__, name)
        return getattr(x, name)
    if type(x) is super:
        return _through_super(x, name)
    if isinstance(x, Enum):  # however it was come by
        session().outside.reach(x)
    getter = special(x, "__getattribute__")
    if not is_users(class_member(type(x), "__getattr__")):
        return follow(getter, x, name) if getter else ordinary_attribute(x, name, default)
    with contextlib.suppress(AttributeError), swallowing(AttributeError):
        return follow(getter, x, name) if getter else ordinary_attribute(x, name)
    return follow(special(x, "__getattr__"), x, name)


def _through_super(proxy: Any, name: str) -> Any:
    x, cls = proxy.__self__, proxy.__self_class__
    member = _member(cls, name, after=proxy.__thisclass__)
    if member is _MISSING:
        return getattr(proxy, name)
    return _described(member, None if x is cls else x, cls, name)


def ordinary_attribute(x: Any, name: str, default: Any = _MISSING) -> Any:
    """`object.__getattribute__`, or `type`'s."""
    outside, cls, own = session().outside, type(x), own_dict(x)
    overrides = hasattr(type(inherited := class_member(cls, name)), "__set__")
    if isinstance(x, type) and not overrides and (member := _member(x, name)) is not _MISSING:
        return _described(member, None, x, name)
    if (place := _place(x, name)) and varies(*place):
        _hold(x, name)
        if (value := fetch(*place)) is not _MISSING:
            return value
        if (member := _member(cls, name)) is _MISSING or overrides:
            special(x, "__getattr__")  # which guards its absence
            raise AttributeError(f"'{cls.__name__}' object has no attribute '{name}'", name=name, obj=x)
        return _described(member, x, cls, name)
    if name == "__dict__" and own is not None and not isinstance(x, type):
        note_listed(x)
        for value in own.values():
            if isinstance(value, Marker):  # some paths may not have set it
                value.refuse()
        if inherited is _MISSING:  # as for a `threading.local`
            outside.reach(own if x in outside else None)
            return own
    if own is not None and name in own and not overrides:
        if type(own[name]) is MaybeBound and (inherited is not _MISSING or default is not _MISSING):
            return _if_set(x, own, name, default)
        if x in outside:
            outside.bind(*((own, name, True) if _is_intercepted(x) else (x, name, False)))
        note_read(x, own[name])
        return own[name]
    member = _member(cls, name)
    if type(member) is cached_property and x in outside and not (outside.changed or outside.patched):
        return outside.bind(x, name, False)  # which fills the cache, with plain values
    if (
        type(member) is cached_property and x in outside and is_users(member.func)
    ):  # it may read what was written
        return _described(member, x, cls, name)
    if x in outside and is_users_class(cls) and not isinstance(x, type):
        outside.bind(x, "__class__", False)
        if own is not None and not overrides:  # nothing hides the class's member
            by_item = member is not _MISSING or _is_intercepted(x)
            outside.bind(own if by_item else x, name, by_item)
    if member is not _MISSING:
        return _described(member, x, cls, name)
    if issubclass(cls, Twin) and not special(x, "__getattr__"):  # the library's object may have it
        refuse_member(x, name)
    if class_member(cls, "__getattr__") is _MISSING or special(x, "__getattr__"):
        if x in outside and own is not None and not isinstance(x, type):
            outside.bind(own, name, True)
        if is_record(x) or special(x, "__getattr__"):
            raise AttributeError(f"'{cls.__name__}' object has no attribute '{name}'", name=name, obj=x)
    return made(run(getattr, (x, name), {}), x)


def _place(x: Any, name: str) -> tuple[Any, str] | None:
    """Where a record from outside keeps an attribute, if no descriptor but a slot's has a say."""
    if (
        x not in session().outside
        or not (is_record(x) or type(x) is FunctionType)
        or name[:2] == "__" == name[-2:]
    ):
        return None
    member = class_member(type(x), name)
    if hasattr(type(member), "__set__"):
        return (x, name) if type(member) is MemberDescriptorType and not is_item_of(x) else None
    return None if (own := own_dict(x)) is None else (own, name)


def _has_foreign_setter(cls: type) -> bool:
    """Whether a library's Python, or a dict's code, would do the assignment."""
    setter = class_member(cls, "__setattr__")
    return type(setter) is not _SLOTS[0] or setter.__name__ != "__setattr__"


def _hold(x: Any, name: str) -> None:
    """Guard that an attribute stays in its place."""
    outside = session().outside
    outside.bind(x, "__class__", False)
    if not hasattr(type(class_member(type(x), name)), "__set__"):
        outside.bind(x, "__dict__", False)
        for base in filter(is_users_class, type(x).__mro__):
            if outside.is_live(own_dict(base), name):  # either way, it may gain a property of that name
                fetch(own_dict(base), name)
            else:
                outside.bind(own_dict(base), name, True)


def _member(cls: type, name: str, after: type | None = None) -> Any:
    """What a class defines or inherits, as the function sees it."""
    for base in cls.__mro__[cls.__mro__.index(after) + 1 if after else 0 :]:
        if is_users_class(base) and WRAPPER not in base.__qualname__:
            if (value := fetch(own_dict(base), name)) is not _MISSING:
                return value
            session().outside.bind(base, "__mro__", False)
        elif name in vars(base):
            return vars(base)[name]
    return _MISSING


def _set_outside(x: Any, name: str, value: Any, store: Any) -> bool:
    """Assign to an attribute of an object from outside, or with MISSING delete it. False if x is not one."""
    outside, place = session().outside, _place(x, name)
    is_class = isinstance(x, type) and is_users_class(x) and WRAPPER not in x.__qualname__
    is_namespace = is_class or (type(x) is ModuleType and is_users_module(x))
    if is_namespace and name[:2] != "__":
        place = own_dict(x), name
    elif place is None or (store in (setattr, delattr) and _has_foreign_setter(type(x))):
        return False
    else:
        _hold(x, name)
    if value is _MISSING and fetch(*place) is _MISSING:
        raise AttributeError(f"'{type(x).__name__}' object has no attribute '{name}'")
    if assign(place[0], name, value, partial(store, x, name)):
        require_lasting(x)
        if trees.is_node(type(x)) and not is_value(x):  # no copy could stand for it
            outside.treat(How.PASSED, x)
    return True


def _is_intercepted(x: Any) -> bool:
    """Whether a guard that used `getattr` could run the user's code."""
    return any(is_users(class_member(type(x), name)) for name in ("__getattribute__", "__getattr__"))


def _described(member: Any, x: Any, cls: type, name: str) -> Any:
    """What a class's member gives for an instance, or with None for the class itself."""
    outside = session().outside
    if getter := special(member, "__get__"):
        return follow(getter, member, x, cls)
    if not hasattr(type(member), "__get__"):
        return member
    if is_generator(x) and not isinstance(member, _METHODS):
        return generator_attribute(x, member)
    if isinstance(member, _METHODS):
        return member.__get__(x, cls)
    if x is not None and isinstance(member, property | DynamicClassAttribute) and member.fget:
        is_a_field = isinstance(x, Enum) and not is_users(member.fget) and name in ("name", "value")
        return outside.bind(x, f"_{name}_", False) if is_a_field else follow(member.fget, x)
    if x is not None and type(member) is cached_property and is_users(member.func):
        if x not in outside and id(x) not in outside.homes:
            return vars(x).setdefault(name, follow(member.func, x))
        set_ordinary(x, name, value := follow(member.func, x), object.__setattr__)
        return value
    if is_sealed(x) or type(x) is np.ndarray:
        return run(getattr, (x, name), {})
    if is_sealed(member):  # such as a `partialmethod`
        Exposure([member], by_name=True)
    if x in outside and type(member) is MemberDescriptorType:  # a slot, which may be empty
        outside.bind(x, name, False)
    value = member.__get__(x, cls)
    if x in outside and Static(value) == Static(look_up(x, name, False)):
        outside.bind(x, name, False)
    elif x in outside and not callable(value):  # it is computed anew each time
        outside.reach(value, loose=True)
        Exposure([x])
    return value


def _if_set(x: Any, own: dict[str, Any], name: str, default: Any) -> Any:
    """An attribute that a loop sets, where there may have been no trip."""
    found = own[name]

    def present() -> Any:
        own[name] = found.value
        return found.value

    def absent() -> Any:
        del own[name]
        return default if class_member(type(x), name) is _MISSING else ordinary_attribute(x, name)

    return choose(truth(found.bound), present, absent, [x])


def set_attribute(x: Any, name: str, value: Any) -> None:
    x = settled(x)
    if issubclass(type(x), Twin) and not special(x, "__getattr__"):  # or it knows all its names itself
        require_settable(x, name)
    if setter := special(x, "__setattr__"):
        follow(setter, x, name, value)
    else:
        set_ordinary(x, name, value, setattr)


def set_ordinary(x: Any, name: str, value: Any, store: Any) -> None:
    member = class_member(type(x), name)
    if hasattr(type(member), "__set__"):
        session().outside.member(type(x), name)
    if setter := special(member, "__set__"):
        follow(setter, member, x, value)
    elif isinstance(member, property) and is_users(member.fset):
        follow(member.fset, x, value)
    elif not (
        _set_outside(x, name, value, store)
        or (isinstance(value, TracedArray) and _holds_already(x, name, value))
    ):
        with changing(x, "__setattr__", name, value):
            require_plain(x, "__setattr__", value)
            run(store, (x, name, value), {}, lends=True) if is_sealed(x) else store(x, name, value)


def _holds_already(x: Any, name: str, value: Any) -> bool:
    """As after `x.name += 1`. Asking one of the call's own objects could run its `__getattr__`."""
    is_own = x not in session().outside and id(x) not in session().given
    return (attributes(x).get(name) if is_own else look_up(x, name, False)) is value


def delete_attribute(x: Any, name: str) -> None:
    member = class_member(type(x), name)
    if method := special(x, "__delattr__"):
        follow(method, x, name)
    elif method := special(member, "__delete__"):
        follow(method, member, x)
    elif isinstance(member, property) and is_users(member.fdel):
        follow(member.fdel, x)
    elif not _set_outside(x, name, _MISSING, delattr):
        with changing(x, "__delattr__", name):
            delattr(x, name)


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
        delete_attribute(_SUBJECT.__get__(self), name)


_SUBJECT = vars(Attributes)["x"]

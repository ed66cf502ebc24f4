"""Taking hold of an object: what is guarded when it is read, and what may be changed."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from ...core.traced import StandIn, Traced, TracedArray, is_plain_array
from ...policy.code import is_users, is_users_class
from ...policy.objects import ATOMS
from . import identity
from .exposure import AS_KEY, AS_TEXT, Exposure
from .markers import Clash, MaybeBound
from .outside import side_effect
from .session import session


def settled(x: Any) -> Any:
    """An ordinary value, or a traced one. An array that the call did not make is from outside."""
    cls = type(x)
    if cls is MaybeBound:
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
    if type(x) not in ATOMS and not isinstance(x, StandIn) and not session().quiet:
        Exposure([x], methods=AS_TEXT)
    return x

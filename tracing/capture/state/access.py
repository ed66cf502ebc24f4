"""Taking hold of an object: what is guarded when it is read, and what may be changed."""

from __future__ import annotations

from collections.abc import Iterable
from types import ModuleType
from typing import Any

from ....base.errors import Location
from ...core.trace import control_refusal
from ...core.traced import StandIn, Traced, TracedArray, is_plain_array
from ...policy.code import is_users, is_users_class
from ...policy.objects import ATOMS
from . import identity
from .exposure import AS_KEY, AS_TEXT, Exposure
from .markers import Clash, MaybeBound
from .outside import side_effect
from .session import session
from .snapshots import contents, differences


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
    _require_as_joined(entry for entry in session().watched if entry[0] is x)  # this change might undo one


def require_unwatched(start: int = 0, loop: Location | None = None) -> None:
    """See Note [Joined objects]. A loop asks for what was joined at its own site, and may be unrolled."""
    _require_as_joined((entry for entry in session().watched[start:] if loop in (None, entry[2])), not loop)


def _require_as_joined(watched: Iterable[tuple[Any, dict[Any, Any], Location]], restart: bool = True) -> None:
    for holder, held, site in watched:
        if differences(holder, held, contents(holder)):
            message = f"a {type(holder).__name__} is changed that may or may not be the one chosen here"
            raise control_refusal(message, "make a new one instead of changing it", site, [site] * restart)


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

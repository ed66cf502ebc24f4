"""Taking hold of an object: what is guarded when it is read, and what may be changed."""

from __future__ import annotations

from collections.abc import Iterable
from types import ModuleType
from typing import Any

import numpy as np

from ....base.errors import Location
from ....base.forms import Part
from ...core import trees
from ...core.decisions import How, Regroup, Restart
from ...core.trace import control_refusal
from ...core.traced import StandIn, Traced, TracedArray, is_plain_array
from ...policy.code import is_users, is_users_class
from ...policy.objects import ATOMS, is_record
from . import identity
from .exposure import AS_KEY, AS_TEXT, Exposure
from .frames import Home, Shelf
from .inputs import COPYABLE, TABLES
from .markers import Clash, MaybeBound, Shared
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
    if cls in COPYABLE and session().outside.treats(How.SHARED, x):
        return stand_in(x)
    if cls in TABLES and id(x) in session().outside.varied:
        return session().outside.take(x, Part.WHOLE)
    return session().outside.array(x) if is_plain_array(x) else x


def stand_in(x: Any) -> Any:
    """What the function sees of an object that is shared. See Note [Shared containers]."""
    outside = session().outside
    if type(x) not in COPYABLE:
        return x
    if id(x) not in outside.stand_ins:
        if outside.treats(How.COPIED, x):
            copy = outside.stand_ins[id(x)] = outside.take(x, Part.WHOLE, stand_in)
            outside.homes[id(copy)] = copy, Home(Shelf(x, is_fixed=True))
            outside.add_root(copy)
        else:
            outside.stand_ins[id(x)] = Shared(x)
    return outside.stand_ins[id(x)]


def to_change(x: Any) -> Any:
    """A container that is about to be changed, or what stands for it from now on."""
    outside = session().outside
    if type(x) in COPYABLE and x in outside and outside.may_write and id(x) not in outside.loose:
        outside.treat(How.SHARED, x)
    return settled(x)


def load(x: Any) -> Any:
    """A value that may be used in any way."""
    if type(x) in ATOMS or type(x) is Traced or type(x) is TracedArray:
        return x
    x, outside = settled(x), session().outside
    if x in outside:
        if outside.holds_varying(x):
            return outside.take(x, Part.WHOLE, stand_in)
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


def require_own(x: Any, hint: str = "", repeats: bool = False) -> None:
    """Before a change to x. Unless an effect `repeats` it, x must be an object that only the call can see."""
    outside = session().outside
    if type(x) is Shared:
        x.refuse()
    is_seen = x in outside or id(x) in session().given or id(x) in outside.originals or id(x) in outside.homes
    if (is_seen and not repeats) or isinstance(x, ModuleType | type):
        _share(x)
        raise side_effect(f"a {type(x).__name__}", hint=hint)
    _require_as_joined(entry for entry in session().watched if entry[0] is x)  # this change might undo one


def _share(x: Any) -> None:
    """Start over with the caller's own object, of which x may be a copy, if that has not been tried."""
    state, outside = session(), session().outside
    is_inner = id(x) in outside.originals and id(x) not in outside.tables
    while id(x) in outside.originals and id(x) not in state.differentiated:
        is_argument, x = id(x) in state.arguments, outside.originals[id(x)][1]
        if is_argument and outside.may_write and (type(x) in COPYABLE or is_record(x)):
            raise Regroup(x)
    is_tree = type(x) in COPYABLE or (is_record(x) and trees.is_node(type(x)))
    is_lasting = outside.may_write and x in outside and id(x) not in outside.loose
    is_given = outside.may_write and any(x is table.real for table in outside.tables.values())
    is_table = type(x) in TABLES and (is_lasting or is_given)
    if is_table and outside.treat(How.PATCHED, x) | (is_inner and outside.treat(How.PASSED, x)):
        raise Restart
    if is_tree and is_lasting and (outside.treat(How.SHARED, x) or outside.treat(How.PASSED, x)):
        raise Restart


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
    if type(x) is TracedArray and x.is_constant and not session().quiet:
        session().outside.asked[np.get_printoptions] = lambda: str(np.get_printoptions())
    return x

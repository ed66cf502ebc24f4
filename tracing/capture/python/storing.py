"""Traced values that are stored in a library's object.

Note [Storing in a library's object]
`K = lil_array((n, n))` has no traced argument, so the library makes a plain object. A later `K[i, j] = x`
needs its twin, under every name that it has by then. So the trace starts over, and makes the twin at once.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NoReturn

from ....base.errors import ErrorCode
from ...core.decisions import MakeTwin
from ...core.ports import twin_class
from ...core.trace import here, refusal
from ...core.traced import is_plain_array, substitute
from ..state.access import require_own
from ..state.loans import memory_in
from ..state.session import follow, session


def is_making_twins() -> bool:
    return bool(session().decisions) and MakeTwin(here()) in session().decisions


def made(x: Any, sources: Any) -> Any:
    """What a library has just made of the sources; or its twin, if a traced value will be stored in it."""
    state, cls = session(), twin_class(x)
    if not (cls and cls._changing) or id(x) in state.origins or x in state.outside:
        return x
    if is_making_twins():
        return follow(getattr(cls, "_instead_of", cls.of), x)
    state.origins[id(x)] = x, here(), sources
    return x


def _shares_memory(x: Any, source: Any) -> bool:
    return not memory_in(x).isdisjoint(memory_in(source))


def _decisions(x: Any) -> list[MakeTwin | None]:
    """For x and for the objects whose memory it shares. None stands for one that the call did not make."""
    if id(x) not in session().origins:
        return [None]
    _, site, sources = session().origins[id(x)]
    found: list[MakeTwin | None] = [MakeTwin(site)]

    def visit(source: Any) -> Any:
        if twin_class(source) and getattr(twin_class(x), "_shares_memory", _shares_memory)(x, source):
            found.extend(_decisions(source))
        return source

    substitute(sources, visit)
    return found


def _retry_as_twin(x: Any) -> None:
    if all(decisions := _decisions(x)):
        session().retry_with(*filter(None, decisions))


def refuse_to_store(x: Any) -> NoReturn:
    """Unless starting over helps."""
    require_own(x, getattr(twin_class(x), "_advice", ""))
    _retry_as_twin(x)
    message = f"a traced value cannot be stored in this plain {type(x).__name__}"
    raise refusal(ErrorCode.SIDE_EFFECT, message, "store it in a .copy()")


def note_read(x: Any, part: Any) -> None:
    """An attribute may be an array that is then written to, as in `matrix.data *= scale`."""
    state = session()
    if id(x) in state.origins and is_plain_array(part):
        state.before_write[state.outside.array(part).cell] = partial(_retry_as_twin, x)

"""What a variable or a list holds after control flow that left it no ordinary value.

A marker costs nothing until it is used: the hooks then resolve it, or refuse at that line.
"""

from __future__ import annotations

import sys
from typing import Any, NoReturn

from ....base.errors import ErrorCode, Location
from ....base.forms import Static
from ...core.decisions import Decision, How, Restart, Treat
from ...core.operands import value_of
from ...core.trace import Raises, current, here, place_of, refusal
from ...core.traced import StandIn
from .session import PLACEHOLDER


class Marker(StandIn):
    """Stands where there is no ordinary value. Any use but through the hooks is refused."""

    def refuse(self, at: Location | None = None) -> NoReturn:
        raise NotImplementedError

    def intercept(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.refuse()

    __bool__ = __len__ = __iter__ = __index__ = __float__ = __array__ = __call__ = intercept
    __eq__ = __ne__ = __hash__ = intercept

    def __getattr__(self, name: str) -> Any:
        is_probe = name.startswith("_") and not place_of(sys._getframe(1), None)  # by us, or by a library
        return super().__getattr__(name) if is_probe else self.refuse()

    def __repr__(self) -> str:
        return f"{PLACEHOLDER}value>"


class Clash(Marker):
    """What a variable holds after paths that gave it values of different types."""

    def __init__(self, reason: str, *remedies: Decision, code: ErrorCode = ErrorCode.CONTROL_FLOW) -> None:
        self.reason, self.remedies, self.code = reason, frozenset(remedies), code

    def refuse(self, at: Location | None = None) -> NoReturn:
        current().retry_with(*self.remedies)
        hint = (
            "give it one type and shape on every path, allocating arrays in full beforehand; or use gf.Tape"
        )
        if self.code is ErrorCode.NOT_SPECIALIZABLE:
            hint = "call each function inside its own branch"
        raise refusal(self.code, self.reason, hint, at)


class Shared(Marker):
    """Stands for a container of the caller's. See Note [Shared containers]."""

    def __init__(self, real: Any) -> None:
        self.real = real

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override,unused-ignore]
        return type(self.real)

    def __getattr__(self, name: str) -> Any:
        is_method = not name.startswith("_") and callable(getattr(type(self.real), name, None))
        return getattr(self.real, name) if is_method else super().__getattr__(name)

    def refuse(self, at: Location | None = None) -> NoReturn:
        current().retry_with(Treat(here(), How.COPIED, Static(self.real)))
        raise Restart


ABSENT: Any = type("Absent", (), {"__module__": __name__})()  # a value that no one will look at


class MaybeBound(Marker):
    """A variable that has a value only where `bound` holds."""

    def __init__(self, value: Any, bound: Any) -> None:
        self.value, self.bound = value, bound

    def resolve(self) -> Any:
        trace = current()
        trace.at = here()
        error = Raises(UnboundLocalError, "a variable is used on a path that has not given it a value")
        trace.check(trace.apply("invert", value_of(self.bound)), error)
        return self.value

    def refuse(self, at: Location | None = None) -> NoReturn:
        Clash("a value is used that only some paths assign").refuse()


UNBOUND = MaybeBound(ABSENT, False)

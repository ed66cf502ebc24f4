"""What one trace of a function leaves to the next.

Tracing first tries to keep every loop and branch in the program. Where a later step cannot do with that, it
makes a decision and starts over. Decisions only accumulate, so the restarts come to an end.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from ...base.errors import ErrorCode, Location, TransformError


@dataclass(frozen=True)
class Decision:
    site: Location
    what: ClassVar[str]

    def __str__(self) -> str:
        return f"{self.what} at {self.site}"


class Unroll(Decision):
    """Trace a loop trip by trip, or of a branch only the arm that is taken, if that is known."""

    what = "unroll the loop, or decide the branch,"


class FixCount(Decision):
    what = "specialise on how many items are appended by the loop"


class Generalise(Decision):
    """See Note [Expected lengths]."""

    what = "allow for a slice that is cut short, or a run-time length of 1 that is stretched,"


class Misjudged(TransformError):
    """Raised by a running program. The call makes the decision, and starts over."""

    decision: Generalise

    @staticmethod
    def of(site: Location) -> Misjudged:
        message, hint = "a length is not what tracing expected", "call the function itself"
        error = Exception.__new__(Misjudged)
        TransformError.__init__(error, ErrorCode.DYNAMIC_SHAPE, message, site, hint)
        error.decision = Generalise(site)
        return error


class Restart(BaseException):
    """Start the trace again, as there is a new decision. User code must not catch it."""

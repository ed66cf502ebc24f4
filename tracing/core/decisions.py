"""What one trace of a function leaves to the next.

Tracing first tries to keep every loop and branch in the program. Where a later step cannot do with that, it
makes a decision and starts over. Decisions only accumulate, so the restarts come to an end.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, ClassVar

from ...base.errors import NOWHERE, Location
from ...base.forms import Static


@dataclass(frozen=True)
class Decision:
    site: Location
    what: ClassVar[str]

    def __str__(self) -> str:
        return f"{self.what} at {self.site}"


@dataclass(frozen=True)
class Unroll(Decision):
    """Trace a loop trip by trip, or of a branch only the arm that is taken, if that is known."""

    what = "unroll the loop, or decide the branch,"
    why: str = field(default="a later step needs to know which trip it is", compare=False)


class Keep(Decision):
    """A short loop is kept only once a trip has proved large. In a nest, those first trips add up."""

    what = "keep from its first trip the loop"


class Stack(Decision):
    """A trip does so much, as a network's layer does, that it repays copying the items into one array."""

    what = "compile once, for all its items, the body of the loop"


class FixCount(Decision):
    what = "specialise on how many items are appended by the loop"


class Generalise(Decision):
    """See Note [Expected lengths]."""

    what = "allow for a slice that is cut short, a length of 1 that is stretched, or a loop too long to save,"


class MakeTwin(Decision):
    """See Note [Storing in a library's object]."""

    what = "make room for traced values in the object that is made"


class UsePort(Decision):
    """The library's own function would read outside state as it was on entry. See Note [Writes]."""

    what = "follow what is handed to the library"


class DrawLate(Decision):
    """See Note [Generators]."""

    what = "draw at run time from the generator that is made"


class How(Enum):
    """See Notes [Inputs], [Writes] and [Shared containers]."""

    INPUT = auto()  # the place is read anew in each call
    PINNED = auto()  # and yet its numbers and arrays are constants
    WRITTEN = auto()  # the function assigns to the place
    PATCHED = auto()  # it writes into the array
    SHARED = auto()  # the container or dataclass is no node of a tree, but an object of the caller's
    COPIED = auto()  # and is read whole
    KEYED = auto()  # and the keys that are written are specialised on
    PASSED = auto()  # and goes as it is to an inner transform


@dataclass(frozen=True)
class Treat(Decision):
    site: Location = field(compare=False)
    how: How
    owner: Static
    key: Any = None

    what = "follow the outside state that changes"


class LeaveToLibrary(Decision):
    what = "specialise on the arguments of the function that cannot be followed"


@dataclass(frozen=True)
class Specialise(Decision):
    """Use the value that a leaf of the arguments has in this call. See Note [Last resort]."""

    leaf: int
    why: str
    what = "specialise on an argument"


EXPECT_NOTHING = Generalise(NOWHERE)  # for a program that cannot start over


class Restart(BaseException):
    """Start the trace again, as there is a new decision. User code must not catch it."""


class Regroup(BaseException):
    """The function changes this container among its arguments, which must therefore not be taken apart."""

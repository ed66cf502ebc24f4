"""What following the user's Python has to remember during one trace."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from ...ir.errors import Location
from ..trace import current
from .loans import Loans
from .outside import Outside
from .text import Texts


class Copy(NamedTuple):
    """An array or a container that a transformed function got in place of its caller's."""

    value: Any
    parent: Any  # the container that it came in, if any
    function: Any


class Session:
    def __init__(self) -> None:
        self.outside = Outside()
        self.loans = Loans(self.outside)
        self.given: dict[int, Any] = {}  # the containers among the arguments, which are only copies
        self.copies: dict[int, Copy] = {}  # those, and the arrays
        self.watched: list[tuple[Any, dict[Any, Any], Location]] = []  # see Note [Joined objects]
        self.doubtful: dict[int, tuple[Any, Location]] = {}  # see Note [Identity]
        self.last_checks: list[Callable[[], None]] = []  # to run when the trace ends
        self.forks: Counter[Location] = Counter()  # the traced branches that are open
        self.attempts = 0  # the open loops that will be unrolled if tracing their bodies fails
        self.has_rows = False  # whether any list holds a marker in place of its items
        self.returned_at: Location | None = None
        self.raised: BaseException | None = None  # by the latest `raise` statement
        self.classes_seen: set[tuple[Location, Any]] = set()  # see Note [The first trip]
        self.texts = Texts()
        self.python_lines: set[Location] = set()  # those that computed as Python does, and not as NumPy


def session() -> Session:
    found: Session = current().capture
    return found

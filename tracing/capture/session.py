"""What following the user's Python has to remember during one trace."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ...ir.errors import Location
from ...ir.forms import Kind
from ..operands import static
from ..trace import current
from ..traced import Traced
from .outside import Outside

PLACEHOLDER = "<traced "


class Session:
    def __init__(self) -> None:
        self.outside = Outside()
        self.given: dict[int, Any] = {}  # the containers among the arguments, which are only copies
        self.watched: list[tuple[Any, dict[Any, Any], Location]] = []  # see Note [Joined objects]
        self.forks: Counter[Location] = Counter()  # the traced branches that are open
        self.has_rows = False  # whether any list holds a marker in place of its items
        self.returned_at: Location | None = None
        self.raised: BaseException | None = None  # by the latest `raise` statement
        self.quiet = False  # whether text is being made only to be shown
        self.described: dict[str, tuple[Traced, str]] = {}

    def describe(self, x: Traced, spec: str) -> str:
        """The text of a traced value: a placeholder, which an error message fills in at run time."""
        if x.kind is Kind.PYTHON and x.dtype.kind != "f" and not self.quiet:  # it may become a key
            low, high = current().bounds_of(x.read())
            known = static(x, "a string") if high - low < 2**62 else x.known()
            if known is not None:
                return format(known, spec)
        text = f"{PLACEHOLDER}{x.ir_type} #{len(self.described)}>"
        self.described[text] = x, spec
        return text


def session() -> Session:
    found: Session = current().capture
    return found

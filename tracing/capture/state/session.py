"""The trace, with all that following the user's Python has to remember."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, cast

from ....base.errors import Location
from ....base.forms import Kind
from ....base.types import Array
from ...core.decisions import Decision
from ...core.operands import static
from ...core.trace import Trace, current, thread
from ...core.traced import Traced, wish_for, wrap
from .ledger import Ledger
from .loans import Loans
from .recursion import Recursion

PLACEHOLDER = "<traced "


class Hooks(Protocol):
    """The module that rewritten code calls. It imports all that needs it, so it is handed down."""

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any: ...
    def choose(self, flag: Any, then: Any, otherwise: Any, roots: Any) -> Any: ...
    def write_out(self, x: Any) -> None: ...
    def iterate(self, x: Any) -> Any: ...
    def truth(self, x: Any) -> Any: ...
    def batched(self, body: Any, cells: Any, count: Any) -> tuple[Any, list[Any]]: ...
    def flush(self, cell: Any) -> None: ...
    def patch(self, cell: Any, value: Any) -> None: ...


class Copy(NamedTuple):
    """An array or a container that a transformed function got in place of its caller's."""

    value: Any
    parent: Any  # the container that it came in, if any
    function: Any


class Session(Trace):
    def __init__(self, decisions: set[Decision], hooks: Hooks) -> None:
        super().__init__(decisions)
        self.hooks = hooks
        self.outside = Ledger(decisions)
        self.loans = Loans(self.outside)
        self.given: dict[int, Any] = {}  # the containers among the arguments, which are only copies
        self.arguments: set[int] = set()  # the ids of those that the outermost call was given
        self.differentiated: set[int] = set()  # of those that hold a parameter of an inner transform
        self.parameters: dict[
            Any, Any
        ] = {}  # the parameter for the cell of each argument of the outermost call
        self.copies: dict[int, Copy] = {}  # those, and the arrays
        self.table_copies: list[tuple[Any, Any]] = []  # each table that an inner call copies, and its scope
        self.watched: list[tuple[Any, dict[Any, Any], Location]] = []  # see Note [Joined objects]
        self.doubtful: dict[int, tuple[Any, Location]] = {}  # see Note [Identity]
        self.mixed: dict[int, Any] = {}  # numbers that branches have converted: see `merging`
        self.reordered: dict[type, Location] = {}  # the classes whose attributes a join has put in one order
        self.listed: set[type] = set()  # those for which that would show
        self.origins: dict[int, tuple[Any, Location, Any]] = {}  # see Note [Storing in a library's object]
        self.generators: dict[int, Any] = {}  # the random ones of this call: see Note [Generators]
        self.draws = 0  # how often any was used
        self.last_checks: list[Callable[[], None]] = []  # to run when the trace ends
        self.forks: Counter[Location] = Counter()  # the traced branches that are open
        self.attempts = 0  # the open loops that will be unrolled if tracing their bodies fails
        self.large: list[Location] = []  # the short loops whose first trip was worth no more copies
        self.repaid: dict[Location, float] = {}  # the bytes that a loop's trip could copy at little cost
        self.exposing: set[Location] = set()  # the loops that read all of their items, unless unrolled
        self.recursions = defaultdict[int, Recursion](Recursion)  # by the id of the code
        self.is_spoilt = False  # whether a region has made a change that could not be undone
        self.has_rows = False  # whether any list holds a marker in place of its items
        self.returned_at: Location | None = None
        self.raised: BaseException | None = None  # by the latest `raise` statement
        self.classes_seen: set[tuple[Location, Any]] = set()  # see Note [The first trip]
        self.quiet = False  # whether text is being made only to be shown
        self.described: dict[str, tuple[Any, Any]] = {}  # each placeholder's value, and format or texts
        self.python_lines: set[Location] = set()  # those that computed as Python does, and not as NumPy

    def describe(self, x: Traced, spec: str) -> str:
        if (
            x.kind is Kind.PYTHON and not x.ir_type.is_inexact and not self.quiet and self.answers is None
        ):  # it may be a key
            low, high = self.bounds_of(x.read())
            known = static(x, "a string") if high - low < 2**62 else x.known()
            if known is not None:
                return spelled(known, spec)
        wish_for([] if self.quiet else x)
        text = f"{PLACEHOLDER}{x.ir_type} #{len(self.described)}>"
        self.described[text] = wrap(x.read(), x.kind) if x.ndim else x, spec  # an array may change later
        return text

    def either(self, flag: Any, then: Callable[[], Any], otherwise: Callable[[], Any], roots: Any) -> Any:
        return self.hooks.choose(flag, then, otherwise, roots)

    def note_write(self, cell: Any, value: Any) -> None:
        self.hooks.patch(cell, value)

    def note_lent(self, pairs: Sequence[tuple[Any, Array]], holders: Any) -> None:
        self.loans.note(pairs, holders)


def spelled(x: Any, spec: str | Sequence[str]) -> str:
    """The text for a placeholder, now that its value is known."""
    if not isinstance(spec, str):
        return str(spec[x])
    return repr(x) if spec == "!r" else str(spec[1:] % x) if spec.startswith("!%") else format(x, spec)


session = cast(Callable[[], Session], current)


def follow(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`hooks.call`, for the modules below it. A library may keep this, and call it after the trace."""
    return session().hooks.call(function, *args, **kwargs) if thread.trace else function(*args, **kwargs)

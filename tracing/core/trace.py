"""The trace: the one builder that a thread's traced values append to.

Inner functions, branches and loop bodies are scopes of the same trace. They read outer values freely, and
a value can be used for as long as the scope it was made in is open.
"""

from __future__ import annotations

import math
import sys
import threading
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from ...base.detours import Detour, detours
from ...base.errors import NOWHERE, ErrorCode, InLibrary, InvalidIR, Location, Misjudged, TransformError
from ...base.types import GROWING, Array, DType
from ...ir.builder import Builder
from ...ir.intervals import Interval, interval_of
from ...ir.ops import Callback, Check, Read, Write
from ...ir.program import Block, Const, Op, Stmt, Value, Var, lengths_of, number_in
from ...ir.renaming import Renaming
from ..policy.code import HOSTS, Code, code_in
from .decisions import Decision, Restart, Unroll

MAX_TRACED = 250_000  # statements made by running Python, which is slow; so many take minutes to compile
MAX_STATEMENTS = 1_000_000  # those made by passes included
_LARGEST_FOLDED = 1 << 14  # a larger constant is cheaper to compute at run time than to store


@dataclass(frozen=True)
class Raises:
    """The error of a Check: an exception class, and a message that is formatted with the details."""

    cls: Callable[[str], BaseException]
    message: str

    def __call__(self, *details: Any) -> BaseException:
        return self.cls(self.message.format(*details))


@dataclass(frozen=True)
class Unhandled:
    """The error of a Check inside code that might have swallowed it, and that has long since returned."""

    error: Callable[..., BaseException]
    handlers: tuple[tuple[Any, Location], ...]

    def __call__(self, *details: Any) -> BaseException:
        error = self.error(*details)
        for classes, at in self.handlers:
            if isinstance(error, classes) and not isinstance(error, TransformError | Misjudged):
                message = f"this line might handle {error!r}, which was not known while tracing"
                return TransformError(ErrorCode.CONTROL_FLOW, message, at, "test for the condition with `if`")
        return error


class Wish(NamedTuple):
    """Values that tracing would have liked to know. See Note [Last resort]."""

    values: Sequence[Value]
    site: Location
    is_direct: bool  # they were asked for; otherwise they only went into something that failed


@dataclass(eq=False)
class Scope:
    """The statements of one block in the making."""

    stmts: list[Stmt] = field(default_factory=list)
    open: bool = False
    site: Location | None = None  # of the branch or loop that it is a region of
    overwritten: dict[Any, Any] = field(default_factory=dict)  # older cells: what they held on entry
    depth: int = 0  # how many kept loops it lies in


class Trace(Builder):
    """A builder that folds constants and remembers where each variable came from."""

    def __init__(self, decisions: set[Decision]) -> None:
        super().__init__(here())
        self.root = self.scope = Scope(self.stmts, open=True)
        self.definitions: dict[Value, Stmt] = {}
        self.inlined = 0  # how many of those definitions are copies from other blocks
        self.bounds: dict[Value, Interval] = {}  # where known for an integer
        self.fixed: set[Value] = set()  # see Note [Fixed values]
        self.roots: set[Value] = set()  # powers of Python floats that Python may make complex
        self.lengths: dict[Value, Scope] = {}  # the variables that types name, and where each can be used
        self.masks: dict[Value, Any] = {}  # what some of those count: see `unselected`
        self.tokens: dict[Hashable, int] = {}  # see `known.token`
        self.made: dict[Hashable, Any] = {}  # see `known.once`
        self.unknowable: set[Value] = set()  # some of the values that depend on the contents of arrays
        self.hopeless: set[Value] = set()  # those among them that no unrolling would make known
        self.remedies: dict[Value, Decision] = {}  # what may make a value known
        self.before_write: dict[Any, Callable[[], None]] = {}  # what may make an outside cell writable
        self.records: dict[Any, Any] = {}  # what a library's twins know of a cell
        self.answers: dict[int, bool] | None = None  # see Note [Cases]
        self.loops: dict[Value, tuple[Location, Value]] = {}  # the site and count of the open ones, by index
        self.conditions: list[tuple[Value, bool]] = []  # of the open branches, and which arm each is in
        self.params: Sequence[Var] = ()  # one for each leaf of the arguments
        self.numbers: dict[Value, Any] = {}  # the scalars that may be pinned, as in this call
        self.needed: set[Value] = set()  # the floats among them that the trace cannot do without
        self.pinned: dict[Value, Location] = {}  # those whose value the trace has used, and where first
        self.wishes: list[Wish] = []
        self.examples: dict[Value, tuple[Any, int | None]] = {}  # what parameters stand for: see `trials`
        self.failure: TransformError | None = None  # kept, since user code may swallow it
        self.unwinding: tuple[Location, BaseException] | None = None  # see Note [Errors that leave a region]
        self.handlers: list[tuple[Any, Location]] = []  # the errors that code around this point may swallow
        self.misuse: Exception | None = None  # the last error that a library function raised as NumPy would
        self.decisions = decisions  # these outlive a restart
        self.rolled: set[Location] = set()  # the fixed-count loops that were kept as loops
        self.unrolled: dict[
            Location, tuple[int, str]
        ] = {}  # the long loops that were not: their trips, and why
        self.ragged: set[Location] = set()  # those short enough to unroll that made run-time lengths
        self.c_order_from = math.inf  # the lowest rank of argument that a write takes to be C-contiguous
        self.calls_back = False  # so that the program cannot start over: see Note [Expected lengths]
        self.repeating = 0  # the open functions that may not have effects: see Note [Effects]
        self.caller: Location | None = None  # the user's line, while an installed package is followed

    def emit(self, op: Op, *operands: Value, regions: Sequence[Block] = ()) -> tuple[Value, ...]:
        if self.handlers and type(op) is Check:
            op = Check(Unhandled(op.error, tuple(self.handlers)))
        try:
            results = super().emit(op, *operands, regions=regions)
        except InvalidIR:
            if any(x.type.is_complex for x in operands):
                raise _only_real() from None
            raise
        stmt = self.stmts[-1]
        self.calls_back |= isinstance(op, Callback)
        if Var not in map(type, operands) and op.folds and not regions and stmt.is_static:
            constants = [x for x in operands if isinstance(x, Const)]
            is_small = all(not x.type.is_growing and x.type.size <= _LARGEST_FOLDED for x in results)
            if is_small and not _strays(op, constants):
                self.stmts.pop()
                with np.errstate(all="ignore"):
                    folded = op.evaluate(*(x.array for x in constants))
                return tuple(Const(result.type, data) for result, data in zip(results, folded))
        for result in results:
            self.definitions[result] = stmt
        if self.fixed and not regions and self.fixed.issuperset(stmt.reads) and not isinstance(op, Callback):
            self.fixed.update(results)
        if len(self.definitions) > MAX_TRACED:
            self.require_room(0)
        return results

    @property
    def has_dynamic_arguments(self) -> bool:
        return self.root in self.lengths.values()

    def cast(self, x: Value, dtype: DType) -> Value:
        if x.type.is_complex:
            self.require_whole(dtype)
        return super().cast(x, dtype)

    def require_whole(self, dtype: DType) -> None:
        """A function that was written for real numbers must not drop imaginary parts in silence."""
        if dtype.kind not in "bc":
            raise _only_real()

    def is_fixed(self, value: object) -> bool:
        return self.fixed.issuperset(lengths_of([value])) if isinstance(value, Const) else value in self.fixed

    def copy(self, stmt: Stmt, names: Renaming) -> tuple[Value, ...]:
        self.inlined += len(stmt.results)
        results = super().copy(stmt, names)
        if self.roots and not self.roots.isdisjoint(stmt.results):
            self.roots.update(results)
        return results

    def require_room(self, statements: int) -> None:
        """Refuse now, rather than after tracing them, if this many more would be too many."""
        total = len(self.definitions) + statements
        if total - self.inlined > MAX_TRACED:
            message = f"the traced program would have more than {MAX_TRACED:,} operations"
        elif total > MAX_STATEMENTS:
            message = f"with its derivatives the program would have more than {MAX_STATEMENTS:,} operations"
        else:
            return
        hint = "work on whole arrays, or loop over a range or an array so that the loop is not unrolled"
        raise refusal(ErrorCode.LIMIT_EXCEEDED, message, hint)

    def check(self, failed: Value, error: Callable[..., BaseException], *details: Value) -> tuple[Value, ...]:
        """Raise `error(*details)` at run time where `failed` holds. Go on with the details returned."""
        return details if number_in(failed) is False else self.emit(Check(error), failed, *details)

    def bounds_of(self, value: Value) -> Interval:
        return interval_of(value, self.bounds)

    @contextmanager
    def apart(self) -> Iterator[None]:
        """For a function of its own, which must not pick up what was computed around it."""
        outer, self.made, self.answers = (self.made, self.answers), {}, None
        try:
            yield
        finally:
            self.made, self.answers = outer

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[Scope]:
        """Open a scope, or open it again."""
        outer, self.scope, scope.open = self.scope, scope, True
        scope.depth = max(scope.depth, len(self.loops))
        try:
            with self.nested(scope.stmts):
                yield scope
        finally:
            self.scope, scope.open = outer, False

    def wish(self, *values: Value, is_direct: bool = True) -> None:
        self.wishes.append(Wish(values, here(), is_direct))

    def retry_with(self, *decisions: Decision) -> None:
        """Start over, unless these have all been tried."""
        if not self.decisions.issuperset(decisions):
            self.decisions.update(decisions)
            raise Restart

    def retry_without(self, *sites: Location) -> None:
        """Start over without keeping these loops and branches."""
        self.retry_with(*map(Unroll, sites))

    def describe(self, x: Any, spec: str) -> str:
        """The text that stands for a traced value. `capture` supplies this method and those that follow."""
        raise NotImplementedError

    def either(self, flag: Any, then: Callable[[], Any], otherwise: Callable[[], Any], roots: Any) -> Any:
        """`then() if flag else otherwise()`, as a branch."""
        raise NotImplementedError

    def note_write(self, cell: Any, value: Value) -> None:
        """Before a write to an array that the caller may be able to get at."""
        raise NotImplementedError

    def note_lent(self, pairs: Sequence[tuple[Any, Array]], holders: Any) -> None:
        """After a library has had plain arrays for traced ones, which these objects may have kept."""
        raise NotImplementedError


class _Thread(threading.local):
    trace: Trace | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "trace" and self.trace is None and value is not None:
            detours.append(Detour.TRACING)
        elif name == "trace" and self.trace is not None and value is None:
            detours.remove(Detour.TRACING)
        super().__setattr__(name, value)


thread = _Thread()
_our_files: set[str] = set()  # `here` passes dozens of their frames for each op


def current() -> Trace:
    """The builder to append to."""
    if thread.trace is None:
        raise escaped()
    return thread.trace


def code_of_frame(frame: FrameType) -> Code:
    return code_in(str(frame.f_globals.get("__name__")), frame.f_code.co_filename)


def place_of(frame: FrameType, line: int | None) -> Location | None:
    """A line of a frame, if that runs the user's code or a package that is followed as theirs."""
    file = frame.f_code.co_filename
    code = code_of_frame(frame)
    if code in (Code.OURS, Code.BUNDLED) and file == frame.f_globals.get("__file__"):
        _our_files.add(file)
    if code is not Code.USERS and code is not Code.INSTALLED:
        return None
    if code is Code.INSTALLED and str(frame.f_globals.get("__name__")).partition(".")[0] in HOSTS:
        return None
    if file[0] == "<" and frame.f_code.co_qualname.startswith("__create_fn__"):  # `dataclass` wrote it
        return None
    at = Location(file, line or frame.f_code.co_firstlineno)
    caller = thread.trace.caller if code is Code.INSTALLED and thread.trace else None
    return InLibrary.called_from(caller, at) if caller else at


def here() -> Location:
    """The line that the user's code has reached."""
    frame: Any = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_filename not in _our_files and (at := place_of(frame, frame.f_lineno)):
            return at
        frame = frame.f_back
    return NOWHERE


def refusal(code: ErrorCode, message: str, hint: str, at: Location | None = None) -> TransformError:
    """An error to raise at the user's line. It fails the trace even if it is caught."""
    error = TransformError(code, message, at or here(), hint)
    if thread.trace is not None and thread.trace.failure is None:
        thread.trace.failure = error
    return error


def control_refusal(
    message: str, hint: str, at: Location | None = None, without: Collection[Location] = ()
) -> TransformError:
    """Of traced control flow. Unless that has been tried, the trace starts over `without` these sites."""
    if without:
        current().retry_with(*(Unroll(site, message) for site in without))
    return refusal(ErrorCode.CONTROL_FLOW, message, hint, at)


def _strays(op: Op, operands: Sequence[Const]) -> bool:
    """Whether an index leaves its array, as it may after a check that always fails."""
    if not (isinstance(op, Read | Write) and op.window.index_count):
        return False
    positions = op.window.positions([x.array for x in operands[-op.window.index_count :]])
    extents = operands[0].type.shape
    return any(n != GROWING and ((at < 0) | (at >= n)).any() for at, n in zip(positions, extents))


def _only_real() -> TransformError:
    message = "this operation is not supported on complex values"
    return refusal(
        ErrorCode.UNSUPPORTED_OP, message, "apply it to x.real and x.imag, or wrap it in gf.Custom"
    )


def escaped(scope: Scope | None = None) -> TransformError:
    if thread.trace and scope and scope.site:  # it left a region in an object that is not joined
        thread.trace.retry_without(scope.site)
    message = "a traced value is used outside the call, or the thread, that made it"
    hint = "return the value from the transformed function instead of storing it"
    return refusal(ErrorCode.ESCAPED_VALUE, message, hint)

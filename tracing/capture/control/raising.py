"""Exceptions under traced control flow: each becomes a Check, which raises it when its path is taken.

Note [Errors that leave a region]
An error that cannot become a Check yet leaves its branch or loop as a Python exception, and what the region
changed is undone. A handler around the region would then run on every path, and on the wrong state. So the
trace keeps the region's site until the error is deferred or the attempt given up, and a trace that goes on
without either is refused.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import TracebackType
from typing import Any

from ....base.errors import InvalidIR, Location, Misjudged, TransformError
from ....base.forms import Kind
from ....base.types import FLOAT64, Type
from ....ir.effects import effects_in
from ....ir.elementwise import Elementwise
from ....ir.ops import Callback, Check, Effect
from ....ir.program import Block, Stmt, Value, number_in
from ...core.shells import slots_of
from ...core.trace import Scope, control_refusal, current, here, place_of
from ...core.traced import Traced, substitute
from ..state.session import session
from ..state.text import Text, fields_in, filled, quietly

# These come from the values that a path computes with. Any other kind may show that a library was given a
# traced counter, which unrolling would mend.
_OF_THE_PATH = (ArithmeticError, LookupError, NameError, AssertionError)
_IN_PYTHON: dict[type[Exception], str] = {
    ZeroDivisionError: "divide floor_divide remainder power",
    OverflowError: "exp exp2 expm1 power sinh cosh gamma",
    ValueError: "log log2 log10 log1p sqrt power arcsin arccos arccosh arctanh fmod gamma gammaln",
}


def raised(make: Callable[[], Any]) -> Any:
    error = quietly(make)
    session().raised = error = error() if isinstance(error, type) else error
    return error


def can_wait(error: Exception) -> bool:
    """Whether this is what the plain function raises on this path."""
    if (unwinding := current().unwinding) and unwinding[1] is not error:
        return False  # a handler raised it in place of one that only some paths raise
    is_ours = isinstance(error, TransformError) or current().failure is not None
    is_last_resort = not (session().attempts or isinstance(error, RecursionError | MemoryError | InvalidIR))
    is_last_resort &= not session().outside.fall_backs()  # it may come from an input being traced
    return (is_of_the_path(error) or is_last_resort) and not is_ours


def is_of_the_path(error: Exception) -> bool:
    return error is session().raised or error is current().misuse or isinstance(error, _OF_THE_PATH)


def has_written(scope: Scope) -> bool:
    return any(map(is_write, Block((), tuple(scope.stmts), ()).walk()))


def has_acted(scope: Scope) -> bool:
    """Whether it writes outside the call, or draws."""
    return bool(effects_in(Block((), tuple(scope.stmts), ())))


def is_write(stmt: Stmt) -> bool:
    return isinstance(stmt.op, Effect) and stmt.op.is_write


def note_leaving(site: Location, error: BaseException) -> None:
    """Note that an error leaves a region. One that a handler has replaced by it still counts."""
    if not (unwinding := current().unwinding) or unwinding[1] is error:
        current().unwinding = site, error


def require_unhandled() -> None:
    if unwinding := current().unwinding:
        site, _ = unwinding
        message = "an error that is raised here on only some paths or trips is handled further out"
        raise control_refusal(message, "test for the condition with `if`", site, without=[site])


@contextlib.contextmanager
def swallowing(classes: Any) -> Iterator[None]:
    """Around code whose errors of these classes may be swallowed. One that comes at run time is refused."""
    handlers, count = current().handlers, len(current().handlers)
    handlers += [(classes, here())] if classes else []
    try:
        yield
    finally:
        del handlers[count:]


@dataclass(frozen=True, eq=False)
class _Again:
    """Makes a copy of an exception, with the run-time values of the traced numbers that it mentions."""

    cls: type[BaseException]
    state: tuple[tuple[Any, ...], dict[str, Any]]
    specs: dict[str, Any]  # the format of each placeholder in a text
    kinds: dict[str, Kind]  # of the value of each that has a detail

    def __call__(self, *details: Any) -> BaseException:
        given = zip(self.kinds.items(), details)
        values = {mark: x.item() if kind is Kind.PYTHON else x for (mark, kind), x in given}

        def real(x: Any) -> Any:
            if type(x) is not str:
                return x
            return values[x] if x in values and x not in self.specs else filled(x, self.specs, values)

        args, attributes = substitute(self.state, real)
        error = self.cls.__new__(self.cls, *args)
        error.args = args
        for name, value in attributes.items():
            object.__setattr__(error, name, value)
        return error


def raise_where(condition: Value, error: BaseException) -> None:
    trace, texts = current(), []

    def as_text(x: Any) -> Any:
        x = quietly(lambda: session().describe(x, "object")) if isinstance(x, Traced) else x
        x = str.__str__(x) if type(x) is Text else x
        if type(x) is str:
            texts.append(x)
        return x

    attributes = {name: getattr(error, name) for name in slots_of(type(error)) if hasattr(error, name)}
    state = substitute((error.args, attributes | vars(error)), as_text)
    fields = fields_in(texts)[0]
    numbers = [(mark, x) for mark, (x, _) in fields.items() if x is not None and x.scope.open and not x.shape]
    del numbers[Check.MAX_DETAILS // (1 + any(x.ir_type.is_complex for _, x in numbers)) :]
    specs = {mark: spec for mark, (_, spec) in fields.items() if spec != "object"}
    again = _Again(type(error), state, specs, {mark: x.kind for mark, x in numbers})
    trace.at = _origin(error.__traceback__) or here()
    trace.check(condition, again, *(x.read() for _, x in numbers))


def _origin(traceback: TracebackType | None) -> Location | None:
    at = None
    while traceback is not None:
        at = place_of(traceback.tb_frame, traceback.tb_lineno) or at
        traceback = traceback.tb_next
    return at


def _errors_in_python(name: str, stmt: Stmt) -> list[type[Exception]]:
    """What an elementwise statement could raise if its operands were Python floats."""
    if stmt.results[0].type != Type(FLOAT64) or (name == "divide" and number_in(stmt.operands[1])):
        return []
    return [cls for cls, names in _IN_PYTHON.items() if name in names.split()]


class Catching:
    """Around the body of a `try`: refuses it if a handler could catch what the traced code raises later."""

    def __init__(self, caught: Callable[[], Any], inner: Any = None) -> None:
        self.caught, self.inner, self.at = caught, inner or contextlib.nullcontext(), here()

    def __enter__(self) -> Any:
        self.stmts, self.start = current().stmts, len(current().stmts)
        return self.inner.__enter__()

    def _could_catch(self, stmt: Stmt) -> bool:
        op = stmt.op
        if isinstance(op, Check):
            error = op.error(*(x.type.dtype.type(0) for x in stmt.operands[1:]))
            return isinstance(error, self.caught()) and not isinstance(error, Misjudged)
        if isinstance(op, Elementwise) and stmt.results[0].type.is_float:
            # Traced, it gives inf or NaN, which would pass by a handler that was written for it.
            errors = _errors_in_python(op.name, stmt)
            if issubclass(Exception, self.caught()):  # such a handler is no sign that an error is expected
                return bool(errors) and stmt.at in session().python_lines
            by_numpy = FloatingPointError, RuntimeWarning
            return any(issubclass(cls, self.caught()) for cls in (*errors, *by_numpy))
        return isinstance(op, Callback) and not is_write(stmt)

    def __exit__(self, *exception: Any) -> Any:
        for stmt in Block((), tuple(self.stmts[self.start :]), ()).walk():
            if self._could_catch(stmt):
                message = f"this handler could catch an error of {stmt.at}, which is not known while tracing"
                hint = "test for the condition with `if`, or catch the error outside the transformed function"
                raise control_refusal(message, hint, self.at)
        return self.inner.__exit__(*exception)

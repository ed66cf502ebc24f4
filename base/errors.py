"""Refusals and run-time errors, both placed at the user's line."""

from __future__ import annotations

import linecache
import os
from enum import StrEnum
from typing import Any, NamedTuple


class Location(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def brief(self) -> str:
        """Without the folder."""
        return f"{os.path.basename(self.file)}:{self.line}"

    def excerpt(self) -> str:
        """The place and its source text, laid out as in a traceback."""
        source = linecache.getline(self.file, self.line).strip()
        return f'  File "{self.file}", line {self.line}' + (f"\n    {source}" if source else "")


class InLibrary(Location):
    """A line of an installed package. An error there is reported at the user's line that led to it."""

    caller: Location

    @staticmethod
    def called_from(caller: Location, at: Location) -> InLibrary:
        inside = InLibrary(*at)
        inside.caller = caller
        return inside


NOWHERE = Location("<unknown>", 0)


class ErrorCode(StrEnum):
    """Why a function could not be transformed."""

    NOT_SPECIALIZABLE = "NOT_SPECIALIZABLE"
    UNSUPPORTED_OP = "UNSUPPORTED_OP"
    NOT_DIFFERENTIABLE = "NOT_DIFFERENTIABLE"
    NO_BATCH_RULE = "NO_BATCH_RULE"
    NOT_SCALAR = "NOT_SCALAR"
    BAD_ARGUMENT_INDEX = "BAD_ARGUMENT_INDEX"
    MIXED_PARAMETER_TYPES = "MIXED_PARAMETER_TYPES"
    RANK_MISMATCH = "RANK_MISMATCH"
    SHAPE_MISMATCH = "SHAPE_MISMATCH"
    BATCH_MISMATCH = "BATCH_MISMATCH"
    UNSUPPORTED_TYPE = "UNSUPPORTED_TYPE"
    DYNAMIC_SHAPE = "DYNAMIC_SHAPE"
    CONTROL_FLOW = "CONTROL_FLOW"
    SIDE_EFFECT = "SIDE_EFFECT"
    ESCAPED_VALUE = "ESCAPED_VALUE"
    BAD_CUSTOM_RULE = "BAD_CUSTOM_RULE"
    LIMIT_EXCEEDED = "LIMIT_EXCEEDED"
    PMAP_UNIMPLEMENTED = "PMAP_UNIMPLEMENTED"


class TransformError(Exception):
    """Something gradfuse cannot do: a `code`, the `location` in your code and a `hint` at the way out."""

    def __new__(cls, code: ErrorCode, *args: Any, **kwargs: Any) -> TransformError:
        mismatch = code in (ErrorCode.RANK_MISMATCH, ErrorCode.SHAPE_MISMATCH)
        return Exception.__new__(MismatchError if mismatch else cls)

    def __init__(self, code: ErrorCode, message: str, at: Location, hint: str) -> None:
        if isinstance(at, InLibrary):
            message, at = f"{message}, at {at}", at.caller
        super().__init__(code, message, at, hint)
        self.code, self.message, self.location, self.hint = code, message, at, hint

    def __reduce__(self) -> tuple[Any, ...]:
        """As for any exception. Without one of our own, Dask's tblib would call `__new__` with no code."""
        return type(self), self.args, vars(self)

    def __str__(self) -> str:
        return f"{self.code}: {self.message}\n{self.location.excerpt()}\nhint: {self.hint}"


class MismatchError(TransformError, ValueError):
    """Ranks or shapes that do not fit. A ValueError too, as it is in NumPy."""


class Misjudged(Exception):
    """A running program has met a length that tracing did not expect at this line. The call starts over."""

    def __init__(self, site: Location) -> None:
        super().__init__(site)
        self.site = site


class InvalidIR(Exception):
    """A broken invariant of the IR: a fault of gradfuse, never of the user's program."""


def locate(error: BaseException, at: Location) -> BaseException:
    """Name the user's line on an error raised by running IR, whose traceback cannot show it."""
    lines = [at.caller, at] if isinstance(at, InLibrary) else [at]
    error.add_note("\n".join(["raised by the traced code at", *(line.excerpt() for line in lines)]))
    return error

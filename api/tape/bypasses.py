"""Keeps a tape from going round a registered Custom rule.

A tape sees NumPy's calls, but not those of Python functions and classes. So a function that has a rule is
looked for on the stack whenever a variable is used. A constructor may only store its arguments, so it is
made to look at them itself.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, MethodType
from typing import Any

from ..base.errors import ErrorCode, TransformError
from ..tracing import capture
from ..tracing.core import boundaries
from ..tracing.core.trace import refusal, thread
from ..tracing.core.traced import StandIn, Traced, stand_ins, unboxed
from ..tracing.core.trees import unflatten
from ..tracing.functions import Arguments


def bypassed(name: str) -> TransformError:
    message = f"a tape cannot see the call of {name}, so it would miss the registered rule"
    return refusal(
        ErrorCode.UNSUPPORTED_OP, message, "call the Custom itself, or make the call through gf.Jit"
    )


def registered_callers() -> set[str]:
    """The running functions that a Custom is registered for."""
    codes = {id(f.__code__) for f, _ in boundaries.REPLACEMENTS.values() if hasattr(f, "__code__")}
    return {code.co_name for code in _running() if id(code) in codes} if codes else set()


def _running() -> Iterator[CodeType]:
    frame = inspect.currentframe()
    while frame:
        yield frame.f_code
        frame = frame.f_back


def watch_constructor(cls: type[Any]) -> None:
    if not isinstance(vars(cls).get("__init__"), _Watched):
        with suppress(TypeError):  # a class written in C, which has to convert a variable, and so raises
            cls.__init__ = _Watched(cls, cls.__init__)


class _Watched:
    """Stands for a class's `__init__`, and refuses variables. The class itself still shows the original."""

    def __init__(self, cls: type, original: Any) -> None:
        functools.update_wrapper(self, original, updated=())
        self.cls, self.original, self.is_inherited = cls, original, "__init__" not in vars(cls)

    def _for(self, owner: type) -> Any:
        """The `__init__` that this one hides. A subclass with other bases may inherit a different one."""
        return super(self.cls, owner).__init__ if self.is_inherited else self.original  # type: ignore[arg-type,misc,unused-ignore]

    @property
    def __code__(self) -> CodeType:
        """By which tracing tells a dataclass's generated `__init__`."""
        return self.original.__code__  # type: ignore[no-any-return]

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self._for(owner or self.cls) if instance is None else MethodType(self, instance)

    def __call__(self, instance: Any, /, *args: Any, **kwargs: Any) -> None:
        has_rule = type(instance) is self.cls and boundaries.replacement(self.cls)
        is_taped = has_rule and thread.trace is None and variables_among(args, kwargs)
        if is_taped and not any(code is unflatten.__code__ for code in _running()):  # that only rebuilds one
            raise bypassed(self.cls.__name__)
        if (hidden := self._for(type(instance))) is not object.__init__:
            capture.call(hidden, instance, *args, **kwargs)
        elif (args or kwargs) and instance.__new__ is object.__new__:
            raise TypeError(f"{type(instance).__name__}() takes no arguments")


def variables_among(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[StandIn]:
    """The tape's variables in a call's arguments, which may be of any type."""
    try:
        found = stand_ins(Arguments.of(args, kwargs).leaves, [])
    except TransformError:  # an object array, or a type that only a plain function takes
        found = stand_ins(unboxed((args, kwargs)), [])
    return [x for x in found if not isinstance(x, Traced)]

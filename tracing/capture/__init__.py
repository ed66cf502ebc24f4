"""Following the user's Python: control flow, mutation, calls and the state they read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...ir.errors import Location
from ...ir.forms import Form, Guard, Kind
from ...ir.program import Const
from ..trace import here, thread
from ..traced import is_plain_array, wrap


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call user code from inside a trace."""
    return function(*args, **kwargs)


def enter(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, Location]:
    """Call the function that a transform was applied to. Gives its result and the line that returned it."""
    return call(function, *args, **kwargs), here()


def begin(arguments: Sequence[Form]) -> Any:
    return None


def end(result: Form, at: Location) -> tuple[Guard, ...]:
    return ()


def fresh(x: Any) -> Any:
    """A new plain array as one that accepts traced writes, if there is a trace."""
    return wrap(Const.of(x), Kind.ARRAY) if thread.trace and is_plain_array(x) else x

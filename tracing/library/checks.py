"""Refusing options while tracing, and bad values at run time."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...ir.errors import ErrorCode, TransformError
from ...ir.program import Const
from ...ir.types import BOOL
from ..operands import broadcast_together, static, value_of
from ..registry import unsupported
from ..trace import Raises, current
from ..traced import wrap


def only(function: str, keyword: str, given: Any, *allowed: Any) -> None:
    """Refuse by name a keyword whose value is not among those that are supported."""
    given = static(given, f"`{keyword}`")
    if np.ndim(given) or given not in allowed:
        choices = " or ".join(map(repr, allowed))
        raise unsupported(f"{function} with `{keyword}={given!r}`", f"`{keyword}` can be {choices}")


def require(holds: Any, error: Callable[[str], BaseException], message: str, *details: Any) -> list[Any]:
    """Raise at run time where a condition fails.

    The details fill in the message. They come back tied to the check, which an index must be.
    """
    trace = current()
    held, *values = broadcast_together("check", [value_of(holds, BOOL), *map(value_of, details)])
    if isinstance(held, Const) and not held.type.size:
        return list(details)
    checked = trace.check(trace.apply("invert", held), Raises(error, message), *values)
    return [wrap(value) for value in checked]


def dynamic_shape(hint: str) -> Callable[[str], BaseException]:
    """The error of a run-time check that a result has the shape which the trace assumed."""
    return partial(TransformError, ErrorCode.DYNAMIC_SHAPE, at=current().at, hint=hint)


def bounded(positions: Any, extent: int) -> Any:
    """Record that positions lie in `range(extent)`, so that indexing with them needs no check."""
    value = value_of(positions)
    if not isinstance(value, Const):
        low, high = current().bounds_of(value)
        current().bounds[value] = (max(low, 0), min(high, extent - 1))
    return wrap(value)

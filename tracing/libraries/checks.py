"""Refusing options while tracing, and bad values at run time."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...base.errors import ErrorCode, TransformError
from ...ir.program import Const
from ..core.operands import static, value_of
from ..core.registry import unsupported
from ..core.trace import current
from ..core.traced import wrap


def only(function: str, keyword: str, given: Any, *allowed: Any) -> None:
    """Refuse by name a keyword whose value is not among those that are supported."""
    given = static(given, f"`{keyword}`")
    if np.ndim(given) or given not in allowed:
        choices = " or ".join(map(repr, allowed))
        raise unsupported(f"{function} with `{keyword}={given!r}`", f"`{keyword}` can be {choices}")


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

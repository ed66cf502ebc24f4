"""Python's own errors, for arithmetic that is traced only because a loop was kept.

Note [Fixed values]
A value is fixed if it follows from constants and the counters of loops of fixed count. Unrolled, it would be
a plain number, for which `math.log(0)` and `1.0 / 0` raise where traced ones give inf. So an operation on
fixed values gets a Check, unless it is seen to succeed on every trip.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from ....base.errors import ErrorCode, Location, TransformError
from ....base.types import Array
from ....ir.elementwise import Cast, Elementwise, Select
from ....ir.program import Const, Value
from ...core.operands import value_of
from ...core.trace import current, here
from ...core.traced import Traced

_DIVIDING = (operator.truediv, operator.floordiv, operator.mod)
_NEVER_RAISING = (math.copysign, math.degrees, math.fabs, math.hypot, math.nextafter, math.radians, math.ulp)
_MOST_TRIPS, _MOST_STEPS = 1 << 22, 64


@dataclass(frozen=True)
class _Replay:
    """The error that a function raises for these numbers."""

    function: Callable[..., Any]
    at: Location

    def __call__(self, *numbers: Any) -> BaseException:
        try:
            self.function(*(x.item() for x in numbers))
        except (ArithmeticError, ValueError) as error:
            return error.with_traceback(None)
        message = "this power of a negative number is complex"
        hint = "take the power of abs(x), or test the sign"
        return TransformError(ErrorCode.UNSUPPORTED_TYPE, message, self.at, hint)


def raise_as_python(function: Callable[..., Any], args: Sequence[Any], result: Any) -> None:
    """After an operator on Python numbers, or a function of `math`."""
    trace = current()
    if type(result) is not Traced or result.__class__ is not float or result.read() not in trace.fixed:
        return
    if function in _NEVER_RAISING or not all(isinstance(x, int | float | np.number) for x in args):
        return
    with np.errstate(all="ignore"):
        everywhere = _on_every_trip(result.read(), {}, [])
    if everywhere is not None and np.isfinite(everywhere).all():
        return
    if function in _DIVIDING:
        failed = args[1] == 0
    else:
        are_finite = reduce(operator.and_, map(np.isfinite, args))
        are_numbers = reduce(operator.and_, (x == x for x in args))
        failed = (np.isinf(result) & are_finite) | (np.isnan(result) & are_numbers)
    trace.check(value_of(failed), _Replay(function, here()), *map(value_of, args))


def _on_every_trip(value: Value, found: dict[Value, Array | None], counts: list[int]) -> Array | None:
    """A number that follows from counters alone, with an axis for each. `counts` collects their lengths."""
    trace = current()
    if value.type.shape or len(found) > _MOST_STEPS:
        return None
    if isinstance(value, Const):
        return value.array
    if value not in found:
        stmt, found[value] = trace.definitions.get(value), None
        if stmt is None and value in trace.bounds:
            counts.append(trace.bounds[value][1] + 1)
            if math.prod(counts) <= _MOST_TRIPS:
                found[value] = np.arange(counts[-1]).reshape(-1, *[1] * (len(counts) - 1))
        elif stmt and isinstance(stmt.op, Elementwise | Cast | Select):
            operands = [_on_every_trip(x, found, counts) for x in stmt.operands]
            if not any(x is None for x in operands):
                (found[value],) = stmt.op.evaluate(*operands)  # type: ignore[arg-type]
    return found[value]

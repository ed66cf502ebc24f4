"""Elementwise functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.elementwise import PRIMITIVES
from ...ir.forms import Kind
from ...ir.program import Value, number_in
from ...ir.types import BOOL
from ..operands import broadcast_together, loop_dtypes, promoted, value_of
from ..registry import implements
from ..trace import current
from ..traced import deliver, wrap


def elementwise(ufunc: np.ufunc, rule: Callable[..., Value]) -> None:
    """Register a ufunc by a rule on operands that are already promoted and broadcast."""

    @implements(ufunc)
    def apply(*operands: Any, out: Any = None, dtype: Any = None) -> Any:
        if len(operands) > ufunc.nin:
            operands, out = operands[:-1], operands[-1]
        values = map(value_of, operands, loop_dtypes(ufunc, operands, dtype))
        return deliver(wrap(rule(*broadcast_together(ufunc.__name__, list(values)))), out)


def _primitive(name: str) -> Callable[..., Value]:
    on_booleans = {"add": "bitwise_or", "multiply": "bitwise_and"}.get(name, name)
    return lambda *values: current().apply(on_booleans if values[0].type.dtype == BOOL else name, *values)


def _power(base: Value, exponent: Value) -> Value:
    if number_in(exponent) == 2:
        return current().apply("multiply", base, base)
    return current().apply("power", base, exponent)


for _name in PRIMITIVES:
    if isinstance(getattr(np, _name, None), np.ufunc):
        elementwise(getattr(np, _name), _primitive(_name))
elementwise(np.power, _power)
elementwise(np.positive, lambda x: x)
elementwise(np.greater, lambda a, b: current().apply("less", b, a))
elementwise(np.greater_equal, lambda a, b: current().apply("less_equal", b, a))


@implements(np.where)
def _where(condition: Any, x: Any, y: Any) -> Any:
    dtype = promoted(x, y)
    values = broadcast_together("where", [value_of(condition, BOOL), value_of(x, dtype), value_of(y, dtype)])
    return wrap(current().select(*values), Kind.ARRAY)

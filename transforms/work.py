"""How long a statement takes, roughly, for passes that weigh a rewrite. The unit is one addition."""

from __future__ import annotations

import math
from collections.abc import Callable

from ..base.types import most
from ..ir.elementwise import Elementwise
from ..ir.ops import Contract, CoreOp, Loop, Read, Write
from ..ir.program import Stmt, Value, number_in

_LANES = 8
_GUESSED_TRIPS = 32


def guessed(count: Value) -> int:
    return _GUESSED_TRIPS if number_in(count) is None else max(int(number_in(count)), 0)


def work(stmt: Stmt, trips: Callable[[Value], int] = guessed) -> float:
    """Run-time lengths count as their bounds."""
    op, inside = stmt.op, [sum(work(inner, trips) for inner in region.stmts) for region in stmt.regions]
    if inside:
        return trips(stmt.operands[0]) * (1 + inside[0]) if isinstance(op, Loop) else max(inside)
    if isinstance(op, Contract):
        entries = math.prod(map(most, op.extents(*(x.type.shape for x in stmt.operands)).values()))
    else:
        touched = stmt.operands[1:] if isinstance(op, Write) else stmt.operands * (not isinstance(op, Read))
        entries = max((x.type.size for x in touched + stmt.results * (not isinstance(op, Write))), default=1)
    each = (
        op.primitive.cost
        if isinstance(op, Elementwise)
        else math.sqrt(entries)
        if isinstance(op, CoreOp)
        else 1
    )
    return each * min(entries, 1 + entries / _LANES)

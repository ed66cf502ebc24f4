"""Takes the bounds check on a loop's counter out of the loop, whose trips may then run in any order.

    for i in range(n):                    for i in range(min(n, len(x))):
        check(i < len(x))      becomes        ...
        ...                               check(n <= len(x))

The check must be the first effect of a trip, so that the trip which would have failed loses nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...base.types import INDEX, LONGEST
from ...ir.builder import Builder
from ...ir.ops import Check, Loop
from ...ir.program import Block, Stmt, Value
from ...ir.renaming import Renaming
from .rewriter import Rewriter


class Overrun(NamedTuple):
    """A check that fails where `limit <= position`."""

    check: Stmt
    limit: Value
    position: Value
    offset: int  # of the position from the loop's counter


def first_overrun(r: Rewriter, body: Block) -> Overrun | None:
    check = next((stmt for stmt in body.stmts if stmt.has_effect), None)
    if not (check and isinstance(check.op, Check) and (pair := r.made_by("less_equal", check.operands[0]))):
        return None
    limit, position = pair
    outer = [limit, *(x for x in check.operands[1:] if x is not position)]
    if position.type != INDEX or not all(map(r.is_visible, outer)):
        return None
    low, high = r.ranges.difference(position, body.params[0])
    is_tame = all(abs(end) <= LONGEST for end in (low, *r.ranges.interval(limit)))  # so nothing wraps
    return Overrun(check, limit, position, low) if low == high and is_tame else None


def up_to_overrun(
    r: Rewriter, overrun: Overrun, count: Value, carries: Sequence[Value], body: Block
) -> tuple[Value, ...]:
    check, limit, position, offset = overrun
    b, names = Builder(), Renaming()

    def unchecked(*params: Value) -> list[Value]:
        names.bind(body.params, params)
        for stmt in body.stmts:
            if stmt is check:
                names.update(zip(check.results, names.all(check.operands[1:])))
            else:
                b.copy(stmt, names)
        return names.all(body.results)

    safe = r.apply("maximum", r.apply("subtract", limit, offset), 0)
    results = r.place(
        Loop(), (r.apply("minimum", count, safe), *carries), [b.block(body.param_types, unchecked)]
    )
    details = [r.apply("add", safe, offset) if x is position else x for x in check.operands[1:]]
    at, r.at = r.at, check.at
    r.emit(check.op, r.apply("less", safe, count), *details)
    r.at = at
    return results

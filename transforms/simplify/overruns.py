"""Takes the bounds check on a loop's counter out of the loop, whose trips may then run in any order.

    for i in range(n):                    for i in range(min(n, len(x))):
        check(i < len(x))      becomes        ...
        ...                               check(n <= len(x))

The check must be the first effect of a trip, so that the trip which would have failed loses nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...base.types import FLAG, INDEX, LONGEST
from ...ir.builder import Builder
from ...ir.ops import Check, Loop
from ...ir.program import Block, Const, Stmt, Value
from ...ir.renaming import Renaming
from .rewriter import Rewriter


class Overrun(NamedTuple):
    """A check that fails where `limit <= position`."""

    check: Stmt
    limit: Value
    position: Value
    offset: int  # of the position from the loop's counter


def _first_effect(r: Rewriter, body: Block) -> Stmt | None:
    """It may lie in an inner loop that is sure to run."""
    stmt = next((stmt for stmt in body.stmts if stmt.has_effect), None)
    if stmt and stmt.op == Loop() and r.ranges.interval(stmt.operands[0])[0] > 0:
        return _first_effect(r, stmt.regions[0])
    return stmt


def first_overrun(r: Rewriter, body: Block) -> Overrun | None:
    check = _first_effect(r, body)
    if not (check and isinstance(check.op, Check) and (pair := r.made_by("less_equal", check.operands[0]))):
        return None
    limit, position = pair
    outer = [limit, *(x for x in check.operands[1:] if x is not position)]
    if position.type != INDEX or not all(map(r.is_visible, outer)):
        return None
    if not any(
        check.operands[0] in stmt.results for stmt in body.stmts
    ):  # it changes in an inner loop, or never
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
            b.copy(stmt, names)
            if check.operands[0] in stmt.results:  # the next sweep drops every check of it
                names[check.operands[0]] = Const(FLAG, False)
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

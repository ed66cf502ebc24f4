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
    """A check that fails where `limit <= position`, and where `position < floor` if there is one."""

    check: Stmt
    limit: Value
    position: Value
    offset: Value  # of the position from the loop's counter
    floor: Value | None


def _first_effect(r: Rewriter, body: Block) -> Stmt | None:
    """It may lie in an inner loop that is sure to run."""
    stmt = next((stmt for stmt in body.stmts if stmt.has_effect), None)
    if stmt and stmt.op == Loop() and r.ranges.interval(stmt.operands[0])[0] > 0:
        return _first_effect(r, stmt.regions[0])
    return stmt


def first_overrun(r: Rewriter, body: Block) -> Overrun | None:
    check = _first_effect(r, body)
    if not (check and isinstance(check.op, Check)):
        return None
    *lower, upper = r.made_by("bitwise_or", check.operands[0]) or check.operands[:1]
    if not (pair := r.made_by("less_equal", upper)):
        return None
    (limit, position), below = pair, r.made_by("less", *lower) if lower else ()
    if lower and below[:1] != (position,):
        return None
    outer = [limit, *below[1:], *(x for x in check.operands[1:] if x is not position)]
    if position.type != INDEX or not all(map(r.is_visible, outer)):
        return None
    if not any(
        check.operands[0] in stmt.results for stmt in body.stmts
    ):  # it changes in an inner loop, or never
        return None
    if not (offset := _offset(r, position, body.params[0])):
        return None
    floor = below[1] if below else None
    is_tame = all(abs(end) <= LONGEST for x in (limit, floor or offset) for end in r.ranges.interval(x))
    return Overrun(check, limit, position, offset, floor) if is_tame else None  # so nothing wraps


def _offset(r: Rewriter, position: Value, counter: Value) -> Value | None:
    low, high = r.ranges.difference(position, counter)
    if low == high:
        return Const(INDEX, low)
    terms = r.made_by("add", position)
    return next((x for x, other in zip(terms, terms[::-1]) if other is counter and r.is_visible(x)), None)


def up_to_overrun(
    r: Rewriter, overrun: Overrun, count: Value, carries: Sequence[Value], body: Block
) -> tuple[Value, ...]:
    check, limit, position, offset, floor = overrun
    b, names = Builder(), Renaming()

    def unchecked(*params: Value) -> list[Value]:
        names.bind(body.params, params)
        for stmt in body.stmts:
            b.copy(stmt, names)
            if check.operands[0] in stmt.results:  # the next sweep drops every check of it
                names[check.operands[0]] = Const(FLAG, False)
        return names.all(body.results)

    first = r.apply("minimum", r.apply("maximum", offset, floor), limit) if floor else offset
    safe = r.apply("maximum", r.apply("subtract", limit, first), 0)
    safe = r.select(r.apply("less", offset, floor), 0, safe) if floor else safe
    results = r.place(
        Loop(), (r.apply("minimum", count, safe), *carries), [b.block(body.param_types, unchecked)]
    )
    details = [r.apply("add", safe, offset) if x is position else x for x in check.operands[1:]]
    at, r.at = r.at, check.at
    r.emit(check.op, r.apply("less", safe, count), *details)
    r.at = at
    return results

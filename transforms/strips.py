"""Strip mining: one long loop becomes a loop over strips of its trips."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from ..base.types import INDEX
from ..ir.builder import Builder
from ..ir.ops import Loop
from ..ir.program import Const, Value, number_in

# (the first trip, how many, the carries) -> what a Loop over just those trips gives
Strip: TypeAlias = Callable[[Value, Value, Sequence[Value]], Sequence[Value]]


def even_size(count: Value, least: int) -> int:
    """One of about that size that makes all strips alike, if there is one."""
    known = number_in(count)
    return next((n for n in range(least, least + min(least, 512)) if known and known % n == 0), least)


def in_strips(b: Builder, op: Loop, operands: Sequence[Value], size: int, run: Strip) -> list[Value]:
    """The results of a loop, from strips of at most `size` trips."""
    (count, *carries), known = operands, number_in(operands[0])
    if known is None:
        last = b.apply("subtract", b.apply("maximum", count, 0), 1)
        strips = b.apply("add", b.apply("floor_divide", last, size), 1)
    else:
        strips = Const(INDEX, -(-known // size))

    def strip(k: Value, *state: Value) -> list[Value]:
        start = b.apply("multiply", k, size)
        is_even = known is not None and known % size == 0
        trips = Const(INDEX, size) if is_even else b.apply("minimum", b.apply("subtract", count, start), size)
        made, *ends = run(start, trips, state[:-1])
        return [*ends, b.apply("add", state[-1], made)]

    _, *ends, made = b.loop(strips, [*carries, Const(INDEX, 0)], strip, op.stoppable)
    return [made, *ends]

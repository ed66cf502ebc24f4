"""Keeps the tapes of long loops within a budget, by running the loops in checkpointed strips.

Note [Budget]
The forward pass then saves only the carries that each strip starts with, and the backward pass runs a strip
again just before it undoes it. For n trips that is about 2 sqrt(n) states, and one more forward pass.

A loop whose count is unknown is usually short, so it keeps its tapes, with a check that they fit. A call in
which they do not starts over, and that loop then gets strips. See Note [Expected lengths].
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ...base.errors import Location
from ...ir.builder import Builder
from ...ir.calls import Checkpoint
from ...ir.effects import can_repeat
from ...ir.ops import Check, Loop
from ...ir.program import Block, Stmt, Value, number_in
from ...ir.renaming import Renaming
from ..inlining import replaced
from ..strips import even_size, in_strips

_MOST_TRIPS = 1 << 26  # a loop of unknown count that would fit with so many is taken to fit
_FEW_TRIPS = 1 << 11  # if no more fit, and the call could not start over, the loop is taken not to


class Budget(NamedTuple):
    nbytes: int
    is_long: Callable[[Location], bool]  # whether an earlier call has found this loop too long
    check: Callable[[Location], Check | None]  # one that starts the call over, if the call can


class Weight(NamedTuple):
    """What a loop saves."""

    trip: float  # bytes
    trips: int | None  # in all the times that it runs, if known


def strip_sizes(
    weights: Mapping[Stmt, Weight], budget: Budget
) -> tuple[dict[Stmt, int], dict[Stmt, tuple[Check, int]]]:
    """The loops to run in strips, none inside another; and for some others a limit on their trips."""
    sizes, limits, inside = {}, {}, set[Stmt]()
    for loop, (trip, trips) in weights.items():
        fits = int(budget.nbytes // trip)
        is_light = fits > _MOST_TRIPS if trips is None else trips <= fits
        holds_heavy = fits < 4 and any(inner in weights for inner in loop.regions[0].walk())
        is_done = trips is None and any(isinstance(s.op, Checkpoint) for s in loop.regions[0].stmts)
        if is_light or holds_heavy or is_done or loop in inside or not (size := _size(loop, trip, fits)):
            continue
        check = None if trips is not None else budget.check(loop.at)
        if trips is not None or budget.is_long(loop.at) or (not check and fits <= _FEW_TRIPS):
            sizes[loop] = size
            inside.update(loop.regions[0].walk())
        elif check:
            limits[loop] = check, fits
    return sizes, limits


def _size(loop: Stmt, trip: float, fits: int) -> int:
    """Of a strip, or 0 if the carries would take as much as the tapes do."""
    carries, count = [x.type for x in loop.operands[1:]], number_in(loop.operands[0])
    if any(type.is_growing for type in carries) or not can_repeat(loop.regions[0]):
        return 0
    state = sum(type.size * type.dtype.itemsize for type in carries)
    if loop.op != Loop() or count is None:
        size = max(min(fits // 4, math.ceil(256 * state / trip)), 2)
        return size if 2 * state <= size * trip else 0
    size = even_size(loop.operands[0], max(round(math.sqrt(count * state / trip)), 1))
    return size if 2 * (state * (count / size) + size * trip) <= count * trip else 0


def checkpointed(function: Block, sizes: Mapping[Stmt, int]) -> Block:
    def replacement(b: Builder, loop: Stmt, names: Renaming) -> Sequence[Value] | None:
        if loop not in sizes:
            return None
        assert isinstance(loop.op, Loop)
        return in_strips(b, loop.op, names.all(loop.operands), sizes[loop], partial(_strip, b, loop, names))

    return replaced(function, replacement)


def _strip(
    b: Builder, loop: Stmt, names: Renaming, start: Value, count: Value, carries: Sequence[Value]
) -> Sequence[Value]:
    def trip(i: Value, *params: Value) -> list[Value]:
        return b.inline(loop.regions[0], [b.apply("add", start, i), *params], names)

    def run(*starts: Value) -> Sequence[Value]:
        return b.loop(count, starts, trip, loop.op != Loop())

    body = b.block([x.type for x in carries], run).closed()
    captures = body.params[len(carries) :]
    return b.emit(Checkpoint(), *carries, *captures, regions=[Builder().copied(body, Renaming())])

"""Why a loop runs as it does, in words for the user. See explain.py."""

from __future__ import annotations

from collections.abc import Collection

from ..ir.program import Stmt
from .entries import Axis, Buffer, Load, parts_of
from .loops import READ, STATUS, Body, Branch, ExternalCall, Fail, For, Parallel, Step, Store, walk
from .schedule.cost import Costs, trips
from .schedule.lifetimes import shared_by_trips
from .schedule.threads import is_too_short_to_move, is_worth_threads


def handing_on(loop: For, outer: Collection[Axis], local: Collection[Buffer]) -> list[Step]:
    """The steps whose results a later trip needs."""
    shared = {
        buffer for buffer, use in shared_by_trips(loop, outer, local).items() if not use.allows_any_order
    }
    steps = (step for step, _ in walk(loop.body))
    return [
        s for s in steps if any(mode != READ and x.buffer in shared - {STATUS} for x, mode in s.own_accesses)
    ]


def copies_an_argument(body: Body) -> bool:
    """Whether one that is written is first copied to a temporary of its shape."""
    moves = ((s.inputs[0], s.outputs[0].buffer) for s, _ in walk(body) if isinstance(s, Store))
    return any(
        isinstance(x, Load) and x.buffer.is_argument and y.slot is None and x.buffer.shape == y.shape
        for x, y in moves
    )


def why_sequential(loop: For, steps: Collection[Step], lines: str) -> str:
    """`steps` are those of `handing_on`, and `lines` theirs."""
    if loop.is_stoppable:
        return "a trip decides whether there is another"
    if any(
        isinstance(s, ExternalCall) and isinstance(s.callee, Stmt) and not s.rare for s, _ in walk([loop])
    ):
        return "its calls of Python or of a generator must keep their order"
    read = {place.buffer for place, mode in loop.accesses if mode == READ}
    if steps and all(read.isdisjoint(step.written) for step in steps):
        return f"two trips may write the same entry at {lines}"
    indices = parts_of(term for step in steps for x in step.outputs for at in x.at for term, _ in at.terms)
    if any(x is loop.axis or isinstance(x, Load) for x in indices):
        return f"a trip may need an entry that another wrote at {lines}"
    return f"each trip needs what the last one wrote{' at ' * bool(lines)}{lines}"


def why_scalar(nest: Step) -> str | None:
    """None if it has vectors."""
    steps = [step for step, _ in walk([nest])]
    loops = [step for step in steps if isinstance(step, For)]
    if not loops or any(loop.lane for loop in loops):
        return None
    if any(isinstance(step, Branch) for step in steps):
        return "it has a branch; np.where would compute both sides as vectors"
    if any(loop.inputs for loop in loops[1:]):
        return "the count of an inner loop changes from trip to trip"
    if all(step.bodies or isinstance(step, Store | Fail) for step in steps):
        return "its entries lie too far apart in memory, or it does too little"
    return None  # its work is in routines


def why_one_thread(nest: Step, costs: Costs) -> str | None:
    """None if it has threads, or is too short for anyone to ask."""
    if not is_worth_threads(nest, costs) or any(isinstance(step, Parallel) for step, _ in walk([nest])):
        return None
    if not isinstance(nest, For):
        return "a routine runs on one"
    if trips(nest) < 2 * nest.width:
        return "it has too few trips"
    if is_too_short_to_move(nest, costs):
        return "it is too short to repay moving its arrays to another core"
    if any(step.combine for step, _ in walk(nest.body)):
        return "each would need its own copy of an array that the trips add to"
    return "its trips share a temporary array"

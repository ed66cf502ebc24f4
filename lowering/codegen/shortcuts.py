"""What the emitter looks for in a loop, to write it in a quicker way."""

from __future__ import annotations

from ...ir.elementwise import Select
from ..entries import Apply, Expr, Literal, Load, loads_in, parts_of
from ..loops import READ, EachLane, For, Section, Store, walk


def common_mask(loop: For) -> Expr | None:
    """A flag from outside the loop, without which it adds only zeros: a row that a maximum has discarded."""
    masks = set()
    for step, path in walk([loop]):
        if isinstance(step, For) and not step.inputs:
            continue
        term = step.inputs[0] if isinstance(step, Store) and step.combine == "add" else None
        if not (isinstance(term, Apply) and isinstance(term.op, Select) and term.relaxed):
            return None
        mask, _, otherwise = term.operands
        inner = {axis for outer in path if isinstance(outer, For) for axis in (outer.axis, outer.lane)}
        if not isinstance(otherwise, Literal) or otherwise.number or not inner.isdisjoint(parts_of([mask])):
            return None
        masks.add(mask)
    flag = masks.pop() if len(masks) == 1 and loop.axis.extent >= 4 else None
    is_ready = isinstance(flag, Load) and loads_in([flag]) == [flag] and flag.buffer not in loop.written
    return flag if is_ready else None


def allows_spare_lanes(loop: For) -> bool:
    """Not if they would be left without values, or have a temporary that the loop's own axis indexes too."""
    if loop.lane is None or loop.width <= 2 or loop.width.bit_count() > 1:
        return False
    steps = [step for step, _ in walk(loop.body)]
    apart = (x for step in steps if isinstance(step, EachLane) for x, mode in step.accesses if mode != READ)
    is_whole = not any(isinstance(step, Section) for step in steps) and loop.lane not in parts_of(apart)
    addresses = (place.address for place, _ in loop.accesses)
    return is_whole and not any(at.step(loop.lane) and at.step(loop.axis) for at in addresses)

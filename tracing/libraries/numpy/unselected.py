"""`x[mask].sum()` and `x[mask] *= 2` without gathering the entries.

Finding the positions of a mask takes a sequential pass. If a cheap function of the selected entries is only
reduced or written back, it is quicker to compute it for all entries and discard the rest with a select.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ....base.types import Length, Type
from ....ir.elementwise import Cast, Elementwise, Select
from ....ir.ops import Read, identity
from ....ir.program import Const, Stmt, Value
from ....ir.window import Window, along
from ...core.trace import Scope, current

_MOST_COST = 64  # of the function, for each entry; beyond it a sparse mask would be far better gathered


@dataclass(frozen=True)
class Selecting:
    """What a length counts: the entries of a mask."""

    mask: Value
    scope: Scope
    axes: dict[Value, int] = field(default_factory=dict)  # its vectors of coordinates, each with its axis


def selecting(x: Value) -> Selecting | None:
    """For a vector as long as a mask selects. In an inner loop, the whole mask would cost too much."""
    trace, (length, *rest) = current(), x.type.shape or [0]
    found: Selecting | None = trace.masks.get(length.value) if type(length) is Length and not rest else None
    return found if found and found.scope is trace.scope else None


def unselected(x: Value, chosen: Selecting) -> Value | None:
    """An array of the mask's shape from which it selects x, if one is cheap to make."""
    trace, shape, cost = current(), chosen.mask.type.shape, 0
    plan: dict[Value, Stmt] = {}

    def visit(value: Value) -> bool:
        nonlocal cost
        if value in plan or value in chosen.axes or isinstance(value, Const):
            return True
        stmt = trace.definitions.get(value)
        op, cost = stmt and stmt.op, cost + 1
        if not stmt or cost > _MOST_COST:
            return False
        if isinstance(op, Elementwise):  # a negative power of an integer raises
            cost += op.primitive.cost
            is_safe = (op.name != "power" or value.type.is_inexact) and all(map(visit, stmt.operands))
        else:
            is_safe = _whole(stmt, chosen) is not None or (
                isinstance(op, Select | Cast) and all(map(visit, stmt.operands))
            )
        plan[value] = stmt
        return is_safe

    if not visit(x) or cost > _MOST_COST:
        return None
    made: dict[Value, Value] = {}

    def whole(value: Value) -> Value:
        if isinstance(value, Const):
            return Const(Type(value.type.dtype, shape), value.data)
        return trace.iota(shape, chosen.axes[value]) if value in chosen.axes else made[value]

    for value, stmt in plan.items():
        if read := _whole(stmt, chosen):
            made[value] = trace.read(stmt.operands[0], *read)
        else:
            made[value] = trace.one(stmt.op, *map(whole, stmt.operands))
    return whole(x)


def _whole(stmt: Stmt, chosen: Selecting) -> tuple[Window, *tuple[Value, ...]] | None:
    """For a gather by the mask's coordinates, or one entry repeated: the same read for all positions."""
    if not isinstance(stmt.op, Read):
        return None
    shape, indices, coordinates, scalars = chosen.mask.type.shape, iter(stmt.operands[1:]), [], []
    for coordinate, extent in zip(stmt.op.window.coordinates, stmt.operands[0].type.shape):
        index = next(indices) if coordinate.indexed else None
        if coordinate.steps:
            return None
        if index is None or not index.type.shape:
            coordinates.append(coordinate)
            scalars += [index] if index else []
        elif index in chosen.axes and not coordinate.start and extent == shape[chosen.axes[index]]:
            coordinates.append(along(chosen.axes[index]))
        else:
            return None
    return Window.of(shape, coordinates), *scalars


def combined(combine: str, x: Value, axes: Sequence[int]) -> Value:
    trace, chosen = current(), selecting(x)
    if axes and chosen and (whole := unselected(x, chosen)):
        x = trace.select(chosen.mask, whole, Const(whole.type, identity(combine, x.type.dtype)))
        axes = range(x.type.rank)
    return trace.reduce(combine, x, axes)

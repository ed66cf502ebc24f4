"""Facts about windows that several passes need. See Note [Windows]."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..base.types import Shape
from ..ir.program import Const, Value
from ..ir.window import Coordinate, Window, along, block, corner_of


def are_scalars(indices: Sequence[Value]) -> bool:
    return not any(index.type.shape for index in indices)


def repeated_axes(window: Window, indices: Sequence[Value]) -> tuple[int, ...]:
    """The axes along which a window is a true broadcast."""
    return (
        tuple(axis for axis in window.still_axes if window.shape[axis] not in (0, 1))
        if are_scalars(indices)
        else ()
    )


def without(window: Window, axes: Sequence[int]) -> Window:
    """The window with some of its still axes dropped."""
    places = {axis: k for k, axis in enumerate(other_axes(len(window.shape), axes))}
    moved = [c._replace(steps=tuple((places[a], by) for a, by in c.steps)) for c in window.coordinates]
    return Window(tuple(window.shape[axis] for axis in places), tuple(moved))


def other_axes(rank: int, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(rank) if axis not in axes]


def inverse(window: Window, base: Shape) -> Window | None:
    """If the window shows each entry of the base exactly once: the window on it that shows the base."""
    if window.index_count or 0 in base:
        return None
    back = [Coordinate()] * len(window.shape)
    for base_axis, (coordinate, extent) in enumerate(zip(window.coordinates, base)):
        if extent == 1:
            continue
        if len(coordinate.steps) != 1:
            return None
        ((axis, step),) = coordinate.steps
        if window.shape[axis] != extent or back[axis].steps:
            return None
        back[axis] = along(base_axis, coordinate.start, step)  # the step is 1 or -1: its own inverse
    return Window.of(base, back) if all(c.steps or n == 1 for c, n in zip(back, window.shape)) else None


def is_distinct(window: Window, indices: Sequence[Value]) -> bool:
    """Whether it is certain that no entry is touched twice."""
    if are_scalars(indices):
        return window.is_injective
    operands = iter(indices)
    regular = [c for c in window.coordinates if not (c.indexed and next(operands).type.shape)]
    if Window(window.shape, tuple(regular)).is_injective:
        return True
    known = [index.array for index in indices if isinstance(index, Const) and index.type.is_static]
    if len(known) < len(indices):
        return False
    positions = np.stack([position.ravel() for position in window.positions(known)])
    positions = positions[:, np.lexsort(positions)]
    return bool((positions[:, 1:] != positions[:, :-1]).any(axis=0).all())


def union(first: Window, second: Window) -> Window | None:
    """If two blocks make up a third."""
    if not ((ours := corner_of(first)) and (theirs := corner_of(second))):
        return None
    sides = [((a, a + m), (b, b + n)) for a, m, b, n in zip(ours, first.shape, theirs, second.shape)]
    differing = [(a, b) for a, b in sides if a != b]
    if len(differing) > 1 or any(a[1] < b[0] or b[1] < a[0] for a, b in differing):
        return None
    corner = [min(a[0], b[0]) for a, b in sides]
    return block(tuple(max(a[1], b[1]) - start for (a, b), start in zip(sides, corner)), corner)


def are_disjoint(first: Window, second: Window) -> bool:
    """Whether it is certain that two windows on one base share no entry."""
    for a, b in zip(first.coordinates, second.coordinates):
        if not a.indexed and not b.indexed:
            (low, high), (other_low, other_high) = first.reach(a), second.reach(b)
            if high < other_low or other_high < low:
                return True
    return False

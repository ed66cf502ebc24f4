"""Windows: the one description of which entries an indexing operation touches.

Note [Windows]
A window has a shape, and maps each position p in that shape to an entry of a base array. Along each
base axis the coordinate is

    start + sum(step * p[axis] for axis, step in steps) + (an index operand at p, if `indexed`)

Slices, transposes, broadcasts, diagonals and sliding windows need only steps; `x[i]` and `x[i:i+k]` add a
scalar index operand; `x[indices]` adds one of the window's shape. For a matrix, `x[::-1, i]` is

    Window((n,), (Coordinate(n - 1, ((0, -1),)), Coordinate(indexed=True)))

Coordinates are trusted to be in range: whoever takes an index from the user emits a Check first. The shape
may have run-time lengths, as that of `x[i:j]` does. Passes drop the axes along which a window only repeats,
so it must be in range even when such an axis is empty.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..base.types import GROWING, Array, Extent, Length, Shape, is_static, most


class Coordinate(NamedTuple):
    start: int = 0
    steps: tuple[tuple[int, int], ...] = ()  # (window axis, step), sorted by axis
    indexed: bool = False

    def __str__(self) -> str:
        terms = [f"p{axis}" if step == 1 else f"{step}*p{axis}" for axis, step in self.steps]
        terms += ["_"] * self.indexed
        if self.start or not terms:
            terms.append(str(self.start))
        return "+".join(terms).replace("+-", "-")


_INDEXED = Coordinate(indexed=True)


def along(axis: int, start: int = 0, step: int = 1) -> Coordinate:
    """The coordinate that follows one window axis."""
    return Coordinate(start, ((axis, step),))


class Window(NamedTuple):
    shape: Shape
    coordinates: tuple[Coordinate, ...]  # one per base axis

    @staticmethod
    def of(shape: Sequence[Extent], coordinates: Sequence[Coordinate]) -> Window:
        """The window in normal form, so that equal windows compare equal."""
        shape = tuple([n if type(n) is Length else int(n) for n in shape])

        def normal(coordinate: Coordinate) -> Coordinate:
            steps: dict[int, int] = {}
            for axis, step in coordinate.steps:
                steps[axis] = steps.get(axis, 0) + int(step)
            moving = sorted([pair for pair in steps.items() if pair[1] and shape[pair[0]] != 1])
            return Coordinate(int(coordinate.start), tuple(moving), coordinate.indexed)

        return Window(shape, tuple(map(normal, coordinates)))

    @staticmethod
    def whole(shape: Shape) -> Window:
        return Window.spread(shape, shape, range(len(shape)))

    @staticmethod
    def spread(base: Shape, shape: Shape, axes: Sequence[int]) -> Window:
        """Base axis k runs along window axis `axes[k]`: any mix of transposing and broadcasting."""
        make = _spread if is_static(base) and is_static(shape) else _spread.__wrapped__
        return make(tuple(base), tuple(shape), tuple(axes))

    @staticmethod
    def row(base: Shape, axis: int = 0, at: Coordinate = _INDEXED) -> Window:
        """`x[i]`, or the like along another axis. By default i is a scalar index operand."""
        others = [along(k) for k in range(len(base) - 1)]
        return Window.of(base[:axis] + base[axis + 1 :], [*others[:axis], at, *others[axis:]])

    def stacked(self, stack: Shape, shared: bool = False) -> Window:
        """The same window on each of a stack of bases, or else once for each on a base that they share."""
        depth = len(stack)
        moved = [
            c._replace(steps=tuple((depth + axis, by) for axis, by in c.steps)) for c in self.coordinates
        ]
        return Window.of(stack + self.shape, moved if shared else [*map(along, range(depth)), *moved])

    @property
    def index_count(self) -> int:
        return sum([coordinate.indexed for coordinate in self.coordinates])

    @property
    def still_axes(self) -> tuple[int, ...]:
        """The window axes that no step follows. Without index arrays, entries repeat along them."""
        moving = {axis for coordinate in self.coordinates for axis, _ in coordinate.steps}
        return tuple(axis for axis in range(len(self.shape)) if axis not in moving)

    @property
    def is_injective(self) -> bool:
        """Whether the steps alone prove that no entry is touched twice."""
        told_apart: set[int] = set()
        for coordinate in self.coordinates:
            reach = 0
            for axis, step in sorted(coordinate.steps, key=lambda pair: abs(pair[1])):
                if abs(step) <= reach:
                    break
                reach += abs(step) * (most(self.shape[axis]) - 1)
            else:
                told_apart.update(axis for axis, _ in coordinate.steps)
        return all(most(extent) <= 1 or axis in told_apart for axis, extent in enumerate(self.shape))

    def reach(self, coordinate: Coordinate) -> tuple[int, int]:
        """The least and greatest value of a coordinate, leaving out its index operand."""
        low = high = coordinate.start
        for axis, step in coordinate.steps:
            part = step * (most(self.shape[axis]) - 1)
            low, high = (low + part, high) if part < 0 else (low, high + part)
        return low, high

    def is_static(self, coordinate: Coordinate, extent: Extent) -> bool:
        """Whether `reach` can tell if a coordinate stays inside a base axis of this extent."""
        for axis, _ in coordinate.steps:
            if type(self.shape[axis]) is Length:
                return False
        return type(extent) is not Length and extent != GROWING

    def strides(self, base: Sequence[int]) -> list[int]:
        """Given those of the base."""
        strides = [0] * len(self.shape)
        for coordinate, stride in zip(self.coordinates, base):
            for axis, step in coordinate.steps:
                strides[axis] += step * stride
        return strides

    def then(self, view: Window) -> Window:
        """The window on our base that shows `view` of us. For index operands, see `Builder.compose`."""

        def composed(coordinate: Coordinate) -> Coordinate:
            inner = [(view.coordinates[axis], step) for axis, step in coordinate.steps]
            return Coordinate(
                coordinate.start + sum(step * part.start for part, step in inner),
                tuple((axis, step * by) for part, step in inner for axis, by in part.steps),
                coordinate.indexed or any(part.indexed for part, _ in inner),
            )

        return Window.of(view.shape, [composed(coordinate) for coordinate in self.coordinates])

    def strided(self, base: Array, indices: Sequence[Array]) -> Array:
        """A NumPy view of a non-empty window whose index operands are scalars."""
        offsets = iter(indices)
        starts = [c.start + (int(next(offsets)) if c.indexed else 0) for c in self.coordinates]
        for start, coordinate, extent in zip(starts, self.coordinates, base.shape):
            low, high = self.reach(coordinate._replace(start=start)) if coordinate.steps else (start, start)
            if low < 0 or high >= extent:
                raise AssertionError("an unchecked index left its array")
        first: Any = (*(slice(start, start + 1) for start in starts), ...)
        corner: Array = base[first]
        if not self.shape:
            return corner.reshape(())
        return np.lib.stride_tricks.as_strided(corner, self.shape, self.strides(base.strides))

    def positions(self, indices: Sequence[Array]) -> tuple[Array, ...]:
        """The window as a NumPy advanced index."""
        grid, offsets = np.indices(self.shape, sparse=True), iter(indices)

        def position(c: Coordinate) -> Array:
            moved = sum(step * grid[axis] for axis, step in c.steps) + (next(offsets) if c.indexed else 0)
            return np.broadcast_to(c.start + moved, self.shape)

        return tuple(map(position, self.coordinates))

    def __str__(self) -> str:
        return f"[{', '.join(map(str, self.coordinates))}]"


@lru_cache(maxsize=1024)  # nearly every operation of a trace broadcasts, and between few shapes
def _spread(base: Shape, shape: Shape, axes: tuple[int, ...]) -> Window:
    return Window.of(shape, [Coordinate() if n == 1 else along(axis) for n, axis in zip(base, axes)])


def block(shape: Shape, corner: Sequence[int]) -> Window:
    return Window.of(shape, [along(axis, start) for axis, start in enumerate(corner)])


def corner_of(window: Window) -> tuple[int, ...] | None:
    """Where a window starts, if it is a `block`."""
    corner = tuple(c.start for c in window.coordinates)
    is_block = len(corner) == len(window.shape) and is_static(window.shape)
    return corner if is_block and window == block(window.shape, corner) else None


def border_of(inner: Shape, corner: Sequence[int], whole: Shape) -> list[Window]:
    """The blocks that make up the rest of an array, around one block."""
    sides = []
    for axis, (before, n) in enumerate(zip(corner, inner)):
        for start, count in (0, before), (before + n, whole[axis] - before - n):
            shape, zeros = (*inner[:axis], count, *whole[axis + 1 :]), [0] * (len(whole) - axis - 1)
            sides += [block(shape, [*corner[:axis], start, *zeros])] * bool(count)
    return sides

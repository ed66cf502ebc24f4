"""What the trips of a loop share.

Note [Owning a slab]
Take `a[5*i + j + 1]` in a loop over i, with j below 5 in an inner loop. Trip i touches only the slab from
5*i + 1 to 5*i + 5 of that dimension. If every access to a buffer has one slab in common, no trip sees
what another wrote. This one fact lets loops be fused, vectorised and threaded.

A joined loop runs past the end of a row. Then `a[k, i]` is a slab only if k is the same throughout, and
`a[i, j]` with a joined j takes in as many rows as j covers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, TypeAlias

from ..base.types import most
from .entries import Axis, Buffer, Expr, Load, parts_of
from .loops import READ, WRITE, Access

# Names a term that stays the same throughout the loop, and gives None for one that varies.
Fixed: TypeAlias = Callable[[Axis | Expr], Hashable | None]


class Sharing(NamedTuple):
    """How all accesses of a loop to one buffer relate to its trips."""

    mode: str  # WRITE if they differ
    slabs: frozenset[Hashable]
    invariant: bool  # every trip touches the same entries

    @property
    def accumulates(self) -> bool:
        return self.mode not in (READ, WRITE)

    @property
    def allows_any_order(self) -> bool:
        return self.mode != WRITE or bool(self.slabs)

    def join(self, other: Sharing) -> Sharing:
        mode = self.mode if self.mode == other.mode else WRITE
        return Sharing(mode, self.slabs & other.slabs, self.invariant and other.invariant)


def _rows_covered(place: Load, dimension: int, but: Axis) -> tuple[int, int]:
    """How far down and up this dimension the joined axes of later ones run."""
    ends = [0, 0]
    for later in range(dimension + 1, len(place.at)):
        for term, step in place.at[later].terms:
            if isinstance(term, Axis) and term.is_joined and term is not but:
                row = math.prod(map(most, place.buffer.shape[dimension + 1 : later + 1]))
                ends[step > 0] += abs(step) * (term.extent - 1) // max(row, 1)
    return ends[0], ends[1]


def sharing(accesses: Iterable[Access], axis: Axis, fixed: Fixed) -> dict[Buffer, Sharing]:
    found: dict[Buffer, Sharing] = {}
    for place, mode in accesses:
        slabs, invariant = [], True
        for dimension, index in enumerate(place.at):
            stride, low, span, shift = 0, index.offset, 0.0, []
            for term, step in index.terms:
                if term is axis:
                    stride, invariant = step, False
                elif (name := fixed(term)) is not None:
                    shift.append((name, step))
                elif isinstance(term, Axis) and term.extent > 0:
                    low, span = low + min(0, step * (term.extent - 1)), span + abs(step) * (term.extent - 1)
                else:
                    span, invariant = float("inf"), invariant and axis not in parts_of([term])
            if stride and span < abs(stride):
                below, above = _rows_covered(place, dimension, axis)
                low, span = low - below, span + below + above
            if span < abs(stride):
                rows = place.overrun(dimension, axis)
                if all(fixed(term) is not None for row in rows for term, _ in row.terms):
                    slabs.append((dimension, stride, low, frozenset(shift), rows))
        use = Sharing(mode, frozenset(slabs), invariant)
        found[place.buffer] = found[place.buffer].join(use) if place.buffer in found else use
    return found

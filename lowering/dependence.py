"""What the trips of a loop share.

Note [Owning a slab]
Take `a[5*i + j + 1]` in a loop over i, with j below 5 in an inner loop. Trip i touches only the slab from
5*i + 1 to 5*i + 5 of that dimension. If every access to a buffer has one slab in common, no trip sees
what another wrote. This one fact lets loops be fused, vectorised and threaded.

A joined loop runs past the end of a row. Then `a[k, i]` is a slab only if k is the same throughout.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, TypeAlias

from .loops import READ, WRITE, Access, Axis, Buffer, Expr, parts_of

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
            if span < abs(stride):
                rows = place.overrun(dimension, axis)
                if all(fixed(term) is not None for row in rows for term, _ in row.terms):
                    slabs.append((dimension, stride, low, frozenset(shift), rows))
        use = Sharing(mode, frozenset(slabs), invariant)
        found[place.buffer] = found[place.buffer].join(use) if place.buffer in found else use
    return found

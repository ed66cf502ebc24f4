"""What a trace takes for granted about its arguments beyond their form, for each call to check."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Assumptions:
    current: set[tuple[type, str]] = field(default_factory=set)  # these cached properties are up to date
    distinct: set[type] = field(default_factory=set)  # no container holds one instance of these twice
    tied: set[type] = field(default_factory=set)  # the classes of which one object was several leaves
    pairs: dict[tuple[int, int], bool] = field(default_factory=dict)  # whether two leaves are one object
    markers: list[tuple[int, Any, bool]] = field(default_factory=list)  # whether a leaf is this object
    # Only while tracing: the call's leaves, and by a copy's id, that copy and the position of its leaf.
    leaves: Sequence[Any] = ()
    origins: dict[int, tuple[Any, int]] = field(default_factory=dict)

    def fit(self, leaves: Sequence[Any]) -> bool:
        """Whether `is` would answer for these leaves as it did in the trace."""
        return (
            (not self.distinct or self.distinct & _tied(leaves) <= self.tied)
            and all((leaves[j] is leaves[k]) == answer for (j, k), answer in self.pairs.items())
            and all((leaves[k] is marker) == answer for k, marker, answer in self.markers)
        )


def _tied(leaves: Sequence[Any]) -> set[type]:
    last = {id(x): k for k, x in enumerate(leaves)}
    return {type(x) for k, x in enumerate(leaves) if last[id(x)] != k}


_COLLECTED: ContextVar[Assumptions | None] = ContextVar("assumptions", default=None)


def assumed() -> Assumptions:
    """Where to note one. Outside `collecting` it is forgotten."""
    return _COLLECTED.get() or Assumptions()


@contextmanager
def collecting(leaves: Sequence[Any]) -> Iterator[Assumptions]:
    token = _COLLECTED.set(found := Assumptions(tied=_tied(leaves), leaves=leaves))
    try:
        yield found
    finally:
        _COLLECTED.reset(token)
        found.leaves, found.origins = (), {}

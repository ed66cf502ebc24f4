"""What a trace takes for granted about its arguments beyond their form, for each call to check."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class Assumptions:
    current: set[tuple[type, str]] = field(default_factory=set)  # these cached properties are up to date
    distinct: set[type] = field(default_factory=set)  # no container holds one instance of these twice


_COLLECTED: ContextVar[Assumptions | None] = ContextVar("assumptions", default=None)


def assumed() -> Assumptions:
    """Where to note one. Outside `collecting` it is forgotten."""
    return _COLLECTED.get() or Assumptions()


@contextmanager
def collecting() -> Iterator[Assumptions]:
    token = _COLLECTED.set(found := Assumptions())
    try:
        yield found
    finally:
        _COLLECTED.reset(token)

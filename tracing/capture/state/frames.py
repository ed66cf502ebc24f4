"""The objects that the effects of one running call share.

Note [Homes]
IR values have no identity, but `self.a = self.b = y` must store one array twice, and `y[0] = 1` must then
show in it. So an array or a container that is stored outside the call gets a *home*: the shelf on which
each call keeps the plain object that it made for it. In a kept loop a shelf serves every trip, and the
indices of the loops tell its objects apart. An argument or an input is put on its shelf on entry.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

from ....base.guards import found_at
from ....ir.program import Value, Var


@dataclass(eq=False)
class Shelf:
    seen: Any = None  # the plain object, if it is older than the call; only while tracing, unless it is fixed
    is_fixed: bool = False  # whether that is the object in every call
    param: Var | None = None  # whose argument is the object
    way: tuple[Any, ...] = ()  # or by which a container is found: see `Inputs.ways`
    is_needed: bool = False  # whether any effect looks for it

    def get(self, trips: tuple[int, ...]) -> Any:
        """None if this call has not made the object."""
        if self.is_fixed:
            return self.seen
        held, x = _thread.frames[-1].get(self, (None, None)) if self.is_needed else (None, None)
        return x if held == trips else None

    def put(self, trips: tuple[int, ...], x: Any) -> None:
        if self.is_needed:
            _thread.frames[-1][self] = trips, x


class Home(NamedTuple):
    shelf: Shelf
    trips: tuple[Value, ...] = ()  # the indices of the kept loops that the object was made in


class _Thread(threading.local):
    def __init__(self) -> None:
        self.frames: list[dict[Shelf, tuple[tuple[int, ...], Any]]] = []


_thread = _Thread()


class Frame:
    """The shelves of one call. The native entry closes it by dropping it."""

    __slots__ = ("frames", "held")

    def __init__(
        self,
        shelves: Sequence[Shelf | None],
        containers: Sequence[Shelf],
        check: Callable[[Sequence[Any]], None] | None,
        objects: Sequence[Any],
    ) -> None:
        """The objects are an array for each of the shelves, and then the arguments."""
        self.frames: list[Any] = []
        if check:
            check(objects[: len(shelves)])
        frame: dict[Any, Any] = {shelf: ((), x) for shelf, x in zip(shelves, objects)}
        for shelf in containers:
            start, *keys = shelf.way
            x = objects[len(shelves) + start] if type(start) is int else found_at(*start)
            frame[shelf] = (), reduce(found_at, keys, x)
        self.frames, self.held = _thread.frames, frame
        self.frames.append(frame)

    def close(self) -> None:
        frames, self.frames = self.frames, []
        frames[:] = [x for x in frames if x is not self.held]  # a debugger may have kept it past its turn

    __del__ = close

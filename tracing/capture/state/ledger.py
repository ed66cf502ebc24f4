"""What one trace has written outside the call. The hooks in `writes/` keep it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from ....base.errors import NOWHERE, Location
from ....base.forms import Binding, Contents, Guard, Static
from ...core.decisions import Decision, How, Treat
from ...core.storage import Cell, Guess
from ...core.trace import Scope
from .frames import Home, Shelf
from .inputs import Inputs, place_of


class Ledger(Inputs):
    def __init__(self, decisions: set[Decision]) -> None:
        super().__init__(decisions)
        self.variables: dict[tuple[int, Any], Any] = {}  # for each written place, what holds its value
        self.stand_ins: dict[int, Any] = {}  # by the id of a shared container
        self.changed: dict[int, tuple[Any, Location]] = {}  # the owners of those places, and such containers
        self.scrambled: set[int] = set()  # the containers that are changed at places that are not known
        self.asked_for: set[int] = set()  # those of which a part was read
        self.patched: dict[Cell, Location] = {}  # the arrays from outside that are changed in place
        self.patches: dict[Any, Cell] = {}  # the array that each of some effects writes to
        self.homes: dict[int, tuple[Any, Home]] = {}  # of containers and records: see Note [Homes]
        self.shelves: dict[Shelf, Any] = {}  # each with what it is for, which must outlive it
        self.lent: dict[int, list[tuple[Any, Scope]]] = {}  # the copies of a container that inner calls got
        self.stored: list[Cell] = []  # the arrays that may have been stored so far
        self.guessed: dict[Cell, set[frozenset[Guess]]] = {}  # what each view of one that is stored rests on

    def fall_backs(self) -> list[Decision]:
        """What would let a trace see plain values and containers where this one has not."""
        live = [taken.input for taken in self.taken.values() if taken.leaves]
        unread = [x.real for x in self.stand_ins.values() if id(x) not in self.homes]
        pins = [Treat(NOWHERE, How.PINNED, Static(x.owner), x.key) for x in live]
        return [*pins, *(Treat(NOWHERE, How.COPIED, Static(x)) for x in unread)]

    def require_untouched(self, at: Location | None = None) -> None:
        if self.is_outdated:  # another thread may be running these writes, which must not be undone
            self.guards = {key: guard for key, guard in self.guards.items() if not self.is_written(guard)}
        super().require_untouched(at)

    def guards_since(self, count: int) -> list[Guard]:
        return list(islice(reversed(self.guards.values()), len(self.guards) - count))

    def is_written(self, guard: Guard) -> bool:
        """Whether the function is known to change what this guards."""
        if isinstance(guard, Binding):
            return self.treats(How.WRITTEN, *place_of(guard))
        if isinstance(guard, Contents):
            return self.treats(How.PATCHED, guard.array)
        return self.treats(How.SHARED, guard.container)

    def is_varying(self, guard: Guard) -> bool:
        """Or it has changed between calls."""
        if isinstance(guard, Binding):
            return self.is_live(*place_of(guard))
        return id(guard.array if isinstance(guard, Contents) else guard.container) in self.varied

    def is_exposed(self, cell: Cell) -> bool:
        """Whether an array may be one that the caller can get at."""
        return cell.outside or cell.given or cell.source is not None or self.is_stored(cell)

    def is_stored(self, cell: Cell) -> bool:
        return cell.escaped or (cell.home is not None and cell in self.stored)

    @contextmanager
    def before(self, count: int) -> Iterator[None]:
        """As when only so many arrays had been stored."""
        later, self.stored[count:] = self.stored[count:], []
        try:
            yield
        finally:
            self.stored += later

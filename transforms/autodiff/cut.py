"""The cheapest set of values to store, such that everything needed can be recomputed from it."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from ...ir.program import Value

_Port: TypeAlias = tuple[Value, bool]  # a value as it is wanted (False), or as it is recomputed (True)


def cheapest_cut(
    needed: Iterable[Value],
    price: Callable[[Value], float],
    inputs: Callable[[Value], Sequence[Value] | None],
) -> tuple[set[Value], set[Value]]:
    """The values to store and those to recompute. `inputs` is None for what cannot be recomputed.

    This is a minimum cut between the needed values and those that cannot be recomputed. A failed search
    closes all that it saw for good, so the work stays close to linear. Ties favour storing.
    """
    room: dict[_Port, dict[_Port, float]] = {}
    opened: set[_Port] = set()
    closed: set[_Port] = set()

    def exits(port: _Port) -> dict[_Port, float]:
        edges = room.setdefault(port, {})
        if port not in opened:
            opened.add(port)
            value, recomputed = port
            if recomputed:
                edges.update({(source, False): math.inf for source in inputs(value) or ()})
            else:
                edges[value, True] = price(value)
        return edges

    def search(start: _Port) -> list[tuple[_Port, _Port]]:
        came_from, pending = {start: start}, deque([start])
        while pending:
            port = pending.popleft()
            if port[1] and inputs(port[0]) is None:
                path = []
                while port != start:
                    path.append((came_from[port], port))
                    port = came_from[port]
                return path
            for target, left in exits(port).items():
                if left > 0 and target not in came_from and target not in closed:
                    came_from[target] = port
                    pending.append(target)
        closed.update(came_from)
        return []

    for value in needed:
        while (value, False) not in closed and (path := search((value, False))):
            amount = min(room[a][b] for a, b in path)
            for a, b in path:
                room[a][b] -= amount
                room.setdefault(b, {})[a] = room.get(b, {}).get(a, 0) + amount
    again = {value for value, recomputed in closed if recomputed}
    return {value for value, _ in closed} - again, again

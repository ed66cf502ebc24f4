"""The zeros of event functions along a solution."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....derivatives import Jvp
from ...probes import held
from ...staging import Staged
from .stepping import Pieces, horner


class Event:
    """One function, with the times at which it has crossed zero so far."""

    def __init__(self, function: Staged, original: Any, t0: Any, y0: Any) -> None:
        terminal = getattr(original, "terminal", None) or 0
        if terminal < 0 or int(terminal) != terminal:
            raise ValueError("The `terminal` attribute of each event must be a boolean or positive integer.")
        self.function, self.limit, self.direction = function, int(terminal), getattr(original, "direction", 0)
        self.height, self.times = function.value(t0, y0), list[Any]()

    def crossing(self, t: Any, h: Any, y: Any, piece: Any) -> Any:
        """The fraction of a step that ends at `y`, or inf if there is none."""
        before, self.height = self.height, self.function.value(t + h, y)
        rises = (before <= 0) & (self.height >= 0) & (self.direction >= 0)
        falls = (before >= 0) & (self.height <= 0) & (self.direction <= 0)
        if not (rises | falls):
            return np.float64(np.inf)
        low, high = np.float64(0), np.float64(before != 0)
        while high - low > 2e-16:
            middle = (low + high) / 2
            if self.function.value(t + middle * h, horner(piece, middle)) * np.sign(before) > 0:
                low = middle
            else:
                high = middle
        return high

    def smooth_time(self, pieces: Pieces, t: Any) -> Any:
        """A zero near t. Three of Newton's steps give it the right derivatives up to the seventh."""
        for _ in range(3):
            height, rate = Jvp(lambda t: self.function.at(t, pieces.at(t)))((t,), (np.float64(1),))
            t = t - height / rate
        return t


def watch_all(events: list[Event], t: Any, h: Any, z: Any, new: Any, piece: Any) -> Any:
    """Note the crossings in a step, up to the first that ends the integration. Gives its fraction, or inf."""
    fractions, stop = [event.crossing(t, h, new[0], piece) for event in events], np.float64(np.inf)
    for event, s in zip(events, fractions):
        if event.limit and len(event.times) + 1 >= event.limit:
            stop = np.minimum(stop, s)
    for event, s in zip(events, fractions):
        if s <= 1 and s <= stop:
            event.times.append(held(t + s * h))
    return stop

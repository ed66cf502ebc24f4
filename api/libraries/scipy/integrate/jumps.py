"""Finding a jump of an integrand or a right-hand side, whose place depends on what is differentiated.

Its movement is part of the true slope, and no sum over samples sees it. So it is an error. A kink is a
jump of the slope, so one that moves is an error for a second derivative.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ....custom import Custom
from ...staging import Staged, is_differentiated, require_smooth

_MOVING = "at a place that depends on what is differentiated"
_HALVINGS = 34
_SHIFT = 1e-6  # far more than what the halvings leave


class Breaks:
    """The search along one integration."""

    def __init__(self, what: str, hint: str, may_jump: bool) -> None:
        self.what, self.hint, self.may_jump, self.has_kink = what, hint, may_jump, False

    def look(self, f: Staged, path: Callable[[Any, Any], tuple[Any, ...]]) -> None:
        """`path(s, by)` gives the arguments of `f.probe`."""
        if self.may_jump:
            is_moving = _has_moving_jump(lambda s, by: f.moved(by, *path(s, by)[1:]))
            require_smooth(not is_moving, f"{self.what} jumps, {_MOVING}", self.hint)
        self.has_kink |= _has_moving_jump(lambda s, by: f.probe(*path(s, by), by=by))

    def guarded(self, x: Any, *inputs: Any) -> Any:
        """x, for a factor of the result. Without a second derivative, the search for kinks is dead code."""
        if self.has_kink is False:
            return x
        return _once(x, inputs, self.has_kink, f"{self.what} has a kink, {_MOVING}", self.hint)


@Custom
def _once(x: Any, inputs: Any, has_kink: Any, message: str, hint: str) -> Any:
    return x.copy()


@_once.pushforward
def _(x: Any, inputs: Any, has_kink: Any, message: str, hint: str, *_: Any) -> Any:
    require_smooth(not (is_differentiated(*inputs) & has_kink), f"{message} twice", hint)
    return x.copy(), None


def _has_moving_jump(sample: Callable[[Any, Any], Any]) -> Any:
    """`sample(s, by)` is the function at s from 0 to 1, with its inputs moved along the probe."""
    low, high = np.float64(0), np.float64(1)
    left = right = sample(low, 0.0)
    least, halvings, middle = 0.0, 0, high
    while halvings <= _HALVINGS and (halvings == 0 or _size(right - left) > least):
        found = sample(middle, 0.0)
        found = np.where(np.isnan(found), left, found)[()]  # as `x / abs(x)` is at its jump
        if halvings == 0 or _size(found - left) > _size(right - found):
            high, right = middle, found
        else:
            low, left = middle, found
        if halvings == 0:  # a smooth change falls below this within a few halvings
            least = 0.02 * _size(right - left) + 1e-9 * _size(right)
        halvings, middle = halvings + 1, (low + high) / 2
    if halvings <= _HALVINGS:
        return False
    bend = -2 * np.stack([left, right])  # on both sides, since one may be a tie, which lies half-way
    for k in range(halvings - _HALVINGS + 3):  # 4, in one copy of the function
        bend[k % 2] += sample(high if k % 2 else low, _SHIFT if k < 2 else -_SHIFT)
    return bool(_size(bend) > 0.5 * _size(right - left))


def _size(x: Any) -> Any:
    return np.max(abs(x), initial=0.0)

"""Finding a jump of an integrand or a right-hand side, whose place depends on what is differentiated.

Its movement is part of the true slope, and no sum over samples sees it. So it is an error. A kink is a
jump of the slope, so one that moves is an error for a second derivative, and so on for higher ones.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ....custom import Custom
from ...probes import Probes, by_order, held, witness
from ...staging import Staged, require_smooth

_MOVING = "at a place that depends on what is differentiated"
_HALVINGS = 34
_SHIFT = 1e-6  # far more than what the halvings leave


class Breaks:
    """The search along one integration, of which `starts` are the inputs that f does not capture."""

    def __init__(self, what: str, hint: str, f: Staged, may_jump: bool, *starts: Any) -> None:
        self.what, self.hint, self.may_jump, self.has_kink = what, hint, may_jump, False
        self.probes, self.watched = f.probes(), witness(*starts, *f.captures)

    def look(self, firsts: Any, lasts: Any, higher: Any) -> None:
        """Along a line, given f's two arguments at both ends. The last has a row for its probe.

        The rows in `higher` are the probes beyond that one. Any that are missing are zero.
        """
        if self.may_jump:
            is_moving = _has_moving_jump(partial(_sample, self.probes, 0, held(firsts), held(lasts)), _SHIFT)
            require_smooth(not is_moving, f"{self.what} jumps, {_MOVING}", self.hint)
        self.has_kink |= by_order(_has_kink, self.watched, self.probes, firsts, lasts, higher)

    def guarded(self, x: Any) -> Any:
        """x, for a factor of the result, so that a kink is an error only if that has slopes."""
        if self.has_kink is False:
            return x
        message = f"{self.what} has a kink or a jump, {_MOVING} more than once"
        return _smooth(x, self.watched, self.has_kink, message, self.hint)


@Custom
def _smooth(x: Any, watched: Any, has_kink: Any, message: str, hint: str) -> Any:
    return x.copy()


@_smooth.pushforward
def _(x: Any, watched: Any, has_kink: Any, message: str, hint: str, *_: Any) -> Any:
    require_smooth(not has_kink, message, hint)
    return x.copy(), None


def _sample(probes: Probes, order: int, firsts: Any, lasts: Any, s: Any, by: Any) -> Any:
    """The function and `order` probes, at s from 0 to 1, with its inputs moved along their path."""
    x = firsts[0] + s * (firsts[1] - firsts[0]) if firsts.dtype.kind == "f" else firsts[0]
    rows = lasts[0] + s * (lasts[1] - lasts[0])
    moved = rows[: order + 1].copy()
    for k in iter(range(1, len(rows))):
        ahead = rows[k : k + order + 1]
        moved[: len(ahead)] += by**k / math.factorial(k) * ahead
    return probes.moved(by)(x, moved)


def _has_kink(order: int, probes: Probes, firsts: Any, lasts: Any, higher: Any) -> Any:
    """A jump of the probe of order k matters if its place moves, to order `order - k` or less."""
    if order == 1:
        return False
    blank = np.zeros((2, order, *lasts.shape[2:]))
    lasts, found = np.concatenate([lasts, higher, blank], 1)[:, : order + 1], False
    sample, k = partial(_sample, probes, order - 1, firsts, lasts), np.int64(0)
    while not found and k < order:
        found = _has_moving_jump(lambda s, by: sample(s, by)[k], _SHIFT ** (1 / (order - k)))  # noqa: B023
        k += 1
    return found


def _has_moving_jump(sample: Callable[[Any, Any], Any], shift: Any) -> Any:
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
        bend[k % 2] += sample(high if k % 2 else low, shift if k < 2 else -shift)
    return bool(_size(bend) > 0.5 * _size(right - left))


def _size(x: Any) -> Any:
    return np.max(abs(x), initial=0.0)

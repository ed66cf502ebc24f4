"""Finding a jump of an integrand or a right-hand side, whose place depends on what is differentiated.

Its movement is part of the true slope, and no sum over samples sees it. So it is an error.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

_HALVINGS = 34
_SHIFT = 1e-6  # far more than what the halvings leave


def has_moving_jump(sample: Callable[[Any, Any], Any]) -> Any:
    """`sample(s, by)` is the function at s from 0 to 1, with its inputs moved along the probe."""
    low, high = np.float64(0), np.float64(1)
    left = right = sample(low, 0.0)
    least, halvings, middle = 0.0, 0, high
    while halvings <= _HALVINGS and (halvings == 0 or _size(right - left) > least):
        found = sample(middle, 0.0)
        if halvings == 0 or _size(found - left) > _size(right - found):
            high, right = middle, found
        else:
            low, left = middle, found
        if halvings == 0:  # a smooth change falls below this within a few halvings
            least = 0.02 * _size(right - left) + 1e-9 * _size(right)
        halvings, middle = halvings + 1, (low + high) / 2
    if halvings <= _HALVINGS:
        return False
    bend = -2 * left
    for side in range(-1, halvings - _HALVINGS + 1, 2):  # -1 and 1, in one copy of the function
        bend = bend + sample(low, side * _SHIFT)
    return bool(_size(bend) > 0.5 * _size(right - left))


def _size(x: Any) -> Any:
    return np.max(abs(x), initial=0.0)

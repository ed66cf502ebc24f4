"""What the guards of forms.py mean: whether the state that a trace read is unchanged."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np

from .forms import Binding, Contents, Guard, Missing, Part, Static

ABSENCES = (LookupError, AttributeError, ValueError)  # the last is an empty closure cell's


def look_up(owner: Any, key: Any, item: bool) -> Any:
    try:
        return owner[key] if item else getattr(owner, key)
    except ABSENCES:
        return Missing.MISSING


def is_item_of(owner: Any) -> bool:
    return issubclass(type(owner), (dict, list, tuple, deque))


def found_at(owner: Any, key: Any) -> Any:
    """What an input reads. It makes no entry in a defaultdict."""
    if type(key) is Part:
        return owner if key is Part.WHOLE else len(owner)
    if issubclass(type(owner), dict):
        return dict.get(owner, key, Missing.MISSING)
    return look_up(owner, key, is_item_of(owner))


def members(container: Any) -> list[Any]:
    if isinstance(container, dict):
        return [part for entry in container.items() for part in entry]
    return list(container)


def holds(guard: Guard) -> bool:
    if isinstance(guard, Binding):
        return guard.expected.matches(look_up(guard.owner, guard.key, guard.item))
    if isinstance(guard, Contents):
        now, then = guard.array, guard.snapshot
        same_type = now.dtype == then.dtype and now.shape == then.shape
        return same_type and np.ndarray.tobytes(now) == np.ndarray.tobytes(then)
    found = members(guard.container)
    return len(found) == len(guard.expected) and all(map(Static.matches, guard.expected, found))

"""Slices whose length changes from trip to trip, such as `x[:i]`.

Such a slice is taken as a selection by a mask, so the loop around it can stay a loop. A selection is a copy
where a slice is a view, so this is done only where the slice is assigned to or is used up at once.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ....ir.elementwise import Elementwise
from ....ir.program import number_in
from ...core.known import distance
from ...core.operands import value_of
from ...core.trace import current
from ...core.traced import Traced, TracedArray, wrap


def as_mask(x: Any, key: Any) -> tuple[Any, Any]:
    """An array and a key that select what `x[key]` does: the same ones, unless it has a ragged slice."""
    parts = key if type(key) is tuple else (key,)
    if not isinstance(x, TracedArray) or not all(type(part) is slice or _is_int(part) for part in parts):
        return x, key
    ragged = [k for k, part in enumerate(parts) if type(part) is slice and _is_ragged(part)]
    if len(ragged) != 1:
        return x, key
    (position,) = ragged
    whole = x[(*parts[:position], slice(None), *parts[position + 1 :])]
    axis = sum(type(part) is slice for part in parts[:position])
    places, part, before = np.arange(whole.shape[axis]), parts[position], [slice(None)] * axis
    if aligned := _aligned(part, len(places)):
        return whole[(*before, aligned[0])], (*before, aligned[1]) if axis else aligned[1]
    ends = (np.greater_equal, part.start), (np.less, part.stop)
    masks = [compare(places, end + len(places) * (end < 0)) for compare, end in ends if end is not None]
    mask = masks[0] & masks[1] if masks[1:] else masks[0]
    return whole, (*before, mask) if axis else mask


def _aligned(part: slice, size: int) -> tuple[slice, Any] | None:
    """For a fixed start: the longest such slice, and a mask that is alike for `[:i]` and `[1 : i + 1]`."""
    start, trace = 0 if part.start is None else part.start, current()
    if type(start) is not int or start < 0 or not isinstance(part.stop, Traced):
        return None
    base, offset = value_of(part.stop), 0
    low, high = trace.bounds_of(base)
    if low < 0 or not start < high <= size:
        return None
    while (stmt := trace.definitions.get(base)) and stmt.op == Elementwise("add"):
        added = number_in(stmt.operands[1])
        if added is None or trace.bounds_of(stmt.operands[0])[1] >= 2**62:  # the sum may have wrapped
            break
        base, offset = stmt.operands[0], offset + int(added)
    return slice(start, high), np.less(np.arange(start - offset, high - offset), wrap(base))


def _is_int(x: Any) -> bool:
    return isinstance(x, int | np.int64) and not isinstance(x, bool)


def _is_ragged(part: slice) -> bool:
    ends = [end for end in (part.start, part.stop) if end is not None]
    traced = [end for end in ends if isinstance(end, Traced)]
    if part.step is not None or not traced or not all(map(_is_int, ends)):
        return False
    if len(traced) == 2 and distance(value_of(part.start), value_of(part.stop)) is not None:
        return False
    return any(end.known(floats=True) is None for end in traced)

"""Interval arithmetic on integers, with which tracing and simplification both prove checks needless."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import TypeAlias

import numpy as np

from ..base.types import DType
from .program import Const, Value

Interval: TypeAlias = tuple[int, int]  # both ends included


@cache
def limits(dtype: DType) -> Interval:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def interval_of(value: Value, known: Mapping[Value, Interval]) -> Interval:
    """The least and the greatest that the entries of an integer or boolean value can be."""
    if isinstance(value, Const):
        return int(value.data.min()), int(value.data.max())
    return known.get(value) or limits(value.type.dtype)


def hull(intervals: Iterable[Interval]) -> Interval:
    lows, highs = zip(*intervals)
    return min(lows), max(highs)


def index_interval(count: Interval) -> Interval:
    """Of the index of a loop with such a count."""
    return 0, max(count[1] - 1, 0)


def subtract(a: Interval, b: Interval) -> Interval:
    return a[0] - b[1], a[1] - b[0]


def _multiply(a: Interval, b: Interval) -> Interval:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


def _floor_divide(a: Interval, b: Interval) -> Interval | None:
    corners = [x // y for x in a for y in b] if b[0] > 0 else []
    return (min(corners), max(corners)) if corners else None


def _bitwise_and(a: Interval, b: Interval) -> Interval | None:
    highs = [high for low, high in (a, b) if low >= 0]
    return (0, min(highs)) if highs else None


def _mixed_bits(a: Interval, b: Interval) -> Interval | None:
    return (0, 2 ** max(a[1], b[1]).bit_length() - 1) if min(a[0], b[0]) >= 0 else None


# For each primitive, the interval of its result before that wraps around; None where nothing is known.
INTERVALS: dict[str, Callable[..., Interval | None]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "subtract": subtract,
    "multiply": _multiply,
    "negative": lambda a: (-a[1], -a[0]),
    "absolute": lambda a: (max(a[0], -a[1], 0), max(-a[0], a[1])),
    "maximum": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "minimum": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "floor_divide": _floor_divide,
    "remainder": lambda a, b: (min(b[0] + 1, 0), max(b[1] - 1, 0)),
    "bitwise_and": _bitwise_and,
    "bitwise_or": _mixed_bits,
    "bitwise_xor": _mixed_bits,
}

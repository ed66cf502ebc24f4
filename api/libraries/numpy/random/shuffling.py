"""Shuffles in place. They draw as a permutation does, and are followed so that they can change a list."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....tracing.core.ports import ports
from ....tracing.core.registry import unsupported
from .picking import permutation


@ports(np.random.Generator.shuffle, always=True)
def _shuffle(generator: Any, x: Any, axis: Any = 0) -> None:
    if isinstance(x, np.ndarray):
        if len(x) and x.size:
            x[...] = permutation(generator, x, axis)
    elif type(x) is not list:
        raise unsupported(f"shuffling a {type(x).__name__}", "shuffle a list or an array")
    elif axis != 0:
        raise NotImplementedError("Axis argument is only supported on ndarray objects")
    elif x:
        items = list(x)
        x[:] = [items[k] for k in permutation(generator, len(items))]


@ports(np.random.RandomState.shuffle, always=True)
def _legacy_shuffle(generator: Any, x: Any) -> None:
    _shuffle(generator, x)

"""The loops that tracing follows, so that it can keep them."""

from __future__ import annotations

from typing import Any

import numpy as np


def packed(x: Any) -> Any:
    """A long list of floats as an array, so that a kept loop's list need not be written out."""
    if type(x) is dict:
        return {key: packed(item) for key, item in x.items()}
    is_long = type(x) is list and len(x) > 16
    return np.array(x) if is_long and isinstance(x[-1], float) and isinstance(x[0], float | int) else x


def mapped(function: Any, items: Any, args: Any, kwargs: Any) -> Any:
    return packed([function(item, *args, **kwargs) for item in items])


def decayed_mean(x: Any, alpha: Any, adjust: Any, ignore_na: Any, fills_gaps: Any) -> Any:
    """Of a vector. If it `fills_gaps`, a value takes all the weight that was lost since the last."""
    mean: Any = np.float64(0)
    weight: Any = np.float64(0)
    means = np.zeros(len(x))
    for k in range(len(x)):
        is_seen = x[k] == x[k]
        weight = np.where(is_seen | (not ignore_na), weight * (1 - alpha), weight)[()]
        new = 1.0 if adjust else np.where(fills_gaps, 1 - weight, alpha)
        mean = np.where(is_seen, (weight * mean + new * x[k]) / (weight + new), mean)[()]
        weight = np.where(is_seen, weight + new if adjust else 1.0, weight)[()]
        means[k] = mean
    return means

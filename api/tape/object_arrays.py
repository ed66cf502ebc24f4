"""NumPy calls that reach a tape's variables by a way round.

Note [Object arrays]
`np.array([v, w])` asks each entry for an ndarray, and tells nobody. So a scalar variable answers with an
array of dtype object that holds the variable itself. NumPy computes with such an array entry by entry, which
the tape records like any scalar code, and it is stacked into one variable where it next meets gradfuse.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..base.types import Array


def boxed(variable: Any) -> Array:
    """An object array of a variable's entries."""
    box = np.empty(variable.shape, object)
    for index in np.ndindex(box.shape):
        box[index] = variable[index] if isinstance(variable.value, np.ndarray) else variable
    return box


def is_object_array(x: Any) -> bool:
    return type(x) is np.ndarray and x.dtype.kind == "O"


def _unique(ar: Any, return_index: bool = False, *args: Any, axis: Any = None, **kwargs: Any) -> Any:
    _, first, *rest = np.unique(ar.value, True, *args, axis=axis, **kwargs)
    values = np.take(ar, first, axis)
    extras = [first, *rest] if return_index else rest
    return (values, *extras) if extras else values


def _trim_zeros(filt: Any, *args: Any, **kwargs: Any) -> Any:
    nonzero = filt.value != 0
    if filt.ndim != 1:
        raise ValueError("on a tape, trim_zeros takes an array of rank 1")
    front = len(filt) - len(np.trim_zeros(nonzero, "f"))
    kept = np.trim_zeros(nonzero, *args, **kwargs)
    start = front if kept[:1].all() else 0
    return filt[start : start + len(kept)]


# The length of their result depends on the data, so they have no trace. Here they are plain indexing.
PICKING: dict[Any, Callable[..., Any]] = {np.unique: _unique, np.trim_zeros: _trim_zeros}

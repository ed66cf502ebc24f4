"""The positions that a mask selects."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....base.types import BOOL, INT64, Length, Type, most
from ....ir.ops import Scan
from ....ir.program import Const, Value, lengths_of
from ....ir.window import Coordinate, Window
from ...core.known import once, token
from ...core.operands import as_array, shape_of, value_of
from ...core.registry import implements
from ...core.sizes import Size, extent, integer, larger
from ...core.trace import current
from ...core.traced import wrap
from ..common import bounded
from .unselected import Selecting


def _chosen(mask: Value) -> Value:
    """Each position is written to the place of the next one that is selected, and the last write stays."""
    trace, shape = current(), (current().size_of(mask.type.shape),)
    ones = trace.cast(trace.reshape(mask, shape), INT64)
    count, places = (
        trace.reduce("add", ones, [0]),
        trace.apply("subtract", trace.one(Scan("add", 0), ones), ones),
    )
    window = Window(shape, (Coordinate(indexed=True),))
    gathered = trace.write(Const(Type(INT64, shape), 0), window, trace.iota(shape, 0), places)
    trace.bounds[count] = 0, most(shape[0])
    return trace.read(gathered, Window.whole((extent(integer(wrap(count), specialise=False)),)))


def unravelled(flat: Any, shape: tuple[Size, ...]) -> tuple[Any, ...]:
    """The coordinates of flat positions that are in range."""
    coordinates = []
    for size in reversed(shape[1:]):
        coordinates.append(bounded(flat % larger(size, 1), size))
        flat = flat // larger(size, 1)
    return (bounded(flat, shape[0]), *reversed(coordinates))


@implements(np.nonzero, np.ndarray.nonzero)
def nonzero(a: Any) -> tuple[Any, ...]:
    mask = value_of(a, BOOL)
    if not mask.type.shape:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    if isinstance(mask, Const) and mask.type.is_static:
        return tuple(map(as_array, np.nonzero(mask.array)))
    flat = once(("nonzero", token(mask)), lambda: _chosen(mask))
    trace, coordinates = current(), unravelled(wrap(flat), shape_of(a))
    if type(length := flat.type.shape[0]) is Length and length.value not in lengths_of([mask]):
        chosen = trace.masks.setdefault(length.value, Selecting(mask, trace.scope))
        if token(chosen.mask) == token(mask):
            chosen.axes.update((x.read(), axis) for axis, x in enumerate(coordinates))
    return coordinates


@implements(np.flatnonzero)
def _flatnonzero(a: Any) -> Any:
    return nonzero(np.ravel(as_array(a)))[0]


@implements(np.argwhere)
def _argwhere(a: Any) -> Any:
    return np.stack(nonzero(np.atleast_1d(as_array(a))), axis=1)[:, : len(shape_of(a))]

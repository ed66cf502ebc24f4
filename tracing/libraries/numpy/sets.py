"""`np.unique` and the functions of sets. A gradient goes to the first of equal entries."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib import _arraysetops_impl as results  # type: ignore[attr-defined,unused-ignore]

from ....base.types import INT64
from ...core.operands import as_array, axis_of, static
from ...core.registry import implements
from ..common import bounded, only, variant
from .creation import arange, zeros


def _flat(x: Any) -> Any:
    return np.ravel(as_array(x))


def _starts_a_run(ordered: Any, equal_nan: bool) -> Any:
    """Which rows of a sorted array differ from the one before."""
    places = arange(ordered.length())
    before = ordered[bounded(np.maximum(places - 1, 0), ordered.length())]
    differs = ordered != before
    differs = differs & (before == before) if equal_nan and ordered.dtype.kind in "fc" else differs
    return np.any(differs, tuple(range(1, ordered.ndim))) | (places == 0)


@implements(np.unique)
def _unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
    sorted: Any = True,
) -> Any:
    """The values are always in order, which `sorted=False` allows."""
    ar, equal_nan = as_array(ar), bool(static(equal_nan, "equal_nan"))
    rows = _flat(ar) if axis is None else np.moveaxis(ar, axis_of(axis, ar.ndim), 0)
    keys = rows.reshape(rows.length(), np.size(rows, tuple(range(1, rows.ndim)))).T[::-1]
    order = np.lexsort(keys) if len(keys) else arange(rows.length())
    is_first = _starts_a_run(rows[order], equal_nan and rows.ndim == 1)
    starts = np.flatnonzero(is_first)
    inverse = zeros((rows.length(),), INT64)
    inverse[order] = np.cumsum(is_first) - 1
    counts = zeros((starts.size,), INT64)
    np.add.at(counts, inverse, 1)
    found = [
        (True, np.take(ar, order[starts], axis)),
        (return_index, order[starts]),
        (return_inverse, inverse.reshape(ar.shape) if axis is None else inverse),
        (return_counts, counts),
    ]
    asked = tuple(result for flag, result in found if static(flag, "an option of np.unique"))
    return asked if len(asked) > 1 else asked[0]


@variant(np.unique_values, cls=None, options=())
@variant(np.unique_counts, cls=results.UniqueCountsResult, options=(False, False, True))
@variant(np.unique_inverse, cls=results.UniqueInverseResult, options=(False, True))
@variant(np.unique_all, cls=results.UniqueAllResult, options=(True, True, True))
def _unique_with(cls: Any, options: tuple[bool, ...], x: Any, /) -> Any:
    found = _unique(x, *options, equal_nan=False)
    return cls(*found) if cls else found


@implements(np.union1d)
def _union1d(ar1: Any, ar2: Any) -> Any:
    return _unique(np.concatenate([_flat(ar1), _flat(ar2)]))


def _as_set(x: Any, assume_unique: Any) -> Any:
    """The values, and where each stands."""
    return (_flat(x), arange(_flat(x).size)) if static(assume_unique, "assume_unique") else _unique(x, True)


@implements(np.intersect1d)
def _intersect1d(ar1: Any, ar2: Any, assume_unique: Any = False, return_indices: Any = False) -> Any:
    (a, in_a), (b, in_b) = _as_set(ar1, assume_unique), _as_set(ar2, assume_unique)
    both = np.concatenate([a, b])
    order = np.argsort(both, stable=True)
    is_pair = both[order[1:]] == both[order[:-1]]
    firsts, seconds = order[:-1][is_pair], order[1:][is_pair]
    if static(return_indices, "return_indices"):
        return both[firsts], in_a[firsts], in_b[seconds - a.size]
    return both[firsts]


@implements(np.setxor1d)
def _setxor1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    both = np.sort(np.concatenate([_as_set(x, assume_unique)[0] for x in (ar1, ar2)]))
    is_first = _starts_a_run(both, equal_nan=False)
    return both[is_first & np.roll(is_first, -1)]


@implements(np.setdiff1d)
def _setdiff1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    a, _ = _as_set(ar1, assume_unique)
    return a[np.isin(a, as_array(ar2), invert=True)]


@implements(np.trim_zeros)
def _trim_zeros(filt: Any, trim: str = "fb") -> Any:
    filt, trim = as_array(filt), trim.lower()
    only("numpy.trim_zeros", "trim", trim, "fb", "bf", "f", "b")
    only("numpy.trim_zeros", "np.ndim(filt)", filt.ndim, 1)
    places = arange(filt.size)
    start = np.min(places, where=filt != 0, initial=filt.size) if "f" in trim else None
    stop = np.max(places + 1, where=filt != 0, initial=0) if "b" in trim else None
    return filt[start:stop]

"""Sparse algebra on triplets. Each step costs the stored entries, and the sides of the matrix.

Note [Dropped zeros]
SciPy stores no zero that a sum, a product or a conversion gives. But such an entry has a slope: `A - B` is 0
where `A == B`, and still depends on both. So we keep it, and `zeros` says how our entries relate to SciPy's.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ....tracing.capture.python.ported import holds_unknown

EXACT, DROPPED, UNSURE = range(3)  # SciPy stores all of our zeros, none of them, or perhaps some
UNGROUPED, ROWS, COLUMNS = -1, 0, 1


class Entries:
    """Values at places, which add up where places repeat. Only `values` is ever changed."""

    def __init__(
        self,
        values: Any,
        rows: Any,
        columns: Any,
        shape: tuple[Any, ...],
        zeros: int = EXACT,
        major: int = UNGROUPED,
        canonical: bool = False,
        shuffled: bool = False,
        pointers: Any = None,
        tidied: bool = False,
    ) -> None:
        self.values, self.rows, self.columns, self.shape = values, rows, columns, shape
        self.zeros = zeros  # see Note [Dropped zeros]
        self.major = major  # the axis along which the entries ascend
        self.canonical = canonical  # whether they also ascend strictly within each row, or column
        self.shuffled = shuffled  # whether SciPy may hold them in another order
        self.pointers = pointers  # `indptr`, if it is at hand
        self.tidied = tidied  # whether SciPy may have made them canonical: see Note [Shared memory]

    def changed(self, **fields: Any) -> Entries:
        return Entries(**(vars(self) | fields))

    def copy(self) -> Entries:
        return self.changed(values=self.values.copy())

    def mapped(self, values: Any) -> Entries:
        """With values among which there may be new zeros, which SciPy would store."""
        return self.changed(values=values, zeros=UNSURE if self.zeros else EXACT)

    def transposed(self) -> Entries:
        major = UNGROUPED if self.major == UNGROUPED else 1 - self.major
        return self.changed(rows=self.columns, columns=self.rows, shape=self.shape[::-1], major=major)

    def taken(self, which: Any, **fields: Any) -> Entries:
        """By a mask or by positions. The fields say what is no longer true of their order."""
        parts = {"values": self.values[which], "rows": self.rows[which], "columns": self.columns[which]}
        return self.changed(pointers=None, **(parts | fields))

    def keys(self) -> Any:
        return self.rows.astype(np.int64) * self.shape[1] + self.columns

    def without_zeros(self) -> Entries:
        if self.values.dtype.kind in "fc" and holds_unknown(self.values):
            return self.changed(zeros=DROPPED)
        return self.taken(self.values != 0, zeros=EXACT)

    def times(self, factors: Any) -> Any:
        """The values times a factor, or a row of factors, each. What SciPy does not store meets no NaN."""
        values = self.values[:, None] if np.ndim(factors) == 2 else self.values
        if self.zeros:
            factors = np.where((values == 0) & ~np.isfinite(factors), False, factors)
        return values * factors


def empty(shape: tuple[Any, ...], dtype: Any) -> Entries:
    places = np.zeros(0, np.int32)
    return Entries(np.zeros(0, dtype), places, places, shape, major=ROWS, canonical=True)


def identity(n: Any, dtype: Any) -> Entries:
    steps = np.arange(n, dtype=np.int32)
    return Entries(np.ones(n, dtype), steps, steps, (n, n))


def of_dense(x: Any) -> Entries:
    """With all its entries."""
    m, n = x.shape
    rows, columns = np.repeat(np.arange(m, dtype=np.int32), n), np.tile(np.arange(n, dtype=np.int32), m)
    return Entries(x.flatten(), rows, columns, (m, n), major=ROWS, canonical=True)


def dense(e: Entries) -> Any:
    out = np.zeros(e.shape, e.values.dtype)
    np.add.at(out, (e.rows, e.columns), e.values)
    return out


def totals(values: Any, groups: Any, count: Any) -> Any:
    out = np.zeros((count, *values.shape[1:]), values.dtype)
    np.add.at(out, groups, values)
    return out


def pointers_of(groups: Any, count: Any) -> Any:
    """Where each group would start if they were in order, and where the last would end."""
    return np.cumsum(totals(np.ones_like(groups), groups + 1, count + 1), dtype=groups.dtype)


def groups_of(pointers: Any, length: Any) -> Any:
    """The inverse: for each position, how many groups have ended before it."""
    ends = pointers[1:-1]
    return np.cumsum(totals(np.ones_like(ends), ends, length + 1)[:length], dtype=pointers.dtype)


def members(pointers: Any, wanted: Any) -> tuple[Any, Any]:
    """For each member of each wanted group: the group's place in `wanted`, and the member's position."""
    starts = pointers[wanted]
    counts = (pointers[wanted + 1] - starts).astype(np.int64)
    owners = np.repeat(np.arange(len(wanted)), counts)
    return owners, np.arange(len(owners)) + (starts - (np.cumsum(counts) - counts))[owners]


def runs(keys: Any) -> tuple[Any, Any, Any]:
    """The order that sorts the keys; and for each in that order, whether it starts a run, and which."""
    order = np.argsort(keys, kind="stable")
    ordered, starts = keys[order], np.ones(len(keys), bool)
    starts[1:] = ordered[1:] != ordered[:-1]
    return order, starts, np.cumsum(starts) - 1


def grouped(e: Entries, major: int = ROWS) -> Entries:
    """In ascending rows or columns, each in the order that it had."""
    if e.major == major:
        return e
    return e.taken(np.argsort(e.rows if major == ROWS else e.columns, kind="stable"), major=major)


def canonical(e: Entries, major: int = ROWS) -> Entries:
    """Sorted, and with one entry at each place."""
    if e.canonical:
        return grouped(e, major)
    order, starts, numbers = runs(e.keys() if major == ROWS else e.transposed().keys())
    first = order[starts]
    return e.taken(first, major=major, canonical=True).mapped(totals(e.values[order], numbers, len(first)))


def is_untidy(e: Entries) -> Any:
    """For each entry but the first, whether it fails to come after the one before."""
    return np.diff(e.transposed().keys() if e.major == COLUMNS else e.keys()) <= 0


def distinct(e: Entries) -> Entries:
    """Before a step that is not linear."""
    return e if e.canonical else canonical(e, max(e.major, ROWS))


def joined(parts: list[Entries], shape: tuple[Any, ...]) -> Entries:
    values = np.concatenate([e.values for e in parts])
    rows, columns = np.concatenate([e.rows for e in parts]), np.concatenate([e.columns for e in parts])
    zeros = [e.zeros for e in parts]
    doubts = {"shuffled": any(e.shuffled for e in parts), "tidied": any(e.tidied for e in parts)}
    return Entries(values, rows, columns, shape, max(zeros) if min(zeros) == max(zeros) else UNSURE, **doubts)


def union(a: Entries, b: Entries, major: int) -> tuple[Entries, Any, Any]:
    """The places where either has an entry, with their sum; the values of each there; and where both have."""
    both = joined([a, b], a.shape)
    order, starts, numbers = runs(both.keys() if major == ROWS else both.transposed().keys())
    first, values, is_ours = order[starts], both.values[order], order < len(a.values)
    sides = [totals(np.where(mask, values, False), numbers, len(first)) for mask in (is_ours, ~is_ours)]
    shared = totals(is_ours, numbers, len(first)) & totals(~is_ours, numbers, len(first))
    is_shuffled = both.shuffled or not all(e.canonical or e.major == UNGROUPED for e in (a, b))
    return both.taken(first, major=major, canonical=True, shuffled=is_shuffled), sides, shared


def row_pointers(e: Entries) -> Any:
    """Of entries in ascending rows."""
    return pointers_of(e.rows, e.shape[0]) if e.pointers is None else e.pointers


def product(a: Entries, b: Entries, major: int) -> Entries:
    b = grouped(b)
    left, right = members(row_pointers(b), a.columns)
    terms = Entries(
        paired(a.taken(left), b.taken(right)), a.rows[left], b.columns[right], (a.shape[0], b.shape[1])
    )
    return canonical(terms, major).changed(shuffled=True).without_zeros()


def paired(a: Entries, b: Entries) -> Any:
    """The products of as many values."""
    terms = a.times(b.values)
    return np.where((b.values == 0) & ~np.isfinite(a.values), False, terms) if b.zeros else terms


def times_dense(e: Entries, x: Any) -> Any:
    return totals(e.times(x[e.columns]), e.rows, e.shape[0])


def diagonal(e: Entries, k: Any) -> Any:
    m, n = e.shape
    count = max(min(m + min(k, 0), n - max(k, 0)), 0)
    places = np.where(e.columns - e.rows == k, np.minimum(e.rows, e.columns), count)
    return totals(e.values, places, count + 1)[:count]


def extremes(e: Entries, ufunc: Any) -> Any:
    """`np.maximum` or `np.minimum` of each row, with the zeros that are not stored."""
    e, (m, n) = distinct(e), e.shape
    some = np.zeros(m, e.values.dtype)
    some[e.rows] = e.values
    is_full = totals(np.ones_like(e.rows), e.rows, m) == n
    is_greatest = ufunc is np.maximum
    start = (
        (-np.inf if is_greatest else np.inf) if some.dtype.kind == "f" else some
    )  # a tie would share the slope
    out = np.where(is_full, start, np.zeros_like(some))
    ufunc.at(out, e.rows, e.values)
    return out

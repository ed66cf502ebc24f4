"""Lists that a loop appended to on only some of its trips.

Note [Sparse lists]
An append under a traced condition leaves a Gap that knows its items and its condition. A loop keeps a row
for each trip, beside a mask of the trips that appended. If the mask follows from the loop's counters, as for
`step % 10 == 0`, those rows are picked out and the list is like any other. If not, the list can still be
measured, looped over, indexed and reduced, and NumPy sees a selection: see Note [Selections].
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ....base.forms import Kind
from ....base.types import INT64
from ...core.operands import value_of
from ...core.trace import Raises, current
from ...core.traced import wrap
from ..state.markers import ABSENT, Clash, Gap
from ..state.templates import Rows


class Sparse(NamedTuple):
    """All that a list stands for, for as long as it holds just its Gap and then `tail`."""

    tail: tuple[Any, ...]
    candidates: list[Any]
    mask: Any

    def length(self) -> Any:
        return wrap(value_of(np.sum(self.mask), INT64), Kind.PYTHON)

    def position(self, index: Any) -> Any:
        """Where the list's item is among the candidates."""
        count = self.length()
        index = np.where(index < 0, index + count, index)
        is_outside = (index < 0) | (index >= count)
        current().check(value_of(is_outside), Raises(IndexError, "list index out of range"))
        return np.argmax(np.cumsum(self.mask) > index)


def sparse(x: Any) -> Sparse | None:
    if type(x) is not list or not x or type(x[0]) is not Gap or x[0].whole is None:
        return None
    whole: Sparse = x[0].whole
    return whole if len(x) == 1 + len(whole.tail) and all(map(operator.is_, x[1:], whole.tail)) else None


def optional(added: Sequence[Any]) -> tuple[Any, Any] | None:
    """What a block appended, as some plain items and whether it did; None if it is not that simple."""
    if len(added) == 1 and type(added[0]) is Gap:
        return added[0].maybe  # type: ignore[no-any-return]
    if any(isinstance(item, Rows | Clash) for item in added):
        return None
    return (tuple(added), True) if added else (ABSENT, False)


def optional_appends(old: Sequence[Any], ends: Sequence[Sequence[Any]]) -> list[Any] | None:
    """What each arm of a branch appended to a list, if they differ in whether they did."""
    if not all(len(new) >= len(old) and all(map(operator.is_, old, new)) for new in ends):
        return None
    arms: list[Any] = [optional(new[len(old) :]) for new in ends]
    if None in arms or all(flag is True for _, flag in arms):
        return None
    return arms

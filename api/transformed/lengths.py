"""Which axes of the arguments `Jit(f, dynamic=True)` leaves to run time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from ..base.forms import Items, ceiling
from ..base.types import INDEX, Extent, Length
from ..ir.program import Var
from ..tracing.core.trees import resized
from ..tracing.functions import Arguments

_MOST_OUTLINES = 1024


class Axes:
    """The axes of calls that differ only in their shapes, numbered through all the leaves."""

    def __init__(self, sizes: list[int]) -> None:
        self.first = sizes
        self.changed = [False] * len(sizes)
        self.leaders = [0] * len(sizes)  # for each, the first axis that has always been as long
        self.lengths = defaultdict[tuple[int, int], Var](lambda: Var(INDEX))  # by leader and ceiling

    def extents(self, sizes: list[int]) -> list[Extent]:
        """Note a call. Sizes of 0 and 1 stay static, since NumPy treats them apart."""
        groups: dict[tuple[int, int], int] = {}
        self.leaders = [groups.setdefault(pair, k) for k, pair in enumerate(zip(self.leaders, sizes))]
        self.changed = [was or n != first for was, n, first in zip(self.changed, sizes, self.first)]
        return [
            Length(self.lengths[leader, ceiling(n)], ceiling(n)) if changed and n > 1 else n
            for n, leader, changed in zip(sizes, self.leaders, self.changed)
        ]


class History:
    def __init__(self) -> None:
        self.by_outline: dict[Hashable, Axes] = {}

    def loosened(self, arguments: Arguments) -> Arguments:
        """The arguments, with a Length for each axis whose size has changed."""
        whole = Items(tuple, arguments.forms)
        sizes = [n for leaf in arguments.leaf_forms for n in leaf.type.shape]
        outline = resized(whole, [0] * len(sizes)), arguments.keywords
        if outline not in self.by_outline:
            if len(self.by_outline) == _MOST_OUTLINES:  # it keeps static values alive
                del self.by_outline[next(iter(self.by_outline))]
            self.by_outline[outline] = Axes(sizes)
        loose = resized(whole, self.by_outline[outline].extents(sizes))
        assert isinstance(loose, Items)
        return arguments._replace(forms=loose.children)

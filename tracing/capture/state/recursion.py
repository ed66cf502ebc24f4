"""Foresees that a branching recursion will pass the limit on a program's size, long before it does."""

from __future__ import annotations

from ...core.trace import Trace

_TELLING = 10_000  # statements in a call, from which its growth is taken to foretell its callers'
_BRANCHING = 1.25  # the least growth from one level to the next


class Recursion:
    """The calls of one function."""

    def __init__(self) -> None:
        self.starts: list[int] = []  # how many statements there were when each open call began
        self.sizes: dict[int, int] = {}  # of the largest finished call at each depth

    def returned(self, trace: Trace, start: int) -> None:
        size, depth = len(trace.definitions) - start, len(self.starts)
        self.sizes[depth] = max(size, self.sizes.get(depth, 0))
        child, grandchild = self.sizes.get(depth + 1, 0), self.sizes.get(depth + 2, 0)
        if size > _TELLING and grandchild and (growth := min(size / child, child / grandchild)) > _BRANCHING:
            fresh = sum(start - earlier < size // 8 for earlier in self.starts)  # still in their first branch
            trace.require_room(int(size * growth ** min(fresh, 32)) // 2)

"""Finds memory for each buffer that has run-time lengths, just before its first use."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ..entries import Buffer, whole
from ..loops import Allocate, Body, Step
from .lifetimes import lifetimes_in


def allocate(body: Body) -> Body:
    """That of a result is the caller's to find, if the caller knows its lengths."""
    firsts = {buffer: life.first for buffer, life in lifetimes_in(body).items() if buffer.lengths}
    for step in body:
        for buffer in step.written:
            if buffer.is_handed_over:
                firsts.setdefault(buffer, step)
    born: defaultdict[Step, list[Buffer]] = defaultdict(list)
    for buffer, step in firsts.items():
        born[step].append(buffer)

    def visit(steps: Body) -> Iterator[Step]:
        for step in steps:
            yield from (Allocate(outputs=(whole(buffer),), at=step.at) for buffer in born.get(step, ()))
            yield step.map_bodies(visit)

    return tuple(visit(body)) if born else body

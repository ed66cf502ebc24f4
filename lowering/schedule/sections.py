"""Cuts long bodies into sections, each a function of its own.

LLVM takes time quadratic, or worse, in the size of a function. Bounded functions keep compiling linear.
"""

from __future__ import annotations

from ..entries import Apply, parts_of
from ..loops import Body, For, Repeat, Section, Step

_LARGEST = 1000  # in operations and memory accesses
_LOOP = 20  # what a loop counts for by itself


def cut_into_sections(body: Body) -> Body:
    return _cut(body)[0]


def _cut(body: Body) -> tuple[Body, int]:
    """The body, and how much of it stays in the enclosing function."""
    sized = [_measure(step) for step in body]
    total = sum(size for _, size in sized)
    if total <= 1.5 * _LARGEST:
        return tuple(step for step, _ in sized), total
    runs: list[list[Step]] = []
    room = 0
    for step, size in sized:
        if size > room:
            runs.append([])
            room = _LARGEST
        runs[-1].append(step)
        room -= size
    return tuple(Section(bodies=(tuple(run),), at=run[0].at) for run in runs), len(runs)


def _measure(step: Step) -> tuple[Step, int]:
    size = len(step.own_accesses) + sum(isinstance(part, Apply) for part in parts_of(step.inputs))

    def cut(body: Body) -> Body:
        nonlocal size
        body, kept = _cut(body)
        size += kept + _LOOP * isinstance(step, For)
        return body

    return (step, 1) if isinstance(step, Repeat) else (step.map_bodies(cut), size)

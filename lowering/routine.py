"""What the loop emitter needs to know about a routine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from ..base.types import Shape
from .llvm import Function, Val, i64


@dataclass(frozen=True)
class Routine:
    """One application of a CoreOp.

    `emit(function, pointers, scratch)` gets C-contiguous operands, their lengths, the results and the room.
    It fills the results, leaves the operands unchanged, and may run on any thread without the GIL. If it can
    run out of memory, it gives a flag that says so.
    """

    emit: Callable[[Function, Sequence[Val], Val], Val | None]
    scratch_bytes: int  # aligned to 64
    work: int  # in arithmetic operations, roughly
    room: Shape = ()  # words of scratch, where their number depends on a length
    takes_table: bool = False  # one pointer, to all the others, in place of scratch


def end_to_end(sizes: Sequence[int]) -> Routine:
    """Copies operands of so many bytes into one result, by a loop over their addresses."""

    def emit(fn: Function, pointers: Sequence[Val], scratch: Val) -> None:
        (table,), ends = pointers, fn.module.table([*map(i64, accumulate(sizes, initial=0))])
        result = fn.load("ptr", fn.offset(table, len(sizes), "ptr"), 8)
        with fn.loop(0, len(sizes)) as k:
            start, end = (fn.load("i64", fn.offset(ends, at, "i64"), 8) for at in (k, fn.op("add", k, 1)))
            source = fn.load("ptr", fn.offset(table, k, "ptr"), 8)
            fn.copy(fn.offset(result, start), source, fn.op("sub", end, start))

    return Routine(emit, 0, sum(sizes) // 8, takes_table=True)

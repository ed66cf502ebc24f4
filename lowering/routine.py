"""What the loop emitter needs to know about a routine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..base.types import Shape
from .llvm import Function, Val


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

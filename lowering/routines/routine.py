"""What the loop emitter needs to know about a routine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..abi import ALIGNMENT
from ..llvm import Function, Val


@dataclass(frozen=True)
class Routine:
    """One application of a CoreOp.

    `emit(function, pointers, scratch)` gets C-contiguous operands and then results. It fills the results,
    leaves the operands unchanged, and may run on any thread without the GIL.
    """

    emit: Callable[[Function, Sequence[Val], Val], None]
    scratch_bytes: int  # aligned to 64
    work: int  # in arithmetic operations, roughly


def aligned(size: int) -> int:
    """The size rounded up, so that what follows it in the scratch is aligned too."""
    return size + -size % ALIGNMENT

"""Which routine computes a CoreOp."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.errors import InvalidIR
from ...ir.ops import CoreOp
from ...ir.sorting import ArgSort
from ...ir.types import Type
from ..target import Target
from .routine import Routine
from .sorting import argsort


def routine_for(op: CoreOp, operands: Sequence[Type], target: Target) -> Routine:
    """The routine for one application, given the operands' types without their leading axes."""
    match op:
        case ArgSort():
            return argsort(*operands)
    raise InvalidIR(f"no routine computes {op}")

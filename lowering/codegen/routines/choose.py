"""Which routine computes a CoreOp."""

from __future__ import annotations

from collections.abc import Sequence

from ....base.errors import InvalidIR
from ....base.types import Type
from ....ir.fourier import Fourier
from ....ir.linalg import MatrixOp, OnPairs
from ....ir.ops import CoreOp
from ....ir.sorting import ArgSort
from ...routine import Routine
from ...target import Target
from .fourier import fourier
from .linalg import matrix_routine
from .sorting import argsort


def routine_for(op: CoreOp, operands: Sequence[Type], target: Target) -> Routine | None:
    """The routine for one application, given the operands' types without their leading axes.

    There is none for a matrix or a transform of run-time size, which NumPy is called back for.
    """
    match op:
        case ArgSort():
            return argsort(*operands)
        case _ if not all(x.is_static for x in operands):
            return None
        case MatrixOp():
            return matrix_routine(op, operands, target)
        case OnPairs():
            return matrix_routine(op.op, op.unpaired(operands), target)
        case Fourier():
            return fourier(op, *operands)
    raise InvalidIR(f"no routine computes {op}")

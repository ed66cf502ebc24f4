"""Finding the line at which two runs of a function go separate ways."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..base.errors import Location
from ..base.types import Array
from ..ir.calls import Custom
from ..ir.elementwise import Cast, Elementwise
from ..ir.interpreter import Frame, interpret
from ..ir.ops import Reduce
from ..ir.program import Block, Stmt, Var

_ROUNDING = ("floor", "ceil", "trunc", "rint", "sign", "floor_divide")


def parting(function: Block, ours: Sequence[Any], theirs: Sequence[Any]) -> Location | None:
    """The first comparison, rounding or kink that comes out differently for two lists of arguments."""
    logs = _Log(), _Log()
    for arguments, log in zip((ours, theirs), logs):
        interpret(function, arguments, log)
    return next((a[0] for a, b in zip(logs[0].decisions, logs[1].decisions) if a != b), None)


class _Log(Frame):
    def __init__(self) -> None:
        super().__init__()
        self.decisions: list[tuple[Location, int]] = []

    def execute(self, stmt: Stmt, dying: Sequence[Var]) -> Sequence[Any]:
        operands, count = list(map(self.look, stmt.operands)), len(self.decisions)
        results = super().execute(stmt, dying)
        if isinstance(stmt.op, Custom):  # its rules give the slope, whichever way its body went
            del self.decisions[count:]
        elif (outcome := _decided(stmt, operands, results)) is not None:
            self.decisions.append((stmt.at, hash(np.asarray(outcome).tobytes())))
        return results


def _decided(stmt: Stmt, operands: list[Array], results: Sequence[Any]) -> Any:
    if not (operands and stmt.operands[0].type.is_float):
        return None
    match stmt.op:
        case Elementwise("absolute" | "relu"):
            return np.sign(operands[0])
        case Elementwise("maximum" | "minimum"):
            return np.sign(operands[0] - operands[1])
        case Elementwise("remainder" | "fmod"):
            return np.floor(operands[0] / operands[1])
        case Reduce("maximum" | "minimum", axes):
            return operands[0] == np.expand_dims(results[0], axes)
        case Elementwise(name) if name in _ROUNDING or not stmt.results[0].type.is_float:
            return results[0]
        case Cast(dtype, bitwise=False) if dtype.kind != "f":
            return results[0]
    return None

"""Finding the line that made a NaN."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from ..base.detours import Detour, detours
from ..base.errors import Location
from ..base.types import Array
from ..ir.calls import Call
from ..ir.elementwise import Cast, Elementwise, Select
from ..ir.interpreter import Frame, interpret
from ..ir.ops import Loop, Rerun, Write
from ..ir.program import Block, Const, Stmt, Value, Var
from ..transformed import debugger


class NanError(FloatingPointError):
    """A NaN had an effect. `location` is the line that made it."""

    location: Location


@contextmanager
def debug_nans() -> Iterator[None]:
    """Raise FloatingPointError, at the line that first made it, for a NaN that has any effect.

    That is one that reaches a result, or is compared by size or made an integer. NaNs that were passed in, or
    that are discarded on the way, are left alone. Transformed functions run on the interpreter, Jit too.
    """
    token = debugger.set(_run_watched)
    detours.append(Detour.DEBUGGING)
    try:
        yield
    finally:
        detours.remove(Detour.DEBUGGING)
        debugger.reset(token)


def _run_watched(function: Block, arguments: Sequence[Any]) -> list[Array]:
    watch = _Watch()
    results = interpret(function, arguments, watch)
    for result, culprit in zip(results, watch.yielded):
        if culprit and _has_nan(result):
            raise _made_by(culprit)
    return results


def _made_by(culprit: Stmt) -> NanError:
    part = "gradient" if culprit.derived else "value"
    error = NanError(f"`{culprit.op}` made a NaN in the {part}\n{culprit.at.excerpt()}")
    error.location = culprit.at
    return error


def _swallows_nans(stmt: Stmt) -> bool:
    """Whether the user's statement turns a NaN into a decision, which no result would show as a NaN."""
    match stmt.op:
        case Elementwise("less" | "less_equal"):  # but `isfinite` compares with infinity
            tests = any(isinstance(x, Const) and np.isinf(x.data).all() for x in stmt.operands)
            return not (stmt.derived or tests)
        case Cast(dtype, bitwise):
            return dtype.kind != "f" and not (stmt.derived or bitwise)
    return False


def _has_nan(array: Any) -> bool:
    return bool(array.dtype.kind == "f" and np.isnan(array).any())


class _Watch(Frame):
    """Follows, for each value, the statement to blame for the NaNs in it."""

    def __init__(self) -> None:
        super().__init__()
        self.culprits: dict[Value, Stmt | None] = {}
        self.yielded: list[Stmt | None] = []  # for the results of the block that ran last

    def run(self, block: Block, arguments: Sequence[Array], spare: Collection[Var]) -> list[Array]:
        results = super().run(block, arguments, spare)
        self.yielded = list(map(self.culprits.get, block.results))
        self.culprits.update(zip(block.params[1:], self.yielded))  # for a loop's next trip
        return results

    def execute(self, stmt: Stmt, dying: Sequence[Var]) -> Sequence[Any]:
        if isinstance(stmt.op, Rerun) and self.look(stmt.operands[0]):
            arguments = stmt.operands[1 + stmt.op.count :]
            stmt = replace(stmt, op=Call(), operands=arguments, regions=(stmt.op.body(),))
        blamed = list(map(self.culprits.get, stmt.operands))
        if stmt.regions:
            self.yielded = blamed[1:]
            self.culprits.update(zip(stmt.regions[0].params, blamed))
            results = super().execute(stmt, dying)
            self.culprits.update(zip(stmt.results[isinstance(stmt.op, Loop) :], self.yielded))
            return results
        operands = list(map(self.look, stmt.operands))
        if any(blamed) and _swallows_nans(stmt):
            for culprit, operand in zip(blamed, operands):
                if culprit and _has_nan(operand):
                    raise _made_by(culprit)
        results = super().execute(stmt, dying)
        for var, result in zip(stmt.results, results):
            if isinstance(stmt.op, Write) and not stmt.op.combine:  # without looking at the whole array
                self.culprits[var] = blamed[1] or blamed[0]
            else:
                self.culprits[var] = _culprit(stmt, operands, blamed, result) if _has_nan(result) else None
        return results


def _culprit(stmt: Stmt, operands: list[Array], blamed: list[Stmt | None], result: Array) -> Stmt | None:
    nans, op = np.isnan(result), stmt.op
    if isinstance(op, Select):
        passed = [False, bool((nans & operands[0]).any()), bool((nans & ~operands[0]).any())]
        is_new = False
    elif isinstance(op, Elementwise | Cast):
        passed = [bool((nans & np.isnan(x)).any()) for x in operands]
        is_new = bool((nans & ~np.logical_or.reduce([np.isnan(x) for x in operands])).any())
    else:
        passed = [_has_nan(x) and x is not result for x in operands]
        passed[0] = passed[0] or (isinstance(op, Write) and blamed[0] is not None)
        is_new = not any(passed)
    inherited = [culprit for culprit, has in zip(blamed, passed) if has and culprit]
    return min(inherited, key=lambda culprit: culprit.derived) if inherited else stmt if is_new else None

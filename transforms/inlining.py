"""Replaces calls with their bodies."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..ir.builder import Builder, Renaming
from ..ir.calls import Call
from ..ir.program import Block, Stmt, Value


def inline_calls(function: Block, chosen: Callable[[Stmt], bool]) -> Block:
    """The function without the chosen calls; the very same block if there are none."""
    if not any(isinstance(stmt.op, Call) and chosen(stmt) for stmt in function.walk()):
        return function
    inliner = _Inliner(chosen)
    return inliner.block(function.param_types, lambda *params: inliner.inline(function, params))


class _Inliner(Builder):
    def __init__(self, chosen: Callable[[Stmt], bool]) -> None:
        super().__init__()
        self.chosen = chosen

    def copy(self, stmt: Stmt, names: Renaming) -> tuple[Value, ...]:
        if not (isinstance(stmt.op, Call) and self.chosen(stmt)):
            return super().copy(stmt, names)
        results: Sequence[Value] = self.inline(stmt.regions[0], [names.get(x, x) for x in stmt.operands])
        names.update(zip(stmt.results, results))
        return tuple(results)

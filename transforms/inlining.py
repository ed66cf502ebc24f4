"""Replaces chosen statements, such as calls, with their bodies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from ..ir.builder import Builder
from ..ir.calls import Call
from ..ir.program import Block, Stmt, Value
from ..ir.renaming import Renaming

# (builder, statement, the new names of values) -> new results, or None to keep the statement
Replacement: TypeAlias = Callable[[Builder, Stmt, Renaming], Sequence[Value] | None]


def inline_calls(function: Block, chosen: Callable[[Stmt], bool]) -> Block:
    """The function without the chosen calls; the very same block if there are none."""

    def body(b: Builder, stmt: Stmt, names: Renaming) -> Sequence[Value] | None:
        if not (isinstance(stmt.op, Call) and chosen(stmt)):
            return None
        return b.inline(stmt.regions[0], [names[x] for x in stmt.operands])

    if not any(isinstance(stmt.op, Call) and chosen(stmt) for stmt in function.walk()):
        return function
    return replaced(function, body)


def replaced(function: Block, replacement: Replacement) -> Block:
    b = _Replacer(replacement)
    return b.block(function.param_types, lambda *params: b.inline(function, params))


class _Replacer(Builder):
    def __init__(self, replacement: Replacement) -> None:
        super().__init__()
        self.replacement = replacement

    def copy(self, stmt: Stmt, names: Renaming) -> tuple[Value, ...]:
        self.at, self.derived = stmt.at, stmt.derived
        results = self.replacement(self, stmt, names)
        if results is None:
            return super().copy(stmt, names)
        names.update(zip(stmt.results, results))
        return tuple(results)

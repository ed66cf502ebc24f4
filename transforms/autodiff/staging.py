"""Splitting a function in two, for when its last parameters arrive later than the rest."""

from __future__ import annotations

from ...ir.dataflow import downstream
from ...ir.effects import repeatable
from ...ir.program import Block
from ..simplify.dead_code import drop_dead_code


def split(function: Block, params: int, results: int) -> tuple[Block, Block]:
    """From the first `params` parameters to the first `results` results and some residuals; and from those
    residuals and the other parameters to the other results.

    A growing array cannot be handed over, so if one is needed the second half repeats the work of the first.
    """
    early, late = function.params[:params], function.params[params:]
    waiting = downstream({y: stmt.reads for stmt in function.stmts for y in stmt.results}, late)
    now = tuple(stmt for stmt in function.stmts if waiting.isdisjoint(stmt.reads))
    later = tuple(stmt for stmt in function.stmts if not waiting.isdisjoint(stmt.reads))
    second = Block(late, later, function.results[results:])
    residuals = second.closed().params[len(late) :]
    if any(var.type.is_growing for var in residuals):
        residuals, later = early, repeatable(function, "in a Vjp of loops of unknown length").stmts
    first = Block(early, now, function.results[:results] + residuals)
    return drop_dead_code(first), drop_dead_code(Block(residuals + late, later, function.results[results:]))

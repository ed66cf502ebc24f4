"""Removes statements, loop carries and branch results that nothing needs. Effects always stay."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from ...ir.dataflow import Node, carries_of, graph_of, upstream
from ...ir.ops import If, Loop
from ...ir.program import Block, Stmt, Value, lengths_of


def drop_dead_code(function: Block) -> Block:
    live: set[Node] = {*function.results, *lengths_of(function.results)}
    for stmt in reversed(function.stmts):
        if stmt.regions:  # only these need a graph, for the cycles of loops
            inside = Block((), (stmt,), ()).walk()
            roots = [*live.intersection(stmt.results), *(inner for inner in inside if inner.has_effect)]
            live |= upstream(graph_of(inside), roots)
        elif stmt.op.has_effect or not live.isdisjoint(stmt.results):
            live.update((stmt, *stmt.operands, *stmt.lengths))
    return _swept(function, function.results, live)


def _swept(block: Block, results: Sequence[Value], live: set[Node]) -> Block:
    kept = [_trimmed(stmt, live) if stmt.regions else stmt for stmt in block.stmts if stmt in live]
    return Block(block.params, tuple(kept), tuple(results))


def _trimmed(stmt: Stmt, live: set[Node]) -> Stmt:
    if isinstance(stmt.op, If):
        kept = [result in live for result in stmt.results]
        regions = tuple(_swept(r, list(compress(r.results, kept)), live) for r in stmt.regions)
        return replace(stmt, results=tuple(compress(stmt.results, kept)), regions=regions)
    if isinstance(stmt.op, Loop):
        (body,), carries = stmt.regions, [carry for carry in carries_of(stmt) if carry.param in live]
        swept = _swept(body, [carry.end for carry in carries], live)
        return replace(
            stmt,
            operands=(stmt.operands[0], *(carry.start for carry in carries)),
            results=(stmt.results[0], *(carry.result for carry in carries)),
            regions=(replace(swept, params=(body.params[0], *(carry.param for carry in carries))),),
        )
    return stmt.map_regions(lambda region: _swept(region, region.results, live))

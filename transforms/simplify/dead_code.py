"""Removes statements, loop carries and branch results that nothing needs. Effects always stay."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from ...ir.ops import If, Loop
from ...ir.program import Block, Stmt, Value
from ..graph import Graph, Node


def drop_dead_code(function: Block) -> Block:
    needs = Graph()
    roots: list[Node] = list(function.results)
    for stmt in function.walk():
        _note_needs(stmt, needs)
        if stmt.has_effect:
            roots.append(stmt)
    return _swept(function, function.results, needs.reachable(roots))


def _note_needs(stmt: Stmt, needs: Graph) -> None:
    for result in stmt.results:
        needs.link(result, stmt)
    if isinstance(stmt.op, If):
        needs.link(stmt, *stmt.operands)
        for result, *yielded in zip(stmt.results, *(region.results for region in stmt.regions)):
            needs.link(result, *yielded)
    elif isinstance(stmt.op, Loop):
        (body,) = stmt.regions
        needs.link(stmt, stmt.operands[0], *body.params[1 : 1 + stmt.op.stoppable])
        for result, param, *sources in zip(
            stmt.results[1:], body.params[1:], stmt.operands[1:], body.results
        ):
            needs.link(result, param)
            needs.link(param, *sources)
    else:
        needs.link(stmt, *stmt.operands, *(result for region in stmt.regions for result in region.results))


def _swept(block: Block, results: Sequence[Value], live: set[Node]) -> Block:
    return Block(block.params, tuple(_trimmed(s, live) for s in block.stmts if s in live), tuple(results))


def _trimmed(stmt: Stmt, live: set[Node]) -> Stmt:
    if isinstance(stmt.op, If):
        kept = [result in live for result in stmt.results]
        regions = tuple(_swept(r, list(compress(r.results, kept)), live) for r in stmt.regions)
        return replace(stmt, results=tuple(compress(stmt.results, kept)), regions=regions)
    if isinstance(stmt.op, Loop):
        (body,) = stmt.regions
        kept = [True, *(param in live for param in body.params[1:])]
        swept = _swept(body, list(compress(body.results, kept[1:])), live)
        return replace(
            stmt,
            operands=tuple(compress(stmt.operands, kept)),
            results=tuple(compress(stmt.results, kept)),
            regions=(replace(swept, params=tuple(compress(body.params, kept))),),
        )
    return stmt.map_regions(lambda region: _swept(region, region.results, live))

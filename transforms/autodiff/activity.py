"""Which values carry a derivative: those on a differentiable path from an input to an output."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

from ...ir.dataflow import Graph, Node, dependencies, downstream, graph_of, upstream
from ...ir.elementwise import Cast, Elementwise
from ...ir.ops import Check
from ...ir.program import Block, Stmt, Var
from .rules.partials import partials_of


def active_values(function: Block, wrt: Sequence[int], outputs: Sequence[int]) -> set[Node]:
    graph = graph_of(function.walk(), _influences)
    varied = downstream(graph, filter(_can_vary, (function.params[k] for k in wrt)))
    return varied & upstream(graph, (function.results[k] for k in outputs))


def varied_values(function: Block, wrt: Sequence[int]) -> set[Node]:
    """Those on such a path from an input, whether or not an output needs them."""
    return downstream(
        graph_of(function.walk(), _influences), filter(_can_vary, (function.params[k] for k in wrt))
    )


def _can_vary(node: Node) -> bool:
    return isinstance(node, Stmt) or (isinstance(node, Var) and node.type.is_float and node.type.size != 0)


def _influences(stmt: Stmt) -> Graph:
    graph: Graph
    match stmt.op:
        case Elementwise() if stmt.results[0].type.is_float:
            graph = {stmt.results[0]: list(compress(stmt.operands, partials_of(stmt.op)))}
        case Cast(bitwise=True):
            graph = {}
        case Check():
            graph = {result: [detail] for result, detail in zip(stmt.results, stmt.operands[1:])}
        case _:
            graph = dependencies(stmt)
    return {node: sources for node, sources in graph.items() if _can_vary(node)}

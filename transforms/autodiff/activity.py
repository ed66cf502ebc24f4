"""Which values carry a derivative: those on a differentiable path from an input to an output."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.elementwise import Cast, Elementwise
from ...ir.ops import Check, If, Loop
from ...ir.program import Block, Stmt, Value, Var
from ..graph import Graph, Node
from .rules.partials import PARTIALS


def active_values(function: Block, wrt: Sequence[int], outputs: Sequence[int]) -> set[Node]:
    graph = _graph(function)
    varied = graph.reachable(filter(_can_vary, (function.params[k] for k in wrt)))
    return varied & graph.reversed().reachable(function.results[k] for k in outputs)


def varied_values(function: Block, wrt: Sequence[int]) -> set[Node]:
    """Those on such a path from an input, whether or not an output needs them."""
    return _graph(function).reachable(function.params[k] for k in wrt)


def _graph(function: Block) -> Graph:
    graph = Graph()
    for stmt in function.walk():
        for source, target in _influences(stmt):
            if _can_vary(source) and _can_vary(target):
                graph.link(source, target)
    return graph


def _can_vary(node: Node) -> bool:
    return isinstance(node, Stmt) or (isinstance(node, Var) and node.type.is_float and node.type.size != 0)


def _influences(stmt: Stmt) -> Sequence[tuple[Node, Node]]:
    operands: Sequence[Value] = stmt.operands
    match stmt.op:
        case Elementwise(name) if name in PARTIALS:
            return [(x, stmt.results[0]) for x, partial in zip(operands, PARTIALS[name]) if partial]
        case Cast(bitwise=True):
            return []
        case Check():
            return list(zip(operands[1:], stmt.results))
        case If():
            return [pair for region in stmt.regions for pair in zip(region.results, stmt.results)]
        case Loop():  # a carry is active when its parameter is
            (body,) = stmt.regions
            carries = body.params[1:]
            return [*zip(operands[1:], carries), *zip(body.results, carries), *zip(carries, stmt.results[1:])]
    return [*((x, stmt) for x in operands), *((stmt, result) for result in stmt.results)]

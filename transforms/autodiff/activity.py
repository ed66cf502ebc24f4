"""Which values carry a derivative: those on a differentiable path from an input to an output."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

from ...base.errors import ErrorCode, TransformError
from ...ir.dataflow import Graph, Node, dependencies, downstream, graph_of, upstream
from ...ir.draws import Draw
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


def require_smooth_draws(function: Block, wrt: Sequence[int], outputs: Sequence[int]) -> None:
    """A draw has no derivative. That must be said of a count too, which would otherwise read as constant."""
    draws = [stmt for stmt in function.walk() if type(stmt.op) is Draw] if function.has_effect else []
    if not (
        draws := [stmt for stmt in draws if any(type(x) is Var and x.type.is_float for x in stmt.operands)]
    ):
        return
    varied, roots = varied_values(function, wrt), [function.results[k] for k in outputs]
    smooth, needed = (upstream(graph_of(function.walk(), rule), roots) for rule in (_influences, _unstopped))
    for stmt in draws:
        counts = not all(y.type.is_float for y in stmt.results)
        if stmt in varied and stmt in (needed if counts else smooth):
            assert isinstance(stmt.op, Draw)
            message = f"{stmt.op.name} has no derivative in this parameter"
            hint = "hold it constant with gf.stop_gradient, or compute the value from a standard draw"
            raise TransformError(ErrorCode.NOT_DIFFERENTIABLE, message, stmt.at, hint)


def _unstopped(stmt: Stmt) -> Graph:
    return {} if stmt.op == Elementwise("stop_gradient") else dependencies(stmt)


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

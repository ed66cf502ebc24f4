"""What each value is computed from, through branches and loops. Fixed points take linear time.

Note [Dataflow]
A graph maps each node to its sources. A statement is a node too, and stands for what all its results depend
on: its lengths, and its operands or for If and Loop only the control. So each carry has a path of its own:

    start, end -> param -> result <- loop <- count, flag

A call is opaque: nothing leads into its body. A pass that sees some op otherwise gives `graph_of` a rule of
its own, which falls back on `dependencies`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from .ops import If, Loop
from .program import Block, Stmt, Value, Var

Node: TypeAlias = Value | Stmt
Graph: TypeAlias = dict[Node, Sequence[Node]]


class Carry(NamedTuple):
    """One variable that a loop hands from trip to trip."""

    start: Value  # before the loop
    param: Var  # as a trip begins
    end: Value  # as it ends
    result: Var  # after the loop


def carries_of(loop: Stmt) -> list[Carry]:
    (body,) = loop.regions
    return list(map(Carry, loop.operands[1:], body.params[1:], body.results, loop.results[1:]))


def readers_in(block: Block) -> defaultdict[Value, list[Stmt]]:
    readers: defaultdict[Value, list[Stmt]] = defaultdict(list)
    for stmt in block.stmts:
        for x in stmt.reads:
            readers[x].append(stmt)
    return readers


def dependencies(stmt: Stmt) -> Graph:
    """The sources of a statement and of the variables that it defines. See Note [Dataflow]."""
    lengths = () if stmt.is_static else stmt.lengths
    graph: Graph = {stmt: (*stmt.operands, *lengths) if lengths else stmt.operands}
    for result in stmt.results:
        graph[result] = (stmt,)
    if not stmt.regions:
        return graph
    if isinstance(stmt.op, Loop):
        carries = carries_of(stmt)
        graph[stmt] = (stmt.operands[0], *(carry.param for carry in carries[: stmt.op.stoppable]), *lengths)
        for carry in carries:
            graph[carry.param], graph[carry.result] = (carry.start, carry.end), (stmt, carry.param)
    elif isinstance(stmt.op, If):
        for result, *yielded in zip(stmt.results, *(region.results for region in stmt.regions)):
            graph[result] = (stmt, *yielded)
    else:
        graph[stmt] = (*stmt.operands, *lengths, *stmt.regions[0].results)
    return graph


def graph_of(stmts: Iterable[Stmt], rule: Callable[[Stmt], Graph] = dependencies) -> Graph:
    graph: Graph = {}
    for stmt in stmts:
        graph.update(rule(stmt))
    return graph


def upstream(graph: Graph, roots: Iterable[Node]) -> set[Node]:
    """The roots and all that they depend on."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        for source in graph.get(pending.pop(), ()):
            if source not in seen:
                seen.add(source)
                pending.append(source)
    return seen


def downstream(graph: Graph, roots: Iterable[Node]) -> set[Node]:
    """The roots and all that depends on them."""
    users: defaultdict[Node, list[Node]] = defaultdict(list)
    for node, sources in graph.items():
        for source in sources:
            users[source].append(node)
    return upstream(dict(users), roots)

"""Reachability among values and statements: the fixed points of loops, found in linear time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeAlias

from ..ir.program import Stmt, Value

Node: TypeAlias = Value | Stmt


class Graph:
    def __init__(self) -> None:
        self.edges: defaultdict[Node, list[Node]] = defaultdict(list)

    def link(self, source: Node, *targets: Node) -> None:
        self.edges[source].extend(targets)

    def reversed(self) -> Graph:
        graph = Graph()
        for source, targets in self.edges.items():
            for target in targets:
                graph.edges[target].append(source)
        return graph

    def reachable(self, roots: Iterable[Node]) -> set[Node]:
        seen = set(roots)
        pending = list(seen)
        while pending:
            for target in self.edges.get(pending.pop(), ()):
                if target not in seen:
                    seen.add(target)
                    pending.append(target)
        return seen

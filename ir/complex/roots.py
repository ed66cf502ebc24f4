"""Stops a program that counts on Python's complex power of a negative float.

`(-4.0) ** 0.5` is complex in Python. Traced, it is NaN, since a type cannot depend on a value. In a real
program that NaN marks a mistake, as it does after `math.sqrt`. But where it goes on into complex arithmetic
the program was right, so there it raises. A program without complex values gets no check.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import partial, reduce

from ...base.errors import ErrorCode, TransformError
from ..builder import Builder
from ..dataflow import Graph, dependencies, downstream, graph_of, upstream
from ..elementwise import Select
from ..ops import Check
from ..program import Block, Stmt, Value

_MESSAGE = "a negative float to a fractional power is complex in Python, but a traced power of floats is real"
_HINT = "make the base complex, as in (x + 0j) ** 0.5"


def with_checks(function: Block, powers: Collection[Value]) -> Block:
    """The function, which raises where the NaN of one of these powers would become complex."""
    stmts = function.walk()
    graph = graph_of(stmts, _passed_on)
    feeding = upstream(graph, [x for stmt in stmts if _gives_complex(stmt) for x in stmt.operands])
    graph = {node: sources for node, sources in graph.items() if node in feeding}
    # Only numbers are tested, so one on its way to complex arithmetic is tested as it enters an array.
    exits = [s for s in stmts if _gives_complex(s) or (s in feeding and _gives_array(s))]
    tests: defaultdict[Stmt, list[tuple[Stmt, Value]]] = defaultdict(list)
    for block in [function, *(region for stmt in stmts for region in stmt.regions)]:
        for k, power in enumerate(block.stmts):
            if any(y in powers and y in feeding for y in power.results):
                reached = downstream(graph, power.results)
                in_scope = set(Block((), block.stmts[k + 1 :], ()).walk())
                for stmt in exits:
                    for x in (x for x in stmt.operands if x in reached and not x.type.shape):
                        place, tested = (stmt, x) if stmt in in_scope else (power, power.results[0])
                        tests[place].append((power, tested))
    return _tested(function, tests) if tests else function


def _gives_complex(stmt: Stmt) -> bool:
    return not stmt.regions and any(y.type.is_complex for y in stmt.results)


def _gives_array(stmt: Stmt) -> bool:
    return not stmt.regions and any(y.type.shape for y in stmt.results)


def _passed_on(stmt: Stmt) -> Graph:
    """A NaN travels in real floats. `np.where` on arrays may be there to drop it."""
    if isinstance(stmt.op, Select) and _gives_array(stmt):
        return {}
    sources = dependencies(stmt).items()
    return {y: xs for y, xs in sources if isinstance(y, Stmt) or y.type.is_float}


def _tested(block: Block, tests: dict[Stmt, list[tuple[Stmt, Value]]]) -> Block:
    b = Builder()
    for stmt in block.stmts:
        b.stmts.append(stmt.map_regions(lambda region: _tested(region, tests)))
        for power, x in dict.fromkeys(tests.get(stmt, ())):
            b.at = power.at
            signs = [b.apply("not_equal", y, y) for y in (x, *power.results)]
            failed = reduce(partial(b.apply, "bitwise_and"), signs, b.apply("less", power.operands[0], 0))
            b.emit(Check(partial(TransformError, ErrorCode.UNSUPPORTED_TYPE, _MESSAGE, b.at, _HINT)), failed)
    return replace(block, stmts=tuple(b.stmts))

"""The missing one of a pair of custom rules, as the transpose of the other."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...ir.builder import Builder
from ...ir.dataflow import Graph, Node, dependencies, downstream, graph_of, upstream
from ...ir.elementwise import Cast, Elementwise, Select
from ...ir.linalg import OnPairs, Solve, TriangularSolve
from ...ir.ops import Callback, Check, Contract, If, Loop, Read, Reduce, Reshape, Scan, Write
from ...ir.program import Block, Const, Stmt, Value, Var
from ..inlining import inline_calls
from ..simplify import simplify
from .activity import active_values
from .constancy import reconsidered
from .reverse import pull_back


def transposed_rule(rule: Block, primals: int) -> Block | str:
    """For (*primals, *a) -> b, linear in a: (*primals, *b) -> a. Or else what the rule does to prevent it.

    A custom function that the rule applies to a is linear too. Its body is transposed rather than its rule,
    which may be the very one that is missing.
    """
    wrt, outputs = range(primals, len(rule.params)), range(len(rule.results))
    rule = reconsidered(rule, wrt)
    while True:
        active = active_values(rule, wrt, outputs)
        opened = inline_calls(rule, active.__contains__)
        if opened is rule:
            break
        rule = opened
    if fault := _fault(rule, rule.params[primals:]):
        return fault
    both, b = pull_back(rule, wrt, outputs, linear=True), Builder()

    def body(*params: Value) -> Sequence[Value]:
        ones = [Const(type, 1) for type in rule.param_types[primals:]]  # a rule may treat a zero specially
        return b.inline(both, [*params[:primals], *ones, *params[primals:]])[len(outputs) :]

    return simplify(b.block(rule.param_types[:primals] + rule.result_types, body))


def _fault(rule: Block, seeds: Sequence[Var]) -> str | None:
    """Why the results are not a linear function of the seeds, if they are not."""
    graph = graph_of(rule.walk(), _unguarded)
    seeded = downstream(graph, (seed for seed in seeds if seed.type.is_float))
    on_path = seeded & upstream(graph, rule.results)
    for stmt in rule.walk():
        if on_path.intersection(stmt.results) and not _is_linear(stmt, [x in seeded for x in stmt.operands]):
            if isinstance(stmt.op, Callback):
                return "passes a derivative to an opaque call"
            return f"is not linear in the derivative it is given (`{stmt.op}` at {stmt.at})"
    if _has_offset(rule, seeds, seeded):
        return "is not linear in the derivative it is given, as a term of its result lacks that factor"
    return None


def _has_offset(rule: Block, seeds: Sequence[Var], seeded: set[Node]) -> bool:
    """Whether a result is plainly not zero for zero seeds. Transposing would drop that term.

    Each value has an offset (True), has none (False) or is not known (None). Two offsets might cancel, and a
    read might leave one out, so neither is known.
    """
    offsets: dict[Value, bool | None] = dict.fromkeys(rule.params, True)
    offsets.update(dict.fromkeys(seeds, False))

    def offset(x: Value) -> bool | None:
        return bool(x.data.any()) if isinstance(x, Const) else offsets.get(x)

    for stmt in rule.stmts:
        if len(stmt.results) == 1 and not stmt.regions:
            (result,), terms = stmt.results, list(map(offset, stmt.operands))
            offsets[result] = _offset_of(stmt, terms, result in seeded)
    return any(offset(result) for result in rule.results if result.type.is_float and result.type.size)


def _offset_of(stmt: Stmt, terms: list[bool | None], is_seeded: bool) -> bool | None:
    match stmt.op:
        case Elementwise("multiply") | Contract():
            return False if False in terms else all(terms) or None
        case Elementwise("divide"):
            return terms[0]
        case Elementwise("subtract") if stmt.operands[0] is stmt.operands[1]:
            return False
        case Select():
            terms = terms[1:]
        case Read() | Write():
            terms = terms[: len(terms) - stmt.op.window.index_count]
    if None in terms or True not in terms:
        return None if None in terms else False
    carries_over = isinstance(stmt.op, Elementwise | Cast | Reshape | Reduce) and terms.count(True) == 1
    return True if carries_over or not is_seeded else None


def _unguarded(stmt: Stmt) -> Graph:
    """Which values each result depends on, conditions included unless they only guard."""
    match stmt.op:
        case Elementwise("equal" | "not_equal" | "less" as name) if _is_guard(stmt, zero=name != "less"):
            return {}
        case Check():
            return {result: [detail] for result, detail in zip(stmt.results, stmt.operands[1:])}
    return dependencies(stmt)


def _is_guard(stmt: Stmt, zero: bool) -> bool:
    """Whether a comparison tests for NaN, infinity or zero, which leaves the arithmetic around it linear."""
    left, right = stmt.operands
    constants = [x.data for x in stmt.operands if isinstance(x, Const)]
    return left is right or any(np.all(np.isinf(x) | (zero & (x == 0))) for x in constants)


def _is_linear(stmt: Stmt, seeded: list[bool]) -> bool:
    match stmt.op:
        case Elementwise("multiply") | Contract():
            return not all(seeded)
        case Elementwise("divide"):
            return not seeded[1]
        case Elementwise(name):
            return name in ("add", "subtract", "negative", "surrogate")
        case Solve() | TriangularSolve() | OnPairs(op=Solve()):
            return not seeded[0]
        case Reduce(combine) | Scan(combine) | Write(combine=combine):
            return combine in ("add", None)
        case Cast(dtype, bitwise):
            return dtype.kind == "f" and not bitwise
    return isinstance(stmt.op, Select | Reshape | Read | Check | If | Loop)

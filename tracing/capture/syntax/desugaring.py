"""Spelling `match`, and conditions that assign, as plain `if` statements, whose tests may then be traced."""

from __future__ import annotations

import ast
import copy
from collections.abc import Sequence
from typing import Any

from .expressions import BLOCKS, assignment, can_wait, constant, placed, variable


def desugared(stmts: Sequence[ast.stmt]) -> list[ast.stmt]:
    """The statements that were found are never changed."""
    return [new for stmt in stmts for new in _statement(stmt)]


def _statement(stmt: Any) -> list[Any]:
    if isinstance(stmt, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [stmt]
    if isinstance(stmt, ast.Match) and (chain := _chain(stmt)):
        return desugared(chain)
    if isinstance(stmt, ast.Expr) and isinstance(stmt.value, ast.BoolOp | ast.IfExp):
        return _statement(_for_effect(stmt.value))
    if isinstance(stmt, ast.If) and _assigns_late(stmt.test):
        return _statement(_nested(stmt))
    if isinstance(stmt, ast.While) and _assigns_late(stmt.test) and not stmt.orelse:
        trip = placed(ast.If(stmt.test, stmt.body, [placed(ast.Break(), stmt)]), stmt)
        return _statement(placed(ast.While(constant(True, stmt), [trip], []), stmt))
    new = copy.copy(stmt)
    for name in BLOCKS:
        if hasattr(stmt, name):
            setattr(new, name, desugared(getattr(stmt, name)))
    return [new]


def _assigns_late(test: ast.expr) -> bool:
    """Whether there is a `:=` that short-circuiting may pass over."""
    return isinstance(test, ast.BoolOp) and not can_wait(*test.values[1:])


def _joined(op: ast.boolop, tests: list[Any], where: ast.AST) -> ast.expr:
    if len(tests) > 1:
        return placed(ast.BoolOp(op, tests), where)
    return tests[0] if tests else constant(True, where)


def _for_effect(value: ast.BoolOp | ast.IfExp) -> ast.If:
    """`ready and start()` as a statement, whose value then need not have one type."""
    if isinstance(value, ast.IfExp):
        test, arms = value.test, [value.body, value.orelse]
    else:
        test, *others = value.values
        arms = [_joined(value.op, others, value), constant(True, value)]
        arms = arms if isinstance(value.op, ast.And) else arms[::-1]
    then, otherwise = (placed(ast.Expr(arm), value) for arm in arms)
    return placed(ast.If(test, [then], [otherwise]), value)


def _nested(stmt: Any) -> ast.If:
    first, *others = stmt.test.values
    rest: list[ast.stmt] = [placed(ast.If(_joined(stmt.test.op, others, stmt), stmt.body, stmt.orelse), stmt)]
    arms = (rest, stmt.orelse) if isinstance(stmt.test.op, ast.And) else (stmt.body, rest)
    return placed(ast.If(first, *arms), stmt)


def _chain(stmt: ast.Match) -> list[ast.stmt] | None:
    """A `match` on values, or on a tuple of them that is written out. None for any other."""
    is_tuple = isinstance(stmt.subject, ast.Tuple)
    parts: Any = stmt.subject.elts if isinstance(stmt.subject, ast.Tuple) else [stmt.subject]
    if any(isinstance(part, ast.Starred) for part in parts):
        return None
    names = [f"_gf_subject_{stmt.lineno}_{k}" for k in range(len(parts))]
    chain: list[ast.stmt] = []
    for case in reversed(stmt.cases):
        pattern: Any = case.pattern
        is_wildcard = isinstance(pattern, ast.MatchAs) and not pattern.pattern and not pattern.name
        if is_tuple and not is_wildcard:
            if not isinstance(pattern, ast.MatchSequence) or len(pattern.patterns) != len(names):
                return None
            pairs = list(zip(pattern.patterns, names))
        else:
            pairs = [(pattern, names[0])] if not is_wildcard else []
        tests = [_test(part, name) for part, name in pairs]
        if None in tests:
            return None
        named = [(part, name) for part, name in pairs if isinstance(part, ast.MatchAs)]
        captures = [assignment(part.name, variable(name, part), part) for part, name in named if part.name]
        test, body = _joined(ast.And(), tests, pattern), case.body
        if case.guard and captures:
            body = [placed(ast.If(case.guard, body, chain), pattern)]
        elif case.guard:
            test = _joined(ast.And(), [test, case.guard], pattern)
        chain = [placed(ast.If(test, captures + body, chain), pattern)]
    return [*map(assignment, names, parts, parts), *chain]


def _test(pattern: ast.pattern, name: str) -> ast.expr | None:
    subject = variable(name, pattern)
    if isinstance(pattern, ast.MatchValue):
        return placed(ast.Compare(subject, [ast.Eq()], [pattern.value]), pattern)
    if isinstance(pattern, ast.MatchSingleton):
        return placed(ast.Compare(subject, [ast.Is()], [constant(pattern.value, pattern)]), pattern)
    if isinstance(pattern, ast.MatchAs) and not pattern.pattern:
        return constant(True, pattern)
    if isinstance(pattern, ast.MatchOr) and not any(isinstance(x, ast.MatchAs) for x in ast.walk(pattern)):
        tests = [_test(part, name) for part in pattern.patterns]
        return None if None in tests else _joined(ast.Or(), tests, pattern)
    return None

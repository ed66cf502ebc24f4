"""The derivative rules of ops that the two modes do not handle themselves. See `rule`."""

from __future__ import annotations

from collections.abc import Sequence

from ....base.errors import ErrorCode, TransformError
from ....ir.builder import Builder
from ....ir.calls import Custom
from ....ir.program import Const, Op, Stmt, Value
from . import linalg
from .rule import Rule, Seeds


def _push_custom(
    b: Builder, op: Custom, operands: Sequence[Value], results: Sequence[Value], d: Seeds, _: object
) -> Seeds:
    rule = op.pushforward(tuple(seed is not None for seed in d))
    return b.inline(rule, [*operands, *results, *(seed or Const(x.type, 0) for seed, x in zip(d, operands))])


def _pull_custom(
    b: Builder,
    op: Custom,
    operands: Sequence[Value],
    results: Sequence[Value],
    d: Seeds,
    wanted: Sequence[bool],
) -> Seeds:
    rule = op.pullback(tuple(wanted))
    return b.inline(rule, [*operands, *results, *(seed or Const(y.type, 0) for seed, y in zip(d, results))])


RULES: dict[type[Op], Rule] = {
    Custom: Rule(_push_custom, _pull_custom),
    **linalg.RULES,
}


def rule_for(stmt: Stmt) -> Rule:
    if type(stmt.op) not in RULES:
        raise TransformError(
            ErrorCode.NOT_DIFFERENTIABLE,
            f"{stmt.op} has no derivative",
            stmt.at,
            "give it one with gf.Custom, or hold its input constant with gf.stop_gradient",
        )
    return RULES[type(stmt.op)]

"""The derivative rules of ops that the two modes do not handle themselves. See `rules`."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.builder import Builder
from ..ir.calls import Custom
from ..ir.errors import ErrorCode, TransformError
from ..ir.ops import Contract
from ..ir.program import Const, Op, Stmt, Value
from . import linalg
from .rules import Rule, Seeds


def _push_contract(
    b: Builder, op: Contract, operands: Sequence[Value], _: object, d: Seeds, *__: object
) -> Seeds:
    left, right = operands
    terms = [b.one(op, x, y) for x, y in ((d[0], right), (left, d[1])) if x and y]
    return [terms[0] if len(terms) == 1 else b.apply("add", *terms)]


def _pull_contract(
    b: Builder, op: Contract, operands: Sequence[Value], _: object, d: Seeds, wanted: Sequence[bool]
) -> Seeds:
    (left, right), (adjoint,) = operands, d
    assert adjoint is not None
    return [
        b.one(Contract(op.out, op.right, op.left), adjoint, right) if wanted[0] else None,
        b.one(Contract(op.left, op.out, op.right), left, adjoint) if wanted[1] else None,
    ]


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
    Contract: Rule(_push_contract, _pull_contract),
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

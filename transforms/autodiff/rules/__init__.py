"""The derivative rules of ops that the two modes do not handle themselves. See `rule`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

from ....base.errors import ErrorCode, TransformError
from ....ir.builder import Builder
from ....ir.calls import Custom
from ....ir.complex.splitting import split
from ....ir.fourier import Fourier
from ....ir.linalg import OnPairs
from ....ir.program import Const, Op, Stmt, Value
from . import fourier, linalg
from .rule import LinearMap, Rule, Seeds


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
    Fourier: fourier.RULE,
    **linalg.RULES,
}


def _on_pairs(rule: LinearMap | None, pulls: bool) -> LinearMap | None:
    """The rule for complex values, split as a trace is. See Note [Pairs]."""

    def apply(
        b: Builder,
        op: OnPairs,
        operands: Sequence[Value],
        results: Sequence[Value],
        d: Seeds,
        wanted: Sequence[bool],
    ) -> Seeds:
        inputs = op.unpaired([x.type for x in operands])
        outputs, found = op.op.infer(inputs, ()), list[Value | None]()

        def body(*params: Value) -> list[Value]:
            assert rule is not None
            rest = iter(params)
            given = [[next(rest) for _ in inputs], [next(rest) for _ in outputs]]
            found.extend(rule(b, op.op, given[0], given[1], [seed and next(rest) for seed in d], wanted))
            return list(filter(None, found))

        block = split(b.block([*inputs, *outputs, *compress(outputs if pulls else inputs, d)], body))
        derivatives = iter(b.inline(block, [*operands, *results, *filter(None, d)]))
        return [x and next(derivatives) for x in found]

    return rule and apply


def rule_for(stmt: Stmt) -> Rule:
    if isinstance(stmt.op, OnPairs):
        push, pull = RULES[type(stmt.op.op)]
        return Rule(_on_pairs(push, pulls=False), _on_pairs(pull, pulls=True))
    if type(stmt.op) not in RULES:
        raise TransformError(
            ErrorCode.NOT_DIFFERENTIABLE,
            f"{stmt.op} has no derivative",
            stmt.at,
            "give it one with gf.Custom, or hold its input constant with gf.stop_gradient",
        )
    return RULES[type(stmt.op)]

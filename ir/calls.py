"""Calls that matter only to differentiation. The last simplification replaces each with its body."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ..base.types import Type
from .program import Block, Op, lengths_of, require

# Given which operands vary: (*operands, *results, *seeds) -> derivatives. It is traced on demand, since a
# rule may call the very function that it differentiates. Entries for integers are placeholders.
LazyRule: TypeAlias = Callable[[tuple[bool, ...]], Block]


class Call(Op):
    """The results of its one region, a function of the operands."""

    def infer(self, operands: Sequence[Type], regions: Sequence[Block]) -> tuple[Type, ...]:
        (body,) = regions
        require(body.param_types == tuple(operands), self, *operands)
        given = set(lengths_of(body.params))
        require(given.issuperset([*body.captures, *lengths_of(body.results)]), self, "is not closed")
        return body.result_types


class Checkpoint(Call):
    """Reverse mode runs the body again instead of keeping what it computed."""


@dataclass(frozen=True)
class Custom(Call):
    """The body is never differentiated: the rules stand in for it."""

    pushforward: LazyRule  # from a tangent per operand to one per result
    pullback: LazyRule  # from an adjoint per result to one per operand


@dataclass(frozen=True)
class ByOrder(Call):
    """Its body depends on how many passes have differentiated its first operand. Its results must be held."""

    body_for: Callable[[int], Block]  # traced on demand
    order: int = 0

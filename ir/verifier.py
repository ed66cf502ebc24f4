"""Checks a function's scoping and re-runs every type rule."""

from __future__ import annotations

from collections.abc import Iterable

from ..base.types import DTYPES, most
from .program import Block, Const, Value, Var, lengths_of, require


def verify(function: Block) -> Block:
    """Return the function, or raise InvalidIR."""
    defined = set(lengths_of(function.params))
    visible = set(lengths_of(function.params))

    def define(variables: Iterable[Var]) -> None:
        for var in variables:
            require(var not in defined, var, "is defined twice")
            require(
                var.type.dtype in DTYPES
                and not var.type.is_complex
                and min(map(most, var.type.shape[1:]), default=0) >= 0,
                "bad type",
                var,
            )
            defined.add(var)
            visible.add(var)

    def use(values: Iterable[Value], user: object) -> None:
        for value in values:
            require(isinstance(value, Const) or value in visible, user, "reads", value, "out of scope")

    def check(block: Block) -> None:
        define(block.params)
        for stmt in block.stmts:
            use([*stmt.operands, *stmt.lengths], stmt.op)
            for region in stmt.regions:
                check(region)
            inferred = stmt.op.infer([operand.type for operand in stmt.operands], stmt.regions)
            require(inferred == tuple(result.type for result in stmt.results), stmt.op, "gives", *inferred)
            define(stmt.results)
        use([*block.results, *lengths_of(block.results)], "a block result")
        visible.difference_update(block.params, *(stmt.results for stmt in block.stmts))

    check(function)
    outside = function.param_types + function.result_types
    require(not any(type.is_growing for type in outside), "a growing array leaves the function")
    return function

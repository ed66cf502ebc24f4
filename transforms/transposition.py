"""The missing one of a pair of custom rules, as the transpose of the other."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.builder import Builder
from ..ir.ops import Callback
from ..ir.program import Block, Const, Value
from .activity import active_values
from .inlining import inline_calls
from .reverse import pull_back
from .simplify import simplify


def transposed_rule(rule: Block, primals: int) -> Block | None:
    """For (*primals, *a) -> b, linear in a: (*primals, *b) -> a. None if a reaches an opaque call.

    A custom function that the rule applies to a is linear too. Its body is transposed rather than its rule,
    which may be the very one that is missing.
    """
    wrt, outputs = range(primals, len(rule.params)), range(len(rule.results))
    while True:
        active = active_values(rule, wrt, outputs)
        opened = inline_calls(rule, active.__contains__)
        if opened is rule:
            break
        rule = opened
    if any(isinstance(stmt.op, Callback) and stmt in active for stmt in rule.walk()):
        return None
    both, b = pull_back(rule, wrt, outputs), Builder()

    def body(*params: Value) -> Sequence[Value]:
        zeros = [Const(type, 0) for type in rule.param_types[primals:]]
        return b.inline(both, [*params[:primals], *zeros, *params[primals:]])[len(outputs) :]

    return simplify(b.block(rule.param_types[:primals] + rule.result_types, body))

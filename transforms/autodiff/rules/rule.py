"""The form of a derivative rule for an op that the passes know nothing else about, such as a CoreOp.

This package lists such rules in `RULES`, by op class. A rule states either mode or both; a
missing one is the transpose of the other. Both functions are called as

    function(builder, op, operands, results, seeds, wanted) -> one value or None per entry of `wanted`

For `push` the seeds are the operands' tangents and `wanted` runs over the results; for `pull` they are
the results' adjoints and it runs over the operands. None stands for zero, and at least one seed is
given. A CoreOp's values keep their leading stack axes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ....ir.builder import Builder
from ....ir.program import Value

Seeds: TypeAlias = Sequence[Value | None]
LinearMap: TypeAlias = Callable[
    [Builder, Any, Sequence[Value], Sequence[Value], Seeds, Sequence[bool]], Seeds
]


class Rule(NamedTuple):
    push: LinearMap | None = None
    pull: LinearMap | None = None

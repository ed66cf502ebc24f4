"""Matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir.errors import ErrorCode
from ...ir.ops import Contract
from ...ir.program import Value
from ...ir.types import BOOL, INT64
from ..operands import mismatch, promoted, value_of
from ..registry import implements
from ..trace import current
from ..traced import deliver, wrap


def contract(a: Value, b: Value, left: list[int], right: list[int], out: list[int]) -> Value:
    """A Contract, also of booleans."""
    trace, dtype = current(), a.type.dtype
    if dtype == BOOL:
        a, b = trace.cast(a, INT64), trace.cast(b, INT64)
    return trace.cast(trace.one(Contract(tuple(left), tuple(right), tuple(out)), a, b), dtype)


@implements(np.matmul)
def _matmul(x1: Any, x2: Any, out: Any = None) -> Any:
    trace, dtype = current(), promoted(x1, x2)
    a, b = value_of(x1, dtype), value_of(x2, dtype)
    if not a.type.shape or not b.type.shape:
        raise mismatch(ErrorCode.RANK_MISMATCH, "matmul", [a.type, b.type], "use * to scale by a scalar")
    stacks = a.type.shape[:-2], b.type.shape[:-2]
    fits = all(m == n or 1 in (m, n) for m, n in zip(*map(reversed, stacks)))
    if not fits or a.type.shape[-1] != b.type.shape[-2:][0]:
        hint = "the left operand's last axis must match the right operand's rows, and stacks must broadcast"
        raise mismatch(ErrorCode.SHAPE_MISMATCH, "matmul", [a.type, b.type], hint)
    stack = np.broadcast_shapes(*stacks)
    row, inner, column = range(len(stack), len(stack) + 3)

    def labelled(x: Value, core: list[int]) -> tuple[Value, list[int]]:
        """Without the stack axes along which it is only repeated."""
        own = x.type.shape[:-2]
        labels = [k for k, n in enumerate(own, len(stack) - len(own)) if n == stack[k]]
        return trace.reshape(x, (*(stack[k] for k in labels), *x.type.shape[-2:])), labels + core

    rows, columns = [row] * (a.type.rank > 1), [column] * (b.type.rank > 1)
    (a, left), (b, right) = labelled(a, [*rows, inner]), labelled(b, [inner, *columns])
    return deliver(wrap(contract(a, b, left, right, [*range(len(stack)), *rows, *columns])), out)

"""Masks on the rows and columns of contractions. See Note [Discarded entries]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..ir.builder import Builder, Renaming
from ..ir.elementwise import Select
from ..ir.ops import Contract, Read
from ..ir.program import Block, Const, Stmt, Value, number_in
from ..ir.types import Shape
from .graph import Node
from .hedging import is_hedge
from .inlining import replaced
from .views import other_axes, without


class Labelled(NamedTuple):
    """A mask over some of a contraction's labels."""

    mask: Value
    labels: Sequence[int]


def collapsed(b: Builder, combine: str, mask: Value, labels: Sequence[int], onto: Sequence[int]) -> Labelled:
    """The mask, combined along the labels that `onto` lacks."""
    axes = [axis for axis, label in enumerate(labels) if label not in onto]
    return Labelled(b.reduce(combine, mask, axes), [label for label in labels if label in onto])


def spread(b: Builder, rows: Labelled, labels: Sequence[int], shape: Shape) -> Value:
    return b.broadcast(rows.mask, shape, [labels.index(label) for label in rows.labels])


def is_finite(b: Builder, x: Value) -> Value:
    return b.apply("equal", b.apply("subtract", x, x), 0)


def with_shared_factors(function: Block, varying: set[Node]) -> Block:
    """The function, ready for batching; the very same block if it already is.

    Where each example blanks its own rows of a matrix that all share, each would need a copy of it. Instead
    the matrix loses what is not finite, once, and an example that keeps such an entry gets a NaN.
    """
    sources: dict[Value, Stmt] = {y: stmt for stmt in function.walk() for y in stmt.results}

    def blanking(stmt: Stmt, k: int) -> tuple[Value, Stmt] | None:
        """If operand k is `where(spread(hedge(...)), x, 0)` for a shared x: that x, and the spreading."""
        select = sources.get(stmt.operands[k])
        if not (isinstance(stmt.op, Contract) and select and isinstance(select.op, Select)):
            return None
        kept, x, blank = select.operands
        view = sources.get(kept)
        if not (view and isinstance(view.op, Read) and kept in varying and x not in varying):
            return None
        rows, groups = sources.get(view.operands[0]), (stmt.op.left, stmt.op.right)
        if not (rows and is_hedge(rows) and number_in(blank) == 0 and not view.op.window.index_count):
            return None
        moving = other_axes(x.type.rank, view.op.window.still_axes)
        return (x, view) if all(groups[k][axis] in groups[1 - k] for axis in moving) else None

    found = {
        stmt: (k, *parts)
        for stmt in function.walk()
        for k in range(2 * isinstance(stmt.op, Contract))
        if (parts := blanking(stmt, k))
    }

    def product(b: Builder, stmt: Stmt, names: Renaming) -> list[Value] | None:
        if stmt not in found:
            return None
        (k, x, view), op = found[stmt], stmt.op
        assert isinstance(op, Contract) and isinstance(view.op, Read)
        own, others = (op.right, op.left) if k else (op.left, op.right)
        still = view.op.window.still_axes
        kept = b.read(names[view.operands[0]], without(view.op.window, still))
        rows = Labelled(kept, [own[axis] for axis in other_axes(len(own), still)])
        other = names.get(stmt.operands[1 - k], stmt.operands[1 - k])
        return [_with_rows(b, Contract(own, others, op.out), names.get(x, x), other, rows)]

    return replaced(function, product) if found else function


def _with_rows(b: Builder, op: Contract, left: Value, right: Value, rows: Labelled) -> Value:
    """The sum of the terms in the given rows, by products in which `left` does not depend on the rows."""
    finite, dtype = b.apply("hedge", is_finite(b, left)), left.type.dtype
    right = b.select(spread(b, rows, op.right, right.type.shape), right, 0)
    y = b.one(op, b.select(finite, left, 0), right)
    bad = collapsed(b, "bitwise_or", b.apply("invert", finite), op.left, [*rows.labels, *op.out])
    out = tuple(label for label in op.out if label in op.left)
    counting = Contract(tuple(bad.labels), tuple(rows.labels), out)
    count = b.one(counting, b.cast(bad.mask, dtype), b.cast(rows.mask, dtype))
    sound = spread(b, Labelled(b.apply("hedge", b.apply("equal", count, 0)), out), op.out, y.type.shape)
    return b.apply("multiply", y, b.select(sound, Const(y.type, 1), np.nan))

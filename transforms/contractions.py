"""Masks on the rows and columns of contractions. See Note [Discarded entries]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..base.types import BOOL, Shape, Type
from ..ir.builder import Builder
from ..ir.dataflow import Node
from ..ir.elementwise import Select
from ..ir.ops import Contract, Read
from ..ir.program import Block, Const, Stmt, Value, number_in
from ..ir.renaming import Renaming
from ..ir.window import Window
from .inlining import replaced
from .simplify.hedging import is_hedge
from .views import other_axes, without


class Labelled(NamedTuple):
    """A mask over some of a contraction's labels."""

    mask: Value
    labels: Sequence[int]


def sides(op: Contract, k: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The labels of operand k, and those of the other."""
    return (op.right, op.left) if k else (op.left, op.right)


def product(b: Builder, op: Contract, k: int, x: Value, other: Value) -> Value:
    """The contraction, with x as operand k."""
    return b.one(op, other, x) if k else b.one(op, x, other)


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
    found: dict[Stmt, tuple[Contract, int, Value, list[_Blanking]]] = {}
    for stmt in function.walk():
        if isinstance(op := stmt.op, Contract) and _has_sums(op, stmt):
            for k, x in enumerate(stmt.operands):
                blankings: list[_Blanking] = []
                while x in varying and (blanking := _blanking(x, op, k, sources)):
                    x, blankings = blanking.source, [*blankings, blanking]
                if blankings and x not in varying:
                    found[stmt] = op, k, x, blankings

    def rewritten(b: Builder, stmt: Stmt, names: Renaming) -> list[Value] | None:
        if stmt not in found:
            return None
        op, k, shared, blankings = found[stmt]
        other = stmt.operands[1 - k]
        windows = [Window.of(names.shape(x.window.shape), x.window.coordinates) for x in blankings]
        masks = [Labelled(b.read(names[x.hedge], window), x.labels) for x, window in zip(blankings, windows)]
        return [_with_rows(b, op, k, names[shared], names[other], masks)]

    return replaced(function, rewritten) if found else function


class _Blanking(NamedTuple):
    """`where(hedge[window], source, 0)`, with the mask spread from these labels over the rest."""

    source: Value
    hedge: Value
    window: Window
    labels: list[int]


def _has_sums(op: Contract, stmt: Stmt) -> bool:
    return any(
        n not in (0, 1) for label, n in zip(op.left, stmt.operands[0].type.shape) if label not in op.out
    )


def _blanking(x: Value, op: Contract, k: int, sources: dict[Value, Stmt]) -> _Blanking | None:
    """How operand k was blanked, if the other operand or the result could take that mask instead."""
    select, (own, others) = sources.get(x), sides(op, k)
    if not (select and isinstance(select.op, Select) and number_in(select.operands[2]) == 0):
        return None
    kept, window = select.operands[0], Window.whole(x.type.shape)
    if (view := sources.get(kept)) and isinstance(view.op, Read) and not view.op.window.index_count:
        kept, window = view.operands[0], view.op.window
    labels = [own[axis] for axis in other_axes(len(own), window.still_axes)]
    if kept in sources and is_hedge(sources[kept]) and any(set(labels) <= set(g) for g in (others, op.out)):
        return _Blanking(select.operands[1], kept, without(window, window.still_axes), labels)
    return None


def _with_rows(b: Builder, op: Contract, k: int, x: Value, other: Value, masks: Sequence[Labelled]) -> Value:
    """The sum of the terms that the masks keep, by products in which operand k does not depend on them."""
    finite, dtype, (own, others) = b.apply("hedge", is_finite(b, x)), x.type.dtype, sides(op, k)
    inner = [rows for rows in masks if set(rows.labels) <= set(others)]
    kept: Value = Const(Type(BOOL, other.type.shape), True)
    for rows in inner:
        kept = b.apply("bitwise_and", kept, spread(b, rows, others, other.type.shape))
    y = product(b, op, k, b.select(finite, x, 0), b.select(kept, other, 0))
    met = collapsed(b, "bitwise_or", kept, others, own)
    counting = Contract(own, tuple(met.labels), tuple(label for label in op.out if label in own))
    count = b.one(counting, b.cast(b.apply("invert", finite), dtype), b.cast(met.mask, dtype))
    sound = Labelled(b.apply("hedge", b.apply("equal", count, 0)), counting.out)
    y = b.apply("multiply", y, b.select(spread(b, sound, op.out, y.type.shape), Const(y.type, 1), np.nan))
    for rows in masks:
        y = y if rows in inner else b.select(spread(b, rows, op.out, y.type.shape), y, 0)
    return y

"""Whole Jacobians: one mode of differentiation, batched over the rows of an identity matrix."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from ...base.types import Type
from ...ir.builder import Builder
from ...ir.ops import Contract, CoreOp
from ...ir.program import Block, Const, Value
from ...ir.window import Coordinate, Window, along
from ..batching import batch
from ..simplify import simplify
from .forward import push_forward
from .reverse import pull_back

_MOST_UNROLLED_ROWS = 8
_MOST_UNROLLED_STMTS = 1000


def jacobian(function: Block, wrt: Sequence[int], outputs: Sequence[int], forwards: bool) -> Block:
    """params -> (*results, a block per output and then per input). Blocks have the input's dtype."""
    inputs, images = [function.params[k].type for k in wrt], [function.results[k].type for k in outputs]
    seeded = inputs if forwards else images
    starts = list(accumulate((type.size for type in seeded), initial=0))
    total, count, mode = starts[-1], len(function.results), push_forward if forwards else pull_back
    one_row = simplify(mode(function, wrt, outputs, sparse=True))
    mapped = [False] * len(function.params) + [True] * len(seeded)
    rows = (_row_by_row if _is_worth_unrolling(one_row, total) else batch)(one_row, mapped, max(total, 1))
    b = Builder(function.at, derived=True)

    def basis(type: Type, start: int) -> Value:
        shape = (max(total, 1), type.size)
        hit = b.apply("equal", b.iota(shape, 0), b.apply("add", b.iota(shape, 1), start))
        return b.reshape(b.cast(hit, type.dtype), (shape[0], *type.shape))

    def part(stacks: Sequence[Value], i: int, j: int) -> Value:
        stack, k = (stacks[i], j) if forwards else (stacks[j], i)
        shape, rank = stack.type.shape[1:], seeded[k].rank
        window = Window.of(
            (seeded[k].size, *shape), [along(a, 0 if a else starts[k]) for a in range(len(shape) + 1)]
        )
        block = b.cast(b.reshape(b.read(stack, window), seeded[k].shape + shape), inputs[j].dtype)
        return b.transpose(block, [*range(rank, block.type.rank), *range(rank)]) if forwards else block

    def body(*params: Value) -> list[Value]:
        stacks = b.inline(rows, [*params, *map(basis, seeded, starts)])
        firsts = [b.read(stack, _row(stack.type, 0)) for stack in stacks[:count]]
        return firsts + [part(stacks[count:], i, j) for i in range(len(images)) for j in range(len(inputs))]

    return b.block(function.param_types, body)


def _is_worth_unrolling(one_row: Block, rows: int) -> bool:
    """With a few rows, a copy of the code for each lets the zeros of the basis fold away."""
    is_light = not any(
        s.regions or s.has_effect or isinstance(s.op, Contract | CoreOp) for s in one_row.stmts
    )
    return is_light and rows <= _MOST_UNROLLED_ROWS and rows * len(one_row.stmts) <= _MOST_UNROLLED_STMTS


def _row_by_row(function: Block, mapped: Sequence[bool], size: int) -> Block:
    """As `batch`, with a copy of the function for each row."""
    b = Builder(function.at, derived=True)

    def stacked(type: Type) -> Type:
        return Type(type.dtype, (size, *type.shape))

    def body(*params: Value) -> list[Value]:
        stacks: list[Value] = [Const(stacked(type), 0) for type in function.result_types]
        for k in range(size):
            row = b.inline(
                function, [b.read(x, _row(x.type, k)) if own else x for x, own in zip(params, mapped)]
            )
            stacks = [b.write(stack, _row(stack.type, k), y) for stack, y in zip(stacks, row)]
        return stacks

    return b.block([stacked(type) if own else type for type, own in zip(function.param_types, mapped)], body)


def _row(stack: Type, k: int) -> Window:
    return Window.row(stack.shape, at=Coordinate(k))

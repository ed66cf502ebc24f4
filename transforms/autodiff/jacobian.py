"""Whole Jacobians: one mode of differentiation, batched over the rows of an identity matrix."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

from ...base.types import Extent, Length, Type, is_static, most
from ...ir.builder import Builder
from ...ir.effects import can_repeat, repeatable
from ...ir.ops import Contract, CoreOp
from ...ir.program import Block, Const, Value
from ...ir.renaming import value_of_extent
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
    count, mode = len(function.results), push_forward if forwards else pull_back
    pure = repeatable(function, "") if can_repeat(function) else function  # the rows may take turns
    one_row = simplify(mode(pure, wrt, outputs, sparse=True))
    mapped = [False] * len(function.params) + [True] * len(seeded)
    b = Builder(function.at, derived=True)

    def basis(type: Type, size: Extent, start: Extent, total: Extent) -> Value:
        shape = (total, size)
        places = b.apply("add", b.iota(shape, 1), b.broadcast(value_of_extent(start), shape))
        return b.reshape(b.cast(b.apply("equal", b.iota(shape, 0), places), type.dtype), (total, *type.shape))

    def rows(stack: Value, type: Type, size: Extent, start: Extent) -> Value:
        shape, indices = stack.type.shape[1:], [value_of_extent(start)] * isinstance(start, Length)
        first = along(0, 0 if indices else start)._replace(indexed=bool(indices))
        window = Window.of((size, *shape), [first, *map(along, range(1, len(shape) + 1))])
        block = b.reshape(b.read(stack, window, *indices), type.shape + shape)
        return (
            b.transpose(block, [*range(type.rank, block.type.rank), *range(type.rank)]) if forwards else block
        )

    def combined(name: str, m: Extent, n: Extent) -> Extent:
        if is_static((m, n)):
            return m + n if name == "add" else max(m, n)
        return b.length(b.apply(name, *map(value_of_extent, (m, n))), most(m) + most(n))

    def body(*params: Value) -> list[Value]:
        if pure is not function:
            b.inline(function, params)
        sizes = [b.size_of(type.shape) for type in seeded]
        starts = list(accumulate(sizes, partial(combined, "add"), initial=0))
        total, parts = combined("maximum", starts[-1], 1), list(zip(seeded, sizes, starts))
        every_row = (_row_by_row if _is_worth_unrolling(one_row, total) else batch)(one_row, mapped, total)
        stacks = b.inline(every_row, [*params, *(basis(*part, total) for part in parts)])
        blocks = [[rows(stack, *part) for part in parts] for stack in stacks[count:]]
        return [b.read(stack, _row(stack.type, 0)) for stack in stacks[:count]] + [
            b.cast(blocks[i][j] if forwards else blocks[j][i], inputs[j].dtype)
            for i in range(len(images))
            for j in range(len(inputs))
        ]

    return b.block(function.param_types, body)


def _is_worth_unrolling(one_row: Block, rows: Extent) -> bool:
    """With a few rows, a copy of the code for each lets the zeros of the basis fold away."""
    is_heavy = (s.regions or s.has_effect or isinstance(s.op, Contract | CoreOp) for s in one_row.stmts)
    is_light = not (isinstance(rows, Length) or one_row.found_lengths or any(is_heavy))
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

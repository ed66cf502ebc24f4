"""The product of a matrix with its own transpose is symmetric, so half of it is enough."""

from __future__ import annotations

from ..base.types import Type
from ..ir.builder import Builder
from ..ir.ops import Contract
from ..ir.program import Block, Const, Stmt, Value
from ..ir.renaming import Renaming
from .inlining import replaced
from .views import block

_BAND = 48  # rows: a whole number of the kernels' tiles
_MOST_BANDS = 8
_LEAST_WORK = 1 << 22  # multiplications


def mirrored_axis(op: Contract, left: Value, right: Value) -> int | None:
    """If the result is a symmetric matrix: the axis of the operand that both its axes run along."""
    differing = [k for k, (a, b) in enumerate(zip(op.left, op.right)) if a != b]
    if left is not right or len(differing) != 1 or len(op.out) != 2:
        return None
    (axis,) = differing
    return axis if {op.left[axis], op.right[axis]} == set(op.out) else None


def with_halved_products(function: Block) -> Block:
    large = {stmt: axis for stmt in function.walk() if (axis := _worth_halving(stmt)) is not None}

    def replacement(b: Builder, stmt: Stmt, names: Renaming) -> list[Value] | None:
        return [_by_bands(b, stmt, names[stmt.operands[0]], large[stmt])] if stmt in large else None

    return replaced(function, replacement) if large else function


def _worth_halving(stmt: Stmt) -> int | None:
    axis = (
        mirrored_axis(stmt.op, *stmt.operands) if isinstance(stmt.op, Contract) and stmt.is_static else None
    )
    if axis is None or not (x := stmt.operands[0].type).is_float:
        return None
    n = x.shape[axis]
    return axis if n >= 2 * _BAND and x.size * n >= _LEAST_WORK and x.size // n >= _BAND else None


def _by_bands(b: Builder, stmt: Stmt, x: Value, axis: int) -> Value:
    """Each band of rows from the diagonal on, and what lies right of its square once more, transposed."""
    op = stmt.op
    assert isinstance(op, Contract)
    n, op = x.type.shape[axis], Contract(op.left, op.right, (op.left[axis], op.right[axis]))
    height = _BAND * -(-n // (_BAND * _MOST_BANDS))

    def part(y: Value, axis: int, start: int, count: int) -> Value:
        shape = tuple(count if k == axis else extent for k, extent in enumerate(y.type.shape))
        return b.read(y, block(shape, [start * (k == axis) for k in range(len(shape))]))

    def put(base: Value, y: Value, row: int, column: int) -> Value:
        return b.write(base, block(y.type.shape, (row, column)), y)

    result: Value = Const(Type(x.type.dtype, (n, n)), 0)
    for start in range(0, n - height // 2, height):
        rows = height if n - start - height > height // 2 else n - start
        band = b.one(op, part(x, axis, start, rows), part(x, axis, start, n - start))
        result = put(result, band, start, start)
        if beyond := n - start - rows:
            result = put(result, b.transpose(part(band, 1, rows, beyond), [1, 0]), start + rows, start)
    return result

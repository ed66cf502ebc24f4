"""Matrix operations in bands: half of a symmetric product, and a triangular solve mostly as products."""

from __future__ import annotations

from ..base.types import Type
from ..ir.builder import Builder
from ..ir.linalg import TriangularSolve
from ..ir.ops import Contract
from ..ir.program import Block, Const, Op, Stmt, Value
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


def in_bands(function: Block) -> Block:
    products = {stmt: axis for stmt in function.walk() if (axis := _worth_halving(stmt)) is not None}
    solves = set(filter(_worth_blocking, function.walk()))

    def replacement(b: Builder, stmt: Stmt, names: Renaming) -> list[Value] | None:
        if stmt in solves:
            return [_solved(b, stmt.op, *names.all(stmt.operands))]
        return [_halved(b, stmt, names[stmt.operands[0]], products[stmt])] if stmt in products else None

    return replaced(function, replacement) if products or solves else function


def _worth_blocking(stmt: Stmt) -> bool:
    if not (isinstance(stmt.op, TriangularSolve) and stmt.is_static and stmt.operands[1].type.rank == 2):
        return False
    n, width = stmt.operands[1].type.shape
    return bool(n >= 4 * _BAND and width >= _BAND and n * n * width >= 8 * _LEAST_WORK)


def _solved(b: Builder, op: Op, a: Value, x: Value) -> Value:
    """Each band of rows, less what those already solved contribute. The product kernel has threads."""
    assert isinstance(op, TriangularSolve)
    (n, width), product = x.type.shape, Contract((0, 1), (1, 2), (0, 2))
    height = _BAND * -(-n // (_BAND * _MOST_BANDS))
    for done in range(0, n, height):
        rows = min(height, n - done)
        top, first = (done, 0) if op.lower else (n - done - rows, n - done)
        band = block((rows, width), (top, 0))
        sides = b.read(x, band)
        if done:
            factors = (
                b.read(a, block((rows, done), (top, first))),
                b.read(x, block((done, width), (first, 0))),
            )
            sides = b.apply("subtract", sides, b.one(product, *factors))
        x = b.write(x, band, b.one(op, b.read(a, block((rows, rows), (top, top))), sides))
    return x


def _worth_halving(stmt: Stmt) -> int | None:
    axis = (
        mirrored_axis(stmt.op, *stmt.operands) if isinstance(stmt.op, Contract) and stmt.is_static else None
    )
    if axis is None or not (x := stmt.operands[0].type).is_float:
        return None
    n = x.shape[axis]
    return axis if n >= 2 * _BAND and x.size * n >= _LEAST_WORK and x.size // n >= _BAND else None


def _halved(b: Builder, stmt: Stmt, x: Value, axis: int) -> Value:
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

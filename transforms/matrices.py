"""Matrix operations in bands: half of a symmetric or triangular product, and a solve mostly as products."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from ..base.types import Type
from ..ir.builder import Builder
from ..ir.linalg import Cholesky, TriangularSolve
from ..ir.ops import Contract
from ..ir.program import Block, Const, Op, Stmt, Value
from ..ir.renaming import Renaming
from ..ir.window import Window, block
from .inlining import replaced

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
    lower = {stmt.results[0] for stmt in function.walk() if isinstance(stmt.op, Cholesky)}
    triangular = {stmt for stmt in function.walk() if lower and _has_triangle(stmt, lower)} - products.keys()

    def replacement(b: Builder, stmt: Stmt, names: Renaming) -> list[Value] | None:
        if stmt in triangular:
            return [_skipping_zeros(b, stmt.op, stmt.operands[1] in lower, names.all(stmt.operands))]
        if stmt in solves:
            return [_solved(b, stmt.op, *names.all(stmt.operands))]
        return [_halved(b, stmt, names[stmt.operands[0]], products[stmt])] if stmt in products else None

    return replaced(function, replacement) if products or solves or triangular else function


def _height(n: int) -> int:
    return _BAND * -(-n // (_BAND * _MOST_BANDS))


def _cut(x: Value, labels: Sequence[int], runs: Mapping[int, range]) -> Window:
    """The block of x in which the axes with some labels have these runs."""
    sides = [runs.get(label, range(n)) for label, n in zip(labels, x.type.shape)]
    return block(tuple(map(len, sides)), [side.start for side in sides])


def _has_triangle(stmt: Stmt, lower: Container[Value]) -> bool:
    """Only in derived code: in the user's, the zeros must turn an infinity into NaN."""
    op = stmt.op
    if not (isinstance(op, Contract) and stmt.derived and stmt.is_static):
        return False
    is_plain = len(op.left) == len(op.right) == len(op.out) == 2 and len({*op.left, *op.right}) == 3
    n, m = stmt.results[0].type.shape if is_plain and len({*op.left} & {*op.right} - {*op.out}) else (0, 0)
    return any(x in lower for x in stmt.operands) and min(n, m) >= 4 * _BAND


def _skipping_zeros(b: Builder, op: Op, side: int, operands: Sequence[Value]) -> Value:
    """A product whose operand on this side is lower triangular."""
    assert isinstance(op, Contract)
    (row, column), n = (op.left, op.right)[side], operands[side].type.shape[0]
    extents = op.extents(*(x.type.shape for x in operands))
    result: Value = Const(Type(operands[0].type.dtype, tuple(extents[label] for label in op.out)), 0)
    for start in range(0, n, _height(n)):
        band = range(start, min(start + _height(n), n))
        runs = (
            {row: band, column: range(band.stop)} if row in op.out else {column: band, row: range(start, n)}
        )
        parts = (b.read(x, _cut(x, labels, runs)) for x, labels in zip(operands, (op.left, op.right)))
        result = b.write(result, _cut(result, op.out, runs), b.one(op, *parts))
    return result


def _worth_blocking(stmt: Stmt) -> bool:
    if not (isinstance(stmt.op, TriangularSolve) and stmt.is_static and stmt.operands[1].type.rank == 2):
        return False
    n, width = stmt.operands[1].type.shape
    return bool(n >= 4 * _BAND and width >= _BAND and n * n * width >= 8 * _LEAST_WORK)


def _solved(b: Builder, op: Op, a: Value, x: Value) -> Value:
    """Each band of rows, less what those already solved contribute. The product kernel has threads."""
    assert isinstance(op, TriangularSolve)
    (n, width), product = x.type.shape, Contract((0, 1), (1, 2), (0, 2))
    height = _height(n)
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
    height = _height(n)

    def part(y: Value, axis: int, start: int, count: int) -> Value:
        return b.read(y, _cut(y, range(y.type.rank), {axis: range(start, start + count)}))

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

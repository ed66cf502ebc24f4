"""Terms as stacks of matrices and of vectors, for the rules of linear algebra."""

from __future__ import annotations

from functools import reduce

from ....base.types import Extent, Shape, Type
from ....ir.complex.formulas import by_parts, conjugate, real
from ....ir.ops import Contract
from ....ir.program import Const, Op
from ....ir.terms import Term, where
from ....ir.window import Coordinate, Window, along


def shape_of(x: Term) -> Shape:
    return x.value.type.shape


def emit(op: Op, *operands: Term) -> list[Term]:
    builder = operands[0].builder
    return [Term(builder, result) for result in builder.emit(op, *(x.value for x in operands))]


def dot(*factors: Term) -> Term:
    """The matrix product, from left to right."""
    *stack, i, j, k = range(len(shape_of(factors[0])) + 1)
    product = Contract((*stack, i, k), (*stack, k, j), (*stack, i, j))
    return reduce(lambda x, y: emit(product, x, y)[0], factors)


def window_of(x: Term, core: Shape, *coordinates: Coordinate) -> Window:
    """The same window on each of a stack. The coordinates are of x's last axes, and count axes in `core`."""
    stack = shape_of(x)[: len(shape_of(x)) - len(coordinates)]
    return Window(core, coordinates).stacked(stack)


def view(x: Term, core: Shape, *coordinates: Coordinate) -> Term:
    return Term(x.builder, x.builder.read(x.value, window_of(x, core, *coordinates)))


def transposed(x: Term) -> Term:
    return view(x, shape_of(x)[:-3:-1], along(1), along(0))


def adjoint(x: Term) -> Term:
    return conjugate(transposed(x))


def times(x: Term, factor: Term) -> Term:
    """By a real factor, which may be infinite or NaN."""
    return by_parts(x, lambda part: part * factor)


def over(x: Term, divisor: Term) -> Term:
    return by_parts(x, lambda part: part / divisor)


def imaginary(x: Term) -> Term:
    """x less its real part."""
    return x - real(x).cast(x.dtype) if x.value.type.is_complex else x.full(0)


def diagonal(x: Term) -> Term:
    """Of a square matrix."""
    return view(x, shape_of(x)[-1:], along(0), along(0))


def columns(x: Term, start: int, stop: Extent) -> Term:
    return view(x, (shape_of(x)[-2], stop - start if start else stop), along(0), along(1, start))


def side_by_side(left: Term, right: Term) -> Term:
    builder, (*rest, split) = left.builder, shape_of(left)
    whole = Term(builder, Const(Type(left.dtype, (*rest, split + shape_of(right)[-1])), 0))
    for part, start in ((left, 0), (right, split)):
        window = window_of(whole, shape_of(part)[-2:], along(0), along(1, start))
        whole = Term(builder, builder.write(whole.value, window, part.value))
    return whole


def per_column(vector: Term, like: Term) -> Term:
    """A matrix whose entry (i, j) is vector[j]."""
    return view(vector, shape_of(like)[-2:], along(1))


def per_row(vector: Term, like: Term) -> Term:
    return view(vector, shape_of(like)[-2:], along(0))


def per_matrix(number: Term, like: Term) -> Term:
    """One number for each of a stack, repeated to the shape of `like`."""
    return view(number, shape_of(like)[len(shape_of(number)) :])


def folded(combine: str, x: Term, *axes: int) -> Term:
    """A reduction over axes that are counted from the end."""
    return Term(x.builder, x.builder.reduce(combine, x.value, [len(shape_of(x)) + axis for axis in axes]))


def position(x: Term, axis: int) -> Term:
    """Each entry's coordinate along an axis that is counted from the end."""
    return Term(x.builder, x.builder.iota(shape_of(x), len(shape_of(x)) + axis))


def height(x: Term) -> Term:
    """How far each entry lies above the diagonal."""
    return position(x, -1) - position(x, -2)


def triangle(x: Term, lower: bool, strict: bool = False) -> Term:
    return where(height(x) <= -strict if lower else height(x) >= +strict, x, 0)


def symmetric(x: Term) -> Term:
    """The symmetric or Hermitian matrix that has x's lower triangle."""
    whole = where(height(x) <= 0, x, adjoint(x))
    return where(height(x).equals(0), real(x).cast(x.dtype), whole) if x.value.type.is_complex else whole

"""The derivatives of the ops in ir/linalg.py.

Each rule gives the tangents of the results. Adjoints follow by transposing it, which ends at the two
solvers, so only they state both modes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir import linalg as ops
from ..ir.builder import Builder
from ..ir.errors import ErrorCode, Location, TransformError
from ..ir.ops import Check
from ..ir.program import Const, Op, Value
from ..ir.terms import Term, call, where
from ..ir.types import FLOAT64
from ..ir.window import Coordinate, along
from . import decompositions
from .matrices import (
    diagonal,
    dot,
    emit,
    folded,
    height,
    per_column,
    per_matrix,
    per_row,
    position,
    shape_of,
    symmetric,
    transposed,
    triangle,
    view,
    window_of,
)
from .rules import LinearMap, Rule, Seeds

_Solver = ops.Solve | ops.TriangularSolve


def _read_by(op: _Solver, a: Term) -> Term:
    return triangle(a, op.lower, op.unit) if isinstance(op, ops.TriangularSolve) else a


def _push_solve(
    op: _Solver, operands: list[Term], results: list[Term], da: Term | None, db: Term | None
) -> list[Term]:
    (a, b), x = operands, results[0]
    db = b.full(0) if db is None else db
    return emit(op, a, db if da is None else db - dot(_read_by(op, da), x))[:1]


def _pull_solve(op: _Solver, operands: list[Term], results: list[Term], dx: Term, *_: None) -> list[Term]:
    flipped = ops.TriangularSolve(not op.lower, op.unit) if isinstance(op, ops.TriangularSolve) else op
    db = emit(flipped, transposed(operands[0]), dx)[0]
    return [_read_by(op, dot(-db, transposed(results[0]))), db]


def _inverse(op: Op, operands: list[Term], results: list[Term], da: Term) -> list[Term]:
    return [-dot(results[0], da, results[0])]


def _log_det(op: Op, operands: list[Term], results: list[Term], da: Term) -> list[Term | None]:
    return [None, folded("add", transposed(emit(ops.Inverse(), *operands)[0]) * da, -2, -1)]


def _cholesky(op: Op, operands: list[Term], results: list[Term], da: Term) -> list[Term]:
    lower, solve = results[0], ops.TriangularSolve(lower=True)
    (half,) = emit(solve, lower, symmetric(da))
    (whitened,) = emit(solve, lower, transposed(half))
    factor = where(height(lower).equals(0), 0.5 * whitened, triangle(whitened, lower=True))
    return [triangle(dot(lower, factor), lower=True)]


def _det(op: Op, operands: list[Term], results: list[Term], da: Term) -> list[Term]:
    (a,), (det,) = operands, results
    adjugate = _small_adjugate(a) if shape_of(a)[-1] <= 3 else _large_adjugate(a, det)
    return [folded("add", transposed(adjugate) * da, -2, -1)]


def _small_adjugate(a: Term) -> Term:
    """As a polynomial. Minors of more than two rows would lose accuracy that way."""
    builder, n = a.builder, shape_of(a)[-1]
    if n < 2:
        return a.full(1)
    if n == 2:
        opposite = view(a, (2, 2), along(1, 1, -1), along(0, 1, -1))
        return where(height(a).equals(0), opposite, -opposite)

    def rolled(down: int, across: int) -> Term:
        window = window_of(a, (3, 3), Coordinate(indexed=True), Coordinate(indexed=True))
        i, j = np.indices((3, 3), np.int64)
        indices = (builder.broadcast(Const.of(k % 3), window.shape) for k in (j + down, i + across))
        return Term(builder, builder.read(a.value, window, *indices))

    return rolled(1, 1) * rolled(2, 2) - rolled(1, 2) * rolled(2, 1)


def _large_adjugate(a: Term, det: Term) -> Term:
    """det(a) * inv(a) is accurate even for a nearly singular matrix, as long as both can be represented."""
    fixed, det = call("stop_gradient", a), per_matrix(call("stop_gradient", det), a)
    quick = det * emit(ops.Inverse(), fixed)[0]
    usable = (abs(quick) < math.inf) & (abs(det) >= float(np.finfo(FLOAT64).tiny))

    def from_singular_values() -> list[Value]:
        u, s, vh, sign = _signed_svd(fixed)
        weights = folded("multiply", where(height(a).equals(0), 1, per_column(s, a)), -1)
        return [where(usable, quick, sign * transposed(dot(u * per_column(weights, a), vh))).value]

    all_usable = folded("bitwise_and", usable, *range(-len(shape_of(a)), 0))
    (value,) = a.builder.branch(all_usable.value, lambda: [quick.value], from_singular_values)
    return emit(ops.Adjugate(), Term(a.builder, value), a)[0]


def _signed_svd(a: Term) -> tuple[Term, Term, Term, Term]:
    """(u, s, vh, det(u) * det(vh))."""
    u, s, vh, _ = emit(ops.Svd(vectors=True), a)
    return u, s, vh, per_matrix(emit(ops.LogDet(), dot(u, vh))[0], a)


def _adjugate(op: Op, operands: list[Term], results: list[Term], _: None, da: Term) -> list[Term]:
    """In the singular vectors' bases a is diagonal, and each slope is a product of all entries but two."""
    u, s, vh, sign = _signed_svd(operands[1])
    cube = view(s, shape_of(s)[-1:] * 3, along(2))
    left_out = position(cube, -1).equals(position(cube, -2)) | position(cube, -1).equals(position(cube, -3))
    on_diagonal = height(u).equals(0)
    products = where(on_diagonal, 0, folded("multiply", where(left_out, 1, cube), -1))
    change = dot(transposed(u), da, transposed(vh))
    diagonal_change = folded("add", products * per_column(diagonal(change), u), -1)
    inner = where(on_diagonal, per_row(diagonal_change, u), -(products * change))
    return [sign * dot(transposed(vh), inner, transposed(u))]


@dataclass(frozen=True)
class _Truncated:
    at: Location

    def __call__(self) -> TransformError:
        message = "pinv or lstsq cut off singular values that are not negligible beside those it kept"
        hint = "lower rcond, add a ridge term and use solve, or truncate np.linalg.svd yourself"
        return TransformError(ErrorCode.NOT_DIFFERENTIABLE, message, self.at, hint)


def _pseudo_inverse(
    op: ops.PseudoInverse, operands: list[Term], results: list[Term], _: None, da: Term, __: None
) -> list[Term]:
    """The derivative among matrices of the same rank (Golub and Pereyra)."""
    (_value, a, cut), (p,) = operands, results
    emit(Check(_Truncated(a.builder.at)), cut > math.sqrt(np.finfo(op.precision).eps))
    wide = shape_of(a)[-2] < shape_of(a)[-1]
    if wide:  # so that every square product is the smaller one
        a, p, da = transposed(a), transposed(p), transposed(da)
    inner = dot(p, da)
    from_rows = transposed(inner) - dot(p, a, transposed(inner))
    from_columns = dot(p, transposed(p), transposed(da) - dot(transposed(da), a, p))
    dp = dot(from_rows - inner, p) + from_columns
    return [transposed(dp) if wide else dp]


def _on_terms(rule: Callable[..., Sequence[Term | None]]) -> LinearMap:
    """A rule takes (op, operands, results, *seeds), and may leave out the trailing flag's derivative."""

    def apply(
        builder: Builder,
        op: Any,
        operands: Sequence[Value],
        results: Sequence[Value],
        seeds: Seeds,
        wanted: Sequence[bool],
    ) -> Seeds:
        def terms(values: Seeds) -> list[Term | None]:
            return [None if value is None else Term(builder, value) for value in values]

        derivatives = [*rule(op, terms(operands), terms(results), *terms(seeds)), None]
        return [d.value if d is not None and is_wanted else None for d, is_wanted in zip(derivatives, wanted)]

    return apply


_TANGENTS: dict[type[Op], Callable[..., Sequence[Term | None]]] = {
    ops.Inverse: _inverse,
    ops.Det: _det,
    ops.LogDet: _log_det,
    ops.Cholesky: _cholesky,
    ops.Adjugate: _adjugate,
    ops.PseudoInverse: _pseudo_inverse,
    ops.Eigh: decompositions.eigh,
    ops.Svd: decompositions.svd,
    ops.Qr: decompositions.qr,
}
RULES: dict[type[Op], Rule] = {
    **{op: Rule(_on_terms(rule)) for op, rule in _TANGENTS.items()},
    **dict.fromkeys((ops.Solve, ops.TriangularSolve), Rule(_on_terms(_push_solve), _on_terms(_pull_solve))),
}

"""The derivatives of the ops in ir/linalg.py.

Each rule gives the tangents of the results. Adjoints follow by transposing it, which ends at the two
solvers, so only they state both modes.

Note [Undetermined vectors]
The vectors of a repeated eigenvalue can turn freely in their plane, so they have no derivative. Taking the
turn as zero is the usual trick, and it is silently wrong: for the matrix logarithm at the identity it drops
every slope off the diagonal. Here the tangent of such a vector is multiplied by NaN, as the very last step.
A vector that the program discards then costs the others nothing, in either mode, and one it uses shows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ....base.errors import ErrorCode, Location, TransformError
from ....base.types import FLOAT64, DType, is_static
from ....ir import linalg as ops
from ....ir.builder import Builder
from ....ir.ops import Check
from ....ir.program import Const, Op, Value
from ....ir.terms import Term, call, where
from ....ir.window import Coordinate, along
from .matrices import (
    columns,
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
    side_by_side,
    symmetric,
    transposed,
    triangle,
    view,
    window_of,
)
from .rule import LinearMap, Rule, Seeds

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
    adjugate = _small_adjugate(a) if shape_of(a)[-1] in (0, 1, 2, 3) else _large_adjugate(a, det)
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
    wide = ops.is_wide(*shape_of(a)[-2:])
    if wide:  # so that every square product is the smaller one
        a, p, da = transposed(a), transposed(p), transposed(da)
    inner = dot(p, da)
    from_rows = transposed(inner) - dot(p, a, transposed(inner))
    from_columns = dot(p, transposed(p), transposed(da) - dot(transposed(da), a, p))
    dp = dot(from_rows - inner, p) + from_columns
    return [transposed(dp) if wide else dp]


def _noise(dtype: DType) -> float:
    """The relative size of a difference that is mostly rounding error."""
    return 128 * float(np.finfo(dtype).eps)


def _gaps(values: Term, like: Term, precision: DType) -> tuple[Term, Term]:
    """values[j] - values[i], made infinite where the two are tied; and which values are tied with another."""
    ours, theirs = per_column(values, like), per_row(values, like)
    largest = per_matrix(folded("maximum", abs(values), -1), like)
    tied = abs(ours - theirs) <= _noise(precision) * abs(ours + theirs) / 2 + _noise(FLOAT64) * largest
    return where(tied, math.inf, ours - theirs), folded("bitwise_or", tied & height(like).differs(0), -2)


def _spoiled(tangent: Term, undetermined: Term) -> Term:
    """See Note [Undetermined vectors]."""
    return tangent * where(undetermined, math.nan, tangent.full(1))


def _basis_tangent(basis: Term, tangent: Term, undetermined: Term, deficient: Term) -> Term:
    """The tangent of orthonormal columns, given that of the leading ones and which of them are undetermined.

    A single further column is fixed by being orthogonal to a matrix of full rank. Several are not.
    """
    given, total = shape_of(tangent)[-1], shape_of(basis)[-1]
    undetermined = per_column(undetermined, tangent)
    if given == total:
        return _spoiled(tangent, undetermined)
    if not is_static((given, total)):
        message = "a full basis of run-time size has no derivative"
        hint = "pass full_matrices=False, or mode='reduced'"
        raise TransformError(ErrorCode.DYNAMIC_SHAPE, message, basis.builder.at, hint)
    if total == given + 1:
        further = -dot(columns(basis, 0, given), dot(transposed(tangent), columns(basis, given, total)))
        free = per_matrix(folded("bitwise_or", deficient, -1), further)
    else:  # any linear function of the tangent will do, as it only has to carry the NaN
        further = per_row(folded("add", tangent, -1), columns(basis, given, total))
        free = further.equals(0).full(True)
    return _spoiled(side_by_side(tangent, further), side_by_side(undetermined, free))


def _eigh(op: ops.Eigh, operands: list[Term], results: list[Term], da: Term) -> list[Term]:
    w, v, _ = results if op.vectors else emit(replace(op, vectors=True), *operands)
    moved = dot(symmetric(da if op.lower else transposed(da)), v)
    dw = folded("add", v * moved, -2)
    if not op.vectors:
        return [dw]
    gaps, tied = _gaps(w, v, op.precision)
    return [dw, _spoiled(dot(v, dot(transposed(v), moved) / gaps), per_column(tied, v))]


def _svd(op: ops.Svd, operands: list[Term], results: list[Term], da: Term) -> list[Term]:
    whole_u, s, vh, _ = results if op.vectors else emit(replace(op, vectors=True, full=False), *operands)
    whole_v, k = transposed(vh), shape_of(s)[-1]
    u, v = columns(whole_u, 0, k), columns(whole_v, 0, k)
    moved = dot(da, v)
    ds = folded("add", u * moved, -2)
    if not op.vectors:
        return [ds]
    change = dot(transposed(u), moved)
    gaps, tied = _gaps(s, change, op.precision)
    zero = s <= _noise(FLOAT64) * per_matrix(folded("maximum", s, -1), s)
    sums = where(gaps.equals(math.inf), math.inf, per_column(s, change) + per_row(s, change))
    together, apart = 0.5 * (change + transposed(change)) / gaps, 0.5 * (change - transposed(change)) / sums

    def tangent(whole: Term, thin: Term, turn: Term, moved: Term, change: Term) -> Term:
        if shape_of(thin)[-2] == k:
            return _basis_tangent(whole, dot(thin, turn), tied, zero)
        outwards = (moved - dot(thin, change)) / per_column(where(zero, math.inf, s), thin)
        return _basis_tangent(whole, dot(thin, turn) + outwards, tied | zero, zero)

    du = tangent(whole_u, u, together + apart, moved, change)
    dv = tangent(whole_v, v, together - apart, dot(transposed(da), u), transposed(change))
    return [du, ds, transposed(dv)]


def _qr(op: ops.Qr, operands: list[Term], results: list[Term], da: Term) -> list[Term]:
    """A column that depends on earlier ones leaves its own vector undetermined, and so the whole of q."""
    (whole_q, whole_r), k = results, shape_of(da)[-2 if ops.is_wide(*shape_of(da)[-2:]) else -1]
    q, r = columns(whole_q, 0, k), transposed(columns(transposed(whole_r), 0, k))
    square = columns(r, 0, k)
    dependent = abs(diagonal(square)) <= _noise(FLOAT64) * folded("maximum", abs(square), -2)
    deficient = folded("bitwise_or", dependent, -1)
    (scaled,) = emit(ops.TriangularSolve(lower=True), transposed(square), transposed(columns(da, 0, k)))
    change = transposed(dot(scaled, q))
    below = triangle(change, lower=True, strict=True)
    turn = below - transposed(below)
    dq = transposed(scaled) + dot(q, turn - change)
    dr = dot(transposed(q), da) - dot(turn, r)
    if shape_of(whole_r)[-2] != k and is_static(shape_of(whole_r)):
        zeros = columns(transposed(whole_r), k, shape_of(whole_r)[-2]).full(0)
        dr = transposed(side_by_side(transposed(dr), zeros))
    return [
        _basis_tangent(whole_q, dq, per_matrix(deficient, dependent), dependent),
        triangle(_spoiled(dr, per_matrix(deficient, dr)), lower=False),
    ]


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
    ops.Eigh: _eigh,
    ops.Svd: _svd,
    ops.Qr: _qr,
}
RULES: dict[type[Op], Rule] = {
    **{op: Rule(_on_terms(rule)) for op, rule in _TANGENTS.items()},
    **dict.fromkeys((ops.Solve, ops.TriangularSolve), Rule(_on_terms(_push_solve), _on_terms(_pull_solve))),
}

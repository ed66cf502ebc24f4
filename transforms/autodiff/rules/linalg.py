"""The derivatives of the ops in ir/linalg.py.

Each rule gives the tangents of the results. Adjoints follow by transposing it, which ends at the two
solvers, so only they state both modes.

Note [Undetermined vectors]
The vectors of a repeated eigenvalue can turn freely in their plane, so they have no derivative. Taking the
turn as zero is the usual trick, and it is silently wrong: for the matrix logarithm at the identity it drops
every slope off the diagonal. Here the tangent of such a vector is multiplied by NaN, as the very last step.
A vector that the program discards then costs the others nothing, in either mode, and one it uses shows.

Note [Phases]
A complex vector of a decomposition is fixed only up to its phase. LAPACK makes one entry real, the *anchor*,
and the tangent keeps it so. If the anchor is 0 the phase has no derivative, and is taken as constant.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ....base.errors import ErrorCode, Location, TransformError
from ....base.types import FLOAT64, DType, Type, is_static
from ....ir import linalg as ops
from ....ir.builder import Builder
from ....ir.complex.formulas import conjugate, real
from ....ir.ops import Check
from ....ir.program import Const, Op, Value
from ....ir.terms import Term, call, where
from ....ir.window import Coordinate, along
from .matrices import (
    adjoint,
    columns,
    diagonal,
    dot,
    emit,
    folded,
    height,
    imaginary,
    over,
    per_column,
    per_matrix,
    per_row,
    position,
    shape_of,
    side_by_side,
    symmetric,
    times,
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
    db = emit(flipped, adjoint(operands[0]), dx)[0]
    return [_read_by(op, dot(-db, adjoint(results[0]))), db]


def _is_complex(x: Term) -> bool:
    return x.value.type.is_complex


def _inverse(op: Op, operands: list[Term], results: list[Term], da: Term) -> list[Term]:
    return [-dot(results[0], da, results[0])]


def _log_det(op: Op, operands: list[Term], results: list[Term], da: Term) -> list[Term | None]:
    change = folded("add", transposed(emit(ops.Inverse(), *operands)[0]) * da, -2, -1)
    return [results[0] * imaginary(change) if _is_complex(da) else None, real(change)]


def _cholesky(op: Op, operands: list[Term], results: list[Term], da: Term) -> list[Term]:
    lower, solve = results[0], ops.TriangularSolve(lower=True)
    (half,) = emit(solve, lower, symmetric(da))
    (whitened,) = emit(solve, lower, adjoint(half))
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
    if _is_complex(a):
        return per_matrix(det, a) * emit(ops.Inverse(), a)[0]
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
        a, p, da = adjoint(a), adjoint(p), adjoint(da)
    inner = dot(p, da)
    from_rows = adjoint(inner) - dot(p, a, adjoint(inner))
    from_columns = dot(p, adjoint(p), adjoint(da) - dot(adjoint(da), a, p))
    dp = dot(from_rows - inner, p) + from_columns
    return [adjoint(dp) if wide else dp]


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
    return times(
        tangent,
        where(undetermined, math.nan, Term(tangent.builder, Const(Type(FLOAT64, shape_of(tangent)), 1))),
    )


def _basis_tangent(basis: Term, tangent: Term, undetermined: Term, deficient: Term) -> Term:
    """The tangent of orthonormal columns, given that of the leading ones and which of them are undetermined.

    A single further real column is fixed by being orthogonal to a matrix of full rank. Several are not.
    """
    given, total = shape_of(tangent)[-1], shape_of(basis)[-1]
    undetermined = per_column(undetermined, tangent)
    if given == total:
        return _spoiled(tangent, undetermined)
    if not is_static((given, total)):
        message = "a full basis of run-time size has no derivative"
        hint = "pass full_matrices=False, or mode='reduced'"
        raise TransformError(ErrorCode.DYNAMIC_SHAPE, message, basis.builder.at, hint)
    if total == given + 1 and not _is_complex(basis):
        further = -dot(columns(basis, 0, given), dot(transposed(tangent), columns(basis, given, total)))
        free = per_matrix(folded("bitwise_or", deficient, -1), further)
    else:  # any linear function of the tangent will do, as it only has to carry the NaN
        further = per_row(folded("add", tangent, -1), columns(basis, given, total))
        free = further.equals(0).full(True)
    return _spoiled(side_by_side(tangent, further), side_by_side(undetermined, free))


def _eigh(op: ops.Eigh, operands: list[Term], results: list[Term], da: Term) -> list[Term]:
    w, v, _ = results if op.vectors else emit(replace(op, vectors=True), *operands)
    moved = dot(symmetric(da if op.lower else adjoint(da)), v)
    dw = real(folded("add", conjugate(v) * moved, -2))
    if not op.vectors:
        return [dw]
    gaps, tied = _gaps(w, v, op.precision)
    dv = dot(v, over(dot(adjoint(v), moved), gaps))
    if _is_complex(v):
        dv -= v * per_column(_turn(v, dv, _in_row(v, first=op.lower)), v)
    return [dw, _spoiled(dv, per_column(tied, v))]


def _in_row(x: Term, first: bool) -> Term:
    rows = position(x, -2)
    return rows.equals(0 if first else per_column(folded("maximum", rows, -2), x))


def _turn(vectors: Term, tangent: Term, anchors: Term) -> Term:
    """How fast the phase of each column changes, times i. See Note [Phases]."""
    size = folded("add", where(anchors, real(vectors) * real(vectors), 0), -2)
    change = folded("add", where(anchors, times(imaginary(tangent), real(vectors)), 0), -2)
    return over(change, where(size > float(np.finfo(FLOAT64).eps), size, math.inf))


def _eig(op: ops.Eig, operands: list[Term], results: list[Term], da: Term) -> list[Term]:
    w, v, _ = results if op.vectors else emit(replace(op, vectors=True), *operands)
    # The inverse of v would give the left vectors only if no eigenvalue is defective.
    left_w, left, _ = emit(replace(op, vectors=True), transposed(operands[0]))
    distances = abs(per_row(left_w, v) - per_column(w, v))
    are_paired = distances.equals(per_column(folded("minimum", distances, -2), v))
    moved, overlaps = dot(da.cast(v.dtype), v), dot(transposed(left), v)
    slopes = dot(transposed(left), moved) * (1 / where(are_paired & overlaps.differs(0), overlaps, 1))
    gaps = per_column(w, v) - per_row(w, v)
    largest = per_matrix(folded("maximum", abs(w), -1), v)
    are_tied = abs(gaps) <= _noise(op.precision) * abs(per_column(w, v)) + _noise(FLOAT64) * largest
    tied = folded("bitwise_or", are_tied & height(v).differs(0), -2)
    dw = _spoiled(folded("add", where(are_paired, slopes, 0), -2), tied)
    if not op.vectors:
        return [dw]
    change = emit(ops.Solve(), v, moved)[0]
    defective = folded("bitwise_or", folded("maximum", abs(overlaps), -2) < _noise(FLOAT64), -1)
    dv = dot(v, change * where(are_tied, 0, 1 / where(are_tied, 1, gaps)))
    dv -= times(v, per_column(real(folded("add", conjugate(v) * dv, -2)), v))  # they keep the length 1
    sizes = where(imaginary(v).equals(0), abs(v), 0)
    anchors = sizes.equals(per_column(folded("maximum", sizes, -2), v))
    undetermined = per_column(tied, v) | per_matrix(defective, v)
    return [dw, _spoiled(dv - v * per_column(_turn(v, dv, anchors), v), undetermined)]


def _svd(op: ops.Svd, operands: list[Term], results: list[Term], da: Term) -> list[Term]:
    whole_u, s, vh, _ = results if op.vectors else emit(replace(op, vectors=True, full=False), *operands)
    whole_v, k = adjoint(vh), shape_of(s)[-1]
    u, v = columns(whole_u, 0, k), columns(whole_v, 0, k)
    moved = dot(da, v)
    ds = real(folded("add", conjugate(u) * moved, -2))
    if not op.vectors:
        return [ds]
    change = dot(adjoint(u), moved)
    gaps, tied = _gaps(s, change, op.precision)
    zero = s <= _noise(FLOAT64) * per_matrix(folded("maximum", s, -1), s)
    sums = where(gaps.equals(math.inf), math.inf, per_column(s, change) + per_row(s, change))
    together, apart = over(change + adjoint(change), 2 * gaps), over(change - adjoint(change), 2 * sums)
    divisors = where(zero, math.inf, s)

    def tangent(thin: Term, turn: Term, moved: Term, change: Term) -> Term:
        if shape_of(thin)[-2] == k:
            return dot(thin, turn)
        return dot(thin, turn) + over(moved - dot(thin, change), per_column(divisors, thin))

    def finished(whole: Term, thin: Term) -> Term:
        is_fixed = shape_of(thin)[-2] == k and not _is_complex(thin)  # by the others, even if its value is 0
        return _basis_tangent(whole, thin, tied if is_fixed else tied | zero, zero)

    du = tangent(u, together + apart, moved, change)
    dv = tangent(v, together - apart, dot(adjoint(da), u), adjoint(change))
    if _is_complex(u):
        du += u * per_column(over(imaginary(diagonal(change)), divisors), u)
        anchored, slope = (u, du) if ops.is_wide(*shape_of(da)[-2:]) else (v, dv)
        turn = _turn(anchored, slope, _in_row(anchored, first=True))
        du, dv = du - u * per_column(turn, u), dv - v * per_column(turn, v)
    return [finished(whole_u, du), ds, adjoint(finished(whole_v, dv))]


def _qr(op: ops.Qr, operands: list[Term], results: list[Term], da: Term) -> list[Term]:
    """A column that depends on earlier ones leaves its own vector undetermined, and so the whole of q."""
    (whole_q, whole_r), k = results, shape_of(da)[-2 if ops.is_wide(*shape_of(da)[-2:]) else -1]
    q, r = columns(whole_q, 0, k), adjoint(columns(adjoint(whole_r), 0, k))
    square = columns(r, 0, k)
    dependent = abs(diagonal(square)) <= _noise(FLOAT64) * folded("maximum", abs(square), -2)
    deficient = folded("bitwise_or", dependent, -1)
    (scaled,) = emit(ops.TriangularSolve(lower=True), adjoint(square), adjoint(columns(da, 0, k)))
    change = adjoint(dot(scaled, q))
    below = triangle(change, lower=True, strict=True)
    turn = below - adjoint(below)
    if _is_complex(da):  # the diagonal of r stays real
        turn += where(height(change).equals(0), imaginary(change), 0)
    dq = adjoint(scaled) + dot(q, turn - change)
    dr = dot(adjoint(q), da) - dot(turn, r)
    if shape_of(whole_r)[-2] != k and is_static(shape_of(whole_r)):
        zeros = columns(adjoint(whole_r), k, shape_of(whole_r)[-2]).full(0)
        dr = adjoint(side_by_side(adjoint(dr), zeros))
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
    ops.Eig: _eig,
    ops.Svd: _svd,
    ops.Qr: _qr,
}
RULES: dict[type[Op], Rule] = {
    **{op: Rule(_on_terms(rule)) for op, rule in _TANGENTS.items()},
    **dict.fromkeys((ops.Solve, ops.TriangularSolve), Rule(_on_terms(_push_solve), _on_terms(_pull_solve))),
}

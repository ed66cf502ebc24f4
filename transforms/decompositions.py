"""The tangents of eigenvalue, singular value and QR decompositions.

Note [Undetermined vectors]
The vectors of a repeated eigenvalue can turn freely in their plane, so they have no derivative. Taking the
turn as zero is the usual trick, and it is silently wrong: for the matrix logarithm at the identity it drops
every slope off the diagonal. Here the tangent of such a vector is multiplied by NaN, as the very last step.
A vector that the program discards then costs the others nothing, in either mode, and one it uses shows.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ..ir import linalg as ops
from ..ir.terms import Term, where
from ..ir.types import FLOAT64, DType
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
    shape_of,
    side_by_side,
    symmetric,
    transposed,
    triangle,
)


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
    if total == given + 1:
        further = -dot(columns(basis, 0, given), dot(transposed(tangent), columns(basis, given, total)))
        free = per_matrix(folded("bitwise_or", deficient, -1), further)
    else:  # any linear function of the tangent will do, as it only has to carry the NaN
        further = per_row(folded("add", tangent, -1), columns(basis, given, total))
        free = further.equals(0).full(True)
    return _spoiled(side_by_side(tangent, further), side_by_side(undetermined, free))


def eigh(op: ops.Eigh, operands: list[Term], results: list[Term], da: Term) -> list[Term]:
    w, v, _ = results if op.vectors else emit(replace(op, vectors=True), *operands)
    moved = dot(symmetric(da if op.lower else transposed(da)), v)
    dw = folded("add", v * moved, -2)
    if not op.vectors:
        return [dw]
    gaps, tied = _gaps(w, v, op.precision)
    return [dw, _spoiled(dot(v, dot(transposed(v), moved) / gaps), per_column(tied, v))]


def svd(op: ops.Svd, operands: list[Term], results: list[Term], da: Term) -> list[Term]:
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


def qr(op: ops.Qr, operands: list[Term], results: list[Term], da: Term) -> list[Term]:
    """A column that depends on earlier ones leaves its own vector undetermined, and so the whole of q."""
    (whole_q, whole_r), k = results, min(shape_of(da)[-2:])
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
    if shape_of(whole_r)[-2] > k:
        dr = transposed(
            side_by_side(transposed(dr), columns(transposed(whole_r), k, shape_of(whole_r)[-2]).full(0))
        )
    return [
        _basis_tangent(whole_q, dq, per_matrix(deficient, dependent), dependent),
        triangle(_spoiled(dr, per_matrix(deficient, dr)), lower=False),
    ]

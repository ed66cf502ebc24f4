"""scipy.linalg's solvers and patterned matrices. `overwrite_a` only permits, so nothing is overwritten."""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ...base.types import FLOAT32, FLOAT64, DType
from ...ir.linalg import TriangularSolve
from ...ir.window import Window
from ...tracing.core.operands import as_array, dtype_of, extents_of, shape_of, static, value_of, view
from ...tracing.core.registry import implements, unsupported
from ...tracing.core.sizes import at
from ...tracing.core.trace import Raises, current
from ...tracing.libraries import versions
from ...tracing.libraries.common import cast, only
from ...tracing.libraries.numpy.complex import conjugated
from ...tracing.libraries.numpy.creation import copied, zeros
from ...tracing.libraries.numpy.linalg import adjoint, cholesky, lower_triangle, matrices, solved, transposed
from ...tracing.libraries.numpy.shapes import diagonal_window


def _checked_dtype(check_finite: Any, *operands: Any) -> DType:
    """The dtype that SciPy works in, after its check of the entries."""
    if static(check_finite, "check_finite"):
        for x in operands:
            failed = ~np.isfinite(as_array(x))
            current().check(value_of(failed), Raises(ValueError, "array must not contain infs or NaNs"))
    return np.result_type(*(np.promote_types(FLOAT32, dtype_of(x)) for x in operands))


def _is_lower(lower: Any) -> bool:
    """For a stack, SciPy's own cho_factor gives one flag for each matrix."""
    flags = np.asarray(static(lower, "lower"), bool)
    if flags.any() != flags.all() and flags.size:
        raise unsupported("a stack of both lower and upper factors", "transpose one kind into the other")
    return bool(flags.all())


@implements("scipy.linalg.solve_triangular")
def _solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Any:
    trace, x = current(), matrices("solve_triangular", a)
    dtype, trans = _checked_dtype(check_finite, a, b), static(trans, "trans")
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    flipped = trans not in (0, "N")
    op = TriangularSolve(_is_lower(lower) != flipped, bool(static(unit_diagonal, "unit_diagonal")))
    result = solved(
        "solve_triangular", op, adjoint(x) if trans in (2, "C") else transposed(x) if flipped else x, b
    )
    if result.ir_type.size and not op.unit:
        diagonal: Any = view(x, diagonal_window(x.shape, 0, -2, -1))
        error = Raises(np.linalg.LinAlgError, "singular matrix: resolution failed at diagonal {}")
        trace.check(value_of(diagonal == 0), error, trace.iota(diagonal.extents, x.ndim - 2))
    return cast(result, dtype)


@implements("scipy.linalg.cholesky")
def _cholesky(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    dtype = _checked_dtype(check_finite, a)
    return cholesky(cast(a, dtype), upper=not _is_lower(lower))


@implements("scipy.linalg.cho_factor")
def _cho_factor(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    factor, lower = _cholesky(a, lower, check_finite=check_finite), _is_lower(lower)
    if not versions.cho_factor_zeroes_a_triangle():
        written = lower_triangle(factor) if lower else transposed(lower_triangle(factor))
        factor = np.where(written, factor, cast(a, factor.dtype))
    is_array = factor.ndim > 2 or versions.cho_factor_flag_is_an_array()
    return factor, np.full(factor.shape[:-2], lower) if is_array else lower


@implements("scipy.linalg.cho_solve")
def _cho_solve(c_and_lower: Any, b: Any, overwrite_b: Any = False, check_finite: Any = True) -> Any:
    c, lower = c_and_lower
    factor, dtype = matrices("cho_solve", c), _checked_dtype(check_finite, c, b)
    factor, is_vector = factor if _is_lower(lower) else adjoint(factor), len(shape_of(b)) == 1
    halfway = solved("cho_solve", TriangularSolve(lower=True), factor, b)
    x = solved(
        "cho_solve",
        TriangularSolve(lower=False),
        adjoint(factor),
        halfway[..., None] if is_vector else halfway,
    )
    return cast(x[..., 0] if is_vector else x, dtype)


@implements("scipy.linalg.solve")
def _solve(
    a: Any,
    b: Any,
    lower: Any = False,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    assume_a: Any = None,
) -> Any:
    only("scipy.linalg.solve", "assume_a", assume_a, None, "gen", "general", "pos", "positive definite")
    dtype = _checked_dtype(check_finite, a, b)
    if dtype_of(a).kind not in "fc" and dtype_of(b).kind not in "fc":
        dtype = FLOAT64  # even for small integers, which SciPy's other solvers take in float32
    a, b = np.atleast_2d(copied(a, dtype)), np.atleast_1d(copied(b, dtype))
    if assume_a in ("pos", "positive definite"):
        return _cho_solve((_cholesky(a, lower, check_finite=False), lower), b, check_finite=False)
    return np.linalg.solve(a, b)


@implements("scipy.linalg.inv")
def _inv(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return np.linalg.inv(as_array(cast(a, _checked_dtype(check_finite, a))))


@implements("scipy.linalg.toeplitz")
def _toeplitz(c: Any, r: Any = None) -> Any:
    column, row = (np.atleast_1d(as_array(x)) for x in (c, conjugated(c) if r is None else r))
    if column.ndim > 1 or row.ndim > 1:
        raise unsupported("a stack of Toeplitz or circulant matrices", "use gf.Vmap")
    entries, shape = np.concatenate([row[:0:-1], column]), extents_of(column) + extents_of(row)
    first, indices = at(row.size - 1, 0)
    window = Window.of(shape, [first._replace(steps=((0, 1), (1, -1)))])
    return copied(view(entries, window, *indices), None, "C")


@implements("scipy.linalg.circulant")
def _circulant(c: Any) -> Any:
    c = np.atleast_1d(as_array(c))
    return _toeplitz(c, np.roll(c[::-1], 1))


@implements("scipy.linalg.block_diag")
def _block_diag(*arrs: Any) -> Any:
    blocks = [np.atleast_2d(as_array(x)) for x in arrs]
    only("block_diag", "np.ndim(block)", max(x.ndim for x in blocks), 2)
    corners = list(zip(*(accumulate(sides, initial=0) for sides in zip(*(x.shape for x in blocks)))))
    result = zeros(tuple(corners[-1]), np.result_type(*(x.dtype for x in blocks)))
    for x, ((top, left), (bottom, right)) in zip(blocks, pairwise(corners)):
        result[top:bottom, left:right] = x
    return result

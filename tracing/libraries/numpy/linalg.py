"""np.linalg's solvers and decompositions. As in NumPy, float32 is computed in float64 and then rounded."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError, _linalg  # type: ignore[attr-defined,unused-ignore]

from ....base.errors import ErrorCode
from ....base.forms import Kind
from ....base.types import (
    COMPLEX128,
    FLAG,
    FLOAT32,
    FLOAT64,
    INT64,
    DType,
    Length,
    Type,
    complex_dtype,
    most,
    real_dtype,
)
from ....ir import linalg as ops
from ....ir.program import Const, Value
from ...core.operands import as_array, dtype_of, ensure, extents_of, mismatch, shape_of, static, value_of
from ...core.registry import implements, unsupported
from ...core.sizes import (
    assume,
    common_shape,
    expect,
    integer,
    larger,
    matched,
    may_equal,
    may_expect,
    smaller,
    spread,
)
from ...core.trace import Raises, current, refusal
from ...core.traced import size_of, wrap
from .. import versions
from ..common import NOT_GIVEN, bounded, cast, primitive, static_int, variant
from .complex import conjugated, is_complex, squared_modulus
from .creation import arange, grids, zeros

_FAILURES: dict[type, str] = {
    ops.Solve: "Singular matrix",
    ops.Inverse: "Singular matrix",
    ops.Cholesky: "Matrix is not positive definite",
    ops.Eigh: "Eigenvalues did not converge",
    ops.Eig: "Eigenvalues did not converge",
    ops.Svd: "SVD did not converge",
}


def result_dtype(*operands: Any) -> DType:
    dtype = FLOAT32 if all(real_dtype(dtype_of(x)) == FLOAT32 for x in operands) else FLOAT64
    return complex_dtype(dtype) if is_complex(*operands) else dtype


def widened(x: Any, *others: Any) -> Any:
    """In float64, or in complex128 if any of them is complex."""
    return cast(x, COMPLEX128 if is_complex(x, *others) else FLOAT64)


def matrices(name: str, a: Any, square: bool = True) -> Any:
    """A stack of matrices, widened."""
    shape = extents_of(a)
    if len(shape) < 2 or (square and not may_equal(*shape[-2:])):
        code = ErrorCode.RANK_MISMATCH if len(shape) < 2 else ErrorCode.SHAPE_MISMATCH
        hint = f"pass a {'square ' * square}matrix, or a stack of them along leading axes"
        raise refusal(code, f"{name}<{dtype_of(a)}>: the operand has shape {shape}", hint)
    return wrap(matched(name, value_of(widened(a)), (*shape[:-1], shape[-2]) if square else shape))


def run(op: ops.MatrixOp, *operands: Any, dtype: DType = FLOAT64) -> list[Any]:
    """The op's results, after a check of its flag."""
    trace, sides = current(), extents_of(operands[0])[-2:]
    if isinstance(op, ops.Svd | ops.Qr) and Length in map(type, sides):
        hint = "test the shape with `if`, or pad the matrix with zeros"
        shorter, longer = map(size_of, sides[:: 1 if ops.is_wide(*sides) else -1])
        assume(shorter <= longer, hint, "a side of run-time length, {}, is the shorter one", longer)
    results = list(trace.emit(op, *map(value_of, operands)))
    if results[-1].type.dtype == FLAG.dtype:
        trace.check(results.pop(), Raises(LinAlgError, _FAILURES[type(op)]))
    dtypes = real_dtype(dtype), complex_dtype(dtype)
    return [wrap(trace.cast(result, dtypes[result.type.is_complex])) for result in results]


def inverse_or_nan(a: Any) -> Any:
    """For an iteration that has another way to its result if a matrix turns out singular."""
    return wrap(current().emit(ops.Inverse(), value_of(matrices("inv", a)))[0])


def transposed(a: Any) -> Any:
    return np.swapaxes(a, -1, -2)


def adjoint(a: Any) -> Any:
    return conjugated(transposed(a))


def lower_triangle(a: Any) -> Any:
    """Which entries of a square matrix are on or below the diagonal."""
    trace, shape = current(), extents_of(a)[-2:]
    return wrap(trace.apply("less_equal", trace.iota(shape, 1), trace.iota(shape, 0)))


def symmetric(name: str, a: Any) -> Any:
    """The matrix that NumPy takes a Hermitian argument for."""
    a = matrices(name, a)
    whole = np.where(lower_triangle(a), a, adjoint(a))
    return (
        np.where(transposed(lower_triangle(a)) & lower_triangle(a), a.real, whole) if is_complex(a) else whole
    )


def solved(name: str, op: ops.MatrixOp, a: Any, b: Any) -> Any:
    """Apply a solver to a stack of square matrices. A b of rank 1 is one column, and stacks broadcast."""
    given = [Type(dtype_of(x), extents_of(x)) for x in (a, b)]
    if not shape_of(b):
        raise mismatch(ErrorCode.RANK_MISMATCH, name, given, "the right side is a vector or a matrix")
    is_vector, a, b = len(shape_of(b)) == 1, widened(a, b), widened(b, a)
    b = b[:, None] if is_vector else b
    stacks, n, width = (a.extents[:-2], b.extents[:-2]), a.extents[-1], b.extents[-1]
    can_stack = all(may_equal(*pair) or 1 in pair for pair in zip(*map(reversed, stacks)))
    if not (can_stack and may_equal(b.extents[-2], n)):
        hint = (
            "the right side needs a row for each row of the matrix; write b[..., None] for a stack of vectors"
        )
        raise mismatch(ErrorCode.SHAPE_MISMATCH, name, given, hint)
    stack, b = common_shape(*stacks), wrap(matched(name, b.read(), (*stacks[1], n, width)))
    if a.ndim == 2 and math.prod(map(most, stack)) > 1:  # one factorisation serves the whole stack
        wide = np.swapaxes(b, 0, -2)
        (x,) = run(op, a, wide.reshape(wide.length(), math.prod(wide.shape[1:])))
        return np.swapaxes(x.reshape(wide.shape), 0, -2).copy()
    (x,) = run(op, *(wrap(spread(value_of(y), stack + y.extents[-2:])) for y in (a, b)))
    return x[..., 0] if is_vector else x


@implements(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    return cast(solved("solve", ops.Solve(), matrices("solve", a), b), result_dtype(a, b))


@implements(np.linalg.inv)
def _inv(a: Any) -> Any:
    return run(ops.Inverse(), matrices("inv", a), dtype=result_dtype(a))[0]


@implements(np.linalg.det)
def _det(a: Any) -> Any:
    return run(ops.Det(), matrices("det", a), dtype=result_dtype(a))[0]


@implements(np.linalg.slogdet)
def _slogdet(a: Any) -> Any:
    return _linalg.SlogdetResult(*run(ops.LogDet(), matrices("slogdet", a), dtype=result_dtype(a)))


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: Any = False) -> Any:
    x = matrices("cholesky", a)
    if static(upper, "upper"):
        return cast(adjoint(run(ops.Cholesky(), adjoint(x))[0]), result_dtype(a))
    return run(ops.Cholesky(), x, dtype=result_dtype(a))[0]


@variant(np.linalg.eigh, vectors=True)
@variant(np.linalg.eigvalsh, vectors=False)
def _eigen(vectors: bool, a: Any, UPLO: str = "L") -> Any:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    op = ops.Eigh(vectors, UPLO.upper() == "L", real_dtype(result_dtype(a)))
    results = run(op, matrices("eigh" if vectors else "eigvalsh", a), dtype=op.precision)
    return _linalg.EighResult(*results) if vectors else results[0]


@variant(np.linalg.eig, vectors=True)
@variant(np.linalg.eigvals, vectors=False)
def _general_eigen(vectors: bool, a: Any) -> Any:
    """The results are always complex, where NumPy's are real if they can be."""
    op, x = ops.Eig(vectors, real_dtype(result_dtype(a))), matrices("eig" if vectors else "eigvals", a)
    ensure(np.isfinite(x), LinAlgError, "Array must not contain infs or NaNs")
    results = run(op, x, dtype=op.precision)
    return _linalg.EigResult(*results) if vectors else results[0]


def _sequence(x: Any, what: str) -> Any:
    if not (as_array(x).ndim or versions.poly_takes_a_scalar()):
        raise TypeError(f"the {what} must be a sequence")
    return np.atleast_1d(as_array(x))


@implements(np.roots)
def _roots(p: Any) -> Any:
    if (p := _sequence(p, "coefficients")).ndim != 1:
        raise ValueError("Input must be a rank-1 array.")
    p = as_array(cast(p, result_dtype(p)))
    if may_expect():  # see Note [Expected lengths]
        expect(value_of(np.any(p[:-1][:1] == 0)))
        return _companion_roots(p)
    # NumPy drops leading zeros, but the roots move with them. Three Newton steps show that to order 7.
    roots = moving = _companion_roots(_fixed(p)[integer(np.argmax(np.append(p != 0, True))) :])
    for _ in range(3):
        moving = moving - np.polyval(p, moving) / np.polyval(np.polyder(p), moving)
    return cast(primitive("surrogate", roots, moving), complex_dtype(p.dtype))


def _companion_roots(p: Any) -> Any:
    """NumPy drops trailing zeros too. Here their rows come first, where LAPACK sets them aside in place."""
    degree = larger(p.size - 1, 0)
    places = arange(degree)
    kept = np.max(places + 1, where=p[1:] != 0, initial=0)
    order = bounded(np.where(places < degree - kept, degree - 1 - places, places - (degree - kept)), degree)
    row, column = order[:, None], order[None, :]
    companion = np.where(row == 0, -p[1:][order] / p[:1], cast(row == column + 1, p.dtype))
    roots = _general_eigen(False, companion)
    return roots[np.argsort(roots == 0)]


@implements(np.poly)
def _poly(seq_of_zeros: Any) -> Any:
    """Complex zeros give a complex result, where NumPy's is real if they come in conjugate pairs."""
    given = _sequence(seq_of_zeros, "zeros")
    if given.ndim > 2 or (given.ndim == 2 and not (given.shape[0] == given.shape[1] and given.size)):
        raise ValueError("input must be 1d or non-empty square 2d array.")
    if not given.size:
        return 1.0
    roots = _general_eigen(False, given) if given.ndim == 2 else as_array(cast(given, result_dtype(given)))

    def trip(k: Value, product: Value) -> list[Value]:
        p, root = wrap(product), roots[bounded(wrap(k), roots.size)]
        return [value_of(np.concatenate([p[:1], p[1:] - root * p[:-1]]).reshape(p.shape))]

    one = value_of(arange(roots.size + 1) == 0, roots.dtype)
    p = wrap(current().loop(value_of(roots.size), [one], trip)[1])
    return p if is_complex(given) else p.real.copy()


@implements(np.linalg.qr)
def _qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise unsupported(f"numpy.linalg.qr with mode={mode!r}", "use mode 'reduced', 'complete' or 'r'")
    q, r = run(ops.Qr(mode == "complete"), matrices("qr", a, square=False), dtype=result_dtype(a))
    return r if mode == "r" else _linalg.QRResult(q, r)


def _general(name: str, a: Any, hermitian: Any) -> Any:
    return symmetric(name, a) if static(hermitian, "hermitian") else matrices(name, a, square=False)


@implements(np.linalg.svd)
def _svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    dtype, x = real_dtype(result_dtype(a)), _general("svd", a, hermitian)
    if not static(compute_uv, "compute_uv"):
        return run(ops.Svd(False, precision=dtype), x, dtype=dtype)[0]
    if static(hermitian, "hermitian"):
        raise unsupported("numpy.linalg.svd with hermitian=True", "use np.linalg.eigh, or leave it out")
    op = ops.Svd(True, bool(static(full_matrices, "full_matrices")), dtype)
    return _linalg.SVDResult(*run(op, x, dtype=dtype))


@implements(np.linalg.svdvals)
def svdvals(x: Any, /) -> Any:
    return _svd(x, compute_uv=False)


def _fixed(x: Any) -> Any:
    return primitive("stop_gradient", widened(x))


def largest(x: Any) -> Any:
    """The maximum of non-negative entries along the last axis, which may be empty."""
    if not x.shape[-1]:
        return wrap(Const(Type(x.dtype, x.extents[:-1]), 0))
    return np.max(x, axis=-1)


class _Truncation:
    """The singular value decomposition of a, without the values up to `rcond` times the largest."""

    def __init__(self, a: Any, rcond: Any, precision: DType) -> None:
        self.a, self.precision = a, real_dtype(precision)
        self.u, self.s, self.vh = run(ops.Svd(True), _fixed(a))
        self.cut = self.s <= as_array(_fixed(rcond) * largest(self.s))[..., None]
        self.reciprocals = np.where(self.cut, 0.0, 1 / self.s)[..., None]

    def pseudo_inverse(self) -> Any:
        value = adjoint(self.vh) @ (self.reciprocals * adjoint(self.u))
        ratio = largest(np.where(self.cut, self.s, 0.0)) * largest(self.reciprocals[..., 0])
        a = wrap(current().broadcast(value_of(self.a), value.extents[:-2] + self.a.extents[-2:]))
        return run(ops.PseudoInverse(self.precision), value, a, ratio)[0]

    def solve(self, b: Any) -> Any:
        """Applying the factors in turn leaves a smaller residual than their product would."""
        value = adjoint(self.vh) @ (self.reciprocals * (adjoint(self.u) @ _fixed(b)))
        return primitive("surrogate", value, self.pseudo_inverse() @ b)


@implements(np.linalg.pinv)
def _pinv(a: Any, rcond: Any = None, hermitian: Any = False, *, rtol: Any = NOT_GIVEN) -> Any:
    dtype, x = result_dtype(a), _general("pinv", a, hermitian)
    if rcond is not None and rtol is not NOT_GIVEN:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if rcond is None:
        rcond = (
            1e-15
            if rtol is NOT_GIVEN
            else larger(*x.shape[-2:]) * np.finfo(dtype).eps
            if rtol is None
            else rtol
        )
    return cast(_Truncation(x, rcond, dtype).pseudo_inverse(), dtype if x.ir_type.size else dtype_of(a))


@implements(np.linalg.lstsq)
def _lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    dtype, given = result_dtype(a, b), [Type(dtype_of(x), extents_of(x)) for x in (a, b)]
    if given[0].rank != 2 or given[1].rank not in (1, 2):
        raise mismatch(ErrorCode.RANK_MISMATCH, "lstsq", given, "pass one matrix, and a vector or a matrix")
    if not may_equal(given[0].shape[0], given[1].shape[0]):
        raise mismatch(ErrorCode.SHAPE_MISMATCH, "lstsq", given, "both operands need the same number of rows")
    a, b, (m, n), eps = widened(a, b), widened(b, a), shape_of(a), np.finfo(FLOAT64).eps
    if type(m) is not int:  # rows of zeros change nothing, and make the matrix tall
        b = wrap(matched("lstsq", b.read(), a.extents[:1] + b.extents[1:]))
        a, b = (np.concatenate([x, zeros((larger(n - m, 0), *x.shape[1:]), x.dtype)]) for x in (a, b))
    rcond = eps * larger(m, n) if rcond is None else np.where((rcond > 0) & (rcond < 1), rcond, eps / 2)
    svd, sides = _Truncation(a, rcond, dtype), b[:, None] if b.ndim == 1 else b
    x, rank = svd.solve(sides), np.sum(~svd.cut)
    # NumPy gives no residuals for a deficient rank. They are NaN instead, so that the shape stays static.
    residuals = np.sum(squared_modulus(sides - a @ x), axis=0) * np.where(rank == n, 1.0, np.nan)
    residuals = residuals[: (m > n) * residuals.size]
    values: Value = current().emit(ops.Svd(False), value_of(a))[0]  # unchecked, so dropped if unused
    results = x[:, 0] if b.ndim == 1 else x, residuals, rank, wrap(values)[: smaller(m, n)]
    return tuple(map(cast, results, (dtype, real_dtype(dtype), np.dtype(np.intc), real_dtype(dtype))))


@implements(np.linalg.matrix_rank)
def _matrix_rank(A: Any, tol: Any = None, hermitian: Any = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    if len(shape_of(A)) < 2:
        return wrap(value_of(np.sum(as_array(A) != 0) > 0, INT64), Kind.PYTHON)
    s = _svd(A, compute_uv=False, hermitian=hermitian)
    if tol is None:
        tol = largest(s) * (
            larger(*shape_of(A)[-2:]) * np.finfo(s.dtype).eps if rtol is None else as_array(rtol)
        )
    return np.sum(s > as_array(tol)[..., None], axis=-1)


@implements(np.linalg.matrix_power)
def _matrix_power(a: Any, n: Any) -> Any:
    shape, n = matrices("matrix_power", a).shape, static_int(n, "the exponent")
    if n == 0:
        row, column = grids(shape)[-2:]
        return cast(row == column, dtype_of(a))
    square: Any = as_array(a) if n > 0 else _inv(a)
    result = None
    for place, bit in enumerate(reversed(f"{abs(n):b}")):
        square = square @ square if place else square
        if bit == "1":
            result = square if result is None else result @ square
    return result


@implements(np.linalg.multi_dot)
def _multi_dot(arrays: Any) -> Any:
    factors: list[Any] = [as_array(x) for x in arrays]
    if len(factors) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(factors) == 2:
        return np.dot(*factors)
    if any(x.ndim != 2 for x in factors[1:-1]) or not {factors[0].ndim, factors[-1].ndim} <= {1, 2}:
        hint = "all operands are matrices, but the first and the last may be vectors"
        raise mismatch(ErrorCode.RANK_MISMATCH, "multi_dot", [x.ir_type for x in factors], hint)
    extents = [
        math.prod(map(most, factors[0].extents[:-1])),
        *(most(x.extents[0]) for x in factors[1:]),
        math.prod(map(most, factors[-1].extents[1:])),
    ]

    # For each run of factors, the fewest multiplications it can take and where that splits it.
    best = {(start, start + 1): (0, start) for start in range(len(factors))}
    for length in range(2, len(factors) + 1):
        for start, stop in enumerate(range(length, len(factors) + 1)):
            best[start, stop] = min(
                (best[start, k][0] + best[k, stop][0] + extents[start] * extents[k] * extents[stop], k)
                for k in range(start + 1, stop)
            )

    def product(start: int, stop: int) -> Any:
        split = best[start, stop][1]
        return factors[start] if stop == start + 1 else product(start, split) @ product(split, stop)

    return product(0, len(factors))

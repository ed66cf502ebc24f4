"""Arguments, stacks and derivative rules that several of scipy.linalg's functions share.

All of them work in float64 or complex128, and round to SciPy's dtype at the end.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

import numpy as np

from ....base.types import FLOAT32, FLOAT64, DType
from ....custom import Custom
from ....derivatives import Jvp, Vjp
from ....stopping import stop_gradient
from ....tracing.core.operands import as_array, dtype_of, ensure, static
from ....tracing.core.registry import unsupported
from ....vmap import Vmap

EPS = float(np.finfo(FLOAT64).eps)


def checked_dtype(check_finite: Any, *operands: Any) -> DType:
    """The dtype that SciPy works in, after its check of the entries."""
    if static(check_finite, "check_finite"):
        for x in operands:
            ensure(np.isfinite(as_array(x)), ValueError, "array must not contain infs or NaNs")
    return np.result_type(*(np.promote_types(FLOAT32, dtype_of(x)) for x in operands))


def inexact(x: Any) -> Any:
    """Some functions take even small integers as float64, which the others take as float32."""
    x = np.asarray(x)
    return x if x.dtype.kind in "fc" else x.astype(FLOAT64)


def prepared(check_finite: Any, *operands: Any) -> tuple[Any, ...]:
    """The dtype of the result, and then the operands in the double precision of that dtype."""
    dtype = checked_dtype(check_finite, *operands)
    return dtype, *[np.asarray(x, np.promote_types(dtype, FLOAT64)) for x in operands]


def is_lower(lower: Any) -> bool:
    """For a stack, SciPy's own cho_factor gives one flag for each matrix."""
    flags = np.asarray(static(lower, "lower"), bool)
    if flags.any() != flags.all() and flags.size:
        raise unsupported("a stack of both lower and upper factors", "transpose one kind into the other")
    return bool(flags.all())


def require_square(*matrices: Any, error: type[Exception] = ValueError) -> None:
    for a in matrices:
        if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
            raise error("expected a square matrix")


def adjoint(a: Any) -> Any:
    return np.conj(a.mT)


def hermitian_part(a: Any) -> Any:
    return (a + adjoint(a)) / 2


def from_triangle(a: Any, lower: bool, conjugate: bool = True) -> Any:
    """The Hermitian, or else symmetric, matrix of which one triangle is given."""
    half = np.tril(a, -1) if lower else np.triu(a, 1)
    diagonal = np.triu(np.tril(a))
    return half + adjoint(half) + diagonal.real if conjugate else half + half.mT + diagonal


def size(a: Any) -> Any:
    """The Frobenius norm, which costs less than the others if the entries are complex."""
    return np.sqrt(np.sum((a * np.conj(a)).real, axis=(-2, -1)))


def stacked(function: Callable[..., Any], ranks: tuple[int, ...], *operands: Any) -> Any:
    """Map a function of arrays of these ranks over their leading axes, which broadcast."""
    stacks = [x.shape[: max(x.ndim - rank, 0)] for x, rank in zip(operands, ranks)]
    if not any(stacks):
        return function(*operands)
    stack = np.broadcast_shapes(*stacks)
    for _ in stack:
        function = Vmap(function, tuple([0 if own else None for own in stacks]))
    spread = [
        np.broadcast_to(x, stack + x.shape[len(own) :]) if own else x for x, own in zip(operands, stacks)
    ]
    return function(*spread)


def on_columns(function: Callable[..., Any], ranks: tuple[int, ...], *operands: Any) -> Any:
    """`stacked`, with a right side as the last operand. If that is a vector, the function gets one column."""
    *rest, b = operands
    x = stacked(function, (*ranks, 2), *rest, b[:, None] if b.ndim == 1 else b)
    return x[..., 0] if b.ndim == 1 else x


def called_back(function: Any, like: Any, *operands: Any, **options: Any) -> Any:
    """One of SciPy's functions, called at run time for a result of the types of `like`. It has no slopes."""
    bound = update_wrapper(partial(function, **options), function)
    return Custom(bound, result_like=lambda *_: like)(*stop_gradient(operands))


def linear_solver(solve: Any, product: Any, flipped: Any) -> Custom:
    """`solve(a, b)`, differentiated as the x for which `product(a, x) == b`, at the cost of one more solve.

    `a` is any tree that stands for an operator, and `flipped(a)` stands for the adjoint of that operator.
    """
    solver = Custom(solve)

    @solver.pushforward
    def _(a: Any, b: Any, da: Any, db: Any, *, result: Any) -> Any:
        return result, solver(a, db - Jvp(product)((a, result), (da, None)).tangent)

    @solver.pullback
    def _(a: Any, b: Any, dx: Any, *, result: Any) -> Any:
        db = solver(flipped(a), dx)
        return Vjp(product)(a, result)[1](-db)[0], db

    return solver

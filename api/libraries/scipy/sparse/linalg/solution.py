"""The derivative of the solution of a sparse system, whatever solves it.

For `A x = b`, `dx = inv(A) (db - dA x)`. Either rule is one more solve and one pass over the stored entries.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .....custom import Custom
from ..entries import Entries, times_dense


@Custom
def solution(values: Any, b: Any, system: Any, adjoint: Any, for_rule: Any) -> Any:
    """The solution of a system or of its conjugate transpose, and SciPy's `info`, which is 0 for success.

    `system` is the rows, the columns, a solver, and what else the solver takes. That has no bearing on `x`.
    """
    rows, columns, solver, given = system
    return solver(values, rows, columns, b, adjoint, for_rule, *given)


def oriented(values: Any, rows: Any, columns: Any, size: Any, adjoint: Any) -> Entries:
    e = Entries(np.conj(values) if adjoint else values, rows, columns, (size, size))
    return e.transposed() if adjoint else e


def if_solved(slope: Any, is_solved: Any) -> Any:
    """NaN after a failure, by a product, so that it is linear."""
    return slope * np.where(is_solved, 1, np.nan).astype(slope.dtype)


@solution.pushforward
def _push(
    values: Any, b: Any, system: Any, adjoint: Any, for_rule: Any, dvalues: Any, db: Any, *_: Any, result: Any
) -> Any:
    x, info = result
    change = db - times_dense(oriented(dvalues, system[0], system[1], len(b), adjoint), x)
    dx, own = solution(values, change, system, adjoint, True)
    return result, (if_solved(dx, (info == 0) & (own == 0)), None)


@solution.pullback
def _pull(values: Any, b: Any, system: Any, adjoint: Any, for_rule: Any, seeds: Any, *, result: Any) -> Any:
    (x, info), (rows, columns) = result, system[:2]
    db, own = solution(values, seeds[0], system, not adjoint, True)
    db = if_solved(db, (info == 0) & (own == 0))
    terms = x[rows] * np.conj(db[columns]) if adjoint else db[rows] * np.conj(x[columns])
    return -(terms if b.ndim == 1 else terms.sum(1)), db, None, None, None

"""Calls of SuperLU at run time. Tracing does not follow this module.

Note [Tickets]
Compiled code holds only numbers. So a factorisation is kept here, and the code holds its number, a *ticket*.
Only the latest are kept. A solve also gets the matrix, and factors it again if its ticket has expired.
"""

from __future__ import annotations

import itertools
import warnings
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from .....custom import Custom
from .....tracing.core.traced import Traced
from ....runtime import opaque

_HOME = "scipy.sparse.linalg"
_MOST_KEPT, _MOST_ENTRIES = 64, 1 << 22  # the entries are those of the factors, apart from the latest
_kept: dict[int, Any] = {}
_tickets = itertools.count()


def _keep(ticket: int, lu: Any) -> None:
    _kept[ticket], entries = lu, 0
    for age, (number, older) in enumerate(reversed(_kept.copy().items())):  # other threads may be here too
        entries += older.nnz if age and older else 0
        if age >= _MOST_KEPT or entries > _MOST_ENTRIES:
            _kept.pop(number, None)


class Factoring:
    """How matrices are factored for one call of SciPy's function of this name."""

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        self._name, self._options = name, options
        self.ticket = opaque(f"{_HOME}.{name}", lambda *matrix: self._ticket(*matrix), lambda *_: np.int64(0))
        self.solve = opaque(f"{_HOME}.SuperLU.solve", lambda *args: self._solve(*args), lambda b, *_: b)

    def _factored(self, values: Any, rows: Any, pointers: Any) -> Any:
        matrix = sparse.csc_array((values, rows, pointers), (len(pointers) - 1,) * 2, copy=True)
        matrix.eliminate_zeros()  # see Note [Dropped zeros]
        try:
            return (linalg.spilu if self._name == "spilu" else linalg.splu)(matrix, **self._options)
        except RuntimeError:
            if self._name != "spsolve":
                raise
        warnings.warn("Matrix is exactly singular", linalg.MatrixRankWarning, stacklevel=2)
        return None

    def _ticket(self, *matrix: Any) -> Any:
        ticket = next(_tickets)
        _keep(ticket, self._factored(*matrix))
        return np.int64(ticket)

    def _solve(self, b: Any, adjoint: bool, ticket: Any, *matrix: Any) -> Any:
        if (lu := _kept.get(int(ticket), self)) is self:
            _keep(int(ticket), lu := self._factored(*matrix))
        return lu.solve(b, "H" if adjoint else "N") if lu else np.full_like(b, np.nan)


def factoring(name: str, options: dict[str, Any]) -> tuple[Custom, Custom]:
    """What gives a ticket for a matrix, and what solves with it."""
    made = Factoring(name, options)
    return made.ticket, made.solve


def constant_factors(name: str, options: dict[str, Any], *matrix: Any) -> Any:
    """The factors of a matrix that is known now. None if it is not, or is singular: that is for run time."""
    if any(isinstance(x, Traced) and not x.is_constant for x in matrix):
        return None
    try:
        return Factoring("spilu" if name == "spilu" else "splu", options)._factored(
            *(x.constant() if isinstance(x, Traced) else x for x in matrix)
        )
    except RuntimeError:
        return None


def constant_solver(lu: Any) -> tuple[Custom, Any]:
    """What solves with one of SciPy's own factorisations, and its dtype."""
    solve = opaque(
        f"{_HOME}.SuperLU.solve", lambda b, adjoint: lu.solve(b, "H" if adjoint else "N"), lambda b, *_: b
    )
    return solve, lu.solve(np.zeros(lu.shape[0], np.float32)).dtype

"""Direct solvers. SuperLU factors a matrix once, for the value and for all derivatives."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import csc_array, linalg

from .....stopping import stop_gradient
from .....tracing.core.operands import static
from .....tracing.core.ports import Twin, ports
from .. import entries, plain
from ..dense import array_of
from ..entries import COLUMNS, Entries
from ..matrices import entries_of, holding
from . import superlu
from .solution import solution


def _by_ticket(values: Any, rows: Any, columns: Any, b: Any, adjoint: Any, _: Any, *given: Any) -> Any:
    solve, ticket, pointers = given
    return solve(b, adjoint, ticket, values, rows, pointers), 0


def _by_constant(values: Any, rows: Any, columns: Any, b: Any, adjoint: Any, _: Any, solve: Any) -> Any:
    return solve(b, adjoint), 0


class Factors(Twin, of=[linalg.SuperLU]):
    _original = linalg.SuperLU

    def __init__(self, e: Entries, solver: Any, given: tuple[Any, ...], is_exact: bool = True) -> None:
        self.shape, self._values, self._is_exact = e.shape, e.values, is_exact
        self._system = e.rows, e.columns, solver, given

    @classmethod
    def of(cls, lu: Any) -> Factors:
        solve, dtype = superlu.constant_solver(lu)
        return Factors(entries.empty(lu.shape, dtype), _by_constant, (solve,))

    def solve(self, rhs: Any, trans: Any = "N") -> Any:
        if trans not in ("N", "T", "H"):
            raise ValueError("trans must be N, T, or H")
        b = np.asarray(array_of(rhs)).astype(self._values.dtype, casting="safe")
        if b.ndim not in (1, 2) or len(b) != self.shape[0]:
            raise ValueError("b is of incompatible size")
        b = np.conj(b) if trans == "T" else b
        if self._is_exact:
            x, _ = solution(self._values, b, self._system, trans != "N", False)
        else:  # incomplete factors solve another system, so the rules do not hold
            rows, columns, solver, given = self._system
            x, _ = solver(self._values, rows, columns, b, trans != "N", False, *given)
        return np.conj(x) if trans == "T" else x


def _factors(name: str, e: Entries, dtype: Any, **options: Any) -> Factors:
    if e.shape[0] != e.shape[1]:
        raise ValueError("can only factor square matrices")
    options = {key: static(x, f"`{key}`") for key, x in options.items()}
    e = entries.grouped(e.changed(values=e.values.astype(np.promote_types(dtype, np.float32))), COLUMNS)
    pointers = entries.row_pointers(e.transposed())
    if lu := superlu.constant_factors(name, options, e.values, e.rows, pointers):
        return Factors.of(lu)
    factor, solve = superlu.factoring(name, options)
    ticket = factor(stop_gradient(e.values), e.rows, pointers)
    return Factors(e, _by_ticket, (solve, ticket, pointers), name != "spilu")


def _tidy_entries(A: Any, *formats: str) -> Entries:
    """SciPy tidies a matrix that it need not convert."""
    if plain.is_sparse(A) and plain.is_twin(A) and A.format in formats:
        A._tidied_by("sum_duplicates")
    return entries_of(A)


@ports(linalg.splu)
def _splu(
    A: Any,
    permc_spec: Any = None,
    diag_pivot_thresh: Any = None,
    relax: Any = None,
    panel_size: Any = None,
    options: Any = None,
) -> Factors:
    e = _tidy_entries(A, "csc")
    return _factors(
        "splu", e, e.values.dtype, permc_spec=permc_spec, diag_pivot_thresh=diag_pivot_thresh, relax=relax,
        panel_size=panel_size, options=options,
    )  # fmt: skip


@ports(linalg.spilu)
def _spilu(
    A: Any, drop_tol: Any = None, fill_factor: Any = None, drop_rule: Any = None, permc_spec: Any = None
) -> Factors:
    e = _tidy_entries(A, "csc")
    return _factors(
        "spilu", e, e.values.dtype, drop_tol=drop_tol, fill_factor=fill_factor, drop_rule=drop_rule,
        permc_spec=permc_spec,
    )  # fmt: skip


@ports(linalg.factorized)
def _factorized(A: Any) -> Any:
    return _splu(A).solve


def _right_side(e: Entries, b: Any) -> tuple[Any, Any]:
    """As an array, and the dtype of the solution."""
    b = b.toarray() if plain.is_sparse(b) else np.asarray(array_of(b))
    return b, np.promote_types(np.promote_types(e.values.dtype, np.float32), b.dtype)


@ports(linalg.spsolve)
def _spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: Any = True) -> Any:
    """`use_umfpack` only permits another library."""
    e = _tidy_entries(A, "csr", "csc")
    sides, dtype = _right_side(e, b)
    is_vector = sides.ndim == 1 or static(sides.shape[1], "the number of right sides") == 1
    if is_vector or not plain.is_sparse(b):
        return _factors("spsolve", e, dtype, permc_spec=permc_spec).solve(
            sides.ravel() if is_vector else sides
        )
    is_compressed = plain.is_sparse(A) and A.format in ("csr", "csc")
    x = _factors("splu", e, dtype).solve(sides)
    return holding(type(A) if is_compressed else csc_array, entries_of(x).changed(shuffled=True))


@ports(linalg.inv)
def _inv(A: Any) -> Any:
    if not plain.is_sparse(A):
        raise TypeError("Input must be a sparse arrays")
    return _spsolve(A, holding(csc_array, entries.identity(A.shape[0], A.dtype)))


@ports(linalg.spsolve_triangular)
def _spsolve_triangular(
    A: Any,
    b: Any,
    lower: Any = True,
    overwrite_A: Any = False,
    overwrite_b: Any = False,
    unit_diagonal: Any = False,
) -> Any:
    """Without pivoting, a triangle is its own factor."""
    e = entries_of(A)
    b, dtype = _right_side(e, b)
    is_outside = e.columns > e.rows if static(lower, "lower") else e.columns < e.rows
    hint = "give it sparse.tril(A) or sparse.triu(A)"
    plain.refuse_if(
        is_outside & (e.values != 0), "a triangular solve with entries in the other triangle", hint
    )
    e = e.taken(~is_outside)
    if static(unit_diagonal, "unit_diagonal"):
        e = entries.joined([e.taken(e.rows != e.columns), entries.identity(e.shape[0], dtype)], e.shape)
    elif np.any(entries.diagonal(e, 0) == 0):
        raise np.linalg.LinAlgError("A is singular: zero entry on diagonal.")
    return _factors("spsolve_triangular", e, dtype, permc_spec="NATURAL", diag_pivot_thresh=0.0).solve(b)

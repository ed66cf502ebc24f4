"""The dealings with SciPy's own objects. Tracing does not follow this module."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ....base.errors import ErrorCode, TransformError
from ....ir.program import lengths_of
from ....tracing.capture.python.watching import run
from ....tracing.capture.state.session import follow, session
from ....tracing.core.operands import dtype_of, shape_of, value_of
from ....tracing.core.ports import TWINS, Twin, class_of
from ....tracing.core.trace import current, here
from ....tracing.core.traced import PYTHON_TYPES, Traced, is_python_number, wrap
from ....tracing.core.trees import flatten, unflatten


def classes(*formats: str) -> list[type]:
    return [getattr(sparse, f"{name}_{kind}") for name in formats for kind in ("array", "matrix")]


def format_of(cls: type) -> str:
    return cls.__name__.partition("_")[0]


def in_format(cls: type, format: str | None) -> type:
    """The array class for an array class, and the matrix class for a matrix class."""
    found = getattr(sparse, f"{format or format_of(cls)}_{cls.__name__.partition('_')[2]}", None)
    if found not in TWINS:
        raise ValueError(f"Format {format} is unknown.")
    return found  # type: ignore[no-any-return,unused-ignore]


def twin_type(cls: type) -> Any:
    return TWINS[cls]


def is_sparse(x: Any) -> bool:
    return isinstance(x, sparse.sparray | sparse.spmatrix)


def is_twin(x: Any) -> bool:
    return issubclass(type(x), Twin)


def is_blank(log: Any) -> bool:
    """Whether nothing can have been appended. After a loop, `len` would give a traced number."""
    return not log.values


def is_in_a_kept_loop() -> bool:
    return bool(current().loops)


def left_open(x: Any) -> Any:
    """Indices that are no reason to unroll a loop, although that would make the pattern a constant."""
    if isinstance(x, Traced) and not x.is_constant:
        x = wrap(value := x.read(), x.kind)
        current().fixed.difference_update([value, *lengths_of([value])])
    return x


class Outcome(NamedTuple):
    cls: type
    dtype: Any
    ndim: int


def outcome(function: Callable[..., Any] | str, /, *args: Any, **kwargs: Any) -> Outcome:
    """What a function, or a method of the first argument, gives for small models of the arguments.

    So classes, dtypes and many errors are those of the release that is installed.
    """
    first, *rest = model(args)
    with warnings.catch_warnings(action="ignore"):
        method = getattr(first, function) if isinstance(function, str) else None
        result = method(*rest, **kwargs) if method else function(first, *rest, **kwargs)  # type: ignore[operator]
    return Outcome(type(result), result.dtype, result.ndim)


def is_shared(function: Callable[..., Any] | str, x: Any, /, **kwargs: Any) -> bool:
    """Whether the result of a method or a constructor has the matrix's own values, as releases differ."""
    small = model(x)
    result = getattr(small, function)(**kwargs) if isinstance(function, str) else function(small, **kwargs)
    return np.shares_memory(result.data, getattr(small, "data", 0))


def model(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(model, x))
    if x is None or type(x) is slice:
        return x and slice(None)
    if is_python_number(x):
        return PYTHON_TYPES[dtype_of(x).kind](1)
    is_matrix = is_sparse(x) or isinstance(x, np.matrix)
    sizes = x.shape if is_matrix else shape_of(x)
    ones = np.ones(
        [1 if type(n) is int and n == 1 else 2 for n in sizes], x.dtype if is_matrix else dtype_of(x)
    )
    return class_of(x)(ones) if is_matrix else ones[()]


def outcome_of_index(x: Any, key: tuple[Any, Any]) -> Outcome:
    def first(index: Any) -> Any:
        if type(index) is not slice and dtype_of(index).kind not in "biu":
            raise IndexError("a sparse matrix is indexed by integers, slices or masks")
        return slice(None) if type(index) is slice else np.zeros(np.shape(model(index)), int)[()]

    result = model(x)[tuple(map(first, key))]
    return Outcome(type(result), x.dtype, np.ndim(result))


def parts_of(x: Any) -> tuple[Any, Any, Any, bool]:
    """The values, two arrays that place them, and whether they are canonical."""
    if x.ndim > 2:
        raise TransformError(
            ErrorCode.UNSUPPORTED_TYPE, f"a sparse array of {x.ndim} axes", here(), "reshape it"
        )
    if x.format in ("csr", "csc"):
        count = x.indptr[-1]
        values, indices = (part if len(part) == count else part[:count] for part in (x.data, x.indices))
        return values, x.indptr, indices, bool(x.has_canonical_format)
    if x.format == "dia":
        return x.data, None, tuple(x.offsets.tolist()), False
    is_sorted = x.format in ("lil", "dok")
    x = x.tocsr().sorted_indices().tocoo() if is_sorted else x.tocoo(copy=False)
    rows = x.coords[0] if x.ndim == 2 else np.zeros_like(x.coords[0])
    return x.data, rows, x.coords[-1], is_sorted


def constant_parts(x: Any) -> tuple[Any, Any, Any, bool]:
    """As constants of the trace, with a guard if the matrix is from outside."""
    return run(_copied_parts, (x,), {})  # type: ignore[no-any-return]


def _copied_parts(x: Any) -> tuple[Any, ...]:
    return tuple(part.copy() if isinstance(part, np.ndarray) else part for part in parts_of(x))


def read_only_twin(x: Any) -> Any:
    """A write to its values would not reach the plain matrix, so it is refused."""
    twin = follow(TWINS[type(x)].of, x)
    cell = follow(twin._parts)[0].cell
    cell.outside, cell.scope = True, current().root
    session().outside.reach(cell)  # which keeps it alive: a joined array refers to it only weakly
    return twin


def known(x: Any) -> Any:
    """SciPy's own matrix for a twin whose values tracing can know; otherwise None."""
    leaves: list[Any] = []
    form = flatten(x, leaves)
    values = [leaf.known() if isinstance(leaf, Traced) else leaf for leaf in leaves]
    return None if any(value is None for value in values) else unflatten(form, iter(values))


def refuse_if(failed: Any, what: str, hint: str) -> None:
    """At run time, if any entry says so."""
    at = here()
    current().check(
        value_of(failed),
        lambda: TransformError(ErrorCode.UNSUPPORTED_OP, f"{what} cannot be traced", at, hint),
    )

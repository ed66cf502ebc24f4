"""Checks, and small steps on dtypes and axes, that many functions share. Nothing is registered here."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...base.types import FLOAT64, INT64, DType, Shape
from ...ir.program import Const, Value
from ..core.operands import as_array, axis_of, dtype_of, static, value_of
from ..core.registry import F, implements, unsupported
from ..core.sizes import Size, bounds
from ..core.trace import current
from ..core.traced import wrap

NOT_GIVEN: Any = object()  # the default of a parameter for which None means something else
_WIDENED = {"b": INT64, "i": INT64, "u": np.dtype(np.uint64)}


def variant(*callees: Any, **fixed: Any) -> Callable[[F], F]:
    """`implements`, for one of several functions that differ only in the parameters which come first."""

    def register(implementation: F) -> F:
        # Bound by position, they leave the signature, which lists what a caller may pass.
        leading = list(inspect.signature(implementation).parameters)[: len(fixed)]
        implements(*callees)(partial(implementation, *(fixed[name] for name in leading)))
        return implementation

    return register


def only(function: str, keyword: str, given: Any, *allowed: Any) -> None:
    """Refuse by name a keyword whose value is not among those that are supported."""
    given = static(given, f"`{keyword}`")
    if np.ndim(given) or given not in allowed:
        choices = " or ".join(map(repr, allowed))
        raise unsupported(f"{function} with `{keyword}={given!r}`", f"`{keyword}` can be {choices}")


def bounded(positions: Any, extent: Size) -> Any:
    """Record that positions lie in `range(extent)`, so that indexing with them needs no check."""
    value = value_of(positions)
    if not isinstance(value, Const):
        low, high = current().bounds_of(value)
        current().bounds[value] = (max(low, 0), min(high, bounds(extent)[1] - 1))
    return wrap(value)


def accumulator(a: Any, dtype: Any, out: Any = None) -> DType:
    """Sums of small integers are taken in 64 bits."""
    own = dtype_of(a) if out is None else np.result_type(dtype_of(a), out.dtype)
    return np.dtype(dtype if dtype is not None else _WIDENED.get(own.kind, own))


def inexact(a: Any, dtype: Any = None, out: Any = None) -> DType:
    """Means of integers are taken in float64."""
    return accumulator(a, FLOAT64 if dtype is None and dtype_of(a).kind not in "fc" else dtype, out)


def cast(x: Any, dtype: Any) -> Any:
    return wrap(value_of(x, np.dtype(dtype)))


def require_cast(given: DType, dtype: DType, casting: Any, subject: str = "Cannot cast array data") -> None:
    if not np.can_cast(given, dtype, casting):
        raise TypeError(f"{subject} from {given!r} to {dtype!r} under the rule {casting!r}")


def primitive(name: str, *operands: Any) -> Any:
    """One that NumPy has no function for, on operands of one shape and dtype."""
    return wrap(current().apply(name, *map(value_of, operands)))


def static_int(x: Any, what: str) -> int:
    """A count or an offset that tracing must know. As a NumPy integer it could wrap when it is negated."""
    return operator.index(static(x, what))


def cut(a: Any, axis: int, start: Any = None, stop: Any = None) -> Any:
    """`a[start:stop]` along an axis."""
    return a[(*[slice(None)] * axis, slice(start, stop))]


def flat_or_along(a: Any, axis: Any) -> tuple[Any, int]:
    """The array and the axis to work on, where None stands for the flattened array."""
    a = np.ravel(as_array(a)) if axis is None else as_array(a)
    return a, axis_of(0 if axis is None else axis, a.ndim)


def in_rows(x: Value, axes: Sequence[int]) -> Value:
    """The axes merged into a new first one."""
    trace, shape = current(), x.type.shape
    others = [axis for axis in range(len(shape)) if axis not in axes]
    rows = (trace.size_of(tuple(shape[axis] for axis in axes)), *(shape[axis] for axis in others))
    return trace.reshape(trace.transpose(x, [*axes, *others]), rows)


def with_keepdims(result: Value, shape: Shape, axes: Sequence[int], keepdims: Any) -> Value:
    """Serve `keepdims` for what is left of `shape` once `axes` are reduced."""
    if not static(keepdims, "keepdims"):
        return result
    return current().reshape(result, tuple(1 if k in axes else n for k, n in enumerate(shape)))

"""Vector and matrix norms. Each has slope 0 where it is 0."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...core.operands import axes_of, static, value_of
from ...core.registry import implements, unsupported
from ...core.traced import wrap
from ..common import cast, inexact, primitive, with_keepdims
from .complex import squared_modulus
from .creation import copied
from .linalg import largest, svdvals


@implements(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x, ord = copied(x, inexact(x)), static(ord, "the order of a norm")
    axes = axes_of(axis, x.ndim)
    if len(axes) not in (1, 2) and not (axis is None and ord is None):
        raise ValueError("Improper number of dimensions to norm.")
    if len(axes) == 2 and ord is not None:
        return _matrix_norm_over(x, ord, axes, keepdims)
    return _vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)


def _last(x: Any, axes: tuple[int, ...]) -> Any:
    return np.transpose(x, [*(axis for axis in range(x.ndim) if axis not in axes), *axes])


@implements(np.linalg.vector_norm)
def _vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    x, ord = copied(x, inexact(x)), static(ord, "the order of a norm")
    axes = axes_of(axis, x.ndim)

    def total(terms: Any) -> Any:
        return np.sum(terms, axis=axes, keepdims=keepdims)

    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors")
    if ord in (2, None):
        return primitive("root", total(squared_modulus(x)))
    if ord == 1 or (ord == np.inf and not x.size):
        return total(abs(x))
    if ord == 0:
        return total(cast(x != 0, x.real.dtype))
    if abs(ord) == np.inf:
        return (np.max if ord > 0 else np.min)(abs(x), axis=axes, keepdims=keepdims)
    powers = total(abs(x) ** float(ord))
    return _flat_at_zero(powers ** (1 / float(ord)))


def _flat_at_zero(norm: Any) -> Any:
    return cast(np.where(norm == 0, 0, norm), norm.dtype)


def _matrix_norm_over(x: Any, ord: Any, axes: tuple[int, ...], keepdims: Any) -> Any:
    if ord in ("fro", "f", None):
        return _vector_norm(x, axis=axes, keepdims=keepdims)
    if ord in (2, -2, "nuc"):
        s = _flat_at_zero(svdvals(_last(x, axes)))
        norm = np.sum(s, axis=-1) if ord == "nuc" else largest(s) if ord > 0 else np.min(s, axis=-1)
    elif ord in (1, -1, np.inf, -np.inf):
        sums = np.sum(abs(_last(x, axes)), axis=-2 if abs(ord) == 1 else -1)
        norm = largest(sums) if ord > 0 else np.min(sums, axis=-1)
    else:
        raise ValueError("Invalid norm order for matrices.")
    return wrap(with_keepdims(value_of(norm), x.extents, axes, keepdims))


@implements(np.linalg.matrix_norm)
def _matrix_norm(x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return _norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
def _cond(x: Any, p: Any = None) -> Any:
    p, s = static(p, "the order of a norm"), svdvals(x)
    if p not in (None, 2, -2):
        raise unsupported(
            f"numpy.linalg.cond with p={p!r}", "multiply the norms of the matrix and of its inverse"
        )
    if not s.shape[-1]:
        raise np.linalg.LinAlgError("cond is not defined on empty arrays")
    ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    return cast(np.where(ratio == ratio, ratio, np.inf), s.dtype)

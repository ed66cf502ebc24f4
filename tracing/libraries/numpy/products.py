"""Products of vectors, matrices and tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....base.errors import ErrorCode
from ....base.forms import Kind
from ....base.types import BOOL, INT64
from ....ir.ops import Contract
from ....ir.program import Value
from ...core.dispatch import deliver
from ...core.operands import (
    as_array,
    axes_of,
    dtype_of,
    extents_of,
    fits,
    mismatch,
    promoted,
    shape_of,
    static,
    value_of,
)
from ...core.registry import implements
from ...core.sizes import common_shape, extents, matched, may_equal, spread
from ...core.trace import current
from ...core.traced import wrap
from .. import versions
from ..common import require_cast, variant
from .complex import conjugated
from .shapes import ndim
from .unselected import combined, selecting


def contract(a: Value, b: Value, left: list[int], right: list[int], out: list[int]) -> Value:
    """A Contract, also of booleans."""
    trace, dtype = current(), a.type.dtype
    known = dict(zip(left, a.type.shape))
    b = matched("product", b, tuple(known.get(label, n) for label, n in zip(right, b.type.shape)))
    if dtype == BOOL:
        a, b = trace.cast(a, INT64), trace.cast(b, INT64)
    if left == right and not out and selecting(a):
        return trace.cast(combined("add", trace.apply("multiply", a, b), [0]), dtype)
    return trace.cast(trace.one(Contract(tuple(left), tuple(right), tuple(out)), a, b), dtype)


@implements(np.matmul)
def _matmul(x1: Any, x2: Any, out: Any = None, *, dtype: Any = None) -> Any:
    trace, own = current(), promoted(x1, x2)
    dtype = own if dtype is None else np.dtype(dtype)
    require_cast(own, dtype, "same_kind", "Cannot cast the input of matmul")
    a, b = value_of(x1, dtype), value_of(x2, dtype)
    if not a.type.shape or not b.type.shape:
        raise mismatch(ErrorCode.RANK_MISMATCH, "matmul", [a.type, b.type], "use * to scale by a scalar")
    stacks = a.type.shape[:-2], b.type.shape[:-2]
    can_stack = all(may_equal(m, n) or 1 in (m, n) for m, n in zip(*map(reversed, stacks)))
    if not can_stack or not may_equal(a.type.shape[-1], b.type.shape[-2:][0]):
        hint = "the left operand's last axis must match the right operand's rows, and stacks must broadcast"
        raise mismatch(ErrorCode.SHAPE_MISMATCH, "matmul", [a.type, b.type], hint)
    stack = common_shape(*stacks)
    row, inner, column = range(len(stack), len(stack) + 3)

    def labelled(x: Value, core: list[int]) -> tuple[Value, list[int]]:
        """Without the stack axes along which it is only repeated."""
        own = x.type.shape[:-2]
        own = tuple(n if n == 1 else m for n, m in zip(own, stack[len(stack) - len(own) :]))
        x = spread(x, own + x.type.shape[-2:])
        labels = [k for k, n in enumerate(own, len(stack) - len(own)) if n == stack[k]]
        return trace.reshape(x, (*(stack[k] for k in labels), *x.type.shape[-2:])), labels + core

    rows, columns = [row] * (a.type.rank > 1), [column] * (b.type.rank > 1)
    (a, left), (b, right) = labelled(a, [*rows, inner]), labelled(b, [inner, *columns])
    product = contract(a, b, left, right, [*range(len(stack)), *rows, *columns])
    return _into_stack(wrap(product), out, len(rows + columns))


def _into_stack(result: Any, out: Any, core: int) -> Any:
    """A generalised ufunc broadcasts to the stack axes of `out`, and not to the last `core` axes."""
    return deliver(result, out, broadcasts=extents_of(out)[::-1][:core] == extents_of(result)[::-1][:core])


def _summed_over(name: str, a: Any, b: Any, left: Sequence[int], right: Sequence[int]) -> Value:
    """The product that sums a's axes `left` against b's axes `right`, and keeps all others in order."""
    dtype = np.result_type(dtype_of(a), dtype_of(b))
    x, y = value_of(a, dtype), value_of(b, dtype)
    if not fits(tuple(x.type.shape[k] for k in left), tuple(y.type.shape[k] for k in right)):
        hint = f"axes {list(left)} of the left operand must match axes {list(right)} of the right"
        raise mismatch(ErrorCode.SHAPE_MISMATCH, name, [x.type, y.type], hint)
    if not left:
        return value_of(wrap(x, Kind.ARRAY)[(..., *[None] * y.type.rank)] * wrap(y, Kind.ARRAY))
    ours = list(range(x.type.rank))
    theirs = [left[right.index(k)] if k in right else len(ours) + k for k in range(y.type.rank)]
    return contract(x, y, ours, theirs, [label for label in ours + theirs if label not in left])


@implements(np.dot, np.ndarray.dot)
def _dot(a: Any, b: Any, out: Any = None) -> Any:
    axes = ([ndim(a) - 1], [max(ndim(b) - 2, 0)]) if ndim(a) and ndim(b) else ([], [])
    product = wrap(_summed_over("dot", a, b, *axes))
    if out is not None and out.dtype != product.dtype:
        raise ValueError(f"the output of dot must have the dtype {product.dtype}")
    return deliver(product, out)


@implements(np.inner)
def _inner(a: Any, b: Any, /) -> Any:
    axes = ([ndim(a) - 1], [ndim(b) - 1]) if ndim(a) and ndim(b) else ([], [])
    return wrap(_summed_over("inner", a, b, *axes))


@implements(np.outer)
def _outer(a: Any, b: Any, out: Any = None) -> Any:
    product = _summed_over("outer", np.ravel(as_array(a)), np.ravel(as_array(b)), [], [])
    return deliver(wrap(product), out, broadcasts=True)


@implements(np.vdot)
def _vdot(a: Any, b: Any, /) -> Any:
    if extents_of(a) != extents_of(b):
        a, b = np.ravel(as_array(a)), np.ravel(as_array(b))
    return wrap(_summed_over("vdot", conjugated(a), b, range(ndim(a)), range(ndim(b))))


@implements(np.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    axes = static(axes, "the axes")
    if isinstance(axes, int | np.integer):
        axes = list(range(-int(axes), 0)), list(range(axes))
    left, right = axes
    return wrap(_summed_over("tensordot", a, b, axes_of(left, ndim(a)), axes_of(right, ndim(b))), Kind.ARRAY)


# By name, since NumPy 2.0 lacks these two.
@variant("numpy.matvec", name="matvec", subscripts="...ij,...j->...i", summed=-1)
@variant("numpy.vecmat", name="vecmat", subscripts="...i,...ij->...j", summed=-2)
def _stacked_product(name: str, subscripts: str, summed: int, x1: Any, x2: Any, /, out: Any = None) -> Any:
    """An einsum in which the stacks broadcast, but the last axis of x1 must match x2's axis `summed`."""
    x1 = x1 if name == "matvec" else conjugated(x1)
    types = [value_of(x1).type, value_of(x2).type]
    *cores, kept = (len(term.strip(".")) for term in subscripts.replace("->", ",").split(","))
    if any(x.rank < core for x, core in zip(types, cores)):
        raise mismatch(ErrorCode.RANK_MISMATCH, name, types, f"the operands need {cores} axes at least")
    if shape_of(x1)[-1] != shape_of(x2)[summed]:
        raise mismatch(ErrorCode.SHAPE_MISMATCH, name, types, "the summed axes must match")
    return _into_stack(np.einsum(subscripts, as_array(x1), as_array(x2)), out, kept)


@implements(np.vecdot)
def _vecdot(x1: Any, x2: Any, /, out: Any = None, *, axis: Any = -1) -> Any:
    x1, x2 = (np.moveaxis(as_array(x), axis, -1) for x in (x1, x2))
    return _stacked_product("vecdot", "...i,...i->...", -1, x1, x2, out)


@implements(np.kron)
def _kron(a: Any, b: Any) -> Any:
    rank = max(ndim(a), ndim(b))
    left, right = ((1,) * (rank - ndim(x)) + shape_of(x) for x in (a, b))
    blocks = as_array(a).reshape([k for n in left for k in (n, 1)])
    product = blocks * as_array(b).reshape([k for n in right for k in (1, n)])
    return wrap(current().reshape(value_of(product), extents([m * n for m, n in zip(left, right)])))


@implements(np.cross)
def _cross(a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = np.moveaxis(as_array(a), axisa, 0), np.moveaxis(as_array(b), axisb, 0)
    if not {len(u), len(v)} <= (allowed := {2, 3} if versions.crosses_plane_vectors() else {3}):
        lengths = " or ".join(map(str, allowed))
        raise ValueError(f"incompatible dimensions for cross product (dimension must be {lengths})")
    if len(u) == len(v) == 2:
        return as_array(u[0] * v[1] - u[1] * v[0])

    def term(i: int, j: int) -> Any:
        return u[i] * v[j] if i < len(u) and j < len(v) else 0

    return np.stack([as_array(term(i, j) - term(j, i)) for i, j in ((1, 2), (2, 0), (0, 1))], axisc)


@implements(np.trace, np.ndarray.trace)
def _trace(
    a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Any:
    return np.sum(np.diagonal(as_array(a), offset, axis1, axis2), -1, dtype, out)

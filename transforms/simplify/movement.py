"""Rewrites of views, writes and reductions. Each returns a simpler value, or None."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...base.types import GROWING, Length, Shape, Type, is_static, most
from ...ir.elementwise import Cast
from ...ir.ops import Contract, Iota, Read, Reduce, Reshape, Write, identity
from ...ir.program import Const, Op, Stmt, Value, number_in
from ...ir.window import Coordinate, Window, along
from ..views import are_disjoint, are_scalars, inverse, other_axes, union, without
from .rewriter import Rewriter, Subarray

_LOOK_BACK = 32  # how many writes a read looks through, which keeps the pass linear


def before_broadcast(r: Rewriter, op: Op, operands: Sequence[Value]) -> Value | None:
    """Apply an elementwise op once along the axes where all its operands repeat."""
    shape = operands[0].type.shape
    shared = set(range(len(shape)))
    for operand in operands:
        if not (shared := shared & _repeats(r, operand)):
            return None
    small = r.one(op, *(_squeezed(r, operand, sorted(shared)) for operand in operands))
    return r.broadcast(small, shape, other_axes(len(shape), sorted(shared)))


def _repeats(r: Rewriter, value: Value) -> set[int]:
    if isinstance(value, Const):
        return set(range(value.type.rank)) if value.is_uniform else set()
    view = r.view(value)
    return set(view.window.still_axes) if view and are_scalars(view.indices) else set()


def _squeezed(r: Rewriter, value: Value, axes: Sequence[int]) -> Value:
    """The value without axes along which it repeats."""
    shape = value.type.shape
    if isinstance(value, Const):
        return Const(
            Type(value.type.dtype, tuple(shape[k] for k in other_axes(len(shape), axes))), value.data
        )
    view = r.view(value)
    assert view is not None
    return r.read(view.base, without(view.window, axes), *view.indices)


def simpler_read(r: Rewriter, op: Read, base: Value, *indices: Value) -> Value | None:
    window = op.window
    is_whole = window.shape == base.type.shape and window == Window.whole(window.shape)
    if is_whole or number_in(base) is not None:
        return r.read(base, window, *indices)
    if _exceeds_bound(window, base.type.shape):  # so a check fails first, and merged windows would not fit
        return Const(Type(base.type.dtype, window.shape), 0)
    if static := _fewer_indices(r, Subarray(base, window, indices)):
        return r.read(base, static.window, *static.indices)
    inner = r.view(base)
    if inner and are_scalars(inner.indices):
        window, indices = r.compose(inner.window, inner.indices, window, indices)
        return r.read(inner.base, window, *indices)
    return _written(r, base, window, indices) if are_scalars(indices) else None


def _exceeds_bound(window: Window, shape: Shape) -> bool:
    """Whether it always reads outside an axis of run-time length, however long that is."""
    for c, n in zip(window.coordinates, shape):
        if type(n) is Length and not c.indexed and window.is_static(c, n.most):
            low, high = window.reach(c)
            if low < 0 or high >= n.most:
                return True
    return False


def _written(r: Rewriter, base: Value, window: Window, indices: tuple[Value, ...]) -> Value | None:
    """What an earlier write put in the window, or the constant that has always been there."""
    for _ in range(_LOOK_BACK):
        stmt = r.sources.get(base)
        if not stmt or not isinstance(stmt.op, Write):
            return None
        if stmt.op == Write(window) and stmt.operands[2:] == indices and window.is_injective:
            return stmt.operands[1]
        if not are_disjoint(stmt.op.window, window):
            return None
        base = stmt.operands[0]
        if isinstance(base, Const):
            return r.read(base, window, *indices)
    return None


def _fewer_indices(r: Rewriter, view: Subarray) -> Subarray | None:
    """Turn constant and `arange` indices into steps, and broadcast ones into scalars."""
    if not view.indices:
        return None
    coordinates, operands, indices = list(view.window.coordinates), [], iter(view.indices)
    for axis, (coordinate, extent) in enumerate(zip(view.window.coordinates, view.base.type.shape)):
        if not coordinate.indexed:
            continue
        index = next(indices)
        if type(extent) is Length and not index.type.is_static and not _follows_a_length(r, index):
            operands.append(index)  # both may be empty, so its one number need not be in range
            continue
        if extent != GROWING and (part := _as_coordinate(r, index)):
            static = Coordinate(coordinate.start + part.start, coordinate.steps + part.steps)
            (static,) = Window.of(view.window.shape, [static]).coordinates
            low, high = view.window.reach(static)
            is_inside = not view.window.is_static(static, extent) or (low >= 0 and high < extent)
            if is_inside:  # else a check fails first, and this never runs
                coordinates[axis] = static
                continue
        if extent != GROWING and (shifted := _as_shifted(r, index)):
            part, index = shifted
            moved = Coordinate(coordinate.start + part.start, coordinate.steps + part.steps, indexed=True)
            (coordinates[axis],) = Window.of(view.window.shape, [moved]).coordinates
        source = r.view(index)
        operands.append(source.base if source and not source.base.type.shape else index)
    if tuple(operands) == view.indices:
        return None
    return Subarray(view.base, Window(view.window.shape, tuple(coordinates)), tuple(operands))


def _follows_a_length(r: Rewriter, index: Value) -> bool:
    part = _as_coordinate(r, index) or (_as_shifted(r, index) or [Coordinate()])[0]
    return any(type(index.type.shape[axis]) is Length for axis, _ in part.steps)


def _as_coordinate(r: Rewriter, index: Value) -> Coordinate | None:
    if (number := number_in(index)) is not None:
        return Coordinate(number)
    base, window, indices = r.view(index) or Subarray(index, Window.whole(index.type.shape), ())
    stmt = r.sources.get(base)
    return window.coordinates[0] if stmt and isinstance(stmt.op, Iota) and not indices else None


def _as_shifted(r: Rewriter, index: Value) -> tuple[Coordinate, Value] | None:
    """The steps and the scalar of `arange(n) + k`."""
    base, window, indices = r.view(index) or Subarray(index, Window.whole(index.type.shape), ())
    terms = r.made_by("add", base) if base.type.shape and not indices else ()
    for steps, shift in (terms, terms[::-1]) if terms else ():
        if (part := _as_coordinate(r, steps)) and (view := r.view(shift)) and not view.base.type.shape:
            return Window(base.type.shape, (part,)).then(window).coordinates[0], view.base
    return None


def simpler_write(r: Rewriter, op: Write, base: Value, update: Value, *indices: Value) -> Value | None:
    window, combine = op.window, op.combine
    lenient = r.derived or not base.type.is_float  # adding a zero changes only the sign of another
    if update.type.size == 0 or (combine == "add" and lenient and number_in(update) == 0):
        return base
    if (not combine and _fill_alike(base, update)) or (combine == "bitwise_or" and number_in(base) is True):
        return base
    if static := _fewer_indices(r, Subarray(base, window, indices)):
        return r.write(base, static.window, update, *static.indices, combine=combine)
    if back := inverse(window, base.type.shape):
        whole = r.read(update, back)
        return r.apply(combine, base, whole) if combine else whole
    if not (are_scalars(indices) and window.is_injective):
        return None
    if combine == "bitwise_or" and number_in(update) is True:
        return r.write(base, window, update, *indices)
    if not combine and (before := r.sources.get(base)) and (both := _one_fill(before, window, update)):
        return r.write(
            before.operands[0], both, Const(Type(update.type.dtype, both.shape), number_in(update))
        )
    if combine:
        adds_to_zeros = combine == "add" and lenient and number_in(base) == 0
        return r.write(base, window, update, *indices) if adds_to_zeros else None
    place = Subarray(base, window, indices)
    if r.view(update) == place:
        return base
    if window.shape and (terms := r.made_by("add", update)) and r.view(terms[0]) == place:
        return r.write(base, window, terms[1], *indices, combine="add")
    return None


def _one_fill(before: Stmt, window: Window, update: Value) -> Window | None:
    """Two blocks that get the same number may make one, as in the mask of a stencil's slices."""
    is_fill = isinstance(before.op, Write) and not before.op.combine and isinstance(before.operands[0], Const)
    return union(before.op.window, window) if is_fill and _fill_alike(before.operands[1], update) else None  # type: ignore[attr-defined]


def _fill_alike(a: Value, b: Value) -> bool:
    if isinstance(a, Const) and isinstance(b, Const) and a.is_uniform and b.is_uniform:
        return a.data.tobytes() == b.data.tobytes()
    return False


def simpler_reshape(r: Rewriter, op: Reshape, x: Value) -> Value | None:
    if isinstance(x, Const) and (x.is_uniform or is_static(op.shape)):
        return Const(Type(x.type.dtype, op.shape), x.data if x.is_uniform else x.data.reshape(op.shape))
    stmt, view = r.sources.get(x), r.view(x)
    if stmt and isinstance(stmt.op, Reshape) and stmt.operands[0] not in r.overwritten:
        return r.reshape(stmt.operands[0], op.shape)
    if view and not view.base.type.shape:
        return r.broadcast(view.base, op.shape)
    return x if x.type.shape == op.shape else None


def _count(extents: Sequence[int | Length]) -> int | None:
    """How many entries these axes have, if that is known."""
    return math.prod(map(most, extents)) if is_static(extents) or 0 in extents else None


def simpler_reduce(r: Rewriter, op: Reduce, x: Value) -> Value | None:
    combine, axes, shape = op.combine, op.axes, x.type.shape
    kept = other_axes(len(shape), axes)
    result: Shape = tuple(shape[axis] for axis in kept)
    count = _count([shape[axis] for axis in axes])
    if count == 0:
        return Const(Type(x.type.dtype, result), identity(combine, x.type.dtype))
    if count == 1 and (r.derived or combine != "add" or not x.type.is_float):  # NumPy's sum of -0.0 is 0.0
        return r.reshape(x, result)
    repeats = _repeats(r, x)
    if combine in ("multiply", "bitwise_xor") or (combine == "add" and x.type.dtype.itemsize < 4):
        repeats -= set(axes)
    repeats -= {axis for axis in axes if type(shape[axis]) is Length}  # which may be empty
    if repeats:
        rest = other_axes(len(shape), sorted(repeats))
        small = r.reduce(
            combine, _squeezed(r, x, sorted(repeats)), [rest.index(a) for a in axes if a in rest]
        )
        if combine == "add":
            times = Const.of(math.prod(shape[axis] for axis in axes if axis in repeats))
            small = r.apply("multiply", small, Const(small.type, times.data.astype(small.type.dtype)))
            small = small if r.derived else r.apply("add", small, 0)
        return r.broadcast(small, result, [kept.index(axis) for axis in rest if axis in kept])
    return _factored(r, x, axes) if combine == "add" and r.derived and count else None


def _factored(r: Rewriter, x: Value, axes: tuple[int, ...]) -> Value | None:
    """Take signs, and factors that do not vary along the axes, out of a sum."""
    if negated := r.made_by("negative", x):
        return r.apply("negative", r.reduce("add", negated[0], axes))
    factors = r.made_by("multiply", x)
    for a, b in (factors, factors[::-1]) if factors and r.sources[x].derived else ():
        # One level only: a long chain of factors must not recurse.
        if _repeats(r, b) >= set(axes):
            (total,) = r.place(Reduce("add", axes), (a,))
            return r.apply("multiply", total, _squeezed(r, b, axes))
    return None


def _through_identity(r: Rewriter, op: Contract, left: Value, right: Value) -> Value | None:
    """A product with the basis of a Jacobian only renames an axis."""
    for x, labels, basis, pair in (left, op.left, right, op.right), (right, op.right, left, op.left):
        for summed, new in (pair, pair[::-1]) if len(pair) == 2 else ():
            if summed not in op.out and new not in labels and _is_identity(r, basis):
                renamed = [new if label == summed else label for label in labels]
                return r.transpose(x, [renamed.index(label) for label in op.out])
    return None


def _is_identity(r: Rewriter, value: Value) -> bool:
    stmt, (rows, columns) = r.sources.get(value), value.type.shape
    if isinstance(value, Const):
        return rows == columns == np.count_nonzero(value.data) and bool((value.array.diagonal() == 1).all())
    if not (stmt and stmt.derived and isinstance(stmt.op, Cast) and rows == columns):
        return False
    return {_as_coordinate(r, x) for x in r.made_by("equal", stmt.operands[0])} == {along(0), along(1)}


def _without_copies(r: Rewriter, op: Contract, left: Value, right: Value) -> Value | None:
    """A stack of products with copies of one matrix is a single, larger product."""
    for k, (x, labels, others) in enumerate([(left, op.left, op.right), (right, op.right, op.left)]):
        stack = [axis for axis in sorted(_repeats(r, x)) if labels[axis] in others and labels[axis] in op.out]
        if stack := [axis for axis in stack if x.type.shape[axis] not in (0, 1)]:
            x, rest = _squeezed(r, x, stack), tuple(labels[axis] for axis in other_axes(len(labels), stack))
            if k:
                return r.one(Contract(others, rest, op.out), left, x)
            return r.one(Contract(rest, others, op.out), x, right)
    return None


def _with_itself(r: Rewriter, op: Contract, left: Value, right: Value) -> Value | None:
    """`a.T @ a` as a product of a with a, whose symmetry then shows."""
    for k, (x, other) in enumerate([(left, right), (right, left)]):
        view = r.view(x) if x.type.rank == other.type.rank == 2 else None
        if (
            view
            and view.base is other
            and view.window == Window.spread(other.type.shape, other.type.shape[::-1], (1, 0))
        ):
            labels = (op.left, op.right[::-1]) if k else (op.left[::-1], op.right)
            return r.one(Contract(*labels, op.out), other, other)
    return None


def simpler_contract(r: Rewriter, op: Contract, left: Value, right: Value) -> Value | None:
    extents = op.extents(left.type.shape, right.type.shape)
    shape = tuple(extents[label] for label in op.out)
    count = _count([extent for label, extent in extents.items() if label not in op.out])
    if r.derived and (picked := _through_identity(r, op, left, right)):
        return picked
    if count not in (0, 1) and (
        shared := _without_copies(r, op, left, right) or _with_itself(r, op, left, right)
    ):
        return shared
    if count != 1:
        return Const(Type(left.type.dtype, shape), 0) if count == 0 else None
    # With nothing to sum it is an elementwise product, which fuses with its neighbours.
    spread = [
        r.broadcast(x, shape, [op.out.index(label) if label in op.out else 0 for label in labels])
        for x, labels in ((left, op.left), (right, op.right))
    ]
    product = r.apply("multiply", *spread)
    return product if r.derived else r.apply("add", product, 0)

"""Building IR: statements are type-checked as they are appended."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import TypeAlias

from ..base.errors import NOWHERE, ErrorCode, Location, TransformError
from ..base.types import LONGEST, MAX_RANK, DType, Extent, Length, Shape, Type, is_static, most
from .elementwise import Cast, Elementwise, Select
from .ops import If, Iota, Loop, Read, Reduce, Reshape, Write
from .program import Block, Const, Op, Stmt, Value, Var, type_of
from .renaming import Renaming, value_of_extent
from .window import Coordinate, Window, along

Operand: TypeAlias = Value | float  # a number takes the type of the operands beside it


class Builder:
    """Appends to the innermost open block. New statements take `at` and `derived` from here."""

    def __init__(self, at: Location = NOWHERE, derived: bool = False) -> None:
        self.stmts: list[Stmt] = []
        self.at = at
        self.derived = derived

    def emit(self, op: Op, *operands: Value, regions: Sequence[Block] = ()) -> tuple[Value, ...]:
        results = tuple(map(Var, op.infer([*map(type_of, operands)], regions)))
        for result in results:
            if len(result.type.shape) > MAX_RANK:
                self.require_rank(result.type.rank)
        self.stmts.append(Stmt(op, operands, results, tuple(regions), self.at, self.derived))
        return results

    def require_rank(self, rank: int) -> None:
        if rank > MAX_RANK:
            message = f"this needs an array of {rank} axes, and NumPy allows {MAX_RANK}"
            hint = (
                "drop axes of length 1 with np.squeeze, or merge axes with reshape; transforms add their own"
            )
            raise TransformError(ErrorCode.LIMIT_EXCEEDED, message, self.at, hint)

    def one(self, op: Op, *operands: Value) -> Value:
        (result,) = self.emit(op, *operands)
        return result

    @contextmanager
    def nested(self, stmts: list[Stmt] | None = None) -> Iterator[list[Stmt]]:
        """Collect statements for a region, in a new list or in one begun earlier."""
        outer, self.stmts = self.stmts, [] if stmts is None else stmts
        try:
            yield self.stmts
        finally:
            self.stmts = outer

    def block(self, types: Sequence[Type], body: Callable[..., Sequence[Value]]) -> Block:
        """The block that `body` builds from parameters of these types."""
        params = tuple(map(Var, types))
        with self.nested() as stmts:
            results = tuple(body(*params))
        return Block(params, tuple(stmts), results)

    def inline(self, block: Block, arguments: Sequence[Value], names: Renaming | None = None) -> list[Value]:
        """Append a copy of a block with fresh variables. `names` may replace captures, and is filled in."""
        names = Renaming() if names is None else names
        names.bind(block.params, arguments)
        for param in block.params:
            if not param.type.is_static and names[param].type.shape != (
                shape := names.shape(param.type.shape)
            ):
                names[param] = self.broadcast(names[param], shape)  # the same extents, under another name
        outer = self.at, self.derived
        for stmt in block.stmts:
            self.copy(stmt, names)
        self.at, self.derived = outer
        return names.all(block.results)

    def copy(self, stmt: Stmt, names: Renaming) -> tuple[Value, ...]:
        """Append a copy of a statement, adopt its position, and enter its results in `names`."""
        regions = stmt.regions and [self.copied(region, names) for region in stmt.regions]
        self.at, self.derived = stmt.at, stmt.derived
        results = self.emit(names.op(stmt), *names.all(stmt.operands), regions=regions)
        names.update(zip(stmt.results, results))
        return results

    def copied(self, region: Block, names: Renaming) -> Block:
        types = [names.type(type) for type in region.param_types]
        return self.block(types, lambda *params: self.inline(region, params, names))

    def apply(self, name: str, *operands: Operand) -> Value:
        """An elementwise primitive."""
        return self.one(Elementwise(name), *_alike(operands))

    def select(self, condition: Value, if_true: Operand, if_false: Operand) -> Value:
        return self.one(Select(), condition, *_alike((if_true, if_false)))

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.type.dtype == dtype else self.one(Cast(dtype), x)

    def read(self, base: Value, window: Window, *indices: Value) -> Value:
        if isinstance(base, Const) and base.is_uniform:
            self.require_rank(len(window.shape))
            return Const(Type(base.type.dtype, window.shape), base.data)
        if window.shape == base.type.shape and window == Window.whole(window.shape):
            return base
        return self.one(Read(window), base, *indices)

    def write(
        self, base: Value, window: Window, update: Value, *indices: Value, combine: str | None = None
    ) -> Value:
        return self.one(Write(window, combine), base, update, *indices)

    def compose(
        self, window: Window, indices: Sequence[Value], view: Window, offsets: Sequence[Value]
    ) -> tuple[Window, tuple[Value, ...]]:
        """`window.then(view)`, and its index operands from theirs. Those of the first must be scalars."""
        moved = dict(zip([axis for axis, c in enumerate(view.coordinates) if c.indexed], offsets))
        own, sums = iter(indices), []
        for coordinate in window.coordinates:
            steps = [(moved[axis], step) for axis, step in coordinate.steps if axis in moved]
            terms = [x if step == 1 else self.apply("multiply", x, step) for x, step in steps]
            terms += [next(own)] if coordinate.indexed else []
            if any(term.type.shape for term in terms):
                terms = [self.broadcast(term, view.shape) for term in terms]
            sums += [reduce(partial(self.apply, "add"), terms)] if terms else []
        return window.then(view), tuple(sums)

    def broadcast(self, x: Value, shape: Shape, axes: Sequence[int] | None = None) -> Value:
        """Stretch to `shape`, with x's axes at `axes`; by default at the end, as in NumPy."""
        axes = range(len(shape) - x.type.rank, len(shape)) if axes is None else axes
        return self.read(x, Window.spread(x.type.shape, shape, axes))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        shape = tuple(x.type.shape[axis] for axis in order)
        return self.broadcast(x, shape, [order.index(axis) for axis in range(len(order))])

    def reshape(self, x: Value, shape: Shape) -> Value:
        """Adding or dropping unit axes is a window, which composes with other views."""
        old, new = ([axis for axis, n in enumerate(s) if n != 1] for s in (x.type.shape, shape))
        if [x.type.shape[axis] for axis in old] != [shape[axis] for axis in new]:
            return self.one(Reshape(shape), x)
        places = dict(zip(old, new))
        return self.broadcast(x, shape, [places.get(axis, 0) for axis in range(x.type.rank)])

    def reduce(self, combine: str, x: Value, axes: Sequence[int]) -> Value:
        return self.one(Reduce(combine, tuple(sorted(axes))), x) if axes else x

    def iota(self, shape: Shape, axis: int) -> Value:
        """Each entry's own coordinate along an axis."""
        return self.broadcast(self.one(Iota(shape[axis])), shape, [axis])

    def size_of(self, shape: Shape) -> Extent:
        """The number of entries of an array that exists, so that the product cannot overflow."""
        factors, bound = [n for n in shape if n != 1], math.prod(map(most, shape))
        if is_static(factors) or not bound:
            return bound
        if len(factors) == 1:
            return factors[0]
        product = reduce(partial(self.apply, "multiply"), map(value_of_extent, factors))
        return self.length(product, bound)

    def length(self, value: Value, bound: int) -> Length:
        """The extent that an integer from 0 to `bound` stands for."""
        return Length(value if isinstance(value, Var) else int(value.data), min(bound, LONGEST))

    def shortened(self, extent: Extent) -> Extent:
        """One less, but at least 0."""
        if type(extent) is not Length:
            return max(extent - 1, 0)
        fewer = self.apply("subtract", value_of_extent(extent), 1)
        return self.length(self.apply("maximum", fewer, 0), extent.most)

    def flipped(self, x: Value, axis: int) -> Value:
        shape, last = x.type.shape, self.shortened(x.type.shape[axis])
        indices = [value_of_extent(last)] * (type(last) is Length)
        back = Coordinate(0 if indices else last, ((axis, -1),), bool(indices))
        steps = [back if k == axis else along(k) for k in range(len(shape))]
        return self.read(x, Window.of(shape, steps), *indices)

    def branch(
        self, condition: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
    ) -> tuple[Value, ...]:
        return self.emit(If(), condition, regions=[self.block((), then), self.block((), otherwise)])

    def loop(
        self,
        count: Value | Extent,
        carries: Sequence[Value],
        body: Callable[..., Sequence[Value]],
        stoppable: bool = False,
    ) -> tuple[Value, ...]:
        """The trips made and the final carries, for `body(i, *carries)`."""
        operands = [count if isinstance(count, Var | Const) else value_of_extent(count), *carries]
        return self.emit(Loop(stoppable), *operands, regions=[self.block([x.type for x in operands], body)])


def _alike(operands: Sequence[Operand]) -> list[Value]:
    values = [x for x in operands if isinstance(x, (Var, Const))]
    if len(values) == len(operands):
        return values
    return [x if isinstance(x, (Var, Const)) else Const(values[0].type, x) for x in operands]

"""Runs a function with NumPy.

A writable array belongs to exactly one variable, and a read-only one may be shared. So a Write at the
last use of a writable base happens in place, and an element update costs O(1) here too.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ..base.errors import locate
from ..base.types import LONGEST, Array, Length, Shape
from .calls import Call
from .ops import If, Loop, Read, Write
from .program import Block, Const, Stmt, Value, Var
from .renaming import value_of_extent
from .window import Window


def interpret(function: Block, arguments: Sequence[Any], frame: Frame | None = None) -> list[Array]:
    """The results, as fresh arrays. The arguments are left unchanged."""
    shared = [np.asarray(x, param.type.dtype).view() for param, x in zip(function.params, arguments)]
    for array in shared:
        array.flags.writeable = False
    frame = frame or Frame()
    for param, array in zip(function.params, shared):
        lengths = [pair for pair in zip(param.type.shape, array.shape) if type(pair[0]) is Length]
        frame.arrays.update((n.value, np.array(size, np.int64)) for n, size in lengths)
    with np.errstate(all="ignore"):
        results = frame.run(function, shared, ())
    return [x if x.flags.writeable and x.flags.c_contiguous else np.array(x, order="C") for x in results]


class Frame:
    """The arrays of one run. A subclass can watch it."""

    def __init__(self) -> None:
        self.arrays: dict[Value, Array] = {}

    def look(self, value: Value) -> Array:
        if not isinstance(value, Const):
            return self.arrays[value]
        return (
            value.array if value.type.is_static else np.broadcast_to(value.data, self.sized(value.type.shape))
        )

    def sized(self, shape: Shape) -> Shape:
        """A shape with its lengths as they are now."""
        found = tuple(int(self.look(value_of_extent(n))) if type(n) is Length else n for n in shape)
        if math.prod(found) > LONGEST:
            raise MemoryError(f"cannot allocate an array of shape {found}")
        return found

    def take(self, values: Sequence[Value], spare: Collection[Value]) -> list[Array]:
        """Arrays for new variables: moved out of `spare` variables, else copied if they could change."""
        unclaimed, arrays = set(spare), []
        for value in values:
            array = self.look(value)
            arrays.append(array if value in unclaimed or not array.flags.writeable else array.copy())
            unclaimed.discard(value)
        return arrays

    def run(self, block: Block, arguments: Sequence[Array], spare: Collection[Var]) -> list[Array]:
        """`spare` lists the captured variables that nothing reads after this block."""
        self.arrays.update(zip(block.params, arguments, strict=True))
        kept = set(block.captures).difference(spare)
        for stmt, last_uses in zip(block.stmts, block.last_uses):
            dying = [var for var in last_uses if var not in kept]
            self.arrays.update(zip(stmt.results, map(np.asarray, self.execute(stmt, dying))))
            for var in dying:
                self.arrays.pop(var, None)
        return self.take(block.results, [result for result in block.results if result not in kept])

    def execute(self, stmt: Stmt, dying: Sequence[Var]) -> Sequence[Any]:
        op, operands = stmt.op, [self.look(operand) for operand in stmt.operands]
        if not stmt.is_static:
            op = op.resized(self.sized)
        if isinstance(op, If):
            return self.run(stmt.regions[0 if operands[0] else 1], (), dying)
        if isinstance(op, Call):
            return self.run(stmt.regions[0], self.take(stmt.operands, dying), ())
        if isinstance(op, Loop):
            (body,), count, trips = stmt.regions, int(operands[0]), 0
            carries = self.take(stmt.operands[1:], [var for var in dying if var not in body.captures])
            while trips < count and (not op.stoppable or carries[0]):
                carries = self.run(body, [np.array(trips, np.int64), *carries], ())
                trips += 1
            return [np.int64(trips), *carries]
        if isinstance(op, Write):
            base, source = operands[0], stmt.operands[0]
            if source.type.is_growing and (rows := _rows(op.window, operands[2:])) > len(base):
                base = _grown(base, rows)
            elif source not in dying or source in stmt.operands[1:] or not base.flags.writeable:
                base = np.array(base, order="C")
            return [op.in_place(base, *operands[1:])]
        if isinstance(op, Read) and stmt.operands[0].type.is_growing:
            base, rows = operands[0], _rows(op.window, operands[1:])
            operands[0] = self.arrays[stmt.operands[0]] = _grown(base, rows) if rows > len(base) else base
        try:
            return op.evaluate(*operands)
        except Exception as error:
            locate(error, stmt.at)
            raise


def _rows(window: Window, indices: Sequence[Array]) -> int:
    """How many rows of a growing array a window needs."""
    first = window.coordinates[0]
    return window.reach(first)[1] + (int(indices[0]) if first.indexed else 0) + 1


def _grown(array: Array, rows: int) -> Array:
    """At least twice as long, so that growing by rows takes linear time."""
    return np.concatenate([array, np.zeros((rows, *array.shape[1:]), array.dtype)])

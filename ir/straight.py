"""Runs a short function with far less overhead per statement than the interpreter, for many repeated calls.

Results may be views of the arguments and of each other, and NumPy's warnings are the caller's to silence.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .elementwise import Elementwise, Select
from .interpreter import interpret
from .ops import Contract, Read, Reduce
from .program import Block, Const, Stmt, Value, lengths_of

_OPERATORS: dict[str, Callable[..., Any]] = {  # on NumPy scalars these skip the ufunc machinery
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "equal": operator.eq,
    "less": operator.lt,
    "bitwise_and": operator.and_,
}


def straight_runner(function: Block) -> Callable[[list[Any]], Sequence[Any]]:
    is_hard = any(s.regions or s.has_effect or len(s.results) != 1 or not s.is_static for s in function.stmts)
    if is_hard or lengths_of(function.params + function.results):
        return partial(interpret, function)
    slots: dict[Value, int] = {param: k for k, param in enumerate(function.params)}
    rest: list[Any] = []

    def slot(value: Value, may_shrink: bool = False) -> int:
        if isinstance(value, Const):
            rest.append(value.data[()] if may_shrink else value.array)
            return len(function.params) + len(rest) - 1
        return slots[value]

    steps = []
    for stmt in function.stmts:
        entrywise = isinstance(stmt.op, Elementwise | Select) and bool(stmt.reads)
        operands = [slot(x, entrywise) for x in stmt.operands]
        slots[stmt.results[0]] = len(function.params) + len(rest)
        rest.append(None)
        steps.append((_step(stmt), operands, slots[stmt.results[0]]))
    results = [slot(result) for result in function.results]
    read = {var for stmt in function.stmts for var in stmt.reads}
    scalars = [
        (k, x.type.dtype.type) for k, x in enumerate(function.params) if not x.type.shape and x in read
    ]

    def run(arguments: list[Any]) -> Sequence[Any]:
        values = arguments + rest
        for k, convert in scalars:
            values[k] = convert(values[k])
        for step, operands, result in steps:
            values[result] = step(*[values[k] for k in operands])
        return [values[k] for k in results]

    return run


def _step(stmt: Stmt) -> Callable[..., Any]:
    op, dtype = stmt.op, stmt.results[0].type.dtype
    match op:
        case Elementwise(name):
            return _OPERATORS.get(name, op.primitive.evaluate)
        case Select():
            return np.where
        case Reduce("add", axes):
            return lambda x: np.add.reduce(x, axes, dtype)
        case Read(window) if not window.index_count and 0 not in window.shape:
            model = np.empty(stmt.operands[0].type.shape, dtype)
            strides = window.strides(model.strides)
            offset = sum(c.start * stride for c, stride in zip(window.coordinates, model.strides))
            return lambda x: np.ndarray(window.shape, dtype, np.ascontiguousarray(x), offset, strides)
        case Contract(left, right, out) if len(left) <= 2 and len(right) <= 2:
            shared = set(left) & set(right)
            if len(shared) == 1 and shared.isdisjoint(out):
                flips = left[-1] not in shared, right[0] not in shared, len(out) == 2 and out[0] in right
                return partial(_matmul, *flips)
    return lambda *operands: op.evaluate(*map(np.asarray, operands))[0]


def _matmul(flip_left: bool, flip_right: bool, flip_out: bool, left: Any, right: Any) -> Any:
    product = (left.T if flip_left else left) @ (right.T if flip_right else right)
    return product.T if flip_out else product

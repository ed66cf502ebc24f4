"""Arrays of any length, one after another in a vector. See Note [Lengths]."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..base.types import GROWING, Array, DType, Length, Shape, Type
from .builder import Builder
from .program import Block, Const, Op, Value, require
from .window import Coordinate, Window, along


class Pack(Op):
    """The entries of all the operands, end to end. Its code does not grow with their number."""

    def infer(self, operands: Sequence[Type], regions: Sequence[Block]) -> tuple[Type, ...]:
        dtype = operands[0].dtype
        require(all(x.dtype == dtype and x.is_static and not x.is_growing for x in operands), self, *operands)
        return (Type(dtype, (sum(x.size for x in operands),)),)

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        return (np.concatenate(operands, axis=None),)


def as_writes(b: Builder, op: Pack, *operands: Value) -> Value:
    """The same in ops that have derivatives and batching rules."""
    (type,), start = op.infer([x.type for x in operands], ()), 0
    result: Value = Const(type, 0)
    for x in (x for x in operands if x.type.size):
        window = Window.of((x.type.size,), [along(0, start)])
        result, start = b.write(result, window, b.reshape(x, window.shape)), start + x.type.size
    return result


def empty_store(dtype: DType) -> Const:
    return Const(Type(dtype, (GROWING,)), 0)


def packed(b: Builder, store: Value, x: Value, start: Value) -> Value:
    """The store, with the entries of x from `start` on."""
    window = packing_window(b, x.type.shape)
    return b.write(store, window, b.reshape(x, window.shape), start)


def unpacked(b: Builder, store: Value, shape: Shape, start: Value) -> Value:
    """What `packed` put there, if its shape had lengths on the same axes."""
    return b.reshape(b.read(store, packing_window(b, shape), start), shape)


def packing_window(b: Builder, shape: Shape) -> Window:
    """Steps are constants, so a lone length goes outermost, and an array with several is flattened."""
    if sum(type(n) is Length for n in shape) > 1:
        shape = (b.size_of(shape),)
    order = sorted(range(len(shape)), key=lambda axis: type(shape[axis]) is not Length)
    steps = [(axis, math.prod(shape[inner] for inner in order[k + 1 :])) for k, axis in enumerate(order)]
    return Window.of(shape, [Coordinate(0, tuple(steps), indexed=True)])

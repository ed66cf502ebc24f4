"""Arrays of any length, one after another in a growing vector. See Note [Lengths]."""

from __future__ import annotations

import math

from ..base.types import GROWING, DType, Length, Shape, Type
from .builder import Builder
from .program import Const, Value
from .window import Coordinate, Window


def empty_store(dtype: DType) -> Const:
    return Const(Type(dtype, (GROWING,)), 0)


def packed(b: Builder, store: Value, x: Value, start: Value) -> Value:
    """The store, with the entries of x from `start` on."""
    window = _window(b, x.type.shape)
    return b.write(store, window, b.reshape(x, window.shape), start)


def unpacked(b: Builder, store: Value, shape: Shape, start: Value) -> Value:
    """What `packed` put there, if its shape had lengths on the same axes."""
    return b.reshape(b.read(store, _window(b, shape), start), shape)


def _window(b: Builder, shape: Shape) -> Window:
    """Steps are constants, so a lone length goes outermost, and an array with several is flattened."""
    if sum(type(n) is Length for n in shape) > 1:
        shape = (b.size_of(shape),)
    order = sorted(range(len(shape)), key=lambda axis: type(shape[axis]) is not Length)
    steps = [(axis, math.prod(shape[inner] for inner in order[k + 1 :])) for k, axis in enumerate(order)]
    return Window.of(shape, [Coordinate(0, tuple(steps), indexed=True)])

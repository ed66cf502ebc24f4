"""The ops that lead from complex values to real ones, and back.

Note [Pairs]
While tracing, complex dtypes are like any other. When a function has been traced, `split` rewrites it in real
arithmetic, with one array for the real parts and one for the imaginary. So no later pass knows of complex
numbers, and their derivatives are those of pairs of reals.

Where a complex value has to stay one value, as a parameter, a result or an operand of LAPACK, it becomes an
array of *pairs*: a real one with a last axis of 2, which lies in memory just as the complex array does.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...base.types import Array, Type, as_complex, as_pairs, complex_dtype, real_dtype
from ..builder import Builder
from ..program import Block, Op, Value, require


@dataclass(frozen=True)
class Part(Op):
    """The real or the imaginary parts."""

    imaginary: bool

    def infer(self, operands: Sequence[Type], regions: Sequence[Block]) -> tuple[Type, ...]:
        (z,) = operands
        require(z.is_complex, self, z)
        return (Type(real_dtype(z.dtype), z.shape),)

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        return (np.array(operands[0].imag if self.imaginary else operands[0].real),)


class FromParts(Op):
    """(real, imaginary) -> the complex numbers."""

    def infer(self, operands: Sequence[Type], regions: Sequence[Block]) -> tuple[Type, ...]:
        real, imaginary = operands
        require(real == imaginary and real.is_float, self, *operands)
        return (Type(complex_dtype(real.dtype), real.shape),)

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        return (as_complex(np.stack(operands, -1)),)


class Pairs(Op):
    def infer(self, operands: Sequence[Type], regions: Sequence[Block]) -> tuple[Type, ...]:
        return (operands[0].paired,)

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        return (np.array(as_pairs(operands[0])),)


class FromPairs(Op):
    def infer(self, operands: Sequence[Type], regions: Sequence[Block]) -> tuple[Type, ...]:
        (pairs,) = operands
        require(pairs.is_float and pairs.shape[-1:] == (2,), self, pairs)
        return (Type(complex_dtype(pairs.dtype), pairs.shape[:-1]),)

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        return (np.array(as_complex(operands[0])),)


def paired(b: Builder, x: Value) -> Value:
    """A complex value as pairs, and any other as it is."""
    return b.one(Pairs(), x) if x.type.is_complex else x


def unpaired(b: Builder, x: Value, like: Type) -> Value:
    """The opposite, for a value that had this dtype."""
    return b.one(FromPairs(), x) if like.is_complex else x

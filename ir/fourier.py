"""The discrete Fourier transform."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base.types import Array, Type, as_complex, as_pairs
from .ops import CoreOp
from .program import require


@dataclass(frozen=True)
class Fourier(CoreOp):
    """Of each row or each column of a matrix of pairs, with no factor in front. See Note [Pairs].

    With a `real_size`, the signal is real and has so many entries, and the spectrum is only its first half.
    """

    inverse: bool
    axis: int  # 0 or 1
    real_size: int | None = None

    @property
    def takes_reals(self) -> bool:
        return bool(self.real_size) and not self.inverse

    def core_ranks(self) -> tuple[int, ...]:
        return (3 - self.takes_reals,)

    def infer_core(self, *operands: Type) -> tuple[Type, ...]:
        (x,), n = operands, self.real_size
        require(x.is_float and x.shape[2:] in ((), (2,)), self, x)
        if not n:
            return (x,)
        given, made = (n // 2 + 1, n) if self.inverse else (n, n // 2 + 1)
        require(x.shape[self.axis] == given, self, x)
        shape = (x.shape[0], made) if self.axis else (made, x.shape[1])
        return (Type(x.dtype, shape if self.inverse else (*shape, 2)),)

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        x = operands[0] if self.takes_reals else as_complex(operands[0])
        transform = getattr(np.fft, f"{'i' * self.inverse}{'r' * bool(self.real_size)}fft")
        return (
            as_pairs(transform(x, self.real_size, self.axis - 2, "forward" if self.inverse else "backward")),
        )

    def __str__(self) -> str:
        return f"{'i' * self.inverse}{'r' * bool(self.real_size)}fft[{self.axis}]"

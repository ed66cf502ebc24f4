"""Sorting. Values in order are a Read through the positions, so derivatives need no rule of their own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..base.types import INT64, Array, Type
from .ops import CoreOp


class ArgSort(CoreOp):
    """The positions that sort the last axis. Equal entries keep their order, and NaNs come last."""

    def core_ranks(self) -> tuple[int, ...]:
        return (1,)

    def infer_core(self, *operands: Type) -> tuple[Type, ...]:
        (x,) = operands
        return (Type(INT64, x.shape),)

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        (x,) = operands
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])  # NumPy sorts arrays of up to 32 axes only
        return (np.argsort(rows, axis=-1, kind="stable").astype(INT64, copy=False).reshape(x.shape),)

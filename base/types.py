"""The type of an IR value: a dtype and a static shape."""

from __future__ import annotations

import math
from itertools import zip_longest
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
DType: TypeAlias = "np.dtype[Any]"
Shape: TypeAlias = tuple[int, ...]

BOOL: DType = np.dtype(np.bool_)
INT64: DType = np.dtype(np.int64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
DTYPES = frozenset(map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"]))

MAX_RANK = 64  # as in NumPy

# Note [Growing arrays]
# A leading extent of GROWING stands for endlessly many rows, zero until written. It holds what a loop of
# unknown length saves. It starts as a zero constant, passes through regions, and is touched only by Read
# and Write, one row at a time at a scalar index. It is never a parameter or result of a whole function.
GROWING = -1


class Type(NamedTuple):
    dtype: DType
    shape: Shape = ()

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_growing(self) -> bool:
        return self.shape[:1] == (GROWING,)

    def __str__(self) -> str:
        name = "bool" if self.dtype.kind == "b" else f"{self.dtype.kind}{8 * self.dtype.itemsize}"
        extents = ", ".join("?" if extent == GROWING else str(extent) for extent in self.shape)
        return f"{name}[{extents}]" if self.shape else name


def broadcast_shapes(*shapes: Shape) -> Shape:
    """`np.broadcast_shapes`, which stops at 32 axes."""
    common = []
    for extents in zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        stretched = set(extents) - {1}
        if len(stretched) > 1:
            raise ValueError(f"shape mismatch: {' '.join(map(str, shapes))} cannot be broadcast together")
        common.append(max(stretched, default=1))
    return tuple(common[::-1])


INDEX = Type(INT64)
FLAG = Type(BOOL)

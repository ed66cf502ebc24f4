"""The type of an IR value: a dtype and a shape."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
DType: TypeAlias = "np.dtype[Any]"
Extent: TypeAlias = Any  # an int or a Length
Shape: TypeAlias = tuple[Extent, ...]

BOOL: DType = np.dtype(np.bool_)
INT64: DType = np.dtype(np.int64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
COMPLEX128: DType = np.dtype(np.complex128)
DTYPES = frozenset([np.dtype(kind + size) for kind in "iu" for size in "1248"] + [*map(np.dtype, "?fdFD")])

MAX_RANK = 64  # as in NumPy

# Note [Lengths]
# An extent that is known only at run time is a Length, which names an integer variable. Types are equal if
# they name the same ones, so a pass that copies shapes keeps lengths without knowing of them. A statement
# reads the lengths in its types. Those in the types of a function's parameters come from its arguments.
#
# A region's parameters and results can name only lengths from outside it. Any other array leaves as its
# lengths and its entries, in a *growing* array: one whose leading extent is GROWING, which stands for
# endlessly many rows, zero until written. Lists and the values that a loop saves are kept in those too. A
# growing array starts as a zero constant, is touched only by Read and Write with a scalar index for the
# row, and is never a parameter or result of a whole function.
GROWING = -1
LONGEST = 2**48  # no machine holds more entries, and sums and small multiples of lengths cannot overflow


@dataclass(frozen=True, slots=True)
class Length:
    """See Note [Lengths]. It has no arithmetic, so code that takes it for a number fails at once."""

    value: Any  # a variable, or the int that a pass found it to be
    most: int = field(default=LONGEST, compare=False)

    def __repr__(self) -> str:
        return "?"


def most(extent: Extent) -> int:
    """The extent, or a bound on it."""
    return extent.most if type(extent) is Length else extent


def is_static(extents: Iterable[Extent]) -> bool:
    return Length not in map(type, extents)


class Type(NamedTuple):
    dtype: DType
    shape: Shape = ()

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of entries, or a bound on it."""
        return math.prod(map(most, self.shape))

    @property
    def is_static(self) -> bool:
        return Length not in map(type, self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @property
    def is_inexact(self) -> bool:
        """Whether it can have a derivative."""
        return self.dtype.kind in "fc"

    @property
    def paired(self) -> Type:
        """See Note [Pairs]."""
        return Type(real_dtype(self.dtype), (*self.shape, 2)) if self.is_complex else self

    @property
    def is_growing(self) -> bool:
        return self.shape[:1] == (GROWING,)

    def __str__(self) -> str:
        name = "bool" if self.dtype.kind == "b" else f"{self.dtype.kind}{8 * self.dtype.itemsize}"
        extents = ", ".join("..." if extent == GROWING else str(extent) for extent in self.shape)
        return f"{name}[{extents}]" if self.shape else name


def real_dtype(dtype: DType) -> DType:
    return np.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype


def complex_dtype(dtype: DType) -> DType:
    return np.dtype(dtype.char.upper()) if dtype.kind == "f" else dtype


def native_dtype(dtype: DType) -> DType:
    """The same object if it can be: a copy is slow to hash and to compare."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def native_order(array: Array) -> Array:
    return array if array.dtype.isnative else array.astype(native_dtype(array.dtype))


def as_pairs(x: Any) -> Any:
    """Complex numbers as pairs, and any others as they are. See Note [Pairs]."""
    if not np.iscomplexobj(x):
        return x
    array = np.asarray(x, np.result_type(x).newbyteorder("="))
    return array[..., None].view(real_dtype(array.dtype))


def as_complex(pairs: Any) -> Array:
    return np.ascontiguousarray(pairs).view(complex_dtype(pairs.dtype))[..., 0]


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

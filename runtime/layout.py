"""What the native entry assumes about the memory of CPython's and NumPy's objects, and the proof of it."""

from __future__ import annotations

import ctypes
import importlib
import sys
from collections.abc import Iterator
from functools import cache

import numpy as np

from ..base.types import DTYPES
from .cpython import python_function

# Byte offsets in objects.
TYPE = 8
SIZE = 16  # of a tuple or a list
PAYLOAD = 16  # the number in a float or a NumPy scalar
LIST_ITEMS = 24  # a pointer to the items
TUPLE_ITEMS = tuple.__basicsize__  # the items themselves
TUPLE_HASH = 24 if sys.version_info >= (3, 14) else None  # -1 until it is computed
VECTORCALL_OFFSET = 56  # in a type
DATA, RANK, SHAPE, STRIDES, DTYPE, FLAGS = 16, 24, 32, 40, 56, 64  # in an ndarray; RANK and FLAGS are ints
TYPE_NUMBER = 28  # an int in a dtype

# Bits of FLAGS.
C_CONTIGUOUS, F_CONTIGUOUS, ALIGNED, WRITEABLE = 0x1, 0x2, 0x100, 0x400

# Places in NumPy's table of C functions, which are fixed for one ABI version.
_NUMPY_ABI = 0x02000000
_NUMPY_API = {
    "PyArray_GetNDArrayCVersion": 0,
    "PyArray_Type": 2,
    "PyArray_CopyInto": 50,
    "PyArray_NewFromDescr": 94,
    "PyArray_FromArray": 109,
}


@cache
def numpy_api() -> dict[str, int]:
    capsule = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    table = python_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        capsule, None
    )
    return {name: word_at(table + 8 * place) for name, place in _NUMPY_API.items()}


def word_at(address: int) -> int:
    return ctypes.c_int64.from_address(address).value


def _int_at(address: int) -> int:
    return ctypes.c_int32.from_address(address).value


def is_plain_cpython() -> bool:
    """Whether `id` is an address, objects have the usual header, and a GIL guards them."""
    return (
        sys.implementation.name == "cpython"
        and sys.byteorder == "little"
        and ctypes.sizeof(ctypes.c_void_p) == 8
        and object.__basicsize__ == 16  # free-threaded builds have a longer one
    )


@cache
def holds() -> bool:
    """Whether every assumption is true in this process."""
    try:
        return is_plain_cpython() and all(_python_facts()) and all(_numpy_facts())
    except (AttributeError, ImportError, ValueError):  # NumPy keeps its table elsewhere
        return False


def _python_facts() -> Iterator[bool]:
    """Each fact makes it safe to look at the next, so no pointer is followed on trust."""
    items, number = [None, ..., 0.1], 0.1
    frozen = tuple(items)
    yield word_at(id(items) + TYPE) == id(list)
    yield word_at(id(items) + SIZE) == word_at(id(frozen) + SIZE) == 3
    yield [word_at(id(frozen) + TUPLE_ITEMS + 8 * k) for k in range(3)] == list(map(id, items))
    yield (TUPLE_HASH or SIZE) + 8 == TUPLE_ITEMS
    yield TUPLE_HASH is None or word_at(id(frozen) + TUPLE_HASH) == -1
    yield list.__basicsize__ == LIST_ITEMS + 16 and 3 <= word_at(id(items) + LIST_ITEMS + 8) <= 8  # capacity
    yield word_at(word_at(id(items) + LIST_ITEMS) + 8) == id(...)
    yield ctypes.c_double.from_address(id(number) + PAYLOAD).value == number
    yield ctypes.string_at(id(pair := complex(number, 1)) + PAYLOAD, 16) == np.array(pair).tobytes()


def _numpy_facts() -> Iterator[bool]:
    api = numpy_api()
    yield all(api.values()) and api["PyArray_Type"] == id(np.ndarray)
    yield ctypes.PYFUNCTYPE(ctypes.c_uint)(api["PyArray_GetNDArrayCVersion"])() == _NUMPY_ABI
    array = np.zeros((2, 3, 5))
    at = id(array)
    yield word_at(at + DATA) == array.ctypes.data and _int_at(at + RANK) == 3
    yield word_at(at + DTYPE) == id(array.dtype)
    yield _int_at(at + FLAGS) & 0x503 == C_CONTIGUOUS | ALIGNED | WRITEABLE == array.flags.num & 0x503
    yield word_at(at + STRIDES) == word_at(at + SHAPE) + 3 * 8  # they share one block
    yield tuple(word_at(word_at(at + SHAPE) + 8 * k) for k in range(6)) == array.shape + array.strides
    for dtype in DTYPES:
        scalar = dtype.type(93)
        yield _int_at(id(dtype) + TYPE_NUMBER) == dtype.num
        yield ctypes.string_at(id(scalar) + PAYLOAD, dtype.itemsize) == scalar.tobytes()

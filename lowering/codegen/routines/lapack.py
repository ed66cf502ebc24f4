"""Calls the LAPACK that NumPy ships, through the inner loops of its linear algebra ufuncs.

The loops are plain C functions that run without the GIL, and they give NumPy's own results and failures. They
are private to NumPy, so each is checked against its ufunc before native code may call it.

Note [No workspace]
A loop that cannot allocate its workspace takes the GIL to set an error, which is lost on a worker, and
returns without writing its results. So a kernel that hands such a loop to workers releases the GIL, however
short it is; and the caller first marks a result, and looks for the mark after.
"""

from __future__ import annotations

import ctypes
import importlib
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ....base.types import Array, Shape, Type
from ...llvm import NULL, Function, Val, i64

_INVALID = 8  # NPY_FPE_INVALID, the floating-point flag by which a loop reports failure
_TAKE_FLAGS = 28  # the place of PyUFunc_getfperr, which also clears them, in NumPy's public ufunc API
_MARK = 0x7FF4_6772_6164_6675  # a signalling NaN, which arithmetic never gives


def mark(fn: Function, result: Val) -> None:
    """See Note [No workspace]."""
    fn.store(i64(_MARK), result, 8)


def is_marked(fn: Function, result: Val) -> Val:
    return fn.op("icmp eq", fn.load("i64", result, 8), _MARK)


def call(fn: Function, name: str, pointers: Sequence[Val], types: Sequence[Type]) -> Val:
    """Apply a ufunc once to C-contiguous operands and then results. Gives whether it failed."""
    name, codes = _spelling(name, types[0].shape), "".join(x.dtype.char for x in types)
    loop = f"numpy_{name}_{types[0].dtype}"
    fn.module.imports[loop] = _checked_loop(name, codes)
    arguments = fn.array("ptr", pointers)
    extents, steps = (fn.module.table([i64(x) for x in numbers]) for numbers in _layout(name, types))
    take_flags(fn)
    fn.call("void", loop, arguments, extents, steps, NULL)
    return fn.op("icmp ne", fn.op("and", take_flags(fn), _INVALID), 0)


def take_flags(fn: Function) -> Val:
    """The floating-point flags, which are then cleared."""
    fn.module.imports["numpy_take_float_flags"] = _take_flags()
    return fn.call("i32", "numpy_take_float_flags")


def imported(fn: Function, name: str, loop: tuple[int, int]) -> Val:
    """Link a loop under this name. Gives its last argument."""
    fn.module.imports[name] = loop[0]
    if not loop[1]:
        return NULL
    fn.module.imports[f"{name}_data"] = loop[1]
    fn.module.globals[f"{name}_data"] = f"@{name}_data = external global i8"
    return Val("ptr", f"@{name}_data")


def _ufunc(name: str) -> Any:
    return getattr(importlib.import_module("numpy.linalg._umath_linalg"), name, None)


def _spelling(name: str, shape: Shape) -> str:
    """NumPy 2.0 has separate ufuncs for wide and for tall matrices."""
    if _ufunc(name):
        return name
    side = "_m" if shape[0] < shape[1] + (name == "qr_r_raw") else "_n"
    return name.replace("svd", "svd" + side) if name.startswith("svd") else name + side


def _layout(name: str, types: Sequence[Type]) -> tuple[list[int], list[int]]:
    """The `dimensions` and `steps` of a loop that makes one trip."""
    labels = re.findall(r"\w+", _ufunc(name).signature)
    extents = dict(zip(labels, (extent for x in types for extent in x.shape), strict=True))
    strides = [x.dtype.itemsize * step for x in types for step in (max((1, *x.shape[1:])), 1)[2 - x.rank :]]
    return [1, *extents.values()], [0] * len(types) + strides


class _UfuncFields(ctypes.Structure):
    """The start of PyUFuncObject."""

    _fields_ = (
        ("head", ctypes.c_char * object.__basicsize__),
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
        ("ntypes", ctypes.c_int),
    )


def loop_of(ufunc: Any, types: str) -> tuple[int, int] | None:
    """The addresses of the loop for types such as "dd->d" and of its data, if the ufunc is as expected."""
    if not isinstance(ufunc, np.ufunc) or types not in ufunc.types:
        return None
    fields = _UfuncFields.from_address(id(ufunc))
    is_known = (fields.nin, fields.nout, fields.ntypes) == (ufunc.nin, ufunc.nout, ufunc.ntypes)
    k = ufunc.types.index(types)
    return (fields.functions[k], (fields.data and fields.data[k]) or 0) if is_known else None


def run_loop(loop: tuple[int, int], arrays: Sequence[Array], extents: list[int], steps: list[int]) -> None:
    words = [x.ctypes.data for x in arrays], extents, steps
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(loop[0])
    function(*((ctypes.c_int64 * len(numbers))(*numbers) for numbers in words), loop[1])


@cache
def _checked_loop(name: str, codes: str) -> int:
    ufunc = _ufunc(name)
    _expect(isinstance(ufunc, np.ufunc), name)
    types = f"{codes[: ufunc.nin]}->{codes[ufunc.nin :]}"
    address, _ = loop_of(ufunc, types) or (0, 0)
    _expect(bool(address), name)

    sample = np.array([[2.0, 0.5], [0.25, 3.0]], codes[0])
    operands = [sample, sample[0] / 2 if name.startswith("qr") else sample.T][: ufunc.nin]
    results = ufunc(*(x.copy() for x in operands), signature=types)
    expected = results if ufunc.nout > 1 else [results]
    arrays = [x.copy() for x in operands] + [np.zeros(np.shape(x), x.dtype) for x in expected]
    run_loop((address, 0), arrays, *_layout(name, [Type(x.dtype, x.shape) for x in arrays]))
    _expect(all(map(np.allclose, arrays[ufunc.nin :], expected)), name)
    return address


@cache
def _take_flags() -> int:
    capsule = importlib.import_module("numpy._core._multiarray_umath")._UFUNC_API
    unwrap = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    address: int = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)[_TAKE_FLAGS]
    return address


def _expect(condition: bool, name: str) -> None:
    if not condition:
        raise RuntimeError(
            f"native code cannot call `{name}` in NumPy {np.__version__}, whose LAPACK interface is not the"
            " one gradfuse knows; upgrade gradfuse, or run this function without Jit"
        )

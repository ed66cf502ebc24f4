"""Calls NumPy's own FFT through the inner loops of its ufuncs, as lapack.py calls its LAPACK."""

from __future__ import annotations

import importlib
import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from ....base.types import DType, Type, complex_dtype
from ....ir.fourier import Fourier
from ...llvm import Function, Val, constant, i64
from ...routine import Routine
from . import lapack


def fourier(op: Fourier, operand: Type) -> Routine | None:
    """None if this NumPy's loops fail their test."""
    if not (loop := _checked_loop(op.inverse, op.real_size and 4 + op.real_size % 2, operand.dtype)):
        return None
    (result,), name = op.infer_core(operand), f"numpy_{_name(op)}_{operand.dtype}"

    def emit(fn: Function, pointers: Sequence[Val], scratch: Val) -> Val | None:
        if not result.size:
            return None
        data = lapack.imported(fn, name, loop)  # it holds the direction
        factor = fn.module.table([constant("double" if operand.dtype.itemsize == 8 else "float", 1.0)])
        extents, steps = (fn.module.table([*map(i64, numbers)]) for numbers in _layout(op, operand))
        is_marked = result.size * result.dtype.itemsize >= 8  # see Note [No workspace]
        if is_marked:
            lapack.mark(fn, pointers[1])
        fn.call(
            "void",
            name,
            fn.array("ptr", [pointers[0], factor, pointers[1]]),
            extents,
            steps,
            data,
        )
        return lapack.is_marked(fn, pointers[1]) if is_marked else None

    return Routine(emit, 0, int(4 * operand.size * math.log2(operand.shape[op.axis] + 1)) + 1000)


def _name(op: Fourier) -> str:
    if not op.real_size:
        return "ifft" if op.inverse else "fft"
    return "irfft" if op.inverse else f"rfft_n_{'odd' if op.real_size % 2 else 'even'}"


def _layout(op: Fourier, operand: Type) -> tuple[list[int], list[int]]:
    """The `dimensions` and `steps` of a loop that makes a trip for each line."""
    types = operand, *op.infer_core(operand)
    given, made = ([x.dtype.itemsize * math.prod(x.shape[k + 1 :]) for k in (0, 1)] for x in types)
    along, across = op.axis, 1 - op.axis
    extents = [operand.shape[across], *(x.shape[along] for x in types)]
    return extents, [given[across], 0, made[across], given[along], made[along]]


@cache
def _checked_loop(inverse: bool, real_size: int | None, dtype: DType) -> tuple[int, int] | None:
    op = Fourier(inverse, 0, real_size)
    shape = (real_size // 2 + 1 if real_size and inverse else real_size or 4, 3, 2)[: op.core_ranks()[0]]
    kinds = dtype.char, complex_dtype(dtype).char
    types = f"{kinds[not op.takes_reals]}{dtype.char}->{kinds[not (real_size and inverse)]}"
    try:
        ufunc = getattr(importlib.import_module("numpy.fft._pocketfft_umath"), _name(op))
    except (ImportError, AttributeError):
        return None
    loop = lapack.loop_of(ufunc, types)
    if not loop or ufunc.signature not in ("(n),()->(m)", "(m),()->(n)"):
        return None
    sample = np.cos(np.arange(math.prod(shape), dtype=dtype) ** 2).reshape(shape)
    (expected,) = op.evaluate(sample)
    arrays = sample, np.ones((), dtype), np.zeros(expected.shape, dtype)
    lapack.run_loop(loop, arrays, *_layout(op, Type(dtype, shape)))
    return loop if np.allclose(arrays[2], expected, 1e-4, 1e-4) else None

"""The routines behind CoreOps, called directly and compared with each op's NumPy evaluation."""

import ctypes

import numpy as np
import pytest
from test_matmul import fenced, linked

from gradfuse.ir.sorting import ArgSort
from gradfuse.ir.types import DTYPES, Type
from gradfuse.lowering.llvm import Module
from gradfuse.lowering.routines.choose import routine_for
from gradfuse.lowering.target import host


def native(op, *types):
    """A function that runs the op's routine with a fence after every buffer."""
    routine, results, module = routine_for(op, types, host()), op.infer(types, ()), Module(host())
    count = len(types) + len(results) + 1
    module.define("run", "void", ["ptr"] * count, lambda fn, *p: routine.emit(fn, p[:-1], p[-1]), "external")
    (function,) = linked(module, ["run"], ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * count))
    assert routine.scratch_bytes % 64 == 0

    def run(*operands):
        arrays = [
            fenced(x.size * x.dtype.itemsize, True).view(x.dtype).reshape(x.shape) for x in types + results
        ]
        for array, operand in zip(arrays, operands):
            array[...] = operand
        scratch = fenced(routine.scratch_bytes, True)
        scratch[:] = 255
        function(*(x.ctypes.data for x in [*arrays, scratch]))
        for array, operand in zip(arrays, operands):
            np.testing.assert_array_equal(array, operand)
        return arrays[len(types) :]

    return run


@pytest.mark.parametrize("dtype", sorted(DTYPES, key=str), ids=str)
def test_argsort_is_stable_with_nans_last(dtype):
    rng = np.random.default_rng(0)
    for n in (0, 1, 7, 25, 47, 1000):
        run = native(ArgSort(), Type(dtype, (n,)))
        few = np.array(
            [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1] if dtype.kind == "f" else [0, 1, -1]
        )
        any_bits = rng.integers(0, 2 if dtype.kind == "b" else 256, n * dtype.itemsize, np.uint8).view(dtype)
        for x in (any_bits, rng.choice(few.astype(dtype), n), np.sort(any_bits)[::-1]):
            np.testing.assert_array_equal(run(x)[0], np.argsort(x, kind="stable"))

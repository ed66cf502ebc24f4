"""The routines behind CoreOps, called directly and compared with each op's NumPy evaluation."""

import ctypes
from itertools import pairwise

import numpy as np
import pytest

from gradfuse.base.types import DTYPES, FLAG, FLOAT64, INT64, Type
from gradfuse.ir import linalg
from gradfuse.ir.sorting import ArgSort
from gradfuse.lowering.codegen.routines.choose import routine_for
from gradfuse.lowering.llvm import Module, constant
from gradfuse.lowering.target import host
from tests.helpers.routines import fenced, linked


def native(op, *types):
    """A function that runs the op's routine with a fence after every buffer."""
    routine, results, module = routine_for(op, types, host()), op.infer(types, ()), Module(host())
    rooms = (Type(INT64, routine.room),) if routine.room else ()
    count = len(types + results + rooms) + 1

    def body(fn, *pointers):
        return fn.convert("zext", routine.emit(fn, pointers[:-1], pointers[-1]) or constant("i1", 0), "i64")

    module.define("run", "i64", ["ptr"] * count, body, "external")
    (function,) = linked(module, ["run"], ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * count))
    assert routine.scratch_bytes % 64 == 0

    def run(*operands):
        arrays = [
            fenced(x.size * x.dtype.itemsize, True).view(x.dtype).reshape(x.shape)
            for x in types + results + rooms
        ]
        for array, operand in zip(arrays, operands):
            array[...] = operand
        scratch = fenced(routine.scratch_bytes, True)
        scratch[:] = 255
        assert not function(*(x.ctypes.data for x in [*arrays, scratch])), "reported a lack of memory"
        for array, operand in zip(arrays, operands):
            np.testing.assert_array_equal(array, operand)
        return arrays[len(types) : len(types + results)]

    return run


@pytest.mark.parametrize("dtype", sorted((x for x in DTYPES if x.kind != "c"), key=str), ids=str)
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


def assert_routine_agrees(op, cases, rtol=1e-9):
    types = [Type(FLOAT64, x.shape) for x in cases[0]]
    run, has_flag = native(op, *types), op.infer(types, ())[-1] == FLAG
    for operands in cases:
        with np.errstate(all="ignore"):
            results, expected = run(*operands), op.evaluate(*operands)
        if has_flag:
            assert results[-1] == expected[-1], operands
            if expected[-1]:
                continue
        for result, reference in zip(results, expected, strict=True):
            scale = np.abs(reference, where=np.isfinite(reference), out=np.zeros(result.shape)).max(initial=0)
            scale += isinstance(op, linalg.LogDet)  # a logarithm's error is absolute
            np.testing.assert_allclose(result, reference, rtol, rtol * scale)


def awkward_matrices(rng, n):
    """Regular ones, ones that LAPACK finds singular or only nearly so, and extreme ones."""
    plain = [rng.standard_normal((n, n)) for _ in range(10)]
    matrices = [*plain, *(x @ x.T + np.triu(x, 1) for x in plain), np.eye(n)[::-1], np.zeros((n, n))]
    matrices += [rng.integers(-2, 3, (n, n)) * 1.0 for _ in range(40)]
    factors = [rng.integers(-9, 10, (n, max(n - 1, 0))) * 1.0 for _ in range(40)]
    matrices += [x @ x.T for x in factors] + [x @ y.T / 3 for x, y in pairwise(factors)]
    matrices += [1e-310 * plain[0]] + [scale * x for scale in (1e-170, 1e170) for x in (plain[0], np.eye(n))]
    return matrices + [np.where(np.eye(n)[::-1], bad, plain[0]) for bad in (np.nan, np.inf)]


@pytest.mark.parametrize("n", [0, 1, 2, 3, 6, 9])
@pytest.mark.parametrize("op", [linalg.Inverse(), linalg.Det(), linalg.LogDet(), linalg.Cholesky()], ids=str)
def test_square_routines_fail_exactly_when_numpy_does(op, n):
    assert_routine_agrees(op, [(a,) for a in awkward_matrices(np.random.default_rng(n), n)], 1e-7)


@pytest.mark.parametrize(("n", "width"), [(0, 2), (1, 1), (2, 0), (3, 1), (4, 5), (6, 2), (7, 1), (20, 11)])
def test_solve(n, width):
    rng = np.random.default_rng(n)
    regular, b = rng.standard_normal((n, n)) + 5 * np.eye(n), rng.standard_normal((n, width))
    triangles = [
        np.tril(regular),
        np.triu(regular),
        np.tril(regular, 1),
        np.triu(regular, -1),
        np.triu(regular, 1),
    ]
    assert_routine_agrees(linalg.Solve(), [(a, b) for a in triangles + awkward_matrices(rng, n)], 1e-7)


@pytest.mark.parametrize(("n", "width"), [(0, 2), (1, 1), (2, 0), (5, 3), (6, 8), (7, 1), (12, 7), (50, 21)])
@pytest.mark.parametrize(("lower", "unit"), [(True, False), (False, False), (False, True)])
def test_triangular_solve_reads_one_triangle(n, width, lower, unit):
    rng = np.random.default_rng(n)
    read = np.tri(n, k=-unit, dtype=bool) if lower else np.tri(n, k=-unit, dtype=bool).T
    a, b = rng.standard_normal((n, n)) / 4 + np.eye(n), rng.standard_normal((n, width))
    op, operands = linalg.TriangularSolve(lower, unit), (np.where(read, a, np.nan), b)
    np.testing.assert_allclose((a * read + unit * np.eye(n)) @ op.evaluate(*operands)[0], b, atol=1e-8)
    assert_routine_agrees(op, [operands])


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (1, 1), (1, 4), (4, 1), (5, 3), (3, 5), (8, 8)])
def test_decompositions_are_numpys_own(shape):
    a = np.random.default_rng(0).standard_normal(shape)
    cases = [(a,), (np.ones(shape),), *((np.where(np.eye(*shape), bad, a),) for bad in (np.nan, np.inf))]
    ops = [linalg.Svd(False), linalg.Svd(True), linalg.Svd(True, True), linalg.Qr(), linalg.Qr(True)]
    for op in ops + [linalg.Eigh(False), linalg.Eigh(True), linalg.Eigh(True, lower=False)] * (
        shape[0] == shape[1]
    ):
        assert_routine_agrees(op, cases, 1e-13)

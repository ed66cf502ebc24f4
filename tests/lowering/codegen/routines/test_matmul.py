"""The matrix kernels, called directly."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest

from gradfuse.base.types import FLOAT32, FLOAT64
from gradfuse.lowering.codegen.routines.matmul import MatMul
from gradfuse.lowering.llvm import Module
from gradfuse.lowering.target import Target, host
from tests.helpers.routines import fenced, linked, object_code

PARAMS = ["ptr"] * 4 + ["i64"] * 2
SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4, ctypes.c_int64, ctypes.c_int64)
TARGETS = [host()] + [Target(host().triple, "x86-64", "+sse2")] * host().is_x86


def module_of(products, target):
    module = Module(target)
    for number, product in enumerate(products):
        module.define(f"product{number}", "void", PARAMS, product.emit, linkage="external")
    return module


def compiled(products, target):
    return linked(module_of(products, target), [f"product{k}" for k in range(len(products))], SIGNATURE)


def operand(rng, dtype, shape, strides):
    """A matrix, and the least memory that holds it."""
    reach = [max(extent - 1, 0) * stride for extent, stride in zip(shape, strides)]
    memory = fenced((sum(map(abs, reach)) + 1) * dtype.itemsize, rng.integers(2)).view(dtype)
    memory[:] = rng.standard_normal(memory.size)
    corner = memory[-sum(part for part in reach if part < 0) :]
    return np.lib.stride_tricks.as_strided(corner, shape, [s * dtype.itemsize for s in strides]), memory


def random_product(rng):
    def extent():
        return int(rng.choice([rng.integers(0, 20), rng.integers(1, 70), rng.integers(1, 600), 64, 256]))

    def strides(rows, columns, written=False):
        step, slack = int(rng.choice([1, 1, 1, 2])), int(rng.choice([0, 0, 3]))
        pair = (
            (max(columns, 1) * step + slack, step)
            if rng.random() < 0.6
            else (step, max(rows, 1) * step + slack)
        )
        return pair if written else tuple(stride * int(rng.choice([1] * 8 + [0, -1])) for stride in pair)

    m, n, k = extent(), extent(), extent()
    dtype = [FLOAT32, FLOAT64][rng.integers(2)]
    return MatMul(dtype, m, n, k, strides(m, k), strides(k, n), strides(m, n, True), bool(rng.integers(2)))


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.cpu)
def test_products_match_numpy_however_they_are_shared(target):
    rng = np.random.default_rng(0)
    products = [random_product(rng) for _ in range(150)]
    for p, function in zip(products, compiled(products, target)):
        a, _ = operand(rng, p.dtype, (p.m, p.k), p.a_strides)
        b, _ = operand(rng, p.dtype, (p.k, p.n), p.b_strides)
        c, memory = operand(rng, p.dtype, (p.m, p.n), p.c_strides)
        assert p.scratch_bytes(target) % 64 == 0 and p.scratch_bytes(target) < 300_000
        scratch, before, outcomes = fenced(p.scratch_bytes(target), True), memory.copy(), []
        expected = a.astype(float) @ b.astype(float) + p.accumulate * c
        bound = 8 * np.finfo(p.dtype).eps * (np.abs(a) @ np.abs(b) + np.abs(c)) * max(1, p.k / 32)
        for parts in (1, 2, int(rng.integers(3, 300))):
            memory[:] = before
            for part in rng.permutation(parts):
                function(a.ctypes.data, b.ctypes.data, c.ctypes.data, scratch.ctypes.data, part, parts)
            outcomes.append(memory.tobytes())
        assert (np.abs(c - expected) <= bound).all(), p
        assert len(set(outcomes)) == 1, p
        c[...] = 0
        between = memory != 0
        assert (memory[between] == before[between]).all(), p


def test_products_share_their_code():
    first = MatMul(FLOAT32, 128, 256, 784, (784, 1), (256, 1), (256, 1), False)
    others = [replace(first, m=512, k=300), replace(first, n=128, accumulate=True)]
    target = Target("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma")
    alone, together = (module_of(products, target) for products in ([first], [first, *others]))
    assert alone.shared and together.shared == alone.shared
    assert "define internal" not in str(together)


@pytest.mark.parametrize(
    "target",
    [
        Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f,+avx2,+fma"),
        Target("aarch64-unknown-linux-gnu", "generic", "+neon"),
    ],
    ids=lambda target: target.cpu,
)
def test_code_for_other_processors_is_valid(target):
    rng = np.random.default_rng(1)
    module = module_of([random_product(rng) for _ in range(12)], target)
    assert all(object_code(text, target) for text in [str(module), *module.shared.values()])

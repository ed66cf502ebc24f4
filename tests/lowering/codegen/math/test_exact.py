"""The primitives that have one right answer give NumPy's, to the bit, at every width and on every target."""

import itertools

import numpy as np
import pytest

from gradfuse.base.types import DTYPES, FLOAT64
from gradfuse.ir.elementwise import PRIMITIVES, Cast, Elementwise
from gradfuse.lowering.codegen.math.emit import emit_elementwise
from gradfuse.lowering.llvm import Module
from gradfuse.lowering.target import Target, host
from tests.helpers.native_math import BASELINE, EMITTED, EXACT_ON_FLOATS, define_map, run_native
from tests.helpers.routines import object_code

ALL_DTYPES = sorted((x for x in DTYPES if x.kind != "c"), key=str)  # lowering meets no complex value


def edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, 0.1, 0.3, 0.5, 1, 1.5, 2.5, 3, 7, 200.7, 1e5 + 0.5, 1e9, 1e18, np.inf, np.nan]
        sizes += [info.max, info.tiny, info.smallest_subnormal, 1 / info.eps + 1, 0.5 / info.eps + 0.5]
        sizes += list(np.exp(np.random.default_rng(0).normal(0, 8, 40)))
        return np.concatenate([np.array(sizes, dtype), -np.array(sizes, dtype)])
    info = np.iinfo(dtype)
    numbers = [0, 1, 2, 3, 7, 100, info.bits - 1, info.bits, info.bits + 1, info.max - 1, info.max]
    return np.array(numbers + ([-1, -2, -7, info.min + 1, info.min] if info.min else []), dtype)


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
    ordered = expected == expected
    np.testing.assert_array_equal(np.signbit(actual[ordered]), np.signbit(expected[ordered]))


@pytest.mark.parametrize("name", EMITTED)
def test_edge_values_match_numpy(name):
    primitive = PRIMITIVES[name]
    for dtype in map(np.dtype, ["?", "i1", "i4", "i8", "u2", "u8", "f4", "f8"]):
        if dtype.kind not in primitive.kinds or (dtype.kind == "f" and name not in EXACT_ON_FLOATS):
            continue
        operands = [x.ravel() for x in np.meshgrid(*[edge_values(dtype)] * primitive.arity)]
        if name == "power":
            operands[1] = np.maximum(operands[1], 0)
        with np.errstate(all="ignore"):
            expected = primitive.evaluate(*operands)
        for lanes, target in [(1, None), (7, None), (3, BASELINE)]:
            assert_same_bits(run_native(Elementwise(name), *operands, lanes=lanes, target=target), expected)


@pytest.mark.parametrize("source", ALL_DTYPES, ids=str)
def test_casts_match_numpy(source):
    for dtype, lanes in zip(ALL_DTYPES, itertools.cycle([1, 5, 8])):
        x = edge_values(source)
        actual = run_native(Cast(dtype), x, lanes=lanes)
        defined = np.ones(len(x), bool)
        if source.kind == "f" and dtype.kind in "iu":
            defined = np.array([np.iinfo(dtype).min <= v <= np.iinfo(dtype).max for v in x.tolist()])
        with np.errstate(all="ignore"):
            assert_same_bits(actual[defined], x[defined].astype(dtype))


@pytest.mark.parametrize(
    "target",
    [
        Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f,+avx2,+fma,+sse4.1"),
        Target("aarch64-unknown-linux-gnu", "generic", "+neon"),
    ],
    ids=["avx512", "aarch64"],
)
def test_other_targets_compile(target):
    module = Module(target)
    for (name, primitive), dtype in itertools.product(EMITTED.items(), map(np.dtype, ["i8", "f4"])):
        if dtype.kind in primitive.kinds:
            define_map(module, f"{name}.{dtype}", Elementwise(name), dtype, primitive.arity, 7)
    assert object_code(str(module), target).startswith(b"\x7fELF")


@pytest.mark.parametrize("cpu", ["generic", "apple-m1"])
def test_integer_ops_compile_for_arm_at_odd_widths(cpu):
    """LLVM ends the process on what it cannot compile."""
    module = Module(Target("aarch64-unknown-linux-gnu", cpu, "+neon"))
    for (name, primitive), code, lanes in itertools.product(EMITTED.items(), ["u8", "i4", "i1"], [3, 6]):
        if code[0] in primitive.kinds:
            define_map(
                module, f"{name}.{code}.{lanes}", Elementwise(name), np.dtype(code), primitive.arity, lanes
            )
    for source, dtype in itertools.product(ALL_DTYPES, repeat=2):
        define_map(module, f"{source}.{dtype}", Cast(dtype), source, 1, 3)
    assert object_code(str(module), module.target).startswith(b"\x7fELF")


@pytest.mark.parametrize("source", ["f4", "f8"])
def test_casts_out_of_range_give_what_numpy_does_on_this_cpu(source):
    """For one entry at a time, as NumPy's own vector loops may differ from that."""
    x = np.array([np.nan, np.inf, -np.inf, -1, 300, -300, 1e30, -1e30], source)
    for dtype in map(np.dtype, ["i8", "i4", "i2", "i1", "u1"]):
        with np.errstate(invalid="ignore"):
            expected = np.concatenate([x[k : k + 1].astype(dtype) for k in range(len(x))])
        assert_same_bits(run_native(Cast(dtype), x, lanes=3), expected)


def test_results_share_a_call_and_inlining_is_bounded():
    def body(fn, x):
        for _ in range(100):
            sin, cos = (emit_elementwise(fn, Elementwise(name), FLOAT64, [x]) for name in ("sin", "cos"))
            x = fn.op("fadd", sin, cos)
        return x

    module = Module(host())
    module.define("chain", "<16 x double>", ["<16 x double>"], body)
    calls = [line for line in module.globals["chain"].splitlines() if " call " in line]
    assert len(calls) == 100
    assert 0 < sum("alwaysinline" in line for line in calls) <= 24

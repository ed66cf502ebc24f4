"""Native code agrees with the interpreter on random IR, whatever the CPU and the number of threads."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from random_loops import random_function

from gradfuse.ir.builder import Builder
from gradfuse.ir.interpreter import interpret
from gradfuse.ir.types import FLOAT64, Type
from gradfuse.lowering import sections
from gradfuse.lowering.cost import Costs
from gradfuse.lowering.loops import For, walk
from gradfuse.lowering.lower import lower, schedule
from gradfuse.lowering.target import Target, host
from gradfuse.runtime.compiler import object_code
from gradfuse.runtime.executable import Executable

SEEDS = range(240)


def assert_agrees(seed, target=None):
    function, arguments = random_function(seed)
    results = Executable(lower(function, target)).run(arguments)
    for result, expected in zip(results, interpret(function, arguments), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_function(seed):
    assert_agrees(seed)


@pytest.mark.parametrize("seed", range(2000, 2040))
def test_random_function_cut_into_many_sections(seed, monkeypatch):
    monkeypatch.setattr(sections, "_LARGEST", 6)
    assert_agrees(seed)


@pytest.mark.skipif(not host().is_x86, reason="needs an x86-64 CPU")
@pytest.mark.parametrize("seed", range(1000, 1040))
def test_random_function_with_sse2_only(seed):
    assert_agrees(seed, replace(host(), cpu="x86-64", features=""))


@pytest.mark.parametrize(
    "target",
    [
        Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f,+avx2,+fma,+sse4.1"),
        Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"),
        Target("arm64-apple-darwin", "apple-m1", "+neon"),
    ],
    ids=lambda target: target.cpu,
)
def test_code_for_other_cpus_verifies_and_emits(target):
    for seed in range(12):
        assert object_code(lower(random_function(seed)[0], target).llvm, target)


def test_the_random_functions_reach_every_kind_of_step():
    seen = Counter()
    for seed in SEEDS:
        for step, _ in walk(schedule(random_function(seed)[0], Costs(host()))[0]):
            seen[type(step).__name__] += 1
            seen["outer vector loop"] += (
                isinstance(step, For) and step.width > 1 and any(s.bodies for s in step.body)
            )
    kinds = [
        "Store",
        "Fail",
        "Product",
        "Reserve",
        "Refill",
        "Branch",
        "EachLane",
        "Parallel",
        "outer vector loop",
    ]
    assert all(seen[kind] >= 3 for kind in kinds), seen


def test_no_function_grows_with_the_program():
    def longest_function(count):
        def normalised(x):
            for _ in range(count):
                x = b.apply("divide", x, b.broadcast(b.reduce("add", x, [0]), x.type.shape))
            return [x]

        b = Builder()
        text = lower(b.block([Type(FLOAT64, (100,))], normalised)).llvm
        return max(function.count("\n") for function in text.split("\ndefine"))

    assert longest_function(400) < 1.5 * longest_function(50)

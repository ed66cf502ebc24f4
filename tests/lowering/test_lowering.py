"""Native code agrees with the interpreter on random IR, whatever the CPU and the number of threads."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from gradfuse.base.types import FLOAT64, Type
from gradfuse.ir.builder import Builder
from gradfuse.ir.interpreter import interpret
from gradfuse.lowering.entries import Buffer, Literal, Load, axes_for, coordinates
from gradfuse.lowering.loops import For, Parallel, in_loops, store, walk
from gradfuse.lowering.lower import lower, schedule
from gradfuse.lowering.schedule.cost import Costs
from gradfuse.lowering.schedule.threads import parallelise
from gradfuse.lowering.target import Target, host
from gradfuse.runtime.executable import Executable
from tests.generators.random_tuning import random_tuning
from tests.generators.random_views import random_function
from tests.helpers.routines import object_code

SEEDS = range(240)


def assert_agrees(seed, target=None):
    function, arguments = random_function(seed)
    results = Executable(lower(function, target)).run(arguments)
    for result, expected in zip(results, interpret(function, arguments), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_function(seed):
    assert_agrees(seed)


@pytest.mark.parametrize("seed", range(2000, 2100))
def test_random_function_with_other_thresholds(seed):
    with random_tuning(seed):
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


def test_trips_that_each_restage_a_whole_array_are_not_shared_among_threads():
    array, staged = Buffer(FLOAT64, (16, 50_000), slot=0), Buffer(FLOAT64, (16, 50_000))
    row, column = axes_for(array.shape)

    def copy(source, destination):
        axes = axes_for(array.shape)
        return in_loops(axes, store(Load(destination, coordinates(axes)), Load(source, coordinates(axes))))

    def shares_rows(target, before=(), after=()):
        add = in_loops([column], store(Load(target, coordinates([row, column])), Literal(FLOAT64, 1), "add"))
        loop = For(axis=row, independent=True, bodies=((*before, add, *after),))
        return isinstance(parallelise((loop,), Costs(host()))[0], Parallel)

    assert shares_rows(array)
    assert not shares_rows(staged, [copy(array, staged)], [copy(staged, array)])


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

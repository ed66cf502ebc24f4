"""Every pass, the interpreter and native code agree on random IR with run-time lengths."""

import os
import sys

import numpy as np
import pytest

from gradfuse.ir.interpreter import interpret
from gradfuse.ir.verifier import verify
from gradfuse.lowering.lower import lower
from gradfuse.runtime.executable import Executable
from gradfuse.transforms.autodiff.forward import push_forward
from gradfuse.transforms.autodiff.reverse import pull_back
from gradfuse.transforms.batching import batch
from gradfuse.transforms.simplify import finalise, simplify
from tests.generators.random_lengths import arguments, random_function
from tests.generators.random_tuning import random_tuning
from tests.transforms.test_passes_random import WRT, assert_close

SEEDS = range(int(os.environ.get("GRADFUSE_TEST_SEEDS", 30)))


def differentiated(function, args, rng):
    """The reverse function and its arguments, once both modes have matched a central difference."""
    outputs, values = range(len(function.results)), interpret(function, args)
    tangents = [rng.normal(size=np.shape(args[k])) for k in WRT]
    adjoints = [rng.normal(size=y.shape) for y in values]
    up, down = (
        interpret(function, [x + h * d for x, d in zip(args, tangents)] + args[3:]) for h in (1e-7, -1e-7)
    )
    forward, reverse = (
        verify(simplify(verify(mode(function, WRT, outputs)))) for mode in (push_forward, pull_back)
    )
    pushed, pulled = interpret(forward, args + tangents)[len(values) :], interpret(reverse, args + adjoints)
    scale = max(1, *(np.abs(x).max(initial=0) for x in pushed))
    assert_close([x / scale for x in pushed], [(a - b) / 2e-7 / scale for a, b in zip(up, down)], 1e-4)
    along = sum(map(np.vdot, pulled[len(values) :], tangents))
    assert along == pytest.approx(sum(map(np.vdot, pushed, adjoints)), rel=1e-8, abs=1e-8 * scale)
    return reverse, args + adjoints


@pytest.mark.parametrize("seed", SEEDS)
def test_derivatives_to_second_order(seed):
    function, args, rng = verify(random_function(seed, 7)), arguments(seed), np.random.default_rng(seed + 1)
    for _ in range(2):
        function, args = differentiated(function, args, rng)


@pytest.mark.parametrize("seed", SEEDS)
def test_batching_matches_a_loop(seed):
    rng, function = np.random.default_rng(seed), random_function(seed)
    function = simplify(function) if seed % 2 else function
    rows = [arguments(seed + k, rows=seed % 7) for k in range(3)]
    mapped = [bool(rng.random() < 0.5) for _ in function.params]
    rows = [[x if flag else first for x, first, flag in zip(row, rows[0], mapped)] for row in rows]
    args = [np.stack(column) if flag else column[0] for column, flag in zip(zip(*rows), mapped)]
    expected = [np.stack(column) for column in zip(*(interpret(function, row) for row in rows))]
    batched = verify(finalise(verify(batch(function, mapped, 3))))
    assert_close(interpret(batched, args), expected, 1e-8)
    assert_close(Executable(lower(batched)).run(args), expected, 1e-8)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.sweep
def test_native_code_matches_the_interpreter(seed):
    function, extra = random_function(seed, ragged=True), []
    if seed % 2:
        function, extra = pull_back(simplify(function), WRT, [0]), [1.0]
    final = verify(finalise(function))
    with random_tuning(seed // 2):
        native = Executable(lower(final))
        for k in range(4):
            args = arguments(seed + k) + extra
            assert_close(native.run(args), interpret(function, args), 1e-7)
        if sys.platform == "linux":
            from tools.fuzzing.arrays.guards import run_guarded

            assert_close(run_guarded(final, args), interpret(function, args), 1e-7)

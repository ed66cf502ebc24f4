"""Where running totals and partial sums are kept."""

import numpy as np

import gradfuse as gf
from gradfuse.lowering.loops import Fold, Parallel
from gradfuse.lowering.schedule import threads
from tests.helpers.agreement import assert_same
from tests.helpers.loop_counts import Loops

rng = np.random.default_rng(0)


def test_a_running_total_that_is_the_result_stays_out_of_memory():
    def total(x):
        so_far = 0.0
        for entry in x:
            so_far += entry
        return so_far

    x = rng.random(1000)
    assert gf.Jit(total)(x) == total(x)
    text = gf.Jit(total).llvm(x)
    assert (text.count("load double"), text.count("store double")) == (1, 1)


def test_large_partial_sums_are_folded_on_threads(monkeypatch):
    monkeypatch.setattr(threads, "_WORTH_FOLDING", 100_000)

    def totals(x, picks):
        return np.bincount(picks, np.exp(np.sin(x)), 20_003)

    args = rng.random(2_000_000), rng.integers(20_003, size=2_000_000)
    assert_same(gf.Jit(totals)(*args), totals(*args))
    assert any(isinstance(step.bodies[0][0], Fold) for step in Loops(totals, *args).steps(Parallel))


def test_zeros_that_no_trip_adds_to_keep_their_signs():
    def totals(x, picks):
        out = -np.zeros(3000) * x[0]
        np.add.at(out, picks, np.exp(np.sin(x)))
        return 1 / out

    args = rng.random(500_000), rng.integers(100, size=500_000)
    assert Loops(totals, *args).threaded
    assert np.all(gf.Jit(totals)(*args)[100:] == -np.inf)

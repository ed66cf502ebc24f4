"""Each pass against the interpreter, finite differences or a Python loop, on random IR."""

import os

import numpy as np
import pytest
from random_ir import arguments, random_function

from gradfuse.ir.interpreter import interpret
from gradfuse.ir.verifier import verify
from gradfuse.transforms.batching import batch
from gradfuse.transforms.forward import push_forward
from gradfuse.transforms.reverse import pull_back
from gradfuse.transforms.simplify import simplify

SEEDS = range(int(os.environ.get("GRADFUSE_TEST_SEEDS", 60)))
WRT = [0, 1, 2]


def assert_close(actual, expected, tolerance=1e-9):
    for a, e in zip(actual, expected, strict=True):
        assert np.isfinite(e).all()
        np.testing.assert_allclose(a, e, rtol=tolerance, atol=tolerance, strict=True)


def check_derivatives(function, args, rng):
    """Both modes, plain and simplified, against a central difference. Returns the reverse function."""
    outputs = range(len(function.results))
    tangents = [rng.normal(size=np.shape(args[k])) for k in WRT]
    adjoints = [rng.normal(size=type.shape) for type in function.result_types]

    def shifted(h):
        return interpret(function, [x + h * d for x, d in zip(args, tangents)] + args[len(WRT) :])

    values = interpret(function, args)
    forward, reverse = (verify(mode(function, WRT, outputs)) for mode in (push_forward, pull_back))
    pushed, pulled = interpret(forward, args + tangents), interpret(reverse, args + adjoints)
    assert_close(pushed[: len(values)] + pulled[: len(values)], values * 2)
    slopes = [(up - down) / 2e-7 for up, down in zip(shifted(1e-7), shifted(-1e-7))]
    assert_close(pushed[len(values) :], slopes, 2e-5)
    assert sum(map(np.vdot, pulled[len(values) :], tangents)) == pytest.approx(
        sum(map(np.vdot, pushed[len(values) :], adjoints)), rel=1e-8, abs=1e-8
    )
    reverse = verify(simplify(reverse))
    assert_close(interpret(verify(simplify(forward)), args + tangents), pushed)
    assert_close(interpret(reverse, args + adjoints), pulled)
    return reverse, args + adjoints


@pytest.mark.parametrize("seed", SEEDS)
def test_simplify_keeps_values(seed):
    function = verify(random_function(seed, steps=25))
    simple = verify(simplify(function))
    for k in range(2):
        assert_close(interpret(simple, arguments(seed + k)), interpret(function, arguments(seed + k)), 1e-12)


@pytest.mark.parametrize("seed", SEEDS)
def test_derivatives_match_differences(seed):
    function, args, rng = random_function(seed), arguments(seed), np.random.default_rng(seed + 1)
    function = simplify(function) if seed % 2 else function
    for _ in range(3 if seed % 10 == 0 else 2):
        function, args = check_derivatives(function, args, rng)


@pytest.mark.parametrize("seed", SEEDS)
def test_discarded_nans_stay_out_of_derivatives(seed):
    function = simplify(random_function(seed, steps=15, nans=True))
    check_derivatives(function, arguments(seed), np.random.default_rng(seed + 1))


@pytest.mark.parametrize("seed", SEEDS)
def test_batching_matches_a_loop(seed):
    rng, function = np.random.default_rng(seed), random_function(seed)
    rows = [arguments(seed + k) for k in range(3)]
    if seed % 2:
        function = simplify(pull_back(simplify(function), WRT, [0]))
        rows = [[*row, rng.normal()] for row in rows]
    mapped = [bool(rng.random() < 0.5) for _ in function.params]
    rows = [[x if flag else first for x, first, flag in zip(row, rows[0], mapped)] for row in rows]
    args = [np.stack(column) if flag else column[0] for column, flag in zip(zip(*rows), mapped)]
    expected = [np.stack(column) for column in zip(*(interpret(function, row) for row in rows))]
    batched = verify(batch(function, mapped, 3))
    assert_close(interpret(batched, args), expected)
    assert_close(interpret(verify(simplify(batched)), args), expected)
    if seed % 3 == 0:
        check_derivatives(batched, args, rng)

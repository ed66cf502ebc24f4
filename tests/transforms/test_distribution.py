"""Loops that hand little from trip to trip run as vectors, and round as they are written."""

import math

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.lowering.entries import Apply
from gradfuse.lowering.loops import walk
from tests.helpers.agreement import assert_agrees, assert_same
from tests.helpers.loop_counts import Loops

rng = np.random.default_rng(0)


def scalar_math(loops):
    """The costly functions that run outside every vector loop, inside some loop."""
    steps = [step for step, path in walk(loops.body) if path and not any(getattr(s, "lane", 0) for s in path)]
    names = {str(part.op) for step in steps for part in step.parts if isinstance(part, Apply)}
    return names & {"exp", "log", "sin", "cos", "sqrt"}


def likelihood(rate, times):
    total = 0.0
    for t in times:
        total += math.log(1 + rate * t) - math.exp(-rate * t)
    return total


def up_to(rate, times, count):
    total = 0.0
    for k in range(count):
        total += math.exp(-rate * times[k]) * math.sin(k)
    return total


def garch(weights, returns):
    variance, total = 1.0, 0.0
    for r in returns:
        variance = weights[0] + weights[1] * r * r + weights[2] * variance
        total += math.log(variance) + r * r / variance
    return total


def highest(rate, times):
    best, where = -1.0, 0
    for k in range(len(times)):
        if (height := math.sin(rate * times[k]) * math.exp(-times[k])) > best:
            best, where = height, k
    return best + where


@pytest.mark.parametrize("size", [5000, 300_001])
@pytest.mark.parametrize(
    ("f", "first"), [(likelihood, 0.3), (garch, np.array([0.1, 0.2, 0.7])), (highest, 2.0)]
)
def test_the_math_of_a_loop_with_a_running_value_is_vectorised(f, first, size):
    args = first, rng.random(size)
    assert_same(gf.Jit(f)(*args), f(*args))
    assert not scalar_math(Loops(f, *args))
    assert Loops(f, *args).arena_bytes < 3 * 2**20


@pytest.mark.parametrize(("f", "first"), [(likelihood, 0.3), (garch, np.array([0.1, 0.2, 0.7]))])
def test_so_is_that_of_its_gradient(f, first):
    args = first, rng.random(600)
    assert_same(gf.Jit(gf.Grad(f))(*args), gf.Grad(f)(*args))
    loops = Loops(gf.Grad(f), first, rng.random(100_000))
    assert not scalar_math(loops) and loops.threaded


def test_a_running_total_is_added_in_order():
    def total(x):
        s = 0.0
        for v in x:
            s += math.sqrt(v) / (1 + v) / (2 + v)
        return s

    x = 10.0 ** rng.uniform(-8, 8, 200_003)
    assert not scalar_math(Loops(total, x))
    assert gf.Jit(total)(x) == total(x)


def test_a_run_time_count_is_taken_in_strips_and_fails_where_python_does():
    times, compiled = rng.random(300_000), gf.Jit(up_to)
    for count in (-3, 0, 1, 7, 131_072, 131_073, 300_000):
        assert_same(compiled(0.3, times, count), up_to(0.3, times, count))
    with pytest.raises(IndexError, match="300000"):
        compiled(0.3, times, 400_000)
    loops = Loops(up_to, 0.3, times, 10)
    assert loops.threaded and not scalar_math(loops) and compiled.cache_info().misses == 1


def test_of_two_checks_that_fail_the_earlier_trip_wins():
    def f(x, picks):
        total = 0.0
        for k in picks:
            total += math.exp(x[k]) + math.log(1 + k * k)
            assert total < 50, "too much"
        return total

    picks = np.zeros(5000, int)
    picks[4000] = 99
    with pytest.raises(AssertionError, match="too much"):
        gf.Jit(f)(np.zeros(3), picks)
    with pytest.raises(IndexError):
        gf.Jit(f)(np.full(3, -50.0), picks)


def quadratic_forms(upper, samples):
    forms, d = np.zeros(len(samples)), samples.shape[1]
    for s, x in enumerate(samples):
        form, at = 0.0, 0
        for i in range(d):
            for j in range(i, d):
                form += upper[at] * x[i] * x[j]
                at += 1
        forms[s] = form
    return forms @ forms


@pytest.mark.parametrize("rows", [40, 1200, 1013])
def test_a_loop_around_triangular_ones_runs_as_vectors(rows):
    upper, samples = rng.random(55), rng.random((rows, 10))
    matrix = np.zeros((10, 10))
    matrix[np.triu_indices(10)] = upper
    forms = np.sum(samples @ matrix * samples, axis=1)
    slopes = (2 * samples.T * forms @ samples)[np.triu_indices(10)]
    assert_same(tuple(gf.Jit(gf.Grad(quadratic_forms))(upper, samples)), (forms @ forms, slopes))
    for f in (quadratic_forms, gf.Grad(quadratic_forms)):
        inside = [s for s, path in walk(Loops(f, upper, samples).body) if any(p.inputs for p in path)]
        assert any(getattr(step, "lane", None) for step in inside)
    with pytest.raises(IndexError):
        gf.Jit(quadratic_forms)(upper[:-1], samples)


def test_small_arrays_leave_a_loop_that_sweeps_a_large_one():
    def blend(theta, basis):
        out = np.zeros((len(basis), 3))
        for k in range(20):
            out += basis @ np.sin((k + 1) * theta).reshape(4, 3)
        return out

    args = rng.random(12), rng.random((20_000, 4))
    assert_agrees(blend, args)
    sweeps = Loops(gf.Jacobian(blend), *args).over(20_000)
    inside = [step for step, _ in walk(sweeps)]
    assert sweeps and all(sweep.width > 1 for sweep in sweeps)
    assert not any(str(part.op) == "cos" for step in inside for part in step.parts if isinstance(part, Apply))


def test_every_trip_has_its_own_draws_and_writes():
    def noisy(x, n, generator, log):
        out = np.zeros(len(x))
        for i in range(len(x)):
            y = x[i] + generator.normal()
            for _ in range(n):
                y = np.sin(y)
            out[i] = y
            log.append(n)
        return np.sum(out)

    x = rng.random(64)
    expected = noisy(x, 3, np.random.default_rng(1), [])
    for transform in (gf.Jit(noisy), lambda *args: gf.Grad(noisy)(*args).value):
        log = []
        assert_same(transform(x, 3, np.random.default_rng(1), log), expected)
        assert log == [3] * 64


def test_no_endless_trip_runs_after_one_that_fails():
    def f(x):
        total = 0.0
        for v in x:
            while v < 100:
                v = v * math.exp(0.5)
            total += v
            assert total < 1000
        return total

    x = np.ones(500)
    x[400] = -1.0
    with pytest.raises(AssertionError):
        gf.Jit(f)(x)

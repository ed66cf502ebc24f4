"""Shifts and concatenations of vectors cost no copy, and their gradients save one array a step."""

import random
from unittest.mock import patch

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.ir.ops import Write
from gradfuse.lowering.entries import Load
from gradfuse.lowering.loops import For, walk
from gradfuse.lowering.target import host
from gradfuse.transforms import pieces
from gradfuse.transforms.autodiff import residuals
from tests.helpers.loop_counts import Loops
from tests.transforms.test_sparing import assert_slope

rng = np.random.default_rng(0)
N = 10_000


def advected(speed, inflow):
    load = np.zeros(len(speed))
    for arriving in inflow:
        half = load + speed * (np.concatenate([[arriving], load[:-1]]) - load) / 2
        load = load + speed * (np.concatenate([[arriving], half[:-1]]) - half)
    return load @ load


def periodic(u, weights):
    for weight in weights:
        flux = u * u / 2
        u = (np.roll(u, 1) + np.roll(u, -1)) / 2 - weight * (np.roll(flux, -1) - np.roll(flux, 1)) / 10
    return u @ u


@pytest.mark.parametrize("f", [advected, periodic])
def test_a_time_step_copies_no_shifted_vector(f):
    args = rng.random(N), rng.random(100)
    (step,) = Loops(f, *args).over(100)
    passes = [loop for loop, _ in walk(step.body) if isinstance(loop, For)]
    assert len(passes) <= 2 and not any(isinstance(loop.body[-1].inputs[0], Load) for loop in passes)
    np.testing.assert_allclose(gf.Jit(f)(*args), f(*args), rtol=1e-13)
    assert Loops(gf.Grad(f), *args).arena_bytes < 1.2 * 8 * N * 100
    assert_slope(f, *args)


def test_the_gradient_of_a_concatenation_clears_nothing():
    def f(pair):
        return np.sum(np.sin(np.concatenate(pair)))

    function = Loops(gf.Grad(f), (rng.random(50), rng.random(70))).function
    assert sum(isinstance(stmt.op, Write) for stmt in function.walk()) == 2


def test_a_write_over_an_earlier_piece_still_hides_it():
    def f(x):
        y = np.zeros(9)
        y[:4], y[6:], y[3:5] = x, x[1:], x[:2]
        return np.sum(np.sin(y) * np.arange(9))

    assert_slope(f, rng.random(4))


def test_a_short_step_among_serial_ones_keeps_to_one_thread():
    def f(u):
        for _ in range(50):
            u = np.sqrt(u[::-1] / 3) + u
            u = u[::-1] * 0.5 + u * 0.25
        return u

    x = rng.random(300 * host().vector_bytes)
    assert Loops(lambda u: np.sqrt(u[::-1] / 3) + u, x).threaded and not Loops(f, x).threaded


def random_shifts(seed):
    chance = random.Random(seed)

    def stage(k, kind):
        def assigned(x, y):
            x = x * 0.5
            x[k:] += y[:-k]
            x[0] = y[-1]
            return x

        def overwritten(x, y):
            x = x.copy()
            x[1:-k] = np.cos(y[k:-1])
            return x * y

        return [
            lambda x, y: np.sin(np.roll(x, k)) - y,
            lambda x, y: np.where(np.roll(y, -k) > 0.5, x, np.roll(x, k) * y),
            lambda x, y: np.concatenate([y[:k] * 2, x[:-k]]) * np.cos(x),
            lambda x, y: np.tanh(np.append(x[k:], np.ones(k)) + x) / np.sum(np.roll(y, 1) ** 2 + 1),
            assigned,
            overwritten,
        ][kind]

    stages = [stage(chance.randint(1, 2), chance.randrange(6)) for _ in range(chance.randint(1, 4))]

    def f(x, y):
        rows = np.zeros((10, len(x)))
        for k in range(10):
            for step in stages:
                x, y = np.tanh(step(x, y)), x
            rows[k] = x
        return np.sum(rows**2) + y @ y

    return f


@pytest.mark.parametrize("seed", range(12))
def test_random_shifts_agree_with_numpy_and_the_interpreter(seed):
    f, args = random_shifts(seed), rng.random((2, 21))
    expected = gf.GradAll(f)(*args).grads
    with (
        patch.multiple(pieces, _SHORTEST=2, _MOST_PIECES=5),
        patch.multiple(residuals, _VECTORS=0, _CACHED_BYTES=0),
    ):
        value, grads = gf.Jit(gf.GradAll(f))(*args)
    np.testing.assert_allclose(value, f(*args), rtol=1e-9)
    np.testing.assert_allclose(grads, expected, rtol=1e-7, atol=1e-9 * np.abs(expected).max())

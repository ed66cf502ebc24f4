"""Stencils on grids: bands of rows, and arrays that take turns."""

import random
from unittest.mock import patch

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.lowering.entries import Load
from gradfuse.lowering.loops import Branch, For, Parallel, Store, walk
from gradfuse.lowering.nests import bands, statements
from gradfuse.lowering.schedule import turns
from gradfuse.lowering.target import host
from gradfuse.transforms import stencils
from tests.helpers.agreement import assert_same
from tests.helpers.loop_counts import Loops
from tests.helpers.races import checking_for_races

rng = np.random.default_rng(0)


def blurred(a):
    rows = a[:-2] + 2 * a[1:-1] + a[2:]
    return rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]


def texture(image):
    return np.sum(np.sin(blurred(np.tanh(blurred(np.exp(image))))))


def test_a_large_grid_goes_a_band_at_a_time():
    image = rng.random((1200, 700))
    for f in (texture, gf.Grad(texture)):
        loops = Loops(f, image)
        assert loops.threaded and loops.largest_temporary < image.size / 8
        for ours, theirs in zip(*map(gf.tree.leaves, (gf.Jit(f)(image), f(image)))):
            np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-12)


def random_chain(seed):
    chance = random.Random(seed)
    stages = [
        [chance.randrange(3) for _ in range(4)] + [chance.randrange(5)] for _ in range(chance.randint(2, 4))
    ]

    def chain(x):
        total, kept = 0.0, []
        for up, down, left, right, ending in stages:
            n, m = x.shape
            new = np.sin(x[up + down :, left + right :]) * x[: n - up - down, : m - left - right]
            new = np.exp(-new * new) + x[up : n - down, left : m - right]
            if ending == 0:
                x = x.copy()
                x[up : n - down, left : m - right] += new
            else:
                x = np.pad(new, 1) if ending == 1 else new
            total += np.sum(new) if ending == 2 else np.max(new) if ending == 3 else 0.0
            kept += [new] * (ending == 4)
        return total + np.sum(x * x), kept

    return chain


@pytest.mark.parametrize("seed", range(0, 24, 6))
def test_random_chains_of_stencils_in_small_bands(seed):
    small = {
        "_WORTH_BANDS": 0,
        "_BAND_BYTES": 0,
        "_SHORTEST_ROW": 1,
        "_ROWS_PER_SHARED": 1,
        "_FEWEST_BANDS": 2,
    }
    banded = 0
    with (
        checking_for_races(),
        patch.multiple(bands, **small),
        patch.multiple(stencils, _SMALLEST=1),
        patch.multiple(statements, _LARGE=1),
    ):
        for chain in map(random_chain, range(seed, seed + 6)):
            x = rng.random((rng.integers(40, 60), 23))
            for f in (chain, gf.Grad(chain, aux=True)):
                steps = Loops(f, x).steps(For)
                banded += any(isinstance(inner, Branch) for step in steps for inner in step.body)
                for ours, theirs in zip(*map(gf.tree.leaves, (gf.Jit(f)(x), f(x))), strict=True):
                    np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-11)
    assert banded


def curvature(u):
    return u[2:] + u[:-2] - 2 * u[1:-1][..., ::-1]


def diffusion(u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1] += 0.1 * curvature(u)
    return u


def swapping(u, steps):
    now, spare = u.copy(), u.copy()
    for _ in range(steps):
        spare[1:-1] = now[1:-1] + 0.1 * curvature(now)
        now, spare = spare, now
    return now - 0.5 * spare


def rotating(u, steps):
    before = now = u
    for _ in range(steps):
        new = np.zeros_like(now)
        new[1:-1] = 2 * now[1:-1] - before[1:-1] + 0.1 * curvature(now)
        before, now = now, new
    return now - 0.5 * before


def leapfrog(u, steps):
    now, before = u.copy(), 0.9 * u
    for _ in range(steps):
        before[1:-1] = 0.5 * (now[2:] + now[:-2][..., ::-1]) + now[1:-1] - before[1:-1]
        now[1:-1] = 0.5 * (before[2:] + before[:-2]) + before[1:-1] - now[1:-1]
    return now


@pytest.mark.parametrize("f", [diffusion, swapping, rotating, leapfrog])
@pytest.mark.parametrize("shape", [(3000,), (200, 130)])
def test_no_trip_copies_an_array_back(f, shape):
    u, jitted = rng.random(shape), gf.Jit(f)
    for steps in (0, 1, 2, 7, 12):
        assert_same(jitted(u, steps), f(u, steps))
    (time_loop,) = (loop for loop in Loops(f, u, 5).loops if loop.inputs)
    nests = [walk([step]) for step in time_loop.body if isinstance(step, For | Parallel)]
    long = [
        nest
        for nest in nests
        if any(np.prod([x.axis.extent for x in path if isinstance(x, For)]) > u.size / 2 for _, path in nest)
    ]
    assert long
    for nest in long:
        assert not all(isinstance(step.inputs[0], Load) for step, _ in nest if isinstance(step, Store))


def test_two_arrays_that_update_each_other_need_no_third():
    u = rng.random(3000)
    assert Loops(leapfrog, u, 5).arena_bytes < 2.1 * u.nbytes


@pytest.mark.parametrize("f", [diffusion, swapping, rotating, leapfrog])
def test_turns_under_other_transforms(f):
    def loss(u):
        return np.sum(np.sin(f(u, 11)))

    with patch.multiple(turns, _WORTH_SWAPPING=0), patch.multiple(statements, _LARGE=1):
        for g, u in ((gf.Grad(loss), rng.random(40)), (gf.Vmap(gf.Grad(loss)), rng.random((70, 21)))):
            np.testing.assert_allclose(gf.Jit(g)(u).grads, g(u).grads, rtol=1e-10, atol=1e-12)


def smeared(rows, taps):
    out = np.zeros((len(rows) + len(taps) - 1, rows.shape[1]))
    for k in range(len(taps)):
        out[k : k + len(rows)] += taps[k] * rows
    return out


def windowed(x, taps):
    return np.sum(np.sin(np.lib.stride_tricks.sliding_window_view(x, len(taps), axis=0) @ taps))


@pytest.mark.parametrize(("rows", "taps"), [(3000, 64), (40, 3000), (300, 300)])
def test_threads_do_not_add_to_the_same_rows_through_a_joined_loop(rows, taps):
    for f, count in ((smeared, rows), (gf.Grad(windowed), rows + taps)):
        args = rng.random((count, 10)), rng.random(taps) / taps
        with checking_for_races():
            found = gf.Jit(f)(*args)
        np.testing.assert_allclose(gf.tree.leaves(found)[-1], gf.tree.leaves(f(*args))[-1], atol=1e-10)


def test_the_check_for_races_can_fail():
    with (
        checking_for_races(),
        patch("gradfuse.lowering.dependence._rows_covered", lambda *_: (0, 0)),
        pytest.raises(AssertionError, match="share an entry"),
    ):
        Loops(smeared, rng.random((300, 10)), rng.random(300))


def test_a_loop_that_overwrites_its_own_rows_keeps_its_order():
    def f(x, y):
        t = np.zeros((1201, 700))
        for i in range(1200):
            t[i] = x[i]
            t[i + 1] = y[i]
        return t[1:] - t[:-1]

    x, y = rng.random((2, 1200, 700))
    assert_same(gf.Jit(f)(x, y), f(x, y))


def test_short_sweeps_stay_on_the_core_of_one_that_is_shorter_still():
    def upwind(u, speed, steps):
        for _ in range(steps):
            half = u + speed * (np.concatenate([[0.0], u[:-1]]) - u) / 2
            u = u + speed * (np.concatenate([[0.0], half[:-1]]) - half)
        return u @ u

    def threaded_sweeps(size):
        loops = Loops(gf.Grad[1](upwind), rng.random(size), rng.random(size), 50)
        return sum(bool(path) for step, path in walk(loops.body) if isinstance(step, Parallel))

    assert threaded_sweeps(170 * host().vector_bytes) == 0 < threaded_sweeps(200_000)

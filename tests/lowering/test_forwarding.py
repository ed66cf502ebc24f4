"""An entry that one trip writes and the next reads does not go through memory."""

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.lowering.loops import READ
from tests.helpers.agreement import assert_agrees
from tests.helpers.loop_counts import Loops

rng = np.random.default_rng(0)


def smoothed(x, n):
    y = x.copy()
    for i in range(1, len(x)):
        y[i] = 0.9 * y[i - 1] + x[i]
    return y


def substituted_backwards(x, n):
    y = x.copy()
    for i in range(len(x) - 2, -1, -1):
        y[i] -= x[i] * y[i + 1]
    return y


def up_to(x, n):
    y = x.copy()
    for i in range(1, n):
        y[i] = 0.9 * y[i - 1] + x[i]
    return y


def warped(x, n):
    cost = np.ones((len(x), len(x)))
    for i in range(1, len(x)):
        for j in range(1, len(x)):
            cost[i, j] = abs(x[i] - x[j]) + min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
    return cost


def two_ahead(x, n):
    y = x.copy()
    for i in range(1, len(x) - 1):
        y[i + 1], y[i] = y[i] / 2 + x[i], y[i - 1] - y[i]
    return y


def overwritten_first(x, n):
    y = x.copy()
    for i in range(1, len(x)):
        y[int(x[i] * len(x))] = i
        y[i] = y[i - 1] / 2
    return y


@pytest.mark.parametrize("f", [smoothed, substituted_backwards, up_to, warped, two_ahead, overwritten_first])
def test_the_values_are_the_same(f):
    assert_agrees(f, *((rng.random(50), n) for n in (50, 20, 1, 0)))
    x = rng.random((20, 50))
    np.testing.assert_array_equal(gf.Jit(gf.Vmap(lambda row: f(row, 30)))(x), [f(row, 30) for row in x])


@pytest.mark.parametrize("f", [smoothed, substituted_backwards, up_to, warped])
def test_no_trip_loads_what_the_last_one_stored(f):
    loop = [loop for loop in Loops(f, rng.random(500), 300).loops if not loop.independent][-1]
    (written,) = [x for step in loop.body for x in step.outputs if x.at]
    reads = [x.flat for x, mode in loop.accesses if mode == READ and x.buffer is written.buffer]
    assert written.flat.offset - written.flat.step(loop.axis) not in [x.offset for x in reads]

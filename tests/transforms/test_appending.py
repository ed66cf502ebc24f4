"""A loop that appends to an array writes only what is new."""

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.lowering.loops import walk
from tests.helpers.agreement import assert_same
from tests.helpers.loop_counts import Loops

rng = np.random.default_rng(0)


def appended(x):
    found = np.array([])
    for v in x:
        found = np.append(found, v * v)
    return found


def sometimes(x):
    found = x[:2]
    for v in x:
        if v > 0:
            found = np.concatenate([found, [v, np.sin(v)]])
    return found


def stacked(x):
    found = np.zeros((0, 3))
    for v in x:
        found = np.vstack([found, v ** np.arange(3)])
    return found


def remembering(x):
    found = before = x[:1]
    for v in x:
        before, found = found, np.append(found, found[-1] / 2 + v)
    return np.append(before, found)


def shrinking_and_padding(x):
    found = x[:3]
    for v in x:
        if v > 0:
            found = np.append(found[:-1], [v, v])
        elif v > -1:
            found = found[:-1]
        else:
            padded = np.zeros(len(found) + 3)
            padded[: len(found)] = found
            padded[len(found)] = v
            found = padded
    return found


def forked(x):
    left = right = x[:1]
    for v in x:
        left, right = np.append(left, v), np.append(left, -v)
    return np.append(left, right)


@pytest.mark.parametrize("f", [appended, sometimes, stacked, remembering, shrinking_and_padding, forked])
def test_values_and_gradients(f):
    def loss(x):
        return np.sum(np.sin(np.cumsum(f(x))))

    x, direction = rng.normal(size=(2, 60))
    assert_same(gf.Jit(f)(x), f(x))
    slope = (loss(x + 1e-7 * direction) - loss(x - 1e-7 * direction)) / 2e-7
    for gradient in gf.Grad(loss), gf.Jit(gf.Grad(loss)):
        assert gradient(x).grads @ direction == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize("f", [appended, sometimes, stacked])
def test_no_trip_passes_over_the_array(f):
    for function in f, gf.Grad(lambda x: np.sum(f(x) ** 2)):
        loops = Loops(function, np.ones(1000))
        inner = [x for trips in loops.over(1000) for x, _ in walk(trips.body) if x in loops.loops]
        assert loops.over(1000) and not any(loop.inputs for loop in inner)

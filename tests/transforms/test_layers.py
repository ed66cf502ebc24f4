"""A loop over like layers is compiled once."""

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.lowering.loops import Repeat
from tests.helpers.agreement import assert_agrees
from tests.helpers.loop_counts import Loops

rng = np.random.default_rng(0)


def layered(blocks, x):
    for w, scale in blocks:
        for _ in range(3):
            centred = x - x.mean(axis=1, keepdims=True)
            x = x + np.tanh(centred / np.sqrt(centred.var(axis=1, keepdims=True) + 1) @ w) * scale
    return np.sum(x * x)


@pytest.mark.parametrize("depth", [3, 12])
def test_a_layer_is_compiled_once(depth):
    blocks = [(rng.normal(size=(40, 40)) / 9, rng.random(40)) for _ in range(depth)]
    x, f = rng.random((300, 40)), gf.Jit(gf.Grad(layered))
    assert f.ir(blocks, x).count("tanh") == f.ir(blocks[:1], x).count("tanh")
    way, step = gf.tree.map(lambda w: rng.normal(size=w.shape), blocks), 1e-6
    sides = [layered(gf.tree.map(lambda w, d: w + h * d, blocks, way), x) for h in (step, -step)]  # noqa: B023
    slope = gf.tree.ravel(f(blocks, x).grads)[0] @ gf.tree.ravel(way)[0]
    np.testing.assert_allclose(slope, (sides[0] - sides[1]) / (2 * step), rtol=1e-6)


def test_layers_that_do_little_with_their_weights_do_not_copy_them():
    blocks, x = [(rng.normal(size=(300, 300)), rng.random(300)) for _ in range(3)], rng.random((12, 300))
    assert Loops(layered, blocks, x).largest_temporary < 300 * 300


def test_layers_whose_items_cannot_be_stacked_are_unrolled():
    def f(x):
        for gain in [np.float16(1), np.float16(2), np.float16(3)]:
            for _ in range(6):
                x = np.tanh(x * float(gain) + 1) * x / 2 + np.sin(x)
        return x

    assert_agrees(f, (rng.random(4000),))


class Remembering:
    def __init__(self):
        self.blocks = [(np.eye(20) / 2, np.ones(20))]

    def forward(self, x):
        self.x = x
        return x + layered(self.blocks, x) / 1e6


@pytest.mark.parametrize("depth", [3, 12])
def test_layers_that_gain_an_attribute_are_unrolled(depth):
    def network(layers, x):
        for layer in layers:
            x = layer.forward(x)
        return x

    ours, theirs = ([Remembering() for _ in range(depth)] for _ in range(2))
    x = rng.random((600, 20))
    np.testing.assert_allclose(gf.Jit(network)(ours, x), network(theirs, x))
    np.testing.assert_allclose(ours[-1].x, theirs[-1].x)


def network(layers, x):
    for w, gain in layers:
        x = x @ w
        centred = x - x.mean(axis=0)
        x = np.tanh(gain * centred / np.sqrt(np.mean(centred**2, axis=0) + 1e-5))
    return np.sum(x**2)


def test_the_nests_of_like_layers_are_compiled_once(monkeypatch):
    monkeypatch.setattr("gradfuse.transforms.simplify.rolling._FEWEST_CALLS", 99)  # as for no chain

    def layers(count):
        return {str(k): (rng.normal(size=(48, 48)), rng.random(48)) for k in range(count)}

    def f(layers, x):
        return network(iter(layers.values()), x)

    args, compiled = (layers(12), rng.random((64, 48))), gf.Jit(gf.Grad(f))
    for ours, theirs in zip(*(gf.tree.leaves(g(*args)) for g in (compiled, gf.Grad(f)))):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-9 * np.max(np.abs(theirs)))
    functions = [
        line for line in compiled.llvm(*args).splitlines() if line.startswith("define") and "@repeat" in line
    ]
    assert len(Loops(gf.Grad(f), *args).steps(Repeat)) >= 5 * len(functions) > 0

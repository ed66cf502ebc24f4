"""Vmap and unbatch."""

import collections

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import assert_same, engines, refused

X = np.array([1.0, 2.0, 3.0])


def test_stacked_decorators():
    @gf.Jit
    @gf.Vmap
    @gf.Grad
    def square(x):
        return x * x

    assert_same(square(X), gf.GradResult(X * X, 2 * X))
    assert gf.unbatch(square([1.0, 2.0])) == [gf.GradResult(1.0, 2.0), gf.GradResult(4.0, 4.0)]


@engines
def test_vmap_axes(run):
    a = np.arange(6.0).reshape(2, 3)
    assert_same(run(gf.Vmap(lambda u, v: u * v, in_axes=(1, None), out_axes=1))(a, X[:2]), a * X[:2, None])
    assert_same(run(gf.Vmap(gf.Vmap(np.multiply, (None, 0)), (0, None)))(X, X[:2]), np.outer(X, X[:2]))
    assert_same(run(gf.Vmap(lambda p: p[0] + p[1]))((X, X)), 2 * X)


@pytest.mark.parametrize("examples", [range(3), collections.deque(X)], ids=["range", "deque"])
def test_a_mapped_sequence_is_not_silently_shared(examples):
    assert refused(gf.Vmap(lambda x, k: x * k[0]), X, examples).code == "BATCH_MISMATCH"
    assert_same(gf.Vmap(lambda x, k: x * k[2], (0, None))(X, range(3)), 2 * X)

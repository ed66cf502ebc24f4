"""The less usual arguments: `out`, NumPy integers, and sequences that are not lists."""

from collections import UserList, deque

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import tracing_engines

X = np.array([[0.5, -1.0, 2.0, 3.5], [-2.5, 4.0, 1.5, -0.25], [6.0, -3.0, 0.75, 5.0]])
BYTES = (X * 30).astype(np.int64).astype(np.uint8)
PAIR = np.array([1.0, 2.0])


@tracing_engines
@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: np.einsum("ij,kj", x, x, out=np.zeros((3, 3))), BYTES),
        (lambda x: np.mean(x, 0, out=np.zeros(4)), np.float32(X * 1e3 + 1e-3)),
        (lambda x: np.var(x, 0, out=np.zeros(4)), np.float32(X / 7 + 1e3)),
        (lambda x: np.max(x, 0, out=np.zeros(4, int)), X),
        (lambda x: np.sum(x, 0, out=np.zeros(4, int)), X),
        (lambda x: np.mean(x, 0, out=np.zeros(4, int)), X),
        (lambda x: np.cumsum(x, 0, out=np.zeros((3, 4), int)), X),
        (lambda x: np.concatenate([x, x], out=np.zeros((6, 4), int), casting="unsafe"), X),
        (lambda x: np.clip(x, 0, 1, out=np.zeros((2, 3, 4))), X),
        (lambda x: np.matmul(x, x.T, out=np.zeros((2, 3, 3))), X),
    ],
)
def test_the_dtype_and_shape_of_out_count_as_in_numpy(run, f, x):
    np.testing.assert_allclose(run(f)(x), f(x), rtol=1e-13, strict=True)


@pytest.mark.parametrize("number", [np.uint8(0), np.uint8(2), np.uint64(2), np.int8(2)], ids=repr)
def test_numpy_integers_as_offsets_and_counts_do_not_wrap(number):
    def f(x, k):
        triangles = np.diagonal(x, k), np.trace(x, k), np.diag(x[0], k), np.triu(x, k), np.tril(x, k)
        return triangles, np.array(x, ndmin=k), np.tile(x, 30).var(ddof=k), np.tensordot(x, x, k)

    found = gf.Jit(lambda x: f(x, number))(X)
    for ours, theirs in zip(gf.tree.leaves(found), gf.tree.leaves(f(X, int(number))), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-13, strict=True)


@pytest.mark.parametrize("sequence", [deque, UserList])
@pytest.mark.parametrize("join", [np.stack, np.concatenate, np.vstack])
def test_any_sequence_can_be_joined(sequence, join):
    def function(x):
        return np.sum(join(sequence([x, x * x])))

    tape = gf.Tape()
    x = tape.var(PAIR)
    tape.backward(function(x))
    assert tape.grad(x).tolist() == gf.Jit(gf.Grad(function))(PAIR).grads.tolist() == [3, 5]

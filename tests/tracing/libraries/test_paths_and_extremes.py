"""NumPy's errors belong to the path that raises them, and extreme values keep their gradients."""

from collections import UserList, deque

import numpy as np
import pytest

import gradfuse as gf

X = np.array([1.0, 2.0])
both = pytest.mark.parametrize("run", [gf.NoGrad, gf.Jit], ids=["interpreter", "native"])


def assign_to_broadcast(x):
    np.broadcast_to(x, (2, 2))[0] = 1


def assign_broadcast_to_itself(x):
    rows = np.broadcast_to(x, (2, 2))
    rows[1] = rows[0]


def assign_to_scalar(x):
    x[0][...] = 1


MISUSES = [
    (assign_to_broadcast, ValueError),
    (assign_broadcast_to_itself, ValueError),
    (assign_to_scalar, TypeError),
    (lambda x: np.add.at(np.broadcast_to(x, (2, 2)), 0, x), ValueError),
    (lambda x: np.multiply(x[0], 2, out=x[0]), TypeError),
    (lambda x: np.copyto(x[0], 1), TypeError),
    (lambda x: np.copyto(x.astype(int), x), TypeError),
    (lambda x: x & x, TypeError),
    (lambda x: x.sum(3), np.exceptions.AxisError),
]


@both
@pytest.mark.parametrize(("misuse", "error"), MISUSES)
def test_numpys_error_is_raised_only_on_its_path(run, misuse, error):
    def branch(x):
        if x[0] < 0:
            misuse(x)
        return x * 2

    def loop(x):
        while x[0] < 0:
            misuse(x)
            x = x + 1
        return x * 2

    for function in (branch, loop, run(branch), run(loop)):
        assert function(X).tolist() == [2, 4]
        with pytest.raises(error) as caught:
            function(-X)
        assert str(caught.value) and not isinstance(caught.value, gf.TransformError)


@both
def test_a_write_to_what_may_be_read_only(run):
    def function(x, test):
        y = np.broadcast_to(x + 1, (2, 2)) if test > 0 else np.outer(x, x)
        y += 1
        return y

    assert run(function)(X, 0).tolist() == function(X, 0).tolist()
    with pytest.raises(gf.TransformError, match=r"CONTROL_FLOW.*read-only"):
        run(function)(X, np.float64(0))


@pytest.mark.parametrize("sequence", [deque, UserList])
@pytest.mark.parametrize("join", [np.stack, np.concatenate, np.vstack])
def test_any_sequence_can_be_joined(sequence, join):
    def function(x):
        return np.sum(join(sequence([x, x * x])))

    tape = gf.Tape()
    x = tape.var(X)
    tape.backward(function(x))
    assert tape.grad(x).tolist() == gf.Jit(gf.Grad(function))(X).grads.tolist() == [3, 5]


@both
@pytest.mark.parametrize("method", ["linear", "midpoint"])
def test_a_quantile_on_a_rank_discards_its_neighbour(run, method):
    def function(x):
        return np.quantile(-np.sqrt(x), 0.5, method=method)

    x = np.array([1.0, 0.0, 4.0])
    assert run(gf.Grad(function))(x).grads.tolist() == [-0.5, 0, 0]
    assert run(gf.Jvp(function))((x,), (np.ones(3),)).tangent == -0.5


def test_a_quantile_on_a_rank_keeps_its_slope_in_q():
    assert gf.Grad(lambda q: np.quantile(np.array([1.0, 0.0, 4.0]), q))(0.5).grads == 6


@pytest.mark.parametrize("run", [lambda f: f, gf.Jit], ids=["plain", "native"])
@pytest.mark.parametrize("size", [1e140, 1e155, 1e300, 4e307])
def test_huge_gradients_are_clipped(run, size):
    grads, clip = (np.array([3 * size]), -4 * size, np.float32([1])), run(gf.optim.clip_by_global_norm)
    assert np.hstack(clip(grads, 5.0)).tolist() == pytest.approx([3, -4, 0])
    assert np.hstack(clip(grads, np.inf)).tolist() == np.hstack(grads).tolist()
    assert run(gf.optim.global_norm)((1.5 * size, 2 * size)) == pytest.approx(2.5 * size)

"""A Python number stays traced until a shape, a container or a recursion needs its value."""

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import assert_agrees, program_size

X = np.array([[0.5, -1.0, 2.0, 3.5], [-2.5, 4.0, 1.5, -0.25], [6.0, -3.0, 0.75, 5.0]])


def test_python_numbers_are_specialised_only_where_tracing_needs_them():
    def repeat(x, times, rate):
        for _ in range(times):
            x = x * rate
        return x

    def history(x, times):
        return np.array([x * k for k in range(times)])

    def total(x, times):
        return sum(np.sin(x * k) for k in range(times))

    def maybe_sum(x, keep):
        return x if keep else x.sum()

    def factorial(n):
        return 1 if n < 2 else n * factorial(n - 1)

    x = np.ones(3)
    assert_agrees(repeat, (x, 3, 0.5), (x, 0, 0.1), (x, 40, 0.9))
    assert_agrees(history, (x, 20), (x + 1, 20), (x, 3), traces=2)
    assert_agrees(total, (x, 30), (x, 31), traces=2)
    assert program_size(total, x, 30) == program_size(total, x, 3000)
    assert_agrees(maybe_sum, (x, True), (x, False), (x, True), traces=2)
    assert_agrees(factorial, (5,), (6,), traces=2)
    assert_agrees(
        lambda x, step, size: x[step * size : (step + 1) * size], (np.arange(9), 0, 3), (np.arange(9), 2, 3)
    )


@pytest.mark.parametrize(
    "f",
    [
        lambda x, n: (
            x.sum(n - 1),
            x.var(ddof=n),
            x.argmax(axis=n - 1),
            np.cumsum(x, n - 1),
            x.max(initial=n),
        ),
        lambda x, n: (x.reshape(n, -1), np.expand_dims(x, n), np.moveaxis(x, 0, n - 1), np.rot90(x, n)),
        lambda x, n: (np.pad(x, n), np.pad(x, (n, 0), "wrap"), np.tile(x, n), np.repeat(x, n), np.roll(x, n)),
        lambda x, n: (
            np.split(x, n, 1),
            np.split(x, [n]),
            np.insert(x, n, n),
            np.delete(x, [n]),
            np.diff(x, n),
        ),
        lambda x, n: (np.diag(x, n), np.tril(x, n), np.trace(x, n), np.vander(x[0], n), np.resize(x, (n, 5))),
        lambda x, n: (
            np.linspace(0, n, n),
            np.arange(n),
            np.full((n, 2), n),
            np.r_[x[0], n, :n],
            np.c_[n, n],
        ),
        lambda x, n: (
            np.percentile(x, n),
            np.partition(x, n)[:, n],
            np.histogram(x, n),
            np.take(x, n, n - 1),
        ),
        lambda x, n: (np.tensordot(x, x, n * 2 - 2), np.cov(x, ddof=n), x[:n], x[[n, 0]], x[::n], x.flat[n:]),
    ],
)
def test_python_int_arguments_serve_as_axes_and_sizes(f):
    compiled = gf.Jit(f)
    for n in (2, 1):
        for ours, theirs in zip(gf.tree.leaves(compiled(X, n)), gf.tree.leaves(f(X, n)), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-13, strict=True)

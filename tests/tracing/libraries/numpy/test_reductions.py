"""Sums, spreads and quantiles: their accuracy, and their slopes at awkward points."""

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import tracing_engines


def test_long_float32_means_and_variances_are_accurate():
    x = np.random.default_rng(0).normal(100, 1, 2_000_000).astype(np.float32)
    f = lambda x: (x.mean(), x.var(), x[x > 0].mean(), np.average(x, weights=x))  # noqa: E731
    np.testing.assert_allclose(gf.Jit(f)(x), f(x.astype(float)), rtol=2e-6)


def test_std_is_flat_at_zero_and_its_square_is_curved():
    flat, curvature = np.full(4, 2.0), (np.eye(4) - 1 / 4) / 2
    np.testing.assert_array_equal(gf.Jit(gf.Grad(np.std))(flat).grads, 0)
    for square in (lambda x: np.std(x) ** 2, lambda x: np.square(x.std(keepdims=True))[0], np.var):
        np.testing.assert_allclose(gf.Jit(gf.Hessian(square))(flat), curvature, atol=1e-15)


def test_a_running_product_has_its_slopes_at_zeros():
    grads = gf.Jit(gf.Grad(lambda x: np.cumprod(x).sum()))(np.array([2.0, 0.0, 3.0, 0.0])).grads
    assert grads.tolist() == [1, 8, 0, 0]


@pytest.mark.parametrize("method", ["lower", "higher", "nearest"])
def test_a_quantile_of_float32_picks_the_entry_that_numpy_does(method):
    def f(x, q):
        return np.quantile(x, q / 100, method=method), np.percentile(x, q, method=method)

    compiled, x = gf.Jit(f), np.arange(101, dtype=np.float32)
    assert [compiled(x, q) for q in range(101)] == [f(x, q) for q in range(101)]


def test_a_long_sum_is_pairwise_wherever_the_batch_axis_lies():
    x = np.full((100_000, 2), 0.1, np.float32)
    np.testing.assert_allclose(gf.Vmap(np.sum, in_axes=1)(x), x.sum(0, dtype=float), rtol=1e-6)


@tracing_engines
@pytest.mark.parametrize("method", ["linear", "midpoint"])
def test_a_quantile_on_a_rank_discards_its_neighbour(run, method):
    def function(x):
        return np.quantile(-np.sqrt(x), 0.5, method=method)

    x = np.array([1.0, 0.0, 4.0])
    assert run(gf.Grad(function))(x).grads.tolist() == [-0.5, 0, 0]
    assert run(gf.Jvp(function))((x,), (np.ones(3),)).tangent == -0.5


def test_a_quantile_on_a_rank_keeps_its_slope_in_q():
    assert gf.Grad(lambda q: np.quantile(np.array([1.0, 0.0, 4.0]), q))(0.5).grads == 6

"""Slices and masks whose lengths are known only at run time."""

import itertools

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import agrees, assert_agrees, assert_same


@agrees
def test_shifted_slices_of_changing_length(x):
    total = 0.0
    for i in range(10):
        x[2 : i + 2] += 0.5 * x[:i] - x[1 : i + 1]
        total += x[3:i].sum() + x[: i + 5].sum() + x[: i - 3].sum() + x[4 : i + 1].sum()
    return total


@agrees
def test_out_to_a_slice_of_changing_length(x):
    y = np.zeros(12)
    for i in range(12):
        np.exp(x[:i], y[:i])
    return y


def test_every_slice_reads_and_writes_what_numpys_does():
    def f(x, start, stop, step):
        read = x[start:stop:step] * 2
        x[start:stop:step] = read[::-1]
        named = x[start:stop][::-2]
        named += 1
        return read, x[start:], x[:stop:-1]

    ends = np.array([-(2**63), -6, -5, -2, 0, 1, 4, 5, 9, 2**63 - 1])
    cases = itertools.product(ends, ends, np.array([-(2**63), -2, -1, 1, 3]))
    assert_agrees(f, *((np.arange(5.0), *case) for case in cases))


@pytest.mark.parametrize("make", [np.zeros, lambda n: np.ones((n, n)), lambda n: np.repeat([1.0], n)])
@pytest.mark.parametrize("run", [gf.NoGrad, gf.Jit])
def test_a_length_is_never_negative_or_impossible(make, run):
    f = run(lambda n: make(n))
    for n, error in (-1, ValueError), (2**61, MemoryError):
        with pytest.raises(error):
            f(np.int64(n))
    assert_same(f(np.int64(2)), make(2))


def test_a_traced_size_may_be_minus_one():
    assert_agrees(lambda x, n: x.reshape(n, 3), (np.arange(6.0), np.int64(2)), (np.arange(6.0), np.int64(-1)))


def rooted(x):
    y = x.copy()
    y[x > 0] = np.sqrt(x[x > 0]) * x[0, 0]
    return y.sum() + np.log(x[x > 0]).mean() + x[x > 0] @ y[x > 0] + x[1][x[0] < 0].max()


def test_a_mask_that_is_reduced_or_written_back_gathers_nothing():
    x = np.array([[1.0, -2.0, 4.0], [0.25, 9.0, -1.0]])
    assert_agrees(rooted, (x,))
    assert "scan" not in gf.Jit(gf.Grad(rooted)).ir(x)
    assert gf.grad_check(rooted, x)


def test_second_derivatives_of_a_product_of_masked_rows():
    def f(w, rows, mask):
        return np.sin(np.sum((rows[mask] @ w) ** 2))

    w, rows, mask = np.array([0.3, -0.2]), np.arange(8.0).reshape(4, 2), np.array([True, False, True, True])
    assert_same(gf.Jit(gf.Hessian(f))(w, rows, mask), gf.Hessian(lambda w: f(w, rows, mask))(w))

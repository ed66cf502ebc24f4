"""A fractional power of a negative Python float is NaN, and raises if that is used as a complex number."""

import cmath

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import assert_agrees, assert_same, refusal, tracing_engines

X = np.linspace(0, 1, 20)


def wave(d):
    k = d**0.5  # here
    return np.exp(1j * (k * X))


def quadratic(d):
    return cmath.exp((-1 + pow(d, 0.5)) / 2)  # here


def summed_in_a_loop(d):
    total = 0.0
    for n in range(100):
        total += (d + n) ** 1.5  # here
    return total * 1j


def stored(d):
    z = np.zeros(2, complex)
    z[0] = d ** (d / 8)  # here
    return z


def decay(d):
    return (d**0.5).imag  # here


def through_an_inner_function(d):
    return gf.Jit(lambda d: d**0.5)(d) + 1j


@tracing_engines
@pytest.mark.parametrize("f", [wave, quadratic, summed_in_a_loop, stored, decay, through_an_inner_function])
def test_it_raises_only_for_a_negative_base(f, run):
    assert_same(run(f)(4.0), f(4.0))
    assert "0j" in refusal("UNSUPPORTED_TYPE", f, -4.0, transform=run).hint


def test_the_hint_gives_pythons_answer():
    assert_same(gf.Jit(lambda d: np.exp(1j * (d + 0j) ** 0.5 * X))(-4.0), wave(-4.0))


def test_under_grad():
    refusal("UNSUPPORTED_TYPE", lambda d: np.sum(wave(d).real), -4.0, transform=gf.Grad)


def test_a_power_that_is_dropped_does_no_harm():
    def f(d):
        k = d**0.5
        return (k if d > 0 else 0.0) * 1j, np.where(d > X, k * X, 0) * 1j

    assert_agrees(f, (4.0,), (-4.0,))


def test_other_nans_pass():
    assert np.isnan(gf.Jit(wave)(np.nan)).all()
    assert np.isnan(gf.Jit(wave)(np.float64(-4))).all()  # as in NumPy
    assert np.isnan(gf.Jit(lambda d, x: d**0.5 * x * 1j)(4.0, np.nan))


def test_real_arithmetic_has_no_check():
    f = gf.Jit(lambda d: (d**0.5, d * 1j, d**3.0 * 1j))
    assert np.isnan(f(-4.0)[0]) and "check" not in f.ir(-4.0)

"""Discarded entries, and data that hold zero or infinity, add nothing to a derivative in any mode."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from smooth_programs import POINT, PROGRAMS

import gradfuse as gf

V = np.array([0.3, -0.5, 0.8])
programs = pytest.mark.parametrize("name", PROGRAMS)
engines = pytest.mark.parametrize("run", [lambda f: f, gf.Jit], ids=["interpreter", "native"])


def differences(f, x, step=1e-4):
    """Central differences of fourth order, with the input's axis first."""
    steps = step * np.eye(len(x))
    return np.array([(8 * (f(x + h) - f(x - h)) - f(x + 2 * h) + f(x - 2 * h)) / (12 * step) for h in steps])


@functools.cache
def expected(name):
    with np.errstate(all="ignore"):
        slopes = functools.partial(differences, PROGRAMS[name])
        return slopes(POINT), differences(slopes, POINT)


def assert_near(actual, desired, tolerance):
    assert_allclose(actual, desired, tolerance, tolerance * np.abs(desired).max(), equal_nan=False)


@programs
def test_first_derivatives(name):
    f, (slopes, _) = PROGRAMS[name], expected(name)
    assert_near(gf.Grad(f)(POINT).grads, slopes, 1e-8)
    assert_near(gf.Jit(gf.Grad(f))(POINT).grads, slopes, 1e-8)
    assert_near(gf.Vjp(f)(POINT)[1](1.0)[0], slopes, 1e-8)
    assert_near(gf.Jvp(f)((POINT,), (V,)).tangent, slopes @ V, 1e-8)
    assert_near(gf.Jacobian(lambda w: f(w) * np.ones(3))(POINT), [slopes] * 3, 1e-8)
    assert_near(gf.Vmap(gf.Grad(f))(np.stack([POINT] * 2)).grads, [slopes] * 2, 1e-8)


@programs
def test_second_derivatives(name):
    f, (_, curvature) = PROGRAMS[name], expected(name)

    def forward(w):
        return gf.Jvp(f)((w,), (V,)).tangent

    assert_near(gf.Hessian(f)(POINT), curvature, 1e-5)
    assert_near(gf.Jit(gf.Grad(lambda w: gf.Grad(f)(w).grads @ V))(POINT).grads, curvature @ V, 1e-5)
    assert_near(gf.Grad(forward)(POINT).grads, curvature @ V, 1e-5)
    assert_near(gf.Jvp(forward)((POINT,), (V,)).tangent, V @ curvature @ V, 1e-5)

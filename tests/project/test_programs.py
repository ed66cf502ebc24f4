"""Whole programs as users write them: the value is NumPy's, and the gradient a central difference's."""

import copy

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import program_size
from tests.helpers.optional import imported
from tests.programs import everyday

PROGRAMS = imported("programs", "scipy.special").PROGRAMS


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_benchmark_program(name):
    _, function, make_args = PROGRAMS[name]
    (start, *data), rng, step = make_args(), np.random.default_rng(0), 1e-6
    compiled = gf.Jit(gf.Grad(function))

    def noise(leaf):
        return rng.standard_normal(np.shape(leaf) or None)

    for spread in (0.0, 0.005, 0.005):  # nearby points take other branches
        x = gf.tree.map(lambda leaf, spread=spread: leaf * (1 + spread * noise(leaf)), start)
        value, grads = compiled(*copy.deepcopy((x, *data)))
        np.testing.assert_allclose(value, function(x, *data), rtol=1e-9)
        direction = gf.tree.map(noise, x)
        terms = gf.tree.ravel(direction)[0] * gf.tree.ravel(grads)[0]
        ahead, behind = (
            function(gf.tree.map(lambda a, d, h=h: a + h * d, x, direction), *data) for h in (step, -step)
        )
        np.testing.assert_allclose(
            terms.sum(), (ahead - behind) / (2 * step), 1e-5, 1e-5 * np.linalg.norm(terms)
        )
    assert compiled.cache_info().misses == 1
    interpreted = gf.Grad(function)(x, *data).grads
    np.testing.assert_allclose(gf.tree.ravel(interpreted)[0], gf.tree.ravel(grads)[0], rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(("function", "make_args"), everyday.PROGRAMS)
def test_an_everyday_program_compiles_once_and_stays_small(function, make_args):
    rng = np.random.default_rng(3)
    first, *data = make_args(rng)
    start, rebuild = gf.tree.ravel(first)
    compiled = gf.Jit(gf.Grad(function))
    for _ in range(2):
        x, step = start * rng.normal(1, 0.005, start.size), rng.normal(0, 1e-7, start.size)
        value, grads = compiled(rebuild(x), *data)
        ahead, plain, behind = (function(rebuild(x + k * step), *data) for k in (1, 0, -1))
        assert value == pytest.approx(plain, rel=1e-9)
        assert gf.tree.ravel(grads)[0] @ step == pytest.approx((ahead - behind) / 2, rel=1e-4, abs=0)
    assert compiled.cache_info().misses == 1
    assert program_size(function, first, *data) < 1000

"""Whole programs as users write them: the value is NumPy's, and the gradient a central difference's."""

import copy

import numpy as np
import pytest
from programs import PROGRAMS

import gradfuse as gf


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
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

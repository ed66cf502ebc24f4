"""Random NumPy programs: plain NumPy, the interpreter and native code agree, and so do the transforms."""

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import gradfuse as gf
from tests.generators.random_numpy import programs

seeded = settings(
    max_examples=120, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


def assert_close(actual, expected, arguments):
    tolerance = 2e-4 if any(x.dtype == np.float32 for x in arguments) else 1e-11
    for got, wanted in zip(gf.tree.leaves(actual), gf.tree.leaves(expected), strict=True):
        assert type(got) is type(wanted)
        scale = max(1, np.abs(wanted).max())
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale, strict=True)


def as_loss(function):
    return lambda x, y: sum(np.mean(np.sin(value + 0.3)) for value in function(x, y))


@seeded
@given(programs(["f8", "f4", "i4", "i8"]))
def test_values_and_dtypes_are_numpys(program):
    function, arguments = program
    expected = function(*arguments)
    assert_close(gf.NoGrad(function)(*arguments), expected, arguments)
    assert_close(gf.Jit(function)(*arguments), expected, arguments)


@seeded
@given(programs(["f8"]))
def test_gradients_match_finite_differences(program):
    function, arguments = program
    loss, rng, step = as_loss(function), np.random.default_rng(1), 1e-7
    interpreted = gf.Grad[0, 1](loss)(*arguments)
    assert_close(gf.Jit(gf.Grad[0, 1](loss))(*arguments), interpreted, arguments)
    directions = [rng.standard_normal(x.shape) for x in arguments]
    ahead, behind = (loss(*(x + h * d for x, d in zip(arguments, directions))) for h in (step, -step))
    slope = sum(np.sum(g * d) for g, d in zip(interpreted.grads, directions))
    np.testing.assert_allclose(slope, (ahead - behind) / (2 * step), rtol=1e-5, atol=1e-6)


@seeded
@given(
    programs(["f8"]), st.sampled_from([(0, 0), (0, None), (None, -1), (-1, 0)]), st.sampled_from([1, 5, 18])
)
def test_vmap_matches_a_loop(program, in_axes, size):
    function, arguments = program

    def both(x, y):
        return function(x, y), gf.Grad(as_loss(function))(x, y).grads

    examples = [
        [x if axis is None else np.asarray(x + 0.1 * k) for x, axis in zip(arguments, in_axes)]
        for k in range(size)
    ]
    batch = [xs[0] if axis is None else np.stack(xs, axis) for xs, axis in zip(zip(*examples), in_axes)]
    expected = gf.tree.map(lambda *xs: np.stack(xs), *(both(*example) for example in examples))
    assert_close(gf.Vmap(both, in_axes)(*batch), expected, arguments)
    assert_close(gf.Jit(gf.Vmap(both, in_axes))(*batch), expected, arguments)

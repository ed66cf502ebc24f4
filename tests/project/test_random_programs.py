"""Random NumPy programs: plain NumPy, the interpreter and native code agree, and so do the transforms."""

import numpy as np
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import gradfuse as gf

# Each takes two earlier values. Arguments are kept in range, so that rounding errors stay small.
OPS = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - 2 * b,
    "multiply": lambda a, b: a * np.tanh(b),
    "divide": lambda a, b: a / (1.5 + b * b),
    "square": lambda a, b: np.sin(a) ** 2 - np.cos(b) ** 3,
    "power": lambda a, b: (1.5 + np.sin(a)) ** np.cos(b),
    "exp": lambda a, b: np.exp(-a * a),
    "log": lambda a, b: np.log(2 + a * a) + np.log1p(b * b),
    "sqrt": lambda a, b: np.sqrt(1 + a * a),
    "abs": lambda a, b: abs(a + 0.1234),
    "relu": lambda a, b: gf.relu(a - 0.2345),
    "maximum": lambda a, b: np.maximum(a, b + 0.3456) - np.minimum(a, 0.4567),
    "where": lambda a, b: np.where(a > b + 0.5678, a, -b),
    "compare": lambda a, b: a * (b <= 0.6789),
    "sum": lambda a, b: np.sum(a, axis=-1) / 4,
    "total": lambda a, b: a.sum() / 16,
    "mean": lambda a, b: a - np.mean(a, axis=0, keepdims=True),
    "max": lambda a, b: np.max(a, axis=0),
    "cumsum": lambda a, b: np.cumsum(a, axis=-1) / 4,
    "matmul": lambda a, b: a @ b / 4,
    "gram": lambda a, b: a @ np.swapaxes(a, -1, -2) / 4,
    "outer": lambda a, b: a[..., None] * b,
    "transpose": lambda a, b: a.T,
    "ravel": lambda a, b: a.reshape(-1),
    "reshape": lambda a, b: np.reshape(a, a.shape[::-1]),
    "reverse": lambda a, b: a[::-1],
    "difference": lambda a, b: a[..., 1:] - a[..., :-1],
    "stride": lambda a, b: a[None, ::2],
    "row": lambda a, b: a[-1],
}
seeded = settings(
    max_examples=120, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


@st.composite
def programs(draw, dtypes):
    """(function, arguments). Only steps that plain NumPy accepts are kept."""
    extents = draw(st.sampled_from([(1, 2, 3), (3, 4), (2, 7), (5, 19), (3, 33)]))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    shapes = draw(st.lists(st.lists(st.sampled_from(extents), max_size=3), min_size=2, max_size=2))
    arguments = [(2 * rng.standard_normal(shape)).astype(draw(st.sampled_from(dtypes))) for shape in shapes]
    values, steps = list(arguments), []
    for _ in range(draw(st.integers(2, 12))):
        step = draw(st.sampled_from(sorted(OPS))), draw(st.integers(1, 2)), draw(st.integers(1, len(values)))
        try:
            value = OPS[step[0]](values[-step[1]], values[-step[2]])
        except (ValueError, IndexError, TypeError):
            continue
        if 0 < value.size <= 20_000:
            values.append(value)
            steps.append(step)
    assume(steps)

    def function(x, y):
        values = [x, y]
        for name, a, b in steps:
            values.append(OPS[name](values[-a], values[-b]))
        return values[-1], values[-2]

    return function, arguments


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

"""Random straight-line NumPy programs, as a strategy for Hypothesis."""

import numpy as np
from hypothesis import assume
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

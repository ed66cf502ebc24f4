"""A transformed random program does what the plain one does, or is refused."""

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.transformed import Transformed as Interpreted
from tests.generators.random_python import arguments, program

REFUSALS = (gf.ErrorCode.CONTROL_FLOW, gf.ErrorCode.LIMIT_EXCEEDED)


def outcome(function, seed):
    """The results and the arguments as they are afterwards, or None for the program's own error."""
    x, y, s, n = arguments(seed)
    try:
        return *function(x, y, s, n), x, y
    except ValueError as error:
        assert error.args == ("stop",)
        return None


def agrees(seed, transform):
    """False if the program is refused."""
    function, source = program(seed)
    transformed = transform(function)
    for point in range(3):
        try:
            actual = outcome(transformed, point)
        except gf.TransformError as error:
            assert error.code in REFUSALS, source
            return False
        expected = outcome(function, point)
        assert (actual is None) == (expected is None), source
        for ours, theirs in zip(actual or (), expected or ()):
            np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-10, err_msg=source)
    return True


def gradient_agrees(seed):
    function, source = program(seed)
    _, y, s, n = arguments(0)

    def loss(x):
        value, array = function(x.copy(), y.copy(), s, n)
        return value + np.sum(np.sin(array))

    x, direction, step = *arguments(1)[:2], 1e-6
    try:
        behind, at, ahead = (loss(x + h * direction) for h in (-step, 0, step))
        result = gf.Grad(loss)(x)
    except (gf.TransformError, ValueError):
        return False
    if not np.isclose(ahead - at, at - behind, rtol=1e-3, atol=1e-12):
        return False  # at a jump or a kink
    slope = (ahead - behind) / (2 * step)
    np.testing.assert_allclose(result.grads @ direction, slope, rtol=1e-4, atol=1e-6, err_msg=source)
    return True


@pytest.mark.parametrize(
    ("transform", "seeds"), [(Interpreted, range(60)), (gf.Jit, range(60, 80))], ids=["interpreted", "native"]
)
def test_values_errors_and_writes_agree(transform, seeds):
    assert sum(agrees(seed, transform) for seed in seeds) > len(seeds) / 2


def batch_agrees(seed):
    function, source = program(seed)
    examples = [arguments(point) for point in range(3)]
    batch = [np.array(column) for column in zip(*examples)]
    expected = [outcome(function, point) for point in range(3)]
    if None in expected:
        return False
    try:
        actual = *gf.Vmap(function)(*batch), *batch[:2]
    except gf.TransformError:
        return False
    for ours, theirs in zip(actual, zip(*expected)):
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-10, err_msg=source)
    return True


def test_vmap_agrees_with_a_loop():
    assert sum(map(batch_agrees, range(100, 120))) > 8


def test_gradients_agree_with_central_differences():
    assert sum(map(gradient_agrees, range(80, 100))) > 8

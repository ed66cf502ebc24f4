"""The norm of a gradient does not overflow before the gradient does."""

import numpy as np
import pytest

import gradfuse as gf


@pytest.mark.parametrize("run", [lambda f: f, gf.Jit], ids=["plain", "native"])
@pytest.mark.parametrize("size", [1e140, 1e155, 1e300, 4e307])
def test_huge_gradients_are_clipped(run, size):
    grads, clip = (np.array([3 * size]), -4 * size, np.float32([1])), run(gf.optim.clip_by_global_norm)
    assert np.hstack(clip(grads, 5.0)).tolist() == pytest.approx([3, -4, 0])
    assert np.hstack(clip(grads, np.inf)).tolist() == np.hstack(grads).tolist()
    assert run(gf.optim.global_norm)((1.5 * size, 2 * size)) == pytest.approx(2.5 * size)

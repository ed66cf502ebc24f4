"""Arrays with very many axes work up to the limit, and are refused beyond it."""

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import Interpreted

MATRIX = np.array([[1.0, 2.0], [0.5, 3.0]])


def deep(rank):
    return MATRIX.reshape((1,) * (rank - 2) + (2, 2))


@pytest.mark.parametrize("rank", [33, 64])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * 2,
        lambda x: np.where(x > 1.5, x, MATRIX[0]),
        lambda x: x @ x,
        lambda x: np.linalg.solve(x, MATRIX) * x,
        lambda x: np.linalg.svdvals(x) * x,
        lambda x: np.sort(x) * MATRIX,
        lambda x: x[..., (x.ravel()[:2] < 1.5).astype(int)] * x,
        lambda x: np.roll(x, 1, -1).cumsum(-1) * x.max(),
    ],
)
def test_many_axes_give_what_two_do(f, rank):
    def loss(x):
        return np.sum(f(x) ** 2)

    for g in (gf.Grad(loss), gf.Jit(gf.Grad(loss))):
        value, grads = g(deep(rank))
        assert value == pytest.approx(loss(MATRIX)) and grads.ndim == rank
        np.testing.assert_allclose(grads.reshape(2, 2), g(MATRIX).grads)


def test_transforms_may_add_axes_up_to_the_limit():
    assert gf.Jit(gf.Vmap(lambda s: s * deep(63)))(np.ones(2)).shape == (2, *deep(63).shape)
    assert np.array_equal(gf.Jit(gf.Jacobian(lambda x: 2 * x))(deep(32)).reshape(4, 4), 2 * np.eye(4))


@pytest.mark.parametrize("outer", [Interpreted, gf.Jit])
@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: x[None], deep(64)),
        (lambda x: np.stack([x, x]), deep(64)),
        (lambda x: np.multiply.outer(x, x), deep(33)),
        (gf.Vmap(lambda s: s * deep(64)), np.ones(2)),
        (gf.Vmap(lambda s: deep(64)), np.ones(2)),
        (gf.Vmap(lambda s: np.zeros(deep(64).shape)), np.ones(2)),
        (gf.Jacobian(lambda x: x), deep(33)),
        (gf.Jacobian(np.sin), deep(33)),
        (gf.Jacobian(lambda s: s * deep(64)), np.ones(2)),
        (gf.Hessian(lambda x: np.sum(x**3)), deep(33)),
    ],
)
def test_too_many_axes_are_refused_at_the_users_line(f, x, outer):
    with pytest.raises(gf.TransformError, match=r"LIMIT_EXCEEDED.* axes") as caught:
        outer(f)(x)
    assert caught.value.location.file == __file__

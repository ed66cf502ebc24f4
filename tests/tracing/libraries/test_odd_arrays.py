"""Arrays with very many axes, and written arrays whose entries overlap."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import gradfuse as gf
from gradfuse.base.types import broadcast_shapes
from gradfuse.transformed import Transformed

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


@pytest.mark.parametrize("outer", [Transformed, gf.Jit])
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


def test_shapes_broadcast_as_in_numpy():
    shapes = [(), (0,), (1,), (2,), (3, 1), (1, 0), (2, 1, 2)]
    for a in shapes:
        for b in shapes:
            try:
                expected = np.broadcast_shapes(a, b)
            except ValueError:
                with pytest.raises(ValueError):
                    broadcast_shapes(a, b)
            else:
                assert broadcast_shapes(a, b) == expected


def write_one(x):
    x[0, 1] = 5.0
    return x[1, 0]


@pytest.mark.parametrize("transform", [Transformed, gf.Jit])
def test_a_written_argument_is_refused_exactly_when_it_overlaps_itself(transform, entry):
    """Every pair of strides, down to half an entry, on a function that has served other calls."""
    f = transform(write_one)
    f(np.zeros((3, 2)))
    for strides in np.ndindex(15, 15):
        strides = tuple(4 * (step - 7) for step in strides)
        memory = np.zeros(40)
        x = as_strided(memory[20:], (3, 2), strides)
        starts = np.sort((np.indices(x.shape).T @ strides).ravel())
        if np.diff(starts).min() < x.itemsize:
            with pytest.raises(gf.TransformError, match=r"SIDE_EFFECT.*overlap one another") as caught:
                f(x)
            assert not memory.any() and caught.value.location.file == __file__
        else:
            assert f(x) == 0.0 and x.tolist() == [[0, 5], [0, 0], [0, 0]]
    assert f.cache_info().misses == 1


def test_an_overlapping_argument_may_be_read():
    windows = sliding_window_view(np.arange(4.0), 2, writeable=True)
    assert gf.Jit(lambda x: x.sum(1))(windows).tolist() == [1, 3, 5]


def clear_second(row):
    row[1] = 0.0
    return row[0]


@pytest.mark.parametrize("inner", [gf.Vmap(clear_second), lambda w: gf.Grad(write_one)(w).value])
def test_an_inner_transform_refuses_windows_that_overlap(inner):
    def f(x, step):
        return inner(sliding_window_view(x, 2, writeable=True)[::step])

    for outer in (Transformed, gf.Jit):
        with pytest.raises(gf.TransformError, match=r"SIDE_EFFECT.*overlap one another"):
            outer(f)(np.arange(6.0), 1)
        ours, theirs = np.arange(6.0), np.arange(6.0)
        assert np.array_equal(outer(f)(ours, 2), f(theirs, 2)) and np.array_equal(ours, theirs)


def test_an_inner_jit_sees_a_write_through_overlapping_windows():
    f = gf.Jit(lambda x: gf.Jit(write_one)(sliding_window_view(x, 2, writeable=True)))
    assert f(np.zeros(4)) == 5.0

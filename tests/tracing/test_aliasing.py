"""Writes whose reach depends on memory layout or on the path taken, and sums in awkward layouts."""

import copy
from dataclasses import dataclass

import numpy as np
import pytest

import gradfuse as gf

LAYOUTS = {
    "C": lambda x: x.copy(),
    "F": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
}


def write_to_source(x):
    flat = x.reshape(-1)
    x[0] = -1.0
    return flat * 1


def write_to_source_of_intermediate(x):
    y = x * 2
    flat = y.reshape(-1)[1:]
    y[0] = -1.0
    return flat * 1


def write_to_ravel(x):
    x.ravel()[1] = -1.0
    return x * 1


def write_to_transposed_reshape(x):
    x.T.reshape(-1)[1] = -1.0
    return x * 1


def write_to_source_of_transposed_ravel(x):
    flat = x.T.ravel()
    x[0] = -1.0
    return flat * 1


def write_to_contiguous(x):
    np.ascontiguousarray(x)[0] = -1.0
    return x * 1


def write_after_branch(x):
    y = x if x.sum() > 0 else x + 1
    y.ravel()[1] = -1.0
    return y * 1


WRITERS = [value for name, value in list(globals().items()) if name.startswith("write_")]


def agrees(transformed, plain, make):
    """False for a refusal. Any other difference fails."""
    ours, theirs = make(), make()
    try:
        result = transformed(ours)
    except gf.TransformError as error:
        assert error.code in (gf.ErrorCode.SIDE_EFFECT, gf.ErrorCode.CONTROL_FLOW)
        return False
    np.testing.assert_array_equal(result, plain(theirs))
    np.testing.assert_array_equal(ours, theirs)
    return True


@pytest.mark.parametrize("shape", [(6,), (3, 4)])
@pytest.mark.parametrize("f", WRITERS)
def test_a_write_reaches_what_it_does_in_numpy_or_is_refused(f, shape):
    x, compiled = np.arange(float(np.prod(shape))).reshape(shape), gf.Jit(f)
    for name, layout in LAYOUTS.items():
        served = agrees(compiled, f, lambda layout=layout: layout(x))
        assert served or name != "C" or f is write_after_branch


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("shape", [(2, 6), (2, 3, 4)])
@pytest.mark.parametrize("f", WRITERS)
def test_an_example_is_laid_out_as_a_slice_of_its_batch(f, shape, axis):
    def loop(batch):
        return np.stack([f(example) for example in np.moveaxis(batch, axis, 0)])

    x = np.arange(float(np.prod(shape))).reshape(shape)
    for name, layout in LAYOUTS.items():
        served = agrees(gf.Vmap(f, in_axes=axis), loop, lambda layout=layout: layout(x))
        assert served or name != "C" or axis != 0 or f is write_after_branch


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_is_served_where_no_write_can_tell(layout):
    def f(x):
        total = x.reshape(-1)[1]
        x[0] = total
        buffer = np.zeros(x.size)
        buffer.reshape(x.shape)[1] = x[0]
        return buffer

    assert agrees(gf.Jit(f), f, lambda: layout(np.arange(12.0).reshape(3, 4)))


def test_a_write_that_may_reach_an_unmapped_argument_is_not_lost():
    def f(x, shared):
        if x > 0:
            shared = shared + 1
        shared[0] = 5.0
        return x

    with pytest.raises(gf.TransformError) as caught:
        gf.Vmap(f, in_axes=(0, None))(np.array([1.0, -1.0]), np.zeros(3))
    assert caught.value.code in (gf.ErrorCode.SIDE_EFFECT, gf.ErrorCode.CONTROL_FLOW)


def test_a_long_sum_is_pairwise_wherever_the_batch_axis_lies():
    x = np.full((100_000, 2), 0.1, np.float32)
    np.testing.assert_allclose(gf.Vmap(np.sum, in_axes=1)(x), x.sum(0, dtype=float), rtol=1e-6)


def test_a_copy_in_c_order_reshapes_to_a_view_whatever_the_arguments_layout():
    def f(x):
        grid = x.copy()
        grid.ravel()[1] = 7.0
        return grid

    x = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    np.testing.assert_array_equal(gf.Jit(f)(x), f(x))


def test_a_new_array_reshapes_to_a_view_whatever_the_arguments_layout():
    def f(x):
        grid = np.zeros((2, 3))
        grid.ravel()[1] = x[1, 0]
        return grid

    assert agrees(gf.Jit(f), f, lambda: np.asfortranarray(np.arange(6.0).reshape(2, 3)))


def test_the_reshape_of_a_copied_transpose_is_not_taken_for_a_view():
    def f(x):
        y = copy.copy(x.T)
        y.reshape(-1)[1] = -1.0
        return y

    with pytest.raises(gf.TransformError, match="may or may not share memory"):
        gf.Jit(f)(np.ones((3, 4)))


def test_a_row_of_a_transposed_result_is_not_taken_to_be_contiguous():
    def write(row):
        row.ravel()[1] = -1.0
        return row.sum()

    with pytest.raises(gf.TransformError, match="may or may not share memory"):
        gf.Jit(lambda x: gf.Grad(write)((x.T * 2)[0]))(np.ones((3, 4)))


@pytest.mark.parametrize("make", [lambda x: 2 * x, np.ones_like])
def test_an_inner_transform_may_not_write_to_an_argument_that_it_also_captures(make):
    def f(x, share):
        def doubling(a):
            a *= 2
            return a @ y

        y = make(x)
        return gf.Grad(doubling)(y if share == "yes" else y.copy()).value

    assert gf.Jit(f)(np.ones(2), "no") == f(np.ones(2), "no")
    with pytest.raises(gf.TransformError, match="SIDE_EFFECT"):
        gf.Jit(f)(np.ones(2), "yes")


@dataclass(eq=False)
class Body:
    mass: float


BODIES, ROWS = [Body(1.0), Body(2.0)], [np.ones(2), np.zeros(2)]


@pytest.mark.parametrize(
    "f, args",
    [
        (lambda a, b: a is b, (ROWS[0], ROWS[0])),
        (lambda a: sum(row is not a for row in ROWS), (ROWS[0],)),
        (lambda me, bodies: sum(b.mass for b in bodies if b is not me), (BODIES[0], BODIES)),
        (lambda me: sum(b.mass for b in BODIES if b != me), (BODIES[0],)),
        (lambda me: me in BODIES, (BODIES[0],)),
        (lambda me: {BODIES[0]: 5.0}.get(me, 1.0), (BODIES[0],)),
        (lambda x: (lambda y: gf.Grad(lambda a: a.sum() * (a is y))(y))(2 * x), (ROWS[0],)),
    ],
)
def test_whether_an_argument_is_another_object_is_not_guessed(f, args):
    with pytest.raises(gf.TransformError, match="UNSUPPORTED_OP"):
        gf.Jit(f)(*args)


def test_identity_is_known_among_the_items_of_an_argument_and_for_new_objects():
    def f(bodies, x):
        pairs = sum(a.mass * b.mass for a in bodies for b in bodies if a is not b)
        return pairs, bodies[1] in bodies, np.asarray(x) is x, x.copy() is x, Body(1.0) is bodies[0]

    assert gf.Jit(f)(BODIES, ROWS[0]) == f(BODIES, ROWS[0])

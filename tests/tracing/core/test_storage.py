"""Writes whose reach depends on memory layout, and written arrays whose entries overlap."""

import copy

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import gradfuse as gf
from tests.helpers.agreement import Interpreted

LAYOUTS = {
    "C": lambda x: x.copy(),
    "F": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
}


def write_after_branch(x):
    y = x if x.sum() > 0 else x + 1
    y.ravel()[1] = -1.0
    return y * 1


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


WRITERS = [value for name, value in list(globals().items()) if name.startswith("write_")]


def is_served(transformed, plain, make):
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
        served = is_served(compiled, f, lambda layout=layout: layout(x))
        assert served or name != "C" or f is write_after_branch


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("shape", [(2, 6), (2, 3, 4)])
@pytest.mark.parametrize("f", WRITERS)
def test_an_example_is_laid_out_as_a_slice_of_its_batch(f, shape, axis):
    def loop(batch):
        return np.stack([f(example) for example in np.moveaxis(batch, axis, 0)])

    x = np.arange(float(np.prod(shape))).reshape(shape)
    for name, layout in LAYOUTS.items():
        served = is_served(gf.Vmap(f, in_axes=axis), loop, lambda layout=layout: layout(x))
        assert served or name != "C" or axis != 0 or f is write_after_branch


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_is_served_where_no_write_can_tell(layout):
    def f(x):
        total = x.reshape(-1)[1]
        x[0] = total
        buffer = np.zeros(x.size)
        buffer.reshape(x.shape)[1] = x[0]
        return buffer

    assert is_served(gf.Jit(f), f, lambda: layout(np.arange(12.0).reshape(3, 4)))


@pytest.mark.parametrize("make", [lambda x: x.copy(), lambda x: np.zeros((2, 3))], ids=["copy", "zeros"])
def test_a_new_array_reshapes_to_a_view_whatever_the_arguments_layout(make):
    def f(x):
        grid = make(x)
        grid.ravel()[1] = x[1, 0]
        return grid

    assert is_served(gf.Jit(f), f, lambda: np.asfortranarray(np.arange(6.0).reshape(2, 3)))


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


def write_one(x):
    x[0, 1] = 5.0
    return x[1, 0]


@pytest.mark.parametrize("transform", [Interpreted, gf.Jit])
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

    for outer in (Interpreted, gf.Jit):
        with pytest.raises(gf.TransformError, match=r"SIDE_EFFECT.*overlap one another"):
            outer(f)(np.arange(6.0), 1)
        ours, theirs = np.arange(6.0), np.arange(6.0)
        assert np.array_equal(outer(f)(ours, 2), f(theirs, 2)) and np.array_equal(ours, theirs)


def test_an_inner_jit_sees_a_write_through_overlapping_windows():
    f = gf.Jit(lambda x: gf.Jit(write_one)(sliding_window_view(x, 2, writeable=True)))
    assert f(np.zeros(4)) == 5.0

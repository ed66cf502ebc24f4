"""A write into a large argument costs the entries written, and an error leaves the argument as it was."""

from itertools import product

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.lowering.loops import commits
from tests.helpers.agreement import assert_agrees
from tests.helpers.loop_counts import Loops

rng = np.random.default_rng(0)
ROWS = 3000


def stamp(field, row):
    field[row : row + 3, 2:5] += 1.5


def scatter(field, picks):
    for k in picks:
        field[k, 0] += field[k, 1]
    return field[0, 0]


def write_then_look(field, picks):
    field[5] = 0.0
    return np.sum(rng_table[picks])


def old_and_new(field, row):
    old = field[row].copy()
    field[row] *= 2
    return old, field[row]


def sometimes(field, row):
    if row > 10:
        field[row] = 1.0


def descend(field, picks):
    def loss(rows):
        return np.sum(np.tanh(rows @ mixing) ** 2)

    np.add.at(field, picks, -0.1 * gf.Grad(loss)(field[picks]).grads)


rng_table, mixing = rng.random(ROWS), rng.random((16, 16))
PICKS = rng.integers(ROWS, size=20)
SMALL_WRITES = [
    (stamp, 40),
    (scatter, PICKS),
    (write_then_look, PICKS),
    (old_and_new, 7),
    (sometimes, 11),
    (descend, PICKS),
]


@pytest.mark.parametrize(("f", "where"), SMALL_WRITES)
def test_no_loop_passes_over_the_argument(f, where, entry):
    field = rng.random((ROWS, 16))
    assert_agrees(f, (field, where), (field, where))
    loops = Loops(f, field, where)
    assert any(map(commits, loops.body))
    assert max(loop.axis.extent for loop in loops.loops) < ROWS


@pytest.mark.parametrize("f", [scatter, write_then_look, descend])
def test_an_error_leaves_the_argument_as_it_was(f, entry):
    field, compiled = rng.random((ROWS, 16)), gf.Jit(f)
    compiled(field, PICKS)
    before = field.copy()
    with pytest.raises(IndexError):
        compiled(field, np.append(PICKS[1:], ROWS))
    np.testing.assert_array_equal(field, before)


def test_a_check_of_what_was_written_works_on_a_copy(entry):
    def f(field, row):
        field[row] -= 1.0
        assert field.sum() > 0

    field, compiled = np.ones((ROWS, 16)), gf.Jit(f)
    compiled(field, 3)
    assert field.sum() == 16 * (ROWS - 1)
    field[...] = 0
    with pytest.raises(AssertionError):
        compiled(field, 3)
    assert not field.any()


@pytest.mark.parametrize(
    "layout", [np.asfortranarray, lambda x: x[::-1], lambda x: x.astype(">f8"), lambda x: x + 0j]
)
def test_any_layout_gets_its_writes(layout, entry):
    ours, theirs, compiled = layout(np.ones((ROWS, 16))), np.ones((ROWS, 16)), gf.Jit(stamp)
    for row in (3, 4, 2000):
        compiled(ours, row)
        stamp(theirs, row)
    np.testing.assert_array_equal(ours, theirs)


def test_whole_arguments_may_swap_and_shift(entry):
    def f(a, b):
        a[...], b[...] = b * 2, a[::-1].copy()
        a[1:] = a[:-1]
        return a

    a, b = rng.random((2, 5000))
    assert_agrees(f, (a, b), (b, a))
    assert not np.shares_memory(gf.Jit(f)(a, b), a)


def test_a_write_that_changes_nothing_leaves_the_argument(entry):
    def f(a):
        a[...] = a
        return a[0]

    assert_agrees(f, (rng.random(5000),), (rng.random(5000),))


def fill_between(a, b, start, stop):
    for k in range(start, stop):
        a[k] += b[k] + k


def test_a_loop_between_two_positions_is_bounded_by_its_arrays(entry):
    compiled, b = gf.Jit(fill_between), rng.random(4000)
    assert any(map(commits, Loops(fill_between, np.ones(5000), b, 3, 5).body))
    ends = [-(2**62), -5001, -5000, -4001, -4000, -2, 0, 3, 3999, 4000, 4001, 5000, 5001, 2**62 - 1]
    for start, stop in product(ends, ends):
        ours, theirs = np.ones((2, 5000))
        try:
            fill_between(theirs, b, start, stop)
        except IndexError as error:
            with pytest.raises(IndexError, match=str(error)):
                compiled(ours, b, start, stop)
            theirs[...] = 1
        else:
            compiled(ours, b, start, stop)
        np.testing.assert_array_equal(ours, theirs)


def test_a_loop_that_ctrl_c_may_have_to_stop_works_on_a_copy():
    def f(field, steps):
        for _ in range(steps):
            field[0] = np.sin(field[0])

    assert not any(map(commits, Loops(f, np.ones(5000), 3).body))
    assert "copies the arguments" in gf.Jit(f).explain(np.ones(5000), 3)


def test_nothing_moves_ahead_of_the_check_that_guards_it():
    def f(field, picks, x, y):
        for k in picks:
            field[k] += 1
        return x[x > 0] @ y[y > 0]

    field = np.zeros(50_000)
    with pytest.raises(ValueError, match=r"matmul|length|size|shape"):
        gf.Jit(f)(field, PICKS, np.ones(3000), np.arange(3000.0) - 2997)
    assert not field.any()

"""Loops over lists of lists and of arrays of unequal lengths, whose items are picked by a traced index."""

import numpy as np

import gradfuse as gf
from tests.helpers.agreement import agrees, assert_agrees, assert_same, program_size, refusal

TRIANGLE = [list(range(k + 1)) for k in range(12)]


@agrees
def test_an_inner_list_has_its_own_length(x):
    total = 0.0
    for row in TRIANGLE:
        total += x[0] * len(row) + sum(x[k] for k in row[1:]) + sum(row[-2:])
        if len(row) > 1:
            total += x[row[1]]
    return total


@agrees
def test_lists_that_group_the_same_numbers_differently(x):
    first, second, k = [[1, 2], [3], [4, 5]], [[1], [2, 3], [4, 5]], int(x[0] > 0)
    return sum(first[k]), sum(second[k])


@agrees
def test_ragged_items_keep_their_identity(x):
    parts, total = [2 * x[: k + 1] for k in range(12)], 0.0
    for a in parts:
        for b in parts:
            if a is not b:
                total += a[-1] * b[-1]
    return total


@agrees
def test_a_change_that_is_undone(x):
    pairs, total = [[x[k], x[k - 1]] for k in range(12)], 0.0
    for k in range(12):
        pair = pairs[k]
        old, pair[0] = pair[0], x[7]
        total += pairs[k][0]
        pair[0] = old
    return total


def test_a_change_to_what_may_have_been_picked_is_refused():
    def f(x, k):
        lists = [[x[0]], [x[1], x[2]]]
        picked = lists[k]
        lists[1].append(x[3])
        total = sum(picked)
        lists[1].pop()
        return total

    refusal("CONTROL_FLOW", lambda x: f(x, np.argmax(x[:2])), np.ones(4))
    assert_agrees(f, (np.ones(4), np.int64(0)), (np.ones(4), np.int64(1)), traces=2)


@agrees
def test_what_needs_plain_lengths_is_unrolled(x):
    total = 0.0
    for k in range(1, 70):
        total += np.squeeze(x[:k, None]).sum()
    for part in [2 * x[:k] for k in range(70)]:
        try:
            total += part.max()
        except ValueError:
            total -= 1
    return total


def test_neighbour_lists_among_the_arguments():
    def energy(x, neighbours):
        total = 0.0
        for i, others in enumerate(neighbours):
            for j in others:
                total += x[i] * x[j]
        return total

    small, large = ((np.arange(n) / n, [list(range(k % 4)) for k in range(n)]) for n in (40, 160))
    assert_agrees(energy, small)
    assert program_size(energy, *small) == program_size(energy, *large)


def test_a_nest_of_short_loops_grows_by_one_loop_a_level():
    def search(moves, state, depth):
        if not depth:
            return state @ state
        total = 0.0
        for move in moves:
            total += search(moves, np.tanh(state + move), depth - 1)
        return total

    sizes = [program_size(lambda m, s, d=d: search(m, s, d), np.eye(4), np.ones(4)) for d in (5, 6, 7)]
    assert sizes[2] - sizes[1] == sizes[1] - sizes[0] < 20


def test_each_example_carries_its_own_shrinking_array():
    def shrunk(x, k):
        v = x[x < 100]
        while v.size > k:
            v = v[1:] * v[:-1]
        return v.sum()

    x, sizes = np.linspace(0.5, 1.5, 6), np.array([2, 4])
    batched = gf.Grad(lambda x: gf.Vmap(shrunk, (None, 0))(x, sizes).sum())
    assert_same(gf.Jit(batched)(x).grads, sum(gf.Grad(shrunk)(x, k).grads for k in sizes))

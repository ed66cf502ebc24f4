"""Lists whose lengths depend on traced values."""

import operator

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import VECTORS, agrees, assert_agrees, assert_same, program_size, refusal


@agrees
def test_filtered_list(x):
    items = []
    for v in x:
        if v > 0:
            items.append(v)
    return (
        sum(items),
        len(items),
        max(items),
        items[0],
        items[-1],
        np.mean(items),
        np.array(items).sum(),
        sum(v * v for v in items),
        1.0 if items else 2.0,
    )


@agrees
def test_appends_in_two_arms_until_a_break(x):
    items = [x[0]]
    for _i, v in enumerate(x):
        if v > 1:
            items.append(v)
        elif v < 0:
            items.append(-v)
        if v < -1.2:
            break
    return (
        sum(items),
        len(items),
        items[-1],
        items[1],
        sum([2 * v for v in items]),
        sum(items[i] * i for i in range(len(items))),
    )


@agrees
def test_every_third_trip(x):
    a, b = [], []
    for i, v in enumerate(x):
        if i % 3 == 1:
            a.append(x * v)
            b.append(i)
    return np.array(a).sum(0)[:4] + b


@agrees
def test_filtered_pairs(x):
    items = []
    for i, v in enumerate(x):
        if v > 0:
            items.append((i, v))
    return sum(i * v for i, v in items)


@agrees
def test_one_array_appended_often(x):
    items = []
    y = x[:2].copy()
    for i in range(12):
        y += 1
        if i % 2:
            items.append(y)
    return np.array(items)


@agrees
def test_write_after_last_append(x):
    items = []
    y = x[:2].copy()
    for i in range(12):
        y = y + 1
        if i % 2:
            items.append(y)
    y[0] = 9
    return np.array(items)


@agrees
def test_break_in_filtered_list(x):
    items = [v for v in x if v > 0]
    s = 0.0
    for v in items:
        if v > 1:
            break
        s += v
    else:
        s = -s
    return s + np.std(items)


@agrees
def test_filtered_to_nothing(x):
    items = [v for v in x if v > 5]
    return sum(items, 0.0), np.sum(items), max(items, default=3.0), 1.0 if not items else items[0]


@agrees
def test_one_or_two_appends(x):
    items = []
    for i in range(12):
        if i < 5:
            items.append(x[i])
        else:
            items.append(2 * x[i])
            items.append(x[i])
    return np.array(items)


@agrees
def test_optional_append_reads_the_last(x):
    items = [0.0]
    for i in range(12):
        if i % 3 == 0:
            items.append(x[i] + items[-1])
    return np.array(items)


@agrees
def test_array_of_filtered_list(x):
    items = [v for v in x if v > 0]
    a = np.array(items)
    a *= 2
    return a.sum() + sum(items)


@agrees
def test_length_while_filtering(x):
    items = []
    for i in range(12):
        if x[i] > 0:
            items.append(x[i] + len(items))
    return sum(items)


@agrees
def test_copy_of_filtered_list(x):
    items = [v for v in x if v > 0]
    return len(items + items), len(list(items)), len(items[:])


@agrees
def test_list_of_unknown_length(x):
    kept = [v for v in x if v > 3]
    return kept[1:]


def halvings(x):
    history, size = [(0, x[:1], None)], np.sum(x * x)
    while size > 1:
        size, x = size / 2, x / 2
        history.append((len(history), x[x > 0.1], None))
    return size, history


def test_such_a_list_can_be_returned():
    assert_agrees(halvings, *VECTORS, (np.zeros(12),))
    (x,) = VECTORS[0]
    found = gf.Jit(gf.Grad(halvings, aux=True))(x).value
    assert_same(found, halvings(x))
    assert type(found[1]) is list and type(found[1][-1]) is tuple and type(found[1][-1][0]) is int


def test_but_not_in_a_batch():
    def f(x, n):
        return [x * k for k in range(n[0])]

    refusal("DYNAMIC_SHAPE", f, np.ones(3), np.full((3, 1), 2), transform=gf.Vmap)


@pytest.mark.parametrize("sizes", [[3] * 40, [0, 1, 2, 5] * 10])
def test_a_long_list_of_arrays_is_packed_by_one_statement(sizes):
    def g(groups, w):
        total = 0.0
        for group in groups:
            total += np.sum(np.sin(group @ w))
        return total

    groups, w = [np.random.default_rng(k).normal(size=(n, 2)) for k, n in enumerate(sizes)], np.ones(2)
    assert program_size(g, groups, w) == program_size(g, groups * 2, w) < 40
    assert_agrees(g, (groups, w))
    assert_same(gf.Jit(gf.Grad(g))(groups, w).grads, [np.outer(np.cos(x @ w), w) for x in groups])
    both = tuple(np.stack([x, 2 * x]) for x in groups)
    assert_same(gf.Jit(gf.Vmap(g, (0, None)))(both, w), np.array([g(groups, w), g(groups, 2 * w)]))


@agrees
def test_a_stack(x):
    stack = []
    for v in x:
        while stack and stack[-1] < v:
            stack.pop()
        stack.append(v)
    return stack


@agrees
def test_a_queue(x):
    queue, total = [0], 0.0
    while queue:
        k = queue.pop(0)
        total += x[k]
        if x[k] > -0.5 and k < 5:
            queue += [2 * k + 1, 2 * k + 2]
    return total


@agrees
def test_insertion_search_and_repetition(x):
    ordered, seen, repeated = [np.float64(0)], [], []
    for v in x:
        ordered.insert(np.sum(np.array(ordered) < v), v)
        if (k := int(v)) not in seen:
            seen.append(k)
        repeated.extend([v] * k)
    return ordered, seen, repeated, sorted([v for v in np.tile(x, 4) if v > 0])


@agrees
def test_an_array_grows_like_a_list(x):
    history, table = np.ones(1), np.empty((0, 2))
    while history[-1] < 20:
        history = np.append(history, history[-1] + np.abs(x).max())
    for row in x.reshape(6, 2):
        if row[0] > 0:
            table = np.vstack([table, row])
    return history, table


class Log:
    def __init__(self):
        self.items = []

    @property
    def count(self):
        return len(self.items)


@agrees
def test_a_property_that_a_library_calls_sees_the_items(x):
    log = Log()
    for v in x:
        log.items.append(v)
    return x[0] * operator.attrgetter("count")(log)


def test_a_list_of_run_time_length_is_sorted_as_tuples_and_has_a_number_removed():
    def f(x):
        pairs, numbers = [(int(v) % 3, v) for v in x if v > 2], [v for v in x if v > 2]
        numbers.remove(x[-1])
        return sorted(pairs), sorted(numbers, key=lambda v: (v % 2, v % 3), reverse=True)

    x, g = np.arange(20.0) * 7 % 11, gf.Jit(f)
    x[-1] = 5
    assert g(x) == f(x)
    with pytest.raises(ValueError, match="not in"):
        g(-x)

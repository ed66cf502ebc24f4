"""Lists that a kept loop appended to on every trip are lists wherever they go."""

import collections
import copy
import dataclasses
import heapq
import itertools
import types

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import agrees


@agrees
def test_list_grows_under_its_loop(x):
    items = list(x)
    s = 0
    for v in items:
        s += v
        if len(items) < 15:
            items.append(v * 2)
    return s


@agrees
def test_nested_unpacking(x):
    (a, *m), k = [v * 2 for v in x], 1
    return a, len(m), k


@agrees
def test_unpacking_beside_a_name(x):
    items = a, *m = [v * 2 for v in x]
    return len(items), a, len(m)


@agrees
def test_heap_of_a_long_list(x):
    items = [i * 1.0 for i in range(12)]
    heapq.heappop(items)
    return len(items)


@dataclasses.dataclass
class Log:
    items: list = dataclasses.field(default_factory=list)


@agrees
def test_long_lists_keep_their_identity(x):
    items, other = [2 * v for v in x], [3 * v for v in x]
    holders = dict(a=items), types.SimpleNamespace(a=items), collections.deque([items]), Log(items)  # noqa: C408
    items.append(1.0)
    for row, last in zip([items, other], itertools.repeat(2.0)):
        row.append(last)
    return len(holders[0]["a"]), len(holders[1].a), len(holders[2][0]), holders[3], len(other)


@agrees
def test_long_list_in_a_zip(x):
    rows = [[2 * v for v in x], [3 * v for v in x]]
    for row, last in zip(rows, (1.0, x)):
        row.append(np.sum(last))
    return np.array(rows)


@agrees
def test_long_list_into_a_deque(x):
    items, right, left = [2 * v for v in x], collections.deque(), collections.deque()
    right += items
    left.extendleft(items)
    return list(right), list(left)


@agrees
def test_subclass_of_list_grows(x):
    class Trail(list):
        pass

    trail = Trail()
    for v in x:
        trail.append(v)
    return len(trail)


@agrees
def test_long_lists_unpacked_by_comprehensions(x):
    rows = [[k * v for v in x] for k in (1, 2)]
    lazily = itertools.starmap(lambda *items: len(items), ([k * v for v in x] for k in (1, 2)))
    return [len(rest) for _, *rest in rows], {0: len(rest) for _, *rest in rows}, sum(lazily)  # noqa: B035


@agrees
def test_long_lists_in_trees(x):
    log, table = Log(), collections.OrderedDict(items=None)
    for v in x:
        log.items.append(v)
    table["items"] = [2 * v for v in x]
    return gf.Grad(lambda log: sum(log.items))(log).value, table, copy.deepcopy(log)


class Box:
    def __init__(self, held):
        self.held = held


measure = eval("lambda box: len(box.held)")
extend = eval("lambda items: items.append(1.0)")


@agrees
def test_long_lists_in_code_without_source(x):
    items = [2 * v for v in x]
    extend(items)
    return len(items), measure(Box([3 * v for v in x]))


NUMBERS = np.linspace(1, 2, 12).tolist()
SHARED = (0.5, "unit")


@pytest.mark.parametrize(
    ("items", "read"),
    [
        ([(v, 1.0) for v in NUMBERS], lambda item: item[0]),
        ([((v, 2), "name") for v in NUMBERS], lambda item: item[0][0] * item[0][1]),
        ([{"pair": (1.0, v)} for v in NUMBERS], lambda item: item["pair"][1]),
        ([(v, SHARED) for v in NUMBERS], lambda item: item[0] * item[1][0] * (item[1] is SHARED)),
    ],
)
def test_captured_tuples_of_plain_numbers_keep_their_own(items, read):
    def f(x):
        for item in items:
            x = 0.9 * x + read(item)
        return x + read(item)

    assert gf.Jit(f)(1.0) == f(1.0)


def bump_field(item, by):
    item.v += by


def bump_entry(item, by):
    item["v"] += by


def bump_array(item, by):
    item[0] += by


@pytest.mark.parametrize(
    ("make", "bump", "read"),
    [
        (lambda v: types.SimpleNamespace(v=v), bump_field, lambda item: item.v),
        (lambda v: {"v": v}, bump_entry, lambda item: item["v"]),
        (lambda v: [v, v], bump_array, lambda item: item[0]),
        (lambda v: v * np.ones(2), bump_array, lambda item: item[0]),
    ],
)
@pytest.mark.parametrize("n", [4, 12])
def test_a_change_to_items_that_branches_appended_is_not_lost(make, bump, read, n):
    def f(x):
        items = [make(x[0])]
        for v in x:
            if v > 2:
                items.append(make(v))
        for item in items:
            bump(item, x[-1])
        return sum(read(item) for item in items)

    x = np.resize([1.2, 2.6, 2.1, 1.6], n)
    try:
        assert gf.Jit(f)(x) == pytest.approx(f(x))
    except gf.TransformError as error:
        assert error.code in ("CONTROL_FLOW", "SIDE_EFFECT")

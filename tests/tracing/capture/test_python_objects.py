"""Python objects behave as they do untraced, wherever they are kept, or the program is refused."""

import collections
import copy
import dataclasses
import itertools
import types
import weakref

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import assert_agrees, refusal

VECTORS = [(x,) for x in np.random.default_rng(0).normal(size=(5, 12))]
EXACT, REFUSED = [], []


class Box:
    def __init__(self, held):
        self.held = held


@dataclasses.dataclass
class Log:
    items: list = dataclasses.field(default_factory=list)


@EXACT.append
def variable_of_a_local_class(x):
    count = 0

    class Base:
        totals = [0.0]  # noqa: RUF012

        def step(self, v):
            nonlocal count
            if v > 0:
                count += 1
                self.totals[0] += v

    class Counter(Base):
        pass

    counter = Counter()
    for v in x:
        counter.step(v)
    return count, Base.totals


@EXACT.append
def objects_held_in_other_ways(x):
    boxes = [Box(0.0) for _ in range(4)]
    keys, members, reference, table = {boxes[0]: 1}, {boxes[1]}, weakref.ref(boxes[2]), np.array(boxes[3:])
    for v in x:
        for box in (*keys, *members, reference(), table[0]):
            box.held += v
    return [box.held for box in boxes]


@EXACT.append
def attributes_of_a_dict_and_an_exception(x):
    class Table(dict):
        pass

    table, error = Table(), ValueError()
    table.scale = error.code = 1.0
    if x[0] > 0:
        table.scale = error.code = 2.0
    return table.scale, error.code


@REFUSED.append
def order_of_a_dict(x):
    table = {"a": 1.0, "b": 2.0}
    if x[0] > 0:  # here
        table["a"] = table.pop("a")
    return next(iter(table.values()))


@EXACT.append
def long_lists_keep_their_identity(x):
    items, other = [2 * v for v in x], [3 * v for v in x]
    holders = dict(a=items), types.SimpleNamespace(a=items), collections.deque([items]), Log(items)  # noqa: C408
    items.append(1.0)
    for row, last in zip([items, other], itertools.repeat(2.0)):
        row.append(last)
    return len(holders[0]["a"]), len(holders[1].a), len(holders[2][0]), holders[3], len(other)


@EXACT.append
def long_list_in_a_zip(x):
    rows = [[2 * v for v in x], [3 * v for v in x]]
    for row, last in zip(rows, (1.0, x)):
        row.append(np.sum(last))
    return np.array(rows)


@EXACT.append
def long_list_into_a_deque(x):
    items, right, left = [2 * v for v in x], collections.deque(), collections.deque()
    right += items
    left.extendleft(items)
    return list(right), list(left)


@EXACT.append
def subclass_of_list_grows(x):
    class Trail(list):
        pass

    trail = Trail()
    for v in x:
        trail.append(v)
    return len(trail)


@EXACT.append
def long_lists_unpacked_by_comprehensions(x):
    rows = [[k * v for v in x] for k in (1, 2)]
    lazily = itertools.starmap(lambda *items: len(items), ([k * v for v in x] for k in (1, 2)))
    return [len(rest) for _, *rest in rows], {0: len(rest) for _, *rest in rows}, sum(lazily)  # noqa: B035


@EXACT.append
def long_lists_in_trees(x):
    log, table = Log(), collections.OrderedDict(items=None)
    for v in x:
        log.items.append(v)
    table["items"] = [2 * v for v in x]
    return gf.Grad(lambda log: sum(log.items))(log).value, table, copy.deepcopy(log)


measure = eval("lambda box: len(box.held)")
extend = eval("lambda items: items.append(1.0)")


@EXACT.append
def long_lists_in_code_without_source(x):
    items = [2 * v for v in x]
    extend(items)
    return len(items), measure(Box([3 * v for v in x]))


@EXACT.append
def generators_share_a_comprehensions_variable(x):
    later = [(x[i] for _ in range(1)) for i in range(3)]
    return [next(items) for items in later]


@REFUSED.append
def search_for_what_differs_between_paths(x):
    pair = (None, 1) if x[0] > 0 else (2.0, 1)
    return None in pair  # here


@REFUSED.append
def type_of_what_differs_between_paths(x):
    single = (None,) if x[0] > 0 else ("a",)
    return isinstance(*single, str)  # here


@REFUSED.append
def match_on_what_differs_between_paths(x):
    pair = (None, 1) if x[0] > 0 else ("a", 1)
    match pair:  # here
        case (None, _):
            return 1
    return 2


@pytest.mark.parametrize("function", EXACT)
def test_agrees(function):
    assert_agrees(function, *VECTORS)


@pytest.mark.parametrize("function", REFUSED)
def test_refused(function):
    refusal("CONTROL_FLOW", function, *VECTORS[0])

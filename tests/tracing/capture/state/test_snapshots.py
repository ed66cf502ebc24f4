"""A change under a traced branch or loop is found wherever the object is kept, or is refused."""

import functools
import weakref

import numpy as np

import gradfuse as gf
from tests.helpers.agreement import agrees, assert_agrees, is_refused, refusal


@agrees
def test_variable_of_a_local_class(x):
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


class Box:
    def __init__(self, held):
        self.held = held


@agrees
def test_objects_held_in_other_ways(x):
    boxes = [Box(0.0) for _ in range(4)]
    keys, members, reference, table = {boxes[0]: 1}, {boxes[1]}, weakref.ref(boxes[2]), np.array(boxes[3:])
    for v in x:
        for box in (*keys, *members, reference(), table[0]):
            box.held += v
    return [box.held for box in boxes]


@agrees
def test_attributes_of_a_dict_and_an_exception(x):
    class Table(dict):
        pass

    table, error = Table(), ValueError()
    table.scale = error.code = 1.0
    if x[0] > 0:
        table.scale = error.code = 2.0
    return table.scale, error.code


@is_refused
def test_order_of_a_dict(x):
    table = {"a": 1.0, "b": 2.0}
    if x[0] > 0:  # here
        table["a"] = table.pop("a")
    return next(iter(table.values()))


@is_refused
def test_iterator_under_a_branch(x):
    items = iter([1.0, 2.0])
    if x[0] > 0:  # here
        next(items)
    return next(items)


@is_refused
def test_new_key_under_a_branch(x):
    table = {}
    if x[0] > 0:  # here
        table["a"] = 1
    return len(table)


def test_an_inner_vmap_may_read_but_not_change_the_enclosing_functions_objects():
    def counting(x):
        seen = []

        def example(v):
            seen.append(1)
            return v * len(seen)  # here

        return gf.Vmap(example)(x)

    class Lazy:
        two = functools.cached_property(lambda self: 2.0)

    def reading(x):
        terms, lazy = [], Lazy()
        for k in range(20):
            terms.append(x[0] * k)
        return gf.Vmap(lambda v: v * terms.count(0.0) + sum(terms[::3]) + terms.copy()[2] * lazy.two)(x)

    refusal("SIDE_EFFECT", counting, np.ones(3))
    assert_agrees(reading, (np.ones(3),))


class Slotted:
    __slots__ = ("total",)


class SlottedAgain(Slotted):
    __slots__ = ("total",)


@agrees
def test_slot_that_a_subclass_declares_again(x):
    box = SlottedAgain()
    box.total = 0.0
    if x[0] > 100:
        box.total = 1.0
    return x * box.total

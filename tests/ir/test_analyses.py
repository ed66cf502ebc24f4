"""The analyses that several layers share: dataflow, intervals and windows."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gradfuse.base.types import FLAG, FLOAT64, INDEX, INT64, Type
from gradfuse.ir.builder import Builder
from gradfuse.ir.dataflow import carries_of, downstream, graph_of, upstream
from gradfuse.ir.elementwise import PRIMITIVES
from gradfuse.ir.interpreter import interpret
from gradfuse.ir.intervals import INTERVALS
from gradfuse.ir.window import Coordinate, Window, along

SCALAR = Type(FLOAT64)


@pytest.mark.parametrize("stoppable", [False, True])
def test_a_carry_depends_on_the_control_and_on_what_reaches_it_in_any_number_of_trips(stoppable):
    def shift(i, flag, x, y, z, alone):
        return flag, y, z, z, alone

    b = Builder()
    function = b.block([INDEX, FLAG, *[SCALAR] * 4], lambda n, *starts: b.loop(n, starts, shift, stoppable))
    (count, flag, x, y, z, alone), graph = function.params, graph_of(function.walk())
    carries = carries_of(function.stmts[0])
    assert [carry.start for carry in carries] == [flag, x, y, z, alone]
    assert upstream(graph, [carries[1].result]) & {*function.params} == {count, x, y, z, *[flag] * stoppable}
    assert downstream(graph, [y]) & {*function.results} == {carries[1].result, carries[2].result}


def test_a_result_of_a_branch_depends_on_the_condition_and_on_what_each_arm_yields_for_it():
    b = Builder()
    function = b.block([FLAG, *[SCALAR] * 3], lambda c, x, y, z: b.branch(c, lambda: [x, z], lambda: [y, z]))
    sources = upstream(graph_of(function.walk()), function.results[:1])
    assert [param in sources for param in function.params] == [True, True, True, False]


@pytest.mark.parametrize("name", INTERVALS)
def test_an_interval_holds_every_result(name):
    intervals, known = list(itertools.combinations_with_replacement([-5, -1, 0, 1, 2, 6], 2)), 0
    for operands in itertools.product(intervals, repeat=PRIMITIVES[name].arity):
        if interval := INTERVALS[name](*operands):
            with np.errstate(divide="ignore"):
                results = getattr(np, name)(*np.ix_(*(range(low, high + 1) for low, high in operands)))
            assert interval[0] <= results.min() and results.max() <= interval[1], operands
            known += 1
    assert known


@pytest.mark.parametrize("offset", [np.array(1), np.array([2, 0, 1])], ids=["scalar", "array"])
def test_composed_windows_show_what_one_shows_of_the_other(offset):
    window = Window.of((3, 4), [Coordinate(0, ((0, 2),), indexed=True), along(1, 4, -1)])
    view = Window.of((3,), [Coordinate(indexed=True), along(0, 1)])
    b, x = Builder(), np.arange(40.0).reshape(8, 5)

    def body(base, i, j):
        both, indices = b.compose(window, [i], view, [j])
        return [b.read(base, both, *indices)]

    function = b.block([Type(FLOAT64, x.shape), INDEX, Type(INT64, offset.shape)], body)
    assert_array_equal(interpret(function, [x, 2, offset])[0], x[2::2, :0:-1][offset, [1, 2, 3]])

"""A loop stays one loop in the program, however many trips it makes."""

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import Interpreted, agrees, assert_agrees, assert_same, program_size
from tests.helpers.loop_counts import Loops
from tests.programs.python import elimination, first_assigned_in_a_while


def smoothed(x):
    out, path = np.zeros(len(x)), []
    for t in range(2, len(x) - 1):
        out[t] = 0.5 * out[t - 1] + x[t - 1 : t + 2].sum()
        path.append(out[t] ** 2)
    k = 0
    while k < len(x):
        out[k] += 1
        k += 1
    return np.array(path).sum() + sum(v * w for v, w in zip(out, x))


def test_the_program_does_not_grow_with_the_trip_count():
    assert program_size(smoothed, np.ones(100)) == program_size(smoothed, np.ones(1_000_000))
    assert program_size(elimination, np.ones(20)) == program_size(elimination, np.ones(40))


def test_lists_and_guarded_windows_keep_a_loop_a_loop():
    def simulate(x, end):
        t, path, table = 0.0, [0.0], [0.0] * len(x)
        while t < end:
            path.append(np.sin(path[-1]) + x[0])
            t += 0.125
        for i in range(len(x)):
            if i >= 3:
                table[i] = table[i - 1] + x[i - 3 : i].sum()
        return np.array(path), np.array(table)

    assert_agrees(simulate, (np.arange(20.0), 5.0), (np.ones(20), 5.0))
    assert program_size(simulate, np.ones(50), 10.0) == program_size(simulate, np.ones(500), 100.0)


def test_a_plain_loop_has_no_flag_no_check_and_only_the_carries_that_change():
    def running_sum(x):
        for i in range(1, len(x)):
            previous = x[i - 1]
            x[i] = x[i] * previous

    text = Interpreted(running_sum).ir(np.ones(50))
    assert "i64, %2: f64[50] = loop 49, %0" in text
    assert "check" not in text and "select" not in text


def test_gradients_go_through_loops_of_unknown_length_to_second_order():
    def root(a):
        x = a
        while abs(x * x - a) > 1e-14:
            x = (x + a / x) / 2
        return x

    assert_same(tuple(gf.Jit(gf.Grad(gf.Grad(root)))(4.0)), (0.25, -1 / 32))


def test_a_variable_of_a_loop_that_did_not_run_is_unbound():
    function = gf.Jit(first_assigned_in_a_while)
    assert function(np.ones(1)) == 0.0625
    with pytest.raises(UnboundLocalError):
        function(np.full(1, np.nan))


@agrees
def test_grows_in_a_while(x):
    while abs(x).sum() < 1000:
        x = np.concatenate([x, x])
    return x


def test_a_count_that_is_an_argument_leaves_no_check_in_the_loops():
    def annuities(rates, count):
        prices = np.zeros(len(rates))
        for i in range(count):
            for _ in range(60):
                prices[i] = (prices[i] + 1) / (1 + rates[i])
        return prices

    rates = np.linspace(0, 0.1, 400)
    assert_agrees(annuities, (rates, 400), (rates, 7), (rates, -1))
    assert any(loop.lane and loop.inputs for loop in Loops(annuities, rates, 400).loops)
    with pytest.raises(IndexError, match="index 400 "):
        gf.Jit(annuities)(rates, 500)

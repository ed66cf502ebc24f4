"""Ordinary Python, compiled once and held to the plain function."""

import contextlib
import logging
import operator
import traceback

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import Interpreted, assert_agrees, assert_same, program_size
from tests.programs.python import PROGRAMS, elimination, first_assigned_in_a_while

RNG = np.random.default_rng(0)
VECTORS = [(RNG.normal(size=12),) for _ in range(3)]


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_one_trace_serves_every_path(function):
    assert_agrees(function, *VECTORS)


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


def test_python_numbers_are_specialised_only_where_tracing_needs_them():
    def repeat(x, times, rate):
        for _ in range(times):
            x = x * rate
        return x

    def history(x, times):
        return np.array([x * k for k in range(times)])

    def total(x, times):
        return sum(np.sin(x * k) for k in range(times))

    def maybe_sum(x, keep):
        return x if keep else x.sum()

    def factorial(n):
        return 1 if n < 2 else n * factorial(n - 1)

    x = np.ones(3)
    assert_agrees(repeat, (x, 3, 0.5), (x, 0, 0.1), (x, 40, 0.9))
    assert_agrees(history, (x, 20), (x + 1, 20), (x, 3), traces=2)
    assert_agrees(total, (x, 30), (x, 31), traces=2)
    assert program_size(total, x, 30) == program_size(total, x, 3000)
    assert_agrees(maybe_sum, (x, True), (x, False), (x, True), traces=2)
    assert_agrees(factorial, (5,), (6,), traces=2)
    assert_agrees(
        lambda x, step, size: x[step * size : (step + 1) * size], (np.arange(9), 0, 3), (np.arange(9), 2, 3)
    )


@pytest.mark.parametrize("transform", [Interpreted, gf.Jit])
def test_the_users_errors_are_raised_on_their_path_with_their_values(transform):
    class Negative(Exception):
        def __init__(self, value):
            super().__init__(f"got {value:.1f}")
            self.value = value

    def checked(x):
        assert x != 1, "not one"
        if x < 0:
            raise Negative(x)
        return 1 // 0 if x > 9 else x

    function = transform(checked)
    with pytest.raises(Negative, match=r"got -2\.5") as caught:
        function(-2.5)
    assert caught.value.value == -2.5
    assert "raise Negative(x)" in caught.value.__notes__[0]
    with pytest.raises(AssertionError, match="not one"):
        function(1.0)
    with pytest.raises(ZeroDivisionError):
        function(10.0)
    assert function(2.0) == 2.0 and function.cache_info().misses == 1


def test_a_variable_of_a_loop_that_did_not_run_is_unbound():
    function = gf.Jit(first_assigned_in_a_while)
    assert function(np.ones(1)) == 0.0625
    with pytest.raises(UnboundLocalError):
        function(np.full(1, np.nan))


def test_tracebacks_show_the_users_lines():
    def broken(x):
        for v in x:
            return v.no_such_attribute

    def broken_on_a_path(x):
        return x.no_such_attribute if x[0] > 0 else 1.0

    assert gf.Jit(broken_on_a_path)(-np.ones(20)) == 1.0
    with pytest.raises(AttributeError) as caught:
        gf.Jit(broken_on_a_path)(np.ones(20))
    assert "return x.no_such_attribute if" in caught.value.__notes__[0]
    with pytest.raises(AttributeError) as caught:
        gf.Jit(broken)(np.ones(20))
    ours = [frame for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__]
    assert (ours[-1].name, ours[-1].line) == ("broken", "return v.no_such_attribute")


def test_printing_and_logging_run_only_while_tracing(capsys, caplog):
    def noisy(x, step):
        print(f"step {step}: {x:.3f}", x)
        logging.getLogger("user").warning("loss %.3f at %d", x, step)
        with contextlib.nullcontext():
            return x * step

    function = gf.Jit(noisy)
    assert [function(1.5, step) for step in range(3)] == [0.0, 1.5, 3.0]
    assert len(capsys.readouterr().out.splitlines()) == len(caplog.records) == 1


def test_explicit_control_flow_works_outside_a_trace():
    total, partial_sums = gf.scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    assert_same((total, partial_sums), (6.0, np.array([0.0, 1.0, 3.0])))
    assert gf.while_loop(lambda x: x < 10, lambda x: 2 * x, 1.0) == 16.0
    assert gf.cond(False, abs, operator.neg, 2.0) == -2.0

"""A loop whose tapes would pass the budget recomputes instead, with the same gradient."""

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import assert_same, engines
from tests.helpers.loop_counts import Loops

U = np.linspace(0.1, 1.0, 300)
BUDGET = 200_000


def step(u, rate):
    return u + rate * np.sin(np.roll(u, 1) * u)


def counted(rate, u, steps=1003):
    for _ in range(steps):
        u = step(u, rate)
    return np.sum(u * u)


def until(rate, u, end):
    t, steps = 0.0, 0
    while t < end:
        u, t, steps = step(u, rate), t + 0.5 * rate, steps + 1
    return np.sum(u * u) + steps


def nested(rate, u):
    for _ in range(10):
        for _ in range(400):
            u = step(u, rate)
        u = u / np.max(u)
    return np.sum(u * u)


CASES = [(counted, ()), (counted, (1003,)), (until, (0.5,)), (nested, ())]


@engines
@pytest.mark.parametrize(("f", "rest"), CASES)
def test_the_gradient_is_the_same(f, rest, run, restore_settings):
    expected = gf.Jit(gf.Grad[0, 1](f))(0.001, U, *rest)
    gf.configure(tape_bytes=BUDGET)
    gradient = run(gf.Grad[0, 1](f))
    assert_same(gradient(0.001, U, *rest), expected)
    assert len(gradient.ir(0.001, U, *rest)) > len(gf.Jit(f).ir(0.001, U, *rest))
    assert gradient.ir(0.001, U, *rest).count("= sin ") >= 2  # the second is the recomputation


@pytest.mark.parametrize("f", [counted, nested])
def test_the_temporaries_stay_within_the_budget(f, restore_settings):
    assert Loops(gf.Grad(f), 0.001, U).arena_bytes > 10 * BUDGET
    gf.configure(tape_bytes=2 * BUDGET)
    assert Loops(gf.Grad(f), 0.001, U).arena_bytes < 4 * BUDGET


@pytest.mark.parametrize(("f", "short", "long"), [(counted, 10, 2000), (until, 0.005, 1.0)])
def test_a_loop_of_unknown_count_recomputes_once_a_call_has_shown_it_long(f, short, long, restore_settings):
    plain = gf.Jit(gf.Grad(f))
    expected = [plain(0.001, U, end) for end in (short, long, short, 0 * short)]
    gf.configure(tape_bytes=BUDGET)
    gradient, misses = gf.Jit(gf.Grad(f)), []
    for end, result in zip((short, long, short, 0 * short), expected):
        assert_same(gradient(0.001, U, end), result)
        misses.append(gradient.cache_info().misses)
    assert misses == [1, 2, 2, 2]
    assert "too long to save" in gradient.explain(0.001, U, long)


def test_second_derivatives_and_pullbacks_go_through_strips(restore_settings):
    def results():
        second = gf.Jit(gf.Grad(gf.Grad(counted)))(0.001, U)
        return second, gf.Vjp(lambda rate: counted(rate, U))(0.001)[1](2.0)

    expected = results()
    gf.configure(tape_bytes=BUDGET)
    assert_same(results(), expected)


def test_a_loop_that_draws_keeps_its_tapes(restore_settings):
    def noisy(rate, generator):
        u = U
        for _ in range(500):
            u = step(u, rate * generator.random())
        return np.sum(u)

    expected = gf.Jit(gf.Grad(noisy))(0.001, np.random.default_rng(0))
    gf.configure(tape_bytes=BUDGET)
    assert_same(gf.Jit(gf.Grad(noisy))(0.001, np.random.default_rng(0)), expected)


@pytest.mark.parametrize(("given", "error"), [(0, ValueError), (1.5, TypeError), (True, TypeError)])
def test_a_bad_budget_is_refused(given, error):
    with pytest.raises(error, match="tape_bytes"):
        gf.configure(tape_bytes=given)


def test_so_is_a_bad_variable(monkeypatch):
    monkeypatch.setenv("GRADFUSE_TAPE_BYTES", "1 GiB")
    with pytest.raises(ValueError, match="GRADFUSE_TAPE_BYTES"):
        gf.Grad(counted)(0.001, U)


def test_a_call_that_cannot_start_over_recomputes_a_large_state_at_once(restore_settings):
    def logged(rate, log, steps):
        log.append(rate)
        return counted(rate, U, steps)

    expected, log = gf.Grad(counted)(0.001, U, 500), []
    gf.configure(tape_bytes=BUDGET)
    gradient = gf.Jit(gf.Grad(logged))
    assert_same(gradient(0.001, log, 500), expected)
    assert log == [0.001] and "recomputes the loop" in gradient.explain(0.001, log, 500)


def test_no_handler_is_blamed_for_the_check_of_the_budget():
    def rollout(u, steps):
        for _ in range(steps):
            u = u * u
        return np.sum(u)

    def guarded(u, steps):
        try:
            return gf.Grad(rollout)(u, steps).grads
        except Exception:
            return u

    assert_same(gf.Jit(guarded)(U, 2), 4 * U**3)

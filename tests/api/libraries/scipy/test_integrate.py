"""Differential equations and integrals: SciPy's values, and the slopes of the problems themselves."""

import math

import numpy as np
import pytest
from scipy import integrate

import gradfuse as gf
from tests.helpers.calculus import assert_same, check, check_values

TIMES = np.linspace(0, 2, 5)
TIGHT = {"rtol": 1e-10, "atol": 1e-12}
METHODS = ("RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA")


def predators(t, z, a, b):
    return [a * z[0] - b * z[0] * z[1], -z[1] + 0.5 * z[0] * z[1] + 0.1 * np.sin(t)]


def test_slopes_reach_arguments_closures_starts_and_times():
    def f(a, b, y0, t0, times):
        def rhs(t, z, a):
            return predators(t, z, a, b)

        return integrate.solve_ivp(rhs, (t0, 2.5), y0, t_eval=times, args=(a,), **TIGHT).y

    check(f, 1.0, 0.7, np.array([2.0, 0.8]), -0.1, TIMES, step=1e-3, slopes=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_steps_where_scipy_does(method):
    def f(a, end):
        sol = integrate.solve_ivp(
            predators, (0, end), [2.0, 0.8], method, args=(a, 0.7), rtol=1e-7, atol=1e-9
        )
        return sol.t, sol.y, sol.status, sol.success

    exact = method in METHODS[:3]
    check_values(f, 1.0, -1.5, rtol=1e-7 if exact else 1e-4)


@pytest.mark.parametrize("method", ["DOP853", "Radau"])
def test_slopes_are_right_where_the_solution_is_at_rest(method):
    def f(y0, end):
        return integrate.solve_ivp(
            lambda t, y: -3 * y + np.sin(t) * y, (0, end), y0, method, t_eval=[end], **TIGHT
        ).y[0, 0]

    slope = gf.Jit(gf.Grad(f))(np.zeros(1), 2.0).grads
    np.testing.assert_allclose(slope, math.exp(-5 - math.cos(2)), 1e-7)


def test_a_stiff_problem_by_odeint():
    def f(log_rates):
        k = np.exp(log_rates)

        def rhs(y, t):
            slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
            return [back - slow, slow - fast - back, fast]

        return integrate.odeint(rhs, [1.0, 0, 0], [0, 0.4, 0.4, 4e3], rtol=1e-11, atol=1e-14, mxstep=9999)[
            :, 0
        ].sum()

    point, direction = np.log([0.04, 3e7, 1e4]), np.array([1.0, -0.5, 0.7])
    value, grads = gf.Jit(gf.Grad(f))(point)
    assert value == pytest.approx(f(point), rel=1e-9)
    expected = (f(point + 1e-3 * direction) - f(point - 1e-3 * direction)) / 2e-3
    assert grads @ direction == pytest.approx(expected, rel=1e-5)


def test_many_stiff_unknowns_and_their_curvature():
    n = 30
    shape, rate = np.sin(np.pi * np.arange(1, n + 1) / (n + 1)), 4e3 * np.sin(np.pi / (2 * n + 2)) ** 2

    def f(k):
        def heat(t, u):
            return 1e3 * k * np.diff(u, 2, prepend=0, append=0)

        return integrate.solve_ivp(heat, (0, 0.1), shape, "BDF", t_eval=[0.1], rtol=1e-8, atol=1e-10).y[14, 0]

    slope, curvature = gf.Jit(gf.Grad(gf.Grad(f)))(1.0)
    value = shape[14] * math.exp(-0.1 * rate)
    np.testing.assert_allclose([slope, curvature], [-0.1 * rate * value, (0.1 * rate) ** 2 * value], 1e-5)


def test_events_and_dense_output():
    def f(p):
        def ground(t, y):
            return y[0] - p[2]

        ground.terminal, ground.direction = True, -1
        events = [ground, lambda t, y: y[1]]
        rhs = lambda t, y: [y[1], -9.8 - p[0] * y[1]]  # noqa: E731
        sol = integrate.solve_ivp(rhs, (0, 9), [p[1], 3], events=events, dense_output=True, **TIGHT)
        landing, top = sol.t_events
        return (
            landing[0],
            top[0],
            sol.y_events[1][0, 0],
            sol.y[1, -1],
            sol.t[-1],
            sol.sol(p[0]),
            sol.sol(TIMES / 9),
        )

    check(f, np.array([0.3, 2.0, 0.1]), step=1e-3, slopes=1e-5, atol=1e-9)


def test_a_complex_state():
    def f(w):
        return integrate.solve_ivp(lambda t, y: -1j * w * y[::-1], (0, 2), [1, 0j], t_eval=TIMES, **TIGHT).y

    check_values(f, 1.3)
    assert gf.Grad(lambda w: abs(f(w)[1, -1]) ** 2)(1.3).grads == pytest.approx(
        2 * math.sin(4 * 1.3), rel=1e-7
    )


def test_a_failure_is_reported_as_scipy_does():
    def solved(a):
        return integrate.solve_ivp(lambda t, y: a * y * y, (0, 2), [1.0], t_eval=[0.1, 0.5, 1.5])

    def strict(a):
        sol = solved(a)
        if not sol.success:
            raise RuntimeError(f"no luck: {sol.message}")
        return sol.y.sum()

    f = gf.Jit(lambda a: (solved(a).y, solved(a).status))
    for a in (0.2, 1.0):
        assert_same(f(a), (solved(a).y, solved(a).status))
    with pytest.raises(RuntimeError, match=f"no luck: {solved(1.0).message}"):
        gf.Jit(strict)(1.0)


def test_a_jump_that_moves_has_no_silent_slope():
    def dosed(rate, until):
        rhs = lambda t, y: -y + (rate if t < until else 0.0)  # noqa: E731
        return integrate.solve_ivp(rhs, (0, 2), [0.0], **TIGHT).y[0, -1]

    assert gf.Jit(gf.Grad(dosed))(3.0, 1.0).grads == pytest.approx((1 - 1 / math.e) / math.e, rel=1e-7)
    with pytest.raises(gf.TransformError, match=r"NOT_DIFFERENTIABLE.*jumps"):
        gf.Jit(gf.Grad[1](dosed))(3.0, 1.0)

    def area(edge, points):
        return integrate.quad(
            lambda x: np.exp(x) if x < edge else 0.0, 0, 1, points=[edge] if points else None
        )[0]

    f = gf.Jit(gf.Grad(lambda edge: area(edge, False)))
    for edge in (0.3, 0.5):
        with pytest.raises(gf.TransformError, match=r"NOT_DIFFERENTIABLE.*jumps"):
            f(edge)
    assert gf.Grad(lambda edge: area(edge, True))(0.3).grads == pytest.approx(math.exp(0.3))
    kinked = gf.Grad(lambda k: integrate.quad(lambda x: x - k if x > k else 0.0, 0, 1)[0])
    assert gf.Jit(kinked)(0.3).grads == pytest.approx(-0.7, rel=1e-6)


def test_a_right_hand_side_with_an_effect_is_refused():
    def f(a):
        seen = []

        def rhs(t, y):
            seen.append(t)
            return a * y

        integrate.solve_ivp(rhs, (0, 1), [1.0])
        return len(seen)

    with pytest.raises(gf.TransformError, match="SIDE_EFFECT"):
        gf.Jit(f)(1.0)


def test_a_right_hand_side_that_remembers_a_number_is_refused():
    def f(a):
        last = 0.0

        def rhs(t, y):
            nonlocal last
            slope, last = a + last, t
            return [slope]

        return integrate.solve_ivp(rhs, (0, 1), [0.0]).y[0, -1]

    with pytest.raises(gf.TransformError, match="SIDE_EFFECT"):
        gf.Jit(f)(1.0)


@pytest.mark.parametrize(
    "step", [lambda x, edge: np.argmax(np.array([edge, x])), lambda x, edge: (x - edge) / abs(x - edge)]
)
def test_a_jump_without_a_comparison_is_found(step):
    with pytest.raises(gf.TransformError, match=r"NOT_DIFFERENTIABLE.*jumps"):
        gf.Grad(lambda edge: integrate.quad(step, 0, 1, edge)[0])(0.3)


def test_a_kink_that_moves_has_no_silent_curvature():
    def payoff(strike, points):
        return integrate.quad(lambda x: np.maximum(x - strike, 0), 0, 1, points=[strike] if points else None)[
            0
        ]

    def grown(least):
        return integrate.solve_ivp(lambda t, y: np.maximum(y, least), (0, 1), [1.0], rtol=1e-8).y[0, -1]

    assert gf.Grad(gf.Grad(lambda strike: payoff(strike, True)))(0.3) == pytest.approx((-0.7, 1))
    assert gf.Grad(grown)(1.5).grads == pytest.approx(math.exp(2 / 3) / 3, rel=1e-4)
    for f in (lambda x: payoff(x / 5, False), grown):
        with pytest.raises(gf.TransformError, match=r"NOT_DIFFERENTIABLE.*kink"):
            gf.Grad(gf.Grad(f))(1.5)


def test_odeint_gives_up_where_the_solution_chatters():
    y = gf.Jit(lambda a: integrate.odeint(lambda y, t: -a * np.sign(y), 1.0, [0, 0.5, 2]))(1.0)
    np.testing.assert_allclose(y[:, 0], [1, 0.5, np.nan])


@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
def test_a_narrow_peak_that_scipy_finds_counts_in_value_and_slope():
    def area(height, centre, width, floor, a, b):
        return integrate.quad(lambda x: floor + height * np.exp(-(((x - centre) / width) ** 2)), a, b)[0]

    f = gf.Jit(gf.Grad(area))
    for width, floor, a, b in [(0.4, 1.0, 0.0, 100.0), (0.15, 0.0, 0.0, 100.0), (1.4, 0.0, -np.inf, np.inf)]:
        whole, found = width * math.sqrt(math.pi), 0
        for centre in np.arange(5.0, 95):
            expected = area(1.0, centre, width, floor, a, b)
            value, slope = f(1.0, centre, width, floor, a, b)
            assert value == pytest.approx(expected, abs=1e-5)
            if abs(expected - 100 * floor - whole) < 1e-5:
                found += 1
                assert slope == pytest.approx(whole, rel=1e-5)
        assert found > 20


def test_quad_with_traced_and_infinite_limits():
    def f(k, a, b):
        bell = lambda x, k: np.exp(-k * x * x) * (b + x)  # noqa: E731
        return integrate.quad(bell, b, a, args=(k,))[0], integrate.quad(bell, -np.inf, a, args=k)[0]

    check(f, 1.3, 0.2, 1.5, step=1e-3)
    g = gf.Jit(gf.Grad(lambda k, a, b: integrate.quad(lambda x: np.exp(-k * x * x), a, b)[0]))
    for a, b, share in [(0.0, np.inf, 0.5), (np.inf, -np.inf, -1), (1.0, 1.0, 0), (np.inf, np.inf, 0)]:
        np.testing.assert_allclose(g(2.0, a, b), share * math.sqrt(math.pi / 2) * np.array([1, -0.25]), 1e-8)


def test_singular_integrands():
    def period(e):
        return integrate.quad(lambda x: e / np.sqrt(e - x * x), 0, np.sqrt(e))[0]

    np.testing.assert_allclose(gf.Jit(gf.Grad(period))(0.7), [0.7 * math.pi / 2, math.pi / 2], 1e-6)
    power = gf.Jit(gf.Grad(lambda p: integrate.quad(lambda x: x**p, 0, 1)[0]))
    np.testing.assert_allclose(power(-0.8), [5, -25], 1e-7)
    with pytest.warns(integrate.IntegrationWarning):
        assert not np.isfinite(power(-1.5).grads)


def test_the_kin_of_quad():
    def f(k):
        return (
            integrate.dblquad(lambda y, x: np.exp(k * x * y), 0, k, 0, lambda x: x)[0],
            integrate.quad(lambda x: np.exp(1j * k * x), 0, 1, complex_func=True)[0],
            integrate.quad_vec(lambda x: np.cos(k * x * TIMES), 0, 1)[0],
            integrate.fixed_quad(np.cos, 0, k, n=4)[0],
        )

    assert_same(gf.Jit(f)(0.8), f(0.8))
    total = lambda k: sum(np.sum(np.real(x)) for x in f(k))  # noqa: E731
    assert gf.Jit(gf.Grad(total))(0.8).grads == pytest.approx(
        (total(0.80001) - total(0.79999)) / 2e-5, rel=1e-7
    )


@pytest.mark.parametrize("n", [2, 5, 6])
def test_rules_on_samples(n):
    def f(y, x, dx):
        return (
            integrate.simpson(y, x=x),
            integrate.simpson(y.T, dx=dx, axis=0),
            integrate.cumulative_simpson(y, x=x, initial=dx),
            integrate.cumulative_simpson(y.T, dx=dx, axis=0),
            integrate.romb(y[:, :5], dx),
        )

    check(f, np.cos(np.arange(2.0 * n)).reshape(2, n), np.arange(n) ** 1.5 + 0.1, 0.3)

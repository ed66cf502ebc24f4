"""Higher derivatives through solvers, where the value and the lower ones are zero throughout."""

import math

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.optional import integrate

TIGHT = {"rtol": 1e-8, "atol": 1e-10}
WAVE = (1 - math.cos(150)) / 50  # the integral of sin(50 t) from 0 to 3


def area(f, end=3):
    return integrate.quad(f, 0, end)[0]


def test_an_integral_to_the_third_order():
    third = gf.Grad(gf.Grad(gf.Grad(lambda a: area(lambda t: a**3 * np.sin(50 * t)))))
    assert third(0.0).grads == pytest.approx(6 * WAVE, rel=1e-7)


def test_a_mixed_derivative_across_other_transforms():
    slope = gf.Grad(gf.Checkpoint(lambda a, b: area(lambda t: a * b * np.sin(50 * t))))
    total = gf.Grad(lambda b: np.sum(gf.Vmap(gf.Jit(slope))(np.zeros(2), b).grads))
    np.testing.assert_allclose(total(np.zeros(2)).grads, WAVE, 1e-7)


def test_captured_data_of_a_run_time_length():
    def f(a, data):
        weights = data[data > 0]
        return area(lambda t: np.sum(a * a * weights) * np.sin(50 * t))

    assert gf.Hessian(f)(0.0, np.array([1.0, -1, 2])) == pytest.approx(6 * WAVE, rel=1e-7)


def test_an_input_that_is_not_differentiated_may_have_an_infinite_slope():
    f = gf.Grad(gf.Grad(lambda a, c: area(lambda t: a * a * (np.sqrt(c * t) + np.sin(50 * t)))))
    assert f(0.0, 0.0).grads == pytest.approx(2 * WAVE, rel=1e-7)


@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_a_differential_equation(method):
    def f(a):
        def rhs(t, y):
            return a * a * np.sin(5 * t) - y * 8 * t * np.exp(-4 * t * t)

        return integrate.solve_ivp(rhs, (0, 3), [0.0], method, t_eval=[3], **TIGHT).y[0, 0]

    expected = 2 * area(lambda t: np.sin(5 * t) * np.exp(np.exp(-36) - np.exp(-4 * t * t)))
    assert gf.Jit(gf.Hessian(f))(0.0) == pytest.approx(expected, rel=1e-6)


def test_a_boundary_value_problem():
    def f(a):
        def rates(x, y):
            return np.vstack([y[1], a * a * np.sin(25 * x)])

        mesh = np.linspace(0, 1, 4)
        sol = integrate.solve_bvp(
            rates, lambda p, q: np.array([p[0], q[0]]), mesh, np.zeros((2, 4)), tol=1e-6
        )
        return sol.sol(0.3)[0]

    expected = 2 * (0.3 * math.sin(25) - math.sin(7.5)) / 625
    assert gf.Grad(gf.Grad(f))(0.0).grads == pytest.approx(expected, rel=1e-5)


def test_a_break_that_only_a_higher_derivative_sees():
    def crossing(a):
        def rhs(t, y):
            return [1 + a * a, np.where(y[0] < 0.3, 1.0, 0.0)]

        return integrate.solve_ivp(rhs, (0, 1), [0.0, 0.0], t_eval=[1]).y[1, 0]

    squared = gf.Grad(gf.Grad(lambda a: area(lambda x: np.maximum(x - 0.3 - a, 0) ** 2, 1)))
    assert squared(0.0) == pytest.approx((-0.49, 1.4), rel=1e-6)
    for f in (gf.Hessian(crossing), gf.Grad(squared)):
        with pytest.raises(gf.TransformError, match=r"NOT_DIFFERENTIABLE.*kink or a jump"):
            f(0.0)

"""`solve_bvp`, against SciPy and against calculus."""

import numpy as np
import pytest
from scipy.integrate import solve_bvp, trapezoid

import gradfuse as gf
from tests.helpers.calculus import check, check_values


def fin(k, length, heat=1.0, **options):
    return solve_bvp(
        lambda x, y: np.vstack([y[1], k * y[0] * (1 + x * y[0])]),
        lambda ya, yb: [ya[0] - heat, yb[1]],
        np.linspace(0, length, 5),
        np.zeros((2, 5)),
        **options,
    )


def test_slopes_in_the_equation_the_interval_and_the_conditions():
    check(lambda *args: fin(*args, tol=1e-7).sol([0.0, 0.4]), 2.0, 1.2, 0.8, slopes=1e-5, step=1e-3, order=1)


def test_the_mesh_is_scipys_and_moves_with_the_interval():
    def f(length):
        sol = fin(9.0, length, tol=1e-5)
        return trapezoid(sol.y[0] + sol.yp[0] ** 2, sol.x), sol.success, len(sol.x)

    check_values(f, 1.2)
    slope = gf.Grad(lambda x: f(x)[0])(1.2).grads
    assert slope == pytest.approx((f(1.200001)[0] - f(1.199999)[0]) / 2e-6, abs=1e-5)


def test_an_unknown_parameter():
    def frequency(length):
        x, y = np.linspace(0, length, 5), [[0, 1, 1, 1, 0], [1, 1, 0, -1, -1]]
        equation, ends = (
            (lambda x, y, p: [y[1], -(p[0] ** 2) * y[0]]),
            (lambda a, b, p: [a[0], b[0], a[1] - 1]),
        )
        return solve_bvp(equation, ends, x, y, p=[1.5], tol=1e-6).p[0]

    assert tuple(gf.Grad(frequency)(2.0)) == pytest.approx((np.pi / 2, -np.pi / 4), 1e-6)
    assert gf.Hessian(frequency)(2.0) == pytest.approx(np.pi / 4, 1e-5)


def test_slopes_have_their_own_mesh_and_are_nan_after_a_failure():
    at_rest = gf.Grad(lambda heat: fin(900.0, 1.0, heat).sol(0.1)[0])(0.0)
    assert at_rest.grads == pytest.approx(np.exp(-3), 1e-3)
    assert np.isnan(gf.Grad(lambda k: fin(k, 1.0, max_nodes=6).y[0, 1])(900.0).grads)


def test_a_function_that_mixes_its_nodes_is_refused():
    def f(k):
        x = np.linspace(0, 1, 5)
        return solve_bvp(lambda x, y: k * y + x.mean(), lambda a, b: a - 1, x, np.ones((1, 5))).y[0, -1]

    with pytest.raises(gf.TransformError, match="mixes its nodes"):
        gf.NoGrad(f)(0.5)

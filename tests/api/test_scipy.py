"""Transformed functions as SciPy's solvers take them, with no glue."""

import numpy as np
import pytest
from scipy import integrate, optimize

import gradfuse as gf


def rosenbrock(x, steepness=100.0):
    return np.sum(steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B", "CG", "SLSQP", "TNC"])
def test_minimize_takes_a_value_and_gradient(method):
    objective = gf.Jit(gf.Grad(rosenbrock))
    found = optimize.minimize(objective, np.zeros(4), args=(10.0,), jac=True, method=method, tol=1e-12)
    np.testing.assert_allclose(found.x, 1, atol=1e-4)
    assert objective.cache_info().misses == 1


def test_minimize_takes_a_hessian_or_its_product():
    objective, hessian = gf.Jit(gf.Grad(rosenbrock)), gf.Jit(gf.Hessian(rosenbrock))
    product = gf.Jit(lambda x, v: gf.Jvp(gf.Grad(rosenbrock))((x,), (v,)).tangent.grads)
    for second in ({"hess": hessian}, {"hessp": product}):
        found = optimize.minimize(objective, np.zeros(4), jac=True, method="trust-ncg", tol=1e-9, **second)
        np.testing.assert_allclose(found.x, 1, atol=1e-7)
    np.testing.assert_allclose(hessian(found.x), optimize.rosen_hess(found.x))


def test_dict_parameters_go_through_ravel():
    x = np.random.default_rng(0).standard_normal((30, 2))
    y = x @ [2.0, -1.0] + 0.5
    start, unravel = gf.tree.ravel({"slopes": np.zeros(2), "offset": 0.0})

    def loss(params):
        return np.mean((x @ params["slopes"] + params["offset"] - y) ** 2)

    found = optimize.minimize(gf.Jit(gf.Grad(lambda v: loss(unravel(v)))), start, jac=True, tol=1e-10)
    params = unravel(found.x)
    np.testing.assert_allclose([*params["slopes"], params["offset"]], [2, -1, 0.5], atol=1e-8)


def test_least_squares_takes_a_jacobian():
    def residuals(p, t, y):
        return p[0] * np.exp(-p[1] * t) - y

    t = np.linspace(0, 4, 25)
    jacobian = gf.Jit(gf.Jacobian(residuals))
    found = optimize.least_squares(gf.Jit(residuals), [1, 1], jacobian, args=(t, 2.5 * np.exp(-0.7 * t)))
    np.testing.assert_allclose(found.x, [2.5, 0.7], rtol=1e-7)
    np.testing.assert_allclose(found.jac, np.exp(-0.7 * t)[:, None] * np.c_[t**0, -2.5 * t], rtol=1e-6)


@pytest.mark.parametrize("method", ["Radau", "BDF"])
def test_solve_ivp_takes_a_jacobian(method):
    def stiff(t, y):
        """Solved by y = (exp(-2t), exp(-t))."""
        return np.array([-1002 * y[0] + 1000 * y[1] ** 2, y[0] - y[1] * (1 + y[1])])

    jacobian = gf.Jit(gf.Jacobian[1](stiff))
    found = integrate.solve_ivp(gf.Jit(stiff), (0, 2), [1, 1], method, jac=jacobian, rtol=1e-8, atol=1e-10)
    np.testing.assert_allclose(found.y[:, -1], np.exp([-4, -2]), rtol=1e-6)
    assert found.njev > 0
    assert jacobian(0.0, np.ones(2)).tolist() == [[-1002, 2000], [1, -3]]


@pytest.mark.parametrize("options", [{}, {"method": "trf"}, {"sigma": np.linspace(1, 2, 20)}])
def test_the_documented_jacobian_for_curve_fit(options):
    def model(x, a, b, c):
        return a * np.exp(-b * x) + c

    def by_hand(x, a, b, c):
        return np.stack([np.exp(-b * x), -a * x * np.exp(-b * x), np.ones_like(x)], axis=1)

    jac = gf.Jit(lambda x, *p: gf.Jacobian(lambda q: model(x, *q))(np.array(p, float)))
    x = np.linspace(0, 4, 20)
    y = model(x, 2.5, 1.3, 0.5) + 0.05 * np.sin(9 * x)
    ours, theirs = (optimize.curve_fit(model, x, y, [1, 1, 1], jac=j, **options) for j in (jac, by_hand))
    for pair in zip(ours, theirs):
        np.testing.assert_allclose(*pair, rtol=1e-9)

"""Minima and least squares by `scipy.optimize`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import gradfuse as gf
from tests.helpers.calculus import assert_same, check, check_values

pytestmark = pytest.mark.filterwarnings("ignore::scipy.optimize.OptimizeWarning", "ignore:delta_grad")
A = np.array([0.7, 1.9, 3.1])
T = np.linspace(0, 3, 9)
Y = 2.5 * np.exp(-0.8 * T) + 0.3 + 0.1 * np.sin(5 * T) + (T == 1.5)
DESIGN = np.cos(np.outer(T, [0, 1, 2, 3]))
EXACT = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15}


def valley(x, a):
    """Least at (a, a**2), or for x[0] <= b < a at (b, b**2)."""
    return (x[0] - a) ** 2 + 3 * (x[1] - x[0] ** 2) ** 2 + a


def valley_slope(x, a):
    return np.array([2 * (x[0] - a) - 12 * x[0] * (x[1] - x[0] ** 2), 6 * (x[1] - x[0] ** 2)])


def valley_hessian(x, a):
    return np.array([[2 - 12 * x[1] + 36 * x[0] ** 2, -12 * x[0]], [-12 * x[0], 6]])


def decay(t, size, rate, level):
    return size * np.exp(-rate * t) + level


def decay_slopes(t, size, rate, level):
    return np.stack([np.exp(-rate * t), -size * t * np.exp(-rate * t), np.ones_like(t)], 1)


def has_slopes(f, a, expected, rtol=1e-9):
    found = gf.Jvp(f)((a,), (1.0,))
    assert_same(found.value, f(a), rtol=1e-3, atol=1e-4)
    assert_allclose(found.tangent, expected, rtol, 1e-9)


SECOND = {"jac": valley_slope, "hess": valley_hessian}
METHODS = {
    **{name: {} for name in ("Nelder-Mead", "Powell", "CG", "BFGS", "L-BFGS-B", "TNC", "SLSQP", "COBYQA")},
    "COBYLA": {"options": {"rhobeg": 0.1}},
    "Newton-CG": {"jac": valley_slope, "hessp": lambda x, p, a: valley_hessian(x, a) @ p},
    **dict.fromkeys(("dogleg", "trust-ncg", "trust-exact", "trust-krylov", "trust-constr"), SECOND),
}


@pytest.mark.parametrize("method", METHODS)
def test_each_method_gives_scipys_fields_and_exact_slopes_at_its_default_tolerance(method):
    def solve(a):
        return optimize.minimize(valley, [0.5, 0.2], (a,), method, **METHODS[method])

    def both(a):
        found = solve(a)
        return found.x @ [1, 10], found

    ((_, ours), slope), theirs = gf.Grad(both, aux=True)(0.8), solve(0.8)
    assert type(ours) is optimize.OptimizeResult and ours.message == theirs.message
    for name in ours.keys() - {"message"}:
        assert gf.tree.map(np.shape, ours[name]) == gf.tree.map(np.shape, theirs[name])
    assert_allclose([*ours.x, ours.fun, ours.success], [*theirs.x, theirs.fun, theirs.success], 1e-3)
    assert_allclose(slope, 17, 1e-9)


@pytest.mark.parametrize("method", ["Nelder-Mead", "Powell", "L-BFGS-B", "TNC", "SLSQP", "trust-constr"])
def test_a_bound_that_is_active_carries_the_minimum(method):
    def solve(a, b):
        return optimize.minimize(valley, [0.4, 0.3], (a,), method, bounds=[(-1, b), (-1, 2)]).x

    slopes = gf.Jacobian[0, 1](solve)
    assert_allclose(slopes(0.8, 0.5), [[0, 0], [1, 1]], 1e-9, 1e-12)
    assert_allclose(slopes(0.8, 1.5), [[1, 1.6], [0, 0]], 1e-9, 1e-12)


def on_a_circle(a, method):
    """Least at a / sqrt(2) * (1, 1)."""
    inside = optimize.NonlinearConstraint(lambda x: x @ x, -np.inf, a * a)
    slack = optimize.LinearConstraint([[1, -a]], -9, 9)
    return optimize.minimize(lambda x: -x.sum(), [0.1, 0.2], method=method, constraints=[inside, slack]).x


def portfolio(a):
    """All goes into the first, where more bounds meet than there are variables."""
    budget = {"type": "eq", "fun": lambda w: w.sum() - 1}
    found = optimize.minimize(
        lambda w: w @ w / 9 - w @ [a, 1, 0], np.ones(3) / 3, bounds=[(0, 1)] * 3, constraints=budget
    )
    return np.append(found.x, found.fun)


def linear_programme(a):
    limits = optimize.LinearConstraint([[1, 2], [3, 1]], ub=[a, 6])
    return optimize.minimize(lambda x: -x.sum(), [0, 0], bounds=optimize.Bounds(0, a), constraints=limits).x


def joint(x, a):
    return valley(x, a), valley_slope(x, a)


ROOT_HALF = [0.5**0.5] * 2
MINIMA = {
    "SLSQP": (lambda a: on_a_circle(a, "SLSQP"), ROOT_HALF),
    "COBYLA": (lambda a: on_a_circle(a, "COBYLA"), ROOT_HALF),
    "trust-constr": (lambda a: on_a_circle(a, "trust-constr"), ROOT_HALF),
    "vertex": (lambda a: portfolio(4 * a), [0, 0, 0, -4]),
    "linear": (lambda a: linear_programme(5 * a), [-1, 3]),
    "fixed": (lambda a: optimize.minimize(valley, [0, 0], 2.0, bounds=[(a, a), (None, None)]).x, [1, 1.6]),
    "tiny": (
        lambda a: optimize.least_squares(lambda x: x * [1e-3, 1e7] - a, [1, 1], bounds=(0, np.inf)).x,
        [1e3, 1e-7],
    ),
    "brent": (lambda a: optimize.minimize_scalar(lambda x: np.cosh(x - a)).x, 1),
    "golden": (
        lambda a: optimize.minimize_scalar(lambda x: a + (x - 1) ** 2, (0, 3), method="golden").fun,
        1,
    ),
    "bounded": (lambda a: optimize.minimize_scalar(lambda x: -np.sqrt(x), bounds=(0, 2 * a)).x, 2),
    "fminbound": (
        lambda a: optimize.fminbound(lambda x, c: (x - c) ** 2, 0, 3, (a,), full_output=1)[:2],
        [1, 0],
    ),
    "on a line": (lambda a: [f(lambda x: np.cosh(x - a)) for f in (optimize.brent, optimize.golden)], [1, 1]),
    "fmin": (lambda a: optimize.fmin(valley, [0, 0], (a,), disp=0, full_output=True)[0], [1, 1.6]),
    "fmin_powell": (lambda a: optimize.fmin_powell(valley, [0, 0], (a,), disp=0), [1, 1.6]),
    "fmin_cg": (lambda a: optimize.fmin_cg(valley, [0, 0], valley_slope, (a,), disp=0), [1, 1.6]),
    "fmin_bfgs": (lambda a: optimize.fmin_bfgs(valley, [0, 0], args=(a,), disp=0), [1, 1.6]),
    "fmin_ncg": (lambda a: optimize.fmin_ncg(valley, [0.0, 0], valley_slope, args=(a,), disp=0), [1, 1.6]),
    "fmin_l_bfgs_b": (lambda a: optimize.fmin_l_bfgs_b(joint, [0, 0], args=(a,))[0], [1, 1.6]),
    "fmin_tnc": (
        lambda a: optimize.fmin_tnc(joint, [0, 0], args=(2,), bounds=[(0, a), (0, 9)], disp=0)[0],
        [1, 1.6],
    ),
    "fmin_slsqp": (
        lambda a: optimize.fmin_slsqp(valley, [0, 0], [lambda x, c: x[0] - a], args=(2,), disp=0),
        [1, 1.6],
    ),
    "fmin_cobyla": (lambda a: optimize.fmin_cobyla(np.sum, np.ones(2), lambda x: x - a), [1, 1]),
}


@pytest.mark.parametrize("name", MINIMA)
def test_known_slopes(name):
    f, expected = MINIMA[name]
    has_slopes(f, 0.8, expected, 1e-7)


def bounded_minimum(a):
    found = optimize.minimize(
        lambda x: (np.sum(np.cosh(x - a)) + x[0] * x[1], np.sinh(x - a) + x[[1, 0, 2]] * [1, 1, 0]),
        np.zeros(3),
        jac=True,
        bounds=optimize.Bounds(-9, [9, 9, a[0]]),
        options={"ftol": 0, "gtol": 1e-13},
    )
    return found.x, found.fun, found.jac


def constrained_minimum(a):
    sphere = {"type": "ineq", "fun": lambda x, r: r - x @ x, "jac": lambda x, r: -2 * x, "args": (a[0],)}
    return optimize.minimize(lambda x: x @ a, -A / 5, jac=lambda x: a, constraints=sphere, tol=1e-15).x


def robust_fit(a):
    found = optimize.least_squares(
        lambda p, y: decay(T, *p) - y,
        [2, 1, 0],
        lambda p, y: decay_slopes(T, *p),
        (-9, [9, 9, a[0] / 4]),
        loss="soft_l1",
        f_scale=a[1] / 9,
        args=(Y * a[2] / 3,),
        **EXACT,
    )
    return found.x, found.cost, found.fun, found.jac, found.grad


def weighted_fit(a):
    return optimize.curve_fit(
        decay, T * a[0], Y + a[1] * T / 20, sigma=1 + a[2] * T, jac=decay_slopes, **EXACT
    )


@pytest.mark.parametrize("f", [bounded_minimum, constrained_minimum, weighted_fit])
def test_solutions_and_their_fields_to_second_order(f):
    check(f, A, rtol=1e-6, atol=1e-7, slopes=2e-5, step=5e-3)


def misses(p, a):
    return decay(T, *p) - Y * (1 + a * T / 9)


def by_leastsq(a):
    x, covariance, info, _, _ = optimize.leastsq(
        misses, [2, 1, 0], a, full_output=True, **EXACT | {"ftol": 1e-14}
    )
    return x, covariance, info["fvec"]


def by_lsq_linear(a, method):
    found = optimize.lsq_linear(DESIGN + a * T[:, None] / 9, Y, (0.1, a), method, 1e-14)
    return found.x, found.cost, found.fun


def saturating(z):
    return np.stack([z / (1 + z), (1 + z) ** -2, -2 * (1 + z) ** -3])


CORRELATED = np.exp(-abs(T[:, None] - T))
FITS = {
    "soft_l1": lambda a: robust_fit(A * a / 0.8),
    **{
        loss: lambda a, loss=loss: (
            optimize.least_squares(misses, [2, 1, 0], loss=loss, f_scale=a / 3, args=[a], **EXACT).x
        )
        for loss in ("huber", "cauchy", "arctan")
    },
    "own loss": lambda a: (
        optimize.least_squares(misses, [2, 1, 0], "3-point", loss=saturating, kwargs={"a": a}, **EXACT).x
    ),
    "lm": lambda a: optimize.least_squares(misses, [2, 1, 0], method="lm", args=(a,), **EXACT).cost,
    "leastsq": by_leastsq,
    "correlated": lambda a: optimize.curve_fit(
        decay, T, Y, [2, 1, 0], CORRELATED + a * np.eye(9), True, jac=decay_slopes, **EXACT
    ),
    "bounded": lambda a: optimize.curve_fit(decay, T, Y, bounds=([0, a, -1], 9), method="dogbox", **EXACT),
    "omitting": lambda a: optimize.curve_fit(
        decay, T, np.where(T == 1.5, np.nan, Y + a * T / 9), nan_policy="omit", **EXACT
    ),
    "two inputs": lambda a: optimize.curve_fit(lambda x, u, v: u * x[0] + v * x[1], (T, np.cos(a * T)), Y),
    "nnls": lambda a: optimize.nnls(DESIGN - a * T[:, None] * [0, 0, 1, 0], Y * a),
    "trf": lambda a: by_lsq_linear(a, "trf"),
    "bvls": lambda a: by_lsq_linear(a, "bvls"),
}


@pytest.mark.parametrize("name", FITS)
def test_fits_against_differences(name):
    def f(a):
        return np.concatenate([np.ravel(x) for x in gf.tree.leaves(FITS[name](a))])

    found, h = gf.Jvp(f)((0.8,), (1.0,)), 0.004
    expected = (f(0.8 - 2 * h) - 8 * f(0.8 - h) + 8 * f(0.8 + h) - f(0.8 + 2 * h)) / (12 * h)
    assert_allclose(found.value, f(0.8), 1e-5, 1e-7)
    assert_allclose(found.tangent, expected, 0, 2e-4 * abs(expected).max())


def test_the_best_of_several_starts_is_kept_and_the_function_runs_once(capsys):
    def wells(x, tilt):
        print("traced")
        return (x[0] ** 2 - 1) ** 2 + tilt * x[0]

    def best(tilt):
        found = None
        for start in (-2.0, 2.0):
            trial = optimize.minimize(wells, start, tilt)
            if found is None or (trial.success and trial.fun < found.fun):
                found = trial
        return found.fun, found.x[0]

    f = gf.Jit(gf.Grad(best, aux=True))
    found = [f(tilt) for tilt in (0.3, -0.3)]
    assert capsys.readouterr().out.count("traced") <= 4
    for (value, slope), tilt in zip(found, (0.3, -0.3)):
        assert_allclose([*value, slope], [*best(tilt), best(tilt)[1]], 1e-5)
    assert "scipy.optimize.minimize" in f.explain(0.3)


def test_a_failure_has_scipys_message_and_no_slope():
    def solve(a, steps, insists):
        options = {"maxiter": steps, "gtol": 1e-30}
        found = optimize.minimize(
            valley, [-2, 3], (a,), jac=lambda x, a: valley_slope(x, a) + 1e-6, options=options
        )
        if insists and not found.success:
            raise RuntimeError(f"no luck: {found.message}")
        return found.x[1], found.success

    f = gf.Jit(gf.Grad(solve, aux=True))
    (_, success), slope = f(0.8, 2, False)
    assert not success and np.isnan(slope)
    (_, success), slope = f(0.8, 200, False)
    assert not success and np.isclose(slope, 1.6)
    assert np.isnan(gf.Hessian(lambda a: solve(a, 2, False)[0])(0.8))
    with pytest.raises(RuntimeError, match="no luck: Maximum number of iterations"):
        f(0.8, 2, True)
    with pytest.raises(RuntimeError, match="Optimal parameters not found"):
        gf.NoGrad(lambda y: optimize.curve_fit(decay, T, y, maxfev=3))(Y)


@pytest.mark.parametrize("f", [lambda x, a: abs(x[0] - a) + x @ x / 9, lambda x, a: (x.sum() - a) ** 2])
def test_a_minimum_at_a_kink_or_in_a_trough_has_a_value_and_no_slope(f):
    def solve(a):
        return optimize.minimize(f, [0.3, 0.2], a, "Nelder-Mead").x[0]

    assert_allclose(gf.NoGrad(solve)(0.8), solve(0.8), 1e-3)
    with pytest.raises(np.linalg.LinAlgError):
        gf.Grad(solve)(0.8)


def test_a_kink_is_not_taken_for_the_maximum_beside_it():
    def solve(a):
        return optimize.fminbound(lambda x: abs(x - 1) - a * (x - 1) ** 2, 0.98, 1.03)

    with pytest.raises(np.linalg.LinAlgError):
        gf.Grad(solve)(10.0)
    with pytest.raises(np.linalg.LinAlgError):
        gf.Grad(lambda a: optimize.brent(lambda x: abs(x - 1) - a * (x - 1) ** 2, (), (0.98, 1.001, 1.03)))(
            10.0
        )


SPHERE = optimize.NonlinearConstraint(lambda x: x @ x, 0, 1)


def test_a_constraint_from_outside_is_left_as_it_was():
    f = gf.Grad(
        lambda a: optimize.minimize(lambda x: np.sum((x - [a, 2]) ** 2), [0.1, 0.1], constraints=SPHERE).x[0]
    )
    assert_allclose([f(0.8).grads, f(1.5).grads], [4 / 4.64**1.5, 4 / 6.25**1.5])
    assert f.cache_info().misses == 1


def test_rosenbrock():
    functions = (
        optimize.rosen,
        optimize.rosen_der,
        optimize.rosen_hess,
        lambda x: optimize.rosen_hess_prod(x, x * x),
    )
    check(lambda x: [f(x) for f in functions], A, order=1)


def test_only_an_objective_may_write_to_its_argument():
    def folded(x, a):
        x[0] = abs(x[0])
        return (x[0] - a) ** 2

    check_values(lambda a: optimize.minimize(folded, [-1.0], a).x, 2.0, rtol=1e-6)
    with pytest.raises(gf.TransformError, match=r"SIDE_EFFECT.*its argument"):
        gf.Jit(lambda a: optimize.fsolve(folded, [-1.0], a))(2.0)


def test_what_the_steps_made_has_a_value():
    check_values(lambda a: optimize.minimize(joint, [0, 0], a, jac=True).hess_inv, 0.8, rtol=1e-5)


@pytest.mark.parametrize(
    ("f", "phrase"),
    [
        (lambda a: optimize.minimize(valley, [0, 0], a).hess_inv[0, 0], "NOT_DIFFERENTIABLE.*`hess_inv`"),
        (lambda a: optimize.minimize(valley, [0, 0], a, "L-BFGS-B").hess_inv, "UNSUPPORTED_OP.*`hess_inv`"),
        (lambda a: 1.0 * ("hess_inv" in optimize.minimize(valley, [0, 0], a, "L-BFGS-B")), "`hess_inv`"),
        (lambda a: optimize.minimize(valley, [0, 0], a, callback=print).fun, "`callback`"),
        (lambda a: optimize.minimize(valley, [0, 0], a, jac="cs").fun, "'cs'"),
        (lambda a: optimize.minimize(valley, [0, 0], a, method=print).fun, "`method`"),
        (lambda a: optimize.minimize(valley, [0, 0], a, options={"return_all": 1}).fun, "`return_all`"),
        (lambda a: optimize.fmin(valley, [0, 0], (a,), retall=True)[0][0], "`retall`"),
        (lambda a: optimize.least_squares(misses, [2, 1, 0], args=(a,), workers=2).cost, "`workers`"),
        (lambda a: optimize.root(lambda z: z - a, 1j, method="broyden1").x.real, "complex"),
        (lambda a: optimize.minimize(lambda x: float(str(x[0])) - a, [0.0]).fun, "UNSUPPORTED_OP"),
    ],
)
def test_refusals(f, phrase):
    with pytest.raises(gf.TransformError, match=phrase):
        gf.Grad(f)(0.8)

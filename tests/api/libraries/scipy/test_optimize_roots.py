"""The root finders of `scipy.optimize`."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import gradfuse as gf
from tests.helpers.calculus import assert_same, check, check_values

BRACKETING = ["bisect", "ridder", "brentq", "brenth", "toms748"]
A = np.array([0.7, 1.9, 3.1])


def wavy(x, a):
    """Only of operations that round as NumPy's do."""
    return x * (x * x - 4) * (x * x - 4 * a) - a


def wavy_slope(x, a):
    return 5 * x * x * x * x - 12 * (1 + a) * x * x + 16 * a


def wavy_bend(x, a):
    return 20 * x * x * x - 24 * (1 + a) * x


def cubic(x, a):
    return x**3 + x - a


def system(x, a):
    return [x[0] + 0.5 * (x[0] - x[1]) ** 3 - a[0], 0.5 * a[2] * (x[1] - x[0]) ** 3 + x[1] - a[1]]


def summary(found):
    return found.root, found.iterations, found.function_calls, found.converged


@pytest.mark.parametrize(
    "settings",
    [
        *({"method": method, "bracket": (-6, 7.5)} for method in BRACKETING),
        {"method": "toms748", "bracket": (-6, 7.5), "options": {"k": 2}},
        {"x0": 1.3, "x1": 1.35, "maxiter": 7},
        {"x0": 1.3, "fprime": wavy_slope, "maxiter": 5},
        {"x0": 1.3, "fprime": wavy_slope, "fprime2": wavy_bend, "maxiter": 4},
    ],
    ids=lambda settings: settings.get("method", "guess"),
)
def test_each_takes_the_steps_of_scipy_to_the_same_one_of_many_roots(settings):
    def solve(a):
        return summary(optimize.root_scalar(wavy, (a,), xtol=1e-7, **settings))

    native = gf.Jit(solve)
    assert "callback" not in native.ir(1.0)
    for a in np.linspace(0.5, 4, 40).tolist():
        assert_same(native(a), solve(a), rtol=1e-12)


SCALAR = [
    lambda a: optimize.brentq(lambda x: cubic(x, a[0] * a[1]), 0, a[2]),
    lambda a: optimize.newton(lambda x: x * x - a, np.ones(3), lambda x: 2 * x, fprime2=lambda x: 2 + 0 * x),
    lambda a: optimize.fixed_point(lambda x, c: np.cos(x) / (1 + c * x.sum()), [0.3] * 3, args=(a,)),
    lambda a: optimize.newton(lambda z: z * z + a[0] - 1j * a[1], 1 + 1j, tol=1e-13),
    lambda a: optimize.root(system, [0, 0], (a,), tol=1e-13).x,
]


@pytest.mark.parametrize("f", SCALAR)
def test_a_root_has_the_slopes_of_its_equation(f):
    check(f, A)


ROOTS = {
    **{name: lambda a, name=name: getattr(optimize, name)(cubic, 0, 3, args=(a,)) for name in BRACKETING},
    "coarse": lambda a: optimize.bisect(cubic, 0, 3, a, xtol=1e-2, full_output=True)[1].root,
    "secant": lambda a: optimize.newton(cubic, 2, args=(a,)),
    "secants": lambda a: optimize.newton(cubic, [2, 3], args=(a,), full_output=True).root[1],
    "one entry": lambda a: optimize.newton(cubic, np.array([2.0]), args=(a,))[0],
    "float32": lambda a: optimize.newton(cubic, np.float32(2), lambda x, a: 3 * x * x + 1, (a,), tol=1e-5),
    "differences": lambda a: optimize.root_scalar(cubic, a, x0=2.0).root,
    "joint": lambda a: optimize.root_scalar(lambda x: (cubic(x, a), 3 * x * x + 1), x0=2, fprime=True)[
        "root"
    ],
    "iteration": lambda a: optimize.fixed_point(lambda x: x - cubic(x, a) / 5, 0.5, method="iteration"),
    "fsolve": lambda a: optimize.fsolve(cubic, 2, a, lambda x, a: [3 * x * x + 1], True)[0][0],
    "lm": lambda a: optimize.root(lambda x: (cubic(x, a), [3 * x * x + 1]), 2, jac=True, method="lm").x[0],
    "tall": lambda a: optimize.root(lambda x: [cubic(x[0], a), 2 * cubic(x[0], a)], 2, method="lm").x[0],
    "df-sane": lambda a: optimize.root(cubic, [2], (a,), "df-sane").x[0],
    "krylov": lambda a: optimize.root(cubic, [[2, 3]], (a,), "krylov").x[0, 1],
    "broyden1": lambda a: optimize.broyden1(lambda x: cubic(x, a), [2, 1.5], f_tol=1e-4)[0],
    **{
        name: lambda a, name=name: getattr(optimize, name)(lambda x: -cubic(x, a), [1.1], alpha=0.2)[0]
        for name in ("broyden2", "anderson", "linearmixing", "diagbroyden", "excitingmixing")
    },
    "newton_krylov": lambda a: optimize.newton_krylov(lambda x: cubic(x, a), [2.0])[0],
}


@pytest.mark.parametrize("name", ROOTS)
def test_the_value_is_scipys_and_the_slope_is_exact_at_any_tolerance(name):
    found = gf.Grad(ROOTS[name])(2.0)
    assert_same(found.value, ROOTS[name](2.0), rtol=1e-6)
    assert_allclose(found.grads, 1 / 4, 1e-6 if name == "float32" else 1e-12)


def test_results_leave_as_scipys_own():
    def solve(a):
        first, second = (
            optimize.root_scalar(cubic, (a[0],), bracket=[0, 3]),
            optimize.root(system, [0, 0], (a,)),
        )
        assert isinstance(first, optimize.RootResults) and isinstance(second, optimize.OptimizeResult)
        return first, second, optimize.fsolve(system, [0, 0], (a,), full_output=True)[:3]

    for ours, theirs in zip(gf.Jit(solve)(A), solve(A)):
        assert type(ours) is type(theirs)
        np.testing.assert_equal(gf.tree.map(rounded, ours), gf.tree.map(rounded, theirs))


def rounded(x):
    return np.round(x * 1.0, 6) + 0


@pytest.mark.parametrize(
    ("solve", "error", "phrase"),
    [
        (lambda a: optimize.brentq(cubic, 5, 6, (a,)), ValueError, "different signs"),
        (lambda a: optimize.brenth(lambda x: np.log(x) - a, -1, 20), ValueError, "x=-1.0 is NaN"),
        (lambda a: optimize.ridder(cubic, 0, 3, (a,), maxiter=2), RuntimeError, "after 2 iterations"),
        (lambda a: optimize.toms748(cubic, 3, 0, (a,)), ValueError, "interval"),
        (lambda a: optimize.bisect(cubic, 0, 3, (a,), xtol=a - 2), ValueError, "xtol too small"),
        (lambda a: optimize.newton(lambda x: x * x + a, 0.0, lambda x: 2 * x), RuntimeError, "was zero"),
        (lambda a: optimize.newton(cubic, [8, 9], args=(a,), maxiter=2), RuntimeError, "all failed"),
        (lambda a: optimize.fixed_point(lambda x: x + a, 0.0, maxiter=9), RuntimeError, "after 9"),
        (lambda a: optimize.broyden1(lambda x: x * x + a, [1.0], maxiter=3), optimize.NoConvergence, None),
    ],
)
def test_a_failure_raises_as_in_scipy(solve, error, phrase):
    for f in solve, gf.NoGrad(solve):
        with pytest.raises(error, match=phrase), np.errstate(all="ignore"):
            f(2.0)


def by_fsolve(a):
    x, _, status, _ = optimize.fsolve(lambda x: x * x - a, 1.5, full_output=True)
    return x[0], status == 1


def by_secant(a):
    found = optimize.root_scalar(lambda x: x * x - a, x0=1.5, x1=1.7)
    return found.root, found.converged


def up_to_a_nan(a):
    found = optimize.root_scalar(lambda x: x - np.sqrt(a), bracket=(0, 9))
    return found.root, found.converged


@pytest.mark.parametrize("solve", [by_fsolve, by_secant, up_to_a_nan])
def test_a_program_can_branch_on_a_failure_whose_slope_is_nan(solve):
    def guarded(a, trusts):
        x, converged = solve(a)
        return x if converged or trusts else 3 * a

    a, trusts = np.array([4.0, -1.0, -1.0]), np.array([False, False, True])
    assert_allclose(gf.Jit(gf.Vmap(gf.Grad(guarded)))(a, trusts).grads, [0.25, 3, np.nan])
    forward = gf.Vmap(lambda a, trusts: gf.Jvp(guarded)((a, trusts), (1.0, None)).tangent)
    assert_allclose(forward(a, trusts), [0.25, 3, np.nan])


def test_a_partial_failure_warns_when_it_happens():
    f = gf.Jit(
        gf.Grad(lambda a: optimize.newton(lambda x: x * x - a, np.full(2, 1.3), lambda x: 2 * x).sum())
    )
    with warnings.catch_warnings(action="error"):
        assert_allclose(f(np.array([4.0, 1.0])).grads, [0.25, 0.5])
    with pytest.warns(RuntimeWarning, match="some failed"):
        assert_allclose(f(np.array([4.0, -1.0])).grads, [0.25, np.nan])
    with pytest.warns(RuntimeWarning, match="not making good progress"):
        gf.NoGrad(lambda a: optimize.fsolve(lambda x: x * x + a, 1.0))(1.0)


@pytest.mark.parametrize(
    "f",
    [lambda x, a: np.sign(x - a) + x / 9, lambda x, a: 1 / (x - a), lambda x, a: (x - a) ** 3 + (a - 1.1)],
)
def test_a_jump_a_pole_or_a_multiple_root_has_a_value_and_no_slope(f):
    def solve(a):
        return optimize.bisect(f, 0, 3, (a,))

    assert gf.NoGrad(solve)(1.1) == solve(1.1)
    with pytest.raises(np.linalg.LinAlgError):
        gf.Grad(solve)(1.1)


def test_a_jump_is_not_taken_for_the_root_beside_it():
    def solve(a):
        return optimize.bisect(lambda x: -0.01 if x < 1.5 else a - x, 1.4, 1.52)

    with pytest.raises(np.linalg.LinAlgError):
        gf.Grad(solve)(1.55)


def test_roots_nest_and_lie_in_kept_loops():
    def total(a):
        return sum([optimize.newton(lambda y: inner(y) + y - c, 1.0, tol=1e-12) for c in a])  # noqa: B023

    def inner(y):
        return optimize.brentq(cubic, -9, 9, (y,))

    a = np.linspace(0.5, 3, 50)
    found = gf.Jit(gf.Grad(total))(a)
    x = np.array([optimize.brentq(lambda x, c=c: x**3 + 2 * x - c, 0, 9) for c in a])
    assert_allclose(found.value, total(a))
    assert len(gf.Jit(total).ir(a).splitlines()) == len(gf.Jit(total).ir(a[:20]).splitlines())
    assert_allclose(found.grads, (3 * x * x + 1) / (3 * x * x + 2))


def test_a_function_without_a_derivative_still_has_a_root():
    cube = gf.Custom(lambda x: x**3, result_like=lambda x: x)

    def solve(a):
        return optimize.brentq(lambda x: cube(x) - a, 0, 3)

    check_values(solve, 2.0)
    with pytest.raises(gf.TransformError, match="NOT_DIFFERENTIABLE"):
        gf.Grad(solve)(2.0)


def test_a_function_that_counts_its_calls_is_refused():
    def solve(a):
        seen = []

        def f(x):
            seen.append(1)
            return x - a

        return optimize.brentq(f, 0, 3) * len(seen)

    with pytest.raises(gf.TransformError, match="SIDE_EFFECT"):
        gf.Jit(solve)(2.0)

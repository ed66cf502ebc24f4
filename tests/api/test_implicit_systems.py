"""Implicit's linear systems: large ones are solved without a matrix, and doubtful ones raise."""

import math

import numpy as np
import pytest
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import gradfuse as gf
from gradfuse.transforms.autodiff.implicit import MOST_DENSE
from tests.helpers.agreement import engines
from tests.helpers.optional import optimize, sparse

RNG = np.random.default_rng(0)
LARGE = MOST_DENSE + 76


def given(residual):
    """The first argument is the root, as some solver has found it."""
    return gf.Implicit(lambda x, *_: 1 * x, lambda x, _, *rest: residual(x, *rest))


def both_modes(run, residual, x, p):
    f = given(residual)
    yield lambda: run(gf.Grad[1](lambda x, p: np.sum(f(x, p))))(x, p).grads
    yield lambda: run(gf.Jvp(f))((x, p), (None, 0 * p + 1)).tangent


def ring(x, b):
    return np.tanh(0.6 * np.roll(x, 1) - 0.2 * np.roll(x, -7) + b) - x


def iterated(b):
    x = np.zeros_like(b)
    for _ in range(150):
        x = x + ring(x, b)
    return x


def test_a_hundred_thousand_unknowns_need_a_few_vectors():
    b, v = RNG.normal(size=(2, 100_000))
    f = gf.Implicit(iterated, ring)
    gradient = gf.Jit(gf.Grad(lambda b: np.sum(f(b) ** 3)))
    assert_allclose(
        gradient(b).grads, gf.Jit(gf.Grad(lambda b: np.sum(iterated(b) ** 3)))(b).grads, atol=1e-11
    )
    assert_allclose(gf.Jvp(f)((b,), (v,)).tangent, gf.Jvp(iterated)((b,), (v,)).tangent, atol=1e-11)
    report = gradient.explain(b)
    assert "callback" not in report
    assert int(report.split("temporaries: ")[1].split()[0].replace(",", "")) < 50 * b.nbytes


@engines
@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-10), (np.float32, 1e-4)])
@pytest.mark.sweep
def test_second_derivatives_and_batches_of_a_large_system(run, dtype, error):
    bs, v = RNG.normal(size=(2, LARGE)).astype(dtype), RNG.normal(size=LARGE).astype(dtype)

    def curvatures(f):
        slope = lambda b: gf.Grad(lambda b: np.sum(f(b) ** 3))(b).grads  # noqa: E731
        return gf.Vmap(
            lambda b: (gf.Jvp(slope)((b,), (v,)).tangent, gf.Grad(lambda b: slope(b) @ v)(b).grads)
        )

    ours = run(curvatures(gf.Implicit(iterated, ring)))(bs)
    assert_allclose(ours, gf.Jit(curvatures(iterated))(bs), atol=error)


def convection(n, wind):
    """Minus the Laplacian on an n by n grid, plus a central difference."""

    def residual(u, source):
        p = np.pad(u, 1)
        across = (1 + wind) * p[:-2, 1:-1] + (1 - wind) * p[2:, 1:-1]
        return 4 * u - across - p[1:-1, :-2] - p[1:-1, 2:] - source

    line = lambda w: sparse.diags([-1.0 - w, 2.0, w - 1.0], [-1, 0, 1], (n, n))  # noqa: E731
    return residual, sparse.kronsum(line(0), line(wind), "csc")


@pytest.mark.parametrize(("n", "wind"), [(20, 0.5), (120, 0.0), (120, 0.1), (60, 5.0)])
def test_a_partial_differential_equation(n, wind):
    residual, matrix = convection(n, wind)
    source, ones = RNG.normal(size=(n, n)), np.ones(n * n)
    u = sparse.linalg.spsolve(matrix, source.ravel()).reshape(n, n)
    for slopes, a in zip(both_modes(gf.Jit, residual, u, source), (matrix.T, matrix)):
        assert_allclose(slopes().ravel(), sparse.linalg.spsolve(a, ones), rtol=1e-9, atol=1e-10)


@engines
@pytest.mark.parametrize("wind", [0.0, 1e-4])
def test_a_long_chain_is_solved_directly(run, wind):
    def residual(u, source):
        p = np.pad(u, 1)
        return 2 * u - (1 + wind) * p[:-2] - (1 - wind) * p[2:] - source

    n = 100_000
    matrix = sparse.diags([-1 - wind, 2.0, wind - 1], [-1, 0, 1], (n, n), "csc")
    u = sparse.linalg.spsolve(matrix, np.ones(n))
    for slopes, a in zip(both_modes(run, residual, u, np.ones(n)), (matrix.T, matrix)):
        assert_allclose(slopes(), sparse.linalg.spsolve(a, np.ones(n)), rtol=1e-6)


@pytest.mark.parametrize("n", [3000, 3001, 3002])
def test_a_ring_with_equations_of_any_scale(n):
    scales = np.logspace(-4, 4, n)
    for slopes in both_modes(
        gf.Jit, lambda u, s: scales * (periodic(u, s) + u / 8), np.zeros(n), np.zeros(n)
    ):
        assert_allclose(slopes(), 8)


def test_a_chain_whose_diagonal_is_zero():
    def residual(x, b):
        return x.reshape(-1, 2)[:, ::-1].ravel() * 2 - b

    for slopes in both_modes(gf.Jit, residual, np.zeros(LARGE), np.zeros(LARGE)):
        assert_allclose(slopes(), 1 / 2)


@engines
def test_separate_equations_may_differ_in_scale(run):
    a = np.logspace(-100, 100, 5000)
    for slopes in both_modes(run, lambda x, a: x * x - a, a**0.5, a):
        assert_allclose(slopes(), 0.5 * a**-0.5)


@engines
def test_the_units_of_equations_and_unknowns_do_not_matter(run):
    rows, columns = np.array([1e-20, 1.0, 1e20]), np.array([1e5, 1.0, 1e-5])
    matrix, b = RNG.normal(size=(3, 3)), RNG.normal(size=3)
    f = given(lambda x, b: rows * (matrix @ (columns * x) - b))
    x, inverse = np.linalg.solve(matrix, b) / columns, np.linalg.inv(matrix) / columns[:, None]
    assert_allclose(run(gf.Jacobian[1](f))(x, b), inverse)
    assert_allclose(run(gf.Grad[1](lambda x, b: f(x, b)[0]))(x, b).grads, inverse[0])


def test_a_wide_residual_is_not_repeated_for_each_unknown():
    data, y = RNG.normal(size=(45_000, 100)), RNG.normal(size=45_000)
    f = given(lambda w, penalty, data, y: np.tanh(data @ w - y) @ data + penalty * w)
    gradient, w = gf.Jit(gf.Grad[1](lambda *args: np.sum(f(*args)))), np.zeros(100)
    for _ in range(8):
        t = np.tanh(data @ w - y)
        curvature = data.T * (1 - t * t) @ data + 2 * np.eye(100)
        w = w - np.linalg.solve(curvature, t @ data + 2 * w)
    assert_allclose(gradient(w, 2.0, data, y).grads, -np.sum(np.linalg.solve(curvature, w)))
    report = gradient.explain(w, 2.0, data, y)
    assert int(report.split("temporaries: ")[1].split()[0].replace(",", "")) < data.nbytes / 4


def periodic(u, source):
    """Any constant can be added to a root."""
    return 2 * u - np.roll(u, 1) - np.roll(u, -1) - source


def centred(x, b):
    return x - np.mean(x) - (b - np.mean(b))


def folding(x, b):
    return x - np.mean(x) + x * x - b


def branching(x, a):
    if x > -1:
        return np.cos(x) - 1 + a
    return x


def looping(x, a):
    while a < 1e-3:
        a = a + (np.cos(x) - 1) + 1e-3
    return a - 1e-3


def settling(x, a):
    """Its loop ends only if the last bits come to rest."""
    old, new = 0 * x, x
    while old != new:
        old, new = new, (new + x / new) / 2
    return new - a


def drifting(x, a):
    for _ in range(20_000):
        x = x + np.float32(2**-14)
    return x - a


TENTHS = np.arange(1, 10).reshape(3, 3) / 10
LOW_RANK = RNG.normal(size=(40, 39)) @ RNG.normal(size=(39, 40))
SINGULAR = {
    "a double root": (lambda x, a: x * x - a, 0.0, 0.0),
    "one that a solver stopped short of": (lambda x, a: x * x - a, 1e-7, 0.0),
    "a triple root": (lambda x, a: x**3 - a, -1e-5, 0.0),
    "a residual that rounds to zero": (lambda x, a: np.cos(x) - a, 1e-8, 1.0),
    "the other way round": (lambda x, a: 1 - np.cos(x) + a, 1e-8, 0.0),
    "in a branch": (branching, 1e-8, 0.0),
    "in a loop": (looping, 1e-8, 0.0),
    "in a checkpoint": (gf.Checkpoint(lambda x, a: np.cos(x) - 1 + a), 1e-8, 0.0),
    "in a sum": (lambda x, a: np.sum(np.array([np.cos(x), -1, a])), 1e-8, 0.0),
    "in a product": (lambda x, a: np.array([x * x, 1, -1, a]) @ np.ones(4), 1e-8, 0.0),
    "under a logarithm": (lambda x, a: np.log(np.cos(x)) + a, 1e-8, 0.0),
    "among constants": (lambda x, a: x * x - 2 * x + 1 - a, 1 + 1e-8, 0.0),
    "a fold": (lambda x, a: x * np.exp(x) - a, -1 + 1e-9, -1 / math.e),
    "a crossing": (lambda x, a: x * x - a * a, 1e-8, 0.0),
    "no unknown": (lambda x, a: a - 1, 3.0, 1.0),
    "terms that cancel": (lambda x, a: (0.1 + 0.2) * x - 0.3 * x - a, 1.0, 0.0),
    "one entry of many": (lambda x, a: x * x - a, np.array([1e3, 1e-9]), np.array([1e6, 0.0])),
    "a matrix": (lambda x, b: np.ones((2, 2)) @ x - b, np.ones(2), np.full(2, 2.0)),
    "but for rounding": (lambda x, b: TENTHS @ x - b, np.ones(3), TENTHS.sum(1)),
    "at zero": (lambda x, b: TENTHS @ x - b, np.zeros(3), np.zeros(3)),
    "in float32": (lambda x, b: TENTHS.astype("f") @ x - b, np.zeros(3, "f"), np.zeros(3, "f")),
    "of low rank": (lambda x, b: LOW_RANK @ x - b, np.zeros(40), np.zeros(40)),
    "touching circles": (
        lambda p, d: [p @ p - 1, (p[0] - d) ** 2 + p[1] ** 2 - 1],
        np.array([1.0, 1e-8]),
        2.0,
    ),
    "a fold that all entries share": (folding, np.full(200, 1e-6), np.zeros(200)),
    "a large fold": (folding, np.full(LARGE, 1e-4), np.zeros(LARGE)),
    "large": (periodic, np.zeros(LARGE), np.zeros(LARGE)),
    "large and solvable": (centred, np.zeros(LARGE), np.zeros(LARGE)),
    "large in float32": (centred, np.zeros(LARGE, "f"), np.zeros(LARGE, "f")),
    "large and zero": (lambda x, b: x[::-1] ** 2 - b, np.zeros(LARGE), np.zeros(LARGE)),
}


@engines
@pytest.mark.parametrize("name", SINGULAR)
@pytest.mark.sweep
def test_a_singular_root_raises(name, run):
    for slopes in both_modes(run, *SINGULAR[name]):
        with pytest.raises(LinAlgError, match=r"singular|well-conditioned") as caught:
            slopes()
        assert __file__ in caught.value.__notes__[0]


REGULAR = {
    "near a double root": (lambda x, a: x * x - 2 * x + 1 - a, 1 + 1e-5, 1e-10, 5e4),
    "tiny": (lambda x, a: x * x - a, 1e-100, 1e-200, 5e99),
    "zero, roughly": (lambda x, a: np.exp(x) - a, 1e-7, 1.0, 1),
    "loosely solved": (lambda x, a: x * x - a, 2.0001, 4.0, 0.25),
    "far from zero": (lambda t, a: np.sin(t - 2.46e9) - a, 2.46e9, 0.0, 1),
    "at a jump": (lambda x, a: (3 * x if 3 * x <= 3 else 9 * x) - a, 1.0, 3.0, 1 / 3),
    "after a loop that settles": (settling, 4.0, 2.0, 4),
    "beside a kink": (lambda x, a: x + gf.relu(x) - a, 1e-9, -1e-9, 0.5),
}


@engines
@pytest.mark.parametrize("name", REGULAR)
def test_an_awkward_root_is_accepted(name, run):
    *problem, expected = REGULAR[name]
    for slopes in both_modes(run, *problem):
        assert_allclose(slopes(), expected, rtol=1e-4)


def test_the_rounding_of_a_long_loop_is_not_overstated():
    for slopes in both_modes(gf.Jit, drifting, np.float32(0), np.float32(20_000 * 2**-14)):
        assert slopes() == 1


@engines
def test_an_ill_conditioned_matrix_is_accepted(run):
    hilbert = 1 / (1 + np.add.outer(np.arange(7), np.arange(7)))
    for slopes in both_modes(run, lambda x, b: hilbert @ x - b, np.ones(7), hilbert.sum(1)):
        assert_allclose(slopes(), np.linalg.solve(hilbert, np.ones(7)), rtol=1e-6)


@engines
@pytest.mark.parametrize("n", [1, 9, LARGE])
def test_a_result_that_is_no_root_has_a_value_and_no_slope(n, run):
    b = RNG.normal(size=n)
    x = iterated(b)
    x[0] += 0.05
    assert_allclose(run(given(ring))(x, b), x)
    for slopes in both_modes(run, ring, x, b):
        with pytest.raises(LinAlgError, match="no root"):
            slopes()


@engines
def test_a_solver_that_gives_up_quietly_is_caught(run):
    def residual(x, a):
        return x * x + a

    f = gf.Implicit(lambda a: optimize.fsolve(residual, 1.0, (a,), full_output=True)[0], residual)
    slope = run(gf.Grad(lambda a: f(a)[0]))
    with pytest.raises(LinAlgError):
        slope(1.0)
    assert_allclose(slope(-4.0), [2, -1 / 4])


@pytest.mark.parametrize(
    "linear",
    [lambda x: np.roll(x, 7), lambda x: np.roll(x, 1) + 0.9 * np.roll(x, 5), np.cumsum],
    ids=["permutation", "two shifts", "cumsum"],
)
def test_a_large_system_that_defeats_bicgstab(linear):
    solve, w = given(lambda x, b: linear(x) - b), RNG.normal(size=1100)
    slopes = gf.Jit(gf.Grad(lambda b: w @ solve(np.zeros(1100), b)))(np.zeros(1100)).grads
    assert_allclose(np.array([linear(unit) for unit in np.eye(1100)]) @ slopes, w, atol=1e-9)


def test_an_iteration_that_does_not_converge_raises():
    n = 2000  # regular, but with eigenvalues all around zero and a condition number of 1e8
    scales = np.logspace(0, 8, n)
    slopes, _ = both_modes(gf.Jit, lambda x, b: scales * np.roll(x, 7) - b, np.zeros(n), np.zeros(n))
    with pytest.raises(LinAlgError, match="did not converge"):
        slopes()


@engines
def test_entries_without_a_root_can_be_given_a_harmless_argument(run):
    root = gf.Implicit(np.sqrt, lambda x, a: x * x - a)
    f = gf.Grad(lambda a: np.sum(np.where(a > 0, root(np.where(a > 0, a, 1.0)), 0.0)))
    assert_allclose(run(f)(np.array([-1.0, 0, 4])).grads, [0, 0, 0.25])


@engines
@pytest.mark.parametrize("n", [9, LARGE])
def test_a_nan_root_has_nan_slopes(n, run):
    x = np.zeros(n)
    x[0] = np.nan
    for slopes in both_modes(run, lambda x, b: 3 * x + x[::-1] - b, x, np.zeros(n)):
        assert np.isnan(slopes()).all()
    for slopes in both_modes(run, lambda x, b: 4 * x - b, x, np.zeros(n)):
        assert_allclose(slopes(), x + 1 / 4)

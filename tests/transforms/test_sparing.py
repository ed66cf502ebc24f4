"""Work in proportion to what is used: gathers, stencils, symmetric products, maxima, pieces and bins."""

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.backend import prepared
from gradfuse.ir.linalg import TriangularSolve
from gradfuse.ir.ops import Write
from gradfuse.lowering.loops import ExternalCall, Product, walk
from tests.helpers.agreement import assert_agrees, assert_same
from tests.helpers.loop_counts import Loops
from tests.helpers.optional import scipy

rng = np.random.default_rng(0)
MESH = rng.random((5000, 8))


def assert_slope(f, x, *rest):
    """The native gradient, along a random direction, against central differences of the plain function."""
    way, step = rng.normal(size=x.shape), 1e-6
    expected = (f(x + step * way, *rest) - f(x - step * way, *rest)) / (2 * step)
    np.testing.assert_allclose(np.sum(gf.Jit(gf.Grad(f))(x, *rest).grads * way), expected, rtol=2e-6)


def gated(w, mesh, picks):
    hidden = mesh @ w + w[0]
    return (hidden * np.tanh(hidden) / np.sum(hidden**2, axis=1, keepdims=True))[picks]


@pytest.mark.parametrize("picks", [rng.integers(-5000, 5000, 40), rng.integers(5000, size=(6, 7))])
def test_rows_that_a_gather_drops_are_not_computed(picks):
    def total(w, mesh, picks):
        return np.sum(gated(w, mesh, picks) ** 2)

    w = rng.random((8, 3))
    assert_agrees(gated, (w, MESH, picks))
    assert_slope(total, w, MESH, picks)
    for f in (gated, gf.Grad(total), gf.Jacobian(gated)):
        assert not Loops(f, w, MESH, picks).over(5000)
    with pytest.raises(IndexError):
        gf.Jit(gated)(w, MESH, picks + 5000)


def test_rows_that_something_else_needs_are():
    def f(w, mesh, picks):
        hidden = np.tanh(mesh @ w)
        return (hidden - hidden.mean(axis=0))[picks]

    assert_agrees(f, (rng.random((8, 3)), MESH, np.arange(9)))


def laplacian(u):
    inner = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
    return np.sum(np.sin(inner))


def uneven(u):
    return np.sum(np.sin(u[3:-1, 2:] - 2 * u[1:-3, :-2] + u[2:-2, 1:-1]))


@pytest.mark.parametrize("f", [laplacian, uneven])
@pytest.mark.parametrize("shape", [(60, 70), (301, 203)])
def test_the_adjoint_of_a_stencil_is_a_stencil(f, shape):
    u = rng.random(shape)
    assert_slope(f, u)
    assert_same(gf.Jit(gf.Grad(f))(u).grads + 10, gf.Grad(f)(u).grads + 10)
    stmts = Loops(gf.Grad(f), u).function.stmts
    assert not any(isinstance(stmt.op, Write) and stmt.op.combine == "add" for stmt in stmts)


@pytest.mark.parametrize("n", [96, 130, 301, 500])
@pytest.mark.parametrize("gram", [lambda a: a.T @ a, lambda a: np.einsum("ki,kj->ji", a, a)])
def test_a_gram_matrix_takes_little_more_than_half_the_products(gram, n):
    a = rng.random((600, n))
    assert_same(gf.Jit(gram)(a), gram(a))
    weights = rng.random((n, n))
    assert_slope(lambda a: np.sum(weights * gram(a)), a)
    function, _ = prepared(gf.Jit(gram)._inspect((a,), {}))
    entries = sum(stmt.results[0].type.size for stmt in function.stmts if "contract" in str(stmt.op))
    assert entries <= (0.8 if n < 300 else 0.61) * n * n


def test_its_gradient_is_one_product():
    weights = rng.random((40, 40))
    assert (
        len(Loops(gf.Grad(lambda a: np.sum(weights * (a @ a.T))), rng.random((40, 30))).steps(Product)) == 2
    )


def test_the_rows_that_a_maximum_discards_are_skipped_and_ties_share():
    def farthest(planes, points):
        return np.sum(np.max(np.sum(np.abs(points[:, None] - planes), axis=2), axis=1))

    planes, points = rng.random((100, 12)), rng.random((300, 12))
    planes[70] = planes[3] = 2.0
    compiled = gf.Jit(gf.Grad(farthest))
    assert_same(compiled(planes, points), gf.Grad(farthest)(planes, points))
    assert np.all(compiled(planes, points).grads[[3, 70]] == 150)
    assert "vector.reduce.or" in compiled.llvm(planes, points)


def appended(x):
    rows = np.empty((len(x), 16))
    for i, v in enumerate(x):
        rows[i] = v * np.arange(16.0)
    return np.append(rows, x)


def stacked(x):
    return np.concatenate([np.cumsum(np.outer(x, np.arange(k, k + 4.0)), axis=0) for k in (1, 2)])


@pytest.mark.parametrize("f", [appended, stacked])
def test_pieces_are_built_where_they_end_up(f):
    x = rng.random(3000)
    assert_agrees(f, (x,))
    assert Loops(f, x).largest_temporary < 3000


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
@pytest.mark.parametrize(
    ("bins", "limits"), [(1, (0, 5)), (10, (0, 1)), (7, (-0.3, 40)), (2000, (0.1, 5)), (33, None)]
)
def test_equal_bins_need_no_search(bins, limits, dtype):
    def counts(x):
        return np.histogram(x, bins, limits)[0]

    edges = np.linspace(*(limits or (-1, 6)), bins + 1)
    x = np.concatenate(
        [edges, np.nextafter(edges, 9), np.nextafter(edges, -9), rng.uniform(-1, 6, 500)]
    ).astype(dtype)
    if limits and dtype != np.int64:
        x[-3:] = np.nan, np.inf, -np.inf
    np.testing.assert_array_equal(gf.Jit(counts)(x), counts(x), strict=True)
    assert not Loops(counts, x).steps(ExternalCall)


def test_what_a_gram_matrix_discards_adds_nothing():
    x = np.array([[np.inf, 1, 1, 1], [1, 1, 1, 1]])
    grads = gf.Jit(gf.Grad(lambda x: (x.T @ x)[:2, 2:].sum()))(x).grads
    np.testing.assert_array_equal(grads[0], [2, 2, np.inf, np.inf])


def test_bins_narrower_than_the_numbers_are_an_error():
    with pytest.raises(ValueError, match="Too many bins"):
        gf.Jit(lambda x: np.histogram(x, 100)[0])(np.array([1.0, np.nextafter(1, 2)]))


@pytest.mark.parametrize("n", [336, 401])
def test_the_solves_in_the_gradient_of_a_factor_are_mostly_products(n):
    def f(x):
        return np.sum((np.linalg.cholesky(x @ x.T + np.eye(n)) @ np.sin(np.arange(n))) ** 2 * np.arange(n))

    x = rng.normal(size=(n, 30))
    assert_slope(f, x)
    solves = [s for s in Loops(gf.Grad(f), x).function.stmts if isinstance(s.op, TriangularSolve)]
    assert solves and all(s.operands[0].type.shape[0] <= n / 4 for s in solves)


@pytest.mark.parametrize(("lower", "unit"), [(True, False), (False, False), (False, True)])
def test_a_large_solve_reads_only_its_triangle(lower, unit):
    def solve(a, b):
        return scipy.linalg.solve_triangular(a, b, lower=lower, unit_diagonal=unit, check_finite=False)

    a, b = rng.random((350, 350)) / 350 + np.eye(350), rng.random((350, 300)) + 1
    a[np.tri(350, k=-1, dtype=bool).T if lower else np.tri(350, k=-1, dtype=bool)] = np.nan
    assert_same(gf.Jit(solve)(a, b), solve(a, b))


def test_concatenations_that_begin_alike_clear_and_copy_nothing_more():
    def f(x, first):
        shifted = np.concatenate([[first], x[:-1]]) * x
        return np.concatenate([[first], shifted[:-1]]) - x

    args = rng.random(5000), 2.0
    assert_agrees(f, args)
    assert len(Loops(f, *args).loops) <= 4


def test_under_jacobian_each_row_takes_all_its_trips():
    def blend(theta, basis, weights):
        out = np.zeros((len(basis), 3))
        for k in range(weights.shape[1]):
            out += weights[:, k, None] * (basis @ np.sin((k + 1) * theta).reshape(4, 3))
        return out

    args = rng.random(12), rng.random((5000, 4)), rng.random((5000, 20))
    np.testing.assert_allclose(gf.Jit(gf.Jacobian(blend))(*args), gf.Jacobian(blend)(*args), atol=1e-12)
    trips = [loop for loop in Loops(gf.Jacobian(blend), *args).over(20) if not loop.independent]
    assert trips and not any(getattr(s, "axis", None) and s.axis.extent == 5000 for s, _ in walk(trips))


def test_the_gradient_of_a_cholesky_factor_skips_its_zeros():
    def f(a, noise):
        return np.sum((np.linalg.cholesky(a @ a.T + np.eye(len(a))) @ noise) ** 4)

    a, noise = rng.normal(size=(250, 5)), rng.normal(size=250)
    assert_slope(f, a, noise)
    products = Loops(gf.Grad(f), a, noise).steps(Product)
    assert max(np.prod(product.extents) for product in products) <= 250**3 / 4


def test_a_small_power_of_a_field_is_computed_again_and_not_saved():
    def spread(x, steps):
        for _ in range(steps):
            x = x - 0.01 * x**5 * np.roll(x, 1)
        return np.sum(x)

    x = rng.random(1000)
    saved = [line for line in gf.Jit(gf.Grad(spread)).explain(x, 20).splitlines() if "saves" in line]
    assert len(saved) == 1 and "8,000 bytes in each trip" in saved[0]
    assert_slope(lambda x: spread(x, 20), x)


@pytest.mark.parametrize("shift", [-301, -300, -1, 0, 1, 300, 301])
def test_a_periodic_index_needs_no_division(shift):
    def rotated(x):
        return np.array([x[(i + shift) % 300] for i in range(300)])

    x, jitted = np.arange(300.0), gf.Jit(rotated)
    np.testing.assert_array_equal(jitted(x), rotated(x))
    assert ("remainder" in jitted.ir(x)) == (abs(shift) > 300)
    assert "check" not in jitted.ir(x)

"""Sparse solvers, which are differentiated as the systems that they solve."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

import gradfuse as gf
from gradfuse.libraries.scipy.sparse.linalg import superlu
from tests.helpers.calculus import assert_same, check, check_values

N = 6
K, B = np.linspace(0.5, 1.5, N), np.cos(np.arange(N))


def system(k, wind=0.3):
    return sparse.diags([-k[1:] - wind, 3 + k, wind - k[1:]], [-1, 0, 1], format="csc")


CONSTANT = system(K)
FACTORS, SOLVE = linalg.splu(CONSTANT), linalg.factorized(CONSTANT)


def dense_gradient(k, b, wind):
    return gf.GradAll(lambda k, b: np.sum(np.sin(np.linalg.solve(system(k, wind).toarray(), b))))(k, b).grads


def test_direct_solvers():
    def f(k, b):
        A = system(k)
        lu = linalg.splu(A, permc_spec="NATURAL")
        triangle = linalg.spsolve_triangular(sparse.tril(A, format="csr"), b)
        return linalg.spsolve(A.tocsr(), b), lu.solve(np.outer(b, k[:2]), "T"), triangle, FACTORS.solve(b)

    check(f, K, B)


def test_complex_systems():
    def f(k, b):
        lu = linalg.splu(system(k, 0.5j * k[0]))
        return lu.solve(b) + lu.solve(b, "T") * 2 + lu.solve(b, "H") * 3

    check(f, K, B + 1j * K, order=1)


def test_the_action_of_the_exponential():
    check(lambda k, b: linalg.expm_multiply(-2 * system(k), b), K, B, order=1)


def test_other_spellings():
    def f(k, b):
        A, upper = system(k), sparse.triu(system(k), format="csr")
        return (
            *(linalg.spsolve(A, b[:, None]), linalg.spsolve(CONSTANT, b), SOLVE(b), linalg.factorized(A)(b)),
            linalg.spsolve(A.astype(np.float32), np.arange(N)),
            linalg.spsolve(A, sparse.csc_array(b[:, None])),
            linalg.spsolve_triangular(upper, b, lower=False, unit_diagonal=True),
            linalg.spilu(A).solve(b),
            linalg.inv(A).toarray(),
            linalg.spsolve(A, CONSTANT).toarray(),
        )

    check_values(f, K, B)


def test_a_system_whose_size_is_found_at_run_time():
    def f(k, fixed):
        free = np.setdiff1d(np.arange(N), fixed)
        return np.sum(linalg.spsolve(system(k)[free][:, free] + sparse.eye(len(free)), B[free]) ** 2)

    slope = gf.Jit(gf.Grad(f))
    for fixed in (np.array([0, 5]), np.array([2, 2])):
        expected = (f(K * (1 + 1e-6), fixed) - f(K * (1 - 1e-6), fixed)) / 2e-6
        np.testing.assert_allclose(slope(K, fixed).grads @ K, expected, 1e-6)


def test_a_matrix_is_factored_once_unless_its_ticket_has_expired(monkeypatch):
    def steps(k):
        lu, u = linalg.splu(system(k)), B
        for _ in range(20):
            u = lu.solve(3 * u)
        return u @ u

    slope = gf.Jit(gf.Grad(steps))
    expected, calls, factored = slope(K), [], superlu.Factoring._factored
    monkeypatch.setattr(superlu.Factoring, "_factored", lambda *args: calls.append(1) or factored(*args))
    slope(K)
    assert len(calls) == 1
    assert "splu" in slope.explain(K)
    monkeypatch.setattr(superlu, "_MOST_KEPT", 0)
    assert_same(slope(K), expected)
    assert len(calls) > 20


def test_a_singular_matrix_is_reported_as_scipy_does():
    k = np.array([1.0, 0.0])
    with pytest.warns(linalg.MatrixRankWarning):
        value, grads = gf.Grad(lambda k: linalg.spsolve(sparse.diags(k, format="csc"), np.ones(2))[0])(k)
    assert np.isnan([value, *grads]).all()
    with pytest.raises(RuntimeError, match="singular"):
        gf.NoGrad(lambda k: linalg.splu(sparse.diags(k, format="csc")).solve(k))(k)
    with pytest.raises(np.linalg.LinAlgError):
        gf.NoGrad(lambda k: linalg.spsolve_triangular(sparse.diags(k, format="csr"), k))(k)


def test_conjugate_gradients_to_second_order():
    check(lambda k, b: linalg.cg(system(k, 0), b, rtol=1e-12)[0], K, B)


SOLVERS = [(linalg.cg, 0), (linalg.bicgstab, 0.3), (linalg.gmres, 0.3)]
WAYS = {
    "alone": lambda solve, A, b: solve(A, b, rtol=1e-10),
    "Jacobi": lambda solve, A, b: solve(A, b, b, rtol=0, atol=1e-10, M=sparse.diags(1 / A.diagonal())),
    "constant factors": lambda solve, A, b: solve(
        A, b, rtol=1e-10, M=linalg.LinearOperator(A.shape, lambda r: r / 4)
    ),
    "operators": lambda solve, A, b: solve(
        linalg.LinearOperator(A.shape, lambda x: A @ x), b, rtol=1e-10, M=linalg.aslinearoperator(abs(A))
    ),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("solve", "wind"), SOLVERS)
def test_iterative_solvers(solve, wind, way):
    def f(k, b):
        x, info = WAYS[way](solve, system(k, wind), b)
        return np.sum(np.sin(x)), info

    (value, info), grads = gf.GradAll(f, aux=True)(K, B)
    assert_same((value, info), f(K, B), 1e-8)
    assert_same(grads, dense_gradient(K, B, wind), 1e-6, 1e-8)


def test_incomplete_factors_precondition_and_have_no_derivative():
    def f(k, b):
        A = system(k)
        return np.sum(
            np.sin(linalg.gmres(A, b, rtol=1e-10, M=linalg.LinearOperator(A.shape, linalg.spilu(A).solve))[0])
        )

    assert_same(gf.Jit(gf.GradAll(f))(K, B).grads, dense_gradient(K, B, 0.3), 1e-6)
    with pytest.raises(gf.TransformError, match="NOT_DIFFERENTIABLE"):
        gf.Grad(lambda k: linalg.spilu(system(k)).solve(B)[0])(K)


@pytest.mark.parametrize(
    "solve", [linalg.cg, linalg.bicgstab, lambda *a, **k: linalg.gmres(*a, **k, restart=2)]
)
def test_a_solver_that_fails_says_so_and_has_no_slope(solve):
    def f(k):
        x, info = solve(system(k, 0), B, maxiter=1)
        return x[0], info

    (value, info), grads = gf.Grad(f, aux=True)(K)
    assert_same((value, info), f(K))
    assert info == 1
    assert np.isnan(grads).all()

"""scipy.linalg against SciPy and calculus. Cholesky and triangular solves are tested with np.linalg."""

import inspect
import warnings

import numpy as np
import pytest
import scipy.linalg as sla

import gradfuse as gf
from tests.helpers.calculus import assert_same, check, check_values


def real(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def mixed(*shape):
    return real(*shape, seed=1) + 1j * real(*shape, seed=2)


def near(x, centre=3):
    return x / np.sqrt(x.shape[-1]) + centre * np.eye(x.shape[-1])


def gram(x):
    return x @ np.conj(x.mT) + np.eye(x.shape[-2])


def heavy(ab, row):
    ab[..., row, :] = 9 + np.abs(ab[..., row, :])
    return ab


A, Z, V, W = real(3, 3), mixed(3, 3), real(3), real(6)
JORDAN = np.array([[2.0, 1, 0], [0, 2, 1], [0, 0, 2]])
TWIST = np.array([[-1.0, 0.4], [-0.4, -1.0]])


def riccati(solve):
    return lambda a, b, q, r: solve(a, b, gram(q), gram(r))


def general_riccati(solve):
    return lambda a, b, e, s: solve(a, b, gram(a), gram(b.T), near(e), 0.1 * s)


def trigonometry(a):
    return sla.cosm(a) + 2 * sla.sinm(a), sla.tanhm(a)


def lu_solves(a, b):
    factors = sla.lu_factor(a)
    return [sla.lu_solve(factors, b, trans) for trans in range(3)]


def banded_cholesky(lower):
    def solve(ab, b):
        factor = sla.cholesky_banded(ab, lower=lower)
        return factor, sla.cho_solve_banded((factor, lower), b)

    return solve


def unsigned(pairs):
    """SciPy's signs jump between nearby matrices. A square still shows the phase."""
    return pairs[0], pairs[1] ** 2


def real_modes(k, m):
    w, left, right = sla.eig(gram(k), gram(m), left=True)
    return w, left.real, right.real


SMOOTH = {
    "expm": (sla.expm, 3 * A),
    "expm, complex and stacked": (sla.expm, mixed(2, 2, 2) * np.array([0.01, 4])[:, None, None]),
    "expm, larger and complex": (sla.expm, mixed(5, 5)),
    "expm, nilpotent": (sla.expm, JORDAN - 2 * np.eye(3)),
    "expm_frechet": (sla.expm_frechet, A, A.T.copy()),
    "sqrtm, defective": (sla.sqrtm, JORDAN),
    "sqrtm, larger and complex": (sla.sqrtm, near(mixed(9, 9))),
    "logm, defective": (sla.logm, JORDAN),
    "logm, identity": (sla.logm, np.eye(2)),
    "logm, complex": (sla.logm, mixed(2, 2)),
    "power": (lambda a, t: sla.fractional_matrix_power(a, t).real, TWIST, -0.7),
    "polar, identity": (sla.polar, np.eye(3)),
    "polar, wide and complex": (lambda a: sla.polar(a, "left"), mixed(2, 3)),
    "procrustes": (sla.orthogonal_procrustes, real(5, 3), real(5, 3, seed=1)),
    "sylvester": (sla.solve_sylvester, near(Z), mixed(2, 2), mixed(3, 2)),
    "lyapunov, larger": (sla.solve_continuous_lyapunov, near(real(9, 9)), real(9, 9, seed=1)),
    "discrete lyapunov": (
        lambda a, q: [sla.solve_discrete_lyapunov(a / 4, q, method) for method in (None, "bilinear")],
        Z,
        Z.T.copy(),
    ),
    "care": (riccati(sla.solve_continuous_are), A, real(3, 2), A.T.copy(), real(2, 2)),
    "dare": (riccati(sla.solve_discrete_are), mixed(2, 2), mixed(2, 1), mixed(2, 3), mixed(1, 2)),
    "care, general": (
        general_riccati(sla.solve_continuous_are),
        mixed(2, 2),
        mixed(2, 1),
        Z[1:, 1:],
        Z[1:, :1],
    ),
    "dare, general": (general_riccati(sla.solve_discrete_are), A, real(3, 2), A.T.copy(), real(3, 2, seed=1)),
    "lu": (lambda a, b: (sla.lu(a)[1:], sla.lu(b, permute_l=True)), real(4, 2), mixed(3, 4)),
    "lu_solve": (lu_solves, mixed(4, 4), mixed(4)),
    "solve_banded": (lambda ab, b: sla.solve_banded((2, 1), ab, b), mixed(4, 7), mixed(7, 2)),
    "solve_banded, tridiagonal": (lambda ab, b: sla.solve_banded((1, 1), ab, b), real(3, 6), W),
    "solveh_banded": (sla.solveh_banded, heavy(real(3, 6), 2), W),
    "wide bands": (
        lambda ab, b: (sla.solve_banded((2, 6), ab, b), sla.solveh_banded(ab, b)),
        heavy(mixed(9, 10) / 2, 8),
        mixed(10),
    ),
    "cholesky_banded": (banded_cholesky(False), heavy(real(3, 6), 2), W),
    "solve_toeplitz": (lambda c, r, b: sla.solve_toeplitz((c, r), b), mixed(5), mixed(5)[::-1], mixed(5, 2)),
    "solve_toeplitz, long": (lambda c, b: sla.solve_toeplitz(c + 30 * np.eye(70)[0], b), real(70), real(70)),
    "matmul_toeplitz, circulant": (
        lambda c, x: (sla.matmul_toeplitz((c[:4], x), c), sla.solve_circulant(c, x)),
        W,
        W**2,
    ),
    "eigh": (
        lambda a, z: (unsigned(sla.eigh(a)), unsigned(sla.eigh(z, lower=False, subset_by_index=[1, 2]))),
        real(5, 5),
        mixed(4, 4),
    ),
    "eigh, generalised": (
        lambda a, b: (sla.eigh(a, near(b, 5)), sla.eigh(a, near(b, 5), type=3, lower=False)),
        Z,
        Z.T.copy(),
    ),
    "eigvalsh": (lambda a, b: sla.eigvalsh(a, gram(b), type=2, subset_by_index=(0, 1)), A, A.T.copy()),
    "eigh_tridiagonal": (
        lambda d, e: sla.eigh_tridiagonal(d, e, select="i", select_range=(1, 2)),
        W,
        real(5),
    ),
    "eigvalsh_tridiagonal": (sla.eigvalsh_tridiagonal, W, real(5)),
    "eig_banded": (lambda ab: unsigned(sla.eig_banded(ab, select="i", select_range=(0, 1))), real(3, 6)),
    "eig": (lambda a: sla.eig(a, left=True), Z),
    "eig, generalised": (real_modes, A, real(3, 4)),
    "eigvals, generalised": (sla.eigvals, A, real(3, 3, seed=3)),
    "svd, norm, det": (lambda a: (sla.svd(a), sla.svdvals(a), sla.norm(a[0]), sla.norm(a, 1), sla.det(a)), A),
    "qr, rq": (
        lambda a: (sla.qr(a, mode="economic", pivoting=True)[:2], sla.qr(a, mode="r"), sla.rq(a)),
        real(4, 3),
    ),
    "lstsq, pinv": (
        lambda a, b: (sla.lstsq(a, b)[:2], sla.pinv(a, atol=1e-9), sla.pinvh(a[:3])),
        real(6, 3),
        W,
    ),
    "patterns": (
        lambda c, r: (
            sla.hankel(c, r),
            sla.companion(c),
            sla.leslie(c, c[1:]),
            sla.fiedler(c),
            sla.fiedler_companion(c),
        ),
        W,
        V,
    ),
}
# Their second derivatives are slow to compile, and come from rules that other rows take to second order.
SHARING_RULES = {
    *("expm, larger and complex", "expm, nilpotent", "expm_frechet", "logm, complex", "logm, identity"),
    *("power", "care, general", "dare, general", "lu_solve", "solve_banded", "wide bands", "solve_toeplitz"),
    *("eigh, generalised", "eig_banded", "eig", "eig, generalised", "svd, norm, det", "qr, rq"),
    *("lstsq, pinv", "patterns", "procrustes", "discrete lyapunov"),
}


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.sweep
def test_values_and_derivatives(name):
    check(*SMOOTH[name], order=1 if name in SHARING_RULES else 2)


STRUCTURES = ["sym", "her", "diagonal", "tridiagonal", "banded", "lower triangular", "upper triangular"]
VALUES = {
    "trigonometry": (lambda a: (trigonometry(a), sla.tanm(a), sla.coshm(a), sla.sinhm(a)), real(2, 2)),
    "trigonometry, complex": (trigonometry, mixed(2, 2)),
    "expm, degenerate": (lambda a: (sla.expm(a[0, 0]), sla.expm(a[:0, :0]), sla.expm((a > 0) * 1)), A),
    "sqrtm, singular": (lambda a: sla.sqrtm(a).real, np.diag([4.0, 0, 1])),
    "sqrtm, on the cut": (lambda a: (sla.sqrtm(a + 0j), sla.logm(a + 0j)), np.array([[-4.0, 1], [0, 1]])),
    "logm, singular": (lambda a: (sla.logm(a), sla.fractional_matrix_power(a, 0.1).real), np.diag([2.0, 0])),
    "whole power": (lambda a: (sla.fractional_matrix_power(a, 2.0), sla.fractional_matrix_power(a, -1)), A),
    "undetectable riccati": (lambda a: sla.solve_continuous_are(a, np.eye(2), 0 * a, np.eye(2)), -TWIST),
    "deadbeat riccati": (lambda a: sla.solve_discrete_are(a, np.eye(2), np.eye(2), np.zeros((2, 2))), TWIST),
    "lu, permutations": (
        lambda a: (sla.lu(a), sla.lu(a, p_indices=True), sla.lu_factor(a[0])),
        real(2, 4, 4),
    ),
    "lu, singular": (sla.lu, np.ones((3, 3))),
    "triangular bands": (lambda ab, b: [sla.solve_banded(k, ab, b) for k in ((0, 2), (2, 0))], real(3, 6), W),
    "band wider than the matrix": (lambda ab, b: sla.solve_banded((3, 2), ab, b), real(6, 3), V),
    "zeros on the diagonal": (lambda ab, b: sla.solve_banded((1, 1), ab * [[1], [0], [1]], b), real(3, 6), W),
    "lower band": (banded_cholesky(True), heavy(mixed(2, 6), 0), mixed(6, 2)),
    "singular circulant": (lambda c, b: sla.solve_circulant(c - c.mean(), b, "lstsq", 1e-9), W, W**2),
    "signs": (
        lambda a: (sla.eigh(a), sla.eigh(a, driver="evd"), sla.eigh(a, near(a, 5), subset_by_index=(1, 3))),
        real(7, 7),
    ),
    "eigvals_banded": (lambda ab: sla.eigvals_banded(ab, True, select="v", select_range=(0, 9)), mixed(3, 6)),
    "by value": (lambda a: sla.eigh(a, subset_by_value=(0, np.inf)), real(5, 5)),
    "tridiagonal": (
        lambda d, e: (
            sla.eigvalsh_tridiagonal(d, e),
            sla.eigh_tridiagonal(d, e, select="v", select_range=(0, 9)),
        ),
        W,
        real(5),
    ),
    "infinite eigenvalue": (lambda a: sla.eigvals(a, np.diag([1.0, 2, 0])), A),
    "eigvals": (lambda a: (sla.eigvals(a), sla.eig(a)), real(4, 4)),
    "structures": (
        lambda a, b: [sla.solve(a, b, assume_a=k, transposed=True) for k in STRUCTURES],
        real(6, 6),
        W,
    ),
    "complex structures": (lambda a, b: [sla.solve(a, b, True, assume_a=k) for k in STRUCTURES[:2]], Z, V),
    "subspaces": (lambda a: (sla.orth(a), sla.null_space(a), sla.pinv(a, return_rank=True)), real(2, 4)),
    "lstsq": (
        lambda a, b: (sla.lstsq(a, b), sla.lstsq(a.T, b[:3]), sla.lstsq(a, b, lapack_driver="gelsy")[:3]),
        real(6, 3),
        real(6, 2),
    ),
    "convolution_matrix": (
        lambda a: [
            sla.convolution_matrix(a, n, mode) for n in (2, 3, 8) for mode in ("full", "same", "valid")
        ],
        W,
    ),
    "more patterns": (
        lambda a: (sla.khatri_rao(a, a[:2]), sla.diagsvd(a[0], 4, 3), sla.circulant(a), sla.hankel(a[0])),
        A,
    ),
    "symmetry": (
        lambda a: (sla.issymmetric(a + a.T), sla.ishermitian(a + a.T), sla.ishermitian(a, atol=9.0)),
        Z,
    ),
}


@pytest.mark.parametrize("name", VALUES)
def test_values(name):
    check_values(*VALUES[name])


def test_single_precision():
    def f(a):
        return (
            (
                sla.expm(a),
                sla.sqrtm(gram(a).astype(a.dtype)),
                sla.polar(a),
                sla.solve_sylvester(a, a, a),
                sla.solve_discrete_lyapunov(a, a),
            ),
            (
                sla.lu(a),
                sla.det(a),
                sla.eigvalsh(a),
                sla.eigvals(a),
                sla.solve_banded((1, 1), a, a),
                sla.pinv(a),
            ),
            (
                sla.solve_toeplitz(a[0], a),
                sla.norm(a[0]),
                sla.companion(a[0]),
                sla.logm(gram(a)),
                sla.cosm(a),
            ),
        )

    check_values(f, near(A).astype(np.float32), rtol=1e-4, atol=1e-5)


@pytest.mark.skipif(not hasattr(sla.solve_sylvester, "__wrapped__"), reason="this SciPy takes no stacks")
def test_stacks_broadcast():
    def f(a, b):
        return (
            sla.sqrtm(a),
            sla.solve_sylvester(a, b, b),
            sla.eigh(a),
            sla.solve_banded((1, 1), a, b[0]),
            sla.block_diag(a, b),
        )

    check_values(f, near(real(2, 3, 3)), A)


@pytest.mark.skipif("assume_a" not in inspect.signature(sla.inv).parameters, reason="a newer keyword")
def test_inv_reads_what_is_assumed():
    check_values(lambda a: [sla.inv(a, assume_a=k) for k in ("pos", "sym", "lower triangular")], near(A))


def test_expm_is_accurate_in_each_entry_for_rates_far_apart():
    a = np.array([[-1e9, 0, 0], [1e9, -1e-3, 0], [0, 1e-3, -80]])
    assert_same(gf.Jit(sla.expm)(a), sla.expm(a), rtol=1e-12, atol=0)


def test_a_mode_has_a_slope_beside_repeated_ones():
    def ground(d, e):
        return sla.eigh_tridiagonal(d, e)[1][1, 0] ** 2

    def dense(d, e):
        return sla.eigh(np.diag(d) + np.diag(e, -1))[1][1, 0] ** 2

    d, e = np.array([0.0, 1, 5, 5]), np.array([0.5, 0, 0])
    slopes = gf.Grad(ground)(d, e).grads
    assert np.isfinite(slopes).all() and slopes.any()
    assert_same(slopes, gf.Grad(dense)(d, e).grads)
    assert np.isnan(gf.Grad(lambda d: sla.eigh_tridiagonal(d, e)[1][3].sum())(d).grads).any()


def test_slopes_of_eigenpairs_chosen_by_value():
    def loss(select, bounds, d, e):
        w, v = sla.eigh_tridiagonal(d, e, select=select, select_range=bounds)
        return np.sum(w * v[0] ** 2)

    def dense(d, e):
        w, v = sla.eigh(np.diag(d) + np.diag(e, -1), subset_by_value=(0.5, 2.5))
        return np.sum(w * v[0] ** 2)

    d, e = np.arange(5.0), np.full(4, 0.2)
    expected = gf.Grad(lambda d: loss("i", (1, 2), d, e))(d)
    assert_same(gf.Jit(gf.Grad(lambda d: loss("v", (0.5, 2.5), d, e)))(d), expected)
    assert_same(gf.Jit(gf.Grad(dense))(d, e), expected)


def test_a_band_costs_its_entries():
    n = 200_000  # the dense matrix would take 320 GB
    ab, b = heavy(real(3, n), 1), real(n)
    value, grads = gf.Jit(gf.Grad(lambda ab, b: b @ sla.solve_banded((1, 1), ab, b)))(ab, b)
    np.testing.assert_allclose(np.sum(grads * ab), -value)  # as the solution is inversely proportional


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda a: sla.expm(a[:2]), np.linalg.LinAlgError),
        (lambda a: sla.solve_banded((1, 1), 0 * a, V), np.linalg.LinAlgError),
        (lambda a: sla.solve_banded((1, 2), a, V), ValueError),
        (lambda a: sla.cholesky_banded(-a * a), np.linalg.LinAlgError),
        (lambda a: sla.solve_toeplitz(a[0] * [0, 1, 1], V), np.linalg.LinAlgError),
        (lambda a: sla.solve_circulant(0 * a[0] + 1, V), np.linalg.LinAlgError),
        (
            lambda a: sla.solve_continuous_are(0 * a + np.eye(3), 0 * a, np.eye(3), np.eye(3)),
            np.linalg.LinAlgError,
        ),
        (lambda a: sla.solve_discrete_are(a, a, near(a), np.eye(3)), ValueError),
        (lambda a: sla.eigh(a, -gram(a)), np.linalg.LinAlgError),
        (lambda a: sla.eigh(a, subset_by_index=(0, 3)), ValueError),
        (lambda a: sla.lu_factor(a * np.inf), ValueError),
        (lambda a: sla.companion(0 * a[0]), ValueError),
    ],
)
def test_errors_are_scipys(f, error):
    for run in (f, gf.NoGrad(f)):
        with pytest.raises(error):
            run(A)


@pytest.mark.parametrize("f", [sla.sqrtm, sla.logm])
def test_a_complex_function_of_a_real_matrix_is_refused(f):
    with pytest.raises(gf.TransformError, match="pass a complex matrix") as caught:
        gf.Jit(lambda a: f(a))(np.array([[1.0, 2], [2, 1]]))
    assert caught.value.location.file == __file__


def test_a_tiny_negative_eigenvalue_has_no_real_logarithm():
    with pytest.raises(gf.TransformError, match="pass a complex"), warnings.catch_warnings(action="ignore"):
        gf.NoGrad(sla.logm)(np.diag([1.0, -1e-20]))


def test_explain_names_what_is_called_back():
    assert "lu_factor" in gf.Jit(lambda a: sla.lu(a)).explain(A)
    assert "callback" not in gf.Jit(gf.Grad(lambda a: sla.expm(a).sum())).explain(A).lower()

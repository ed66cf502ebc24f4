"""np.linalg and scipy.linalg: values against the plain function, derivatives against differences."""

import numpy as np
import pytest
from numpy import linalg as la

import gradfuse as gf
from tests.helpers.optional import sla


def t(a):
    return np.swapaxes(a, -1, -2)


def general(rng, *shape):
    return rng.standard_normal(shape)


def dominant(rng, *shape):
    """Not symmetric, but each triangle stands for a positive definite matrix."""
    return general(rng, *shape) / 2 + np.diag(2.0 + np.arange(shape[-1]) + shape[-1] / 2)


def system(rng, *shape):
    return dominant(rng, *shape), general(rng, *shape[:-1], 2)


def vector_system(rng, *shape):
    return dominant(rng, *shape), general(rng, shape[-1])


def unsigned(u, s, vh):
    """LAPACK may flip a vector's sign between nearby matrices. Vectors that are not unique are left out."""
    k = s.shape[-1]
    return u[..., : k + (u.shape[-1] == k + 1)] ** 2, s, vh[..., : k + (vh.shape[-2] == k + 1), :] ** 2


SQUARE = [(3, 3), (2, 8, 8)]
ALL_SQUARE = [(1, 1), (2, 2), (4, 4), *SQUARE]
OBLONG = [(5, 3), (2, 3, 4)]
CASES = {
    "solve": (la.solve, system, ALL_SQUARE),
    "solve vector": (la.solve, vector_system, SQUARE),
    "solve stacked sides": (
        la.solve,
        lambda rng, *s: (dominant(rng, *s), general(rng, 2, 3, s[-1], 2)),
        [(3, 3)],
    ),
    "inv": (la.inv, dominant, SQUARE),
    "det": (la.det, general, ALL_SQUARE),
    "slogdet": (lambda a: la.slogdet(a).sign * la.slogdet(a).logabsdet, general, SQUARE),
    "cholesky": (la.cholesky, dominant, SQUARE),
    "cholesky upper": (lambda a: la.cholesky(a, upper=True), dominant, [(3, 3)]),
    "eigh": (lambda a: (la.eigh(a).eigenvalues, la.eigh(a, "U").eigenvectors ** 2), dominant, SQUARE),
    "eigvalsh": (lambda a: la.eigvalsh(a, UPLO="u"), dominant, SQUARE),
    "qr": (la.qr, general, [(3, 3), *OBLONG]),
    "qr complete": (lambda a: la.qr(a, "complete"), general, [(4, 3)]),
    "qr r": (lambda a: (la.qr(a, "r"), la.qr(a, "complete").R), general, [(5, 2)]),
    "svd": (lambda a: unsigned(*la.svd(a, full_matrices=False)), general, [(3, 3), *OBLONG]),
    "svd full": (lambda a: unsigned(*la.svd(a)), general, [(4, 3), *OBLONG]),
    "svdvals": (la.svdvals, general, OBLONG),
    "svd hermitian": (lambda a: la.svd(a, compute_uv=False, hermitian=True), general, [(3, 3)]),
    "pinv": (la.pinv, general, OBLONG),
    "pinv hermitian": (lambda a: la.pinv(a, hermitian=True, rtol=None), dominant, [(3, 3)]),
    "lstsq": (la.lstsq, lambda rng, m, n: (general(rng, m, n), general(rng, m, 2)), [(6, 3), (2, 4)]),
    "lstsq vector": (
        lambda a, b: la.lstsq(a, b, -1),
        lambda rng, m, n: (general(rng, m, n), general(rng, m)),
        [(6, 3)],
    ),
    "matrix_power": (lambda a: [la.matrix_power(a, n) for n in (0, 2, 5, -3)], dominant, [(2, 3, 3)]),
    "multi_dot": (
        lambda a: [la.multi_dot([a, a.T, a]), la.multi_dot([a[0], a.T, a, a[1]])],
        general,
        [(5, 3)],
    ),
    "last axes": (
        lambda a: (la.trace(a, offset=1), la.diagonal(a), la.matrix_transpose(a)),
        general,
        [(2, 3, 4)],
    ),
    "products": (
        lambda a: (
            la.matmul(a, a),
            la.outer(*a[:2]),
            la.cross(a, a.T, axis=0),
            la.vecdot(a, a),
            la.tensordot(a, a),
        ),
        general,
        [(3, 3)],
    ),
    "cond": (lambda a: (la.cond(a), la.cond(a, -2), la.matrix_rank(a)), general, [(2, 3, 4)]),
    "norm": (
        lambda a: (la.norm(a), la.norm(a, keepdims=True), la.vector_norm(a, ord=3)),
        general,
        [(), (2, 3, 4)],
    ),
    "vector norms": (
        lambda a: [la.norm(a, p, -1, p == 1) for p in (None, 0, 1, 2, 3, 0.5, -1, np.inf, -np.inf)],
        dominant,
        [(3, 3)],
    ),
    "matrix norms": (
        lambda a: [la.norm(a, p, (2, 0), p == 2) for p in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)],
        general,
        [(3, 2, 4)],
    ),
    "solve_triangular": (lambda a, b: sla.solve_triangular(a, b, lower=True), system, SQUARE),
    "solve_triangular T": (
        lambda a, b: sla.solve_triangular(a, b, "T", unit_diagonal=True),
        vector_system,
        SQUARE,
    ),
    "cho_solve": (lambda a, b: sla.cho_solve(sla.cho_factor(a), b), vector_system, SQUARE),
    "cho_solve lower": (lambda a, b: sla.cho_solve((sla.cholesky(a, True), True), b), system, [(3, 3)]),
    "cho_factor": (lambda a: sla.cho_factor(a, lower=True)[0], dominant, [(3, 3)]),
}
EVERY_CASE = pytest.mark.parametrize(
    ("name", "shape"), [(name, shape) for name, (_, _, shapes) in CASES.items() for shape in shapes], ids=str
)


def arguments(name, shape, dtype=np.float64, seed=0):
    made = CASES[name][1](np.random.default_rng(seed), *shape)
    return tuple(x.astype(dtype) for x in (made if isinstance(made, tuple) else [made]))


def assert_same(actual, expected, tolerance):
    for x, y in zip(gf.tree.leaves(actual), gf.tree.leaves(expected), strict=True):
        assert (type(x), x.dtype, x.shape) == (type(y), y.dtype, y.shape)
        np.testing.assert_allclose(x, y, tolerance, tolerance * np.abs(y).max(initial=1))


def interpreted(f):
    return gf.NoGrad(f)


def weighed(results):
    """A scalar that depends on every float entry in its own way."""
    floats = [x for x in gf.tree.leaves(results) if x.dtype.kind == "f"]
    return sum(
        np.sum(x * np.cos(np.arange(x.size) + k).reshape(x.shape).astype(x.dtype))
        for k, x in enumerate(floats)
    )


def differences(f, args, step=1e-6):
    def moved(k, index, by):
        changed = [x.copy() for x in args]
        changed[k][index] += by
        return f(tuple(changed))

    slopes = [
        [moved(k, i, step) - moved(k, i, -step) for i in np.ndindex(x.shape)] for k, x in enumerate(args)
    ]
    return tuple(np.reshape(slope, x.shape) / np.array(2 * step) for slope, x in zip(slopes, args))


def assert_close(actual, expected, tolerance=1e-6):
    for x, y in zip(actual, expected, strict=True):
        np.testing.assert_allclose(x, y, tolerance, tolerance * np.abs(y).max(initial=1))


def assert_two_derivatives(f, *args):
    def loss(args):
        return weighed(f(*args))

    gradient = gf.Grad(loss)
    assert_close(gradient(args).grads, differences(loss, args))
    curvature = gf.Grad(lambda args: weighed(gradient(args).grads))
    slopes = tuple(np.cos(np.arange(x.size) + k).reshape(x.shape) for k, x in enumerate(args))
    along = gf.Jvp(loss)((args,), (slopes,)).tangent
    assert_close([along], [weighed(gradient(args).grads)], 1e-9)
    ahead, behind = (gradient(tuple(x + h * d for x, d in zip(args, slopes))).grads for h in (1e-6, -1e-6))
    assert_close(curvature(args).grads, [(x - y) / 2e-6 for x, y in zip(ahead, behind)], 1e-5)
    forward_over_reverse = gf.Jvp(lambda args: gradient(args).grads)((args,), (slopes,)).tangent
    assert_close(forward_over_reverse, curvature(args).grads, 1e-9)


@EVERY_CASE
def test_values(name, shape):
    f = CASES[name][0]
    for dtype, tolerance in (np.float64, 1e-12), (np.float32, 1e-5):
        args = arguments(name, shape, dtype)
        assert_same(interpreted(f)(*args), f(*args), tolerance)


@EVERY_CASE
def test_first_and_second_derivatives(name, shape):
    assert_two_derivatives(CASES[name][0], *arguments(name, shape))


@EVERY_CASE
def test_batched_native_values_and_gradients(name, shape):
    dtype, tolerance = (np.float32, 1e-4) if len(shape) == 3 else (np.float64, 1e-10)
    f, examples = CASES[name][0], [arguments(name, shape, dtype, seed) for seed in range(3)]
    both = gf.Grad(lambda args: (weighed(f(*args)), f(*args)), aux=True)
    batched = gf.Jit(gf.Vmap(both))(tuple(map(np.stack, zip(*examples))))
    for result, args in zip(gf.unbatch(batched), examples):
        assert_close(gf.tree.leaves(result.value[1]), gf.tree.leaves(f(*args)), tolerance)
        assert_close(result.grads, both(args).grads, tolerance)


@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (2, 0, 0), (0, 3), (3, 0)], ids=str)
def test_empty_matrices_and_stacks(shape):
    def f(a):
        results = [la.qr(a), la.svd(a), la.svdvals(a), la.pinv(a), la.norm(a), la.norm(a, axis=-1)]
        if shape[-1] == shape[-2]:
            results += [la.solve(a, a), la.inv(a), la.det(a), la.slogdet(a), la.cholesky(a), la.eigh(a)]
        return results + ([la.lstsq(a, np.ones(shape[0]))] if len(shape) == 2 else [])

    a = np.zeros(shape)
    for transform in (interpreted, gf.Jit):
        assert_same(transform(f)(a), f(a), 0)
        assert transform(gf.Grad(lambda a: weighed(f(a))))(a).grads.shape == shape


@pytest.mark.parametrize("shape", [(3, 3), (2, 3, 3)], ids=str)
def test_cho_factor_gives_the_flags_of_the_installed_scipy(shape):
    a = dominant(np.random.default_rng(0), *shape)
    assert repr(gf.Jit(lambda a: sla.cho_factor(a, lower=True)[1])(a)) == repr(
        sla.cho_factor(a, lower=True)[1]
    )


def test_lists_and_run_time_cut_offs():
    a = general(np.random.default_rng(0), 5, 3)

    def f(x, y):
        return la.det([[x, y], [y, 2.0]]), la.norm([x, y]), la.pinv(a, x), la.lstsq(a, a[:, 0], x)[0]

    g = gf.Jit(f)
    for x in (1e-3, 0.9):
        assert_same(g(x, 3.0), f(x, 3.0), 1e-12)
    assert g.cache_info().misses == 1


def test_integers_become_floats_except_in_a_power():
    def f(a):
        return la.inv(a), la.det(a), la.solve(a, [1, 2]), la.norm(a), la.matrix_power(a, 3), la.eigvalsh(a)

    a = np.array([[2, 1], [1, 3]], np.int32)
    assert_same(gf.Jit(f)(a), f(a), 1e-14)


def test_scipy_solves_small_integers_in_float64():
    a = np.array([[2, 1], [1, 3]], np.uint8)
    assert_same(gf.Jit(lambda a: sla.solve(a, a[0] + 1))(a), sla.solve(a, a[0] + 1), 1e-14)


def test_one_factorisation_serves_a_batch_of_right_sides():
    a, b = system(np.random.default_rng(0), 2, 8, 8)
    f, sides = gf.Vmap(la.solve, in_axes=(None, 0)), np.stack([b, 2 * b, -b])
    assert "f64[3, 2, 8, 8]" not in f.ir(a, sides)
    np.testing.assert_allclose(gf.Jit(f)(a, sides), la.solve(a, sides))


@pytest.mark.parametrize("transform", [interpreted, gf.Jit])
@pytest.mark.parametrize(
    ("f", "bad", "error", "message"),
    [
        (lambda a: la.solve(a, a), np.ones((3, 3)), la.LinAlgError, "Singular matrix"),
        (lambda a: la.inv(a), np.stack([np.eye(9), np.ones((9, 9))]), la.LinAlgError, "Singular matrix"),
        (lambda a: la.cholesky(a), -np.eye(2), la.LinAlgError, "not positive definite"),
        (lambda a: la.svd(a), np.full((3, 3), np.nan), la.LinAlgError, "did not converge"),
        (lambda a: sla.solve_triangular(a, a), np.diag([1.0, 0, 1]), la.LinAlgError, "at diagonal 1"),
        (lambda a: sla.cho_factor(a)[0], np.diag([1.0, np.inf]), ValueError, "infs or NaNs"),
    ],
)
def test_failures_name_the_line_and_leave_the_function_usable(transform, f, bad, error, message):
    g, good = transform(f), np.zeros(bad.shape) + np.eye(len(bad.T))
    with pytest.raises(error, match=message) as caught:
        g(bad)
    assert f"line {f.__code__.co_firstlineno}" in caught.value.__notes__[0]
    assert_same(g(good), f(good), 1e-14)


@pytest.mark.parametrize(
    ("f", "code"),
    [
        (lambda a: la.det(a[0]), "RANK_MISMATCH"),
        (lambda a: la.solve(a @ a.T, a[0]), "SHAPE_MISMATCH"),
        (lambda a: la.qr(a, mode="raw"), "UNSUPPORTED_OP"),
    ],
)
def test_refusals(f, code):
    with pytest.raises(gf.TransformError) as caught:
        gf.Jit(f)(np.ones((2, 3)))
    assert caught.value.code == code


@pytest.mark.parametrize("n", [2, 3, 4, 7])
def test_det_is_smooth_at_singular_matrices_and_at_the_identity(n):
    rng = np.random.default_rng(n)
    deficient = [
        rng.integers(-3, 4, (n, rank)) @ rng.integers(-3, 4, (rank, n)) / 4 for rank in (n - 1, n - 2)
    ]
    for a in (*deficient, np.diag(np.arange(n) * 1.0), np.zeros((n, n)), np.eye(n)):
        assert_two_derivatives(la.det, a)
    stack = np.stack([*deficient, np.eye(n)])
    assert_close(
        gf.Jit(gf.Vmap(gf.Grad(la.det)))(stack).grads, [gf.Grad(la.det)(a).grads for a in stack], 1e-9
    )


def test_pinv_is_smooth_at_equal_singular_values_and_along_a_deficient_rank():
    rng = np.random.default_rng(0)
    assert_two_derivatives(la.pinv, np.eye(4, 3))
    assert_two_derivatives(lambda x, y: la.pinv(x @ y, 1e-10), general(rng, 5, 2), general(rng, 2, 4))
    assert_two_derivatives(
        lambda x, y: la.lstsq(x @ y, x[:, 0] ** 2)[0], general(rng, 5, 2), general(rng, 2, 4)
    )


@pytest.mark.parametrize("transform", [interpreted, gf.Jit])
def test_a_cut_that_matters_has_a_value_but_no_derivative(transform):
    a = np.diag([1.0, 0.5, 0.01])
    assert_same(transform(lambda a: la.pinv(a, 0.1))(a), la.pinv(a, 0.1), 1e-14)
    with pytest.raises(gf.TransformError, match="NOT_DIFFERENTIABLE"):
        transform(gf.Grad(lambda a: la.pinv(a, 0.1).sum()))(a)


def test_lstsq_of_a_deficient_rank_has_nan_residuals():
    a, b = np.ones((4, 2)), np.arange(4.0)
    (x, residuals, rank, _), expected = gf.Jit(la.lstsq)(a, b), la.lstsq(a, b)
    np.testing.assert_allclose(x, expected[0])
    assert rank == expected[2] and np.isnan(residuals).all()


def matrix_log(a):
    w, v = la.eigh(a)
    return (v * np.log(w)) @ t(v)


def polar(a):
    u, _, vh = la.svd(a)
    return u @ vh


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_undetermined_vectors_give_nan_and_never_a_wrong_number(dtype):
    q = la.qr(general(np.random.default_rng(0), 3, 3)).Q
    for a in (np.eye(3), q @ np.diag([1.0, 1, 3]) @ q.T):
        for f in (matrix_log, polar):
            assert np.isnan(gf.Grad(lambda a, f=f: weighed(f(a)))(a.astype(dtype)).grads).any()
            assert np.isnan(gf.Jvp(f)((a.astype(dtype),), (q.astype(dtype),)).tangent).any()
    flat_there = gf.Grad(lambda a: np.sum((la.eigvalsh(a) - 1) ** 2))
    assert np.isnan(gf.Grad(lambda a: weighed(flat_there(a).grads))(np.eye(3, dtype=dtype)).grads).any()
    assert np.isnan(gf.Grad(lambda a: la.qr(a).Q.sum())(np.ones((3, 2), dtype)).grads).any()
    assert np.isnan(
        gf.Grad(lambda a: la.svd(a).U[:, -1].sum())(np.eye(5, 2, dtype=dtype) * [1, 2]).grads
    ).any()


@pytest.mark.parametrize(
    "f",
    [
        lambda a: la.eigh(a).eigenvectors[:, -1] ** 2,
        lambda a: la.svd(a).Vh[0] ** 2,
        lambda a: np.sum(np.exp(la.eigh(a).eigenvalues)),
        lambda a: la.norm(a, 2),
    ],
)
def test_repeated_values_do_not_spoil_what_does_not_depend_on_their_vectors(f):
    a = np.outer([1.0, 0.5, -0.25, 0.75], [1.0, 0.5, -0.25, 0.75])
    expected = differences(lambda args: weighed(f(*args)), (a,))
    for transform in (interpreted, gf.Jit):
        assert_close([transform(gf.Grad(lambda a: weighed(f(a))))(a).grads], expected)
    assert_close([gf.Jvp(lambda a: weighed(f(a)))((a,), (np.ones((4, 4)),)).tangent], [expected[0].sum()])


@pytest.mark.parametrize("order", [None, 1, 3, np.inf, 2, "nuc"])
def test_norms_have_slope_zero_at_zero(order):
    x = np.zeros((2, 2) if order in (2, "nuc") else 3)
    assert (gf.Grad(lambda x: la.norm(x, order))(x).grads == 0).all()


@pytest.mark.parametrize("square", [lambda x: x**2, lambda x: x * x, np.square])
def test_a_squared_norm_has_its_curvature_at_zero(square):
    gradient = gf.Grad(lambda x: np.sum(square(la.norm(x, axis=1, keepdims=True))))
    np.testing.assert_array_equal(gf.Grad(lambda x: gradient(x).grads.sum())(np.zeros((2, 3))).grads, 2)

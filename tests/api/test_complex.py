"""Complex values under each transform, on a tape, and in the training tools."""

import cmath

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import (
    agrees,
    assert_agrees,
    assert_same,
    engines,
    refusal,
    taped,
    tracing_engines,
)
from tests.helpers.calculus import check
from tests.helpers.optional import scipy

Z = np.array([1 + 2j, -0.5 + 0.25j, 3 - 1j])


def power(z):
    return np.sum(z.real**2 + z.imag**2)


@engines
@pytest.mark.parametrize(
    "z", [1 + 2j, np.complex128(1 + 2j), np.complex64(1 + 2j), np.array(1 + 2j), Z, Z[::-2]]
)
def test_a_gradient_is_like_its_argument_and_points_uphill(run, z):
    f = run(gf.Grad(power))
    for _ in range(2):
        found = f(z).grads
        assert type(found) is type(z)
        assert_same(found, np.asarray(2 * z))


def test_arguments_of_any_layout_are_read_and_written():
    def f(z, w):
        z[0] *= w
        z.imag += 1
        return z[z.real > 0], w * w, abs(w), w == 2

    assert_agrees(f, (Z, 2j), (-Z, 2 + 0j))
    for z in Z.astype(">c16"), np.repeat(Z, 2)[::2]:
        assert_same(gf.Jit(f)(z, 2j)[0], f(twin := Z.copy(), 2j)[0])
        np.testing.assert_array_equal(z, twin)
    dynamic = gf.Jit(lambda z: np.fft.irfft(np.fft.rfft(z.real)[: len(z) // 2 + 1], len(z)) * z, dynamic=True)
    for n in range(2, 9):
        assert_same(dynamic(z := np.resize(Z, n)), z.real * z)
    assert dynamic.cache_info().misses == 2


@agrees
def test_loops_branches_and_lists(x):
    z, total, orbit = 0, 0.0, []
    while abs(z) < 50 and len(orbit) < 30:
        z = z * z + complex(x[0], x[1])
        orbit.append(z)
    for v in x:
        total += cmath.exp(1j * v) if v > 0 else float(v)
    return total, np.array(orbit, complex)


def test_python_gives_complex_numbers_no_order():
    for f in (lambda z: z < 1, lambda z: z // 2, float, round, lambda z: sorted([z, 2 * z])):
        with pytest.raises(TypeError):
            gf.Jit(lambda z, f=f: f(z))(1j)


def test_a_cast_drops_the_imaginary_part_with_numpys_warning():
    with pytest.warns(np.exceptions.ComplexWarning):
        assert_same(gf.Jit(gf.Grad(lambda z: z.astype(float).sum()))(Z).grads, np.ones(3, complex))


def test_an_error_shows_its_complex_number():
    def f(z):
        assert z.real > 0, f"{z} lies to the left"
        return z

    with pytest.raises(AssertionError, match=r"\(-1\+2j\) lies"):
        gf.Jit(f)(-1 + 2j)


@engines
def test_forward_reverse_and_whole_jacobians(run):
    assert_same(run(gf.Jvp(lambda z: z * z.conj() + z))((Z,), (1j * Z,)).tangent, 1j * Z)
    assert_same(run(gf.Vjp(lambda z: 2j * z))(Z)[1](Z), (-2j * Z,))
    x = np.array([0.5, 2.0])
    assert_same(
        run(gf.Jacobian(lambda x: np.outer(Z, np.exp(1j * x))))(x),
        Z[:, None, None] * np.diag(1j * np.exp(1j * x)),
    )
    assert_same(run(gf.Hessian(lambda t: cmath.exp(2j * t)))(0.0), -4 + 0j)
    refusal("UNSUPPORTED_TYPE", np.sin, Z, transform=gf.Jacobian)
    refusal("NOT_SCALAR", np.sum, Z, transform=gf.Grad)


@engines
def test_captured_values_pass_through_every_transform(run):
    def f(z):
        inner = gf.Checkpoint(lambda k: gf.Vmap(lambda v: v * z[k], out_axes=1)(np.outer(Z, Z)))
        return power(inner(0)) + power(gf.NoGrad(lambda: z)()) + power(gf.stop_gradient(z))

    assert_same(run(gf.Grad(f))(Z).grads, np.array([2 * Z[0] * power(Z) ** 2, 0, 0]))


@engines
@pytest.mark.parametrize("opaque", [False, True])
@pytest.mark.parametrize("mode", ["pushforward", "pullback"])
def test_custom(run, opaque, mode):
    square = gf.Custom(lambda z: np.asarray(z) ** 2, result_like=(lambda z: z) if opaque else None)
    if mode == "pullback":
        square.pullback(lambda z, dy: 2 * z.conj() * dy)
    else:
        square.pushforward(lambda z, dz: (square(z), 2 * z * dz))
    assert_same(run(gf.Grad(lambda z: square(z).imag.sum()))(Z).grads, 2j * Z.conj())
    assert_same(run(gf.Jvp(square))((Z,), (Z,)).tangent, 2 * Z * Z)


@engines
@pytest.mark.parametrize(
    "solve", [np.sqrt, lambda a: scipy.optimize.newton(lambda z: z * z - a, 1 + 1j, tol=1e-15)]
)
def test_implicit(run, solve):
    root = gf.Implicit(solve, lambda z, a: z * z - a)
    assert_same(run(gf.Grad(lambda a: root(a).real))(3 + 4j).grads, (0.5 / (2 + 1j)).conjugate())


def test_a_tape():
    def f(z):
        y = np.fft.fft(z) * 2j
        y[0] = z[1]
        return np.sum(np.abs(y)) + np.sum(np.where(z.real > 0, np.sqrt(z.real), 0))

    with np.errstate(invalid="ignore"):
        assert_same(taped(f, Z), gf.Grad(f)(Z))
    assert_same(taped(lambda z: abs(z * z), 3 + 4j)[1], 6 + 8j)


def test_a_tape_refuses_a_write_through_the_parts():
    def f(z):
        y = 2 * z
        y.real[0] = 1
        return np.sum(y.imag)

    with pytest.raises(gf.TransformError, match="SIDE_EFFECT"):
        taped(f, Z)


def test_a_hidden_complex_number_is_refused():
    class Box:
        value = None

    box = Box()
    box.value = Z
    with pytest.raises(gf.TransformError, match=r"NOT_DIFFERENTIABLE|UNSUPPORTED_TYPE"):
        gf.Grad(lambda p: p[0] * power(p[1].value))((1.0, box))


def test_grad_check_sees_a_missing_conjugate():
    square = gf.Custom(lambda z: z * z)
    square.pullback(lambda z, dy: 2 * z * dy)
    assert gf.grad_check(lambda z, w: np.sin(z) * w, Z, 2j)
    assert not gf.grad_check(square, Z)


@engines
def test_training(run, tmp_path):
    params, adam = {"z": Z.astype(np.complex64), "w": 3 + 4j, "x": 1.0}, gf.optim.Adam(0.1, eps=0)
    updates, state = run(adam.update)(params, adam.init(params))
    np.testing.assert_allclose(updates["z"], -0.1 * Z / abs(Z), 1e-6)
    assert state.square["w"] == pytest.approx(0.025) and state.square["z"].dtype == np.float32
    assert gf.optim.global_norm([3j, 4.0]) == 5
    assert gf.nn.mean_squared_error(Z + 2j, Z) == 4
    vector, unravel = gf.tree.ravel(params)
    assert_same(unravel(vector), params)
    gf.save(tmp_path / "state.npz", (params, state))
    assert_same(gf.load(tmp_path / "state.npz", like=(params, state)), (params, state))


def test_a_simple_eigenvalue_has_a_slope_beside_repeated_ones():
    a = np.diag([3.0, 1.0, 1.0])
    assert_same(gf.Jit(gf.Grad(lambda a: abs(np.linalg.eigvals(a)).max()))(a).grads, np.diag([1.0, 0, 0]))
    assert np.isnan(gf.Grad(lambda a: np.linalg.eigvals(a)[1].real)(a).grads).any()
    assert_same(np.sort(gf.Jit(np.roots)(np.array([1.0, -3, 2, 0]))), np.array([0, 1, 2], complex))


@engines
@pytest.mark.parametrize("a", [[[3.0, 1, 1], [0, 0, 1], [0, 0, 0]], [[3.0, 1, 1], [0, 1, 1], [0, 0, 1]]])
def test_a_simple_eigenvalue_has_a_slope_beside_a_defective_one(run, a):
    a = np.array(a)
    left = np.linalg.svd(a - 3 * np.eye(3)).U[:, -1]
    found = run(gf.Grad(lambda a: abs(np.linalg.eigvals(a)).max()))(a).grads
    np.testing.assert_allclose(found, np.outer(left, [1, 0, 0]) / left[0], atol=1e-12)
    assert np.isnan(run(gf.Grad(lambda a: np.linalg.eig(a)[1][1, 0].real))(a).grads).any()


@tracing_engines
def test_roots_drop_leading_zeros_and_keep_numpys_order(run):
    roots = run(np.roots)
    for p in ([1.0, 2, -3, 5, 7, 0, 0], [2.0, -1, 3, 1, -4, 1, 0], [0, 0, 1.0, -3, 2, 4, 0], [0.0] * 7):
        assert_same(roots(np.array(p)), np.roots(p).astype(complex))
    smallest = run(gf.Grad(lambda p: abs(np.roots(p)).min()))
    np.testing.assert_allclose(smallest(np.array([0.0, 1, -2])).grads, [-4, -2, -1])


def test_poly_of_a_real_matrix_is_real():
    check(np.poly, np.array([[1.0, -2, 0], [3, 1, 1], [0, 1, 4]]))


def test_real_if_close_refuses_what_is_not():
    with pytest.raises(gf.TransformError, match="not negligible"):
        gf.Jit(np.real_if_close)(np.array([1 + 1e-3j]))


def test_a_pushforward_with_a_complex_solve_is_transposed():
    a = np.array([[2, 1j], [1, 3]])
    solve = gf.Custom(lambda a, b: np.linalg.solve(a, b))
    solve.pushforward(lambda a, b, da, db, *, result: (result, np.linalg.solve(a, db - da @ result)))
    check(solve, a, a[0], order=1)


def test_a_tape_follows_real_eigenvalues():
    def f(x):
        return abs(np.roots(np.hstack([1, x, 0, 0]))).max() + 3 * np.linalg.eigvals(np.diag(x)).real.max()

    assert_same(taped(f, np.array([-3.0, 2.0]))[1], np.array([-2.0, 2.0]))


@pytest.mark.parametrize(
    "f",
    [
        lambda z: 1j * z.real[0] * z.astype(np.complex64),
        lambda z: complex(np.complex64(z[0]), 1),
        lambda z: z.view(float),
        lambda z: z.real.repeat(2).view(complex),
        lambda z: np.fft.rfftn(np.outer(z.real, z.imag), axes=(1, 1)),
        lambda z: scipy.fft.irfftn(z[:, None]),
        lambda z: np.var(z.real, mean=z[0], dtype=complex),
    ],
)
def test_corners_of_promotion_and_shape(f):
    assert_same(gf.Jit(f)(Z), f(Z))


def test_what_shares_memory_with_other_parts_is_not_written():
    def writes_to_the_base(z):
        pairs = z.view(float)
        z[0] = 1
        return pairs

    def writes_to_zeros(z):
        z.real.imag[0] = 1

    with pytest.raises(gf.TransformError):
        gf.Jit(writes_to_the_base)(Z.copy())
    with pytest.raises(ValueError, match="read-only"):
        gf.Jit(writes_to_zeros)(Z)

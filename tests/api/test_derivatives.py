"""Jvp, Vjp, Jacobian, Hessian and Checkpoint."""

import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradfuse as gf
from tests.helpers.agreement import engines, refused
from tests.helpers.optional import optimize

X = np.random.default_rng(0).normal(size=6)
V = np.random.default_rng(1).normal(size=6)


def rosenbrock(x):
    return np.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1.0 - x[:-1]) ** 2)


@engines
def test_rosenbrock_matches_scipy(run):
    assert_allclose(run(gf.Grad(rosenbrock))(X).grads, optimize.rosen_der(X))
    assert_allclose(run(gf.Jacobian(rosenbrock))(X), optimize.rosen_der(X))
    assert_allclose(run(gf.Hessian(rosenbrock))(X), optimize.rosen_hess(X))
    assert_allclose(
        run(gf.Jvp(gf.Grad(rosenbrock)))((X,), (V,)).tangent.grads, optimize.rosen_hess_prod(X, V)
    )


@engines
def test_jvp_of_trees_with_missing_tangents(run):
    def f(params, scale, n):
        return {"y": params["w"] * params["b"] * scale, "n": n + 1}

    primals = ({"w": X, "b": 2.0}, 3.0, 4)
    value, tangent = run(gf.Jvp(f))(primals, ({"b": None, "w": V}, 1.0, None))
    assert_allclose(value["y"], 6 * X)
    assert_allclose(tangent["y"], 6 * V + 2 * X)
    assert value["n"] == 5
    assert tangent["n"] is None
    assert_array_equal(run(gf.Jvp(f))(primals, (None, None, None)).tangent["y"], 0 * X)


def test_a_none_tangent_is_discarded_but_a_zero_is_not():
    f = gf.Jvp(lambda x, y: x + np.sqrt(y))
    assert f((1.0, 0.0), (1.0, None)).tangent == 1.0
    assert np.isnan(f((1.0, 0.0), (1.0, 0.0)).tangent)


def test_jvp_refuses_tangents_that_do_not_fit():
    f = gf.Jvp(np.sin)
    assert refused(f, 1.0).code == refused(f, X, V).code == "BAD_ARGUMENT_INDEX"
    assert refused(f, (X,), (V, V)).code == "BAD_ARGUMENT_INDEX"
    assert refused(f, (X,), (V[1:],)).code == "SHAPE_MISMATCH"
    assert refused(f, (X,), (1.0,)).code == "RANK_MISMATCH"
    assert refused(f, (X,), ((V, V),)).code == "SHAPE_MISMATCH"
    assert refused(f, (3,), (1,)).code == "NOT_DIFFERENTIABLE"


@engines
def test_a_pullback_can_be_called_again_and_ignores_later_changes(run):
    x = X.copy()
    value, pullback = run(gf.Vjp(lambda x, k, y: np.sin(x) * y * k))(x, 2, 1.5)
    x[:] = 0
    assert_allclose(value, 3 * np.sin(X))
    for cotangent in V, 2 * V:
        dx, dk, dy = pullback(cotangent)
        assert_allclose(dx, 3 * np.cos(X) * cotangent)
        assert dk is None
        assert type(dy) is float
        assert dy == pytest.approx(2 * np.sin(X) @ cotangent)
    assert_allclose(run(gf.Vmap(pullback))(np.eye(6))[0], np.diag(3 * np.cos(X)))


@engines
def test_vjp_inside_a_trace_differentiates_again(run):
    def f(x):
        _, pullback = gf.Vjp(rosenbrock)(x)
        return pullback(1.0)[0] @ V

    assert_allclose(run(gf.Grad(f))(X).grads, optimize.rosen_hess_prod(X, V))


def test_a_none_cotangent_discards_its_output():
    _, pullback = gf.Vjp(lambda x: (2 * x, np.sqrt(x)))(0.0)
    assert pullback((1.0, None)) == (2.0,)


@engines
@pytest.mark.parametrize("rows", [0, 1, 2, 5])
def test_jacobian_has_output_axes_first_in_either_mode(run, rows):
    a, x = np.random.default_rng(2).normal(size=(rows, 2, 6)), X.reshape(2, 3)
    expected = (a * np.cos(X)).reshape(rows, 2, 2, 3)
    assert_allclose(run(gf.Jacobian(lambda x: a @ np.sin(x).reshape(6)))(x), expected, strict=True)


@engines
@pytest.mark.parametrize("copies", [1, 3])
def test_the_zeros_of_a_basis_are_discarded(run, copies):
    x = np.array([0.0, 4.0, 1.0])
    tall_or_wide = run(gf.Jacobian(lambda x: [np.sqrt(x)[:2]] * copies))(x)
    assert_array_equal(tall_or_wide[0], [[np.inf, 0, 0], [0, 0.25, 0]])


@engines
def test_jacobian_and_hessian_of_trees(run):
    def f(scale, p):
        return scale * p["a"] * np.sum(p["b"] ** 3)

    p = {"a": 2.0, "b": X, "count": 3}
    h = run(gf.Hessian[1](f))(0.5, p)
    assert h["a"]["a"] == 0
    assert h["count"] is None
    assert_allclose(h["a"]["b"], 1.5 * X**2)
    assert_allclose(h["b"]["a"], 1.5 * X**2)
    assert_allclose(h["b"]["b"], np.diag(6 * X))
    by_p, by_scale = run(gf.Jacobian[1, 0](f))(0.5, p)
    assert_allclose([by_scale, by_p["a"]], [2 * np.sum(X**3), 0.5 * np.sum(X**3)])


def test_jacobian_takes_the_dtype_of_the_argument():
    x = X.astype(np.float32)
    assert gf.Jacobian(lambda x: x * V)(x).dtype == gf.Jacobian(lambda x: x @ V)(x).dtype == np.float32


def test_methods_count_positions_after_self():
    @dataclass
    class Model:
        weight: float

        @gf.Hessian
        def curvature(self, x):
            return self.weight * x**3

        @gf.Jvp
        def slope(self, x):
            return self.weight * x

    assert Model(2.0).curvature(3.0) == 36.0
    assert Model(2.0).slope((3.0,), (1.0,)) == (6.0, 2.0)


def test_misuse_is_named():
    assert refused(lambda: gf.Jacobian[2](lambda x: x)).code == "BAD_ARGUMENT_INDEX"
    assert refused(lambda: gf.Hessian[-1]).code == "BAD_ARGUMENT_INDEX"
    assert refused(gf.Jacobian(lambda x: x > 0), X).code == "NOT_DIFFERENTIABLE"
    assert refused(gf.Vjp(lambda n: 2.0 * n), 3).code == "NOT_DIFFERENTIABLE"


def forward(f):
    return lambda x: gf.Jvp(f)((x,), (1.0,)).tangent


def reverse(f):
    return lambda x: gf.Grad(f)(x).grads


@pytest.mark.parametrize("outer", [forward, reverse])
@pytest.mark.parametrize("inner", [forward, reverse])
def test_nested_derivatives_keep_their_perturbations_apart(outer, inner):
    assert outer(lambda x: x * inner(lambda y: x + y)(1.0))(1.0) == 1.0
    assert outer(lambda x: x * inner(lambda y: x * y * y)(x))(2.0) == 24.0
    assert refused(outer(inner(gf.relu)), 1.0).code == "NOT_DIFFERENTIABLE"
    assert outer(inner(lambda x: np.maximum(x, 0) ** 3))(2.0) == 12.0


def layer(x, w):
    return np.tanh(np.exp(np.sin(x)) * w)


@engines
def test_checkpoint_changes_no_derivative(run):
    def losses(step):
        return lambda x, w: np.sum(step(step(x, w), w) ** 2)

    plain, saved = losses(layer), losses(gf.Checkpoint(gf.Checkpoint(layer)))
    assert_allclose(run(gf.Grad[0, 1](saved))(X, V).grads, gf.Grad[0, 1](plain)(X, V).grads)
    assert_allclose(run(gf.Hessian(saved))(X, V), gf.Hessian(plain)(X, V), atol=1e-14)
    batched = [gf.Grad[1](lambda x, w, f=f: np.sum(gf.Vmap(f, (0, None))(x, w))) for f in (saved, plain)]
    assert_allclose(run(batched[0])(np.outer(X, V), V).grads, batched[1](np.outer(X, V), V).grads)


def test_checkpoint_recomputes():
    def count(step):
        return gf.Grad(lambda x: np.sum(step(x, V) ** 2)).ir(X).count("= exp")

    assert (count(layer), count(gf.Checkpoint(layer))) == (1, 2)


def test_discarded_entries_pass_through_a_checkpoint():
    f = gf.Grad(
        lambda x: np.sum(np.where(x > 0, gf.Checkpoint(lambda y: 2 * y)(gf.Checkpoint(np.sqrt)(x)), 0))
    )
    assert_array_equal(f(np.array([-1.0, 4.0])).grads, [0, 0.5])


@engines
def test_forward_and_checkpointed_derivatives_go_through_control_flow(run):
    def shrink(x, rate):
        while np.sum(x * x) > 1:
            x = x * rate if x[0] > 0 else np.sin(x) * rate
        return x

    def rollout(step):
        def loss(x, rate):
            for k in range(40):
                x = step(x, rate) + 0.3 * np.cos(k * x[::-1] / 40)
            return np.sum(x**3)

        return loss

    plain, saved = rollout(shrink), rollout(gf.Checkpoint(shrink))
    dx, drate = gf.Grad[0, 1](plain)(X, 0.7).grads
    assert gf.grad_check(plain, X, 0.7)
    assert_allclose(run(gf.Grad(saved))(X, 0.7).grads, dx)
    assert_allclose(run(gf.Jvp(saved))((X, 0.7), (V, 1.0)).tangent, dx @ V + drate)
    assert_allclose(run(gf.Vjp(plain))(X, 0.7)[1](1.0)[0], dx)
    assert_allclose(
        run(gf.Hessian(saved))(X, 0.7) @ V, gf.Grad(lambda x: gf.Grad(plain)(x, 0.7).grads @ V)(X).grads
    )


def test_checkpoint_lowers_the_peak_memory_of_a_rollout():
    def stretch(u):
        for _ in range(40):
            u = np.sin(u)
        return u

    def peak(advance):
        def loss(u):
            for _ in range(40):
                u = advance(u)
            return np.sum(u)

        gradient, u = gf.Grad(loss), np.ones(500)
        gradient.ir(u)
        tracemalloc.start()
        gradient(u)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(gf.Checkpoint(stretch)) < peak(stretch) / 5


def test_a_product_with_the_basis_costs_nothing():
    a = np.outer(V[:4], X)
    jacobian = gf.Jacobian(lambda w, a: a @ w)
    assert "contract" not in jacobian.ir(X, a) + jacobian.ir(V[:4], a.T)
    assert_array_equal(jacobian(X, a), a)
    assert_array_equal(jacobian(V[:4], a.T), a.T)

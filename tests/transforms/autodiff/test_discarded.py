"""Discarded entries, and data that hold zero or infinity, add nothing to a derivative in any mode."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradfuse as gf
from gradfuse import backend
from gradfuse.ir.ops import Contract, Rerun
from tests.helpers.loop_counts import Loops
from tests.programs.smooth import DATA, GAPPY, MIX, POINT, PRESENT, PROGRAMS, WIDE

V = np.array([0.3, -0.5, 0.8])
programs = pytest.mark.parametrize("name", PROGRAMS)
engines = pytest.mark.parametrize("run", [lambda f: f, gf.Jit], ids=["interpreter", "native"])


def differences(f, x, step=1e-4):
    """Central differences of fourth order, with the input's axis first."""
    steps = step * np.eye(len(x))
    return np.array([(8 * (f(x + h) - f(x - h)) - f(x + 2 * h) + f(x - 2 * h)) / (12 * step) for h in steps])


@functools.cache
def expected(name):
    with np.errstate(all="ignore"):
        slopes = functools.partial(differences, PROGRAMS[name])
        return slopes(POINT), differences(slopes, POINT)


def assert_near(actual, desired, tolerance):
    assert_allclose(actual, desired, tolerance, tolerance * np.abs(desired).max(), equal_nan=False)


@programs
def test_first_derivatives(name):
    f, (slopes, _) = PROGRAMS[name], expected(name)
    assert_near(gf.Grad(f)(POINT).grads, slopes, 1e-8)
    assert_near(gf.Jit(gf.Grad(f))(POINT).grads, slopes, 1e-8)
    assert_near(gf.Vjp(f)(POINT)[1](1.0)[0], slopes, 1e-8)
    assert_near(gf.Jvp(f)((POINT,), (V,)).tangent, slopes @ V, 1e-8)
    assert_near(gf.Jacobian(lambda w: f(w) * np.ones(3))(POINT), [slopes] * 3, 1e-8)
    assert_near(gf.Vmap(gf.Grad(f))(np.stack([POINT] * 2)).grads, [slopes] * 2, 1e-8)


@programs
@pytest.mark.sweep
def test_second_derivatives(name):
    f, (_, curvature) = PROGRAMS[name], expected(name)

    def forward(w):
        return gf.Jvp(f)((w,), (V,)).tangent

    assert_near(gf.Hessian(f)(POINT), curvature, 1e-5)
    assert_near(gf.Jit(gf.Grad(lambda w: gf.Grad(f)(w).grads @ V))(POINT).grads, curvature @ V, 1e-5)
    assert_near(gf.Grad(forward)(POINT).grads, curvature @ V, 1e-5)
    assert_near(gf.Jvp(forward)((POINT,), (V,)).tangent, V @ curvature @ V, 1e-5)


@engines
@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sqrt(x) ** 2,
        lambda x: np.sqrt(x * x),
        lambda x: np.sqrt(x) * np.cbrt(x),
        lambda x: np.sqrt(x * (x + x)),
        lambda x: np.sum((np.sqrt(x * np.ones(3)) @ MIX)[:2] ** 2),
        lambda x: 0.0 * np.sqrt(x - 1),  # a product that is NaN is not constant
        lambda x: np.sum(np.zeros((2, 3)) @ np.sqrt(x - POINT)),
        lambda x: np.sum(np.sin(GAPPY @ (x + POINT))[:2]),  # a kept row
        lambda x: np.sum(gf.Vmap(lambda row: np.sin(GAPPY[:3] @ (x + row))[1])(DATA)),
    ],
)
def test_any_other_nan_shows(run, f):
    assert np.isnan(run(gf.Grad(f))(0.0).grads)
    assert np.isnan(run(gf.Jvp(f))((0.0,), (1.0,)).tangent)


@engines
def test_a_constant_infinity_has_slope_zero(run):
    f, data = (lambda x, t: np.sum(x * t + x / (1 / t))), np.array([np.inf, 2.0])
    assert_array_equal(run(gf.Grad(f))(np.ones(2), data).grads, [0, 4])
    assert run(gf.Jvp(f))((np.ones(2), data), (np.ones(2), None)).tangent == 4
    assert run(gf.Grad(lambda x, t: x * t))(0.0, np.inf).grads == np.inf


@engines
@pytest.mark.parametrize("wrap", [lambda f: f, gf.Checkpoint, gf.Jit])
@pytest.mark.parametrize(
    "product",
    [
        lambda x, t: np.sum(np.sin(x) * t),
        lambda x, t: np.sin(x) @ t,
        lambda x, t: np.sum(np.sin(x) * (x * np.zeros(3) + t)),
        lambda x, t: functools.reduce(lambda total, _: total + np.sum(np.sin(x) * t) / 10, range(10), 0.0),
    ],
)
def test_a_zero_that_an_outer_transform_differentiates_keeps_its_slope(run, wrap, product):
    def slopes(t):
        return gf.Grad(wrap(product))(POINT, t).grads

    def tangent(t):
        return gf.Jvp(wrap(product))((POINT, t), (V, None)).tangent

    assert_allclose(run(gf.Jacobian(slopes))(np.zeros(3)), np.diag(np.cos(POINT)))
    assert_allclose(
        run(gf.Grad(lambda t: gf.Checkpoint(slopes)(t) @ V))(np.zeros(3)).grads, np.cos(POINT) * V
    )
    assert_allclose(run(gf.Grad(tangent))(np.zeros(3)).grads, np.cos(POINT) * V)


def test_the_slope_in_a_custom_rule_is_not_data():
    root = gf.Custom(lambda x: np.sqrt(x))
    root.pushforward(lambda x, dx: (root(x), dx * (0.5 / root(x))))
    assert gf.Grad(root)(0.0).grads == np.inf


def test_a_custom_rule_may_differentiate_a_product_with_its_tangent():
    sine = gf.Custom(lambda x: np.sin(x))
    sine.pushforward(lambda x, dx: (sine(x), gf.Grad(lambda x: np.sin(x) * dx)(x).grads))
    assert gf.Grad(sine)(0.5).grads == pytest.approx(np.cos(0.5))


@engines
def test_the_zeros_of_a_basis_and_of_none_cross_products_and_loops(run):
    def rooted(x):
        for _ in range(10):
            x = np.sqrt(x)
        return x

    assert_array_equal(run(gf.Jacobian(rooted))(np.array([0.0, 1.0])), [[np.inf, 0], [0, 2.0**-10]])
    assert_array_equal(run(gf.Jacobian(lambda w: GAPPY @ w))(POINT), GAPPY)
    assert_array_equal(run(gf.Jacobian(lambda w: GAPPY[:2] @ w))(POINT), GAPPY[:2])
    stacked = run(gf.Jvp(lambda a, b: np.sqrt(np.stack([a, b]) @ MIX)))
    assert_array_equal(stacked((POINT, 0 * V), (V, None)).tangent[1], 0)
    assert run(gf.Jvp(lambda a, b: a + rooted(b * np.ones(2))[0]))((1.0, 0.0), (1.0, None)).tangent == 1


@engines
def test_an_overflowed_exp_adds_zero_through_a_product(run):
    def logistic(w, x):
        return np.sum(1 / (1 + np.exp(-(x @ w))))

    rows = np.stack([-1000 * POINT, V])
    assert_allclose(run(gf.Grad(logistic))(POINT, rows).grads, gf.Grad(logistic)(POINT, rows[1:]).grads)


def missing_rows(w):
    return np.nansum((GAPPY @ w) ** 2)


def present_rows(w):
    return np.sum((GAPPY[PRESENT] @ w) ** 2)


def descend(gradient, w):
    while np.linalg.norm(g := gradient(w).grads) > 0.5:
        w = w - 0.05 * g
    return w


@engines
@pytest.mark.parametrize(
    "use",
    [
        lambda gradient, w: np.where(gradient(w).grads > 12, 1.0, 2.0),
        lambda gradient, w: np.nan_to_num(gradient(w).grads),
        lambda gradient, w: np.argsort(gradient(w).grads),
        lambda gradient, w: np.copysign(w, -gradient(w).grads),
        lambda gradient, w: np.linalg.solve(np.diag(gradient(w).grads), w),
        lambda gradient, w: np.linalg.solve(MIX, gradient(w).grads),
        lambda gradient, w: gradient(np.where(gradient(w).grads > 12, w, -w)).grads,
        lambda gradient, w: (gradient(w).grads, w - gradient(w).grads, gradient(w).grads[::-1]),
        lambda gradient, w: gf.scan(lambda w, _: (w - 0.01 * gradient(w).grads, w), w, np.zeros(10))[1],
        descend,
    ],
)
def test_what_follows_a_gradient_never_sees_the_first_attempt(run, use):
    actual = run(gf.NoGrad(lambda w: use(gf.Grad(missing_rows), w)))(POINT)
    assert_allclose(actual, use(gf.Grad(present_rows), POINT), equal_nan=False)


def signed_descent(gradient, w):
    for _ in range(100):
        w = w - 0.01 * np.sign(gradient(w))
    return w


def lowest_at(g):
    lowest = np.ones(2)
    np.minimum.at(lowest, [0, 1, 1], g)
    return lowest


@engines
@pytest.mark.parametrize(
    "use",
    [
        *(np.tanh, np.sign, np.arctan, np.min, np.minimum.accumulate, np.nan_to_num, lowest_at),
        lambda g: np.exp(-g),
        lambda g: gf.relu(1 - g),
        lambda g: (g + 1, 1 / (g + 1))[1],
        lambda g: np.clip(g, -2, 2),
        lambda g: np.fmin(g, 2),
        lambda g: 0.5**g,
        lambda g: 3 % (g + 2),
        lambda g: np.logaddexp(-g, 0),
        lambda g: gf.Grad(lambda x: np.sum(np.logaddexp(x, 2 * x + 1)))(g).grads,
        lambda g: gf.Grad(np.min)(g).grads,
        lambda g: gf.Grad(np.max)(g).grads,
        signed_descent,
    ],
)
def test_an_infinity_of_the_first_attempt_is_not_lost(run, use):
    def after(gradient, w):
        return use(gradient, w) if use is signed_descent else use(gradient(w))

    def f(w, t):
        return after(lambda w: gf.Grad(lambda w: np.sum(w / t))(w).grads, w)

    expected = after(lambda w: np.array([0, 1, 0.5]), V)
    assert_allclose(run(gf.NoGrad(f))(V, np.arange(3.0)), expected, equal_nan=False)


@engines
def test_a_rerun_repeats_no_effect(run):
    seen = []
    noted = gf.Custom(lambda x: seen.append(x.copy()) or x, result_like=lambda x: x)

    def step(w):
        w -= gf.Grad(missing_rows)(noted(w)).grads
        noted(w)

    w = POINT.copy()
    run(gf.NoGrad(step))(w)
    assert_allclose(w, POINT - gf.Grad(present_rows)(POINT).grads)
    assert_array_equal(seen, [POINT, w])


def test_a_rerun_is_compiled_once_and_only_when_needed(monkeypatch):
    f = gf.Jit(gf.Grad(lambda w, x: np.nansum((x @ w) ** 2)))
    f(POINT, DATA)
    monkeypatch.setenv("GRADFUSE_CACHE", "0")
    compiled, lower = [], backend.lower
    monkeypatch.setattr(
        backend, "lower", lambda block, **options: compiled.append(block) or lower(block, **options)
    )
    for data, count in (DATA, 0), (GAPPY, 1), (GAPPY, 1), (DATA, 1):
        rows = data[~np.isnan(data[:, 0])]
        assert_allclose(f(POINT, data).grads, 2 * rows.T @ rows @ POINT)
        assert (len(compiled), f.cache_info().misses) == (count, 1)
    assert "second run" in f.explain(POINT, DATA)


@pytest.mark.parametrize("name", ["nansum of a matvec", "two layers", "root of three factors", "tank"])
def test_a_tape_and_the_search_for_nans_agree(name):
    tape = gf.Tape()
    w = tape.var(POINT)
    with np.errstate(all="ignore"):
        tape.backward(PROGRAMS[name](w))
    assert_near(tape.grad(w), expected(name)[0], 1e-8)
    with gf.debug_nans():
        assert_near(gf.Grad(PROGRAMS[name])(POINT).grads, expected(name)[0], 1e-8)


def test_the_search_for_nans_looks_inside_a_rerun():
    with gf.debug_nans(), pytest.raises(FloatingPointError, match="`divide` made a NaN in the gradient"):
        gf.Grad(lambda x, t: np.sum(np.sqrt(x * t) ** 2))(0.0, np.ones(2))


# What it costs


def program_of(f, *args):
    return gf.Jit(f)._inspect(args, {}).function


def recurrent(w):
    h = w[0]
    for _ in range(10):
        h = np.tanh(w @ h) * h
    return np.sum(h)


@pytest.mark.parametrize(
    "f", [recurrent, lambda w: np.sum(np.exp(w @ w) / w), lambda w: np.mean((w - MIX) ** 2)]
)
def test_a_function_that_discards_nothing_has_no_mask_and_no_rerun(f):
    for derivative in gf.Grad(f), gf.Jit(lambda w: gf.Jvp(f)((w,), (w,))):
        assert "rerun" not in derivative.ir(MIX)
    assert "bool" not in gf.Grad(recurrent).ir(MIX)


def network(w, x):
    return np.sum(np.tanh(np.tanh(x @ w) @ w.T)[..., 1:] ** 2)


def diffusion(u, rates):
    u = u.copy()
    for rate in rates:
        u[1:-1] += rate * (u[2:] - 2 * u[1:-1] + u[:-2]) * u[1:-1]
    return np.sum(u * u)


def swing(torques, dt):
    angle = speed = total = 0.0
    for torque in torques:
        speed += dt * (torque - np.sin(angle))
        angle += dt * speed
        total += angle**2
    return total


@pytest.mark.parametrize(
    ("f", "args", "products"),
    [
        (gf.Grad(network), (WIDE, DATA), 5),
        (gf.Vmap(gf.Grad[1](network), (None, 0)), (WIDE, DATA), 4),
        (
            gf.Grad(lambda w, x: np.sum(gf.Vmap(gf.Grad[1](network), (None, 0))(w, x).grads ** 2)),
            (WIDE, DATA),
            11,
        ),
        (gf.Grad(diffusion), (np.ones(20), np.ones(10)), 0),
        (gf.Grad(swing), (np.ones(10), 0.1), 0),
        (gf.Grad(lambda x, dt: np.sum(gf.Grad(swing)(x, dt).grads ** 2)), (np.ones(10), 0.1), 0),
    ],
)
def test_the_first_attempt_has_no_mask_in_its_loops_and_products(f, args, products):
    stmts = program_of(f, *args).stmts
    assert isinstance(stmts[-1].op, Rerun)
    assert not any(
        x.type.dtype == bool for s in stmts for r in s.regions for t in r.walk() for x in t.results
    )
    contractions = [stmt for stmt in stmts if isinstance(stmt.op, Contract)]
    assert len(contractions) == products
    assert all(x.type.rank == 2 for stmt in contractions for x in stmt.operands)


def test_the_test_for_a_rerun_needs_no_buffer():
    assert (
        Loops(gf.Grad(lambda x, t: np.sum(np.sin(x * t))), np.ones(10**5), np.ones(10**5)).largest_temporary
        < 1000
    )


def test_a_rerun_makes_no_copy_of_a_matrix_for_each_example():
    for f, x in (
        (gf.Vmap(gf.Grad[1](network), (None, 0)), DATA),
        (gf.Jacobian[1](lambda w, x: np.sin(x @ w)), V),
    ):
        body = program_of(f, WIDE, x).stmts[-1].op.body()
        assert max(y.type.rank for stmt in body.walk() for y in stmt.results) == 2

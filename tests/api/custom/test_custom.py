"""Custom rules and opaque calls."""

import inspect
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradfuse as gf
from tests.helpers.agreement import engines, refused, taped
from tests.helpers.optional import scipy

X = np.array([0.3, 1.2, 2.5])


def doubled_product(*rules):
    """Its rules claim twice the true slope, which shows that they are used."""
    product = gf.Custom(lambda u, v: u * v)
    if "push" in rules:
        product.pushforward(lambda u, v, du, dv: (product(u, v), 2 * (v * du + u * dv)))
    if "pull" in rules:
        product.pullback(lambda u, v, dy: (2 * v * dy, 2 * u * dy))
    return product


@engines
@pytest.mark.parametrize("rules", [["push"], ["pull"], ["push", "pull"]])
def test_either_rule_serves_both_modes_and_differentiates_again(run, rules):
    product = doubled_product(*rules)

    def f(x):
        return np.sum(product(x, np.sin(x)))

    slope = 2 * (np.sin(X) + X * np.cos(X))
    assert_allclose(run(f)(X), np.sum(X * np.sin(X)))
    assert_allclose(run(gf.Grad(f))(X).grads, slope)
    assert_allclose(run(gf.Jvp(f))((X,), (X,)).tangent, slope @ X)
    assert_allclose(run(gf.Hessian(f))(X), np.diag(2 * (2 * np.cos(X) - X * np.sin(X))))


@engines
@pytest.mark.parametrize("rule", ["push", "pull"])
def test_rules_survive_batching(run, rule):
    product = doubled_product(rule)

    def f(x, w):
        return np.sum(gf.Vmap(product, (0, None))(x, w))

    dx, dw = run(gf.Grad[0, 1](f))(X, 3.0).grads
    assert_allclose([*dx, dw], [6, 6, 6, 2 * X.sum()])
    assert_allclose(run(gf.Jvp(f))((X, 3.0), (None, 1.0)).tangent, 2 * X.sum())
    assert_allclose(run(gf.Vmap(gf.Grad(product)))(X, X).grads, 2 * X)


def test_a_linear_function_may_be_its_own_pushforward():
    running = gf.Custom(lambda x: np.cumsum(x))
    running.pushforward(lambda x, dx: (running(x), running(dx)))
    assert_array_equal(gf.Grad(lambda x: np.sum(running(x)))(X).grads, [3, 2, 1])


def test_a_new_rule_replaces_what_was_compiled():
    product = doubled_product("pull")
    f = gf.Jit(gf.Grad(lambda x: product(x, 5.0)))
    assert f(1.0).grads == f(1.0).grads == 10
    product.pullback(lambda u, v, dy: (v * dy, u * dy))
    assert f(1.0).grads == 5


def test_defaults_keywords_and_static_arguments_reach_the_rule():
    @gf.Custom
    def power(x, n=2, *, mode="plain"):
        return np.sum(np.ones(n)) * x

    @power.pullback
    def _(x, n, dy, *, mode="plain"):
        return np.sum(np.ones(n)) * dy * (10 if mode == "steep" else 1), None

    assert gf.Grad(lambda x: power(x))(1.0).grads == 2
    assert gf.Grad(lambda x: power(n=3, x=x, mode="steep"))(1.0).grads == 30
    assert gf.Jit(gf.Grad(power))(1.0, 4).grads == 4


@dataclass
class Spring:
    stiffness: float
    label: str = "spring"

    @gf.Custom
    def energy(self, x):
        return 0.5 * self.stiffness * x * x

    @energy.pullback
    def _(self, x, dy):
        return Spring(7 * dy), self.stiffness * x * dy

    @gf.Custom
    @classmethod
    def of(cls, compliance):
        return cls(1 / compliance)

    @of.pullback
    def _(cls, compliance, dy):
        return None, 3 * dy.stiffness


@engines
def test_methods_class_methods_and_constructors(run):
    by_spring, by_x = run(gf.Grad[0, 1](lambda spring, x: spring.energy(x)))(Spring(2.0), 3.0).grads
    assert (by_spring, by_x) == (Spring(7.0, None), 6.0)
    assert run(gf.Grad(lambda c: Spring.of(c).energy(1.0)))(0.5) == (1.0, 21.0)
    make = gf.Custom(Spring)
    make.pushforward(lambda k, dk: (make(k), Spring(5 * dk)))
    assert run(gf.Grad(lambda k: make(k).stiffness))(2.0) == (2.0, 5.0)


def test_the_gradient_of_a_view_lands_in_its_argument():
    tail = gf.Custom(lambda x: x[1:])

    @tail.pullback
    def _(x, dy):
        dx = np.zeros_like(x)
        dx[1:] = 2 * dy
        return dx

    assert_array_equal(gf.Jit(gf.Grad(lambda x: np.sum(tail(x))))(X).grads, [0, 2, 2])

    def writes_through(x):
        y = x * 1.0
        tail(y)[0] = 9.0
        return np.sum(y)

    assert refused(gf.Grad(writes_through), X).code == "CONTROL_FLOW"


@pytest.mark.parametrize(
    "make",
    [
        lambda u, v, dy: (dy,),
        lambda u, v, dy: dy,
        lambda u, v, dy: None,
        lambda u, v, dy: (dy, dy[1:]),
        lambda u, v, dy: (dy, np.sum(dy)),
        lambda u, v, dy: (dy.astype(np.float32), dy),
        lambda u, v, dy: (dy, {"v": dy}),
    ],
)
def test_a_bad_pullback_is_blamed_at_its_line(make):
    product = doubled_product()

    @product.pullback
    def rule(u, v, dy):
        return make(u, v, dy)

    error = refused(gf.Grad(lambda x: np.sum(product(x, x))), X)
    assert (error.code, error.location.line) == ("BAD_CUSTOM_RULE", inspect.getsourcelines(rule)[1] + 1)


@pytest.mark.parametrize(
    "rule", [lambda u, v, du, dv: du, lambda u, v, du, dv: (u, du[1:]), lambda u, du: (u, du)]
)
def test_a_bad_pushforward_is_refused(rule):
    product = doubled_product()
    product.pushforward(rule)
    assert refused(gf.Jvp(lambda x: product(x, x)), (X,), (X,)).code == "BAD_CUSTOM_RULE"


def test_a_differentiated_closure_is_not_silently_dropped():
    def f(x):
        scaled = gf.Custom(lambda y: x * y)
        scaled.pullback(lambda y, dy: dy)
        return scaled(x)

    assert refused(gf.Grad(f), 2.0).code == "BAD_CUSTOM_RULE"


@engines
@pytest.mark.parametrize("rule", ["push", "pull"])
def test_a_function_and_its_rule_may_capture_traced_data(run, rule):
    def f(x, weights, boost):
        scaled = gf.Custom(lambda y: weights * y)
        if rule == "push":
            scaled.pushforward(lambda y, dy: (scaled(y), boost * weights * dy))
        else:
            scaled.pullback(lambda y, dy: boost * weights * dy)
        return np.sum(scaled(x))

    assert_allclose(run(gf.Grad(f))(X, X, 3.0).grads, 3 * X)
    assert_allclose(run(gf.Jvp(f))((X, X, 3.0), (X, None, 1.0)).tangent, 3 * X @ X)
    summed = gf.Grad(lambda x: np.sum(gf.Vmap(f, (None, None, 0))(x, X, X)))
    assert_allclose(run(summed)(X).grads, X.sum() * X)


@engines
@pytest.mark.parametrize("result_like", [None, lambda x: x], ids=["traced", "opaque"])
def test_a_closure_is_read_as_it_was_at_the_call(run, result_like):
    def f(x):
        def scaled(y):
            return k * y

        for k in (2.0, 3.0):  # noqa: B007
            custom = gf.Custom(lambda y: scaled(y), result_like=result_like)
            custom.pullback(lambda y, dy: 10 * scaled(dy))
            x = custom(x)
        return x

    assert run(gf.Grad(f))(1.0) == taped(f, 1.0) == (6.0, 600.0)


@engines
@pytest.mark.parametrize("trips", [2, 12])
def test_a_rule_reads_an_object_as_it_was_at_the_call(run, trips):
    custom = gf.Custom(lambda y, box: y)
    custom.pullback(lambda y, box, dy: (box.k * box.weights[0] * len(box.seen) * dy, None))

    def f(x):
        box = SimpleNamespace(k=1.0, weights=np.ones(1), seen=[0])
        for _ in range(trips):
            x = custom(x, box)
            box.k += 1
            box.weights[0] *= 2
            box.seen.append(0)
        return x + box.k

    slope = np.prod([(k + 1) ** 2 * 2.0**k for k in range(trips)])
    assert_allclose(run(gf.Grad(f))(1.0), (trips + 2, slope), rtol=1e-14)


@pytest.mark.parametrize(
    "change",
    [lambda box: setattr(box, "k", 7.0), lambda box: box.seen.append(0), lambda box: box.weights.fill(7)],
)
def test_what_an_opaque_body_can_read_must_not_change_after_the_call(change):
    opaque = gf.Custom(lambda y, box: y * box.k * box.weights[0], result_like=lambda y, box: y)

    def f(x, late):
        box = SimpleNamespace(k=2.0, weights=np.ones(1), seen=[], state=0.0)
        box.state = opaque(x, box)
        if late:
            change(box)
        return box.state

    assert gf.Jit(lambda x: f(x, False))(1.0) == 2.0
    assert refused(gf.Jit(lambda x: f(x, True)), 1.0).code == "SIDE_EFFECT"


@engines
def test_a_rule_follows_a_variable_from_outside(run):
    def f(x):
        custom = gf.Custom(lambda y: k * y, result_like=lambda y: y)
        custom.pullback(lambda y, dy: k * dy)
        return custom(x)

    gradient = run(gf.Grad(f))
    for k in 2.0, 3.0:
        assert gradient(1.0) == (k, k)


def test_a_variable_hidden_from_the_rules_is_refused():
    custom = gf.Custom(lambda box: 2 * box.k)
    custom.pullback(lambda box, dy: (None,))
    for differentiate in taped, lambda f, x: gf.Grad(f)(x):
        assert refused(differentiate, lambda k: custom(SimpleNamespace(k=k)), 1.0).code == "BAD_CUSTOM_RULE"


def opaque_root(calls):
    def root(x):
        calls.append(type(x))
        if np.any(np.asarray(x) < 0):
            raise KeyError("negative", float(np.min(x)))
        return np.sqrt(np.asarray(x).tolist())

    custom = gf.Custom(root, result_like=lambda x: x)
    custom.pullback(lambda x, dy, *, result: dy / (2 * result))
    return custom


@engines
def test_an_opaque_function_is_called_once_with_real_arrays(run):
    calls = []
    root = opaque_root(calls)
    f = run(gf.Grad(lambda x: np.sum(root(x))))
    assert_allclose(f(X).grads, 0.5 / np.sqrt(X))
    assert calls == [np.ndarray]
    assert_allclose(run(gf.Vmap(gf.Grad(gf.Grad(root))))(X).grads, -0.25 * X**-1.5)
    assert calls[1:] == [np.float64] * 3
    assert_allclose(run(gf.Jvp(root))((X,), (X,)).tangent, 0.5 * np.sqrt(X))
    with pytest.raises(KeyError) as caught:
        f(-X)
    assert caught.value.args == ("negative", -2.5)
    assert_allclose(f(X).value, np.sum(np.sqrt(X)))


def test_a_rule_that_hands_its_adjoint_to_an_opaque_call_serves_one_mode():
    twice = gf.Custom(lambda x: 2 * np.asarray(x), result_like=lambda x: x)
    twice.pullback(lambda x, dy: twice(dy))
    assert_array_equal(gf.Grad(lambda x: np.sum(twice(x)))(X).grads, 2)
    assert_array_equal(gf.Jacobian(twice)(X), 2 * np.eye(3))
    error = refused(gf.Jvp(twice), (X,), (X,))
    assert error.code == "BAD_CUSTOM_RULE"
    assert "needs a pushforward" in str(error)


@engines
def test_an_opaque_function_is_held_to_its_declaration(run):
    shorter = gf.Custom(lambda x: x[1:], result_like=lambda x: x)
    assert refused(run(gf.NoGrad(shorter)), X).code == "BAD_CUSTOM_RULE"
    wrapping = gf.Custom(lambda x: 300, result_like=lambda x: np.int8(0))
    assert refused(run(gf.NoGrad(wrapping)), X).code == "BAD_CUSTOM_RULE"
    clearing = gf.Custom(lambda x: x.fill(0) or x, result_like=lambda x: x)
    assert refused(run(gf.NoGrad(clearing)), X).code == "SIDE_EFFECT"
    error = refused(run(gf.Grad(lambda x: np.sum(shorter(x)))), X)
    assert error.code == "NOT_DIFFERENTIABLE"
    assert "def _(x, dy)" in error.hint


@engines
def test_opaque_calls_in_loops_and_branches(run):
    calls = []
    root = opaque_root(calls)

    def f(x):
        while x > 2:
            x = root(x)
        return x

    assert_allclose(run(gf.Vmap(gf.Grad(f)))(np.array([-1.0, 4.0, 16.0])), [[-1, 2, 2], [1, 1 / 4, 1 / 32]])
    assert len(calls) == 3


def iterated(x, dy):
    total, change = dy, 1.0
    while change > 1e-12:
        change, total = np.abs(dy - total / 2).max(), dy + total / 2
    return total


@pytest.mark.parametrize(
    "rule",
    [
        iterated,
        lambda x, dy: np.clip(dy, -1, 1),
        lambda x, dy: dy * dy,
        lambda x, dy: x / dy,
        lambda x, dy: np.sign(dy),
        lambda x, dy: np.where(dy > 0, dy, 0),
        lambda x, dy: np.cos(x),
        lambda x, dy: np.where(x > 1, 1.0, 0.0),
        lambda x, dy: np.full(3, 2.0),
        lambda x, dy: (dy + 1) * x,
        lambda x, dy: x - 2 * dy,
    ],
)
def test_a_rule_that_is_not_linear_serves_only_its_own_mode(rule):
    double = gf.Custom(lambda x: 2 * x)
    double.pullback(rule)
    assert_allclose(gf.Vjp(double)(X)[1](X - 1)[0], rule(X, X - 1))
    error = refused(gf.Jvp(double), (X,), (X,))
    assert error.code == "BAD_CUSTOM_RULE"
    assert "needs a pushforward: its pullback is not linear" in str(error)


@pytest.mark.parametrize(
    "rule",
    [
        lambda x, dy: np.where(dy == 0, 0, dy * np.exp(x)),
        lambda x, dy: np.where(np.isfinite(dy), dy * np.exp(x), 0),
        lambda x, dy: np.linalg.solve(np.diag(np.exp(-x)), dy),
        lambda x, dy: gf.Vjp(np.exp)(x)[1](dy),
        lambda x, dy: dy * np.exp(x) + 0 * x + (x - x) + np.where(x > 1, 0 * x, 0) + (0 * x)[[0, 0, 1]],
        lambda x, dy: (np.stack([x, dy]) * np.exp(x))[1],
        lambda x, dy: np.exp(x) * (x + dy) - np.exp(x) * x,
        lambda x, dy: np.where(x > 0, dy * np.exp(x), np.nan),
    ],
)
def test_a_guarded_linear_rule_serves_both_modes(rule):
    exp = gf.Custom(np.exp)
    exp.pullback(rule)
    assert_allclose(gf.Jvp(exp)((X,), (X,)).tangent, X * np.exp(X))


def test_mistaken_forms_are_named():
    swapped = gf.Custom(np.sin)
    swapped.pushforward(lambda x, dx: (np.cos(x) * dx, np.sin(x)))
    assert "(tangent, value)" in str(refused(gf.Grad(swapped), 1.0))
    assert refused(gf.Custom, scipy.stats.rv_continuous.__init__).code == "BAD_CUSTOM_RULE"
    assert refused(lambda: gf.Custom(np.sin, result_like=X)).code == "NOT_SPECIALIZABLE"

"""Custom rules, opaque calls, constant classes and porting hints."""

import importlib.util
import inspect
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.interpolate
import scipy.optimize
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import gradfuse as gf
from gradfuse.tracing import boundaries

X = np.array([0.3, 1.2, 2.5])
engines = pytest.mark.parametrize("run", [lambda f: f, gf.Jit], ids=["interpreted", "native"])


@pytest.fixture(autouse=True)
def no_lasting_registrations():
    yield
    boundaries.REPLACEMENTS.clear()


def refusal(function, *args):
    with pytest.raises(gf.TransformError) as caught:
        function(*args)
    assert caught.value.location.file == __file__
    return caught.value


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

    assert refusal(gf.Grad(writes_through), X).code == "CONTROL_FLOW"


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

    error = refusal(gf.Grad(lambda x: np.sum(product(x, x))), X)
    assert (error.code, error.location.line) == ("BAD_CUSTOM_RULE", inspect.getsourcelines(rule)[1] + 1)


@pytest.mark.parametrize(
    "rule", [lambda u, v, du, dv: du, lambda u, v, du, dv: (u, du[1:]), lambda u, du: (u, du)]
)
def test_a_bad_pushforward_is_refused(rule):
    product = doubled_product()
    product.pushforward(rule)
    assert refusal(gf.Jvp(lambda x: product(x, x)), (X,), (X,)).code == "BAD_CUSTOM_RULE"


def test_a_differentiated_closure_is_not_silently_dropped():
    def f(x):
        scaled = gf.Custom(lambda y: x * y)
        scaled.pullback(lambda y, dy: dy)
        return scaled(x)

    assert refusal(gf.Grad(f), 2.0).code == "BAD_CUSTOM_RULE"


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


def test_a_bound_method_can_be_registered():
    cdf = gf.Custom(scipy.stats.norm.cdf, result_like=lambda x: x).register()
    cdf.pullback(lambda x, dy: dy * np.exp(-x * x / 2) / np.sqrt(2 * np.pi))
    assert_allclose(gf.Grad(lambda x: scipy.stats.norm.cdf(x))(0.3).grads, scipy.stats.norm.pdf(0.3))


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
    error = refusal(gf.Jvp(twice), (X,), (X,))
    assert error.code == "BAD_CUSTOM_RULE"
    assert "needs a pushforward" in str(error)


@engines
def test_an_opaque_function_is_held_to_its_declaration(run):
    shorter = gf.Custom(lambda x: x[1:], result_like=lambda x: x)
    assert refusal(run(gf.NoGrad(shorter)), X).code == "BAD_CUSTOM_RULE"
    clearing = gf.Custom(lambda x: x.fill(0) or x, result_like=lambda x: x)
    assert refusal(run(gf.NoGrad(clearing)), X).code == "SIDE_EFFECT"
    error = refusal(run(gf.Grad(lambda x: np.sum(shorter(x)))), X)
    assert error.code == "NOT_DIFFERENTIABLE"
    assert "def _(x, dy)" in error.hint


def bessel_energy(x):
    return np.sum(scipy.special.j0(x) ** 2) + np.sum(scipy.special.y1(x))


@engines
def test_registering_reaches_existing_call_sites(run):
    def f(x):
        return np.sum(scipy.special.j0(x))

    assert "gf.Custom(scipy.special.j0, result_like=" in refusal(run(gf.Grad(f)), X).hint
    j1 = gf.Custom(scipy.special.j1, result_like=lambda x: x)
    j0 = gf.Custom(scipy.special.j0, result_like=lambda x: x).register()
    j0.pullback(lambda x, dy: -j1(x) * dy)
    assert_allclose(run(gf.Grad(f))(X).grads, -scipy.special.j1(X))
    tape = gf.Tape()
    x = tape.var(X)
    tape.backward(f(x))
    assert_allclose(tape.grad(x), -scipy.special.j1(X))


def test_porting_hints_list_every_opaque_call_with_the_hint_of_the_error():
    hints = gf.porting_hints(bessel_energy, X)
    assert [(hint.function.rpartition(".")[2], hint.opaque) for hint in hints] == [("j0", True), ("y1", True)]
    assert hints.error is None
    assert hints[0].location.line == inspect.getsourcelines(bessel_energy)[1] + 1
    assert hints[0].advice in refusal(gf.Grad(bessel_energy), X).hint
    assert not gf.porting_hints(lambda x: np.sum(np.sin(x)), X)


@gf.nondifferentiable
@dataclass
class Grid:
    spacing: float

    def scaled(self, x):
        return self.spacing * x

    @property
    def area(self):
        return self.spacing**2


@engines
def test_a_nondifferentiable_class_is_constant(run):
    def f(params):
        x, grid = params
        return x * grid.spacing + grid.scaled(x) + x * Grid(x).area + Grid(x).spacing

    assert run(gf.Grad(f))((3.0, Grid(0.5))) == (33.0, (9.5, None))
    assert Grid(2.0).scaled(3.0) == 6.0


def test_a_registered_zero_never_aliases_the_value():
    class Pose:
        def __init__(self, offset, scale):
            self.offset, self.scale = offset, scale

    def zero(pose):
        return Pose(np.zeros(3), pose.scale)

    gf.tree.register(Pose, lambda p: ((p.offset, p.scale), None), lambda _, parts: Pose(*parts), zero=zero)
    pose = Pose(X, X)
    found, other = gf.tree.zeros_like([pose, X])
    assert_array_equal([found.offset, found.scale, other], [0 * X, X, 0 * X])
    assert not np.shares_memory(found.scale, pose.scale)


LIBRARY = """
import hashlib
import numpy as np

def smooth(x, width):
    return np.tanh(x / width)

class Table:
    def size(self):
        return 2.0

def digest(x):
    return x * hashlib.md5(np.asarray(x).tobytes()).digest()[0]
"""


@pytest.fixture
def library(tmp_path):
    path = tmp_path / "site-packages" / "outside.py"
    path.parent.mkdir()
    path.write_text(LIBRARY)
    spec = importlib.util.spec_from_file_location("outside", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_porting_hints_show_where_tracing_enters_a_library_and_change_nothing(library):
    def f(x):
        return np.sum(library.smooth(x, 2.0)) * library.Table().size()

    before = gf.Grad(f).ir(X)
    function, method = gf.porting_hints(f, X)
    assert (function.function, function.opaque, function.location.file) == ("outside.smooth", False, __file__)
    assert "def _(x, width, dy)" in function.advice
    assert "gf.nondifferentiable(outside.Table)" in method.advice
    assert gf.Grad(f).ir(X) == before


def test_an_error_inside_a_library_is_placed_at_the_call_with_the_way_out(library):
    error = refusal(gf.Grad(lambda x: np.sum(library.digest(x))), X)
    assert "outside.py" in str(error)
    assert "gf.Custom(outside.digest, result_like=lambda x: ...)" in error.hint


def test_registering_a_library_function_replaces_what_was_compiled(library):
    table = library.Table()
    f = gf.Jit(gf.Grad(lambda x: library.smooth(x, 2.0) * table.size()))
    assert f(0.0).grads == f(0.0).grads == 1
    gf.Custom(library.smooth).register().pullback(lambda x, width, dy: (7 * dy, None))
    assert f(0.0).grads == 14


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
    ],
)
def test_a_rule_that_is_not_linear_serves_only_its_own_mode(rule):
    double = gf.Custom(lambda x: 2 * x)
    double.pullback(rule)
    assert_allclose(gf.Vjp(double)(X)[1](X - 1)[0], rule(X, X - 1))
    error = refusal(gf.Jvp(double), (X,), (X,))
    assert error.code == "BAD_CUSTOM_RULE"
    assert "needs a pushforward: its pullback is not linear" in str(error)


@pytest.mark.parametrize(
    "rule",
    [
        lambda x, dy: np.where(dy == 0, 0, dy * np.exp(x)),
        lambda x, dy: np.where(np.isfinite(dy), dy * np.exp(x), 0),
        lambda x, dy: np.linalg.solve(np.diag(np.exp(-x)), dy),
        lambda x, dy: gf.Vjp(np.exp)(x)[1](dy),
    ],
)
def test_a_guarded_linear_rule_serves_both_modes(rule):
    exp = gf.Custom(np.exp)
    exp.pullback(rule)
    assert_allclose(gf.Jvp(exp)((X,), (X,)).tangent, X * np.exp(X))


def test_mistaken_forms_are_named():
    swapped = gf.Custom(np.sin)
    swapped.pushforward(lambda x, dx: (np.cos(x) * dx, np.sin(x)))
    assert "(tangent, value)" in str(refusal(gf.Grad(swapped), 1.0))
    assert refusal(gf.Custom, scipy.stats.rv_continuous.__init__).code == "BAD_CUSTOM_RULE"
    assert refusal(lambda: gf.Custom(np.sin, result_like=X)).code == "NOT_SPECIALIZABLE"
    assert refusal(gf.Jvp(np.sin), 1.0).code == "BAD_ARGUMENT_INDEX"


def test_the_hint_for_a_callable_object_can_be_followed():
    spline = scipy.interpolate.CubicSpline([0, 1, 2, 3], [1, 2, 0, 1])

    def total(x):
        return np.sum(spline(x))

    assert ".__call__, result_like=lambda self, x:" in gf.porting_hints(total, X)[0].advice
    custom = gf.Custom(type(spline).__call__, result_like=lambda self, x, *order: x).register()
    custom.pullback(lambda self, x, dy: (None, custom(self, x, 1) * dy))
    assert_allclose(gf.Jit(gf.Grad(total))(X).grads, spline(X, 1))


def test_a_solver_whose_callback_reads_traced_values_is_a_boundary():
    def root(a):
        return scipy.optimize.brentq(lambda r: r**3 - a, 0, 5)

    (hint,) = gf.porting_hints(root, 8.0)
    assert "scipy.optimize.brentq" in hint.advice
    assert hint.advice in refusal(gf.Grad(root), 8.0).hint

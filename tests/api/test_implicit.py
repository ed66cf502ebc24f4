"""Implicit: the slopes of a root, however it was found."""

import ctypes
import dataclasses
import functools
import inspect
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradfuse as gf
from gradfuse.runtime.cpython import c_library
from tests.helpers.agreement import taped
from tests.helpers.optional import optimize
from tests.helpers.processes import run_script
from tests.helpers.solvers import opaque_brentq

A = np.array([1.0, 4.0, 9.0])
RNG = np.random.default_rng(0)
W, B = 0.3 * RNG.normal(size=(4, 4)), RNG.normal(size=4)


def excess(x, a):
    return x * x - a


def newton(a):
    """The square root."""
    guess = a
    while abs(guess * guess - a) > 1e-13 * a:
        guess = (guess + a / guess) / 2
    return guess


def bracketed(a):
    return opaque_brentq(excess, 0, 100, args=(a,), xtol=1e-15)


def recursive(a, low=0.0, high=100.0):
    middle = (low + high) / 2
    if not low < middle < high:
        return middle
    return recursive(a, middle, high) if middle * middle < a else recursive(a, low, middle)


def from_libm():
    function = c_library()["sqrt"]
    function.argtypes, function.restype = [ctypes.c_double], ctypes.c_double
    return function


root = gf.Implicit(newton, excess)


@pytest.fixture(params=[newton, bracketed, recursive, "ctypes"], ids=lambda x: getattr(x, "__name__", x))
def sqrt(request):
    return gf.Implicit(from_libm() if request.param == "ctypes" else request.param, excess)


@pytest.fixture(params=["interpreted", "native"])
def run(request):
    return gf.Jit if request.param == "native" else lambda f: f


def test_a_scalar_root_has_every_derivative(sqrt, run):
    assert type(run(sqrt)(4.0)) is float
    assert_allclose(run(gf.Grad(sqrt))(1.0), [1, 1 / 2])
    assert_allclose(run(gf.Jvp(sqrt))((4.0,), (2.0,)), [2, 1 / 2])
    assert_allclose(run(gf.Hessian(sqrt))(4.0), -1 / 32)
    assert_allclose(run(gf.Grad(gf.Grad(gf.Grad(sqrt))))(1.0), [-1 / 4, 3 / 8])
    assert_allclose(run(gf.Grad(lambda a: gf.Jvp(sqrt)((a,), (1.0,)).tangent))(4.0), [1 / 4, -1 / 32])


def test_vmap_goes_inside_and_outside(sqrt, run):
    assert_allclose(run(gf.Vmap(gf.Grad(sqrt)))(A), [A**0.5, 0.5 * A**-0.5])
    total = lambda a: np.sum(gf.Vmap(sqrt)(a))  # noqa: E731
    assert_allclose(run(gf.Grad(total))(A).grads, 0.5 * A**-0.5)
    assert_allclose(run(gf.Hessian(total))(A), np.diag(-0.25 * A**-1.5))


def test_on_a_tape(sqrt):
    assert_allclose(taped(lambda a: 3 * sqrt(a), 4.0), [6, 3 / 4])


def test_a_tapes_variable_must_be_passed():
    with pytest.raises(gf.TransformError, match="ESCAPED_VALUE"):
        taped(lambda a: gf.Implicit(lambda: bracketed(a), lambda x: excess(x, a))(), 4.0)


def test_vjp_and_checkpoint(sqrt, run):
    assert_allclose(run(lambda a: gf.Vjp(sqrt)(a)[1](2.0))(4.0), [1 / 2])
    assert_allclose(run(gf.Grad(gf.Grad(gf.Checkpoint(sqrt))))(4.0), [1 / 4, -1 / 32])


def test_examples_that_skip_the_solver_raise_nothing(sqrt, run):
    slopes = run(gf.Vmap(gf.Grad(lambda a: sqrt(a) if a > 0 else 0 * a)))(np.array([-1.0, 0.0, 4.0])).grads
    assert_allclose(slopes, [0, 0, 1 / 4])


def test_in_kept_loops_and_branches(sqrt, run):
    def nested(a, n, sqrt):
        x = a
        for _ in range(n):
            x = sqrt(a + x) if x > 0 else 1 - x
        while x > 1.5:
            x = sqrt(x)
        return x

    ours = run(gf.Grad(gf.Grad(lambda a, n: nested(a, n, sqrt))))
    reference = gf.Grad(gf.Grad(lambda a, n: nested(a, n, np.sqrt)))
    for arguments in (-0.5, 0), (-0.1, 3), (3.0, 60):
        assert_allclose(ours(*arguments), reference(*arguments), atol=1e-14)
    assert ours.cache_info().misses == 1


def test_only_an_untraceable_solver_is_a_run_time_call():
    def heavy(solve):
        f = gf.Implicit(solve, excess)
        return gf.Jit(gf.Grad(lambda a, x: np.sum(np.sin(f(a) * x)))).explain(
            2.0, np.broadcast_to(1.0, 10**8)
        )

    assert "Python callback" not in heavy(newton)
    assert heavy(bracketed).count("Python callback") == 1


def test_the_solver_runs_once_per_call(run):
    calls = [0]

    def counted(a):
        calls[0] += 1
        return math.sqrt(a)

    f = run(gf.Grad(gf.Grad(gf.Implicit(counted, excess))))
    f(2.0)
    assert calls == [2]  # one was the trial
    assert_allclose(f(4.0), [1 / 4, -1 / 32])
    assert (calls, f.cache_info().misses) == ([3], 1)


def balance(x, w, b):
    return np.tanh(w @ x + b) - x


def iterated(w, b):
    x = np.zeros_like(b)
    for _ in range(300):
        x = np.tanh(w @ x + b)
    return x


def by_fsolve(w, b):
    return optimize.fsolve(balance, np.zeros(4), args=(w, b), xtol=1e-13)


@pytest.mark.parametrize("solve", [iterated, by_fsolve])
def test_a_vector_root_agrees_with_its_converged_iteration(solve, run):
    f = gf.Implicit(solve, balance)
    for derivative in (
        gf.Jacobian[0],
        gf.Jacobian[1],
        lambda f: gf.Hessian[1](lambda w, b: np.sum(f(w, b) ** 3)),
        lambda f: gf.Grad(lambda w, b: np.sum(gf.Grad[1](lambda w, b: f(w, b)[0])(w, b).grads ** 2)),
    ):
        ours, theirs = (
            gf.tree.leaves(g(W, B))[-1] for g in (run(derivative(f)), gf.Jit(derivative(iterated)))
        )
        assert_allclose(ours, theirs, rtol=1e-8, atol=1e-12)


def test_a_shared_argument_collects_from_every_example(run):
    def loss(f):
        return lambda w, bs: np.sum(gf.Vmap(f, in_axes=(None, 0))(w, bs) ** 2)

    batch = RNG.normal(size=(5, 4))
    ours = run(gf.Grad(loss(gf.Implicit(by_fsolve, balance))))(W, batch).grads
    assert_allclose(ours, gf.Jit(gf.Grad(loss(iterated)))(W, batch).grads, rtol=1e-8)


@dataclasses.dataclass
class Polar:
    radius: float
    direction: np.ndarray
    steps: int
    method: str = "direct"


def to_polar(point):
    radius = np.linalg.norm(point["xy"]) * point["scale"]
    return Polar(radius, point["xy"] * point["scale"] / radius, 1)


def to_polar_opaquely(point):
    return pickle.loads(pickle.dumps(to_polar(point)))


def from_polar(p, point):
    return {
        "unit": p.direction @ p.direction - 1,
        "place": p.radius * p.direction - point["xy"] * point["scale"],
    }


@pytest.mark.parametrize("solve", [to_polar, to_polar_opaquely])
def test_trees_go_in_and_out(solve, run):
    point, f = {"xy": np.array([3.0, 4.0]), "scale": 2.0}, gf.Implicit(solve, from_polar)
    assert (run(f)(point).steps, run(f)(point).method) == (1, "direct")
    for derivative in gf.Jacobian, gf.Hessian:
        ours, theirs = run(derivative(f))(point), derivative(to_polar)(point)
        assert ours.steps is None
        for x, y in zip(gf.tree.leaves(ours), gf.tree.leaves(theirs), strict=True):
            assert_allclose(x, y, atol=1e-14)


def test_float32_stays_float32(run):
    value, slope = run(gf.Grad(lambda a: np.sum(gf.Implicit(np.sqrt, excess)(a))))(A.astype(np.float32))
    assert value.dtype == slope.dtype == np.float32
    assert_allclose(slope, 0.5 * A**-0.5, rtol=1e-6)
    w, b = W.astype(np.float32), B.astype(np.float32)
    ours = run(gf.Jacobian[1](gf.Implicit(iterated, balance)))(w, b)
    assert_allclose(ours, gf.Jacobian[1](iterated)(W, B), atol=1e-5)


def test_an_empty_root(run):
    f = gf.Implicit(lambda a, s: s * a, lambda x, a, s: x - s * a)
    assert run(gf.Grad[1](lambda a, s: np.sum(f(a, s)) + s))(np.ones(0), 2.0) == (2, 1)


@pytest.mark.parametrize("finder", [newton, bracketed])
def test_captured_values_get_their_gradient(finder, run):
    def total(a, scale):
        roots = []
        for k in range(3):
            target = a[k] * scale
            roots.append(gf.Implicit(lambda: finder(target), lambda x: x * x - target)())  # noqa: B023
        return sum(roots)

    by_a, by_scale = run(gf.Grad[0, 1](total))(A, 4.0).grads
    assert_allclose(by_a, A**-0.5)
    assert_allclose(by_scale, 6 / 4)
    assert_allclose(run(gf.Vmap(gf.Hessian[1](total), in_axes=(None, 0)))(A, A), -1.5 * A**-1.5)


class Well:
    def __init__(self, depth):
        self.depth = depth

    def excess(self, x, extra=0.0):
        return x * x - self.depth - extra

    def find(self, extra=0.0):
        return opaque_brentq(self.excess, 0, 100, args=(extra,), xtol=1e-15)

    level = gf.Implicit(find, excess)
    other_level = gf.Implicit(find, lambda x, well, extra: well.excess(x, extra))


def test_an_opaque_solver_reaches_traced_values_in_objects(run):
    def by_methods(a):
        well = Well(a)
        level = gf.Implicit(well.find, well.excess)()
        well.depth = 100.0  # later than the call, and so without effect
        return level

    def by_partials(a):
        gap = functools.partial(excess, a=a)
        slope = gf.Grad(gap)
        return gf.Implicit(lambda: optimize.newton(gap, 1.0, lambda x: slope(x).grads, tol=1e-14), gap)()

    for f in by_methods, by_partials, lambda a: Well(a).level(), lambda a: Well(a - 1).other_level(extra=1.0):
        assert_allclose(run(gf.Grad(f))(4.0), [2, 1 / 4])


def test_a_change_to_what_either_function_reads_is_noticed(run):
    well, scale = Well(4.0), np.ones(1)
    f = run(gf.Grad(gf.Implicit(well.find, lambda x, extra: scale[0] * well.excess(x, extra))))
    method = run(gf.Grad(lambda extra: well.level(extra)))
    assert_allclose([f(0.0), method(0.0)], [[2, 1 / 4]] * 2)
    well.depth = 9.0
    assert_allclose([f(0.0), method(0.0)], [[3, 1 / 6]] * 2)
    scale[0] = 0
    with pytest.raises(np.linalg.LinAlgError):
        f(0.0)


def test_a_closure_over_the_index_of_a_kept_loop(run):
    def total(a):
        result = 0.0
        for i in range(len(a)):
            result += gf.Implicit(lambda: bracketed(a[i]), lambda x: x * x - a[i])()  # noqa: B023
        return result

    a, gradient = np.arange(1.0, 301.0), run(gf.Grad(total))
    assert_allclose(gradient(a).grads, 0.5 * a**-0.5)
    assert gradient.ir(a).count("callback") == 1


def test_an_opaque_solver_may_keep_state_and_return_an_int(run):
    last = {"x": 1.0}

    def warm(a):
        last["x"] = 1 if a == 1 else optimize.newton(excess, last["x"], args=(a,), tol=1e-14)
        return last["x"]

    f = run(gf.Grad(gf.Implicit(warm, excess)))
    assert_allclose([f(1.0), f(2.25)], [[1, 1 / 2], [1.5, 1 / 3]])
    assert_allclose([last["x"], f.cache_info().misses], [1.5, 1])


def test_a_first_guess_has_no_gradient(run):
    def solve(a, guess):
        for _ in range(8):
            guess = (guess + a / guess) / 2
        return guess

    f = gf.Implicit(solve, lambda x, a, guess: x * x - a)
    assert_array_equal(run(gf.Grad[0, 1](f))(4.0, 3.0).grads, [0.25, 0])


@pytest.mark.parametrize("opaque", [False, True])
def test_keywords_defaults_and_static_arguments(opaque, run):
    def solve(a, power=2, sign="+", *, tolerance=1e-15):
        size = opaque_brentq(lambda x: x**power - a, 0, 9, xtol=tolerance) if opaque else a ** (1 / power)
        return size if sign == "+" else -size

    for residual in (
        lambda x, a, power, sign: (x if sign == "+" else -x) ** power - a,
        lambda x, value, n, which: (x if which == "+" else -x) ** n - value,
        lambda x, a, power=5, sign="?", **_: (x if sign == "+" else -x) ** power - a,
    ):
        f = run(gf.Grad(gf.Implicit(solve, residual)))
        assert_allclose(f(4.0), [2, 1 / 4])
        assert_allclose(f(8.0, 3, tolerance=1e-14), [2, 1 / 12])
        assert_allclose(f(sign="-", a=4.0), [-2, -1 / 4])


def test_an_int_that_decides_an_opaque_shape_specialises(run):
    f = gf.Implicit(lambda a, n: np.array([bracketed(a)] * n), lambda x, a, n: x * x - a)
    total = run(gf.Grad(lambda a, n: np.sum(f(a, n))))
    assert_allclose([total(4.0, 2), total(4.0, 3)], [[4, 2 / 4], [6, 3 / 4]])


def test_the_result_type_is_found_where_made_up_arguments_would_fail(run):
    def solve(t):
        return {"x": opaque_brentq(lambda x: x - t, 299, 301, xtol=1e-15)}

    f = gf.Implicit(solve, lambda x, t: x["x"] ** 2 - t * t)
    assert_allclose(run(gf.Vmap(gf.Grad(lambda t: f(f(10 * t)["x"])["x"])))(np.full(2, 30.0)).grads, 10)


def test_a_solver_in_an_untaken_branch_may_fail_or_never_end(run):
    def endless(a):
        while a < 0:
            pass
        return bracketed(a)

    for solve in bracketed, endless:
        f = gf.Implicit(solve, excess)
        g = run(gf.Grad(lambda a: f(a) if a > 0 else -a))  # noqa: B023
        assert_allclose([g(-1.0), g(4.0)], [[1, -1], [2, 1 / 4]])

    def guarded(a):
        if a < 0:
            raise ArithmeticError
        return f(a)

    with pytest.raises(ArithmeticError):
        run(gf.Grad(guarded))(-1.0)


def test_an_error_of_the_solver_reaches_the_caller(run):
    f = run(gf.Grad(gf.Implicit(bracketed, excess)))
    for _ in range(2):
        with pytest.raises(ValueError, match="different signs"):
            f(-1.0)
        assert_allclose(f(4.0), [2, 1 / 4])


def test_a_residual_may_hold_gradients_loops_and_other_roots(run):
    def objective(w, penalty):
        return np.sum((W @ w - B) ** 2) + root(penalty) * (w @ w)

    def ridge(penalty):
        return np.linalg.solve(W.T @ W + np.sqrt(penalty) * np.eye(4), W.T @ B)

    def landing(speed, drag):
        for _ in range(100):
            speed = speed - 0.01 * drag * speed
        return speed - 1

    fit = gf.Implicit(ridge, lambda w, penalty: gf.Grad(objective)(w, penalty).grads)
    assert_allclose(run(gf.Hessian(fit))(0.5), gf.Hessian(ridge)(0.5))
    shoot = gf.Implicit(lambda drag: opaque_brentq(landing, 0, 9, (drag,), 1e-15), landing)
    assert_allclose(run(gf.Grad(gf.Grad(shoot)))(1.0), [0.99**-101, 1.01 * 0.99**-102])


def test_a_residual_with_only_an_opaque_pullback(run):
    cube = gf.Custom(lambda x: x**3, result_like=lambda x: x)
    scaled = gf.Custom(lambda x, dy: 3 * x * x * dy, result_like=lambda x, dy: x)
    cube.pullback(lambda x, dy: scaled(x, dy))
    f = gf.Implicit(np.cbrt, lambda x, a: cube(x) - a)
    assert_allclose(run(gf.Grad(lambda a: np.sum(f(a))))(A).grads, A ** (-2 / 3) / 3)


def test_it_is_a_transformed_function():
    f = gf.Implicit(newton, excess)
    assert (f.__name__, f.__doc__, str(inspect.signature(f))) == ("newton", "The square root.", "(a)")
    assert repr(gf.Grad(f)) == "Grad(Implicit(newton, excess))"
    assert "while" in f.ir(2.0)
    assert (f(4.0), f(a=9.0), f(2.0)) == (newton(4.0), newton(9.0), newton(2.0))
    assert f.cache_info() == (1, 2, 2)


@pytest.mark.parametrize("solve", [newton, bracketed])
def test_it_pickles(solve):
    f = gf.Jit(gf.Grad(gf.Implicit(solve, excess)))
    assert f(4.0) == pickle.loads(pickle.dumps(f))(4.0)
    assert_allclose(pickle.loads(pickle.dumps(Well(4.0).level))(), 2)


def test_it_travels_with_the_source_of_both_functions(tmp_path):
    sent = str(tmp_path / "sent.pickle")
    run_script(f"""
        import cloudpickle

        def solve(a):
            return a if a > 0 else a / 2

        def residual(x, a):
            return x - a if x > 0 else 2 * x - a

        with open({sent!r}, "wb") as file:
            cloudpickle.dump(gf.Jit(gf.Grad(gf.Implicit(solve, residual))), file)
    """)
    printed = run_script(f"""
        import pickle

        with open({sent!r}, "rb") as file:
            f = pickle.load(file)
        print(*f(-1.0), "callback" in f.explain(-1.0))
    """)
    assert printed == "-0.5 0.5 False"


def writing(a):
    a += 1
    return np.sqrt(a - 1)


def changing(a):
    tries = []

    def solve():
        tries.append(a)
        return bracketed(a[0])

    return gf.Implicit(solve, lambda x: x * x - a[0])() * len(tries)


@pytest.mark.parametrize(
    ("code", "text", "f"),
    [
        ("SHAPE_MISMATCH", "has 1 entries", gf.Implicit(np.sqrt, lambda x, a: np.sum(x * x - a))),
        ("SHAPE_MISMATCH", "has 9 entries", gf.Implicit(np.sqrt, lambda x, a: x[:, None] ** 2 - a)),
        ("NOT_DIFFERENTIABLE", "residual returns", gf.Implicit(np.sqrt, lambda x, a: x * x == a)),
        ("NOT_DIFFERENTIABLE", "returns None", gf.Implicit(np.sqrt, lambda x, a: None)),
        ("NOT_DIFFERENTIABLE", "`.x`", gf.Implicit(lambda a: optimize.root(excess, a, (a,)), excess)),
        ("BAD_CUSTOM_RULE", "cannot take", gf.Implicit(lambda a: a**0.5, lambda x: x * x)),
        ("SIDE_EFFECT", "writes to an argument", gf.Implicit(writing, excess)),
        ("SIDE_EFFECT", "writes to an argument", gf.Implicit(np.sqrt, lambda x, a: writing(x) - a)),
        ("SIDE_EFFECT", "changes a variable", changing),
        ("NOT_SPECIALIZABLE", "result_like", gf.Implicit(bracketed, lambda x, a: x["x"] - a)),
    ],
)
def test_misuse_is_a_named_error_at_the_users_line(code, text, f, run):
    with pytest.raises(gf.TransformError, match=text) as caught:
        run(gf.Grad(lambda a: np.sum(f(a))))(A.copy())
    assert (caught.value.code, caught.value.location.file) == (code, __file__)


def test_what_is_no_function_is_refused_at_once():
    for functions in (2.0, excess), (newton, None):
        with pytest.raises(gf.TransformError, match="NOT_SPECIALIZABLE"):
            gf.Implicit(*functions)
    with pytest.raises(TypeError):
        gf.Implicit(newton, lambda x, *args: x)(1.0, 2.0)


@pytest.mark.parametrize(
    "extra",
    [lambda a: np.zeros(int(a), int), lambda a: f"{a} steps", lambda a: np.int8(a) if a < 5 else np.int64(a)],
)
def test_an_opaque_result_must_keep_its_form(extra, run):
    f = run(gf.Implicit(lambda a: (bracketed(a), extra(a)), lambda x, a: excess(x[0], a)))
    assert_allclose(f(4.0)[0], 2)
    with pytest.raises(gf.TransformError, match="in every call"):
        f(9.0)


def test_a_declared_result_needs_no_trial_call():
    calls = []
    solve = gf.Custom(lambda a: calls.append(a) or {"x": bracketed(a)}, result_like=lambda a: {"x": a})
    f = gf.Implicit(solve, lambda x, a: excess(x["x"], a))
    assert_allclose(gf.Grad(lambda a: f(a)["x"])(4.0), [2, 1 / 4])
    assert calls == [4.0]

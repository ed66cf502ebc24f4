"""Run-time lengths under each transform, and `Jit(f, dynamic=True)`."""

import pickle

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import assert_agrees, assert_same, engines, refusal, taped
from tests.helpers.solvers import opaque_brentq

X = np.array([0.5, -1.0, 2.0, 1.5, -0.25])
RNG = np.random.default_rng(0)


def positives(x):
    return np.sort(x[x > 0]) ** 2


def regression(w, data, y):
    return np.mean((data @ w - y) ** 2)


def batch(n):
    return np.arange(3.0), RNG.normal(size=(n, 3)), RNG.normal(size=n)


def test_a_result_has_its_own_length_and_the_native_entry_serves_it(native):
    def f(x, n):
        return {"a": x[x > 0], "b": np.zeros((n, 2), np.float32), "c": np.sum(x > 0), "d": len(x[x > 0])}

    assert_agrees(lambda x, n: f(x, n[0]), (X, np.array([3])), (-abs(X), np.array([0])))
    g = gf.Jit(positives)
    g(X)
    g._call = None
    assert_same(g(-X), positives(-X))


@engines
def test_derivatives_of_a_ragged_result(run):
    slopes = np.zeros((3, 5))
    slopes[[0, 1, 2], [0, 3, 2]] = 1, 3, 4
    assert_same(run(gf.Jacobian(positives))(X), slopes)
    assert_same(run(gf.Jvp(positives))((X,), (X,)).tangent, slopes @ X)
    value, pullback = run(gf.Vjp(positives))(X)
    assert_same(run(pullback)(value), (value @ slopes,))
    assert_same(run(lambda x: (lambda y, back: back(y))(*gf.Vjp(positives)(x)))(X), (value @ slopes,))
    assert_same(run(gf.Grad(lambda x: gf.Checkpoint(positives)(x).sum()))(X).grads, slopes.sum(0))
    assert_same(
        taped(lambda x: run(gf.NoGrad(np.sum))(x) * 0 + gf.Jit(positives)(x).sum(), X)[1], slopes.sum(0)
    )


def test_a_cotangent_of_another_length_is_refused():
    _, pullback = gf.Vjp(lambda x: np.zeros(np.sum(x > 0)) + x[0])(X)
    assert_same(pullback(np.ones(3))[0], np.array([3.0, 0, 0, 0, 0]))
    with pytest.raises(ValueError):
        pullback(np.ones(4))


@engines
@pytest.mark.parametrize("x", [X, -abs(X)])
def test_transforms_take_a_ragged_argument(run, x):
    def cubes(v):
        return np.sum(v**3)

    def f(x):
        v = x[x > 0]
        pair = gf.Jacobian[0, 1](lambda a, b: a * b[0])(v, x)
        along = gf.Jvp(cubes)((v,), (x[-x < 0],)).tangent
        return gf.Grad(cubes)(v).grads, gf.Hessian(cubes)(v), gf.Vmap(np.multiply)(v, x[-x < 0]), along, pair

    assert_same(run(gf.NoGrad(f))(x), f(x))


@engines
def test_vmap_refuses_only_a_ragged_result(run):
    rows = np.stack([X, -X, 0 * X])
    assert_same(run(gf.Vmap(lambda x: positives(x)[1:].sum()))(rows), np.array([6.25, 1.0, 0.0]))
    assert_same(run(gf.Vmap(lambda x, m: x[m], (0, None)))(rows, X > 0), rows[:, X > 0])
    refusal("DYNAMIC_SHAPE", positives, rows, transform=lambda f: run(gf.Vmap(f)))
    with pytest.raises(gf.TransformError, match="BATCH_MISMATCH"):
        run(gf.NoGrad(lambda x: gf.Vmap(np.add)(x[x > 0], x[x < 0])))(X)


@engines
@pytest.mark.parametrize("opaque", [False, True])
def test_custom_and_implicit_on_ragged_data(run, opaque):
    square = gf.Custom(lambda v: np.asarray(v) ** 2, result_like=(lambda v: v) if opaque else None)
    square.pullback(lambda v, dy: 3 * v * dy)
    assert_same(run(gf.Grad(lambda x: square(x[x > 0]).sum()))(X).grads, 3 * X * (X > 0))

    def balance(m, v):
        return np.sum(v - m)

    mean = gf.Implicit((lambda v: opaque_brentq(balance, -9, 9, (v,))) if opaque else np.mean, balance)
    assert_same(run(gf.Grad(lambda x: mean(x[x > 0])))(X).grads, (X > 0) / 3)


def test_a_custom_result_has_no_length_of_its_own():
    kept = gf.Custom(positives)
    kept.pullback(lambda x, dy: x)
    refusal("DYNAMIC_SHAPE", lambda x: kept(x), X)


def test_a_call_starts_over_where_a_length_is_not_the_expected_one():
    def f(x, i):
        window = x[i[0] : i[0] + 3]
        x[0] += 1
        return window.sum() + np.sum(x[x > 0] * x[x > 1.9])

    calls = [
        (np.full(5, 3.0), np.array([1])),
        (np.full(5, 3.0), np.array([4])),
        (X - 0.25 * (X < 1), np.array([1])),
    ]
    assert_agrees(f, *calls, *calls, traces=3)


def test_an_opaque_call_is_never_repeated():
    made = []
    noted = gf.Custom(lambda x: made.append(1) or x, result_like=lambda x: x)
    assert gf.Jit(lambda x, i: noted(x)[i[0] : i[0] + 3].sum())(X, np.array([4])) == X[4]
    assert made == [1]


def test_dynamic_compiles_for_a_few_sizes_only(native):
    f, static = gf.Jit(gf.Grad(regression), dynamic=True), gf.Grad(regression)
    for n in [*range(100, 401, 7), 100]:
        assert_same(f(*(args := batch(n))), static(*args))
    assert f.cache_info().misses == 2
    f._call = None
    assert_same(f(*(args := batch(512))), static(*args))
    del f._call
    for n in (1, 2, 8, 9, 64, 513):
        assert_same(f(*(args := batch(n))), static(*args))
    assert f.cache_info().misses == 6


def test_dynamic_lengths_that_were_equal_may_part():
    def f(a, b):
        a[0] += len(b)
        return np.outer(a, b), a[1:], np.concatenate([a, b]), len(a) > len(b)

    g = gf.Jit(f, dynamic=True)
    for n, m in [(3, 3), (4, 4), (5, 5), (5, 6), (6, 5), (7, 7), (7, 1), (7, 0)]:
        a, b = RNG.normal(size=n), RNG.normal(size=m)
        twin = a.copy()
        assert_same((g(a, b), a), (f(twin, b), twin))


def test_dynamic_raises_what_the_plain_function_does():
    f = gf.Jit(lambda a, b: (a + b)[4], dynamic=True)
    for n in (5, 6, 7):
        assert f(np.ones(n), np.ones(n)) == f(np.ones(n), np.ones(1)) == 2
    with pytest.raises(ValueError):
        f(np.ones(6), np.ones(7))
    with pytest.raises(IndexError):
        f(np.ones(3), np.ones(3))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: {k: x[k] for k in range(len(x))},
        lambda x: np.squeeze(x[1:]),
        lambda x: np.linalg.svd(np.outer(x, [1.0, 2.0, 3.0]) + np.eye(len(x), 3), compute_uv=False),
        lambda x: f"{len(x)} entries",
        lambda x: x / 2 ** (20 * len(x)),
    ],
)
def test_dynamic_keeps_shapes_static_where_it_must(f):
    g = gf.Jit(f, dynamic=True)
    for n in (5, 4, 3, 2):
        assert_same(g(X[:n]), f(X[:n]))
        assert type(g(X[:n])) is not str or g(X[:n]) == f(X[:n])
    assert "kept the shapes static" in g.explain(X[:2])


def test_dynamic_training_step():
    model, optimiser = gf.nn.MLP([4, 8, 3]), gf.optim.Adam(0.01)

    def loss(params, x, labels, key):
        return gf.nn.cross_entropy(model(params, gf.nn.dropout(key, x, 0.25)), labels)

    def step(params, state, *data):
        return optimiser.update(gf.Grad(loss)(params, *data).grads, state, params)

    params, dynamic = model.init(key := gf.random.key(0)), gf.Jit(step, dynamic=True)
    for n in (20, 21, 33, 64):
        args = params, optimiser.init(params), RNG.normal(size=(n, 4)), RNG.integers(0, 3, n), key
        assert_same(dynamic(*args), gf.NoGrad(step)(*args))
    assert dynamic.cache_info().misses == 2


def test_dynamic_survives_pickling():
    copy = pickle.loads(pickle.dumps(gf.Jit(regression, dynamic=True)))
    assert repr(copy) == "Jit(regression, dynamic=True)"


def test_a_slice_that_is_always_too_short_is_stretched_or_is_an_error():
    def fill(x, count):
        out = np.zeros((3, 3))
        out[:] = x[1:][: np.sum(count)]
        return out

    x, compiled = np.arange(9.0).reshape(3, 3), gf.Jit(fill)
    with pytest.raises(ValueError, match="broadcast"):
        compiled(x, np.array([2]))
    np.testing.assert_array_equal(compiled(x, np.array([1])), fill(x, np.array([1])))


def squared_if_large(x):
    one = x[:1] ** 2
    kept = np.cumsum(one[one > 1])
    return np.sum(np.exp(kept[kept < 9]) * x[x > 0][:1])


def stretched_by_the_other(x):
    one = x[:1]
    kept = np.cumsum(one[one > 1])
    return np.sum(np.sin(kept + one[one > 0]))


@engines
@pytest.mark.parametrize("f", [squared_if_large, stretched_by_the_other])
def test_an_array_of_at_most_one_entry_is_not_read_when_it_has_none(run, f):
    gradient = run(gf.Grad(f))
    assert_same(tuple(gradient(X)), (np.float64(0), np.zeros(5)))
    (value, grads), step = gradient(3 * X), 1e-6 * np.eye(5)[0]
    assert value == pytest.approx(f(3 * X))
    assert grads[0] == pytest.approx((f(3 * X + step) - f(3 * X - step)) / 2e-6)


@engines
def test_a_slice_that_was_expected_to_hold_two_entries_may_start_before_the_array(run):
    def f(x, n):
        back = x[-2 : -np.sum(x > 9) - 9 : -1]
        return np.sum(back[-n : -n + 2]) + x[0]

    assert_same(tuple(run(gf.Grad(lambda x: f(x, np.sum(x > 9) * 0 + 2)))(X)), (X[0], np.eye(5)[0]))

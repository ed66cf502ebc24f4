"""Numba's functions are followed, and what they really return is the referee."""

import importlib
import math
import sys

import numpy as np
import pytest

import gradfuse as gf

from ...helpers.agreement import refused, taped

numba = pytest.importorskip("numba")
X = np.array([1.0, -2.0, 3.0])


def assert_identical(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, tuple | list):
        for pair in zip(ours, theirs, strict=True):
            assert_identical(*pair)
    elif theirs is not None:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def agrees(f, *calls):
    jitted = gf.Jit(f)
    for args in calls:
        assert_identical(jitted(*args), f(*args))
    return jitted


@numba.njit(fastmath=True)
def softplus(v, shift=0.0):
    return math.log1p(math.exp(v + shift)) if v < 2 else v


def test_given_to_each_transform_and_called_from_traced_code():
    @numba.njit(parallel=True)
    def total(x):
        s = 0.0
        for i in numba.prange(len(x)):
            s += softplus(x[i])
        return s

    x = np.linspace(-3, 3, 40)
    slopes = np.where(x < 2, 1 / (1 + np.exp(-x)), 1)
    jitted = gf.Jit(gf.Grad(lambda x: 2 * total(x)))
    assert jitted(x).value == pytest.approx(2 * total(x)) and jitted(x).grads == pytest.approx(2 * slopes)
    assert gf.Grad(total)(x).grads == pytest.approx(slopes)
    assert gf.Vmap(gf.Grad(softplus))(x).grads == pytest.approx(slopes)
    assert gf.Grad[1](softplus)(0.0, shift=0.0).grads == 0.5
    assert gf.Grad(total.py_func)(x).grads == pytest.approx(slopes)
    assert jitted(-x).grads == pytest.approx(2 * slopes[::-1]) and jitted.cache_info().misses == 1
    assert taped(gf.Jit(total), x)[1] == pytest.approx(slopes)
    assert "gf.Jit(f)" in refused(lambda: total(gf.Tape().var(x))).hint


def test_a_signature_converts_arguments_and_the_result():
    @numba.njit(["float32(int32, float64)", "int64(float64[::1, :], float64)"])
    def f(n, x):
        return np.sum(np.asarray(n) * x)

    agrees(f, (2.9, 0.1), (2**32 + 3, 0.1), (np.ones((2, 3), order="F"), 0.3))
    assert gf.Grad[0, 1](f)(2.9, 0.5).grads == (0, 2)
    with pytest.raises(TypeError, match="No matching definition"):
        gf.Jit(f)(X, 1.0)


def test_integers_wrap():
    @numba.jit
    def f(seed):
        constant = 1
        for _ in range(20):
            seed = seed * 6364136223846793005 + 1442695040888963407
            constant *= 31
        return seed, constant, seed + 2**62 + 2**62, -seed >> 3, ~(seed & 1 == 0), seed / 2**63 * 2**-1

    assert agrees(f, (1,), (-7,)).cache_info().misses == 1


def test_narrow_numbers_are_promoted_as_in_numba():
    @numba.njit
    def f(x, u):
        s = 0.0
        for v in x:
            s += v
        x2 = x * x
        x2 += 0.1
        wide = u[0] + u[1], -u[0], max(u[0], 300), sum([v for v in u if v]), numba.uint8(u[0] * 2), u + 100
        return s, x * 0.1, x2, x[0] == 0.1, 0 < x[0] <= 0.1, np.maximum(x, 0.15), u.sum(), x.max(), wide

    agrees(f, (np.array([0.1, 0.2], np.float32), np.array([200, 100], np.uint8)))


def test_what_numba_fuses_or_overwrites_is_refused():
    mean = numba.njit(lambda x, u: x * ((u + u) // 2))
    assert "uint8" in refused(gf.Vmap(mean), X, np.full((3, 2), 200, np.uint8)).message

    @numba.njit
    def running(x):
        x[1:] += x[:-1]

    @numba.njit
    def rows(a, i, j):
        a[i] -= a[j]
        a[0, :1] += a[0, 1:]
        return a.sum()

    assert "overlap" in refused(gf.Jit(running), X.copy()).message
    ours, theirs = np.eye(2), np.eye(2)
    assert gf.Jit(rows)(ours, 0, 1) == rows(theirs, 0, 1) and (ours == theirs).all()


def test_error_models():
    def f(x, n):
        return x[0] / x[1], 7 // n, x / n

    agrees(numba.njit(error_model="numpy")(f), (np.array([1.0, 0.0]), 0))
    jitted = agrees(numba.njit(f), (X, 2))
    for args in [(0 * X, 2), (X, 0)]:
        with pytest.raises(ZeroDivisionError):
            jitted(*args)


def test_results_are_what_python_gets():
    @numba.njit
    def f(x):
        def twice(v):
            return 2 * v

        count = 0
        if len(x) > 5:
            count = 0.5
        return count, [twice(v) for v in x], x[0] > 0, max(x[0], x[1]), min(x[1], x[0]), round(x[2]), None

    agrees(f, (X,), (np.array([np.nan, 1, 2.5]),), (np.array([1, np.nan, 3.5]),))


@pytest.mark.parametrize("options", [{}, {"parallel": True}])
def test_outside_values_are_frozen(options):
    scale, table = 2.0, np.array([1.0, 5.0])

    @numba.njit(**options)
    def f(x):
        s = 0.0
        for i in numba.prange(len(x)):
            s += scale * x[i] + table[1]
        return s

    assert f(X) == 19
    table[1] = 6.0
    assert "other values" in refused(gf.Grad(f), X).message
    table[1] = 5.0
    gradient = gf.Grad(f)
    assert gradient(X).value == 19
    if not options:
        scale = 3.0
        assert "other values" in refused(gradient, X).message
        f.recompile()
        assert gradient(X).value == f(X) == 21


def test_a_first_call_freezes_them_as_the_plain_one_would():
    scale = 2.0
    inner = numba.njit(lambda x: scale * x)
    outer = numba.njit(lambda x: inner(x))
    assert gf.Grad(outer)(1.0).grads == 2
    scale = 3.0
    assert outer(1.0) == 2 and "other values" in refused(gf.Grad(outer), 1.0).message


def test_the_disk_cache_keeps_them_too(tmp_path, monkeypatch):
    text = "import numba\nSCALE = 2.0\n@numba.njit(cache=True)\ndef f(x):\n    return SCALE * x\n"
    (tmp_path / "cached_by_numba.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)

    def loaded():
        module = importlib.import_module("cached_by_numba")
        del sys.modules["cached_by_numba"]
        return module

    assert loaded().f(1.0) == 2
    assert gf.Grad(f := loaded().f)(1.0).grads == 2 and f.stats.cache_hits
    (module := loaded()).SCALE = 3.0
    assert "other values" in refused(gf.Grad(module.f), 1.0).message and module.f(1.0) == 2


@pytest.mark.filterwarnings("ignore:divide by zero")
def test_vectorize():
    def ramp(a, b):
        return a / b if a > b else 0

    lazy, typed = numba.vectorize(ramp), numba.vectorize(["int32(int32, int32)", "f4(f4, f4)"])(ramp)
    agrees(lazy, (X[:, None], X), (3.0, 2.0), (X, 0), (np.float32(X), 2), (X[:0], 1.0))
    agrees(typed, (np.int32([7, 1]), 2), (np.float32(X), 0.3), (np.int8([[7], [9]]), np.float32(X)))
    agrees(lambda x: (lazy(x, 2.0, out=(y := np.zeros(3))), y), (X,))
    agrees(numba.njit(lambda x: lazy(x, 2.0) + lazy(x[2], 2.0)), (X,))
    assert gf.Grad(lambda x: np.sum(lazy(x, 0.5)))(X).grads.tolist() == [2, 0, 2]
    assert taped(lambda x: np.sum(lazy(x, 0.5)), X)[1].tolist() == [2, 0, 2]
    with pytest.raises(TypeError):
        gf.Jit(typed)(X, X)


def test_its_own_random_state_is_refused():
    noise = numba.njit(lambda: np.random.normal())
    for f in (lambda x: x * noise(), numba.njit(lambda x: x * noise())):
        assert refused(gf.Grad(f), 1.0).code == "SIDE_EFFECT"
    draw = numba.njit(lambda x, rng: x * rng.normal())
    assert refused(gf.Grad(lambda x: draw(x, np.random.default_rng(0))), 1.0).code == "SIDE_EFFECT"
    for f in (
        draw,
        lambda x, rng: x * draw(2.0, rng),
        lambda x, rng: x * draw(2.0, np.random.default_rng(0)),
    ):
        assert refused(gf.Grad(f), 1.0, np.random.default_rng(0)).code == "SIDE_EFFECT"


def test_the_rest_runs_on_data_and_is_refused_by_name_otherwise():
    @numba.guvectorize(["void(f8[:], f8[:])"], "(n)->(n)")
    def backwards(x, out):
        out[:] = x[::-1]

    @numba.njit(locals={"y": numba.int32})
    def truncated(x):
        y = x
        return y

    smooth = numba.stencil(lambda a: a[-1] + a[1])
    for name, f in {"guvectorize": backwards, "stencil": smooth}.items():
        assert gf.Grad(lambda w, x, f=f: w @ f(x))(X, X).grads.tolist() == f(X).tolist()
        assert name in refused(gf.Grad(lambda x, f=f: np.sum(f(x))), X).message
    assert "locals" in refused(gf.Grad(truncated), 1.5).message
    assert gf.Grad(lambda x, n: x * truncated(n))(1.0, 2**32 + 5).grads == 5


def test_its_containers_and_classes_are_refused_by_name():
    @numba.experimental.jitclass([("a", numba.float64)])
    class Box:
        def __init__(self, a):
            self.a = a

    box, items = Box(2.0), numba.typed.List([2.0])
    first = numba.njit(lambda x, items: x * items[0])
    for f in (lambda x: x * box.a, lambda x: Box(x).a, lambda x: x * Box(2.0).a):
        assert "jitclass" in refused(gf.Grad(f), 1.0).message
    for f in (lambda x: first(x, items), lambda x: x * items[0], lambda x: numba.typed.List([x])[0]):
        assert "numba.typed" in refused(gf.Grad(f), 1.0).message

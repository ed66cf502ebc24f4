"""The eager tape."""

import collections
import copy
import gc
import inspect
import math
import pickle
import weakref
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradfuse as gf
from gradfuse.tape.pullbacks import plans
from tests.helpers.agreement import refused, taped

X = np.random.default_rng(0).normal(size=(3, 4))
W = np.random.default_rng(1).normal(size=(4, 4))


def views_and_writes(x):
    y = x * x
    row, turned = y[1], y.T
    y[1:, ::2] *= np.sin(x[:2, :2])
    turned[0] = 3.0
    row += x[0]
    alias = y
    y -= x
    return np.sum(row * W[0]) + np.sum(alias**3) + turned[2, 1]


def filled_in_a_loop(x):
    out = np.zeros_like(x[0])
    for k in range(1, 4):
        out[k] = out[k - 1] * x[1, k] + x[0, k] ** k
    np.add.at(out, [0, 0, 3], x[:, 0])
    np.multiply(out, out, out=out, where=W[0] > 0)
    out += np.linalg.qr(x.T)[0][:, 0]
    return out.sum()


def pendulum(x):
    state = x[0, :2]
    for _ in range(5):
        slope = np.array([state[1], -np.sin(state[0])])
        slope *= x[1, :2]
        state = state + np.array([[x[2, 0], 0.1], [0.0, x[2, 1]]]) @ slope
    return np.sum(state) + np.linalg.norm(np.exp([x[0, 0], x[1, 1]])) + np.sum(np.full(2, x[2, 2]))


def stopped_after_np_array(x):
    pair = np.array([x[0, 0], x[1, 1]])
    return np.sum(gf.stop_gradient(pair) * pair + gf.Jit(np.sin)(pair) + gf.nn.sigmoid(pair) + np.stack(pair))


def written_through_astype(x):
    y = x * x
    y.astype(float, copy=False)[0] = x[1]
    return np.sum(y * x)


PROGRAMS = [
    pendulum,
    stopped_after_np_array,
    written_through_astype,
    lambda x: np.sum(gf.tree.ravel({"row": x[0], "corner": x[2, 3]})[0] ** 3),
    views_and_writes,
    filled_in_a_loop,
    lambda x: np.mean(np.tanh(x @ W) ** 2) + np.sum(W @ x.T @ x[:, 0]),
    lambda x: np.sum(np.log(np.exp(x - x.max(axis=1, keepdims=True)).sum(1))),
    lambda x: np.sum(np.where(x > 0, np.sqrt(x), 3 * x)) + np.log(x)[0, 0],
    lambda x: np.sum(x[[0, 0, 2], [1, 1, 3]] ** 3) + np.sum(x[x > 0.2] ** 2),
    lambda x: np.sum(np.concatenate([x, 2 * x[:1]]) @ W[0]) + np.stack([x[0, 0], x[1, 1]]).prod(),
    lambda x: np.linalg.slogdet(x @ x.T)[1] + np.linalg.norm(x) + np.einsum("ij,ij", x, x),
    lambda x: np.sum(gf.relu(x) * gf.stop_gradient(x)) + np.sum(np.cumsum(x, axis=1) / 2.0**x),
    lambda x: np.sum(gf.Vmap(gf.Grad(lambda row: np.sum(row**3)))(x).grads),
    lambda x: np.sum(np.sort(x.astype(np.float32), axis=1)[:, 0]) + np.sum(np.repeat(x, np.arange(3), 0)),
    lambda x: sum(part.sum() ** 2 for part in np.split(x, 2, axis=1)),
]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("f", PROGRAMS)
def test_the_tape_agrees_with_grad(f):
    for x in X, X * 1.5:  # the second run reuses the pullbacks
        value, gradient = taped(f, x)
        assert_allclose(value, f(x.copy()))
        assert_allclose(gradient, gf.Grad(f)(x).grads, rtol=1e-6, strict=True)
        assert np.isfinite(gradient).all()


def after_a_write(y):
    y[0, 0] = 4.0
    return y


def after_adding(y):
    y += np.ones(y.shape)
    return y


def seen_after_a_write(y, view):
    part = view(y)
    y[0, 0] = 4.0
    return part


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "target",
    [
        after_a_write,
        after_adding,
        lambda y: after_a_write(y).T,
        lambda y: seen_after_a_write(y, np.transpose),
        lambda y: seen_after_a_write(y, lambda y: y[1:]),
        lambda y: seen_after_a_write(y, lambda y: y[1, 1, ...])[None, None],
        lambda y: y[:, :3],
        lambda y: copy.copy(y[:, :3]),
    ],
)
def test_a_reshape_is_a_view_exactly_where_it_is_in_numpy(target, order):
    def f(x):
        y = x * x
        part = target(y)
        part.reshape(-1)[-1] = 7.0
        return np.sum(y**2) + np.sum(part**3)

    x, step = np.array(X, order=order), 1e-6 * np.array(W[:3], order=order)
    plans.clear()
    for _ in range(2):  # the first call of a function is made on copies
        value, gradient = taped(f, x)
        assert_allclose(value, f(x))
        assert_allclose(np.sum(gradient * step), (f(x + step) - f(x - step)) / 2, rtol=1e-6)


def test_a_broadcast_is_read_only():
    with pytest.raises(ValueError, match="read-only"):
        np.broadcast_to(gf.Tape().var(X), (2, 3, 4))[0] = 0


@pytest.mark.parametrize("sequence", [list, collections.deque, np.array])
def test_an_index_may_repeat_and_may_change_afterwards(sequence):
    def f(x):
        rows = sequence([0, 0])
        y = x[rows] + x[..., rows]
        rows[0] = 2
        return y

    assert_array_equal(taped(f, X[0])[1], [4, 0, 0, 0])


def test_recursion_and_shapes_that_depend_on_data():
    def squares(x):
        if len(x) == 1:
            return x[0] * x[0]
        low = x < np.mean(x)
        return squares(x[low]) + squares(x[np.nonzero(~low)])

    assert_allclose(taped(squares, X.ravel())[1], 2 * X.ravel())


def test_unique_and_trim_zeros():
    x = np.array([0.0, 3.0, 1.0, 0.0])
    assert_array_equal(taped(lambda x: np.unique(x) ** 2, x)[1], 2 * x)
    assert_array_equal(taped(lambda x: np.multiply(*np.unique(x[:3], return_index=True)), x)[1], [0, 1, 2, 0])
    for trim, gradient in ("fb", [0, 1, 1, 0]), ("f", [0, 1, 1, 1]), ("b", [1, 1, 1, 0]):
        assert_array_equal(taped(lambda x, trim=trim: np.trim_zeros(x, trim), x)[1], gradient)


def test_a_tape_never_bypasses_a_rule(monkeypatch):
    def head(x):
        return x[:2]

    def written(x):
        view = custom(x)
        x[0] = 5.0
        return view * view

    custom = gf.Custom(head)
    custom.pullback(lambda x, dy: np.append(3 * dy, 0))
    assert_array_equal(taped(lambda x: custom(np.array([x[0], x[1], 1.0])), X[0])[1], [3, 3, 0, 0])
    assert refused(taped, written, X[:, 0]).code == "SIDE_EFFECT"
    monkeypatch.setattr("gradfuse.tracing.core.boundaries.REPLACEMENTS", {})
    custom.register()
    assert refused(taped, head, X[:, 0]).code == "UNSUPPORTED_OP"
    assert_array_equal(taped(gf.Jit(head), X[:, 0])[1], [3, 3, 0])


@dataclass(frozen=True)
class Checked:
    k: float

    def __post_init__(self):
        if self.k < 0:
            raise ValueError("negative")


class Written:
    def __init__(self, k):
        self.k = k if k > 0 else -k


gf.tree.register(Written, lambda x: ([x.k], None), lambda _, parts: Written(*parts))


@pytest.mark.parametrize("cls", [Checked, Written, collections.namedtuple("Named", "k")])
def test_a_tape_never_bypasses_the_rule_of_a_constructor(cls, monkeypatch):
    def f(k):
        return cls(k=k).k

    monkeypatch.setattr("gradfuse.tracing.core.boundaries.REPLACEMENTS", {})
    signature, make = inspect.signature(cls), gf.Custom(cls).register()
    make.pullback(lambda k, dy: 5 * dy.k)
    assert refused(taped, f, 2.0).code == "UNSUPPORTED_OP"
    assert taped(gf.Jit(f), 2.0) == taped(lambda k: make(k).k, 2.0) == gf.Grad(f)(2.0) == (2, 5)
    assert taped(lambda x: 3 * x.k, cls(2.0))[1].k == 3
    assert inspect.signature(cls) == signature


def test_a_registered_class_passes_on_to_the_other_bases_of_a_subclass(monkeypatch):
    class Bare:
        pass

    class Both(Bare, Written):
        pass

    monkeypatch.setattr("gradfuse.tracing.core.boundaries.REPLACEMENTS", {})
    gf.Custom(Bare).register()
    assert Both(-2.0).k == gf.Jit(lambda k: Both(k).k)(-2.0) == 2.0
    with pytest.raises(TypeError, match="takes no arguments"):
        Bare(1.0)


def test_seeds_types_and_unused_variables():
    tape = gf.Tape()
    x, s, unused = tape.var(np.float32([2, 3])), tape.var(0.5), tape.var({"a": X, "n": 2})
    tape.backward(x * x * s)
    assert_array_equal(tape.grad(x), np.float32([2, 3]), strict=True)
    assert type(tape.grad(s)) is float
    assert tape.grad(s) == 13.0
    assert_array_equal(tape.grad(unused)["a"], 0 * X)
    assert tape.grad(unused)["n"] is None


def test_dataclasses_of_variables_pass_through_transforms():
    @dataclass
    class Line:
        slope: float

    gradient = taped(lambda line: gf.Jit(lambda line, x: line.slope * x)(line, 3.0), Line(2.0))[1]
    assert gradient == Line(3.0)


def test_a_counter_passed_to_a_transformed_function_is_not_traced_again(capsys):
    @gf.NoGrad
    def logged(x, step):
        print("tracing")
        return x * step

    taped(lambda x: x * logged(x, 1), 1.0)
    assert capsys.readouterr().out
    assert taped(lambda x: x * logged(x, 5), 2.0) == (20.0, 10.0)
    assert not capsys.readouterr().out


def test_later_changes_to_plain_arrays_do_not_reach_the_gradient():
    tape, start, weights, index = gf.Tape(), X[0].copy(), W[0].copy(), np.array([0, 1])
    x = tape.var(start)
    y = (x * x * weights)[index]
    start[:], weights[:], index[:] = 0, 0, 3
    tape.backward(y)
    assert_allclose(tape.grad(x), 2 * X[0] * W[0] * [1, 1, 0, 0])


def test_backward_frees_the_recording():
    tape = gf.Tape()
    middle = np.exp(tape.var(X))
    watch, y = weakref.ref(middle.value.base), np.sum(middle)
    del middle
    assert watch() is not None
    tape.backward(y)
    gc.collect()
    assert watch() is None


def test_misuse_is_named():
    tape = gf.Tape()
    x, other = tape.var(2.0), gf.Tape().var(1.0)
    assert refused(lambda: x * other).code == refused(tape.backward, other).code == "ESCAPED_VALUE"
    assert refused(gf.Jit(lambda y: x * y), 1.0).code == "ESCAPED_VALUE"
    for call in (math.exp, x), (np.asarray, x, float), (float, x), (np.asarray, tape.var(X)):
        assert refused(*call).code == "UNSUPPORTED_OP"
    for call in (tape.var, 3), (tape.backward, 3.0), (tape.grad, x):
        assert refused(*call).code == "NOT_DIFFERENTIABLE"
    assert refused(lambda: np.add(x, 1, out=np.zeros(()))).code == "SIDE_EFFECT"
    y = x * x
    tape.backward(y)
    assert refused(tape.backward, y).code == refused(np.sin, x).code == "ESCAPED_VALUE"
    assert refused(tape.grad, y).code == "NOT_DIFFERENTIABLE"
    assert (tape.grad(x), y.value) == (4.0, 4.0)


def test_zero_times_an_infinite_slope_is_not_zero():
    assert np.isnan(taped(lambda x: np.sqrt(x) ** 2, 0.0)[1])


def test_a_result_that_holds_no_numbers_is_refused_and_the_hint_works():
    for f in (np.frompyfunc(abs, 1, 1), lambda x: x.view(int)):
        assert refused(taped, f, np.array([-4.0])).code == "UNSUPPORTED_TYPE"
    assert taped(lambda x: x * (x.value.view(int) < 0), np.array([-4.0]))[1] == 1.0


def test_isinstance_answers_as_for_the_value():
    def f(x):
        return np.sum(x) * isinstance(x, np.ndarray) + x[0] * isinstance(x[0], float) * np.isscalar(x[1])

    assert taped(f, np.ones(2))[1].tolist() == [2.0, 1.0]
    assert pickle.loads(pickle.dumps(gf.Tape().var(2.0))).value == 2.0

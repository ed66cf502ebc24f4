"""An effect happens once, and in the plain order, under every transform. See Note [Effects]."""

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.base.types import INDEX
from gradfuse.ir.ops import Effect
from gradfuse.tracing.core.operands import value_of
from gradfuse.tracing.core.trace import current, thread
from gradfuse.tracing.core.traced import wrap

LOG = []


def _ours(function):
    """Tracing runs gradfuse's own functions, and does not follow them."""
    return type(function)(function.__code__, globals() | {"__name__": "gradfuse.effects"})


@_ours
def note(x):
    if thread.trace is None:
        return LOG.append(complex(np.sum(x)))
    write = Effect(lambda x: LOG.append(complex(np.sum(x))) or (), (), "a note")
    current().emit(write, value_of(x))


@_ours
def tick():
    def run():
        LOG.append("tick")
        return [np.int64(len(LOG))]

    return run()[0] if thread.trace is None else wrap(current().one(Effect(run, (INDEX,), "a tick")))


def writing(x):
    note(x)
    total = 0.0
    while total < 40:
        total = total + np.sum(np.sin(x) ** 2 + x)
        if total > 20:
            note(total * 1j)
    for i in range(30):
        note(i)
    return total * total


def reading(x):
    total = np.sum(x) * tick()
    for _ in range(30):
        total = np.sin(total) + x[0] * tick()
        tick()
    return total


def pulled(f):
    def run(x):
        _, pullback = gf.Vjp(f)(x)
        return pullback(1.0), pullback(2.0)

    return run


def taped(f):
    def run(x):
        tape = gf.Tape()
        tape.backward(gf.Jit(f)(tape.var(x)))

    return run


def log_of(f, x):
    LOG.clear()
    f(x)
    return list(LOG)


TRANSFORMS = {
    "grad": gf.Grad,
    "jvp": lambda f: lambda x: gf.Jvp(f)((x,), (x,)),
    "vjp": pulled,
    "jacobian": gf.Jacobian,
    "hessian": gf.Hessian,
    "checkpoint": lambda f: gf.Grad(gf.Checkpoint(f)),
    "no_grad": gf.NoGrad,
}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("f", [writing, reading])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_effects_happen_once_and_in_order(name, f, compiled):
    x, g = np.array([1.0, 2.0]), TRANSFORMS[name](f)
    g = gf.Jit(g) if compiled else g
    for _ in range(2):
        assert log_of(g, x) == pytest.approx(log_of(f, x))


def test_a_tape_leaves_writes_out_of_its_backward_pass():
    x = np.array([1.0, 2.0])
    assert log_of(taped(writing), x) == pytest.approx(log_of(writing, x))


def with_a_rule(f):
    custom = gf.Custom(f)
    custom.pushforward(lambda x, dx: (custom(x), np.sum(dx)))
    return gf.Grad(custom)


@pytest.mark.parametrize("transform", [gf.Vmap, with_a_rule, taped])
def test_an_effect_that_could_be_repeated_is_refused(transform):
    with pytest.raises(gf.TransformError, match="a tick") as caught:
        log_of(transform(reading), np.ones((2, 2))[0] if transform is not gf.Vmap else np.ones((2, 2)))
    assert caught.value.code is gf.ErrorCode.SIDE_EFFECT


@pytest.mark.parametrize("index", [1, 7])
def test_an_error_stops_the_effects_that_follow_it_and_no_others(index):
    def f(x, k):
        for i in range(20):
            note(i)
            x = x + x[k + i // 10]
        note(x)
        return np.sum(x)

    logs = []
    for g in (f, gf.Jit(gf.Grad(f))):
        LOG.clear()
        with pytest.raises(IndexError):
            g(np.ones(2), np.array([0, index]))
        logs.append(list(LOG))
    assert logs[0] == logs[1]


def test_tracing_never_runs_an_effect_to_learn_its_result():
    LOG.clear()
    assert gf.Jit(lambda x: x * np.ones(tick() + 1).sum())(1.0) == 2.0
    assert LOG == ["tick"]

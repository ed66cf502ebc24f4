"""gf.optim against the papers' formulas, worked entry by entry in plain Python."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

import gradfuse as gf
from gradfuse import optim

START = [1.5, -0.7, 0.2, 3.0]


def slope(p):
    return p**3 - math.sin(p)


def loss(params):
    return sum(np.sum(p**4 / 4 + np.cos(p)) for p in (params["w"], params["b"]))


def sgd(p, rate, momentum=0.0, nesterov=False):
    velocity = 0.0
    for t in range(12):
        velocity = momentum * velocity + slope(p)
        p -= rate(t) * (slope(p) + momentum * velocity if nesterov else velocity)
    return p


def adam(p, rate, b1=0.9, b2=0.999, eps=1e-8, decay=0.0):
    m = v = 0.0
    for t in range(1, 13):
        m, v = b1 * m + (1 - b1) * slope(p), b2 * v + (1 - b2) * slope(p) ** 2
        p -= rate(t - 1) * (m / (1 - b1**t) / (math.sqrt(v / (1 - b2**t)) + eps) + decay * p)
    return p


CASES = [
    (optim.SGD(0.01), lambda p: sgd(p, lambda t: 0.01)),
    (optim.SGD(optim.InverseTimeDecay(0.01, 0.5), 0.8), lambda p: sgd(p, lambda t: 0.01 / (1 + t / 2), 0.8)),
    (optim.SGD(0.01, 0.8, nesterov=True), lambda p: sgd(p, lambda t: 0.01, 0.8, True)),
    (optim.Adam(0.1), lambda p: adam(p, lambda t: 0.1)),
    (
        optim.Adam(optim.ExponentialDecay(0.1, 0.5, 4), 0.5, 0.9, 0.01),
        lambda p: adam(p, lambda t: 0.1 * 0.5 ** (t / 4), 0.5, 0.9, 0.01),
    ),
    (
        optim.AdamW(lambda t: 0.1 / (t + 1), weight_decay=0.3),
        lambda p: adam(p, lambda t: 0.1 / (t + 1), decay=0.3),
    ),
]


def step(optimiser, params, state):
    updates, state = optimiser.update(gf.Grad(loss)(params).grads, state, params)
    return optim.apply_updates(params, updates), state


@pytest.mark.parametrize(("optimiser", "reference"), CASES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_optimisers_follow_their_formulas(optimiser, reference, dtype):
    compiled = gf.Jit(step)
    for run in (step, compiled):
        params = {"w": np.array(START[:3], dtype), "b": START[3], "count": 7, "name": "model"}
        state = optimiser.init(params)
        for _ in range(12):
            params, state = run(optimiser, params, state)
        tolerance = 50 * np.finfo(dtype).eps
        np.testing.assert_allclose(
            [*params["w"], params["b"]], list(map(reference, START)), atol=tolerance, rtol=0
        )
        assert (params["w"].dtype, type(params["b"])) == (dtype, float)
        assert (params["count"], params["name"], state.step) == (7, "model", 12)
    assert compiled.cache_info().misses == 1


def test_a_learning_rate_may_be_a_traced_argument():
    @gf.Jit
    def first_step(rate, p):
        optimiser = optim.Adam(rate)
        return optimiser.update(p, optimiser.init(p))[0]

    assert [first_step(rate, 5.0) for rate in (0.1, 0.2)] == pytest.approx([-0.1, -0.2])
    assert first_step.cache_info().misses == 1
    assert gf.Grad(first_step)(0.1, 5.0).grads == pytest.approx(-1)
    with pytest.raises(ValueError, match="negative"):
        first_step(-0.1, 5.0)


@dataclass
class Model:
    weights: np.ndarray
    bias: np.ndarray
    frozen: np.ndarray


def test_decay_can_be_masked_and_none_freezes_a_leaf():
    params = Model(np.ones((1, 1)), np.ones(1), np.ones((1, 1)))
    optimiser = optim.AdamW(0.5, weight_decay=0.5, decays=lambda p: p.ndim > 1)
    updates, _ = optimiser.update(Model(np.zeros((1, 1)), np.zeros(1), None), optimiser.init(params), params)
    assert [p.item() for p in gf.tree.leaves(optim.apply_updates(params, updates))] == [0.75, 1, 1]


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (optim.ExponentialDecay(2.0, 0.25, 4), {0: 2, 2: 1, 8: 0.125}),
        (optim.InverseTimeDecay(2.0, 0.5), {0: 2, 2: 1, 6: 0.5}),
        (optim.CosineDecay(5.0, 6, 1.0), {0: 5, 2: 4, 3: 3, 6: 1, 60: 1}),
        (optim.PiecewiseConstant([3.0, 2.0, 1.0], [2, 5]), {1: 3, 2: 2, 4: 2, 5: 1}),
        (optim.Warmup(optim.CosineDecay(4.0, 6), 4), {0: 0, 1: 1, 4: 4, 7: 2, 10: 0}),
    ],
)
def test_schedules(schedule, expected):
    compiled = gf.Jit(schedule)
    for rate in (schedule, compiled):
        assert {t: rate(t) for t in expected} == pytest.approx(expected)
    assert compiled.cache_info().misses == 1


@pytest.mark.parametrize("clip", [optim.clip_by_global_norm, gf.Jit(optim.clip_by_global_norm)])
@pytest.mark.parametrize(
    ("size", "limit", "length"), [(1, 1.0, 1), (1, 9.0, 5), (0, 1.0, 0), (1e30, 2.0, 2), (1, np.inf, 5)]
)
def test_clipping_scales_all_leaves_together(clip, size, limit, length):
    clipped = clip({"a": np.float32([3 * size]), "b": (np.float32([[-4 * size]]), None)}, limit)
    assert [g.item() for g in gf.tree.leaves(clipped)] == pytest.approx([0.6 * length, -0.8 * length])
    assert clipped["a"].dtype == np.float32


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: optim.Adam(0.1, b1=1.0), ValueError, "b1"),
        (lambda: optim.SGD(0.1, nesterov=True), ValueError, "momentum"),
        (lambda: optim.Adam(0.1).init({"w": 3}), TypeError, "no float"),
        (lambda: optim.AdamW(0.1).update(1.0, optim.AdamW(0.1).init(1.0)), TypeError, "needs the parameters"),
        (lambda: optim.apply_updates(np.ones((3, 3)), np.ones(3)), ValueError, "differ in a shape"),
        (lambda: optim.apply_updates({"a": 1.0}, {"b": 1.0}), ValueError, "differ in structure"),
        (lambda: optim.apply_updates(np.ones(2, int), np.ones(2)), TypeError, "not a float"),
        (lambda: optim.PiecewiseConstant([1, 2, 3], [5, 2]), ValueError, "increase"),
        (lambda: optim.clip_by_global_norm(1.0, 0), ValueError, "positive"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()

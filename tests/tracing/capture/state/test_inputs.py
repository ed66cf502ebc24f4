"""Outside values that keep changing become parameters. See Note [Inputs]."""

import os
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.runtime.entry import vectorcall
from tests.helpers.agreement import assert_same, tracing_engines

RATE, X = 0.0, np.arange(3.0)


class Box:
    def __init__(self, **held):
        vars(self).update(held)


@dataclass
class Params:
    w: np.ndarray
    b: float


def follows(function, change, transform=gf.Jit, traces=2):
    transformed = transform(function)
    for k in range(6):
        change(k)
        assert_same(transformed(X), function(X))
    assert transformed.cache_info().misses == traces
    return transformed


@tracing_engines
def test_a_global_and_a_closure_variable(run, monkeypatch):
    step = 0

    def change(k):
        nonlocal step
        step = k
        monkeypatch.setitem(globals(), "RATE", 0.1 * k)

    follows(lambda x: RATE * x + step, change, run)


def new(k):
    return X + k


VALUES = {
    "array": (new, lambda v, x: v @ x),
    "scalar": (np.float32, lambda v, x: v * x),
    "complex": (lambda k: new(k) * 1j, lambda v, x: v * x),
    "strided": (lambda k: np.outer(new(k), X).T, lambda v, x: v @ x),
    "dict": (
        lambda k: {"w": new(k), "b": k / 2, "name": "a"},
        lambda v, x: v["w"] * x + sum(v.get(k, 1) for k in "bc"),
    ),
    "layers": (lambda k: [(new(k), 1.0 * k)] * 2, lambda v, x: sum(w * x + b for w, b in v)),
    "stacked": (lambda k: [new(k), new(-k)], lambda v, x: np.stack(v) @ x),
    "dataclass": (lambda k: Params(new(k), k / 2), lambda v, x: gf.Grad(lambda p: p.w @ x * p.b)(v).grads.w),
    "count": (lambda k: 20 + k, lambda v, x: sum((x[1] * i for i in range(v)), 0.0)),
}


@tracing_engines
@pytest.mark.parametrize("name", VALUES)
def test_an_attribute_that_is_rebound(name, run):
    (make, use), box = VALUES[name], Box()
    follows(lambda x: use(box.value, x), lambda k: setattr(box, "value", make(k)), run)


@pytest.mark.parametrize("name", ["array", "dict", "layers", "stacked", "dataclass"])
def test_arrays_that_are_changed_in_place(name, entry):
    (make, use) = VALUES[name]
    box = Box(value=make(0))

    def change(k):
        for leaf in gf.tree.leaves(box.value):
            leaf += 1

    follows(lambda x: use(box.value, x), change)


def test_a_default_and_the_entries_of_a_dict():
    w, table = X.copy(), {"a": 0.0}

    def change(k):
        w[0], table["a"] = k, k / 2

    follows(lambda x, w=w: w * x * sum(table.values()) + table["a"], change)


def test_a_list_that_the_caller_grows():
    history = []
    f = follows(lambda x: x * len(history) + history[-1], lambda k: history.append(k / 2))
    assert "the length of a list" in f.explain(X)


def test_a_value_that_tracing_needs_is_specialised_on_and_no_other():
    box = Box(mask=np.zeros(2, int))

    def change(k):
        box.rate, box.size, box.mask[:] = k / 2, 2 + (k > 3), np.array([1, k > 1])

    def f(x):
        return (
            box.rate
            * np.ones(box.size).reshape(box.size, *box.mask[:1].tolist())
            * len(os.sep * int(box.mask[1]))
        )

    follows(f, change, traces=4)


def test_identity_is_that_of_the_objects():
    box = Box(a=X)
    compiled = gf.Jit(lambda x: x * (box.a is box.b))
    for box.b in (X, X.copy(), X, X.copy(), X):
        assert_same(compiled(X), X * (box.a is box.b))


def test_an_input_is_not_differentiated_or_mapped():
    box, f = Box(), gf.Jit(gf.Vmap(gf.Grad(lambda x: x * x * box.rate)))
    for box.rate in (1.0, 2.0, 3.0):
        assert_same(f(X).grads, 2 * X * box.rate)
    assert f.cache_info().misses == 2


def test_a_large_input_is_fetched_natively_and_not_copied():
    box = Box(w=np.zeros(100_000))
    f = follows(lambda x: box.w[5] * x, lambda k: box.w.fill(k))
    hits = vectorcall.native_hits(f)
    tracemalloc.start()
    f(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000 and not f._inspect((X,), {}).captured
    assert vectorcall.native_hits(f) == hits + bool(vectorcall.plans_of(f))

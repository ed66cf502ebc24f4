"""A function that was lowered once is not lowered again, and no other function gets its kernel."""

import numpy as np
import pytest

import gradfuse as gf
from gradfuse import backend, base
from gradfuse.runtime.link import kernels
from tests.helpers.agreement import assert_same
from tests.helpers.processes import run_script

X = np.linspace(0.5, 2.0, 40)


@pytest.fixture
def lowered(tmp_path, monkeypatch, restore_settings):
    gf.configure(cache=True, cache_dir=tmp_path / "cache")
    functions, lower = [], backend.lower
    monkeypatch.setattr(backend, "lower", lambda f, **options: functions.append(f) or lower(f, **options))
    return functions


def with_table(table, seen):
    def f(x, k):
        seen.append(x[k])
        return np.sum(np.sqrt(x * table) @ np.outer(x, table))

    return f


def test_constants_checks_and_callbacks_come_from_the_function_at_hand(lowered):
    for table in (X + 1, X**2):
        seen = []
        f = with_table(table, seen)
        gradient = gf.Jit(gf.Grad(f))
        assert_same(gradient(X, 3), gf.Grad(f)(X, 3))
        assert seen == [X[3], X[3]]
        with pytest.raises(IndexError, match="index 77"):
            gradient(X, 77)
    assert len(lowered) == 1


def test_a_kernel_from_the_cache_can_rerun(lowered):
    def f(w, x):
        return np.sum(np.sqrt(x @ w)[1:])

    x = np.outer(X - 0.5, X)  # the row of zeros is discarded
    for _ in range(2):
        grads = gf.Jit(gf.Grad(f))(X, x).grads
        assert_same(grads, 0.5 / np.sqrt(x[1:] @ X) @ x[1:])
    assert len(lowered) <= 2


@pytest.mark.parametrize(
    ("f", "g"),
    [
        (lambda x: x * 2.0, lambda x: x * 3.0),
        (lambda x: np.copysign(x, 0.0), lambda x: np.copysign(x, -0.0)),
        (lambda x: x[1:], lambda x: x[:-1]),
        (lambda x: x - x[::-1], lambda x: x[::-1] - x),
        (
            lambda x: np.maximum(np.minimum(x, 1), x[::-1]) * x,
            lambda x: np.minimum(np.maximum(x, 1), x[::-1]) * x,
        ),
        (lambda x: np.maximum(np.maximum(x, 1) - 0.1, x), lambda x: np.maximum(x, 1) - 0.1 - x),
        (lambda x: np.cumsum(x), lambda x: np.cumprod(x)),
        (lambda x: x.reshape(4, 10).max(0)[:4], lambda x: x.reshape(10, 4).max(0)),
    ],
)
def test_functions_that_differ_little_are_told_apart(f, g, lowered):
    for function in (f, g, f, g):
        np.testing.assert_array_equal(gf.Jit(function)(X), function(X))
    assert len(lowered) == 2


def test_another_compiler_or_a_damaged_entry_lowers_again(lowered, tmp_path, monkeypatch):
    gf.Jit(np.exp)(X)
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:-1])
    assert_same(gf.Jit(np.exp)(X), np.exp(X))
    monkeypatch.setattr(kernels, "_compiler", lambda: ("changed",))
    gf.Jit(np.exp)(X)
    assert len(lowered) == 3


def test_a_process_whose_sources_have_changed_neither_reads_nor_keeps_kernels(lowered, monkeypatch):
    gf.Jit(np.sin)(X)
    with monkeypatch.context() as upgrade:
        upgrade.setattr(base, "IMPORTED_AT", 0)
        assert_same([gf.Jit(np.sin)(X), gf.Jit(np.exp)(X)], [np.sin(X), np.exp(X)])
    assert len(lowered) == 3
    for f in (np.sin, np.exp, np.exp):
        gf.Jit(f)(X)
    assert len(lowered) == 4


def test_nor_is_a_kernel_kept_if_they_change_while_it_is_lowered(lowered, monkeypatch):
    with monkeypatch.context() as upgrade:
        lower = backend.lower
        upgrade.setattr(
            backend, "lower", lambda f, **kw: upgrade.setattr(base, "IMPORTED_AT", 0) or lower(f, **kw)
        )
        gf.Jit(np.exp)(X)
    for _ in range(2):
        assert_same(gf.Jit(np.exp)(X), np.exp(X))
    assert len(lowered) == 2


def test_a_second_process_does_not_even_import_the_passes(tmp_path):
    script = f"""
        import sys
        gf.configure(cache=True, cache_dir={str(tmp_path / "cache")!r})
        f = gf.Jit(gf.Grad(lambda w, x: np.sum(np.tanh(x @ w))))
        print(f(np.zeros(40), np.ones((50, 40))).grads.sum(), "gradfuse.lowering.loops" in sys.modules)
    """
    assert [run_script(script).split() for _ in range(2)] == [["2000.0", "True"], ["2000.0", "False"]]


def test_a_kernel_that_holds_addresses_of_this_process_is_not_kept(lowered):
    for _ in range(2):
        gf.Jit(np.linalg.eigvalsh)(np.diag(X))
    assert len(lowered) == 2

"""Calls that follow each other become a loop, however they were spelled."""

import importlib
from unittest.mock import patch

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.transforms.simplify import rolling

rng = np.random.default_rng(0)


def block(p, x):
    for _ in range(2):
        centred = x - x.mean(axis=1, keepdims=True)
        x = x + np.tanh(centred / np.sqrt(centred.var(axis=1, keepdims=True) + 1) @ p["w"]) * p["gain"]
    return x


def layers(count, width=40):
    return {
        f"l{k}": {"w": rng.normal(size=(width, width)) / 9, "gain": rng.random(width)} for k in range(count)
    }


def on_separate_lines(p, x):
    x = block(p["l0"], x)
    x = block(p["l1"], x)
    x = block(p["l2"], x)
    return np.sum(block(p["l3"], x) ** 2)


def by_name(p, x):
    for k in range(4):
        x = block(p[f"l{k}"], x)
    return np.sum(x**2)


def keeping_each_state(p, x):
    first = block(p["l0"], x)
    second = block(p["l1"], first)
    third = block(p["l2"], second)
    return np.sum(block(p["l3"], third) * second) + first[0, 0]


def with_tied_weights(p, x):
    return np.sum(block(p["l1"], block(p["l0"], block(p["l1"], block(p["l0"], x)))) ** 2)


def with_a_constant_layer(p, x):
    frozen = {"w": np.eye(40)[::-1] / 3, "gain": np.linspace(0, 1, 40)}
    return np.sum(block(p["l2"], block(frozen, block(p["l0"], x))) ** 2)


def side_by_side(p, x):
    return np.sum(block(p["l0"], x)[:2] * block(p["l1"], x)[:2]) + np.sum(block(p["l2"], x))


def with_skips(p, x):
    states = [x, 2 * x]
    for k in range(4):
        states.append(block(p[f"l{k}"], states[-1]) + states[-2])
    return np.sum(states[-1] ** 2)


def with_powers(p, x):
    for k, power in enumerate([2.0, 0.0, 1.0, 3.0]):
        x = x + np.sin(block(p[f"l{k}"], x) ** power) / 9
    return np.sum(x)


def assert_right(f, p, x):
    value, grads = gf.Jit(gf.Grad(f))(p, x)
    np.testing.assert_allclose([value, gf.Jit(f)(p, x)], f(p, x), rtol=1e-11)
    way, step = gf.tree.map(lambda w: rng.normal(size=w.shape), p), 1e-6
    sides = [f(gf.tree.map(lambda w, d, h=h: w + h * d, p, way), x) for h in (step, -step)]
    slope = gf.tree.ravel(grads)[0] @ gf.tree.ravel(way)[0]
    np.testing.assert_allclose(slope, (sides[0] - sides[1]) / (2 * step), rtol=1e-5)


@pytest.mark.parametrize("f", [on_separate_lines, by_name, with_tied_weights])
def test_a_layer_is_compiled_once(f):
    p, x = layers(4), rng.random((600, 40))
    assert gf.Jit(f).ir(p, x).count("tanh") == gf.Jit(gf.Grad(f)).ir(p, x).count("tanh") == 2
    assert_right(f, p, x)


@pytest.mark.parametrize(
    "f", [keeping_each_state, with_a_constant_layer, side_by_side, with_skips, with_powers]
)
def test_other_wirings_keep_their_values_whatever_it_costs(f):
    with patch.multiple(rolling, _WORK_PER_COPY=0, _LEAST_WORK=0):
        p, x = layers(4), rng.random((7, 40))
        assert_right(f, p, x)


def test_layers_that_do_little_with_their_weights_do_not_copy_them():
    assert "loop" not in gf.Jit(by_name).ir(layers(4, 300), rng.random((12, 300)))


def test_an_error_in_a_later_call_has_its_own_details():
    def shuffled(p, x, rows):
        return block(p, x)[rows]

    def f(p, x, rows):
        return shuffled(p["l2"], shuffled(p["l1"], shuffled(p["l0"], x, rows[0]), rows[1]), rows[2])

    p, x, rows = layers(3, 200), rng.random((900, 200)), [rng.permutation(900) for _ in range(3)]
    assert gf.Jit(f).ir(p, x, rows).count("tanh") == 2
    np.testing.assert_allclose(gf.Jit(f)(p, x, rows), f(p, x, rows), atol=1e-12)
    rows[1][5], rows[2][0] = 901, 902
    with pytest.raises(IndexError, match="901"):
        gf.Jit(f)(p, x, rows)


def test_the_layers_gradients_are_tested_for_nan_together():
    def masked(p, x):
        for k in range(len(p)):
            x = block(p[f"l{k}"], x)
        return np.sum(np.where(np.arange(600)[:, None] > 0, x, 0))

    p, x, f = layers(7), rng.random((600, 40)), gf.Jit(gf.Grad(masked))
    assert f.ir(layers(3), x).count("reduce add") == f.ir(p, x).count("reduce add")
    right = gf.tree.ravel(f(p, x).grads)[0]
    x[0] = np.nan
    np.testing.assert_allclose(gf.tree.ravel(f(p, x).grads)[0], right, rtol=1e-9, atol=1e-9)


def test_a_nan_in_a_call_that_is_not_differentiated_stays_there():
    def misfit(p, x):
        y = block(p, x)
        return np.sum(np.linalg.solve(y.T @ y + np.eye(40), y[0]))

    def f(p, train, validation, test):
        return misfit(p, train), (misfit(p, validation), misfit(p, test))

    p, data = layers(1)["l0"], list(rng.random((3, 600, 40)))
    data[1][0, 0] = np.nan
    right = gf.Grad(misfit)(p, data[0]).grads["w"]
    assert np.all(np.isfinite(right))
    np.testing.assert_allclose(gf.Grad(f, aux=True)(p, *data).grads["w"], right)


def test_frozen_layers_are_not_swept_backwards():
    def f(last, p, x):
        return by_name(p | {"l3": last}, x)

    p, x = layers(4), rng.random((600, 40))
    assert gf.Jit(gf.Grad(f)).ir(p["l3"], p, x).count("contract") <= 8 + 3


def test_what_only_the_last_call_needs_is_computed_once():
    def step(p, x):
        return block(p, x), np.exp(-(x[:, 0, None] * x[:, 1]))

    def f(p, x):
        for k in range(4):
            x, kernel = step(p[f"l{k}"], x)
        return np.sum(kernel) + np.sum(x)

    text = gf.Jit(f).ir(layers(4), rng.random((600, 40)))
    assert [line.startswith("    ") for line in text.splitlines() if "= exp" in line] == [False]


def test_an_error_in_an_installed_layer_names_the_call_that_failed(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    body = "    x = np.tanh(x @ w) + x\n" * 12
    (folder / "picking_layers.py").write_text(
        f"import numpy as np\ndef layer(w, x, k):\n{body}    return x[k]\n"
    )
    monkeypatch.syspath_prepend(folder)
    layer = importlib.import_module("picking_layers").layer

    def f(w, x, picks):
        x = layer(w, x, picks[0])
        x = layer(w, x, picks[1])
        return layer(w, x, picks[2])

    rows = np.arange(600)
    with pytest.raises(IndexError) as caught:
        gf.Jit(f)(np.eye(40), rng.random((600, 40)), [rows, rows.copy(), rows + 1])
    assert f"line {f.__code__.co_firstlineno + 3}" in "".join(caught.value.__notes__)

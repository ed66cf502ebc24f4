"""What is too large is a named error; what is merely large or odd works. See docs/reference/limits.md."""

import functools
import importlib.util
import itertools
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.base.types import MAX_RANK
from gradfuse.tracing import programs
from gradfuse.tracing.capture.control import branches, loops
from gradfuse.tracing.core import trace, trees
from gradfuse.transformed import Transformed, cache
from tests.helpers.sources import load


def nested(depth):
    return functools.reduce(lambda tree, _: [tree], range(depth), 1.0)


def unrolled(x):
    for _ in iter(int, 1):
        pass
    return x


def unrolled_within_unrolled(x):
    for _ in [np.sin, np.cos] * 5000:
        for f in [np.sin, np.tanh] * 500:
            x = f(x)
    return x


def long_list(x):
    out = []
    for i in range(10**9):
        out.append(x * i)
    return out


def recursive(x, depth=10**6):
    return recursive(x, depth - 1) + 1 if depth else x


def branching(x, depth=40):
    return x if depth < 2 else branching(x / 2, depth - 1) + branching(x + 1, depth - 2)


@pytest.mark.parametrize(
    "function",
    [
        branching,
        unrolled,
        unrolled_within_unrolled,
        long_list,
        recursive,
        lambda x: nested(5000),
        lambda x: nested(trees.MAX_DEPTH + 1),
        functools.reduce(lambda f, _: gf.NoGrad(f), range(2000), np.sin),
        functools.reduce(lambda f, _: gf.Jit(f), range(2000), np.sin),
    ],
)
def test_too_much_is_refused_before_it_is_traced(function, monkeypatch):
    emit, emitted = trace.Trace.emit, []
    monkeypatch.setattr(trace.Trace, "emit", lambda *args, **kw: emitted.append(1) or emit(*args, **kw))
    with pytest.raises(gf.TransformError) as caught:
        gf.Jit(function)(1.0)
    assert caught.value.code == "LIMIT_EXCEEDED" and caught.value.location.file == __file__
    assert len(emitted) < 25_000


def test_derivatives_count_only_towards_the_larger_limit(monkeypatch):
    def tree(x, depth):
        return tree(x, depth - 1) * tree(x + 1, depth - 1) if depth else np.sin(x)

    def slope(f):
        return lambda x: gf.Grad(f)(x).grads

    monkeypatch.setattr(trace, "MAX_TRACED", 50)
    monkeypatch.setattr(trace, "MAX_STATEMENTS", 2000)
    with pytest.raises(gf.TransformError, match=r"LIMIT_EXCEEDED: the traced program .* 50 operations"):
        gf.Jit(lambda x: tree(x, 40))(1.0)
    derivatives = list(itertools.accumulate([slope] * 12, lambda f, d: d(f), initial=lambda x: tree(x, 3)))
    assert gf.Jit(derivatives[2]).ir(1.0).count("\n") > 50
    with pytest.raises(gf.TransformError, match=r"LIMIT_EXCEEDED: with its derivatives .* 2,000 operations"):
        gf.Jit(derivatives[12])(1.0)


def test_restarts_are_bounded(monkeypatch, tmp_path):
    loop = (
        "    items = []\n    for i in range(12):\n        items.append(last := [x * i])\n    last.append(x)\n"
    )
    f = load(f"def f(x):\n{loop * 12}    return items", tmp_path / "loops.py")["f"]
    assert gf.Jit(f)(1.0) == f(1.0)
    monkeypatch.setattr(programs, "MAX_WASTED", 200)
    with pytest.raises(gf.TransformError, match="LIMIT_EXCEEDED: tracing has started over"):
        gf.Jit(f)(1.0)


def test_a_tree_may_be_as_deep_as_stated_and_no_deeper():
    f, deepest, cycle = gf.Jit(lambda tree: tree), nested(trees.MAX_DEPTH - 1), []
    assert f(deepest) == f(deepest) == deepest
    assert gf.Grad(lambda tree: gf.tree.leaves(tree)[0] ** 2 / 2)(deepest).grads == deepest
    cycle.append(cycle)
    for tree in (nested(trees.MAX_DEPTH + 1), nested(100_000), cycle):
        with pytest.raises(gf.TransformError, match="LIMIT_EXCEEDED"):
            f(tree)


def test_the_page_of_limits_gives_the_real_values():
    page = (Path(__file__).parents[2] / "docs" / "reference" / "limits.md").read_text("utf-8")
    limits = (
        trace.MAX_TRACED,
        trace.MAX_STATEMENTS,
        programs.MAX_WASTED,
        loops.MAX_UNROLLED,
        trees.MAX_DEPTH,
        branches.MAX_RECURSION,
        MAX_RANK,
    )
    assert all(f"| {limit:,} |" in page for limit in (*limits, cache.MAX_SPECIALISATIONS))


def test_a_chain_of_a_hundred_thousand_operations():
    def chain(x):
        for f in [np.sin] * 10_000:
            x = f(f(f(f(f(f(f(f(f(f(x))))))))))
        return x

    assert Transformed(chain)(1.0) == pytest.approx(chain(1.0), rel=1e-12)


def test_no_pass_recurses_along_a_chain():
    factors = [abs] * sys.getrecursionlimit()

    def chain(x):
        for f in factors:
            x = f(x) * 1.001
        return x.sum()

    grads = gf.Jit(gf.Vmap(gf.Grad(chain)))(np.ones((2, 3))).grads
    np.testing.assert_allclose(grads, np.full((2, 3), 1.001 ** len(factors)), rtol=1e-11)


def test_the_warning_about_retracing_names_the_cause_and_the_caller(monkeypatch):
    monkeypatch.setattr(cache, "MAX_SPECIALISATIONS", 2)
    scale = 0
    by_number, by_state = (
        gf.Grad(lambda x, n: np.full(n, x).sum()),
        gf.Grad(lambda x, n: np.full(scale, x).sum()),
    )
    for f, cause in ((by_number, "Python number"), (by_state, "closure variable")):
        with pytest.warns(RuntimeWarning, match=cause) as warnings:
            for n in range(1, 7):
                scale = n
                assert f(1.0, n).grads == n
        assert [warning.filename for warning in warnings] == [__file__] and f.cache_info().currsize == 2


@pytest.mark.parametrize(
    "text", ["a\"b'c", "a\nret void }\n", "größe-函数-🙂", "%0 @kernel {0} {} \\22", "..; $x"]
)
def test_names_strings_and_paths_are_only_data(text, tmp_path, restore_settings):
    name = re.sub(r'["\n\\]', "_", text) if sys.platform == "win32" else text  # it forbids these in paths
    path = tmp_path / f"{name}.py"
    path.write_text(
        "def größe(函数, label, **named):\n"
        f"    assert 函数[label] > 0, {text!r}\n"
        "    return {label: 函数[label] * named[label]}\n",
        encoding="utf-8",
    )
    spec = importlib.util.spec_from_file_location(text, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.größe.__name__ = module.größe.__qualname__ = text
    gf.configure(cache_dir=tmp_path / name)
    f = gf.Jit(module.größe)
    for _ in range(2):
        assert f({text: 2.0}, text, **{text: 3.0}) == {text: 6.0}
        with pytest.raises(AssertionError) as caught:
            f({text: -2.0}, text, **{text: 3.0})
        assert caught.value.args == (text,) and str(path) in caught.value.__notes__[0]
    assert text not in f.llvm({text: 2.0}, text, **{text: 3.0})
    stored = [entry.name for entry in (tmp_path / name).iterdir()]
    assert stored and all(re.fullmatch(r"[0-9a-f]{64}\.gfo", name) for name in stored)

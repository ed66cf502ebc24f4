"""Specialising on the contents of arguments: only as a last resort, and checked on each call."""

import datetime
import gc
import weakref

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.base.frozen import Frozen
from gradfuse.transformed import Transformed, cache

from ..helpers.agreement import refused

X = np.array([1.0, 2.0, 4.0, 8.0])
LABELS = [np.array(labels) for labels in ([0, 1, 0, 2], [0, 1, 0, 1], [5, 5, 5, 5])]


def by_set(x, labels):
    return sum(np.sum(x[labels == g]) ** 2 for g in sorted(set(labels)))


def by_dict(x, labels):
    totals = {}
    for value, g in zip(x, labels.tolist()):
        totals[g] = totals.get(g, 0.0) + value
    return sum(total**2 for total in totals.values())


def by_name(x, labels):
    rates = {"g0": 2.0, "g1": 3.0, "g2": 5.0, "g5": 7.0}
    return sum(rates[f"g{labels[k]}"] * x[k] for k in range(4))


def by_axis(x, labels):
    return np.sum(np.sum(x.reshape(2, 2), axis=labels[3] % 2) ** 2)


def by_rank(x, labels):
    y = x.reshape(2, 2) if labels[3] == 1 else x
    return np.sum(y[0] ** 2)


def by_unique(x, labels):
    return sum({g: np.mean(x[labels == g]) for g in np.unique(labels)}.values())


def by_keyword(x, labels):
    return np.sum(x) * np.sum(np.pad(labels, 1, mode="linear_ramp", end_values=3))


def by_text(x, labels):
    return np.sum(x * (labels.astype(str) == "1"))


def by_date(x, labels):
    return x[0] * datetime.date(2024, 1, labels[3]).weekday()


def slopes(f, x, *rest):
    return [(f(x + h, *rest) - f(x - h, *rest)) / 2e-4 for h in 1e-4 * np.eye(len(x))]


def specialised(jitted, *args, **kwargs):
    lines = jitted.explain(*args, **kwargs).splitlines()
    return [line.split("`")[1] for line in lines if line.startswith("specialised on")]


@pytest.mark.parametrize(
    "f", [by_set, by_dict, by_name, by_axis, by_rank, by_unique, by_keyword, by_text, by_date]
)
def test_each_call_has_the_answer_for_its_contents(f):
    gradient = gf.Grad(f)
    for labels in LABELS * 2:
        value, grads = gradient(X, labels.copy())
        assert value == pytest.approx(f(X, labels)) and grads == pytest.approx(slopes(f, X, labels))
    assert gradient.cache_info().misses == 3


def test_the_native_entry_checks_contents_in_any_layout(monkeypatch, native):
    jitted, labels = gf.Jit(by_set), LABELS[0].copy()
    assert jitted(X, labels) == by_set(X, labels)
    labels[3] = 1
    assert jitted(X, labels) == by_set(X, labels)
    monkeypatch.setattr(Transformed, "_select", None)  # so that Python cannot serve a call
    for same in (*LABELS[:2], np.repeat(LABELS[0], 2)[::2], LABELS[1].astype(">i8")):
        assert jitted(2 * X, same) == by_set(2 * X, same)


def test_what_compiles_for_all_contents_still_does():
    def f(x, labels):
        rates = {0: 2.0, 1: 3.0, 2: 5.0, 5: 7.0}
        total = sum(rates[g] for g in labels.tolist()) + np.sum(np.ones(labels[3]))
        return total + np.sum(x[labels > 0]) + np.sum(np.bincount(labels, x)) + len(np.unique(labels))

    jitted = gf.Jit(f)
    assert [jitted(X, labels) for labels in LABELS] == [f(X, labels) for labels in LABELS]
    assert jitted.cache_info().misses == 1 and not specialised(jitted, X, LABELS[0])


def test_only_what_is_needed_is_fixed():
    def f(x, flags, counts, data):
        y = x.reshape(2, 2) if flags[0] else x
        extra = np.sum(np.ones(counts[0]))  # asks for a value, and does without
        return np.sum(y[0]) + extra + len(set(data["a"])) * len(set(data["b"])) + np.sum(data["c"])

    args = X, np.array([True]), np.array([3]), dict(zip("abc", LABELS))
    jitted = gf.Jit(f)
    assert jitted(*args) == f(*args)
    assert specialised(jitted, *args) == ["flags", "data['a']", "data['b']"]


def test_explain_names_the_argument_the_line_and_the_reason():
    def f(x, n, labels, names):
        y = np.zeros(n) + x[0]
        return y * len(set(labels)) * len(names[0])

    text = gf.Jit(f).explain(X, 3, LABELS[0], names=np.array(["ab"]))
    line = f.__code__.co_firstlineno
    assert f"specialised on `n` = 3 at {__file__}:{line + 1}: tracing needs its value" in text
    assert f"specialised on the contents of `labels` at {__file__}:{line + 2}: hashing needs" in text
    assert "specialised on the contents of `names`: compiled code holds no <U2" in text


def distinct(x, y):
    return np.sum(x) * sum(set(y.ravel()))


@pytest.mark.parametrize(
    "call",
    [
        lambda: gf.Grad[1](distinct)(X, X),
        lambda: gf.Jit(gf.GradAll(distinct))(X, X),
        lambda: gf.Grad[1](gf.Jit(distinct))(X, X),
        lambda: gf.Grad[1](gf.Checkpoint(distinct))(X, X),
        lambda: gf.Jvp(distinct)((X, X), (None, X)),
        lambda: gf.Vjp(distinct)(X, X),
        lambda: gf.Hessian[1](distinct)(X, X),
        lambda: gf.Vmap(distinct, (None, 0))(X, np.stack(LABELS)),
        lambda: gf.Jit(gf.Vmap(gf.Grad(distinct)))(np.ones((3, 4)), np.stack(LABELS)),
        lambda: gf.Grad[1](lambda x, y: np.sum(gf.Grad(distinct)(x, y).grads))(X, X),
        lambda: gf.Grad(lambda y, x: distinct(x, 2 * y))(X, X),
        lambda: gf.Jit(distinct)(X, gf.Tape().var(X)),
    ],
)
def test_what_is_differentiated_or_mapped_is_never_fixed(call):
    assert refused(call).code == "UNSUPPORTED_OP"


def test_an_array_that_is_fixed_in_one_place_has_its_gradient_in_another():
    f = gf.Jit(lambda x, y: distinct(x, y) + gf.Grad(lambda y: y @ y)(y).grads)
    assert f(X, X).tolist() == (225 + 2 * X).tolist()


def test_transforms_nest_around_fixed_data():
    batch, labels = np.stack([X, 2 * X]), LABELS[0]
    grads = gf.Jit(gf.Vmap(gf.Grad(by_set), (0, None)))(batch, labels).grads
    assert grads == pytest.approx(np.array([slopes(by_set, x, labels) for x in batch]))
    assert gf.Jvp(by_set)((X, labels), (X, None)).tangent == 2 * by_set(X, labels)
    assert gf.Hessian(by_set)(X, labels).tolist() == (2 * np.equal.outer(labels, labels)).tolist()
    assert gf.grad_check(by_set, X, labels)


@pytest.mark.parametrize("convert", [np.asarray, lambda labels: labels.astype(str)])
def test_on_a_tape(convert):
    f = gf.Jit(by_set)
    for labels in map(convert, LABELS[:2] * 2):
        tape = gf.Tape()
        x = tape.var(X)
        tape.backward(f(x, labels))
        assert tape.grad(x) == pytest.approx(slopes(by_set, X, labels))


def test_floats_are_fixed_unless_nothing_else_is_left():
    jitted = gf.Jit(distinct)
    assert [jitted(x, y) for x, y in [(X, X), (2 * X, X), (X, -X)]] == [225, 450, -225]
    assert jitted.cache_info().misses == 2
    assert refused(gf.Jit(lambda x: len(set(x))), X).code == "UNSUPPORTED_OP"
    assert gf.Jit(lambda labels: len(set(labels)))(LABELS[0]) == 3


def test_contents_are_compared_bit_by_bit():
    f = gf.Jit(lambda x, y: x * len(str({*y})))
    for y in ([0.0], [-0.0], [np.nan], [np.nan]):
        assert f(1.0, np.array(y)) == len(str({*np.array(y)}))
    assert f.cache_info().misses == 3


def test_scalars():
    def f(x, axis, a):
        return np.sum(x.reshape(2, 2), axis=axis) * len(a.hex())

    jitted = gf.Jit(f)
    for rest in [(np.int32(0), 0.5), (np.int32(1), 0.5), (np.int32(1), -0.5)]:
        assert jitted(X, *rest).tolist() == f(X, *rest).tolist()


@pytest.mark.parametrize("transform", [gf.Jit, Transformed])
def test_an_argument_that_is_also_written(transform):
    def f(x, counts):
        y = x * len(set(counts))
        counts[0] = (counts[0] + 1) % 2
        counts[1:] += np.sum(x) > 100
        return y, counts

    ours, theirs, transformed = np.array([0, 1]), np.array([0, 1]), transform(f)
    for x in (X, X, X, 100 * X, X, X):
        (y, counts), (expected, _) = transformed(x, ours), f(x, theirs)
        assert y.tolist() == expected.tolist() and ours.tolist() == theirs.tolist() == counts.tolist()
        assert not np.shares_memory(counts, ours)
    both = np.array([0, 1])
    assert refused(transformed, both, both).code == "SIDE_EFFECT"


@pytest.mark.parametrize(
    "ask", [lambda a, b: a.strides[0], lambda a, b: a.ravel("K")[1], lambda a, b: np.shares_memory(a, b)]
)
def test_a_fixed_array_does_not_tell_where_it_lies(ask):
    table = np.asfortranarray([[1, 2], [3, 4]])
    assert refused(gf.Jit(lambda x, a, b: x * ask(a, b)), X, table, table).code == "UNSUPPORTED_OP"


def test_run_time_lengths_give_way():
    jitted = gf.Jit(by_set, dynamic=True)
    for n in (4, 3, 2, 3):
        assert jitted(X[:n], LABELS[0][:n]) == by_set(X[:n], LABELS[0][:n])


def test_other_arguments_keep_their_run_time_lengths():
    def g(x, counts):
        return np.sum(x) * len(set(counts))

    jitted = gf.Jit(g, dynamic=True)
    assert [jitted(np.ones(n), LABELS[0]) for n in (20, 21, 22, 23)] == [60, 63, 66, 69]
    assert jitted.cache_info().misses == 2


def test_the_functions_own_error_comes_through():
    with pytest.raises(ValueError, match="day"):
        gf.Grad(by_date)(X, np.zeros(4, int))


WORDS = np.array(["b", "a", "b", "cc"])
DAYS = np.array(["2024-01-02", "2024-01-01", "2024-01-02", "2024-03-01"], "M8[D]")


@pytest.mark.parametrize(
    "labels",
    [
        WORDS,
        WORDS.astype("S"),
        WORDS.astype(object),
        WORDS.astype("T"),
        DAYS,
        DAYS - DAYS[0],
        DAYS.astype(object),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_strings_and_dates(labels):
    jitted, labels = gf.Jit(gf.Grad(by_set)), labels.copy()
    for _ in range(2):
        assert jitted(X, labels.copy()).grads.tolist() == [10, 4, 10, 16]
    assert jitted(X, labels).value == 93
    labels[3] = labels[1]
    assert jitted(X, labels).grads.tolist() == [10, 20, 10, 20]
    assert jitted.cache_info().misses == 2


def test_dates_in_arithmetic_and_records():
    def f(p, rows, start):
        return np.sum(p["rate"] * rows["y"] * ((rows["day"] - start) / np.timedelta64(1, "D")))

    rows, p = np.array(list(zip(DAYS, X)), [("day", "M8[D]"), ("y", float)]), {"rate": 2.0, "names": WORDS}
    jitted = gf.Jit(gf.Grad(f))
    for start in (DAYS[0], DAYS[1], DAYS[1].astype("M8[s]")):
        assert jitted(p, rows, start).grads == {"rate": f(p, rows, start) / 2, "names": None}
    assert refused(gf.Grad(lambda p: p[0] * np.sum(p[1]["y"])), (2.0, rows)).code == "NOT_DIFFERENTIABLE"


def test_strings_are_returned_fresh_and_picked_by_data():
    jitted = gf.Jit(lambda x, names, k: (2 * x, names, names[k]))
    for k in ([0, 3], [1, 1], [1, 1]):
        _, names, picked = jitted(X, WORDS, np.array(k))
        assert names.tolist() == WORDS.tolist() and picked.tolist() == WORDS[k].tolist()
        names[:] = picked[:] = "z"


def overwrite(x, days):
    days[0] = days[1]


def overwrite_a_view(x, days):
    days.view(np.int64)[0] = 0


def sort(x, days):
    days.sort()


@pytest.mark.parametrize("f", [overwrite, overwrite_a_view, sort])
def test_dates_cannot_be_written(f):
    assert refused(gf.Jit(f), X, DAYS.copy()).code == "SIDE_EFFECT"


def test_strings_cannot_be_mapped_saved_or_told_by_identity(tmp_path):
    assert refused(gf.Vmap(lambda x, name: x * len(name)), X, WORDS).code == "UNSUPPORTED_TYPE"
    assert refused(gf.Vmap(lambda x: (x, WORDS)), X).code == "UNSUPPORTED_TYPE"
    assert refused(gf.save, tmp_path / "tree", [X, WORDS]).code == "UNSUPPORTED_TYPE"
    assert refused(gf.Jit(lambda x, names: x * (names is WORDS)), X, WORDS).code == "UNSUPPORTED_OP"
    assert refused(gf.Jit(lambda x: x), np.array([1.0, "a"], object)).code == "UNSUPPORTED_TYPE"


def test_old_contents_are_let_go(monkeypatch):
    monkeypatch.setattr(cache, "_FROZEN_BYTES", 100)
    f, copies = gf.Jit(distinct), []
    for n in range(6):
        f(X, labels := np.arange(4 + n % 2) + n)
        copies.append(weakref.ref(f._inspect((X, labels), {}).frozen[0]))
    gc.collect()
    assert [copy() is not None for copy in copies] == [False] * 3 + [True] * 3


def test_a_call_compares_only_its_own_contents_in_full(monkeypatch):
    f, compared, matches = gf.Grad(distinct), [], Frozen.matches
    tables = [np.array([1, 1, 1, n]) for n in range(5)]
    for table in tables:
        f(X, table)
    monkeypatch.setattr(Frozen, "matches", lambda *args: compared.append(1) or matches(*args))
    assert [f(X, table).value for table in tables] == [distinct(X, table) for table in tables]
    assert len(compared) == len(tables)


def test_libraries_run_on_the_data():
    stats = pytest.importorskip("scipy.stats")
    pd = pytest.importorskip("pandas")

    def f(w, y, labels):
        centred = y - pd.Series(y).groupby(labels).transform("mean").to_numpy()
        return w @ centred * stats.kendalltau(y, labels).statistic

    jitted = gf.Jit(gf.Grad(f))
    for labels in LABELS[:2]:
        assert jitted(X, X**2, labels).grads == pytest.approx(slopes(f, X, X**2, labels))


def test_scikit_learn_runs_on_the_data():
    preprocessing = pytest.importorskip("sklearn.preprocessing")

    def f(w, table):
        return np.sum((preprocessing.StandardScaler().fit_transform(table) @ w) ** 4)

    for table in (np.vander(X, 4), np.vander(X + 1, 4)):
        assert gf.Grad(f)(X, table).grads == pytest.approx(slopes(f, X, table))


def test_an_array_that_an_estimator_keeps_cannot_be_written():
    neighbors = pytest.importorskip("sklearn.neighbors")

    def f(w, table):
        table = table.copy()
        search = neighbors.NearestNeighbors(n_neighbors=1, algorithm="brute").fit(table)
        table[0] = 100.0
        return w[search.kneighbors(np.ones((1, 4)))[1][0, 0]]

    assert refused(gf.Grad(f), X, np.vander(X, 4)).code == "SIDE_EFFECT"


@pytest.mark.parametrize("mode", ["ALWAYS", "NEVER", "IF_NEEDED"])
def test_numpys_copy_modes_as_scikit_learn_spells_them(mode):
    def f(x):
        y = 2 * x
        np.array(y, copy=np._CopyMode[mode])[0] = 0.0
        return y

    assert gf.Jit(f)(X).tolist() == f(X).tolist()

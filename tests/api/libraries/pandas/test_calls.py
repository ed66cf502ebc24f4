"""Tables as arguments, results and outside state."""

import enum
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gradfuse as gf

from .test_operations import P, assert_same, data

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("ignore")
IS_OLD = pd.__version__ < "3"
PARAMS = pd.Series([0.5, -1.0], ["slope", "level"], name="fit")


def loss(p, df):
    return ((p["slope"] * df["x"] + p.level - df.y) ** 2).mean()


def slopes(p, df):
    r = p["slope"] * df["x"] + p.level - df.y
    return pd.Series([2 * (r * df.x).mean(), 2 * r.mean()], p.index, name=p.name)


def refusal(f, *args):
    with pytest.raises(gf.TransformError) as caught:
        f(*args)
    assert Path(caught.value.location.file).parent == Path(__file__).parent
    return caught.value


def test_a_series_of_parameters_gets_a_gradient_with_its_labels(entry):
    fast = gf.Jit(gf.Grad(loss))
    for p in (PARAMS, PARAMS * 2, PARAMS.iloc[::-1]):
        assert_same(fast(p, data()).grads, slopes(p[["slope", "level"]], data())[p.index])
    assert fast.cache_info().misses == 2


def test_a_frame_of_parameters_has_none_for_its_integers():
    frame = data()[["y", "n", "g"]]
    grads = gf.Grad(lambda z: (z.y**2 * z.n).sum())(frame).grads
    assert_same(grads.y, (2 * frame.y * frame.n).rename("y"))
    assert grads.n.tolist() == [None] * 7
    assert_same(gf.tree.map(lambda a, b: a - b, frame, grads), frame.assign(y=frame.y - grads.y))


def test_batches_share_one_compilation(entry):
    def f(p, features, target):
        residuals = features[["x", "y"]] @ p[:2] - target
        return features.assign(r=residuals), residuals[features.n > 2].sum()

    fast, df = gf.Jit(f), data()
    for seed in range(5):
        batch = df.sample(5, replace=True, random_state=seed)
        assert_same(fast(P, batch, batch.k.copy()), f(P, batch, batch.k))
    assert fast.cache_info().misses == 1
    assert_same(fast(P, df[:5], df.k[:5].iloc[[0, 1, 2, 3, 4]]), f(P, df[:5], df.k[:5]))


def test_labels_that_were_equal_may_differ_later(entry):
    def f(a, b):
        return a - b

    fast, y = gf.Jit(f), data().y
    for other in (y * 2, y.iloc[::-1], y.set_axis(range(10, 17)), y + 1):
        assert_same(fast(y, other), f(y, other))


def test_positions_that_are_passed_share_one_compilation():
    df = data()
    fast = gf.Jit(f := lambda p, rows: (df.iloc[rows].y * p[0] - df.n.iloc[rows]).sum())
    for rows in ([0, 3, 3], [6, 1, -2]):
        assert_same(fast(P, np.array(rows)), f(P, np.array(rows)))
    assert fast.cache_info().misses == 1


def test_lengths_may_be_dynamic():
    fast, df = gf.Jit(gf.Grad(loss), dynamic=True), pd.concat([data()] * 9)
    for size in (20, 30, 40, 50):
        assert_same(fast(PARAMS, df[:size]).grads, slopes(PARAMS, df[:size]))
    assert fast.cache_info().misses == 2


def grouped(p, df):
    mu = (p[0] * df.y + df.c.cat.codes + df.day.dt.day).groupby(df.g).sum()
    return mu, (p[1] * df.x).groupby(df.k).mean(), p[2] * df.y


CHANGES = [
    lambda df: df.iloc.__setitem__((0, 1), 8.0),
    lambda df: df.loc.__setitem__((11, "g"), "c"),
    lambda df: df.loc.__setitem__((11, "k"), 1),
    lambda df: df.loc.__setitem__((11, "c"), "w"),
    lambda df: df.loc.__setitem__((11, "day"), pd.Timestamp("2021-03-04")),
    lambda df: df.__setitem__("x", df.y * 3),
    lambda df: setattr(df.index, "name", "id"),
    lambda df: setattr(df, "index", df.index[::-1]),
    lambda df: df.rename(columns={"x": "y", "y": "x"}, inplace=True),
    lambda df: df.sort_values("n", inplace=True),
    lambda df: df.drop(index=12, inplace=True),
]


@pytest.mark.parametrize("is_passed", [True, False], ids=["passed", "held"])
def test_every_change_between_calls_is_seen(is_passed):
    class Model:
        df = data()

        def f(self, p):
            return grouped(p, self.df)

    df = Model.df
    f, args = (gf.Checkpoint(grouped), (P, df)) if is_passed else (gf.Checkpoint(Model().f), (P,))
    for change in [lambda df: None, *CHANGES]:
        change(df)
        assert_same(f(*args), grouped(P, df))
    misses = f.cache_info().misses
    f(*args)
    assert f.cache_info().misses == misses


def test_native_code_sees_changes_to_a_captured_frame():
    df = pd.DataFrame(np.arange(6.0).reshape(3, 2), columns=["a", "b"])
    fast = gf.Jit(f := lambda w: (w * df["a"]).sum())
    for change in (lambda: None, lambda: df.iloc.__setitem__((1, 0), 9.0), lambda: df.__setitem__("a", 1.0)):
        change()
        assert fast(2.0) == fast(2.0) == f(2.0)
    assert fast.cache_info().misses == 2


def test_only_the_columns_that_pandas_read_are_specialised_on():
    fast, df = gf.Jit(f := lambda p, df: (p[0] * df.y).groupby(df.k).sum()), data()
    for frame in (df, df.assign(y=df.x, g="z")):
        assert_same(fast(P, frame), f(P, frame))
    assert fast.cache_info().misses == 1
    assert all(f"contents of `{part}`" in fast.explain(P, df) for part in ("df['k']", "df.index"))


def test_results_share_nothing():
    fast, df = gf.Jit(lambda df: df), data()
    result = fast(df)
    result.index.name = "id"
    result.iloc[0, 1], result.loc[10, "g"] = 9.0, "z"
    assert_same(fast(df), data())


def stores(p, df):
    df.loc[df.y > 0, "x"] = p[0]


def fills(p, df):
    df.fillna({"x": p[0]}, inplace=True)


@pytest.mark.parametrize("f", [stores, fills])
def test_a_store_into_an_outside_column_is_refused(f):
    df = data()
    for error in (refusal(gf.Jit(f), P, df), refusal(gf.Jit(lambda p: f(p, df)), P)):
        assert error.code == "SIDE_EFFECT"
        assert ".copy()" in error.hint
    assert_same(df, data())


def through_a_column(p, df):
    z = df.copy()
    column = z["y"]
    column *= p[0]
    return z.y


def into_a_frame(p, df):
    z = df.assign(y=df.y * p[0])
    column, part = z["y"], z.iloc[:3]
    z.loc[10, "y"] = p[1]
    return column, part


def through_values(p, df):
    z = p[0] * df.y
    values = z.values
    z.iloc[0] = p[1]
    return values


def into_values(p, df):
    z = p[0] * df.y
    z.to_numpy()[0] = p[1]
    return z


def through_an_array(p, df):
    array = p * 2
    series, shared = pd.Series(array), pd.Series(array, copy=False)
    array[0] = 5.0
    return series, shared


def through_an_argument(p, df):
    column = df.y
    column -= p[0]
    return column, df.y


def through_a_slice(p, df):
    part = df.iloc[:3]
    part.iloc[0, 1] = p[0]
    return part, df.y


def through_an_index(p, df):
    z = p[0] * df.y
    z.index.name = "id"
    return z


@pytest.mark.parametrize(
    "f",
    [
        through_a_column, into_a_frame, through_values, into_values, through_an_array, through_an_argument,
        through_a_slice, through_an_index,
    ],
)  # fmt: skip
@pytest.mark.parametrize("is_passed", [True, False], ids=["passed", "captured"])
def test_shared_memory_is_exact_or_refused(f, is_passed):
    ours, theirs = data(), data()

    def traced():
        return gf.Vjp(lambda p, df: f(p, df if is_passed else ours))(P, ours)[0]

    if f is into_values and not IS_OLD:
        with pytest.raises(ValueError, match="read-only"):
            traced()
    elif IS_OLD or f in (through_values, through_an_array, through_an_index):
        assert refusal(traced).code in ("SIDE_EFFECT", "CONTROL_FLOW")
    else:
        assert_same((traced(), ours), (f(P, theirs), theirs))


@pytest.mark.parametrize("dtype", ["Float64", "Int64", "boolean", "float64[pyarrow]"])
def test_a_nullable_column_names_its_conversion(dtype):
    if "pyarrow" in dtype:
        pytest.importorskip("pyarrow")
    df = pd.DataFrame({"a": pd.array([1, None, 0], dtype), "b": [1.0, 2.0, 3.0]})
    for f in (lambda w, df: (w * df.a).sum(), lambda w, df: np.maximum(df.a, w).sum()):
        for error in (refusal(gf.Grad(f), 2.0, df), refusal(gf.Grad(lambda w, f=f: f(w, df)), 2.0)):
            assert error.code == "UNSUPPORTED_TYPE" and '.astype("float64")' in error.hint
    assert gf.Grad(lambda w, df: (w * df.a.astype("float64") + df.b).sum())(2.0, df) == (6.0, 1.0)
    assert gf.Grad(lambda w, df: w * df.a.sum())(2.0, df) == (2.0, 1.0)
    if dtype.lower().startswith("float"):
        assert refusal(gf.Grad(lambda df: df.b.sum()), df).code == "UNSUPPORTED_TYPE"


def test_cells_that_may_change_are_refused_only_if_they_are_read():
    Colour = enum.Enum("Colour", "RED BLUE")
    df = pd.DataFrame({"a": [[1.0], [2.0]], "b": [1.0, 2.0], "c": list(Colour)})
    assert gf.Grad(lambda w, df: (w * df.b * (df.c == Colour.BLUE)).sum())(2.0, df).grads == 2.0
    assert refusal(gf.Grad(lambda w, df: w * df.a.iloc[0][0]), 2.0, df).code == "UNSUPPORTED_TYPE"


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda p, df: (p[0] * df.y).rank().sum(), "Series.rank"),
        (lambda p, df: (p[0] * df.y).rolling(2, win_type="triang").sum().sum(), "`win_type`"),
        (lambda p, df: df.assign(m=p[0] * df.y).sort_values("m").y.iloc[0], "sort_values"),
        (lambda p, df: df.groupby(p[0] * df.y).y.sum().sum(), "groupby"),
        (lambda p, df: (z := p[0] * df.y)[z > 0].index[0] * 1.0, "index"),
    ],
)
def test_what_is_not_traced_is_named(f, words):
    error = refusal(gf.Grad(f), P, data())
    assert error.code == "UNSUPPORTED_OP" and words in error.message


@pytest.mark.parametrize(
    ("f", "cls"),
    [
        (lambda p, df: df["z"] * p[0], KeyError),
        (lambda p, df: df.z * p[0], AttributeError),
        (lambda p, df: df.y * p, ValueError),
        (lambda p, df: df.assign(z=p), ValueError),
        (lambda p, df: p[0] * df.y == df.y.iloc[::-1], ValueError),
        (lambda p, df: 1.0 if p[0] * df.y > 0 else 0.0, ValueError),
        (lambda p, df: (p[0] * df.x).astype(int), ValueError),
        (lambda p, df: pd.Series(p)[df.n].sum(), KeyError),
    ],
)
def test_errors_are_pandas_own(f, cls):
    for function in (f, gf.Checkpoint(f)):
        with pytest.raises(cls):
            function(P, data())


def test_trees_optimisers_and_files(tmp_path):
    df, optimiser = data(), gf.optim.SGD(0.1)
    updates, _ = optimiser.update(gf.Grad(loss)(PARAMS, df).grads, optimiser.init(PARAMS), PARAMS)
    assert_same(gf.optim.apply_updates(PARAMS, updates), PARAMS - 0.1 * slopes(PARAMS, df))
    vector, unravel = gf.tree.ravel({"p": PARAMS})
    assert_same(unravel(vector * 2), {"p": PARAMS * 2})
    assert gf.grad_check(loss, PARAMS, df.dropna())
    gf.save(tmp_path / "fit", (PARAMS, df))
    assert_same(gf.load(tmp_path / "fit", like=gf.tree.zeros_like((PARAMS, df))), (PARAMS, df))
    assert_same(gf.load(tmp_path / "fit", like=(PARAMS.iloc[::-1], df))[0], PARAMS)
    with pytest.raises(ValueError, match="labels differ"):
        gf.tree.map(np.add, PARAMS, PARAMS.iloc[::-1])


def test_a_whole_training_step_is_compiled_once():
    optimiser, df = gf.optim.Adam(0.1), data()

    def step(p, state, batch):
        updates, state = optimiser.update(gf.Grad(loss)(p, batch).grads, state, p)
        return gf.optim.apply_updates(p, updates), state

    fast, ours = gf.Jit(step), (PARAMS, optimiser.init(PARAMS))
    theirs = ours
    for seed in range(3):
        batch = df.sample(4, random_state=seed)
        ours, theirs = fast(*ours, batch), step(*theirs, batch)
    assert_same(ours[0], theirs[0])
    assert fast.cache_info().misses == 1


def test_labels_go_through_scans_and_pullbacks():
    df = data()
    step = lambda p, _: (p - 0.1 * p["slope"] * p, p.level)  # noqa: E731
    end = gf.Jit(lambda p: gf.scan(step, p, np.zeros(2))[0])(PARAMS)
    assert_same(end, step(step(PARAMS, 0)[0], 0)[0])
    _, pullback = gf.Vjp(lambda p: p.slope * df.y)(PARAMS)
    assert_same(pullback(df.y)[0], PARAMS * 0 + [(df.y**2).sum(), 0])


def test_jacobians_and_batches_are_arrays():
    df = data().dropna()
    design = np.column_stack([df.x, np.ones(len(df))])
    assert_same(gf.Jacobian(lambda p: p.slope * df.x + p.level)(PARAMS), design)
    assert_same(gf.Hessian(loss)(PARAMS, df), 2 * design.T @ design / len(df))
    assert_same(gf.Vmap(lambda w, df: w * df.y, (0, None))(P, df), np.outer(P, df.y))
    error = refusal(gf.Vmap(lambda row: row), df)
    assert error.code == "BATCH_MISMATCH" and ".to_numpy()" in error.hint


def test_a_tape_refuses_a_table_by_name():
    tape = gf.Tape()
    assert "Series" in refusal(tape.var, PARAMS).message
    refusal(lambda: PARAMS * tape.var(2.0))


def test_scikit_learn_takes_a_table_that_is_passed():
    scaler = pytest.importorskip("sklearn.preprocessing").StandardScaler

    def f(p, df):
        return (scaler().fit_transform(df[["y", "n"]]) @ p[:2])[0]

    assert_same(gf.Grad(f)(P, data()).value, f(P, data()))


def test_pandas_is_not_imported_for_our_sake():
    code = "import sys, gradfuse as gf; gf.Grad(lambda x: x * x)(1.0); assert 'pandas' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_object_may_keep_and_update_tables():
    class Model:
        def __init__(self):
            self.params, self.history = PARAMS.copy(), []

        def step(self, df):
            self.fitted = self.params["slope"] * df.x + self.params.level
            self.params = self.params - 0.01 * gf.Grad(loss)(self.params, df).grads
            self.history.append(self.params)

    ours, theirs = Model(), Model()
    fast = gf.Jit(ours.step)
    for seed in range(4):
        batch = data().sample(4, random_state=seed)
        fast(batch)
        theirs.step(batch)
        assert_same(dict(sorted(vars(ours).items())), dict(sorted(vars(theirs).items())))
    assert fast.cache_info().misses <= 2

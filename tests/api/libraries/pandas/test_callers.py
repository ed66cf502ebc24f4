"""Tables that change between calls, or in them."""

from types import SimpleNamespace

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.worlds import assert_same_world

from .test_calls import IS_OLD, PARAMS, loss, refusal
from .test_operations import P, assert_same, data

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("ignore")


def assigns(p, df):
    df["mu"] = p[0] * df.x + p[1]
    df["r"] = df.y - df.mu
    return (df.r**2).sum()


def groups(p, df):
    df["mu"] = p[0] * df.y
    return df.groupby("k")["mu"].mean().var() + df.groupby("g").mu.sum().max()


def reshapes(p, df):
    df["tag"], df["square"] = df.g + "!", df.y**2
    df.y = np.sin(df.y + p[1])
    df[["u", "v"]] = df[["x", "y"]] * p[0]
    df.insert(0, "first", p[2] * df.n)
    del df["u"]
    return df.pop("first").sum() * df.y.sum()


def loops(p, df):
    for k in range(40):
        if p[k % 3] > 0:
            df["y"] = 0.9 * df.y + p[0]
    return df.y.sum()


@pytest.mark.parametrize(
    ("f", "transform"),
    [
        (assigns, gf.Jit),
        *((f, gf.Grad) for f in (groups, reshapes, loops)),
        (assigns, lambda f: gf.Jit(gf.Grad(f))),
    ],
)
@pytest.mark.parametrize("is_passed", [True, False], ids=["passed", "captured"])
def test_an_assigned_column_reaches_the_callers_frame(f, transform, is_passed):
    ours, theirs = data(), data()
    fast = transform(f if is_passed else lambda p: f(p, ours))
    for k in range(4):
        p = P + 0.2 * k
        slopes = [(f(p + h, theirs.copy()) - f(p - h, theirs.copy())) / 2e-6 for h in 1e-6 * np.eye(3)]
        found = fast(p, ours) if is_passed else fast(p)
        if isinstance(found, gf.GradResult):
            np.testing.assert_allclose(found.grads, slopes, 1e-5, 1e-6)
            found = found.value
        assert_same((found, ours), (f(p, theirs), theirs))
    assert fast.cache_info().misses <= 2


def test_each_batch_gets_its_column(entry):
    fast = gf.Jit(assigns)
    for seed in range(3):
        ours, theirs = (data().sample(5, replace=True, random_state=seed) for _ in range(2))
        assert_same((fast(P, ours), ours), (assigns(P, theirs), theirs))
    assert fast.cache_info().misses == 1


def test_the_keys_of_a_frame_that_is_assigned_to_are_checked():
    ours, theirs = data(), data()
    fast = gf.Jit(lambda p: groups(p, ours))
    for k in (0, 0, 1, 2):
        ours.loc[10, "k"] = theirs.loc[10, "k"] = k
        assert_same((fast(P), ours), (groups(P, theirs), theirs))


def test_a_frame_with_two_names_is_exact_or_refused():
    def f(p, a, b):
        a["y"] = a.y * p[0]
        return b.y.sum()

    fast, df = gf.Jit(f), data()
    assert_same(fast(P, data(), data()), data().y.sum())
    grouped = df.groupby("g")
    for call in (
        lambda: fast(P, df, df),
        lambda: gf.Jit(lambda p, a: f(p, a, df))(P, df),
        lambda: gf.Jit(lambda p: f(p, df, grouped))(P),
    ):
        assert refusal(call).code == "SIDE_EFFECT"
    assert_same(df, data())
    ours, theirs = (SimpleNamespace(a=x, b=x) for x in (data(), data()))
    fast = gf.Jit(lambda p: f(p, ours.a, ours.b))
    for _ in range(3):
        assert_same(fast(P), f(P, theirs.a, theirs.b))
        assert_same_world(ours, theirs)
        ours.b, theirs.b = data(), data()


def test_an_inner_transform_sees_a_change_that_comes_by_another_name():
    def f(p, df):
        def inner(p, given):
            df["y"] = df.y * p[0]
            return given.y.sum()

        return gf.Grad(inner)(p, df).grads

    assert_same(gf.Jit(f)(P, data()), np.array([data().y.sum(), 0, 0]))
    assert refusal(gf.Jit(lambda p, df: f(p, df.copy())), P, data()).code == "SIDE_EFFECT"


def test_a_frame_that_is_differentiated_or_shared_by_a_batch_cannot_be_assigned_to():
    df = data()[["x", "y"]]
    assert refusal(gf.Grad[1](assigns), P, df).code == "SIDE_EFFECT"
    assert refusal(gf.Vmap(assigns, (0, None)), np.stack([P, P]), df).code == "SIDE_EFFECT"
    assert list(df) == ["x", "y"]


@pytest.mark.parametrize(
    "change",
    [
        lambda held: setattr(held, "params", held.params * 0.9),
        lambda held: held.params.__isub__(0.1),
        lambda held: held.params.__setitem__("slope", held.params.slope + 1),
    ],
)
def test_a_table_that_keeps_changing_is_compiled_twice(change, entry):
    held, df = SimpleNamespace(params=PARAMS.copy()), data()
    fast = gf.Jit(f := lambda w: w * loss(held.params, df))
    for _ in range(5):
        assert_same(fast(2.0), f(2.0))
        change(held)
    assert fast.cache_info().misses == 2
    for held.params in (PARAMS.iloc[::-1], PARAMS.astype("float32"), PARAMS.astype(int)):
        assert_same(fast(2.0), f(2.0))


def test_a_held_series_may_be_updated_by_an_operator():
    def step(held, df):
        held.params -= 0.01 * gf.Grad(loss)(held.params, df).grads

    ours, theirs = (SimpleNamespace(params=x, alias=x) for x in (PARAMS.copy(), PARAMS.copy()))
    fast = gf.Jit(step)
    if IS_OLD:  # which writes into the memory
        assert refusal(fast, ours, data()).code == "SIDE_EFFECT"
        return
    for _ in range(4):
        fast(ours, data())
        step(theirs, data())
        assert_same_world(ours, theirs)
    assert fast.cache_info().misses <= 2


def test_a_table_that_is_stored_is_the_callers_own():
    held = SimpleNamespace()

    def f(p, df):
        held.df = df
        return p[0] * df.y.sum()

    for fast in (gf.Jit(f), gf.Jit(gf.Grad(f))):
        for df in (data(), data()):
            fast(P, df)
            assert held.df is df


@pytest.mark.parametrize("transform", [gf.Jit, gf.Grad])
def test_a_frame_that_was_stored_takes_more_columns(transform):
    def f(p, held, df):
        held.fit = df.copy()
        held.fit["mu"] = p[0] * df.y
        z = df.assign(a=p[1])
        if p[0] > 1:
            held.log.append(z)
        z["b"] = held.fit.mu * 2
        return z.b.sum()

    ours, theirs = (SimpleNamespace(log=[]) for _ in range(2))
    fast = transform(f)
    for p in (P, 2 * P, P):
        fast(p, ours, data())
        f(p, theirs, data())
        assert_same_world(ours, theirs)
    assert fast.cache_info().misses == 1


def test_is_tells_whether_two_inputs_are_one_table():
    def f(w, held):
        is_best = held.params is held.best
        held.params, held.best = held.params * w, held.best
        return w * is_best

    fast, held = gf.Jit(f), SimpleNamespace(params=PARAMS, best=PARAMS)
    assert [fast(2.0, held), fast(2.0, held)] == [2.0, 0.0]


def test_attrs_are_kept_or_refused():
    df, params = data(), PARAMS.copy()
    fast = gf.Jit(lambda p, df: p[0] * df.y)
    fast(P, df)
    df.attrs, params.attrs = {"unit": "m"}, {"fit": 1}
    assert gf.Jit(lambda df: df)(df).attrs == df.attrs
    assert gf.Grad(loss)(params, df).grads.attrs == params.attrs
    for call in (lambda: fast(P, df), lambda: gf.Jit(lambda p: p[0] * df.y)(P)):
        assert "attrs" in refusal(call).message
    gf.Jit(assigns)(P, df)
    assert df.attrs == {"unit": "m"} and "mu" in df


@pytest.mark.parametrize(
    "f",
    [
        lambda w, df: df.n.where(df.y > 0, w),
        lambda w, df: df.n.mask(df.n > 2 * w),
        lambda w, df: df.n.clip(upper=w),
    ],
)
def test_integers_become_floats_only_where_pandas_makes_them(f):
    fast = gf.Jit(f)
    assert_same(fast(2.5, data()), f(2.5, data()))
    assert f(9.0, data()).dtype == np.int64
    assert '.astype("float64")' in refusal(fast, 9.0, data()).hint


def test_a_frame_that_a_registered_class_holds_too_is_not_changed():
    class Holder:
        def __init__(self, frame):
            self.frame = frame

    def f(x, frame, holder):
        frame["y"] = frame["u"] * x
        return holder.frame["y"].sum()

    gf.tree.register(Holder, lambda h: ([h.frame], None), lambda _, parts: Holder(*parts))
    frame, compiled = pd.DataFrame({"u": [1.0, 2.0], "y": [0.5, 0.5]}), gf.Jit(f)
    assert compiled(2.0, frame.copy(), Holder(frame)) == 1
    with pytest.raises(gf.TransformError, match="by another name"):
        compiled(2.0, frame, Holder(frame))
    assert frame["y"].tolist() == [0.5, 0.5]

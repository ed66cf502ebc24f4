"""Each expression is compared with what pandas gives, and its derivative with central differences."""

import warnings

import numpy as np
import pytest

import gradfuse as gf

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("ignore")

P = np.array([0.7, -1.3, 0.4])
DIRECTION = np.array([0.3, 0.5, -0.8])


def data():
    return pd.DataFrame(
        {
            "x": [0.5, 1.5, np.nan, 2.5, -1.0, 3.25, 0.75],
            "y": [1.0, -2.0, 0.3, 4.0, 2.2, 0.1, -0.6],
            "n": [3, 1, 4, 1, 5, 9, 2],
            "k": [0, 2, 1, 0, 2, 2, 0],
            "g": ["b", "a", "c", "b", "a", "a", "b"],
            "c": pd.Categorical(["u", "v", None, "u", "u", "v", "v"], ["w", "u", "v"]),
            "day": pd.to_datetime("2020-01-30") + pd.to_timedelta([0, 1, 2, 5, 6, 9, 10], "D"),
            "flag": [True, False, True, True, False, False, True],
        },
        index=[10, 11, 12, 14, 13, 20, 15],
    )


def assert_same(ours, theirs):
    if isinstance(theirs, pd.DataFrame):
        pd.testing.assert_frame_equal(ours, theirs, rtol=1e-6 if "float32" in str(theirs.dtypes) else 1e-11)
    elif isinstance(theirs, pd.Series):
        pd.testing.assert_series_equal(ours, theirs, rtol=1e-6 if theirs.dtype == "float32" else 1e-11)
    elif isinstance(theirs, dict):
        assert_same([*ours.items()], [*theirs.items()])
    elif isinstance(theirs, tuple | list):
        assert len(ours) == len(theirs)
        for pair in zip(ours, theirs):
            assert_same(*pair)
    elif isinstance(theirs, str):
        assert ours == theirs
    else:
        assert isinstance(ours, np.ndarray) == isinstance(theirs, np.ndarray)
        np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), rtol=1e-11, strict=True)


def floats(tree):
    return np.concatenate([[], *(np.ravel(x) for x in gf.tree.leaves(tree) if np.result_type(x) == "f8")])


def check(f, is_passed):
    df = data()
    args, tangents = ((P, df), (DIRECTION, None)) if is_passed else ((P,), (DIRECTION,))
    value, tangent = gf.Jvp(f if is_passed else lambda p: f(p, df))(args, tangents)
    pd.testing.assert_frame_equal(df, data())
    with warnings.catch_warnings(action="ignore"):
        assert_same(value, f(P, df))
        ahead, behind = (floats(f(P + h * DIRECTION, df)) for h in (1e-6, -1e-6))
    slopes = (ahead - behind) / 2e-6
    np.testing.assert_allclose(floats(tangent)[slopes == slopes], slopes[slopes == slopes], 1e-5, 1e-6)


def s(p, df):
    """A Series with a NaN."""
    return np.sin(p[0] * df["x"]) + p[1] * df.y


def t(p, df):
    """A DataFrame of numbers."""
    return pd.DataFrame({"u": s(p, df), "v": p[2] * df.y**2, "n": df.n})


def d(p, df):
    """A DataFrame of all sorts."""
    return df.assign(mu=s(p, df), nu=lambda z: z.y * p[2] + 3)


def named(p):
    return pd.Series(p, index=["a", "b", "c"], name="p")


def stores(p, df):
    z = df.copy()
    z["mu"] = p[0] * z.y
    z["mu"] *= z.n
    z["one"] = p[1]
    z.mu = z.mu + 1
    z["list"] = [p[2] * k for k in range(len(z))]
    z.loc[z.mu > 0, "mu"] = p[2]
    z.loc[z.flag, "y"] = z.loc[z.flag, "mu"] * 2
    z.loc[z.g == "a", "new"] = z.x * p[0]
    z.iloc[2, 0] = p[0] ** 2
    z.at[14, "one"] = 7.0
    z.loc[[10, 20], ["x", "y"]] = np.outer(p[:2], p[1:])
    z["label"] = "w"
    z["late"] = (p[0] * z.y).iloc[::-1].iloc[:3]
    z.insert(1, "first", p[1] * z.n)
    del z["k"]
    z.rename(columns={"one": "uno"}, inplace=True)
    return z.pop("list"), z


def stores_in_a_new_series(p, df):
    z = pd.Series(0.0, index=["a", "b"])
    z["a"] = p[0]
    z.iloc[1] = p[1] ** 2
    z.loc["c"] = p[2]
    z += z.sum()
    z[z < 0] = 0.0
    z.name, z.index = "z", [3, 2, 1]
    return z


def stores_in_arrays(p, df):
    out, other = np.zeros(7), np.ones(7)
    out[df.flag] = (p[0] * df.y)[df.flag]
    other += s(p, df)
    np.add.at(out, df.k, p[1] * df.y)
    return out, other


def loops_over_groups(p, df):
    total = 0.0
    for (name, k), group in d(p, df).groupby(["g", "k"]):
        total += (name == "a") * group.mu.sum() + k * len(group) * group["nu"].iloc[0]
    return total


def loops_over_rows(p, df):
    long, total = pd.concat([d(p, df)] * 6, ignore_index=True), 0.0
    for row in long.itertuples():
        total = 0.9 * total + row.nu * row.n
    for row in long.itertuples():
        total += row.nu * (row.g == "a") * row.Index
    for _, row in long.iterrows():
        total = 0.9 * total + row["nu"] * row.y
    for k in range(1, len(long)):
        total += long.loc[k, "nu"] * long.y.iloc[k - 1] * long["n"][k]
    for a, b in zip(long.nu, long.y):
        total = total + a * b if a > 3 else total
    return total


def carries_a_series(p, df):
    z = pd.Series(1.0, index=df.index)
    for _ in range(40):
        z = 0.5 * np.cos(z) + p[0] * df.y
        if z.sum() > 1:
            z = z - p[2]
    return z


CASES = [
    # Operators and alignment
    lambda p, df: (p[0] + df.x, df.n * p[1], 2 ** s(p, df), s(p, df) / df.n, -s(p, df), abs(s(p, df)) % 0.7),
    lambda p, df: (
        s(p, df) > 0,
        (s(p, df) <= df.y) & df.flag,
        ~(s(p, df) > 0) | (df.g == "a"),
        df.n // 2 * p[0],
    ),
    lambda p, df: (df.y * np.cumsum(np.ones(7) * p[0]), np.arange(7) * s(p, df), s(p, df) - [1] * 7),
    lambda p, df: df.y.astype("float32") * p[0],
    lambda p, df: (s(p, df) + df.y.iloc[::-2], df.y.iloc[1:] - s(p, df).iloc[:-1]),
    lambda p, df: (s(p, df).add(df.y.iloc[2:], fill_value=p[2]), s(p, df).rsub(1), s(p, df).div(df.n).gt(0)),
    lambda p, df: (t(p, df) * p, t(p, df) - t(p, df).mean(), t(p, df).div(df.y, axis=0), p[0] / t(p, df)),
    lambda p, df: (t(p, df) + t(p, df).iloc[2:, ::-2], df[["x", "y"]] * pd.Series({"y": p[0], "z": p[1]})),
    lambda p, df: df[["x", "y"]] * np.outer(np.arange(7), p[:2]),
    lambda p, df: (df[["y", "n", "k"]] @ p, df[["y", "n"]].dot(np.outer(p[:2], p)), (p[0] * df.y) @ df.n),
    lambda p, df: (
        df[["y", "n"]] @ pd.Series(p[:2], ["n", "y"]),
        p @ df[["y", "n"]].head(3),
        t(p, df).T @ df.y,
    ),
    # NumPy
    lambda p, df: (np.exp(t(p, df)), np.maximum(df.y, p[0]), np.logaddexp(s(p, df), df.y.iloc[::-1])),
    lambda p, df: (
        np.sum(s(p, df)),
        np.mean(s(p, df)),
        np.std(s(p, df)),
        np.max(s(p, df)),
        np.sum(t(p, df), 1),
    ),
    lambda p, df: (np.cumsum(s(p, df)), np.clip(s(p, df), -1, 1), np.round(s(p, df), 1), np.mean(t(p, df))),
    lambda p, df: (np.where(df.flag, p[0], df.y), np.dot(df.y, p[0] * df.n), np.diff(s(p, df)), p[df.k]),
    lambda p, df: (np.column_stack([df.y, s(p, df)]), np.asarray(t(p, df)), np.array([df.y, df.n * p[0]])),
    lambda p, df: (np.linalg.norm(p[0] * df.y), np.polyval(p, df.y), np.interp(df.y, [-2, 0, 4], p)),
    lambda p, df: (
        np.bincount(df.k, p[0] * df.y),
        np.average(df.y, weights=df.n * p[0] + 1),
        p.dot(df.y[:3]),
    ),
    lambda p, df: (
        np.nansum(s(p, df)),
        np.median(s(p, df)),
        sum(p[0] * df.y),
        max(p[0] * df.y),
        len(s(p, df)),
    ),
    # Reductions and running values
    *(
        lambda p, df, name=name: (
            getattr(s(p, df), name)(),
            *(getattr(t(p, df), name)(axis=k) for k in (0, 1)),
        )
        for name in [
            "sum",
            "prod",
            "mean",
            "std",
            "var",
            "sem",
            "min",
            "max",
            "median",
            "count",
            "quantile",
            "any",
            "all",
        ]
    ),
    lambda p, df: (
        s(p, df).sum(skipna=False),
        s(p, df).var(ddof=0),
        s(p, df).sum(min_count=7),
        s(p, df).argmax(),
    ),
    lambda p, df: (
        d(p, df).mean(numeric_only=True),
        s(p, df).skew(),
        s(p, df).kurt(),
        s(p, df).agg(["min", "std"]),
    ),
    lambda p, df: (s(p, df).corr(df.y), s(p, df).cov(df.n), t(p, df).corr(), t(p, df).cov()),
    *(
        lambda p, df, name=name: (getattr(s(p, df), name)(), getattr(t(p, df), name)())
        for name in [
            "cumsum",
            "cumprod",
            "cummax",
            "cummin",
            "shift",
            "diff",
            "pct_change",
            "ffill",
            "bfill",
            "abs",
            "isna",
        ]
    ),
    lambda p, df: (s(p, df).shift(-2, fill_value=p[0]), s(p, df).diff(-3), s(p, df).cumsum(skipna=False)),
    lambda p, df: (t(p, df)[["u", "v"]].cumsum(axis=1), s(p, df).shift(9), df.n.shift(1) * p[0]),
    lambda p, df: (s(p, df).rolling(3).mean(), t(p, df).rolling(4, min_periods=2, center=True).std()),
    lambda p, df: [(p[0] * df.x).clip(*bounds) for bounds in ((df.y, df.x), (1.2, df.x), (df.y, 0.9))],
    lambda p, df: (d(p, df).set_index("day").mu.rolling("3D").sum(), s(p, df).rolling(2, 1).max()),
    lambda p, df: (s(p, df).expanding().mean(), s(p, df).expanding(2).var(), s(p, df).expanding().min()),
    lambda p, df: (s(p, df).ewm(span=4).mean(), df.x.ewm(alpha=p[0], adjust=False).mean()),
    lambda p, df: (s(p, df).ewm(com=1, adjust=False).mean(), df.x.ewm(halflife=p[2], ignore_na=True).mean()),
    lambda p, df: s(p, df).shift(2).ewm(alpha=0.3, adjust=False, min_periods=2).mean(),
    # Entry by entry
    lambda p, df: (
        df.x.fillna(p[0]),
        s(p, df).fillna(df.y),
        t(p, df).fillna({"u": p[1]}),
        d(p, df).fillna({"mu": 0}),
    ),
    lambda p, df: (
        s(p, df).where(df.flag),
        df.y.mask(s(p, df) > 0, p[0]),
        t(p, df).where(lambda z: z > 0, 0),
    ),
    lambda p, df: (
        s(p, df).clip(-1, 1),
        df.y.clip(lower=s(p, df)),
        t(p, df).clip(upper=2),
        df.y.between(p[1], p[0]),
    ),
    lambda p, df: (s(p, df).replace(np.nan, 0.0), (s(p, df) > 0).astype(int), df.n.isin([1, 4]) * p[0]),
    # Selecting
    lambda p, df: (s(p, df)[14], s(p, df).loc[11:13], s(p, df).iloc[[3, 0]], s(p, df).iat[-1], s(p, df)[1:3]),
    lambda p, df: (named(p)["a"], named(p).b, named(p)[["c", "a"]], named(p).get("z", 1.0), "a" in named(p)),
    lambda p, df: (d(p, df)[df.y > 0], d(p, df).loc[df.g == "a", ["mu", "g"]], d(p, df).iloc[1:4, -2:]),
    lambda p, df: (t(p, df).loc[12], t(p, df).iloc[0], d(p, df).loc[14, "mu"], d(p, df).iloc[1]["mu"]),
    lambda p, df: (
        s(p, df)[s(p, df) > 0].sum(),
        s(p, df).dropna().to_numpy(),
        t(p, df)[t(p, df).u < 0].mean(),
    ),
    lambda p, df: (d(p, df).dropna(subset=["x"]), d(p, df).tail(2), (z := t(p, df) * 1.0)[z > 0]),
    lambda p, df: (s(p, df).sort_values().values, named(p)[df.g].values, named(p).loc[df.g]),
    lambda p, df: (pd.Series(p)[df.k].to_numpy(), df.g.map(named(p)), df.k.map({0: p[0], 2: 1.5})),
    lambda p, df: df.c.map({"u": p[0], "v": p[1], "w": p[2]}).astype(float),
    # Reshaping
    lambda p, df: (d(p, df).sort_values(["k", "y"]), d(p, df).sort_index(), s(p, df).reindex([15, 3, 10])),
    lambda p, df: df.merge(pd.DataFrame({"g": ["a", "b"], "effect": p[:2]}), how="left"),
    lambda p, df: (
        pd.merge(d(p, df), pd.DataFrame({"k": [0, 1, 1], "e": p}), on="k"),
        df.join(named(p), on="g"),
    ),
    lambda p, df: (
        pd.concat([s(p, df), df.n]),
        pd.concat([t(p, df), df.g], axis=1),
        pd.concat({"a": named(p)}),
    ),
    lambda p, df: (
        d(p, df).pivot(index="n", columns="g", values="mu"),
        t(p, df).stack(future_stack=True),
        t(p, df).melt(),
    ),
    lambda p, df: (
        d(p, df).set_index(["g", "n"]).mu.unstack(),
        s(p, df).reset_index(),
        s(p, df).to_frame("s"),
    ),
    lambda p, df: (
        d(p, df).drop(columns=["g", "x"]),
        d(p, df).select_dtypes("float"),
        d(p, df).drop(index=12),
    ),
    lambda p, df: (
        pd.get_dummies(d(p, df), columns=["g"]),
        d(p, df).drop_duplicates("k"),
        t(p, df).filter(like="u"),
    ),
    lambda p, df: (
        pd.DataFrame(np.outer(p, p), columns=list("abc")),
        pd.Series(p[0], df.index),
        pd.Series([p[0], 1]),
    ),
    lambda p, df: pd.DataFrame([{"a": p[0], "b": "x"}, {"a": 2.0, "b": "y"}]),
    # What pandas does alone
    lambda p, df: pd.get_dummies(df.g, dtype=float) @ p + df.day.dt.day * p[0] + df.c.cat.codes,
    lambda p, df: (df.day - df.day.min()).dt.days * p[0] + df.g.str.len() + df.y.rank() + df.k.nunique(),
    lambda p, df: p[pd.factorize(df.g)[0]] * df.query("n > 0").y.to_numpy() + pd.cut(df.y, 3, labels=False),
    lambda p, df: df.y.apply(lambda v: "up" if v > 0 else "down").map({"up": p[0], "down": p[1]}),
    # Groups
    *(
        lambda p, df, name=name: getattr(d(p, df).groupby("g")["mu"], name)()
        for name in [
            "sum",
            "mean",
            "std",
            "min",
            "median",
            "first",
            "last",
            "count",
            "prod",
            "size",
            "cumsum",
            "cumprod",
            "shift",
            "diff",
            "pct_change",
        ]
    ),
    lambda p, df: (
        d(p, df).groupby(["g", "k"], as_index=False)[["mu", "y"]].mean(),
        s(p, df).groupby(df.k).max(),
    ),
    lambda p, df: (
        t(p, df).groupby(df.c, observed=False).sum(),
        s(p, df).groupby(df.c, observed=True).cumsum(),
    ),
    lambda p, df: (
        d(p, df).groupby("k", sort=False).mu.transform("mean"),
        t(p, df).groupby("n").transform("sum"),
    ),
    lambda p, df: (s(p, df).groupby(df.c, observed=False).transform("var"), s(p, df).groupby(df.k).shift(-1)),
    lambda p, df: (
        d(p, df).groupby("g").agg(total=("mu", "sum"), most=("y", "max"), f=("nu", lambda z: z.iloc[0]))
    ),
    lambda p, df: (
        d(p, df).groupby("g").mu.agg(["mean", "count"]),
        d(p, df).groupby("k").agg({"nu": ["sum", "min"]}),
    ),
    lambda p, df: d(p, df).groupby("g").mu.transform(lambda z: z - z.mean()),
    lambda p, df: df.groupby("g")[["x", "y"]].apply(lambda z: (z.y * named(p)[z.name]).sum()),
    lambda p, df: (
        df.groupby("k").y.apply(lambda z: z.cumsum() * p[0]),
        d(p, df).groupby("g").get_group("a"),
    ),
    lambda p, df: d(p, df).groupby(pd.Grouper(key="day", freq="W")).mu.sum(),
    # Functions of the user's
    lambda p, df: (df.y.apply(lambda v: v * p[0] if v > 0 else p[1]), s(p, df).map(lambda v: v**2)),
    lambda p, df: (
        df.apply(lambda row: row.y * named(p)[row["g"]], axis=1),
        t(p, df).apply(lambda z: z.sum()),
    ),
    lambda p, df: pd.concat([df[["y", "n"]]] * 5).apply(lambda row: max(row.y * p[0], row.n), axis=1),
    lambda p, df: (t(p, df).pipe(np.tanh), named(p).to_dict(), [*named(p)], dict(named(p)), t(p, df).shape),
    lambda p, df: (d(p, df).query("y > 0 and g != 'a'"), d(p, df).sample(3, random_state=0)),
    lambda p, df: (d(p, df).groupby("g").head(1), d(p, df).set_index("day").mu.resample("2D").mean()),
    lambda p, df: (s(p, df).nlargest(2).sum(), s(p, df).quantile([0.1, 0.9]), s(p, df).autocorr()),
    lambda p, df: (s(p, df).combine_first(df.y), df.y.replace({1.0: p[0]}), s(p, df).transform(np.exp)),
    lambda p, df: s(p, df).dropna().reset_index(drop=True).cumsum().sum(),
    stores,
    stores_in_a_new_series,
    stores_in_arrays,
    loops_over_groups,
    loops_over_rows,
    carries_a_series,
]


@pytest.mark.parametrize("is_passed", [True, False], ids=["passed", "captured"])
@pytest.mark.parametrize("f", CASES)
def test_agrees_with_pandas(f, is_passed):
    check(f, is_passed)


@pytest.mark.parametrize("is_passed", [True, False], ids=["passed", "captured"])
def test_scipy_takes_series(is_passed):
    pytest.importorskip("scipy")
    from scipy import interpolate, optimize, sparse, special, stats

    def f(p, df):
        root = optimize.brentq(lambda r, z: (z.y * p[0]).sum() - r, -9, 9, args=(df,), xtol=1e-14)
        spline = interpolate.CubicSpline([-3, 0, 5], p)
        densities = stats.norm.logpdf(df.y, p[0] * df.n, 2), stats.norm(p[0], 2).cdf(df.y)
        densities += (sparse.csr_array(np.tri(7) * p[1]) @ df.y, stats.zscore(p[0] * df.y + df.n))
        return special.expit(s(p, df)), special.logsumexp(p[0] * df.y), densities, spline(df.y), root

    check(f, is_passed)

"""What the function table cannot show: refusals, special values, random keys, and the cost of the IR."""

import inspect
import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.special

import gradfuse as gf
from gradfuse.tracing import libraries
from gradfuse.tracing.core import registry

X = np.array([[0.5, -1.0, 2.0, 3.5], [-2.5, 4.0, 1.5, -0.25], [6.0, -3.0, 0.75, 5.0]])
both = pytest.mark.parametrize("run", [gf.NoGrad, gf.Jit], ids=["interpreter", "native"])


def test_the_list_of_functions_is_current():
    tool = runpy.run_path(str(Path(__file__).parents[3] / "tools" / "list_functions.py"))
    assert tool["PAGE"].read_text() == tool["page"](), "run python tools/list_functions.py"


def test_positional_parameters_stand_where_numpys_do():
    """Otherwise `np.var(x, 0, None, None, 1)` could silently mean something else."""
    libraries.load()
    compared = 0
    for callee, implementation in registry.IMPLEMENTATIONS.items():
        if type(callee) is type(np.sum):
            try:
                signatures = inspect.signature(callee), inspect.signature(implementation)
            except ValueError:  # older NumPy has no signature for functions written in C
                continue
            for theirs, ours in zip(*(signature.parameters.values() for signature in signatures)):
                if (
                    theirs.kind == ours.kind == ours.POSITIONAL_OR_KEYWORD
                    and theirs.default is not theirs.empty
                ):
                    assert ours.name == theirs.name, callee
                    compared += 1
    assert compared > 200


@pytest.mark.parametrize(
    ("f", "named"),
    [
        (lambda x: np.pad(x, 1, "linear_ramp"), "linear_ramp"),
        (lambda x: np.pad(x, 1, "mean", stat_length=2), "stat_length"),
        (lambda x: np.quantile(x, 0.5, method="hazen"), "hazen"),
        (lambda x: np.quantile(x, 0.5, weights=x, method="inverted_cdf"), "weights"),
        (lambda x: np.quantile(x[x > 0], 0.5, weights=x[x > 0]), "weights"),
        (lambda x: x.ravel("K"), "order"),
        (lambda x: np.fill_diagonal(x, 0, wrap=True), "wrap"),
        (lambda x: np.polyfit(x[0], x[1], 1, cov=True), "cov"),
        (lambda x: x.view(np.int64), "dtype"),
        (lambda x: np.unique(x), "unique"),
        (lambda x: x.strides, "strides"),
        (lambda x: setattr(x, "shape", (12,)), "shape"),
        (lambda x: x.flat, "flat"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(f, named):
    with pytest.raises(gf.TransformError) as raised:
        gf.Jit(f)(X.copy())
    assert raised.value.code == "UNSUPPORTED_OP" and named in raised.value.message
    assert raised.value.location == (__file__, f.__code__.co_firstlineno)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x[x > 0],
        lambda x: {"found": np.where(x > 0)},
        lambda x: len(x[x > 0]),
        lambda x: x[x > 0].size,
        lambda x: x[x > 0].shape,
        lambda x: sum(entry for entry in x[x > 0]),
        lambda x: x[x > 0][1:].sum(),
        lambda x: np.diff(x[x > 0]).sum(),
        lambda x: x[None][:, x[:, 0] > 0][0, :, [1, 2]].sum(),
        lambda x: x[x[:, 0] > 0][:, x[0] > 0].sum(),
        lambda x: np.sum(x[x > 0] * x[x < 0]),
        lambda x: np.sum(x[x > 0] * x.ravel()),
        lambda x: np.sum(x[x > 0][:, None] * x[x > 0]),
        lambda x: np.concatenate([x[x > 0], x[0]]).sum(),
        lambda x: np.polynomial.polynomial.polyval(x[0], x[0][x[0] > 0]).sum(),
        lambda x: np.polyval(x, x[0][x[0] > 0]).sum(),
        lambda x: np.ones_like(x[x > 0], None, "K", True, 12).sum(),
        lambda x: np.average(x[:, x[0] > 0], 0, x[0][x[0] > 0]).sum(),
        lambda x: np.quantile(x[x > 0], x[x > 0] / 9).sum(),
        lambda x: np.add.reduce(x[x > 0], 0, float),
        lambda x: np.repeat(x[0], x[1].astype(int)),
        lambda x: np.bincount(np.argsort(x[0])),
        lambda x: np.bincount(np.argsort(x[0]), minlength=3),
        lambda x: np.histogram(x, "auto"),
    ],
)
def test_a_length_that_depends_on_values_is_refused(f):
    with pytest.raises(gf.TransformError) as raised:
        gf.Jit(f)(X)
    assert raised.value.code == "DYNAMIC_SHAPE"
    assert raised.value.location == (__file__, f.__code__.co_firstlineno)


@both
@pytest.mark.parametrize(
    "f",
    [
        lambda x, i: x[:, i],
        lambda x, i: x[[0, 3]],
        lambda x, i: x[x[0] > 0],
        lambda x, i: x[x[0]],
        lambda x, i: x[:0][i - i],
        lambda x, i: x[:1][i],
        lambda x, i: np.take(x, i * 3),
        lambda x, i: np.put(x, -i * 4, 0),
        lambda x, i: np.delete(x, i[1], 1),
        lambda x, i: x[x > 9].max(),
        lambda x, i: x[x > 9][0],
        lambda x, i: x[x > 9].argmin(),
        lambda x, i: np.bincount(-i, minlength=9),
        lambda x, i: np.choose(i, [1.0, x[0, 0]]),
        lambda x, i: np.quantile(x, x[0, 2]),
        lambda x, i: np.average(x, weights=x * 0),
        lambda x, i: np.digitize(x, x[0]),
        lambda x, i: np.lexsort((x[0, :3], x[1])),
        lambda x, i: np.nanargmax(np.sqrt(-x * x)),
        lambda x, i: np.unravel_index(i, (2, 2)),
        lambda x, i: np.concatenate([x, x.T]),
        lambda x, i: np.dot(x, x),
        lambda x, i: np.einsum("ij,ij", x, x.T),
        lambda x, i: np.max(x, where=x > 0),
        lambda x, i: np.sum(x, axis=2),
        lambda x, i: np.diagonal(x).fill(0),
        lambda x, i: np.broadcast_to(x, (2, 3, 4)).fill(0),
    ],
)
def test_errors_are_numpys(run, f):
    with np.errstate(all="ignore"), pytest.raises((ValueError, IndexError, ZeroDivisionError)) as plain:
        f(X.copy(), np.array([0, 4]))
    with pytest.raises(type(plain.value)):
        run(f)(X.copy(), np.array([0, 4]))


SPECIAL = np.array([1.0, np.inf, -0.0, np.nan, -np.inf, 1.0, 0.0, -2.0])


@both
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "f",
    [
        lambda s: (np.argmax(s), np.argmin(s[4:]), np.argmax(s[4:5]), np.nanargmin(s), np.nanmax(s[3:4])),
        lambda s: (np.median(s), np.nanmedian(s), np.median(s[:2]), np.median(s[1:2]), np.nanmean(s[3:4])),
        lambda s: (
            np.searchsorted(np.sort(s), s),
            np.searchsorted(np.sort(s), s, "right"),
            np.isin(s, s[2:]),
        ),
        lambda s: [np.convolve(s[5:], s[:2], mode) for mode in ("full", "same")],
        lambda s: (
            np.interp(s, [-2, 0, 1, 3], s[:4]),
            np.interp(s, [0, 1], [np.inf] * 2),
            np.interp(s, [1], [2]),
        ),
        lambda s: [
            scipy.special.logsumexp(part) for part in (s, s[:2], s[4:5], s[4:], s[5:] + 2000, s[6:] * 20)
        ],
        lambda s: (scipy.special.logsumexp(s, b=np.isfinite(s)), scipy.special.softmax(s[4:] * 900)),
        lambda s: (np.histogram(s, 3, (-2, 1)), np.tril(s), np.outer(s, s), np.var(s[:1], ddof=1)),
        lambda s: (s[s > 9].mean(), s[s > 9].sum(), np.median(s[s > np.inf]), s[s < -5].argmax()),
    ],
)
def test_nans_and_infinities_give_what_they_do_in_numpy(run, f):
    for ours, theirs in zip(gf.tree.leaves(run(f)(SPECIAL)), gf.tree.leaves(f(SPECIAL)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-14, strict=True)


@pytest.mark.parametrize("method", ["lower", "higher", "nearest"])
def test_a_quantile_of_float32_picks_the_entry_that_numpy_does(method):
    def f(x, q):
        return np.quantile(x, q / 100, method=method), np.percentile(x, q, method=method)

    compiled, x = gf.Jit(f), np.arange(101, dtype=np.float32)
    assert [compiled(x, q) for q in range(101)] == [f(x, q) for q in range(101)]


def test_std_is_flat_at_zero_and_its_square_is_curved():
    flat, curvature = np.full(4, 2.0), (np.eye(4) - 1 / 4) / 2
    np.testing.assert_array_equal(gf.Jit(gf.Grad(np.std))(flat).grads, 0)
    for square in (lambda x: np.std(x) ** 2, lambda x: np.square(x.std(keepdims=True))[0], np.var):
        np.testing.assert_allclose(gf.Jit(gf.Hessian(square))(flat), curvature, atol=1e-15)


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: np.sqrt(x[x > 0]).sum(), [0.25, 0, 0, 0.5]),
        (lambda x: np.sum(np.sqrt(x), where=x > 0), [0.25, 0, 0, 0.5]),
        (lambda x: np.nansum(np.sqrt(x)), [0.25, 0, 0, 0.5]),
        (lambda x: np.nanmax(np.sqrt(x)), [0.25, 0, 0, 0]),
        (lambda x: np.nanvar(np.sqrt(x)), [0.125, 0, 0, -0.25]),
        (lambda x: np.nanmedian(np.sqrt(x)), [0.125, 0, 0, 0.25]),
        (lambda x: np.sqrt(x)[[0, 3, 0]].sum(), [0.5, 0, 0, 0.5]),
        (lambda x: np.sort(np.sqrt(x))[0], [0, 0, 0, 0.5]),
        (lambda x: np.sqrt(x)[x > 0] @ np.sqrt(x)[x > 0], [1, 0, 0, 1]),
        (lambda x: np.select([x > 0], [np.sqrt(x)]).sum(), [0.25, 0, 0, 0.5]),
        (lambda x: np.piecewise(x, [x > 0], [np.sqrt]).sum(), [0.25, 0, 0, 0.5]),
        (lambda x: np.concatenate([np.sqrt(x), x])[3], [0, 0, 0, 0.5]),
        (lambda x: np.tril(np.sqrt(x))[0].sum(), [0.25, 0, 0, 0]),
    ],
)
def test_discarded_entries_add_zero_to_the_gradient(f, expected):
    np.testing.assert_allclose(gf.Jit(gf.Grad(f))(np.array([4.0, -1.0, np.nan, 1.0])).grads, expected)


def test_the_last_of_repeated_writes_gets_the_gradient():
    def f(values, at):
        y = np.zeros(3)
        y[at] = values
        return y @ [1.0, 10.0, 100.0]

    result = gf.Jit(gf.Grad(f))(np.array([1.0, 2.0, 3.0, 4.0]), np.array([2, 0, -1, 0]))
    assert (result.value, result.grads.tolist()) == (304, [0, 0, 100, 1])


def test_a_running_product_has_its_slopes_at_zeros():
    grads = gf.Jit(gf.Grad(lambda x: np.cumprod(x).sum()))(np.array([2.0, 0.0, 3.0, 0.0])).grads
    assert grads.tolist() == [1, 8, 0, 0]


def test_long_float32_means_and_variances_are_accurate():
    x = np.random.default_rng(0).normal(100, 1, 2_000_000).astype(np.float32)
    f = lambda x: (x.mean(), x.var(), x[x > 0].mean(), np.average(x, weights=x))  # noqa: E731
    np.testing.assert_allclose(gf.Jit(f)(x), f(x.astype(float)), rtol=2e-6)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, n: (
            x.sum(n - 1),
            x.var(ddof=n),
            x.argmax(axis=n - 1),
            np.cumsum(x, n - 1),
            x.max(initial=n),
        ),
        lambda x, n: (x.reshape(n, -1), np.expand_dims(x, n), np.moveaxis(x, 0, n - 1), np.rot90(x, n)),
        lambda x, n: (np.pad(x, n), np.pad(x, (n, 0), "wrap"), np.tile(x, n), np.repeat(x, n), np.roll(x, n)),
        lambda x, n: (
            np.split(x, n, 1),
            np.split(x, [n]),
            np.insert(x, n, n),
            np.delete(x, [n]),
            np.diff(x, n),
        ),
        lambda x, n: (np.diag(x, n), np.tril(x, n), np.trace(x, n), np.vander(x[0], n), np.resize(x, (n, 5))),
        lambda x, n: (
            np.linspace(0, n, n),
            np.arange(n),
            np.full((n, 2), n),
            np.r_[x[0], n, :n],
            np.c_[n, n],
        ),
        lambda x, n: (
            np.percentile(x, n),
            np.partition(x, n)[:, n],
            np.histogram(x, n),
            np.take(x, n, n - 1),
        ),
        lambda x, n: (np.tensordot(x, x, n * 2 - 2), np.cov(x, ddof=n), x[:n], x[[n, 0]], x[::n], x.flat[n:]),
    ],
)
def test_python_int_arguments_serve_as_axes_and_sizes(f):
    compiled = gf.Jit(f)
    for n in (2, 1):
        for ours, theirs in zip(gf.tree.leaves(compiled(X, n)), gf.tree.leaves(f(X, n)), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-13, strict=True)


@pytest.mark.parametrize("number", [np.uint8(0), np.uint8(2), np.uint64(2), np.int8(2)], ids=repr)
def test_numpy_integers_as_offsets_and_counts_do_not_wrap(number):
    def f(x, k):
        triangles = np.diagonal(x, k), np.trace(x, k), np.diag(x[0], k), np.triu(x, k), np.tril(x, k)
        return triangles, np.array(x, ndmin=k), np.tile(x, 30).var(ddof=k), np.tensordot(x, x, k)

    found = gf.Jit(lambda x: f(x, number))(X)
    for ours, theirs in zip(gf.tree.leaves(found), gf.tree.leaves(f(X, int(number))), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-13, strict=True)


def random_key(rng, shape):
    """Index arrays have three entries along their last axis, so that they broadcast."""
    key, axis = [], 0
    while axis < len(shape) and rng.random() < 0.85:
        n = shape[axis]
        mask = np.zeros(n, bool)
        mask[rng.integers(n)] = True
        choices = [
            int(rng.integers(-n, n)),
            slice(*rng.choice([None, -2, 0, 1, 9], 2), rng.choice([None, -1, 2])),
            rng.integers(-n, n, 3),
            rng.integers(-n, n, (2, 1)),
            np.arange(3) % n,
            np.array(rng.integers(n)),
            mask,
            None,
            True,
        ]
        key.append(choices[rng.integers(len(choices))])
        axis += key[-1] is not None and key[-1] is not True
    key.insert(rng.integers(len(key) + 1), ...) if axis == len(shape) else None
    return key


@pytest.mark.parametrize("seed", range(8))
def test_random_keys_read_and_write_as_in_numpy(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3, 1, 4, 5))
    keys = [random_key(rng, x.shape) for _ in range(40)]

    def is_traced(part):
        return seed % 2 and isinstance(part, np.ndarray) and part.dtype != bool

    def f(x, traced):
        results, given = [], iter(traced)
        for key in keys:
            key, y = tuple([next(given) if is_traced(part) else part for part in key]), x.copy()
            read = y[key]
            y[key] = np.arange(read.size).reshape(read.shape)
            results += [read, y]
        return results

    traced = [part for key in keys for part in key if is_traced(part)]
    for ours, theirs in zip((gf.Jit if seed < 2 else gf.NoGrad)(f)(x, traced), f(x, traced), strict=True):
        assert type(ours) is type(theirs)
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_einsum_contracts_its_operands_as_they_lie():
    q = np.ones((2, 3, 5, 4))
    text = gf.Jit(lambda q, k: np.einsum("bhid,bhjd->bihj", q, k)).ir(q, q)
    assert text.count(" = ") == text.count("contract") == 1


def test_einsum_chooses_a_cheap_order():
    tall = np.ones((500, 2))
    text = gf.Jit(lambda a, v: np.einsum("ij,kj,k->i", a, a, v)).ir(tall, np.ones(500))
    assert "[500, 500]" not in text and "f64[2] = contract" in text


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.pad(x, 2, "reflect"),
        lambda x: np.concatenate(x),
        lambda x: np.vstack(x),
        lambda x: np.roll(x, 3, 0),
        lambda x: np.interp(x, x[0], x[1]),
        lambda x: np.convolve(x[0], x[1]),
        lambda x: np.polyval(x[0], x),
        lambda x: np.median(x, 0),
        lambda x: np.apply_along_axis(np.sum, 0, x),
        lambda x: np.delete(x, 5, 0),
        lambda x: x[x > 0].sum(),
    ],
)
def test_programs_do_not_grow_with_their_arrays(f):
    small, large = (gf.Jit(f).ir(np.ones((n, n))).count("\n") for n in (200, 1000))
    assert small == large


BYTES = (X * 30).astype(np.int64).astype(np.uint8)


@both
@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: np.einsum("ij,kj", x, x, out=np.zeros((3, 3))), BYTES),
        (lambda x: np.mean(x, 0, out=np.zeros(4)), np.float32(X * 1e3 + 1e-3)),
        (lambda x: np.var(x, 0, out=np.zeros(4)), np.float32(X / 7 + 1e3)),
        (lambda x: np.max(x, 0, out=np.zeros(4, int)), X),
        (lambda x: np.sum(x, 0, out=np.zeros(4, int)), X),
        (lambda x: np.mean(x, 0, out=np.zeros(4, int)), X),
        (lambda x: np.cumsum(x, 0, out=np.zeros((3, 4), int)), X),
        (lambda x: np.concatenate([x, x], out=np.zeros((6, 4), int), casting="unsafe"), X),
        (lambda x: np.clip(x, 0, 1, out=np.zeros((2, 3, 4))), X),
        (lambda x: np.matmul(x, x.T, out=np.zeros((2, 3, 3))), X),
    ],
)
def test_the_dtype_and_shape_of_out_count_as_in_numpy(run, f, x):
    np.testing.assert_allclose(run(f)(x), f(x), rtol=1e-13, strict=True)


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: np.sum(x, 0, out=np.zeros((2, 4))), ValueError),
        (lambda x: np.max(x, 0, out=np.zeros((3, 4)), keepdims=True), ValueError),
        (lambda x: np.matmul(x[:1], x.T, out=np.zeros((3, 3))), ValueError),
        (lambda x: np.dot(x, x.T, out=np.zeros((3, 3), np.float32)), ValueError),
        (lambda x: np.einsum("ij,kj", x, x, out=np.zeros((3, 3), np.float32)), TypeError),
        (lambda x: np.quantile(x > 0, 0.5), TypeError),
        (lambda x: np.putmask(x.astype(np.float32), x > 0, x), TypeError),
        (lambda x: np.place(x.astype(np.float32), x > 0, x), TypeError),
    ],
)
def test_what_numpy_will_not_store_or_cast_raises(f, error):
    for function in (f, gf.Jit(f)):
        with pytest.raises(error):
            function(X)


@both
def test_polymul_refuses_to_keep_a_leading_zero(run):
    with pytest.raises(gf.TransformError, match="DYNAMIC_SHAPE"):
        run(lambda p: np.polymul(p, p))(np.array([0.0, 1.0]))


@both
@pytest.mark.parametrize("f", [scipy.special.softmax, scipy.special.log_softmax])
@pytest.mark.parametrize("lead", [25.0, 36.0, 50.0])
def test_the_slope_of_a_certain_class_does_not_cancel(run, f, lead):
    grads = run(gf.Grad(lambda x: f(x)[0]))(np.array([lead, 0.0])).grads
    np.testing.assert_allclose(grads, np.exp(-lead) * np.array([1, -1]), rtol=1e-9)


@both
def test_infinities_take_the_gradient_of_logsumexp(run):
    slope = run(gf.Grad(lambda x: scipy.special.logsumexp(x)))
    assert slope(np.array([np.inf, 0.0])).grads.tolist() == [1, 0]
    assert slope(np.array([-np.inf, -np.inf])).grads.tolist() == [0.5, 0.5]


@both
@pytest.mark.parametrize("name", ["entr", "erfcinv", "rel_entr", "huber"])
def test_composed_special_functions_at_their_edges(run, name):
    f = getattr(scipy.special, name)
    points = np.array([-np.inf, -1, 0, 1e-300, 0.3, 0.3 + 1e-12, 1, 2, 1e300, np.inf, np.nan])
    args = np.meshgrid(*[points] * f.nin)
    np.testing.assert_allclose(run(lambda *xs: f(*xs))(*args), f(*args), rtol=1e-13)


def test_a_selection_cannot_fill_a_slice():
    def f(v):
        v[:3] = v[v > 0]

    with pytest.raises(gf.TransformError, match="DYNAMIC_SHAPE"):
        gf.Jit(f)(np.ones(3))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("dtype", ["i1", "u1", "i8"])
@pytest.mark.parametrize(
    "store",
    [
        lambda a, v: a.__setitem__(0, v),
        lambda a, v: a.__setitem__([0], v),
        lambda a, v: a.__setitem__(a == 0, v),
        lambda a, v: a.__setitem__(slice(None), [v, v]),
        lambda a, v: a.__setitem__(..., np.array(v, a.dtype)),
        lambda a, v: a.__setitem__(0, np.int64(300)),
        lambda a, v: a.fill(v),
    ],
)
def test_a_number_that_an_integer_entry_cannot_hold_raises_where_numpy_does(store, dtype):
    def outcome(f, number):
        try:
            f(a := np.zeros(2, dtype), number)
        except (OverflowError, ValueError) as error:
            return type(error)
        return a.tolist()

    floats = [127.9, 128.0, -128.9, -129.0, -0.9, 2.0**63, -(2.0**63), np.inf, np.nan]
    compiled = gf.Jit(store)
    for number in [*floats, np.float32(300), np.int64(300), np.uint64(2**63), np.array(300), np.int64(-3)]:
        assert outcome(compiled, number) == outcome(store, number), number

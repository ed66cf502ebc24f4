"""What cannot be traced is refused by name, and what NumPy rejects raises NumPy's error."""

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import assert_agrees, assert_same, refusal, tracing_engines
from tests.helpers.optional import scipy

X = np.array([[0.5, -1.0, 2.0, 3.5], [-2.5, 4.0, 1.5, -0.25], [6.0, -3.0, 0.75, 5.0]])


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
        (lambda x: x.strides, "strides"),
        (lambda x: setattr(x, "shape", (12,)), "shape"),
        (lambda x: x.flat, "flat"),
        (lambda x: np.i0(x), "i0"),
        (lambda x: x.sum(nonsense=1), "`nonsense`"),
        (lambda x: np.add.reduceat(x, [0, 1]), "reduceat"),
        (lambda x: np.exp(x, order="F"), "order"),
        (lambda x: scipy.special.stirling2(x, 2), "stirling2"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(f, named):
    error = refusal("UNSUPPORTED_OP", f, X.copy(), transform=gf.Jit)
    assert named in error.message
    assert error.location == (__file__, f.__code__.co_firstlineno)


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
    ],
)
@tracing_engines
def test_a_length_that_depends_on_values_gives_numpys_answer_or_error(f, run):
    try:
        expected = f(X)
    except (ValueError, IndexError) as error:
        with pytest.raises(type(error)):
            run(f)(X)
    else:
        assert_same(run(f)(X), expected)


def test_a_number_of_bins_that_depends_on_values_is_refused():
    refusal("DYNAMIC_SHAPE", lambda x: np.histogram(x, "auto"), X)


def test_polymul_drops_leading_zeros():
    calls = [(np.array(p),) for p in ([1.0, 0, 2], [0.0, 0, 1], [0.0, 1, 0], [0.0, 0, 0])]
    assert_agrees(lambda p: np.polymul(p, p), *calls, traces=2)


@tracing_engines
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
        lambda x, i: np.sum(x, 0, out=np.zeros((2, 4))),
        lambda x, i: np.max(x, 0, out=np.zeros((3, 4)), keepdims=True),
        lambda x, i: np.matmul(x[:1], x.T, out=np.zeros((3, 3))),
        lambda x, i: np.dot(x, x.T, out=np.zeros((3, 3), np.float32)),
        lambda x, i: np.einsum("ij,kj", x, x, out=np.zeros((3, 3), np.float32)),
        lambda x, i: np.quantile(x > 0, 0.5),
        lambda x, i: np.putmask(x.astype(np.float32), x > 0, x),
        lambda x, i: np.place(x.astype(np.float32), x > 0, x),
    ],
)
def test_errors_are_numpys(run, f):
    errors = (ValueError, IndexError, TypeError, ZeroDivisionError)
    with np.errstate(all="ignore"), pytest.raises(errors) as plain:
        f(X.copy(), np.array([0, 4]))
    with pytest.raises(type(plain.value)):
        run(f)(X.copy(), np.array([0, 4]))

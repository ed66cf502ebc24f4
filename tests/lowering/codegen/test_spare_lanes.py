"""Whatever is left over of a run-time count gives NumPy's answer. See Note [Spare lanes]."""

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.lowering.target import host
from tests.helpers.agreement import assert_same

X = np.random.default_rng(0).uniform(1, 2, (80, 3))
PLACES = np.random.default_rng(1).integers(1, 80, 80)


def backwards(x, places, n):
    x[:n, 0][::-1] = np.log(x[:n, 1])
    flat = x.ravel().copy()
    flat[:n][::-1] += x[:n, 2]
    return flat, np.sum(flat[:n][::-1] * x[:n, 1])


def reductions(x, places, n):
    part = x.ravel()[: n + 1]
    return (
        np.sum(part),
        np.prod(part),
        np.max(-part),
        np.min(part),
        np.all(part > 1),
        x[:n].T @ (x[:n] @ x[0]),
    )


def looked_up(x, places, n):
    out = np.zeros(80)
    np.add.at(out, places[:n], x[places[:n] - 1, 0])
    out[places[:n] // 2] = x[:n, 1]
    return out, np.sum(100 // places[:n])


def checked(x, places, n):
    return np.sum(x[np.arange(n) + (80 - n), 0])  # one entry more would be out of range


def indexed_temporary(x, places, n):
    row, out = x[:12, 0], np.zeros(12)
    for i in range(n % 13):
        e = row * row[i]
        e[11 - i] = 0.5
        out[i] = np.sum(np.sin(e) * row)
    return out


def long_body(x, places, n):
    y = x.ravel()[:n]
    for k in iter(range(180)):
        y = 0.5 * y + 0.01 * (y * y - k / 180) * (1 - y * 0.1) + 0.1
    return np.sum(y)


@pytest.mark.parametrize("f", [backwards, reductions, looked_up, checked, indexed_temporary, long_body])
def test_every_remainder(f):
    compiled = gf.Jit(f)
    for n in range(70):
        ours, theirs = X.copy(), X.copy()
        assert_same((compiled(ours, PLACES, np.int64(n)), ours), (f(theirs, PLACES, n), theirs))
    assert compiled.cache_info().misses == 1


def test_the_remainder_is_masked_where_the_cpu_can():
    text = gf.Jit(lambda x, n: np.sum(np.exp(x[:n]))).llvm(X.ravel(), np.int64(3))
    assert ("llvm.masked.load" in text) == (host().vector_bytes >= 32)


def test_rows_that_are_taken_one_by_one_stop_at_the_count():
    def slopes(x, w, n):
        return (x[:n] @ w - 1) @ x[:n]

    x, w, compiled = np.random.default_rng(2).uniform(1, 2, (400, 10)), np.linspace(1, 2, 10), gf.Jit(slopes)
    for n in range(20):
        assert_same(compiled(np.where(np.arange(400)[:, None] < n, x, np.nan), w, n), slopes(x, w, n))

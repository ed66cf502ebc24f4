"""Running counts, minima and maxima run as vectors however they are spelled, and keep every bit."""

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import assert_same
from tests.helpers.loop_counts import Loops

rng = np.random.default_rng(0)


def by_max(x, m):
    for v in x:
        m = max(m, v)
    return m


def by_if(x, m):
    for i in range(len(x)):
        if x[i] < m:
            m = x[i]
    return m


def keeping_the_last(x, m):
    for v in x:
        if v >= m:
            m = v
    return m


def under_a_branch(x, m):
    for i in range(len(x)):
        if i % 3:
            doubled = x[i] * 2
            if doubled <= m:
                m = doubled
    return m


def twice_a_trip(x, m):
    for i in range(len(x) - 1):
        m = max(m, x[i], -x[i + 1])
    return m


def of_distances(x, m):
    for v in x:
        m = min(m, abs(v))
    return m


def nested(x, m):
    for i in range(40):
        for j in range(len(x) // 40):
            m = max(m, x[i * (len(x) // 40) + j])
    return m


def counted(x, m):
    n = both = 0
    for v in x:
        if v > m:
            n += 1
            both += 2
        else:
            both += 1
    return n, both


def with_writes(x, m):
    smooth = np.zeros_like(x)
    for i in range(1, len(x) - 1):
        smooth[i] = x[i - 1] + x[i + 1]
        m = max(m, smooth[i] - x[i])
    return m, smooth[1]


def letting_nan_in(x, m):
    for v in x:
        m = max(v, m)
    return m


def mixed_ties(x, m):
    for v in x:
        m = max(m, v)
        if -v >= m:
            m = -v
    return m


def read_on_the_way(x, m):
    records = 0
    for v in x:
        if v > m:
            m = v
            records += 1
    return m, records


def reset(x, m):
    run = 0
    for v in x:
        run = run + 1 if v > m else 0
    return run


def crossed(x, m):
    other = m
    for v in x:
        m, other = max(other, v), m
    return m, other


FREE = [
    by_max,
    by_if,
    keeping_the_last,
    under_a_branch,
    twice_a_trip,
    of_distances,
    nested,
    counted,
    with_writes,
]
BOUND = [letting_nan_in, mixed_ties, read_on_the_way, reset, crossed]
POOLS = [[0.0, -0.0], [0.0, -0.0, -1, np.nan], [0.0, -0.0, 1, np.nan], [np.nan], [np.inf, -np.inf, 2, np.nan]]


def bits(result):
    return [np.where(np.isnan(x), np.nan, x).tobytes() for x in gf.tree.leaves(result)]


@pytest.mark.parametrize(("size", "dtype"), [(1643, np.float32), (40_003, np.float64)])
@pytest.mark.parametrize("f", FREE + BOUND)
def test_nans_and_the_signs_of_zeros_are_as_in_python(f, size, dtype):
    jitted = gf.Jit(f)
    for pool in [*POOLS, rng.normal(size=size)]:
        x = rng.choice(pool, size).astype(dtype)
        for start in map(dtype, (0.0, -0.0, np.inf, -np.inf, np.nan)):
            with np.errstate(invalid="ignore"):
                assert bits(jitted(x, start)) == bits(f(x, start)), (pool, start)


@pytest.mark.parametrize("f", FREE + BOUND)
def test_they_are_threaded_vectors_unless_a_trip_needs_the_last(f):
    loops = Loops(f, np.ones(400_000), np.float64(0))
    assert all(loop.independent for loop in loops.loops if loop.axis.extent > 1000) == (f in FREE)
    assert f in BOUND or (loops.threaded and any(loop.lane for loop in loops.loops))


def test_a_loop_is_left_alone_where_the_one_around_it_has_the_lanes():
    def by_column(a):
        return np.array([by_max(a[:, j], -np.inf) for j in range(200)])

    def by_row(a):
        return np.array([by_max(a[i], -np.inf) for i in range(300)])

    a = rng.normal(size=(300, 200))
    for f, is_respelled in (by_column, False), (by_row, True):
        assert_same(gf.Jit(f)(a), f(a))
        loops = Loops(f, a)
        assert all(loop.independent for loop in loops.loops) == is_respelled
        assert all(loop.lane for loop in loops.over(200) if loop.independent)


def debits(k, total):
    for v in k:
        if v > 3:
            total -= v
    return total


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64])
@pytest.mark.parametrize("f", [by_max, by_if, letting_nan_in, debits])
def test_integers_may_be_compared_either_way_round(f, dtype):
    args = rng.integers(1, 100, 5001).astype(dtype), dtype(50)
    with np.errstate(over="ignore"):
        assert_same(gf.Jit(f)(*args), f(*args))
    assert all(loop.independent for loop in Loops(f, *args).loops)


def test_lengths_may_be_found_at_run_time():
    jitted = gf.Jit(lambda x: (by_max(x[x < 1], x[0] - 9), counted(x[x < 1], 0.0)), dynamic=True)
    for x in (rng.normal(size=100), rng.normal(size=301), np.full(300, 2.0), -np.zeros(299)):
        assert bits(jitted(x)) == bits((by_max(x[x < 1], x[0] - 9), counted(x[x < 1], 0.0)))


def test_a_count_that_overflows_is_still_an_error():
    def count_on(x, n):
        for v in x:
            if v > 0:
                n += 1
        return n

    jitted, x = gf.Jit(count_on), np.ones(100)
    assert jitted(x, 2**63 - 101) == 2**63 - 1
    with pytest.raises(OverflowError):
        jitted(x, 2**63 - 100)


def test_the_gradient_goes_to_the_first_of_equal_maxima():
    x = np.tile([1.0, 3.0, 2.0], 50)
    assert_same(gf.Jit(gf.Grad(by_max))(x, 0.0).grads, np.eye(150)[1])

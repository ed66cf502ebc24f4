"""Reading and writing by index."""

import numpy as np
import pytest

import gradfuse as gf
from tests.generators.random_keys import random_key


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


def test_the_last_of_repeated_writes_gets_the_gradient():
    def f(values, at):
        y = np.zeros(3)
        y[at] = values
        return y @ [1.0, 10.0, 100.0]

    result = gf.Jit(gf.Grad(f))(np.array([1.0, 2.0, 3.0, 4.0]), np.array([2, 0, -1, 0]))
    assert (result.value, result.grads.tolist()) == (304, [0, 0, 100, 1])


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


def test_an_unsigned_index_is_not_taken_for_a_negative_one():
    f = gf.Jit(lambda x, i: x[i])
    assert f(np.arange(3), np.uint64(2)) == 2
    with pytest.raises(IndexError, match=str(2**64 - 1)):
        f(np.arange(3), np.uint64(2**64 - 1))


def test_an_overlapping_slice_of_another_step_is_read_first():
    def spread(x):
        x = x.copy()
        x[::2] = x[:5]
        return x

    assert gf.Jit(spread)(np.arange(10.0)).tolist() == [0, 1, 1, 3, 2, 5, 3, 7, 4, 9]

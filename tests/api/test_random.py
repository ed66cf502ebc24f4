"""gf.random: the published vectors, the same bits on every path, and the right distributions."""

import itertools
from collections import Counter

import numpy as np
import pytest

import gradfuse as gf
from gradfuse import random
from tests.helpers.optional import stats

KEY = random.key(2026)

# The "threefry2x32 20" lines of tests/kat_vectors in Random123, the library of the generator's authors,
# as copied in github.com/KaroshiBee/randii: the counter, the key and the output.
KNOWN_ANSWERS = [
    (0x00000000_00000000, 0x00000000_00000000, [0x6B200159, 0x99BA4EFE]),
    (0xFFFFFFFF_FFFFFFFF, 0xFFFFFFFF_FFFFFFFF, [0x1CB996FC, 0xBB002BE7]),
    (0x243F6A88_85A308D3, 0x13198A2E_03707344, [0xC4923A9C, 0x483DF7A0]),
]
DRAWS = {
    "split": lambda key: random.split(key, 5),
    "fold_in": lambda key: random.fold_in(key, 7),
    "uniform": lambda key: random.uniform(key, (7, 11), low=-2, high=3.5),
    "uniform32": lambda key: random.uniform(key, 77, np.float32),
    "normal": lambda key: random.normal(key, 20_001),
    "normal32": lambda key: random.normal(key, (3, 333), np.float32),
    "bernoulli": lambda key: random.bernoulli(key, np.linspace(0, 1, 9), (5, 9)),
    "integers": lambda key: random.integers(key, 77, -(2**63), 2**63 - 5),
    "permutation": lambda key: random.permutation(key, 50),
    "rows": lambda key: random.permutation(key, np.arange(12.0).reshape(6, 2)),
    "scalars": lambda key: (random.uniform(key), random.bernoulli(key), random.integers(key, (), 0, 9)),
    "empty": lambda key: (random.normal(key, (0, 3)), random.permutation(key, 0)),
}


def bits(tree):
    return [(type(x), x.dtype, x.shape, x.tobytes()) for x in gf.tree.leaves(tree)]


@pytest.mark.parametrize(
    "transform", [lambda f: f, gf.NoGrad, gf.Jit], ids=["plain", "interpreted", "native"]
)
def test_the_generator_gives_the_published_vectors(transform):
    block = transform(lambda counter, key: random.fold_in(random.key(key), counter))
    for counter, key, output in KNOWN_ANSWERS:
        assert block(np.uint64(counter), np.uint64(key)).tolist() == output


def test_draws_are_the_generators_output_for_successive_counters():
    blocks = [random.fold_in(KEY, k).tolist() for k in range(8)]
    words = [high << 32 | low for high, low in blocks]
    assert random.split(KEY, 8).tolist() == blocks
    assert random.uniform(KEY, 8).tolist() == [(word >> 12) / 2**52 for word in words]
    for low, high in [(0, 10), (-7, 2**62 + 12345), (-(2**63), 2**63 - 1)]:
        exact = [low + ((high - low) * (words[k] << 64 | words[k + 4]) >> 128) for k in range(4)]
        assert random.integers(KEY, 4, low, high).tolist() == exact


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", DRAWS)
def test_every_path_gives_the_same_bits(name):
    draw, keys = DRAWS[name], random.split(KEY, 3)
    expected = [bits(draw(key)) for key in keys]
    assert bits(gf.NoGrad(draw)(keys[0])) == expected[0]
    assert bits(gf.Jit(draw)(keys[1])) == expected[1]
    assert list(map(bits, gf.unbatch(gf.Jit(gf.Vmap(draw))(keys)))) == expected


def test_a_constant_key_gives_the_same_bits_in_a_trace():
    for draw in DRAWS.values():
        assert bits(gf.NoGrad(lambda draw=draw: draw(KEY))()) == bits(draw(KEY))


def test_seeds_steps_and_bounds_do_not_recompile():
    def draw(seed, step, high):
        return random.integers(random.fold_in(random.key(seed), step), 5, 0, high)

    compiled = gf.Jit(draw)
    for arguments in [(0, 0, 3), (-1, 2**40, 100), (2**62, 5, 7)]:
        assert bits(compiled(*arguments)) == bits(draw(*arguments))
    assert compiled.cache_info().misses == 1
    with pytest.raises(ValueError, match="low < high"):
        compiled(0, 0, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_series_agree_with_numpy(dtype):
    x = np.concatenate([np.geomspace(2.0**-65, 1, 5000), np.linspace(0.5, 1, 5000)]).astype(dtype)
    angles = np.linspace(-np.pi / 2, np.pi / 2, 5000, dtype=dtype)
    np.testing.assert_array_max_ulp(random._log(x), np.log(x), 4)
    np.testing.assert_array_max_ulp(random._sin(angles), np.sin(angles), 4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_follow_their_distributions(dtype):
    uniform, normal = random.uniform(KEY, 200_000, dtype, 2, 5), random.normal(KEY, 200_000, dtype)
    assert uniform.dtype == normal.dtype == dtype
    assert stats.kstest(uniform, stats.uniform(2, 3).cdf).pvalue > 1e-3
    assert stats.kstest(normal, stats.norm.cdf).pvalue > 1e-3
    assert abs(stats.kurtosis(normal)) < 0.05
    assert stats.pearsonr(normal[1:], normal[:-1]).pvalue > 1e-3


def test_discrete_draws_follow_their_distributions():
    assert stats.chisquare(np.bincount(random.integers(KEY, 70_000, -3, 4) + 3, minlength=7)).pvalue > 1e-3
    assert stats.binomtest(int(random.bernoulli(KEY, 0.3, 50_000).sum()), 50_000, 0.3).pvalue > 1e-3
    orders = Counter(map(tuple, gf.Vmap(lambda key: random.permutation(key, 4))(random.split(KEY, 12_000))))
    assert set(orders) == set(itertools.permutations(range(4)))
    assert stats.chisquare(list(orders.values())).pvalue > 1e-3


def test_gradients_flow_through_bounds_and_shuffled_rows():
    slope = gf.Grad(lambda high, key: random.uniform(key, 5, high=high).sum())(2.0, KEY).grads
    assert slope == pytest.approx(random.uniform(KEY, 5).sum())
    first = gf.Grad(lambda x, key: random.permutation(key, x)[0])(np.zeros(6), KEY).grads
    assert first.tolist() == np.eye(6)[random.permutation(KEY, 6)[0]].tolist()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: random.normal(0, 3), TypeError, r"gf.random.key\(seed\)"),
        (lambda: random.normal(random.split(KEY), 3), TypeError, r"not u32\[2, 2\].*Vmap"),
        (lambda: random.key(1.5), TypeError, "one integer"),
        (lambda: random.key(2**64), OverflowError, "64 bits"),
        (lambda: random.uniform(KEY, -1), ValueError, "negative"),
        (lambda: random.uniform(KEY, 2**33), ValueError, "split it"),
        (lambda: random.uniform(KEY, 3, int), TypeError, "float32 or float64"),
        (lambda: random.uniform(KEY, high=np.ones(3)), ValueError, "does not broadcast"),
        (lambda: random.uniform(KEY, low=2), ValueError, "low <= high"),
        (lambda: random.bernoulli(KEY, np.nan), ValueError, "probability"),
        (lambda: random.integers(KEY, 3, 0, 2.5), TypeError, "integers"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_span_of_integer_bounds_does_not_wrap():
    narrow = random.uniform(KEY, 9, low=np.int8(-100), high=np.int8(100))
    np.testing.assert_array_equal(narrow, random.uniform(KEY, 9, low=-100, high=100))


def test_categorical_draws_classes_in_proportion_and_alike_however_it_is_run():
    key, shares = gf.random.key(3), np.array([[0.2, 0.0, 0.8], [0.5, 0.49, 0.01]])
    with np.errstate(divide="ignore"):
        logits = (np.log(shares) + 1000).astype("f4")
    drawn = gf.random.categorical(key, logits, (40_000, 2))
    np.testing.assert_array_equal(gf.Jit(gf.random.categorical)(key, logits, (40_000, 2)), drawn)
    np.testing.assert_allclose((drawn[..., None] == np.arange(3)).mean(axis=0), shares, atol=0.008)
    assert not np.any(drawn[:, 0] == 1) and gf.random.categorical(key, logits[0]).shape == ()
    for bad in ([np.nan, 0], [-np.inf, -np.inf]):
        with pytest.raises(ValueError, match="finite maximum"):
            gf.Jit(gf.random.categorical)(key, np.array(bad))

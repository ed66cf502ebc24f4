"""Every method of NumPy's generators gives NumPy's bits, and leaves the generator where NumPy would."""

import pickle

import numpy as np
import pytest

import gradfuse as gf

pytestmark = pytest.mark.filterwarnings("ignore:This function is deprecated")
Generator, RandomState = np.random.Generator, np.random.RandomState
COV = np.array([[2.0, 0.3], [0.3, 1.0]])
P = np.array([0.1, 0.0, 0.5, 0.4])
TABLE = np.arange(12.0).reshape(3, 4)
ONE_NUMBER = {
    **dict.fromkeys(["random", "random_sample", "tomaxint"], ()),
    **dict.fromkeys(["standard_normal", "standard_exponential", "standard_cauchy"], ()),
    **dict.fromkeys(["chisquare", "exponential", "pareto", "power", "rayleigh", "weibull"], (1.7,)),
    **dict.fromkeys(["standard_gamma", "standard_t", "poisson", "zipf"], (2.6,)),
    **dict.fromkeys(["geometric", "logseries"], (0.3,)),
    **dict.fromkeys(["beta", "f", "gamma", "noncentral_chisquare", "vonmises", "wald"], (0.7, 2.3)),
    **dict.fromkeys(["normal", "lognormal", "uniform", "laplace", "logistic", "gumbel"], (-0.7, 2.3)),
    **dict.fromkeys(["integers", "randint", "random_integers"], (-3, 40)),
    "binomial": (90, 0.4),
    "negative_binomial": (3.5, 0.4),
    "hypergeometric": (20, 30, 12),
    "noncentral_f": (3.0, 4.0, 1.5),
    "triangular": (0.1, 0.7, 2.0),
}


def shuffled(g, x, *axis):
    y, items = x * 1, list(x[0])
    g.shuffle(y, *axis)
    g.shuffle(items)
    g.shuffle(np.zeros((3, 0)))
    return y, items


def restored(g):
    state = g.get_state()
    first = g.randn(3)
    g.set_state(state)
    return first, g.randn()


OTHERS = {
    "bit_generator": (lambda g: Generator(g.bit_generator).random(2),),
    "choice": (
        lambda g, n, p, t: (
            [g.choice(n), g.choice(n, 3), g.choice(n, (2, 2), False), g.choice(n, p=p), g.choice(n, 9, p=p)],
            [g.choice(t[0]), g.choice(t[1], 2, False, p), g.choice([1.5, 2.5], ()), g.choice(4, 0)],
            g.choice(t, 2, axis=1) if isinstance(g, Generator) else None,
        ),
        *(np.int64(4), P, TABLE),
    ),
    "dirichlet": (lambda g, a: (g.dirichlet(a), g.dirichlet([1, 2], (2, 3))), P + 1),
    "multinomial": (lambda g, n, p: (g.multinomial(n, p), g.multinomial(5, p, 2)), 20, P),
    "multivariate_hypergeometric": (lambda g, c: g.multivariate_hypergeometric(c, 4, 2), np.array([3, 4, 5])),
    "multivariate_normal": (
        lambda g, m, c: [g.multivariate_normal(*x) for x in [(m, c), (m, COV, (3, 2)), ([0, 1], COV, 2)]],
        *(P[:2], COV),
    ),
    "permutation": (
        lambda g, n, t: [g.permutation(x) for x in (n, 7, 0, t, t[0], [1, 2])],
        np.int64(9),
        TABLE,
    ),
    "permuted": (lambda g, t: [g.permuted(t), g.permuted(t, axis=0), g.permuted(t, axis=-1)], TABLE),
    "shuffle": (lambda g, t: shuffled(g, t, *[1] * isinstance(g, Generator)), TABLE),
    "rand": (lambda g: (g.rand(), g.rand(2, 3)),),
    "randn": (lambda g: (g.randn(), g.randn(2, 3), g.randn(), g.randn()),),
    "seed": (lambda g, k: (g.randn(), g.seed(k), g.randn(), g.seed([k, 2]), g.rand()), 5),
    "spawn": (lambda g: [child.random() for child in g.spawn(2)],),
    "get_state": (restored,),
    "set_state": (restored,),
}
METHODS = [(cls, name) for cls in (Generator, RandomState) for name in dir(cls) if name[0] != "_"]


def made(cls, seed=0):
    return np.random.default_rng(seed) if cls is Generator else RandomState(seed)


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, tuple | list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif expected is not None:
        np.testing.assert_array_equal(found, expected, strict=True)


def assert_agree(f, cls, *args, seeds=(0, 1)):
    for run in gf.Checkpoint(f), gf.Jit(f):  # the first is interpreted
        for seed in seeds:
            ours, theirs = made(cls, seed), made(cls, seed)
            assert_same(run(ours, *args), f(theirs, *args))
            assert pickle.dumps(ours) == pickle.dumps(theirs)
        assert run.cache_info().misses == 1


@pytest.mark.parametrize(("cls", "name"), [pair for pair in METHODS if pair[1] != "bytes"])
def test_each_method(cls, name):
    if name in OTHERS:
        f, *args = OTHERS[name]
        return assert_agree(f, cls, *args)
    constants = ONE_NUMBER[name]

    def f(g, numbers, rows, n):
        draw = getattr(g, name)
        return [
            *(draw(*constants), draw(*constants, size=25), draw(*numbers), draw(*numbers, size=())),
            *(draw(*rows), draw(*rows[:1], *numbers[1:], size=(n[0], 3))),
        ]

    shape = () if name == "random_integers" else 3  # it takes no vectors
    assert_agree(f, cls, constants, [np.full(shape, x) for x in constants], np.array([2]))


@pytest.mark.parametrize("cls", [Generator, RandomState])
def test_the_common_draws_need_no_python(cls):
    if cls is RandomState and np.dtype("l").itemsize == 4:
        pytest.skip("RandomState's 32-bit integers are drawn by a call of Python")

    def f(g, x):
        integers = g.integers if cls is Generator else g.randint
        draws = g.random(), g.normal(x, 2), g.lognormal(x), g.exponential(2), g.poisson(x), g.uniform(0, x)
        return draws, integers(5), g.choice(4, p=P), g.choice(P), g.permutation(4), g.laplace(1, 2)

    text = gf.Jit(f).explain(made(cls), 1.0)
    assert "library routine drawing with `poisson`" in text
    assert "Python callback" not in text


@pytest.mark.parametrize("cls", [Generator, RandomState])
def test_integers_of_each_dtype(cls):
    def f(g, two):
        draw = g.integers if cls is Generator else g.randint
        ranges = [(np.iinfo(x).min, np.iinfo(x).max + 1, x) for x in "bBhHiIlL"]
        ranges += [(0, two, bool), (-two, 100, np.int8), (-two, 9, np.int32), (two, 9, int)]
        return [draw(low, high, size, dtype) for low, high, dtype in ranges for size in (None, 7)]

    assert_agree(f, cls, 2, seeds=[0])


def test_each_path_of_the_legacy_samplers():
    def f(g, shapes, chances):
        draws = [g.standard_gamma(shapes, (3000, 6)), g.standard_t(shapes + 1, (99, 6)), g.beta(shapes, 1.5)]
        counts = [g.binomial(n, chances, (999, 5)) for n in (0, 1, 7, 59, 500)]
        return draws, counts, g.beta(0.5, shapes), g.chisquare(shapes)

    shapes = np.array([5e-324, 0.3, 0.99, 1.0, 1.01, 40.0])
    assert_agree(f, RandomState, shapes, np.array([0.0, 0.02, 0.5, 0.7, 1.0]), seeds=[0])


def test_the_options_of_generator():
    def f(g, a):
        out = np.zeros((2, 3))
        g.standard_normal(out=out)
        return [
            *(
                out,
                g.random(dtype=np.float32),
                g.standard_normal(3, np.float32),
                g.integers(3, endpoint=True),
            ),
            *(g.standard_exponential(3, method="inv"), g.standard_gamma(a, 2, np.float32)),
            *(g.multivariate_normal([a, 0], a * COV, method=how) for how in ("eigh", "cholesky")),
            g.normal(np.float32(a), np.arange(3)),
        ]

    assert_agree(f, Generator, 1.5)


@pytest.mark.parametrize("bits", ["MT19937", "PCG64DXSM", "Philox", "SFC64"])
@pytest.mark.parametrize("cls", [Generator, RandomState])
def test_each_bit_generator(cls, bits):
    def f(g, seed):
        own = cls(getattr(np.random, bits)(seed))
        return g.standard_normal(5), g.choice(9, 3), own.standard_normal(3)

    ours, theirs = (cls(getattr(np.random, bits)(3)) for _ in range(2))
    assert_same(gf.Jit(f)(ours, 4), f(theirs, 4))
    assert pickle.dumps(ours) == pickle.dumps(theirs)


BAD = {
    "normal": (lambda g, x: g.normal(0, x), 1.0, -1.0, -0.0),
    "uniform": (lambda g, x: g.uniform(1, x, 2), 2.0, 0.0, np.inf, np.nan, 1.0),
    "gamma": (lambda g, x: g.gamma(x, 3 - x), 1.0, -1.0, 4.0, 0.0, np.nan),
    "poisson": (lambda g, x: g.poisson(x * np.ones(2)), 0.0, -1.0, 1e19, np.nan),
    "binomial": (lambda g, x: g.binomial(5, x), 0.0, 1.0, 1.5, np.nan),
    "choice": (lambda g, x: g.choice(2, p=[x, 0.5]), 0.5, 0.5 + 1e-8, 0.6, np.nan),
    "empty": (lambda g, x: g.choice(int(x)), 1.0, 0.0),
    "size": (lambda g, x: g.beta(x, 1, size=int(x * 0)), 1.0, -1.0),
    "negative size": (lambda g, x: g.random(int(x)), 2.0, -1.0),
    "covariance": (lambda g, x: g.multivariate_normal([0, 0], x * COV, check_valid="raise"), 1.0, -1.0),
}


@pytest.mark.parametrize("cls", [Generator, RandomState])
@pytest.mark.parametrize("name", BAD)
def test_bad_parameters_raise_numpys_error_after_the_earlier_draws(cls, name):
    draw, *values = BAD[name]

    def f(g, x):
        return g.random(), draw(g, x[0]), g.random()

    def outcome(run, x):
        try:
            found = run(g := made(cls), np.array([x]))
        except (ValueError, OverflowError) as error:
            found = type(error), str(error)
        return repr(found), pickle.dumps(g)

    compiled = gf.Jit(f)
    for x in values:
        assert outcome(compiled, x) == outcome(f, x)


def test_bytes_are_constants_or_refused():
    assert gf.Jit(lambda x: x * np.random.default_rng(0).bytes(2)[0])(1) == made(Generator).bytes(2)[0]
    with pytest.raises(gf.TransformError, match="draw integers"):
        gf.Jit(lambda g: g.bytes(2))(made(Generator))

"""`rvs` gives SciPy's own numbers, and leaves the generator where SciPy would."""

import pickle

import numpy as np
import pytest

import gradfuse as gf
from tests.api.libraries.numpy.test_random_methods import COV, assert_agree, assert_same

stats = pytest.importorskip("scipy.stats")
Generator, RandomState = np.random.Generator, np.random.RandomState
SHAPES = {
    **dict.fromkeys(["norm", "uniform", "expon", "laplace", "logistic", "cauchy"], ()),
    **dict.fromkeys(["gamma", "t", "chi2", "lognorm", "vonmises", "poisson", "bernoulli", "geom"], (0.6,)),
    **dict.fromkeys(["beta", "truncnorm"], (0.5, 2.0)),
    **dict.fromkeys(["binom", "nbinom"], (9, 0.4)),
    "randint": (2, 9),
}


@pytest.mark.parametrize(("k", "name"), list(enumerate(SHAPES)))
def test_one_variable(k, name):
    dist, constants = getattr(stats, name), SHAPES[name]
    placing = {"loc": 3} if isinstance(dist, stats.rv_discrete) else {"loc": 0.3, "scale": 1.7}
    frozen = dist(*constants, **placing)

    def f(g, shapes, placing):
        return [
            dist.rvs(*constants, random_state=g),
            dist.rvs(*shapes, **placing, size=(2, 3), random_state=g),
            dist(*shapes, loc=np.array([[1, 2]]) * placing["loc"]).rvs(random_state=g),
            frozen.rvs(3, g),
        ]

    assert_agree(f, [Generator, RandomState][k % 2], constants, placing, seeds=[0])


def test_vectors_and_matrices():
    frozen, table = stats.multivariate_normal([1, 2], COV), stats.rv_discrete(values=([1, 5], [0.3, 0.7]))

    def f(g, mean, cov):
        return [
            stats.multivariate_normal.rvs(mean, cov, random_state=g),
            stats.multivariate_normal(mean, COV).rvs(3, g),
            stats.multivariate_normal(mean, stats.Covariance.from_diagonal([1.0, 2.0])).rvs(3, g),
            stats.multivariate_t(mean, cov, 4).rvs(2, random_state=g),
            stats.dirichlet.rvs(mean, 2, g),
            stats.wishart(4, cov).rvs(random_state=g),
            stats.invwishart.rvs(4, cov, 2, g),
            stats.matrix_normal(cov).rvs(random_state=g),
            stats.multinomial.rvs(7, mean / mean.sum(), random_state=g),
            stats.ortho_group.rvs(3, random_state=g),
            *(frozen.rvs(random_state=g), table.rvs(size=4, random_state=g), table.rvs(random_state=g)),
        ]

    assert_agree(f, Generator, np.array([1.0, 3.0]), COV, seeds=[0])


def test_the_default_generator_and_seeds():
    own = stats.norm(1, 2)

    def f(x, seed):
        draws = stats.norm.rvs(x), stats.gamma(2, scale=x).rvs(2), own.rvs(), stats.expon.rvs(0, x - 1, 2)
        return draws, stats.norm.rvs(x, random_state=seed), stats.t.rvs(3, random_state=0)

    def history(run):
        np.random.seed(0)
        own.random_state = None
        log = [run(1.0, 1), run(2.0, 2)]
        own.random_state = 5
        return [*log, run(2.0, 3), run(1.0, 3), pickle.dumps(np.random.get_state())]

    assert_same(history(gf.Jit(f)), history(f))
    with pytest.raises(ValueError, match="Domain error"):
        gf.Jit(f)(0.5, 1)


def test_gradients():
    def f(x):
        return np.sum(stats.skewnorm.rvs(2, x[0], x[1], size=3, random_state=0))

    z = stats.skewnorm.rvs(2, size=3, random_state=0)
    assert gf.Vmap(gf.Grad(f))(np.ones((1, 2))).grads[0] == pytest.approx([3, z.sum()])
    assert np.isnan(gf.Grad(lambda x: stats.norm.rvs(1, x))(0.0).grads)
    for draw in (stats.gamma.rvs, stats.poisson.rvs, stats.skewnorm.rvs):
        with pytest.raises(gf.TransformError) as caught:
            gf.Grad(lambda x, draw=draw: x * draw(x))(1.0)
        assert caught.value.code is gf.ErrorCode.NOT_DIFFERENTIABLE

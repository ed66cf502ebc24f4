"""The distributions of one variable, against SciPy's values and differences of them."""

from pathlib import Path

import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose
from scipy import stats

import gradfuse as gf
from gradfuse.libraries.scipy.stats.families import FAMILIES
from gradfuse.libraries.scipy.stats.univariate import Frozen  # noqa: F401 (it has the families stated)
from tests.helpers.calculus import check, check_values

# The first shapes are ordinary. The others have heavy tails, a pole, or a limit at which formulas change.
SHAPES = {
    **dict.fromkeys(
        ["norm", "logistic", "cauchy", "hypsecant", "laplace", "gumbel_r", "gumbel_l", "moyal", "expon"],
        ((),),
    ),
    **dict.fromkeys(
        ["maxwell", "rayleigh", "halfnorm", "halfcauchy", "halflogistic", "levy", "wald", "uniform"], ((),)
    ),
    "arcsine": [()],
    "t": [(6.5,), (0.7,), (1.5,), (3.5,), (1e7,), (np.inf,)],
    "johnsonsu": [(0.6, 2.2), (-1.0, 0.9)],
    "laplace_asymmetric": [(1.7,), (0.3,)],
    "gennorm": [(1.6,), (0.6,), (2.0,)],
    "genextreme": [(-0.15,), (0.0,), (0.3,), (1.0,), (-0.6,)],
    "genlogistic": [(1.8,), (0.4,)],
    "loggamma": [(1.8,), (0.4,)],
    "skewnorm": [(1.4,), (0.0,), (-20.0,)],
    "exponnorm": [(1.4,), (0.2,), (30.0,)],
    "norminvgauss": [(1.4, 0.5)],
    "vonmises": [(1.6,), (80.0,)],
    "vonmises_line": [(1.6,)],
    "gamma": [(2.6,), (0.5,), (1.0,), (900.0,)],
    "erlang": [(3.0,)],
    "chi2": [(4.6,), (1.0,), (2.0,)],
    "chi": [(2.6,), (0.5,), (1.0,)],
    "nakagami": [(1.6,), (0.3,), (0.5,)],
    "invgamma": [(6.5,), (0.6,), (2.5,)],
    "gengamma": [(2.2, 1.4), (9.0, -1.5), (0.5, 2.0)],
    "weibull_min": [(1.8,), (0.6,), (1.0,)],
    "weibull_max": [(1.8,), (0.6,), (1.0,)],
    "invweibull": [(6.5,), (1.3,)],
    "exponweib": [(1.7, 1.4), (0.6, 2.5)],
    "gompertz": [(0.7,), (4.0,)],
    "pareto": [(6.5,), (0.7,), (2.5,)],
    "lomax": [(6.5,), (0.7,), (2.5,)],
    "genpareto": [(0.12,), (0.0,), (-0.5,), (-1.0,), (0.7,)],
    "burr12": [(3.2, 2.4), (1.0, 1.5)],
    "fisk": [(6.5,), (1.0,), (2.5,)],
    "betaprime": [(2.4, 6.5), (0.6, 1.5)],
    "f": [(5.5, 13.0), (2.0, 3.0), (1.0, 7.0)],
    "foldnorm": [(1.3,), (0.0,)],
    "lognorm": [(0.6,), (1.5,)],
    "fatiguelife": [(0.6,), (2.0,)],
    "invgauss": [(0.7,), (0.02,)],
    "rice": [(1.3,), (0.0,)],
    "ncx2": [(3.5, 1.6), (3.0, 0.0), (30.0, 1e-5)],
    "nct": [(6.5, 1.2), (0.8, -2.0), (200.0, 6.0)],
    "beta": [(2.3, 3.4), (0.5, 0.7), (1.0, 1.0)],
    "powerlaw": [(1.7,), (0.5,), (1.0,)],
    "triang": [(0.35,), (0.0,), (1.0,)],
    "loguniform": [(0.5, 6.0)],
    "reciprocal": [(0.5, 6.0)],
    "johnsonsb": [(0.6, 1.3)],
    "truncexpon": [(2.5,), (0.2,)],
    "truncnorm": [(-0.8, 1.9), (0.0, np.inf), (-np.inf, np.inf), (5.0, 7.0), (-np.inf, -3.0)],
    "binom": [(9, 0.35), (4, 0.0), (4, 1.0), (2000, 0.3)],
    "bernoulli": [(0.35,), (0.0,), (1.0,)],
    "nbinom": [(3.4, 0.45), (0.4, 0.2)],
    "geom": [(0.35,), (0.9,)],
    "betabinom": [(9, 2.3, 1.4), (30, 0.4, 0.6)],
    "hypergeom": [(20, 7, 12), (12, 9, 8)],
    "poisson": [(3.4,), (0.0,), (250.0,)],
    "skellam": [(3.4, 1.6), (400.0, 0.5)],
    "randint": [(-2, 7)],
    "planck": [(0.6,)],
    "boltzmann": [(0.4, 9)],
    "dlaplace": [(0.7,)],
    "logser": [(0.6,)],
    "zipf": [(7.5,), (2.5,)],
}
IS_RECENT = np.lib.NumpyVersion(scipy.__version__) >= "1.17.0"
Q = np.array([0.07, 0.41, 0.88])


def is_discrete(dist):
    return isinstance(dist, stats.rv_discrete)


def test_every_family_is_tested_and_listed():
    page = (Path(__file__).parents[4] / "docs/reference/scipy/stats.md").read_text()
    assert set(SHAPES) == set(FAMILIES)
    assert [name for name in FAMILIES if f"`{name}`" not in page] == []


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.filterwarnings("ignore")
def test_values_inside_on_and_outside_the_support(name):
    dist = getattr(stats, name)
    rows = np.array([*SHAPES[name], [np.nan] * dist.numargs, [-1.5] * dist.numargs], float)
    shapes = [*rows.T[:, :, None]]
    place = {"loc": np.array(2.0)} if is_discrete(dist) else {"loc": np.array(0.0), "scale": np.array(2.0)}
    if name == "gengamma" and not IS_RECENT:
        pytest.skip("SciPy's own logpdf fails to broadcast")
    if name in ("genextreme", "genpareto", "skewnorm"):
        shapes[0][-1] = np.inf
    inner, q = np.atleast_2d(dist.ppf(Q, *shapes, **place)), np.array([-0.1, 0, *Q, 0.5, 1, 1.1, np.nan])
    q = q if IS_RECENT or not is_discrete(dist) else q[2:5]  # older releases overlook invalid shapes at 0
    low, high = (np.broadcast_to(end, inner[:, :1].shape) for end in dist.support(*shapes, **place))
    ends = np.hstack([low - 1, low, high, high + 1])
    x = np.hstack([inner, np.where(np.isinf(ends), inner[:, :1], ends), np.nan * low])
    wide = np.hstack([x, np.full((len(x), 2), [-np.inf, np.inf])])

    def everything(x, wide, q, shapes, place):
        frozen = dist(*shapes, **place)
        if is_discrete(dist):
            found = {"pmf": frozen.pmf(x), "logpmf": frozen.logpmf(x), "between": frozen.pmf(x + 0.5)}
            found["cdf between"] = frozen.cdf(x + 0.5)
        else:
            found = {"pdf": frozen.pdf(x), "logpdf": frozen.logpdf(x)}
        found |= {"cdf": frozen.cdf(wide), "sf": frozen.sf(wide), "ppf": frozen.ppf(q), "isf": frozen.isf(q)}
        return found | {"logcdf": frozen.logcdf(x), "logsf": frozen.logsf(x)}

    expected = everything(x, wide, q, shapes, place)
    for method, actual in gf.NoGrad(everything)(x, wide, q, shapes, place).items():
        assert_allclose(actual, expected[method], 1e-8, 1e-11, err_msg=method, strict=True)


@pytest.mark.parametrize(
    "name", [name for name in SHAPES if "vonmises" not in name]
)  # it takes SciPy a minute
@pytest.mark.filterwarnings("ignore")
def test_moments_and_entropy(name):
    dist = getattr(stats, name)

    def summary(shapes, loc):
        frozen = dist(*shapes, loc) if is_discrete(dist) else dist(*shapes, loc, loc / 2)
        return *frozen.stats("mvsk"), frozen.moment(3), frozen.entropy()

    traced = gf.NoGrad(summary)
    for shapes in SHAPES[name]:
        args = [np.array(x, float) for x in shapes], 3.0
        actual, expected = np.array(traced(*args)), np.array(summary(*args))
        # SciPy integrates a moment that diverges, and has no entropy for a normal cut at infinity.
        counts = [True] * 3 + [expected[1] != 0, np.isfinite(expected[2]), not np.isnan(expected[5])]
        assert_allclose(actual[counts], expected[counts], 2e-6, 1e-7, err_msg=str(shapes))


def slopes_agree(f, args, differenced=None):
    """Every partial derivative of every result, on the interpreter, which has no compile time."""
    jacobian, f = gf.Jacobian(f)(args), differenced or f
    for k, step in enumerate(1e-4 * np.eye(len(args))):
        near, far = f(args + step) - f(args - step), f(args + 2 * step) - f(args - 2 * step)
        assert_allclose(jacobian[:, k], (8 * near - far) / 12e-4, 1e-6, 1e-6, err_msg=f"argument {k}")


# The methods that have no derivative in the shapes, as SciPy computes them.
TAILS = "cdf sf logcdf logsf ppf isf"
FIXED = dict.fromkeys(["vonmises", "vonmises_line", "logser"], TAILS)
FIXED |= dict.fromkeys(["norminvgauss", "ncx2"], f"{TAILS} entropy")
FIXED |= dict.fromkeys(["foldnorm", "nct", "rice", "zipf"], "entropy")
ALIASES = ("erlang", "reciprocal", "vonmises_line")
WITH_SLOPES = [name for name in SHAPES if float in map(type, SHAPES[name][0]) and name not in ALIASES]
WITH_SLOPES += ["norm", "cauchy", "laplace", "logistic", "expon", "uniform", "wald"]


@pytest.mark.parametrize("name", WITH_SLOPES)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.sweep
def test_slopes_in_every_parameter(name):
    dist, shapes = getattr(stats, name), SHAPES[name][0]
    free = [k for k, x in enumerate(shapes) if isinstance(x, float) and (name, k) != ("ncx2", 0)]
    place = [] if is_discrete(dist) else [0.3, 1.2]
    q = Q[:2] if name == "bernoulli" else Q[::2]  # its last point has no upper tail
    x = dist.ppf(q, *shapes, *place)

    def results(args):
        given = [args[free.index(k)] if k in free else x for k, x in enumerate(shapes)]
        frozen, held = dist(*given, *args[len(free) :]), dist(*shapes, *args[len(free) :])
        operands = dict.fromkeys(["cdf", "sf", "logcdf", "logsf"], (x,)) | {"stats": ("mvsk",), "entropy": ()}
        if is_discrete(dist):
            operands |= {"pmf": (x,), "logpmf": (x,)}
        else:
            operands |= {"pdf": (x,), "logpdf": (x,), "ppf": (q,), "isf": (q,)}
        if "vonmises" in name or not np.isfinite(dist.stats(*shapes, moments="k")):
            del operands["stats"]
        fixed = FIXED.get(name, "").split()
        return np.hstack([getattr(held if m in fixed else frozen, m)(*xs) for m, xs in operands.items()])

    # SciPy's own quadrature is too rough for differences. Our values are held to it above.
    is_integrated = name in ("exponweib", "johnsonsb", "gompertz", "truncexpon", "johnsonsu")
    slopes_agree(
        results, np.array([*(shapes[k] for k in free), *place]), is_integrated and gf.NoGrad(results)
    )


X, COUNTS = np.array([0.4, 1.3, 2.9]), np.array([0, 2, 5])
PRIORS = stats.norm(0, 2.5), stats.gamma(2, scale=10), stats.halfcauchy(scale=2.0), stats.beta(2, 3, 0, 4)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, a, s: (
            stats.t.logpdf(x, a, 0.3, s),
            stats.gamma(a=a, scale=s).pdf(x=x),
            stats.norm.cdf(x, a),
        ),
        lambda x, a, s: (*[prior.logpdf(x) for prior in PRIORS], stats.weibull_min.logsf(x, a, scale=s)),
        lambda x, a, s: (stats.nbinom.logpmf(COUNTS, a, x / 4), stats.poisson(s * x).pmf(COUNTS)),
        lambda x, a, s: (stats.gamma.cdf(x, a), *stats.lognorm(s, scale=a).interval(x / 3)),
        lambda x, a, s: (
            stats.skewnorm.ppf(x / 3, a),
            stats.exponnorm.median(s),
            stats.binom.entropy(7, s / 2),
        ),
        lambda x, a, s: (stats.gamma.nnlf((a, 0, s), x), stats.lognorm.moment(2, s / 2, x)),
        lambda x, a, s: stats.truncnorm.logpdf(x, -a / s, (np.inf - a) / s, a, s),
    ],
)
def test_native_code_second_derivatives_and_batches(f):
    check(f, X, 2.4, 1.3)


@pytest.mark.parametrize("dist", [stats.genextreme, stats.genpareto])
def test_the_slope_in_a_shape_of_zero(dist):
    slopes_agree(
        lambda c: np.hstack([dist.logpdf(X, c[0]), dist.sf(X, c[0]), dist.ppf(Q, c[0])]), np.zeros(1)
    )


def test_the_centre_is_smooth():
    assert gf.Hessian(stats.logistic.logpdf)(0.0) == pytest.approx(-0.5)
    assert gf.Grad(stats.gennorm.cdf)(0.0, 1.5).grads == pytest.approx(stats.gennorm.pdf(0, 1.5))
    assert gf.Grad(stats.gennorm.ppf)(0.5, 1.5).grads == pytest.approx(1 / stats.gennorm.pdf(0, 1.5))


def test_a_mass_of_zero_keeps_its_slope():
    assert gf.Jacobian(lambda p: stats.binom.pmf(np.arange(3), 4, p))(0.0).tolist() == pytest.approx(
        [-4, 4, 0]
    )
    assert gf.Jacobian(lambda mu: stats.poisson.pmf(np.arange(3), mu))(0.0).tolist() == [-1, 1, 0]


@pytest.mark.parametrize("method", ["pdf", "logpdf", "cdf", "logsf", "ppf"])
def test_discarded_entries_add_nothing(method):
    x, shift = np.array([0.6, -1.0, 0.0, np.nan, np.inf, 0.6]), np.array([0, 0, 0, 0, 0, -9.0])

    def loss(parameters, count):
        values = getattr(stats.gamma, method)(x[:count], parameters[0] + shift[:count], scale=parameters[1])
        return np.sum(np.where(np.isfinite(values) & (x[:count] < 1), values, 0))

    gradient, at = gf.Jit(gf.Grad(loss)), np.array([2.5, 1.5])
    assert_allclose(gradient(at, 6).grads, gf.Grad(loss)(at, 1).grads)


def test_an_invalid_parameter_does_not_look_like_an_optimum():
    assert np.isnan(gf.Grad(lambda s: stats.norm.logpdf(X, 0, s).sum())(-1.0)).all()


def test_dtypes_and_spellings():
    def f(x, p):
        frozen = stats.binom(10, p, loc=1)
        ends = *frozen.support(), *stats.poisson.support(p), *stats.uniform.support(p, 2)
        moments = *stats.gamma.stats(p, 0, 2, "sk"), stats.expon.stats(scale=p, moments="v")
        return stats.norm.pdf(x), stats.uniform.logpdf(x, 0, 2), frozen.median(), *ends, *moments

    check_values(f, X.astype(np.float32), 0.25)
    check_values(lambda x, s: (stats.expon.nnlf((1.0, s), x), stats.norm.nnlf((0, -s), x)), X, 1.5)
    assert gf.Jit(lambda m: isinstance(stats.norm(m), type(PRIORS[0])))(0.0)
    for mistake in (
        lambda x: stats.gamma.pdf(x),
        lambda x: stats.poisson(x, scale=2),
        lambda x: stats.t(x, df=1),
    ):
        with pytest.raises(TypeError, match="takes the parameters"):
            gf.Jit(mistake)(1.0)


def test_a_scalar_shape_is_not_broadcast():
    text = gf.Grad(lambda a, x: stats.gamma.logpdf(x, a, scale=x).sum()).ir(2.0, X)
    costly = [line for line in text.splitlines() if "gamma" in line]
    assert costly and not any("[3]" in line for line in costly)


def test_other_distributions_are_scipys_at_run_time():
    def f(scale, c):
        return (
            stats.bradford.logpdf(X / 3, c).sum()
            + stats.bradford(c, scale=scale).ppf(0.3)
            + stats.bradford.var(c)
        )

    check_values(f, 2.0, 1.5)
    assert gf.Grad(f)(2.0, 1.5).grads == pytest.approx(stats.bradford.ppf(0.3, 1.5))
    assert "scipy.stats.bradford.ppf" in gf.Jit(f).explain(2.0, 1.5)
    with pytest.raises(gf.TransformError, match=r"NOT_DIFFERENTIABLE: scipy.stats.bradford.\w+ .* in `c`"):
        gf.Grad[1](f)(2.0, 1.5)


class Own(stats.rv_continuous):
    def _pdf(self, x):
        return 2 * x


OWN, CUT = Own(a=0, b=1, name="norm"), type(stats.norm)(a=0, name="norm")


@pytest.mark.parametrize(
    ("f", "word"),
    [
        (lambda x: OWN.rvs(x), "Own"),
        (lambda x: stats.gamma.fit(X * x), "fit"),
        (lambda x: OWN.pdf(x), "Own"),
        (lambda x: CUT.pdf(x), "norm_gen"),
    ],
)
def test_refusals(f, word):
    with pytest.raises(gf.TransformError, match=word):
        gf.Jit(f)(0.5)


def test_the_noncentral_t_tends_to_the_normal():
    found = gf.NoGrad(lambda df: stats.nct.pdf(0.3, df, 1.0))(np.array([1e10, 1e14, np.inf]))
    assert_allclose(found, stats.norm.pdf(0.3, 1.0), 1e-9)

"""The distributions of vectors and matrices, and kernel density estimates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import gradfuse as gf
from tests.helpers.calculus import check, check_values

pytestmark = pytest.mark.filterwarnings("ignore")

RNG = np.random.default_rng(3)
X, V, L = RNG.normal(size=(5, 3)), RNG.normal(size=3), np.eye(3) + 0.3 * np.tril(RNG.normal(size=(3, 3)))
S, ALPHA, COUNTS = L @ L.T, np.array([1.3, 2.4, 0.8]), np.array([[2, 0, 4], [1, 3, 2]])
STACK = np.stack([S + np.eye(3), S @ S], -1)
mvn, mvt, Cov = stats.multivariate_normal, stats.multivariate_t, stats.Covariance
FROZEN = (mvn(V, S), mvt(V, S, 4), mvn(V, Cov.from_cholesky(L)))
OF_MATRICES = (stats.wishart(5, S), stats.invwishart(5, S), stats.matrix_normal(S, S, 2.0))
PRIOR, KDE = stats.dirichlet(ALPHA), stats.gaussian_kde(X.T, "silverman")


def asked(frozen, methods):
    return [getattr(frozen, name)() for name in methods.split()]


def on_a_plane(u, mean, factor):
    return mvn.logpdf(mean + u @ factor.T, mean, factor @ factor.T, True), mvn.entropy(
        mean, factor @ factor.T
    )


def estimated(data, w, h, x):
    kde = stats.gaussian_kde(data, h, w)
    return kde(x), kde.logpdf(x[:, 0]), kde.integrate_gaussian(x[:, 1], np.eye(2)), kde.integrate_kde(kde)


ROWS = {
    "normal": (lambda x, m, s: (mvn.logpdf(x, m, s), mvn(m, s).pdf(x[0]), mvn(cov=s).entropy()), X, V, S),
    "diagonal": (lambda x, d: (mvn.pdf(x, V, d), mvn.logpdf(x, V, d[0]), mvn.pdf(x[0], 1, d[1])), X, ALPHA),
    "repeated eigenvalues": (lambda s: mvn.logpdf(X, V, s, allow_singular=True), np.eye(3)),
    "singular": (on_a_plane, X[:, :2], V, L[:, :2]),
    "covariance objects": (
        lambda f, d: [
            mvn.logpdf(X, V, cov)
            for cov in (Cov.from_cholesky(f), Cov.from_precision(f @ f.T), Cov.from_diagonal(d))
        ],
        L,
        ALPHA,
    ),
    "frozen": (lambda x, s: [d.logpdf(x) for d in FROZEN] + [d.pdf(s) for d in OF_MATRICES], X, S),
    "t": (lambda x, m, s, df: (mvt.pdf(x, m, s, df), mvt(m, s, df).entropy()), X, V, S, 3.5),
    "t, allowing a singular shape": (lambda s, df: (mvt.logpdf(X, V, s, df), mvt.entropy(V, s, df)), S, 3.5),
    "matrix normal": (
        lambda x, s, d: (stats.matrix_normal.logpdf(x, X.T[:, :2], s, d), stats.matrix_normal.entropy(s, d)),
        X.T[:, 2:4],
        S,
        ALPHA[:2],
    ),
    **{
        name: (
            lambda x, df, s, d=d: (d.logpdf(x, df, s), *asked(d(df, s), "mean mode var entropy")),
            STACK,
            7.5,
            S,
        )
        for name, d in (("wishart", stats.wishart), ("invwishart", stats.invwishart))
    },
    "dirichlet": (
        lambda x, a: (
            stats.dirichlet.logpdf(special.softmax(x.T, 0), a),
            PRIOR.pdf(special.softmax(x[0])[:2]),
            *asked(stats.dirichlet(a), "mean var cov entropy"),
        ),
        X,
        ALPHA,
    ),
    "multinomial": (
        lambda v: (
            stats.multinomial.logpmf(COUNTS, 6, special.softmax(v)),
            stats.multinomial(6, special.softmax(v)).pmf(COUNTS[0]),
            *asked(stats.multinomial([6, 3], special.softmax(v)), "mean cov entropy"),
        ),
        V,
    ),
    "dirichlet multinomial": (
        lambda a: (
            stats.dirichlet_multinomial.logpmf(COUNTS, a, 6),
            *asked(stats.dirichlet_multinomial(a, 6), "mean var cov"),
        ),
        ALPHA,
    ),
    "kde": (estimated, X.T[:2], np.linspace(1, 2, 5), 0.7, S[:2]),
    "kde by rule": (
        lambda x: (stats.gaussian_kde(x).integrate_box_1d(0, x[0]), stats.gaussian_kde(x)(V), KDE.pdf(x[:3])),
        X[:, 0],
    ),
}


@pytest.mark.parametrize("name", ROWS)
def test_values_and_derivatives(name):
    check(*ROWS[name], order=2 if name in ("normal", "singular", "wishart") else 1)


def test_points_off_the_support():
    flat = np.array([[1.0, 1.0], [1.0, 1.0]])
    check_values(lambda x, s: mvn.logpdf(x, None, s, True), np.array([[1.0, 1.0], [1.0, 2.0]]), flat)
    check_values(
        lambda x, d: mvn([0, 0], d, True).pdf(x), np.array([[1.0, 0.0], [1.0, 2.0]]), np.array([2.0, 0])
    )
    assert_allclose(gf.NoGrad(lambda df: mvt.logpdf(X, V, S, df))(np.inf), mvn.logpdf(X, V, S))
    counts = np.array([[2, 0, 4], [1, 1, 1], [-1, 3, 4], [0.5, 1.5, 4]])
    for p in ([0.2, 0.0, 0.8], [0.2, 0.1, 0.1], [-0.2, 0.4, 0.8]):
        check_values(lambda x, p: stats.multinomial.logpmf(x, 6, p), counts, np.array(p))


@pytest.mark.parametrize(
    ("f", "x", "error"),
    [
        (lambda s: mvn.logpdf(V, V, s), S - 2 * np.eye(3), ValueError),
        (lambda s: mvn.logpdf(V, V, s), np.diag([1, 1, 1e-11]), np.linalg.LinAlgError),
        (lambda s: mvn.logpdf(V, V, s), np.array([1, 1, 0.0]), np.linalg.LinAlgError),
        (lambda s: mvn.logpdf(V, V, s), S * np.nan, ValueError),
        (lambda df: mvt.logpdf(V, V, S, df), 0.0, ValueError),
        (lambda df: stats.wishart.logpdf(S, df, S), 2.0, ValueError),
        (lambda x: PRIOR.logpdf(x), np.array([0.2, 0.3, 0.4]), ValueError),
        (lambda x: PRIOR.logpdf(x), np.array([0.2, 0.8, 0.0]), ValueError),
        (lambda a: stats.dirichlet.mean(a), -ALPHA, ValueError),
        (lambda x: stats.gaussian_kde(x)(0.0), np.zeros(4), np.linalg.LinAlgError),
    ],
)
def test_errors_are_scipys(f, x, error):
    for call in (f, gf.NoGrad(f)):
        with pytest.raises(error):
            call(x)


def test_a_large_estimate_does_not_hold_every_pair():
    data, points = RNG.normal(size=1500), RNG.normal(size=1001)

    def loss(h):
        return stats.gaussian_kde(data, h).logpdf(points).sum()

    traced = gf.Jit(gf.Grad(loss))
    assert_allclose(traced(0.3), [loss(0.3), (loss(0.30001) - loss(0.29999)) / 2e-5], 1e-6)
    assert "1500 x 1001" not in traced.explain(0.3) and "1001 x 1500" not in traced.explain(0.3)


BIVARIATE = mvn(V[:2], S[:2, :2])


def boxes(x, mean, cov):
    open_ended = x[0] + [0, np.inf]
    of_two = mvn.cdf(x, mean, cov), mvn(mean, cov).logcdf(open_ended), mvn.cdf(x, cov=cov, lower_limit=mean)
    return (
        of_two,
        mvn.cdf(x[:, 0], mean[0], cov[0, 0]),
        mvn.cdf(x[1], mean, np.diag(cov)),
        mvn.cdf(x[2], mean, cov, True),
        BIVARIATE.cdf(x),
    )


def test_the_normal_cdf():
    check(boxes, X[:, :2] / 2, V[:2], S[:2, :2])


def test_the_normal_cdf_at_its_centre():
    found = gf.Grad(lambda r: mvn.cdf([0, 0], cov=[[1, r], [r, 1]]))(0.6)
    assert_allclose([found.value, found.grads], [0.25 + np.arcsin(0.6) / (2 * np.pi), 1 / (1.6 * np.pi)])


@pytest.mark.parametrize(
    "f",
    [
        lambda v: mvn.cdf(v, cov=S),
        lambda v: mvn.cdf(v[:2], V[:2], abseps=0.1),
        lambda v: mvn.logcdf(v[:2], V[:2], lower_limit=[9, -9]),
    ],
)
def test_what_the_normal_cdf_refuses(f):
    with pytest.raises(gf.TransformError):
        gf.Jit(f)(V)

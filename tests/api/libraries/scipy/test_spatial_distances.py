"""The metrics, against SciPy and against differences."""

import numpy as np
import pytest
from scipy import spatial
from scipy.spatial import distance
from scipy.spatial.distance import cdist, pdist, squareform

import gradfuse as gf
from tests.helpers.calculus import assert_same, check, check_values

RNG = np.random.default_rng(0)
X, Y, W = RNG.uniform(0.2, 2, (5, 3)), RNG.uniform(0.2, 2, (4, 3)), np.array([0.5, 2.0, 1.2])
VI = np.eye(3) + 0.1 * X[:3]
NORMS = ["euclidean", "sqeuclidean", "cityblock", "chebyshev", "minkowski"]
WEIGHTED = [*NORMS, "cosine", "correlation", "braycurtis", "canberra", "hamming", "jaccard"]
UNWEIGHTED = ["seuclidean", "mahalanobis", "jensenshannon"]
AWKWARD = np.array([[1.0, 2, 0], [0, 0, 0], [np.nan, 1, 2], [3, 2, 0], [-1, 4, 1]])


def with_options(x, y, w, vi, p):
    between = cdist(x, y, "minkowski", p=p, w=w), cdist(x, y, "SE", V=w), pdist(x, "mahalanobis", VI=vi)
    u, v = x[0], y[0]
    return (
        *between,
        distance.minkowski(u, v, p, w),
        distance.seuclidean(u, v, w),
        distance.mahalanobis(u, v, vi),
    )


def by_function(x, y):
    def metric(u, v, scale=1.0):
        return scale * (u @ v if u[0] > v[0] else np.sum(np.sin(u - v)))

    return cdist(x, y, metric, scale=y[0, 0]), pdist(x, metric), pdist(x, distance.seuclidean)


def of_the_tree_module(x, y):
    others = spatial.minkowski_distance(x, y[0], np.inf), spatial.minkowski_distance_p(x, y[0], 3)
    return spatial.distance_matrix(x, y), spatial.distance_matrix(x, y, 1), *others


CASES = {
    "cdist": (lambda x, y: [cdist(x, y, name) for name in WEIGHTED + UNWEIGHTED], X, Y),
    "pdist": (lambda x, w: [pdist(x, name, w=w) for name in WEIGHTED], X, W),
    "vectors": (lambda u, v, w: [getattr(distance, name)(u, v, w=w) for name in WEIGHTED], X[0], Y[0], W),
    "options": (with_options, X, Y, W, VI, 2.0),
    "jensenshannon": (lambda p, q: distance.jensenshannon(p * [1, 0, 1], q * [1, 0, 1], 2, axis=1), X[:4], Y),
    "function": (by_function, X[:3], Y[:2]),
    "squareform": (
        lambda x: (squareform(pdist(x)), squareform(cdist(x, x)), squareform(x[:3], checks=False)),
        X,
    ),
    "distance_matrix": (of_the_tree_module, X, Y),
    "procrustes": (spatial.procrustes, X[:4], Y),
    "hausdorff": (lambda x, y: distance.directed_hausdorff(x, y)[0], X, Y),
    "parallel": (lambda u, v: (distance.cosine(u, v), distance.cosine(u, -v), u[0]), W, 2 * W),
    "equal": (lambda u, v: (distance.euclidean(u, v) ** 2, cdist([u], [v]) ** 2, u[0]), W, W),
    "one equal entry": (lambda u, p: distance.minkowski(u, W * [1, 2, 3], np.round(p)), W, 2.0),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives(name):
    check(*CASES[name])


def test_zeros_and_nans_are_treated_as_in_scipy():
    check_values(lambda x: [pdist(x, name) for name in [*WEIGHTED, "jensenshannon"]], AWKWARD)
    names = [name for name in WEIGHTED if name not in ("euclidean", "minkowski")]
    check_values(lambda x: [getattr(distance, n)(x[2, ::k], x[3]) for n in names for k in (1, -1)], AWKWARD)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_dtypes(dtype):
    def f(x):
        vectors = [
            getattr(distance, name)(x[0], x[1]) for name in [*WEIGHTED[:4], *WEIGHTED[5:], "jensenshannon"]
        ]
        return vectors, distance.minkowski(x[0], x[1], 3), pdist(x, "cosine"), squareform(x[0])

    x = (10 * X).astype(dtype)
    assert_same(gf.NoGrad(f)(x), f(x), rtol=1e-4)


def test_run_time_lengths_and_out():
    def f(x):
        out = np.zeros((5, 4))
        cdist(x, Y, "minkowski", p=np.inf, out=out)
        return out, squareform(pdist(x[x[:, 0] > 1], "cosine")), distance.directed_hausdorff(x, Y)

    check_values(f, X)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: pdist(x, "nearest"),
        lambda x: pdist(x, w=-x[0]),
        lambda x: pdist(x, w=x[:, 0]),
        lambda x: pdist(x[:3], "mahalanobis"),
        lambda x: distance.euclidean(x[0], x[1] * np.inf),
        lambda x: distance.cosine(x, x),
        lambda x: squareform(x[:3]),
        lambda x: squareform(x[:, 0]),
    ],
)
def test_errors_are_scipys(f):
    for g in (f, gf.Jit(f)):
        with pytest.raises(ValueError):
            g(X)


def test_what_is_not_supported_is_named():
    with pytest.raises(gf.TransformError, match="yule"):
        gf.Jit(lambda x: pdist(x, "yule"))(X)
    with pytest.raises(gf.TransformError, match="keyword `p`"):
        gf.Jit(lambda x: pdist(x, "cosine", p=3))(X)

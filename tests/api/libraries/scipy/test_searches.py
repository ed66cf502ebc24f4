"""Routines that find indices at run time: trees, hulls, assignments and peaks."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import signal
from scipy.optimize import linear_sum_assignment
from scipy.spatial import ConvexHull, Delaunay, KDTree, QhullError, cKDTree

import gradfuse as gf
from gradfuse.libraries import searches
from tests.helpers.calculus import check, check_values

RNG = np.random.default_rng(0)
X, Y, SOLID = RNG.uniform(size=(20, 2)), RNG.uniform(0.3, 0.7, size=(6, 2)), RNG.normal(size=(12, 3))
WAVE = np.sin(np.arange(60) / 2) * np.linspace(1, 2, 60) + 0.3 * RNG.normal(size=60)
TREE, MESH = KDTree(X), Delaunay(X)


def nearest(x, y):
    tree = cKDTree(x, boxsize=[1.1, 0])
    limited = KDTree(x).query(y, [1, 3], p=1, distance_upper_bound=0.2)[0]
    return tree.query(y + 0.5, 2)[0], tree.query(y[0])[0], TREE.query(y)[0], np.exp(-limited), tree.maxes


def energy(x):
    i, j = KDTree(x).query_pairs(0.3, output_type="ndarray").T
    return np.sum(1 / np.linalg.norm(x[i] - x[j], axis=1))


def energy_by_loop(x):
    pairs = cKDTree(x).query_pairs(0.3)
    return sum(np.sum((x[i] - x[j]) ** 2) for i, j in pairs) / len(pairs)


def crowding(x, y):
    tree, total = KDTree(x), 0.0
    for i, near in enumerate(tree.query_ball_point(x, 0.25)):
        near.remove(i)
        total += np.sum((x[near] - x[i]) ** 3)
    for i, near in enumerate(KDTree(y).query_ball_tree(tree, 0.2)):
        for j in near:
            total += x[j] @ y[i]
    return total + np.sum(x[TREE.query_ball_point(y[0], 0.3)] ** 2)


def relaxed(x):
    tree = KDTree(x)
    for step in range(12):
        if step % 4 == 3:
            tree = KDTree(x)
        distances, found = tree.query(x + 0.01, 2)
        x = x + 0.05 * distances[:, 1:] * (x - x[found[:, 1]])
    return x


def interpolated(x, y):
    mesh = Delaunay(x)
    found = mesh.find_simplex(y)
    maps = mesh.transform[found]
    shares = np.einsum("ijk,ik->ij", maps[:, :2], y - maps[:, 2])
    return shares * x[mesh.simplices[found, :2], 0], MESH.transform[MESH.find_simplex(y), 0] * y


def hull_sizes(x):
    hull = ConvexHull(x)
    return hull.volume, hull.area, np.max(hull.equations @ np.ones(x.shape[1] + 1)), x[hull.vertices].sum(0)


def matched(x, y):
    cost = np.sum((x[:, None] - y) ** 2, -1)
    return cost[linear_sum_assignment(cost)], cost[linear_sum_assignment(cost, maximize=True)]


def peak_sizes(x, share):
    found = signal.find_peaks(x, 0, (0.01, None), 3, 0.3, 1, 21, share)[1]
    return [np.sum(column**2) for column in found.values() if column.dtype == float]


def peak_widths(x):
    peaks = signal.argrelmax(x, order=3)[0]
    return np.sum(signal.peak_widths(x, peaks)[0] * signal.peak_prominences(x, peaks, 9)[0])


CASES = [
    (nearest, X, Y),
    (energy, X),
    (energy_by_loop, X),
    (crowding, X, Y),
    (relaxed, X),
    (interpolated, X, Y),
    (hull_sizes, X),
    (hull_sizes, SOLID),
    (matched, X, Y),
    (peak_sizes, WAVE, 0.6),
    (peak_widths, WAVE),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].__name__)
def test_values_and_derivatives(case):
    check(*case, step=1e-6, slopes=1e-5)


def tree_indices(x, r):
    tree = cKDTree(x)
    pairs, balls = tree.query_pairs(r), tree.query_ball_point(x[:3], r)
    counts = tree.count_neighbors(TREE, [r, 0.5]), tree.query_ball_point(x, r, return_length=True)
    lists = (
        list(pairs),
        sorted(pairs),
        (0, 1) in pairs,
        balls[-1],
        balls.tolist(),
        tree.query_ball_point(x[0] + 1e-3, r),
    )
    return counts, lists, tree.query(x[:2], 21), tree.query(x[1]), tree.n, isinstance(tree, KDTree)


def mesh_indices(x):
    mesh, hull = Delaunay(x), ConvexHull(x)
    of_mesh = mesh.simplices, mesh.neighbors, mesh.convex_hull, mesh.coplanar, mesh.vertex_to_simplex
    more = mesh.vertex_neighbor_vertices, mesh.transform, mesh.find_simplex(x[0] + 9), mesh.min_bound
    return (
        of_mesh,
        more,
        hull.vertices,
        hull.simplices,
        hull.neighbors,
        hull.equations,
        hull.volume,
        hull.area,
    )


def peak_indices(x):
    found = signal.find_peaks(x, height=(0, np.full(len(x), 9.0)), width=0, rel_height=1, plateau_size=1)
    rows = x.reshape(2, -1)
    others = signal.argrelmin(rows, 1, 2, "wrap"), signal.argrelextrema(x, lambda a, b: a >= b)
    return found, list(found[1]) == list(signal.find_peaks(WAVE, 0, width=0, plateau_size=1)[1]), others


GRID = np.indices((3, 3, 3)).reshape(3, -1).T * 1.0


@pytest.mark.parametrize(
    "case",
    [
        (tree_indices, X, 0.2),
        (tree_indices, X, 0.0),
        (mesh_indices, GRID),
        (mesh_indices, RNG.normal(size=(8, 4))),
        (peak_indices, np.round(2 * WAVE).astype(int)),
        (peak_indices, np.zeros(6)),
        (lambda x: signal.find_peaks_cwt(x, [2, 3, 4]), WAVE),
        (lambda x: (matched(x[x[:, 0] > 0.5], Y), KDTree(x[x[:, 0] > 0.5]).query(x[x[:, 1] > 0.5])), X),
    ],
)
def test_indices(case):
    check_values(*case)


def test_a_width_that_is_measured_exactly_at_a_sample_has_its_slope():
    x = np.array([0.0, 1, 2, 1, 0])
    assert gf.Grad(lambda share: signal.peak_widths(x, [2], share)[0][0])(0.5).grads == 4


def test_a_tree_is_built_once_and_again_only_if_it_was_dropped():
    built = []

    def make(x):
        built.append(x.copy())
        return x

    def f(x, others):
        first, total = searches.build("make", make, x), 0.0
        for k in range(others):
            searches.build("other", np.copy, x + k)
        for k in range(20):
            total += np.sum(x[searches.search("find", np.nonzero, [(np.intp, "n")], first)[0]] ** k)
        return total

    g, x = gf.Jit(gf.Grad(f)), np.array([0.0, 1.0, 1.0])
    for others, builds in ((0, 1), (50, 2)):
        built.clear()
        assert g(x, others).grads.tolist() == [0, 190, 190] and len(built) == builds
    assert not searches._results


def test_threads_and_checkpoints_get_their_own_results():
    def f(x):
        return sum(gf.Checkpoint(energy)(x * scale) for scale in np.linspace(1, 2, 10))

    g, batch = gf.Jit(gf.Grad(f)), RNG.uniform(size=(24, 20, 2))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose([x.value for x in pool.map(g, batch)], [f(x) for x in batch])
    assert g.cache_info().misses == 1


def test_a_captured_mesh_is_not_traced_again_and_the_call_is_explained():
    mesh = Delaunay(X)
    g = gf.Jit(lambda y: mesh.find_simplex(y))
    assert g(Y).tolist() == g(Y).tolist() and g.cache_info().misses == 1
    assert "scipy.spatial.Delaunay.find_simplex" in g.explain(Y)


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: KDTree(x * np.nan).n, ValueError),
        (lambda x: ConvexHull(0 * x).volume, QhullError),
        (lambda x: ConvexHull(x, qhull_options="QbB").volume, gf.TransformError),
        (lambda x: linear_sum_assignment(x * np.nan), ValueError),
        (lambda x: signal.find_peaks(x[0], distance=0), ValueError),
        (lambda x: KDTree(x).query_pairs(0.1) == set(), gf.TransformError),
        (lambda x: KDTree(x).query_pairs(0.1), gf.TransformError),
        (lambda x: KDTree(x).sparse_distance_matrix(TREE, 0.1), gf.TransformError),
        (lambda x: Delaunay(x, incremental=True).simplices, gf.TransformError),
    ],
)
def test_errors_name_the_users_line(f, error):
    with pytest.raises(error) as raised:
        gf.Jit(f)(X)
    assert f'test_searches.py", line {f.__code__.co_firstlineno}' in raised.exconly()

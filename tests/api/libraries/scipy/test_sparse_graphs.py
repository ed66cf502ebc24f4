"""The Laplacian of a graph."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import laplacian

import gradfuse as gf
from tests.helpers.calculus import check, check_values

# It has a loop, an edge that comes twice, and a node without edges.
PLACES, W = ([0, 0, 1, 2, 2, 3, 0], [1, 2, 2, 2, 3, 0, 1]), np.linspace(1.0, 3.0, 7)


def graph(w):
    return sparse.coo_array((w, PLACES), (5, 5))


def laplacians(A, **options):
    results = [laplacian(x, return_diag=True, **options) for x in (A, A.toarray())]
    return results[0][0].toarray(), results[0][1], results[1]


@pytest.mark.parametrize("options", [{"normed": True}, {"use_out_degree": True}, {"symmetrized": True}])
def test_slopes(options):
    check(lambda w: laplacians(graph(w).tocsr(), **options), W)


@pytest.mark.parametrize("w", [W.astype(np.float32), np.arange(1, 8, dtype=np.int32), W * (1 + 1j)])
def test_dtypes(w):
    options = {}, {"normed": True, "symmetrized": True}, {"dtype": complex}
    check_values(lambda w: [laplacians(graph(w), **x) for x in options], w, rtol=1e-6)


@pytest.mark.parametrize("cls", [sparse.csc_matrix, sparse.lil_array, sparse.dia_array])
def test_formats(cls):
    ours, theirs = gf.Jit(lambda w: laplacian(cls(graph(w))))(W), laplacian(cls(graph(W)))
    assert type(ours) is type(theirs)
    np.testing.assert_allclose(ours.toarray(), theirs.toarray())


@pytest.mark.parametrize("options", [{"copy": False}, {"form": "lo"}])
def test_refusals(options):
    with pytest.raises(gf.TransformError, match=next(iter(options))):
        gf.Jit(lambda w: laplacian(graph(w), **options))(W)


def test_scipy_takes_any_graph_that_a_loop_filled_with_constants():
    def f(x):
        A = sparse.lil_array((300, 300))
        for i in range(299):
            A[i, i + 1] = 1.0
        return x * laplacian(A.tocsr().astype(np.uint64), normed=True).toarray()

    check_values(f, np.float64(2))

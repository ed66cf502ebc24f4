"""`eigsh`, against SciPy and against differences."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import eigsh

import gradfuse as gf
from tests.helpers.calculus import check, check_values

CHAIN = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(12, 12))
X = np.linspace(1, 2, 12)


def test_modes_with_a_mass_matrix():
    def f(springs, masses):
        w, V = eigsh(CHAIN + sparse.diags_array(springs), 2, sparse.diags_array(masses), sigma=0)
        return w, V * V[3]

    check(f, X, X[::-1] ** 2)


@pytest.mark.parametrize("which", ["LM", "SM", "LA", "SA", "BE"])
def test_the_order_of_eigenvalues_alone(which):
    check_values(lambda x: eigsh(CHAIN - sparse.diags_array(x), 3, which=which, return_eigenvectors=False), X)


def test_repeated_eigenvalues_have_slopes_and_their_vectors_do_not():
    def modes(k):
        return eigsh(k * sparse.kronsum(CHAIN, CHAIN), 3, sigma=0)

    value, slope = gf.Grad(lambda k: modes(k)[0].sum())(2.0)
    assert slope == pytest.approx(value / 2)
    with pytest.raises(gf.TransformError, match="repeated"):
        gf.Grad(lambda k: modes(k)[1][0, 1])(2.0)

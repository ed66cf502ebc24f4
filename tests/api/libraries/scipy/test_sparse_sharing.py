"""Memory that SciPy's matrices share: the plain function's answer, or a refusal."""

import copy

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

import gradfuse as gf

from .test_sparse import agrees

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

V, X = np.array([1.0, 2, 3, 4]), np.array([1.0, 10])
UNTIDY, TIDY, POINTERS = [1, 0, 1, 1], [0, 1, 0, 1], [0, 2, 4]


def coo(v, columns=UNTIDY, **options):
    return sparse.coo_array((v, (np.array([0, 0, 1, 1]), np.asarray(columns))), (2, 2), **options)


def csr(v, columns=UNTIDY, **options):
    return sparse.csr_array((v, np.asarray(columns), np.array(POINTERS)), (2, 2), **options)


def refuses(phrase, f, *args):
    with pytest.raises(gf.TransformError, match=phrase):
        gf.NoGrad(f)(*copy.deepcopy(args))


@pytest.mark.parametrize("make", [coo, csr])
def test_an_index_array_that_changes_later(make):
    def f(v, use, dtype=int, **options):
        columns = np.array(TIDY, dtype)
        A = use(make(v, columns, **options))
        columns[0] = 1
        return A @ X, make(v, columns) @ X

    for use in (lambda A: A, lambda A: A.T, lambda A: A.tocoo(copy=False)):
        refuses("index array was changed", f, V, use)
    agrees(f, V, lambda A: 2 * A)
    agrees(f, V, lambda A: A, np.int16)
    agrees(lambda v: f(v, lambda A: A, copy=True), V)


def test_an_index_array_that_a_loop_changes():
    def f(v, n, rebuilds):
        columns, total = np.array(TIDY), np.zeros(2)
        A = coo(v, columns)
        for _ in range(n):
            total += (coo(v, columns) if rebuilds == "yes" else A) @ X
            columns[0] = 1 - columns[0]
        return total

    refuses("index array was changed", f, V, 50, "no")
    agrees(f, V, 50, "yes")


@pytest.mark.parametrize("cls", [sparse.lil_array, sparse.lil_matrix, sparse.dok_array, copy.copy])
def test_a_second_name_for_an_assembled_matrix(cls):
    def f(v):
        K = coo(v).asformat("dok" if cls is sparse.dok_array else "lil")
        L = cls(K)
        L[1, 0] = v[0]
        L *= 2
        L[0, 0] = 7
        K[0, 1] = 9
        M = cls(K)
        M[:, :] = coo(v * v).tocsr()
        return K.toarray(), L.toarray(), M.toarray()

    agrees(f, V)


@pytest.mark.parametrize("change", ["scale", "data", "entry", "eliminate"])
def test_the_count_of_a_view_whose_matrix_has_changed(change):
    def f(v, factor):
        A = (
            csr(v * [factor, 1, 1, 1], TIDY, copy=True)
            if change == "eliminate"
            else 2 * csr(v, TIDY) - csr(v, TIDY)
        )
        B = A.T
        if change == "scale":
            A *= factor
        elif change == "data":
            A.data[0] = factor
        elif change == "entry":
            A[0, 0] = factor
        else:
            A.eliminate_zeros()
        return B.nnz, B.toarray()

    agrees(f, V, 3.0)
    refuses("zeros that SciPy may not store", f, V, 0.0)


USES = [abs, lambda A: A.sum(), lambda A: A.max(), lambda A: A.power(2), lambda A: A.count_nonzero()]
USES += [lambda A: A > 0, lambda A: A.tolil(), lambda A: A.todok(), lambda A: A.mean(), lambda A: A.sum(0)]
USES += [linalg.norm, lambda A: linalg.spsolve(A, X), lambda A: A.astype(np.float32), lambda A: A.max(1)]


@pytest.mark.parametrize("make", [coo, csr])
@pytest.mark.parametrize("use", USES)
def test_duplicates_that_a_method_merges(make, use):
    def f(A):
        use(A)
        return A.nnz, (2 * A).data

    agrees(lambda v: f(make(2 * v)), V)
    agrees(lambda v, columns: f(make(v, columns)), V, np.array(TIDY))
    agrees(lambda A: (use(A), A @ X)[1], make(V.copy()))
    if f(make(V.copy()))[0] == 4:
        agrees(f, make(V.copy()))
    else:
        refuses("may have merged", f, make(V.copy()))


def test_setdiag_leaves_other_duplicates():
    def f(v):
        A = coo(v, [1, 1, 1, 1])
        A.setdiag(v[:2])
        return A.nnz, A.data, A.col

    agrees(f, V)


def test_arrays_in_which_scipy_would_move_entries():
    def f(v, columns, make):
        values = 2 * v
        A = make(values, UNTIDY if columns is None else columns)
        total = abs(A).sum()
        values[0] = 5
        return total, A @ X, values

    refuses("share memory", f, V, None, csr)
    refuses("within arrays that it shares", f, V, np.array(UNTIDY), csr)
    agrees(f, V, np.array(TIDY), csr)
    agrees(f, V, None, coo)

    def shown(A, keeps):
        data = A.data if keeps == "yes" else A.data.copy()
        return abs(A).sum(), data

    refuses("within arrays that it shares", shown, csr(V.copy()), "yes")
    agrees(shown, csr(V.copy()), "no")


@pytest.mark.parametrize(("make", "name"), [(csr, "indices"), (csr, "indptr"), (coo, "row"), (coo, "coords")])
def test_an_index_array_cannot_be_set(make, name):
    def f(v):
        A = make(v, TIDY)
        setattr(A, name, getattr(A, name))

    refuses(f"UNSUPPORTED_OP.*setting `{name}`", f, V)

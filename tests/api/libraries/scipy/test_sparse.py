"""Sparse matrices against SciPy's own: classes, dtypes and entries, and derivatives."""

import copy
import warnings

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

import gradfuse as gf
from tests.helpers.calculus import check

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

ROWS, COLS = np.array([3, 0, 1, 0, 2, 3, 1, 0, 2, 2]), np.array([3, 0, 2, 0, 2, 0, 1, 3, 0, 1])
VALUES = np.random.default_rng(0).uniform(0.5, 2, 10) * [1, 1, -1, 1, 1, 1, 1, -1, 1, 1]
X, WIDE = np.array([0.5, -1.5, 2.0, 0.7]), np.arange(1.0, 9.0).reshape(4, 2) / 3
OTHER = np.array([[1.0, 0, 2, 0], [0, 0, 3, 0], [0, 4, 0, 0], [5, 0, 0, 6]])
CLASSES = [
    *(sparse.csr_array, sparse.csc_matrix, sparse.coo_array, sparse.dia_matrix, sparse.lil_array),
    *(sparse.csr_matrix, sparse.csc_array, sparse.coo_matrix, sparse.dia_array, sparse.dok_matrix),
]


def made(values, rows=ROWS, cols=COLS):
    return sparse.coo_array((values, (rows, cols)), shape=(4, 4))


def assert_alike(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, tuple | list):
        for a, b in zip(ours, theirs, strict=True):
            assert_alike(a, b)
    elif isinstance(theirs, str):
        assert ours == theirs
    else:
        a, b = (x.toarray() if sparse.issparse(x) else np.asarray(x) for x in (ours, theirs))
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(a, b, 1e-5 if b.dtype == np.float32 else 1e-12, 1e-13)


def agrees(f, *args, transform=gf.NoGrad):
    with warnings.catch_warnings(action="ignore"):
        assert_alike(transform(f)(*copy.deepcopy(args)), f(*copy.deepcopy(args)))


def changed(A, change):
    B = A.copy()
    change(B)
    return B


def stored(A, key, value):
    B = A.copy()
    B[key] = value
    return B


def scaled_in_place(A, x):
    B = A.copy()
    B *= x[0]
    B /= 3
    B += A
    return B


EVERY_FORMAT = {
    "products": lambda A, B, x: (
        A @ x,
        x @ A,
        A @ WIDE,
        WIDE.T @ A,
        A.dot(x),
        A @ B,
        B @ A,
        B @ x,
        A @ [1, 2, 3, 4],
    ),
    "star": lambda A, B, x: (A * x, x * A, A * B, A**2, 2 * A, A * x[0], x[1] * A, B * x[0], A / x[0], -A),
    "sums": lambda A, B, x: (A + B, B - A, A + OTHER, OTHER - A, x + A, B + x, sum([A, A]), A - A.T),
    "entrywise": lambda A, B, x: (
        A.multiply(B),
        A.multiply(x),
        B.multiply(x[:, None]),
        A.power(3),
        abs(A),
        A / x,
    ),
    "order": lambda A, B, x: (A.maximum(B), A.minimum(0), A > 0.7, A != B, A < B, (A > 0).multiply(A)),
    "reductions": lambda A, B, x: (
        A.sum(),
        A.sum(0),
        A.sum(axis=-1),
        A.mean(),
        A.mean(1),
        A.trace(),
        np.sum(A),
    ),
    "diagonals": lambda A, B, x: (
        A.diagonal(),
        A.diagonal(1),
        A.diagonal(-2),
        sparse.tril(A),
        sparse.triu(A, 1, "csr"),
    ),
    "conversions": lambda A, B, x: (
        (A.tocsr(), A.tocsc(), A.tocoo(), A.tolil(), A.todok(), A.toarray(), A.todense(), A.T, A.conj()),
        (A.astype(np.float32), sparse.csr_matrix(A), sparse.coo_array(A), A.reshape(2, 8), A.format, A.shape),
        (sparse.issparse(A), isinstance(A, sparse.sparray), A.tocsr().nnz, A.count_nonzero(), sparse.find(A)),
    ),
    "stacks": lambda A, B, x: (
        (sparse.hstack([A, B]), sparse.vstack([A, B], format="csc"), sparse.bmat([[A, None], [B, A]])),
        (sparse.block_array([[None, A], [x[:, None], B]]), sparse.block_diag([A, WIDE, B], "csr")),
        (sparse.kron(A, B), sparse.kron(sparse.eye(3), A), sparse.kron(B, A, "csr"), sparse.kronsum(A, B)),
    ),
    "in place": lambda A, B, x: (scaled_in_place(A, x), changed(A.tocsr(), lambda C: C.setdiag(x[:2], -1))),
    "norms": lambda A, B, x: (
        (linalg.norm(A), linalg.norm(A, 1), linalg.norm(A, np.inf), linalg.norm(A, axis=0)),
        (
            linalg.norm(A, np.inf, 1),
            linalg.norm(A, 3, 1),
            linalg.norm(A, 0, 1) * 1.0,
            linalg.matrix_power(A, 3),
        ),
    ),
}
PICKS = np.array([2, 0, 2])
INDEXED = {
    "numbers": lambda A, B, x: (A[0, 3], A[1, 0], A[-1, -1], A[ROWS, COLS], A[PICKS, 1], A[2, PICKS]),
    "lines": lambda A, B, x: (
        A[1],
        A[:, 2],
        A[[1]],
        A[-1, 1:],
        A[:, [0]],
        A[1].toarray(),
        A[2] @ x,
        A[3].sum(),
    ),
    "blocks": lambda A, B, x: (
        A[1:3],
        A[::-1, ::2],
        A[PICKS][:, PICKS],
        A[np.ix_(PICKS, [3, 0])],
        A[x > 0][:, :3].toarray(),
    ),
    "writes": lambda A, B, x: (
        (
            stored(A, (0, 1), x[0]),
            stored(A, (0, 0), x[0]),
            stored(A, (1, slice(None)), 0),
            stored(A, (PICKS, PICKS), x[1:]),
        ),
        (
            stored(A, (slice(None), 2), x),
            stored(A, np.s_[:2, 2:], B[:2, :2]),
            changed(A, lambda C: C.setdiag(x)),
        ),
    ),
}


# Each class gets the operators, in which arrays and matrices differ. The rest go to half of them.
@pytest.mark.parametrize(
    ("cls", "name"),
    [(cls, name) for name in EVERY_FORMAT for cls in (CLASSES if name in ("star", "sums") else CLASSES[:5])],
)
def test_a_matrix_argument_acts_as_in_scipy(cls, name):
    B = cls(OTHER)
    agrees(lambda A, x: EVERY_FORMAT[name](A, B, x), cls(made(VALUES)), X)


@pytest.mark.parametrize("name", INDEXED)
@pytest.mark.parametrize("cls", [sparse.csr_array, sparse.csc_matrix, sparse.lil_matrix, sparse.dok_array])
def test_indexing_acts_as_in_scipy(cls, name):
    B = cls(OTHER)
    agrees(lambda A, x: INDEXED[name](A, B, x), cls(made(VALUES)), X)


def arrays_of(A):
    return (A.data, A.row, A.col, A.nnz) if A.format == "coo" else (A.data, A.indices, A.indptr, A.nnz)


BUILT = {
    "triplets": lambda v, r, c: [arrays_of(cls((v, (r, c)), (4, 5))) for cls in CLASSES[:3]],
    "shape inferred": lambda v, r, c: sparse.csr_matrix((v, (r, c))).toarray(),
    "pointers": lambda v, r, c: (
        (A := sparse.csc_array((v.copy(), r.copy(), [0, 3, 3, 7, 10]), (4, 4))).toarray(),
        arrays_of(A),
        arrays_of(A.tocsr()),
        arrays_of(changed(A, lambda C: C.sum_duplicates())),
        A.copy().max(),
        A.copy().power(2),
    ),
    "dense": lambda v, r, c: (
        (A := sparse.csr_array(np.maximum(v.reshape(2, 5), 0))),
        A.nnz,
        A.indptr,
        A.nonzero(),
        A.power(-1.0),
        arrays_of(sparse.csc_matrix(v.reshape(2, 5))),
        sparse.dia_array(v.reshape(2, 5)),
        sparse.lil_matrix([[v[0], 0]]),
    ),
    "diagonals": lambda v, r, c: (
        sparse.diags(v),
        sparse.diags([v[0], -2.0, v[1]], [-1, 0, 1], (5, 4), "csr"),
        sparse.diags(v).data,
        sparse.diags_array([v, v[2:]], offsets=[0, -2]),
        sparse.spdiags(v.reshape(2, 5), [1, -1], 5, 4),
        sparse.dia_array((v.reshape(2, 5), [0, 2]), shape=(4, 6)) @ v[:6],
        sparse.diags(v) + sparse.eye(10),
        sparse.diags(v) @ sparse.eye(10, k=1),
        changed(sparse.diags(v), lambda A: A.setdiag(v[1:], 1)),
    ),
    "entries kept in order": lambda v, r, c: (
        arrays_of((A := made(v, r, c).tocsr())[PICKS][:, [3, 0, 1]]),
        arrays_of(A + A.T),
        arrays_of(A.T.tocoo()),
        arrays_of((A @ A).sorted_indices()),
        arrays_of(A.multiply(A.T)),
        abs(A).sqrt(),
        np.tanh(A),
        sparse.csr_matrix(A).getnnz(axis=1),
    ),
    "extremes": lambda v, r, c: (
        (A := made(v, r, c)).max(),
        A.min(),
        A.max(0),
        sparse.csr_matrix(A).min(axis=1),
    ),
    "np.matrix": lambda v, r, c: (
        np.asarray(S := sparse.csr_matrix(made(v, r, c)).sum(axis=1)).ravel(),
        S.A1,
        S.T,
        1 / np.sqrt(S * S.T + 9),
        np.array(S).flatten(),
        S.sum(),
        S[1, 0],
        made(v, r, c).multiply(1 / S),
        np.ravel(S),
    ),
    "dtypes": lambda v, r, c: (
        (A := made(r, r, c)) / 2,
        A.sum(1),
        A @ X,
        A.mean(),
        (F := made(v.astype(np.float32), r, c).tocsr()) * 2.0,
        F @ r[:4],
        F + A,
        F.sum(0),
        (made(v * 1j + 1, r, c) @ F).conj().T,
        abs(made(v * 1j, r, c)),
    ),
    "what is not stored meets no NaN": lambda v, r, c: (
        (A := sparse.csr_array(OTHER * v[0])) @ np.array([1, np.inf, 1, 1]),
        A * np.inf,
        A.multiply(made(v * np.nan, r, c)),
    ),
}


@pytest.mark.parametrize("name", BUILT)
def test_a_matrix_is_built_as_in_scipy(name):
    agrees(lambda v: BUILT[name](v, ROWS, COLS), VALUES)
    agrees(BUILT[name], VALUES, ROWS, COLS)


def test_derivatives_of_the_algebra():
    def f(v, x):
        A = made(v).tocsr()
        C = sparse.bmat([[A @ A.T, sparse.diags(x)], [None, A.multiply(x) + A.power(2)]], format="csc")
        C[1, 6] = x[0]
        return (
            C[1:7][:, [0, 5, 6, 5]] @ x,
            C.diagonal(),
            sparse.diags([x, x[1:]], [0, 1]) @ x,
            A.max(1).toarray(),
        )

    check(f, VALUES, X)


def test_derivatives_with_a_traced_pattern():
    def f(v, x):
        order = np.argsort(v)
        A = sparse.csr_array((v, (order % 4, order // 3)), shape=(4, 4))
        return (A @ A.T)[np.argsort(x)[:3]] @ x

    point, direction = (VALUES, X), (np.cos(VALUES), np.sin(X))
    agrees(f, *point, transform=gf.Jit)
    ends = [f(*(p + h * d for p, d in zip(point, direction))).sum() for h in (1e-6, -1e-6)]
    grads = gf.Jit(gf.GradAll(lambda v, x: f(v, x).sum()))(*point).grads
    np.testing.assert_allclose(sum(map(np.vdot, grads, direction)), (ends[0] - ends[1]) / 2e-6, 1e-7)


def assigned(x):
    K = sparse.lil_array((4, 4))
    K[0, 0] = x[0]
    return K


@pytest.mark.parametrize(
    "matrix",
    [
        lambda x: sparse.csr_array(x[None]),
        lambda x: sparse.diags(x).tocsc(),
        lambda x: sparse.diags(x + 1).tocsr() - sparse.eye(4),
        lambda x: sparse.diags(x).tocsr() @ sparse.eye(4),
        lambda x: changed(made(x, np.arange(4), np.arange(4)).tocsr(), lambda A: A.eliminate_zeros()),
        assigned,
    ],
)
def test_a_zero_that_scipy_drops_keeps_its_slope(matrix):
    assert gf.Grad(lambda x: (matrix(x) @ X).sum())(np.zeros(4)).grads[0] == X[0]
    agrees(lambda x: matrix(x).tocsr().nnz, np.array([0.0, 1, 0, 2]))
    assert gf.NoGrad(lambda x: matrix(x).tocsr())(np.zeros(4)).nnz == 0


@pytest.mark.parametrize("cls", [sparse.lil_matrix, sparse.dok_array])
def test_assembly_in_a_loop_is_kept(cls):
    def stiffness(k):
        K = cls((len(k) + 1, len(k) + 1))
        for e in range(len(k)):
            K[e, e] += k[e]
            K[e + 1, e + 1] -= -k[e]
            if k[e] > 0.3:
                K[e, e + 1] = -k[e]
            K[np.ix_([e, e + 1], [e, e])] += k[e] * np.array([[1, 2], [3, 4]])
        K[0, :] = 0
        K[0, 0] = 1
        return K

    def loss(k):
        return np.sum(np.sin(stiffness(k).tocsr() @ np.arange(len(k) + 1.0)))

    k, slope = np.linspace(0.1, 1, 12), gf.Jit(gf.Grad(loss))
    agrees(stiffness, k)
    np.testing.assert_allclose(slope(k).grads @ k, (loss(k * (1 + 1e-7)) - loss(k * (1 - 1e-7))) / 2e-7, 1e-5)
    assert len(slope.ir(np.ones(60)).splitlines()) < 1.2 * len(slope.ir(k).splitlines())


def test_a_loop_that_lists_triplets_is_kept():
    def f(k):
        rows, values = [], []
        for i in range(len(k)):
            if i % 3:
                rows.append(i % 4)
                values.append(k[i])
        return sparse.csr_matrix((values, (rows, rows)), shape=(4, 4))

    agrees(f, np.arange(20.0))
    assert len(gf.Jit(f).ir(np.ones(20)).splitlines()) == len(gf.Jit(f).ir(np.ones(2000)).splitlines())


def by_reading(x):
    K = sparse.lil_array((3, 3))
    for e in range(12):
        K[e % 3, 1] = 0.5 * K[e % 3, 1] + x[e % 4]
    return K


def through_another_name(x):
    A = sparse.csr_array(OTHER)
    both = [A, A.T]
    both[1].data[:4] = x
    return both[0]


def with_constants_only(x):
    K = sparse.lil_array((20, 20))
    for i in range(20):
        K[i, i] = i + 1.0
    return linalg.expm(K.tocsc()).diagonal()[:4] * x


def written_in_a_branch(x):
    K = sparse.lil_array((4, 4))
    K[1] = x
    if x[0] > 0:
        K[0, :2] = x[1]
    return K


def on_one_path(x):
    A = CONSTANT
    if x[0] > 0:
        A = A * x[1]
    return A


def added_to_an_array(x):
    total = before = np.outer(x, x)
    total += CONSTANT
    total -= CONSTANT * x[0]
    return total, before


CONSTANT = sparse.csr_array(OTHER)
STORES = [
    written_in_a_branch,
    lambda x: written_in_a_branch(-x),
    on_one_path,
    lambda x: on_one_path(-x),
    added_to_an_array,
    by_reading,
    through_another_name,
    with_constants_only,
    lambda x: stored(CONSTANT, (0, 0), x[0]),
    lambda x: changed(CONSTANT, lambda A: A.setdiag(x)),
    lambda x: changed(CONSTANT, lambda A: setattr(A, "data", np.resize(x, 6))),
    lambda x: changed(CONSTANT, lambda A: np.multiply(A.data, x[0], out=A.data)),
    lambda x: changed(sparse.eye(4), lambda A: A.setdiag(x)),
    lambda x: scaled_in_place(CONSTANT, x),
    lambda x: scaled_in_place(CONSTANT.tolil(), x),
]


@pytest.mark.parametrize("f", STORES)
def test_a_plain_matrix_meets_traced_values(f):
    agrees(f, X)


VIEWS = {
    "tocoo": lambda A: A.tocoo(),
    "coo_array": sparse.coo_array,
    "own class": lambda A: type(A)(A),
    "copy": copy.copy,
    "T": lambda A: A.T,
    "real": lambda A: A.real,
    "reshape": lambda A: A.reshape(2, 8),
}


@pytest.mark.parametrize("name", VIEWS)
def test_values_are_shared_where_scipy_shares_them(name):
    def scaled_through(A, x):
        view = VIEWS[name](A)
        view *= x
        return A.toarray()

    def f(x):
        formats = ("csr", "csc", "coo", "dia", "bsr", "dok")
        return np.stack([scaled_through(sparse.csr_array(OTHER * x).asformat(k), x) for k in iter(formats)])

    np.testing.assert_allclose(gf.NoGrad(f)(1.5), f(1.5))


def test_a_write_in_place_is_seen_under_another_name():
    def f(x):
        bands, M = np.full((1, 3), x), sparse.csr_matrix(OTHER * x).todense()
        sparse.dia_array((bands, [0]), shape=(3, 3)).setdiag(5.0)
        other, K = M, sparse.lil_array(OTHER * x)
        sparse.lil_array(K)[0, 1] = x
        M += x
        M -= OTHER
        M *= OTHER
        M /= x
        return np.append(bands, np.asarray(other) + K.toarray())

    np.testing.assert_allclose(gf.NoGrad(f)(1.5), f(1.5))


def test_an_np_matrix_is_not_compared_by_identity():
    with pytest.raises(gf.TransformError, match=r"UNSUPPORTED_OP.*__eq__"):
        gf.NoGrad(lambda x: sparse.csr_matrix(OTHER * x).sum(1) == 3)(1.0)


def test_a_captured_matrix_is_guarded():
    A = sparse.csr_array(OTHER)
    f = gf.Jit(lambda x: A @ x + gf.NoGrad(lambda B: B.T @ x)(A))
    for _ in range(2):
        np.testing.assert_allclose(f(X), A @ X + A.T @ X)
        A.data[1] += 1


def write_outside(x):
    CONSTANT[0, 0] = x[0]


def write_after_a_branch(x):
    on_one_path(-x).data[0] = 1.0


def write_through_a_view(x):
    CONSTANT.T[0, 0] = x[0]


@pytest.mark.parametrize(
    ("f", "code", "words"),
    [
        (write_outside, "SIDE_EFFECT", "from outside"),
        (write_after_a_branch, "SIDE_EFFECT", "from outside"),
        (write_through_a_view, "SIDE_EFFECT", "cannot be stored"),
        (lambda x: sparse.csr_array(OTHER * x).data, "UNSUPPORTED_OP", "drops a zero"),
        (lambda x: (CONSTANT @ (CONSTANT * x[0])).data, "UNSUPPORTED_OP", "sum_duplicates"),
        (lambda x: (CONSTANT * x[0]).maximum(1), "UNSUPPORTED_OP", "fills the matrix"),
        (lambda x: (CONSTANT * x[0]).argmax(), "UNSUPPORTED_OP", "argmax"),
        (lambda x: (CONSTANT * x[0]).sum(out=x), "UNSUPPORTED_OP", "`out`"),
        (lambda x: linalg.eigs(CONSTANT * x[0], 1), "UNSUPPORTED_OP", "eigs"),
        (gf.Vmap(lambda s: CONSTANT * s), "UNSUPPORTED_TYPE", "batch"),
        (gf.Jacobian(lambda x: CONSTANT * x[0]), "UNSUPPORTED_TYPE", "Jacobian"),
    ],
)
def test_what_cannot_be_exact_is_refused(f, code, words):
    with pytest.raises(gf.TransformError, match=words) as caught:
        gf.NoGrad(f)(X)
    assert (caught.value.code, caught.value.location.file) == (code, __file__)
    np.testing.assert_array_equal(CONSTANT.toarray(), OTHER)


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda v, r: made(v, r + 1), ValueError),
        (lambda v, r: made(v, r - 1), ValueError),
        (lambda v, r: made(v, r) @ v, ValueError),
        (lambda v, r: made(v, r) + v[0], NotImplementedError),
        (lambda v, r: made(v, r).tocsr()[r + 1], IndexError),
        (lambda v, r: sparse.coo_matrix(made(v, r))[0], TypeError),
        (lambda v, r: sparse.hstack([made(v, r), sparse.eye(3)]), ValueError),
    ],
)
def test_errors_are_scipys(f, error):
    for function in (f, gf.NoGrad(f)):
        with pytest.raises(error):
            function(VALUES, ROWS)


def quadratic(A):
    return np.sum((A @ X) ** 2)


@pytest.mark.parametrize("cls", [*CLASSES[:5], sparse.dok_matrix, sparse.bsr_array])
def test_the_gradient_has_the_pattern_of_the_argument(cls):
    A = cls(made(VALUES))
    grads, pattern = gf.Grad(quadratic)(A).grads, gf.tree.map(np.ones_like, A)
    assert type(grads) is cls
    np.testing.assert_allclose(grads.toarray(), 2 * np.outer(A @ X, X) * pattern.toarray())
    stepped = gf.tree.map(lambda p, g: p - 0.1 * g, A, grads)
    np.testing.assert_allclose(stepped.toarray(), (A - 0.1 * grads).toarray())
    assert [x.dtype for x in gf.tree.leaves(A)] == [float]
    vector, unravel = gf.tree.ravel(A)
    assert_alike((unravel(vector), gf.tree.zeros_like(A)), (A, A * 0.0))


def test_a_new_pattern_does_not_compile_again():
    f = gf.Jit(gf.Grad(quadratic))
    for A in (CONSTANT, sparse.csr_array(OTHER.T)):
        np.testing.assert_allclose(f(A).grads.data, (2 * np.outer(A @ X, X))[A.nonzero()])
    assert f.cache_info().misses == 1


def test_every_transform_takes_a_matrix(tmp_path):
    A, other = CONSTANT, sparse.csr_array(OTHER.T)
    assert_alike(gf.Jvp(lambda A: A.power(2))((A,), (A,)).tangent, 2 * A.power(2))
    assert_alike(gf.Vjp(lambda A: A.power(2))(A)[1](A), (2 * A.power(2),))
    assert_alike(gf.Vmap(lambda A, x: A @ x, (None, 1))(A, WIDE), (A @ WIDE).T)
    assert gf.grad_check(quadratic, A)
    gf.save(tmp_path / "matrix", A)
    assert_alike(gf.load(tmp_path / "matrix", like=A), A)
    optimiser = gf.optim.Adam(0.1)
    step = gf.NoGrad(lambda A: gf.optim.apply_updates(A, optimiser.update(A, optimiser.init(A), A)[0]))
    np.testing.assert_allclose(step(A).toarray(), OTHER - 0.1 * np.sign(OTHER), 1e-6)
    with pytest.raises(ValueError, match="different places"):
        gf.tree.map(np.add, A, other)
    with pytest.raises(ValueError, match="different places"):
        gf.Jvp(quadratic)((A,), (other,))


def test_a_custom_function_takes_a_matrix():
    product = gf.Custom(lambda A, x: A @ x, result_like=lambda A, x: x)
    product.pushforward(lambda A, x, dA, dx, *, result: (result, dA @ x + A @ dx))
    grads = gf.Grad(lambda A: np.sum(product(A, X) ** 2))(CONSTANT).grads
    assert_alike(grads, gf.Grad(quadratic)(CONSTANT).grads)


def test_a_write_to_the_values_of_an_argument_reaches_the_caller():
    def double(A):
        A.data *= 2

    A = CONSTANT.copy()
    gf.NoGrad(double)(A)
    assert_alike(A, 2 * CONSTANT)


def test_work_costs_the_entries():
    n = 200_000  # a dense matrix would take 320 GB
    A = sparse.eye_array(n, k=1, format="csr")
    grads = gf.Grad(lambda A: ((A @ A + A.T)[1:, 1:] @ np.ones(n - 1)).sum())(A).grads
    assert grads.nnz == n - 1
    assert grads.data[5] == 3


def _through_a_slice(A, x):
    held = A.data[:2]
    A.max()
    return held[0]


def _through_a_transform(A, x):
    A.max()
    return gf.Grad(lambda B: B.data[0])(A).value


def _through_a_join(A, x):
    A.max()
    return (A if x > 0 else 2 * A).data[0]


@pytest.mark.parametrize("read", [_through_a_slice, _through_a_transform, _through_a_join])
def test_that_scipy_merged_duplicates_is_never_forgotten(read):
    def f(x):
        return read(sparse.csr_array(([1.0, 2.0, 3.0], [0, 0, 1], [0, 2, 3]), shape=(2, 2)) * x, x)

    with pytest.raises(gf.TransformError, match=r"merged|moving"):
        gf.NoGrad(f)(np.float64(1.5))

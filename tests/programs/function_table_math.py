"""Calls of the elementwise, scalar and linear algebra functions. See function_table.py."""

import math
import operator

import numpy as np

import gradfuse as gf
from tests.helpers.optional import scipy
from tests.programs.function_inputs import each, named

ON_REALS = named(
    np,
    "negative positive conjugate absolute fabs sign square reciprocal floor ceil trunc rint exp exp2 expm1 "
    "cbrt sin cos tan sinh cosh tanh arctan arcsinh deg2rad radians rad2deg degrees modf frexp fix sinc "
    "real imag",
)
ON_UNITS = named(np, "sqrt log log2 log10 log1p arcsin arccos arctanh")
ON_PAIRS = named(
    np,
    "add subtract multiply divide maximum minimum fmax fmin copysign floor_divide remainder fmod divmod "
    "hypot arctan2 logaddexp logaddexp2 heaviside nextafter",
)
COMPARISONS = named(np, "equal not_equal less less_equal greater greater_equal isclose allclose")
TESTS = named(np, "isnan isinf isfinite isposinf isneginf signbit logical_not")
ON_INTEGERS = named(
    np, "bitwise_and bitwise_or bitwise_xor left_shift right_shift gcd lcm power floor_divide"
)


def in_groups(row, functions, size):
    """Several functions to a row, as a compilation has a fixed cost."""
    return each(row, *(tuple(functions[k : k + size]) for k in range(0, len(functions), size)))


ELEMENTWISE = [
    *in_groups(lambda fs, x: [f(x) for f in fs], ON_REALS, 4),
    *in_groups(lambda fs, p: [f(p) for f in fs], ON_UNITS, 3),
    *in_groups(lambda fs, x, v: [f(x, v) for f in fs], ON_PAIRS, 3),
    lambda x, v: [f(x, v) for f in COMPARISONS],
    lambda h: [f(h) for f in TESTS],
    lambda i, n: [f(i, n) for f in ON_INTEGERS],
    lambda i, m: (
        np.invert(i),
        np.bitwise_count(i),
        np.logical_and(i, m),
        np.logical_or(i, m),
        np.logical_xor(i, m),
    ),
    lambda p, x, n: (
        np.power(p, x),
        np.float_power(p, x),
        np.arccosh(1 + p),
        np.ldexp(x, n),
        np.spacing(x) > 0,
    ),
    *in_groups(
        lambda fs, x: [f(x) for f in fs], named(scipy.special, "erf erfc ndtr log_ndtr expit log_expit"), 2
    ),
    *each(lambda f, p: f(p), *named(scipy.special, "erfinv ndtri logit gamma gammaln digamma")),
    *in_groups(
        lambda fs, p: [f(p) for f in fs], named(scipy.special, "log1p expm1 erfcinv entr softplus"), 5
    ),
    *each(lambda f, p, q: f(p, q), *named(scipy.special, "betaln xlogy xlog1py rel_entr huber")),
    lambda x, y, m: (np.where(m, x, y), np.clip(x, -1, 1), x.clip(y, None), np.add(x, 1, out=y, where=m)),
    lambda x, h: (
        np.round(x, 1),
        np.around(x),
        x.round(),
        np.nan_to_num(h),
        x.astype(int),
        np.astype(x, float),
    ),
    lambda x: (x.real, x.imag, x.conj(), x.conjugate()),
    lambda x: (np.add.reduce(x), np.maximum.accumulate(x, -1), np.subtract.outer(x, x), np.hypot.reduce(x)),
    lambda x, j, v: (np.add.at(x, (j, j), v), np.maximum.at(x, (1, j), v)),
]

# `.item()` gives the Python numbers.
PYTHON_NUMBERS = [
    *in_groups(
        lambda fs, a: [f(a.item()) for f in fs],
        named(
            math,
            "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh fabs degrees radians "
            "isnan isinf isfinite modf frexp asin acos atan asinh atanh erf erfc gamma lgamma "
            "floor ceil trunc signbit isnormal issubnormal",
        ),
        6,
    ),
    *in_groups(
        lambda fs, a, b: [f(a.item(), b.item()) for f in fs],
        named(math, "atan2 pow fmod copysign remainder nextafter fmax fmin"),
        6,
    ),
    lambda a, b: (math.acosh(1 + a), math.ulp(a) > 0, math.ldexp(a, 2), math.hypot(a, b), math.isclose(a, b)),
    lambda v, w: (math.dist(v.tolist(), w.tolist()), math.fsum(v.tolist()), math.prod(v.tolist())),
    *each(lambda f, v, w: f(v.tolist(), w.tolist()), *named(math, "sumprod")),
    lambda k: [f(k.item() + 7, 3) for f in (math.gcd, math.lcm, math.perm, math.comb)],
    lambda k: (math.isqrt(k.item() + 7), math.factorial(k.item() + 7), ~k.item()),
    lambda a, b: [f(a.item(), b.item()) for f in named(operator, "add sub mul truediv floordiv mod pow")],
    lambda a, b: [f(a.item(), b.item()) for f in [divmod, *named(operator, "eq ne lt le gt ge")]],
    lambda a: (-a.item(), +a.item(), abs(a.item()), round(a.item()), round(a.item(), 1)),
    lambda k: [f(k.item(), 2) for f in named(operator, "and_ or_ xor rshift lshift")],
]


def up_to_sign(vectors):
    """Eigenvectors and singular vectors are defined only so far."""
    return vectors * vectors


LINEAR_ALGEBRA = [
    lambda A, x: (np.linalg.solve(A, x), np.linalg.inv(A)),
    lambda A: (np.linalg.det(A), tuple(np.linalg.slogdet(A))),
    lambda S: (np.linalg.cholesky(S), np.linalg.eigvalsh(S)),
    lambda S: up_to_sign(np.linalg.eigh(S).eigenvectors),
    lambda x: tuple(np.linalg.qr(x.T)),
    lambda A: (up_to_sign(np.linalg.svd(A).U), np.linalg.svdvals(A)),
    lambda A: (np.linalg.pinv(A), np.linalg.matrix_rank(A), np.linalg.cond(A)),
    lambda A, x: np.linalg.lstsq(A[:, :2], x)[0],
    lambda A, x: (np.linalg.matrix_power(A, 3), np.linalg.multi_dot([x.T, A, x])),
    lambda x: (np.linalg.norm(x), np.linalg.vector_norm(x, ord=3)),
    lambda x: (np.linalg.norm(x, 1, axis=0), np.linalg.matrix_norm(x)),
    lambda A: (np.linalg.matmul(A, A), np.linalg.vecdot(A, A), np.linalg.tensordot(A, A)),
    lambda A, v: (np.linalg.outer(v, v), np.linalg.cross(A, A.T)),
    lambda A: (np.linalg.trace(A), np.linalg.diagonal(A), np.linalg.matrix_transpose(A)),
    lambda A, x: (np.linalg.tensorinv(A[:, None]), np.linalg.tensorsolve(A[:, None], x[:, 0], (1, 0))),
    lambda A, x: (scipy.linalg.solve(A, x), scipy.linalg.inv(A)),
    lambda S, x: scipy.linalg.solve(S, x, assume_a="pos"),
    lambda A, x: scipy.linalg.solve_triangular(A, x),
    lambda S, x: (scipy.linalg.cholesky(S), scipy.linalg.cho_solve(scipy.linalg.cho_factor(S), x)),
]

# What finite differences cannot referee: the gradient is stopped, or the second derivative is refused.
VALUES_ONLY = [lambda x: (gf.stop_gradient(2 * x), gf.relu(x))]

ROWS = ELEMENTWISE + PYTHON_NUMBERS + LINEAR_ALGEBRA + VALUES_ONLY

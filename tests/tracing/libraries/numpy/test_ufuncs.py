"""Ufuncs, their keywords and methods, and the other elementwise functions, against plain NumPy."""

import itertools

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.optional import special

pytestmark = pytest.mark.filterwarnings("ignore")
UFUNCS = {u.__name__: u for u in vars(np).values() if isinstance(u, np.ufunc) and not u.signature}
del UFUNCS["isnat"]
FLOATS = [0.0, -0.0, 0.3, -0.3, 0.5, 1.0, -1.0, 2.5, -3.5, 7.0, 1e-40, 1e30, -1e30, np.inf, -np.inf, np.nan]
X = np.array([[0.5, -1.5, 2.0], [3.0, 0.25, -0.75]])
N = np.array([[12, -18, 5], [7, 3, -2]], np.int32)
MASK = X > 0.4


def samples(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return np.array(FLOATS, dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    info = np.iinfo(dtype)
    return np.array([0, 1, 2, 6, 9, 100, info.max] + [-1, -4, info.min] * (info.min < 0), dtype)


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, tuple | list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif np.asarray(expected).dtype.kind == "f":
        eps = np.finfo(np.asarray(expected).dtype).eps
        np.testing.assert_allclose(actual, expected, rtol=8 * eps, atol=1e-44 * (eps > 1e-8), strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def check(f, *args):
    """Plain NumPy, the interpreter and native code agree on the result and on what the arguments become."""

    def run(transform):
        copies = [x.copy() if isinstance(x, np.ndarray) else x for x in args]
        return transform(*copies), copies

    def without_jit(*args):
        return gf.Grad(lambda s, *args: (s, f(*args)), aux=True)(0.0, *args).value[1]

    for transform in (without_jit, gf.Jit(f)):
        assert_same(run(transform), run(f))


@pytest.mark.parametrize("name", UFUNCS)
def test_every_ufunc_on_edge_values(name):
    ufunc, cases = UFUNCS[name], []
    for dtype in ["?", "i1", "i8", "u8", "f4", "f8"]:
        operands = [x.ravel() for x in np.meshgrid(*[samples(dtype)] * ufunc.nin)]
        if name == "ldexp":
            operands = np.meshgrid(
                samples(dtype), np.array([0, 3, -3, 140, -149, -1074, 1100, 2**40, -(2**40)])
            )
        if name == "power" and dtype[0] == "i":
            operands[1] = np.maximum(operands[1], 0)
        if name == "frexp" and np.frexp(np.inf)[1]:  # C leaves that exponent open, and ours is 0
            operands = [x[np.isfinite(x)] for x in operands]
        if name == "reciprocal" and dtype[0] != "f":
            operands = [x[x != 0] for x in operands]
        try:
            result = ufunc(*operands)
        except TypeError:
            with pytest.raises(TypeError):
                gf.Jit(lambda *xs: ufunc(*xs))(*operands)
            continue
        if (result[0] if ufunc.nout == 2 else result).dtype == np.float16:
            with pytest.raises(gf.TransformError, match="UNSUPPORTED_TYPE"):
                gf.Jit(lambda *xs: ufunc(*xs))(*operands)
        else:
            cases.append(tuple(operands))
    check(lambda cases: [ufunc(*operands) for operands in cases], cases)


PROGRAMS = {
    "weak numbers": lambda x, n: (x.astype("f4") * 2.5, n + 1, n / 2, np.add(n, 0.5), np.logical_and(x, 2)),
    "ints beyond the dtype": lambda x, n: (
        n.astype("u1") < -1,
        n.astype("u1") == 300,
        n < 2**63,
        n > -(2**70),
    ),
    "signed and unsigned": lambda x, n: [f(n, n.astype("u8")) for f in (np.less, np.equal, np.greater)],
    "out": lambda x, n: (np.exp(x[0], out=x), np.add(n, 1, n), np.negative(n, out=(x,))),
    "two outs": lambda x, n: (np.divmod(n, 5, out=(None, x)), np.modf(x * 0.3, x), np.frexp(x, out=(x, n))),
    "where": lambda x, n: (np.log(x, out=0 * x, where=x > 0), np.add(x, 1, out=x, where=MASK[0])),
    "masked powers": lambda x, n: np.power(2, n, out=n, where=n > 0),
    "dtype": lambda x, n: (np.add(n, n, dtype="f4"), np.sin(x, dtype=np.float32), np.less(x, n, dtype=bool)),
    "casting": lambda x, n: (
        np.multiply(x, 3, out=n, casting="unsafe"),
        np.add(x, x, dtype=int, casting="unsafe"),
    ),
    "powers": lambda x, n: (
        [x**p for p in (0, 1, 2, 3.0, 7, -1, -6, 13, 0.5, -0.5, 1.5, -2.5)] + [n**3, 2.0**n]
    ),
    "clip": lambda x, n: (np.clip(x, 0, 1), x.clip(max=x[0]), np.clip(n, 0.5, None), np.clip(x, 2, np.nan)),
    "clip integers": lambda x, n: (np.clip(n, -4, 6), np.clip(n, 5, 1, out=x)),
    "round": lambda x, n: (np.round(x), (x / 7).round(3), np.around(99 * x, -1), np.round(n, -1), n.round(2)),
    "nan_to_num": lambda x, n: (
        np.nan_to_num(np.log(x - 0.5)),
        np.nan_to_num(1 / (x - 2), posinf=9),
        np.fix(x),
    ),
    "in place nan_to_num": lambda x, n: np.nan_to_num(np.sqrt(x, out=x), copy=False, nan=-1),
    "sinc": lambda x, n: (np.sinc(x / 7), np.sinc(0 * n), np.sinc(x.astype("f4") / 7)),
    "isclose": lambda x, n: (
        np.isclose(x, x + 1e-5),
        np.isclose(n, 5, atol=2),
        np.allclose(x, x * (1 + 1e-9)),
    ),
    "isclose to nan": lambda x, n: (np.isclose(x**0.5, x**0.5, equal_nan=True), np.isclose(x / 0, np.inf)),
    "real": lambda x, n: (x.real, np.imag(x), n.conj(), np.isposinf(x / 0), np.isneginf(x / 0)),
    "astype": lambda x, n: (x.astype(int), n.astype("f4", casting="unsafe"), np.astype(x, bool)),
    "outer": lambda x, n: (
        np.subtract.outer(x, n[0]),
        np.less.outer(x[0], 1),
        special.xlogy.outer(n[1], abs(x)),
    ),
    "reduce keywords": lambda x, n: [
        np.add.reduce(n, None, keepdims=True),
        np.maximum.reduce(x, (0, 1), initial=0.3, where=x < 0.4),
        np.multiply.reduce(n, dtype="f4", where=MASK),
        np.subtract.reduce(x, -1, initial=x[0, 0], where=MASK),
        np.logaddexp.reduce(x, None),
        np.add.reduce(n, out=x[0]),
        np.hypot.reduce(x[:0]),
        np.add.reduce(x[0, 0]),
    ],
    "at": lambda x, n: [
        np.add.at(x, (0, slice(None)), 1.5),
        np.subtract.at(x, 1, n[0]),
        np.multiply.at(n, 0, 1.5),
        np.sin.at(x, (..., 2)),
    ],
    "at through masks": lambda x, n: [
        np.add.at(x, n > 4, 2),
        np.negative.at(n, MASK),
        np.divide.at(x, [], 2),
    ],
    "at repeated": lambda x, n: [
        f.at(x, ([0, 0, 1, -1], n[1, 1] - np.array([1, 1, 2, 2])), x[0, 0] + np.arange(4))
        for f in (np.add, np.subtract, np.maximum, np.multiply, np.divide, np.logical_and)
    ],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name):
    check(PROGRAMS[name], X, N)


@pytest.mark.parametrize(
    "name", ["add", "multiply", "minimum", "logical_or", "logical_xor", "subtract", "divide", "fmax", "hypot"]
)
def test_reduce_and_accumulate(name):
    ufunc, cube = UFUNCS[name], np.arange(1, 25).reshape(2, 3, 4) % 5 - 1

    def f(*arrays):
        return [
            method(x, axis) for x in arrays for method in (ufunc.reduce, ufunc.accumulate) for axis in (0, -1)
        ]

    check(f, cube * 0.7, *([] if name == "hypot" else [cube[0].astype("i2")]))


def test_integer_folds():
    check(lambda n: [f.reduce(n) for f in (np.gcd, np.lcm, np.bitwise_and, np.floor_divide)], N)
    check(lambda flags: (np.add.reduce(flags), np.equal.accumulate(flags, 1)), MASK)


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x, n: np.add(x, x, out=n), TypeError),
        (lambda x, n: np.add(x, n, casting="no"), TypeError),
        (lambda x, n: np.add(x, x, out=x[0]), ValueError),
        (lambda x, n: np.add(x, x, out=x, where=n), TypeError),
        (lambda x, n: n**n, ValueError),
        (lambda x, n: n**-1, ValueError),
        (lambda x, n: n.astype("u1") + 300, OverflowError),
        (lambda x, n: np.subtract.reduce(x, None), ValueError),
        (lambda x, n: np.maximum.reduce(x[:0]), ValueError),
        (lambda x, n: np.maximum.reduce(x, where=x > 0), ValueError),
        (lambda x, n: np.sin.reduce(x), ValueError),
        (lambda x, n: np.add.at(x, n[0, 0], 1), IndexError),
        (lambda x, n: x.astype(int, casting="safe"), TypeError),
    ],
)
def test_errors_are_numpys(f, error):
    for function in (f, gf.Jit(f)):
        with pytest.raises(error):
            function(X.copy(), N.copy())


def test_traced_python_ints_compare_by_value():
    for k, dtype in itertools.product([-300, 3, 300], ["u1", "u8"]):
        check(lambda n, k: (n < k, k == n), N.astype(dtype), k)


@pytest.mark.parametrize("dtype", ["u1", "i4", "u8"])
@pytest.mark.parametrize("size", [3, 300, 2**40])
def test_a_bound_beyond_the_dtype_clips_nothing_or_overflows_as_in_numpy(dtype, size):
    n = N.astype(dtype)
    for f in (lambda n, k: np.clip(n, -k, k), lambda n, k: n.clip(-size, size)):
        try:
            f(n, size)
        except OverflowError:  # NumPy 2.0
            with pytest.raises(OverflowError):
                gf.Jit(f)(n, size)
        else:
            check(f, n, size)


def test_the_square_of_a_mask_has_the_dtype_that_numpy_gives_it():
    def powers(mask):
        return mask**2, mask**3, mask[0] ** 2, np.power(mask, 2)

    mask = np.array([True, False])
    assert repr(gf.Jit(powers)(mask)) == repr(powers(mask))

"""Every public function of NumPy, SciPy and Python's numeric modules, called on a tape's variables.

The calls are generated from those modules' own names. Each must raise, or give the plain call's value and the
slope of its central differences.
"""

import builtins
import copy
import importlib
import numbers
import operator
import pickle
import warnings

import numpy as np
import pytest

import gradfuse as gf

MODULES = [
    *("numpy", "numpy.linalg", "numpy.fft", "numpy.lib.scimath", "numpy.ma", "numpy.lib.stride_tricks"),
    *("numpy.polynomial.polynomial", "numpy.polynomial.chebyshev", "numpy.rec"),
    *("math", "cmath", "operator", "statistics", "fractions", "decimal", "heapq"),
    *("scipy.special", "scipy.linalg", "scipy.fft", "scipy.integrate", "scipy.interpolate", "scipy.ndimage"),
    *("scipy.signal", "scipy.stats", "scipy.sparse", "scipy.spatial.distance"),
]
# These use files, change settings, run tests, draw at random or give memory that was never written.
LEFT_OUT = (
    *("load", "save", "from", "genfrom", "memmap", "tofile", "dump", "info", "show_", "test", "set_", "sete"),
    *("setb", "setc", "register", "empty", "ndarray", "recarray", "masked_all", "as_strided", "rand"),
    *("bootstrap", "monte_carlo", "permutation_test", "qmc_quad", "goodness_of_fit", "find", "getcontext"),
    *("distance_transform", "squareform"),  # SciPy's C code crashes on an array of rank 0, or of objects
)
# NumPy itself gives other values for an array of objects than for one of floats.
ON_OBJECTS = ("logical_and", "logical_or", "alltrue", "sometrue", "tobytes", "ids(", "__array_interface__")
EXCUSED = (
    *ON_OBJECTS,
    *("finfo", "default_fill_value", "common_fill_value"),  # they describe a type
    *("pow.reduce", "power.reduce", "arctan2.reduce", "atan2.reduce"),  # NumPy skips operands on some CPUs
    *("fdtridfd", "stdtridf"),  # a search that gives up returns 1e100, which swallows the differences
    "bdtrin(vector, int",  # at a probability of 1, every count up to k is a root
    *("std(scalar)", "jensenshannon(two scalars)"),  # a root of zero, whose slope is NaN
)
BUILTINS = "abs bool complex divmod float int list max min pow round sorted sum tuple bytes memoryview"

START = np.array([0.62, 0.27, 0.83, 0.16, 0.41, 0.74, 0.35, 0.58, 0.93, 0.47, 0.21, 0.69])
PLAIN = np.array([0.3, 0.55, 0.8])
# Each makes arguments of one vector, which is plain or a variable.
ARGUMENTS = {
    "scalar": lambda x: (x[0],),
    "vector": lambda x: (x[:3],),
    "matrix": lambda x: (x[:9].reshape(3, 3),),
    "symmetric": lambda x: (x[:9].reshape(3, 3) @ x[:9].reshape(3, 3).T,),
    "list": lambda x: ([x[0], x[1], x[2]],),
    "np.array": lambda x: (np.array([x[0], x[1], x[2]]),),
    "two scalars": lambda x: (x[0], x[1]),
    "two vectors": lambda x: (x[:3], x[3:6]),
    "matrix, vector": lambda x: (x[:9].reshape(3, 3), x[9:]),
    "vector, int": lambda x: (x[:3], 2),
    "vector, complex": lambda x: (x[:3], 1 + 2j),
    "plain, scalar": lambda x: (PLAIN.copy(), x[0]),
    "plain, vector": lambda x: (PLAIN.copy(), x[:3]),
    "three vectors": lambda x: (x[:3], x[3:6], x[6:9]),
    "plain, int, scalar": lambda x: (PLAIN.copy(), 1, x[0]),
    "vector, int, scalar": lambda x: (x[:3], 1, x[5]),
}


def members(module):
    module = importlib.import_module(module)
    names = getattr(module, "__all__", None) or dir(module)
    found = {name: getattr(module, name, None) for name in names if not name.startswith(("_", *LEFT_OUT))}
    densities = {name: getattr(x, "logpdf", getattr(x, "logpmf", x)) for name, x in found.items()}
    return {name: member for name, member in densities.items() if callable(member)}


def array_members():
    def use(name):
        return lambda x, *rest: member(*rest) if callable(member := getattr(x, name)) else member

    skipped = (
        *LEFT_OUT,
        "__init",
        "__new",
        "__class",
        "__del",
        "__set",
        "__reduce",
        "__get",
        "ctypes",
        "base",
    )
    names = {*dir(np.ndarray), *dir(np.float64)} - {"__dir__", "__sizeof__", "__hash__", "__array_priority__"}
    return {name: use(name) for name in sorted(names) if not name.startswith(skipped)}


def ufunc_methods():
    ufuncs = {name: member for name, member in members("numpy").items() if isinstance(member, np.ufunc)}
    methods = ("reduce", "accumulate", "outer", "at")
    return {f"{name}.{how}": getattr(f, how) for name, f in ufuncs.items() if f.nin == 2 for how in methods}


def conversions():
    found = {name: getattr(builtins, name) for name in BUILTINS.split()}
    found |= {"copy": copy.copy, "deepcopy": copy.deepcopy, "pickle": lambda x: pickle.loads(pickle.dumps(x))}
    for dtype in (complex, np.complex64, np.float32, np.float16, np.longdouble, object, str, bytes):
        found[f"astype({dtype})"] = lambda x, dtype=dtype: x.astype(dtype).astype(complex)
        found[f"asarray({dtype})"] = lambda x, dtype=dtype: np.asarray(x, dtype).astype(complex)
        found[f"sum({dtype})"] = lambda x, dtype=dtype: np.sum(x, dtype=dtype)
    for dtype in (np.int64, np.uint8, "V8", [("a", float)]):
        found[f"view({dtype})"] = lambda x, dtype=dtype: x.view(dtype).view(float)
    return found | {"tobytes": lambda x: np.frombuffer(x.tobytes()), "flat": lambda x: list(x.flat)}


def total(y, depth=0):
    """A weighted sum of the numbers in a result, with the real and imaginary parts of complex ones."""
    if type(y).__name__ == "Variable" or (type(y) is np.ndarray and y.dtype.kind == "f"):
        return np.sum(y * np.cos(np.arange(y.size)).reshape(y.shape))
    if isinstance(y, np.ndarray | np.generic) and y.dtype.kind != "O":
        y = np.asarray(y)
        parts = (y.real.astype(float), y.imag.astype(float)) if y.dtype.kind in "biufc" else ()
        return sum(weight * total(part) for weight, part in enumerate(parts, 1))
    if isinstance(y, numbers.Number):
        return total(np.complex128(y))
    if isinstance(y, np.ndarray | list | tuple):
        parts = np.asarray(y).flat if isinstance(y, np.ndarray) else y
    else:
        parts = y.values() if isinstance(y, dict) else getattr(y, "__dict__", {}).values()
    is_data = depth < 3 and not isinstance(y, type)
    return sum(np.cos(k) * total(part, depth + 1) for k, part in enumerate(parts)) if is_data else 0.0


def outcome(function, make, x):
    args = make(x * 1.0)
    return total(function(*args)) + 0.3 * total(args) + np.sum(x)


def verdict(function, make):
    """None if the tape or the plain call raises. Otherwise whether the two agree."""
    try:
        tape = gf.Tape()
        variable = tape.var(START)
        tape.backward(found := outcome(function, make, variable))
        value = outcome(function, make, START)
        above, below = (
            np.array([outcome(function, make, START + step) for step in size * np.eye(len(START))])
            for size in (1e-4, -1e-4)
        )
    except Exception:
        return None
    slopes = (above - below) / 2e-4
    if not np.allclose((above - value) / 1e-4, slopes, rtol=0.05, atol=0.01):  # a kink, a jump or a NaN
        return None
    return np.allclose([found.value, *tape.grad(variable)], [value, *slopes], rtol=2e-3, atol=2e-3)


def sweep(functions):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return {
            f"{name}({kind})": verdict(function, make)
            for name, function in functions.items()
            for kind, make in ARGUMENTS.items()
        }


@pytest.mark.parametrize("source", [*MODULES, array_members, ufunc_methods, conversions])
@pytest.mark.sweep
def test_a_tape_follows_a_call_or_raises(source):
    verdicts = sweep(source() if callable(source) else members(source))
    assert verdicts
    wrong = [call for call, agrees in verdicts.items() if agrees is False]
    assert [call for call in wrong if not call.startswith(EXCUSED)] == []


def test_the_sweep_tells_following_from_dropping():
    verdicts = sweep({"sin": np.sin, "value": lambda x: getattr(x, "value", x), "neg": operator.neg})
    assert [verdicts[f"{name}(vector)"] for name in ("sin", "value", "neg")] == [True, False, True]

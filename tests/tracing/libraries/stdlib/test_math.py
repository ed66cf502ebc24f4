"""The `math` module on traced numbers gives Python's values, types and errors."""

import itertools
import math
import subprocess
import sys

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.tracing.core.registry import implementation_of

FLOATS = [
    0.0,
    -0.0,
    0.3,
    -0.5,
    1.0,
    1.5,
    -3.5,
    3.0,
    7.5,
    5e-324,
    1e300,
    -1e300,
    math.inf,
    -math.inf,
    math.nan,
]
INTEGERS = [0, 1, 2, 5, 12, 20, 21, 62, 66, 67, -1, -18, 2**52 + 1, 3037000499**2 - 1, 2**63 - 1, -(2**63)]
UNARY = """acos acosh asin asinh atan atanh cbrt ceil cos cosh degrees erf erfc exp exp2 expm1 fabs floor
    frexp gamma isfinite isinf isnan lgamma log log10 log1p log2 modf radians sin sinh
    sqrt tan tanh trunc ulp"""
BINARY = "atan2 copysign fmod hypot isclose log nextafter pow remainder"
CASES = [
    *((name, [FLOATS]) for name in UNARY.split()),
    *((name, [FLOATS, FLOATS]) for name in BINARY.split()),
    *((name, [INTEGERS]) for name in ("factorial", "isqrt", "floor", "sqrt")),
    *((name, [INTEGERS, INTEGERS]) for name in ("gcd", "lcm")),
    *((name, [INTEGERS, INTEGERS[:12]]) for name in ("comb", "perm")),
    ("ldexp", [FLOATS, INTEGERS]),
]


def traced(function):
    return lambda *args, **keywords: function(*args, **keywords)


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        assert actual == (
            pytest.approx(expected, 4e-15, 0, nan_ok=True) if type(actual) is float else expected
        )


@pytest.mark.parametrize(("name", "domains"), CASES, ids=[name for name, _ in CASES])
def test_against_python(name, domains):
    function = getattr(math, name)
    native = gf.Jit(traced(function))
    gives_int = (domains[0] is INTEGERS and name != "sqrt") or name in ("floor", "ceil", "trunc")
    for point in itertools.product(*domains):
        try:
            expected = 2**64 if name == "factorial" and point[0] > 100 else function(*point)
        except (ValueError, OverflowError, ZeroDivisionError) as error:
            if gives_int:
                with pytest.raises(type(error)):
                    native(*point)
            elif name != "log" or len(point) == 1:
                assert not math.isfinite(native(*point)), point
            continue
        if gives_int and not -(2**63) <= expected < 2**63:
            with pytest.raises(OverflowError):
                native(*point)
        else:
            assert_same(native(*point), expected)
    assert native.cache_info().misses == 1


@pytest.mark.skipif(not hasattr(math, "fmax"), reason="new in Python 3.15")
def test_the_classes_and_extremes_of_floats():
    def f(x):
        return math.fmax(x, 0.5), math.fmin(x, 0.5), math.signbit(x), math.isnormal(x), math.issubnormal(x)

    native = gf.Jit(f)
    for x in (2.0, -0.0, -1e-310, 2.0**-1022, -math.inf, math.nan):
        assert repr(native(x)) == repr(f(x))


def test_all_of_math_is_covered():
    missing = {
        name for name, f in vars(math).items() if name[0] != "_" and callable(f) and not implementation_of(f)
    }
    assert missing <= {"fma", "prod"}  # capture follows prod as a loop


def test_numpy_scalars_become_python_numbers():
    for function, x in itertools.product(
        [math.sqrt, math.floor], [np.float32(2.5), np.uint8(7), np.array(2.0)]
    ):
        assert_same(gf.Jit(traced(function))(x), function(x))
    with pytest.raises(TypeError):
        gf.Jit(traced(math.sqrt))(np.ones(3))
    with pytest.raises(TypeError):
        gf.Jit(traced(math.factorial))(3.0)


def test_functions_of_many_numbers():
    terms = [1e100, 0.1, 1e50, 0.2, -1e100, -1e50, 0.3]
    for numbers in (terms, np.array(terms), [1.0, math.inf]):
        assert_same(gf.Jit(traced(math.fsum))(numbers), math.fsum(numbers))
    assert gf.Grad(traced(math.fsum))(terms).grads == [1.0] * 7
    for numbers in ([2, 3, 7], [2, 0.5], np.array([1.5, 3.0])):
        assert_same(gf.Jit(traced(math.prod))(numbers, start=2), math.prod(numbers, start=2))
    assert_same(gf.Jit(traced(math.hypot))(3e200, 4e200, -12e200), 13e200)
    assert_same(gf.Jit(traced(math.dist))((1, 2.0), np.array([4.0, 6.0])), 5.0)
    assert_same(gf.Jit(traced(math.gcd))(12, 18, 8), 2)


def test_special_functions_need_no_scipy(tmp_path):
    program = """
import math, sys
sys.modules["scipy"] = None
import gradfuse as gf
slope, curvature = gf.Grad(gf.Grad(lambda x: math.lgamma(x)))(1.0)
assert abs(slope + 0.5772156649015329) < 1e-15 and abs(curvature - math.pi**2 / 6) < 1e-15
"""
    (tmp_path / "program.py").write_text(program)
    subprocess.run([sys.executable, tmp_path / "program.py"], check=True, timeout=60)


def test_a_series_may_pass_the_last_factorial_that_fits():
    def series(x):
        total = 0.0
        for k in range(100):
            total += x**k / math.factorial(k)
        return total + math.fsum(math.sin(k * x) for k in range(3))

    value, slope = gf.Jit(gf.Grad(series))(1.5)
    assert value == pytest.approx(series(1.5), 1e-14)
    assert slope == pytest.approx(math.exp(1.5) + math.cos(1.5) + 2 * math.cos(3), 1e-14)

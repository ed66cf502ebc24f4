"""Each approximated primitive keeps its bound in docs/reference/accuracy.md, with mpmath as the referee."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import mpmath
import numpy as np
import pytest

import gradfuse as gf
from gradfuse.ir.elementwise import PRIMITIVES, Elementwise
from gradfuse.ir.special import FUNCTIONS
from tests.helpers.native_math import BASELINE, EMITTED, EXACT_ON_FLOATS, run_native
from tests.helpers.optional import special

mp = mpmath.mp.clone()
mp.prec = 120
COUNT = 60  # arguments of each sort


def anywhere(rng, dtype):
    """Arguments of every magnitude and both signs, and more where the ranges of a function meet."""
    info = np.finfo(dtype)
    sizes = [
        2 ** rng.uniform(info.minexp - info.nmant, info.maxexp, COUNT),
        *(rng.uniform(0, top, COUNT) for top in (1, 3, 10, 40, 1.05 * info.maxexp * np.log(2), 1e5)),
        1 + rng.choice([-1, 1], COUNT) * 2 ** rng.uniform(-info.nmant, 0, COUNT),
        np.floor(2 ** rng.uniform(0, 40, COUNT)) * np.pi / 2,
        [info.max, info.tiny, info.smallest_subnormal, 0.5, 1.5, 2.5, 8.5, 171.6, np.log(info.max) - 1e-3],
    ]
    sizes = np.concatenate(sizes).astype(dtype)
    return np.concatenate([sizes, -sizes])


def one(rng, dtype):
    return [anywhere(rng, dtype)]


def two(rng, dtype):
    return [anywhere(rng, dtype), rng.permutation(anywhere(rng, dtype))]


def powers(rng, dtype):
    """Results of every magnitude, which most pairs of arguments do not give."""
    base = abs(anywhere(rng, dtype))
    exponent = rng.uniform(-1.1, 1.1, len(base)) * np.log(np.finfo(dtype).max) / np.log(base)
    return [base, np.nan_to_num(exponent).astype(dtype)]


def within(low, high, arguments=one):
    def sample(rng, dtype):
        operands = arguments(rng, dtype)
        inside = np.all([(low < x) & (x < high) for x in np.array(operands, float)], axis=0)
        return [x[inside] for x in operands]

    return sample


def ndtri(p):
    if p > 0.5:
        return -ndtri(1 - p)
    return mp.findroot(lambda x: mp.log(mp.ncdf(x) / p), special.ndtri(float(p)), verify=False)


def log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def gammaln(x):
    return mp.loggamma(x).real if x > 0 or x % 1 else mp.inf


def betaln(a, b):
    with mp.extraprec(1100):
        return gammaln(a) + gammaln(b) - gammaln(a + b)


def log_sum(a, b, base):
    return max(a, b) + mp.log1p(mp.mpf(base) ** -abs(a - b)) / mp.log(base)


class Case(NamedTuple):
    exact: Callable
    ulps: float
    arguments: Callable = one
    floor: Callable = lambda *operands: 0  # errors count in ULP of this, if it is above the result


ABOVE_ZERO = within(0, np.inf)
CASES = {
    "exp": Case(mp.exp, 1.5, within(-1e9, 1e9)),
    "expm1": Case(mp.expm1, 2.5, within(-1e9, 1e9)),
    "log": Case(mp.log, 2, ABOVE_ZERO),
    "log2": Case(lambda x: mp.log(x, 2), 2.5, ABOVE_ZERO),
    "log10": Case(mp.log10, 1, ABOVE_ZERO),
    "log1p": Case(mp.log1p, 2.5, within(-1, np.inf)),
    "power": Case(mp.power, 1, powers),
    "cbrt": Case(lambda x: mp.sign(x) * mp.cbrt(abs(x)), 1),
    "hypot": Case(mp.hypot, 1.5, two),
    "direction": Case(lambda a, b: a / mp.hypot(a, b), 4, two),
    "sin": Case(mp.sin, 3),
    "cos": Case(mp.cos, 3),
    "tan": Case(mp.tan, 3.5),
    "arcsin": Case(mp.asin, 3, within(-1, 1)),
    "arccos": Case(mp.acos, 3, within(-1, 1)),
    "arctan2": Case(mp.atan2, 3, two),
    "sinh": Case(mp.sinh, 2, within(-1e9, 1e9)),
    "cosh": Case(mp.cosh, 2, within(-1e9, 1e9)),
    "tanh": Case(mp.tanh, 3),
    "sech2": Case(lambda x: mp.sech(x) ** 2, 3, within(-1e9, 1e9)),
    "arcsinh": Case(mp.asinh, 3),
    "arccosh": Case(mp.acosh, 3, within(1, np.inf)),
    "arctanh": Case(mp.atanh, 3, within(-1, 1)),
    "logaddexp": Case(partial(log_sum, base=mp.e), 3, within(-1e9, 1e9, two), lambda a, b: 1),
    "expit": Case(lambda x: 1 / (1 + mp.exp(-x)), 3, within(-1e9, 1e9)),
    "xlogy": Case(lambda x, y: x * mp.log(y), 4, within(0, np.inf, two)),
    "xlog1py": Case(lambda x, y: x * mp.log1p(y), 4, within(0, np.inf, two)),
    "erf": Case(mp.erf, 2),
    "erfc": Case(mp.erfc, 8, within(-1e9, 1e9)),
    "erfinv": Case(mp.erfinv, 6, within(-1, 1)),
    "ndtri": Case(ndtri, 6, within(0, 1)),
    "log_ndtr": Case(log_ndtr, 10, within(-1e9, 1e9)),
    "log_ndtr_slope": Case(lambda x: mp.npdf(x) / mp.ncdf(x), 8, within(-1e6, 1e6)),
    "gamma": Case(lambda x: mp.gamma(x) if x > 0 or x % 1 else mp.nan, 10, within(-1e9, 1e9)),
    "gammaln": Case(gammaln, 10, floor=lambda x: 8 * (x < 0)),
    "digamma": Case(lambda x: mp.digamma(x) if x > 0 or x % 1 else mp.nan, 8, floor=lambda x: 16 * (x < 0)),
    "i0": Case(partial(mp.besseli, 0), 10, within(-80, 80)),
    "i1": Case(partial(mp.besseli, 1), 10, within(-80, 80)),
    "i0e": Case(lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), 10, within(-1e30, 1e30)),
    "i1e": Case(lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), 10, within(-1e30, 1e30)),
    "betaln": Case(betaln, 8, within(0, 1e300, two), lambda a, b: max(16, abs(gammaln(min(a, b))))),
}


def worst_error(actual, exact, floors):
    """In units of the last place, with the position. An overflow counts as the next power of two."""
    info, errors = np.finfo(actual.dtype), []
    limit = mp.ldexp(1, info.maxexp)
    for got, want, floor in zip(actual.tolist(), exact, floors):
        if mp.isnan(want) or mp.isnan(got):
            errors.append(0 if mp.isnan(want) and mp.isnan(got) else np.inf)
            continue
        got, want = (max(-limit, min(limit, mp.mpf(x))) for x in (got, want))
        exponent = mp.frexp(max(abs(want), floor, mp.mpf(float(info.tiny))))[1]
        errors.append(float(mp.ldexp(abs(got - want), info.nmant + 1 - exponent)))
    return max(errors), np.argmax(errors)


def test_every_float_primitive_is_exact_or_has_a_bound():
    assert {name for name, p in EMITTED.items() if "f" in p.kinds} == {*CASES, *EXACT_ON_FLOATS}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CASES)
@np.errstate(all="ignore")
def test_error_bound(name, dtype):
    case, op = CASES[name], Elementwise(name)
    operands = case.arguments(np.random.default_rng(0), dtype)
    points = [[mp.mpf(x) for x in point] for point in zip(*(x.tolist() for x in operands))]
    exact, floors = [case.exact(*point) for point in points], [case.floor(*point) for point in points]
    results = [run_native(op, *operands, lanes=7), run_native(op, *operands, lanes=4, target=BASELINE)]
    np.testing.assert_array_equal(run_native(op, *operands), results[0], "scalars have other bits")
    for result in [*results, *(op.evaluate(*operands) if name in FUNCTIONS else ())]:
        error, place = worst_error(result, exact, floors)
        assert error <= case.ulps, [x[place] for x in operands]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", sorted(CASES))
@np.errstate(all="ignore")
def test_zeros_infinities_and_nans(name, dtype):
    edges = np.array([0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.75, 1e30, -1e30, np.inf, -np.inf, np.nan], dtype)
    if name == "betaln":
        edges = edges[(edges >= 0) & (edges < np.inf)]
    operands = [x.ravel() for x in np.meshgrid(*[edges] * PRIMITIVES[name].arity)]
    (expected,) = Elementwise(name).evaluate(*operands)
    if name in FUNCTIONS and hasattr(special, name):
        reference = getattr(special, name)(*operands)
        np.testing.assert_allclose(expected, abs(reference) if name == "gammaln" else reference, rtol=1e-5)
    actual = run_native(Elementwise(name), *operands, lanes=3)
    np.testing.assert_allclose(actual, expected, rtol=16 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


def test_round_results_are_exact():
    k = np.arange(1.0, 23.0)
    tens = np.array([10**n for n in range(1, 23)], float)
    assert (run_native(Elementwise("power"), 10 + 0 * k, k) == tens).all()
    assert (run_native(Elementwise("log10"), tens) == k).all()
    assert (run_native(Elementwise("log2"), 2**k) == k).all()
    assert (run_native(Elementwise("cbrt"), k**3) == k).all()
    assert (run_native(Elementwise("gamma"), k[:15] + 1) == np.cumprod(k[:15])).all()
    base, exponent = (x.ravel() for x in np.meshgrid(np.arange(2, 40), np.arange(10)))
    assert (run_native(Elementwise("power"), base * 1.0, exponent * 1.0) == base**exponent).all()


def power_by(exponent, ulps):
    return lambda x: x**exponent, Case(lambda x: x**exponent, ulps, ABOVE_ZERO)


COMPOSED = {
    "exp2": (np.exp2, Case(lambda x: 2**x, 1, within(-1e9, 1e9))),
    "arctan": (np.arctan, Case(mp.atan, 3)),
    "sinc": (np.sinc, Case(mp.sincpi, 4, within(-1e30, 1e30), lambda x: 1)),
    "logaddexp2": (np.logaddexp2, Case(partial(log_sum, base=2), 4, within(-1e9, 1e9, two), lambda a, b: 1)),
    "log_expit": (special.log_expit, Case(lambda x: -log_sum(0, -x, mp.e), 4, within(-1e9, 1e9))),
    "logit": (special.logit, Case(lambda p: mp.log(p / (1 - p)), 4, within(0, 1))),
    "ndtr": (special.ndtr, Case(mp.ncdf, 8, within(-1e9, 1e9))),
    **{f"x**{n}": power_by(n, 4) for n in (-2.5, -1.5, -0.5, 1.5, 2.5)},
    **{f"x**{n}": power_by(n, max(n, -2 * n)) for n in (-12, -3, 3, 12)},
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", COMPOSED)
@np.errstate(all="ignore")
def test_error_bound_of_composed_functions(name, dtype):
    function, case = COMPOSED[name]
    operands = case.arguments(np.random.default_rng(0), dtype)
    for point, result in zip(zip(*operands), gf.Jit(lambda *xs: function(*xs))(*operands)):
        point = [mp.mpf(float(x)) for x in point]
        error, _ = worst_error(result[None], [case.exact(*point)], [case.floor(*point)])
        assert error <= case.ulps + (2 * min(point[0], 0) ** 2 if name == "ndtr" else 0), point

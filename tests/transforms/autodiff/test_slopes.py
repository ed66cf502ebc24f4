"""First and second derivatives of elementwise functions at extreme arguments, and the rules at kinks."""

import mpmath
import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.optional import special

mp = mpmath.mp.clone()
mp.dps = 700  # enough for a numerical second derivative of 1e-300 beside a value of 1e150

NEAR_ONE = [1e-30, 1e-8, 0.3, -0.7, 1 - 1e-12, -1 + 1e-15]
WIDE = [1e-100, 1e-9, 0.6, 3.0, 1e9, 1e100]
SIGNED = [*WIDE, -0.6, -1e100]
TAILS = [1e-30, 1e-9, -0.8, 2.5, 40.0, -40.0, 700.0, -700.0]
CHANCES = [1e-100, 1e-9, 0.2, 0.5 + 1e-12, 0.6, 1 - 1e-12]


def ndtri(p):
    return mp.sqrt(2) * mp.erfinv(2 * p - 1)


def betaln(a, b):
    return mp.log(abs(mp.beta(a, b)))


CASES = {
    "expm1": (np.expm1, mp.expm1, TAILS),
    "exp2": (np.exp2, lambda x: 2**x, TAILS),
    "log1p": (np.log1p, mp.log1p, WIDE),
    "log2": (np.log2, lambda x: mp.log(x, 2), WIDE),
    "log10": (np.log10, mp.log10, WIDE),
    "cbrt": (np.cbrt, mp.cbrt, WIDE),
    "reciprocal": (np.reciprocal, lambda x: 1 / x, SIGNED),
    "x**-6": (lambda x: x**-6, lambda x: x**-6, [1e-35, 0.7, -3.0, 1e35]),
    "x**-1.5": (lambda x: x**-1.5, lambda x: x**-1.5, [1e-80, 0.7, 1e80]),
    "x**x": (lambda x: x**x, lambda x: x**x, [1e-100, 0.7, 100.0]),
    "tan": (np.tan, mp.tan, [1e-30, 0.5, np.pi / 2, 1e22]),
    "arcsin": (np.arcsin, mp.asin, NEAR_ONE),
    "arccos": (np.arccos, mp.acos, NEAR_ONE),
    "arctan": (np.arctan, mp.atan, SIGNED),
    "arctan2 in y": (lambda y: np.arctan2(y, 2.0), lambda y: mp.atan2(y, 2), SIGNED),
    "arctan2 in x": (lambda x: np.arctan2(1e-150, x), lambda x: mp.atan2(1e-150, x), [3e-150, -1e-170, 1.0]),
    "sinh": (np.sinh, mp.sinh, TAILS),
    "cosh": (np.cosh, mp.cosh, TAILS),
    "tanh": (np.tanh, mp.tanh, [*TAILS[:6], 350.0]),
    "arcsinh": (np.arcsinh, mp.asinh, SIGNED),
    "arccosh": (np.arccosh, mp.acosh, [1 + 1e-15, 1.5, 1e9, 1e150]),
    "arctanh": (np.arctanh, mp.atanh, NEAR_ONE),
    "hypot": (lambda x: np.hypot(x, 2.0), lambda x: mp.hypot(x, 2), SIGNED),
    "logaddexp": (lambda x: np.logaddexp(x, 1.0), lambda x: mp.log(mp.exp(x) + mp.e), TAILS),
    "logaddexp2": (lambda x: np.logaddexp2(1.0, x), lambda x: mp.log(2**x + 2, 2), [1.0, *TAILS]),
    "sinc": (np.sinc, mp.sincpi, [1e-100, 1e-5, 0.3, 0.33, -2.2]),
    "expit": (special.expit, lambda x: 1 / (1 + mp.exp(-x)), TAILS),
    "log_expit": (special.log_expit, lambda x: -mp.log1p(mp.exp(-x)), TAILS),
    "logit": (special.logit, lambda p: mp.log(p / (1 - p)), CHANCES),
    "erf": (special.erf, mp.erf, [1e-100, 0.7, -3.0, 25.0]),
    "erfc": (special.erfc, mp.erfc, [1e-100, 0.7, -25.0, 25.0]),
    "erfinv": (special.erfinv, mp.erfinv, NEAR_ONE),
    "ndtr": (special.ndtr, mp.ncdf, [1e-100, 0.7, -35.0, 35.0]),
    "ndtri": (special.ndtri, ndtri, [1e-30, *CHANCES[1:]]),
    "log_ndtr": (special.log_ndtr, lambda x: mp.log(mp.ncdf(x)), [-1e9, -100.0, -8.1, -7.9, 0.0, 2.0, 35.0]),
    "gamma": (special.gamma, mp.gamma, [1e-80, 0.7, 4.0, 165.5, -2.3]),
    "gammaln": (special.gammaln, lambda x: mp.loggamma(x).real, [*WIDE, -0.3, -7.8]),
    "digamma": (special.digamma, mp.digamma, [1e-80, 0.7, 9.0, 1e80, -0.3, -7.8]),
    "betaln": (lambda a: special.betaln(a, 2.5), lambda a: betaln(a, 2.5), [1e-50, 0.6, 7.0, 1e12, -0.3]),
    "betaln by a tiny step": (
        lambda b: special.betaln(1e-12, b),
        lambda b: betaln(1e-12, b),
        [0.1, 3.0, 1e9],
    ),
    "xlogy": (lambda x: special.xlogy(x, x), lambda x: x * mp.log(x), WIDE),
    "xlog1py": (lambda x: special.xlog1py(x, x), lambda x: x * mp.log1p(x), WIDE),
}


@pytest.mark.parametrize("name", CASES)
def test_slope_and_curvature(name):
    function, exact, points = CASES[name]
    expected = []
    for x in map(mp.mpf, points):
        step = abs(x or 1) * mp.mpf(10) ** -40
        with mp.workdps(150 if "gamma" in name or "betaln" in name else mp.dps):
            left, middle, right = exact(x - step), exact(x), exact(x + step)
            expected.append([(right - left) / (2 * step), (right - 2 * middle + left) / step**2])
    derivatives = gf.Vmap(gf.Grad(gf.Grad(lambda x: function(x))))
    for f in (derivatives, gf.Jit(derivatives)):
        np.testing.assert_allclose(np.transpose(f(np.array(points))), np.array(expected, float), rtol=1e-12)


KINKS = [
    (np.abs, [0.0], [0]),
    (np.hypot, [0.0, 0.0], [0, 0]),
    (np.hypot, [1.5e308, -1.5e308], [0.5**0.5, -(0.5**0.5)]),
    (np.hypot, [np.inf, 1.0], [1, 0]),
    (np.power, [0.0, 2.5], [0, 0]),
    (lambda x: x**0.0, [0.0], [0]),
    (lambda x: x**1.5, [0.0], [0]),
    (np.logaddexp, [np.inf, np.inf], [0.5, 0.5]),
    (np.logaddexp, [-np.inf, -np.inf], [0.5, 0.5]),
    (np.logaddexp2, [-np.inf, -np.inf], [0.5, 0.5]),
    (np.logaddexp, [-np.inf, 2.0], [0, 1]),
    (np.maximum, [2.0, 2.0], [0.5, 0.5]),
    (np.fmin, [2.0, 2.0], [0.5, 0.5]),
    (lambda a, b: np.fmax(np.sqrt(a), b), [-1.0, 2.0], [0, 1]),
    (np.clip, [0.5, 0.0, 1.0], [1, 0, 0]),
    (np.clip, [0.0, 0.0, 1.0], [0, 1, 0]),
    (np.clip, [1.0, 0.0, 1.0], [0, 0, 1]),
    (lambda x: np.clip(np.log(x), -5, 5), [0.0], [0]),
    (lambda x: np.floor(x) + np.round(x, 1) + np.sign(x) + (x > 0) + np.spacing(x), [2.0], [0]),
    (np.remainder, [-7.0, 2.0], [1, 4]),
    (np.fmod, [-7.0, 2.0], [1, 3]),
    (lambda x: np.modf(x)[0], [-3.0], [1]),
    (lambda x: np.frexp(x)[0] + np.ldexp(x, 3), [5.0], [8.125]),
    (np.nextafter, [1.0, 2.0], [1, 0]),
    (np.heaviside, [0.0, 0.3], [0, 1]),
    (lambda x: np.nan_to_num(np.log(x)), [2.0], [0.5]),
    (lambda x: np.nan_to_num(np.log(x)), [0.0], [0]),
    (lambda x: np.nan_to_num(np.sqrt(x)), [-1.0], [0]),
    (lambda x: 1 / np.expm1(x), [900.0], [0]),
    (np.sinc, [0.0], [0]),
    (special.xlogy, [0.0, 0.0], [-np.inf, 0]),
    (special.xlogy, [0.0, np.e], [1, 0]),
    (special.logit, [1.0], [np.inf]),
]


@pytest.mark.parametrize(("function", "point", "slopes"), KINKS)
def test_kinks(function, point, slopes):
    gradient = gf.Grad(lambda xs: function(*xs))
    for f in (gradient, gf.Jit(gradient)):
        np.testing.assert_allclose(f(list(map(np.float64, point))).grads, slopes, rtol=1e-15)


@pytest.mark.parametrize(
    ("length", "curvature"),
    [
        (lambda x: np.abs(x), 2),
        (lambda x: np.hypot(x, 2 * x), 10),
        (lambda x: np.std(x * np.array([1.0, 5.0])), 8),
        (lambda x: np.linalg.norm(x * np.array([1.0, 2.0])), 10),
        (lambda x: np.linalg.norm(x * np.array([[1.0, 2.0], [3.0, 0.0]]), axis=1)[1], 18),
    ],
)
def test_squares_of_lengths_are_smooth_at_zero(length, curvature):
    for square in (lambda x: length(x) ** 2, lambda x: np.square(length(x)), lambda x: length(x) * length(x)):
        assert tuple(gf.Jit(gf.Grad(gf.Grad(square)))(0.0)) == (0, curvature)
        assert gf.Grad(square)(0.7).value == square(0.7)


def updated(ufunc):
    def f(x):
        y = x * x
        ufunc.at(y, [0, 2, 0], x)
        return y

    return f


@pytest.mark.parametrize("ufunc", [np.add, np.subtract, np.multiply, np.divide, np.maximum, np.logaddexp])
def test_gradients_of_ufunc_methods(ufunc):
    x, weights = np.array([0.7, 1.9, 0.8]), np.array([1.0, -2.0, 0.5])
    for method in (ufunc.reduce, ufunc.accumulate, lambda x: ufunc.outer(x, 2 * x), updated(ufunc)):

        def f(x, method=method):
            return np.sum(weights * method(x))

        differences = [(f(x + step) - f(x - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
        batch = gf.Jit(gf.Vmap(gf.Grad(f)))(np.stack([x, x])).grads
        np.testing.assert_allclose([*batch, gf.Grad(f)(x).grads], [differences] * 3, rtol=1e-7, atol=1e-8)

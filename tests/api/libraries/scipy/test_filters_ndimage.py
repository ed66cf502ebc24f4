"""`scipy.ndimage`, against SciPy and against differences."""

import numpy as np
import pytest
from scipy import ndimage as nd

import gradfuse as gf
from tests.helpers.calculus import assert_same, check, check_values

from .filter_tables import check_error, check_interpreted, check_refusal, drawn, table

MODES = ["grid-mirror", "reflect", "mirror", "nearest", "wrap", "grid-wrap", "constant", "grid-constant"]
IMAGE, VOLUME, KERNEL, TAPS = drawn(9, 10), drawn(3, 4, 5), drawn(2, 3), drawn(4)
POINTS = 4 + 4 * drawn(2, 11)
LABELS = np.arange(90).reshape(9, 10) // 7 % 4
BYTES = np.clip(128 + 200 * IMAGE, 0, 255).astype(np.uint8)
HOLED = np.where(np.arange(90).reshape(9, 10) == 44, np.nan, IMAGE)

SMOOTH = {
    "correlate": (lambda x, w, c: nd.correlate(x, w, mode="constant", cval=c), IMAGE, KERNEL, 0.3),
    "zero weight": (lambda x, w: nd.convolve(x, w), IMAGE, np.array([[0.0, 1.0], [2.0, 0.0]])),
    "1d": (lambda x, w: nd.convolve1d(nd.correlate1d(x, w, 0), w, mode="wrap"), IMAGE, TAPS),
    "gaussian": (lambda x, s: nd.gaussian_filter(x, s, order=(0, 1)), IMAGE, 1.3),
    "gaussian norm": (lambda x: nd.gaussian_gradient_magnitude(nd.gaussian_laplace(x, 0.8), 1.0), IMAGE),
    "fixed": (lambda x: nd.uniform_filter(nd.laplace(x), 4) * nd.sobel(x) + nd.prewitt(x, 0), IMAGE),
    "regions": (lambda x: (nd.center_of_mass(x**2), nd.mean(x, LABELS, [3, 1])), IMAGE),
    "map_coordinates": (lambda x, p: nd.map_coordinates(x, p, mode="mirror"), IMAGE, POINTS),
    "shift": (lambda x, s: nd.zoom(nd.shift(x, s, order=2, mode="wrap"), 1.5, order=1), IMAGE, TAPS[:2]),
    "rotate": (lambda x, a: nd.rotate(x, a, reshape=False, order=1, mode="grid-constant"), IMAGE, 21.0),
    "rotate and grow": (lambda a: np.sum(nd.rotate(IMAGE, a, order=1) ** 2), 21.0),
    "affine": (lambda m: nd.affine_transform(IMAGE, m, order=2, mode="nearest"), KERNEL),
}


@table(SMOOTH)
def test_derivatives(row):
    check(*row)


@pytest.mark.parametrize("mode", MODES)
def test_filters_in_each_mode(mode):
    def f(x, w, long):
        edge = {"mode": mode, "cval": 0.7}
        return (
            nd.correlate(x, w, origin=(-1, 1), **edge),
            nd.convolve(x, w, origin=(0, -1), **edge),
            nd.convolve1d(x, long, 0, origin=2, **edge),
            nd.correlate1d(x[:1], w[0], 0, **edge),
            nd.uniform_filter1d(x, 4, origin=1, **edge),
            nd.gaussian_filter1d(x, 1.5, order=3, **edge),
            nd.spline_filter(x, 5, mode=mode),
            nd.spline_filter1d(x[:2], 3, 0, mode=mode),
        )

    check_interpreted(f, IMAGE, KERNEL, drawn(24))


@pytest.mark.parametrize("order", range(6))
@pytest.mark.parametrize("mode", MODES[1:])
def test_resampling_in_each_mode(mode, order):
    def f(x, p, line):
        edge = {"order": order, "mode": mode, "cval": 0.7}
        return (
            nd.map_coordinates(x, p, **edge),
            nd.map_coordinates(x[0], line, prefilter=False, **edge),
            nd.map_coordinates(x[0, :2], line, prefilter=False, **edge),
            nd.shift(x[:1], p[:, 0] - 4, prefilter=False, **edge),
            nd.zoom(x[0], 1.7, grid_mode=order % 2, prefilter=False, **edge),
        )

    check_interpreted(f, IMAGE, POINTS, np.arange(-45, 45, 0.25)[None])


def into(x):
    y = x.copy()
    return nd.gaussian_filter(y, 1, output=y) is y, y, nd.shift(x, 0.5, np.zeros(x.shape, np.float32), 1)


VALUES = {
    "axes": lambda x: (
        nd.convolve(x, KERNEL, axes=(2, 0), origin=(1, 0)),
        nd.correlate(x, x[:2, :3, :2], axes=(2, 0, 1), origin=(0, 1, -1)),
        nd.gaussian_filter(x, (1, 0), mode=("wrap", "mirror"), radius=2, axes=(-1, 0)),
        nd.gaussian_laplace(x, (1, 2), axes=(2, 1), truncate=2),
        nd.uniform_filter(x, (1, 2), axes=(0, 2)),
        nd.laplace(x, axes=1),
    ),
    "volumes": lambda x: (nd.rotate(x, 33, (2, 0)), nd.map_coordinates(x, abs(x[:, 0]), order=1)),
    "right angles": lambda x: [nd.rotate(x[0], angle, order=1) for angle in (90, 180, -90, 0, 45)],
    "affine": lambda x: (
        nd.affine_transform(x[0], [0.5, 0.7], (0.2, 0.3), (6, 3), order=1),
        nd.affine_transform(x[0], [[0.5, 0.1, 0.2], [0.3, 1, 0], [0, 0, 1]], order=1),
        nd.zoom(x, 1),
        nd.zoom(x, (0.4, 2, 0.5), order=1),
    ),
    "complex": lambda x: (
        nd.correlate(x[0] + 1j * x[1], KERNEL + 1j, mode="constant", cval=1j),
        nd.convolve1d(x, TAPS + 1j),
        nd.gaussian_filter(x * 1j, 1),
        nd.shift(x[0] + 1j * x[1], 0.3),
    ),
    "regions": lambda x: (
        nd.center_of_mass(x**2, x > 0),
        nd.center_of_mass(x**2, (x > 0) + 2 * (x > 1), [3, 0, 3]),
        nd.sum_labels(x, (x > 0).astype(int), [1, 7]),
        nd.mean(x, x > 0, 1),
    ),
    "output": into,
}


@table(VALUES)
def test_keywords(row):
    check_interpreted(row, VOLUME)


def test_float32_stays_float32():
    def f(x):
        return nd.gaussian_filter(x, 1), nd.sobel(x), nd.zoom(x, 2), nd.spline_filter(x), nd.laplace(x, float)

    check_interpreted(f, IMAGE.astype(np.float32), rtol=1e-6, atol=1e-6)


def test_integer_images_are_rounded_as_in_scipy():
    def f(x, sigma):
        filtered = nd.gaussian_filter(x, sigma), nd.uniform_filter(x), nd.convolve(x, KERNEL), nd.laplace(x)
        return filtered, nd.shift(x, 0.3), nd.gaussian_filter(x, sigma, output=float)

    check_values(f, BYTES, 0.7)


def test_a_nan_spreads_as_in_scipy():
    def f(x):
        cross = [[0, 1, 0], [1, -4, 1], [0, 1, 0]]
        return nd.convolve(x, cross), nd.uniform_filter1d(x, 3), nd.shift(x, 0.5, order=1), nd.sobel(x)

    check_values(f, HOLED)


def test_points_that_are_not_finite():
    def f(p):
        return [nd.map_coordinates(TAPS, p, None, 1, mode, 2.0) for mode in MODES]

    check_values(f, np.array([[np.nan, -np.inf, 1.0]]))


def test_a_flat_image_has_a_gradient_magnitude_of_slope_zero():
    slope = gf.Grad(lambda x: np.sum(nd.gaussian_gradient_magnitude(x, 1.0)))(np.zeros((4, 4))).grads
    assert not slope.any()


def test_one_compilation_serves_every_sigma():
    def f(sigma):
        return np.sum(nd.gaussian_filter(IMAGE, sigma) ** 2)

    compiled = gf.Jit(gf.Grad(f))
    assert_same([compiled(s).value for s in (0.0, 0.4, 5.0)], [f(s) for s in (0.0, 0.4, 5.0)])
    assert compiled.cache_info().misses == 1
    assert_same(gf.Jit(gf.Vmap(f))(np.array([0.4, 5.0])), np.array([f(0.4), f(5.0)]))


ERRORS = {
    "mode": lambda x: nd.gaussian_filter(x, 1, mode="edge"),
    "origin": lambda x: nd.correlate1d(x, TAPS, origin=2),
    "weights": lambda x: nd.convolve(x, TAPS),
    "sigmas": lambda x: nd.gaussian_filter(x, (1, 2, 3)),
    "order": lambda x: nd.shift(x, 1, order=6),
    "coordinates": lambda x: nd.map_coordinates(x, x),
    "homogeneous": lambda x: nd.affine_transform(x, x[:3, :3], order=0),
}


@table(ERRORS)
def test_errors(row):
    check_error(row, IMAGE)


def test_a_zoom_factor_must_be_known():
    check_refusal(lambda x: nd.zoom(IMAGE, x[0]), np.ones(1), "zoom")

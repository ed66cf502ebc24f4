"""Interpolation between scattered points."""

import numpy as np
import pytest
from scipy import interpolate
from scipy.interpolate import LinearNDInterpolator, NearestNDInterpolator, griddata
from scipy.spatial import Delaunay

import gradfuse as gf
from tests.helpers.calculus import check, check_values

RNG = np.random.default_rng(0)
X, V = RNG.uniform(size=(15, 2)) * [1, 9], RNG.normal(size=(15, 2))
Y = RNG.uniform(size=(8, 2)) * [1.3, 9]
MESH, LINEAR = Delaunay(X), LinearNDInterpolator(X, V, 2.0, rescale=True)
NEAREST, CUBE = NearestNDInterpolator(X, V, rescale=True), np.indices((3, 3, 3)).reshape(3, -1).T


def gridded(x, v, y, fill):
    linear = griddata((x[:, 0], x[:, 1]), v, (y[:, :1], y[:3, 1]), fill_value=fill, rescale=True)
    return linear, griddata(x, v[:, 0], y, "nearest"), griddata(x[:, 0], v, y[:, 0], fill_value=fill)


def captured(v, y):
    return LINEAR(y), NEAREST(y[:, 0], 4.0), LinearNDInterpolator(MESH, v * (1 + 2j), 1j)(Y)


def replaced(v):
    f = LinearNDInterpolator(X, v[:, 0], 0.0)
    f.values = f.values * v[:, 1:]
    return f(Y)


@pytest.mark.parametrize("case", [(replaced, V), (gridded, X, V, Y, 0.5), (captured, V, Y)])
def test_slopes(case):
    check(*case)


@pytest.mark.parametrize(
    "case",
    [
        (lambda y: (griddata(X, V, y), griddata(X, V[:, 0], tuple(y[1]))), np.vstack([[np.nan, 1], Y, X])),
        (lambda v: [griddata(X, v, Y[0], method) for method in ("linear", "nearest")], np.arange(15)),
        (lambda v: [griddata(X[:, 0], v, (Y[:, 0],), method) for method in ("cubic", "nearest")], V),
        (
            lambda v: griddata(CUBE, v, np.indices((6, 5, 5)).T / 2),
            CUBE @ [1.0, 2, 3],
        ),  # it has flat simplices
        (lambda y: LINEAR(y[y[:, 0] > 0.5]), Y),
    ],
)
def test_values(case):
    check_values(*case)


def test_a_point_outside_adds_nothing_to_the_gradient():
    def f(x, v, y):
        return np.nansum(griddata(x, v, y))

    with_it, without = (gf.GradAll(f)(X, V, y).grads for y in (np.vstack([Y, [np.inf, 0]]), Y))
    for a, b in zip(with_it[:2], without):
        np.testing.assert_allclose(a, b, equal_nan=False)


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda v: griddata(X, v, Y, "cubic"), gf.TransformError),
        (lambda v: NearestNDInterpolator(X, v)(Y, distance_upper_bound=0.1), gf.TransformError),
        (lambda v: griddata(X, v[1:], Y), ValueError),
        (lambda v: LinearNDInterpolator(MESH, v, rescale=True)(Y), ValueError),
    ],
)
def test_errors(f, error):
    with pytest.raises(error):
        gf.Jit(f)(V)


def test_an_attribute_that_only_scipy_would_read_cannot_be_set():
    def f(values):
        table = interpolate.LinearNDInterpolator([[0, 0], [1, 0], [0, 1]], values, rescale=True)
        table.scale = np.array([2.0, 2.0])
        return table(0.2, 0.3)

    with pytest.raises(gf.TransformError, match="`scale` of a LinearNDInterpolator"):
        gf.Jit(f)(np.arange(3.0))

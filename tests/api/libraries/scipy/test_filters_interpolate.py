"""`scipy.interpolate`, against SciPy and against differences."""

import numpy as np
import pytest
from scipy import interpolate as ip

import gradfuse as gf
from tests.helpers.calculus import assert_same, check, check_values

from .filter_tables import check_error, check_interpreted, check_refusal, drawn, table

X = np.cumsum(0.3 + abs(drawn(11))) - 1
Y, ROWS, SURFACE = drawn(11), drawn(2, 11, 3), drawn(11, 6)
INSIDE = np.linspace(X[0] + 0.1, X[5] - 0.1, 7)
ALL = np.r_[X, INSIDE, X[0] - 0.4, X[-1] + 0.3, np.nan, X[-1] + 1].reshape(2, 11)
KNOTS = np.r_[[X[0]] * 3, X[::2], [X[-1]] * 3]


def closed(y, axis=0):
    return np.take(y, np.arange(y.shape[axis]) % (y.shape[axis] - 1), axis)


SMOOTH = {
    "cubic": lambda x, y, q: ip.CubicSpline(x, y, bc_type=("not-a-knot", (2, y[0])))(q),
    "periodic": lambda x, y, q: ip.PPoly(y[:10].reshape(2, 5), x[:6], "periodic").integrate(q[0], 30 + q[1]),
    "pchip": lambda x, y, q: ip.PchipInterpolator(x, y).derivative()(q),
    "akima": lambda x, y, q: ip.Akima1DInterpolator(x, y, method="makima")(q),
    "bspline": lambda x, y, q: ip.BSpline(x, y, 2).antiderivative()(q),
    "interpolating": lambda x, y, q: ip.make_interp_spline(x, y, 2)(q),
    "least squares": lambda x, y, q: ip.make_lsq_spline(x, y, [-2, -2, 3, 20, 20], 1)(q),
    "interp1d": lambda x, y, q: ip.interp1d(x, y, fill_value=(y[0], 2), bounds_error=False)(q - 1),
    "grid": lambda x, y, q: ip.interpn((x, x[:6]), y[:, None] * SURFACE, (q, q[::-1])),
}


@table(SMOOTH)
def test_derivatives(row):
    check(row, X, Y, INSIDE)


def readings(spline, q):
    return (
        [spline(q, nu) for nu in (0, 2, 3)],
        spline(q[0, 3]),
        spline(q, extrapolate=False),
        spline.derivative()(q),
        spline.antiderivative(2)(q),
        spline.integrate(q[1, 7], q[1, 8]),
        spline.integrate(q[0, 5], q[0, 0], extrapolate=False),
        spline.c,
    )


CURVES = {
    "not-a-knot": lambda x, y: ip.CubicSpline(x, y, 1),
    "natural": lambda x, y: ip.CubicSpline(x, y, -2, ("natural", "clamped")),
    "periodic": lambda x, y: ip.CubicSpline(x, closed(y, 1), 1, "periodic"),
    "complex": lambda x, y: ip.CubicSpline(x, y[0, :, 0] * 1j, bc_type=((1, 2.0), (2, 1j))),
    "hermite": lambda x, y: ip.CubicHermiteSpline(x, y, y**2, 1),
    "pchip": lambda x, y: ip.PchipInterpolator(x, np.round(y), 1),
    "akima": lambda x, y: ip.Akima1DInterpolator(x, np.round(y), 1),
    "ppoly": lambda x, y: ip.PPoly(y[:, 1:], x),
    "falling": lambda x, y: ip.PPoly.construct_fast(y[:, 1:].copy(), x[::-1].copy()),
    "bspline": lambda x, y: ip.BSpline(x, y, 3, "periodic", 1),
    "element": lambda x, y: ip.BSpline.basis_element(x[:4]),
    "quintic": lambda x, y: ip.make_interp_spline(x, y, 5, axis=1),
    "ends": lambda x, y: ip.make_interp_spline(x, y[0], 5, bc_type=([(4, y[1, 0]), (3, y[1, 1])],) * 2),
    "one end": lambda x, y: ip.make_interp_spline(x, y[0], 2, bc_type=(None, "clamped")),
    "closed 3": lambda x, y: ip.make_interp_spline(x, closed(y[0]), bc_type="periodic"),
    "closed 4": lambda x, y: ip.make_interp_spline(x, closed(y[0]), 4, bc_type="periodic"),
    "weighted": lambda x, y: ip.make_lsq_spline(x, y[0], KNOTS, w=1 + y[1, :, 0] ** 2),
}


@table(CURVES)
def test_curves(row):
    check_interpreted(lambda x, y, q: readings(row(x, y), q), X, ROWS, ALL, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("n", [2, 3, 4])
def test_few_samples(n):
    def f(x, y, q):
        splines = [ip.CubicSpline(x, closed(y), bc_type="periodic"), ip.CubicSpline(x, y)]
        splines += [ip.CubicSpline(x, y, bc_type=("not-a-knot", "natural")), ip.PchipInterpolator(x, y)]
        splines += [ip.make_interp_spline(x, y, bc_type="natural"), ip.make_interp_spline(x, y, n - 1)]
        splines += [ip.Akima1DInterpolator(x, y)] if n > 2 else []
        return [spline(q) for spline in splines]

    check_interpreted(f, X[:n], Y[:n], INSIDE)


@pytest.mark.parametrize("kind", ["linear", "nearest", "nearest-up", "previous", "next", "zero", 1, "cubic"])
def test_interp1d(kind):
    def f(x, y, q):
        return (
            ip.interp1d(x[::-1], y, kind, 1, fill_value="extrapolate")(q),
            ip.interp1d(x, y[0], kind, 0, bounds_error=False, fill_value=(y[1, 0], 5), assume_sorted=True)(q),
            ip.interp1d(x, np.where(y[0, :, 0] > 1, np.nan, 1), kind)(x[:, None]),
            ip.interp1d(np.arange(11), y[0, :, 0], kind)(2.5),
            ip.interp1d(X, ROWS, kind, 1, fill_value="extrapolate")(q),
        )

    check_interpreted(f, X, ROWS, ALL)


@pytest.mark.parametrize("method", ["linear", "nearest", "slinear", "cubic"])
def test_grids(method):
    def f(x, z, q):
        loose = ip.RegularGridInterpolator((x, x[5::-1]), z, method, False, None)
        filled = ip.RegularGridInterpolator([x], z, method, False, 3.0)
        return loose(q.T), loose((q[0, 0], q[0, 1])), loose(q[0, :2], "linear"), filled(q[1]), loose.values

    check_interpreted(f, X, SURFACE, ALL, atol=1e-10 if method in ("linear", "nearest") else 1e-2)


def test_a_cubic_grid_is_the_exact_tensor_spline():
    points = np.c_[INSIDE, INSIDE[::-1]]
    ours = gf.NoGrad(lambda z: ip.RegularGridInterpolator((X, X[:6]), z, "cubic")(points, nu=(1, 0)))(SURFACE)
    assert_same(ours, ip.RectBivariateSpline(X, X[:6], SURFACE).ev(*points.T, dx=1))


def test_fitpack():
    def f(x, y, z, q):
        tck, curve = ip.splrep(x, y, k=4), ip.InterpolatedUnivariateSpline(x, y, ext="const")
        surface = ip.RectBivariateSpline(x, x[:6], z, ky=2)
        return (
            [ip.splev(q, tck, der, ext) for der in (0, 1) for ext in (0, 1, 3)],
            (ip.splint(q[-1], q[1], tck), ip.splev(q, (tck[0], [tck[1], -tck[1]], 4))),
            (curve(q), curve.derivative()(q), curve.antiderivative()(q[0]), curve.integral(q[0], q[-2])),
            (curve.get_knots(), curve.get_coeffs(), ip.UnivariateSpline(x, y, k=1, s=0)(q)),
            (surface(x - 1, x), surface.ev(q, q[::-1], 1, 1), surface(q[0], q[1]), surface.get_coeffs()),
            ip.pchip_interpolate(x, y, q, [0, 1]),
        )

    check_interpreted(f, X, Y, SURFACE, ALL.ravel()[:-2])


CAPTURED = (
    ip.CubicSpline(X, Y),
    ip.make_interp_spline(X, Y),
    ip.interp1d(X, Y, "quadratic"),
    ip.UnivariateSpline(X, Y, s=2),
    ip.RegularGridInterpolator([X], Y, "cubic"),
)
SMOOTHED = ip.RectBivariateSpline(X, X[:6], SURFACE, s=3)


def test_plain_objects_are_read_at_traced_points():
    check_interpreted(lambda q: ([spline(q) for spline in CAPTURED], SMOOTHED.ev(q, 1.0)), INSIDE)
    check(lambda q: CAPTURED[0](q) * CAPTURED[3](q), INSIDE)
    check_values(lambda q, spline: spline.derivative()(q), INSIDE, CAPTURED[0])


def test_a_change_to_a_plain_object_is_seen():
    spline = ip.CubicSpline(X, Y)
    f = gf.Jit(lambda q: spline(q))
    before = f(INSIDE)
    spline.c[...] *= 2
    assert_same(f(INSIDE), 2 * before)


def test_a_write_to_the_coefficients_of_a_plain_spline_is_refused():
    def f(y):
        spline = ip.BSpline(X, np.zeros(11), 2)
        spline.c[:] = y
        return spline(INSIDE)

    check_refusal(f, Y, "shares the memory|changes an array from outside")  # releases differ in what `c` is


def test_a_spline_in_a_loop():
    def f(y):
        drift, position = ip.CubicSpline(X, y), 2.0
        for _ in range(50):
            position = position + 0.01 * drift(position)
        return position if isinstance(drift, ip.PPoly) else 0.0

    check(f, Y, order=1)


def test_the_cost_is_linear_in_the_knots():
    def f(y, x):
        return np.sum(ip.CubicSpline(x, y)(x + 0.1) + ip.make_interp_spline(x, y)(x + 0.1))

    x = np.arange(200_000.0)
    value, slope = gf.Jit(gf.Grad(f))(np.sin(x), x)
    assert_same((value, slope @ np.sin(x)), (f(np.sin(x), x),) * 2, rtol=1e-7)


ERRORS = {
    "unsorted": lambda y: ip.CubicSpline(y, y).c,
    "nan": lambda y: ip.PchipInterpolator(X, y * np.nan).c,
    "open": lambda y: ip.CubicSpline(X, y, bc_type="periodic").c,
    "lengths": lambda y: ip.CubicSpline(X, y[1:]).c,
    "knots": lambda y: ip.BSpline(y, y, 2).c,
    "conditions": lambda y: ip.make_interp_spline(X, y, 5, bc_type="natural").c,
    "singular": lambda y: ip.make_interp_spline(X, y, 1, np.r_[X[0], X[0] + np.arange(10) / 99, 30, 30]).c,
    "outside": lambda y: ip.interp1d(X, y)(-5.0),
    "off the grid": lambda y: ip.interpn([X], Y, y - 9),
    "beyond": lambda y: ip.splev(y - 9, CAPTURED[1].tck, ext=2),
}


@table(ERRORS)
def test_errors(row):
    check_error(row, Y)


def test_refusals():
    check_refusal(lambda y: ip.CubicSpline(X, y).roots(), Y, "roots")
    check_refusal(lambda y: ip.UnivariateSpline(X, y)(1.0), Y, "s=None")
    check_refusal(lambda y: ip.interpn([X], y, INSIDE, "pchip"), Y, "pchip")

"""Splines as sums of B-splines, with the knots `t`, the coefficients `c` and the degree `k`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import interpolate

from ....tracing.core.operands import axis_of, static
from ....tracing.core.ports import ports
from ....tracing.libraries.common import static_int
from ..stencils import in_double, tensor_sum, trailing
from .curves import Curve, interval, policy, solve_banded


def basis(t: Any, k: int, x: Any, nu: int = 0) -> tuple[Any, Any]:
    """The indices and values of the `k + 1` B-splines that reach each point, by de Boor's recursion."""
    first = interval(t[k : len(t) - k], x)
    near = t[first + trailing(np.arange(1, 2 * k + 1), x.ndim)]
    values, zero = [np.full(x.shape, float(nu <= k))], np.zeros(x.shape)
    for degree in range(1, k + 1):
        raised = [zero]
        for j in range(degree):
            left, right = near[k - degree + j], near[k + j]
            share = values[j] / np.where(right == left, np.inf, right - left)
            falling, rising = (-degree, degree) if degree > k - nu else (right - x, x - left)
            raised = [*raised[:-1], raised[-1] + share * falling, share * rising]
        values = raised
    return first + trailing(np.arange(k + 1), x.ndim), np.stack(values)


def tensor_spline(knots: Any, c: Any, degrees: Any, points: Any, orders: Any) -> Any:
    """A product of splines, one along each leading axis of `c`."""
    bases = [basis(knots[d], degrees[d], np.asarray(points[d]), orders[d]) for d in range(len(knots))]
    return tensor_sum(c, [index for index, _ in bases], [values for _, values in bases])


def clamped(x: Any, start: Any, end: Any) -> Any:
    """Unlike `np.clip`, it has the slope 1 at the ends."""
    return np.where(x < start, start, np.where(x > end, end, x))


def derived(t: Any, c: Any, k: int, nu: int) -> tuple[Any, Any, int]:
    """The derivative of order `nu`, which may be negative. As in FITPACK, `c` comes back as long as `t`."""
    if nu > k:
        raise ValueError(f"the order of a derivative ({nu}) must not exceed the degree of the spline ({k})")
    for _ in range(abs(nu)):
        c = c[: len(t) - k - 1]
        if nu > 0:
            spans = trailing(t[k + 1 : -1] - t[1 : -k - 1], c.ndim - 1)
            if np.any(spans == 0):
                raise ValueError(f"the spline has repeated inner knots, and is not differentiable {nu} times")
            t, c, k = (
                t[1:-1],
                np.concatenate([np.diff(c, axis=0) * k / spans, np.zeros((k, *c.shape[1:]))]),
                k - 1,
            )
        else:
            sums = np.cumsum(c * trailing(t[k + 1 :] - t[: -k - 1], c.ndim - 1), 0) / (k + 1)
            c = np.concatenate([np.zeros_like(sums[:1]), sums, np.repeat(sums[-1:], k + 2, 0)])
            t, k = np.pad(t, 1, "edge"), k + 1
    return t, c, k


class Spline(Curve, of=[interpolate.BSpline]):
    _original = interpolate.BSpline

    def __init__(self, t: Any, c: Any, k: Any, extrapolate: Any = True, axis: Any = 0) -> None:
        self.t, self.c, self.k = np.asarray(t, float), in_double(c), static_int(k, "the degree")
        self.extrapolate, self.axis = policy(extrapolate, False), static_int(axis, "`axis`")

    @classmethod
    def of(cls, plain: Any) -> Any:
        return Spline(plain.t, plain.c, plain.k, plain.extrapolate, plain.axis)

    @property
    def tck(self) -> tuple[Any, Any, int]:
        return self.t, self.c, self.k

    def _ends(self) -> tuple[Any, Any]:
        return self.t[self.k], self.t[-self.k - 1]

    def _at(self, x: Any, nu: int) -> Any:
        return tensor_spline([self.t], self.c, [self.k], [x], [nu])

    def derivative(self, nu: Any = 1) -> Spline:
        return Spline(*derived(*self.tck, static_int(nu, "`nu`")), self.extrapolate, self.axis)

    def antiderivative(self, nu: Any = 1) -> Spline:
        extrapolate = self.extrapolate != "periodic" and self.extrapolate
        return Spline(*derived(*self.tck, -static_int(nu, "`nu`")), extrapolate, self.axis)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        limits, extrapolate = np.array([a, b], float), policy(extrapolate, self.extrapolate)
        limits = limits if extrapolate else clamped(limits, *self._ends())
        return self._integral(self.antiderivative(), limits, extrapolate == "periodic")


def _require_knots(t: Any, k: int) -> None:
    if k < 0 or t.ndim != 1 or len(t) < 2 * k + 2:
        raise ValueError("a spline of degree k >= 0 needs a vector of at least 2 k + 2 knots")
    if not (np.all(t[1:] >= t[:-1]) & np.all(np.isfinite(t)) & (t[k] < t[-k - 1])):
        raise ValueError("knots must be finite and in non-decreasing order, and span an interval")


@ports(interpolate.BSpline)
def _bspline(t: Any, c: Any, k: Any, extrapolate: Any = True, axis: Any = 0) -> Any:
    axis = axis_of(axis, np.ndim(c))
    spline = Spline(t, np.moveaxis(np.asarray(c), axis, 0), k, extrapolate, axis)
    _require_knots(spline.t, spline.k)
    if len(spline.c) < len(spline.t) - spline.k - 1:
        raise ValueError("Knots, coefficients and degree are inconsistent.")
    return spline


@ports(interpolate.BSpline.construct_fast)
def _construct_fast(cls: type, t: Any, c: Any, k: Any, extrapolate: Any = True, axis: Any = 0) -> Any:
    return Spline(t, c, k, extrapolate, axis)


@ports(interpolate.BSpline.basis_element)
def _basis_element(cls: type, t: Any, extrapolate: Any = True) -> Any:
    t, k = np.asarray(t, float), len(t) - 2
    t = np.concatenate([np.full(k, t[0] - 1), t, np.full(k, t[-1] + 1)])
    return Spline(t, np.eye(len(t))[k], k, extrapolate)


def _banded(index: Any, values: Any, k: int) -> Any:
    """Rows of `basis` as a square matrix, in the form that `solve_banded` takes."""
    rows = np.arange(index.shape[1])
    places = index - rows + k
    if np.any((places < 0) | (places > 2 * k)):
        raise np.linalg.LinAlgError("Collocation matrix is singular.")
    band = np.zeros((len(rows), 2 * k + 1))
    band[rows, places] = values
    return band


def _periodic(x: Any, y: Any, k: int) -> tuple[Any, Any]:
    """Solve for given outer coefficients, and then choose those so that the first k equal the last k."""
    n, half, centres = len(x), k // 2, x.copy()
    if k % 2 == 0:
        centres[1:-1] = (x[:-2] + x[1:-1]) / 2
    turns, place = np.divmod(np.arange(k), n - 1)
    period = x[-1] - x[0]
    before, after = centres[-2 - place] - (turns + 1) * period, centres[1 + place] + (turns + 1) * period
    t = np.concatenate([before[::-1], centres, after])
    band = np.zeros((n + k - 1, 2 * k + 1))
    band[:, k] = 1
    band[half : half + n - 1, k - half : 2 * k - half + 1] = basis(t, k, x[:-1])[1].T
    units = np.concatenate([np.eye(k)[:half], np.zeros((n - 1, k)), np.eye(k)[half:]])
    data = np.pad(y[:-1].reshape(n - 1, -1), [(half, k - half), (0, 0)])
    both = solve_banded(band, np.concatenate([units, data], 1))
    gaps = both[:k] - both[n - 1 :]
    c = both[:, k:] - both[:, :k] @ np.linalg.solve(gaps[:, :k], gaps[:, k:])
    return t, c.reshape(len(c), *y.shape[1:])


def _conditions(given: Any, k: int, shape: Any) -> list[tuple[int, Any]]:
    """The derivatives given at one end, lowest order first, which keeps the pivots from zero."""
    if isinstance(given, str):
        if given not in ("clamped", "natural"):
            raise ValueError(f"Unknown boundary condition : {given}")
        given = [(1 if given == "clamped" else 2, np.zeros(shape))]
    if given is None:
        return []
    if not all(isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2 for pair in given):
        raise ValueError("the derivatives at an end must be given as a list of (order, value)")
    pairs = [
        (static_int(order, "the order of a derivative"), np.reshape(value, shape)) for order, value in given
    ]
    if not all(0 <= order <= k for order, _ in pairs):
        raise ValueError("Bad boundary conditions")
    return sorted(pairs, key=lambda pair: pair[0])


@ports(interpolate.make_interp_spline)
def _make_interp_spline(
    x: Any, y: Any, k: Any = 3, t: Any = None, bc_type: Any = None, axis: Any = 0, check_finite: Any = True
) -> Any:
    x, k, axis = np.asarray(x, float), static_int(k, "the degree"), axis_of(axis, np.ndim(y))
    y, name = np.moveaxis(in_double(y), axis, 0), bc_type if isinstance(bc_type, str) else None
    if static(check_finite, "`check_finite`") and not (np.all(np.isfinite(x)) & np.all(np.isfinite(y))):
        raise ValueError("Array must not contain infs or nans.")
    if x.shape != y.shape[:1] or np.any(x[1:] <= x[:-1]):
        raise ValueError("x must be a strictly increasing vector, as long as y is along `axis`")
    if name == "periodic" and not np.allclose(y[0], y[-1], atol=1e-15):
        raise ValueError("the first and the last `y` must be equal when bc_type='periodic'")
    ends = (
        (None, None)
        if bc_type is None or name in ("not-a-knot", "periodic")
        else (name, name)
        if name
        else bc_type
    )
    left, right = [_conditions(end, k, y.shape[1:]) for end in ends]
    if k == 0 or (k == 1 and t is None):
        if t is not None or left or right:
            raise ValueError(f"Too much info for k={k}: t and bc_type can only be None.")
        return Spline(np.pad(x, (k, 1), "edge"), y, k, True, axis)
    if name == "periodic":
        if t is not None:
            raise NotImplementedError("the knots of a periodic spline cannot be given")
        return Spline(*_periodic(x, y, k), k, "periodic", axis)
    if t is None and not left and not right:
        inner, skipped = x if k % 2 else (x[1:] + x[:-1]) / 2, (k + 1) // 2
        t = np.concatenate([np.full(k + 1, x[0]), inner[skipped:-skipped], np.full(k + 1, x[-1])])
    t = np.pad(x, k, "edge") if t is None else np.asarray(t, float)
    _require_knots(t, k)
    if len(t) - k - 1 != len(x) + len(left) + len(right):
        raise ValueError("the numbers of knots, of samples and of derivatives at the ends do not match")
    if x[0] < t[k] or x[-1] > t[-k]:
        raise ValueError("x is out of the bounds of the knots")
    index, values = basis(t, k, x)
    rows = [(*basis(t, k, x[:1], order), value[None]) for order, value in left]
    rows += [(index[:, 1:-1], values[:, 1:-1], y[1:-1])]
    rows += [(*basis(t, k, x[-1:], order), value[None]) for order, value in right[::-1]]
    indices, weights, sums = zip(
        (index[:, :1], values[:, :1], y[:1]), *rows, (index[:, -1:], values[:, -1:], y[-1:])
    )
    band = _banded(np.concatenate(indices, 1), np.concatenate(weights, 1), k)
    return Spline(t, solve_banded(band, np.concatenate(sums)), k, True, axis)


@ports(interpolate.make_lsq_spline)
def _make_lsq_spline(
    x: Any, y: Any, t: Any, k: Any = 3, w: Any = None, axis: Any = 0, check_finite: Any = True
) -> Any:
    """By the normal equations, which are banded. B-splines are well conditioned, so squaring costs little."""
    x, t, k = np.asarray(x, float), np.asarray(t, float), static_int(k, "the degree")
    axis, w = axis_of(axis, np.ndim(y)), np.ones(x.shape) if w is None else np.asarray(w, float)
    y = np.moveaxis(in_double(y), axis, 0)
    _require_knots(t, k)
    if static(check_finite, "`check_finite`") and not (np.all(np.isfinite(x + w)) & np.all(np.isfinite(y))):
        raise ValueError("Array must not contain infs or nans.")
    if x.shape != y.shape[:1] or x.shape != w.shape or np.any(x[1:] < x[:-1]):
        raise ValueError("x must be a non-decreasing vector, as long as w, and as y is along `axis`")
    if k and (x[0] < t[k] or x[-1] > t[-k]):
        raise ValueError("x is out of the bounds of the knots")
    (index, values), n = basis(t, k, x), len(t) - k - 1
    band, sums, weighted = np.zeros((n, 2 * k + 1)), np.zeros((n, *y.shape[1:]), y.dtype), values * w**2
    np.add.at(band, (index[:, None], index - index[:, None] + k), weighted[:, None] * values)
    np.add.at(sums, index, trailing(weighted, y.ndim - 1) * y)
    return Spline(t, solve_banded(band, sums), k, True, axis)

"""`quad` and its kin, by adaptive Gauss-Kronrod rules. Slopes come from a second run: see Note [Probes].

Each stretch between the limits and break points is mapped onto [0, 1], so a limit is one more captured value.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate
from numpy.polynomial import legendre

from ....stopping import NoGrad
from ....tracing.core.operands import static
from ....tracing.core.ports import ports
from ....tracing.core.registry import unsupported
from ....tracing.libraries.common import only
from ...probes import Probes, by_order, is_differentiated
from ...runtime import compiled, opaque
from ...staging import Staged, with_slopes_of
from .jumps import Breaks

_MOST_INTERVALS = 500  # for the slopes
_TOLERATED = 1e-5  # relative error of a slope, where rounding keeps it from the tolerance
_NARROW = 1e-3  # in a wider interval, an error that grows is a peak that has come into view
_SPLIT = "list that place in `points`, or integrate each side on its own"


def _kronrod(n: int) -> Any:
    """In rows: the 2 n + 1 nodes on [0, 1], their weights, and the weights of Gauss's n among them."""
    gauss, gauss_weights = legendre.leggauss(n)
    x, w = legendre.leggauss(2 * n + 2)
    basis = legendre.legvander(x, n + 1)
    moments = basis[:, : n + 1].T @ ((w * basis[:, n])[:, None] * basis)
    stieltjes = [*np.linalg.solve(moments[:, :-1], -moments[:, -1]), 1]
    added = legendre.legroots(stieltjes).real
    nodes, coarse = np.sort([*gauss, *added]), np.zeros(2 * n + 1)
    coarse[1::2] = gauss_weights
    weights = np.linalg.solve(legendre.legvander(nodes, 2 * n).T, np.eye(2 * n + 1)[0])
    return np.stack([(nodes + 1) / 2, weights, coarse / 2])


# QUADPACK's rules for a finite and an infinite range, so that we find the same narrow peaks as SciPy does.
_RULE = _NODES, _WEIGHTS, _ = _kronrod(10)
_FAR_RULE = np.hstack([_kronrod(7), np.tile([[0.5], [0], [0]], 6)])


class Mesh(NamedTuple):
    """Intervals of [0, 1], each in one stretch, of which `count` are in use."""

    count: Any
    stretches: Any
    lows: Any
    widths: Any
    total: Any
    error: Any
    mass: Any  # the integral of the absolute value


def _estimates(f: Callable[..., Any], like: Any, rule: Any, stretch: Any, low: Any, width: Any) -> Any:
    """The integral, its error as QUADPACK judges it, the mass, and the error again if it is a mere guess."""
    (nodes, weights, coarse), samples = rule, np.empty((*like.shape, len(_NODES)))
    for k in range(len(nodes)):
        samples[..., k] = f(stretch, low + width * nodes[k])
    mean, mass = np.sum(samples * weights, -1), np.sum(abs(samples) * weights, -1)
    gap = abs(mean - np.sum(samples * coarse, -1))
    spread = np.sum(abs(samples - mean[..., None]) * weights, -1)
    ratio = np.minimum(200 * gap / spread, 1)
    error = np.maximum(np.where(spread > 0, spread * ratio * np.sqrt(ratio), gap), 1.1e-14 * mass)
    return np.stack([mean, error, mass, np.where(error == spread, error, 0)]) * width


def _adapt(f: Any, like: Any, rule: Any, count: Any, limit: int, allowed: Any, is_partial: Any) -> Mesh:
    """Halve the worst interval until each entry's error is what `allowed(total, mass)` gives, or less.

    Then halve the widest, while `is_partial(number of intervals, *estimates)` says that something is missing.
    """
    stretches, lows, widths = np.arange(limit), np.zeros(limit), np.ones(limit)
    found = np.zeros((limit, 4, *like.shape))
    sums, pending, done, worst, halved = np.zeros((4, *like.shape)), count, 0, -1, 0
    is_searching = np.False_
    while pending > 0:  # each trip measures one interval, so that there is one copy of the function
        k = worst if worst >= 0 else done
        found[k] = _estimates(f, like, rule, stretches[k], lows[k], widths[k])
        pending, done, worst = pending - 1, max(done, k + 1), -1
        if pending == 0:
            before, sums = sums, np.sum(found[:done], 0)
            was_good = (done > count) & ~is_searching and np.sum(before[1]) < _TOLERATED * np.sum(before[2])
            worse = np.where(widths[halved] < _NARROW, 2 * np.sum(before[1]), np.inf)
            if was_good and not np.sum(sums[1]) < worse:  # only rounding is left
                done, sums = done - 1, before
                widths[halved] *= 2
                break
            bound = allowed(sums[0], sums[2]) + 1e-300
            is_rough, is_searching = np.any(sums[1] > bound), is_partial(done, *sums)
            if (done < limit) & (is_rough | is_searching):
                urgency = np.max(found[:done, 1] / bound, tuple(range(1, like.ndim + 1)))
                urgency = np.where(is_rough | (widths[:done] == np.max(widths[:done])), urgency, -1)
                worst = halved = int(np.argmax(urgency))
                pending = 2
                widths[worst] = widths[done] = widths[worst] / 2
                stretches[done], lows[done] = stretches[worst], lows[worst] + widths[worst]
    return Mesh(done, stretches, lows, widths, sums[0], sums[1], sums[2])


def _edges(a: Any, b: Any, points: Any) -> Any:
    low, high = np.where(b < a, b, a), np.where(b < a, a, b)
    if points is None:  # the second stretch is only for the whole line
        return np.stack([low, np.where(np.isinf(a) & np.isinf(b) & (a != b), 0, high), high])
    inner = np.sort(np.ravel(np.asarray(points, float)))
    return np.concatenate([[low], np.where(inner < low, low, np.where(inner > high, high, inner)), [high]])


def _mapped(f: Staged, edges: Callable[[], Any], softens: bool, stretch: Any, u: Any) -> Any:
    """The integrand over [0, 1]. Softening makes a singularity like 1 / sqrt(x) at an end disappear."""
    rest, rate = 1 - u, 1.0
    if softens:
        u, rest, rate = u * u * (1 + 2 * rest), rest * rest * (1 + 2 * u), 6 * u * rest
    a, b = edges()[stretch], edges()[stretch + 1]
    from_far, to_far = np.isinf(a), np.isinf(b)
    start, stop = np.where(from_far, 0, a), np.where(to_far, 0, b)
    near = np.where(u < rest, start + (stop - start) * u, stop - (stop - start) * rest)
    far = start + stop + np.where(to_far, u / rest, 0) - np.where(from_far, rest / u, 0)
    far_rate = np.where(to_far, 1 / (rest * rest), 0) + np.where(from_far, 1 / (u * u), 0)
    x, width = np.where(from_far | to_far, far, near), np.where(from_far | to_far, far_rate, stop - start)
    is_empty = (a == b) & (from_far | (not softens))  # an empty finite stretch still has slopes
    return np.where(is_empty, 0, (f.at if softens else f.value)(float(x)) * (width * rate))[()]


def _integral(f: Staged, a: Any, b: Any, points: Any, epsabs: Any, epsrel: Any, limit: int) -> Any:
    """The value with its slopes, the first run's error, and whether that is within the tolerance."""
    sign, zero = np.where(b < a, -1.0, 1.0), np.float64(0)
    edges = partial(_edges, a, b, points)
    most = len(edges()) - 1
    count = 1 + int(np.isinf(a) & np.isinf(b)) if points is None else most
    plain, soft = [Staged(partial(_mapped, f, edges, x), np.int64(0), zero) for x in (False, True)]
    like = np.zeros(plain.shape)

    def allowed(total: Any, mass: Any) -> Any:
        return np.maximum(epsabs, epsrel * abs(total))

    def is_guess(done: Any, total: Any, error: Any, mass: Any, guessed: Any) -> Any:
        """However small the first estimate is, it may be of the foot of a peak."""
        return (done == count) & np.any(guessed > 0)

    rule = np.where(np.isinf(a) | np.isinf(b), _FAR_RULE, _RULE)
    first = _adapt(plain.value, like, rule, count, max(limit, most), allowed, is_guess)
    wanted = count if is_differentiated(*soft.captures) else 0
    breaks = Breaks("the integrand", _SPLIT, soft, f.may_jump)
    second = partial(_second_mesh, _MOST_INTERVALS + most)
    size, stretches, lows, widths, is_found = by_order(
        second, breaks.watched, breaks.probes, first.total, first.error, first.mass, wanted, epsrel
    )
    smooth = like
    for k in range(size):
        part = like
        for j in range(len(_NODES)):
            part = part + _WEIGHTS[j] * soft.at(stretches[k], lows[k] + widths[k] * _NODES[j])
        smooth = smooth + part * widths[k]
        if f.may_bend:
            _look_for(breaks, stretches[k], lows[k], widths[k])
    flaw = breaks.guarded(np.where(is_found, sign, np.nan))
    is_sound = np.all(first.error <= allowed(first.total, first.mass))
    return smooth * flaw, first.total * sign, np.max(first.error), is_sound


def _second_mesh(
    limit: int, order: int, probes: Probes, value: Any, error: Any, mass: Any, count: Any, epsrel: Any
) -> tuple[Any, ...]:
    """Intervals for derivatives up to this order, given the first run's sums; and whether they will do."""

    def rows(stretch: Any, u: Any) -> Any:
        found = probes(stretch, np.where(np.arange(order + 1) == 0, u, 0))
        if order > 1:  # one that is not finite may be in a direction that is not wanted
            found[2:] = np.where(np.isfinite(found[2:]), found[2:], 0)
        return found

    def scale(masses: Any) -> Any:
        """A large derivative does not loosen the tolerance of a lower one."""
        return np.sum(masses, 0) if order == 1 else np.cumsum(masses, 0)[[1, *range(1, order + 1)]]

    def allowed(totals: Any, masses: Any) -> Any:
        return np.clip(epsrel, 1e-12, _TOLERATED) * scale(masses)

    def has_missed(done: Any, totals: Any, errors: Any, masses: Any, *_: Any) -> Any:
        """This run has other nodes, so a peak that the first one found may lie between them."""
        slack = 10 * (error + errors[0]) + _TOLERATED * masses[0]
        return np.any((abs(totals[0] - value) > slack) & (masses[0] < 2 * mass))

    mesh = _adapt(rows, np.zeros((order + 1, *np.shape(value))), _RULE, count, limit, allowed, has_missed)
    return *mesh[:4], np.all(mesh.error <= _TOLERATED * scale(mesh.mass)) & ~has_missed(0, *mesh[4:])


def _look_for(breaks: Breaks, stretch: Any, low: Any, width: Any) -> None:
    """Inside an interval, or at its start, which the nodes never reach."""
    for part in range(1 + int(low > 0)):
        start, length = (
            (low + 1e-4 * width, 0.9998 * width) if part == 0 else (low - 1e-4 * width, 2e-4 * width)
        )
        breaks.look(
            np.stack([stretch, stretch]), np.array([[start, 0], [start + length, 0]]), np.zeros((2, 0))
        )


def _called(func: Any, args: tuple[Any, ...], part: Callable[[Any], Any], x: Any) -> Any:
    return part(func(x, *args))


def _as_real(y: Any) -> Any:
    if np.iscomplexobj(y) or np.size(y) != 1:
        raise TypeError("the integrand must give one real number")
    return np.asarray(y, float).reshape(())[()]


def _by_scipy(
    integrand: Any, limit: int, a: Any, b: Any, points: Any, tolerances: Any, *captures: Any
) -> Any:
    options = {"epsabs": tolerances[0], "epsrel": tolerances[1], "limit": limit, "points": points}
    return scipy.integrate.quad(integrand.bind(*captures), a, b, **options)


_BY_SCIPY = opaque("scipy.integrate.quad", _by_scipy, lambda *_: (0.0, 0.0))


@ports(scipy.integrate.quad)
def _quad(
    func: Any,
    a: Any,
    b: Any,
    args: Any = (),
    full_output: Any = 0,
    epsabs: Any = 1.49e-8,
    epsrel: Any = 1.49e-8,
    limit: Any = 50,
    points: Any = None,
    *,
    complex_func: Any = False,
) -> tuple[Any, Any]:
    only("quad", "full_output", full_output, 0)
    args, limit = args if isinstance(args, tuple) else (args,), static(limit, "limit")
    if static(complex_func, "complex_func"):
        parts = [partial(_called, func, args, part) for part in (np.real, np.imag)]
        real, imaginary = [_quad(f, a, b, (), 0, epsabs, epsrel, limit, points) for f in parts]
        return real[0] + 1j * imaginary[0], real[1] + 1j * imaginary[1]
    a, b = _as_real(a), _as_real(b)
    if points is not None and (np.isinf(a) or np.isinf(b)):
        raise ValueError("Infinity inputs cannot be used with break points.")
    if limit < 1 or (epsabs <= 0 and epsrel < 50 * np.finfo(float).eps):
        raise ValueError("`limit` must be at least 1, and without `epsabs`, `epsrel` at least 50 epsilons.")
    f = Staged(partial(_called, func, args, _as_real), 0.0)
    smooth, value, error, is_sound = _integral(f, a, b, points, epsabs, epsrel, limit)
    value, error = float(value), float(error)
    if not is_sound:  # QUADPACK may still get there, by extrapolating, and otherwise warns
        integrand, captures = compiled(f.value, 0.0)
        value, error = NoGrad(_BY_SCIPY)(integrand, limit, a, b, points, (epsabs, epsrel), *captures)
    return float(with_slopes_of(smooth, value)), error


def _as_reals(y: Any) -> Any:
    y = np.asarray(y)
    return np.stack([y.real, y.imag]).astype(float) if np.iscomplexobj(y) else y.astype(float)[None]


@ports(scipy.integrate.quad_vec)
def _quad_vec(
    f: Any, a: Any, b: Any, epsabs: Any = 1e-200, epsrel: Any = 1e-8, *, points: Any = None, args: Any = ()
) -> tuple[Any, Any]:
    staged = Staged(partial(_called, f, args if isinstance(args, tuple) else (args,), _as_reals), 0.0)
    smooth, value, error, _ = _integral(staged, _as_real(a), _as_real(b), points, epsabs, epsrel, 1000)
    parts = with_slopes_of(smooth, value)
    return parts[0] + 1j * parts[1] if len(parts) == 2 else parts[0], float(error)


def _nested(func: Any, ranges: list[Any], options: list[dict[str, Any]], *outer: Any) -> tuple[Any, Any]:
    """The last range is the outermost. Each may depend on the variables outside it."""
    a, b = ranges[-1](*outer) if callable(ranges[-1]) else ranges[-1]
    if len(ranges) == 1:
        return _quad(func, a, b, outer, **options[-1])
    return _quad(lambda x: _nested(func, ranges[:-1], options[:-1], x, *outer)[0], a, b, **options[-1])


@ports(scipy.integrate.nquad)
def _nquad(func: Any, ranges: Any, args: Any = None, opts: Any = None) -> tuple[Any, Any]:
    options = list(opts) if isinstance(opts, list | tuple) else [opts or {}] * len(ranges)
    only("nquad", "len(ranges)", len(ranges), 1, 2)  # each level multiplies the time to compile
    for given in options:
        only("nquad", "callable(opts)", callable(given), False)
        for name in given:
            only("nquad", "opts", name, "epsabs", "epsrel", "limit", "points")
    return _nested(func, list(ranges), options, *(args or ()))


def _limits(low: Any, high: Any, outer: Any, *args: Any) -> list[Any]:
    return [x(outer) if callable(x) else x for x in (low, high)]


@ports(scipy.integrate.dblquad)
def _dblquad(
    func: Any,
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    args: Any = (),
    epsabs: Any = 1.49e-8,
    epsrel: Any = 1.49e-8,
) -> tuple[Any, Any]:
    return _nquad(func, [partial(_limits, gfun, hfun), (a, b)], args, {"epsabs": epsabs, "epsrel": epsrel})


@ports(scipy.integrate.tplquad)
def _tplquad(*args: Any, **kwargs: Any) -> Any:
    raise unsupported("tplquad", "use fixed_quad, or a sum over Gauss's nodes, for one of the variables")


@ports(scipy.integrate.fixed_quad)
def _fixed_quad(func: Any, a: Any, b: Any, args: Any = (), n: Any = 5) -> tuple[Any, None]:
    if np.isinf(a) or np.isinf(b):
        raise ValueError("Gaussian quadrature is only available for finite limits.")
    nodes, weights = legendre.leggauss(static(n, "n"))
    return (b - a) / 2 * np.sum(weights * func(a + (b - a) * (nodes + 1) / 2, *args), -1), None

"""The root finders that run natively."""

from __future__ import annotations

import math
import operator
import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from ....stopping import NoGrad
from ....tracing.core.operands import static
from ....tracing.core.ports import ports
from ...solutions import at_run_time, code_of, message_of
from . import brackets, iterations
from .conditions import Function, as_root, floats, traced
from .results import RootResult

_RTOL = 4 * float(np.finfo(float).eps)
_SEARCHES: dict[str, Any] = {
    "bisect": brackets.bisect,
    "ridder": brackets.ridder,
    "brentq": partial(brackets.brent, hyperbolic=False),
    "brenth": partial(brackets.brent, hyperbolic=True),
    "toms748": brackets.toms748,
}
_CONVERGED, _FAILED = code_of("converged"), code_of("convergence error")
_LOST = code_of("The function value is NaN; solver cannot continue.")


def _report(x: Any, count: Any, calls: Any, flag: Any, method: str) -> Any:
    counts = {"iterations": count, "function_calls": calls, "converged": flag == _CONVERGED}
    return RootResult(root=x, **counts, flag=message_of(np.int64(flag)), method=method)


def _bracketed(
    method: str,
    tolerates_nan: bool,
    f: Function,
    a: Any,
    b: Any,
    args: Any = (),
    xtol: Any = 2e-12,
    rtol: Any = _RTOL,
    maxiter: Any = 100,
    full_output: Any = False,
    disp: Any = True,
    **order: Any,
) -> Any:
    is_toms, a, b, xtol, rtol = method == "toms748", float(a), float(b), float(xtol), float(rtol)
    if xtol <= 0:
        raise ValueError(f"xtol too small ({xtol:g} <= 0)")
    if rtol < (_RTOL / 4 if is_toms else _RTOL):
        raise ValueError(f"rtol too small ({rtol:g})")
    if operator.index(maxiter) < int(is_toms):
        raise ValueError("maxiter is too small")
    if is_toms and not -math.inf < a < b < math.inf:
        raise ValueError(f"a and b are not a finite interval [{a}, {b}]")
    function = traced(f, args, 0.0, shape=())

    def search() -> tuple[Any, ...]:
        probe = brackets.Probe(function, tolerates_nan, is_toms)
        fa, fb = probe(a), probe(b)
        if (fa == 0) | (fb == 0) | probe.is_lost:
            x, count, done = a if fa == 0 else b, 0, True
        elif (fa > 0) == (fb > 0):
            raise ValueError("f(a) and f(b) must have different signs")
        else:
            x, count, done = _SEARCHES[method](probe, a, b, fa, fb, xtol, rtol, maxiter, **order)
        if disp and not done:
            raise RuntimeError(f"Failed to converge after {count} iterations, value is {x}")
        x, flag = (probe.last, _LOST) if probe.is_lost else (x, _CONVERGED if done else _FAILED)
        return x, count, probe.calls, flag

    x, count, calls, flag = NoGrad(search)()
    x = as_root(x, function, flag == _CONVERGED, 4 * (xtol + rtol * abs(x)))
    return (x, _report(x, count, calls, flag, method)) if full_output else x


def _port(method: str) -> Function:
    def solve(
        f: Function,
        a: Any,
        b: Any,
        args: Any = (),
        xtol: Any = 2e-12,
        rtol: Any = _RTOL,
        maxiter: Any = 100,
        full_output: Any = False,
        disp: Any = True,
    ) -> Any:
        return _bracketed(method, False, f, a, b, args, xtol, rtol, maxiter, full_output, disp)

    return solve


for _method in ("bisect", "ridder", "brentq", "brenth"):
    ports(getattr(optimize, _method))(_port(_method))


def _order(k: Any) -> int:
    if not k >= 1:
        raise ValueError(f"k too small ({k} < 1)")
    return min(operator.index(k), 100)


@ports(optimize.toms748)
def _toms748(
    f: Function,
    a: Any,
    b: Any,
    args: Any = (),
    k: Any = 1,
    xtol: Any = 2e-12,
    rtol: Any = _RTOL,
    maxiter: Any = 100,
    full_output: Any = False,
    disp: Any = True,
) -> Any:
    return _bracketed("toms748", False, f, a, b, args, xtol, rtol, maxiter, full_output, disp, k=_order(k))


def _settled(f: Function, args: Any, x: Any) -> tuple[Any, Any]:
    """The function, and the guess in the dtype that it has after a step."""
    function = traced(f, args, x, shape=np.shape(x))
    dtype = np.result_type(x, function.blank())
    return (function, x) if dtype == x.dtype else _settled(f, args, x.astype(dtype))


@ports(optimize.newton)
def _newton(
    func: Function,
    x0: Any,
    fprime: Any = None,
    args: Any = (),
    tol: Any = 1.48e-8,
    maxiter: Any = 50,
    fprime2: Any = None,
    x1: Any = None,
    rtol: Any = 0.0,
    full_output: Any = False,
    disp: Any = True,
) -> Any:
    if tol <= 0:
        raise ValueError(f"tol too small ({tol:g} <= 0)")
    if operator.index(maxiter) < 1:
        raise ValueError("maxiter must be greater than 0")
    start, args = floats(x0), tuple(args)
    is_many = start.size > 1
    f, start = _settled(func, args, start.astype(np.result_type(start, np.float64)) if is_many else start)
    slope = traced(fprime, args, start) if fprime is not None else None
    bend = traced(fprime2, args, start) if slope and fprime2 is not None else None
    if is_many:
        return _newton_each(f, slope, bend, start, tol, maxiter, full_output)
    if x1 is not None and not slope and x1 == x0:
        raise ValueError("x1 and x0 must be different")

    def search() -> tuple[Any, ...]:
        x = start.reshape(())[()]
        g = partial(_on_number, f, start.shape)
        first, second = [h and partial(_on_number, h, start.shape) for h in (slope, bend)]
        if slope:
            return iterations.newton(g, first, second, x, tol, rtol, maxiter)
        other = x * (1 + 1e-4) + (1e-4 if x.real >= 0 else -1e-4) if x1 is None else floats(x1, ())
        return iterations.secant(g, x, other.astype(x.dtype), tol, rtol, maxiter)

    x, count, calls, state = NoGrad(search)()
    if disp and state == iterations.FLAT:
        raise RuntimeError(f"Derivative was zero. Failed to converge after {count} iterations, value is {x}.")
    if disp and state == iterations.GOING:
        raise RuntimeError(f"Failed to converge after {count} iterations, value is {x}.")
    flag = _CONVERGED if state == iterations.CONVERGED else _FAILED
    x = as_root(x.reshape(start.shape)[()], f, flag == _CONVERGED)
    method = "halley" if bend else "newton" if slope else "secant"
    return (x, _report(x, count, calls, flag, method)) if full_output else x


def _on_number(function: Function, shape: Any, x: Any) -> Any:
    """A guess may be an array of one entry."""
    return function(x.reshape(shape)).reshape(())[()]


class result(NamedTuple):
    root: Any
    converged: Any
    zero_der: Any


def _newton_each(f: Function, slope: Any, bend: Any, x0: Any, tol: Any, most: Any, full_output: Any) -> Any:
    search = partial(iterations.newton_each, f, slope, bend) if slope else partial(iterations.secant_each, f)
    x, failed, sloped = NoGrad(lambda: search(x0, tol, most))()
    is_flat = failed & ~sloped
    if failed.all() and not is_flat.any():
        raise RuntimeError(f"all failed to converge after {most} iterations")
    if failed.any():
        at_run_time("warnings.warn", _warn, {}, is_flat.any(), most)
    x = as_root(x, f, ~failed & np.isfinite(x))
    return result(x, ~failed, is_flat) if full_output else x


def _warn(is_flat: bool, most: int) -> None:
    message = "some derivatives were zero" if is_flat else f"some failed to converge after {most} iterations"
    warnings.warn(message, RuntimeWarning, stacklevel=2)


@ports(optimize.root_scalar)
def _root_scalar(
    f: Function,
    args: Any = (),
    method: Any = None,
    bracket: Any = None,
    fprime: Any = None,
    fprime2: Any = None,
    x0: Any = None,
    x1: Any = None,
    xtol: Any = None,
    rtol: Any = None,
    maxiter: Any = None,
    options: Any = None,
) -> Any:
    args, whole = args if isinstance(args, tuple) else (args,), f
    has_all = not callable(fprime2) and bool(static(fprime2, "`fprime2`"))
    is_joint = has_all or (not callable(fprime) and bool(static(fprime, "`fprime`")))
    if is_joint:
        f, fprime = partial(_part, whole, 0), partial(_part, whole, 1)
        fprime2 = partial(_part, whole, 2) if has_all else fprime2
    if not method and bracket is None and x0 is None:
        raise ValueError("Unable to select a solver as neither bracket nor starting point provided.")
    from_guess = "halley" if fprime and fprime2 else "newton" if fprime or x1 is None else "secant"
    method = (method or (from_guess if bracket is None else "brentq")).lower()
    given = {"xtol": xtol, "rtol": rtol, "maxiter": maxiter}
    given = {name: x for name, x in given.items() if x is not None} | (options or {})
    given |= {"full_output": True, "disp": False}
    if method in _SEARCHES:
        if bracket is None:
            raise ValueError(f"Bracket needed for {method}")
        given |= {"k": _order(given.get("k", 1))} if method == "toms748" else {}
        return _bracketed(method, True, f, bracket[0], bracket[1], args, **given)[1]
    if method not in ("secant", "newton", "halley"):
        raise ValueError(f"Unknown solver {method}")
    if x0 is None or (method == "halley" and not (fprime and fprime2)):
        raise ValueError(f"{'x0' if x0 is None else 'fprime and fprime2'} must be specified for {method}")
    given = {"tol" if name == "xtol" else name: x for name, x in given.items()}
    slope = None if method == "secant" else fprime or partial(_forward_difference, f)
    report = _newton(f, x0, slope, args, fprime2=fprime2 if method == "halley" else None, x1=x1, **given)[1]
    if is_joint and slope:  # one call gives all, and an iteration that finds an exact root is not counted
        report["function_calls"] -= report.iterations * (2 if method == "halley" else 1)
    return report


def _part(function: Function, k: int, *args: Any) -> Any:
    return function(*args)[k]


def _forward_difference(f: Function, x: Any, *args: Any) -> Any:
    step = np.sqrt(np.finfo(x.dtype).eps) * np.where(x >= 0, 1, -1) * np.maximum(1, abs(x))
    return (f(x + step, *args) - f(x, *args)) / ((x + step) - x)


@ports(optimize.fixed_point)
def _fixed_point(
    func: Function, x0: Any, args: Any = (), xtol: Any = 1e-8, maxiter: Any = 500, method: str = "del2"
) -> Any:
    accelerates, start = {"del2": True, "iteration": False}[method], floats(x0)
    if not np.all(np.isfinite(start)):
        raise ValueError("array must not contain infs or NaNs")
    f = traced(func, tuple(args), start)
    image = f.blank()
    if (np.shape(image), image.dtype) != (start.shape, start.dtype):  # a number may stand for a whole array
        start = start + image
        f = traced(func, tuple(args), start)
    x = NoGrad(lambda: iterations.fixed_point(f, start, xtol, maxiter, accelerates))()
    x = as_root(x, lambda x: f(x) - x, True)
    return np.asarray(x) if accelerates else x

"""Searches for a root from a first guess, by SciPy's steps.

Those for a number give the point, the iterations, the calls, and how they ended.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .conditions import Function

GOING, CONVERGED, FLAT = 0, 1, 2


def _is_close(x: Any, old: Any, tol: float, rtol: float) -> Any:
    return ((abs(x - old) <= tol + rtol * abs(old)) & np.isfinite(old)) | (x == old)


def newton(f: Function, slope: Any, bend: Any, x: Any, tol: float, rtol: float, most: int) -> tuple[Any, ...]:
    """Halley's method, if there is a second derivative."""
    count, calls, state = 0, 0, GOING
    while (count < most) & (state == GOING):
        y, calls = f(x), calls + 1
        if y == 0:
            state = CONVERGED
        else:
            first, count, calls = slope(x), count + 1, calls + 1
            if first == 0:
                state = FLAT
            else:
                step = y / first
                if bend:
                    share, calls = step * bend(x) / first / 2, calls + 1
                    step = step / (1 - share) if abs(share) < 1 else step
                old, x = x, (x - step).astype(x.dtype)
                state = CONVERGED if _is_close(x, old, tol, rtol) else GOING
    return x, count, calls, state


def secant(f: Function, old: Any, x: Any, tol: float, rtol: float, most: int) -> tuple[Any, ...]:
    f_old, y, count, calls, state = f(old), f(x), 0, 2, GOING
    if abs(y) < abs(f_old):
        old, x, f_old, y = x, old, y, f_old
    while (count < most) & (state == GOING):
        count += 1
        if y == f_old:
            x, state = (x + old) / 2, FLAT
        else:
            good, bad, ratio = (old, x, f_old / y) if abs(y) > abs(f_old) else (x, old, y / f_old)
            old, f_old, x = x, y, ((good - ratio * bad) / (1 - ratio)).astype(x.dtype)
            if _is_close(x, old, tol, rtol):
                state = CONVERGED
            else:
                y, calls = f(x), calls + 1
    return x, count, calls, state


def newton_each(f: Function, slope: Any, bend: Any, x: Any, tol: float, most: int) -> tuple[Any, Any, Any]:
    """For an array: the points, which have not converged, and which have a slope."""
    failed, sloped = np.ones(x.shape, bool), np.ones(x.shape, bool)
    for _ in range(most):
        y = f(x)
        if not y.any():
            failed = np.zeros(x.shape, bool)
            break
        first = slope(x)
        sloped = np.broadcast_to(first != 0, x.shape).copy()
        step = y / first
        step = step / (1 - 0.5 * step * bend(x) / first) if bend else step
        x, failed = np.where(sloped, x - step, x), np.where(sloped, abs(step) >= tol, failed)
        if not np.any(failed & sloped):
            break
    return x, failed, sloped


def secant_each(f: Function, x: Any, tol: float, most: int) -> tuple[Any, Any, Any]:
    """As `newton_each`."""
    offset = np.finfo(float).eps ** 0.33
    other = x * (1 + offset) + np.where(x.real >= 0, offset, -offset)
    y, f_other = f(x), f(other)
    failed, sloped, moving = np.ones(x.shape, bool), np.ones(x.shape, bool), np.ones(x.shape, bool)
    for _ in range(most):
        sloped = f_other != y
        step = f_other * (other - x) / (f_other - y)
        x = np.where(sloped, other - step, np.where(moving | ~sloped.any(), (other + x) / 2, x))
        moving, failed = moving & sloped, np.where(sloped, abs(step) >= tol, failed)
        if not np.any(failed & sloped):
            break
        x, other, y = other, x, f_other
        f_other = f(other)
    return x, failed, sloped


def fixed_point(f: Function, x: Any, xtol: float, most: int, accelerates: bool) -> Any:
    """With Aitken's acceleration it is Steffensen's method."""
    count, done = 0, False
    while count < most and not done:
        old, x, count = x, f(x).astype(x.dtype), count + 1
        if accelerates:
            after = f(x)
            bend = after - 2.0 * x + old
            x = np.where(bend != 0, old - np.square(x - old) / bend, after).astype(x.dtype)[()]
        done = bool(np.all(np.abs(np.where(old != 0, (x - old) / old, x)) < xtol))
    if not done:
        raise RuntimeError(f"Failed to converge after {most} iterations")
    return x

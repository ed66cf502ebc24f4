"""Searches for a root between two points. Each takes SciPy's steps, and so finds the same one of several.

A search takes a `Probe`, the ends, the function's values there and the limits. It gives the point, the number
of iterations and whether it converged.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .conditions import Function

_EPS = float(np.finfo(float).eps)
Found = tuple[float, int, bool]


class Probe:
    """Counts the calls of a function up to its first NaN, which is an error unless it `tolerates` one."""

    def __init__(self, function: Function, tolerates: bool, is_finite: bool) -> None:
        self.function, self.tolerates, self.is_finite = function, tolerates, is_finite
        self.calls, self.is_lost, self.last = 0, False, 0.0

    def __call__(self, x: float) -> float:
        if self.is_lost:
            return 0.0  # which ends any search
        y = float(self.function(x))
        self.calls, self.last = self.calls + 1, x
        if self.is_finite and math.isinf(y):
            raise ValueError(f"Invalid function value: f({x:f}) -> {y}")
        if self.tolerates:
            self.is_lost = math.isnan(y)
        elif math.isnan(y):
            raise ValueError(f"The function value at x={x} is NaN; solver cannot continue.")
        return y


def _differ(u: float, v: float) -> bool:
    return math.copysign(1.0, u) != math.copysign(1.0, v)


def bisect(f: Probe, a: float, b: float, fa: float, fb: float, xtol: float, rtol: float, most: int) -> Found:
    width, count, done = b - a, 0, False
    while count < most and not done:
        count, width = count + 1, width / 2
        middle = a + width
        y = f(middle)
        done = (y == 0) | (abs(width) < xtol + rtol * abs(middle))
        if done or not _differ(y, fa):
            a = middle
    return a, count, done


def ridder(f: Probe, a: float, b: float, fa: float, fb: float, xtol: float, rtol: float, most: int) -> Found:
    x, tolerance, count, done = 0.0, xtol + rtol * min(abs(a), abs(b)), 0, False
    while count < most and not done:
        count, half = count + 1, (b - a) / 2
        middle = a + half
        fm = f(middle)
        step = (1.0 if fb > fa else -1.0) * fm * half / math.sqrt(fm * fm - fa * fb)
        x = middle - (1.0 if step > 0 else -1.0) * min(abs(half) - tolerance / 2, abs(step))
        y = f(x)
        if _differ(y, fm):
            a, fa, b, fb = x, y, middle, fm
        elif _differ(y, fa):
            b, fb = x, y
        else:
            a, fa = x, y
        tolerance = xtol + rtol * x
        done = (y == 0) | (abs(b - a) < tolerance)
    return x, count, done


def brent(
    f: Probe,
    last: float,
    x: float,
    f_last: float,
    y: float,
    xtol: float,
    rtol: float,
    most: int,
    hyperbolic: bool,
) -> Found:
    """The root stays between x, which is the best point, and `far`."""
    far, f_far, step, before, count, done = 0.0, 0.0, 0.0, 0.0, 0, False
    while count < most and not done:
        count += 1
        if (f_last != 0) & (y != 0) & _differ(f_last, y):
            far, f_far, step, before = last, f_last, x - last, x - last
        if abs(f_far) < abs(y):
            last, x, far, f_last, y, f_far = x, far, x, y, f_far, y
        least, half = (xtol + rtol * abs(x)) / 2, (far - x) / 2
        done = (y == 0) | (abs(half) < least)
        if not done:
            slope, far_slope = (f_last - y) / (last - x), (f_far - y) / (far - x)
            if last == far:
                trial = -y * (x - last) / (y - f_last)
            elif hyperbolic:
                trial = -y * (f_far - f_last) / (f_far * slope - f_last * far_slope)
            else:
                trial = -y * (f_far * far_slope - f_last * slope) / (far_slope * slope * (f_far - f_last))
            is_gaining = (abs(before) > least) & (abs(y) < abs(f_last))
            is_short = 2 * abs(trial) < min(abs(before), 3 * abs(half) - least)
            before, step = (step, trial) if is_gaining & is_short else (half, half)
            last, f_last = x, y
            x += step if abs(step) > least else math.copysign(least, half)
            y = f(x)
    return x, count, done


def toms748(
    f: Probe, a: float, b: float, fa: float, fb: float, xtol: float, rtol: float, most: int, k: int
) -> Found:
    """Alefeld, Potra and Shi's method. After a first secant step, an iteration has up to k + 2 stages.

    These are k interpolations, a secant step of twice the length, and a bisection if those gained too little.
    d and e are the last two points that left the bracket.
    """
    x = (-fa / fb * b + a) / (1 - fa / fb) if abs(fb) > abs(fa) else (-fb / fa * a + b) / (1 - fb / fa)
    x = x if a < x < b else (a + b) / 2
    d = fd = e = fe = width = math.nan
    stage, count, done, is_going = -1, 0, False, True
    while is_going:
        y = f(x)
        if y == 0:
            done, is_going = True, False
        else:
            e, fe = d, fd
            if _differ(y, fa):
                d, fd, b, fb = b, fb, x, y
            else:
                d, fd, a, fa = a, fa, x, y
            if stage < 0:
                count = 1
            stage += 1
            if (stage > k + 1) | ((stage == k + 1) & (b - a <= width / 2)):
                x, stage, done = (a + b) / 2, 0, abs(a - b) <= xtol + rtol * abs(b)
                is_going = count < most and not done
            if is_going:
                if stage == 0:
                    count, width = count + 1, b - a
                if stage < k:
                    cubic = _inverse_cubic([a, b, d, e], [fa, fb, fd, fe])
                    if a < cubic < b:
                        x = cubic
                    elif stage == 0:
                        x = _quadratic(a, b, d, fa, fb, fd)
                else:
                    x = _double_secant(a, b, fa, fb, xtol, rtol) if stage == k else (a + b) / 2
    return x, count, done


def _inverse_cubic(xs: list[float], ys: list[float]) -> Any:
    """The cubic x(y) through four points at y = 0, by Neville's scheme. NaN if two values are close."""
    are_apart, up, down, corrections = True, xs, xs, 0.0
    for level in (1, 2, 3):
        gaps = [u - v for u, v in zip(ys, ys[level:])]
        changes = [u - v for u, v in zip(down[1:], up)]
        up = [y / gap * change for y, gap, change in zip(ys[level:], gaps, changes)]
        down = [y / gap * change for y, gap, change in zip(ys, gaps, changes)]
        corrections += up[-1]
        for gap in gaps:
            are_apart &= abs(gap) > 32 * _EPS
    return corrections + xs[-1] if are_apart else math.nan


def _quadratic(a: float, b: float, d: float, fa: float, fb: float, fd: float) -> float:
    """Two Newton steps on the parabola through three points, for as long as they stay between a and b."""
    slope = (fb - fa) / (b - a)
    bend = ((fd - fb) / (d - b) - slope) / (d - a)

    def stepped(x: float) -> float:
        return x - ((bend * (x - b) + slope) * (x - a) + fa) / (slope + bend * (2 * x - a - b))

    first = stepped(b if _differ(bend, fa) else a)
    second = stepped(first)
    inside = (second if a < second < b else first) if a < first < b else (a + b) / 2
    return a - fa / slope if bend == 0 else inside


def _double_secant(a: float, b: float, fa: float, fb: float, xtol: float, rtol: float) -> float:
    best, y, other, f_other = (a, fa, b, fb) if abs(fa) < abs(fb) else (b, fb, a, fa)
    x = best - 2 * y / ((fb - fa) / (b - a))
    if abs(x - best) > (b - a) / 2:
        x = (a + b) / 2
    elif abs(x - best) <= _EPS * abs(best):
        is_lopsided = math.frexp(y)[1] < math.frexp(f_other)[1] - 50
        least = math.copysign(abs(x) * rtol + xtol, other - best)
        x = (31 * best + other) / 32 if is_lopsided else best + least
        x = x if a < x < b else (a + b) / 2
    return x

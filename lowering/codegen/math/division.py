"""Remainders, floor division, integer powers and gcd, with NumPy's answers where the hardware would trap."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from .lanes import Lanes, call, copysign, muladd, patch, round_with, where


def libm_fmod(a: Lanes, b: Lanes) -> list[Lanes]:
    return [a.op("frem", b)]


def fmod(a: Lanes, b: Lanes) -> Lanes:
    """Exact: the rounded quotient is at most one too large, and FMA gives what it leaves unrounded."""
    if not a.fn.module.target.has_fma:
        return a.op("frem", b)
    size, step = abs(a), abs(b)
    count = round_with("trunc", size / step)
    left = muladd(-count, step, size)
    unusual = (count > 2.0**a.format.fraction) | (step == math.inf)
    return patch([copysign(where(left < 0, left + step, left), a)], unusual, libm_fmod, a, b)[0]


def divide_floats(name: str, a: Lanes, b: Lanes) -> Lanes:
    """fmod, remainder or floor_divide."""
    left = call(fmod, a, b)
    if name == "fmod":
        return left
    opposed = (left != 0) & ((left < 0) ^ (b < 0))
    if name == "remainder":
        return copysign(where(opposed, left + b, left), b)
    ratio, nearly = a / b, (a - left) / b
    nearly = where(opposed, nearly - 1, nearly)
    below = round_with("floor", nearly)
    return where(b == 0, ratio, copysign(where(nearly - below > 0.5, below + 1, below), ratio))


def divide_integers(name: str, a: Lanes, b: Lanes, signed: bool) -> Lanes:
    """fmod, remainder or floor_divide. Dividing by zero gives zero, and MIN // -1 wraps."""
    if not signed:
        safe = where(b == 0, 1, b)
        return where(b == 0, 0, a.op("udiv", safe)) if name == "floor_divide" else a.op("urem", safe)
    trapping = (b == 0) | (b == -1)
    safe = where(trapping, 1, b)
    left = a.op("srem", safe)
    if name == "fmod":
        return left
    opposed = (left != 0) & (left ^ b < 0)
    if name == "remainder":
        return where(opposed, left + b, left)
    quotient = a.op("sdiv", safe)
    return where(trapping, a * b, where(opposed, quotient - 1, quotient))


def _iterate(step: Callable[..., Sequence[Lanes]], *start: Lanes) -> Lanes:
    """The first of some values, stepped until the last is zero in every lane."""
    fn, type = start[0].fn, start[0].val.type
    slots = [fn.variable(type) for _ in start]
    for x, slot in zip(start, slots):
        fn.store(x.val, slot)
    with fn.repeat(lambda: fn.any(fn.op("icmp ne", fn.load(type, slots[-1]), 0))):
        for x, slot in zip(step(*(Lanes(fn, fn.load(type, slot)) for slot in slots)), slots):
            fn.store(x.val, slot)
    return Lanes(fn, fn.load(type, slots[0]))


def integer_power(base: Lanes, exponent: Lanes) -> Lanes:
    """By squaring. The exponent is read as unsigned."""

    def step(total: Lanes, factor: Lanes, rest: Lanes) -> list[Lanes]:
        return [where(rest & 1 == 1, total * factor, total), factor * factor, rest >> 1]

    return _iterate(step, base.like(1), base, exponent)


def gcd(a: Lanes, b: Lanes) -> Lanes:
    """Of unsigned integers, by Euclid's algorithm."""
    return _iterate(lambda a, b: [where(b == 0, a, b), divide_integers("fmod", a, b, signed=False)], a, b)

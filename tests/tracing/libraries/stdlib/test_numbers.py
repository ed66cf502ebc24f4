"""Traced Python ints have 64 bits, compare exactly, and raise rather than wrap."""

import math

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import Interpreted, assert_agrees


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (lambda n: n, 2**63),
        (lambda n: n, -(2**63) - 1),
        (lambda n: n + 1, 2**63 - 1),
        (lambda n: n + n + n, 2**62),
        (lambda n: -n - n - n, 2**62),
        (lambda n: n + 2**70, 1),
        (abs, 2**63),
        (lambda n: n * n, 2**32),
        (lambda n: -n, -(2**63)),
        (lambda n: abs(n), -(2**63)),
        (lambda n: n // -1, -(2**63)),
        (lambda n: n**40, 3),
        (lambda n: n << 62, 3),
        (lambda n: np.int8(1) + n, 300),
        (lambda x: 2**70, 1.0),
        (lambda x: int(x), 1e30),
        (lambda x: int(x), np.uint64(2**63)),
        (lambda x: x.item(), np.uint64(2**63)),
    ],
)
def test_a_python_int_never_wraps(function, argument):
    for f in (Interpreted(function), *[gf.Jit(function)] * 2):
        with pytest.raises(OverflowError):
            f(argument)
        if type(argument) is int and function(1) < 2**63:
            assert f(1) == function(1)


@pytest.mark.parametrize("transform", [Interpreted, gf.Jit])
def test_a_python_int_is_not_divided_by_zero(transform):
    f = transform(lambda n: 1 // (n - 2**62))
    with pytest.raises(ZeroDivisionError):
        f(2**62)
    assert f(3) == -1


@pytest.mark.parametrize("n", [0, -1, 2**53 + 1, -(2**53) - 1, 2**60 - 1, 2**63 - 1, -(2**63)])
def test_an_int_is_compared_with_a_float_exactly(n):
    def compared(a, b):
        return a < b, a <= b, a == b, a != b, b < a, b <= a

    def f(k, x):
        return compared(k, x), compared(n, x), compared(k, 2.0**53), compared(x, 10**30)

    near = [math.nextafter(n, -math.inf), float(n), math.nextafter(n, math.inf)]
    assert_agrees(f, *((n, x) for x in [*near, 0.5, 1e30, math.inf, -math.inf, math.nan]))

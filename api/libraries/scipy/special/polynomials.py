"""Slopes of the hypergeometric functions and the orthogonal polynomials: each is another of its family."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ....base.types import INT64
from ....ir.terms import Term, call, where
from .slopes import like, slopes
from .ufuncs import sp


def _unless_ended(top: Term, slope: Term) -> Term:
    """A series that has come to its end has no slope, whatever the next function is."""
    return where(top.equals(0), 0, top * slope)


slopes("hyp0f1", z=lambda y, v, z: sp.hyp0f1(v + 1, z) / v)
slopes("hyp1f1", x=lambda y, a, b, x: _unless_ended(a, sp.hyp1f1(a + 1, b + 1, x) / b))
slopes("hyp2f1", z=lambda y, a, b, c, z: _unless_ended(a * b, sp.hyp2f1(a + 1, b + 1, c + 1, z) / c))
slopes("hyperu", x=lambda y, a, b, x: _unless_ended(a, -sp.hyperu(a + 1, b + 1, x)))


def _lower(f: Callable[..., Term], n: Term, *rest: Any) -> Term:
    """The polynomial of one degree less. An integer degree stays one, as its loop is the stable one."""
    return where(n.equals(0), 0, f(where(n.equals(0), n, n - 1), *rest))


def _chebyu(y: Term, n: Term, x: Term) -> Term:
    slope = 2 * _lower(sp.eval_gegenbauer, where(n < -1, -2 - n, n), 2, x)
    return where(n.equals(-1), 0, where(n < -1, -slope, slope))


def _jacobi(y: Term, n: Term, alpha: Term, beta: Term, x: Term) -> Term:
    return (n.cast(x.dtype) + alpha + beta + 1) / 2 * _lower(sp.eval_jacobi, n, alpha + 1, beta + 1, x)


def _shifted_jacobi(n: Term, p: Term, q: Term, x: Term) -> Term:
    scale = sp.binom(2 * n.cast(x.dtype) + p - 1, n).cast(x.dtype)
    return sp.eval_jacobi(n, p - q, q - 1, 2 * x - 1) / scale


slopes("eval_chebyt", x=lambda y, n, x: n.cast(x.dtype) * _lower(sp.eval_chebyu, n, x))
slopes("eval_chebyu", x=_chebyu)
slopes("eval_legendre", x=lambda y, n, x: _lower(sp.eval_gegenbauer, call("maximum", n, -1 - n), 1.5, x))
slopes("eval_gegenbauer", x=lambda y, n, alpha, x: 2 * alpha * _lower(sp.eval_gegenbauer, n, alpha + 1, x))
slopes("eval_jacobi", x=_jacobi)
slopes("eval_laguerre", x=lambda y, n, x: -_lower(sp.eval_genlaguerre, n, 1, x))
slopes("eval_genlaguerre", x=lambda y, n, alpha, x: -_lower(sp.eval_genlaguerre, n, alpha + 1, x))
slopes("eval_hermite", x=lambda y, n, x: 2 * n.cast(x.dtype) * _lower(sp.eval_hermite, n, x))
slopes("eval_hermitenorm", x=lambda y, n, x: n.cast(x.dtype) * _lower(sp.eval_hermitenorm, n, x))
like("eval_chebyc", lambda n, x: 2 * sp.eval_chebyt(n, x / 2), only="x")
like("eval_chebys", lambda n, x: sp.eval_chebyu(n, x / 2), only="x")
like("eval_sh_chebyt", lambda n, x: sp.eval_chebyt(n, 2 * x - 1), only="x")
like("eval_sh_chebyu", lambda n, x: sp.eval_chebyu(n, 2 * x - 1), only="x")
like("eval_sh_legendre", lambda n, x: sp.eval_legendre(n, 2 * x - 1), only="x")
like("eval_sh_jacobi", _shifted_jacobi, only="x")


def _associated(m: Term, v: Term, x: Term) -> Term:
    """As a power times a Jacobi polynomial, which has the right slopes at the ends."""
    v, k = where(v < -0.5, -1 - v, v), abs(m)
    n, is_whole = v - k, v.equals(call("rint", v))
    whole = where(n < 0, 0, sp.eval_jacobi(where(is_whole, n, 0).cast(INT64), k, k, x))
    polynomial = where(is_whole, whole, sp.eval_jacobi(where(is_whole, 0, n), k, k, x))
    scale = where(m < 0, 1 / sp.poch(n + 1, k), k.full(-1) ** k * sp.poch(v + 1, k)) / k.full(2) ** k
    return scale * ((1 - x) * (1 + x)) ** (k / 2) * polynomial


like("lpmv", _associated, only="x")

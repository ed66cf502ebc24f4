"""The functions that SciPy writes in Python around its ufuncs."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from ....tracing.core.operands import static
from ....tracing.core.ports import ports
from ....tracing.core.registry import F, unsupported
from ....tracing.libraries.common import only
from .ufuncs import PRIVATE

_POINTS = np.array([-1.5, 0.0, 0.5, 2.5])


def _checked(public: Callable[..., Any], *samples: tuple[Any, ...]) -> Callable[[F], F]:
    """`ports`, for one that calls a private ufunc: it has to give what the public function does."""

    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise unsupported(f"scipy.special.{public.__name__} of this release of SciPy")

    def register(port: F) -> F:
        try:
            with special.errstate(all="ignore"), np.errstate(all="ignore"):
                holds = all(np.allclose(port(*x), public(*x), 1e-12, 0, equal_nan=True) for x in samples)
        except (KeyError, TypeError):
            holds = False
        ports(public)(port if holds else refuse)
        return port

    return register


@_checked(special.zeta, (_POINTS,), (2.5, _POINTS))
def _zeta(x: Any, q: Any = None, out: Any = None) -> Any:
    return PRIVATE["_riemann_zeta"](x, out=out) if q is None else PRIVATE["_zeta"](x, q, out=out)


@_checked(special.polygamma, ([[0], [1], [2]], _POINTS))
def _polygamma(n: Any, x: Any) -> Any:
    n, x = np.asarray(n), np.asarray(x)
    return np.where(n == 0, special.psi(x), -((-1.0) ** n) * special.gamma(n + 1.0) * _zeta(n + 1, x))


@_checked(special.lambertw, (_POINTS,), (_POINTS[2:], -1, 1e-3))
def _lambertw(z: Any, k: Any = 0, tol: Any = 1e-8) -> Any:
    return PRIVATE["_lambertw"](z, np.asarray(k, "long"), tol)


def _spherical(kind: str, parity: int) -> None:
    """`parity` is that of order 0, where the function has one."""
    orders, public = np.arange(3)[:, None], getattr(special, f"spherical_{kind}n")

    @_checked(public, (orders, _POINTS), (orders, _POINTS, True), (1, 1j - 1))
    def port(n: Any, z: Any, derivative: Any = False) -> Any:
        n, z, derivative = np.asarray(n, "long"), np.asarray(z), bool(static(derivative, "derivative"))
        f = PRIVATE[f"_spherical_{kind}n" + "_d" * derivative]
        if np.iscomplexobj(z):
            return f(n, z)
        is_left = z < 0
        if parity:
            y = f(n, np.where(is_left, -z, z))
            y = np.where(is_left & ((n % 2 == derivative) != (parity > 0)), -y, y)
        else:
            y = np.where(is_left, f(n, np.where(is_left, z, 1) + 0j).real, f(n, np.where(is_left, 1, z)))
        return y.astype(public(np.ones(1, "long"), np.ones(1, z.dtype)).dtype)[()]


_spherical("j", 1)
_spherical("y", -1)
_spherical("i", 1)
_spherical("k", 0)


def _derivatives(public: Any, f: Any, below: int, above: int) -> None:
    """Each derivative is the mean of the two neighbouring orders, with these signs."""

    @ports(public)
    def port(v: Any, z: Any, n: Any = 1) -> Any:
        n = static(n, "`n`")
        public(0.0, 1.0, n)  # for its errors
        if n == 0:
            return f(v, z)
        v, total = np.asarray(v), 0
        for k in range(n + 1):
            total = total + below ** (n - k) * above**k * math.comb(n, k) / 2**n * f(v - n + 2 * k, z)
        return total


_derivatives(special.jvp, special.jv, 1, -1)
_derivatives(special.yvp, special.yv, 1, -1)
_derivatives(special.h1vp, special.hankel1, 1, -1)
_derivatives(special.h2vp, special.hankel2, 1, -1)
_derivatives(special.ivp, special.iv, 1, 1)
_derivatives(special.kvp, special.kv, -1, -1)


@ports(special.multigammaln)
def _multigammaln(a: Any, d: Any) -> Any:
    a, d = np.asarray(a), static(d, "`d`")
    if np.ndim(d) or np.floor(d) != d:
        raise ValueError("the dimension d must be a positive integer")
    if np.any(a <= 0.5 * (d - 1)):
        raise ValueError("a must exceed (d - 1) / 2")
    halves = (np.arange(operator.index(d)) / 2).astype(np.result_type(a, 1.0))
    return d * (d - 1) / 4 * np.log(np.pi) + np.sum(special.gammaln(a[..., None] - halves), -1)


@ports(special.comb)
def _comb(N: Any, k: Any, *, exact: Any = False, repetition: Any = False) -> Any:
    only("scipy.special.comb", "exact", exact, False)
    N, k = np.asarray(N), np.asarray(k)
    if static(repetition, "`repetition`"):
        return _with_repetition(N, k)
    return np.where((k <= N) & (N >= 0) & (k >= 0), special.binom(N, k), 0)[()]


def _with_repetition(N: Any, k: Any) -> Any:
    if special.comb(0, 0, repetition=True):  # older releases count no way to draw nothing from nothing
        return np.where((k == 0) & (N >= 0), 1, special.binom(N + k - 1, k))[()]
    return _comb(N + k - 1, k)


@ports(special.perm)
def _perm(N: Any, k: Any, exact: Any = False) -> Any:
    only("scipy.special.perm", "exact", exact, False)
    N, k = np.asarray(N), np.asarray(k)
    return np.where((k <= N) & (N >= 0) & (k >= 0), special.poch(N - k + 1, k), 0)[()]


def _shaped_like(n: Any, y: Any) -> Any:
    return np.asarray(y, np.result_type(y, np.float64)) if isinstance(n, np.ndarray | list | tuple) else y[()]


@ports(special.factorial)
def _factorial(n: Any, exact: Any = False, extend: Any = "zero") -> Any:
    only("scipy.special.factorial", "exact", exact, False)
    x = np.asarray(n)
    special.factorial(np.ones(1, x.dtype), extend=extend)  # for its errors
    y = special.gamma(x + 1)
    if extend == "zero":
        return _shaped_like(n, np.where(x < 0, 0, y))
    return np.where(x == -1, np.nan, y)[()]


@ports(special.factorialk)
def _factorialk(n: Any, k: Any, exact: Any = False, extend: Any = "zero") -> Any:
    only("a multiple factorial", "exact", exact, False)
    only("a multiple factorial", "extend", extend, "zero")
    x, k = np.asarray(n), static(k, "`k`")
    special.factorialk(np.ones(1, x.dtype), k, exact=False)  # for its errors
    rest = x % k
    y = float(k) ** (x // k) * special.poch(rest / k + 1, x // k) * np.maximum(rest, 1)
    return _shaped_like(n, np.where(x < 0, 0, y))


@ports(special.factorial2)
def _factorial2(n: Any, exact: Any = False, extend: Any = "zero") -> Any:
    return _factorialk(n, 2, exact, extend)


@ports(special.assoc_laguerre)
def _assoc_laguerre(x: Any, n: Any, k: Any = 0.0) -> Any:
    return special.eval_genlaguerre(n, k, x)


@ports(special.diric)
def _diric(x: Any, n: Any) -> Any:
    """The quotient of sines is a Chebyshev polynomial, which is smooth where both vanish."""
    x, n = np.asarray(x), np.asarray(n)
    is_valid = (n > 0) & (n == np.floor(n))
    count = np.where(is_valid, n, 1).astype("long")
    y = special.eval_chebyu(count - 1, np.cos(x.astype(np.float64) / 2)) / count
    return np.where(is_valid, y, np.nan).astype(np.result_type(x, n, 1.0))

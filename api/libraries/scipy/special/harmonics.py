"""Polynomial objects, Legendre functions and spherical harmonics, in forms that are smooth at the poles."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from ....tracing.core.operands import static
from ....tracing.core.ports import Twin, ports
from ....tracing.core.registry import unsupported
from ....tracing.libraries.common import only


class Polynomial(Twin, of=[type(special.legendre(1))]):
    """What `legendre(n)` and its like give. It is a product over its roots, as its coefficients cancel."""

    plain: Any

    @classmethod
    def of(cls, plain: Any) -> Any:
        twin = cls()
        twin.plain = plain
        if not np.allclose(twin(np.array([0.3, 0.8])), plain(np.array([0.3, 0.8])), 1e-8, 0):
            raise unsupported(
                "an orthogonal polynomial that its roots do not describe", "use its eval_ function"
            )
        return twin

    def __call__(self, v: Any) -> Any:
        x, roots = np.asarray(v), self.plain.weights.reshape(-1, 3)[:, 0]
        y = self.plain.coeffs[0] * np.prod(x[..., None] - roots, -1)
        return y.astype(self.plain(np.ones(1, x.dtype)).dtype)


def _whole(n: Any) -> Any:
    n = np.asarray(n)
    if n.dtype.kind not in "biu":
        raise TypeError(f"a degree or an order must be an integer, not {n.dtype}")
    return n.astype("long")


def _real(name: str, x: Any) -> Any:
    only(f"scipy.special.{name}", "np.iscomplexobj(z)", np.iscomplexobj(x), False)
    return np.asarray(x, np.float64)


def _dtype(public: Any, *arguments: Any) -> Any:
    """Of the result, by asking SciPy."""
    return public(*[np.ones(1, np.asarray(x).dtype) for x in arguments]).dtype


def _associated(n: Any, m: Any, cosine: Any, sine: Any, is_normed: bool) -> Any:
    """If normed, its square has the integral 1 over the cosine."""
    k = abs(m)
    degree = np.maximum(n - k, 0)
    above, below = special.gammaln(n + k + 1.0), special.gammaln(degree + 1.0)
    size = (above + below + np.log(n + 0.5)) / 2 if is_normed else np.where(m < 0, below, above)
    scale = np.where((m > 0) & (k % 2 == 1), -1, 1) * np.exp(
        size - special.gammaln(n + 1.0) - k * math.log(2)
    )
    return np.where(k > n, 0, scale * sine**k * special.eval_jacobi(degree, k, k, cosine))


def _on_sphere(n: Any, m: Any, theta: Any) -> Any:
    sine = np.sin(theta)
    if np.ptp(special.sph_legendre_p(1, 1, [-1.0, 1.0])) == 0:  # releases differ on a negative angle
        sine = np.where(sine < 0, -sine, sine)
    return _associated(_whole(n), _whole(m), np.cos(theta), sine, True) / math.sqrt(math.tau)


@ports(special.legendre_p)
def _legendre_p(n: Any, z: Any, *, diff_n: Any = 0) -> Any:
    count = static(diff_n, "`diff_n`")
    special.legendre_p(0, 0.0, diff_n=count)  # for its errors
    degree, x = _whole(n), _real("legendre_p", z)
    if np.any(degree < 0):  # SciPy's answer is no Legendre polynomial then
        raise ValueError("legendre_p needs a degree that is not negative; eval_legendre takes any")
    rows = [special.eval_legendre(degree, x)]
    rows += [(2 * k - 1) * special.eval_gegenbauer(degree - k, k + 0.5, x) for k in range(1, count + 1)]
    return np.stack(rows).astype(_dtype(special.legendre_p, n, z))


@ports(special.assoc_legendre_p)
def _assoc_legendre_p(
    n: Any, m: Any, z: Any, *, branch_cut: Any = 2, norm: Any = False, diff_n: Any = 0
) -> Any:
    only("scipy.special.assoc_legendre_p", "branch_cut", branch_cut, 2)
    only("scipy.special.assoc_legendre_p", "diff_n", diff_n, 0)
    degree, order, x = _whole(n), _whole(m), _real("assoc_legendre_p", z)
    square, is_normed = (1 - x) * (1 + x), bool(static(norm, "`norm`"))
    y = _associated(degree, order, x, 1.0, is_normed) * square ** (
        abs(order) / 2
    )  # an even order has no root
    return np.where(abs(order) > degree, 0, y).astype(_dtype(special.assoc_legendre_p, n, m, z))[None]


@ports(special.sph_legendre_p)
def _sph_legendre_p(n: Any, m: Any, theta: Any, *, diff_n: Any = 0) -> Any:
    only("scipy.special.sph_legendre_p", "diff_n", diff_n, 0)
    y = _on_sphere(n, m, _real("sph_legendre_p", theta))
    return y.astype(_dtype(special.sph_legendre_p, n, m, theta))[None]


@ports(special.sph_harm_y)
def _sph_harm_y(n: Any, m: Any, theta: Any, phi: Any, *, diff_n: Any = 0) -> Any:
    only("scipy.special.sph_harm_y", "diff_n", diff_n, 0)
    y = _on_sphere(n, m, _real("sph_harm_y", theta)) * np.exp(1j * (_whole(m) * _real("sph_harm_y", phi)))
    return np.asarray(y, _dtype(special.sph_harm_y, n, m, theta, phi))

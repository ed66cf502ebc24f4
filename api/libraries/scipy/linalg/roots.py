"""Square roots, logarithms and powers of matrices, and the polar decomposition.

Their derivatives come down to Sylvester equations, so they hold where eigenvalues repeat or are defective.

Note [Real results]
For a real matrix with a negative eigenvalue, SciPy's result is complex. A dtype cannot depend on values, so
here it is always real, and such a matrix raises an error which says to pass a complex one.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import scipy.linalg

from ....custom import Custom
from ....tracing.capture.python.ported import holds_unknown
from ....tracing.core.operands import static
from ....tracing.core.ports import ports
from ....tracing.libraries.common import primitive
from ....tracing.libraries.numpy.complex import require_real
from ....tracing.libraries.numpy.linalg import inverse_or_nan
from .common import (
    EPS,
    adjoint,
    called_back,
    hermitian_part,
    inexact,
    prepared,
    require_square,
    size,
    stacked,
)
from .equations import sylvester
from .exponential import exponential

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(7)
_REACH = 0.26  # the norm of x up to which those nodes give log(1 + x) exactly
_NEGATIVE = (
    "a root, logarithm or power of this real matrix is complex, as an eigenvalue is negative",
    "pass a complex matrix, as in sqrtm(a + 0j)",
)


def _from_scipy(function: Any, a: Any, *rest: Any) -> Any:
    """See Note [Real results]. An eigenvalue of 0 that was rounded to -eps leaves sqrt(eps) in a root."""
    x = called_back(function, a + 0j, a, *rest)
    if np.iscomplexobj(a):
        return x
    require_real(~(size(x.imag) ** 2 > 16 * len(a) * EPS * size(x) ** 2), *_NEGATIVE)
    return x.real


@Custom
def _square_root(a: Any) -> Any:
    """By the product form of the Denman-Beavers iteration. Where that is not accurate, by SciPy."""
    eye = np.eye(len(a))
    root, product, trips, distance = a, a, 0, np.inf
    while trips < 20 and distance > 1e-8:  # the step from there squares it
        distance, inverse = size(product - eye), inverse_or_nan(product)
        scale = np.sqrt(size(inverse) / size(product))
        root = root @ (eye + inverse / scale) * (np.sqrt(scale) / 2)
        product, trips = eye / 2 + (product * scale + inverse / scale) / 4, trips + 1
    if distance <= 1e-8 and size(root @ root - a) <= 16 * EPS * size(root) ** 2 < np.inf:
        return root
    return _from_scipy(scipy.linalg.sqrtm, a)


@_square_root.pushforward
def _(a: Any, da: Any, *, result: Any) -> Any:
    return result, sylvester(result, result, da)


@_square_root.pullback
def _(a: Any, dy: Any, *, result: Any) -> Any:
    return sylvester(adjoint(result), adjoint(result), dy)


def _logarithm(a: Any) -> Any:
    """Of a regular matrix: square roots bring it near the identity, where a quadrature rule is exact."""
    eye = np.eye(len(a))
    excess, scale = a - eye, 1.0
    while size(excess) > _REACH:
        a = _square_root(a)
        # Near 1, subtracting would cancel. Far from it, the quotient would be ill-conditioned.
        excess = a - eye if size(a - eye) > 1e3 * _REACH else np.linalg.solve(a + eye, excess)
        scale *= 2
        require_real(scale < 2.0**200, *_NEGATIVE)  # a root took a tiny one for 0, which never gets to 1
    parts = np.linalg.solve(eye + (_NODES[:, None, None] + 1) / 2 * excess, excess)
    return scale * np.sum(_WEIGHTS[:, None, None] / 2 * parts, axis=0)


def _power(a: Any, t: Any) -> Any:
    return exponential(t * _logarithm(a))


def _where_regular(ours: Any, scipys: Any, a: Any, *rest: Any) -> Any:
    """A singular matrix gets SciPy's value, and no derivative. The test is blind to the scale of a row."""
    if np.sum(np.abs(inverse_or_nan(a).T * a)) < 1e-3 / EPS:
        return ours(a, *rest)
    undefined = np.full(a.shape, np.nan) * sum(rest, np.sum(a))
    return primitive("surrogate", _from_scipy(scipys, a, *rest), undefined)


def _of_each(function: Any, A: Any) -> Any:
    dtype, a = prepared(False, inexact(A))
    require_square(a, error=np.linalg.LinAlgError)
    return (stacked(function, (2,), a) if a.size else a).astype(dtype)


@ports(scipy.linalg.sqrtm)
def _sqrtm(A: Any, disp: Any = True, blocksize: Any = 64) -> Any:
    root = _of_each(_square_root, A)
    if not static(disp, "disp"):
        return root, size(root @ root - A) ** 2 / size(np.asarray(A))
    return root


@ports(scipy.linalg.logm)
def _logm(A: Any, disp: Any = True) -> Any:
    a = prepared(False, np.atleast_2d(A))[1]  # SciPy's result too is in double precision
    log = _of_each(partial(_where_regular, _logarithm, scipy.linalg.logm), a)
    if not static(disp, "disp"):
        norm = partial(np.linalg.norm, ord=1, axis=(-2, -1))
        return log, norm(exponential(log) - a) / norm(a)
    return log


@ports(scipy.linalg.fractional_matrix_power)
def _fractional_matrix_power(A: Any, t: Any) -> Any:
    if np.result_type(t).kind in "iu" or (not holds_unknown(t) and t == int(t)):
        return np.linalg.matrix_power(A, int(t))
    a = prepared(False, A)[1]
    return _of_each(
        lambda a: _where_regular(_power, scipy.linalg.fractional_matrix_power, a, np.float64(t)), a
    )


@Custom
def _unitary_factor(a: Any) -> Any:
    u, _, vh = np.linalg.svd(a, full_matrices=False)
    return u @ vh


def _turn(a: Any, u: Any, da: Any) -> Any:
    """The tangent of the unitary factor. It is the Hessian of the nuclear norm, and so its own adjoint."""
    if a.shape[0] < a.shape[1]:
        return _turn(a.T, u.T, da.T).T
    stretch, inner = hermitian_part(adjoint(u) @ a), adjoint(u) @ da
    spin = sylvester(stretch, stretch, inner - adjoint(inner))
    within = u @ (spin - hermitian_part(spin))
    return within if a.shape[0] == a.shape[1] else within + np.linalg.solve(stretch.T, (da - u @ inner).T).T


@_unitary_factor.pushforward
def _(a: Any, da: Any, *, result: Any) -> Any:
    return result, _turn(a, result, da)


@_unitary_factor.pullback
def _(a: Any, du: Any, *, result: Any) -> Any:
    return _turn(a, result, du)


@ports(scipy.linalg.polar)
def _polar(a: Any, side: Any = "right") -> Any:
    if side not in ("right", "left"):
        raise ValueError("`side` must be either 'right' or 'left'")
    dtype, a = prepared(True, a)
    u = stacked(_unitary_factor, (2,), a)
    stretch = hermitian_part(adjoint(u) @ a if side == "right" else a @ adjoint(u))
    return u.astype(dtype), stretch.astype(dtype)


@ports(scipy.linalg.orthogonal_procrustes)
def _orthogonal_procrustes(A: Any, B: Any, check_finite: Any = True) -> Any:
    dtype, a, b = prepared(check_finite, A, B)
    if a.ndim < 2 or a.shape[-2:] != b.shape[-2:]:
        raise ValueError("A and B must be matrices of one shape")
    overlap = adjoint(a) @ b
    rotation = stacked(_unitary_factor, (2,), overlap)
    scale = np.sum((np.conj(rotation) * overlap).real, axis=(-2, -1))
    return rotation.astype(dtype), scale.astype(np.finfo(dtype).dtype)

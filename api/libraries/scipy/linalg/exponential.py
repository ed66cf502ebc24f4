"""The matrix exponential, and the trigonometric functions that follow from it.

It is a Taylor polynomial with scaling and squaring. That takes only products, so it is quick for small
matrices, and neither it nor its derivative cares whether eigenvalues repeat.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.linalg

from ....custom import Custom
from ....derivatives import Jvp
from ....stopping import stop_gradient
from ....tracing.core.operands import static
from ....tracing.core.ports import ports
from .common import adjoint, inexact, prepared, require_square

_REACH = 0.78  # the norm up to which 16 terms are exact in float64
_TERMS = np.array([1 / math.factorial(k) for k in range(1, 17)]).reshape(4, 4)[::-1].copy()
_EMBEDDED = 4  # up to this order, one real product of twice the order is quicker than a complex one


def _norm(a: Any) -> Any:
    return np.max(np.sum(np.abs(a), axis=-2, keepdims=True), axis=-1, keepdims=True)


def _scaled_and_squared(a: Any) -> Any:
    square = a @ a
    cube, fourth = square @ a, square @ square
    # The norm of a itself may be far larger than these roots, and would ask for needless squarings.
    halvings = np.maximum(np.log2(_norm(cube)) / 3, np.log2(_norm(fourth)) / 4) - math.log2(_REACH)
    halvings = stop_gradient(np.where((halvings > 0) & (halvings < np.inf), np.ceil(halvings), 0.0))
    scale = np.exp2(-halvings)
    a, square, cube, fourth = a * scale, square * scale**2, cube * scale**3, fourth * scale**4
    rest = np.zeros_like(a)
    for k in range(4):
        terms = _TERMS[k, 0] * a + _TERMS[k, 1] * square + _TERMS[k, 2] * cube + _TERMS[k, 3] * fourth
        rest = terms + fourth @ rest if k else terms

    # The result is diag(ones) + rest. An entry near 1 keeps its 1 apart, or a slow rate beside a fast one
    # would be rounded away. One that has moved off takes it in, so that it can decay to a tiny number.
    eye, ones = np.eye(a.shape[-1]), np.ones(a.shape[:-1])
    for k in range(int(np.max(halvings))):
        leaving = np.where(np.diagonal(rest, 0, -2, -1).real < -0.5, ones, 0.0)
        ones, rest = ones - leaving, rest + eye * leaving[..., None]
        squared = rest @ rest + (ones[..., None] + ones[..., None, :]) * rest
        rest = np.where(k < halvings, squared, rest) if a.ndim > 2 else squared
    return rest + eye * ones[..., None]


def _series(a: Any) -> Any:
    n = a.shape[-1]
    if not np.iscomplexobj(a) or n > _EMBEDDED:
        return _scaled_and_squared(a)
    real = _scaled_and_squared(np.block([[a.real, -a.imag], [a.imag, a.real]]))
    return real[..., :n, :n] + 1j * real[..., n:, :n]


def _frechet(a: Any, direction: Any) -> Any:
    return Jvp(_series)((a,), (direction,)).tangent


# With rules of its own, reverse mode keeps no squares.
exponential = Custom(_series)


@exponential.pushforward
def _(a: Any, da: Any, *, result: Any) -> Any:
    return result, _frechet(a, da)


@exponential.pullback
def _(a: Any, dy: Any) -> Any:
    return adjoint(_frechet(a, adjoint(dy)))


@ports(scipy.linalg.expm)
def _expm(A: Any) -> Any:
    dtype, a = prepared(False, inexact(A))
    if a.ndim < 2 and a.size == 1:
        a = a.reshape(1, 1)
    require_square(a, error=np.linalg.LinAlgError)
    return (np.exp(a) if a.shape[-1] == 1 or not a.size else exponential(a)).astype(dtype)


@ports(scipy.linalg.expm_frechet)
def _expm_frechet(
    A: Any, E: Any, method: Any = None, compute_expm: Any = True, check_finite: Any = True
) -> Any:
    _, a, e = prepared(check_finite, A, E)
    require_square(a, e)
    if a.shape[-1] != e.shape[-1]:
        raise ValueError("expected A and E to be the same shape")
    if method not in (None, "SPS", "blockEnlarge"):
        raise ValueError(f"Unknown implementation {method}")
    value, tangent = Jvp(_series)(*[(x,) for x in np.broadcast_arrays(a, e)])
    if method == "blockEnlarge":
        dtype = np.result_type(inexact(A), inexact(E))
        value, tangent = value.astype(dtype), tangent.astype(dtype)
    elif not np.iscomplexobj(A):
        value = value.real
    return (value, tangent) if static(compute_expm, "compute_expm") else tangent


def _halves(A: Any, turn: complex) -> tuple[Any, Any]:
    """The even and the odd part of expm(turn * A), the latter divided by `turn`."""
    a = np.asarray(A)
    require_square(a)
    ahead = _expm(turn * a)
    if turn == 1j and not np.iscomplexobj(a):
        return ahead.real, ahead.imag
    behind = _expm(-turn * a)
    return (ahead + behind) / 2, (ahead - behind) / (2 * turn)


@ports(scipy.linalg.cosm)
def _cosm(A: Any) -> Any:
    return _halves(A, 1j)[0]


@ports(scipy.linalg.sinm)
def _sinm(A: Any) -> Any:
    return _halves(A, 1j)[1]


@ports(scipy.linalg.tanm)
def _tanm(A: Any) -> Any:
    return scipy.linalg.solve(*_halves(A, 1j))


@ports(scipy.linalg.coshm)
def _coshm(A: Any) -> Any:
    return _halves(A, 1)[0]


@ports(scipy.linalg.sinhm)
def _sinhm(A: Any) -> Any:
    return _halves(A, 1)[1]


@ports(scipy.linalg.tanhm)
def _tanhm(A: Any) -> Any:
    return scipy.linalg.solve(*_halves(A, 1))

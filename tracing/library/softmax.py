"""SciPy's `logsumexp`, `softmax`, `log_softmax` and `softplus`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..operands import promoted, static
from ..registry import implements
from .common import inexact, without_gradient
from .creation import copied


@implements("scipy.special.softmax")
def _softmax(x: Any, axis: Any = None) -> Any:
    x = copied(x, inexact(x))
    # The maximum keeps its gradient: it gives the greatest entry its slope where `1 - p` has cancelled.
    powers = np.exp(x - np.max(x, axis, keepdims=True))
    return powers / np.sum(powers, axis, keepdims=True)


@implements("scipy.special.log_softmax")
def _log_softmax(x: Any, axis: Any = None) -> Any:
    x = copied(x, inexact(x))
    shift = np.max(x, axis, keepdims=True)  # with its gradient, as in softmax
    shifted = x - np.where(np.isfinite(shift), shift, 0)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


@implements("scipy.special.logsumexp")
def _logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: Any = False
) -> Any:
    given = [x for x in (a, b) if x is not None]
    dtype = promoted(*given, 1.0)
    a, *weights = np.broadcast_arrays(*(np.atleast_1d(copied(x, dtype)) for x in given))
    counted = np.where(weights[0] == 0, -np.inf, a) if weights else a
    # The result does not depend on the shift, so it carries no gradient.
    shift = without_gradient((np.max if a.size else np.sum)(counted, axis, keepdims=True))
    shift = np.where(np.isfinite(shift), shift, 0)
    powers, signed = np.exp(a - shift), static(return_sign, "return_sign")
    if weights:  # a weight of zero hides an infinite power, and keeps its slope for a finite one
        powers = weights[0] * np.where((weights[0] == 0) & ~np.isfinite(powers), 0, powers)
        total = np.sum(powers, axis, keepdims=keepdims)
        logarithm = np.log(abs(total) if signed else total)
    else:  # the ones are summed apart, or they would swallow terms below the rounding error
        ones = (powers == 1).astype(dtype)
        excess = np.sum(powers - ones, axis, keepdims=keepdims) + (np.sum(ones, axis, keepdims=keepdims) - 1)
        total, logarithm = excess + 1, np.log1p(excess)
    result = logarithm + shift.reshape(total.shape)
    if not weights and a.size:  # infinities take the whole gradient, as in logaddexp
        top = np.max(a, axis, keepdims=keepdims)
        result = np.where(np.isinf(top), top, result)[()]
    return (result, np.sign(total)) if signed else result


@implements("scipy.special.softplus")
def _softplus(x: Any) -> Any:
    return np.logaddexp(0, x)

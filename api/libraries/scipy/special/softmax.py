"""`logsumexp`, `softmax` and their like."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....tracing.core.operands import promoted, static
from ....tracing.core.registry import implements
from ....tracing.libraries.common import inexact, only, primitive
from ....tracing.libraries.numpy.creation import copied
from ....tracing.libraries.numpy.reductions import reduced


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
    only("logsumexp", "np.iscomplexobj(a)", dtype.kind == "c", False)
    a, *weights = np.broadcast_arrays(*(np.atleast_1d(copied(x, dtype)) for x in given))
    counted = np.where(weights[0] == 0, -np.inf, a) if weights else a
    # The result does not depend on the shift, so it carries no gradient.
    shift = primitive("stop_gradient", reduced("maximum", counted, axis, True, initial=_lowest(a)))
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
    if not weights:  # infinities take the whole gradient, as in logaddexp
        top = reduced("maximum", a, axis, keepdims, initial=_lowest(a))
        result = np.where(np.isinf(top), top, result)[()]
    return (result, np.sign(total)) if signed else result


def _lowest(a: Any) -> float | None:
    """The start of a maximum, which it needs only if there may be no entries."""
    return None if a.ir_type.is_static and a.size else -np.inf


@implements("scipy.special.softplus")
def _softplus(x: Any) -> Any:
    return np.logaddexp(0, x)

"""Activation functions. Neither they nor their slopes overflow for large arguments."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir.elementwise import PRIMITIVES
from ..stopping import stop_gradient
from ..tracing.core.dispatch import dispatch
from ..tracing.core.operands import value_of
from ..tracing.core.registry import implements
from ..tracing.core.trace import current
from ..tracing.core.traced import StandIn, unboxed, wrap


def _special(name: str) -> Callable[[Any], Any]:
    """A function of scipy.special that the IR has too, so that it is there without SciPy."""

    def function(x: Any) -> Any:
        if isinstance(x := unboxed(x), StandIn):
            return dispatch(function, (x,), {})
        with np.errstate(all="ignore"):
            return np.asarray(PRIMITIVES[name].evaluate(np.asarray(x)))[()]

    implements(function)(lambda x: wrap(current().apply(name, value_of(x))))
    return function


_expit, _erfc = _special("expit"), _special("erfc")


def sigmoid(x: Any) -> Any:
    """`1 / (1 + exp(-x))`.

    >>> sigmoid(np.array([-1000.0, 0.0, 1000.0]))
    array([0. , 0.5, 1. ])
    """
    return _expit(np.multiply(x, 1.0))  # integers become floats


def tanh(x: Any) -> Any:
    """The hyperbolic tangent, `np.tanh(x)`."""
    return np.tanh(x)


def softplus(x: Any) -> Any:
    """`log(1 + exp(x))`, a smooth relu.

    >>> softplus(np.array([-1000.0, 1000.0]))
    array([   0., 1000.])
    """
    return np.logaddexp(x, 0.0)


def gelu(x: Any, approximate: bool = False) -> Any:
    """`x` times the normal distribution function of `x`, or with `approximate` the usual tanh formula.

    >>> round(float(gelu(1.0)), 4)
    0.8413
    """
    x = np.multiply(x, 1.0)
    near = np.clip(x, -40, 40)  # beyond, the share is exactly 0 or 1, and an infinite x would make it NaN
    if approximate:  # (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel in the left tail
        share = sigmoid(math.sqrt(8 / math.pi) * near * (1 + 0.044715 * near * near))
    else:
        share = 0.5 * _erfc(-math.sqrt(0.5) * near)
    return np.maximum(x, -40) * share


def softmax(x: Any, axis: int = -1) -> Any:
    """`exp(x)`, scaled to sum to 1 along an axis.

    >>> softmax(np.array([1000.0, 1000.0, -np.inf]))
    array([0.5, 0.5, 0. ])
    """
    weights = np.exp(_shifted(x, axis))
    return weights / np.sum(weights, axis, keepdims=True)


def log_softmax(x: Any, axis: int = -1) -> Any:
    """`log(softmax(x))`, which stays finite where the softmax underflows.

    >>> log_softmax(np.array([0.0, -1000.0]))
    array([    0., -1000.])
    """
    shifted = _shifted(x, axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


def _shifted(x: Any, axis: int) -> Any:
    """The shift cancels in a softmax, so it needs no gradient."""
    x = np.multiply(x, 1.0)  # unsigned integers would wrap around
    return x - stop_gradient(np.max(x, axis, keepdims=True))

"""`gamma.logpdf(x, a)` is `gamma(a).logpdf(x)`, so only frozen distributions are written out."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ....tracing.core.ports import ports

_WITH_AN_OPERAND = "pdf logpdf pmf logpmf cdf logcdf sf logsf ppf isf moment interval"


def unfrozen(generator: Any, freeze: Callable[..., Any], methods: str) -> None:
    """Port these methods of a generator or of its class. `freeze` takes the generator and the parameters."""
    for name in methods.split():
        if method := getattr(generator, name, None):
            operands = [p for p in inspect.signature(method).parameters if p != "self"]
            ports(method)(_port(freeze, name, operands[0] if name in _WITH_AN_OPERAND.split() else None))


def _port(freeze: Callable[..., Any], name: str, operand: str | None) -> Callable[..., Any]:
    def port(generator: Any, /, *args: Any, **kwds: Any) -> Any:
        if operand is None:
            return getattr(freeze(generator, *args, **kwds), name)()
        if not args and operand not in kwds:
            raise TypeError(f"{name}() needs the argument '{operand}'")
        x = args[0] if args else kwds.pop(operand)
        return getattr(freeze(generator, *args[1:], **kwds), name)(x)

    return port


def frozen_as(twin: Any, generator: Any, methods: str) -> None:
    """For a generator whose twin takes just the parameters."""
    ports(generator)(twin)
    unfrozen(generator, lambda _, *args, **kwds: twin(*args, **kwds), methods)


def squeezed(x: Any) -> Any:
    """As the multivariate distributions return their results."""
    return np.squeeze(x)[()]

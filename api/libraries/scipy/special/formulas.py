"""The ufuncs that are vector code of our own for real arguments, as they stand in hot loops."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from ....base.types import FLOAT64
from ....ir.terms import Term, call, where
from ....tracing.libraries.numpy.formulas import Formula, isnan


def _logit(p: Term) -> Term:
    return where(abs(p - 0.5) < 0.25, 2 * call("arctanh", 2 * p - 1), call("log", p) - call("log1p", -p))


def _relative_entropy(x: Term, y: Term) -> Term:
    """The logarithm of the ratio, in the form that neither cancels nor overflows."""
    ratio, info = x / y, np.finfo(x.dtype)
    apart = where(
        (ratio > float(info.tiny)) & (ratio < np.inf), call("log", ratio), call("log", x) - call("log", y)
    )
    inside = x * where((ratio > 0.5) & (ratio < 2), call("log1p", (x - y) / y), apart)
    edge = where(x.equals(0) & (y >= 0), call("surrogate", x.full(0), call("xlogy", x, x)), np.inf)
    return where(isnan(x) | isnan(y), x + y, where((x > 0) & (y > 0), inside, edge))


def _huber(delta: Term, r: Term) -> Term:
    return where(delta < 0, np.inf, where(abs(r) <= delta, 0.5 * r * r, delta * (abs(r) - 0.5 * delta)))


def _in_double(name: str, x: Term) -> Term:
    """For a function whose slope is a small difference."""
    return call(name, x.cast(FLOAT64)).cast(x.dtype)


FORMULAS: dict[str, Formula] = {
    **{name: partial(call, name) for name in ("erf", "erfc", "erfinv", "log_ndtr", "ndtri", "expit")},
    **{name: partial(call, name) for name in ("gamma", "gammaln", "betaln", "xlogy", "xlog1py")},
    **{name: partial(_in_double, name) for name in ("i0", "i1", "i0e", "i1e")},
    "psi": partial(call, "digamma"),
    "ndtr": lambda x: 0.5 * call("erfc", x * -math.sqrt(0.5)),
    "log_expit": lambda x: -call("logaddexp", 0, -x),
    "logit": _logit,
    **{name: partial(call, name) for name in ("log1p", "expm1", "cbrt")},
    "erfcinv": lambda x: call("ndtri", 0.5 * x) * -math.sqrt(0.5),
    "entr": lambda x: where(x < 0, -np.inf, 0 - call("xlogy", x, x)),
    "rel_entr": _relative_entropy,
    "huber": _huber,
}

"""SciPy's own methods, for what a family has no formula for.

For constants they run while tracing, and otherwise at run time. The slopes that calculus gives are attached
to the call, and any other is NOT_DIFFERENTIABLE.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from ....base.errors import ErrorCode
from ....custom import Custom
from ....derivatives import Jvp
from ....stopping import stop_gradient
from ....tracing.capture.python.ported import holds_unknown
from ....tracing.core.trace import refusal
from ...runtime import opaque
from .families import FAMILIES, Family, Formula, Tails

Slopes = Sequence[Formula | None]  # for each operand, a formula of the result and all operands


def shape_names(dist: Any) -> list[str]:
    return str(dist.shapes or "").replace(",", " ").split()


def completed(dist: Any) -> Family:
    """The family of one of SciPy's distributions, with SciPy's methods where it has no formula."""
    is_discrete, row = isinstance(dist, stats.rv_discrete), FAMILIES.get(dist.name)

    def called(method: str, lead: str = "", slopes: Slopes = (), run: Formula | None = None) -> Formula:
        names = [*lead.split(), *shape_names(dist)]
        return partial(_call, run or getattr(dist, method), f"{dist.name}.{method}", names, slopes)

    if row is None:
        low, high = (called("support", run=partial(_end, dist, side)) for side in (0, 1))
        row = Family(
            called("logpmf" if is_discrete else "logpdf", "x"),
            support=lambda *shapes: tuple(
                _step(f, *shapes) if is_discrete else f(*shapes) for f in (low, high)
            ),
            valid=lambda *shapes: ~np.isnan(low(*stop_gradient(shapes))),
        )
    own: Any = row.tails._asdict()
    if is_discrete:  # SciPy's own methods get the point as it is, since they do not all round it down
        own = {name: f and partial(_floored, f) for name, f in own.items()}
        row = row._replace(cdf_slopes=tuple(f and partial(_floored, f) for f in row.cdf_slopes))
    density = partial(_density, row)
    for tail, inverse, sign in (("cdf", "ppf", 1), ("sf", "isf", -1)):
        slopes = [density, *row.cdf_slopes]
        if own[tail]:
            slopes[1:] = [partial(_slope, own[tail], sign, k) for k in range(1, 1 + dist.numargs)]
        else:
            own[tail] = called(tail, "x", [f and partial(_of_tail, f, sign) for f in slopes])
        if is_discrete:
            own[inverse] = partial(_step, called(inverse, "q"))
        elif not own[inverse]:
            implicit = [f and partial(_of_quantile, density, f) for f in slopes[1:]]
            own[inverse] = called(inverse, "q", [partial(_in_probability, density, sign), *implicit])
    if dist.name not in FAMILIES:  # its own logarithms may reach further than its tails do
        own |= {name: called(name, "x") for name in ("logcdf", "logsf")}
    parts = tuple(called("stats", run=partial(dist.stats, moments=letter)) for letter in "mvsk")
    return row._replace(
        tails=Tails(**own),
        separate_stats=() if row.stats or row.moment else parts,
        moment=row.moment or called("moment", "order"),
        entropy=row.entropy or called("entropy"),
    )


def _end(dist: Any, side: int, *shapes: Any) -> Any:
    return dist.support(*shapes)[side]


def _floored(formula: Formula, k: Any, *shapes: Any) -> Any:
    return formula(np.floor(k), *shapes)


def _step(quantile: Formula, *operands: Any) -> Any:
    return quantile(*stop_gradient(operands))


def _density(row: Any, *operands: Any) -> Any:
    return np.exp(row.log_density(*operands))


def _slope(tail: Formula, sign: int, position: int, *operands: Any) -> Any:
    """Of the `cdf`, from either tail. A formula is elementwise, so one pass gives every entry's."""
    tangents = tuple(np.ones_like(x) if k == position else None for k, x in enumerate(operands))
    return sign * Jvp(tail)(operands, tangents).tangent


def _of_tail(slope: Formula, sign: int, result: Any, *operands: Any) -> Any:
    return sign * slope(*operands)


def _in_probability(density: Formula, sign: int, x: Any, q: Any, *shapes: Any) -> Any:
    return sign / density(x, *shapes)


def _of_quantile(density: Formula, slope: Formula, x: Any, q: Any, *shapes: Any) -> Any:
    return -slope(x, *shapes) / density(x, *shapes)


def _call(method: Formula, title: str, names: list[str], slopes: Slopes, *operands: Any) -> Any:
    def run(*values: Any) -> Any:
        with np.errstate(all="ignore"):
            return _zeros(*values) + method(*values)

    def pushforward(*values: Any, result: Any) -> Any:
        count = len(names)
        terms = [f(result, *values[:count]) * tangent for f, tangent in zip(slopes, values[count:]) if f]
        return result, sum(terms, np.zeros_like(result))[()]

    if not holds_unknown(operands):
        return run(*operands)
    call, known = opaque(f"scipy.stats.{title}", run, _zeros), [name for name, f in zip(names, slopes) if f]
    call.pushforward(pushforward)
    return call(*[x if name in known else _without_slope(x, title, name) for name, x in zip(names, operands)])


def _zeros(*operands: Any) -> Any:
    return np.zeros(np.broadcast_arrays(0.0, *operands)[0].shape)[()]


def _without_slope(x: Any, title: str, name: str) -> Any:
    """The operand. A rule is traced only if a derivative needs it, so the other operands keep theirs."""

    def refuse(x: Any, tangent: Any) -> Any:
        message = f"scipy.stats.{title} has no derivative in `{name}`"
        hint = f"hold `{name}` fixed with gf.stop_gradient, or give the call a rule with gf.Custom"
        raise refusal(ErrorCode.NOT_DIFFERENTIABLE, message, hint)

    if not holds_unknown(x):
        return x
    same = Custom(lambda x: x + 0.0)
    same.pushforward(refuse)
    return same(x)

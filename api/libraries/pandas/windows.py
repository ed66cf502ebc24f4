"""`rolling`, `expanding` and `ewm`."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.typing import Expanding, ExponentialMovingWindow, Rolling

from ...tracing.capture.state.session import follow
from ...tracing.core.operands import as_array, ensure
from .entries import each_column
from .kernels import REDUCTIONS, RUNNING
from .loops import decayed_mean
from .moving import positions_in
from .statistics import options_for
from .tables import Box, Untraceable, helper, method, plain, size_of

WINDOWS = Rolling, Expanding, ExponentialMovingWindow
_MOST_ENTRIES = 1 << 26  # in all the windows of a column


def _window(cls: type, name: str, t: Any, /, **options: Any) -> Any:
    result = helper(cls, t, lambda x: getattr(x, name)(**plain(options)))
    vars(result)["_options"] = Box(options)
    return result


@method("rolling")
def _rolling(t: Any, window: Any, min_periods: Any = None, center: Any = False, *, closed: Any = None) -> Any:
    options = plain({"window": window, "min_periods": min_periods, "center": center, "closed": closed})
    return _window(Rolling, "rolling", t, **options)


@method("expanding")
def _expanding(t: Any, min_periods: Any = 1) -> Any:
    return _window(Expanding, "expanding", t, min_periods=plain(min_periods))


def _finite(column: Any) -> Any:
    """A window takes an infinity for a missing value."""
    return as_array(np.where(np.isinf(column), np.nan, column.astype(float)))


def _over_windows(name: str, w: Any, /, *args: Any, **kwargs: Any) -> Any:
    kernel, t, options = REDUCTIONS[name], w._table, w._options.value
    given = options_for(kernel, getattr(w.__class__, name), args, kwargs)
    size, is_timed = plain(size_of(t)), not isinstance(options.get("window", 0), int | np.integer)
    places = positions_in(t) if is_timed else pd.Series(np.arange(size))
    least = options["min_periods"]
    least = least if least is not None else 1 if is_timed or "window" not in options else options["window"]
    w._how.value(places)  # raises pandas' own errors
    windows = getattr(places, "rolling" if "window" in options else "expanding")(
        **options | {"min_periods": 0}
    )
    starts, sizes = (np.nan_to_num(x.to_numpy()).astype(int) for x in (windows.min(), windows.count()))
    is_running = w.__class__ is Expanding and name in ("sum", "mean", "min", "max", "count")
    if not is_running and size * sizes.max(initial=0) > _MOST_ENTRIES:
        raise Untraceable("windows this long")

    def reduced(column: Any) -> Any:
        x = column.astype(float) if name == "count" else _finite(column)
        if is_running:
            count, total = np.cumsum(x == x), np.cumsum(np.where(x == x, x, 0))
            if name in ("min", "max"):
                result = RUNNING["ffill"](RUNNING[f"cum{name}"](x, None), None)
            else:
                result = total / count if name == "mean" else total if name == "sum" else count
        else:
            steps = np.arange(sizes.max(initial=1))
            x, present = x[np.minimum(starts[:, None] + steps, size - 1)], steps < sizes[:, None]
            count, result = REDUCTIONS["count"](x, present), kernel(x, present, **given)
        return np.where((sizes if name == "count" else count) < least, np.nan, result)

    return each_column(t, reduced)


for _name in ["sum", "mean", "min", "max", "var", "std", "median", "quantile", "count"]:
    method(_name, "Rolling Expanding")(partial(_over_windows, _name))


@method("ewm")
def _ewm(
    t: Any,
    com: Any = None,
    span: Any = None,
    halflife: Any = None,
    alpha: Any = None,
    min_periods: Any = 0,
    adjust: Any = True,
    ignore_na: Any = False,
) -> Any:
    decays = {"com": com, "span": span, "halflife": halflife, "alpha": alpha}
    decays = {name: x for name, x in decays.items() if x is not None}
    if len(decays) != 1 or not isinstance(*decays.values(), int | float | np.number):  # type: ignore[call-arg,arg-type,unused-ignore]
        raise Untraceable("this decay")
    flags = plain({"min_periods": min_periods, "adjust": adjust, "ignore_na": ignore_na})
    return _window(ExponentialMovingWindow, "ewm", t, **decays, **flags)


@cache
def _fills_gaps() -> bool:
    """Whether this release treats `com=1` as it does uneven times."""
    return bool(pd.Series([0, np.nan, 1]).ewm(com=1, adjust=False).mean().iloc[-1] == 0.75)


@method("mean", "ExponentialMovingWindow")
def _decayed_mean(w: Any) -> Any:
    options = w._options.value
    name, x = next(iter(options.items()))
    x = as_array(x).astype(float)
    is_valid = {"com": x >= 0, "span": x >= 1, "halflife": x > 0, "alpha": (x > 0) & (x <= 1)}[name]
    ensure(is_valid, ValueError, f"{name} is out of its range")
    if name == "halflife":
        alpha = -np.expm1(np.log(0.5) / x)
    else:
        alpha = x if name == "alpha" else 1 / (1 + x) if name == "com" else 2 / (1 + x)

    def mean(column: Any) -> Any:
        x = _finite(column)
        count = np.cumsum(x == x)
        fills_gaps = (alpha == 0.5) & _fills_gaps()
        means = follow(decayed_mean, x, alpha, options["adjust"], options["ignore_na"], fills_gaps)
        return np.where(count < max(options["min_periods"] or 0, 1), np.nan, means)

    return each_column(w._table, mean)

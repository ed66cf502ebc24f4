"""Reductions and running values along the last axis of an array, skipping NaN as pandas does.

`present` is False where a row is only padding, or is None. One kernel so serves a column, the rows of a
DataFrame, groups and rolling windows.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...tracing.core.operands import as_array
from .tables import COPIES_ON_WRITE, Untraceable, plain


def _valid(x: Any, present: Any, skipna: Any = True) -> Any:
    if not plain(skipna) or x.dtype.kind not in "fc":
        return present
    return x == x if present is None else (x == x) & present


def _filled(x: Any, valid: Any, neutral: Any) -> Any:
    return x if valid is None else np.where(valid, x, np.asarray(neutral).astype(x.dtype))


def _number(x: Any, valid: Any) -> Any:
    return (
        np.broadcast_to(as_array(x.shape[-1]), x.shape[:-1])[()] if valid is None else np.sum(valid, axis=-1)
    )


def floating(x: Any) -> Any:
    return x if x.dtype.kind in "fc" else x.astype(float)


def unless(is_missing: Any, x: Any) -> Any:
    """NaN where a condition holds. Integers stay so if it is known not to."""
    if getattr(is_missing, "is_constant", True) and not np.any(is_missing):
        return x
    return np.where(is_missing, np.nan, floating(x))[()]


def _count(x: Any, present: Any) -> Any:
    return _number(x, _valid(x, present))


def _total(function: Any, neutral: int, x: Any, present: Any, skipna: Any = True, min_count: Any = 0) -> Any:
    result = function(_filled(x, _valid(x, present, skipna), neutral), axis=-1)
    return unless(_count(x, present) < min_count, result) if plain(min_count) > 0 else result


def _mean(x: Any, present: Any, skipna: Any = True) -> Any:
    valid, x = _valid(x, present, skipna), floating(x)
    return np.sum(_filled(x, valid, 0), axis=-1) / _number(x, valid).astype(x.real.dtype)


def _var(x: Any, present: Any, skipna: Any = True, ddof: Any = 1) -> Any:
    valid, x = _valid(x, present, skipna), floating(x)
    spare = (_number(x, valid) - ddof).astype(x.real.dtype)
    deviations = _filled(x - np.expand_dims(_mean(x, valid, False), -1), valid, 0)
    squares = np.abs(deviations) ** 2 if x.dtype.kind == "c" else deviations**2
    return unless(spare <= 0, np.sum(squares, axis=-1) / np.where(spare > 0, spare, 1))


def _std(x: Any, present: Any, skipna: Any = True, ddof: Any = 1) -> Any:
    variance = _var(x, present, skipna, ddof)
    return np.where(variance > 0, np.sqrt(variance), variance)[()]  # so its slope at 0 is 0, as NumPy's is


def _sem(x: Any, present: Any, skipna: Any = True, ddof: Any = 1) -> Any:
    spread = _std(x, present, skipna, ddof)
    return spread / np.sqrt(_count(x, present).astype(spread.dtype))


def _moment(power: int, x: Any, present: Any, skipna: Any = True) -> Any:
    """The unbiased skewness or excess kurtosis."""
    valid, x = _valid(x, present, skipna), floating(x)
    n = _number(x, valid).astype(x.dtype)
    deviations = _filled(x - np.expand_dims(_mean(x, valid, False), -1), valid, 0)
    second, higher = (np.sum(deviations**k, axis=-1) for k in (2, power))
    if power == 3:
        result = n * np.sqrt(n - 1) / (n - 2) * higher / second**1.5
    else:
        result = (n - 1) * (n * (n + 1) * higher / second**2 - 3 * (n - 1)) / ((n - 2) * (n - 3))
    return unless(n < power, np.where(second == 0, 0, result)[()])


def _bound(dtype: Any, sign: int) -> Any:
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if sign > 0 else np.iinfo(dtype).min
    return sign > 0 if dtype.kind == "b" else sign * np.inf


def _extreme(function: Any, sign: int, x: Any, present: Any, skipna: Any = True) -> Any:
    valid, bound = _valid(x, present, skipna), _bound(x.dtype, sign)
    result = function(_filled(x, valid, bound), axis=-1, initial=bound)
    return unless(_number(x, valid) == 0, result)


def _quantile(x: Any, present: Any, q: Any = 0.5, interpolation: str = "linear") -> Any:
    if np.ndim(q):
        raise Untraceable("several quantiles")
    return np.nanquantile(_filled(floating(x), present, np.nan), q, axis=-1, method=interpolation)  # type: ignore[call-overload]


def _median(x: Any, present: Any, skipna: Any = True) -> Any:
    result = np.nanmedian(_filled(floating(x), present, np.nan), axis=-1)
    return result if plain(skipna) else unless(_count(x, present) < _number(x, present), result)


def _truth(function: Any, neutral: bool, x: Any, present: Any, skipna: Any = True) -> Any:
    return function(_filled(x != 0, _valid(x, present, skipna), neutral), axis=-1)


def _end(is_last: bool, x: Any, present: Any, skipna: Any = True) -> Any:
    valid, places = _valid(x, present, skipna), np.arange(x.shape[-1])
    valid = np.ones(x.shape, bool) if valid is None else valid
    place = np.argmax(np.where(valid, places + 1, 0) if is_last else valid, axis=-1)
    return np.take_along_axis(x, np.expand_dims(place, -1), axis=-1)[..., 0]


REDUCTIONS: dict[str, Callable[..., Any]] = {
    "sum": partial(_total, np.sum, 0), "prod": partial(_total, np.prod, 1), "mean": _mean, "var": _var,
    "std": _std, "sem": _sem, "min": partial(_extreme, np.min, 1), "max": partial(_extreme, np.max, -1),
    "median": _median, "quantile": _quantile, "count": _count, "any": partial(_truth, np.any, False),
    "all": partial(_truth, np.all, True), "first": partial(_end, False), "last": partial(_end, True),
    "skew": partial(_moment, 3), "kurt": partial(_moment, 4),
}  # fmt: skip


def _running(ufunc: Any, x: Any, present: Any, skipna: Any = True) -> Any:
    """Padding comes last, so it reaches no entry."""
    valid = _valid(x, None, skipna)
    sign = {np.minimum: 1, np.maximum: -1}.get(ufunc)
    filled = _filled(x, valid, _bound(x.dtype, sign) if sign else ufunc.identity)
    run: Any = {np.add: np.cumsum, np.multiply: np.cumprod}.get(ufunc, ufunc.accumulate)
    return _filled(run(filled, axis=-1), valid, np.nan)


def _shift(x: Any, present: Any, periods: Any = 1, fill_value: Any = None) -> Any:
    if not isinstance(periods := plain(periods), int | np.integer):
        raise Untraceable("several periods")
    if not periods:
        return x.copy()
    fill = np.nan if fill_value is None else fill_value
    if x.dtype.kind in "iu" and not isinstance(fill, int | np.integer):
        x = x.astype(float)
    if (x.dtype.kind == "b") != isinstance(fill, bool | np.bool_) or not isinstance(
        fill, int | float | np.generic
    ):
        raise Untraceable("this fill value")
    fill = as_array(fill).astype(x.dtype)
    x = x if present is None else np.where(present, x, fill)
    pad = np.broadcast_to(fill, (*x.shape[:-1], abs(int(periods))))
    if periods > 0:
        return np.concatenate([pad, x], axis=-1)[..., :-periods]
    return np.concatenate([x, pad], axis=-1)[..., -periods:]


def _diff(x: Any, present: Any, periods: Any = 1) -> Any:
    if x.dtype.kind in "bu":
        raise Untraceable(f"a column of dtype {x.dtype}")
    x = x.astype(np.float32) if x.dtype.kind == "i" and x.itemsize < 4 else x
    if x.dtype.kind == "i":  # the difference is taken before it is rounded
        is_missing = ~_shift(as_array(np.ones(x.shape, bool)), present, periods, False)
        return np.where(is_missing, np.nan, x - _shift(x, present, periods, 0))
    return x - _shift(x, present, periods)


def _ffill(x: Any, present: Any, limit: Any = None) -> Any:
    places = np.arange(x.shape[-1])
    last = np.maximum.accumulate(np.where(x == x, places, 0), axis=-1)
    last = last if limit is None else np.where(places - last > limit, places, last)
    return np.take_along_axis(x, last, axis=-1)


def _bfill(x: Any, present: Any, limit: Any = None) -> Any:
    return (
        _ffill(_filled(x, present, np.nan)[..., ::-1], None, limit)[..., ::-1] if x.dtype.kind == "f" else x
    )


def _pct_change(x: Any, present: Any, periods: Any = 1, fill_method: Any = ...) -> Any:
    if fill_method not in (None, ...):
        raise Untraceable("a `fill_method`")
    x = _ffill(x, present) if fill_method and not COPIES_ON_WRITE else x  # pandas 3 has dropped this default
    return x / _shift(x, present, periods) - 1


RUNNING: dict[str, Callable[..., Any]] = {
    "cumsum": partial(_running, np.add), "cumprod": partial(_running, np.multiply),
    "cummax": partial(_running, np.maximum), "cummin": partial(_running, np.minimum), "shift": _shift,
    "diff": _diff, "pct_change": _pct_change, "ffill": _ffill, "bfill": _bfill,
}  # fmt: skip

"""The elementwise functions that are not ufuncs."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from ....base.forms import Kind
from ....base.types import BOOL, FLOAT64, INT64, DType
from ....ir.complex.formulas import by_parts
from ....ir.terms import Term, call, where
from ...core.dispatch import deliver
from ...core.operands import as_array, dtype_of, promoted, static, value_of
from ...core.registry import implements
from ...core.trace import current
from ...core.traced import Traced, TracedArray, is_python_number, wrap
from ...core.trees import supported
from .. import versions
from ..common import require_cast, static_int, variant
from .complex import from_parts, is_complex, storable
from .formulas import isfinite, isnan
from .ufuncs import terms


def _term(x: Any, dtype: Any = None) -> Term:
    return Term(current(), value_of(x, dtype))


@implements(np.where)
def _where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(condition if isinstance(condition, Traced) else wrap(value_of(condition)))
    if len(choices) != 2:
        raise ValueError("either both or neither of x and y should be given")
    dtype = promoted(*choices)
    parts = terms("where", [value_of(condition, BOOL), *(value_of(x, dtype) for x in choices)])
    return wrap(where(*parts).value, Kind.ARRAY)


@implements(np.ndarray.astype, np.astype)
def _astype(a: Any, dtype: Any, *, casting: Any = "unsafe", copy: Any = True) -> Any:
    dtype = static(dtype, "the dtype")
    require_cast(a.dtype, np.dtype(dtype), casting)
    if not static(copy, "copy") and a.dtype == dtype:
        return a
    return wrap(
        value_of(storable(a, dtype), np.dtype(dtype)),
        Kind.ARRAY if isinstance(a, TracedArray) else Kind.SCALAR,
    )


@implements(np.clip)
def _clip(
    a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError("Passing `min` or `max` when `a_min` and `a_max` are provided is forbidden.")
    return _clip_method(a, min if a_min is None else a_min, max if a_max is None else a_max, out)


@implements(np.ndarray.clip)
def _clip_method(a: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    """On a bound and beyond it, the result is the bound, which takes the whole gradient."""
    bounds = {side: bound for side, bound in [(operator.le, min), (operator.ge, max)] if bound is not None}
    dtype = promoted(as_array(a), *bounds.values())
    x = _term(a, dtype)
    for reaches, bound in bounds.items():
        if dtype.kind in "iu" and is_python_number(bound) and versions.clips_by_value():
            bound = _reachable(bound, dtype, is_lower=reaches is operator.le)
        x, edge = terms("clip", [x.value, value_of(bound, dtype)])
        x = where(reaches(x, edge) | isnan(edge), edge, x)
    return deliver(wrap(x.value), out, broadcasts=True)


def _reachable(bound: Any, dtype: DType, is_lower: bool) -> Any:
    """A Python int beyond the range of an integer dtype clips nothing, as the end of that range does."""
    limits = np.iinfo(dtype)
    if not isinstance(bound, Traced):
        return max(bound, limits.min) if is_lower else min(bound, limits.max)
    name, limit = ("maximum", limits.min) if is_lower else ("minimum", min(limits.max, 2**63 - 1))
    return wrap(call(name, _term(bound, INT64), limit).value, Kind.PYTHON)


@implements(np.round, np.around, np.ndarray.round)
def _round(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    """NumPy's scale, round and scale back, which is not always the nearest decimal."""
    decimals, dtype = static_int(decimals, "the number of decimals"), dtype_of(a)
    if dtype.kind == "b":
        supported(np.dtype(np.float16))
    if dtype.kind == "c":
        return deliver(from_parts(_round(a.real, decimals), _round(a.imag, decimals)), out, broadcasts=True)
    x = _term(a)
    if dtype.kind == "f" or decimals < 0:
        x, scale = x if dtype.kind == "f" else x.cast(FLOAT64), math.prod([10.0] * min(abs(decimals), 400))
        with np.errstate(over="ignore"):
            x = call("rint", x * scale) / scale if decimals >= 0 else call("rint", x / scale) * scale
    return deliver(wrap(x.cast(dtype).value), out, broadcasts=True)


@implements(np.fix)
def _fix(x: Any, out: Any = None) -> Any:
    return np.trunc(x, out=out)


@implements(np.nan_to_num)
def _nan_to_num(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    def filled(term: Term) -> Term:
        largest = np.finfo(term.dtype).max
        fills = [nan, largest if posinf is None else posinf, -largest if neginf is None else neginf]
        _, undefined, high, low = terms("nan_to_num", [term.value, *(value_of(v, term.dtype) for v in fills)])
        return where(isfinite(term), term, where(isnan(term), undefined, where(term < 0, low, high)))

    result = by_parts(_term(x), filled) if dtype_of(x).kind in "fc" else _term(x)
    if static(copy, "copy") or not isinstance(x, TracedArray):
        return wrap(result.value)
    x.write(result.value)
    return x if x.ndim else x[()]


@implements(np.sinc)
def _sinc(x: Any) -> Any:
    """Near 0 it is Taylor's series, as the slope of the quotient cancels there."""
    dtype = dtype_of(x)
    angle = math.pi * _term(x, dtype if dtype.kind in "fc" else FLOAT64)
    square, series = angle * angle, angle.full(0)
    for k in reversed(range(11)):
        series = series * square + (-1) ** k / math.factorial(2 * k + 1)
    return wrap(where(abs(square) < 1, series, call("sin", angle) / angle).value)


@implements(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    a, b, rtol, atol = (x if is_python_number(x) else as_array(x) for x in (a, b, rtol, atol))
    b = b * 1.0
    with np.errstate(invalid="ignore"):
        close = (np.less_equal(abs(a - b), atol + rtol * abs(b)) & np.isfinite(b)) | np.equal(a, b)
    return close | (np.isnan(a) & np.isnan(b)) if static(equal_nan, "equal_nan") else close


@implements(np.allclose)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    return wrap(value_of(np.all(_isclose(a, b, rtol, atol, equal_nan))), Kind.PYTHON)


@variant(np.isposinf, infinity=np.inf)
@variant(np.isneginf, infinity=-np.inf)
def _is_infinity(infinity: float, x: Any, out: Any = None) -> Any:
    if is_complex(x):
        raise TypeError("This operation is not supported for complex values because it would be ambiguous.")
    return np.equal(x, infinity, out=out)

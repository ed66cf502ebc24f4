"""Choices, permutations, and vectors of counts and shares.

To pick from an array, its positions are drawn and it is then indexed. So its entries have derivatives.
"""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

import numpy as np

from ....base.errors import ErrorCode
from ....base.types import FLOAT64, INT64
from ....lowering.codegen.routines.draws import c_function
from ....tracing.core.operands import as_array, axis_of, dtype_of, extents_of, static, value_of
from ....tracing.core.sizes import common_shape, extent, integer, larger, require
from ....tracing.core.trace import refusal
from ....tracing.core.traced import wrap
from .samplers import bounded, c_call, is_wide, require_c_order, sized, small
from .uses import Native, drawn, is_known, is_legacy, method, now

_SURELY_ONE = 1e-9  # NumPy lets probabilities be off by 1.5e-8 in all


def _numbers(x: Any) -> Any:
    if dtype_of(x).kind not in "biufc":
        message = "a draw at run time can pick only among numbers"
        raise refusal(
            ErrorCode.UNSUPPORTED_TYPE, message, "draw a position, and branch on it or index with it"
        )
    return as_array(x)


def _weighted(count: Any, p: Any) -> Native | None:
    if len(extents_of(p)) != 1 or not np.can_cast(dtype_of(p), FLOAT64):
        return None
    if not c_function("random_standard_uniform"):
        return None
    p = wrap(value_of(p, FLOAT64))
    with np.errstate(all="ignore"):
        is_valid = np.all(p >= 0) & (np.abs(np.sum(p) - 1) < _SURELY_ONE) & (p.shape[0] == count)
        return Native("weighted", is_valid, [value_of(np.cumsum(p)), value_of(p.shape[0], INT64)])


def _choice(generator: Any, a: Any, size: Any, replace: Any, p: Any, axis: Any, **options: Any) -> Any:
    size, shape = sized(size)
    given = {"size": size, "replace": static(replace, "`replace`"), "p": p} | options
    if is_known(generator, a, given, axis):
        return now(type(generator).choice, [generator, a], given | ({"axis": axis} if options else {}))
    is_count = not extents_of(a)
    if is_count and dtype_of(a).kind not in "iu":
        raise ValueError("a must be a sequence or an integer")
    if not is_count:
        a = _numbers(a)
        if a.ndim > 1 and is_legacy(generator):
            raise ValueError("a must be 1-dimensional")
        axis = axis_of(axis, a.ndim)
    count = a if is_count else a.shape[axis]

    def native() -> Native | None:
        if not (given["replace"] and is_wide(generator)):
            return None
        return bounded(generator, 0, count, INT64) if p is None else _weighted(count, p)

    examples = {"a": 1, "size": small(size), "p": None}
    positions = drawn(generator, "choice", given | {"a": count}, examples, shape, native)
    if is_count:
        return positions
    picked = np.take(a, positions, axis)
    return picked if size is None else as_array(picked)


@method("choice", [np.random.Generator])
def _generator_choice(
    generator: Any,
    a: Any,
    size: Any = None,
    replace: Any = True,
    p: Any = None,
    axis: Any = 0,
    shuffle: Any = True,
) -> Any:
    return _choice(generator, a, size, replace, p, axis, shuffle=static(shuffle, "`shuffle`"))


@method("choice", [np.random.RandomState])
def _legacy_choice(generator: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
    return _choice(generator, a, size, replace, p, 0)


@cache
def _shuffles_plainly(cls: Any) -> bool:
    if not c_function("random_interval"):
        return False
    ours, order = cls(np.random.PCG64(0)), list(range(40))
    for k in range(39, 0, -1):
        j = c_call("random_interval", ours, ctypes.c_int64, ctypes.c_int64(k))
        order[k], order[j] = order[j], order[k]
    return bool(order == cls(np.random.PCG64(0)).permutation(40).tolist())


def _order(generator: Any, count: Any) -> Any:
    count = larger(integer(count), 0)
    is_native = is_wide(generator) and _shuffles_plainly(generator.__class__)
    native = Native("permutation", True) if is_native else None
    return drawn(generator, "permutation", {"x": count}, {"x": 1}, (extent(count),), lambda: native)


@method("permutation", [np.random.Generator])
def permutation(generator: Any, x: Any, axis: Any = 0) -> Any:
    if isinstance(x, int | np.integer):
        order = _order(generator, x)
        is_promoted = is_legacy(generator) and isinstance(x, np.integer)
        return order.astype(np.result_type(dtype_of(x), order.dtype)) if is_promoted else order
    if dtype_of(x).kind not in "biufc" and is_known(generator, x, axis):
        return now(
            type(generator).permutation, [generator, x], {} if is_legacy(generator) else {"axis": axis}
        )
    x = _numbers(x)
    axis = axis_of(axis, x.ndim)
    return np.take(x, _order(generator, x.shape[axis]), axis)


method("permutation", [np.random.RandomState])(lambda generator, x: permutation(generator, x))


@method("permuted")
def _permuted(generator: Any, x: Any, *, axis: Any = None, out: Any = None) -> Any:
    x = _numbers(x)
    if out is not None and extents_of(out) != x.extents:
        raise ValueError("out must have the same shape as x")
    if axis is None:
        require_c_order(x if out is None else out, "permuting all of")
        result = permutation(generator, x.reshape(-1) if x.ndim else x).reshape(x.shape)
    else:
        places = np.arange(x.size).reshape(x.shape)
        given = {"x": places, "axis": axis_of(axis, x.ndim)}
        result = x.reshape(-1)[drawn(generator, "permuted", given, {"x": [0], "axis": 0}, x.extents)]
    if out is None:
        return result
    np.copyto(out, result, casting="safe")
    return out


@method("dirichlet")
def _dirichlet(generator: Any, alpha: Any, size: Any = None) -> Any:
    size, stack = sized(size)
    require(len(extents_of(alpha)) == 1, ValueError, "alpha must be a vector")
    examples = {"alpha": [1.0], "size": small(size)}
    return drawn(generator, "dirichlet", {"alpha": alpha, "size": size}, examples, stack + extents_of(alpha))


@method("multinomial")
def _multinomial(generator: Any, n: Any, pvals: Any, size: Any = None) -> Any:
    size, stack = sized(size)
    own = extents_of(pvals)
    require(bool(own), ValueError, "pvals must have at least 1 dimension")
    stack = common_shape(extents_of(n), own[:-1]) if size is None else stack
    examples = {"n": 1, "pvals": [1.0], "size": small(size)}
    return drawn(generator, "multinomial", {"n": n, "pvals": pvals, "size": size}, examples, stack + own[-1:])


@method("multivariate_hypergeometric")
def _multivariate_hypergeometric(
    generator: Any, colors: Any, nsample: Any, size: Any = None, method: str = "marginals"
) -> Any:
    size, stack = sized(size)
    require(len(extents_of(colors)) == 1, ValueError, "colors must be a one-dimensional sequence")
    given = {"colors": colors, "nsample": nsample, "size": size, "method": method}
    examples = {"colors": [1], "nsample": 1, "size": small(size)}
    return drawn(generator, "multivariate_hypergeometric", given, examples, stack + extents_of(colors))

"""Functions that call a function of the user's."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ....base.types import BOOL, Shape
from ...capture.control.list_arrays import as_arrays
from ...capture.control.loops import for_loop
from ...capture.control.sequences import MAKERS
from ...capture.python.calls import call
from ...capture.state.generators import without_draws
from ...core.operands import as_array, axis_of, dtype_of, shape_of
from ...core.registry import implements, unsupported
from ...core.sizes import assume, require
from .creation import copied, zeros


@implements(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x, conditions = as_array(x), copied(condlist, BOOL)
    conditions = list(conditions if conditions.ndim > x.ndim else conditions[None])
    if len(funclist) == len(conditions) + 1:
        conditions.append(~np.any(np.stack(conditions), axis=0))
    if len(funclist) != len(conditions):
        raise ValueError(f"with {len(conditions)} condition(s), as many functions or one more are expected")
    result = as_array(np.zeros_like(x))
    for condition, piece in zip(conditions, funclist):
        with without_draws():  # NumPy leaves out a piece that has no entries
            result[condition] = call(piece, x[condition], *args, **kw) if callable(piece) else piece
    return result


def _mapped(function: Callable[[tuple[Any, ...]], Any], stack: Shape) -> Any:
    """The results at every position. The loop is captured, so the program does not grow with their number."""

    def applied(number: Any) -> Any:
        at = tuple(number // math.prod(stack[k + 1 :]) % n for k, n in enumerate(stack))
        return as_array(as_arrays(function(at)))

    results = [copied(applied(0))]
    dtype, shape = results[0].dtype, results[0].shape

    def trip(number: Any) -> None:
        results.append(copied(np.broadcast_to(applied(number), shape), dtype))

    for_loop(MAKERS[id(range)](1, math.prod(stack)), trip, None)
    return as_array(as_arrays(results)).reshape(stack + shape)


@implements(np.apply_along_axis)
def _apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    arr = as_array(arr)
    axis = axis_of(axis, arr.ndim)
    lines = np.moveaxis(arr, axis, -1)
    stack = lines.shape[:-1]
    require(math.prod(stack) > 0, ValueError, "Cannot apply_along_axis when any iteration dimensions are 0")

    joined = _mapped(lambda at: call(func1d, lines[at], *args, **kwargs), stack)
    return np.moveaxis(joined, range(len(stack), joined.ndim), range(axis, axis + joined.ndim - len(stack)))


@implements(np.vectorize.__call__)
def _vectorized(wrapper: np.vectorize, /, *args: Any) -> Any:
    """The function is given Python numbers, and its first result sets the dtype, as in NumPy."""
    if wrapper.signature or wrapper.excluded or len(wrapper.otypes or "d") != 1:
        raise unsupported("np.vectorize with `signature`, `excluded` or several `otypes`", "use gf.Vmap")
    arrays: Any = np.broadcast_arrays(*map(as_array, args))
    shape = arrays[0].shape
    dtype: Any = wrapper.otypes and wrapper.otypes[0]
    if dtype and 0 in arrays[0].extents:
        return zeros(shape, dtype)
    if dtype:
        assume(math.prod(shape) > 0, "test for it with `if`", "np.vectorize met a run-time length of 0")
    require(
        math.prod(shape) > 0, ValueError, "cannot call `vectorize` on size 0 inputs unless `otypes` is set"
    )
    dtype = dtype or dtype_of(call(wrapper.pyfunc, *(x[(0,) * x.ndim] for x in arrays)))

    def entry(at: tuple[Any, ...]) -> Any:
        result = call(wrapper.pyfunc, *(x[at].item() for x in arrays))
        if shape_of(result):
            raise unsupported("np.vectorize of a function with several results", "use gf.Vmap")
        return copied(result, dtype)

    return _mapped(entry, shape)

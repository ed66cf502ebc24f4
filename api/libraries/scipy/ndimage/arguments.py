"""The conventions that the functions of `scipy.ndimage` share."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....tracing.core.operands import static
from ....tracing.libraries.common import static_int

PADDING = {  # the name that `np.pad` has for each mode of a filter
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
    "constant": "constant",
    "grid-constant": "constant",
}


def padding_of(mode: Any) -> str:
    if not isinstance(mode, str) or mode not in PADDING:
        raise RuntimeError("boundary mode not supported")
    return PADDING[mode]


def per_axis(value: Any, count: int) -> list[Any]:
    if not isinstance(value, list | tuple) and (
        value is None or isinstance(value, str) or not np.ndim(value)
    ):
        return [value] * count
    if len(value) != count:
        raise RuntimeError("a sequence needs one item for each axis")
    return [value[k] for k in range(count)]


def chosen_axes(axes: Any, rank: int) -> list[int]:
    if axes is None:
        return list(range(rank))
    given = [static_int(axis, "an axis") for axis in np.atleast_1d(static(axes, "`axes`"))]
    if any(not -rank <= axis < rank for axis in given) or len({axis % rank for axis in given}) < len(given):
        raise ValueError("axes must be in range, and unique")
    return [axis % rank for axis in given]


def output_dtype(output: Any, input: Any, is_complex: bool = False) -> Any:
    """`output` is None, a dtype, or the array to fill."""
    is_array = isinstance(output, np.ndarray)
    dtype = input.dtype if output is None else output.dtype if is_array else np.dtype(output)
    if dtype.kind == "c" or not (is_complex or input.dtype.kind == "c"):
        return dtype
    if is_array or isinstance(output, str):
        raise RuntimeError("output must have complex dtype")
    return np.promote_types(dtype, np.complex64)


def delivered(result: Any, output: Any, dtype: Any) -> Any:
    if not isinstance(output, np.ndarray):
        return np.array(result).astype(dtype)
    if output.shape != result.shape:
        raise RuntimeError("output shape not correct")
    output[...] = result
    return output

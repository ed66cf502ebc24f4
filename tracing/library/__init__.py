"""The functions that can be traced, by topic. See `tracing.registry` for how one is added."""

from . import (
    elementwise,
    indexing,
    linalg,
    norms,
    products,
    python_math,
    python_numbers,
    reductions,
    scipy_linalg,
    shapes,
    ufunc_methods,
    ufuncs,
)

__all__ = [
    "elementwise",
    "indexing",
    "linalg",
    "norms",
    "products",
    "python_math",
    "python_numbers",
    "reductions",
    "scipy_linalg",
    "shapes",
    "ufunc_methods",
    "ufuncs",
]

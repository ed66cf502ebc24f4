"""The functions that can be traced, by topic. See `tracing.registry` for how one is added."""

from . import indexing, linalg, norms, products, python_numbers, reductions, scipy_linalg, shapes, ufuncs

__all__ = [
    "indexing",
    "linalg",
    "norms",
    "products",
    "python_numbers",
    "reductions",
    "scipy_linalg",
    "shapes",
    "ufuncs",
]

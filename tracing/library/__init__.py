"""The functions that can be traced, by topic. See `tracing.registry` for how one is added."""

from . import indexing, products, python_numbers, reductions, shapes, ufuncs

__all__ = ["indexing", "products", "python_numbers", "reductions", "shapes", "ufuncs"]
